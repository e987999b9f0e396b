"""Variance reduction: smaller Monte Carlo errors from as many solver calls."""

import contextlib
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

from crimecheck.core.errors import CrimecheckError, FitError
from crimecheck.core.layout import Layout, row_of
from crimecheck.core.outcomes import Outcomes, join
from crimecheck.core.signatures import named_parameters
from crimecheck.core.types import Array, Parameters
from crimecheck.execution.replicates import model_arguments
from crimecheck.execution.study import Study
from crimecheck.execution.workers import WorkerLost, Workers
from crimecheck.noise.combined import is_symmetric
from crimecheck.runner.replicates import outcomes_of, tabulator_of
from crimecheck.runner.variance.antithetic import cancels, paired_errors
from crimecheck.runner.variance.controls import (
    FEWEST_FITS,
    Mean,
    controlled_bias,
    controlled_coverage,
    controlled_squares,
    plain_mean,
    regress,
    wild,
)
from crimecheck.runner.variance.linearised import LinearisedSolver, is_centred
from crimecheck.scoring.summary import summarise

MOST_PARAMETERS = 60  # of a model that is linearised
LONG_RUN = 300  # meets wild fits at a rate of 2% often enough to allow for them
_TRIAL_PAIRS = 3


@dataclass(frozen=True, eq=False)
class Reduction:
    """Run `study`, and hand its outcomes to `summarise`.

    stand_in: the source of control variates, if there is one.
    obstacle: why neither they nor antithetic pairs can be used, if so.
    calls: the solver calls that planning took.
    """

    study: Study
    stand_in: LinearisedSolver | None = None
    obstacle: str = ""
    calls: int = 0

    def summarise(self, outcomes: Outcomes) -> tuple[pd.DataFrame, list[str]]:
        summary = summarise(outcomes)
        rows, helped = summary.to_dict("index"), []
        replicates = attempted(outcomes)
        if self.study.antithetic:
            replicates = np.arange(replicates[-1] + 1)
        controls = self.stand_in.controls(replicates) if self.stand_in else None
        for name in (name for name in outcomes.parameters if name not in outcomes.fields):
            columns, row = with_failures(outcomes, name, replicates), rows[name]
            if row["n"] < 2:
                continue
            with np.errstate(all="ignore"):
                if self.study.antithetic:
                    row |= paired_errors(columns, row)
                elif self._sharpen(row, columns, controls):
                    helped.append(name)
        reduced = pd.DataFrame(list(rows.values()), index=summary.index)
        return reduced, self._notes(outcomes, helped, summary["bias_mcse"] / reduced["bias_mcse"])

    def _sharpen(
        self, row: dict[str, float], columns: dict[str, Array], controls: Array | None
    ) -> bool:
        """Change the row's scores; True if control variates helped."""
        truth, stand_in = columns["truth"], self.stand_in
        error = columns["estimate"] - truth
        suspect = wild(error)
        bias = plain_mean(error, suspect)
        mean, fit = bias.value, None if controls is None else regress(error, controls)
        if stand_in and fit and controls is not None:
            sharp = controlled_bias(error, fit, controls, stand_in)
            bias, fit = (sharp, fit) if sharp.mcse < bias.mcse else (bias, None)
        skewed = suspect | (fit is not None)  # squares have a long tail in any case
        mse, variance = (plain_mean((error - centre) ** 2, skewed) for centre in (0, mean))
        variance = Mean(row["emp_se"] ** 2, variance.mcse)
        if stand_in and fit and controls is not None and not stand_in.varies:
            squares = controlled_squares(error, [0, bias.value], fit, controls, stand_in)
            if min(each.value for each in squares) > 0:
                mse, variance = squares
            ends = columns["lower"] - truth, columns["upper"] - truth
            if coverage := controlled_coverage(*ends, columns["covered"], controls, stand_in):
                row["coverage"], row["coverage_mcse"] = coverage
        if fit or suspect.any():
            size = np.copysign(np.nanmean(np.abs(truth)), row["truth"]) or np.nan
            row["bias"] = bias.value
            row["bias_mcse"] = max(bias.mcse, float(np.spacing(np.nanmax(np.abs(truth + error)))))
            row["rel_bias"], row["rel_bias_mcse"] = bias.value / size, row["bias_mcse"] / abs(size)
            row["mse"], row["mse_mcse"] = mse
            for score, square in (("rmse", mse), ("emp_se", variance)):
                row[score] = np.sqrt(square.value)
                row[f"{score}_mcse"] = square.mcse / (2 * row[score])
        return fit is not None

    def _notes(self, outcomes: Outcomes, helped: list[str], ratio: pd.Series) -> list[str]:
        plain = [name for name in outcomes.parameters if name not in helped]
        fields = [name for name in plain if name in outcomes.fields]
        if self.obstacle:
            notes = [f"Plain Monte Carlo was used: {self.obstacle}."]
        elif self.study.antithetic:
            notes = [
                "Variance reduction by antithetic pairs, which sharpen the bias alone, and can "
                "double the cost of other scores. With model= in the Scenario, control variates "
                "would sharpen coverage too."
            ]
        else:
            gains = ", ".join(f"{name} {_times(ratio[name] ** 2)}" for name in helped[:8])
            notes = [
                f"Variance reduction by control variates. For the bias, plain Monte Carlo would "
                f"need this many times the fits: {gains}{', …' * (len(helped) > 8)}."
            ] * bool(helped)
            reason = "the solver is not smooth enough, or does not follow its model's slopes"
            if outcomes.replicate.size < FEWEST_FITS:
                reason = f"control variates need {FEWEST_FITS} fits"
            elif self.study.scenario.truth_varies:
                reason = "the solver is not smooth enough, or the drawn truth makes the scatter"
            if rough := [name for name in plain if name not in fields]:
                notes.append(f"Fell back to plain Monte Carlo for {', '.join(rough)}: {reason}.")
            if fields:
                notes.append(f"Fields are scored by plain Monte Carlo: {', '.join(fields)}.")
        independent = -(-outcomes.attempted // 2) if self.study.antithetic else outcomes.attempted
        return notes + [about_wild_fits(independent)] * (outcomes.attempted < LONG_RUN)


def _times(saving: float) -> str:
    return f"{float(f'{saving:.2g}'):,.0f}×" if saving < 1e6 else "over a million"


def about_wild_fits(count: int) -> str:
    return (
        f"{count:,} independent fits cannot rule out wild fits at a rate of up to "
        f"{1 - 0.05 ** (1 / count):.1%}, and the Monte Carlo errors allow only for those that were "
        "met."
    )


def attempted(outcomes: Outcomes) -> Array:
    failed = np.array([each.replicate for each in outcomes.failures], dtype=int)
    return np.union1d(outcomes.replicate, failed)


def with_failures(outcomes: Outcomes, name: str, replicates: Array) -> dict[str, Array]:
    """One parameter's columns with a row for each of `replicates`, NaN where it has no answer."""
    columns, rows = {}, np.searchsorted(replicates, outcomes.replicate)
    for label, column in outcomes.of(name).items():
        columns[label] = np.full(replicates.size, np.nan)
        columns[label][rows] = column
    return columns


def plan_reduction(study: Study, workers: Workers) -> Reduction:
    """Control variates where the model is known (one solver call), or else pairs (six)."""
    if all(tabulator_of(study).shapes.values()):
        return Reduction(study, obstacle="variance reduction does not apply to fields")
    if study.replicates.noise is None:
        return Reduction(study, obstacle="the data have no noise")
    if study.scenario.model is not None:
        return plan_controls(study, workers)
    if not is_symmetric(study.replicates.noise):
        obstacle = "the noise is not known to be symmetric. Give the Scenario the solver's model="
        return Reduction(study, obstacle=obstacle)
    if any(tabulator_of(study).shapes.values()):
        return Reduction(study, obstacle="antithetic pairs do not apply to fields")
    paired, calls = study.but(antithetic=True), 2 * _TRIAL_PAIRS
    trial = paired.but(seed=study.seed + 1)  # so that the choice does not bias the run
    outcomes = join(list(outcomes_of(trial, [range(calls)], workers)))
    for name in tabulator_of(study).shapes:
        columns = with_failures(outcomes, name, np.arange(calls)) if outcomes.parameters else None
        error = (
            np.full(calls, np.nan) if columns is None else columns["estimate"] - columns["truth"]
        )
        if not cancels(error[::2], error[1::2]):
            obstacle = (
                f"negating the noise does not negate the error of {name}, so the solver is not "
                "smooth enough for antithetic pairs"
            )
            return Reduction(study, obstacle=obstacle, calls=calls)
    return Reduction(paired, calls=calls)


def plan_controls(study: Study, workers: Workers) -> Reduction:
    """For a scenario that has a model. It takes at most one solver call."""
    scenario = study.scenario
    assert scenario.model is not None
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


def _noise_free_answer(study: Study) -> Parameters:
    with warnings.catch_warnings(action="ignore"):  # a perfect fit has no covariance
        return study.fitter.estimate(row_of(study.replicates.take(0, 1).clean, 0)).value
