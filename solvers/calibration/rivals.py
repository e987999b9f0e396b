"""Other curves that fit a table as well, and what each would do to the intervals.

An interval is exact only if the true curve has the fitted form. So each rival is taken as the truth
in turn: the standards and the reading are drawn from it, and the calibration is done again.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from crimecheck.core.errors import require_count
from crimecheck.core.result import Result
from crimecheck.core.seeds import Stream, stream
from crimecheck.core.types import Array
from crimecheck.solvers.calibration.curves import Curves
from crimecheck.solvers.calibration.fitting import Regression
from crimecheck.solvers.calibration.inverse import Inverse, Question
from crimecheck.solvers.calibration.predictions import predict, resolved

Shape = Callable[[Array], Array]

_VALUES_AT_ONCE = 2_000_000
_CLEARLY_BETTER = 12.0  # in χ², with the rival's own noise


@dataclass(frozen=True, eq=False)
class AlternativeCurve:
    """`excess` is its χ² less that of the fitted curve; `scale` is the noise that it leaves."""

    name: str
    shape: Shape
    scale: float
    excess: float


@dataclass(frozen=True, repr=False, eq=False)
class Coverage(Result):
    """`shares` has a row for each rival, the fitted curve first, and a column for each input."""

    rivals: list[AlternativeCurve]
    inputs: Array
    shares: Array
    replicates: int
    level: float

    @property
    def mcse(self) -> Array:
        return np.asarray(np.sqrt(self.shares * (1 - self.shares) / self.replicates))

    @property
    def worst(self) -> float:
        """The lowest coverage under any rival; NaN if there is none."""
        return float(np.nanmin(self.shares[1:])) if len(self.rivals) > 1 else np.nan

    @property
    def holds(self) -> bool:
        """Whether no rival doubles the share of misses."""
        return self.worst >= 1 - 2 * (1 - self.level)

    @property
    def sentence(self) -> str:
        if len(self.rivals) == 1:
            return "There are too few standards to try any other curve, so the form is untested."
        row, column = np.unravel_index(np.nanargmin(self.shares[1:]), self.shares[1:].shape)
        text = (
            f"If the true curve is another that fits this table as well, a {100 * self.level:g}% "
            f"interval covers at worst {self.worst:.1%} ± {self.mcse[row + 1, column]:.1%} "
            f"of the time ({self.rivals[row + 1].name}, at x = {self._label(column)})."
        )
        return text + (
            f" The table is fitted clearly better by {self.better}." if self.better else ""
        )

    @property
    def better(self) -> str | None:
        """The rival, if any, that shows the fitted form to be wrong."""
        best = min(self.rivals, key=lambda rival: rival.excess)
        clearly = best.excess * (self.rivals[0].scale / best.scale) ** 2 < -_CLEARLY_BETTER
        return best.name if clearly else None

    def _label(self, column: Any) -> str:
        return resolved(self.inputs[column], float(np.ptp(self.inputs)))

    def to_dict(self) -> dict[str, Any]:
        curves = [
            {"curve": rival.name, "excess_chi2": rival.excess, "coverage": share, "mcse": mcse}
            for rival, share, mcse in zip(self.rivals, self.shares, self.mcse, strict=True)
        ]
        head = {"worst": self.worst, "inputs": self.inputs, "replicates": self.replicates}
        return head | {"fitted_better_by": self.better, "curves": curves}

    def describe(self) -> list[Any]:
        import pandas as pd

        table = {
            "if the truth were": [rival.name for rival in self.rivals],
            "Δχ²": [f"{rival.excess:+.1f}" for rival in self.rivals],
        }
        for column, shares in enumerate(self.shares.T):
            table[f"x = {self._label(column)}"] = [f"{share:.1%}" for share in shares]
        note = (
            f"Each figure is from {self.replicates:,} simulated calibrations, and good to about "
            f"±{np.nanmax(self.mcse):.1%}. The first row is the inverse crime, and flatters."
        )
        return [self.sentence, pd.DataFrame(table), note]


def coverage(
    regression: Regression,
    curve: Curves,
    y: Array,
    inputs: Array,
    question: Question,
    replicates: int | None,
) -> Coverage:
    if replicates is None:
        one_by_one = regression.sigma_x is not None and not regression.is_deming
        replicates = int(np.clip(10**7 // len(y), 100, 300 if one_by_one else 2000))
    replicates = require_count("replicates", replicates, 10, 10**6)
    with np.errstate(all="ignore"):
        rivals = find_rivals(regression, curve, y)
        hits = [_hits(regression, curve, each, inputs, question, replicates) for each in rivals]
    return Coverage(rivals, inputs, np.array(hits) / replicates, replicates, question.level)


def _hits(
    regression: Regression,
    curve: Curves,
    rival: AlternativeCurve,
    inputs: Array,
    question: Question,
    replicates: int,
) -> Array:
    """For each input, the intervals that cover it. A failed calibration covers nothing."""
    x, truth, hits = curve.standards, rival.shape(inputs), np.zeros(len(inputs))
    nature = Inverse(replace(curve, misfit=np.array([rival.scale])), question)
    rng = stream(question.seed, Stream.NOISE)  # the same noise for every rival
    step = int(np.clip(_VALUES_AT_ONCE // len(x), 1, 2000))
    for first in range(0, replicates, step):
        count = min(step, replicates - first)
        ys = rival.shape(x) + rival.scale * curve.sigma * rng.standard_normal((count, len(x)))
        measured = None
        if regression.sigma_x is not None:
            measured = x + rival.scale * regression.sigma_x * rng.standard_normal(ys.shape)
        inverse, rows = Inverse(regression.fit(x, ys, measured)[0], question), np.arange(count)
        noise = rng.standard_normal((count, 1)) * np.sqrt(nature.reading_variance(inputs))
        for column, readings in enumerate((truth + noise).T):
            at = np.full(count, inputs[column])
            if question.interval == "wald":
                found = predict(inverse, readings)
                hits[column] += np.sum((found.lower <= at) & (at <= found.upper))
            else:  # the inversion interval, which Monte Carlo approaches
                miss = np.abs(readings - inverse.curves.value(at, rows))
                hits[column] += np.sum(miss <= inverse.critical * inverse.spread(at, rows))
    return np.where(np.isfinite(truth), hits, np.nan)


def find_rivals(regression: Regression, curve: Curves, y: Array) -> list[AlternativeCurve]:
    """The fitted curve, then each other whose χ² is at most 1 more (and 2 for each term saved)."""
    x, count = curve.standards, len(curve.parameters)
    sigma = curve.sigma
    if regression.sigma_x is not None:
        sigma = np.hypot(sigma, curve.slope(x) * regression.sigma_x)
    residuals = (y - curve.value(x)) / sigma
    # Exact data still have rounding, and intervals that narrow would be tested against it.
    scale = max(float(curve.scale[0]), 1e-13 * float(np.abs(y / sigma).max()))
    rivals = [AlternativeCurve("the fitted curve", curve.value, scale, 0.0)]

    def add(name: str, shape: Shape, terms: int, noise: float | None = None) -> None:
        squares = float(np.sum(((y - shape(x)) / sigma) ** 2))
        excess = (squares - float(residuals @ residuals)) / scale**2
        if terms < len(x) and excess <= 1 + 1e-6 + 2 * max(count - terms, 0):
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
            amount = best + side * np.hypot(best, scale)  # as far as Δχ² = 1
            left = float(residuals @ residuals) - best**2
            add(f"the fitted curve, bent {name}", _sum(curve.value, bend, amount), count + 1, left)
    return rivals


def _sum(first: Shape, second: Shape, amount: float) -> Shape:
    return lambda x: first(x) + amount * second(x)


def _fit(basis: Shape, x: Array, y: Array, sigma: Array) -> Shape:
    design = basis(x) / sigma[:, None]
    size = np.linalg.norm(design, axis=0)
    size[size == 0] = 1.0
    coefficients = np.linalg.lstsq(design / size, y / sigma)[0] / size
    return lambda at: np.asarray(basis(at) @ coefficients)


def _position(curve: Curves, x: Array) -> Array:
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
    rates = np.geomspace(0.01, 30, 80)
    for degree in (count, count + 1):
        yield f"a polynomial of degree {degree}", degree + 1, [polynomial(degree)]
    yield "a cubic spline", count + 2, [spline]
    yield "an exponential", 3, [one_term(lambda u, k: np.exp(k * u), k) for k in (*rates, *-rates)]
    yield "a hyperbola", 3, [one_term(lambda u, k: u / (1 + k * u), k) for k in rates]


def _bend(curve: Curves, sigma: Array) -> Shape:
    """The next power of x, less all that the fit could absorb of it; of unit length in χ²."""
    parameters, directions = curve.parameters[:, 0], curve.directions[..., 0]

    def power(x: Array) -> Array:
        return np.asarray((2 * _position(curve, x) - 1) ** len(parameters))

    def slopes(x: Array) -> Array:
        return np.column_stack([curve.form.change(x, parameters, each) for each in directions])

    x = curve.standards
    left = _sum(power, _fit(slopes, x, power(x), sigma), -1.0)
    length = np.linalg.norm(left(x) / sigma)
    return lambda at: np.asarray(left(at) / length)
