"""Sharing fits among workers, so that one that hangs or dies costs only its own replicate."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from typing import Any, Literal, Self

from crimecheck.core.errors import (
    CrimecheckError,
    describe_exception,
    require_between,
    require_count,
)
from crimecheck.core.types import Function
from crimecheck.execution.freedom import MOST_EXTRA_CALLS
from crimecheck.execution.lanes import Lane, ProcessLane
from crimecheck.execution.parcel import Pickled

MAX_JOBS = 512
_CHUNK_SECONDS = 0.4  # long beside the cost of sending a chunk, and little to lose
_GRACE = 0.25  # seconds for sending a task and its result
_SLOWER_THAN_EXPECTED = 3  # a chunk may take so many times as long as earlier ones suggest
_CHUNK_GROWTH = 4  # a chunk is at most so many times all that has been done
_FIRST_TASK_GRACE = 3.0  # for what a solver imports on its first call


class WorkerLost(Exception):
    """A task that hung, or took its process with it."""

    def __init__(self, kind: Literal["timeout", "crash"], message: str) -> None:
        super().__init__(message)
        self.kind = kind


@dataclass
class _Running:
    """What one lane is doing now."""

    lane: Lane
    span: range | None  # None while the lane unpacks
    started: float
    deadline: float = math.inf


@dataclass
class _Pace:
    """How fast one task has gone so far, which sets the size of its chunks."""

    done: int = 0
    seconds_each: float = 0.0

    def note(self, span: range, started: float) -> None:
        self.done += len(span)
        # Quick to believe that fits are slow, and slow to believe that they are quick.
        self.seconds_each = max((time.perf_counter() - started) / len(span), self.seconds_each / 2)


class Workers:
    """A context manager. With one job and no timeout, tasks run in this process.

    A task is a module-level function whose first argument is a parcel's subject. Workers stay up
    from one call to the next, so studies of many runs should share one `Workers`.
    """

    def __init__(
        self, n_jobs: int = 1, timeout: float | None = None, lanes: list[Lane] | None = None
    ) -> None:
        self.timeout = None if timeout is None else require_between("timeout", timeout, 0)
        self.n_jobs = n_jobs if n_jobs == -1 else require_count("n_jobs", n_jobs, 1, MAX_JOBS)
        self.lanes = lanes or []
        if not self.lanes and (n_jobs != 1 or timeout is not None):
            from joblib import cpu_count

            count = cpu_count() if n_jobs == -1 else n_jobs
            self.lanes = [ProcessLane(max(cpu_count() // count, 1)) for _ in range(count)]
        # The names of the solvers whose first answer has been checked.
        self.vouched_for: set[str] = set()
        self._fresh: set[Lane] = set()
        self._paces: defaultdict[tuple[str, Function], _Pace] = defaultdict(_Pace)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for lane in self.lanes:
            lane.reset()

    def call(self, parcel: Pickled, task: Function, *arguments: Any, fits: float = 1) -> Any:
        """`task(subject, *arguments)`, allowed the time of `fits` fits. May raise `WorkerLost`."""
        if not self.lanes:
            return task(parcel.subject, *arguments)
        lane = self.lanes[0]
        for loading in [self._load(other, parcel) for other in self.lanes]:  # all start at once
            if loading is not None:
                self._loaded(loading)
        allowed = self._allowance(lane, (fits - 1) * (self.timeout or 1))
        future = lane.submit(parcel, task, *arguments)
        wait([future], None if allowed == math.inf else allowed)
        if isinstance(result := self._outcome(lane, future), WorkerLost):
            raise result
        return result

    def spread(
        self, parcel: Pickled, task: Function, spans: Iterable[range], unit: int = 1
    ) -> Iterator[tuple[range, Any]]:
        """`task(subject, start, stop)` over the spans, in chunks cut at multiples of `unit`.

        Yields each chunk with its result as it finishes. A chunk that is lost is done again
        singly, and a single replicate that is lost has a `WorkerLost` as its result.
        """
        waiting = deque(span for span in spans if span)
        running: dict[Future[Any], _Running] = {}
        pace = self._paces[parcel.key, task]
        while waiting and not self.lanes:
            span, started = self._cut(waiting, unit, pace), time.perf_counter()
            result = task(parcel.subject, span.start, span.stop)
            pace.note(span, started)
            yield span, result
        try:
            while waiting or running:
                busy = [job.lane for job in running.values()]
                for lane in (lane for lane in self.lanes if waiting and lane not in busy):
                    running |= self._start(lane, parcel, task, waiting, unit)
                for job, result in self._finished(running):
                    assert job.span is not None
                    if isinstance(result, WorkerLost) and len(job.span) > 1:
                        waiting.extendleft(range(one, one + 1) for one in reversed(job.span))
                        continue
                    if not isinstance(result, WorkerLost):
                        pace.note(job.span, job.started)
                    yield job.span, result
        finally:
            for job in running.values():
                job.lane.reset()

    def _load(self, lane: Lane, parcel: Pickled) -> Future[Any] | None:
        if (loading := lane.load(parcel)) is not None:
            self._fresh.add(lane)
        return loading

    def _loaded(self, loading: Future[Any]) -> None:
        if isinstance(error := loading.exception(), CrimecheckError):
            raise error
        if error is not None:
            raise CrimecheckError(f"A worker could not start: {describe_exception(error)}")

    def _start(
        self, lane: Lane, parcel: Pickled, task: Function, waiting: deque[range], unit: int
    ) -> dict[Future[Any], _Running]:
        """Give an idle lane its next job: unpacking the parcel, or else a chunk."""
        now, pace = time.perf_counter(), self._paces[parcel.key, task]
        if (loading := self._load(lane, parcel)) is not None:
            return {loading: _Running(lane, None, now)}
        span = self._cut(waiting, unit, pace)
        expected = (pace.seconds_each or _CHUNK_SECONDS / len(span)) * (len(span) - 1)
        deadline = now + self._allowance(lane, _SLOWER_THAN_EXPECTED * expected)
        future = lane.submit(parcel, task, span.start, span.stop)
        return {future: _Running(lane, span, now, deadline)}

    def _allowance(self, lane: Lane, others: float) -> float:
        """Seconds for the lane's next task: one fit's timeout, and `others` for the rest."""
        timeout, grace = self.timeout or math.inf, _GRACE
        if lane in self._fresh:
            grace = _FIRST_TASK_GRACE + MOST_EXTRA_CALLS * timeout
        self._fresh.discard(lane)
        return timeout + others + grace

    def _cut(self, waiting: deque[range], unit: int, pace: _Pace) -> range:
        """Take the next chunk off the front of `waiting`."""
        span = waiting.popleft()
        # Chunks grow with experience: a first fit that fails at once says nothing of the rest.
        size = min(_CHUNK_SECONDS / max(pace.seconds_each, 1e-9), _CHUNK_GROWTH * pace.done)
        if len(self.lanes) > 1:  # small chunks at the end, so that no worker waits for another
            size = min(size, len(span) / len(self.lanes))
        stop = min(span.stop, (span.start // unit + max(int(size // unit), 1)) * unit)
        if stop < span.stop:
            waiting.appendleft(range(stop, span.stop))
        return range(span.start, stop)

    def _finished(self, running: dict[Future[Any], _Running]) -> Iterator[tuple[_Running, Any]]:
        """Wait for a task to end or run out of time, and take those that have off `running`."""
        left = min(job.deadline for job in running.values()) - time.perf_counter()
        wait(running, None if left == math.inf else max(left, 0), FIRST_COMPLETED)
        for future, job in list(running.items()):
            if future.done() or time.perf_counter() >= job.deadline:
                del running[future]
                if job.span is None:
                    self._loaded(future)
                else:
                    yield job, self._outcome(job.lane, future)

    def _outcome(self, lane: Lane, future: Future[Any]) -> Any:
        """The result; or `WorkerLost`, after which the lane starts afresh."""
        if not future.done():
            lane.reset()
            return WorkerLost("timeout", f"No answer within {self.timeout:g} s.")
        error = future.exception()
        # By name: loky's and Dask's errors for a dead worker share no base class.
        if type(error).__name__ in ("TerminatedWorkerError", "BrokenProcessPool", "KilledWorker"):
            lane.reset()
            codes = str(error).partition("exit codes of the workers are ")[2].partition("\n")[0]
            return WorkerLost("crash", f"The solver killed its process. {codes}".strip())
        return future.result()
