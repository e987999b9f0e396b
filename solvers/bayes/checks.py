"""Posterior predictive checks, and a count of modes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.residuals import growth_with, largest_in_rms, pair_correlation
from crimecheck.core.result import Judgement
from crimecheck.core.status import Status
from crimecheck.core.types import Array
from crimecheck.solvers.bayes.design import ModelOnDesign
from crimecheck.solvers.bayes.inputs import Inputs

if TYPE_CHECKING:
    import pandas as pd

# In either tail. With four statistics, a fit that is right is then doubted at most 4% of the time.
_ALARM = 0.005
_MEANINGS = {
    "size": "the mean squared residual, in units of the noise",
    "pattern": "the correlation of each residual with its neighbour's",
    "outlier": "the largest residual, over their rms",
    "spread": "the correlation of the residuals' size with the signal",
}

# Two peaks are separate modes where the density between them is this many times below the lower.
_VALLEY_DEPTH = 10


@dataclass(frozen=True, eq=False, repr=False)
class Checks(Judgement):
    """Whether data drawn from a fit look like the real data.

    `table` has a row for each statistic: its value in the data and in replicated data, and the
    posterior probability `p` that replicated data give more.
    """

    table: "pd.DataFrame"

    @property
    def failed(self) -> list[str]:
        """The statistics in which the real data stand out."""
        return [str(name) for name, p in self.table["p"].items() if min(p, 1 - p) < _ALARM]

    @property
    def status(self) -> Status:
        if self.failed:
            return "failed"
        return "undecided" if self.table["p"].isna().any() else "passed"

    @property
    def sentence(self) -> str:
        if self.failed:
            faults = "; ".join(_MEANINGS[name] for name in self.failed)
            return f"Data drawn from the fit differ from the real data in {faults}."
        if not self.ok:
            return "The fit could not be checked: some of its predictions are not finite."
        return (
            "The fit reproduces the data. That does not make its parameters right: a "
            "discrepancy that they absorb leaves no residual."
        )

    def describe(self) -> list[Any]:
        return [self.table, self.sentence]

    def to_frame(self) -> "pd.DataFrame":
        return self.table.copy()

    def json_items(self) -> dict[str, Any]:
        return {"ok": self.ok, "status": self.status, "statistics": self.table.to_dict("index")}


def predictive_checks(
    scores: Array, signal: Array, design: ModelOnDesign, rng: np.random.Generator
) -> Checks:
    """`scores` are each draw's residuals over its σ, which are N(0, 1) if the fit is right."""
    import pandas as pd

    pairs = _neighbours(design)
    seen = _statistics(scores, signal, pairs)
    replicated = _statistics(rng.standard_normal(scores.shape), signal, pairs)
    # A tie counts as half, so that a statistic that cannot vary has p = 0.5.
    columns = {
        "data": seen.mean(axis=1),
        "replicated": replicated.mean(axis=1),
        "p": (1 + np.sign(replicated - seen).mean(axis=1)) / 2,
    }
    return Checks(pd.DataFrame(columns, index=pd.Index(list(_MEANINGS), name="statistic")))


def _neighbours(design: ModelOnDesign) -> tuple[Array, Array]:
    """Pairs of points that are next to each other: in x where it gives positions, else in y."""
    order = np.arange(design.size)
    try:
        points = Inputs(design.x, design.shape.shapes.get(None, ())).points
    except CrimecheckError:
        points = order[:0, None]
    if len(points) == design.size > 1:
        if points.shape[1] > 1:
            # The nearest of all is the point itself, unless another lies on top of it.
            nearest = scipy.spatial.KDTree(points).query(points, 2)[1]
            return order, np.where(nearest[:, 1] == order, nearest[:, 0], nearest[:, 1])
        order = np.argsort(points[:, 0], kind="stable")
    return order[:-1], order[1:]


def _statistics(scores: Array, signal: Array, pairs: tuple[Array, Array]) -> Array:
    """A row for each of `_MEANINGS`, and a column for each draw."""
    size = np.mean(scores**2, axis=1)
    return np.array(
        [size, pair_correlation(scores, pairs), largest_in_rms(scores), growth_with(scores, signal)]
    )


def count_modes(draws: Array) -> int:
    """The number of well-separated peaks in the density of these draws.

    The gap between evenly spaced quantiles is one over the density, so a peak is a narrow gap and a
    valley a wide one. Each gap holds about twenty draws or more, which keeps chance from digging
    one.
    """
    gaps = np.diff(np.quantile(draws, np.linspace(0.005, 0.995, min(100, len(draws) // 20 + 3))))
    count, peak, valley = 1, gaps[0], gaps[0]
    for gap in gaps[1:]:
        if valley > _VALLEY_DEPTH * max(peak, gap) > 0:
            count, peak, valley = count + 1, gap, gap
        elif gap < peak:
            peak = valley = gap
        else:
            valley = max(valley, gap)
    return count
