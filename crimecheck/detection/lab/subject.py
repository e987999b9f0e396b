"""A script whose truth, data and estimate have been named, so that they can be read and set."""

import contextlib
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.types import Array
from crimecheck.detection.lab.laboratory import Laboratory
from crimecheck.detection.lab.later_lines import as_an_argument
from crimecheck.detection.lab.likeness import identical
from crimecheck.detection.lab.roles import (
    RolesDoNotHold,
    parse_role,
    require_found,
    script_of,
    settle_places,
    spelled,
)
from crimecheck.detection.scripts.reports import shortened
from crimecheck.tracing.lab.messages import Log, Parts, Place, Plan
from crimecheck.tracing.lab.nudging import DOSE
from crimecheck.tracing.lab.sketches import altered
from crimecheck.tracing.lab.syntax import items_of

NUDGE = DOSE  # the same for named roles as for the experiments
_EVEN = 1e-4  # the steps of an axis agree to this, even in single precision
_LEAST_PATIENCE = 30.0  # seconds on the wall, for a busy machine
_MOST_SLOWING = 30.0  # of an altered run, over the script's own


class Subject:
    """Building one runs the script a few times, and raises unless the roles hold.

    They hold if each gives numbers, two runs agree bit for bit, and the estimate responds to the
    data. A role whose line runs many times is its last value; but data that arrive step by step,
    as in a filter, are *stacked* along a new first axis, and so are such a truth and its estimate.

    With `faithful`, the first run has the real plotting libraries, and runs to its end; and
    every run has the whole of the job's time limit.
    """

    def __init__(self, lab: Laboratory, roles: Mapping[str, str], faithful: bool = True) -> None:
        self.lab = lab
        self.places: dict[str, Place] = {
            role: parse_role(role, text, lab.job) for role, text in roles.items()
        }
        self.places["data"] = as_an_argument(self.places["data"], script_of(lab.job))
        self.faithful = self.plots = faithful
        self.stacked: list[str] = []
        self.own = self._first_run()
        self.response = self.own  # will be a run in which changed data changed the estimate
        self._check_repeats()
        self.responding = self._find_response_or_move_data()

    def _first_run(self) -> Log:
        """The script's own run. Roles with no line are found by one run before it."""
        log = self.lab.run({"roles": self.places, "plots": self.plots})
        if log["ending"] and not self.plots and not log["out_of_time"]:
            self.plots = True  # it may be their stand-in that stopped it
            return self._first_run()
        require_found(self.places, log)
        if all(place["line"] for place in self.places.values()):
            return log
        self.places = settle_places(self.places, log)
        return self._first_run()

    def _check_repeats(self) -> None:
        """Also finds whether the runs can do without plots."""
        had_plots = self.plots
        self.plots = False
        if self._agrees(self.run()):
            return
        self.plots = had_plots
        # The first run's imports may have drawn random numbers, so two later runs are compared.
        self.own, again = (self.lab.run({"roles": self.places, "plots": had_plots}) for _ in "12")
        require_found(self.places, self.own)
        if not self._agrees(again):
            role = next(
                (
                    r
                    for r in self.places
                    if not identical(self.last(again, r), self.last(self.own, r))
                ),
                "estimate",
            )
            raise RolesDoNotHold(
                f"Two runs of the script give different values of the {role} "
                f"{spelled(self.places[role])}, though the generators of Python, NumPy, PyTorch "
                "and Numba were seeded. It may read the clock, or draw in threads or in C."
            )

    def _agrees(self, log: Log) -> bool:
        return log["assertions"] == self.own["assertions"] and all(
            identical(self.last(log, role), self.last(self.own, role)) for role in self.places
        )

    def _find_response_or_move_data(self) -> list[str]:
        """The solver may hold the data under another name, or be given them on the named line."""
        try:
            return self._find_response()
        except RolesDoNotHold as problem:
            named = self.places["data"]
            for place in (named | {"before": True}, named | {"in_place": True}):
                with contextlib.suppress(CrimecheckError):
                    self.places["data"], self.stacked = place, []
                    self.own = self._first_run()
                    return self._find_response()
            raise problem from None

    def _find_response(self) -> list[str]:
        """The parts of the estimate that change when the data do."""
        if self.own["visits"]["data"] > 1 and not self._is_built_up("data"):
            self._stack_if_all_steps_count()
        own, data = self.read(self.own, "estimate"), self.read(self.own, "data")
        listed = set(items_of(self.places["estimate"]["expression"])) & own.keys()
        moved: set[str] = set()
        # An estimate on a grid, or a count, does not move for a small change.
        for change in (_nudged, _rolled):
            log = self.run(data=change(data))
            if "data" in log["unset"]:
                raise RolesDoNotHold(
                    f"The data {spelled(self.places['data'])} cannot be set: "
                    f"{log['unset']['data']}. Name the variable that holds them."
                )
            new = self.read(log, "estimate")
            now = {p for p in own if new and not np.array_equal(own[p], new.get(p, []), True)}
            if now and not moved:
                self.response = log
            moved |= now
            if moved and moved >= listed:
                break
        if moved:
            return [path for path in own if path in moved]
        failure = f" {shortened(log['ending'])}" if log["ending"] and not new else ""
        raise RolesDoNotHold(
            f"The estimate {spelled(self.places['estimate'])} does not follow when the data "
            f"{spelled(self.places['data'])} are changed.{failure} Name the array that the solver "
            "is given, at a line before it is given it, and the result at a line after."
        )

    def _is_built_up(self, role: str) -> bool:
        return any(stop["updates"] for stop in self.own["places"] if stop["role"] == role)

    def _stack_if_all_steps_count(self) -> None:
        """In a loop over whole experiments, the last one alone bears on the last estimate."""
        visits = self.own["visits"]
        in_step = [
            role for role in ("truth", "data", "estimate") if visits.get(role) == visits["data"]
        ]
        every = self.lab.run({"roles": self.places, "plots": self.plots, "every_visit": in_step})
        steps = every["readings"]
        early = {str(visit): _nudged(parts) for visit, parts in enumerate(steps["data"][:-1])}
        log = self.lab.run({"roles": self.places, "plots": self.plots, "values": {"data": early}})
        if identical(self.last(log, "estimate"), self.last(self.own, "estimate")):
            return
        even = [role for role in in_step if _is_even(steps[role], visits[role])]
        if "data" not in even:
            raise RolesDoNotHold(
                f"The data {spelled(self.places['data'])} are made {visits['data']} times, in "
                "several shapes or too often to keep. Name a value that holds them all."
            )
        moves = "truth" in even and not identical(steps["truth"][0], steps["truth"][-1])
        self.own, self.stacked = every, even if moves and "estimate" in even else ["data"]

    def last(self, log: Log, role: str) -> Parts:
        """The numbers that a role had at its last visit: empty if it was not reached."""
        return (log["readings"].get(role) or [{}])[-1]

    def read(self, log: Log, role: str) -> Parts:
        """The numbers that a role had in a run: empty if it was not reached."""
        if role not in self.stacked:
            return self.last(log, role)
        steps = log["readings"].get(role, [])
        if not _is_even(steps, self.own["visits"][role]):
            return {}
        return {path: np.stack([step[path] for step in steps]) for path in steps[0]}

    def run(
        self,
        *,
        data: Parts | None = None,
        truth: Parts | None = None,
        whole: bool = True,
        **more: Any,
    ) -> Log:
        """Run with these values put in. Unless `whole`, stop once the data have been made."""
        given = {"data": data, "truth": truth}
        plan: Plan = {
            "roles": self.places,
            "plots": self.plots,
            "every_visit": self.stacked,
            "values": {role: self._by_visit(role, new) for role, new in given.items() if new},
            "stop_after": self._end(whole),
        }
        return self.lab.run(plan | more, self._patience())  # type: ignore[arg-type]

    def _patience(self) -> float:
        """In seconds. A loop that runs until it fits may never end on altered data."""
        usual = self.own["seconds"] + self.own["setup"]
        most = _LEAST_PATIENCE + _MOST_SLOWING * usual
        return self.lab.job.timeout if self.faithful else min(self.lab.job.timeout, most)

    def _by_visit(self, role: str, parts: Parts) -> dict[str, Parts]:
        """What to put into a role at each of its visits."""
        count = self.own["visits"][role]
        if role in self.stacked:
            return {str(step): {p: a[step, ...] for p, a in parts.items()} for step in range(count)}
        # A truth that stays the same while data arrive step by step is set at each of them.
        everywhere = role == "truth" and self.stacked and not self._is_built_up(role)
        return {str(visit): parts for visit in range(0 if everywhere else count - 1, count)}

    def _end(self, whole: bool) -> dict[str, int]:
        """After how many visits and checks a run may stop."""
        visits = self.own["visits"]
        if not whole:
            return {role: visits[role] for role in ("truth", "data") if role in visits}
        # Nothing after the last role and the last check matters. But how often a line in a
        # solver's loop runs depends on the data, so then there is no telling which is the last.
        checks = [check["made"] for check in self.own["assertions"]]
        if max([visits["estimate"], *checks]) > 1:
            return {}
        return visits | {"assertions": len(checks)}

    @cached_property
    def nudged_truth(self) -> Log:
        """A run up to the data, from a truth that is off by about 1%."""
        truth = self.read(self.own, "truth")
        # Among loose parameters, a single number is no setting.
        is_loose = truth.keys() <= set(items_of(self.places["truth"]["expression"]))
        nudged = _nudged(truth)
        for path in truth.keys() - nudged.keys() if is_loose else ():
            nudged |= _nudged({path: truth[path]})
        return self.run(truth=nudged, whole=False)

    @cached_property
    def truth_reaches_data(self) -> bool:
        """Whether the data are computed from the truth, and not merely compared with it."""
        data = self.read(self.nudged_truth, "data") if "truth" in self.places else {}
        return bool(data) and not identical(data, self.read(self.own, "data"))


def _is_even(steps: list[Parts], count: int) -> bool:
    shapes = {tuple((path, array.shape) for path, array in step.items()) for step in steps}
    return len(steps) == count and len(shapes) == 1


def _measurable(parts: Parts) -> Parts:
    """Within an object, whole numbers are sizes and indices, which must stay as they are."""
    real = {path: array for path, array in parts.items() if array.dtype.kind in "fc"}
    # Its settings and its axes must too: a solver may check them against its own.
    curves = {path: array for path, array in real.items() if not _is_an_axis(array)}
    return curves if any(array.size > 1 for array in curves.values()) else real or parts


def _is_an_axis(array: Array) -> bool:
    """Constant or evenly spaced. A single number counts too."""
    steps = np.diff(array.ravel())
    return not steps.size or bool(np.allclose(steps, steps[0], rtol=_EVEN, atol=0))


def _nudged(parts: Parts) -> Parts:
    """Off by about 1%."""
    # Complex numbers are turned too, since a solver may seek only their phase.
    return {
        path: altered(array, NUDGE * (1 + 1j if array.dtype.kind == "c" else 1))
        if array.any()
        else array + NUDGE
        for path, array in _measurable(parts).items()
    }


def _rolled(parts: Parts) -> Parts:
    """Far off, but of the same kind."""
    return {
        path: np.roll(array, array.size // 3 + 1) if array.size > 1 else array * 2
        for path, array in _measurable(parts).items()
    }
