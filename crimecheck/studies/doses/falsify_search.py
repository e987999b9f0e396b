"""The search behind `cc.falsify`. A mix is a tuple of steps, one for each knob; 0 is off."""

import contextlib
import itertools
import random
from collections.abc import Iterator
from typing import Any, TypeAlias

import hypothesis
import pandas as pd
from hypothesis import strategies as st

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.seeds import preserved_globals
from crimecheck.studies.allowance import BudgetSpent
from crimecheck.studies.doses.point import FIRST_FITS, DosePoint, SearchSetup
from crimecheck.studies.ranges import Range

Mix: TypeAlias = tuple[int, ...]

# Doses rise in equal ratios, since a solver may break at a thousandth of a range.
_TOP, _STEPS_TO_DOUBLE = 48, 4
# The most fits for one mix: while exploring, while shaving off the last steps, and to confirm.
_SEARCH_FITS, _LAST_FITS, _CONFIRM_FITS = 4 * FIRST_FITS, 16 * FIRST_FITS, 64 * FIRST_FITS
# Doses are rounded by up to this share, so that the test to paste has short numbers.
_ROUNDING = 0.01


def _share(step: int) -> float:
    """The share of a knob's range that this step stands for."""
    return float(2 ** ((step - _TOP) / _STEPS_TO_DOUBLE)) if step else 0.0


def _size(mix: Mix) -> float:
    return sum(map(_share, mix))


def _moved(mix: Mix, index: int, step: int) -> Mix:
    return (*mix[:index], step, *mix[index + 1 :])


class Mixes:
    """Every mix is tried on the same noise, so that its verdict is a plain function of it."""

    def __init__(self, setup: SearchSetup, ranges: dict[str, Range]) -> None:
        self.setup, self.ranges = setup, ranges
        self.points: dict[tuple[Any, ...], DosePoint] = {}
        self._mixes: dict[tuple[Any, ...], Mix] = {}

    def shares(self, mix: Mix) -> dict[str, float]:
        return dict(zip(self.ranges, map(_share, mix), strict=True))

    def knobs(self, mix: Mix) -> dict[str, Any]:
        """The doses of a mix, each with as few digits as will do."""

        def short(knob_range: Range, share: float) -> Any:
            dose = knob_range.at(share)
            for digits in range(3, 17) if 0 < share < 1 else ():
                if abs(
                    (rounded := float(f"{dose:.{digits}g}")) - dose
                ) < _ROUNDING * knob_range.scale(dose):
                    return knob_range.nearest(rounded)
            return dose

        return {knob: short(self.ranges[knob], share) for knob, share in self.shares(mix).items()}

    def breaks(self, mix: Mix, fits: int = _SEARCH_FITS) -> bool:
        """Whether up to `fits` fits show plainly that this mix breaks the solver."""
        knobs = self.knobs(mix)
        key = tuple(knobs.values())
        point = self.points.get(key) or DosePoint(self.setup, knobs, 0)
        point.settle(fits)
        self.points[key], self._mixes[key] = point, min(self._mixes.get(key, mix), mix, key=_size)
        return point.broken

    def _broken(self) -> list[Mix]:
        """The mixes that are known to break it, the smallest first."""
        broken = (self._mixes[key] for key, point in self.points.items() if point.broken)
        return sorted(broken, key=_size)

    def search(self, max_examples: int) -> None:
        """Explore, then shrink: each knob alone, trades between knobs, and the last steps."""
        off = (0,) * len(self.ranges)
        if self.breaks(off):
            next(iter(self.points.values())).require_a_success()
            return
        self.breaks((_TOP,) * len(off))
        self._explore(max_examples)
        for index in range(len(off)):  # Hypothesis shrinks towards the last knob, whatever it costs
            self._lower(_moved(off, index, _TOP), index)
        while (broken := self._broken()) and any(map(self.breaks, self._trades(broken[0]))):
            if self._broken()[0] == broken[0]:
                break
        # Near its limit a mix needs more fits than a search can give to each.
        for point in self.points.values():
            if not self._broken():
                point.settle(_CONFIRM_FITS)
        if self._broken():
            for index in range(len(off)):
                self._shave(index)

    def _shave(self, index: int) -> None:
        """Lower one knob of the smallest mix, a step at a time, for as long as it still breaks."""
        mix = self._broken()[0]
        while mix[index]:
            mix = _moved(mix, index, mix[index] - 1)
            if not self.breaks(mix, _LAST_FITS):
                return

    def _explore(self, max_examples: int) -> None:
        """Let Hypothesis draw mixes, and shrink one that breaks."""
        stopped: list[Exception] = []

        def breaks(mix: Mix) -> bool:
            try:
                return not stopped and self.breaks(mix)
            except (BudgetSpent, CrimecheckError) as error:
                # Hypothesis would try to shrink these too.
                stopped.append(error)
                return False

        step = st.integers(0, _TOP + 3 * _STEPS_TO_DOUBLE).map(_spread)
        settings = hypothesis.settings(
            max_examples=max_examples,
            database=None,
            deadline=None,
            derandomize=False,
            phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
            verbosity=hypothesis.Verbosity.quiet,
        )
        quiet = contextlib.suppress(hypothesis.errors.NoSuchExample, hypothesis.errors.Flaky)
        with preserved_globals(), quiet:
            space = st.tuples(*[step] * len(self.ranges))
            hypothesis.find(space, breaks, settings=settings, random=random.Random(self.setup.seed))
        if stopped:
            raise stopped[0]

    def _lower(self, mix: Mix, index: int) -> None:
        """Bisect one knob, among the doses that would make the smallest mix so far."""
        least = min(map(_size, self._broken()), default=float("inf"))
        steps = [s for s in range(mix[index] + 1) if _size(_moved(mix, index, s)) < least]
        if steps and self.breaks(_moved(mix, index, steps[-1])):
            sound, broken = -1, steps[-1]
            while broken - sound > 1:
                middle = (sound + broken) // 2
                if self.breaks(_moved(mix, index, middle)):
                    broken = middle
                else:
                    sound = middle

    def _trades(self, mix: Mix) -> Iterator[Mix]:
        """Smaller mixes: less of one knob, and perhaps a little more of another."""
        on = [index for index, step in enumerate(mix) if step]
        for index in on:
            yield from (_moved(mix, index, step) for step in (0, mix[index] - 1))
        for (less, more), by in itertools.product(itertools.permutations(on, 2), (4, 2, 1)):
            traded = _moved(mix, less, max(mix[less] - by, 0))
            for gain in range(min(by + 1, _TOP - mix[more]), 0, -1):
                if _size(candidate := _moved(traded, more, mix[more] + gain)) < _size(mix):
                    yield candidate
                    break

    def confirm(self) -> tuple[Mix, DosePoint] | None:
        """The smallest mix that also breaks on fresh seeds, by plain Monte Carlo."""
        for series, mix in enumerate(self._broken(), start=1):
            point = DosePoint(self.setup, self.knobs(mix), series, reduce=False)
            point.settle(_CONFIRM_FITS)
            if point.broken:
                return mix, point
        return None

    def table(self) -> pd.DataFrame:
        rows = [
            {f"dose_{knob}": share for knob, share in self.shares(self._mixes[key]).items()}
            | {"verdict": "broken" if point.broken else "sound" if point.sound else "unclear"}
            for key, point in self.points.items()
        ]
        return pd.DataFrame(rows, columns=[*(f"dose_{knob}" for knob in self.ranges), "verdict"])


def _spread(draw: int) -> int:
    """Keeps the order, and draws each step of the top three doublings twice as often."""
    knee = _TOP - 3 * _STEPS_TO_DOUBLE
    return draw if draw <= knee else knee + (draw - knee + 1) // 2
