"""Posterior predictive checks, and a count of modes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.result import Result
from crimecheck.core.types import Array
from crimecheck.solvers.bayes.design import ModelOnDesign
from crimecheck.solvers.bayes.inputs import Inputs

_ALARM = 0.005  # in either tail
_MEANINGS = {
    "size": "the mean squared residual, in units of the noise",
    "pattern": "the correlation of each residual with its neighbour's",
    "outlier": "the largest residual, over their rms",
    "spread": "the correlation of the residuals' size with the signal",
}


@dataclass(frozen=True, eq=False, repr=False)
class Checks(Result):
    """`table` has a row for each statistic: its value in the data and in replicated data, and the
    posterior probability `p` that replicated data give more."""

    table: Any

    @property
    def failed(self) -> list[str]:
        return [name for name, p in self.table["p"].items() if min(p, 1 - p) < _ALARM]

    @property
    def ok(self) -> bool:
        return not self.failed

    def describe(self) -> list[Any]:
        if self.ok:
            verdict = (
                "The fit reproduces the data. That does not make its parameters right: a "
                "discrepancy that they absorb leaves no residual."
            )
        else:
            faults = "; ".join(_MEANINGS[name] for name in self.failed)
            verdict = f"Data drawn from the fit differ from the real data in {faults}."
        return [self.table, verdict]

    def to_dict(self) -> dict[str, Any]:
        return {"ok": self.ok, "statistics": self.table.to_dict("index")}


def predictive_checks(
    scores: Array, signal: Array, design: ModelOnDesign, rng: np.random.Generator
) -> Checks:
    """`scores` are each draw's residuals over its σ, which are N(0, 1) if the fit is right."""
    import pandas as pd

    pairs = _neighbours(design)
    seen, replicated = (
        _statistics(each, signal, pairs) for each in (scores, rng.standard_normal(scores.shape))
    )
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
            nearest = scipy.spatial.KDTree(points).query(points, 2)[1]
            return order, np.where(nearest[:, 1] == order, nearest[:, 0], nearest[:, 1])
        order = np.argsort(points[:, 0], kind="stable")
    return order[:-1], order[1:]


def _statistics(scores: Array, signal: Array, pairs: tuple[Array, Array]) -> Array:
    size = np.mean(scores**2, axis=1) + 1e-300
    sizes, signal = np.abs(scores), signal - signal.mean()
    scale = sizes.std(axis=1) * np.sqrt(signal.size) * np.linalg.norm(signal)
    return np.array(
        [
            size,
            np.vecdot(scores[:, pairs[0]], scores[:, pairs[1]]) / size / signal.size,
            sizes.max(axis=1) / np.sqrt(size),
            sizes @ signal / np.where(scale > 0, scale, np.inf),
        ]
    )


def count_modes(draws: Array) -> int:
    """Peaks are separate where the density between them falls below a tenth of the lower one."""
    gaps = np.diff(np.quantile(draws, np.linspace(0.005, 0.995, min(100, len(draws) // 20 + 3))))
    count, peak, valley = 1, gaps[0], gaps[0]
    for gap in gaps[1:]:
        if valley > 10 * max(peak, gap) > 0:
            count, peak, valley = count + 1, gap, gap
        elif gap < peak:
            peak = valley = gap
        else:
            valley = max(valley, gap)
    return count
