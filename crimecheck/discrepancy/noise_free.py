"""One fit to noise-free data, read as a run would score it."""

import warnings
from dataclasses import dataclass

import numpy as np

from crimecheck.core.errors import CrimecheckError, FitError
from crimecheck.core.estimate import Estimate
from crimecheck.core.layout import stack
from crimecheck.core.readings import stack_readings
from crimecheck.core.scenario import Scenario
from crimecheck.core.types import Data, Parameters
from crimecheck.execution.freedom import MOST_EXTRA_CALLS
from crimecheck.execution.simulation import missing_arguments, model_arguments
from crimecheck.execution.study import Study
from crimecheck.execution.workers import WorkerLost, Workers
from crimecheck.scoring.tabulate import Tabulator
from crimecheck.tracing.criteria import DOUBLE_ROUNDING


@dataclass(frozen=True, eq=False)
class NoiseFree:
    """`truth`, `value` and `se` hold the estimand and the derived quantities, in matching order.

    fitted: every name that the solver returned, nuisance parameters too.
    """

    estimate: Estimate
    tabulator: Tabulator
    fitted: Parameters
    truth: Parameters
    value: Parameters
    se: Parameters

    @property
    def bias(self) -> Parameters:
        return {name: self.value[name] - truth for name, truth in self.truth.items()}

    def size(self, name: str, values: object) -> float:
        """A scalar as it is. For a field, the rms relative to the truth's variation, as in runs."""
        if name not in self.tabulator.weights:
            return float(np.asarray(values))
        weights, truth = self.tabulator.weights[name], np.ravel(self.truth[name])
        whole, varying = (np.sqrt(part**2 @ weights) for part in (truth, truth - truth @ weights))
        scale = varying if varying > DOUBLE_ROUNDING * whole else whole or 1.0
        return float(np.sqrt(np.ravel(np.asarray(values)) ** 2 @ weights) / scale)


def noise_free_fit(study: Study, data: Data = None, workers: Workers | None = None) -> NoiseFree:
    """Fit `data`, by default the generator's at the first truth.

    With `workers` the solver is called there, so that a fit that hangs can be ended.
    """
    tabulator = Tabulator(study.scenario, study.first.target, study.level)
    try:
        if workers is None:
            estimate = _fit(study, data)
        else:
            estimate = workers.call(study.parcel, _fit, data, fits=1 + MOST_EXTRA_CALLS)
    except (FitError, WorkerLost) as error:
        raise FitError(
            f"The solver of {study.scenario.name} could not fit noise-free data: {error}"
        ) from None
    with np.errstate(all="ignore"):
        done, target = tabulator.complete(stack_readings([estimate]), stack([study.first.target]))
    se = {name: draws[0].std(axis=0, ddof=1) for name, draws in done.draws.items()}
    se |= {name: rows[0] for name, rows in done.se.items()}
    fitted = {name: plain(rows[0]) for name, rows in done.value.items()}
    return NoiseFree(
        estimate,
        tabulator,
        {name: fitted[name] for name in estimate.value},
        {name: plain(rows[0]) for name, rows in target.items()},
        {name: fitted[name] for name in target},
        {name: plain(se[name]) for name in target if name in se},
    )


def _fit(study: Study, data: Data) -> Estimate:
    with warnings.catch_warnings(action="ignore"):  # curve_fit complains of a perfect fit
        return study.fitter.estimate(study.first.clean if data is None else data)


def plain(value: object) -> object:
    """A float, or an array."""
    array = np.array(value, dtype=float)
    return array if array.ndim else float(array)


def require_model(scenario: Scenario, purpose: str) -> None:
    """Refuse a scenario with no `model`. `purpose` begins the sentence."""
    if scenario.model is None:
        raise CrimecheckError(
            f"{purpose} needs the solver's own forward model. Add model= to the Scenario: a "
            "function model(x, **parameters)."
        )


def true_arguments(study: Study, fit: NoiseFree) -> Parameters:
    """The model's arguments at the truth. Nuisance parameters with no default are the fit's."""
    scenario, target = study.scenario, study.first.target
    missing = missing_arguments(scenario, target)
    if lacking := [name for name in missing if name not in fit.fitted]:
        raise CrimecheckError(
            f"The model takes {lacking}, which neither the estimand nor the solver's answer has. "
            "Give them defaults in the model."
        )
    return model_arguments(scenario, target, {name: fit.fitted[name] for name in missing})
