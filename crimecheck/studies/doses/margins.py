"""The limits that decide whether a solver is broken, and its margin to each."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
import scipy

from crimecheck.core.errors import CrimecheckError, require_between, suggest

Limit: TypeAlias = float | Mapping[str, float] | None
_LEAST_SUCCESS = 0.5


class Criterion(NamedTuple):
    parameter: str
    score: str
    limit: float

    def __str__(self) -> str:
        if self.score == "succeeded":
            return "most fits fail"
        if self.score == "coverage":
            return f"the coverage of {self.parameter} falls below {100 * self.limit:g}%"
        if self.score == "rel_bias":
            return f"the bias of {self.parameter} exceeds {100 * self.limit:g}%"
        return f"the {self.score} of {self.parameter} exceeds {self.limit:g}"


class Margin(NamedTuple):
    """`margin` is positive inside the limit, on a scale that is nearly linear in a dose.

    z: how many Monte Carlo errors the score lies inside the limit.
    """

    score: float
    score_mcse: float
    margin: float
    mcse: float
    z: float


@dataclass(frozen=True)
class Tolerances:
    criteria: tuple[Criterion, ...]

    @classmethod
    def of(cls, limits: Mapping[str, Limit], names: list[str], level: float) -> Self:
        """`limits` are by argument, as `min_coverage`; a dict names the parameters to judge."""
        criteria = []
        for argument, limit in limits.items():
            by_name = limit if isinstance(limit, Mapping) else dict.fromkeys(names, limit)
            for name, value in by_name.items():
                if name not in names:
                    raise CrimecheckError(
                        f"{argument} names {name!r}, which is not scored. {suggest(name, names)}"
                    )
                if value is not None:
                    top = level if argument == "min_coverage" else np.inf
                    checked = require_between(argument, value, 0, top)
                    criteria.append(Criterion(name, argument[4:], checked))
        if not criteria:
            raise CrimecheckError(f"There is no limit to judge by. Give one of {list(limits)}.")
        return cls((*criteria, Criterion(names[0], "succeeded", _LEAST_SUCCESS)))

    def margins(self, summary: pd.DataFrame | None, attempted: int) -> dict[Criterion, Margin]:
        """Of those criteria that the summary can judge. None stands for no successful fit."""
        if summary is None:
            return {self.criteria[-1]: _share_margin(0.0, 0.0, attempted, _LEAST_SUCCESS)}
        rows = summary.to_dict("index")
        found = {each: _margin(each, rows[each.parameter], attempted) for each in self.criteria}
        margins = {each: margin for each, margin in found.items() if np.isfinite(margin.score)}
        if len(margins) == 1 and rows[self.criteria[-1].parameter]["n"] > attempted / 2:
            raise CrimecheckError(
                "There is nothing to judge: coverage needs a solver that gives an uncertainty, and "
                "a relative bias needs a truth that is not zero. Give max_rel_bias=, max_bias= or "
                "max_rmse=."
            )
        return margins


def _margin(criterion: Criterion, row: dict[str, Any], attempted: int) -> Margin:
    succeeded = 1 - row["failed"]
    if criterion.score == "succeeded":
        return _share_margin(succeeded, row["failed_mcse"], attempted, criterion.limit)
    score, mcse = row[criterion.score], row[f"{criterion.score}_mcse"]
    if criterion.score == "coverage":  # a failed fit covers nothing
        mcse = np.hypot(mcse * succeeded, score * row["failed_mcse"])
        return _share_margin(score * succeeded, mcse, attempted, criterion.limit)
    margin, error = 1 - abs(score) / criterion.limit, max(mcse / criterion.limit, 1e-12)
    error = error if np.isfinite(error) else 1e6
    return Margin(score, mcse, margin, error, margin / error)


def _share_margin(share: float, mcse: float, count: int, limit: float) -> Margin:
    held = float(np.clip(share, 0.5 / count, 1 - 0.5 / count))
    binomial = np.sqrt(held * (1 - held) / count)
    error = mcse if 0 < share < 1 and mcse > 0 else binomial
    probit = scipy.special.ndtri(held)
    density = np.exp(-(probit**2) / 2) / np.sqrt(2 * np.pi)
    # A count is tested by its spread at the limit, which does not vanish at 0% and 100%.
    at_limit = error * np.sqrt(limit * (1 - limit) / (held * (1 - held)))
    margin = probit - scipy.special.ndtri(limit)
    return Margin(share, mcse, margin, error / density, (share - limit) / at_limit)
