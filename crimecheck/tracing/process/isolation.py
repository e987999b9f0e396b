"""Examining one test without disturbing the rest of its suite.

An examination calls the user's functions again. A forked copy of the process keeps all of that from
the suite, but a process with threads must not be forked: the copy inherits locks that nobody will
release, and JAX, PyTorch and Numba then hang or abort. Such a process does the work itself, and
afterwards puts back the state that can be found.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import io
import os
import random
import select
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from crimecheck.tracing.process.sandbox import DEVICES, lay_over_disk
from crimecheck.tracing.process.write_guard import WriteGuard

Work = Callable[[IO[str]], None]

# Seconds between interruptions of work that is out of time, in case it catches one.
_INSISTENCE = 0.1


class _OutOfTime(BaseException):
    """Not an Exception, so that the audited code's own handlers let it through."""


def run_isolated(work: Work, seconds: float, writable: list[str] | None) -> list[str]:
    """The whole lines that `work(out)` wrote before it ended, failed or ran out of time.

    It may change files only in the folders `writable`, or anywhere if that is None.
    """
    run = _in_fork if can_fork() else _in_place
    return run(work, seconds, writable).split("\n")[:-1]


def can_fork() -> bool:
    """Whether this process has one thread. Only Linux tells of the threads of compiled code."""
    tasks = Path("/proc/self/task")
    if not hasattr(os, "fork") or threading.active_count() > 1 or not tasks.is_dir():
        return False
    if len(list(tasks.iterdir())) > 1:
        _stop_blas_threads()
    return len(list(tasks.iterdir())) == 1


def _stop_blas_threads() -> None:
    """NumPy's OpenBLAS keeps idle threads. It ends them like this before any fork, by itself, and
    starts them again when it needs them."""
    mappings = Path("/proc/self/maps").read_text(errors="replace").splitlines()
    for library in {line.split(maxsplit=5)[-1] for line in mappings if "openblas" in line}:
        with contextlib.suppress(OSError, AttributeError):
            ctypes.CDLL(library).blas_thread_shutdown_()


def _in_fork(work: Work, seconds: float, writable: list[str] | None) -> str:
    def isolated(out: IO[str]) -> None:
        folders = writable
        if folders is not None:  # under a private layer, a model that keeps a log still works
            folders = [*folders, *lay_over_disk(Path(scratch, "layers"), [Path.cwd()])]
        with _silence(), _writing_only(folders):
            work(out)

    with tempfile.TemporaryDirectory() as scratch:
        return _output_of_fork(isolated, seconds)


def _output_of_fork(work: Work, seconds: float) -> str:
    reading, writing = os.pipe()
    child = os.fork()
    if not child:
        try:
            with os.fdopen(writing, "w") as out:
                work(out)
        finally:
            os._exit(0)
    os.close(writing)
    deadline, received = time.monotonic() + seconds, b""
    try:
        while select.select([reading], [], [], max(deadline - time.monotonic(), 0))[0]:
            if not (more := os.read(reading, io.DEFAULT_BUFFER_SIZE)):
                break
            received += more
    finally:
        os.close(reading)
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    return received.decode()


def _in_place(work: Work, seconds: float, writable: list[str] | None) -> str:
    out = io.StringIO()
    with _silence(), _writing_only(writable), contextlib.ExitStack() as afterwards:
        for restore in _saved_state():
            afterwards.callback(restore)
        # As in a fork, a failure only cuts the lines short. The caller sees that they are.
        with contextlib.suppress(Exception, SystemExit, _OutOfTime), _time_limit(seconds):
            work(out)
    return out.getvalue()


@contextlib.contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """Raise `_OutOfTime` in this thread. It takes effect only when Python code is running."""
    finished, worker = threading.Event(), ctypes.c_ulong(threading.get_ident())
    interrupt = ctypes.pythonapi.PyThreadState_SetAsyncExc

    def watch() -> None:
        patience = seconds
        while not finished.wait(patience):
            interrupt(worker, ctypes.py_object(_OutOfTime))
            patience = _INSISTENCE

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        while watcher.is_alive():  # one more interruption may be on its way
            with contextlib.suppress(_OutOfTime):
                finished.set()
                watcher.join()


def _saved_state() -> list[Callable[[], object]]:
    """Calls that put back the global generators, and the variables of the user's modules."""
    restorers: list[Callable[[], object]] = [
        functools.partial(random.setstate, random.getstate()),
        functools.partial(os.chdir, Path.cwd()),
    ]
    if numpy := sys.modules.get("numpy.random"):
        restorers.append(functools.partial(numpy.set_state, numpy.get_state()))
    if torch := sys.modules.get("torch.random"):
        restorers.append(functools.partial(torch.set_rng_state, torch.get_rng_state()))
    for module in list(sys.modules.values()):
        if type(module) is type(sys) and "_cc_" in vars(module):  # a traced module
            scope = vars(module)
            values = [value for name, value in scope.items() if not name.startswith("__")]
            restorers += filter(None, map(_restorer, [scope, *values]))
    return restorers


def _restorer(value: Any) -> Callable[[], object] | None:
    """For the things that a model changes as it is called: counters, logs, caches, generators."""
    kind = type(value)
    if kind is list:
        return functools.partial(value.__setitem__, slice(None), value.copy())
    if kind in (dict, set):
        return functools.partial(_refill, value, value.copy())
    if kind.__module__.startswith("numpy.random") and kind.__name__ == "Generator":
        return functools.partial(setattr, value.bit_generator, "state", value.bit_generator.state)
    if kind.__module__.startswith("numpy.random") and kind.__name__ == "RandomState":
        return functools.partial(value.set_state, value.get_state(legacy=False))
    return None


def _refill(collection: Any, contents: Any) -> None:
    """Never emptied on the way, since another thread may be reading it."""
    collection.update(contents)
    remove = collection.pop if type(collection) is dict else collection.remove
    for key in set(collection).difference(contents):
        remove(key)


@contextlib.contextmanager
def _silence() -> Iterator[None]:
    """Nothing that is printed, by Python or by compiled code, joins the suite's output."""
    with contextlib.ExitStack() as stack:
        nowhere = stack.enter_context(Path(os.devnull).open("w", encoding="utf-8"))
        for descriptor in (1, 2):
            saved = os.dup(descriptor)
            stack.callback(os.close, saved)
            stack.callback(os.dup2, saved, descriptor)
            os.dup2(nowhere.fileno(), descriptor)
        stack.enter_context(contextlib.redirect_stdout(nowhere))
        stack.enter_context(contextlib.redirect_stderr(nowhere))
        stack.callback(sys.settrace, sys.gettrace())  # coverage must not count these calls
        sys.settrace(None)
        yield


@contextlib.contextmanager
def _writing_only(folders: list[str] | None) -> Iterator[None]:
    if folders is None:
        yield
        return
    guard = _guard()
    guard.allow_only([*folders, *DEVICES])
    guard.active = True
    try:
        yield
    finally:
        guard.active = False


@functools.cache
def _guard() -> WriteGuard:
    """One for the process, since an audit hook cannot be removed."""
    guard = WriteGuard([])
    guard.install()
    return guard
