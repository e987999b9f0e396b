"""A sample of the Python calls that some code makes, with their arguments and results."""

import contextlib
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

from crimecheck.tracing.plumbing import is_plumbing

_FIRST, _LAST = 4, 8
_MOST_WATCHED = 3000  # calls of one function; an ODE's right-hand side may get millions
_SUSPENDS = 0x20 | 0x80 | 0x200  # generators and coroutines, whose "calls" are resumptions


@dataclass
class Call:
    """`arguments` and `result` are snapshots. `scope` holds the live locals at the end."""

    arguments: dict[str, Any]
    caller: str
    result: Any = None
    scope: dict[str, Any] = field(default_factory=dict)
    # Whether the result is simply that of another of the user's functions, as a wrapper's is.
    passed_on: bool = False


@dataclass
class Watched:
    """One function's first and last calls."""

    code: CodeType
    namespace: dict[str, Any]
    plumbing: bool
    count: int = 0
    first: list[Call] = field(default_factory=list)
    last: deque[Call] = field(default_factory=lambda: deque(maxlen=_LAST))

    @property
    def calls(self) -> list[Call]:
        return [*self.first, *self.last]

    @property
    def location(self) -> str:
        return f"{self.code.co_filename}:{self.code.co_firstlineno}"

    def used_globals(self) -> dict[str, Any]:
        return {name: self.namespace[name] for name in self.code.co_names if name in self.namespace}


class Trace:
    """Plumbing is watched only within two calls of the user's code, for what it is handed."""

    def __init__(self, snapshot: Callable[[Any], Any]) -> None:
        self.snapshot = snapshot
        # By identity: code objects compare equal when a function is typed twice.
        self.functions: dict[int, Watched] = {}
        self._returned: Any = None
        self._open: dict[FrameType, Any] = {}  # what to do when each watched call returns

    @property
    def users(self) -> list[Watched]:
        return [each for each in self.functions.values() if not each.plumbing]

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        before = sys.getprofile(), threading.getprofile()
        threading.setprofile(self._event)
        sys.setprofile(self._event)
        try:
            yield
        finally:
            _restore_profiler(before[0])
            threading.setprofile(before[1])
            self._open.clear()
            self._returned = None

    def _event(self, frame: FrameType, event: str, result: Any) -> None:
        """A profile function, since the trace function belongs to coverage tools and debuggers."""
        if event == "call":
            if follow := self._entered(frame):
                self._open[frame] = follow
        elif event == "return" and (follow := self._open.pop(frame, None)):
            follow(frame, event, result)

    def _entered(self, frame: FrameType) -> Any:
        code = frame.f_code
        watched = self.functions.get(id(code))
        if watched is None:
            plumbing = is_plumbing(code.co_filename)
            if code.co_flags & _SUSPENDS or code.co_name == "<module>":
                return None
            if plumbing and not _near_user(frame):
                return None
            watched = self.functions[id(code)] = Watched(code, frame.f_globals, plumbing)
        watched.count += 1
        if watched.count > (_FIRST if watched.plumbing else _MOST_WATCHED):
            return None
        given = frame.f_locals
        names = code.co_varnames[: _argument_count(code)]
        arguments = {name: self.snapshot(given[name]) for name in names if name in given}
        return self._until_return(watched, Call(arguments, _user_line(frame.f_back)))

    def _until_return(self, watched: Watched, call: Call) -> Any:
        if not watched.plumbing:
            self._returned = None

        def follow(frame: FrameType, event: str, result: Any) -> Any:
            if event == "return":
                call.result = self.snapshot(result)
                if not watched.plumbing:
                    call.passed_on = result is not None and result is self._returned
                    call.scope, self._returned = dict(frame.f_locals), result
                (watched.first if len(watched.first) < _FIRST else watched.last).append(call)
            return follow

        return follow


def _restore_profiler(profiler: Any) -> None:
    if profiler is None or callable(profiler):
        sys.setprofile(profiler)
    else:  # cProfile's is written in C, and installs itself
        profiler.enable()


def _argument_count(code: CodeType) -> int:
    starred = bool(code.co_flags & 0x04) + bool(code.co_flags & 0x08)
    return code.co_argcount + code.co_kwonlyargcount + starred


def _near_user(frame: FrameType) -> bool:
    caller = frame.f_back
    return any(
        each is not None and not is_plumbing(each.f_code.co_filename)
        for each in (caller, caller and caller.f_back)
    )


def _user_line(frame: FrameType | None) -> str:
    while frame is not None and is_plumbing(frame.f_code.co_filename):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else ""
