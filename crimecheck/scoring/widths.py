"""How much wider a solver's intervals are than its errors need. Coverage cannot show that."""

import numpy as np

from crimecheck.core.estimate import critical_value
from crimecheck.core.outcomes import Outcomes
from crimecheck.core.types import Array

_FEWEST = 20  # intervals, from which to tell how far they could shrink
# Intervals this many times the lower quartile of the widths are also judged by themselves. Being
# picked for their width, and few, they are allowed as many times the excess.
_OUTSIZED, _FEWEST_OUTSIZED = 10.0, 5


def excess_width(outcomes: Outcomes, name: str, level: float) -> float:
    """The factor by which the intervals could shrink and still cover; NaN if they are too few."""
    columns = outcomes.of(name)
    usable = np.isfinite(columns["width"]) & (columns["width"] > 0)
    if usable.sum() < _FEWEST:
        return np.nan
    columns = {label: column[usable] for label, column in columns.items()}
    with np.errstate(all="ignore"):
        if name in outcomes.fields:  # only the norms of its error and its width are kept
            reach = critical_value(level) * columns["estimate"] / (columns["width"] / 2)
        else:
            reach = _share_of_reach(columns)
        excess = 1 / np.quantile(reach, level, method="higher")
        # A solver may give a huge interval whenever it is in doubt, and honest ones otherwise.
        # Those count if there are more of them than the misses that it is allowed.
        outsized = columns["width"] > _OUTSIZED * np.quantile(columns["width"], 0.25)
        if outsized.sum() >= max(_FEWEST_OUTSIZED, (1 - level) * reach.size):
            own_excess = 1 / np.quantile(reach[outsized], level, method="higher")
            excess = max(excess, own_excess / _OUTSIZED)
    return float(excess)


def _share_of_reach(columns: dict[str, Array]) -> Array:
    """How far each truth lies from its estimate, as a share of the way to the interval's end."""
    estimate, truth = columns["estimate"], columns["truth"]
    end = np.where(truth > estimate, columns["upper"], columns["lower"])
    share = np.where(truth == estimate, 0.0, (truth - estimate) / (end - estimate))
    return np.where(share >= 0, share, np.inf)
