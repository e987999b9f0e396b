"""A knob's range, from off to worst plausible, and the doses along it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.registry import Recipe, checked_range
from crimecheck.execution.study import Study

_DECADE = 10  # a range whose ends differ by this factor is walked in equal ratios
_SMALLEST_SCALE = 1e-6  # of the range, so that a dose at off has a scale too


@dataclass(frozen=True)
class Range:
    """A knob's doses, from `off` to `worst`. `whole` is for a knob that counts something."""

    off: float
    worst: float
    whole: bool = False

    def at(self, share: float) -> Any:
        """The dose that lies this share of the way from off to worst."""
        low, high = sorted((self.off, self.worst))
        if low > 0 and high >= _DECADE * low and 0 < share < 1:
            return self.nearest(self.off * (self.worst / self.off) ** share)
        return self.nearest(self.off + share * (self.worst - self.off))

    def nearest(self, dose: float) -> Any:
        """The nearest dose that the knob can take."""
        dose = float(sorted((self.off, dose, self.worst))[1])
        return round(dose) if self.whole else dose

    def progress(self, dose: Any) -> Any:
        """How far the dose is from off, whichever way the range runs."""
        return abs(dose - self.off)

    def scale(self, dose: float) -> float:
        """What a relative error of this dose is relative to."""
        size = self.progress(dose)
        if self.off * self.worst >= 0:  # in a range that crosses zero, a small value means nothing
            size = min(size, abs(dose))
        return float(max(size, _SMALLEST_SCALE * self.progress(self.worst)))


def ranges_of(
    recipe: Recipe, knobs: Iterable[str] | None = None, given: Mapping[str, Any] | None = None
) -> dict[str, Range]:
    """Of these knobs; by default, of each that has a range and that the caller has not set."""
    given = {knob: checked_range(knob, ends) for knob, ends in (given or {}).items()}
    known = recipe.ranges | given
    if knobs is None:
        knobs = given or [knob for knob in known if knob not in recipe.knobs]
    names = [knobs] if isinstance(knobs, str) else list(knobs)
    recipe.with_knobs(**dict.fromkeys(names))  # it refuses a knob that does not exist
    lacking = [knob for knob in names if knob not in known]
    if lacking or not names:
        knob = lacking[0] if lacking else "knob"
        raise CrimecheckError(
            f"{recipe.name} has no range{f' for {knob!r}' if names else ' left to search'}. Add "
            f"ranges={{{knob!r}: (off, worst plausible)}} to its @cc.register, or to this call."
        )

    def range_of(knob: str) -> Range:
        (off, worst), default = known[knob], recipe.defaults.get(knob)
        # (0, 1) is more likely a share than a switch.
        whole = all(isinstance(value, Integral) for value in (off, worst, default))
        return Range(off, worst, whole and (abs(worst - off) > 1 or isinstance(default, bool)))

    return {knob: range_of(knob) for knob in names}


def study_at(
    recipe: Recipe,
    knobs: Mapping[str, Any],
    seed: int,
    level: float = 0.95,
    timeout: float | None = None,
) -> Study:
    """The study at this setting of the knobs. An error in building it names the setting."""
    recipe = recipe.with_knobs(**knobs)
    try:
        return Study.of(recipe, seed, level, timeout)
    except CrimecheckError as error:
        raise CrimecheckError(f"At {settings_text(knobs)}: {error}") from error


def dose_text(value: Any, digits: int | None = None) -> str:
    """By default whole, if it was typed by hand, and otherwise to four digits."""
    if isinstance(value, Real) and not isinstance(value, Integral):
        typed = float(f"{value:.12g}") == value
        return f"{value:.{digits or (12 if typed else 4)}g}"
    return str(value) if np.ndim(value) == 0 else f"({np.size(value)} values)"


def distinct_texts(values: Iterable[Any]) -> list[str]:
    """With as many digits as it takes to tell them apart."""
    values = list(values)
    count = len({dose_text(value, 15) for value in values})
    for digits in range(4, 16):
        if len(set(texts := [dose_text(value, digits) for value in values])) >= count:
            break
    return texts


def settings_text(knobs: Mapping[str, Any]) -> str:
    """A setting of the knobs as people read it: "slow = 0.03, n = 30"."""
    return ", ".join(f"{knob} = {dose_text(value)}" for knob, value in knobs.items())
