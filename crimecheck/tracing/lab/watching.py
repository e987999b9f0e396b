"""Logging the arrays that a run computes, and altering chosen ones as they pass.

A *site* is an expression of the user's, or a library's function. It keeps a sketch of its first
values and then ever fewer. They are chosen by their count, so that two runs keep the same ones.

The plan's "watch" may hold:

- "alter": {"at": site -> counts, "sketch", "dose"}, the array to change and where it passes;
- "nudge": the numbers of a truth, and the sites at which `nudging` is to change them;
- "start": {"values": site -> path -> numbers, "until"}, what to put there up to that tick;
- "shake": {"site", "after"}, a site whose values after that tick are to be made wrong;
- "noise_off": whether draws have been set to their centres;
- "swap": the processor seconds that `swapping` may take;
- "until": the tick of the clock at which the run may end. The clock counts the values seen.
"""

from __future__ import annotations

import contextlib
import inspect
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

from crimecheck.tracing.lab.frames import stack, untraced
from crimecheck.tracing.lab.hooking import SOLVERS, SOLVES
from crimecheck.tracing.lab.nudging import Nudger
from crimecheck.tracing.lab.parts import parts_of, with_parts
from crimecheck.tracing.lab.sketches import altered, equal, sketch
from crimecheck.tracing.lab.swapping import FEWEST_DATA, Swapper
from crimecheck.tracing.plumbing import is_plumbing
from crimecheck.tracing.values import as_array, kind_of, like

_ALL_KEPT = 32  # then each value kept is the one this much later:
_GROWTH = 1.25
_OBJECT_VISITS = 2  # objects are slow to look into, and seldom change what they hold
_MOST_ENTRIES = 15_000  # about 30 MB
_MOST_NUMBERS = 10_000  # single ones, which are kept apart so that they crowd out no array
_TRACED_TICKS = 20_000  # enough for the first iterations of most solvers
_TURNS_WATCHED = 200  # of a loop on single numbers. Hooks would make it ten times slower.
_SHAKE = 0.3
_PAUSING = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_OPERATOR_METHODS = ("__call__", "__matmul__", "__mul__")


@contextlib.contextmanager
def _unobserved() -> Iterator[None]:
    """Our own work is not traced, and a value that cannot be looked at does not change the run."""
    with untraced(), contextlib.suppress(Exception):
        yield


def _shaken(value: Any, count: int, in_place: bool) -> Any:
    """Wrong by a new factor each time, so that an optimiser which only compares notices too."""
    factor = 1 + _SHAKE * math.cos(count)
    if type(value) in (tuple, list):
        return type(value)(_shaken(item, count, in_place) for item in value)
    if kind_of(value) in ("scalar", "array", "foreign") and not in_place:
        return value * factor  # which keeps a graph of gradients whole
    parts = parts_of(value, depth=1)
    new = {path: array * factor for path, array in parts.items() if array.dtype.kind in "fc"}
    return with_parts(value, new, in_place=True)


def _started(value: Any, start: dict[str, Any]) -> Any:
    """One site may see each of several parameters in turn, so only those that fit are set."""
    fitting = {
        path: start[path]
        for path, array in parts_of(value, depth=2, limit=40).items()
        if path in start and start[path].size == array.size
    }
    return with_parts(value, fitting, in_place=True)


def _without_nan(value: Any) -> Any:
    """Noise that is divided by its own norm is all NaN once it is off. Zeros are meant."""
    array, numpy = as_array(value), sys.modules["numpy"]
    if (
        array is not None
        and array.size > 1
        and numpy.isnan(array.flat[0])
        and numpy.isnan(array).all()
    ):
        return like(value, numpy.zeros_like(array))
    return value


class Watcher:
    """The hooks of one run."""

    def __init__(
        self,
        orders: dict[str, Any],
        is_users: Callable[[str], bool],
        is_audited: Callable[[str], bool],
        finish: Callable[[], None],
    ) -> None:
        self.is_users, self.is_audited, self.finish = is_users, is_audited, finish
        self.nudger = Nudger(orders.get("nudge", {}))
        self.alteration = orders.get("alter", {"at": {}})
        self.start = orders.get("start") or {"values": {}}
        self._meddled = self.nudger.sites | self.start["values"].keys()
        self.shaken = orders.get("shake", {"site": None})
        self.is_noise_off = orders.get("noise_off", False)
        self.until = orders.get("until", float("inf"))
        self.swapper = Swapper(self, orders.get("swap", 0.0))
        self.clock = 0
        self.entries: list[list[Any]] = []  # site, count, path, clock, size, sketch, lines
        self.numbers: list[list[Any]] = []  # the same, for the audited files' single numbers
        self.alterations = 0
        self.collected: list[Any] | None = None  # while an expression is evaluated again
        self._tallies: dict[str, list[int]] = {}  # the count, and the next count to keep
        self._functions: dict[int, tuple[Any, str]] = {}  # by the code's id: the code, its site
        self._trace_until = 0
        self.quiet_loops: set[str] = set()
        self._turns: dict[str, int] = {}
        self._lines_with_arrays: set[str] = set()

    def due(self, site: str) -> int:
        """Count a visit. Returns the count if this one is to be kept, or else 0."""
        tally = self._tallies.get(site)
        if tally is None:
            tally = self._tallies[site] = [0, 1]
        count = tally[0] = tally[0] + 1
        if count < tally[1]:
            return 0
        tally[1] = count + 1 if count < _ALL_KEPT else int(count * _GROWTH)
        return count

    def saw(self, site: str, value: Any) -> Any:
        """The hook: every value passes through here, and comes back unchanged unless the plan
        says."""
        if self.collected is not None:
            self.swapper.collect(value)
            return value
        self.clock += 1
        if site in self.nudger.sites:
            with _unobserved():
                value = self.nudger.apply(value)
        tally = self._tallies.get(site)
        if tally is not None and tally[0] + 1 < tally[1]:  # the usual case, kept quick
            tally[0] += 1
            return value
        if tally is None:
            self._follow_calls()
        return self._keep(site, self.due(site), value)

    def turning(self, loop: str) -> None:
        """A hooked turn begins. If no line of the loop has given an array, it runs plain."""
        turns = self._turns[loop] = self._turns.get(loop, 0) + 1
        if turns == _TURNS_WATCHED:
            file, _, columns = loop.rpartition("#")
            name, _, first = file.rpartition(":")
            lines = {f"{name}:{n}" for n in range(int(first), int(columns.split("-")[1]) + 1)}
            if lines & self._lines_with_arrays:
                return
            if any(site.rpartition("#")[0] in lines for site in self._meddled):
                self.until = math.inf  # it must stay hooked, so the clock is not that of other runs
            else:
                self.quiet_loops.add(loop)

    def _follow_calls(self) -> None:
        """Tracing is slow, so it lasts only for a while after the script has reached a new line."""
        self._trace_until = self.clock + _TRACED_TICKS
        sys.settrace(self.trace)

    def _keep(self, site: str, count: int, value: Any) -> Any:
        """Shake, alter and log a value, as the plan says."""
        if self.clock > self.until:
            self.finish()
        kind = kind_of(value)
        if site == self.shaken["site"] and self.clock > self.shaken["after"]:
            with _unobserved():
                value = _shaken(value, count, in_place=site.endswith("()"))
        is_number = kind == "scalar" or type(value) is int
        if (kind == "inert" and not is_number) or (kind == "object" and count > _OBJECT_VISITS):
            return value
        keeps_numbers = site.endswith(SOLVES) or self.is_audited(site.rpartition(":")[0])
        if is_number and not keeps_numbers:
            return value
        with _unobserved():
            if self.is_noise_off and kind != "object":
                value = _without_nan(value)
            if site in self.start["values"] and self.clock <= self.start["until"]:
                value = _started(value, self.start["values"][site])
            if count in self.alteration["at"].get(site, ()):
                value = self._altered(value)
            for path, array in parts_of(value, depth=2, limit=40).items():
                self.note(site, count, path, array)
                if keeps_numbers and array.size == 1 and len(self.numbers) < _MOST_NUMBERS:
                    self.numbers.append(self._entry(site, count, path, array))
                if array.size >= FEWEST_DATA:
                    self._lines_with_arrays.add(site.rpartition("#")[0])
        return value

    def note(self, site: str, count: int, path: str, array: Any) -> None:
        """Log a sketch of one array."""
        is_worth_keeping = array.size > 1 or site.endswith(" input")
        if is_worth_keeping and len(self.entries) < _MOST_ENTRIES:
            self.entries.append(self._entry(site, count, path, array))
            self.swapper.offer(self.entries[-1], array)

    def _entry(self, site: str, count: int, path: str, array: Any) -> list[Any]:
        """Its `lines` are those of the audited files that are running, the outermost first."""
        running = (f for f in stack(sys._getframe()) if self.is_audited(f.f_code.co_filename))
        lines = [f"{frame.f_code.co_filename}:{frame.f_lineno}" for frame in running]
        return [site, count, path, self.clock, array.size, sketch(array), lines[::-1]]

    def _altered(self, value: Any) -> Any:
        # Only what still has the old numbers is altered, so an alias is not altered twice.
        wanted, dose = self.alteration["sketch"], self.alteration["dose"]
        new = {
            path: altered(array, dose)
            for path, array in parts_of(value, depth=2, limit=40).items()
            if array.size == self.alteration["size"] and equal(sketch(array), wanted)
        }
        self.alterations += len(new)
        is_whole_numbers = "" in new and as_array(value).dtype.kind in "iu"
        return with_parts(value, new, in_place=not is_whole_numbers) if new else value

    def evaluating(self, site: str, expression: str, loop_names: tuple[str, ...]) -> None:
        """An assignment is about to evaluate this expression."""
        if self.collected is None and (count := self.due(site + " input")):
            with _unobserved():
                self.swapper.at_expression(sys._getframe(1), site, count, expression, loop_names)

    def trace(self, frame: Any, event: str, _: Any) -> Any:
        """For `sys.settrace`: functions are sites too, in libraries as in the user's files."""
        code = frame.f_code
        known = self._functions.get(id(code))
        if known is None:
            known = self._functions[id(code)] = code, self._site_of(code)
        site = known[1]
        if self.clock > self._trace_until:
            sys.settrace(None)
            return None
        if not site or self.collected is not None:
            return None
        frame.f_trace_lines = False
        self.clock += 1
        if not (count := self.due(site + " input")):
            return None
        if not site.endswith(SOLVES):
            with contextlib.suppress(Exception):
                self.swapper.at_call(frame, site, count)

        def returned(_: Any, event: str, result: Any) -> Any:
            if event == "return":
                self.clock += 1
                if site in self.nudger.sites:
                    with _unobserved():
                        self.nudger.apply(result)  # which can only be done in place
                self._keep(site, count, result)
            return returned

        return returned

    def without_imports(self, real_import: Any) -> Any:
        """For `builtins.__import__`. An import that one run makes, the next may be spared."""

        def quiet_import(name: str, *args: Any, **keywords: Any) -> Any:
            with untraced():
                return real_import(name, *args, **keywords)

        return quiet_import

    def _site_of(self, code: Any) -> str:
        """The name of a function as a site; empty for what cannot be called again, and for
        plumbing other than its solving routines."""
        name, file = code.co_name, code.co_filename
        if name in SOLVERS and is_plumbing(file):
            return f"{file}:{code.co_firstlineno}#{name}{SOLVES}"
        is_ordinary = name == "<lambda>" or name in _OPERATOR_METHODS or name[:2] != "__"
        is_function = code.co_flags & inspect.CO_OPTIMIZED and not code.co_flags & _PAUSING
        if (
            not (is_ordinary and is_function)
            or "comp>" in name
            or is_plumbing(file)
            or file[:1] == "<"
        ):
            return ""
        return f"{file}:{code.co_firstlineno}#{name}()"

    def log(self) -> dict[str, Any]:
        return {
            "entries": self.entries,
            "numbers": self.numbers,
            "alterations": self.alterations,
            "hits": self.swapper.hits,
            "cut_short": self.swapper.cut_short or len(self.entries) >= _MOST_ENTRIES,
        }
