"""Tests and intervals that stay valid however often one looks at them.

Each rests on Ville's inequality: a fair bet multiplies its stake by 1/α with probability at most α.
"""

import math

import numpy as np
import scipy

from crimecheck.core.status import Status
from crimecheck.runner.variance.means import Mean

# A sound solver fails by bias, by coverage or by its failure rate with at most this chance each.
# What is left of 1 in 1,000 is for running out of budget.
FALSE_ALARM = 2.5e-4
MISS = 0.007  # passing needs every test to pass, so this risk is not divided among them
SHOWN = 0.05  # the risk of the intervals in messages
FEWEST_TO_PASS = 20  # fits, for a mean: Student's t on fewer leans too hard on normal errors

_FAR = 0.6  # of the bad share: a second bet, which settles a gross fault in few calls
_CONTROLLED_STAKE = 0.85  # of the winnings so far; below 1, so that one wrong guess is no ruin
_PRIOR_PRECISION = 2.0  # of the bias in standard deviations: tight from 10 fits to 10,000
_GRID = 10_001  # shares tried for an interval, which is then right to 0.01%


class ShareTest:
    """Is the mean of outcomes between 0 and 1 `good` or more, or is it `bad` or less?

    On outcomes of 0 or 1 the bet against `bad` is Wald's likelihood ratio. It clears a bad share
    with probability at most `miss`, and convicts a good one with at most `false_alarm`.

    ordered: whether later outcomes may be unlike earlier ones, as in a sorted list of truths. A
        good start then clears nothing for good.
    """

    def __init__(
        self, good: float, bad: float, false_alarm: float, miss: float, *, ordered: bool = False
    ) -> None:
        self.good, self.bad, self._ordered = good, bad, ordered
        # The logarithms of what each bet must win, and of what it has won.
        self._to_convict, self._to_clear = math.log(2 / false_alarm), -math.log(miss)
        self._against_good, self._against_bad = [0.0, 0.0], 0.0
        self._stakes = [(good - share) / (good * (1 - good)) for share in (bad, _FAR * bad)]
        self.total, self.count = 0.0, 0
        self.cleared = self.convicted = False

    def add(self, outcome: float, luck: float | None = None) -> None:
        """`luck` is a control variate between −1 and 1 − `bad`, whose expectation was zero."""
        self.total, self.count = self.total + outcome, self.count + 1
        for index, stake in enumerate(self._stakes):
            self._against_good[index] += math.log1p(stake * (self.good - outcome))
        self.convicted |= bool(np.logaddexp.reduce(self._against_good) >= self._to_convict)
        gain = outcome - self.bad
        if luck is None:
            stake = (self.good - self.bad) / (self.bad * (1 - self.bad))
            self._against_bad += math.log1p(stake * gain)
        else:
            self._against_bad += math.log1p(_CONTROLLED_STAKE * (gain - luck))
        stays_cleared = self.cleared and not self._ordered
        self.cleared = stays_cleared or self._against_bad >= self._to_clear

    @property
    def status(self) -> Status:
        if self.convicted:
            return "failed"
        return "passed" if self.cleared else "undecided"

    def interval(self) -> tuple[float, float]:
        """Robbins' beta-binomial mixture, with Jeffreys' prior."""
        hits, misses = self.total, self.count - self.total
        floor = scipy.special.betaln(hits + 0.5, misses + 0.5) - math.log(math.pi / SHOWN)
        shares = np.linspace(0, 1, _GRID)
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


def margin(mean: Mean, count: int, alpha: float) -> float:
    """How far a mean of `count` values is ever from the truth, with probability `alpha`."""
    boundary = t_boundary(count, alpha)
    return math.inf if math.isinf(boundary) else boundary * mean.mcse
