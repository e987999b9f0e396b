"""The effects by name: what a dose of each means, and how large a dose is plausible."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeAlias

from crimecheck.core.errors import CrimecheckError, suggest

# Effect -> dose. That of `wander` may be a dict by parameter.
Doses: TypeAlias = Mapping[str, Any]


@dataclass(frozen=True)
class Effect:
    """One kind of departure from the model.

    phrase: a dose in words, with {} for its size.
    worst: the largest dose that a stress test tries. Anyone would know of a larger one.
    most: the formula holds only for doses smaller than this.
    signed: whether a negative dose means something else than a positive one.
    power: the data change as this power of a small dose.
    """

    phrase: str
    worst: float
    most: float = math.inf
    signed: bool = True
    power: int = 1
    on_noise: bool = False
    in_percent: bool = True

    def size_text(self, dose: float, digits: int = 2) -> str:
        """The dose in its unit, such as "0.42%"."""
        shown = float(f"{100 * dose if self.in_percent else dose:.{digits}g}")
        return f"{shown:g}{'%' if self.in_percent else ''}".replace("-", "−")


EFFECTS = {
    "offset": Effect("an offset of {} of the signal's range", 0.5),
    "slope": Effect("a baseline that tilts by {} of the signal's range", 0.5),
    "gain": Effect("a gain error of {}", 0.5),
    "drift": Effect("a gain that drifts by {} each way", 0.5),
    "shift": Effect("a shift of {} of the axis", 0.1),
    "stretch": Effect("an axis that is stretched by {}", 0.2),
    "blur": Effect("a blur over {} of the axis", 0.1, signed=False, power=2),
    "saturation": Effect("a saturation of {} at full scale", 0.5),
    "ripple": Effect("a ripple of {} in the gain", 0.5),
    "wander": Effect("a parameter that wanders by {} each way", 0.2),
    "smooth": Effect("a smooth random error of {} of the signal's range", 0.5, signed=False),
    "correlation": Effect(
        "a correlation of {} between neighbouring errors",
        0.9,
        most=1.0,
        on_noise=True,
        in_percent=False,
    ),
    "tails": Effect(
        "noise with an excess kurtosis of {}", 10.0, signed=False, on_noise=True, in_percent=False
    ),
    "outliers": Effect("outliers at {} of the points", 0.1, most=1.0, signed=False, on_noise=True),
    "uneven": Effect("noise that follows the signal by {} each way", 0.95, most=1.0, on_noise=True),
}
SIGNAL_EFFECTS = tuple(name for name, effect in EFFECTS.items() if not effect.on_noise)
NOISE_EFFECTS = tuple(name for name, effect in EFFECTS.items() if effect.on_noise)


def require_effects(names: Iterable[str], among: Iterable[str] = EFFECTS) -> None:
    """Refuse a name that is not one of these effects, and say where it belongs if anywhere."""
    among = list(among)
    for name in names:
        if name in EFFECTS and name not in among:
            call = "cc.distort_noise" if EFFECTS[name].on_noise else "cc.distort"
            raise CrimecheckError(f"{name!r} is an effect for {call}.")
        if name not in among:
            raise CrimecheckError(f"There is no effect called {name!r}. {suggest(name, among)}")


def checked_doses(doses: Doses, among: Iterable[str] = EFFECTS) -> dict[str, Any]:
    """The doses that are not zero, as floats."""
    require_effects(doses, among)
    checked: dict[str, Any] = {}
    for name, dose in doses.items():
        if name == "wander" and isinstance(dose, Mapping):
            sizes = {parameter: _checked_dose(name, size) for parameter, size in dose.items()}
            checked[name] = {parameter: size for parameter, size in sizes.items() if size}
        else:
            checked[name] = _checked_dose(name, dose)
    return {name: dose for name, dose in checked.items() if dose}


def _checked_dose(name: str, dose: object) -> float:
    effect = EFFECTS[name]
    size = float(dose) if isinstance(dose, Real) and not isinstance(dose, bool) else math.nan
    # At a saturation of −1 the signal's peak would be infinite.
    too_low = size <= -1 if name == "saturation" else size < 0 and not effect.signed
    if too_low or not abs(size) < effect.most:
        sign = "" if effect.signed else ", 0 or more"
        bound = f", smaller than {effect.most:g}" if effect.most < math.inf else ""
        bound = ", above −1" if name == "saturation" else bound
        raise CrimecheckError(
            f"The dose of {name} must be a finite number{sign}{bound} (0.01 is 1%); got {dose!r}."
        )
    return size
