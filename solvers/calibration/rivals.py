"""Other curves that fit a table of standards as well as the fitted one does."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from crimecheck.core.linear import ROUNDING_CUT, span_of
from crimecheck.core.types import Array
from crimecheck.solvers.calibration.curves import Curves
from crimecheck.solvers.calibration.fitting import Regression

Shape = Callable[[Array], Array]


# A rival counts if its χ² is at most this much more, as at the edge of one standard error,
_MOST_EXCESS = 1 + 1e-6
# and this much more again for each parameter that it saves, as Akaike would allow.
_WORTH_OF_A_PARAMETER = 2
# The rates that are tried for an exponential or a hyperbola, per calibrated range.
_RATES = np.geomspace(0.01, 30, 80)


@dataclass(frozen=True, eq=False)
class AlternativeCurve:
    """`excess` is its χ² less that of the fitted curve; `scale` is the noise that it leaves."""

    name: str
    shape: Shape
    scale: float
    excess: float


def find_rivals(regression: Regression, curve: Curves, y: Array) -> list[AlternativeCurve]:
    """The fitted curve, then each other whose χ² is at most 1 more (and 2 for each term saved)."""
    x, count = curve.standards, len(curve.parameters)
    sigma = regression.deviations(curve)
    residuals = (y - curve.value(x)) / sigma
    # Exact data still have rounding, and intervals that narrow would be tested against it.
    scale = max(float(curve.scale[0]), 1e-13 * float(np.abs(y / sigma).max()))
    rivals = [AlternativeCurve("the fitted curve", curve.value, scale, 0.0)]

    def add(name: str, shape: Shape, terms: int, noise: float | None = None) -> None:
        """`noise` is the sum of squares that gives its scatter, if not that of its residuals."""
        squares = float(np.sum(((y - shape(x)) / sigma) ** 2))
        excess = (squares - float(residuals @ residuals)) / scale**2
        if terms < len(x) and excess <= _MOST_EXCESS + _WORTH_OF_A_PARAMETER * max(
            count - terms, 0
        ):
            noise = np.sqrt((noise or squares) / (len(x) - terms))
            known = regression.absolute_sigma or not noise > 1e-3 * scale
            rivals.append(AlternativeCurve(name, shape, scale if known else float(noise), excess))

    levels = len(np.unique(x))
    for name, terms, bases in _families(curve):
        if terms <= levels:
            fits = [_fit(basis, x, y, sigma) for basis in bases]
            add(name, min(fits, key=lambda fit: np.sum(((y - fit(x)) / sigma) ** 2)), terms)
    if count < levels:
        bend = _bend(curve, sigma)
        best = float(residuals @ (bend(x) / sigma))
        for name, side in (("one way", 1), ("the other way", -1)):
            # `best` is the amount of bend that fits best, in the same units as `scale`.
            amount = best + side * np.hypot(best, scale)  # as far as Δχ² = 1
            left = float(residuals @ residuals) - best**2
            add(f"the fitted curve, bent {name}", _sum(curve.value, bend, amount), count + 1, left)
    return rivals


def _sum(first: Shape, second: Shape, amount: float) -> Shape:
    return lambda x: first(x) + amount * second(x)


def _fit(basis: Shape, x: Array, y: Array, sigma: Array) -> Shape:
    """The weighted least-squares combination of the columns that `basis` gives."""
    design = np.nan_to_num(basis(x) / sigma[:, None])
    coefficients = span_of(design, ROUNDING_CUT).solve(y / sigma)
    return lambda at: np.asarray(basis(at) @ coefficients)


def _position(curve: Curves, x: Array) -> Array:
    """From 0 to 1 across the standards."""
    low, high = curve.range
    return (x - low) / (high - low)


def _families(curve: Curves) -> Iterator[tuple[str, int, list[Shape]]]:
    """Each family's name, its number of parameters, and bases of which the best is taken."""
    count = len(curve.parameters)

    def polynomial(degree: int) -> Shape:
        return lambda x: np.polynomial.legendre.legvander(2 * _position(curve, x) - 1, degree)

    def one_term(term: Callable[[Array, float], Array], shape: float) -> Shape:
        return lambda x: np.column_stack([np.ones(len(x)), term(_position(curve, x), shape)])

    def spline(x: Array) -> Array:
        """Natural and cubic: straight beyond its outer knots."""
        u = _position(curve, x)[:, None]
        cubes = ((u - knots[:-1]).clip(0) ** 3 - (u - 1).clip(0) ** 3) / (1 - knots[:-1])
        return np.hstack([u**0, u, cubes[:, :-1] - cubes[:, -1:]])

    knots = np.quantile(_position(curve, np.unique(curve.standards)), np.linspace(0, 1, count + 2))
    for degree in (count, count + 1):
        yield f"a polynomial of degree {degree}", degree + 1, [polynomial(degree)]
    yield "a cubic spline", count + 2, [spline]
    yield (
        "an exponential",
        3,
        [one_term(lambda u, k: np.exp(k * u), k) for k in (*_RATES, *-_RATES)],
    )
    yield "a hyperbola", 3, [one_term(lambda u, k: u / (1 + k * u), k) for k in _RATES]


def _bend(curve: Curves, sigma: Array) -> Shape:
    """The next power of x, less all that the fit could absorb of it; of unit length in χ²."""

    def power(x: Array) -> Array:
        return np.asarray((2 * _position(curve, x) - 1) ** len(curve.parameters))

    x = curve.standards
    left = _sum(power, _fit(curve.tangents, x, power(x), sigma), -1.0)
    length = np.linalg.norm(left(x) / sigma)
    return lambda at: np.asarray(left(at) / length)
