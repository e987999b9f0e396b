"""A lane runs one task at a time, somewhere that can be thrown away when a solver wrecks it."""

import gc
import os
import sys
import threading
import time
from concurrent.futures import Future
from typing import Any, Protocol

from crimecheck.core.errors import CrimecheckError, describe_exception
from crimecheck.core.types import Function
from crimecheck.execution.parcel import Pickled, unpickled

_THREAD_SETTINGS = ["OMP", "OPENBLAS", "MKL", "BLIS", "NUMBA", "NUMEXPR"]
_PARENT_CHECK_SECONDS = 0.5


class Lane(Protocol):
    """What `Workers` needs of a place to run tasks."""

    def load(self, parcel: Pickled) -> Future[Any] | None:
        """Start unpacking the parcel there; None if that is done already."""

    def submit(self, parcel: Pickled, task: Function, *arguments: Any) -> Future[Any]:
        """Start `task(parcel.subject, *arguments)`."""

    def reset(self) -> None:
        """Stop whatever runs there. The lane starts afresh when it is next used."""


class ProcessLane:
    """A process to itself, so that its death costs no other lane's work.

    It is a new interpreter and not a fork, which would deadlock on PyTorch's or JAX's threads.
    """

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._executor: Any = None
        self._loaded: str | None = None

    def load(self, parcel: Pickled) -> Future[Any] | None:
        from joblib.externals.loky import ProcessPoolExecutor

        if self._loaded == parcel.key:
            return None
        payload = parcel.payload
        if self._executor is None:
            # A lane keeps to its share of the cores, or to the user's own limit if that is lower.
            names = [f"{library}_NUM_THREADS" for library in _THREAD_SETTINGS]
            caps = dict.fromkeys([*names, "VECLIB_MAXIMUM_THREADS"], str(self._threads))
            settings = {
                name: min(cap, os.environ.get(name) or cap, key=_number)
                for name, cap in caps.items()
            }
            self._executor = ProcessPoolExecutor(
                max_workers=1, env=settings, initializer=_start_worker, initargs=(os.getpid(),)
            )
        self._loaded = parcel.key
        future: Future[Any] = self._executor.submit(unpack, parcel.key, payload, list(sys.path))
        return future

    def submit(self, parcel: Pickled, task: Function, *arguments: Any) -> Future[Any]:
        future: Future[Any] = self._executor.submit(perform, parcel.key, task, *arguments)
        return future

    def reset(self) -> None:
        if self._executor is not None:
            self._executor.shutdown(wait=True, kill_workers=True)
        self._executor = self._loaded = None


def _number(text: str) -> float:
    return int(text) if text.isdigit() else float("inf")


def _start_worker(parent: int) -> None:
    from joblib.externals.loky import process_executor

    # Loky would silently replace a worker that grows by 300 MB, and with it the unpacked parcel.
    process_executor._MAX_MEMORY_LEAK_SIZE = float("inf")
    _die_with(parent)


def _die_with(parent: int) -> None:
    """A run that is killed must not leave its workers behind."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_PARENT_CHECK_SECONDS)
        os._exit(1)

    if os.getppid() == parent:  # on Windows a launcher may stand between the two
        threading.Thread(target=watch, daemon=True).start()


_unpacked: dict[str, Any] = {}  # in a worker: the current subject, by its parcel's key


def unpack(key: str, payload: bytes, paths: list[str]) -> None:
    """In a worker: load a parcel in place of the last one."""
    sys.path += [path for path in paths if path not in sys.path]
    _unpacked.clear()
    gc.disable()  # loading imports libraries, which makes many objects and little garbage
    try:
        subject = unpickled(payload)
    except Exception as error:
        raise CrimecheckError(
            f"A worker could not load the scenario ({describe_exception(error)}). Its modules "
            "must be importable there."
        ) from None
    finally:
        gc.enable()
    getattr(subject, "prepare", lambda: None)()  # set-up does not count against a fit's timeout
    _unpacked[key] = subject


def perform(key: str, task: Function, *arguments: Any) -> Any:
    """In a worker: run a task on the parcel that is loaded."""
    try:
        return task(_unpacked[key], *arguments)
    finally:  # the worker will be killed, not asked to leave
        sys.stdout.flush()
        sys.stderr.flush()
