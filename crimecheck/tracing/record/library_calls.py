"""A sampled call of a function, the user's or a library's, which can be made again."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import itertools
import math
import time
import types
from collections.abc import Iterator
from typing import Any, Literal

from crimecheck.tracing.plumbing import is_plumbing
from crimecheck.tracing.record.parts import parts_of
from crimecheck.tracing.record.time_limits import time_limit
from crimecheck.tracing.values import (
    as_array,
    bare,
    copy_of,
    fingerprint,
    is_a_network,
    is_resource,
    kind_of,
    parameters_of,
    write_into,
)

LARGEST_COPIED = 4096  # entries of an argument; a larger one is kept by reference
# A library function that names one of these is taken to draw.
DRAWING_NAMES = frozenset(
    {"normal", "randn", "standard_normal", "multivariate_normal", "poisson", "rvs", "gauss"}
    | {"randn_like", "standard_t"}
)
MOST_ARGUMENTS = 64  # a longer list is data, and no bundle of parameters
# A function that is called again gets this many times as long as it took the first time.
_PATIENCE, _LEAST_SECONDS, _FIRST_SECONDS = 30, 0.5, 30.0
_ARRAYS = ("array", "foreign")
PARAMETERS = "<parameters>"  # the name under which they are among the variables
_SERIALS = itertools.count()
_UNCALLABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class SampledCall:
    """One call of a function, which can be made again with other arguments.

    variables: its arguments and free variables, by name.
    world: the globals of its module as they were then.
    depth: of the stack.
    serial: counts up through the run.
    span: the tape's innermost that was open.
    parameters: those of the PyTorch modules among the variables.
    held: by name, the parts that each object among the variables had then.
    marks: by name, the fingerprint of each array that could not be copied.
    """

    __slots__ = (
        "code",
        "depth",
        "held",
        "marks",
        "parameters",
        "scope",
        "seconds",
        "serial",
        "span",
        "variables",
        "world",
    )

    def __init__(self, frame: Any, span: Any, world: dict[str, Any] | None = None) -> None:
        self.code, self.scope, self.world, self.span = frame.f_code, frame.f_globals, world, span
        self.serial = next(_SERIALS)
        code, present = self.code, frame.f_locals
        count = code.co_argcount + code.co_kwonlyargcount
        count += bool(code.co_flags & inspect.CO_VARARGS) + bool(
            code.co_flags & inspect.CO_VARKEYWORDS
        )
        names = (*code.co_varnames[:count], *code.co_freevars)
        self.depth, self.seconds = 0, 0.0
        while frame := frame.f_back:
            self.depth += 1
        self.variables = {name: _copied(present[name]) for name in names if name in present}
        self.parameters: list[Any] = []
        self.held: dict[str, dict[Any, Any]] = {}
        self.marks: dict[str, Any] = {}
        for name, value in self.variables.items():
            if value is present[name]:
                self._note_state(name, value)
        if world is not None:
            self._note_parameters()

    def _note_parameters(self) -> None:
        """An optimiser changes a module's parameters in place, so they count as an argument."""
        modules = [value for value in self.variables.values() if not is_a_network(value)]
        held = [part for module in modules for part in parameters_of(module)]
        if held and len(held) <= MOST_ARGUMENTS and sum(map(_size, held)) <= LARGEST_COPIED:
            self.parameters, self.variables[PARAMETERS] = held, list(map(copy_of, held))

    def _note_state(self, name: str, value: Any) -> None:
        """What is kept by reference may be changed later. Only the user's arrays are copied."""
        kind = kind_of(value)
        if kind in _ARRAYS and (array := as_array(value)) is not None:
            self.marks[name] = fingerprint(array)
        elif kind == "object" and (parts := parts_of(value)):
            keep = _unless_open if self.world is None else _copied
            self.held[name] = {key: keep(part) for key, part in parts.items()}

    @property
    def size(self) -> int:
        """In bytes."""
        arrays = (value for value in self.variables.values() if kind_of(value) == "array")
        return sum(bare(array).nbytes for array in arrays)

    def with_variables(self, changes: dict[str, Any]) -> SampledCall:
        changed = copy.copy(self)
        changed.variables = self.variables | changes
        return changed

    def call(self, variables: dict[str, Any]) -> Any:
        """Make the call again, with these arguments and free variables."""
        code = self.code
        if self.world is not None:
            self.scope.update(self.world)
        cells = tuple(types.CellType(variables.get(name)) for name in code.co_freevars)
        function = types.FunctionType(code, self.scope, closure=cells)
        names = iter(code.co_varnames)
        args = [_copied(variables[next(names)]) for _ in range(code.co_argcount)]
        named = [next(names) for _ in range(code.co_kwonlyargcount)]
        keywords = {name: variables[name] for name in named}
        if code.co_flags & inspect.CO_VARARGS:
            args += variables[next(names)]
        if code.co_flags & inspect.CO_VARKEYWORDS:
            keywords.update(variables[next(names)])
        limit = patience_for(self.seconds)
        with time_limit(limit), set_to(self.parameters, variables.get(PARAMETERS, ())):
            began = time.process_time()
            result = function(*args, **keywords)
        self.seconds = self.seconds or time.process_time() - began
        return result


def patience_for(first: float) -> float:
    """Seconds for a call that took `first` before, or 0. Far off, an integrator may never end."""
    return max(_LEAST_SECONDS, _PATIENCE * first) if first else _FIRST_SECONDS


def sample_of_a_layer(layer: Any, inputs: Any, span: Any) -> SampledCall:
    """A call of a library's module, as if the user had wrapped it in a function."""
    variables = {"layer": layer, "inputs": inputs}
    frame = types.SimpleNamespace(
        f_code=_layer.__code__, f_globals={}, f_locals=variables, f_back=None
    )
    return SampledCall(frame, span, {})


def _layer(layer: Any, inputs: Any) -> Any:
    return layer(*inputs)


@contextlib.contextmanager
def set_to(parameters: list[Any], values: Any) -> Iterator[None]:
    before = list(map(copy_of, parameters))
    try:
        for parameter, value in zip(parameters, values):
            write_into(parameter, value)
        yield
    finally:
        for parameter, value in zip(parameters, before):
            write_into(parameter, value)


def _size(array: Any) -> int:
    return math.prod(array.shape)


def can_sample(code: types.CodeType) -> bool:
    return not code.co_flags & _UNCALLABLE and code.co_name not in ("<module>", "<listcomp>")


def _copied(thing: Any) -> Any:
    """Optimisers use one buffer for all their trials."""
    kind = kind_of(thing)
    if kind == "pack" and len(thing) <= MOST_ARGUMENTS:
        if type(thing) is dict:
            return {key: _copied_if_small(item) for key, item in thing.items()}
        return type(thing)(map(_copied_if_small, thing))
    return _copied_if_small(thing) if kind in _ARRAYS else _unless_open(thing)


def _unless_open(thing: Any) -> Any:
    """To hold a file would put off its closing."""
    return None if is_resource(thing) and kind_of(thing) == "inert" else thing


def _copied_if_small(thing: Any) -> Any:
    array = as_array(thing) if kind_of(thing) in ("array", "foreign") else None
    return copy_of(thing) if array is not None and array.size <= LARGEST_COPIED else thing


@functools.cache
def standing(file: str) -> Literal["model", "scipy", "plumbing"]:
    """Whether the code in a file could be someone's model."""
    if file == "<string>" or is_plumbing(file):
        return "scipy" if "/scipy/" in file.replace("\\", "/") else "plumbing"
    return "model"
