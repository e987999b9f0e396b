"""A Gaussian prior on a field, and the posterior that linear data make of it."""

import math
from typing import Any

import numpy as np
import scipy

from crimecheck.core.covariance import pivoted_root
from crimecheck.core.errors import CrimecheckError, require_count
from crimecheck.core.types import Array
from crimecheck.solvers.fields.base import dense
from crimecheck.solvers.fields.factorisation import MAX_FACTORISED

# Past this trace, forming I + BᵀB would start to lose the prior to rounding, and QR takes over.
_SQUARABLE = 1e10
# In a correlation. A covariance that was computed in single precision may be this far from one.
_MAX_FAULT = 1e-4


def exponential_covariance(points: Array, length: float, sd: float = 1.0) -> Array:
    """sd² exp(−distance/length) between points, given as numbers or as rows of coordinates."""
    rows = np.reshape(points, (len(points), -1))
    squares = sum(np.subtract.outer(axis, axis) ** 2 for axis in rows.T)
    return np.asarray(sd**2 * np.exp(-np.sqrt(squares) / length))


def checked_prior(mean: Any, cov: Any, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """The flat mean, and R with R Rᵀ = cov: the field is mean + R z, for white z."""
    size = require_count("The number of cells", math.prod(shape), 1, MAX_FACTORISED)
    mean, cov = _real("prior_mean", mean), _real("prior_cov", cov)
    if mean.shape not in ((), shape, (size,)):
        raise CrimecheckError(f"prior_mean has shape {mean.shape}, but the field has {shape}.")
    if cov.shape in ((), shape, (size,)):
        cov = np.diag(np.broadcast_to(cov.ravel(), size))
    if cov.shape != (size, size):
        raise CrimecheckError(
            f"prior_cov must be a variance, one for each cell, or a {size} × {size} matrix; got "
            f"shape {cov.shape}."
        )
    return np.broadcast_to(mean.ravel(), size).copy(), _root(cov)


def _real(what: str, value: Any) -> Array:
    array = dense(value)
    if array.dtype.kind not in "iuf" or not np.isfinite(array).all():
        raise CrimecheckError(f"{what} must hold finite real numbers; got {value!r:.80}.")
    return array.astype(float)


def _root(cov: Array) -> Array:
    # Through the correlations, so that cells in very different units lose no digits.
    scale = np.sqrt(np.abs(np.diagonal(cov)))
    scale[scale == 0] = 1
    correlation = cov / np.outer(scale, scale)
    # Pivoting lets a smooth or band-limited prior, which is singular, have few columns.
    root, pivots = pivoted_root(correlation)
    # It stops without complaint at a negative eigenvalue, which shows in what it leaves out.
    rest = np.setdiff1d(np.arange(len(cov)), pivots)
    unexplained = correlation[np.ix_(rest, rest)] - root[rest] @ root[rest].T
    fault = max(np.abs(unexplained).max(initial=0), np.max(correlation - correlation.T))
    if not pivots.size or fault > _MAX_FAULT:
        raise CrimecheckError(
            "prior_cov must be a covariance: symmetric, not zero, with no negative eigenvalue."
        )
    return np.asarray(scale[:, None] * root)


def curvature_root(slopes: Array, gram: Array, prior: float = 1.0) -> Array:
    """The upper triangle T with TᵀT = BᵀB + prior · I, given B and BᵀB."""
    identity = np.eye(len(gram))
    if np.trace(gram) < _SQUARABLE * prior:
        return np.asarray(scipy.linalg.lapack.dpotrf(gram + prior * identity)[0])
    return np.asarray(np.linalg.qr(np.vstack([slopes, np.sqrt(prior) * identity]), mode="r"))


def condition(slopes: Array) -> tuple[Array, Array]:
    """For white z and data B z + white noise: Q and S, with z | data ~ N(S Qᵀ data, S Sᵀ)."""
    count, size = slopes.shape
    if np.einsum("ij,ij", slopes, slopes) < _SQUARABLE:
        spread = scipy.linalg.lapack.dtrtri(curvature_root(slopes, slopes.T @ slopes))[0]
        return scipy.linalg.blas.dtrmm(1.0, spread, slopes, side=1), spread
    orthogonal, _ = scipy.linalg.qr(np.vstack([slopes, np.eye(size)]), mode="economic")
    return orthogonal[:count], orthogonal[count:]
