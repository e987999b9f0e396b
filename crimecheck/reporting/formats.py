"""Markdown for a pull request, and JUnit for a CI server. Users' text stays text in both."""

import re
import xml.etree.ElementTree as ET
from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd

from crimecheck.reporting.markup import as_code, markdown_table, printable
from crimecheck.runner.expectations import Check
from crimecheck.studies.stored.compare_result import CALLS, STATUS_OF_CALL, Comparison

_MOST_ROWS = 150  # of a table: GitHub takes 65,536 characters in a comment


class JUnitCase(NamedTuple):
    """`status` is "passed", "failed", "undecided" or "bad-input"."""

    group: str
    name: str
    status: str
    message: str


def _cell(text: str) -> str:
    """Anything that GitHub might read as markup or as a link goes into a code span."""
    is_plain = re.fullmatch(r"[A-Za-z0-9 ,%→–+-]*|[-+.\de%]*( m?s)?", text)  # words, or a number
    return text if is_plain else as_code(text)


def _table(table: pd.DataFrame) -> str:
    rows = [[_cell(str(cell)) for cell in row] for row in table.head(_MOST_ROWS).to_numpy()]
    more = f"\n\n… and {len(table) - _MOST_ROWS:,} more." if len(table) > _MOST_ROWS else ""
    return markdown_table(list(map(_cell, table.columns)), rows) + more


def comparison_markdown(comparison: Comparison) -> str:
    """What moved comes first, and what stayed the same is folded away."""
    moved, same = comparison.shown("worse", "undecided", "better", "new"), comparison.shown("same")
    blocks = [f"### crimecheck\n\n**{comparison.sentence}**"]
    if len(moved):
        blocks.append(_table(moved))
    if len(same):
        blocks.append(
            f"<details><summary>{len(same):,} the same</summary>\n\n{_table(same)}\n\n</details>"
        )
    blocks += [f"- {as_code(note)}" for note in comparison.remarks]
    return "\n\n".join(blocks) + "\n"


def comparison_cases(comparison: Comparison) -> list[JUnitCase]:
    """A case for each score."""
    rows = comparison.shown(*CALLS).sort_index()
    return [
        JUnitCase(
            row.scenario,
            f"{row.parameter} {row.score}".strip(),
            STATUS_OF_CALL.get(row.call, "passed"),
            " ".join(
                filter(None, [f"{row.call}:", row.old and f"{row.old} → {row.new}", row.note])
            ),
        )
        for row in rows.itertuples()
    ]


def check_cases(checks: list[Check], errors: dict[str, str]) -> list[JUnitCase]:
    """A case for each limit, and for each scenario that could not be run."""
    return [
        JUnitCase(check.name, f"{item.parameter} {item.limit}".strip(), item.status, item.message)
        for check in checks
        for item in check.items
    ] + [JUnitCase(name, "run", "bad-input", message) for name, message in errors.items()]


def junit(title: str, cases: Iterable[JUnitCase]) -> str:
    """Undecided is "skipped", so that it is never counted as a pass."""
    tags = {"failed": "failure", "bad-input": "error", "undecided": "skipped"}
    root = ET.Element("testsuites")
    suite = ET.SubElement(root, "testsuite", name=title)
    for case in cases:
        names = {"classname": printable(case.group), "name": printable(case.name)}
        element = ET.SubElement(suite, "testcase", names)
        if case.status in tags:
            ET.SubElement(element, tags[case.status], message=printable(case.message))
    counts = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    suite.attrib |= {name: str(len(list(suite.iter(tag)))) for name, tag in counts.items()}
    ET.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ET.tostring(root, "unicode") + "\n"
