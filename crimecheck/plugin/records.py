"""Verdicts on their way from a test to its report, which xdist may send to another process."""

import base64
import pickle
from typing import TYPE_CHECKING, Any, TypedDict

import pytest

if TYPE_CHECKING:
    from crimecheck.detection.judge import Audit
    from crimecheck.studies.assertions.result import Recovery

_MOST_KEPT = 10  # for one test: under Hypothesis it may assert hundreds of times
# Kept on each test: the verdicts that no report has taken yet, and whether any ever was.
_PENDING = pytest.StashKey[list[tuple["Audit", "Recovery | None"]]]()
_RECORDED = pytest.StashKey[bool]()


class PytestRecord(TypedDict):
    """Plain data only. `section` is the pickled part of the page, if one was asked for."""

    test: str
    name: str
    verdict: str
    status: str
    detail: str
    waiver: str | None
    section: str | None


def waiver_of(item: pytest.Item) -> str | None:
    """The reason in the test's `allow_crime` marker. A marker without one waives nothing."""
    marker = item.get_closest_marker("allow_crime")
    reason = next(iter(marker.args), marker.kwargs.get("reason")) if marker else None
    return reason if isinstance(reason, str) and reason.strip() else None


def record_audit(item: pytest.Item, audit: "Audit", recovery: "Recovery | None" = None) -> None:
    """Show a verdict in the summary, JUnit and the page. Call it in teardown at the latest."""
    pending = item.stash.setdefault(_PENDING, [])
    if len(pending) >= _MOST_KEPT:  # the newest of a kind takes the place of the one before
        kind = _kind(audit, recovery)
        if alike := [index for index, earlier in enumerate(pending) if _kind(*earlier) == kind]:
            del pending[alike[-1]]
    pending.append((audit, recovery))


def _kind(audit: "Audit", recovery: "Recovery | None") -> tuple[str, str | None, str]:
    """What makes two verdicts alike, so that one may stand for both."""
    return audit.verdict, audit.waiver, (recovery or audit).status


def take_records(item: pytest.Item, *, last: bool) -> list[PytestRecord]:
    """What was recorded since the last call. It becomes JUnit properties too.

    last: whether the test is over. A waiver is then listed even if nothing was audited.
    """
    records = []
    while pending := item.stash.get(_PENDING, None):
        audit, recovery = pending.pop(0)
        records.append(_record(item, audit, recovery))
        item.user_properties += _properties(audit, recovery)
        item.stash[_RECORDED] = True
    if last and _RECORDED not in item.stash and (waiver := waiver_of(item)):
        item.user_properties.append(("crimecheck.waiver", waiver))
        records.append(
            PytestRecord(
                test=item.nodeid,
                name="",
                verdict="not audited",
                status="passed",
                detail="",
                waiver=waiver,
                section=None,
            )
        )
    return records


def _record(item: pytest.Item, audit: "Audit", recovery: "Recovery | None") -> PytestRecord:
    """One verdict as plain data. Its section is made here, where the audit itself still is."""
    section = None
    if item.config.getoption("crimecheck_report") and audit.verdict != "no-validation":
        from crimecheck.reporting.suite import verdict_section

        made = verdict_section(item.nodeid, audit, recovery)
        section = base64.b64encode(pickle.dumps(made)).decode("ascii")
    rules = ", ".join(dict.fromkeys(finding.rule for finding in audit.findings))
    return PytestRecord(
        test=item.nodeid,
        name=audit.evidence.name,
        verdict=audit.verdict,
        status=(recovery or audit).status,
        detail=recovery.brief if recovery else rules,
        waiver=audit.waiver,
        section=section,
    )


def _properties(audit: "Audit", recovery: "Recovery | None") -> list[tuple[str, object]]:
    """One verdict and its scores, as the names and values of JUnit's properties."""
    values: dict[str, Any] = {
        "scenario": audit.evidence.name,
        "verdict": audit.verdict,
        "status": (recovery or audit).status,
        "findings": ",".join(dict.fromkeys(finding.rule for finding in audit.findings)) or None,
        "waiver": audit.waiver,
    }
    if recovery:
        values |= {"seed": recovery.seed, "calls": recovery.calls}
        for check in recovery.checks:
            values[".".join(filter(None, [check.score, check.parameter]))] = check.value
    given = {name: value for name, value in values.items() if value is not None}
    return [(f"crimecheck.{name}", str(value)) for name, value in given.items()]
