"""The Gaussian process behind every discrepancy and correction, with linear constraints.

The kernel is exp(−(r/ψ)²). Lengths ψ lie on a lattice, so that each factorisation is made once for
a design and serves every draw of every fit.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from crimecheck.core.covariance import pivoted_root
from crimecheck.core.types import Array

LENGTH_STEP = 0.08  # in ln ψ: rounding moves a length by 4% at most, far less than data can tell
JITTER = 1e-10  # the share of its prior variance that a constrained quantity keeps
_SHORTEST, _LONGEST = 1e-3, 1e3  # in ranges of the design
VALUE = -1  # in place of an axis: the function itself, and not a slope
_ROUNDING = 1e-14  # of the variance of a sum, for each of its terms
# Extensions to a few points recur from fit to fit, and are kept. Larger ones would fill the memory.
_MOST_POINTS_KEPT, _MOST_KEPT = 50, 1000


@dataclass(frozen=True, eq=False)
class LinearFunctional:
    """Linear measurements of a function: its values and slopes at points, or sums of them.

    axes: for each point, the input along which the slope is taken, or `VALUE`.
    weights: a row for each measurement and a column for each point; None takes each point alone.
    """

    points: Array
    axes: Array
    weights: Array | None = None

    @classmethod
    def values(cls, points: Array, weights: Array | None = None) -> Self:
        return cls(points, np.full(len(points), VALUE), weights)

    @cached_property
    def has_slopes(self) -> bool:
        return bool(np.any(self.axes != VALUE))

    def __len__(self) -> int:
        return len(self.points if self.weights is None else self.weights)


def correlation(first: Array, second: Array) -> Array:
    """The kernel between two sets of points, which are in units of its length."""
    squares = (first[:, :1] - second[:, 0]) ** 2
    for axis in range(1, first.shape[1]):
        squares += (first[:, axis, None] - second[:, axis]) ** 2
    return np.asarray(np.exp(-np.minimum(squares, 300)))  # subnormal numbers are slow


def covariance(first: LinearFunctional, second: LinearFunctional, length: float) -> Array:
    """Between two sets of measurements of a process of unit amplitude."""
    matrix = correlation(first.points / length, second.points / length)
    if first.has_slopes or second.has_slopes:
        # A slope differentiates the kernel, which multiplies it by ∓2·(the gap along that axis)/ψ².
        # Two slopes along one axis add 2/ψ².
        left, right = first.axes[:, None], second.axes[None, :]
        pull = 2 * (first.points[:, None] - second.points) / length**2
        along_left = -np.take_along_axis(pull, left[..., None], axis=2)[..., 0]
        along_right = np.take_along_axis(pull, right[..., None], axis=2)[..., 0]
        factor = np.where(left > VALUE, along_left, 1) * np.where(right > VALUE, along_right, 1)
        matrix *= factor + ((left == right) & (left > VALUE)) * 2 / length**2
    if first.weights is not None:
        matrix = first.weights @ matrix
    return matrix if second.weights is None else matrix @ second.weights.T


@dataclass(frozen=True, eq=False)
class Factorisation:
    """The process on the design, at one length: gain·known + amplitude·factor·u, u ~ N(0, I)."""

    basis: Array  # orthonormal columns
    spectrum: Array
    factor: Array
    gain: Array
    mean: Array
    pivots: Array  # the points that determine the rest


@dataclass(frozen=True, eq=False)
class Extension:
    """The process elsewhere: gain·known + amplitude·(factor·u + rest·z), for new normals z."""

    gain: Array
    factor: Array
    rest: Array


class Process:
    """A process of unit amplitude on a design, given that `constraints` have the values `known`.

    weights: what the process is multiplied by at each point of the design.
    origin: a length on the lattice.
    """

    def __init__(
        self,
        points: Array,
        constraints: LinearFunctional | None = None,
        known: Array | None = None,
        *,
        weights: Array | None = None,
        origin: float = 1.0,
        tolerance: float = 1e-12,
    ) -> None:
        self.design = LinearFunctional.values(points)
        self.constraints = constraints or LinearFunctional.values(points[:0])
        self.known = np.zeros(len(self.constraints)) if known is None else known
        self.weights = np.ones(len(points)) if weights is None else weights
        self.origin, self.tolerance = origin, tolerance
        self.first, self.last = (
            round(math.log(end / origin) / LENGTH_STEP)
            for end in (min(_SHORTEST, origin), max(_LONGEST, origin))
        )
        # A vector with no symmetry, to which no basis vector is orthogonal. It fixes their signs.
        self._lopsided = np.exp(-np.linspace(0, 20, len(points)))
        self._nodes: dict[int, Factorisation] = {}
        self._extensions: dict[tuple[int, bytes], Extension] = {}

    def index(self, lengths: Array) -> Array:
        """The nearest place on the lattice to each length, in ranges of the design."""
        steps = np.rint(np.log(lengths / self.origin) / LENGTH_STEP)
        return np.asarray(np.fmin(np.fmax(steps, self.first), self.last).astype(int))

    def length(self, index: Array | int) -> Array:
        return np.asarray(self.origin * np.exp(LENGTH_STEP * index))

    def node(self, index: int) -> Factorisation:
        """The factorisation at this place on the lattice, made on first use."""
        if index not in self._nodes:
            self._nodes[index] = self._factorise(float(self.length(index)))
        return self._nodes[index]

    def _whitener(self, length: float) -> Array:
        """W, such that W·constraints has unit covariance."""
        matrix = covariance(self.constraints, self.constraints, length)
        # A sum whose terms cancel has a tiny variance, which rounding may make negative.
        floor = (
            0.0 if self.constraints.weights is None else _ROUNDING * len(self.constraints.points)
        )
        matrix.flat[:: len(matrix) + 1] += JITTER * matrix.diagonal() + floor
        if len(matrix) < 2:
            return np.asarray(matrix**-0.5)
        return np.linalg.inv(np.linalg.cholesky(matrix))

    def _factorise(self, length: float) -> Factorisation:
        whitener = self._whitener(length)
        # Knowing the constraints takes away the part of the covariance that they explain.
        explained = covariance(self.design, self.constraints, length) @ whitener.T
        matrix = covariance(self.design, self.design, length) - explained @ explained.T
        root, pivots = pivoted_root(matrix, self.tolerance)
        basis, sizes, _ = np.linalg.svd(self.weights[:, None] * root, full_matrices=False)
        # The same signs at neighbouring lengths, so that a coefficient keeps its meaning.
        basis *= np.copysign(1, self._lopsided @ basis)
        gain = self.weights[:, None] * explained @ whitener
        return Factorisation(basis, sizes**2, basis * sizes, gain, gain @ self.known, pivots)

    def extension(self, index: int, probe: LinearFunctional) -> Extension:
        """The process at `probe`, given its coefficients on the design."""
        if len(probe) > _MOST_POINTS_KEPT:
            return self._extend(index, probe)
        key = (index, probe.points.tobytes() + probe.axes.tobytes())
        if key not in self._extensions:
            if len(self._extensions) > _MOST_KEPT:
                self._extensions.clear()
            self._extensions[key] = self._extend(index, probe)
        return self._extensions[key]

    def _extend(self, index: int, probe: LinearFunctional) -> Extension:
        length, node = float(self.length(index)), self.node(index)
        whitener = self._whitener(length)
        pivots = LinearFunctional.values(self.design.points[node.pivots])
        here, there = (
            covariance(places, self.constraints, length) @ whitener.T for places in (probe, pivots)
        )
        # The pivots determine the coefficients, so the probe's covariance with them gives `factor`.
        links = covariance(pivots, probe, length) - there @ here.T
        root = node.factor[node.pivots] / self.weights[node.pivots, None]
        factor = np.linalg.solve(root, links).T
        own = covariance(probe, probe, length)
        left = own - here @ here.T - factor @ factor.T
        # Values and slopes have different units, so the tolerance is applied to correlations.
        sizes = np.sqrt(np.diagonal(own))
        rest = sizes[:, None] * pivoted_root(left / sizes / sizes[:, None], self.tolerance)[0]
        return Extension(here @ whitener, factor, rest)


def groups(indices: Array) -> list[tuple[int, Array]]:
    """Each lattice index that occurs, with the rows that have it."""
    order = np.argsort(indices, kind="stable")
    cuts = [0, *(np.flatnonzero(np.diff(indices[order])) + 1).tolist(), len(order)]
    return [(int(indices[order[a]]), order[a:b]) for a, b in itertools.pairwise(cuts)]
