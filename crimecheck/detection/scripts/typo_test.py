"""`--prove`: make the shared model wrong, run the code again, and see whether its checks notice.

It is a demonstration for the reader, and changes no verdict.
"""

from typing import Any, NamedTuple

from crimecheck.detection.judge import Audit
from crimecheck.detection.scripts.launch import ScriptJob
from crimecheck.detection.scripts.reports import shortened
from crimecheck.detection.scripts.traced_run import traced_reports
from crimecheck.tracing.record.typo import ERROR

MOST_TYPOS = 3  # for one script or test, since each costs a whole run


class _SharedPart(NamedTuple):
    file: str
    line: int
    label: str
    rule: str  # of the finding that names it


class TypoTest:
    """The runs with a typo of one job. A suite's tests that share a function share its run."""

    def __init__(self, job: ScriptJob) -> None:
        self.job = job
        self._runs: dict[tuple[str, int], dict[str, dict[str, Any]]] = {}

    def add_notes(self, name: str, report: dict[str, Any], audits: list[Audit]) -> None:
        """Tell each audit of the script or test `name` what became of its checks."""
        parts = {_shared_part(case) for case in report.get("cases", [])}
        tried = sorted(part for part in parts if part)[:MOST_TYPOS]
        for part in tried:
            note = f"Typo test: {self._outcome(name, report, part)}"
            for audit in audits:
                if _is_about(audit, part):
                    audit.evidence.notes.append(note)
        if not tried:
            for audit in audits:
                if audit.verdict != "no-validation":
                    audit.evidence.notes.append(
                        "There is no shared function or operator to make the typo test on."
                    )

    def _outcome(self, name: str, report: dict[str, Any], part: _SharedPart) -> str:
        impossible = f"the typo test could not be made on {part.label}."
        if not report.get("passed"):
            return impossible
        place = part.file, part.line
        if place not in self._runs:
            self._runs[place] = traced_reports(self.job, typo=place)
        again = self._runs[place].get(name, {})
        if not again.get("typos"):
            return impossible
        lead = f"with {part.label} wrong by {ERROR:.0%}, this test"
        if not again["passed"]:
            return f"{lead} fails."
        if any(case["asserted"] for case in report["cases"]):
            return f"{lead} still passes."
        return f"{lead} still passes: no assertion on the result was seen."


def _shared_part(case: dict[str, Any]) -> _SharedPart | None:
    if case["shared"]:
        file, line, name = case["shared"][0]
        return _SharedPart(file, line, f"`{name}()`", "shared-code")
    if case.get("operator"):
        file, line, name = case["operator"]
        return _SharedPart(file, line, f"the operator `{name}`", "shared-operator")
    return None


def _is_about(audit: Audit, part: _SharedPart) -> bool:
    """A function's finding points at its definition. An operator's may point at its use."""
    place = shortened(f"{part.file}:{part.line}")
    return any(
        finding.location == place or finding.rule == part.rule == "shared-operator"
        for finding in audit.findings
    )
