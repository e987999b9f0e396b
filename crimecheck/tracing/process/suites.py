"""Tracing a pytest run, and examining each test when its body has ended."""

from __future__ import annotations

import json
import sys
import time
import unittest
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from crimecheck.tracing.process.isolation import run_isolated
from crimecheck.tracing.process.pytest_run import pytest_hook
from crimecheck.tracing.process.reports import has_numbers, write_reports
from crimecheck.tracing.process.scripts import cause_of
from crimecheck.tracing.record.hooks import HOOKS
from crimecheck.tracing.record.importing import trace_imports, trace_loaded_modules

# An examination repeats parts of the test. It gets these seconds, and this many times the test's.
PATIENCE = 60.0
REPEATS = 3

_NOT_TRACED = (
    "The test's file is part of a large package, and was not traced. Begin its name with test_."
)

# The innermost wrapper, so that the work of other plugins stays off the tape.
_around = pytest_hook(hookwrapper=True, trylast=True)


class SuiteTracer:
    """A pytest plugin. It calls `deliver(item, report, test_report)` after each test's body.

    `report` is the examination's, and `test_report` is pytest's, which may still be changed.
    """

    def __init__(self, deliver: Callable[[Any, dict[str, Any], Any], None]) -> None:
        self.deliver = deliver
        self.finder: Any = None
        self.kept = 0  # the nodes of modules, and of fixtures that outlive a test
        self.errors: list[BaseException] = []  # of the present test and its subtests
        self.seconds: float | None = None  # that its body took; None until that has ended

    def writable(self, item: Any) -> list[str] | None:
        """The folders in which an examination may write. None if the process is protected."""
        return None

    def pytest_sessionstart(self) -> None:
        self.finder = trace_imports()
        trace_loaded_modules()

    def pytest_unconfigure(self) -> None:
        HOOKS.pause()
        if self.finder in sys.meta_path:
            sys.meta_path.remove(self.finder)
        HOOKS.rewind(0)

    @_around
    def pytest_make_collect_report(self) -> Iterator[None]:
        HOOKS.record()
        yield
        HOOKS.pause()
        self.kept = len(HOOKS.tape.nodes)

    @_around
    def pytest_runtest_setup(self) -> Iterator[None]:
        self.errors, self.seconds = [], None
        HOOKS.rewind(self.kept)
        HOOKS.record()
        yield
        HOOKS.pause()

    @_around
    def pytest_fixture_setup(self, fixturedef: Any) -> Iterator[None]:
        yield
        if fixturedef.scope != "function":
            self.kept = len(HOOKS.tape.nodes)

    @_around
    def pytest_runtest_call(self) -> Iterator[None]:
        started = time.monotonic()
        HOOKS.record()
        yield
        HOOKS.pause()
        self.seconds = time.monotonic() - started

    @_around
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Iterator[None]:
        """Only here is the error of a `unittest` case known: running the case raises nothing."""
        outcome: Any = yield
        if call.when != "call":
            return
        if call.excinfo:
            self.errors.append(call.excinfo.value)
        if self.seconds is not None:  # otherwise this is the report of a subtest
            about = {
                "name": item.nodeid,
                "script": Path(item.nodeid.partition("::")[0]).name,
                "delegated": bool(HOOKS.delegated),
                "seconds": self.seconds,
            }
            report = self._examine(item, about | self._how_it_ended(item), self.seconds)
            self.deliver(item, report, outcome.get_result())

    def _how_it_ended(self, item: Any) -> dict[str, Any]:
        """A plain test's failed `assert` is its result. Any other error leaves work unseen."""
        is_case = isinstance(getattr(item, "instance", None), unittest.TestCase)
        stops = [error for error in self.errors if is_case or not isinstance(error, AssertionError)]
        ending = cause_of(stops[0], "The test") if stops else None
        return {"ending": ending, "passed": not self.errors}

    def _examine(self, item: Any, about: dict[str, Any], seconds: float) -> dict[str, Any]:
        empty = {**about, "cases": [], "doubts": [], "unseen": [], "quotes": {}, "finished": False}
        module = getattr(item, "module", None)
        if module is not None and "_cc_" not in vars(module):  # an empty tape then shows nothing
            return empty | {"finished": True, "unseen": [_NOT_TRACED]}
        nodes = HOOKS.tape.nodes[self.kept :]
        computed = has_numbers(nodes) or any(node.parents for node in nodes)
        if not (computed or HOOKS.overflowed or HOOKS.elsewhere):
            return empty | {"finished": True}
        lines = run_isolated(
            lambda out: write_reports(out, about, self.kept),
            PATIENCE + REPEATS * seconds,
            self.writable(item),
        )
        return json.loads(lines[-1]) if lines else empty
