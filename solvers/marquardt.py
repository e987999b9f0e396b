"""Levenberg-Marquardt on many data sets at once. A row's answer depends on that row alone.

Most fits are easy, and forward differences with the normal equations finish them. Those that end
on a fold of the model go to Newton's method, and the rest to the trust-region method.

Replicates of one study differ only by noise, so they approach the minimum along nearly the same
path. While a fit is far away, its steps are rounded to a lattice: then many rows land on the very
same point and share one Jacobian there, and only the last step needs a row's own. Where the model's
calls are costly, `shared_path` spares that one too.
"""

from dataclasses import replace

import numpy as np

from crimecheck.core.derivatives import EPSILON, SINGLE_EPSILON, norm
from crimecheck.core.types import Array
from crimecheck.solvers.differences import Problem
from crimecheck.solvers.least_squares.newton import MAX_CHANGE, is_last_step, settle
from crimecheck.solvers.least_squares.normal_equations import (
    blocks,
    gram_at,
    gram_at_start,
    power_of_two,
    swept,
)
from crimecheck.solvers.least_squares.shared_path import SharedPath
from crimecheck.solvers.least_squares.trust_region import Solution, Status, descend

_EASY_ITERATIONS = 40
_FAR = 5.0  # standard errors; a longer step is rounded to the lattice
_PATIENCE = 12  # iterations, after which a step that goes uphill no longer means a poor start
_MAX_INFLATION = 1e5  # of a variance by collinearity, past which forward differences are too crude
_MIN_CHANGE = 1e-11  # of the data's norm; a difference step that moves less keeps under five digits
# Marquardt's damping, as a share of each parameter's curvature. It moves tenfold at each step.
_FIRST_DAMPING, _LEAST_DAMPING, _MOST_DAMPING = 1e-2, 2e-3, 1e6
_HELD = 1e40  # the damping that holds a parameter at its bound
_COLLINEAR = 1e-9  # an eigenvalue of the estimates' correlations: the fit may sit on a saddle
_NUDGE = 1e-3  # of a parameter's scale: how far from the first start a second one lies
_SAME_COST = 1e-6  # relative; two fits this close found the same minimum
# An integrator's error swamps second differences at the usual steps. At steps so many times as
# wide, the curvature stands a thousand times higher above it. A costly model is likely to be one.
_ROUGH = 32
_ROUGHEST = 128  # the last resort: much wider steps move the model by more than `MAX_CHANGE`
_DWARFS = 2000  # noise over rounding: the trust region then excuses a tenth of a standard error
# Values in the Jacobians of one block of rows. Newton's method does little else, and gains from
# staying in the processor's cache; the trust region has more overhead to spread.
_NEWTON_BLOCK, _TRUST_BLOCK = 150_000, 1_000_000


def minimise(
    problem: Problem, start: Array, *, max_iterations: int = 5000, polish: bool = False
) -> Solution:
    """Fit each row of the data from `start`: one row of parameters for all, or one for each.

    Fits end within a thousandth of a standard error of the minimum, or with `polish` a millionth.
    """
    count, size = len(problem.data), start.shape[1]
    entries = size * problem.data.shape[1]

    def by_newton(rows: Array, widening: float) -> None:
        if problem.precision <= EPSILON:  # second differences need every digit
            for part in blocks(0, rows.size, entries, _NEWTON_BLOCK):
                settle(problem, rows[part], solution, widening * steps[rows[part]], max_iterations)

    with np.errstate(all="ignore"):
        np.setbufsize(256)  # until the block ends: NumPy then broadcasts long rows without copying
        solution, folded = _easy(problem, start, min(max_iterations, _EASY_ITERATIONS), not polish)
        start, steps = np.broadcast_to(start, (count, size)), solution.steps.copy()
        by_newton(np.flatnonzero(folded), _ROUGH if problem.costly else 1)
        hard = np.flatnonzero((solution.status != Status.CONVERGED) | polish)
        for part in blocks(0, hard.size, entries, _TRUST_BLOCK):
            rows = hard[part]
            solution.take(rows, _hard(problem, rows, start[rows], solution, max_iterations))
        # To the trust region, a parameter that rests on a fold seems to have no effect.
        for widening in (1, _ROUGH, _ROUGHEST):
            stalled = np.isin(solution.status[hard], (Status.STALLED, Status.NO_EFFECT))
            by_newton(hard[stalled], widening)
        _past_jumps(problem, hard[solution.status[hard] == Status.STALLED], solution, steps)
    return solution


def _hard(problem: Problem, rows: Array, start: Array, so_far: Solution, limit: int) -> Solution:
    """The trust region from where these rows have got to; if that is doubtful, from the start."""
    best = descend(problem, rows, so_far.values[rows], so_far.steps[rows], limit)
    collinear = ~(_least_independence(best.inverse) > _COLLINEAR)
    doubtful = np.flatnonzero((best.status != Status.CONVERGED) | collinear)
    if doubtful.size:
        # Each parameter is nudged by a different share, since two equal ones may sit on a saddle.
        rows, start = rows[doubtful], start[doubtful]
        steps = problem.slopes(rows, start, problem.at(start, rows))[1]
        nudge = steps * np.linspace(_NUDGE, 0, start.shape[1]) / problem.precision ** (1 / 3)
        start = (start + nudge).clip(problem.lower, problem.upper)
        again = descend(problem, rows, start, steps, limit, timid=True)
        # On a tie, the first fit stands if it converged.
        converged = best.status[doubtful] == Status.CONVERGED
        margin = np.where(converged, 1 - _SAME_COST, 1 + _SAME_COST)
        better = again.cost < margin * best.cost[doubtful]
        best.take(doubtful[better], again, better)
    return best


def _past_jumps(problem: Problem, rows: Array, found: Solution, steps: Array) -> None:
    """Go on with stalled fits as if in single precision, where the noise dwarfs its rounding.

    An integrator's output jumps a little wherever it changes its steps. A fit can come to rest
    against such a jump, and its differences then shrink until they show nothing else.
    """
    rounding = SINGLE_EPSILON * norm(problem.data[rows])
    rows = rows[_DWARFS * rounding < np.sqrt(found.cost[rows] / max(problem.df, 1))]
    rough, widening = replace(problem, precision=SINGLE_EPSILON), SINGLE_EPSILON / problem.precision
    for part in blocks(0, rows.size, steps.shape[1] * problem.data.shape[1], _TRUST_BLOCK):
        these = rows[part]
        wide = steps[these] * widening ** (1 / 3)
        again = descend(rough, these, found.values[these], wide, _EASY_ITERATIONS)
        converged = again.status == Status.CONVERGED
        found.take(these[converged], again, converged)


def _least_independence(inverse: Array) -> Array:
    """The smallest eigenvalue of the estimates' correlation matrix."""
    errors = np.sqrt(np.diagonal(inverse, axis1=1, axis2=2))
    correlation = inverse / errors[:, None] / errors[:, :, None]
    return np.linalg.eigvalsh(np.nan_to_num(correlation, posinf=0, neginf=0))[:, 0]


def _easy(problem: Problem, start: Array, limit: int, hand_over: bool) -> tuple[Solution, Array]:
    """Where the normal equations take each row, and which rows seem to have met a fold.

    With `hand_over`, those stop early. Here the rows are the last axis, so that small matrices
    cost a few long array operations.
    """
    count, size = len(problem.data), start.shape[1]
    path = SharedPath(problem) if problem.costly and problem.alike else None
    gram, steps = gram_at_start(problem, start)
    values = np.broadcast_to(start, (count, size)).T.copy()
    found = Solution(
        values=values.T.copy(),
        cost=gram[size, size].copy(),
        inverse=np.full((count, size, size), np.nan),
        status=np.full(count, Status.EXHAUSTED),
        steps=steps.T.copy(),
    )
    folded = np.zeros(count, dtype=bool)
    if problem.precision > EPSILON:  # forward differences would keep too few digits
        return found, folded
    live: Array = np.arange(count)
    damping: Array = np.zeros(count)
    previous: Array = np.zeros(count)
    diagonal = np.arange(size)
    scale = gram[diagonal, diagonal]
    for iteration in range(limit):
        # Solve the damped normal equations.
        system = gram.copy()
        scale = np.maximum(scale, gram[diagonal, diagonal])
        system[diagonal, diagonal] += damping * scale
        stiffness = system[diagonal, diagonal]
        blocked = problem.blocked(values.T, gram[size, :size].T).T
        system[diagonal, diagonal] += _HELD * blocked * scale
        step = swept(system, size)[:size, size]
        gain, variance = np.sum(step * gram[:size, size], axis=0), system[size, size] / problem.df
        # The step's squared length, in standard errors. Only an undamped step shows what is left.
        stride = gain / np.abs(variance)
        length = np.where((damping == 0) & (gain >= 0), stride, np.nan)

        trial, far = values + step, stride > _FAR**2
        if far.any():
            # Rounding may add to the cost what `_FAR` does, or a hundredth of what the step gains.
            slack = np.maximum(_FAR**2 * variance, gain / 100) / size
            spacing = steps * power_of_two(np.sqrt(slack / stiffness) / steps)
            origin = start.T if len(start) == 1 else start[live].T
            trial = np.where(far, origin + spacing * np.rint((trial - origin) / spacing), trial)
        trial = trial.clip(problem.lower[:, None], problem.upper[:, None])

        # Set aside the rows that have arrived, or that need another method.
        done = is_last_step(length, previous)
        ended = done | folded[live] | (damping > _MOST_DAMPING) | (iteration == limit - 1)
        if ended.any():
            found.values[live[ended]] = np.where(done, trial, values)[:, ended].T
            found.cost[live[ended]] = system[size, size, ended]
            _finish(found, live[done], gram.compress(done, -1), steps.compress(done, -1), problem)
            keep = np.flatnonzero(~ended)
            if not keep.size:
                break
            live, values, trial, gram, steps, damping, length, previous, scale = (
                array.take(keep, axis=-1)
                for array in (live, values, trial, gram, steps, damping, length, previous, scale)
            )

        # Take the steps that go downhill, and damp the others.
        is_rounded = path.together[live] if path else np.zeros(live.size, dtype=bool)
        if path:
            trial, tried, arrived = path.advance(live, values, trial, gram, damping * scale, steps)
        else:
            tried, arrived = gram_at(problem, live, trial, steps), np.zeros(live.size, dtype=bool)
        good = (tried[size, size] < gram[size, size]) & np.isfinite(tried.sum(axis=(0, 1)))
        if hand_over:  # so near the minimum, only a fold makes the tangent wrong about the sign
            is_near = (length <= _FAR**2) | (iteration >= _PATIENCE)
            folded[live] = ~good & is_near & ~is_rounded  # or else the rounding may be to blame
        values, gram = np.where(good, trial, values), np.where(good, tried, gram)
        eased = np.where(damping > _LEAST_DAMPING, damping / 10, 0.0)
        damping = np.where(good, eased, np.maximum(10 * damping, _FIRST_DAMPING))
        # A leap to a polynomial's minimum says nothing of how fast ordinary steps shrink.
        previous = np.where(good, np.where(arrived, np.minimum(length, 1.0), length), 0.0)
    return found, folded


def _finish(found: Solution, rows: Array, gram: Array, steps: Array, problem: Problem) -> None:
    """Accept the fits whose derivatives can be trusted."""
    size = len(steps)
    diagonal = np.arange(size)
    inverse = -swept(gram.copy(), size)[:size, :size]
    inflation = inverse[diagonal, diagonal] * gram[diagonal, diagonal]
    change = np.sqrt(gram[diagonal, diagonal]) * steps / norm(problem.data)[rows]
    well_posed = (inflation > 0) & (inflation < _MAX_INFLATION)
    sound = well_posed & (change > _MIN_CHANGE) & (change < MAX_CHANGE)
    found.status[rows[sound.all(axis=0)]] = Status.CONVERGED
    found.inverse[rows] = inverse.T
