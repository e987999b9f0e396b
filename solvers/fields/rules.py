"""How strongly to regularise, decided from the data alone, for many data sets at once.

With β the data's components and r their roughness, the weight λ passes the share
f = 1/(1 + λ²r²) of each. So any rule is a few matrix products over a grid of weights.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from crimecheck.core.types import Array

RULES = ("gcv", "discrepancy", "l-curve")
_TINY = 1e-300  # keeps a zero out of a logarithm or a divisor
_FALSE_ALARM = 1e-3  # how often noise alone may pass the discrepancy principle's target
_CHANCE = 15  # noise lowers log GCV by this, over the degrees of freedom, once in about 1,000


@dataclass(frozen=True)
class Spectra:
    """Whitened data sets, in the components of a factorisation.

    power: β², one row a data set.
    outside: the squared norm of what no field can fit.
    size: the number of data.
    probe: where the components are only a sketch of the matrix, that sketch of white noise.
    """

    roughness: Array
    power: Array
    outside: Array
    size: int
    probe: "Spectra | None" = None

    @property
    def seen(self) -> float:
        """How many of the noise's degrees of freedom a field can fit."""
        return self.size - float(self.probe.outside[0]) if self.probe else len(self.roughness)

    def freedom(self, weights: Array) -> Array:
        """The degrees of freedom that each weight leaves in the residual."""
        noise = self.probe.power[0] if self.probe else np.ones(len(self.roughness))
        return np.asarray(self.size - self.seen + noise @ (self.probe or self).blocked(weights))

    def grid(self, below: float, above: float, per_decade: int) -> Array:
        """Weights across the singular values, and some decades beyond them."""
        decades = -np.log10(self.roughness[self.roughness > 0])
        low, high = decades.min() - below, decades.max() + above
        return np.logspace(low, high, 3 + int(per_decade * (high - low)))

    def blocked(self, weights: Array) -> Array:
        """1 − f, shape (components, weights)."""
        return np.asarray(1 / (1 + (np.outer(self.roughness, weights) ** 2 + _TINY) ** -1))


def choose_weight(rule: str, spectra: Spectra) -> Array:
    """Tikhonov's λ for each data set, by one of `RULES`."""
    if rule == "l-curve":
        return _corner(spectra)
    # From a weight that blocks a millionth of any component, to one that passes 1e-4 at most.
    weights = spectra.grid(below=3, above=2, per_decade=10)
    if rule == "discrepancy":
        misfit = spectra.power @ spectra.blocked(weights) ** 2
        return _crossing(weights, misfit, _noise_ceiling(spectra.seen))
    falling = weights[::-1]
    misfit = spectra.power @ spectra.blocked(falling) ** 2
    return _vertex(falling, *_cross_validation(spectra, misfit, spectra.freedom(falling)))


def choose_rank(rule: str, spectra: Spectra) -> Array:
    """How many components to keep for each data set, by one of `RULES`."""
    if rule == "l-curve":
        # Those of which the corner's weight passes half or more, with a margin for rounding.
        return np.searchsorted(spectra.roughness, (1 + 1e-9) / _corner(spectra)).clip(1)
    count = len(spectra.roughness)
    # Column k is the misfit of rank k.
    misfit = np.pad(np.cumsum(spectra.power[:, ::-1], axis=1)[:, ::-1], [(0, 0), (0, 1)])
    if rule == "discrepancy":
        return np.asarray(np.argmax(misfit <= _noise_ceiling(count), axis=1))
    ranks = np.arange(1, max(min(count, spectra.size - 1), 1) + 1)
    return np.asarray(ranks[_cross_validation(spectra, misfit[:, ranks], spectra.size - ranks)[1]])


def _noise_ceiling(count: float) -> float:
    """The squared norm that `count` white errors pass once in a thousand times.

    Their mean would be passed half of the time, and then the fit has to chase the noise.
    """
    return float(scipy.special.chdtri(count, _FALSE_ALARM))


def _cross_validation(spectra: Spectra, misfit: Array, freedom: Array) -> tuple[Array, Array]:
    """GCV over settings that run from strong to weak, and each row's choice among them.

    The deepest minimum is often a chance dip at a tiny weight, which gives a useless field. So
    this takes the first local minimum that no other setting beats by more than chance would.
    """
    freedom = freedom.clip(1e-30)
    score = (misfit + spectra.outside[:, None]) / freedom**2
    chosen = score <= np.min(score * np.exp(np.minimum(_CHANCE / freedom, 100)), 1, keepdims=True)
    chosen[:, :-1] &= score[:, :-1] <= score[:, 1:]
    return score, np.argmax(chosen, axis=1)


def _corner(spectra: Spectra) -> Array:
    """Where log ‖Lu‖ against log ‖Au − y‖ bends most, among the singular values."""
    weights = spectra.grid(below=0, above=0, per_decade=20)
    blocked = spectra.blocked(weights)
    misfit = spectra.power @ blocked**2 + spectra.outside[:, None] + _TINY
    penalty = spectra.power @ (blocked * (1 - blocked)) + _TINY  # λ²‖Lu‖²
    # The curvature has a closed form in −d ln ‖Lu‖² / d ln λ, so no differences are needed.
    fall = 4 * (spectra.power @ (blocked**2 * (1 - blocked))) / penalty + _TINY
    ratio = penalty / misfit
    bend = ratio * (2 - fall * (1 + ratio)) / (fall * (1 + ratio**2) ** 1.5)
    return _vertex(weights, -bend, np.argmax(bend, axis=1))


def _crossing(weights: Array, misfit: Array, target: float) -> Array:
    """Where each rising row meets the target, by interpolation in logarithms."""
    index = np.sum(misfit < target, axis=1).clip(1, len(weights) - 1)
    below, above = (_log(misfit[np.arange(len(misfit)), index + by] / target) for by in (-1, 0))
    share = (above / np.maximum(above - below, 1e-12)).clip(0, 1)
    return np.asarray(weights[index] * (weights[0] / weights[1]) ** share)


def _vertex(weights: Array, score: Array, index: Array) -> Array:
    """The lowest point of the parabola through each row's chosen point and its neighbours."""
    middle = index.clip(1, len(weights) - 2)
    before, at, after = (score[np.arange(len(score)), middle + by] for by in (-1, 0, 1))
    bend = 2 * (before - 2 * at + after)
    shift = np.divide(before - after, bend, np.zeros(len(at)), where=(middle == index) & (bend > 0))
    return np.asarray(weights[index] * (weights[1] / weights[0]) ** shift)


def _log(value: Any) -> Array:
    return np.asarray(np.log(value + _TINY))
