"""Calling the user's solver: seeded, shielded from other replicates, and with failures counted."""

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from crimecheck.core.answers.forms import Freedom, Unsettled
from crimecheck.core.errors import CrimecheckError, FitError, describe_exception
from crimecheck.core.estimate import Estimate
from crimecheck.core.frameworks import Caller
from crimecheck.core.layout import copy_of, outputs, row_of
from crimecheck.core.outcomes import Failure
from crimecheck.core.readings import Reader, Reading, as_estimate, settled
from crimecheck.core.scenario import Scenario
from crimecheck.core.seeds import GlobalWatch, Stream, preserved_globals, seed_globals, stream
from crimecheck.core.types import Array, Data, Function
from crimecheck.execution.design_guard import DesignGuard
from crimecheck.execution.freedom import FreedomFinder, counted, size_of_data
from crimecheck.execution.library_fits import library_fits
from crimecheck.execution.piles import Fitted, PairPile, Piles
from crimecheck.execution.replicates import Batch
from crimecheck.execution.simulation import TruthAndData

# Seeding the global generators takes some 20 µs, which matters only beside a fit this quick,
_QUICK_SECONDS = 2e-3
# and watching them instead pays only over this many fits.
_FEWEST_WATCHED = 64
# The watch is read after this many fits, and so many are made again if it was disturbed.
_STRIDE = 16


class Fitter:
    """Fits data sets with a scenario's solver, and reads its answers.

    `fresh_solver`, if given, builds the solver anew for each fit. The first answer that leaves its
    degrees of freedom open costs up to `MOST_EXTRA_CALLS` more calls: see `freedom.py`. A caller
    that needs no intervals may turn `may_probe` off; `skipped_probe` then says if that mattered.
    """

    def __init__(
        self,
        scenario: Scenario,
        first: TruthAndData,
        seed: int = 0,
        level: float = 0.95,
        *,
        timeout: float | None = None,
        fresh_solver: Callable[[], Function] | None = None,
    ) -> None:
        self.x, self.seed, self.level = scenario.x, seed, level
        self.timeout, self.fresh_solver = timeout or math.inf, fresh_solver
        self.solver = self._at_level(scenario.solver)
        if scenario.truth_varies and hasattr(self.solver, "for_varied_truths"):
            self.solver = self.solver.for_varied_truths()
        self.reader = Reader(
            first.target,
            scenario.model,
            size_of_data(first.clean),
            scenario.units,
            refuses_leastsq=False,
        )
        self._caller = Caller(self.solver, 2)
        self.takes_rng = self._caller.is_random
        self.batches = hasattr(self.solver, "fit_many") and fresh_solver is None
        self._guard = DesignGuard(scenario.x)
        self._finder = FreedomFinder(
            scenario, first.clean, seed, lambda y: self.reader.read(self.call(y, 0))
        )
        self.may_probe, self.skipped_probe = True, False
        self._draws_globally = self._drops_points = False
        self._seconds = math.nan  # of the latest call

    def _at_level(self, solver: Any) -> Any:
        return solver.at_level(self.level) if hasattr(solver, "at_level") else solver

    @cached_property
    def freedom(self) -> Freedom:
        """What the solver means by a bare covariance."""
        seconds = self._seconds
        freedom = self._finder.find()
        self._seconds, self._drops_points = seconds, freedom.varies
        return freedom

    @property
    def extra_calls(self) -> int:
        """The calls that finding `freedom` has taken in this process."""
        return self._finder.calls

    def call(self, y: Data, replicate: int, *, seeded: bool = True) -> Any:
        """The solver's own result. It may change `y`, and the global generators are seeded."""
        if self.fresh_solver:
            self._caller.function = self._at_level(self.fresh_solver())
        if seeded:
            seed_globals(self.seed, Stream.SOLVER, replicate)
        rng = stream(self.seed, Stream.SOLVER, replicate) if self.takes_rng else None
        caller, started = self._caller, time.perf_counter()
        try:
            return caller.function(self.x, y) if caller.is_plain else caller(self.x, y, rng=rng)
        finally:
            self._seconds = time.perf_counter() - started
            self._guard.restore()

    @contextlib.contextmanager
    def calling(self, solver: Function) -> Iterator[None]:
        """Inside, single fits are made by this copy of the solver."""
        own, self._caller.function = self._caller.function, solver
        try:
            yield
        finally:
            self._caller.function = own

    def replay(self, y: Data, replicate: int) -> Estimate:
        """One fit as a run makes it, but with the solver's own errors let through."""
        with preserved_globals():
            reading = self._read(self.call(copy_of(y), replicate), size_of_data(y))
            return as_estimate(self._watched(y, replicate) if self._drops_points else reading)

    def estimate(self, y: Data, replicate: int = 0) -> Estimate:
        """One fit, of a copy of `y`. Any failure of the solver's is a FitError."""
        try:
            with preserved_globals():
                reading = self._read(self._timely(copy_of(y), replicate), size_of_data(y))
        except CrimecheckError:
            raise
        except (Exception, SystemExit) as error:
            raise FitError(describe_exception(error)) from error
        estimate = as_estimate(reading)
        for name in self.reader.shapes:
            if not np.isfinite(estimate.value[name]).all():
                raise FitError(f"The solver returned NaN or infinity for {name!r}.")
        return estimate

    def fit(self, batch: Batch) -> Iterator[Fitted | Failure]:
        """Every row of the batch, as estimates or as a failure, in no set order."""
        with preserved_globals():
            at_once = self._fit_at_once(batch) if self.batches and not batch.is_ragged else None
            yield from [at_once] if at_once else self._fit_singly(batch)

    def _fit_at_once(self, batch: Batch) -> Fitted | None:
        seed_globals(self.seed, Stream.SOLVER, batch.start)
        started = time.perf_counter()
        try:
            estimates = self.solver.fit_many(self.x, batch.data)
        except Exception:  # single fits will show whose fault it was
            return None
        finally:
            seconds = np.full(len(batch), (time.perf_counter() - started) / len(batch))
            self._guard.restore()
        self.reader.require(estimates.value, leading=1)
        return Fitted(np.arange(len(batch)), replace(estimates, seconds=seconds))

    def _fit_singly(self, batch: Batch) -> Iterator[Fitted | Failure]:
        sizes, seconds = _sizes_of_data(batch), np.empty(len(batch))
        piles, pairs = Piles(seconds), PairPile(len(batch))

        call = self.call if self.timeout == math.inf else self._timely

        def attempt(row: int, y: Data, seeded: bool) -> Reading | Failure | None:
            if seeded:  # it may have been tried unseeded already
                pairs.taken[row] = False
            try:
                if not self._drops_points:
                    result = call(y, batch.start + row, seeded=seeded)
                    seconds[row] = self._seconds
                    if pairs.take(row, result):
                        return None
                    reading = self._read(result, sizes[row], pairs)
                if self._drops_points:  # reading the first answer may just have shown it
                    reading = self._watched(row_of(batch.data, row), batch.start + row)
                    seconds[row] = self._seconds
                    return reading
                return None if pairs.take_first(row, result, reading) else reading
            except (Exception, SystemExit) as error:
                return _failure(batch.start + row, error)

        for row, reading in self._in_turn(batch, attempt):
            if isinstance(reading, Failure):
                yield reading
            elif reading is not None and (full := piles.add(row, reading)):
                yield full
        yield from piles.rest()
        if pairs.taken.any():
            yield pairs.stacked(self._freedom_allowed(), sizes, seconds)

    def _in_turn(
        self, batch: Batch, attempt: Callable[[int, Data, bool], Any]
    ) -> Iterator[tuple[int, Any]]:
        """Each row, and `attempt(row, y, seeded)` for it.

        Quick solvers go unseeded until one is caught drawing from the global generators. The last
        few fits are then made again, seeded, so the results are as if all had been.
        """
        data, start = row_of(batch.data, np.arange(len(batch))), 1
        yield 0, attempt(0, row_of(data, 0), True)
        quick = self._seconds < _QUICK_SECONDS and len(batch) >= _FEWEST_WATCHED
        if quick and not self._draws_globally:
            watch = GlobalWatch()
            data_set = partial(row_of, data) if isinstance(data, dict) else data.__getitem__
            while start < len(batch):
                rows = range(start, min(start + _STRIDE, len(batch)))
                readings = [attempt(row, data_set(row), False) for row in rows]
                if not watch.untouched():
                    self._draws_globally = True
                    data = row_of(batch.data, np.arange(len(batch)))  # those fits had their way
                    break
                yield from (
                    pair for pair in zip(rows, readings, strict=True) if pair[1] is not None
                )
                start = rows.stop
        for row in range(start, len(batch)):
            yield row, attempt(row, row_of(data, row), True)

    def _timely(self, y: Data, replicate: int, *, seeded: bool = True) -> Any:
        """The solver's result, unless it came after the timeout."""
        modules = len(sys.modules)
        result = self.call(y, replicate, seeded=seeded)
        # A first fit that imports half of SciPy is not a slow fit.
        if self._seconds > self.timeout and len(sys.modules) == modules:
            raise _TooSlow(f"No answer within {self.timeout:g} s.")
        return result

    def _watched(self, y: Data, replicate: int) -> Reading:
        """A fit of a copy of `y`, with the degrees of freedom that it had itself."""
        with library_fits() as seen:
            result = self._timely(copy_of(y), replicate)
        reading = self.reader.read(result)
        if not isinstance(reading, Unsettled):
            return reading
        return settled(counted(reading, seen), self.freedom, size_of_data(y))

    def _read(self, result: Any, size: int, pairs: PairPile | None = None) -> Reading:
        reading = self.reader.read(result)
        if not isinstance(reading, Unsettled):
            return reading
        if pairs is not None:
            pairs.learn(result, reading)
        return settled(reading, self._freedom_allowed(), size)

    def _freedom_allowed(self) -> Freedom:
        if self.may_probe or self._finder.calls:
            return self.freedom
        self.skipped_probe = True
        return Freedom()


class _TooSlow(FitError):
    """The solver answered, but after its time was up."""


def _failure(replicate: int, error: BaseException) -> Failure:
    if isinstance(error, _TooSlow):
        return Failure(replicate, "timeout", str(error))
    if isinstance(error, FitError):
        return Failure(replicate, "unsuccessful", str(error))
    if isinstance(error, CrimecheckError):
        return Failure(replicate, "unreadable", str(error))
    return Failure(replicate, "exception", describe_exception(error))


def _sizes_of_data(batch: Batch) -> Array:
    """`size_of_data` for each row, before a solver can change it."""
    if batch.is_ragged:
        return np.array([size_of_data(data) for data in batch.data.data_sets])
    sizes = np.zeros(len(batch), dtype=int)
    for array in outputs(batch.data).values():
        present = np.isfinite(array).reshape(len(batch), -1).sum(axis=1)
        sizes += present * (2 if np.iscomplexobj(array) else 1)
    return sizes
