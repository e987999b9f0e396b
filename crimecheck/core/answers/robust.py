"""The covariance of a `least_squares` result, whose loss may be a robust one.

A robust cost is no sum of squared residuals: taken for one, it gives error bars several times too
large. The result does not name its loss or `f_scale`, but its cost and gradient give them away.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import scipy

from crimecheck.core.linear import ROUNDING_CUT, span_of
from crimecheck.core.types import Array

# Each of SciPy's losses: ρ(z) and its first two derivatives, with z = (residual / f_scale)².
Loss: TypeAlias = Callable[[Array], tuple[Array, Array, Array]]


def _huber(z: Array) -> tuple[Array, Array, Array]:
    root, inside = np.sqrt(np.maximum(z, 1)), z <= 1
    return np.where(inside, z, 2 * root - 1), 1 / root, np.where(inside, 0, -0.5 / root**3)


_LOSSES: dict[str, Loss] = {
    "soft_l1": lambda z: (2 * z / (np.sqrt(1 + z) + 1), (1 + z) ** -0.5, -0.5 * (1 + z) ** -1.5),
    "cauchy": lambda z: (np.log1p(z), 1 / (1 + z), -1 / (1 + z) ** 2),
    "arctan": lambda z: (np.arctan(z), 1 / (1 + z**2), -2 * z / (1 + z**2) ** 2),
    "huber": _huber,  # last, since it is the least strictly checked
}
# A cost this near the sum of squares is that: the loss is plain, or no residual reaches its bend.
_PLAIN_WITHIN = 1e-5
# The right loss gives the result's gradient to rounding, as a share of the terms in its sum.
_GRADIENT_WITHIN = 1e-6
# f_scale is sought within e to this power of the largest residual, either way.
_SCALE_RANGE = 30.0
# f_scale is rounded to these digits, so that one kept from an earlier fit is the same number.
_SCALE_DIGITS = 9
# A row that grows more than this when its scaling is undone had not been flattened by that loss.
_MOST_GROWTH = 1e5
# The least curvature that SciPy gives a residual, when it scales the rows of the Jacobian.
_LEAST_CURVATURE = float(np.finfo(float).eps)


class LeastSquaresCovariance:
    """It remembers the last loss that it found, since a solver seldom changes it."""

    def __init__(self) -> None:
        self._latest: tuple[Loss, float] | None = None

    def __call__(self, jac: Array, residuals: Array, cost: float, grad: Array) -> Array | None:
        """None for a loss that is none of SciPy's own: no uncertainty is made up."""
        count, fitted = jac.shape
        squares = residuals @ residuals
        cost = cost or squares / 2  # a robust loss rounds the cost of an exact fit to zero
        if 2 * cost >= (1 - _PLAIN_WITHIN) * squares:
            is_plain = 2 * cost <= (1 + _PLAIN_WITHIN) * squares
            return _scaled_inverse_gram(jac, 2 * cost / (count - fitted)) if is_plain else None
        if self._latest and abs(_cost(*self._latest, residuals) / cost - 1) < 10.0**-_SCALE_DIGITS:
            cov = _huber_covariance(*self._latest, jac, residuals, grad)
            if cov is not None:
                return cov
        for loss in _LOSSES.values():
            if scale := _scale_of(loss, residuals, cost):
                cov = _huber_covariance(loss, scale, jac, residuals, grad)
                if cov is not None:
                    self._latest = loss, scale
                    return cov
        return None


def _cost(loss: Loss, scale: float, residuals: Array) -> float:
    return float(0.5 * scale**2 * loss((residuals / scale) ** 2)[0].sum())


def _scale_of(loss: Loss, residuals: Array, cost: float) -> float | None:
    """The `f_scale` at which this loss has that cost. The cost grows with it, so there is one."""
    centre = np.log(np.abs(residuals).max())
    try:
        root = scipy.optimize.brentq(
            lambda log_scale: _cost(loss, np.exp(log_scale), residuals) - cost,
            centre - _SCALE_RANGE,
            centre + _SCALE_RANGE,
        )
    except ValueError:
        return None
    return float(f"{np.exp(root):.{_SCALE_DIGITS}e}")


def _huber_covariance(
    loss: Loss, scale: float, jac: Array, residuals: Array, grad: Array
) -> Array | None:
    """Huber's covariance of an M-estimate, or None if this loss does not give that gradient."""
    z = (residuals / scale) ** 2
    _, slope, bend = loss(z)
    pull, curvature = slope * residuals, slope + 2 * bend * z
    # SciPy has scaled each row of the Jacobian by the root of its curvature. Undo that.
    scaled, jac = jac, jac / np.sqrt(np.maximum(curvature, _LEAST_CURVATURE))[:, None]
    if np.abs(jac).max() > _MOST_GROWTH * np.abs(scaled).max():
        return None
    # Past its bend Huber's curvature is zero, and what SciPy scaled by is its rounding error.
    doubt = _GRADIENT_WITHIN + (loss is _huber) * (z > 1) * slope
    if np.any(np.abs(pull @ jac - grad) > (doubt * np.abs(pull)) @ np.abs(jac)):
        return None
    count, fitted = jac.shape
    if (mean := curvature.mean()) <= 0:
        return np.full((fitted, fitted), np.inf)
    small_sample = 1 + fitted / count * curvature.var() / mean**2
    return _scaled_inverse_gram(jac, (small_sample / mean) ** 2 * (pull @ pull) / (count - fitted))


def _scaled_inverse_gram(jac: Array, variance: float) -> Array:
    """variance × (JᵀJ)⁻¹. Infinite if J is singular: a pseudo-inverse claims false precision."""
    if np.isfinite(jac).all() and (span := span_of(jac, ROUNDING_CUT)).full_rank:
        return variance * span.inverse_gram
    return np.full((jac.shape[1], jac.shape[1]), np.inf)
