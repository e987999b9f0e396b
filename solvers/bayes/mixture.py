"""Mixtures of Student distributions, as proposals; and evenly spread random numbers."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import scipy

from crimecheck.core.types import Array

_DF = 6  # even, so that a chi-squared draw is a sum of exponential ones
_BITS = 30  # of a Sobol coordinate, which then fits a 32-bit integer
_LEAST_POWER = 13  # 8,192 points serve most calls, so one table is made and kept
_EVEN_COLUMNS = 24  # further ones gain nothing over plain random numbers

_LEAST_LOG_POWER, _BISECTIONS = -40.0, 9  # which find a tempering power to 8%
_NEGLIGIBLE_DRAW = 1e-3  # of the average weight
_NEGLIGIBLE_COMPONENT = 1e-4  # of the whole weight
_DRAWS_PER_DIMENSION = 8  # effective ones, that a component needs for its covariance


@functools.lru_cache(maxsize=8)
def _sobol_integers(power: int, columns: int) -> Array:
    points = scipy.stats.qmc.Sobol(columns, bits=_BITS, seed=0).random_base2(power)
    return np.asarray((points * 2**_BITS).astype(np.int32))


def sobol(count: int, columns: int, rng: np.random.Generator | None = None) -> Array:
    """Points spread evenly over the open unit cube. With `rng`, each is uniformly random."""
    power = max((count - 1).bit_length(), _LEAST_POWER)
    points = _sobol_integers(power, max(columns, _EVEN_COLUMNS))[:count, :columns]
    if rng is not None:
        # Flipping the same random bits in every point keeps them evenly spread.
        points = points ^ rng.integers(2**_BITS, size=columns, dtype=np.int32)
    return np.asarray((points + 0.5) / 2**_BITS)


def normalised(log_weights: Array) -> Array:
    """Weights that sum to one, from their logarithms."""
    weights = np.exp(log_weights - log_weights.max())
    return np.asarray(weights / weights.sum())


def effective_size(weights: Array) -> float:
    """How many independent draws these normalised weights are worth (Kish)."""
    return float(1 / (weights @ weights))


def tempered(log_weights: Array, share: float) -> tuple[Array, float]:
    """The weights to the highest power that leaves this share of the draws effective; the power."""
    wanted = share * np.isfinite(log_weights).sum()
    low, high, power = _LEAST_LOG_POWER, 0.0, 1.0
    if effective_size(normalised(log_weights)) < wanted:
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            enough = effective_size(normalised(math.exp(middle) * log_weights)) >= wanted
            low, high = (middle, high) if enough else (low, middle)
        power = math.exp(low)
    return normalised(power * log_weights), power


def resample(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Rows in proportion to their weights, with the least added noise, in random order."""
    marks = (np.arange(count) + rng.random()) / count
    rows = np.searchsorted(np.cumsum(weights), marks).clip(max=len(weights) - 1)
    return rng.permutation(rows)


@dataclass(frozen=True, eq=False)
class Mixture:
    """Component k has the probability shares[k], and is centres[k] + roots[k]·t."""

    shares: Array
    centres: Array
    roots: Array

    @classmethod
    def blend(cls, parts: Sequence[tuple[float, "Mixture"]]) -> Self:
        """A mixture of mixtures, each given with its share."""
        return cls(
            np.concatenate([share * part.shares for share, part in parts]),
            np.concatenate([part.centres for _, part in parts]),
            np.concatenate([part.roots for _, part in parts]),
        )

    def envelope(self) -> "Mixture":
        """One component that is about as wide as all of these together."""
        if len(self.shares) == 1:
            return self
        middle = self.centres.mean(axis=0)
        sides = np.vstack([self.centres - middle, *self.roots.mT]) / math.sqrt(len(self.shares))
        sides = np.vstack([sides, self.roots[np.linalg.slogdet(self.roots)[1].argmax()].T])
        return Mixture(np.ones(1), middle[None], np.asarray(np.linalg.qr(sides, "r")).T[None])

    @cached_property
    def _inverses(self) -> Array:
        return np.linalg.inv(self.roots)

    def draw(self, count: int, extra: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draws, each with `extra` independent standard normal numbers."""
        size, radial = self.centres.shape[1], _DF // 2
        even = min(extra, max(_EVEN_COLUMNS - size - radial - 1, 0))
        # The columns pick the component, give the normals, and give Student's chi-squared.
        shares = sobol(count, 1 + size + even + radial, rng)
        normals = scipy.special.ndtri(shares[:, 1:-radial])
        stretch = np.sqrt(-radial / np.log(shares[:, -radial:].prod(axis=1, keepdims=True)))
        picks = np.searchsorted(np.cumsum(self.shares)[:-1], shares[:, 0])
        offsets = np.einsum("nij,nj->ni", self.roots[picks], normals[:, :size] * stretch)
        more = rng.standard_normal((count, extra - even))
        return self.centres[picks] + offsets, np.hstack([normals[:, size:], more])

    def _distances(self, points: Array) -> tuple[Array, Array]:
        """Squared distances from each component, and the log of its height."""
        scores = self._inverses @ (np.ascontiguousarray(points.T) - self.centres[:, :, None])
        heights = np.log(self.shares) - np.linalg.slogdet(self.roots)[1]
        return np.einsum("kin,kin->kn", scores, scores), heights[:, None]

    def log_density(self, points: Array) -> Array:
        """Up to a constant that depends on the dimension alone."""
        distances, heights = self._distances(points)
        terms = heights - (_DF + points.shape[1]) / 2 * np.log(1 + distances / _DF)
        top = terms.max(axis=0)
        return np.asarray(top + np.log(np.exp(terms - top).sum(axis=0)))

    def memberships(self, points: Array) -> Array:
        """The chance that each point is from each component, were the components normal."""
        distances, heights = self._distances(points)
        terms = heights - distances / 2
        chances = np.exp(np.maximum(terms - terms.max(axis=0), -100))
        return np.asarray(chances / chances.sum(axis=0))


def fit_mixture(points: Array, weights: Array, most: int, rng: np.random.Generator) -> Mixture:
    """A few steps of EM, with as many components, up to `most`, as the weights can support."""
    kept = weights > _NEGLIGIBLE_DRAW / len(weights)
    points, weights = points[kept], weights[kept] / weights[kept].sum()
    effective = effective_size(weights)
    count = int(np.clip(effective / (_DRAWS_PER_DIMENSION * (points.shape[1] + 1)), 1, most))
    mixture = _moments(points, weights[None], effective)
    if count == 1:
        return mixture
    # Seeds far from one another, as in k-means++, so that each mode gets one.
    scores = (points - mixture.centres) @ mixture._inverses[0].T
    nearest = np.ones(len(points))
    distances = []
    for mark in rng.random(count):
        chances = np.cumsum(weights * nearest)
        offsets = scores - scores[np.searchsorted(chances, mark * chances[-1])]
        distances.append(np.vecdot(offsets, offsets))
        nearest = np.min(distances, axis=0)
    mixture = _moments(points, weights * (np.array(distances) == nearest), effective)
    for _ in range(2 + count):
        mixture = _moments(points, weights * mixture.memberships(points), effective)
    return mixture


def _moments(points: Array, weights: Array, effective: float) -> Mixture:
    """A component for each row of weights. Small ones borrow the common shape."""
    size = points.shape[1]
    shares = weights.sum(axis=1)
    kept = shares > _NEGLIGIBLE_COMPONENT
    weights, shares = weights[kept], shares[kept]
    # About one of the points, so that a narrow posterior far from zero keeps its digits.
    centres = points[0] + weights @ (points - points[0]) / shares[:, None]
    offsets = np.ascontiguousarray(points.T) - centres[:, :, None]
    scatter = (offsets * weights[:, None]) @ offsets.mT
    common = scatter.sum(axis=0)
    # Just enough to keep it positive definite, should the points lie in a plane or coincide.
    common += np.diag(1e-13 * np.diagonal(common) + np.spacing(np.abs(centres[0])) ** 2 + 1e-300)
    borrowed = (size + 1) / effective
    matrices = (scatter + borrowed * common) / (shares + borrowed)[:, None, None]
    return Mixture(shares / shares.sum(), centres, np.linalg.cholesky(matrices))
