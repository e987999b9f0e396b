"""From what the tracer reports of a script or a test, to verdicts."""

import re
from pathlib import Path
from typing import Any

from crimecheck.detection.evidence import Evidence, Finding, Mismatch
from crimecheck.detection.judge import MEANINGS, Audit, judge

_NOTHING = (
    "It ran to its end, and no number that it computed from a known truth was inverted and "
    "brought back to that truth."
)


def audits_of(report: dict[str, Any], name: str, allow_crime: str | None = None) -> list[Audit]:
    """One for each place that inverts; one in all, if there is none."""
    problems = [*filter(None, [report.get("ending")]), *report.get("doubts", [])]
    if report.get("failed_check") and report.get("cases"):
        remarks, problems = problems[:1], problems[1:]
    else:
        remarks = []
    if "cases" in report and not report["finished"]:
        problems.append(
            "The examination did not finish: a function that it called again hung or crashed."
        )
    by_place: dict[Any, Audit] = {}
    for case in report.get("cases", []):
        audit = judge(_evidence(case, name, report["quotes"], remarks), allow_crime)
        key = case["sites"].get("made"), case["sites"]["inverted"], audit.verdict
        by_place[key] = max(by_place.get(key, audit), audit, key=_weight)
    audits = sorted(by_place.values(), key=lambda each: _in_order(each.evidence.sites["inverted"]))
    if len(audits) > 1:
        for audit in audits:
            audit.evidence.name = _title(name, audit.evidence.sites["inverted"])
    if all(each.verdict == "no-validation" for each in audits):
        problems += report.get("unseen", [])
    if report.get("delegated") and not audits:
        problems.append(
            "It hands its work to crimecheck. Audit the scenario, by name or as file.py::function."
        )
    if problems:
        # What was not seen may hold a crime, so it stands beside the verdicts as a doubt.
        audits.append(judge(Evidence(name, notes=list(map(shortened, problems))), allow_crime))
    elif not audits:
        audits.append(judge(Evidence(name, no_validation=_NOTHING), allow_crime))
    return sorted(audits, key=lambda each: list(MEANINGS).index(each.verdict))


def _evidence(
    case: dict[str, Any], name: str, quotes: dict[str, str], remarks: list[str]
) -> Evidence:
    sites = {role: shortened(where) for role, where in case["sites"].items()}
    size = case["mismatch"]
    return Evidence(
        name,
        findings=[
            Finding(rule, shortened(text), shortened(at)) for rule, text, at in case["findings"]
        ],
        mismatch=Mismatch(size[0], size[1], size[2], sites.get("made", "")) if size else None,
        separate=True,
        no_validation=case["no_validation"] and shortened(case["no_validation"]),
        sites=sites,
        notes=list(map(shortened, case["notes"] + remarks)),
        quotes={shortened(where): text for where, text in quotes.items()},
    )


def shortened(text: str) -> str:
    """Paths below the working folder, relative to it."""
    here = Path.cwd()
    return (
        text if here == here.parent else re.sub(rf"(?<![\w/]){re.escape(str(here))}[/\\]", "", text)
    )


def _title(name: str, location: str) -> str:
    file, _, line = location.rpartition(":")
    file, _, cell = file.partition("[cell ")
    audited, colons, test = name.partition("::")
    if Path(file).name != Path(audited).name:
        return f"{name}, inversion at {location}"
    where = f"cell {cell[:-1]}, line {line}" if cell else f"line {line}"
    return f"{audited if colons else Path(audited).name}{colons}{test}, inversion at {where}"


def _in_order(location: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(9), location)


def _weight(audit: Audit) -> tuple[bool, int]:
    """Of the turns of a loop, the one that shows most stands for all."""
    return audit.leaked, len(audit.evidence.sites)
