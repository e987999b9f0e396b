"""The spread, the standard errors and the coverage that one noise-free fit predicts."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from crimecheck.core.derivatives import jacobian
from crimecheck.core.errors import CrimecheckError
from crimecheck.core.estimate import critical_value
from crimecheck.core.layout import Layout
from crimecheck.core.types import Array, Parameters
from crimecheck.discrepancy.least_squares import normal_coverage
from crimecheck.discrepancy.local import Linearisation
from crimecheck.discrepancy.noise_free import NoiseFree, plain

_TIE = 0.1  # in the logarithm of a standard error
_ALONG_NULL = 0.05  # a quantity that changes by more than this share along a null direction is lost
_BEND_MARGIN = 10  # standard errors may differ from the linear theory's by this many bends
_LEAST_MOVE = 1e-3  # standard errors; the bend over a shorter way is rounding
_LEAST_RATIO = 1e-3  # of two standard errors; below it, both count as nil


@dataclass(frozen=True, eq=False)
class Forecast:
    """Dicts by name, pointwise for a field. NaN is unknown.

    se: the root mean square of the standard errors that the solver will report.
    """

    linear_bias: Parameters
    spread: Parameters
    se: Parameters
    coverage: Parameters


def gradients(fit: NoiseFree, layout: Layout) -> dict[str, Array]:
    """For each scored quantity that the model's parameters decide, d quantity / d parameters."""
    identity = np.eye(layout.size)
    found = {name: identity[at] for name, at in layout.slices.items() if name in fit.truth}
    for name, derived in fit.tabulator.derived.items():
        own = derived.layout
        if own.shapes and own.shapes.keys() <= layout.shapes.keys():

            def flat(vector: Array, derived: Any = derived) -> Array:
                return np.ravel(derived(derived.layout.unflatten(vector)))

            rows = np.vstack([identity[layout.slices[part]] for part in own.shapes])
            found[name] = jacobian(flat, own.flatten(fit.truth)) @ rows
    return found


def unknown(fit: NoiseFree) -> Forecast:
    """NaN for everything."""
    parts = ({n: plain(np.nan * truth) for n, truth in fit.truth.items()} for _ in range(4))
    return Forecast(next(parts), next(parts), next(parts), next(parts))


def forecast(local: Linearisation) -> Forecast:
    """Linear least squares gives the spread; the solver's own noise-free fit gives the bias."""
    fit, linear, delta, level = local.fit, local.linear, local.delta, local.study.level
    rows, empty = gradients(fit, local.layout), unknown(fit)
    null = linear.span.null_directions

    def shaped(name: str, values: Array) -> Any:
        # A quantity that changes along a null direction has no finite spread to predict.
        lost = np.abs(rows[name] @ null.T) > _ALONG_NULL * np.outer(
            np.abs(rows[name] / linear.span.lengths).max(axis=1),
            np.abs(null * linear.span.lengths).max(axis=1, initial=0.0),
        )
        return plain(np.where(lost.any(axis=1), np.nan, values).reshape(np.shape(fit.truth[name])))

    def errors(cov: Array) -> Parameters:
        return {n: shaped(n, np.sqrt(np.vecdot(g @ cov, g).clip(0))) for n, g in rows.items()}

    shift = linear.gain @ delta
    spread, nominal = errors(linear.cov), errors(linear.nominal_cov)
    leftover, bend = _at_the_fit(local)
    left = float(np.sum(linear.residual(leftover) ** 2)) / max(linear.df, 1)
    mean, variance = linear.squares(leftover)
    inflation = mean / linear.df if linear.df else np.nan
    reported = {name: fit.se[name] for name in rows if name in fit.se}
    estimated = bool(linear.df) and _scales_by_residuals(fit, reported, nominal, left)
    for name, se in reported.items():
        # The solver's own errors tell how the slopes differ at its answer, so a second Jacobian
        # is not needed. A ratio beyond what the model's bend explains has another cause.
        with np.errstate(all="ignore"):
            ratio = se / (nominal[name] * np.sqrt(left if estimated else 1.0))
            ratio = np.where(np.abs(np.log(ratio)) < min(_BEND_MARGIN * bend, 1), ratio, 1.0)
        spread[name] = plain(spread[name] * ratio)
        if estimated:
            reported[name] = plain(nominal[name] * ratio * np.sqrt(inflation))
    # Patnaik's match of two moments, which is exact where the residuals are white noise.
    df = 2 * mean**2 / variance if estimated and variance > 0 else np.inf
    factor, bias = critical_value(level, fit.estimate.df), fit.bias
    halves = {name: factor * se for name, se in reported.items()}
    if level == fit.estimate.level and not np.isfinite(df):
        for name in fit.estimate.interval.keys() & rows.keys():
            lower, upper = fit.estimate.interval[name]
            halves[name] = np.reshape((upper - lower) / 2, np.shape(bias[name]))
    coverage = {
        name: plain(normal_coverage(bias[name], spread[name], half, df))
        for name, half in halves.items()
    }
    return Forecast(
        empty.linear_bias | {name: shaped(name, row @ shift) for name, row in rows.items()},
        empty.spread | spread,
        empty.se | reported,
        empty.coverage | coverage,
    )


def _at_the_fit(local: Linearisation) -> tuple[Array, float]:
    """The noise-free fit's residuals, and the model's bend on the way there from the truth."""
    try:
        change = local.flat(local.study.scenario.predict(local.calibrated)) - local.belief
    except CrimecheckError:
        return local.delta, 0.0
    shift = local.layout.flatten(local.calibrated) - local.layout.flatten(local.arguments)
    moved, bent = (
        float(np.linalg.norm(local.assumed.whiten(part)))
        for part in (change, change - local.jacobian @ shift)
    )
    return local.delta - change, bent / moved if moved > _LEAST_MOVE else 0.0


def _scales_by_residuals(
    fit: NoiseFree, reported: Parameters, nominal: Parameters, left: float
) -> bool:
    """Whether the solver estimates the noise's size, judged by its errors on noise-free data."""
    with np.errstate(all="ignore"):
        ratios = np.hstack([[], *(np.ravel(np.divide(reported[n], nominal[n])) for n in reported)])
    ratios = ratios[np.isfinite(ratios)]
    if not ratios.size:  # curve_fit gives infinities for a perfect fit
        return fit.estimate.df is not None
    as_known, expected = np.log(np.maximum([np.median(ratios), np.sqrt(left)], _LEAST_RATIO))
    as_estimated = abs(as_known - expected)
    may_estimate = fit.estimate.df is not None or bool(fit.estimate.draws)
    if may_estimate:
        return bool(as_estimated < abs(as_known) + _TIE)
    return bool(as_estimated < min(_TIE, abs(as_known)))
