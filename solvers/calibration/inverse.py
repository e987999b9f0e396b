"""Running curves backwards: estimates, and inversion and Wald intervals."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError, require_between, require_count, suggest
from crimecheck.core.estimate import critical_value
from crimecheck.core.types import Array
from crimecheck.solvers.calibration.curves import Curves, Polynomial
from crimecheck.solvers.calibration.roots import Profile, RowFunction

INTERVALS = ("inversion", "wald", "monte-carlo")


@dataclass(frozen=True, kw_only=True)
class Question:
    """What is asked of a reading.

    level: the confidence level.
    interval: "inversion", "wald" or "monte-carlo".
    repeats: each reading is the mean of so many.
    mean_response: the reading is a level to be reached, and has no noise of its own.
    reading_sigma: the standard deviation of one reading, if not that of the standards.
    calibration_error: whether the interval includes the uncertainty of the curve.
    within: (low, high), limits that the input is known to keep to.
    df: degrees of freedom, in place of the calibration's.
    draws, seed: for Monte Carlo.
    """

    level: float = 0.95
    interval: str = "inversion"
    repeats: int = 1
    mean_response: bool = False
    reading_sigma: float | None = None
    calibration_error: bool = True
    within: tuple[float, float] | None = None
    df: float | None = None
    draws: int = 20_000
    seed: int = 0

    def __post_init__(self) -> None:
        require_between("level", self.level, 0, 1)
        require_count("repeats", self.repeats)
        require_count("draws", self.draws, 100, 10**8)
        require_count("seed", self.seed, 0)
        if self.interval not in INTERVALS:
            raise CrimecheckError(
                f"No interval {self.interval!r}. {suggest(self.interval, INTERVALS)}"
            )
        if self.reading_sigma is not None:
            require_between("reading_sigma", self.reading_sigma, 0, or_low=True)
        if self.df is not None and self.df != np.inf:
            require_between("df", self.df, 0)
        if self.mean_response and (self.reading_sigma or not self.calibration_error):
            raise CrimecheckError(
                "A mean response has no noise, so its interval is the calibration's error alone."
            )
        if self.within is not None:
            object.__setattr__(self, "within", checked_limits(self.within))

    @classmethod
    def of(cls, options: dict[str, Any]) -> "Question":
        """From a user's keyword arguments."""
        known = cls.__dataclass_fields__
        if unknown := [name for name in options if name not in known]:
            raise CrimecheckError(f"No option {unknown[0]!r}. {suggest(unknown[0], known)}")
        return cls(**options)


def checked_limits(within: Any) -> tuple[float, float]:
    """(low, high) as floats. Either may be infinite."""
    try:
        low, high = map(float, within)
    except (TypeError, ValueError):
        low = high = np.nan
    if not low < high:
        raise CrimecheckError(f"within must be two numbers, the lower first; got {within!r:.80}.")
    return low, high


class Inverse:
    """Answers a question for any number of readings of one curve, or one reading of each curve."""

    def __init__(self, curves: Curves, question: Question) -> None:
        self.curves, self.question = curves, question
        self.df = curves.df if question.df is None else question.df
        self.critical = float(critical_value(question.level, self.df))
        low, high = question.within or (-np.inf, np.inf)
        self.nodes = np.unique(curves.nodes.clip(low, high))
        # Roots here come first: the calibrated range, as far as the input can lie in it.
        self.core = max(curves.range[0], low), min(curves.range[1], high)
        if self.core[0] >= self.core[1]:
            self.core = self.nodes[0], self.nodes[-1]

    def _profile(self, function: RowFunction) -> Profile:
        centre = np.clip(np.median(self.curves.standards), *self.core)
        return Profile(function, len(self.curves), self.nodes, float(centre))

    @cached_property
    def profile(self) -> Profile:
        """The curves, cut into monotonic cells. The last one made is kept with them."""
        kept = self.curves.profiles
        if self.question.within not in kept:
            kept.clear()
            kept[self.question.within] = self._profile(self.curves.value)
        return kept[self.question.within]

    @cached_property
    def reach(self) -> tuple[Array, Array]:
        """A curve is extrapolated only as far as it goes without turning."""
        return self.profile.reach(*self.core)

    def reading_variance(self, x: Array, rows: Any = None) -> Any:
        """Of a reading (a mean of `repeats`), were x the input."""
        question = self.question
        if question.mean_response:
            return 0.0
        if question.reading_sigma is not None:
            return question.reading_sigma**2 / question.repeats
        return self.curves.noise_variance(x, rows) / question.repeats

    def spread(self, x: Array, rows: Any = None) -> Array:
        """The standard deviation of reading − fit(x), were x the input."""
        of_curve = self.curves.variance(x, rows) if self.question.calibration_error else 0 * x
        return np.asarray(np.sqrt(of_curve + self.reading_variance(x, rows)))

    def standard_error(self, x: Array, rows: Any = None) -> Array:
        """Of an estimate x, by the delta method."""
        return np.asarray(self.spread(x, rows) / np.abs(self.curves.slope(x, rows)))

    def roots(self, y: Array) -> tuple[Array, Array]:
        """Each root's reading, and the root. Only a reading with none in range is extrapolated."""
        which, root = self.profile.crossings(y, self.reach)
        inside = lies_within(root, self.core)
        keep = inside | (np.bincount(which[inside], minlength=len(y)) == 0)[which]
        return which[keep], root[keep]

    @cached_property
    def _band(self) -> list[Profile]:
        """The lower and the upper edge of the band in which readings are expected."""

        def edge(width: float) -> RowFunction:
            return lambda x, rows: self.curves.value(x, rows) + width * self.spread(x, rows)

        return [self._profile(edge(width)) for width in (-self.critical, self.critical)]

    def pieces(self, y: Array, roots: tuple[Array, Array]) -> tuple[Array, Array, Array]:
        """The sets where |y − fit(x)| ≤ t · spread(x): each piece's reading, and its two ends.

        Far from its standards a curve means nothing, and its band takes in any reading. So a piece
        counts if it touches the calibrated range or reaches a root. A line keeps all of its own.
        """
        below, above = self._band
        found = [below.crossings(y), above.crossings(y)]
        # A reading that is still inside the band where the search stops has a piece that ends
        # there.
        for end, infinity in ((0, -np.inf), (-1, np.inf)):
            which = np.flatnonzero((below.y[:, end] > y) != (above.y[:, end] > y))
            at = np.broadcast_to(above.x[:, end], y.shape)[which]
            found.append((which, np.where(at == self.curves.nodes[end], infinity, at)))
        which, ends = (np.concatenate(parts) for parts in zip(*found, strict=True))
        # In order along x, a reading's ends alternate: into the band, and out of it.
        order = np.lexsort((ends, which))
        which, lower, upper = which[order[::2]], ends[order[::2]], ends[order[1::2]]
        if isinstance(self.curves.form, Polynomial) and self.curves.form.degree == 1:
            return which, lower, upper
        low, high = np.full(len(y), self.core[0]), np.full(len(y), self.core[1])
        np.minimum.at(low, *roots)
        np.maximum.at(high, *roots)
        slack = _slack(self.core)
        keep = (upper >= low[which] - slack) & (lower <= high[which] + slack)
        return which[keep], lower[keep], upper[keep]


def lies_within(x: Array, limits: tuple[float, float]) -> Array:
    """To rounding."""
    return (x >= limits[0] - _slack(limits)) & (x <= limits[1] + _slack(limits))


def _slack(limits: tuple[float, float]) -> float:
    """How far a root on a limit may fall outside it: the search's tolerance, and rounding."""
    return 1e-10 * (limits[1] - limits[0]) + 1e-15 * max(map(abs, limits))
