"""What least squares makes of a discrepancy and of noise, to first order."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from crimecheck.core.covariance import Covariance
from crimecheck.core.linear import ColumnSpace, span_of
from crimecheck.core.seeds import Stream, stream
from crimecheck.core.types import Array

_EXACT_TRACES = 400  # data values, beyond which traces are estimated from random probes
_PROBES = 64
_CHUNK = 512  # rows of an identity matrix, whitened at once
_NODES = 101  # of the quadrature over χ²


@dataclass(frozen=True, eq=False)
class LinearFit:
    """The fit of y = J θ + δ + ε, weighted by `assumed`, when ε has the covariance `noise`."""

    jacobian: Array
    noise: Covariance
    assumed: Covariance

    @cached_property
    def span(self) -> ColumnSpace:
        return span_of(self.assumed.whiten(self.jacobian.T).T)

    @cached_property
    def gain(self) -> Array:
        """d estimate / d data, shape (parameters, data). The bias is `gain @ δ`."""
        return self._transposed(self.span.inverse)

    @cached_property
    def cov(self) -> Array:
        """The estimate's true covariance."""
        return np.asarray(self.noise.apply(self.gain) @ self.gain.T)

    @cached_property
    def nominal_cov(self) -> Array:
        """The covariance that the fit reports if it takes the assumed noise as known."""
        return self.span.inverse_gram

    @property
    def df(self) -> int:
        return self.noise.size - self.span.rank

    def residual(self, errors: Array) -> Array:
        """What the fit leaves of errors in the data, whitened by the assumed noise."""
        return self.span.residual(self.assumed.whiten(errors))

    def squares(self, delta: Array) -> tuple[float, float]:
        """The mean and the variance of the residual sum of squares, for Gaussian noise."""
        left, size = self.residual(delta), self.noise.size
        if self.noise is self.assumed:
            return float(self.df + left @ left), float(2 * self.df + 4 * left @ left)
        signs = stream(0, Stream.ANALYSIS).choice([-1.0, 1.0], (_PROBES, size)) / np.sqrt(_PROBES)
        probes = np.eye(size) if size <= _EXACT_TRACES else signs
        images = self.residual(
            self.noise.apply(self._transposed(self.span.residual(np.vstack([left, probes]))))
        )
        mean = left @ left + np.sum(images[1:] * probes)
        return float(mean), float(2 * np.sum(images[1:] ** 2) + 4 * left @ images[0])

    def _transposed(self, rows: Array) -> Array:
        """Wᵀ v, which a covariance does not offer."""
        size = self.assumed.size
        u, v = stream(0, Stream.ANALYSIS).standard_normal((2, size))
        weights = self.assumed.whiten(u) / u  # two random vectors show whether W is diagonal
        if np.allclose(self.assumed.whiten(v), weights * v, rtol=1e-10, atol=0):
            return np.asarray(rows * weights)
        blocks = (np.eye(min(_CHUNK, size - at), size, at) for at in range(0, size, _CHUNK))
        return np.hstack([rows @ self.assumed.whiten(block).T for block in blocks])


def normal_coverage(bias: Array, spread: Array, half_width: Array, df: float = np.inf) -> Array:
    """The chance that |N(bias, spread²)| ≤ half_width · √(χ²(df) / df)."""
    scales, weights = np.ones(1), np.ones(1)
    if np.isfinite(df):
        nodes, weights = np.polynomial.hermite_e.hermegauss(_NODES)
        tails = scipy.special.ndtr(-np.abs(nodes))
        below, above = (
            quantile(df / 2, tails)
            for quantile in (scipy.special.gammaincinv, scipy.special.gammainccinv)
        )
        scales = np.sqrt(2 * np.where(nodes < 0, below, above) / df)
    reach = np.multiply.outer(scales, half_width)
    with np.errstate(all="ignore"):
        upper, lower = ((sign * reach - np.abs(bias)) / spread for sign in (1, -1))
    chances = scipy.special.ndtr(upper) - scipy.special.ndtr(lower)
    return np.asarray(np.tensordot(weights / weights.sum(), chances, 1))
