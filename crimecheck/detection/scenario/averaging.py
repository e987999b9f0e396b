"""Whether random differences have a mean other than zero, and how large it can be."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from crimecheck.core.types import Array

Whitener = Callable[[Array], Array]

_PILOT = 32  # draws that set the scales. They are not tested, which keeps the test exact.
_GROWTH = 2  # each look has this many times the draws of the one before
MOST_DRAWS = 4096
_MOST_VALUES = 8_000_000  # held at once
_MOST_SECONDS = 4.0  # of a slow simulator; what is not settled by then stays unknown
_CHANCE = 1e-6  # that scatter is taken for a discrepancy, at each look
_BOUND_ERRORS = 3.0  # standard errors, from the estimated squared distance to its upper bound
_SETTLED = 0.3  # a distance; with a bound below this no more draws are made
_MEASURED = 0.97  # of the mean's norm; once Monte Carlo error is the small rest, δ has its shape
_COUNT_DEVIATION = 0.5  # the least for whole numbers, of which a few draws may all be equal
# Of a point's whole scatter, since a few draws find its directions only roughly.
_LEAST_OWN_SCATTER = 0.1
_STEADY = 1e-3  # of the mean scatter: the scale for a point that has none


@dataclass(frozen=True, eq=False)
class MeanDifference:
    """The mean of `draws` differences.

    distance: its norm in units of the scatter, with the Monte Carlo error taken off.
    bound: an upper bound on that.
    kept: the share of `mean`'s norm that is left when the Monte Carlo error is taken off.
    is_skewed: the mean differs, though the median is not shown to.
    """

    mean: Array
    draws: int
    is_systematic: bool
    distance: float
    bound: float
    kept: float
    is_skewed: bool


def mean_difference(
    draws: Callable[[int, int], Array],
    *,
    noise_variance: Array | float = 0.0,
    counts: bool = False,
    most: int = MOST_DRAWS,
    needs_shape: bool = True,
) -> MeanDifference:
    """Draw until it is settled. `draws(start, stop)` gives a row for each difference.

    A model may stand for the mean of its data or, as under log-normal noise, for their median.
    So a difference is systematic only if it moves both. Whole numbers have too coarse a median.
    Without `needs_shape`, it is enough to know that there is one.
    """
    deadline = time.process_time() + _MOST_SECONDS
    first = draws(0, 2)
    room = max(_MOST_VALUES // first.shape[1], 12)
    pilot = np.vstack([first, draws(2, min(_PILOT, room // 3))])
    whiten = _whitener(pilot, noise_variance, counts)
    whiten_signs = None if counts else _whitener(np.sign(pilot), 0.0, counts=True)
    rows, wanted = np.zeros((0, pilot.shape[1])), len(pilot)
    while True:
        rows = np.vstack([rows, draws(len(pilot) + len(rows), len(pilot) + wanted)])
        found = _test(rows, whiten, whiten_signs)
        out_of_draws = wanted >= min(most, room) or time.process_time() > deadline
        is_measured = found.is_systematic and found.kept > (_MEASURED if needs_shape else 0)
        # Signs are a blunt measure, so a median that seems to agree is tried on all the draws.
        is_nil = max(found.bound, found.distance) < _SETTLED and not found.is_systematic
        if is_measured or is_nil or out_of_draws:
            return found
        wanted = min(_GROWTH * wanted, most, room)


def _whitener(pilot: Array, noise_variance: Array | float, counts: bool) -> Whitener:
    """Scales each point by its scatter, and shrinks the directions in which all move together."""
    deviation = np.sqrt(pilot.var(axis=0, ddof=1) + noise_variance)
    steady = deviation <= 1e-12 * np.abs(pilot).max(axis=0)
    deviation[steady] = _STEADY * deviation.mean() or 1.0
    deviation[~pilot.any(axis=0)] = deviation.max()  # a rare event there is no vast difference
    scale = deviation.clip(_COUNT_DEVIATION) if counts else deviation
    count, size = pilot.shape
    _, values, directions = np.linalg.svd((pilot - pilot.mean(axis=0)) / scale, full_matrices=False)
    values = values / np.sqrt(count - 1)
    # Independent points give singular values up to 1 + √(size / count).
    common = values > 1.5 * (1 + np.sqrt(size / count))
    if common.any():  # what the points have in common was no part of each one's own scatter
        own = np.sqrt(np.sum(values[~common] ** 2) / size + np.mean(noise_variance / scale**2))
        own = np.clip(own, _LEAST_OWN_SCATTER, 1.0)
        scale, values = scale * own, values / own
    directions, shrink = directions[common], 1 - 1 / values[common]

    def whiten(rows: Array) -> Array:
        standard = rows / scale
        return np.asarray(standard - ((standard @ directions.T) * shrink) @ directions)

    return whiten


def _test(rows: Array, whiten: Whitener, whiten_signs: Whitener | None) -> MeanDifference:
    """Whether the rows' mean, and that of their signs, is further from zero than chance allows."""
    square, error, chance = _squared_mean(whiten(rows))
    bound = square + _BOUND_ERRORS * error
    mean_moves = chance < _CHANCE
    if whiten_signs:
        signs = whiten_signs(np.sign(rows))
        median_square, median_error, median_chance = _squared_mean(signs)
        chance = max(chance, median_chance)
        # A shift of s standard deviations moves the mean sign by s √(2/π).
        bound = min(bound, np.pi / 2 * (median_square + _BOUND_ERRORS * median_error))
    mean = rows.mean(axis=0)
    kept = np.sqrt(max(_squared_mean(rows)[0], 0.0)) / (np.linalg.norm(mean) or 1.0)
    distance, bound = np.sqrt(np.maximum([square, bound], 0.0))
    both_move = chance < _CHANCE
    is_skewed = mean_moves and not both_move
    return MeanDifference(mean, len(rows), both_move, distance, bound, float(kept), is_skewed)


def chance_of_mean(rows: Array) -> float:
    """That independent rows with a mean of zero would show as large a mean as these."""
    return _squared_mean(rows)[2]


def _squared_mean(rows: Array) -> tuple[float, float, float]:
    """‖E row‖² without bias, its standard error if it is nil, and the chance of so large a value.

    The estimate is the mean product of two different rows. With a mean of zero it is a weighted
    sum of χ² variables, here matched by one.
    """
    count = len(rows)
    total, pairs = rows.sum(axis=0), count * (count - 1)
    square = (total @ total - np.sum(rows**2)) / pairs
    centred = rows - total / count
    gram = centred @ centred.T if count <= rows.shape[1] else centred.T @ centred
    lengths = np.sum(centred**2, axis=1)
    error = np.sqrt(2 * max(np.sum(gram**2) - np.sum(lengths**2), 0.0)) / pairs
    if error <= 1e-12 * abs(square):  # no scatter at all
        return float(square), 0.0, float(square <= 0)
    df = max(2 * (lengths.sum() / pairs / error) ** 2, 1.0)
    chance = scipy.special.fdtrc(df, df * (count - 1), max(1 + square / error * np.sqrt(2 / df), 0))
    return float(square), float(error), float(chance)
