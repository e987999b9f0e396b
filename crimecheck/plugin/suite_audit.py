"""`pytest --crimecheck`: an audit of each test as it is written."""

from dataclasses import replace
from typing import Any

import pytest

from crimecheck.core.display import as_text
from crimecheck.detection.judge import Audit
from crimecheck.detection.scripts.reports import audits_of
from crimecheck.plugin.records import record_audit, waiver_of
from crimecheck.tracing.process.suites import SuiteTracer
from crimecheck.tracing.record.hooks import HOOKS


class SuiteAudit(SuiteTracer):
    def __init__(self, config: pytest.Config) -> None:
        super().__init__(self._judge)
        self.strict = config.getoption("crimecheck_strict")

    def _judge(self, item: pytest.Item, report: dict[str, Any], outcome: Any) -> None:
        own = []
        for result in HOOKS.delegated:  # the assertions record their own verdicts
            if isinstance(result, Audit) or type(result).__name__ == "Run":
                audit = result if isinstance(result, Audit) else result.audit
                own.append(replace(audit, waiver=audit.waiver or waiver_of(item)))
        if report["delegated"] and not report["cases"] and not own:
            return
        if outcome.excinfo and issubclass(outcome.excinfo[0], pytest.skip.Exception):
            return
        audits = own + (
            audits_of(report, item.name, waiver_of(item)) if report["cases"] or not own else []
        )
        judged = [each for each in audits if each.verdict != "no-validation"] or audits[:1]
        for audit in judged:
            record_audit(item, audit)
        # A test that calls `cc.audit` may well expect a crime, so only its own assertions judge it.
        failed = [each for each in judged if each.status == "failed" and each not in own]
        if self.strict and failed and not outcome.excinfo:
            reasons = [as_text(block) for each in failed for block in each.describe()]
            advice = (
                'If that is the point of this test, mark it @pytest.mark.allow_crime("reason").'
            )
            message = "\n\n".join([*reasons, advice])
            outcome.force_exception(pytest.fail.Exception(message, pytrace=False))
