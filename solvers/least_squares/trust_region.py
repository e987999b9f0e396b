"""Levenberg-Marquardt with every safeguard, for the fits that are hard.

Moré's trust region, with central differences and orthogonal factorisations, on many rows at once.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from crimecheck.core.derivatives import norm
from crimecheck.core.types import Array
from crimecheck.solvers.differences import Problem

# How far the Gauss-Newton step would still go, in standard errors.
_TOLERANCE = 1e-6  # the fit has arrived
_SAFE_STEP = 1e-3  # the step can be taken unchecked
_NEAR_ENOUGH = 0.3  # a fit that can get no further counts as converged
_LEVEL = 1e-3  # the same measure, for each parameter moved alone
_ROUNDINGS = 100  # an effect this many times the rounding error may still be rounding
_MODEL_ROUNDING = 1e-10  # a model that solves equations is rougher than double precision
# Along a kink a fit can zigzag for ever. It is stuck if so many iterations bring less than this
# share of what one step promises, and of the noise's variance.
_CREEP_ITERATIONS, _CREEP = 30, 1e-3

# The share of its promised gain that a step must bring: to be taken, to keep the radius of the
# region, and to widen it. These are MINPACK's.
_TAKEN, _FAIR, _GOOD = 1e-4, 0.25, 0.75
_OVERSHOOT = 1.1  # of the radius, which need not be met exactly
_TIMID_RADIUS = 0.1  # of each parameter's scale
_TAKES_PART = 1e-4  # the share in an unresolved direction that leaves a parameter undetermined


class Status(IntEnum):
    """How a fit ended. Only success is zero."""

    CONVERGED = 0
    NOT_FINITE = 1
    EXHAUSTED = 2
    STALLED = 3
    NO_EFFECT = 4


@dataclass
class Solution:
    """For each row: the parameters, the sum of squares, (JᵀJ)⁻¹, a `Status` and difference steps.

    The variance of a parameter that the data do not determine is NaN.
    """

    values: Array
    cost: Array
    inverse: Array
    status: Array
    steps: Array

    def take(self, rows: Array, other: "Solution", which: Array | slice = slice(None)) -> None:
        """Overwrite these rows with those of `other`."""
        for name, array in vars(self).items():
            array[rows] = getattr(other, name)[which]


def descend(
    problem: Problem, rows: Array, start: Array, steps: Array, limit: int, *, timid: bool = False
) -> Solution:
    """Fit these rows of the data, in at most `limit` iterations.

    `timid` measures moves against the parameters' own scales and begins with short ones, which
    keeps a weak parameter from leaping to where it has no effect.
    """
    count, size = start.shape
    values, steps, data = start.copy(), steps.copy(), problem.data[rows]
    centre = np.array(problem.at(values, rows))
    cost = norm(data - centre) ** 2
    status = np.where(np.isfinite(cost), Status.EXHAUSTED, Status.NOT_FINITE)
    factor = np.zeros((count, size, size + 1))  # R and Qᵀr
    reach = steps / problem.precision ** (1 / 3)
    scale = 1 / reach if timid else np.zeros((count, size))
    radius = np.full(count, _TIMID_RADIUS if timid else np.inf)
    # `live` rows are still being fitted. Those that `moved` need a new Jacobian.
    live = moved = np.flatnonzero(np.isfinite(cost))
    cost_before = np.full(count, np.inf)
    for iteration in range(limit):
        if moved.size:
            slopes, steps[moved] = problem.slopes(
                rows[moved], values[moved], centre[moved], steps[moved]
            )
            both = np.concatenate([slopes, (data[moved] - centre[moved])[:, None]], axis=1)
            factor[moved] = np.asarray(np.linalg.qr(both.mT, mode="r"))[:, :size]
        if not live.size:
            break
        # The best step within the region, for the parameters that no bound holds.
        here, projected = values[live], factor[live, :, size]
        descent = np.vecdot(factor[live, :, :size].mT, projected[:, None])
        free = ~problem.blocked(here, descent)
        upper = factor[live, :, :size] * free[:, None]
        lengths = norm(upper.mT)
        if not timid:
            scale[live] = np.maximum(scale[live], lengths)
        newton, gain = _newton(upper, projected, lengths, problem.precision)
        step = _within(upper, projected, scale[live], radius[live], newton)
        trial = (here + step * free).clip(problem.lower, problem.upper)
        change = np.vecdot(upper, (trial - here)[:, None])
        promised = np.vecdot(change, 2 * projected - change)

        # A row ends when it has arrived, or when its step would gain no more than rounding.
        noise = np.sqrt(cost[live] / max(problem.df, 1))
        rounding = 2 * problem.precision * norm(data[live])
        floor = rounding + np.vecdot(lengths, np.spacing(np.abs(here)))
        arrived = gain <= _TOLERANCE * noise + floor
        stuck = np.abs(promised) <= rounding * noise / 4
        if iteration % _CREEP_ITERATIONS == 0:
            stuck |= cost_before[live] - cost[live] < _CREEP * np.minimum(gain, noise) ** 2
            cost_before = cost.copy()
        # Where the model has a kink or a fold, its tangent promises more than there is to gain.
        level = np.all(np.abs(descent * free) <= _LEVEL * noise[:, None] * lengths, axis=1)
        settled = arrived | level | (gain <= _NEAR_ENOUGH * noise + _ROUNDINGS * floor)
        settled |= gain <= _MODEL_ROUNDING * norm(data[live])
        ended = arrived | stuck
        status[live[ended]] = np.where(settled[ended], Status.CONVERGED, Status.STALLED)
        last = ended & (gain <= _SAFE_STEP * noise + floor)
        values[live[last]] = (here + newton * free)[last].clip(problem.lower, problem.upper)

        live, trial, step, promised = live[~ended], trial[~ended], step[~ended], promised[~ended]
        if not live.size:
            break
        # Try the step, and trust the tangent as far as it kept its promise.
        predicted = problem.at(trial, rows[live])
        trial_cost = norm(data[live] - predicted) ** 2
        ratio = np.where(promised > 0, (cost[live] - trial_cost) / promised, -1.0)
        radius[live] = _next_radius(radius[live], norm(step * scale[live]), ratio)
        good = ratio > _TAKEN
        moved = live[good]
        values[moved], centre[moved], cost[moved] = trial[good], predicted[good], trial_cost[good]

    lengths = norm(factor[:, :, :size].mT)
    idle = lengths * steps <= _ROUNDINGS * problem.precision * norm(centre)[:, None]
    bounded = (values <= problem.lower) | (values >= problem.upper)
    # An amplitude that rests on its bound of zero rightly leaves other parameters idle.
    status[(status == Status.CONVERGED) & idle.any(axis=1) & ~bounded.any(axis=1)] = (
        Status.NO_EFFECT
    )
    inverse = _inverse(factor[:, :, :size] * ~idle[:, None], lengths, problem.precision)
    return Solution(values, cost, inverse, status, steps)


def inverse_gram(slopes: Array, precision: float) -> Array:
    """(JᵀJ)⁻¹ from Jacobians of shape (rows, p, n), with NaN for what they do not determine."""
    upper = np.asarray(np.linalg.qr(slopes.mT, mode="r"))
    return _inverse(upper, norm(upper.mT), precision)


def _next_radius(radius: Array, length: Array, ratio: Array) -> Array:
    """After a step of this length: doubled if good, halved if poor, and a fifth if far uphill."""
    grown = np.where(ratio > _GOOD, np.maximum(radius, 2 * length), radius)
    return np.where(ratio > _FAIR, grown, length * np.where(ratio > -1, 0.5, 0.2))


def _decomposed(upper: Array, scale: Array) -> tuple[Array, Array, Array, Array]:
    """The SVD of R with its columns divided by `scale`, and that scale with its zeros made ones."""
    scale = np.where(scale > 0, scale, 1.0)
    left, singular, right = np.linalg.svd(np.nan_to_num(upper / scale[:, None], posinf=0, neginf=0))
    return left, singular, right, scale


def _resolved(singular: Array, precision: float) -> Array:
    """The directions that stand above the error of the differences."""
    return np.asarray(singular > 10 * precision ** (2 / 3) * singular[:, :1])


def _newton(
    upper: Array, projected: Array, lengths: Array, precision: float
) -> tuple[Array, Array]:
    """The Gauss-Newton step, and how far it would move the predictions."""
    left, singular, right, scale = _decomposed(upper, lengths)
    resolved = _resolved(singular, precision)
    along = np.vecdot(left.mT, projected[:, None]) * resolved
    step = np.vecdot(right.mT, (along / np.where(resolved, singular, 1.0))[:, None])
    return step / scale, norm(along)


def _within(upper: Array, projected: Array, scale: Array, radius: Array, newton: Array) -> Array:
    """The best step with ‖scale · step‖ no more than about `radius`."""
    far = np.flatnonzero(norm(newton * scale) > _OVERSHOOT * radius)
    if not far.size:
        return newton
    left, singular, right, scale = _decomposed(upper[far], scale[far])
    pull, radius = singular * np.vecdot(left.mT, projected[far, None]), radius[far]
    damping = 1e-30 * singular[:, 0] ** 2  # next to none, but never a division by zero
    for _ in range(30):  # Newton's method on 1/‖step‖, which is nearly linear in the damping
        stiffness = singular**2 + damping[:, None]
        along = pull / stiffness
        length = norm(along)
        long = length > _OVERSHOOT * radius
        if not long.any():
            break
        damping += long * (length / radius - 1) * length**2 / np.vecdot(along, along / stiffness)
    step = newton.copy()
    step[far] = np.vecdot(right.mT, along[:, None]) / scale
    return step


def _inverse(upper: Array, lengths: Array, precision: float) -> Array:
    """(RᵀR)⁻¹ within the resolved directions. `lengths` are those of R's columns."""
    _, singular, right, scale = _decomposed(upper, lengths)
    resolved = _resolved(singular, precision)[:, :, None]
    root = np.where(resolved, right / singular[:, :, None], 0.0)
    undetermined = np.any(~resolved & (np.abs(right) > _TAKES_PART), axis=1)
    root /= np.where(undetermined, np.nan, scale)[:, None]
    return np.asarray(root.mT @ root)
