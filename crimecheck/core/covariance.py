"""Covariances as operators, so that structured noise costs no n × n matrix.

Every method acts along the last axis, and leading axes pass through.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import scipy

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.types import Array

_DENSE_LIMIT = 2000  # points up to which a sum is whitened as a matrix, in about a second
# A direction with no noise is given this share of the largest variance: a huge weight, not NaN.
_FLOOR = 1e-14
# A matrix that was computed in single precision, or printed, may be this far from a covariance.
_ASYMMETRY, _NEGATIVE_EIGENVALUE = 1e-6, 1e-5
# Lanczos's iteration ends when its answer has settled or its space is used up, each to this share.
_SETTLED, _EXHAUSTED = 1e-8, 1e-12
_MOST_STEPS, _STEPS_BETWEEN_CHECKS = 1000, 10


def eigen_root(covariance: Array) -> Array:
    """F with F Fᵀ = Σ, for one matrix or a stack. Its columns are the principal directions.

    It goes through the correlations, so that entries in very different units lose no digits. A
    variance that is NaN gives a row of NaN.
    """
    spread = np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1))
    _, values, vectors = _correlation_spectrum(covariance, np.where(spread > 0, spread, 1.0))
    return np.asarray(spread[..., None] * vectors * np.sqrt(values.clip(0))[..., None, :])


def pivoted_root(matrix: Array, tolerance: float | None = None) -> tuple[Array, Array]:
    """F with F Fᵀ = matrix, in as few columns as will do; and the rows that determine the rest.

    A direction whose variance is below `tolerance` (by default, rounding) is left out, so a
    singular matrix has a narrow root.
    """
    if not matrix.diagonal().max() > (tolerance or 0.0):
        return np.zeros((len(matrix), 0)), np.zeros(0, dtype=int)
    cut = -1.0 if tolerance is None else tolerance  # LAPACK's sign for its own choice
    lower, order, rank, _ = scipy.linalg.lapack.dpstrf(matrix, tol=cut, lower=True)
    root = np.empty((len(matrix), rank))
    root[order - 1] = np.tril(lower[:, :rank])
    return root, order[:rank] - 1


def _correlation_spectrum(covariance: Array, scale: Array) -> tuple[Array, Array, Array]:
    """The correlations, their eigenvalues in rising order, and their eigenvectors."""
    correlation = np.nan_to_num(covariance / (scale[..., :, None] * scale[..., None, :]))
    values, vectors = np.linalg.eigh(correlation)
    return correlation, values, vectors


class Covariance(ABC):
    """Σ, through W with WᵀW = Σ⁻¹."""

    variance: Array

    @abstractmethod
    def apply(self, vectors: Array) -> Array:
        """Σ v."""

    @abstractmethod
    def whiten(self, vectors: Array) -> Array:
        """W v: noise of this covariance becomes white, of variance one."""

    def colour(self, white: Array) -> Array:
        """White noise of variance one, given this covariance. Those that make data have it."""
        raise NotImplementedError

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
    """Independent points."""

    def __init__(self, variance: Array) -> None:
        self.variance = np.asarray(variance, dtype=float).ravel()
        self._weights = _floored(self.variance) ** -0.5

    def apply(self, vectors: Array) -> Array:
        return np.asarray(vectors * self.variance)

    def whiten(self, vectors: Array) -> Array:
        return np.asarray(vectors * self._weights)


class Dense(Covariance):
    """Any matrix. `colour` makes the data of a seed, so its arithmetic must stay as it is."""

    def __init__(self, matrix: Array) -> None:
        self.matrix = matrix = np.array(matrix, dtype=float)
        if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not np.isfinite(matrix).all():
            raise CrimecheckError(
                f"A covariance must be a finite square matrix; got shape {matrix.shape}."
            )
        self.variance = np.diagonal(matrix).copy()
        # Through the correlations, so that outputs in very different units lose no digits.
        self._scale = np.sqrt(_floored(np.abs(self.variance)))
        correlation, self._values, self._vectors = _correlation_spectrum(matrix, self._scale)
        symmetric = np.allclose(correlation, correlation.T, atol=_ASYMMETRY)
        if not symmetric or self._values[0] < -_NEGATIVE_EIGENVALUE:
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
    """Diagonal in the cosine basis, which unlike Fourier's does not tie the two ends together.

    `power` has the shape of the record: one axis for a trace, two for an image.
    """

    def __init__(self, power: Array) -> None:
        self.power, variance = power, power
        for axis, size in enumerate(power.shape):
            # cos² = (1 + cos 2θ)/2 makes the diagonal one more transform along each axis.
            lines = np.moveaxis(variance, axis, -1)
            doubled = np.fft.fft(lines * (np.arange(size) > 0), 2 * size).real[..., 1::2]
            variance = np.moveaxis(lines.mean(axis=-1, keepdims=True) + doubled / size, -1, axis)
        self.variance = variance.ravel()

    @staticmethod
    def _filter(vectors: Array, gain: Array) -> Array:
        records, axes = vectors.reshape(-1, *gain.shape), range(-gain.ndim, 0)
        spectrum = gain * scipy.fft.dctn(records, axes=axes, norm="ortho")
        return np.asarray(scipy.fft.idctn(spectrum, axes=axes, norm="ortho")).reshape(vectors.shape)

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


class Separable(Covariance):
    """A Kronecker product, for flattened data of this `shape`.

    Each factor is a covariance along some axes, flattened in the order given. Along the other
    axes, points are independent.
    """

    def __init__(
        self, shape: tuple[int, ...], factors: Sequence[tuple[tuple[int, ...], Covariance]]
    ) -> None:
        self.shape, self.factors = shape, factors
        ones = np.ones(math.prod(shape))
        self.variance = self._through(ones, lambda factor, lines: lines * factor.variance)

    def _through(self, vectors: Array, act: Callable[[Covariance, Array], Array]) -> Array:
        """Each factor's action in turn. The axes count from the end, past any leading ones."""
        data = vectors.reshape(-1, *self.shape)
        for axes, factor in self.factors:
            last = range(-len(axes), 0)
            moved = np.moveaxis(data, axes, last)
            acted = act(factor, moved.reshape(-1, factor.size))
            data = np.moveaxis(acted.reshape(moved.shape), last, axes)
        return data.reshape(vectors.shape)

    def apply(self, vectors: Array) -> Array:
        return self._through(vectors, lambda factor, lines: factor.apply(lines))

    def whiten(self, vectors: Array) -> Array:
        return self._through(vectors, lambda factor, lines: factor.whiten(lines))

    def colour(self, white: Array) -> Array:
        return self._through(white, lambda factor, lines: factor.colour(lines))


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
        for count in range(1, _MOST_STEPS + 1):
            product = self.apply(basis[-1] / scale) / scale
            diagonal.append(float(product @ basis[-1]))
            product -= diagonal[-1] * basis[-1] + (beside[-1] * basis[-2] if beside else 0)
            beside.append(float(np.linalg.norm(product)))
            exhausted = beside[-1] < _EXHAUSTED * diagonal[0]
            if exhausted or count % _STEPS_BETWEEN_CHECKS == 0:
                values, vectors = scipy.linalg.eigh_tridiagonal(
                    diagonal, beside[:-1], lapack_driver="stev"
                )
                earlier = np.pad(weights, (0, count - weights.size))
                weights = vectors @ (vectors[0] / np.sqrt(values.clip(_FLOOR * values[-1])))
                change = np.linalg.norm(weights - earlier)
                if exhausted or change < _SETTLED * np.linalg.norm(weights):
                    return np.asarray(norm * sum(map(np.multiply, weights, basis)))
            basis.append(product / beside[-1])
        raise CrimecheckError(
            f"This sum of noise models is too nearly singular to whiten at {self.size:,} points. "
            "Add some white noise: + cc.noise.Gaussian(sigma)."
        )
