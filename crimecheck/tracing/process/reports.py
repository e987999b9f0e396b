"""The examination of a tape, as plain data that another process can read."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import linecache
import sys
import time
from typing import IO, Any, TypedDict

from crimecheck.tracing.query.history import History
from crimecheck.tracing.query.inversion import Inferred, Inversion, Measured
from crimecheck.tracing.query.lines import lines_of
from crimecheck.tracing.query.naming import name_of_node
from crimecheck.tracing.record.hooks import HOOKS
from crimecheck.tracing.record.tape import Node, ancestors, finished_tape, in_order
from crimecheck.tracing.rules.examination import Examination
from crimecheck.tracing.rules.handover import on_both_sides, roles_of, roles_to_hand_over

_MOST_DOUBTS = 5
_QUOTED_LINES, _QUOTED_CHARACTERS = 6, 600


class MismatchReport(TypedDict):
    """The measured size of δ, with the fields of `detection.evidence.Mismatch`."""

    relative: float
    distance: float | None
    absorbed: float | None
    rounding: float
    artefact: str


class CaseReport(TypedDict):
    """One inversion. A place is `file:line`."""

    rule: str  # that recognised it; "" if none did
    sites: dict[str, str]  # see `query.lines`
    roles: dict[str, tuple[str, str]]  # an expression and its place, for "data", "truth", ...
    mismatch: MismatchReport | None
    inferred: str | None  # why the two sides agree, where that was not measured
    no_validation: str | None
    findings: list[tuple[str, str, str]]  # the rule, the message and the place
    doubts: list[str]
    notes: list[str]
    advice: str
    both_sides: list[str]  # what served the simulation and the solver, if it is undecided
    repeats: int
    asserted: bool
    shared: list[tuple[str, int, str]]  # functions, by file, line and name
    operator: tuple[str, int, str] | None  # where the shared one is assigned, and its name


class Report(TypedDict):
    """One script or test. The caller adds how it ended."""

    cases: list[CaseReport]
    findings: list[tuple[str, str, str]]  # that belong to no inversion
    doubts: list[str]  # what could not be examined
    unseen: list[str]  # what was not traced
    quotes: dict[str, str]  # the source at each place
    roles: dict[str, tuple[str, str]]  # the likely ones, if there are doubts and no case has any
    finished: bool


def write_reports(out: IO[str], about: dict[str, Any], since: int = 0) -> None:
    """One line of JSON after each case, so that a hang loses only what was still to come.

    The nodes before `since` matter only where the later ones came from them.
    """
    tape = HOOKS.tape
    HOOKS.pause()
    unseen = [*about.get("unseen", ()), *_blind_spots()]
    report = Report(
        cases=[], findings=[], doubts=[], unseen=unseen, quotes={}, roles={}, finished=False
    )
    _write(out, about, report)
    nodes = in_order(ancestors(tape.nodes[since:])) if since else tape.nodes
    about = about | {"draws": any(node.kind == "draw" or node.random for node in nodes)}
    if has_numbers(nodes) and "numpy" not in sys.modules and not importlib.util.find_spec("numpy"):
        report["doubts"] = ["Examining the numbers needs NumPy, which this Python lacks."]
    elif has_numbers(nodes):
        importlib.import_module("numpy")
        examination = Examination(tape, nodes)
        with finished_tape():
            _examine(examination, report, about, out)
    report["finished"] = True
    _write(out, about, report)


def _examine(examination: Examination, report: Report, about: dict[str, Any], out: IO[str]) -> None:
    """Fill in the report."""
    for _ in examination.run():
        report["cases"] = list(map(_case_report, examination.book.cases))
        _write(out, about, report)
    cases = examination.book.cases
    report["cases"] = list(map(_case_report, cases))
    report["findings"] = examination.findings
    about["ambiguous"] = any(case.is_ambiguous and case.doubts for case in cases)
    report["doubts"] = list(dict.fromkeys(examination.doubts))[:_MOST_DOUBTS]
    named, script = set(), about.get("script", "")
    for case, described in zip(cases, report["cases"]):
        if case.no_validation is None and (case.key, case.clears) not in named:
            named.add((case.key, case.clears))  # the turns of a loop have the same names
            _name_roles(examination.history, case, described, script)
    is_open = report["doubts"] or report["unseen"]
    if is_open and not any(case.convicts or case.doubts for case in cases):
        with contextlib.suppress(Exception):
            report["roles"] = dict(roles_to_hand_over(examination.history, None, script))


def has_numbers(nodes: list[Node]) -> bool:
    """Whether anything was computed that could be a validation."""
    return any((node.numeric and node.kind != "leaf") or node.watch for node in nodes)


def _case_report(case: Inversion) -> CaseReport:
    is_judged = case.no_validation is None
    agreement = case.agreement if is_judged else None
    sites = lines_of(case) if is_judged else {"inverted": case.site.location}
    return CaseReport(
        rule=case.rule,
        sites={role: where for role, where in sites.items() if where},
        roles={},
        mismatch=_mismatch(agreement, case.absorbed) if isinstance(agreement, Measured) else None,
        inferred=agreement.reason if isinstance(agreement, Inferred) else None,
        no_validation=case.no_validation,
        findings=case.findings if is_judged else [],
        doubts=case.doubts if is_judged else [],
        notes=case.notes if is_judged else [],
        advice=case.advice,
        both_sides=[],
        repeats=case.repeats,
        asserted=case.asserted,
        shared=list(case.shared) if is_judged else [],
        operator=None,
    )


def _mismatch(size: Measured, absorbed: float | None) -> MismatchReport:
    return MismatchReport(
        relative=size.relative,
        distance=size.distance,
        absorbed=absorbed,
        rounding=size.rounding,
        artefact=size.artefact,
    )


def _name_roles(history: History, case: Inversion, report: CaseReport, script: str) -> None:
    with contextlib.suppress(Exception):  # a verdict must not be lost for want of a name
        is_settled = case.convicts or case.clears
        roles = roles_of(history, case) if is_settled else roles_to_hand_over(history, case, script)
        report["roles"] = dict(roles)
        if case.agreement is None:
            report["both_sides"] = on_both_sides(history, case)
        if name := case.operator and name_of_node(history, case.operator):
            file, _, line = name.location.rpartition(":")
            report["operator"] = file, int(line), name.expression


def _blind_spots() -> list[str]:
    spots = [f"{file} is nested too deeply to be traced." for file in HOOKS.untraced]
    if HOOKS.overflowed:
        spots.append("Part of the run was not traced.")
    if HOOKS.elsewhere:
        spots.append(
            "Some of the work was done in other threads or processes, which are not traced."
        )
    return spots


def _write(out: IO[str], about: dict[str, Any], report: Report) -> None:
    cases = report["cases"]
    findings = [*report["findings"], *(finding for case in cases for finding in case["findings"])]
    places = [where for case in cases for where in case["sites"].values()]
    places += [where for _, _, where in findings]
    report["quotes"] = {where: _quote(where) for where in places if where}
    out.write(json.dumps({**about, **report, "spent": time.process_time()}) + "\n")
    out.flush()


def _quote(location: str) -> str:
    """The line, and those that its open brackets run on to."""
    file, _, line = location.rpartition(":")
    text = ""
    for number in range(int(line), int(line) + _QUOTED_LINES):
        text += linecache.getline(file, number)
        if sum(map(text.count, "([{")) <= sum(map(text.count, ")]}")):
            break
    return text.strip()[:_QUOTED_CHARACTERS]
