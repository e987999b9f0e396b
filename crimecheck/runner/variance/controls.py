"""Scores sharpened by control variates.

A solver's errors, and the ends of its intervals, are regressed on the stand-in's controls. A score
is then the regression's own, known from simulation, plus the mean of what the regression leaves.
"""

from dataclasses import dataclass

import numpy as np

from crimecheck.core.types import Array
from crimecheck.runner.variance.linearised import LinearisedSolver
from crimecheck.runner.variance.means import FEWEST_FITS, Mean, two_largest_squares
from crimecheck.runner.variance.regression import ControlRegression, regress

_CLOSE_CALL = 0.5  # of the errors' spread: an interval that ends this near the truth
_FEWEST_DISAGREEMENTS = 0.1  # on coverage, to allow for in a run however well the ends agree
_LEAST_COVERAGE_GAIN = 1.5  # in variance; a smaller one may be luck


def _controlled(
    values: Array, fitted: Array, held_out: Array, expected: Mean
) -> tuple[float, Array, float]:
    """The mean over the fits that succeeded, each replicate's part in its error, and the rest.

    The stand-in's expectation is over all replicates, and those that failed may be the extreme
    ones, so their controls are taken off too.
    """
    known = np.isfinite(values)
    count, plain = int(known.sum()), values[known].mean()
    luck = fitted.mean() - expected.value
    mean = plain - luck * values.size / count
    residuals = np.where(known, values, mean) - held_out  # a failed fit moves the mean nowhere
    return float(mean), (residuals - residuals.mean()) / count, expected.mcse * values.size / count


def controlled_mean(values: Array, fitted: Array, held_out: Array, expected: Mean) -> Mean:
    """The mean of `values`, less the luck seen in `fitted`, whose true mean is `expected`."""
    mean, parts, rest = _controlled(values, fitted, held_out, expected)
    return Mean(mean, float(np.sqrt(np.sum(parts**2) + two_largest_squares(parts) + rest**2)))


def _simulated_mean(values: Array) -> Mean:
    return Mean(float(values.mean()), float(values.std() / np.sqrt(values.size)))


def expectation(fit: ControlRegression, stand_in: LinearisedSolver) -> Mean:
    """The regression's mean over all noise."""
    if stand_in.centred:
        return Mean(fit.intercept, 0.0)
    return _simulated_mean(fit(stand_in.simulated(fit.held_out.size)))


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
    # A simulation misses the part of a heavy-tailed noise's variance that lies in its rarest
    # draws. The solver may not follow the stand-in there, so that part counts in the error too.
    exact = stand_in.exact_variance(fit.weighting, fit.columns, fit.slopes)
    unmet = 0.0 if exact is None else exact - float(simulated.var())
    means = []
    for centre in centres:
        middle = simulated.mean() if stand_in.centred else centre
        value = float(np.mean((simulated - centre) ** 2)) + unmet
        expected = Mean(value, max(_simulated_mean((simulated - middle) ** 2).mcse, abs(unmet)))
        own, mimicked, held_out = ((part - centre) ** 2 for part in (errors, fitted, fit.held_out))
        means.append(controlled_mean(own, mimicked, held_out, expected))
    return means


@dataclass(frozen=True, eq=False)
class Interval:
    """The stand-in's interval: each end, less the truth, regressed on the controls."""

    lower: ControlRegression
    upper: ControlRegression

    def covers(self, controls: Array) -> Array:
        """1 or 0 for each replicate."""
        return np.asarray((self.lower(controls) <= 0) & (self.upper(controls) >= 0), dtype=float)


def _ends(columns: dict[str, Array]) -> tuple[Array, Array]:
    return columns["lower"] - columns["truth"], columns["upper"] - columns["truth"]


def mimic_interval(columns: dict[str, Array], controls: Array) -> Interval | None:
    """From one parameter's columns. None if the controls do not predict both of its ends."""
    lower, upper = _ends(columns)
    if np.sum(np.isfinite(lower) & np.isfinite(upper)) < 2 * FEWEST_FITS:
        return None
    low, high = (regress(end, controls, with_scatter=True) for end in (lower, upper))
    return Interval(low, high) if low and high else None


def controlled_coverage(
    columns: dict[str, Array], controls: Array, stand_in: LinearisedSolver
) -> Mean | None:
    """One parameter's coverage; None where the stand-in is no help."""
    if (interval := mimic_interval(columns, controls)) is None:
        return None
    covered, scored = columns["covered"], np.isfinite(columns["covered"])
    mimicked_ends = np.array([interval.lower.held_out, interval.upper.held_out])
    mimicked = np.asarray((mimicked_ends[0] <= 0) & (mimicked_ends[1] >= 0), dtype=float)
    expected = _simulated_mean(interval.covers(stand_in.simulated(covered.size)))
    mean, parts, rest = _controlled(covered, mimicked, mimicked, expected)

    # The two may disagree so seldom that a count says nothing. How far their ends lie apart in
    # the close calls tells how often they would.
    band, count = _CLOSE_CALL * np.std(mimicked_ends.mean(axis=0)), int(scored.sum())
    gaps = np.nan_to_num(np.abs(np.array(_ends(columns)) - mimicked_ends), nan=np.inf)
    close_calls = (np.abs(mimicked_ends) < band) & scored
    likely = np.sum(np.minimum(gaps[close_calls], 2 * band)) / (2 * band)
    plain = count * max(mean * (1 - mean), expected.value * (1 - expected.value))
    disagreements = max(likely, _FEWEST_DISAGREEMENTS * min(plain, 1))
    variance = max(np.sum(parts**2), disagreements / count**2) + rest**2
    variance += two_largest_squares(parts[gaps.max(axis=0) > 2 * band])
    if variance > plain / count**2 / _LEAST_COVERAGE_GAIN:
        return None
    return Mean(float(np.clip(mean, 0, 1)), float(np.sqrt(variance)))
