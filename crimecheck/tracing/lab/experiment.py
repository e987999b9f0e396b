"""One run of the script under one plan. The planted code knows this object as `_lab_`."""

from __future__ import annotations

import builtins
import sys
import time
from collections.abc import Callable
from typing import Any

from crimecheck.tracing.lab.assertions import Assertions
from crimecheck.tracing.lab.compiling import PlantingCompiler
from crimecheck.tracing.lab.messages import Log, Plan
from crimecheck.tracing.lab.plots import Nothing
from crimecheck.tracing.lab.predicting import Predictor
from crimecheck.tracing.lab.randomness import DRAWS
from crimecheck.tracing.lab.roles import Roles
from crimecheck.tracing.lab.watching import Watcher
from crimecheck.tracing.process.pytest_run import run_pytest
from crimecheck.tracing.process.scripts import cause_of, run_files


class _TestErrors:
    """A pytest plugin."""

    first: str | None = None

    def pytest_exception_interact(self, call: Any) -> None:
        self.first = self.first or cause_of(call.excinfo.value)


class Experiment:
    """`deliver(log)` ends the process, so a run can stop anywhere without the script's noticing."""

    nothing = Nothing()

    def __init__(
        self, plan: Plan, compiler: PlantingCompiler, deliver: Callable[[Log], None]
    ) -> None:
        self.plan, self.compiler, self.deliver = plan, compiler, deliver
        self.roles, self.assertions = Roles(plan, compiler.bound_names), Assertions()
        orders = plan.get("watch", {})
        self.watcher = Watcher(orders, self._is_users, compiler.is_audited, self.finish)
        self.saw, self.evaluating = self.watcher.saw, self.watcher.evaluating
        self.turning, self.quiet_loops = self.watcher.turning, self.watcher.quiet_loops
        self.predictor = Predictor(plan, compiler.sources) if "predict" in plan else None
        self._ending: str | None = None
        self._started = time.process_time()

    def _is_users(self, file: str) -> bool:
        return file in self.compiler.sources

    def run(self, session: Any) -> None:
        """Run the scripts or the test from the top. This does not return."""
        vars(builtins)["_lab_"] = self
        self.compiler.plan = self.plan
        DRAWS.begin(self.plan, self._is_users, self._clock)
        if "watch" in self.plan:
            builtins.__import__ = self.watcher.without_imports(builtins.__import__)
        if self.predictor:
            self.predictor.makers.begin(None)
        if session.tests:
            session.arguments = [*session.arguments, "--assert=plain"]  # they are recorded here
            errors = _TestErrors()
            status = run_pytest(session, [errors])
            self._ending = errors.first
            if status not in (0, 1) and not errors.first:
                self._ending = f"pytest ran no test, and ended with status {status}."
        elif stop := run_files(session.files, session.arguments, self.compiler, {}):
            self._ending = stop.sentence
        if self.predictor:
            self.predictor.predict()
        self.finish()

    def _clock(self) -> int:
        """When a draw was made: by the watcher's clock, or as the visits to the data so far."""
        return self.watcher.clock if "watch" in self.plan else self.roles.visits.get("data", 0)

    def visit(self, role: str, file: str, line: int, updates: bool, local: list[str]) -> bool:
        """Called after each statement that bears a role. Returns whether the role was set."""
        frame = sys._getframe(1)
        if self.watcher.collected is not None:
            return False
        # The model is only looked up here. It is evaluated once the estimate is made.
        was_set = role != "model" and self.roles.visit(frame, role, file, line, updates, local)
        if self.predictor and self.predictor.visit(role, self.roles.visits[role], frame):
            self.finish()
        self._stop_if_done()
        return was_set

    def checked(self, location: str, error: BaseException | None = None) -> None:
        """Called after each of the script's own checks."""
        self.assertions.note(location, error)
        self._stop_if_done()

    def _stop_if_done(self) -> None:
        """Plots and reports at the end of a script are most of its time, and nobody reads them."""
        wanted = self.plan.get("stop_after")
        counts = self.roles.visits | {"assertions": self.assertions.count}
        if wanted and all(counts[name] >= count for name, count in wanted.items()):
            self.finish()

    def finish(self, ending: str | None = None, out_of_time: bool = False) -> None:
        """Deliver the log of the run so far, and end."""
        sys.settrace(None)
        DRAWS.listening = False
        log: Any = self.roles.log() | {
            "ending": ending or self._ending,
            "out_of_time": out_of_time,
            "seconds": time.process_time() - self._started,
            "assertions": list(self.assertions.checks.values()),
            "draws": DRAWS.groups,
            "prediction": self.predictor.log if self.predictor else {},
            "watched": self.watcher.log(),
        }
        self.deliver(log)
