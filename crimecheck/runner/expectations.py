"""Holding a run to the verdict and limits that its scenario was registered with.

A limit fails when the score is beyond it by more than Monte Carlo error explains. It passes when
the score is within it and the run is long enough to exclude a gross breach. Between lies undecided.
What each limit means is in `core/limits.py`.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np
import pandas as pd
import scipy

from crimecheck.core.errors import CrimecheckError, require_between, suggest
from crimecheck.core.limits import (
    DEFAULT_MAX_FAILURES,
    DEFAULT_MAX_WIDTH,
    Limit,
    answered,
    coverage_of_attempts,
    least_covered,
    metric_values,
    never_recovered,
    parse_limits,
)
from crimecheck.core.outcomes import Outcomes
from crimecheck.core.readable import plus_minus, titled
from crimecheck.core.result import Judgement
from crimecheck.core.status import Status, worst_status
from crimecheck.detection.judge import MEANINGS, Audit
from crimecheck.execution.study import Study
from crimecheck.runner.trends import surest_part, worst_stretch
from crimecheck.runner.variance.heavy_noise import about_heavy_noise, share_met_by_run
from crimecheck.scoring.scores import clopper_pearson, mean_of, wilson
from crimecheck.scoring.widths import excess_width

_FALSE_FAILURE = 0.01  # for a scenario whose every score sits exactly on its limit
_MISSED_BREACH = 0.05  # the chance that a gross breach passes
# A gross breach is this far beyond a limit: in points of coverage, or as a share of the limit.
_GROSS_COVERAGE, _GROSS_EXCESS = 0.05, 0.5
# And this far in the share of failed fits, which lets ten fits of a slow solver pass.
_GROSS_FAILURES = 0.25
# A limit on bias is for the mean over drawn truths, so a few of them fail it only at this multiple.
_GROSS_IN_STRETCH = 2.0

CARRIED_STATE = (
    "The same data gave two answers, so each fit may have had the help of those before it. "
    "Run with rebuild=True (--rebuild), and let the solver draw only from rng=."
)


@dataclass(frozen=True)
class Item:
    """One limit for one parameter, and whether the run met it."""

    limit: str
    parameter: str
    status: Status
    message: str


@dataclass(frozen=True, repr=False)
class Check(Judgement):
    """Whether a run met its expectations: what `run.check()` gives.

    Attributes
    ----------
    name
        The scenario's.
    items
        The verdict and each limit, with its `status` and `message`.
    """

    name: str
    items: list[Item]

    @property
    def status(self) -> Status:
        return worst_status(item.status for item in self.items)

    @property
    def sentence(self) -> str:
        passed = sum(item.status == "passed" for item in self.items)
        met = f"{passed} of {len(self.items)} expectations met"
        return f"{titled(self.name)}: check {self.status} ({met})."

    def describe(self) -> list[Any]:
        unmet = [
            f"  {item.status}: {item.message}" for item in self.items if item.status != "passed"
        ]
        return ["\n".join([self.sentence, *unmet])]

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(map(asdict, self.items), columns=[part.name for part in fields(Item)])

    def json_items(self) -> dict[str, Any]:
        return {"name": self.name, "status": self.status, "items": list(map(asdict, self.items))}


def require_expectations(
    name: str, expect: Mapping[str, Any], parameters: Iterable[str], metrics: Iterable[str] = ()
) -> list[Limit]:
    """The limits in `expect`. It needs no run, so a misspelt key can be refused before any fit."""
    verdict = expect.get("verdict")
    if verdict is not None and not (isinstance(verdict, str) and verdict in MEANINGS):
        raise CrimecheckError(
            f"{name}: expect['verdict'] is no verdict. {suggest(verdict, MEANINGS)}"
        )
    limits = {key: value for key, value in expect.items() if key not in ("verdict", "max_width")}
    try:
        if expect.get("max_width") is not None:
            require_between("max_width", expect["max_width"], 1)
        return parse_limits(limits, parameters, metrics=metrics)
    except CrimecheckError as error:
        raise CrimecheckError(f"{name}: in expect, {error}") from None


def check(
    expect: Mapping[str, Any], study: Study, audit: Audit, outcomes: Outcomes, summary: pd.DataFrame
) -> Check:
    """Hold a run's audit and scores to `expect`."""
    name = study.scenario.name
    limits = require_expectations(name, expect, summary.index, outcomes.metrics)
    risk = _FALSE_FAILURE / max(len(limits), 1)
    items = [_verdict(expect.get("verdict"), audit)]
    if carries_state(audit) and not audit.waiver:
        items.append(Item("solver", "", "undecided", CARRIED_STATE))
    for limit in limits:
        if limit.score == "metric":
            items.append(_metric(limit, outcomes, risk))
        elif limit.score != "failed":
            item = _score(limit, summary.loc[limit.parameter], outcomes, risk)
            if item.status == "passed" and limit.score == "rmse":
                item = _unmet_noise(limit, study, outcomes, summary) or item
            elif item.status != "failed":
                hidden = _uncovered_member if limit.key == "min_coverage" else _trend
                item = hidden(limit, study, outcomes, risk) or item
            items.append(item)
    items += _widths(expect, limits, outcomes, study.level)
    is_whole_list = outcomes.attempted == study.most_replicates
    items += _failures(expect, limits, outcomes, risk, is_sample=not is_whole_list)
    if limits and "max_failures" not in expect:
        items += _lost_member(study, outcomes, risk)
    if all(value is None for value in expect.values()):
        message = "It expects nothing. Give it limits: @cc.register(name, expect={...})."
        items.append(Item("expect", "", "undecided", message))
    return Check(name, items)


def _verdict(expected: str | None, audit: Audit) -> Item:
    """With none expected, the audit must simply pass."""
    message, status = f"The verdict is {audit.verdict}.", audit.status
    if expected == audit.verdict and expected in ("crime", "equivalent"):
        status = "passed"
    elif expected not in (None, audit.verdict):
        message = f"The verdict is {audit.verdict}, and {expected} was expected."
        status = "undecided" if audit.verdict == "unknown" and not audit.leaked else "failed"
    if status == "undecided":
        also = "" if expected is None else ", and take the verdict out of expect"
        waive = (
            "If that cannot be settled, the limits can still be checked: give --allow-crime "
            f'"your reason" (allow_crime= in cc.run){also}.'
        )
        message = " ".join([message, *dict.fromkeys(audit.evidence.doubts), waive])
    if audit.leaked:
        message += " The solver was given the truth."
    return Item("verdict", "", status, message)


def carries_state(audit: Audit) -> bool:
    """A run's fits share a truth, so a solver that starts from its last answer starts there."""
    return any(finding.rule == "stateful-solver" for finding in audit.findings)


@dataclass(frozen=True)
class _Measured:
    """A score from `count` fits. `is_count` marks a share of fits, which is binomial."""

    value: float
    mcse: float
    count: int
    is_count: bool = False

    def bound(self, side: int, chance: float) -> float:
        """The score's true value is beyond this, above (1) or below (−1), with that chance."""
        value, mcse = self.value, self.mcse
        if not self.is_count:
            return float(value + side * mcse * scipy.special.stdtrit(self.count - 1, 1 - chance))
        # Variance reduction and antithetic pairs make the replicates count for more, or less.
        worth = value * (1 - value) / mcse**2 if mcse > 0 and 0 < value < 1 else self.count
        interval = wilson if chance > _FALSE_FAILURE else clopper_pearson
        return interval(min(value, 1) * worth, worth, 1 - 2 * chance)[side > 0]


def _held(limit: Limit, score: _Measured, gross: float, risk: float, message: str) -> Item:
    """`gross` is how far beyond the limit the score must be shown not to lie."""
    outward = -1 if limit.is_floor else 1

    def excess(value: float) -> float:
        return outward * (value - limit.value)

    status: Status
    if excess(score.bound(-outward, risk)) > 0:
        status = "failed"
    elif excess(score.value) <= 0 and excess(score.bound(outward, _MISSED_BREACH)) <= gross:
        status = "passed"
    else:
        status, message = "undecided", f"{message} More replicates would settle it."
    return Item(limit.key, limit.parameter, status, message)


def _score(limit: Limit, row: Any, outcomes: Outcomes, risk: float) -> Item:
    key, name = limit.key, limit.parameter
    if limit.score == "coverage":
        return _coverage(limit, row, outcomes, risk)
    if np.isnan(row[limit.score]):
        message = (
            f"{name} has no {limit.score}, as its truth is 0. Give {key} as a dict without it."
        )
        return Item(key, name, "undecided", message)
    score = _Measured(abs(row[limit.score]), row[f"{limit.score}_mcse"], int(row["n"]))
    shown = plus_minus(score.value, score.mcse)
    message = f"The {limit.score} of {name} is {shown}, and {key} is {limit.value:g}."
    return _held(limit, score, _GROSS_EXCESS * limit.value, risk, message)


def _coverage(limit: Limit, row: Any, outcomes: Outcomes, risk: float) -> Item:
    key, name = limit.key, limit.parameter
    intervals = int(np.isfinite(outcomes.of(name)["width"]).sum())
    if not intervals:
        return Item(key, name, "failed", f"{name} has no intervals, so {key} is not met.")
    if limit.is_floor:
        (value, mcse), count = coverage_of_attempts(row), outcomes.attempted
    else:  # here it is the misses that must not help
        scale, count = row["n"] / intervals, intervals
        value, mcse = min(row["coverage"] * scale, 1.0), row["coverage_mcse"] * scale
    shown = plus_minus(value, mcse, percent=True)
    message = f"The coverage of {name} is {shown}, and {key} is {limit.value:g}."
    if without := outcomes.attempted - intervals:
        treated = "count as misses" if limit.is_floor else "are left out"
        message += f" {without:,} fits failed or gave no interval, and {treated}."
    score = _Measured(value, mcse, count, is_count=name not in outcomes.fields)
    return _held(limit, score, _GROSS_COVERAGE, risk, message)


def _metric(limit: Limit, outcomes: Outcomes, risk: float) -> Item:
    values = metric_values(outcomes, limit)
    values = values[~np.isnan(values)]
    if not values.size:
        message = f"{limit.parameter} could not be computed for any fit."
        return Item(limit.key, limit.parameter, "failed", message)
    with np.errstate(invalid="ignore"):
        value, mcse = mean_of(values)
    score = _Measured(value, 0.0 if math.isinf(value) else mcse, values.size)
    shown = plus_minus(value, mcse)
    message = f"The mean {limit.parameter} is {shown}, and {limit.key} is {limit.value:g}."
    # A metric has no natural zero, so no breach can be called small: all must be excluded.
    return _held(limit, score, 0.0, risk, message)


def _unmet_noise(
    limit: Limit, study: Study, outcomes: Outcomes, summary: pd.DataFrame
) -> Item | None:
    """Undecided, if the noise that the run has not met could make a gross breach."""
    share = share_met_by_run(study, outcomes.attempted)
    bias, spread = summary.loc[limit.parameter, ["bias", "emp_se"]]
    if share == 1 or spread**2 < share * (((1 + _GROSS_EXCESS) * limit.value) ** 2 - bias**2):
        return None
    message = f"{limit.parameter} meets {limit.key} so far. {about_heavy_noise(share)}"
    return Item(limit.key, limit.parameter, "undecided", message)


def _trend(limit: Limit, study: Study, outcomes: Outcomes, risk: float) -> Item | None:
    """A failure, if the bias is surely beyond its limit at some truths and not in the mean."""
    if limit.score not in ("bias", "rel_bias") or limit.parameter in outcomes.fields:
        return None
    columns = outcomes.of(limit.parameter)
    part = surest_part(study, outcomes, limit, columns["estimate"] - columns["truth"], risk)
    most = limit.value
    is_drawn = study.scenario.truth_varies and not study.scenario.members
    if is_drawn and (part is None or part.size - part.doubt <= most):
        part, most = worst_stretch(outcomes, limit, risk), _GROSS_IN_STRETCH * limit.value
    if part is None or part.size - part.doubt <= most:
        return None
    message = (
        f"The part of the {limit.score} of {limit.parameter} that {part.clause} is "
        f"{plus_minus(part.size, part.mcse)}, and {limit.key} is {limit.value:g}."
    )
    return Item(limit.key, limit.parameter, "failed", message)


def _uncovered_member(limit: Limit, study: Study, outcomes: Outcomes, risk: float) -> Item | None:
    """A failure, if the coverage at one listed truth is surely below the limit."""
    name, members = limit.parameter, study.scenario.members
    if not members or study.scenario.is_stored or name in outcomes.fields:
        return None
    member, coverage, chance = least_covered(outcomes, name, members, limit.value)
    if chance >= risk:
        return None
    message = (
        f"The coverage of {name} at truth {member} of the list is {coverage:.0%}, and "
        f"{limit.key} is {limit.value:g}."
    )
    return Item(limit.key, name, "failed", message)


def _widths(
    expect: Mapping[str, Any], limits: list[Limit], outcomes: Outcomes, level: float
) -> list[Item]:
    """Huge intervals do not meet `min_coverage`. The default limit is listed only where broken."""
    if (most := expect.get("max_width", DEFAULT_MAX_WIDTH)) is None:
        return []
    is_given = "max_width" in expect
    covering = [limit.parameter for limit in limits if limit.key == "min_coverage"]
    items = []
    for name in covering or (outcomes.parameters if is_given else ()):
        excess = excess_width(outcomes, name, level)
        message = (
            f"The intervals of {name} are {excess:.3g} times as wide as its errors need, and "
            f"max_width is {most:g}{'' if is_given else ' by default'}."
        )
        if excess > most:
            items.append(Item("max_width", name, "failed", message))
        elif is_given and math.isnan(excess):
            items.append(Item("max_width", name, "undecided", f"{name} has too few intervals."))
        elif is_given:
            items.append(Item("max_width", name, "passed", message))
    return items


def _lost_member(study: Study, outcomes: Outcomes, risk: float) -> list[Item]:
    """A listed truth at which no fit succeeded has met no limit."""
    members, most = study.scenario.members, DEFAULT_MAX_FAILURES
    if not members or study.scenario.is_stored:
        return []
    if (lost := never_recovered(outcomes, members, most)) is None:
        return []
    member, fits = lost
    message = f"No fit of truth {member} of the list succeeded, in {fits:,}."
    if outcomes.attempted == study.most_replicates or members * most**fits < risk:
        return [Item("max_failures", "", "failed", f"{message} Give max_failures to allow that.")]
    return [Item("max_failures", "", "undecided", f"{message} More replicates would settle it.")]


def _failures(
    expect: Mapping[str, Any],
    limits: list[Limit],
    outcomes: Outcomes,
    risk: float,
    *,
    is_sample: bool,
) -> list[Item]:
    """Of this run's fits. The default limit is listed only where some failed, or all are few.

    is_sample: whether there are other data sets than these.
    """
    metrics = {limit.parameter for limit in limits if limit.score == "metric"}
    names = {limit.parameter for limit in limits if limit.score not in ("metric", "failed")}
    count = outcomes.attempted
    failed = count - answered(outcomes, names, metrics).size
    if (most := expect.get("max_failures", DEFAULT_MAX_FAILURES)) is None:
        return []
    gross = min(most + _GROSS_FAILURES, 1)
    too_few = limits and is_sample and scipy.special.bdtr(0, count, gross) > _MISSED_BREACH
    if not (failed or too_few or "max_failures" in expect):
        return []
    by_default = "" if "max_failures" in expect else " by default"
    message = f"{failed:,} of {count:,} fits failed, and max_failures is {most:g}{by_default}."
    if failed <= most * count and too_few:
        return [Item("max_failures", "", "undecided", f"{message} So few fits cannot show that.")]
    if failed <= most * count:
        return [Item("max_failures", "", "passed", message)]
    surprising = scipy.special.bdtrc(failed - 1, count, most) < risk
    return [Item("max_failures", "", "failed" if surprising else "undecided", message)]
