"""Fits on a Dask cluster.

Each fit runs in a child of a Dask worker, as it does in a child of this process without Dask. So a
solver that hangs or crashes costs one replicate and no worker, threads never share the global
random generators, and no module is left over from an earlier run. Dask places the tasks, and
repeats those of a worker that dies.
"""

import contextlib
import math
import sys
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future
from pathlib import Path
from typing import Any

import cloudpickle

from crimecheck.core.errors import CrimecheckError, describe_exception
from crimecheck.core.types import Function
from crimecheck.execution import dask_child
from crimecheck.execution.dask_child import Order
from crimecheck.execution.lanes import Lane
from crimecheck.execution.parcel import Pickled
from crimecheck.execution.workers import WorkerLost, Workers

_CONNECT_SECONDS = 10
_RECOUNT_SECONDS = 5  # how often to look for workers that have joined


class DaskLane:
    """One task at a time, on any worker."""

    def __init__(self, cluster: "DaskWorkers") -> None:
        self._cluster = cluster
        self.allowed = math.inf  # seconds for the next task, counted from when it really starts

    def load(self, parcel: Pickled) -> None:
        """A task unpacks its parcel wherever it lands."""

    def submit(self, parcel: Pickled, task: Function, *arguments: Any) -> Future[Any]:
        return self._cluster.send(parcel, (task, arguments, self.allowed), [])

    def reset(self) -> None:
        """The worker has done so already."""


class DaskWorkers(Workers):
    """`scheduler` is an address, a cluster or a client. There is a lane for each worker thread."""

    def __init__(self, scheduler: Any, timeout: float | None = None) -> None:
        super().__init__(timeout=timeout, lanes=[DaskLane(self)])
        self._owns_client = not hasattr(scheduler, "get_executor")
        self._client = _connect(scheduler) if self._owns_client else scheduler
        self._name = uuid.uuid4().hex
        self._payload: tuple[str, Any] = "", None
        self._calls: list[Any] = []
        self._place: str | None = None
        if not self._recount():
            print("Waiting for the Dask cluster's first worker.", file=sys.stderr)

    def __exit__(self, *_: object) -> None:
        self._payload = "", None
        with contextlib.suppress(Exception):  # left alone, the children end by themselves
            self._client.run(dask_child.dismiss, self._name, on_error="ignore")
        if self._owns_client:
            self._client.close()

    def send(self, parcel: Pickled, step: Any, earlier: list[Any]) -> Future[Any]:
        """The future's result is the task's, or a `WorkerLost`."""
        self._share(parcel)
        order = Order(
            self._name,
            parcel.key,
            cloudpickle.dumps([*earlier, step]),
            list(sys.path),
            str(Path.cwd()),
            dask_child.versions(),
        )
        near = {"workers": [self._place], "allow_other_workers": True} if earlier else {}
        executor = self._client.get_executor(pure=False, **near)
        answer: Future[Any] = Future()

        def deliver(done: Future[Any]) -> None:
            try:
                self._place, result, lost = done.result()
                if lost and lost[0] == "timeout":  # the worker knew only the chunk's allowance
                    lost = "timeout", f"No answer within {self.timeout:g} s."
                answer.set_result(WorkerLost(*lost) if lost else result)
            except BaseException as error:
                answer.set_exception(_explained(error))

        try:
            executor.submit(dask_child.perform, order, self._payload[1]).add_done_callback(deliver)
        except Exception as error:
            raise _lost_scheduler(error) from None
        return answer

    def call(self, parcel: Pickled, task: Function, *arguments: Any, fits: float = 1) -> Any:
        """Calls may build on one another, so a worker that missed some repeats them first."""
        self._share(parcel)
        step = task, arguments, (self.timeout or math.inf) * fits
        result = self.send(parcel, step, self._calls).result()
        if isinstance(result, WorkerLost):
            self._calls = []
            raise result
        self._calls = [*self._calls, step]
        return result

    def _share(self, parcel: Pickled) -> None:
        if self._payload[0] != parcel.key:
            # As a task, since scattered data die with their worker.
            self._payload = parcel.key, self._client.submit(bytes, parcel.payload, pure=False)
            self._calls = []

    def _allowance(self, lane: Lane, others: float) -> float:
        # Time in Dask's queue, or lost with a worker, is not the solver's: the worker keeps time.
        assert isinstance(lane, DaskLane)
        lane.allowed = super()._allowance(lane, others)
        return math.inf

    def _finished(self, running: Any) -> Iterator[Any]:
        if time.perf_counter() - self._counted > _RECOUNT_SECONDS:
            self._recount()
        return super()._finished(running)

    def _recount(self) -> int:
        try:
            threads = sum(self._client.nthreads().values())
        except Exception as error:
            raise _lost_scheduler(error) from None
        self.lanes += [DaskLane(self) for _ in range(threads - len(self.lanes))]
        self._counted = time.perf_counter()
        return int(threads)


def _connect(scheduler: Any) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise CrimecheckError("A scheduler needs Dask: pip install 'crimecheck[dask]'.") from None
    if not (isinstance(scheduler, str) and scheduler) and not hasattr(
        scheduler, "scheduler_address"
    ):
        raise CrimecheckError(
            f"scheduler is an address (tcp://host:8786), a cluster or a client; got {scheduler!r}."
        )
    try:
        return Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except Exception as error:
        raise CrimecheckError(
            f"No Dask scheduler answers at {scheduler} ({describe_exception(error)}). Start one "
            "with `dask scheduler`, and give its address as tcp://host:port."
        ) from None


def _explained(error: BaseException) -> BaseException:
    if isinstance(error, CancelledError) or type(error).__name__ == "KilledWorker":
        return _lost_scheduler(error)
    if isinstance(error, ImportError):
        return CrimecheckError(f"A Dask worker lacks a package ({error}). Install it there.")
    return error


def _lost_scheduler(error: BaseException) -> CrimecheckError:
    return CrimecheckError(
        f"The Dask cluster stopped answering ({describe_exception(error)}). If the run has a "
        "store, the same command goes on from where it stopped."
    )
