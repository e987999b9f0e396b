"""The computer that a run is made on: how it rounds, which one it is, and how busy it was."""

import contextlib
import functools
import os
import platform
import time
from pathlib import Path

import numpy as np

from crimecheck.storage.environment import short_hash

# What a run's options record of its computer.
CONDITIONS = ("machine", "arithmetic", "crowding")

_THREAD_SETTINGS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_PROBE_SIDE = 48  # large enough for the vector instructions, too small for threads


@functools.cache
def arithmetic() -> str:
    """A digest that differs wherever the last digits of a computation may.

    Libraries choose their routines by the processor, so a small computation is made and digested.
    """
    matrix = np.random.default_rng(0).uniform(0.5, 2, (_PROBE_SIDE, _PROBE_SIDE))
    results = [
        *(function(matrix) for function in (np.exp, np.log, np.sin, np.tanh, np.linalg.inv)),
        matrix**matrix,
        matrix @ matrix,
    ]
    threads = [os.cpu_count(), *map(os.environ.get, _THREAD_SETTINGS)]  # they order long sums
    return short_hash(np.array(results).tobytes() + ascii(threads).encode())


@functools.cache
def identity() -> str:
    """A digest that tells this computer from others, without naming it."""
    model = ""
    # Hosted runners share one name among several kinds of processor.
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        model = next((line for line in lines if line.startswith("model name")), "")
    return short_hash(ascii([platform.node(), platform.machine(), os.cpu_count(), model]).encode())


class Crowding:
    """By what factor other work on this computer has stretched wall time, since this was made.

    workers: how many processes fit, or 0 if this thread does.
    """

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._started, self._queued = time.perf_counter(), _seconds_queued()
        self._load = load_per_core()

    def so_far(self) -> float:
        """1 on an idle computer."""
        queued = _seconds_queued()
        if self._workers or queued is None or self._queued is None:
            return max(self._load, load_per_core(), self._workers / _cores())
        elapsed = time.perf_counter() - self._started
        return elapsed / max(elapsed - (queued - self._queued), elapsed / 1000)


def load_per_core() -> float:
    """How many tasks wanted each core in the last minute, and at least 1. Windows does not say."""
    return max(os.getloadavg()[0] / _cores(), 1.0) if hasattr(os, "getloadavg") else 1.0


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _seconds_queued() -> float | None:
    """How long this thread has waited for a core in all. Only Linux says."""
    try:
        return int(Path("/proc/thread-self/schedstat").read_text().split()[1]) / 1e9
    except (OSError, ValueError, IndexError):
        return None
