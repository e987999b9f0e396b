"""Tracing a pytest run, test by test. Each test is examined in a forked copy of the process."""

from __future__ import annotations

import json
import os
import select
import signal
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from crimecheck.tracing.process.redirecting import redirect_writes
from crimecheck.tracing.process.reports import has_numbers, write_reports
from crimecheck.tracing.record.hooks import HOOKS
from crimecheck.tracing.record.importing import trace_imports, trace_loaded_modules

_PATIENCE = 60.0


def _wrapper(method: Any) -> Any:
    """`pytest.hookimpl(hookwrapper=True, trylast=True)`, without importing pytest."""
    method.pytest_impl = {"hookwrapper": True, "trylast": True}
    return method


class SuiteTracer:
    """A pytest plugin. It calls `deliver(item, report, outcome)` when a test's body has ended."""

    def __init__(self, deliver: Callable[[Any, dict[str, Any], Any], None]) -> None:
        self.deliver = deliver
        self.finder: Any = None
        self.kept = 0  # the nodes of modules, and of fixtures that outlive a test
        self.began = 0

    def pytest_sessionstart(self) -> None:
        self.finder = trace_imports()
        trace_loaded_modules()

    def pytest_unconfigure(self) -> None:
        HOOKS.pause()
        if self.finder in sys.meta_path:
            sys.meta_path.remove(self.finder)
        HOOKS.rewind(0)

    @_wrapper
    def pytest_make_collect_report(self) -> Iterator[None]:
        HOOKS.record()
        yield
        HOOKS.pause()
        self.kept = len(HOOKS.tape.nodes)

    @_wrapper
    def pytest_runtest_setup(self) -> Iterator[None]:
        HOOKS.rewind(self.kept)
        HOOKS.record()
        yield
        HOOKS.pause()

    @_wrapper
    def pytest_fixture_setup(self, fixturedef: Any) -> Iterator[None]:
        yield
        if fixturedef.scope != "function":
            self.kept = len(HOOKS.tape.nodes)

    @_wrapper
    def pytest_runtest_call(self, item: Any) -> Iterator[None]:
        started = time.monotonic()
        HOOKS.record()
        outcome: Any = yield
        HOOKS.pause()
        failure = outcome.excinfo
        about = {"name": item.nodeid, "delegated": bool(HOOKS.delegated), "ending": None}
        if failure and not issubclass(failure[0], AssertionError):
            about["ending"] = f"The test stopped at {failure[0].__name__}."
        about["passed"] = not failure
        self.deliver(
            item, self._examine(about, _PATIENCE + 3 * (time.monotonic() - started)), outcome
        )

    def _examine(self, about: dict[str, Any], seconds: float) -> dict[str, Any]:
        report = {**about, "cases": [], "doubts": [], "unseen": [], "quotes": {}, "finished": False}
        if (
            not has_numbers(HOOKS.tape.nodes[self.kept :])
            and not HOOKS.overflowed
            and not HOOKS.elsewhere
            and not any(each.parents for each in HOOKS.tape.nodes[self.kept :])
        ):
            return report | {"finished": True}
        if not hasattr(os, "fork"):
            return report | {
                "doubts": ["Tests are examined in a forked process, which this system lacks."]
            }
        with tempfile.TemporaryDirectory() as scratch:
            lines = _from_fork(lambda out: self._in_fork(out, about, Path(scratch)), seconds)
        return json.loads(lines[-1]) if lines else report

    def _in_fork(self, out: Any, about: dict[str, Any], scratch: Path) -> None:
        nowhere = os.open(os.devnull, os.O_WRONLY)
        for descriptor in (1, 2):
            os.dup2(nowhere, descriptor)
        sys.stdout = sys.stderr = os.fdopen(nowhere, "w")
        sys.settrace(None)
        redirect_writes(scratch, [str(scratch), "/dev"])
        write_reports(out, about, self.kept)


def _from_fork(work: Callable[[Any], None], seconds: float) -> list[str]:
    """The whole lines that `work(out)` wrote before it ended or its time did."""
    reading, writing = os.pipe()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about forking with threads: the time limit covers that
        child = os.fork()
    if not child:
        try:
            work(os.fdopen(writing, "w"))
        finally:
            os._exit(0)
    os.close(writing)
    deadline, received = time.monotonic() + seconds, b""
    try:
        while select.select([reading], [], [], max(deadline - time.monotonic(), 0))[0]:
            if not (more := os.read(reading, 2**16)):
                break
            received += more
    finally:
        os.close(reading)
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    return received.decode().split("\n")[:-1]
