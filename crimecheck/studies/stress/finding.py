"""What a search has learnt of one effect."""

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

from crimecheck.core.limits import Limit
from crimecheck.studies.stress.directions import NO_DOSE, Direction

# A failure is silent if the residual checks object to fewer than this share of the fits.
SILENT = 0.5

# The score of a limit that is one of a script's own. Its parameter is the assertion's place.
ASSERTION = "assertion"

DoseStatus: TypeAlias = Literal["breaks", "survives", "already-broken", "undecided"]


@dataclass(frozen=True)
class EffectFinding:
    """What is known of one effect. `size` and `interval` are along `direction`, so never negative.

    For a solver that survives, `size` is the largest that was tried.
    """

    status: DoseStatus = "undecided"
    direction: Direction = NO_DOSE
    size: float = math.nan
    interval: tuple[float, float] = (math.nan, math.nan)
    limit: Limit | None = None
    noticed: float = math.nan
    precise: bool = False

    @property
    def is_bound(self) -> bool:
        """Whether `size` breaks the solver, and nothing is known of smaller ones."""
        return self.status == "breaks" and self.interval == (0.0, self.size)
