"""`cc.error_budget`: each parameter's error, by its cause."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.readable import number
from crimecheck.core.registry import ScenarioLike, as_recipe
from crimecheck.core.result import Result
from crimecheck.core.scenario import Scenario
from crimecheck.discrepancy.noise_free import noise_free_fit, require_model, true_arguments
from crimecheck.execution.needs import Need
from crimecheck.execution.replicates import case_at
from crimecheck.execution.study import Study
from crimecheck.execution.workers import Workers
from crimecheck.runner.replicates import twin_of
from crimecheck.runner.run import checked_length, collect
from crimecheck.runner.variance.reduction import plan_reduction
from crimecheck.studies.causes.richardson import Ladder, extrapolate
from crimecheck.studies.ranges import settings_text, study_at
from crimecheck.studies.variants import varied

CAUSES = {
    "noise": "measurement noise",
    "estimator": "the estimator's own bias",
    "numerical": "numerical error",
    "structural": "structural discrepancy",
    "interaction": "the interaction of noise and discrepancy",
}
_TRUTHS = 32  # averaged over, where the truth is drawn
_SETTLED = 0.025  # of the standard error: an effect that changes less has reached its limit
_MOST_NAMED = 4  # parameters in the sentence
_NO_RESOLUTION = "No resolution knob was named, so any numerical error is counted as structural."


def error_budget(
    scenario: ScenarioLike,
    resolution: str | Mapping[str, Any] | None = None,
    *,
    replicates: int | None = None,
    seed: int = 0,
    n_jobs: int = 1,
    timeout: float | None = None,
) -> "ErrorBudget":
    """bias = estimator + numerical + structural + interaction, and rmse² = bias² + noise².

    The estimator's part is the bias on noisy data from the solver's own model. The discrepancy's
    is what the generator's noise-free data change in the answer: it is structural as far as it
    outlasts refinement, and otherwise numerical.

    Parameters
    ----------
    scenario : Scenario, callable or str
        A scenario, its function or its registered name.
    resolution : str or dict, optional
        The knob to refine, whose limit is then extrapolated, or knob -> a value that is fine
        enough. Without it, numerical error is counted as structural.
    replicates : int, optional
        Fits of noisy data, for the scenario and again for its twin. By default the scenario's.
    seed : int
        The same seed gives the same answer.
    n_jobs : int
        Worker processes; -1 for one a core.
    timeout : float, optional
        Seconds for one fit. A fit that takes longer has failed.

    Returns
    -------
    ErrorBudget
        Its `table` has a row for each parameter and a column for each cause.

    Examples
    --------
    >>> import crimecheck as cc
    >>> budget = cc.error_budget("linear/curvature", replicates=100)
    >>> budget.table[["noise", "structural"]].abs().idxmax(axis="columns").tolist()
    ['structural']
    """
    study = Study.of(scenario, seed, timeout=timeout)
    study.require("cc.error_budget", Need.DETERMINISTIC, Need.REGULAR)
    require_model(study.scenario, "An error budget")
    count = checked_length(study, replicates)
    ladder, refined = _refined(scenario, resolution, seed)
    with Workers(n_jobs, timeout) as workers:
        own_noise = Study.of(varied(study.source, _believing_the_noise), seed, timeout=timeout)
        twin = twin_of(own_noise, workers)
        honest, failed = _summary(study, count, workers)
        crime, _ = _summary(twin, count, workers)
        effect = _effect(study, workers)
        effects = pd.DataFrame([_effect(finer, workers) for finer in refined], columns=effect.index)
    if ladder:
        structural, doubt, notes = _extrapolated(ladder, effects, honest["emp_se"])
    else:
        structural, doubt = effects.iloc[-1] if refined else effect, pd.Series(np.nan, effect.index)
        notes = [] if refined else [_NO_RESOLUTION]
    table = pd.DataFrame(
        {
            "noise": honest["emp_se"],
            "estimator": crime["bias"],
            "numerical": effect - structural if refined else np.nan,
            "structural": structural,
            "interaction": honest["bias"] - crime["bias"] - effect,
            "bias": honest["bias"],
            "rmse": honest["rmse"],
            "structural_error": doubt,
            "noise_mcse": honest["emp_se_mcse"],
            "estimator_mcse": crime["bias_mcse"],
            "interaction_mcse": np.hypot(honest["bias_mcse"], crime["bias_mcse"]),
            "bias_mcse": honest["bias_mcse"],
            "rmse_mcse": honest["rmse_mcse"],
        },
        index=honest.index,
    )
    if study.scenario.truth_varies:
        notes.append(
            f"The truth varies, and the discrepancy's part is a mean over {_TRUTHS} draws."
        )
    if honest["truth"].isna().any():
        notes.append("A field's parts are relative sizes, which add up only if they point alike.")
    if failed:
        notes.append(f"{failed:,} of {count:,} fits failed, and are left out.")
    return ErrorBudget(study.scenario.name, table, notes)


def _extrapolated(
    ladder: Ladder, effects: pd.DataFrame, spread: pd.Series
) -> tuple[pd.Series, pd.Series, list[str]]:
    """The discrepancy's effect at infinite resolution, its error, and what a reader should know."""
    steps, notes = ladder.step(ladder.values), []
    limits = {
        name: extrapolate(steps, effects[name].to_numpy(), _SETTLED * spread[name])
        for name in effects
    }
    structural = pd.Series({name: found.limit for name, found in limits.items()})
    doubt = pd.Series({name: found.error for name, found in limits.items()})
    if unsure := list(doubt.index[doubt > structural.abs()]):
        notes.append(f"The structural part of {', '.join(unsure)} is within its own error of 0.")
    if lost := list(structural.index[structural.isna()]):
        finest = settings_text({ladder.knob: ladder.values[-1]})
        notes.append(f"{', '.join(lost)} did not settle, so {finest} stands in for the limit.")
    return structural.fillna(effects.iloc[-1]), doubt, notes


def _believing_the_noise(scenario: Scenario) -> Scenario:
    """Its twin differs from the scenario in the noise-free data alone."""
    return scenario.replace(assumed_noise=scenario.noise)


def _refined(source: ScenarioLike, resolution: Any, seed: int) -> tuple[Ladder | None, list[Study]]:
    """The studies at finer resolutions, and their ladder if a limit is to be taken."""
    if resolution is None:
        return None, []
    recipe = as_recipe(source)
    if isinstance(resolution, Mapping) and resolution:
        return None, [study_at(recipe, resolution, seed)]
    if not isinstance(resolution, str):
        raise CrimecheckError(
            f"resolution must be a knob's name, or {{'knob': a fine value}}; got {resolution!r}."
        )
    ladder = Ladder.of(recipe, resolution, None)
    return ladder, [study_at(recipe, {resolution: value}, seed) for value in ladder.values]


def _summary(study: Study, count: int, workers: Workers) -> tuple[pd.DataFrame, int]:
    """The scores, with variance reduction, and how many fits failed."""
    reduction = plan_reduction(study, workers)
    outcomes = collect(reduction.study, count, workers)
    return reduction.summarise(outcomes)[0], len(outcomes.failures)


def _effect(study: Study, workers: Workers) -> pd.Series:
    """What the generator's data, in place of the model's, do to the noise-free answer."""
    effects = []
    for replicate in range(_TRUTHS if study.scenario.truth_varies else 1):
        one = study.but(first=case_at(study.scenario, study.seed, replicate))
        honest = noise_free_fit(one, workers=workers)
        crime = noise_free_fit(one, one.scenario.predict(true_arguments(one, honest)), workers)
        effects.append(
            {
                name: honest.size(name, value - crime.value[name])
                for name, value in honest.value.items()
            }
        )
    return pd.DataFrame(effects).mean()


@dataclass(frozen=True, eq=False, repr=False)
class ErrorBudget(Result):
    """Each parameter's error, by its cause.

    table: a row for each parameter. `noise` is a standard deviation, and the other causes are
        signed parts of `bias`. What comes from simulation has its `_mcse`; `structural_error` is
        that of the extrapolation.
    """

    name: str
    table: pd.DataFrame
    notes: list[str]

    json_keys = ("name", "sentence", "table", "notes")

    @property
    def sentence(self) -> str:
        sizes = self.table[list(CAUSES)].abs()
        largest = sizes.idxmax(axis="columns")
        if largest.nunique() == 1 and len(largest) > 1:
            return f"The largest error of every parameter is {CAUSES[largest.iloc[0]]}."
        clauses = [
            f"of {name} is {CAUSES[cause]} ({number(self.table.at[name, cause])})"
            for name, cause in largest.head(_MOST_NAMED).items()
        ]
        return f"The largest error {'; that '.join(clauses)}."

    def describe(self) -> list[Any]:
        shown = self.table[[*CAUSES, "bias", "bias_mcse", "rmse"]]
        return [f"{self.name}: {self.sentence}", shown, *self.notes]

    def to_frame(self) -> pd.DataFrame:
        return self.table
