"""The verdicts of a test suite as a page."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from crimecheck.detection.judge import Audit
from crimecheck.reporting.audit import NOT_AUDITED, audit_section
from crimecheck.reporting.page import Code, Heading, Section
from crimecheck.reporting.writing import write_report
from crimecheck.runner.marks import honesty_mark, solver_mark
from crimecheck.studies.assertions.result import Recovery

_ORDER = ("failed", "undecided", "passed")


def recovery_section(recovery: Recovery) -> Section:
    """The outcome of `assert_recovers`, which does not carry its audit."""
    marks = [NOT_AUDITED, solver_mark(recovery.status, recovery.sentence)]
    return Section(recovery.name, "", recovery.describe()[1:], tone=recovery.status, marks=marks)


def verdict_section(test: str, audit: Audit, recovery: Recovery | None) -> Section:
    """One test, by its pytest id. The section's tone is the test's outcome."""
    audited = audit_section(audit)
    title, where = test.partition("::")[2] or test, Code(test)
    if recovery is None:
        return replace(audited, title=title, blocks=[where, *audited.blocks], tone=audit.status)
    recovered = recovery_section(recovery)
    return replace(
        recovered,
        title=title,
        blocks=[where, *recovered.blocks, Heading("What the audit shows"), *audited.blocks],
        marks=[honesty_mark(audit), recovered.marks[1]],
    )


def write_suite_page(
    path: Path, tally: str, waivers: Sequence[tuple[str, str]], sections: Sequence[Section]
) -> None:
    """`waivers` are pairs of a test and its reason. What needs attention comes first."""
    blocks = [Heading("Waivers", is_open=True), pd.DataFrame(waivers, columns=["test", "reason"])]
    summary = Section("This test run", tally, blocks if waivers else [])
    ordered = sorted(sections, key=lambda section: _ORDER.index(section.tone))
    write_report(path, "crimecheck: a test suite's verdicts", [summary, *ordered])
