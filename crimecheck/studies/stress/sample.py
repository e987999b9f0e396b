"""The fits at one dose, as the numbers that a forecast follows."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from crimecheck.core.outcomes import Outcomes
from crimecheck.core.types import Array
from crimecheck.studies.stress.directions import Direction


class Quantity(NamedTuple):
    """A number that each fit gives. `middle` is the error of the interval's middle."""

    name: str
    kind: Literal["error", "middle", "log_arm", "squared_error", "covered", "metric"]


@dataclass(eq=False)
class DosedFits:
    """The fits of the first replicates at one dose.

    misfit_sum: what the dose added to the whitened residuals of `misfit_count` fits, beyond the
        mimic's share.
    alarms: whether the residual checks objected to each fit.
    """

    direction: Direction
    size: float
    outcomes: Outcomes = field(default_factory=Outcomes)
    controls: Array = field(default_factory=lambda: np.zeros((0, 0)))
    misfit_sum: Any = 0.0
    misfit_count: int = 0
    alarms: list[bool] = field(default_factory=list)

    @property
    def count(self) -> int:
        return self.outcomes.attempted

    @property
    def values(self) -> dict[Quantity, Array]:
        """Each quantity by replicate, with NaN where a fit failed or gave none."""
        outcomes, found = self.outcomes, {}
        for name in outcomes.parameters:
            columns = outcomes.of(name)
            if name in outcomes.fields:
                found[Quantity(name, "squared_error")] = columns["estimate"] ** 2
                found[Quantity(name, "covered")] = columns["covered"]
                continue
            found[Quantity(name, "error")] = columns["estimate"] - columns["truth"]
            with np.errstate(all="ignore"):
                middle = (columns["lower"] + columns["upper"]) / 2
                found[Quantity(name, "middle")] = middle - columns["truth"]
                found[Quantity(name, "log_arm")] = np.log(columns["width"] / 2)
        found |= {Quantity(name, "metric"): values for name, values in outcomes.metrics.items()}
        by_replicate = {quantity: np.full(self.count, np.nan) for quantity in found}
        for quantity, values in found.items():
            by_replicate[quantity][outcomes.replicate] = np.where(
                np.isfinite(values), values, np.nan
            )
        return by_replicate
