"""Listening to a run: which functions and names it uses, and how it calls them."""

from __future__ import annotations

import contextlib
import dis
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from crimecheck.tracing.lab.frames import arguments_of, call_again, stack
from crimecheck.tracing.lab.messages import Parts
from crimecheck.tracing.lab.parts import parts_of, split, with_parts
from crimecheck.tracing.plumbing import is_plumbing
from crimecheck.tracing.values import fingerprint

_MOST_CALLERS = 8  # of one function


class CallSeries:
    """The calls of one function from one line: the latest, and which of their numbers varied."""

    def __init__(self) -> None:
        self.count = 0
        self.frame: Any = None
        self.arguments: dict[str, Any] = {}
        self.parts: Parts = {}
        self._marks: dict[str, set[Any]] = {}  # the fingerprints seen at each path

    def add(self, frame: Any) -> None:
        self.count, self.frame, self.arguments = self.count + 1, frame, arguments_of(frame)
        self.parts = parts_of(self.arguments, depth=2, limit=40)
        for path, array in self.parts.items():
            if array.dtype.kind in "fc":
                self._marks.setdefault(path, set()).add(fingerprint(array))

    def again(self, size: int) -> Callable[[Any], Any] | None:
        """The latest call, with a vector in the arguments that varied, if they hold so many."""
        varying = {p: a for p, a in self.parts.items() if len(self._marks.get(p, ())) > 1}
        # An object may keep its last result, or a count, beside the unknowns that it is handed.
        handed = {path: array for path, array in varying.items() if "]." not in path}
        for parts in (handed, varying):
            if sum(array.size for array in parts.values()) == size:
                return functools.partial(self._call, parts)
        return None

    def _call(self, parts: Parts, vector: Any) -> Any:
        return call_again(self.frame, with_parts(dict(self.arguments), split(vector, parts)))


class CallLog:
    """The Python functions that run, other than plumbing, and their first `kept` calls.

    Calls are kept apart by the line that made them, since a plot's call is not the solver's.
    """

    def __init__(self, kept: int = 0) -> None:
        self.names: dict[str, str] = {}  # `file:line` -> name
        self._calls: dict[int, dict[Any, CallSeries]] = {}  # by the code's id, then the caller
        self._kept = kept
        self._codes: dict[int, Any] = {}

    def trace(self, frame: Any, *_: Any) -> None:
        code = frame.f_code
        if is_plumbing(code.co_filename):  # as most calls are
            return
        if id(code) not in self._codes:
            self._codes[id(code)] = code
            is_function = code.co_name == "<lambda>" or code.co_name[0] != "<"
            is_generated = code.co_filename == "<string>"  # as a named tuple's constructor is
            if is_function and not is_generated:
                self.names[f"{code.co_filename}:{code.co_firstlineno}"] = code.co_name
                self._calls[id(code)] = {}
        callers = self._calls.get(id(code))
        if callers is None or not self._kept:
            return
        caller = id(frame.f_back.f_code), frame.f_back.f_lasti
        if caller in callers or len(callers) < _MOST_CALLERS:
            calls = callers.get(caller) or callers.setdefault(caller, CallSeries())
            if calls.count < self._kept:
                calls.add(frame)

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        sys.settrace(self.trace)
        try:
            yield
        finally:
            sys.settrace(None)

    def has_run(self, code: Any) -> bool:
        return id(code) in self._calls

    def calls_of(self, code: Any) -> list[CallSeries]:
        """The calls of one function from each line, the most frequent caller first."""
        return sorted(self._calls.get(id(code), {}).values(), key=lambda calls: -calls.count)

    def calls_on(self, thing: Any) -> list[CallSeries]:
        """The same, for all the methods of one object."""
        return [
            calls
            for callers in self._calls.values()
            for calls in callers.values()
            if next(iter(calls.arguments.values()), None) is thing
        ]


class NameLog:
    """The variables and attributes that are read, from one frame on, in all but plumbing."""

    def __init__(self) -> None:
        self.calls = CallLog()
        self._lines: dict[int, tuple[Any, set[int]]] = {}  # by the code's id

    def begin(self, frame: Any) -> None:
        """Start listening, also in the frames that are running already."""
        sys.settrace(self._called)
        for caller in stack(frame):
            caller.f_trace = self._called(caller, "line")

    def _called(self, frame: Any, event: str, _: Any = None) -> Any:
        if is_plumbing(frame.f_code.co_filename):
            return None
        if event == "call":
            self.calls.trace(frame)
        lines = self._lines.setdefault(id(frame.f_code), (frame.f_code, set()))[1]

        def on_line(frame: Any, *_: Any) -> Any:
            lines.add(frame.f_lineno)
            return on_line

        return on_line

    def names(self) -> set[str]:
        """A line that binds a name, as `K = K / K.sum()` does, builds it and does not use it."""
        found: set[str] = set()
        for code, lines in self._lines.values():
            starts, line = dict(dis.findlinestarts(code)), None
            read, bound = set[Any](), set[Any]()
            for step in dis.get_instructions(code):
                line = starts.get(step.offset, line)
                if line in lines and step.opname != "LOAD_CONST":
                    names = step.argval if type(step.argval) is tuple else [step.argval]
                    if step.opname.startswith("LOAD_"):
                        read.update((line, name) for name in names)
                    elif step.opname.startswith("STORE_"):
                        bound.update((line, name) for name in names)
            found.update(name for _, name in read - bound)
        return found


def code_of(function: Any) -> Any:
    """The code of a plain function or method; None for anything compiled or wrapped."""
    function = getattr(function, "__func__", function)
    return function.__code__ if type(function) is type(code_of) else None
