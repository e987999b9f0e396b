"""Tests and intervals that stay valid however often one looks at them.

Each rests on Ville's inequality: a fair bet multiplies its stake by 1/α with probability at most α.
"""

import math

import numpy as np
import scipy

from crimecheck.studies.assertions.result import Status

_FAR = 0.6  # of the bad share: a second bet, which settles a gross fault in few calls
_CONTROLLED_STAKE = 0.85
_PRIOR_PRECISION = 2.0  # of the bias in standard deviations: tight from 10 fits to 10,000


class ShareTest:
    """Is the mean of outcomes between 0 and 1 `good` or more, or is it `bad` or less?

    On outcomes of 0 or 1 the bet against `bad` is Wald's likelihood ratio. It clears a bad share
    with probability at most `miss`, and convicts a good one with at most `false_alarm`.
    """

    def __init__(self, good: float, bad: float, false_alarm: float, miss: float) -> None:
        self.good, self.bad = good, bad
        self._to_convict, self._to_clear = math.log(2 / false_alarm), -math.log(miss)
        self._stakes = [(good - share) / (good * (1 - good)) for share in (bad, _FAR * bad)]
        self._against_good, self._against_bad = [0.0, 0.0], 0.0
        self.total, self.count = 0.0, 0
        self.cleared = self.convicted = False

    def add(self, outcome: float | None, chance: float | None = None) -> None:
        """`outcome` is None for a fit that failed.

        chance: a control variate, between −1 and 1 − `bad`, whose expectation was zero beforehand.
        """
        if outcome is not None:
            self.total, self.count = self.total + outcome, self.count + 1
            for index, stake in enumerate(self._stakes):
                self._against_good[index] += math.log1p(stake * (self.good - outcome))
            self.convicted |= bool(np.logaddexp.reduce(self._against_good) >= self._to_convict)
        gain = 0.0 if outcome is None else outcome - self.bad
        if chance is None:
            stake = (self.good - self.bad) / (self.bad * (1 - self.bad))
            self._against_bad += math.log1p(stake * gain)
        else:
            self._against_bad += math.log1p(_CONTROLLED_STAKE * (gain - chance))
        self.cleared |= self._against_bad >= self._to_clear

    @property
    def status(self) -> Status:
        return "failed" if self.convicted else "passed" if self.cleared else "undecided"

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """Robbins' beta-binomial mixture, with Jeffreys' prior."""
        hits, misses = self.total, self.count - self.total
        floor = scipy.special.betaln(hits + 0.5, misses + 0.5) - math.log(math.pi / (1 - level))
        shares = np.linspace(0, 1, 10_001)
        likelihood = scipy.special.xlogy(hits, shares) + scipy.special.xlog1py(misses, -shares)
        kept = shares[likelihood >= floor]
        return float(kept[0]), float(kept[-1])


def t_boundary(count: int, alpha: float) -> float:
    """What Student's |t| ever exceeds with probability `alpha`, for normal values.

    It is the Gaussian-mixture t-martingale of Wang and Ramdas, solved for t.
    """
    if count < 2:
        return math.inf
    total = count + _PRIOR_PRECISION
    ratio = -math.expm1(math.log(alpha**2 * _PRIOR_PRECISION / total) / count) * total / count
    return math.sqrt(ratio * (count - 1) / (1 - ratio)) if ratio < 1 else math.inf


def default_min_coverage(level: float) -> float:
    """Ten points below `level`, or less far where that is as easy to tell as 85% from 95%."""
    step = math.asin(math.sqrt(0.95)) - math.asin(math.sqrt(0.85))
    as_easy = math.sin(max(math.asin(math.sqrt(level)) - step, 0)) ** 2
    return round(max(level - 0.1, as_easy, level / 2), 12)
