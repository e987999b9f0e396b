"""How far a solver's scores lie inside their limits, on scales that a search can follow."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
import scipy

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.limits import (
    DEFAULT_MAX_FAILURES,
    Limit,
    LimitSpec,
    coverage_of_attempts,
    default_min_coverage,
    parse_limits,
)
from crimecheck.execution.study import Study

# "auto" follows the level, and judges only the parameters for which the solver gives intervals.
CoverageSpec: TypeAlias = LimitSpec | Literal["auto"] | Mapping[str, Literal["auto"]]

# Where coverage is judged, a failed fit is a miss already. This names the cause when most fail.
_MOST_FITS_FAIL = Limit("max_failures", "failed", "", 0.5)
_TOO_MANY_FAIL = Limit("max_failures", "failed", "", DEFAULT_MAX_FAILURES)
# The Monte Carlo error of a margin, for scores that have none or an unknown one.
_NO_ERROR, _UNKNOWN_ERROR = 1e-12, 1e6


class Margin(NamedTuple):
    """One score against one limit.

    score, score_mcse: as a summary gives them.
    margin, mcse: positive inside the limit, on a scale that is nearly linear in a dose.
    z: how many Monte Carlo errors the score lies inside the limit.
    """

    score: float
    score_mcse: float
    margin: float
    mcse: float
    z: float


@dataclass(frozen=True)
class Tolerances:
    """The limits of one search. With `coverage_is_optional`, the user did not ask for that one."""

    limits: tuple[Limit, ...]
    coverage_is_optional: bool

    @classmethod
    def of(cls, given: Mapping[str, Any], study: Study) -> Self:
        """Check the limits, given by key, against what the study scores."""
        coverage, default = given.get("min_coverage", "auto"), default_min_coverage(study.level)
        by_name = isinstance(coverage, Mapping)
        optional = "auto" in (coverage.values() if by_name else [coverage])
        if optional:
            coverage = dict.fromkeys(coverage, default) if by_name else default
        limits = parse_limits(
            {**given, "min_coverage": coverage},
            study.tabulator.shapes,
            metrics=study.scenario.metrics,
            level=study.level,
        )
        if not limits:
            raise CrimecheckError(f"There is no limit to judge by. Give one of {list(given)}.")
        return cls(tuple(limits), optional)

    def margins(self, summary: pd.DataFrame | None, attempted: int) -> dict[Limit, Margin]:
        """The margin to each limit that the summary can judge. None stands for no success."""
        if summary is None:
            return {_MOST_FITS_FAIL: share_margin(_MOST_FITS_FAIL, 1.0, 0.0, attempted)}
        return self.margins_of_rows(summary.to_dict("index"), attempted)

    def margins_of_rows(self, rows: Mapping[str, Any], attempted: int) -> dict[Limit, Margin]:
        """The same, from a summary's rows by parameter."""
        any_row = next(iter(rows.values()))
        margins = {}
        for limit in self.limits:
            margin = self._margin(limit, rows.get(limit.parameter, any_row), attempted)
            if np.isfinite(margin.score):
                margins[limit] = margin
        if not margins and any_row["failed"] < _MOST_FITS_FAIL.value:
            raise CrimecheckError(
                "There is nothing to judge: coverage needs a solver that gives an uncertainty, and "
                "a relative bias needs a truth that is not zero. Give max_rel_bias=, max_bias= or "
                "max_rmse=."
            )
        keys = {limit.key for limit in margins}
        if "max_failures" not in keys and any_row["failed"]:
            implied = _MOST_FITS_FAIL if "min_coverage" in keys else _TOO_MANY_FAIL
            margins[implied] = self._margin(implied, any_row, attempted)
        return margins

    def _margin(self, limit: Limit, row: dict[str, Any], attempted: int) -> Margin:
        if limit.score == "failed":
            return share_margin(limit, row["failed"], row["failed_mcse"], attempted)
        if limit.key == "min_coverage":
            share, mcse = coverage_of_attempts(row)
            if np.isnan(share) and not self.coverage_is_optional:
                share = 0.0  # intervals were asked for, and none holds the truth
            return share_margin(limit, share, mcse, attempted)
        score, mcse = row[column_of(limit)], row[f"{column_of(limit)}_mcse"]
        if limit.score == "coverage":
            return share_margin(limit, score, mcse, attempted)
        return size_margin(limit, score, mcse)


def column_of(limit: Limit) -> str:
    """The summary's column that a limit bounds. A metric's is the same on every row."""
    return limit.parameter if limit.score == "metric" else limit.score


def size_margin(limit: Limit, score: float, mcse: float) -> Margin:
    """For a bias, an error or a metric: the room that is left, as a share of the limit."""
    size, unit = score if limit.score == "metric" else abs(score), abs(limit.value) or 1.0
    margin = (size - limit.value if limit.is_floor else limit.value - size) / unit
    error = max(mcse / unit, _NO_ERROR) if np.isfinite(mcse) else _UNKNOWN_ERROR
    return Margin(score, mcse, margin, error, margin / error)


def share_margin(limit: Limit, share: float, mcse: float, count: int) -> Margin:
    """For a share of `count` fits: on the probit scale, where a bias moves coverage in a line."""
    side, bound = (1 if limit.is_floor else -1), limit.value
    held = float(np.clip(share, 0.5 / count, 1 - 0.5 / count))  # 0% and 100% have no probit
    binomial = np.sqrt(held * (1 - held) / count)
    error = mcse if 0 < share < 1 and mcse > 0 else binomial
    probit = scipy.special.ndtri(held)
    density = np.exp(-(probit**2) / 2) / np.sqrt(2 * np.pi)
    # A count is tested by its spread at the limit, which does not vanish at 0% and 100%.
    at_limit = error * np.sqrt(bound * (1 - bound) / (held * (1 - held)))
    margin = side * (probit - scipy.special.ndtri(bound))
    return Margin(share, mcse, margin, error / density, side * (share - bound) / at_limit)
