"""Calling the user's solver: seeded, shielded from other replicates, and with failures counted."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError, FitError, describe_exception
from crimecheck.core.estimate import Estimate, Estimates
from crimecheck.core.layout import DataLayout, row_of, stack
from crimecheck.core.outcomes import Failure
from crimecheck.core.readings import Reader, Vector, form_of, stack_readings
from crimecheck.core.scenario import Scenario
from crimecheck.core.seeds import GlobalWatch, Stream, preserved_globals, seed_globals, stream
from crimecheck.core.signatures import named_parameters
from crimecheck.core.types import Array, Data, Function
from crimecheck.execution.design_guard import DesignGuard
from crimecheck.execution.replicates import Batch, TruthAndData

_MOST_HELD = 4_000_000  # numbers of draws and covariances, before they are scored and let go


@dataclass(frozen=True, eq=False)
class Fitted:
    """The estimates for these `rows` of a batch."""

    rows: Array
    estimates: Estimates


class Fitter:
    """`fresh_solver`, if given, builds the solver anew for each fit."""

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
        self.reader = Reader(first.target, scenario.model, DataLayout.of(first.clean).size)
        self.takes_rng = "rng" in named_parameters(self.solver, 2)
        self.batches = hasattr(self.solver, "fit_many") and fresh_solver is None
        self._guard = DesignGuard(scenario.x)
        self._draws_globally = False

    def _at_level(self, solver: Any) -> Any:
        return solver.at_level(self.level) if hasattr(solver, "at_level") else solver

    def call(self, y: Data, replicate: int, *, seeded: bool = True) -> Any:
        """The solver's own result. It may change `y`, and the global generators are seeded."""
        solver = self._at_level(self.fresh_solver()) if self.fresh_solver else self.solver
        if seeded:
            seed_globals(self.seed, Stream.SOLVER, replicate)
        try:
            if self.takes_rng:
                return solver(self.x, y, rng=stream(self.seed, Stream.SOLVER, replicate))
            return solver(self.x, y)
        finally:
            self._guard.restore()

    def estimate(self, y: Data, replicate: int = 0) -> Estimate:
        """One fit, of a copy of `y`. Any failure of the solver's is a FitError."""
        with preserved_globals():
            reading = self._attempt(row_of(stack([y]), 0), replicate)
        if isinstance(reading, Failure):
            raise (CrimecheckError if reading.kind == "unreadable" else FitError)(reading.message)
        estimate = reading.named() if isinstance(reading, Vector) else reading
        for name in self.reader.shapes:
            if not np.isfinite(estimate.value[name]).all():
                raise FitError(f"The solver returned NaN or infinity for {name!r}.")
        return estimate

    def fit(self, batch: Batch) -> Iterator[Fitted | Failure]:
        with preserved_globals():
            at_once = self._fit_at_once(batch) if self.batches else None
            yield from at_once or self._fit_singly(batch)

    def _fit_at_once(self, batch: Batch) -> list[Fitted | Failure] | None:
        seed_globals(self.seed, Stream.SOLVER, batch.start)
        try:
            estimates = self.solver.fit_many(self.x, batch.data)
        except Exception:  # single fits will show whose fault it was
            return None
        finally:
            self._guard.restore()
        self.reader.require(estimates.value, leading=1)
        return [Fitted(np.arange(len(batch)), estimates)]

    def _fit_singly(self, batch: Batch) -> Iterator[Fitted | Failure]:
        groups: dict[tuple[Any, ...], tuple[list[int], list[Any], int]] = {}
        for row, reading in enumerate(self._attempts(batch)):
            if isinstance(reading, Failure):
                yield reading
                continue
            if (form := form_of(reading)) not in groups:
                groups[form] = [], [], _MOST_HELD // _size(reading)
            rows, readings, room = groups[form]
            rows.append(row)
            readings.append(reading)
            if len(rows) > room:
                del groups[form]
                yield Fitted(np.array(rows), stack_readings(readings))
        for rows, readings, _ in groups.values():
            yield Fitted(np.array(rows), stack_readings(readings))

    def _attempts(self, batch: Batch) -> Iterator[Vector | Estimate | Failure]:
        """Seeding the global generators costs a tenth of a quick fit, so quick solvers go without
        until one is caught drawing from them. That fit is then made again, seeded."""
        data, started = row_of(batch.data, np.arange(len(batch))), time.perf_counter()
        yield self._attempt(row_of(data, 0), batch.start)
        quick = time.perf_counter() - started < 2e-3 and len(batch) >= 64
        watch = GlobalWatch() if quick and not self._draws_globally else None
        for row in range(1, len(batch)):
            reading = self._attempt(row_of(data, row), batch.start + row, seeded=watch is None)
            if watch and not watch.untouched():
                watch, self._draws_globally = None, True
                reading = self._attempt(row_of(batch.data, row), batch.start + row)
            yield reading

    def _attempt(
        self, y: Data, replicate: int, *, seeded: bool = True
    ) -> Vector | Estimate | Failure:
        started, modules = time.perf_counter(), len(sys.modules)
        try:
            result = self.call(y, replicate, seeded=seeded)
            # A first fit that imports half of SciPy is not a slow fit.
            if time.perf_counter() - started > self.timeout and len(sys.modules) == modules:
                return Failure(replicate, "timeout", f"No answer within {self.timeout:g} s.")
            return self.reader.read(result)
        except FitError as error:
            return Failure(replicate, "unsuccessful", str(error))
        except CrimecheckError as error:
            return Failure(replicate, "unreadable", str(error))
        except (Exception, SystemExit) as error:
            return Failure(replicate, "exception", describe_exception(error))


def _size(reading: Vector | Estimate) -> int:
    size = 0 if reading.cov is None else reading.cov.size
    if isinstance(reading, Vector):
        return size + reading.value.size
    return size + sum(np.size(part) for part in [*reading.value.values(), *reading.draws.values()])
