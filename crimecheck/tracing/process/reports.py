"""The examination of a tape, as plain data that another process can read."""

from __future__ import annotations

import importlib.util
import json
import linecache
import sys
from typing import IO, Any

from crimecheck.tracing.record.hooks import HOOKS
from crimecheck.tracing.record.tape import Node, ancestors, in_order
from crimecheck.tracing.rules.examination import Examination


def write_reports(out: IO[str], about: dict[str, Any], since: int = 0) -> None:
    """One line of JSON after each step, so that a hang loses only what was still to come.

    The nodes before `since` matter only where the later ones came from them.
    """
    tape = HOOKS.tape
    HOOKS.pause()
    report: dict[str, Any] = {**about, "cases": [], "doubts": [], "finished": False}
    report["unseen"] = _blind_spots()
    _write(out, report)
    nodes = in_order(ancestors(tape.nodes[since:])) if since else tape.nodes
    if has_numbers(nodes):
        if "numpy" not in sys.modules and importlib.util.find_spec("numpy") is None:
            report["doubts"] = ["Examining the numbers needs NumPy, which this Python lacks."]
        else:
            importlib.import_module("numpy")
            examination = Examination(tape, nodes)
            for _ in examination.run():
                _write(out, report | examination.report())
            report |= examination.report()
    _write(out, report | {"finished": True})


def has_numbers(nodes: list[Node]) -> bool:
    return any(each.numeric and each.kind != "leaf" for each in nodes)


def _blind_spots() -> list[str]:
    spots = [f"{file} is nested too deeply to be traced." for file in HOOKS.untraced]
    if HOOKS.overflowed:
        spots.append("Part of the run was not traced.")
    if HOOKS.elsewhere:
        spots.append(
            "Some of the work was done in other threads or processes, which are not traced."
        )
    return spots


def _write(out: IO[str], report: dict[str, Any]) -> None:
    places = [where for case in report["cases"] for where in case["sites"].values()]
    places += [finding[2] for case in report["cases"] for finding in case["findings"]]
    quotes = {where: _quote(where) for where in places if where}
    out.write(json.dumps(report | {"quotes": quotes}) + "\n")
    out.flush()


def _quote(location: str) -> str:
    """The line, and those that its open brackets run on to."""
    file, _, line = location.rpartition(":")
    text = ""
    for number in range(int(line), int(line) + 6):
        text += linecache.getline(file, number)
        if sum(map(text.count, "([{")) <= sum(map(text.count, ")]}")):
            break
    return text.strip()[:600]
