"""The Gram matrix [J r]ᵀ[J r] of many fits at once, and its solution.

The rows of the data are the last axis here, so that small matrices cost a few long array
operations. Rows that are at the same parameters share one Jacobian.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from crimecheck.core.batching import FEWEST_TO_BROADCAST
from crimecheck.core.types import Array
from crimecheck.solvers.differences import Problem

_BLOCK = 48_000  # values in one call of the model: its temporaries stay in the processor's cache
_MOST_SHARED = 1_000_000  # values in the Jacobians that are held for sharing
_GROUP_COST = 600  # handling one shared point takes as long as a Jacobian of this many data

# Positions in the rows -> the predictions there, and the columns of J.
Tangent: TypeAlias = Callable[[Array], tuple[Array, list[Array]]]


def gram_at_start(problem: Problem, start: Array) -> tuple[Array, Array]:
    """The Gram matrices at the start, shape (p + 1, p + 1, rows), and the difference steps.

    Central differences find each parameter's step here, once. `gram_at` then uses it throughout.
    """
    rows = np.arange(len(problem.data))
    start = np.broadcast_to(start, (rows.size, start.shape[1]))
    steps = np.empty(start.shape)

    def tangent(which: Array) -> tuple[Array, list[Array]]:
        here = start[which]
        centre = problem.at(here, which)
        slopes, steps[which] = problem.slopes(which, here, centre)
        return centre, list(slopes.swapaxes(0, 1))

    gram, source = _gram(problem, rows, start.T, tangent)
    return gram, steps[source].T.copy()


def forward_steps(problem: Problem, values: Array, steps: Array) -> Array:
    """Where each parameter moves for its difference: up, or at an upper bound down."""
    return np.asarray(values + np.where(values + steps <= problem.upper[:, None], steps, -steps))


def gram_at(problem: Problem, rows: Array, values: Array, steps: Array) -> Array:
    """By forward differences, for these rows of the data."""
    moved = forward_steps(problem, values, steps)

    def tangent(which: Array) -> tuple[Array, list[Array]]:
        here, there, these = values[:, which], moved[:, which], rows[which]
        centre, changes = problem.at(here.T, these), []
        for index in range(len(values)):
            point = here.copy()
            point[index] = there[index]
            changes.append(problem.at(point.T, these) - centre)
        return centre, changes

    gram, _ = _gram(problem, rows, np.vstack([values, moved]), tangent)
    # The columns hold changes. Dividing the small matrix is cheaper than dividing them.
    per_distance = 1 / np.vstack([moved - values, np.ones(rows.size)])
    gram *= per_distance
    gram *= per_distance[:, None]
    return gram


def _gram(problem: Problem, rows: Array, keys: Array, tangent: Tangent) -> tuple[Array, Array]:
    """The Gram matrices, from one Jacobian for each distinct column of `keys` where that pays.

    Also gives, for each position in `rows`, the position whose Jacobian it used.
    """
    size, points = problem.lower.size, problem.data.shape[1]
    leaders, group = groups(keys)
    # The most distinct points at which sharing still saves time, and fits in the memory.
    pays = rows.size - 1 if problem.costly else min(rows.size / 2, rows.size * points / _GROUP_COST)
    worth_it = min(pays, _MOST_SHARED / (size * points))
    if problem.weights is None and leaders.size <= max(worth_it, 1):
        return _shared_gram(problem.data, rows, group, *tangent(leaders)), leaders[group]
    gram, everyone = np.empty((size + 1, size + 1, rows.size)), np.arange(rows.size)
    for part in blocks(0, rows.size, points):
        centre, slopes = tangent(everyone[part])
        residuals = problem.data.take(rows[part], axis=0)
        residuals -= centre
        products([*slopes, residuals], gram[:, :, part])
    return gram, everyone


def _shared_gram(
    data: Array, rows: Array, group: Array, centres: Array, slopes: list[Array]
) -> Array:
    """Each row is at the point numbered `group`: JᵀJ is shared; Jᵀr and rᵀr are its own."""
    size = len(slopes)
    gram, squares = np.empty((size + 1, size + 1, rows.size)), np.empty((size, size, len(centres)))
    products(slopes, squares)
    gram[:size, :size] = squares.take(group, axis=-1)
    # Sorted by point, the rows that share a Jacobian are one run.
    order = np.argsort(group)
    edges = np.searchsorted(group[order], np.arange(len(centres) + 1)).tolist()
    rows, jacobians, last = rows[order], np.stack(slopes, axis=1), np.empty((rows.size, size + 1))
    for centre, jacobian, (begin, end) in zip(centres, jacobians, pairwise(edges), strict=True):
        for part in blocks(begin, end, data.shape[1]):
            residuals = data.take(rows[part], axis=0)
            residuals -= centre
            # Not a matrix product, whose rounding would depend on the number of rows.
            np.vecdot(jacobian, residuals[:, None], out=last[part, :size])
            np.vecdot(residuals, residuals, out=last[part, size])
    gram[size][:, order] = last.T
    gram[:, size] = gram[size]
    return gram


def blocks(begin: int, end: int, values_each: int, most: int = _BLOCK) -> list[slice]:
    """Runs of rows that hold about `most` values, and enough rows for a model to broadcast over."""
    block = max(most // values_each, FEWEST_TO_BROADCAST)
    return [slice(first, min(first + block, end)) for first in range(begin, end, block)]


def groups(keys: Array) -> tuple[Array, Array]:
    """One position for each distinct column of `keys`, and which of those each column equals."""
    # Sorting one hash a column is much faster than sorting the columns. The odd multipliers come
    # from the golden ratio, and the shift brings the exponent's bits down among the others.
    mixers = np.arange(1, 2 * len(keys), 2, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits = keys.view(np.uint64)
    digest = np.sum((bits ^ (bits >> np.uint64(29))) * mixers[:, None], axis=0)
    _, group = np.unique(digest, return_inverse=True)
    leaders = np.empty(group.max() + 1, dtype=int)
    leaders[group] = everyone = np.arange(group.size)
    # Should two different columns have one hash, nothing is shared.
    if leaders.size < group.size and not np.array_equal(bits.take(leaders[group], axis=1), bits):
        return everyone, everyone
    return leaders, group


def products(columns: list[Array], out: Array) -> None:
    """Every column's dot product with every other, into `out` of shape (columns, columns, rows)."""
    for index, column in enumerate(columns):
        for other in range(index + 1):
            out[other, index] = np.vecdot(column, columns[other], out=out[index, other])


def gram_of(slopes: Array, residuals: Array) -> Array:
    """The Gram matrices of J, as (rows, p, n), and r, as (rows, n)."""
    gram = np.empty((slopes.shape[1] + 1, slopes.shape[1] + 1, len(residuals)))
    products([*slopes.swapaxes(0, 1), residuals], gram)
    return gram


def swept(matrix: Array, size: int) -> Array:
    """Gauss-Jordan, in place: [[A, b], [bᵀ, c]] becomes [[−A⁻¹, A⁻¹b], [·, c − bᵀA⁻¹b]]."""
    for pivot in range(size):
        inverse = 1 / matrix[pivot, pivot]
        row = matrix[pivot] * inverse
        matrix -= matrix[:, pivot, None] * row
        matrix[pivot] = matrix[:, pivot] = row
        matrix[pivot, pivot] = -inverse
    return matrix


def power_of_two(size: Array) -> Array:
    """The nearest one, so that rows whose noise differs a little get the same lattice."""
    return np.asarray(np.exp2(np.rint(np.log2(size))))
