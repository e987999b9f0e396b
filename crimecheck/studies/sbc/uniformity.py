"""Whether numbers are uniform on (0, 1): simultaneous bands for their ECDF, with exact levels.

A band is made of binomial intervals of one pointwise level, chosen so that the whole curve stays
inside with the stated probability (Säilynoja, Bürkner and Vehtari, 2022).
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy

from crimecheck.core.types import Array

_STEPS = 100  # the ECDF is looked at every hundredth
_BISECTIONS = 14  # they find the pointwise level to 0.03%
_EXACT_DOWN_TO = 1e-10  # a smaller chance is lost in the rounding of the exact sum
_TELLING = 2.5  # standard errors, from which a shift or a spread names the fault
POINTS = np.arange(1, _STEPS) / _STEPS


@dataclass(frozen=True, eq=False)
class EcdfBand:
    """The least and the most of `count` numbers that may lie below each of `POINTS`."""

    count: int
    lower: Array
    upper: Array

    @property
    def widest(self) -> float:
        """Half the band's greatest width, as a probability."""
        return float((self.upper - self.lower).max() / self.count / 2)

    def chance_outside(self) -> float:
        """Uniform numbers are a Poisson process given its total, which a convolution advances."""
        rate = self.count / _STEPS
        # Twelve deviations, and some more for small rates, leave out nothing that a float holds.
        jumps = scipy.stats.poisson.pmf(np.arange(int(rate + 12 * math.sqrt(rate) + 30)), rate)
        first, chances = 0, np.ones(1)
        ends = zip([*self.lower, self.count], [*self.upper, self.count], strict=True)
        for low, high in ends:
            chances = np.convolve(chances, jumps)[max(low - first, 0) : max(high + 1 - first, 0)]
            first = max(low, first)
            if not chances.size:
                return 1.0
        return float(1 - chances[0] / scipy.stats.poisson.pmf(self.count, self.count))


def counts_below(values: Array) -> Array:
    return np.searchsorted(np.sort(values), POINTS)


def _band(count: int, tail: float) -> EcdfBand:
    """Leaves out the counts that are less likely than `tail`, on either side."""
    lower = scipy.stats.binom.ppf(tail, count, POINTS).astype(int)
    return EcdfBand(count, lower, count - lower[::-1])


def simultaneous_band(count: int, alpha: float) -> EcdfBand:
    """The narrowest band that uniform numbers leave with a probability of at most `alpha`."""
    wide, narrow = alpha / (2 * _STEPS), alpha
    for _ in range(_BISECTIONS):
        middle = math.sqrt(wide * narrow)
        if _band(count, middle).chance_outside() <= alpha:
            wide = middle
        else:
            narrow = middle
    return _band(count, wide)


def uniformity_p(values: Array) -> float:
    """The probability that uniform numbers stray as far as these, anywhere on the ECDF."""
    below, binomial = counts_below(values), scipy.stats.binom(values.size, POINTS)
    tail = float(np.minimum(binomial.cdf(below), binomial.sf(below - 1)).min())
    if tail < _EXACT_DOWN_TO:  # so give a bound: the sum over all points, on both sides
        return 2 * _STEPS * tail
    # The band that just excludes the worst count.
    return _band(values.size, tail * (1 + 1e-6)).chance_outside()


def diagnosis(positions: Array, *, misfit: bool) -> str:
    """What the truth's positions among the draws say of the draws."""
    # Each in its standard errors, for uniform numbers.
    shift = (positions.mean() - 0.5) * math.sqrt(12 * positions.size)
    spread = (positions.var() - 1 / 12) * math.sqrt(180 * positions.size)
    if misfit and abs(shift) > _TELLING:
        return f"the draws fit the data {'better' if shift > 0 else 'worse'} than the truth does"
    if max(abs(shift), abs(spread)) < _TELLING:
        return "the posterior has the wrong shape or tails"
    if abs(shift) > abs(spread):
        return f"the draws are too {'low' if shift > 0 else 'high'}"
    return "the posterior is too " + ("narrow, or its draws correlated" if spread > 0 else "wide")
