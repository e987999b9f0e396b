"""Choosing a method of variance reduction for a study, and applying it to the outcomes."""

import contextlib
import warnings
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from crimecheck.core.errors import CrimecheckError, FitError
from crimecheck.core.layout import Layout, row_of
from crimecheck.core.outcomes import Outcomes, join
from crimecheck.core.signatures import named_parameters
from crimecheck.core.types import Array, Parameters
from crimecheck.execution.simulation import model_arguments
from crimecheck.execution.study import Study
from crimecheck.execution.workers import WorkerLost, Workers
from crimecheck.noise.combined import is_symmetric
from crimecheck.runner.replicates import outcomes_of
from crimecheck.runner.variance.antithetic import cancels, design_effect, paired_errors
from crimecheck.runner.variance.controls import expectation
from crimecheck.runner.variance.linearised import LinearisedSolver, is_centred
from crimecheck.runner.variance.means import (
    LONG_RUN,
    about_wild_fits,
    attempted,
    errors_of,
    guarded_share_error,
    with_failures,
)
from crimecheck.runner.variance.notes import ABOUT_PAIRS, about_controls
from crimecheck.runner.variance.regression import regress
from crimecheck.runner.variance.sharpening import controlled_scores, guarded_scores
from crimecheck.runner.variance.tails import IGNORED_TAILS, MOST_PROBED, Tails
from crimecheck.scoring.summary import summarise

MOST_PARAMETERS = 60  # of a model that is linearised: each costs several calls of it
_TRIAL_PAIRS = 3  # the fewest that show whether errors cancel, if one of them fails


@dataclass(frozen=True, eq=False)
class Reduction:
    """Run `study`, and hand its outcomes to `summarise`.

    stand_in: the source of control variates, if there is one.
    obstacle: why neither they nor antithetic pairs can be used, if so.
    calls: the solver calls that planning took.
    tails: the solver's fits of extreme data. With None, the errors assume the worst.
    """

    study: Study
    stand_in: LinearisedSolver | None = None
    obstacle: str = ""
    calls: int = 0
    tails: Tails | None = IGNORED_TAILS

    def summarise(self, outcomes: Outcomes) -> tuple[pd.DataFrame, list[str]]:
        """The sharpened summary, and notes on what was done."""
        plain = summarise(outcomes)
        rows, replicates, savings = plain.to_dict("index"), attempted(outcomes), {}
        if self.study.antithetic:
            replicates = np.arange(replicates[-1] + 1)
        controls = self.stand_in.controls(replicates) if self.stand_in else None
        for name, row in rows.items():
            if name in outcomes.fields or row["n"] < 2:
                continue
            columns = with_failures(outcomes, name, replicates)
            with np.errstate(all="ignore"):
                if self.study.antithetic:
                    row |= paired_errors(name, columns, row, self.tails)
                elif sharper := self._controlled(name, columns, row, controls):
                    savings[name] = (row["bias_mcse"] / sharper["bias_mcse"]) ** 2
                    row |= sharper
                else:
                    row |= guarded_scores(columns, row)
            if row["coverage_mcse"] == 0:  # no fit missed, or all did, which is no certainty
                row["coverage_mcse"] = guarded_share_error(row["coverage"], row["n"])
        summary = pd.DataFrame(list(rows.values()), index=plain.index)
        if self.study.antithetic:
            _pair_metrics(summary, outcomes, replicates.size)
        return summary, self._notes(outcomes, savings)

    def quiet_errors(self, outcomes: Outcomes, name: str) -> Array:
        """The error of each fit that succeeded, less the part that its noise explains."""
        errors = errors_of(outcomes, name, outcomes.replicate)
        if self.stand_in is None:
            return errors
        if (fit := regress(errors, self.stand_in.controls(outcomes.replicate))) is None:
            return errors
        return np.asarray(errors - fit.held_out + expectation(fit, self.stand_in).value)

    def _controlled(
        self, name: str, columns: dict[str, Array], row: dict[str, float], controls: Array | None
    ) -> dict[str, float]:
        if self.stand_in is None or controls is None:
            return {}
        return controlled_scores(name, columns, row, controls, self.stand_in, self.tails)

    def _notes(self, outcomes: Outcomes, savings: dict[str, float]) -> list[str]:
        independent = outcomes.attempted
        if self.obstacle:
            notes = [f"Plain Monte Carlo was used: {self.obstacle}."]
        elif self.study.antithetic:
            notes, independent = [ABOUT_PAIRS], (outcomes.attempted + 1) // 2
        else:
            notes = about_controls(outcomes, savings, truth_varies=self.study.scenario.truth_varies)
        if outcomes.attempted < LONG_RUN:
            notes.append(about_wild_fits(independent))
        return notes


def _pair_metrics(summary: pd.DataFrame, outcomes: Outcomes, count: int) -> None:
    """Most metrics ignore an error's sign, so the second fit of a pair adds little to the first."""
    for name, values in outcomes.metrics.items():
        in_order = np.full(count, np.nan)
        in_order[outcomes.replicate] = values
        summary[f"{name}_mcse"] *= design_effect(in_order)


def why_noise_is_hidden(study: Study) -> str:
    """Why a replicate's data do not split into a fixed part and noise; "" if they do.

    Control variates, antithetic pairs and louder noise all need that split.
    """
    if study.is_random:
        return "the generator is random, so its noise cannot be told from its signal"
    if study.is_irregular:
        return "the data vary in length, have gaps or are not arrays"
    if study.replicates.noise is not None:
        return ""
    if study.scenario.is_stored:
        return "whatever noise the stored runs have cannot be told from their signal"
    return "the data have no noise"


def plan_reduction(study: Study, workers: Workers) -> Reduction:
    """Control variates where the model is known, or else pairs; and a trial of the tails."""
    if all(study.tabulator.shapes.values()):
        return Reduction(study, obstacle="variance reduction does not apply to fields")
    if obstacle := why_noise_is_hidden(study):
        return Reduction(study, obstacle=obstacle)
    has_model = study.scenario.model is not None and not study.model_is_random
    plan = plan_controls(study, workers) if has_model else _plan_pairs(study, workers)
    guide = generator_stand_in(study) if plan.study.antithetic else plan.stand_in
    if guide is None or (tails := Tails.fitted(plan.study, guide, workers)) is None:
        return replace(plan, tails=None)
    return replace(plan, tails=tails, calls=plan.calls + tails.replicates.size)


def _plan_pairs(study: Study, workers: Workers) -> Reduction:
    if not is_symmetric(study.replicates.noise):
        obstacle = "the noise is not known to be symmetric. Give the Scenario the solver's model="
        return Reduction(study, obstacle=obstacle)
    if any(study.tabulator.shapes.values()):
        return Reduction(study, obstacle="antithetic pairs do not apply to fields")
    if study.scenario.members:
        return Reduction(
            study, obstacle="antithetic pairs would upset the turns of a list of truths"
        )
    paired, calls = study.but(antithetic=True), 2 * _TRIAL_PAIRS
    trial = paired.but(seed=study.seed + 1)  # so that the choice does not bias the run
    outcomes = join(list(outcomes_of(trial, [range(calls)], workers)))
    for name in study.tabulator.shapes:
        errors = errors_of(outcomes, name, np.arange(calls))
        if not cancels(errors[::2], errors[1::2]):
            obstacle = (
                f"negating the noise does not negate the error of {name}, so the solver is not "
                "smooth enough for antithetic pairs"
            )
            return Reduction(study, obstacle=obstacle, calls=calls)
    return Reduction(paired, calls=calls)


def plan_controls(study: Study, workers: Workers) -> Reduction:
    """For a scenario that has a model. It takes at most one solver call, and tries no tails."""
    scenario = study.scenario
    assert scenario.model is not None
    if obstacle := why_noise_is_hidden(study):
        return Reduction(study, obstacle=obstacle)
    if study.model_is_random:
        return Reduction(study, obstacle="the model is random, and has no slopes")
    at = model_arguments(scenario, study.first.target, study.twin or {})
    if Layout.of(at).size > MOST_PARAMETERS:
        return Reduction(study, obstacle=f"the model has over {MOST_PARAMETERS} unknowns")
    if scenario.truth_varies and not is_centred(study.replicates.noise):
        return Reduction(study, obstacle="the truth varies, and the noise's mean is not known")
    with contextlib.suppress(FitError, WorkerLost):  # then the truth is near enough
        answer = workers.call(study.parcel, _noise_free_answer)
        shapes = {name: np.shape(answer.get(name)) for name in named_parameters(scenario.model, 1)}
        shapes |= Layout.of(at).shapes
        at |= {
            name: np.reshape(answer[name], shapes[name])[()] for name in shapes if name in answer
        }
    try:
        return Reduction(study, LinearisedSolver(study, scenario.predict, at), calls=1)
    except CrimecheckError as error:
        obstacle = f"the model cannot be linearised ({str(error).rstrip('.')})"
        return Reduction(study, obstacle=obstacle, calls=1)


def generator_stand_in(study: Study) -> LinearisedSolver | None:
    """For a scenario with no model: the generator's slopes are usually much the same."""
    truth = study.first.truth
    # Each number of the truth costs several calls of the generator, which may be dear.
    if study.scenario.truth_varies or Layout.of(truth).size > MOST_PROBED:
        return None
    try:
        return LinearisedSolver(study, study.scenario.generate, truth)
    except CrimecheckError:  # it has no slope
        return None


def _noise_free_answer(study: Study) -> Parameters:
    with warnings.catch_warnings(action="ignore"):  # a perfect fit has no covariance
        return study.fitter.estimate(row_of(study.replicates.take(0, 1).clean, 0)).value
