"""Newton's method, for minima at which the Jacobian is singular.

Where a model folds over on itself, as a ring's does at critical coupling, the best fit often lies
on the fold. The slope across it is zero there, so JᵀJ sees no curvature, and Gauss-Newton leaps to
and fro. What holds the fit is the term that it drops: the Hessian is JᵀJ − Σ rᵢ∇²fᵢ. With that term
a few steps suffice. Only a strict minimum is accepted; other rows are left for the trust region.
"""

from itertools import combinations

import numpy as np

from crimecheck.core.derivatives import norm
from crimecheck.core.types import Array
from crimecheck.solvers.differences import Problem
from crimecheck.solvers.least_squares.trust_region import Solution, Status, inverse_gram

TOLERANCE = 1e-3  # how far from its minimum a fit in a batch may end, in standard errors
_LAST_STEP = 0.3  # standard errors; a longer step is checked, however fast the fit converges
_SLOWEST_RATE = 0.9  # assumed where no earlier step shows the rate
_ITERATIONS = 10  # near a strict minimum it takes three or four
_HALVINGS = 6  # of a step that goes uphill
# The least eigenvalue of the Hessian, scaled to a unit diagonal, that differences can vouch for.
_MIN_CURVATURE = 1e-7
_ROUNDINGS = 10  # curvature must stand this far above the most that rounding would give
# A difference step that moves the model by more of the data's norm no longer suits the fit.
MAX_CHANGE = 1e-3


def is_last_step(length: Array, previous: Array) -> Array:
    """Whether a step leaves less than `TOLERANCE` to go. Lengths are squared standard errors."""
    # The steps that would follow this one shrink at least as fast as the last did.
    rate = np.fmin(np.sqrt(length / previous), _SLOWEST_RATE)
    left = length * (rate / (1 - rate)) ** 2
    return np.asarray((length < _LAST_STEP**2) & (left < TOLERANCE**2))


def settle(problem: Problem, rows: Array, found: Solution, steps: Array, limit: int) -> None:
    """Go on from `found` with these rows, and write into it those that reach a strict minimum."""
    values = found.values[rows]
    centre = np.array(problem.at(values, rows))
    previous, earlier = np.zeros((2, rows.size))  # the last step's length, and weakest curvature
    for _ in range(min(limit, _ITERATIONS)):
        inside = np.all((values - steps > problem.lower) & (values + steps < problem.upper), axis=1)
        keep = inside & np.isfinite(previous)
        rows, values, steps, centre, previous, earlier = (
            array[keep] for array in (rows, values, steps, centre, previous, earlier)
        )
        if not rows.size:
            return
        residuals = problem.data[rows] - centre
        cost, data_norm = np.vecdot(residuals, residuals), norm(problem.data[rows])
        changes, hessian = _expansion(problem, rows, values, steps, centre, residuals)
        descent = np.vecdot(changes, residuals[:, None])
        move, weakest = _newton_move(hessian, descent)
        gain = np.vecdot(move, descent)
        variance = np.abs(cost - gain) / problem.df
        length = gain / variance

        rounding = _ROUNDINGS * problem.precision * data_norm * np.sqrt(variance)
        real = weakest * np.diagonal(hessian, axis1=1, axis2=2).min(axis=1) > rounding
        # A rough model's second differences are noise, and differ from one point to the next.
        steady = (weakest < 2 * earlier) & (earlier < 2 * weakest)
        local = norm(changes).max(axis=1) < MAX_CHANGE * data_norm
        done = is_last_step(length, previous) & real & steady & local
        ended = rows[done]
        found.values[ended] = (values + move * steps)[done].clip(problem.lower, problem.upper)
        found.cost[ended], found.status[ended] = (cost - gain)[done], Status.CONVERGED
        found.inverse[ended] = inverse_gram(changes[done] / steps[done, :, None], problem.precision)

        # Stop just short. On the fold itself, rounding would decide the standard errors.
        move *= (1 - np.fmin(TOLERANCE / np.sqrt(length), 0.5))[:, None]
        going = ~done & (np.abs(weakest) > _MIN_CURVATURE)
        ceiling = cost + TOLERANCE**2 * variance
        moved = _move_downhill(problem, rows, values, centre, move * steps, ceiling, going)
        previous, earlier = np.where(moved, length, np.nan), weakest


def _expansion(
    problem: Problem, rows: Array, values: Array, steps: Array, centre: Array, residuals: Array
) -> tuple[Array, Array]:
    """J, shape (rows, p, n), and half the cost's Hessian, with the steps as units."""
    count, size = values.shape
    axes = np.eye(size)
    changes, hessian = np.empty((count, size, centre.shape[1])), np.empty((count, size, size))

    def change(direction: Array) -> Array:
        return np.asarray(problem.at(values + direction * steps, rows) - centre)

    rises = np.empty((size, count))  # each forward change, along the residuals
    for index, axis in enumerate(axes):
        up, down = change(axis), change(-axis)
        rises[index] = np.vecdot(up, residuals)
        hessian[:, index, index] = -rises[index] - np.vecdot(down, residuals)
        np.subtract(up, down, out=changes[:, index])
    changes /= 2
    for first, second in combinations(range(size), 2):
        both = np.vecdot(change(axes[first] + axes[second]), residuals)
        hessian[:, first, second] = hessian[:, second, first] = rises[first] + rises[second] - both
    return changes, hessian + np.vecdot(changes[:, None], changes[:, :, None])


def _newton_move(hessian: Array, descent: Array) -> tuple[Array, Array]:
    """The step, and the least eigenvalue of the Hessian once its diagonal is scaled to ±1.

    Negative curvature is taken as positive, so that the step leads away from a saddle.
    """
    scale = np.sqrt(np.abs(np.diagonal(hessian, axis1=1, axis2=2)))
    scaled = np.nan_to_num(hessian / scale[:, None] / scale[:, :, None], posinf=0, neginf=0)
    curvatures, directions = np.linalg.eigh(scaled)
    along = np.vecdot(directions.mT, (descent / scale)[:, None]) / np.abs(curvatures)
    return np.vecdot(directions, along[:, None]) / scale, curvatures[:, 0]


def _move_downhill(
    problem: Problem,
    rows: Array,
    values: Array,
    centre: Array,
    step: Array,
    ceiling: Array,
    going: Array,
) -> Array:
    """Halve each step until the cost is under `ceiling`, and take it in place. Says which moved."""
    moved, todo = np.zeros(rows.size, dtype=bool), np.flatnonzero(going)
    for halvings in range(_HALVINGS):
        if not todo.size:
            break
        trial = (values[todo] + step[todo] / 2**halvings).clip(problem.lower, problem.upper)
        predicted = problem.at(trial, rows[todo])
        lower = norm(problem.data[rows[todo]] - predicted) ** 2 < ceiling[todo]
        taken, todo = todo[lower], todo[~lower]
        values[taken], centre[taken], moved[taken] = trial[lower], predicted[lower], True
    return moved
