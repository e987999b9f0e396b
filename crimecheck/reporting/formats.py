"""Markdown for a pull request, and JUnit for a CI server. Users' text stays text in both."""

import os
import re
import xml.etree.ElementTree as ET
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from crimecheck.runner.expectations import Check
from crimecheck.studies.stored.compare_result import CALLS, STATUS_OF_CALL, Comparison

_MOST_ROWS = 150  # of a table: GitHub takes 65,536 characters in a comment
_LONGEST_TEXT = 300
# The folders of an absolute path: on a drive or a share, where they may hold spaces, or from /.
_FOLDERS = re.compile(
    r"""(?<![\w.])(?:[A-Za-z]:[\\/]+|\\{2,})(?:[^\\/:'"\n]+[\\/]+)+"""
    r"""|(?<![\w./:<)\]~])/(?:[^\s/'"]+/)+"""
)


class JUnitCase(NamedTuple):
    """`status` is "passed", "failed", "undecided" or "bad-input"."""

    group: str
    name: str
    status: str
    message: str


def without_folders(text: str) -> str:
    """With each absolute path cut down to its file, since a page is made to be sent to others."""
    home = os.path.expanduser("~")  # noqa: PTH111 (pathlib raises where there is none)
    if len(Path(home).parts) > 2:  # it may hold a space, or be the whole path
        text = re.sub(re.escape(home) + r"(?=([\\/])|\b)", lambda at: "/~" if at[1] else "~", text)
    return _FOLDERS.sub("", text)


def _printable(text: str) -> str:
    """On one line, with no control character: XML cannot hold those."""
    return "".join(c if c.isprintable() else " " if c.isspace() else ascii(c)[1:-1] for c in text)


def as_code(text: str) -> str:
    """A code span, since outside one GitHub makes links of addresses, @names and #numbers."""
    text = without_folders(text)
    text = _printable(text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "…")
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if text.strip() else ""


def _cell(text: str) -> str:
    if re.fullmatch(r"[A-Za-z0-9 ,%→–+-]*|[-+.\de%]*( m?s)?", text):  # plain words, or a number
        return text
    # In a table a bar ends the cell even inside a code span, unless it is escaped.
    return as_code(re.sub(r"\\(?=\|)", r"\\ ", text)).replace("|", r"\|")


def _table(rows: pd.DataFrame) -> str:
    cells = [
        list(rows.columns),
        ["---"] * rows.shape[1],
        *rows.head(_MOST_ROWS).to_numpy().tolist(),
    ]
    lines = ["| " + " | ".join(_cell(str(cell)) for cell in row) + " |" for row in cells]
    more = f"\n\n… and {len(rows) - _MOST_ROWS:,} more." if len(rows) > _MOST_ROWS else ""
    return "\n".join(lines) + more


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
        names = {"classname": _printable(case.group), "name": _printable(case.name)}
        element = ET.SubElement(suite, "testcase", names)
        if case.status in tags:
            ET.SubElement(element, tags[case.status], message=_printable(case.message))
    counts = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    suite.attrib |= {name: str(len(list(suite.iter(tag)))) for name, tag in counts.items()}
    ET.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ET.tostring(root, "unicode") + "\n"
