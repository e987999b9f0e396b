"""Statistics of residuals. Each takes a row for each fit, and gives a number for each row.

None depends on the residuals' size, so they test the shape of the noise and not its level.
"""

import numpy as np
import scipy

from crimecheck.core.types import Array

# Added to a sum of squares, so that a perfect fit gives 0 and not 0 / 0.
_TINY = 1e-300


def lag_correlation(residuals: Array, lag: int = 1) -> Array:
    """The correlation of each residual with the one `lag` places on."""
    return _share_of_squares(residuals[..., lag:], residuals[..., :-lag], residuals)


def pair_correlation(residuals: Array, pairs: tuple[Array, Array]) -> Array:
    """The same for any neighbours, given as two arrays of positions."""
    return _share_of_squares(residuals[..., pairs[0]], residuals[..., pairs[1]], residuals)


def _share_of_squares(first: Array, second: Array, residuals: Array) -> Array:
    return np.asarray(np.vecdot(first, second) / (np.vecdot(residuals, residuals) + _TINY))


def in_rms(residuals: Array) -> Array:
    """Each row over its own root mean square."""
    return np.asarray(residuals / np.sqrt(np.mean(residuals**2, axis=-1, keepdims=True) + _TINY))


def largest_in_rms(residuals: Array) -> Array:
    """The largest residual, of either sign, over the root mean square."""
    return np.asarray(np.abs(in_rms(residuals)).max(axis=-1))


def skewness(residuals: Array) -> Array:
    """The third moment about zero, in units of the root mean square."""
    standard = in_rms(residuals)
    return np.asarray(np.mean(standard * standard * standard, axis=-1))


def growth_with(residuals: Array, signal: Array) -> Array:
    """The correlation of the residuals' size with the signal; 0 if either is constant."""
    sizes, centred = np.abs(residuals), signal - signal.mean()
    scale = sizes.std(axis=-1) * np.sqrt(signal.size) * np.linalg.norm(centred)
    return np.asarray(sizes @ centred / np.where(scale > 0, scale, np.inf))


def autocorrelation_p(residuals: Array) -> Array:
    """One-sided, for positive correlation between neighbours, as Durbin and Watson test."""
    size = residuals.shape[-1]
    with np.errstate(all="ignore"):
        # White residuals about their mean have a correlation of −1 / size.
        z = (lag_correlation(residuals) + 1 / size) * size / np.sqrt(size - 1)
    return np.asarray(scipy.special.ndtr(-z))


def runs_p(residuals: Array) -> Array:
    """One-sided, for too few runs of one sign (Wald and Wolfowitz)."""
    size, above = residuals.shape[-1], residuals > 0
    runs = 1 + np.sum(above[..., 1:] != above[..., :-1], axis=-1)
    mean = 1 + 2 * above.sum(axis=-1) * (~above).sum(axis=-1) / size
    with np.errstate(all="ignore"):
        z = (runs + 0.5 - mean) / np.sqrt((mean - 1) * (mean - 2) / (size - 1))
    chances = np.where(runs == 1, 2.0 ** (1 - size), scipy.special.ndtr(z))
    return np.where(np.isfinite(residuals).all(axis=-1), chances, np.nan)
