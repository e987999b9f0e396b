"""The entry point of an audit: run the scripts or the tests on the tape, and report on them.

Each message that has a `name` is a report on one test, or under "" on the scripts. A later one
replaces an earlier, so whatever happens to the process, the parent has the latest that is known.
"""

from __future__ import annotations

import contextlib
import io
import os
import sys
import time
import traceback
from pathlib import Path
from types import FrameType
from typing import IO, Any, NoReturn, cast

from crimecheck.tracing.process.libraries import LoadedLibraries
from crimecheck.tracing.process.pytest_run import run_pytest
from crimecheck.tracing.process.reports import write_reports
from crimecheck.tracing.process.scripts import Stop, at_users_line, run_files
from crimecheck.tracing.process.session import Session
from crimecheck.tracing.process.suites import SuiteTracer
from crimecheck.tracing.record.hooks import HOOKS
from crimecheck.tracing.record.importing import compiled, trace_imports
from crimecheck.tracing.record.typo import TYPO


def trace(session: Session) -> None:
    """The order may hold `typo`: the file and line of a function or an operator to make wrong."""
    if typo := session.order.get("typo"):
        TYPO.file, TYPO.line = session.inside(typo[0]), typo[1]
    HOOKS.typo = TYPO
    process = AuditedProcess(session)
    session.on_time_limit = process.out_of_time
    if session.tests:
        process.run_tests()
    else:
        process.run_scripts()


class AuditedProcess:
    """One traced run. For tests it is a pytest plugin too."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.process = os.getpid()
        self.test = ""
        self.is_late = False
        self.libraries = LoadedLibraries()

    def run_scripts(self) -> None:
        os._exit = self._sudden_exit
        trace_imports()
        HOOKS.record()
        self._end(run_files(self.session.files, self.session.arguments, compiled, {"_cc_": HOOKS}))

    def run_tests(self) -> None:
        status = run_pytest(self.session, [SuiteTracer(self._deliver), self])
        self.session.say({"status": status})

    def _deliver(self, item: Any, report: dict[str, Any], _: Any) -> None:
        marker = item.get_closest_marker("allow_crime")
        reason = next(iter(marker.args), marker.kwargs.get("reason")) if marker else None
        self.session.say(report | {"waiver": reason, "typos": TYPO.calls} | self._cost())

    def _cost(self) -> dict[str, Any]:
        """What the experiments go by: the processor time so far, and the imports that it took."""
        return {"seconds": time.process_time(), "libraries": self.libraries.news()}

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            ending = f"Its tests could not be collected: {_last_line(report)}"
            self.session.say({"name": report.nodeid, "ending": ending})

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.test = nodeid
        self.session.say({"name": nodeid, "ending": "The test's body did not run to its end."})

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "setup" and not report.passed:
            cause = "was skipped." if report.skipped else f"did not start: {_last_line(report)}"
            self.session.say({"name": report.nodeid, "ending": f"The test {cause}"})

    def out_of_time(self, frame: FrameType | None) -> None:
        self.is_late = True
        where = at_users_line(traceback.extract_stack(frame))
        self._end(Stop(f"It was stopped{where}, at the time limit of {self.session.timeout:g} s."))

    def _sudden_exit(self, status: int) -> NoReturn:
        if os.getpid() != self.process:  # a worker that the code forked, ending as workers do
            self.session.exit(status)
        self._end(Stop(f"It called os._exit({status})."))

    def _end(self, stop: Stop | None) -> NoReturn:
        """Examine the tape as it stands, and end the process."""
        self.session.on_time_limit = lambda frame: None  # the parent now waits for the report
        HOOKS.pause()
        about = {
            "name": self.test,
            "script": Path(self.session.files[-1].partition("::")[0]).name,
            "ending": stop.sentence if stop else None,
            "out_of_time": self.is_late,
            "passed": stop is None,
            "failed_check": bool(stop and stop.failed_check),
            "delegated": bool(HOOKS.delegated),
            "typos": TYPO.calls,
            **self._cost(),
        }
        with contextlib.suppress(Exception):  # the code may have closed it
            sys.stdout.flush()
        sys.stdout = sys.stderr = io.StringIO()
        try:
            if self.session.order.get("typo"):
                self.session.say(about)
            else:
                write_reports(cast("IO[str]", self.session), about)
        except BaseException:
            traceback.print_exc(file=sys.__stderr__)
        self.session.exit()


def _last_line(report: Any) -> str:
    """The error in one of pytest's reports, which marks its lines with an E."""
    lines = report.longreprtext.strip().splitlines() or [""]
    marked = [line[1:] for line in lines if line.startswith("E ")]
    return str((marked or lines)[-1].strip())
