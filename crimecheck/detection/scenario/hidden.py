"""Code that runs unseen: compiled, or answered from a cache.

A trace cannot watch it run, so here it counts that a side reaches for it.
"""

import contextlib
import functools
import sys
from collections.abc import Iterable, Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType
from typing import Any

from crimecheck.detection.scenario.trace import Trace, definition_of, globals_read, label_of
from crimecheck.detection.scenario.values import InHand, held_by
from crimecheck.tracing.plumbing import is_plumbing
from crimecheck.tracing.values import attributes

_MOST_FOLLOWED = 200  # functions, from one side's wrappers


def callables_held(traces: list[Trace], *roles: Any) -> list[Any]:
    """Some of a scenario's functions, and all those that their code had in hand."""
    held = [*roles, *(held.value for held in held_by(traces))]
    held += [value.func for value in held if isinstance(value, functools.partial)]
    return [value for value in held if callable(value) and not isinstance(value, type)]


def _wrapped(wrapper: Any) -> Any:
    """The function under a decorator, a cache or a compiler; None if there is none."""
    for name in ("py_func", "__wrapped__", "_torchdynamo_orig_callable"):
        if (inner := attributes(wrapper).get(name)) is not None:
            return inner
    return None


def _holds_one_answer(wrapper: Any) -> bool:
    """A cache that two truths did not add to keeps a constant, such as a mesh."""
    if type(wrapper).__module__ != "functools" or not hasattr(wrapper, "cache_info"):
        return False
    info = wrapper.cache_info()
    return bool(info.currsize < 2 and info.maxsize != 1)


def behind_wrappers(callables: Iterable[Any], ran: Iterable[int]) -> dict[int, FunctionType]:
    """By the id of their code: wrapped functions that did not run, and those that they call."""
    found: dict[int, FunctionType] = {}
    ran = set(ran)
    waiting = [_wrapped(value) for value in callables if not _holds_one_answer(value)]
    for _ in range(_MOST_FOLLOWED):
        waiting = [function for function in waiting if function is not None]
        if not waiting:
            break
        function = waiting.pop(0)
        waiting.append(_wrapped(function))
        if isinstance(function, functools.partial):
            waiting.append(function.func)
        if not isinstance(function, FunctionType) or is_plumbing(function.__code__.co_filename):
            continue
        if id(function.__code__) not in ran and id(function.__code__) not in found:
            found[id(function.__code__)] = function
            waiting += filter(callable, _named_by(function))
    return found


def built_in(trace: Trace, solver: Any) -> Iterator[InHand]:
    """What the solver's compiled functions name, and so had in hand when they were compiled."""
    for function in behind_wrappers(callables_held([trace], solver), trace.functions).values():
        name, place = f"in {label_of(function.__code__)}", definition_of(function.__code__)
        yield from (InHand(value, name, place) for value in _named_by(function))


@contextlib.contextmanager
def recompiled() -> Iterator[None]:
    """JAX reads what its functions name afresh inside this block, and again after it."""
    forget = getattr(sys.modules.get("jax"), "clear_caches", lambda: None)
    forget()
    try:
        yield
    finally:
        forget()


def _named_by(function: FunctionType) -> Iterator[Any]:
    """What a function could use: its closure, and the globals that it or an inner one names."""
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # not yet assigned
            yield cell.cell_contents
    codes = [function.__code__]
    while codes:
        code = codes.pop()
        yield from globals_read(code, function.__globals__).values()
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def opaque(callables: Iterable[Any]) -> dict[Any, Any]:
    """Models with no Python code to watch, each under a key that is equal for equal ones."""
    found: dict[Any, Any] = {}
    for value in callables:
        kind = type(value)
        if isinstance(value, FunctionType | MethodType | functools.partial):
            continue
        if kind.__module__.startswith("crimecheck.") and hasattr(kind, "digest"):
            found[value.digest()] = value  # an external program, by its files' content
        elif _is_compiled(value) or _is_network(value):
            found[id(value)] = value
    return found


def _is_compiled(value: Any) -> bool:
    kind = type(value)
    owner = value.__module__ if kind is BuiltinFunctionType else kind.__module__
    if owner == "ctypes" or kind.__name__ == "ScriptFunction":
        return True
    file = getattr(sys.modules.get(owner or ""), "__file__", None)
    return file is not None and not is_plumbing(file) and not hasattr(kind.__call__, "__code__")


def _is_network(value: Any) -> bool:
    """PyTorch's layers are plumbing, but their weights are someone's model."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module) and bool(value.state_dict())
