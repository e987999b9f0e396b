"""One call fewer in each fit's own Jacobian, for models whose calls are all that a fit costs.

A fit leaves the shared lattice by a short step d, from a point where the model and its slopes are
known. The parabola through both ends then gives the slope along d at the far end, with no call:
J₁d = 2(f₁ − f₀) − J₀d, to third order in d. That stands in for one column of J₁.
"""

import functools
from dataclasses import replace

import numpy as np

from crimecheck.core.derivatives import norm
from crimecheck.core.types import Array
from crimecheck.solvers.differences import Problem
from crimecheck.solvers.least_squares.normal_equations import blocks, forward_steps, products

_REMEMBERED = 4_000_000  # values of the model: 32 MB
# The share by which the slope may change over the step. The parabola errs by about a sixth of its
# square, which then costs well under a thousandth of a standard error.
_MAX_BEND = 0.05


def remembering(problem: Problem) -> Problem:
    """The same problem, in which a recent point costs no second call of the model."""

    @functools.lru_cache(max(_REMEMBERED // problem.data.shape[1], 1))
    def at(point: bytes) -> Array:
        return np.array(problem.predict(np.frombuffer(point)[None])[0])

    return replace(problem, predict=lambda points: np.array([at(row.tobytes()) for row in points]))


def gram_by_secant(
    problem: Problem, rows: Array, before: Array, values: Array, steps: Array
) -> Array:
    """As `gram_at`, where `problem` remembers the differences that were taken at `before`."""
    size = len(values)
    gram = np.empty((size + 1, size + 1, rows.size))
    for part in blocks(0, rows.size, problem.data.shape[1]):
        these, move = rows[part], (values - before)[:, part]
        origin, old = _tangent(problem, these, before[:, part], steps[:, part])
        # The column that does most of the step is the one that the step tells most about.
        spared = np.argmax(np.vecdot(old, old) * move**2, axis=0)
        centre, slopes = _tangent(problem, these, values[:, part], steps[:, part], spared)
        straight = np.sum(old * move[..., None], axis=0)
        bend = 2 * (centre - origin - straight)
        missing = straight + bend - np.sum(slopes * move[..., None], axis=0)
        everyone = np.arange(these.size)
        slopes[spared, everyone] = missing / move[spared, everyone, None]
        bent = np.flatnonzero(~(norm(bend) < _MAX_BEND * norm(straight)))
        if bent.size:  # these make the call after all
            there, by = values[:, part][:, bent], steps[:, part][:, bent]
            slopes[:, bent] = _tangent(problem, these[bent], there, by)[1]
        products([*slopes, problem.data[these] - centre], gram[:, :, part])
    return gram


def _tangent(
    problem: Problem, rows: Array, values: Array, steps: Array, spared: Array | int = -1
) -> tuple[Array, Array]:
    """The predictions, and J as (p, rows, n), with zeros in each row's `spared` column."""
    centre, moved = problem.at(values.T, rows), forward_steps(problem, values, steps)
    slopes = np.zeros((len(values), *centre.shape))
    for index, slope in enumerate(slopes):
        point = values.copy()
        # A spared row stays where it is: that point is remembered, and its change is zero.
        point[index] = np.where(spared == index, values[index], moved[index])
        slope[:] = (problem.at(point.T, rows) - centre) / (moved - values)[index, :, None]
    return centre, slopes
