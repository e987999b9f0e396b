"""Holding a run to the verdict and limits that its scenario was registered with.

A limit fails when the score is beyond it by more than Monte Carlo error explains. It passes when
the score is within it and the run is long enough to exclude a gross breach. Between lies undecided.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import scipy

from crimecheck.core.display import with_error
from crimecheck.core.errors import CrimecheckError, suggest
from crimecheck.core.outcomes import Outcomes
from crimecheck.core.result import Result
from crimecheck.detection.judge import MEANINGS, Audit
from crimecheck.scoring.scores import wilson

LIMITS = {
    "min_coverage": "coverage",
    "max_coverage": "coverage",
    "max_rel_bias": "rel_bias",
    "max_rmse": "rmse",
}
_KEYS = ("verdict", *LIMITS, "max_failures")
_FALSE_FAILURE = 0.01  # for a scenario whose every score sits exactly on its limit
_GROSS_COVERAGE, _GROSS_FACTOR = 0.05, 1.5


@dataclass(frozen=True)
class Item:
    """One limit for one parameter. `status` is "passed", "failed" or "undecided"."""

    limit: str
    parameter: str
    status: str
    message: str


@dataclass(frozen=True, repr=False)
class Check(Result):
    name: str
    items: list[Item]

    @property
    def status(self) -> str:
        found = {item.status for item in self.items}
        return next(each for each in ("failed", "undecided", "passed") if each in found)

    @property
    def ok(self) -> bool:
        return self.status == "passed"

    def describe(self) -> list[Any]:
        passed = sum(item.status == "passed" for item in self.items)
        head = f"{self.name}: check {self.status} ({passed} of {len(self.items)} expectations met)."
        rest = [f"  {i.status}: {i.message}" for i in self.items if i.status != "passed"]
        return ["\n".join([head, *rest])]

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.name, "status": self.status, "items": list(map(asdict, self.items))}


def require_expectations(name: str, expect: Mapping[str, Any], parameters: Iterable[str]) -> None:
    known = list(parameters)
    for key, given in expect.items():
        where = f"{name}: expect[{key!r}]"
        if key not in _KEYS:
            raise CrimecheckError(f"{name}: expect has no key {key!r}. {suggest(key, _KEYS)}")
        if key == "verdict":
            if not isinstance(given, str) or given not in MEANINGS:
                raise CrimecheckError(f"{where} is no verdict. {suggest(given, MEANINGS)}")
            continue
        by_name = isinstance(given, Mapping) and key in LIMITS
        for parameter in set(given) - set(known) if by_name else ():
            raise CrimecheckError(f"{where} names {parameter!r}. {suggest(parameter, known)}")
        most = math.inf if key in ("max_rel_bias", "max_rmse") else 1
        for limit in given.values() if by_name else [given]:
            if (
                isinstance(limit, bool)
                or not isinstance(limit, Real)
                or not 0 <= float(limit) <= most
            ):
                kind = "a share from 0 to 1" if most == 1 else "a number, 0 or more"
                raise CrimecheckError(f"{where} must be {kind}; got {limit!r}.")


def check(
    name: str, expect: Mapping[str, Any], audit: Audit, outcomes: Outcomes, summary: pd.DataFrame
) -> Check:
    require_expectations(name, expect, summary.index)
    limits = [
        (key, parameter, float(limit))
        for key, given in expect.items()
        if key in LIMITS
        for parameter, limit in (
            given if isinstance(given, Mapping) else dict.fromkeys(summary.index, given)
        ).items()
    ]
    risk = _FALSE_FAILURE / max(len(limits) + ("max_failures" in expect), 1)
    items = [_verdict(expect.get("verdict"), audit)]
    items += [_limit(*each, summary.loc[each[1]], outcomes, risk) for each in limits]
    if "max_failures" in expect:
        items.append(_failures(float(expect["max_failures"]), outcomes, risk))
    if not expect:
        message = "It expects nothing. Give it limits: @cc.register(name, expect={...})."
        items.append(Item("expect", "", "undecided", message))
    return Check(name, items)


def _verdict(expected: str | None, audit: Audit) -> Item:
    """With none expected, the audit must simply pass."""
    message = f"The verdict is {audit.verdict}"
    message += f", and {expected} was expected." if expected not in (None, audit.verdict) else "."
    message += " The solver was given the truth." * audit.leaked
    status: str = audit.status
    if expected == audit.verdict:
        status = "passed" if expected in ("crime", "equivalent") else status
    elif expected is not None:
        status = "undecided" if audit.verdict == "unknown" and not audit.leaked else "failed"
    return Item("verdict", "", status, message)


def _limit(
    key: str, parameter: str, limit: float, row: Any, outcomes: Outcomes, risk: float
) -> Item:
    score = LIMITS[key]
    value, error = abs(row[score]), row[f"{score}_mcse"]
    if np.isnan(value) and score == "coverage":
        return Item(key, parameter, "failed", f"{parameter} has no intervals, so {key} is not met.")
    if np.isnan(value):
        message = f"{parameter} has no {score}, as its truth is 0. Give {key} as a dict without it."
        return Item(key, parameter, "undecided", message)
    covered = outcomes.of(parameter)["covered"]
    count = int(np.isfinite(covered).sum() if score == "coverage" else row["n"])
    sign = -1 if key == "min_coverage" else 1

    def bound(side: int, chance: float) -> float:
        """The score's true value is beyond this, on that side, with that chance."""
        if score != "coverage" or parameter in outcomes.fields:
            return float(value + side * error * scipy.special.stdtrit(count - 1, 1 - chance))
        # Variance reduction and antithetic pairs make the replicates count for more, or less.
        worth = value * (1 - value) / error**2 if error > 0 and 0 < value < 1 else count
        hits, misses = min(value, 1) * worth, max(1 - value, 0) * worth
        if chance > _FALSE_FAILURE:
            return wilson(hits, worth, 1 - 2 * chance)[side > 0]
        if side > 0:  # exact limits, since Wilson's are too narrow far out in the tails
            return float(scipy.special.betaincinv(hits + 1, misses, 1 - chance)) if misses else 1.0
        return float(scipy.special.betaincinv(hits, misses + 1, chance)) if hits else 0.0

    gross = _GROSS_COVERAGE if score == "coverage" else (_GROSS_FACTOR - 1) * limit
    shown = with_error(value, error, percent=score == "coverage")
    message = f"The {score} of {parameter} is {shown}, and {key} is {limit:g}."
    if sign * (bound(-sign, risk) - limit) > 0:
        return Item(key, parameter, "failed", message)
    if score == "coverage" and count < row["n"]:
        # The replicates with no interval may be the very ones that would have missed.
        value *= count / row["n"] if sign < 0 else 1
        message += f" {int(row['n']) - count:,} fits gave no interval."
    if sign * (value - limit) <= 0 and sign * (bound(sign, 0.05) - limit) <= gross:
        return Item(key, parameter, "passed", message)
    return Item(key, parameter, "undecided", f"{message} More replicates would settle it.")


def _failures(limit: float, outcomes: Outcomes, risk: float) -> Item:
    failed, count = len(outcomes.failures), outcomes.attempted
    message = f"{failed:,} of {count:,} fits failed, and max_failures is {limit:g}."
    if failed <= limit * count:
        return Item("max_failures", "", "passed", message)
    surprising = scipy.special.bdtrc(failed - 1, count, limit) < risk
    return Item("max_failures", "", "failed" if surprising else "undecided", message)
