"""Fits of the measured data with extra physics, and which of them explain the residuals best."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from crimecheck.core.layout import Layout
from crimecheck.core.residuals import lag_correlation
from crimecheck.core.types import Array, Parameters

# That noise alone makes one fit beat another. A dozen effects are tried on each data set.
_FALSE_ALARM = 1e-3
# The cosines that stand for slow wander. A fit absorbs the first two.
_SLOW_COSINES = slice(2, 12)
# However correlated they are, residuals count as this many independent ones.
_FEWEST_INDEPENDENT = 3


@dataclass(frozen=True, eq=False)
class ExtendedFit:
    """A fit of the measured data. `curve` is flat, and `residuals` are weighted.

    local_cost: the squared residuals, each counted by its leverage on the model's parameters.
    """

    values: Parameters
    doses: dict[str, float]
    curve: Array
    residuals: Array
    local_cost: float

    @property
    def cost(self) -> float:
        return float(self.residuals @ self.residuals)

    @property
    def correlation(self) -> float:
        return float(np.clip(lag_correlation(self.residuals), 0, 1))

    def beats(self, other: "ExtendedFit") -> bool:
        """By an F test that counts correlated residuals as fewer independent ones."""
        count, doses = self.residuals.size, max(len(self.doses), 1)
        free = count - Layout.of(self.values).size - doses
        rho = min(self.correlation * (3 - 2 * free / count), 1.0)  # a fit absorbs some correlation
        # Slow wander under white noise hardly shows between neighbours, but does at low frequency.
        slow = np.mean(scipy.fft.dct(self.residuals, norm="ortho")[_SLOW_COSINES] ** 2) * count
        share = min((1 - rho) / (1 + rho), self.cost / slow if slow else 1.0)
        independent = max(free * share, min(free, _FEWEST_INDEPENDENT))
        needed = scipy.special.chdtri(doses, _FALSE_ALARM)
        return free > 0 and bool((other.cost - self.cost) * independent > needed * self.cost)


def doses_in_words(doses: dict[str, float]) -> str:
    return ", ".join(f"{name} = {value:.3g}" for name, value in doses.items()) or "as written"


@dataclass(frozen=True, eq=False)
class ExtraPhysics:
    """One kind of extra physics, and what the measured data say of it.

    doses: its plausible settings, as its function's defaults give them.
    moved: what the solver returns from noise-free data with it; None if that fit fails.
    traceless: whether it leaves no residual, so that no fit can reveal it.
    rival: the measured data fitted with its doses free.
    seen: whether that fit beats the model's.
    is_generic: whether it is a generic effect, and not physics that the user named.
    in_words: turns any doses of it into a phrase.
    """

    name: str
    about: str
    doses: dict[str, float]
    moved: Parameters | None
    traceless: bool
    rival: ExtendedFit | None
    seen: bool
    is_generic: bool = False
    in_words: Callable[[dict[str, float]], str] = doses_in_words


class FittedPhysics(NamedTuple):
    """Extra physics that could be fitted, and that fit."""

    effect: ExtraPhysics
    fit: ExtendedFit


def ranked(named: Iterable[ExtraPhysics], generic: Iterable[ExtraPhysics]) -> list[FittedPhysics]:
    """The fits that may explain the residuals, best first.

    Physics that the user names is more plausible than a generic effect. So where the data show
    some, the generic effects count only if one of them fits clearly better.
    """
    own, others = _earned(named), _earned(generic)
    shown = [fit for effect, fit in own if effect.seen]
    # A generic effect has no physics to commend it, so it must suit the whole record.
    likely = sorted((refit for refit in others if refit.effect.seen), key=lambda r: r.fit.cost)
    if shown:
        return [*(refit for refit in likely if refit.fit.beats(shown[0])), *own]
    return [*likely, *own, *(refit for refit in others if not refit.effect.seen)]


def _earned(effects: Iterable[ExtraPhysics]) -> list[FittedPhysics]:
    """Best first where the parameters are decided. More doses must earn their place."""
    refits = [FittedPhysics(effect, effect.rival) for effect in effects if effect.rival]
    shown = [fit for effect, fit in refits if effect.seen]
    earned = [
        refit
        for refit in refits
        if all(refit.fit.beats(other) for other in shown if len(other.doses) < len(refit.fit.doses))
    ]
    return sorted(earned, key=lambda refit: refit.fit.local_cost)
