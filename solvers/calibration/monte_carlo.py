"""Monte Carlo inversion: draw a reading and a curve, solve, and repeat."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from crimecheck.core.result import Result
from crimecheck.core.seeds import Stream, stream
from crimecheck.core.types import Array
from crimecheck.solvers.calibration.curves import Polynomial
from crimecheck.solvers.calibration.inverse import Inverse, lies_within
from crimecheck.solvers.calibration.roots import bisect, secant

if TYPE_CHECKING:
    import pandas as pd

Sampler = Callable[[np.random.Generator, int], Array]

_CHUNK = 8192  # stays in the processor's cache
# The pivot is tabulated to six standard errors; rarer draws are looked up one by one.
_CELLS_PER_UNIT = 128
_PIVOTS = np.arange(-6 * _CELLS_PER_UNIT, 6 * _CELLS_PER_UNIT + 1) / _CELLS_PER_UNIT
# In standard errors from the estimate: steps of 0.01 near it, and on to "infinity".
_SIDE = np.concatenate([2 * np.sinh(np.arange(1, 800) / 200), np.geomspace(55, 1e9, 200)])
_PATH = np.concatenate([-_SIDE[::-1], [0], _SIDE])
# A root that the secant method lost is sought in these steps, also in standard errors.
_MARCH = np.concatenate([np.linspace(0, 8, 17), np.geomspace(9, 1e9, 40)])
_PRECISION = 1e-4  # of a drawn root, in standard errors


@dataclass(frozen=True, repr=False, eq=False)
class Simulation(Result):
    """The inputs that could have given a reading.

    A draw that has no root on the estimate's stretch of the curve has failed. It is held as −inf or
    +inf, by the side on which it fell, so it widens the interval and is never dropped from it.
    """

    draws: Array
    level: float
    calibrated: tuple[float, float]

    @property
    def interval(self) -> tuple[float, float]:
        """Equal-tailed, by ranks alone, so that an infinite draw does no harm."""
        last = len(self.draws) - 1
        rank = min(max(round((1 - self.level) / 2 * (last + 2)) - 1, 0), last // 2)
        ordered = np.sort(self.draws)
        return float(ordered[rank]), float(ordered[last - rank])

    @property
    def failed(self) -> int:
        return int(np.isinf(self.draws).sum())

    @property
    def outside(self) -> int:
        """Draws beyond the calibrated range, the failed ones among them."""
        return int(np.sum(~lies_within(self.draws, self.calibrated)))

    @property
    def mean(self) -> float:
        """Of the draws that did not fail; so is `skew`."""
        return float(self.draws[np.isfinite(self.draws)].mean())

    @property
    def skew(self) -> float:
        deviations = self.draws[np.isfinite(self.draws)] - self.mean
        size = np.sqrt(np.mean(deviations**2))
        return float(np.mean((deviations / size) ** 3)) if size else 0.0

    def to_dict(self) -> dict[str, Any]:
        lower, upper = self.interval
        counts = {"draws": len(self.draws), "outside": self.outside, "failed": self.failed}
        return {"mean": self.mean, "lower": lower, "upper": upper, "skew": self.skew, **counts}

    @property
    def sentence(self) -> str:
        lower, upper = self.interval
        failed = f" {self.failed:,} found no root, and widen that." if self.failed else ""
        return (
            f"Of {len(self.draws):,} drawn inputs, {100 * self.level:g}% lie between {lower:.7g} "
            f"and {upper:.7g}.{failed}"
        )

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame([self.to_dict()])

    def describe(self) -> list[Any]:
        return [self.sentence, self.to_frame()]


def simulate(inverse: Inverse, reading: float, estimate: float, row: int = 0) -> Simulation:
    """Draws for the reading of one curve, on the stretch where its estimate lies."""
    question, curves, profile = inverse.question, inverse.curves, inverse.profile
    ends = np.concatenate([profile.x[row, [0, -1]], profile.x[row, profile.turns[row]]])
    stretch = ends[ends <= estimate].max(), ends[ends >= estimate].min()
    if len(curves) > 1:
        inverse = Inverse(curves.take([row]), question)
    se = float(inverse.standard_error(np.array([estimate]))[0])
    draws = np.full(question.draws, estimate)
    if se > 0:
        linear = isinstance(curves.form, Polynomial) or not question.calibration_error
        draw = (_by_pivot if linear else _by_curve)(inverse, reading, estimate, se, stretch)
        rng = stream(question.seed, Stream.ANALYSIS)
        for first in range(0, question.draws, _CHUNK):
            draws[first : first + _CHUNK] = draw(rng, min(_CHUNK, question.draws - first))
    return Simulation(draws, question.level, curves.range)


def _by_pivot(
    inverse: Inverse, reading: float, estimate: float, se: float, stretch: tuple[float, float]
) -> Sampler:
    """For curves that are linear in what is drawn, one number stands for the reading and the curve.

    A draw's root lies below x when its curve has passed its reading there, and the chance of that
    is Student's at (fit(x) − reading) / spread(x). So this pivot is tabulated once, and inverted.
    """
    x = (estimate + se * _PATH).clip(*stretch)
    pivot = (inverse.curves.value(x) - reading) / inverse.spread(x)
    middle = len(x) // 2
    pivot *= np.sign(inverse.curves.slope(x[[middle]]))
    pivot[middle] = 0.0
    # Going outwards, the first crossing counts.
    pivot[middle:] = np.fmax.accumulate(pivot[middle:])
    pivot[middle::-1] = np.fmin.accumulate(pivot[middle::-1])
    # Equal steps need no search. Cells that bend, and the two at the ends, are left NaN.
    table = np.interp(_PIVOTS, pivot, x, left=np.nan, right=np.nan)
    rises = np.append(np.diff(table), np.nan)
    rises[~(np.abs(np.diff(rises, prepend=np.nan)) < _PRECISION * se)] = np.nan
    known = inverse.question.reading_sigma is not None and not inverse.question.calibration_error

    def draw(rng: np.random.Generator, count: int) -> Array:
        drawn = rng.standard_normal(count) if known else _student(rng, inverse.df, count)
        position = ((drawn - _PIVOTS[0]) * _CELLS_PER_UNIT).clip(0, len(table) - 1)
        cell = position.astype(np.intp)
        root: Array = table.take(cell) + (position - cell) * rises.take(cell)
        rest = np.flatnonzero(np.isnan(root))
        root[rest] = np.interp(drawn[rest], pivot, x, left=-np.inf, right=np.inf)
        return root

    return draw


def _student(rng: np.random.Generator, df: float, count: int) -> Array:
    """By the polar method, which is several times as fast as NumPy's own."""
    if np.isinf(df):
        return rng.standard_normal(count)
    radius = np.sqrt(df * np.expm1(rng.standard_exponential(count) * (2 / df)))
    return np.asarray(radius * np.cos(rng.random(count, dtype=np.float32) * np.float32(np.pi)))


def _by_curve(
    inverse: Inverse, reading: float, estimate: float, se: float, stretch: tuple[float, float]
) -> Sampler:
    """Draw the parameters themselves. Uneven noise is taken at the estimate."""
    curve, at = inverse.curves, np.array([estimate])
    slope, noise = curve.slope(at)[0], np.sqrt(inverse.reading_variance(at))

    def draw(rng: np.random.Generator, count: int) -> Array:
        # The noise was estimated, so its size is drawn too: this gives Student's tails.
        size = (
            1.0 if np.isinf(inverse.df) else np.sqrt(inverse.df / rng.chisquare(inverse.df, count))
        )
        errors = noise * rng.standard_normal(count)
        target = reading + (errors * size if inverse.question.reading_sigma is None else errors)
        moves = curve.directions[..., 0].T @ rng.standard_normal((len(curve.parameters), count))
        problem = _Draws(curve.form, curve.parameters + moves * size, target)
        return problem.solve(estimate, slope, se, stretch)

    return draw


@dataclass(frozen=True)
class _Draws:
    """Drawn curves, a column of `parameters` each, and the drawn reading that each must give."""

    form: Any
    parameters: Array
    target: Array

    def residual(self, x: Array) -> Array:
        extra = (1,) * (x.ndim - 1)
        value = self.form(x, self.parameters.reshape(self.parameters.shape + extra))
        return np.asarray(value - self.target.reshape(-1, *extra))

    def take(self, rows: Array) -> "_Draws":
        return _Draws(self.form, self.parameters[:, rows], self.target[rows])

    def solve(self, start: float, slope: float, se: float, stretch: tuple[float, float]) -> Array:
        """By secants from the estimate, and by `march` where those leave the stretch."""
        x0 = np.full(len(self.target), start)
        r0 = self.residual(x0)
        x1 = x0 - r0 / slope
        tolerance = _PRECISION * se + 1e-15 * abs(start)  # the error left is far smaller
        second = x1, self.residual(x1)
        root = secant(self.residual, (x0, r0), second, tolerance, 100 * tolerance * abs(slope))
        sound = (stretch[0] <= root) & (root <= stretch[1]) & ((root > start) == (x1 > start))
        if (lost := np.flatnonzero(~sound)).size:
            end = np.where(r0[lost] / slope < 0, stretch[1], stretch[0])
            root[lost] = self.take(lost).march(start, end, se, r0[lost] > 0)
        return root

    def march(self, start: float, end: Array, se: float, above: Array) -> Array:
        """Walk from `start` to `end` in growing steps, and close in on the first crossing."""
        way = np.where(end > start, 1.0, -1.0)
        steps = se * _MARCH
        path = start + way[:, None] * np.minimum(steps, np.abs(end - start)[:, None])
        residuals = self.residual(path)
        crossed = ((residuals > 0) != above[:, None]) & np.isfinite(residuals)
        root: Array = way * np.inf
        if (rows := np.flatnonzero(crossed.any(axis=1))).size:
            step, found = crossed[rows].argmax(axis=1).clip(1), self.take(rows)
            root[rows] = bisect(
                lambda x: (found.residual(x) > 0) == above[rows],
                path[rows, step - 1],
                path[rows, step],
            )
        return root
