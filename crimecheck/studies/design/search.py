"""Choosing a subset of candidates, for a criterion that their summed information decides."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from crimecheck.core.types import Array

# Numbers held when all subsets are tried at once: subsets × members × parameters².
_EXHAUSTIVE = 2_000_000
_STARTS = 6  # an exchange finds a local optimum, so it starts afresh this many times
_MOST_ROUNDS = 50  # it usually settles in under five
_ROUNDING = 1e-9  # a smaller gain is none, so that ties cannot swap for ever
_RIDGE = 1e-11  # so that too few candidates score badly, and not NaN


@dataclass(frozen=True, eq=False)
class Information:
    """For each candidate, [JᵀWJ | JᵀWΣWJ | JᵀWB]: a subset's is the sum of its members'.

    Parameters are mixed so that the mean JᵀWJ is the identity; `mix` undoes that.
    """

    terms: Array
    mix: Array

    @classmethod
    def of(cls, rows: list[Array], slopes: Array, basis: Array, ratio: Array, mix: Array) -> Self:
        """`slopes` and `basis` are weighted, and `ratio` is true over assumed variance."""
        slopes = slopes @ mix
        right = np.hstack([slopes, ratio[:, None] * slopes, basis])
        return cls(np.array([slopes[own].T @ right[own] for own in rows]), mix)

    def _normal(self, sums: Array) -> Array:
        size = sums.shape[-2]
        return np.asarray(sums[..., :size] + _RIDGE * np.eye(size))

    def volume(self, sums: Array) -> Array:
        """The logarithm of the confidence region's volume, which the D-optimal design minimises."""
        return np.asarray(-np.linalg.slogdet(self._normal(sums))[1])

    def squared_error(self, sums: Array, wanted: Array) -> Array:
        """Bias² + variance, summed over the quantities whose gradients are the rows of `wanted`."""
        size = sums.shape[-2]
        gain = wanted @ self.mix @ np.linalg.inv(self._normal(sums))
        variance = np.sum((gain @ (sums[..., size : 2 * size] + _RIDGE * np.eye(size))) * gain, -1)
        bias = np.sum((gain @ sums[..., 2 * size :]) ** 2, axis=-1)
        return np.asarray(np.sum(np.abs(variance) + bias, axis=-1))


def best_subset(
    terms: Array,
    count: int,
    cost: Callable[[Array], Array],
    rng: np.random.Generator,
    start: Array | None = None,
) -> Array:
    """Every subset is tried if there are few; otherwise members are exchanged, from many starts."""
    if math.comb(len(terms), count) * terms.shape[1] ** 2 * count <= _EXHAUSTIVE:
        subsets = np.array(list(itertools.combinations(range(len(terms)), count)))
        return np.asarray(subsets[np.argmin(cost(terms[subsets].sum(axis=1)))])
    starts = [rng.choice(len(terms), count, replace=False) for _ in range(_STARTS)]
    found = [
        _exchanged(terms, first, cost) for first in starts + ([] if start is None else [start])
    ]
    return np.sort(min(found, key=lambda chosen: float(cost(terms[chosen].sum(axis=0)))))


def _exchanged(terms: Array, start: Array, cost: Callable[[Array], Array]) -> Array:
    """Replace each member in turn by the best outsider, until none is better."""
    chosen = start.copy()
    for _ in range(_MOST_ROUNDS):
        before = chosen.copy()
        for place, own in enumerate(before):
            others = np.delete(chosen, place)
            costs = cost(terms[others].sum(axis=0) + terms)
            costs[others] = np.inf
            if costs.min() < costs[own] - _ROUNDING * abs(costs[own]):
                chosen[place] = np.argmin(costs)
        if np.array_equal(chosen, before):
            break
    return chosen
