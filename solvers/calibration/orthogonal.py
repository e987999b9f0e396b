"""Regression with errors in both variables.

Each function takes the ordinary fit, and returns the curves that minimise
Σ (Δx / sigma_x)² + (Δy / sigma)², with `directions` at unit noise.
"""

from dataclasses import replace

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.types import Array
from crimecheck.solvers.calibration.curves import Curves, Polynomial, linear_fit

# ODRPACK's steps and tolerances are relative, so what it varies is kept away from zero.
_OFFSET = 100.0
_POLISHING_STEPS = 3


def deming(curves: Curves, x: Array, ys: Array, sigma_x: Array) -> Curves:
    """The closed form for a line whose points all have the same two standard deviations."""
    form = curves.form
    assert isinstance(form, Polynomial)
    u, sigma_u, sigma_y = (x - form.centre) / form.half, sigma_x[0] / form.half, curves.sigma[0]
    du, dy = u - u.mean(axis=1, keepdims=True), ys - ys.mean(axis=1, keepdims=True)
    suu, syy, suy = (np.sum(products, axis=1) for products in (du * du, dy * dy, du * dy))
    # With sums of squares about the means, the slope is a root of a quadratic.
    gap = sigma_y**2 * suu - sigma_u**2 * syy
    root = np.hypot(gap, 2 * sigma_u * sigma_y * suy)
    # Two forms of one root of a quadratic; each avoids the other's cancellation.
    slope = np.where(
        gap > 0, 2 * sigma_y**2 * suy / (root + gap), (root - gap) / (2 * sigma_u**2 * suy)
    )
    residuals, spread = dy - slope[:, None] * du, np.hypot(sigma_y, slope * sigma_u)
    # The errors of the line come from the standards as the fit has adjusted them.
    adjusted = du + residuals * (slope * sigma_u**2 / spread**2)[:, None]
    level, tilt = spread / np.sqrt(x.shape[1]), spread / np.linalg.norm(adjusted, axis=1)
    return replace(
        curves,
        parameters=np.array([ys.mean(axis=1) - slope * u.mean(axis=1), slope]),
        directions=np.array([[level, 0 * level], [-u.mean(axis=1) * tilt, tilt]]),
        misfit=np.linalg.norm(residuals, axis=1) / spread / np.sqrt(curves.df),
    )


def orthogonal(curves: Curves, x: Array, ys: Array, sigma_x: Array) -> Curves:
    """Any curve and any errors, through ODRPACK. A fit that fails is NaN."""
    fits = [_one(curves.take([row]), x[row], ys[row], sigma_x) for row in range(len(ys))]
    parameters, directions, squares = (
        np.stack(parts, axis=-1) for parts in zip(*fits, strict=True)
    )
    misfit = np.sqrt(squares / curves.df)
    return replace(curves, parameters=parameters, directions=directions, misfit=misfit)


def _one(curve: Curves, x: Array, y: Array, sigma_x: Array) -> tuple[Array, Array, float]:
    """One fit's parameters, their directions at unit noise, and its sum of squares."""
    try:
        import odrpack
    except ImportError:
        raise CrimecheckError(
            "Errors in x need the package odrpack, for any curve but a line with equal errors. "
            "Install it with `pip install odrpack`; it is crimecheck's extra 'odr'."
        ) from None

    # Work in standard errors from the ordinary fit, and in calibrated ranges: no units are left.
    start, (low, high) = curve.parameters[:, 0], curve.range
    spread = np.hypot(curve.sigma, curve.slope(x) * sigma_x)
    unit = float(np.median(spread))
    axes = curve.directions[..., 0] * np.median(spread / curve.sigma)
    if not np.isfinite(axes).all():
        return start * np.nan, axes, np.nan

    def model(position: Array, moves: Array) -> Array:
        value = curve.form(low + (position - 1) * (high - low), start + (moves - _OFFSET) @ axes)
        return np.asarray((value - y.mean()) / unit)

    exact = sigma_x == 0
    found = odrpack.odr_fit(
        model,
        1 + (x - low) / (high - low),
        (y - y.mean()) / unit,
        np.full(len(start), _OFFSET),
        weight_x=np.where(exact, 1.0, ((high - low) / sigma_x) ** 2),
        weight_y=(unit / curve.sigma) ** 2,
        fix_x=exact,
        diff_scheme="central",
        maxit=500,
        ndigit=13,
        sstol=1e-15,
        partol=1e-12,
    )
    if not found.success or found.irank:
        return start * np.nan, axes * np.nan, np.nan
    parameters, shifts = start + (found.beta - _OFFSET) @ axes, found.delta * (high - low)
    # ODRPACK stops when the sum of squares does, at half the digits. Gauss-Newton finds the rest.
    for _ in range(_POLISHING_STEPS):
        moved = replace(curve, parameters=parameters[:, None])
        slope = moved.slope(x + shifts)
        spread = np.hypot(curve.sigma, slope * sigma_x)
        misses = (y - moved.value(x + shifts) + slope * shifts) / spread
        basis = (
            np.array([curve.form.change(x + shifts, parameters, axis) for axis in axes]) / spread
        )
        step, directions, squares = linear_fit(basis.T[None], misses[None])
        parameters = parameters + step[:, 0] @ axes
        shifts = slope * sigma_x**2 / spread * (misses - step[:, 0] @ basis)
    return parameters, directions[..., 0] @ axes, squares[0]
