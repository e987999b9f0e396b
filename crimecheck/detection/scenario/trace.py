"""A sample of the Python calls that some code makes, with their arguments and results."""

import contextlib
import dis
import functools
import inspect
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import CodeType, FrameType, ModuleType
from typing import Any

import numpy as np

from crimecheck.tracing.plumbing import installed_package, is_plumbing
from crimecheck.tracing.values import copy_of, kind_of

# The calls that are kept of each function: a start shows in the first, an answer in the last.
_FIRST, _LAST = 4, 8
_MOST_WATCHED = 3000  # calls of one function; an ODE's right-hand side may get millions
MOST_MEMBERS = 64  # a longer list holds data, not settings
# An array of this many bytes is not copied, and a trace keeps only so many of them alive.
_HEAVY, _HEAVY_BUDGET = 2**20, 2**26
_NARROWEST_OPERATOR = 32  # columns; a narrower matrix is a Jacobian or a batch of data
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


@dataclass
class Call:
    """One call. `arguments` and `result` are snapshots.

    caller: the `file:line` in the user's own code that led to it.
    scope: the locals as it returned.
    inner: the result of the last of the user's functions that it called.
    """

    arguments: dict[str, Any]
    caller: str
    result: Any = None
    scope: dict[str, Any] = field(default_factory=dict)
    inner: Any = None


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
    def is_users(self) -> bool:
        return is_users(self.code, self.namespace)

    @property
    def location(self) -> str:
        """Its definition if the user wrote it, or else the user's line that called it."""
        if not self.is_users and self.first and self.first[0].caller:
            return self.first[0].caller
        return definition_of(self.code) if self.is_users else ""

    def used_globals(self) -> dict[str, Any]:
        return globals_read(self.code, self.namespace)


def is_users(code: CodeType, namespace: dict[str, Any]) -> bool:
    """Whether a reader could go to this code and change it."""
    file, module = code.co_filename, str(namespace.get("__name__"))
    if module.startswith("crimecheck."):
        return module.startswith(("crimecheck.scenarios", "crimecheck.generators"))
    return not is_plumbing(file) and installed_package(file) is None


def definition_of(code: CodeType) -> str:
    return f"{code.co_filename}:{code.co_firstlineno}"


def label_of(code: CodeType) -> str:
    """A function as a finding names it."""
    if code.co_name.startswith("<"):
        return f"the {code.co_name.strip('<>')} on line {code.co_firstlineno}"
    return f"{code.co_qualname.rpartition('<locals>.')[2].removesuffix('.__call__')}()"


def globals_read(code: CodeType, namespace: dict[str, Any]) -> dict[str, Any]:
    """The globals that `code` names, and what it names in the user's modules among them."""
    found = {name: namespace[name] for name in _global_names(code) if name in namespace}
    for module in [value for value in found.values() if type(value) is ModuleType]:
        members = vars(module)
        if not is_plumbing(members.get("__file__") or "<frozen>"):
            found |= {name: members[name] for name in code.co_names if name in members}
    return found


@functools.lru_cache(maxsize=4096)
def _global_names(code: CodeType) -> list[str]:
    """Not the attributes: `result.x` does not read a global `x`."""
    loads = ("LOAD_GLOBAL", "LOAD_NAME")
    return [step.argval for step in dis.get_instructions(code) if step.opname in loads]


def snapshot(value: Any, keep: Callable[[Any], Any] = lambda array: array, depth: int = 2) -> Any:
    """A copy that later changes in place do not reach. No method of a user's class is called.

    A heavy array is not copied, but passed through `keep`.
    """
    kind = type(value)
    if kind_of(value) in ("array", "foreign"):
        return keep(value) if _bytes(value) >= _HEAVY else copy_of(value)
    if depth and kind in (list, tuple, dict) and len(value) <= MOST_MEMBERS:
        if kind is dict:
            return {name: snapshot(item, keep, depth - 1) for name, item in value.items()}
        return kind([snapshot(item, keep, depth - 1) for item in value])
    return value


def _bytes(array: Any) -> int:
    if type(array) is np.ndarray and type(array.base) is np.ndarray:
        array = array.base  # a view keeps the whole alive
    try:
        return int(array.nbytes)
    except Exception:  # a table, or a tensor that is sparse or symbolic
        return 0


class Trace:
    """Plumbing is watched only within two calls of the user's code, for what it is handed."""

    def __init__(self) -> None:
        # By identity: code objects compare equal when a function is typed twice.
        self.functions: dict[int, Watched] = {}
        # What `values.held_by` found here, since most of the audit's steps ask.
        self.searches: dict[Any, list[Any]] = {}
        self._open: dict[FrameType, tuple[Watched, Call]] = {}
        self._returned: Any = None
        self._heavy: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    @property
    def users(self) -> list[Watched]:
        """The functions that could be someone's model, in the order of their first calls."""
        return [watched for watched in self.functions.values() if not watched.plumbing]

    @functools.cached_property
    def without_numpy(self) -> "Trace":
        """NumPy's helpers are handed uninitialised memory, which may once have held the truth."""
        kept = Trace()
        kept.functions = {
            key: watched
            for key, watched in self.functions.items()
            if not str(watched.namespace.get("__name__")).startswith("numpy")
        }
        return kept

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Record the calls that are made inside this block, in any thread that it starts."""
        try:
            with profiling(self._event):
                yield
        finally:
            self._open.clear()
            self.searches.clear()
            vars(self).pop("without_numpy", None)
            self._returned = None

    def _event(self, frame: FrameType, event: str, result: Any) -> None:
        if event == "call":
            self._entered(frame)
        elif event == "return" and (opened := self._open.pop(frame, None)):
            self._left(frame, *opened, result)

    def _entered(self, frame: FrameType) -> None:
        code = frame.f_code
        watched = self.functions.get(id(code))
        if watched is None:
            # A generator's "calls" are resumptions.
            if code.co_flags & _SUSPENDS or code.co_name == "<module>":
                return
            plumbing = is_plumbing(code.co_filename)
            if plumbing and not _near_user(frame):
                return
            watched = self.functions[id(code)] = Watched(code, frame.f_globals, plumbing)
        watched.count += 1
        if watched.count > (_FIRST if watched.plumbing else _MOST_WATCHED):
            return
        given = frame.f_locals
        names = code.co_varnames[: _argument_count(code)]
        arguments = {name: snapshot(given[name], self._keep) for name in names if name in given}
        self._open[frame] = watched, Call(arguments, _users_line(frame.f_back))
        if not watched.plumbing:
            self._returned = None

    def _left(self, frame: FrameType, watched: Watched, call: Call, result: Any) -> None:
        heavy = kind_of(result) in ("array", "foreign") and _bytes(result) >= _HEAVY
        if heavy and len(watched.first) > 1:
            watched.last.clear()  # which frees the room for this one
        call.result = snapshot(result, self._keep)
        if not watched.plumbing:
            call.inner, self._returned = self._returned, call.result
            call.scope = {name: self._local(value) for name, value in frame.f_locals.items()}
        is_early = len(watched.first) < (2 if heavy else _FIRST)
        (watched.first if is_early else watched.last).append(call)

    def _local(self, value: Any) -> Any:
        """Not a copy: a replay and the search for leaks need the very objects."""
        heavy = kind_of(value) in ("array", "foreign") and _bytes(value) >= _HEAVY
        return self._keep(value) if heavy else value

    def _keep(self, array: Any) -> Any:
        """A heavy array, or None once the trace holds too many."""
        is_operator = array.ndim == 2 and min(array.shape) > _NARROWEST_OPERATOR
        if id(array) not in self._heavy:
            budget = 4 * _HEAVY_BUDGET if is_operator else _HEAVY_BUDGET
            if sum(map(_bytes, self._heavy.values())) >= budget:
                return None
            self._heavy[id(array)] = array
        return array


@contextlib.contextmanager
def profiling(function: Callable[[FrameType, str, Any], None]) -> Iterator[None]:
    """A profile function, since the trace function belongs to coverage tools and debuggers."""
    before: Any = sys.getprofile()
    in_threads = threading.getprofile()
    threading.setprofile(function)
    sys.setprofile(function)
    try:
        yield
    finally:
        if before is None or callable(before):
            sys.setprofile(before)
        else:  # cProfile's is written in C, and installs itself
            before.enable()
        threading.setprofile(in_threads)


def _argument_count(code: CodeType) -> int:
    starred = (inspect.CO_VARARGS, inspect.CO_VARKEYWORDS)
    return code.co_argcount + code.co_kwonlyargcount + sum(bool(code.co_flags & s) for s in starred)


def _near_user(frame: FrameType) -> bool:
    """Asked at most calls within a library, so it is written for speed."""
    if (parent := frame.f_back) is None:
        return False
    if not is_plumbing(parent.f_code.co_filename):
        return True
    grandparent = parent.f_back
    return grandparent is not None and not is_plumbing(grandparent.f_code.co_filename)


def _users_line(frame: FrameType | None) -> str:
    """Empty if the harness itself made the call."""
    while frame is not None and frame.f_globals.get("__package__") != __package__:
        if is_users(frame.f_code, frame.f_globals):
            return f"{frame.f_code.co_filename}:{frame.f_lineno}"
        frame = frame.f_back
    return ""
