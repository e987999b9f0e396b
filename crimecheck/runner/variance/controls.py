"""Scores sharpened by control variates.

A solver's errors, and the ends of its intervals, are regressed on the stand-in's controls. A score
is then the regression's own, known from simulation, plus the mean of what the regression leaves.
Monte Carlo errors come from leave-one-out residuals, so that overfitting cannot shrink them.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from crimecheck.core.types import Array
from crimecheck.runner.variance.linearised import LinearisedSolver

FEWEST_FITS = 10
_LEAST_GAIN = 3.0  # below it the solver is not smooth enough to trust a regression
_WILD = 8.0  # robust standard deviations
_EDGE = 0.5  # of the errors' spread: how near the truth an interval's end is a close call


class Mean(NamedTuple):
    value: float
    mcse: float


@dataclass(frozen=True, eq=False)
class ControlRegression:
    """`held_out` predicts each replicate from the others."""

    weighting: int
    columns: Array
    slopes: Array
    intercept: float
    held_out: Array

    def __call__(self, controls: Array) -> Array:
        return np.asarray(controls[:, self.weighting, self.columns] @ self.slopes + self.intercept)


def regress(
    values: Array, controls: Array, *, with_scatter: bool = False
) -> ControlRegression | None:
    """The choice of controls that predicts best; None if none helps. NaN values are left out."""
    known = np.isfinite(values)
    count, size = int(known.sum()), controls.shape[2] - 1
    if count < FEWEST_FITS or np.ptp(values[known]) == 0:
        return None
    centred, scatter = values[known] - values[known].mean(), [size] * with_scatter
    best, least = None, np.sum(centred**2) / _LEAST_GAIN
    for weighting in range(controls.shape[1]):
        closest = int(
            np.argmax(np.abs(centred @ _standardised(controls[known, weighting, :-1])[0]))
        )
        choices = [[closest]] + [list(range(size))] * (1 < size <= count / 4 - 1)
        for columns in choices:
            fit = _least_squares(values, known, controls, weighting, np.array(columns + scatter))
            if (left := np.sum((values - fit.held_out)[known] ** 2)) < least:
                best, least = fit, left
    return best


def _standardised(columns: Array) -> tuple[Array, Array]:
    centred = columns - columns.mean(axis=0)
    lengths = np.sqrt(np.sum(centred**2, axis=0))
    lengths[lengths == 0] = 1.0
    return centred / lengths, lengths


def _least_squares(
    values: Array, known: Array, controls: Array, weighting: int, columns: Array
) -> ControlRegression:
    design, wanted = controls[:, weighting, columns], values[known]
    standard, lengths = _standardised(design[known])
    left, sizes, right = np.linalg.svd(standard, full_matrices=False)
    kept = sizes > 1e-10
    slopes = ((wanted - wanted.mean()) @ left[:, kept] / sizes[kept]) @ right[kept] / lengths
    intercept = wanted.mean() - design[known].mean(axis=0) @ slopes
    held_out = design @ slopes + intercept
    leverage = (np.sum(left[:, kept] ** 2, axis=1) + 1 / wanted.size).clip(max=1 - 1e-9)
    held_out[known] = wanted - (wanted - held_out[known]) / (1 - leverage)
    return ControlRegression(weighting, columns, slopes, intercept, held_out)


def robust_spread(errors: Array) -> float:
    """The standard deviation of the bulk."""
    return float(1.4826 * np.nanmedian(np.abs(errors - np.nanmedian(errors))))


def wild(errors: Array) -> Array:
    """Which errors lie far outside the bulk."""
    return np.asarray(np.abs(errors - np.nanmedian(errors)) > _WILD * robust_spread(errors))


def allowance(residuals: Array) -> float:
    """The two largest squares, to be counted twice.

    When a few replicates carry the variance, a run that met too few of them has both a wrong mean
    and too small an error. Counting two more mends that, as it does for a small Poisson count.
    """
    return float(np.sum(np.sort(residuals**2)[-2:]))


def plain_mean(values: Array, suspect: Array) -> Mean:
    """The mean of the finite values, with an allowance for those of the `suspect` fits."""
    known = np.isfinite(values)
    count, mean = int(known.sum()), float(values[known].mean())
    centred = values[known] - mean
    squares = np.sum(centred**2) + allowance(centred[suspect[known]])
    return Mean(mean, float(np.sqrt(squares / count / (count - 1))) if count > 1 else np.nan)


def _controlled(
    values: Array, fitted: Array, held_out: Array, expected: Mean
) -> tuple[float, Array, float]:
    """The mean over the fits that succeeded, each replicate's part in its error, and the rest.

    The stand-in's expectation is over all replicates, and those that failed may be the extreme
    ones, so their controls are taken off too.
    """
    known = np.isfinite(values)
    count, plain = int(known.sum()), values[known].mean()
    chance = fitted.mean() - expected.value
    mean = plain - chance * values.size / count
    residuals = np.where(known, values, mean) - held_out  # a failed fit moves the mean nowhere
    return float(mean), (residuals - residuals.mean()) / count, expected.mcse * values.size / count


def _with_error(values: Array, fitted: Array, held_out: Array, expected: Mean) -> Mean:
    mean, parts, rest = _controlled(values, fitted, held_out, expected)
    return Mean(mean, float(np.sqrt(np.sum(parts**2) + allowance(parts) + rest**2)))


def _simulated_mean(values: Array) -> Mean:
    return Mean(float(values.mean()), float(values.std() / np.sqrt(values.size)))


def controlled_bias(
    errors: Array, fit: ControlRegression, controls: Array, stand_in: LinearisedSolver
) -> Mean:
    if stand_in.centred:
        expected = Mean(fit.intercept, 0.0)
    else:
        expected = _simulated_mean(fit(stand_in.simulated(errors.size)))
    return _with_error(errors, fit(controls), fit.held_out, expected)


def controlled_squares(
    errors: Array,
    centres: list[float],
    fit: ControlRegression,
    controls: Array,
    stand_in: LinearisedSolver,
) -> list[Mean]:
    """The mean square of the errors about each centre."""
    fitted, simulated = fit(controls), fit(stand_in.simulated(errors.size))
    if stand_in.centred:  # with a large bias, the error of the simulated mean would swamp the rest
        simulated += fit.intercept - simulated.mean()
    means = []
    for centre in centres:
        middle = simulated.mean() if stand_in.centred else centre
        value = float(np.mean((simulated - centre) ** 2))
        expected = Mean(value, _simulated_mean((simulated - middle) ** 2).mcse)
        squares = [(each - centre) ** 2 for each in (errors, fitted, fit.held_out)]
        means.append(_with_error(squares[0], squares[1], squares[2], expected))
    return means


@dataclass(frozen=True, eq=False)
class Interval:
    """The stand-in's interval: each end, less the truth, regressed on the controls."""

    lower: ControlRegression
    upper: ControlRegression

    def covers(self, controls: Array) -> Array:
        return np.asarray((self.lower(controls) <= 0) & (self.upper(controls) >= 0), dtype=float)


def mimic_interval(lower: Array, upper: Array, controls: Array) -> Interval | None:
    if np.sum(np.isfinite(lower) & np.isfinite(upper)) < 2 * FEWEST_FITS:
        return None
    low, high = (regress(end, controls, with_scatter=True) for end in (lower, upper))
    return Interval(low, high) if low and high else None


def controlled_coverage(
    lower: Array, upper: Array, covered: Array, controls: Array, stand_in: LinearisedSolver
) -> Mean | None:
    """None where the stand-in is no help. The ends have the truth taken off."""
    if (interval := mimic_interval(lower, upper, controls)) is None:
        return None
    low, high = interval.lower.held_out, interval.upper.held_out
    mimicked = np.asarray((low <= 0) & (high >= 0), dtype=float)
    expected = _simulated_mean(interval.covers(stand_in.simulated(covered.size)))
    mean, parts, rest = _controlled(covered, mimicked, mimicked, expected)

    # The two may disagree so seldom that a count says nothing. How far their ends lie apart in
    # the close calls tells how often they would.
    band, count = _EDGE * np.std(low + high) / 2, int(np.isfinite(covered).sum())
    gaps = [
        np.nan_to_num(np.abs(own - end), nan=np.inf) for own, end in [(lower, low), (upper, high)]
    ]
    likely = sum(
        np.sum(np.minimum(gap / (2 * band), 1)[(np.abs(end) < band) & np.isfinite(covered)])
        for gap, end in zip(gaps, (low, high), strict=True)
    )
    plain = count * max(mean * (1 - mean), expected.value * (1 - expected.value))
    squares = max(np.sum(parts**2), max(likely, min(plain, 1) / 10) / count**2)
    squares += allowance(parts[np.maximum(*gaps) > 2 * band])
    if squares + rest**2 > plain / count**2 / 1.5:
        return None
    return Mean(float(np.clip(mean, 0, 1)), float(np.sqrt(squares + rest**2)))
