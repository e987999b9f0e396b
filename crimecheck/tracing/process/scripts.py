"""Running scripts and notebooks in order, each as `__main__`, and saying why they stopped."""

from __future__ import annotations

import contextlib
import functools
import gc
import io
import os
import sys
import traceback
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from crimecheck.tracing.process.notebook_shell import Compiler, NotebookShell
from crimecheck.tracing.process.unattended import after_import
from crimecheck.tracing.record.importing import is_users

_LONGEST_MESSAGE = 400  # characters of an error's own text: a sentence and a path


class Stop(NamedTuple):
    """Why the code did not run whole. `failed_check` means that its own assertion failed."""

    sentence: str
    failed_check: bool = False


def run_files(
    files: Sequence[str], arguments: Sequence[str], compile_source: Compiler, names: dict[str, Any]
) -> Stop | None:
    """Run the files as one study. Returns None if all of them ran to their end.

    `compile_source(source, filename, prepare)` makes the code, and `names` are put in its scope.
    """
    libraries = set(sys.modules) if len(files) > 1 else set()  # in a fork, listing them is slow
    search = list(sys.path)
    passed_over: list[Stop] = []  # what the code survived, but left part of it unrun
    after_import("unittest.result", functools.partial(_note_failed_cases, passed_over))
    for number, file in enumerate(files):
        if number:
            _as_if_it_had_exited(libraries, names)
        sys.path[:] = [str(Path(file).parent), *search]
        sys.argv = [file, *arguments]
        try:
            _run_file(file, compile_source, names, passed_over)
        except SystemExit as stop:
            if stop.code not in (None, 0):
                exited = Stop(f"{Path(file).name} exited with {stop.code!r}.")
                return next(iter(passed_over), exited)
        except BaseException as error:
            return Stop(cause_of(error), failed_check=isinstance(error, AssertionError))
    return next(iter(passed_over), None)


def _run_file(
    file: str, compile_source: Compiler, names: dict[str, Any], passed_over: list[Stop]
) -> None:
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    scope = vars(module)
    scope.update(names)
    if not file.lower().endswith(".ipynb"):
        scope["__file__"] = file
        exec(compile_source(Path(file).read_bytes(), file, None), scope)
        return
    os.chdir(Path(file).parent)  # as Jupyter does
    sys.path.insert(1, "")  # so that `%cd` changes what can be imported
    shell = NotebookShell(scope, compile_source, names)
    shell.run_notebook(file)
    for command in shell.skipped_work:
        passed_over.append(Stop(f"`{command}` was not run, so what it does was not seen."))


def _note_failed_cases(stops: list[Stop], result_module: Any) -> None:
    """`unittest.main(exit=False)` and its runners swallow a case's error, and go on."""

    def noting(method: Any) -> Any:
        def add(*arguments: Any) -> Any:
            if error := arguments[-1]:  # as from `sys.exc_info()`; None for a subtest that passed
                stops.append(Stop(cause_of(error[1], "A test")))
            return method(*arguments)

        return add

    results = result_module.TestResult
    for name in ("addError", "addFailure", "addSubTest"):
        setattr(results, name, noting(getattr(results, name)))


def _as_if_it_had_exited(libraries: set[str], names: dict[str, Any]) -> None:
    """The next script finds the files written, and imports the user's modules afresh."""
    for thing in gc.get_objects():
        if type(thing) in (io.TextIOWrapper, io.BufferedWriter):
            with contextlib.suppress(ValueError, OSError):
                thing.flush()
    for name in set(sys.modules) - libraries:
        if not names.keys().isdisjoint(getattr(sys.modules[name], "__dict__", ())):
            del sys.modules[name]


def cause_of(error: BaseException, subject: str = "It") -> str:
    """A sentence with the error, and the user's line that it came from."""
    where = at_users_line(traceback.extract_tb(error.__traceback__))
    text = " ".join(str(error).split())[:_LONGEST_MESSAGE]
    if isinstance(error, MemoryError):
        text = "it reached the memory limit"
    return f"{subject} stopped{where} with {type(error).__name__}" + (f": {text}" if text else ".")


def at_users_line(stack: traceback.StackSummary) -> str:
    """The words " at file:line" for the innermost frame that is the user's, if there is one."""
    for frame in reversed(stack):
        file = frame.filename
        if ".ipynb[" in file.lower() or is_users(file):
            return f" at {file}:{frame.lineno}"
    return ""
