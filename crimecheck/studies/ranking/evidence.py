"""Whether a lead is more than chance.

A lead has a number for each data set, which is positive where one solver did better than another.
The test is Student's, on their mean, with guards for what errors are really like: skewed, now and
then wild, and sometimes only 0 or 1.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr

from crimecheck.core.types import Array

# The chance of any false separation in a whole table is at most 1 in 20. The last look at the data
# has most of that, and all the earlier ones share the rest.
FALSE_AT_THE_END, FALSE_ON_THE_WAY = 0.04, 0.01
FIRST_LOOK = 16  # replicates; each later look has twice as many

# What a second way of showing a lead must beat the level by, so that it adds little to the risk.
SECOND_TRY = 10


@dataclass(frozen=True)
class Risk:
    """How the chance of a false separation is shared out.

    comparisons: the pairs of solvers in the whole table.
    replicates: the number at the last look.
    turn: the length of a list of truths. A look waits for whole turns of it, since its first
        members may be the easy ones.
    """

    comparisons: int
    replicates: int
    turn: int = 1

    def looks(self) -> list[int]:
        """The numbers of replicates at which a solver may be stopped, and then the last."""
        first = math.ceil(FIRST_LOOK / self.turn) * self.turn
        doublings = math.ceil(math.log2(self.replicates / first))
        return [*(first * 2**look for look in range(doublings)), self.replicates]

    def level(self, count: int) -> float:
        """The largest one-sided p-value that counts, at the look with `count` replicates."""
        if count >= self.replicates:
            allowed = FALSE_AT_THE_END
        else:  # 1/2 + 1/6 + 1/12 + ... stays below 1, however many looks there are
            look = self.looks().index(count) + 1
            allowed = FALSE_ON_THE_WAY / (look * (look + 1))
        return allowed / (2 * max(self.comparisons, 1))


def p_value(lead: Array) -> float:
    """The chance of so clear a lead, if its true mean is not positive."""
    if lead.size < 2 or not lead.mean() > 0:
        return 1.0
    # No run of wins is rarer than as many heads in a row. Student's test can see further only
    # where every data set is a win, and by an amount that varies smoothly.
    heads = 0.5 ** int(np.sum(lead > 0))
    is_smooth = bool(np.all(lead > 0)) and np.unique(lead).size == lead.size
    whole = max(_student(lead), 0.0 if is_smooth else heads)
    cut = min(_student(np.minimum(lead, top)) for top in _cuts(lead))
    return min(whole, SECOND_TRY * max(cut, heads))


def _cuts(lead: Array) -> Array:
    """The median, the upper quartile, the upper eighth, and so on.

    A few wild fits can swamp the variance, and hide that a solver loses again and again. So the
    lead is also tried with its largest values cut down to these, which can only lessen its mean.
    """
    shares = 0.5 ** np.arange(1, int(math.log2(lead.size)) + 1)
    return np.asarray(np.quantile(lead, 1 - shares))


def _student(lead: Array) -> float:
    """The one-sided p-value, made larger if the lead has a tail of rare, large losses.

    A sample tends to miss such a tail, and then both overstates the mean and understates its
    error. Hall's cubic transformation of t takes out that skewness.
    """
    if not lead.mean() > 0:
        return 1.0
    lead = lead / np.abs(lead).max()  # so that cubes neither overflow nor vanish
    spread, root = lead.std(ddof=1), math.sqrt(lead.size)
    if spread == 0:
        return 0.0
    t = lead.mean() / spread * root
    skew = min(float(np.mean(((lead - lead.mean()) / lead.std()) ** 3)), 0.0)
    bend = skew / (3 * root)
    unskewed = t + bend * t**2 + bend**2 * t**3 / 3 + bend / 2
    return float(stdtr(lead.size - 1, -min(t, unskewed)))
