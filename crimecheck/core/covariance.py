"""Covariances as operators, so that structured noise costs no n × n matrix.

Every method acts along the last axis, and leading axes pass through.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import scipy

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.types import Array

_DENSE_LIMIT = 2000
# A direction with no noise is given this share of the largest variance: a huge weight, not NaN.
_FLOOR = 1e-14


class Covariance(ABC):
    """Σ, through W with WᵀW = Σ⁻¹."""

    variance: Array

    @abstractmethod
    def apply(self, vectors: Array) -> Array:
        """Σ v."""

    @abstractmethod
    def whiten(self, vectors: Array) -> Array:
        """W v: noise of this covariance becomes white, of variance one."""

    @property
    def size(self) -> int:
        return self.variance.size

    def dense(self) -> Array:
        return self.apply(np.eye(self.size))

    def __add__(self, other: "Covariance") -> "Covariance":
        if isinstance(self, Diagonal) and isinstance(other, Diagonal):
            return Diagonal(self.variance + other.variance)
        return CovarianceSum([self, other])


def _floored(variances: Array) -> Array:
    """With no noise at all, every direction weighs the same."""
    return np.where(variances > 0, variances, _FLOOR * variances.max() or 1.0)


class Diagonal(Covariance):
    def __init__(self, variance: Array) -> None:
        self.variance = np.asarray(variance, dtype=float).ravel()
        self._weights = _floored(self.variance) ** -0.5

    def apply(self, vectors: Array) -> Array:
        return np.asarray(vectors * self.variance)

    def whiten(self, vectors: Array) -> Array:
        return np.asarray(vectors * self._weights)


class Dense(Covariance):
    def __init__(self, matrix: Array) -> None:
        self.matrix = matrix = np.array(matrix, dtype=float)
        if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not np.isfinite(matrix).all():
            raise CrimecheckError(
                f"A covariance must be a finite square matrix; got shape {matrix.shape}."
            )
        self.variance = np.diagonal(matrix).copy()
        # Through the correlations, so that outputs in very different units lose no digits.
        self._scale = np.sqrt(_floored(np.abs(self.variance)))
        correlation = matrix / np.outer(self._scale, self._scale)
        self._values, self._vectors = np.linalg.eigh(correlation)
        if not np.allclose(correlation, correlation.T, atol=1e-6) or self._values[0] < -1e-5:
            raise CrimecheckError("A covariance must be symmetric, with no negative eigenvalue.")

    @cached_property
    def _root(self) -> Array:
        return np.asarray((self._vectors * np.sqrt(self._values.clip(0))) @ self._vectors.T)

    @cached_property
    def _inverse_root(self) -> Array:
        values = self._values.clip(_FLOOR * self._values[-1] or 1.0)
        return np.asarray((self._vectors / np.sqrt(values)) @ self._vectors.T)

    def apply(self, vectors: Array) -> Array:
        return np.asarray(vectors @ self.matrix)

    def whiten(self, vectors: Array) -> Array:
        return np.asarray((vectors / self._scale) @ self._inverse_root)

    def colour(self, white: Array) -> Array:
        return np.asarray((white @ self._root) * self._scale)


class Autoregressive(Covariance):
    """Σᵢⱼ = σ² ρ^|i − j|."""

    def __init__(self, sigma: float, rho: float, size: int) -> None:
        self.sigma, self.rho = sigma, rho
        self.variance = np.full(size, sigma**2)

    def _recur(self, vectors: Array) -> Array:
        return np.asarray(scipy.signal.lfilter([1.0], [1.0, -self.rho], vectors))

    def apply(self, vectors: Array) -> Array:
        both_ways = self._recur(vectors) + self._recur(vectors[..., ::-1])[..., ::-1]
        return np.asarray(self.sigma**2 * (both_ways - vectors))

    def whiten(self, vectors: Array) -> Array:
        white = np.array(vectors, dtype=float)
        white[..., 1:] -= self.rho * vectors[..., :-1]
        white[..., 1:] /= np.sqrt(1 - self.rho**2)
        return np.asarray(white / (self.sigma or 1.0))

    def colour(self, white: Array) -> Array:
        shocks = self.sigma * white
        shocks[..., 1:] *= np.sqrt(1 - self.rho**2)
        return self._recur(shocks)


class Spectral(Covariance):
    """Diagonal in the cosine basis, which unlike Fourier's does not tie the two ends together."""

    def __init__(self, power: Array) -> None:
        self.power, size = power, power.size
        # cos² = (1 + cos 2θ)/2 makes the diagonal one more transform.
        doubled = np.fft.fft(np.r_[0.0, power[1:]], 2 * size).real[1::2]
        self.variance = power.mean() + doubled / size

    @staticmethod
    def _filter(vectors: Array, gain: Array) -> Array:
        return np.asarray(scipy.fft.idct(gain * scipy.fft.dct(vectors, norm="ortho"), norm="ortho"))

    def apply(self, vectors: Array) -> Array:
        return self._filter(vectors, self.power)

    def whiten(self, vectors: Array) -> Array:
        return self._filter(vectors, _floored(self.power) ** -0.5)

    def colour(self, white: Array) -> Array:
        return self._filter(white, np.sqrt(self.power))


class RankOne(Covariance):
    """Σ = u uᵀ."""

    def __init__(self, direction: Array) -> None:
        self.direction, self.variance = direction, direction**2

    def apply(self, vectors: Array) -> Array:
        return np.asarray((vectors @ self.direction)[..., None] * self.direction)

    def whiten(self, vectors: Array) -> Array:
        total = self.variance.sum() or 1.0
        along = self.apply(vectors) / total
        return np.asarray((along + (vectors - along) / np.sqrt(_FLOOR)) / np.sqrt(total))


class Repeated(Covariance):
    """Independent stretches of one covariance: the rows of an image, real and imaginary parts."""

    def __init__(self, stretch: Covariance, times: int) -> None:
        self.stretch, self.variance = stretch, np.tile(stretch.variance, times)

    def _split(self, vectors: Array) -> Array:
        return vectors.reshape(*vectors.shape[:-1], -1, self.stretch.size)

    def apply(self, vectors: Array) -> Array:
        return self.stretch.apply(self._split(vectors)).reshape(vectors.shape)

    def whiten(self, vectors: Array) -> Array:
        return self.stretch.whiten(self._split(vectors)).reshape(vectors.shape)


class Blocks(Covariance):
    """Independent outputs, one after another."""

    def __init__(self, blocks: Sequence[Covariance]) -> None:
        self.blocks = blocks
        self.variance = np.concatenate([block.variance for block in blocks])

    def _pairs(self, vectors: Array) -> list[tuple[Covariance, Array]]:
        ends = np.cumsum([block.size for block in self.blocks])[:-1]
        return list(zip(self.blocks, np.split(vectors, ends, axis=-1), strict=True))

    def apply(self, vectors: Array) -> Array:
        return np.concatenate([block.apply(v) for block, v in self._pairs(vectors)], axis=-1)

    def whiten(self, vectors: Array) -> Array:
        return np.concatenate([block.whiten(v) for block, v in self._pairs(vectors)], axis=-1)


class CovarianceSum(Covariance):
    """Independent sources of noise on the same data."""

    def __init__(self, terms: Sequence[Covariance]) -> None:
        self.terms = terms
        self.variance = np.sum([term.variance for term in terms], axis=0)

    @cached_property
    def _matrix(self) -> Dense:
        return Dense(self.dense())

    def apply(self, vectors: Array) -> Array:
        return np.asarray(np.sum([term.apply(vectors) for term in self.terms], axis=0))

    def whiten(self, vectors: Array) -> Array:
        if self.size <= _DENSE_LIMIT:
            return self._matrix.whiten(vectors)
        return np.apply_along_axis(self._lanczos, -1, vectors)

    def _lanczos(self, vector: Array) -> Array:
        """Σ^(−1/2) v, from products with Σ alone."""
        scale = np.sqrt(_floored(self.variance))
        norm = float(np.linalg.norm(vector / scale))
        if not 0 < norm < np.inf:
            return vector * norm
        basis = [vector / scale / norm]
        diagonal: list[float] = []
        beside: list[float] = []
        weights = np.zeros(0)
        for count in range(1, 1001):
            product = self.apply(basis[-1] / scale) / scale
            diagonal.append(float(product @ basis[-1]))
            product -= diagonal[-1] * basis[-1] + (beside[-1] * basis[-2] if beside else 0)
            beside.append(float(np.linalg.norm(product)))
            exhausted = beside[-1] < 1e-12 * diagonal[0]
            if exhausted or count % 10 == 0:
                values, vectors = scipy.linalg.eigh_tridiagonal(
                    diagonal, beside[:-1], lapack_driver="stev"
                )
                earlier = np.pad(weights, (0, count - weights.size))
                weights = vectors @ (vectors[0] / np.sqrt(values.clip(_FLOOR * values[-1])))
                if exhausted or np.linalg.norm(weights - earlier) < 1e-8 * np.linalg.norm(weights):
                    return np.asarray(norm * sum(map(np.multiply, weights, basis)))
            basis.append(product / beside[-1])
        raise CrimecheckError(
            f"This sum of noise models is too nearly singular to whiten at {self.size:,} points. "
            "Add some white noise: + cc.noise.Gaussian(sigma)."
        )
