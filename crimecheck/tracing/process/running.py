"""The audited process: its limits, then the scripts or the tests, then the report."""

from __future__ import annotations

import contextlib
import gc
import importlib
import inspect
import io
import json
import linecache
import os
import signal
import sys
import traceback
import types
from pathlib import Path
from typing import Any

from crimecheck.tracing.process.reports import write_reports
from crimecheck.tracing.process.sandbox import protect_files
from crimecheck.tracing.process.suites import SuiteTracer
from crimecheck.tracing.record.hooks import HOOKS
from crimecheck.tracing.record.importing import compiled, is_users, trace_imports
from crimecheck.tracing.record.notebooks import as_python, cells, keep_last_value, remember
from crimecheck.tracing.record.typo import TYPO


class AuditedProcess:
    """`order` has the files, their arguments, the limits and a scratch folder: see scripts.py."""

    def __init__(self, order: dict[str, Any]) -> None:
        self.order = order
        self.out = (Path(order["scratch"]) / "reports").open("a", encoding="utf-8")
        self.exit, self.process = os._exit, os.getpid()
        self.test = ""

    def start(self) -> None:
        order = self.order
        protect_files(Path(order["scratch"]), order["layers"])
        if order["typo"]:
            TYPO.file, TYPO.line = order["typo"]
        HOOKS.typo = TYPO
        if hasattr(signal, "setitimer"):
            resource = importlib.import_module("resource")
            with contextlib.suppress(ValueError, OSError):  # the limit in force is lower
                resource.setrlimit(resource.RLIMIT_DATA, (order["memory"] * 2**20,) * 2)
            signal.signal(signal.SIGALRM, self._out_of_time)
            signal.setitimer(signal.ITIMER_REAL, order["timeout"])
        if order["tests"]:
            self._run_tests()
        else:
            os._exit = self._sudden_exit  # type: ignore[assignment]
            self._run_scripts()

    def _run_scripts(self) -> None:
        trace_imports()
        libraries, search = set(sys.modules), list(sys.path)
        HOOKS.record()
        for file in self.order["files"]:
            sys.path[:] = [str(Path(file).parent), *search]
            sys.argv = [file, *self.order["arguments"]]
            try:
                _run_file(file)
            except SystemExit as stop:
                if stop.code not in (None, 0):
                    self._end(f"{Path(file).name} exited with {stop.code!r}.")
            except BaseException as error:
                self._end(_cause(error), failed_check=isinstance(error, AssertionError))
            if file is not self.order["files"][-1]:
                _as_if_it_had_exited(libraries)
        self._end(None)

    def _run_tests(self) -> None:
        def deliver(item: Any, report: dict[str, Any], _: Any) -> None:
            marker = item.get_closest_marker("allow_crime")
            reason = next(iter(marker.args), marker.kwargs.get("reason")) if marker else None
            self._say(report | {"waiver": reason, "typos": TYPO.calls})

        tracer = SuiteTracer(deliver)
        sys.path.insert(0, str(Path.cwd()))
        options = ["-q", "-p", "no:cacheprovider", "-W", "ignore::pytest.PytestUnknownMarkWarning"]
        try:
            pytest = importlib.import_module("pytest")
        except ImportError:
            self._say({"problem": "That Python has no pytest."})
            self.exit(0)
        if importlib.util.find_spec("xdist") and "PYTEST_DISABLE_PLUGIN_AUTOLOAD" not in os.environ:
            options += ["-n", "0"]
        status = pytest.main(
            [*options, *self.order["files"], *self.order["arguments"]], [tracer, self]
        )
        self._say({"status": int(status)})
        sys.stdout.flush()
        self.exit(0)

    def pytest_configure(self, config: Any) -> None:
        config.addinivalue_line("markers", "allow_crime(reason): waive the audit")

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.test = nodeid
        self._say({"name": nodeid, "ending": "The test's body did not run to its end."})

    def _say(self, report: dict[str, Any]) -> None:
        self.out.write(json.dumps(report, default=repr) + "\n")
        self.out.flush()

    def _out_of_time(self, _: int, frame: Any) -> None:
        lines = [each for each in traceback.extract_stack(frame) if _is_audited(each.filename)]
        where = f" at {lines[-1].filename}:{lines[-1].lineno}" if lines else ""
        self._end(f"It was stopped{where}, at the time limit of {self.order['timeout']:g} s.")

    def _sudden_exit(self, status: int) -> None:
        if os.getpid() != self.process:
            self.exit(status)
        self._end(f"It called os._exit({status}).")

    def _end(self, ending: str | None, failed_check: bool = False) -> None:
        if hasattr(signal, "setitimer"):
            signal.setitimer(signal.ITIMER_REAL, 0)
        HOOKS.pause()
        about: dict[str, Any] = {"name": self.test, "ending": ending, "passed": ending is None}
        about |= {
            "failed_check": failed_check,
            "delegated": bool(HOOKS.delegated),
            "typos": TYPO.calls,
        }
        try:
            sys.stdout.flush()
            sys.stdout = sys.stderr = io.StringIO()
            if self.order["typo"]:
                self._say(about)
            else:
                write_reports(self.out, about)
        except BaseException:
            traceback.print_exc(file=sys.__stderr__)
        finally:
            self.exit(0)


def _run_file(file: str) -> None:
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    scope = vars(module)
    scope["_cc_"] = HOOKS

    def run_script(path: str) -> None:
        path = str(Path(path).resolve())
        exec(compiled(Path(path).read_bytes(), path), scope)

    if not file.lower().endswith(".ipynb"):
        scope["__file__"] = file
        run_script(file)
        return
    os.chdir(Path(file).parent)
    scope.update(display=lambda *_, **__: None, _cc_run=run_script, _cc_keep=remember)
    for name, source in cells(file):
        linecache.cache[name] = (len(source), None, source.splitlines(True), name)
        result = eval(compiled(as_python(source), name, keep_last_value), scope)
        if inspect.iscoroutine(result):
            importlib.import_module("asyncio").run(result)


def _as_if_it_had_exited(libraries: set[str]) -> None:
    """The next script finds the files written, and imports the user's modules afresh."""
    for thing in gc.get_objects():
        if type(thing) in (io.TextIOWrapper, io.BufferedWriter):
            with contextlib.suppress(ValueError, OSError):
                thing.flush()
    for name in set(sys.modules) - libraries:
        if "_cc_" in getattr(sys.modules[name], "__dict__", ()):
            del sys.modules[name]


def _is_audited(file: str) -> bool:
    return ".ipynb[" in file.lower() or is_users(file)


def _cause(error: BaseException) -> str:
    lines = [
        each for each in traceback.extract_tb(error.__traceback__) if _is_audited(each.filename)
    ]
    where = f" at {lines[-1].filename}:{lines[-1].lineno}" if lines else ""
    text = " ".join(str(error).split())[:300]
    if isinstance(error, MemoryError):
        text = "it reached the memory limit"
    return f"It stopped{where} with {type(error).__name__}" + (f": {text}" if text else ".")
