"""Levenberg-Marquardt on many data sets at once. A row's answer depends on that row alone.

Most fits are easy, and forward differences with the normal equations finish them. The rest go to
the trust-region method.

Replicates of one study differ only by noise, so they approach the minimum along nearly the same
path. While a fit is far away, its steps are rounded to a lattice: then many rows land on the very
same point and share one Jacobian there, and only the last step needs a row's own.
"""

import numpy as np

from crimecheck.core.types import Array
from crimecheck.solvers.differences import EPSILON, Problem, central_slopes, first_steps, norm
from crimecheck.solvers.least_squares.normal_equations import gram_at, gram_at_start, swept
from crimecheck.solvers.least_squares.trust_region import Solution, Status, descend

_EASY_ITERATIONS = 40
_TOLERANCE = 1e-3  # standard errors
_FAR = 5.0  # standard errors
_MAX_INFLATION = 1e5  # of a variance by collinearity, past which forward differences are too crude


def minimise(
    problem: Problem, start: Array, *, max_iterations: int = 5000, polish: bool = False
) -> Solution:
    """Fit each row of the data from `start`: one row of parameters for all, or one for each.

    Fits end within a thousandth of a standard error of the minimum, or with `polish` a millionth.
    """
    count, size = len(problem.data), start.shape[1]
    with np.errstate(all="ignore"):
        np.setbufsize(256)  # until the block ends: NumPy then broadcasts long rows without copying
        solution = _easy(problem, start, min(max_iterations, _EASY_ITERATIONS))
        start = np.broadcast_to(start, (count, size))
        easy = solution.status == Status.CONVERGED
        hard = np.flatnonzero(~easy | polish)
        block = max(1_000_000 // (size * problem.data.shape[1]), 1)
        for first in range(0, hard.size, block):
            rows = hard[first : first + block]
            solution.take(rows, _hard(problem, rows, start[rows], solution, max_iterations))
    return solution


def _hard(problem: Problem, rows: Array, start: Array, so_far: Solution, limit: int) -> Solution:
    best = descend(problem, rows, so_far.values[rows], so_far.steps[rows], limit)
    collinear = ~(_least_independence(best.inverse) > 1e-9)
    doubtful = np.flatnonzero((best.status != Status.CONVERGED) | collinear)
    if doubtful.size:
        # Again, and a little off the start, since two equal parameters may sit on a saddle.
        rows, start = rows[doubtful], start[doubtful]
        steps = central_slopes(
            problem, rows, start, problem.at(start, rows), first_steps(problem, start)
        )[1]
        nudge = steps * np.linspace(1e-3, 0, start.shape[1]) / problem.precision ** (1 / 3)
        start = (start + nudge).clip(problem.lower, problem.upper)
        again = descend(problem, rows, start, steps, limit, timid=True)
        margin = np.where(best.status[doubtful] == Status.CONVERGED, 1 - 1e-6, 1 + 1e-6)
        better = again.cost < margin * best.cost[doubtful]
        best.take(doubtful[better], again, better)
    return best


def _least_independence(inverse: Array) -> Array:
    """The smallest eigenvalue of the estimates' correlation matrix."""
    errors = np.sqrt(np.diagonal(inverse, axis1=1, axis2=2))
    correlation = inverse / errors[:, None] / errors[:, :, None]
    return np.linalg.eigvalsh(np.nan_to_num(correlation, posinf=0, neginf=0))[:, 0]


def _easy(problem: Problem, start: Array, limit: int) -> Solution:
    """Here the rows are the last axis, so that small matrices cost a few long array operations."""
    count, size = len(problem.data), start.shape[1]
    gram, steps = gram_at_start(problem, start)
    values = np.broadcast_to(start, (count, size)).T.copy()
    found = Solution(
        values.T.copy(),
        gram[size, size].copy(),
        np.full((count, size, size), np.nan),
        np.full(count, Status.EXHAUSTED),
        steps.T.copy(),
    )
    if problem.precision > EPSILON:
        return found
    live: Array = np.arange(count)
    damping: Array = np.zeros(count)
    previous: Array = np.zeros(count)
    diagonal = np.arange(size)
    lower, upper = problem.lower[:, None], problem.upper[:, None]
    scale = gram[diagonal, diagonal]
    for iteration in range(limit):
        system = gram.copy()
        scale = np.maximum(scale, gram[diagonal, diagonal])
        system[diagonal, diagonal] += damping * scale
        blocked = problem.blocked(values.T, gram[size, :size].T).T
        system[diagonal, diagonal] += 1e40 * blocked * scale
        step = swept(system, size)[:size, size]
        gain, variance = np.sum(step * gram[:size, size], axis=0), system[size, size] / problem.df
        # The step's squared length, in standard errors.
        length = np.where((damping == 0) & (gain >= 0), gain / np.abs(variance), np.nan)
        trial, far = values + step, length > _FAR**2
        if far.any():
            slack = np.maximum(_FAR**2 * variance, gain / 100) / size
            spacing = steps * _power_of_two(np.sqrt(slack / gram[diagonal, diagonal]) / steps)
            origin = start.T if len(start) == 1 else start[live].T
            trial = np.where(far, origin + spacing * np.rint((trial - origin) / spacing), trial)
        trial = trial.clip(lower, upper)
        # The steps that would follow this one shrink at least as fast as the last did.
        rate = np.fmin(np.sqrt(length / previous), 0.9)
        left = length * (rate / (1 - rate)) ** 2
        done = (length < 0.3**2) & (left < _TOLERANCE**2)
        ended = done | (damping > 1e6) | (iteration == limit - 1)
        if ended.any():
            found.values[live[ended]] = np.where(done, trial, values)[:, ended].T
            found.cost[live[ended]] = system[size, size, ended]
            _finish(found, live[done], gram.compress(done, -1), steps.compress(done, -1), problem)
            keep = np.flatnonzero(~ended)
            if not keep.size:
                break
            live, values, trial, gram, steps, damping, length, scale = (
                each.take(keep, axis=-1)
                for each in (live, values, trial, gram, steps, damping, length, scale)
            )
        tried = gram_at(problem, live, trial, steps)
        good = (tried[size, size] < gram[size, size]) & np.isfinite(tried.sum(axis=(0, 1)))
        values, gram = np.where(good, trial, values), np.where(good, tried, gram)
        damping = np.where(good, damping / 10 * (damping > 2e-3), np.maximum(10 * damping, 1e-2))
        previous = np.where(good, length, 0.0)
    return found


def _finish(found: Solution, rows: Array, gram: Array, steps: Array, problem: Problem) -> None:
    """Accept the fits whose derivatives can be trusted."""
    size = len(steps)
    diagonal = np.arange(size)
    inverse = -swept(gram.copy(), size)[:size, :size]
    inflation = inverse[diagonal, diagonal] * gram[diagonal, diagonal]
    change = np.sqrt(gram[diagonal, diagonal]) * steps / norm(problem.data)[rows]
    sound = (inflation > 0) & (inflation < _MAX_INFLATION) & (change > 1e-11) & (change < 1e-3)
    found.status[rows[sound.all(axis=0)]] = Status.CONVERGED
    found.inverse[rows] = inverse.T


def _power_of_two(size: Array) -> Array:
    return np.asarray(np.exp2(np.rint(np.log2(size))))
