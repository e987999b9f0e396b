"""Whether a vector has any shape that white noise would not have."""

import numpy as np
import scipy

from crimecheck.core.types import Array

# Each of some twenty tests is held to this, so noise shows a shape about once in 50,000 tries.
_CHANCE = 1e-6
_MOST_PEAKS = 4  # a ripple between two frequencies spreads over a few of them
_ENOUGH_TO_TELL = 4096  # values, of an array of any size
_NEGLIGIBLE = 1e-6  # of the largest entry


def is_mostly_zero(values: Array) -> bool:
    return bool(np.mean(np.abs(values) <= _NEGLIGIBLE * np.abs(values).max()) > 0.5)


def is_rough(values: Array) -> bool:
    """Whether neighbours are more unlike than alike. Few points can show no more."""
    return bool(values[1:] @ values[:-1] < 0.5 * (values @ values))


def is_noise(values: Array) -> bool:
    """Whether they are rough and have no shape, about their mean."""
    start = values.real.flat[:_ENOUGH_TO_TELL]
    return is_rough(np.sign(start - start.mean())) and looks_like_noise(start - start.mean())


def looks_like_noise(values: Array) -> bool:
    """False if `values` are smooth, periodic or mostly zero. Neighbours are next in each axis."""
    size = values.size
    if size < 2 or is_mostly_zero(values):
        return False
    power = scipy.fft.dctn(values / np.abs(values).max(), norm="ortho") ** 2
    frequency = np.sum((np.indices(power.shape).T / power.shape).T ** 2, axis=0)
    shares = power.ravel()[np.argsort(frequency, axis=None, kind="stable")] / power.sum()

    def chance(share: float, count: int) -> float:
        """That `count` given coefficients of white noise hold this share of its power."""
        return float(scipy.special.betainc((size - count) / 2, count / 2, max(1 - share, 0.0)))

    lowest = np.cumsum(shares)
    counts = np.unique(np.geomspace(1, max(size // 2, 1), 16).astype(int))
    if any(chance(lowest[count - 1], count) < _CHANCE for count in counts):
        return False
    # The strongest coefficients could have been any, so their chance counts that many times over.
    strongest = np.cumsum(np.sort(shares)[::-1])
    return not any(
        chance(strongest[count - 1], count) * scipy.special.comb(size, count) < _CHANCE
        for count in range(1, min(_MOST_PEAKS, size // 2) + 1)
    )
