"""`pytest --crimecheck`: an audit of each test as it is written, in pytest's own process."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from crimecheck.core.display import as_text
from crimecheck.detection.judge import Audit
from crimecheck.detection.scripts.reports import audits_of
from crimecheck.plugin.records import record_audit, waiver_of
from crimecheck.tracing.process.suites import SuiteTracer
from crimecheck.tracing.record.hooks import HOOKS

_ADVICE = 'If that is the point of this test, mark it @pytest.mark.allow_crime("reason").'


class SuiteAudit(SuiteTracer):
    """Records each test's verdicts, and under `--crimecheck-strict` fails crimes and leaks."""

    def __init__(self, config: pytest.Config) -> None:
        super().__init__(self._judge)
        self.strict = config.getoption("crimecheck_strict")

    def writable(self, item: pytest.Item) -> list[str]:
        """Only temporary folders: the test itself has already written what it always does."""
        temporary = Path(tempfile.gettempdir()).resolve()
        holds_project = item.config.rootpath.resolve().is_relative_to(temporary)
        own = getattr(item, "funcargs", {}).get("tmp_path")
        return [str(folder) for folder in (None if holds_project else temporary, own) if folder]

    def _judge(self, item: pytest.Item, report: dict[str, Any], result: pytest.TestReport) -> None:
        waiver = waiver_of(item)
        own = [replace(audit, waiver=audit.waiver or waiver) for audit in _audits_it_made()]
        if result.skipped:
            return
        if report["delegated"] and not report["cases"] and not own:
            return  # it called an assertion of ours, which records its own verdict
        traced = audits_of(report, item.name, waiver) if report["cases"] or not own else []
        audits = own + traced
        for audit in [audit for audit in audits if audit.verdict != "no-validation"] or audits[:1]:
            record_audit(item, audit)

        # A test that calls `cc.audit` may well expect a crime, so only its own assertions judge it.
        failed = [audit for audit in traced if audit.status == "failed"]
        if self.strict and failed and result.passed and not item.get_closest_marker("xfail"):
            reasons = [as_text(block) for audit in failed for block in audit.describe()]
            result.outcome, result.longrepr = "failed", "\n\n".join([*reasons, _ADVICE])


def _audits_it_made() -> list[Audit]:
    """From the test's own calls of `cc.audit` and `cc.run`."""
    if not HOOKS.delegated:
        return []  # which spares most suites the import
    from crimecheck.runner.result import Run

    return [
        result.audit if isinstance(result, Run) else result
        for result in HOOKS.delegated
        if isinstance(result, Audit | Run)
    ]
