"""`cc.transport`: calibrate in one regime, and predict in another."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.estimate import critical_value
from crimecheck.core.readable import number
from crimecheck.core.registry import ScenarioLike, as_recipe
from crimecheck.core.result import Result
from crimecheck.core.scenario import Scenario
from crimecheck.core.types import Array
from crimecheck.discrepancy.anatomy import Anatomy, anatomy_of
from crimecheck.discrepancy.geometry import linearise
from crimecheck.discrepancy.least_squares import normal_coverage
from crimecheck.discrepancy.noise_free import noise_free_fit, require_model
from crimecheck.execution.needs import Need
from crimecheck.execution.study import Study
from crimecheck.execution.workers import Workers
from crimecheck.studies.ranges import settings_text, study_at
from crimecheck.studies.spread import spreads
from crimecheck.studies.variants import varied

HOME = "calibration"
_NEGLIGIBLE_DRIFT = 0.1  # standard errors
_PINNED = 1e-9  # of the widest band: where it is narrower, no parameter moves the model


class RegimeCurves(NamedTuple):
    """Flat data in one regime: nature's, and the model's at the calibrated parameters."""

    x: Any
    nature: Array
    predicted: Array
    noise: Array


def transport(
    scenario: ScenarioLike,
    to: Any = None,
    *,
    x: Any = None,
    level: float = 0.95,
    seed: int = 0,
    timeout: float | None = None,
) -> "Transport":
    """Fit the scenario's noise-free data, and carry the fitted model to other regimes.

    A parameter that measures what its name says stays put when the regime changes. One that
    stands in for missing physics drifts.

    Parameters
    ----------
    scenario : Scenario, callable or str
        A scenario, its function or its registered name.
    to : dict, Scenario or a list of these, optional
        Where to predict: knob -> value, or another scenario.
    x : optional
        Another design, for the same scenario.
    level : float
        The level of the solver's intervals.
    seed : int
        The same seed gives the same answer.
    timeout : float, optional
        Seconds for one fit. A fit that takes longer has failed.

    Returns
    -------
    Transport
        The `drift` of each parameter, and the `errors` of the prediction in each regime.

    Examples
    --------
    >>> import crimecheck as cc
    >>> cc.transport("linear/curvature", {"load": 4.0}).errors.index.tolist()
    ['calibration', 'load = 4']
    """
    studies = _regimes(scenario, to, x, level, seed)
    for study in studies.values():
        study.require("cc.transport", Need.DETERMINISTIC, Need.REGULAR)
        require_model(study.scenario, "Predicting in another regime")
    regimes, spread = {}, {}
    with Workers(timeout=timeout) as workers:
        for label, study in studies.items():
            fit = noise_free_fit(study, workers=workers)
            regimes[label], spread[label] = anatomy_of(study, fit=fit), spreads(study, fit, workers)
    drift = _drift(regimes, spread)
    rows = {label: _predict(label, regimes[HOME], there) for label, there in regimes.items()}
    errors = pd.DataFrame.from_dict({label: row[0] for label, row in rows.items()}, "index")
    curves = {label: row[1] for label, row in rows.items()}
    return Transport(studies[HOME].scenario.name, drift, errors.rename_axis("regime"), curves)


def _regimes(scenario: ScenarioLike, to: Any, x: Any, level: float, seed: int) -> dict[str, Study]:
    """The scenario as it is, and then each place to predict, by its label."""
    studies = {HOME: Study.of(scenario, seed, level)}
    for regime in [] if to is None else to if isinstance(to, list | tuple) else [to]:
        if isinstance(regime, Mapping) and regime:
            studies[settings_text(regime)] = study_at(as_recipe(scenario), regime, seed, level)
        elif isinstance(regime, Scenario):
            studies[f"regime {len(studies)}"] = Study.of(regime, seed, level)
        else:
            raise CrimecheckError(
                "A regime is a dict of knobs, such as {'load': 3.0}, or a Scenario; got "
                f"{type(regime).__name__}. Give another design as x=."
            )
    if x is not None:
        moved = varied(scenario, partial(Scenario.replace, x=x))
        studies["the new x"] = Study.of(moved, seed, level)
    if len(studies) == 1:
        raise CrimecheckError("Say where to predict: to={'knob': value}, or another design x=.")
    return studies


def _drift(regimes: dict[str, Anatomy], spread: dict[str, dict[str, float]]) -> pd.DataFrame:
    """How far each parameter's bias moves from the calibration's, also in standard errors."""
    home, rows = regimes[HOME].local.fit, []
    for label, parts in regimes.items():
        there = parts.local.fit
        for name, truth in there.truth.items():
            if name not in home.truth or np.shape(truth) != np.shape(home.truth[name]):
                raise CrimecheckError(
                    f"At {label}, {name} is not the parameter that was calibrated: it is new, or "
                    "has another shape. The regimes must share the model's parameters."
                )
            drift = there.size(name, there.bias[name] - home.bias[name])
            both = np.hypot(spread[HOME][name], spread[label][name]) or np.nan
            fitted = np.nan if np.ndim(truth) else there.value[name]
            rows.append((label, name, fitted, spread[label][name], drift, drift / both))
    columns = ["regime", "parameter", "fitted", "se", "drift", "drift_in_se"]
    return pd.DataFrame(rows, columns=columns)


def _predict(label: str, home: Anatomy, there: Anatomy) -> tuple[dict[str, float], RegimeCurves]:
    """The model at home's parameters, against nature there."""
    local, scenario, calibrated = there.local, there.local.study.scenario, home.local.calibrated
    try:
        predicted = local.flat(scenario.predict(calibrated))
    except CrimecheckError as cause:
        raise CrimecheckError(f"At {label}, with the calibrated parameters: {cause}") from cause
    error = predicted - local.nature
    refitted = local.flat(scenario.predict(local.calibrated)) - local.nature
    noise, coverage = np.sqrt(local.noise.variance), np.nan
    if home.split and home.local.noise.variance.any():
        slopes = linearise(scenario, calibrated, calibrated, local.data)
        band = np.sqrt(np.vecdot(slopes @ home.local.linear.cov, slopes).clip(0))
        free = band > _PINNED * band.max()
        half = critical_value(local.study.level) * band[free]
        coverage = float(normal_coverage(error[free], band[free], half).mean())
    scores = {
        "rms_error": _rms(error),
        "relative": _rms(error) / (float(np.std(local.nature)) or _rms(local.nature) or np.nan),
        "in_noise": _rms(error[noise > 0] / noise[noise > 0]) if noise.any() else np.nan,
        "rms_if_refitted": _rms(refitted),
        "band_coverage": coverage,
    }
    return scores, RegimeCurves(scenario.x, local.nature, predicted, noise)


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))


@dataclass(frozen=True, eq=False, repr=False)
class Transport(Result):
    """How a calibrated model fares in other regimes.

    drift: each parameter as fitted in each regime, and how far its bias moved.
    errors: by regime, the error of the calibrated model's prediction: in the data's units,
        relative to their variation and in units of noise; what a fit there would leave; and the
        share of nature's curve that the prediction's confidence band holds.
    """

    name: str
    drift: pd.DataFrame
    errors: pd.DataFrame
    curves: dict[str, RegimeCurves]

    json_keys = ("name", "sentence", "drift", "errors")

    @property
    def sentence(self) -> str:
        noisy = self.errors["in_noise"].notna().all()
        sizes = self.errors["in_noise" if noisy else "rms_error"]
        label, unit = sizes.iloc[1:].idxmax(), " times the noise" if noisy else " rms"
        text = (
            f"The calibrated model is off by {sizes[HOME]:.2g}{unit} where it was fitted, and by "
            f"{sizes[label]:.3g} at {label}."
        )
        there = self.drift[self.drift["regime"] == label]
        row = there.loc[there["drift_in_se"].abs().fillna(there["drift"].abs()).idxmax()]
        if abs(row["drift_in_se"]) < _NEGLIGIBLE_DRIFT:
            return f"{text} No parameter drifts by a tenth of a standard error."
        errors = f", or {abs(row['drift_in_se']):.2g} standard errors" if noisy else ""
        return f"{text} Fitted there, {row['parameter']} drifts by {number(row['drift'])}{errors}."

    def describe(self) -> list[Any]:
        return [f"{self.name}: {self.sentence}", self.drift, self.errors]

    def to_frame(self) -> pd.DataFrame:
        return self.errors
