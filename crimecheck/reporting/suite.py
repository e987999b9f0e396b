"""The verdicts of a test suite as a page."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from crimecheck.detection.judge import Audit
from crimecheck.reporting.audit import audit_section
from crimecheck.reporting.page import Code, Heading, Section, write_page
from crimecheck.studies.assertions.result import Recovery

_ORDER = ["failed", "undecided", "passed"]


def verdict_section(test: str, audit: Audit, recovery: Recovery | None) -> Section:
    audited = audit_section(audit)
    badge = audit.verdict + ", waived" * bool(audit.waiver)
    title, where = test.partition("::")[2] or test, Code(test, "The test")
    if recovery is None:
        return Section(title, audited.sentence, [where, *audited.blocks], badge, audit.status)
    blocks: list[Any] = [where, *recovery.describe()[1:], Heading(f"The audit: {audit.verdict}")]
    blocks += [audited.sentence, *audited.blocks]
    return Section(title, recovery.sentence, blocks, f"{recovery.status}: {badge}", recovery.status)


def write_suite_page(
    path: Path, tally: str, waivers: Sequence[tuple[str, str]], sections: Sequence[Section]
) -> None:
    """`waivers` are pairs of a test and its reason. What needs attention comes first."""
    blocks = [Heading("Waivers"), pd.DataFrame(waivers, columns=["test", "reason"])]
    overview = Section("This test run", tally, blocks if waivers else [])
    ordered = sorted(sections, key=lambda section: _ORDER.index(section.tone))
    write_page(path, "crimecheck: a test suite's verdicts", [overview, *ordered])
