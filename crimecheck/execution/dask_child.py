"""A Dask worker's side: it hands each task to a child process, and keeps the time."""

import contextlib
import functools
import importlib.metadata
import math
import multiprocessing
import os
import re
import sys
import threading
import time
from dataclasses import dataclass, field
from typing import Any

import cloudpickle

from crimecheck.core.errors import CrimecheckError
from crimecheck.execution.lanes import ProcessLane
from crimecheck.execution.parcel import Pickled
from crimecheck.execution.workers import WorkerLost, Workers

_IDLE_SECONDS = 300  # after which a child ends, in case its client has died


@dataclass(frozen=True)
class Order:
    """One task, with what a child needs to find the user's code.

    steps: pickled (task, arguments, seconds allowed). The last is wanted; the others are the
    calls that it builds on.
    """

    client: str
    parcel: str
    steps: bytes = field(repr=False)
    paths: list[str] = field(repr=False)
    folder: str
    versions: dict[str, str]


@functools.cache
def versions() -> dict[str, str]:
    """Those of the software that decides a result, which must agree across the cluster."""
    found = {name: importlib.metadata.version(name) for name in ("crimecheck", "numpy", "scipy")}
    return found | {"python": f"{sys.version_info.major}.{sys.version_info.minor}"}


class _Child:
    """A process that serves one client, and keeps its parcel from task to task."""

    def __init__(self, client: str) -> None:
        self.client, self.workers = client, Workers(lanes=[ProcessLane(threads=1)])
        self.parcel: Pickled | None = None
        self.dismissed = False
        self.done = 0  # of the parcel's steps
        self.timer = threading.Timer(0, self.end)

    def perform(self, order: Order, payload: bytes) -> Any:
        steps = cloudpickle.loads(order.steps)
        if self.dismissed:
            raise WorkerLost("crash", "The run has ended.")
        if self.parcel is None:
            self.workers.timeout = None
            self.workers.call(Pickled(None), _settle, order.paths, order.folder)
        if self.parcel is None or self.parcel.key != order.parcel:
            self.parcel, self.done = Pickled(None), 0
            self.parcel.key, self.parcel.payload = order.parcel, payload
        try:
            for task, arguments, seconds in steps[min(self.done, len(steps) - 1) :]:
                self.workers.timeout = None if seconds == math.inf else seconds
                result = self.workers.call(self.parcel, task, *arguments)
        except WorkerLost:
            self.parcel = None
            raise
        self.done = max(self.done, len(steps))
        return result

    def end(self) -> None:
        """Stop the process, unless a task has taken it meanwhile."""
        with _lock:
            if self not in _idle:
                return
            _idle.remove(self)
        self.timer.cancel()
        self.workers.lanes[0].reset()


_idle: list[_Child] = []
_busy: list[_Child] = []
_lock = threading.Lock()


def perform(order: Order, payload: bytes) -> tuple[str, Any, tuple[str, str] | None]:
    """The worker's address, and the result or how it was lost."""
    from distributed import get_worker

    address = get_worker().address
    if order.versions != versions():
        raise CrimecheckError(
            f"The Dask worker {address} has {versions()}, and here there is {order.versions}. "
            "The results could differ: install the same versions."
        )
    # A nanny makes its worker a daemon, which may have no children. These end when it does.
    multiprocessing.current_process().daemon = False
    with _lock:
        mine = [child for child in _idle if child.client == order.client]
        child = mine[-1] if mine else _Child(order.client)
        _idle[:] = [other for other in _idle if other is not child]
        _busy.append(child)
    child.timer.cancel()
    try:
        try:
            return address, child.perform(order, payload), None
        except WorkerLost as lost:
            if not re.search("SIG(TERM|KILL)", str(lost)):
                raise
            time.sleep(1)  # if the job is being ended, this worker goes next, and Dask tries again
            return address, child.perform(order, payload), None
    except WorkerLost as lost:
        return address, None, (lost.kind, str(lost))
    finally:
        child.timer = threading.Timer(_IDLE_SECONDS, child.end)
        child.timer.daemon = True
        with _lock:
            _busy.remove(child)
            _idle.append(child)
        child.timer.start()


def dismiss(client: str) -> None:
    """End this client's children, at work or not."""
    for child in [child for child in _idle + _busy if child.client == client]:
        child.dismissed = True
        child.workers.lanes[0].reset()
        child.end()


def _settle(_: None, paths: list[str], folder: str) -> None:
    """On a shared file system, find the user's modules and files as their own process does."""
    sys.path += [path for path in paths if path not in sys.path]
    with contextlib.suppress(OSError):
        os.chdir(folder)
