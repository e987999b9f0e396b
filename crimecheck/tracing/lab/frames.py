"""Looking at a running call, and making it again with other arguments."""

from __future__ import annotations

import contextlib
import inspect
import sys
import types
from collections.abc import Iterator
from typing import Any


def stack(frame: Any) -> Iterator[Any]:
    """The frame, and its callers."""
    while frame is not None:
        yield frame
        frame = frame.f_back


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    """For our own work, which a trace function would only slow down."""
    tracer = sys.gettrace()
    sys.settrace(None)
    try:
        yield
    finally:
        sys.settrace(tracer)


def scope_of(frame: Any) -> dict[str, Any]:
    """A copy of the variables that the frame can see."""
    return {**frame.f_globals, **frame.f_locals}


def arguments_of(frame: Any) -> dict[str, Any]:
    """The present values of the arguments of a call, by name."""
    names = inspect.getargs(frame.f_code)
    wanted = [*names.args, *filter(None, (names.varargs, names.varkw))]
    known = frame.f_locals if wanted else {}
    return {name: known[name] for name in wanted if name in known}


def call_again(frame: Any, arguments: dict[str, Any]) -> Any:
    """A frame does not know its function, so an equal one is built."""
    code = frame.f_code
    cells = tuple(types.CellType(frame.f_locals[name]) for name in code.co_freevars)
    function = types.FunctionType(code, frame.f_globals, closure=cells)
    names = inspect.getargs(code)
    positional = [arguments[name] for name in names.args[: code.co_argcount]]
    keywords = {name: arguments[name] for name in names.args[code.co_argcount :]}
    rest, more = arguments.get(names.varargs or "", ()), arguments.get(names.varkw or "", {})
    return function(*positional, *rest, **keywords, **more)
