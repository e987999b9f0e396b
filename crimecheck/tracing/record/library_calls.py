"""A look inside library calls: which functions ran, and a few of their calls."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import itertools
import math
import signal
import sys
import threading
import time
import types
from collections.abc import Container, Iterator
from typing import Any, Literal

from crimecheck.tracing.plumbing import is_plumbing
from crimecheck.tracing.record.parts import parts_of
from crimecheck.tracing.routines import SOLVING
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

# A watch ends after this many calls and returns, which take about a tenth of a second.
_EVENTS = 150_000
# It then goes on for so many more, looking only for functions that gave arrays in earlier calls:
# one of those may have made the data, and a solver's set-up may be long.
_FURTHER_EVENTS = 1_200_000
_SAMPLED_BYTES = 16 * 2**20
_THINNING = 8  # the gap between the sampled calls of a function grows by one in this many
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
        # Far from where the solver went, an integrator may never finish.
        limit = max(_LEAST_SECONDS, _PATIENCE * self.seconds) if self.seconds else _FIRST_SECONDS
        with time_limit(limit), _set_to(self.parameters, variables.get(PARAMETERS, ())):
            began = time.process_time()
            result = function(*args, **keywords)
        self.seconds = self.seconds or time.process_time() - began
        return result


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
def _set_to(parameters: list[Any], values: Any) -> Iterator[None]:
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


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raise TimeoutError after so much processor time, or at an outer limit if that is sooner."""

    def stop(*_: Any) -> None:
        raise TimeoutError

    if not hasattr(signal, "setitimer") or threading.current_thread() != threading.main_thread():
        yield
        return
    signal.signal(signal.SIGVTALRM, stop)
    outer = signal.getitimer(signal.ITIMER_VIRTUAL)[0]
    began = time.process_time()
    signal.setitimer(signal.ITIMER_VIRTUAL, min(seconds, outer or seconds), seconds)
    try:
        yield
    finally:
        left = max(outer - (time.process_time() - began), 1e-3) if outer else 0
        signal.setitimer(signal.ITIMER_VIRTUAL, left, left and seconds)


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


class Watch:
    """A profile function that switches itself off once it has seen enough."""

    def __init__(self, span: Any, settings: dict[str, Any], known: Container[Any] = ()) -> None:
        self.span, self._known = span, known
        self.settings = settings  # the attributes of the object that is called, beforehand
        self.events = self.bytes = 0
        self._last_event = _EVENTS + (_FURTHER_EVENTS if known else 0)
        self.counts: dict[types.CodeType, int] = {}  # the calls of each function
        self.samples: dict[types.CodeType, list[SampledCall]] = {}
        self.outputs: dict[types.CodeType, list[Any]] = {}  # the first two arrays that each gave
        self.callers: dict[types.CodeType, types.CodeType | None] = {}  # of each sampled function
        self.solves = False  # it reached a solving routine of NumPy or SciPy
        self.reads = False  # it may have opened a file
        self.plots = False  # it ran a plotting library
        self.random = self.finished = False
        self._next: dict[types.CodeType, int] = {}  # the count at which each is next sampled
        self._importing: types.FrameType | None = None  # what an import runs is of no interest

    def start(self) -> None:
        sys.setprofile(None if self.finished else self)

    def __call__(self, frame: Any, event: str, result: Any) -> None:
        self.events += 1
        if self.events > _EVENTS:
            if event == "call" and (frame.f_code in self._known or self.events > self._last_event):
                self._called_late(frame)
        elif self._importing is not None:
            if frame is self._importing and event == "return":
                self._importing = None
        elif event == "call":
            self._called(frame)
        elif event == "return" and frame.f_code in self._next and kind_of(result) in _ARRAYS:
            self._returned(frame.f_code, as_array(result))

    def _called_late(self, frame: Any) -> None:
        if self.events > self._last_event:
            self.finished = True
            sys.setprofile(None)
        else:
            self._called(frame)

    def _called(self, frame: Any) -> None:
        """Count the call, and keep its arguments if it is the turn for a sample."""
        code = frame.f_code
        count = self.counts[code] = self.counts.get(code, 0) + 1
        if code.co_name == "_find_and_load":
            self._importing = frame
        elif count == 1:
            self._first(frame, code)
        if count == self._next.get(code) and self.bytes < _SAMPLED_BYTES:
            self._next[code] = count + 1 + count // _THINNING
            sample = SampledCall(frame, self.span)
            self.samples.setdefault(code, []).append(sample)
            self.bytes += min(sample.size, 2**20)

    def _first(self, frame: Any, code: types.CodeType) -> None:
        """A function is seen for the first time: what does it tell, and is it to be sampled?"""
        kind = standing(code.co_filename)
        self.plots |= "matplotlib" in code.co_filename
        self.reads |= "open" in code.co_names
        if kind != "model" and code.co_name in SOLVING:
            self.solves = True
        if kind == "model" and "_cc_" not in frame.f_globals:
            self.random |= not DRAWING_NAMES.isdisjoint(code.co_names)
            is_special = code.co_name.startswith("__") and not code.co_name.endswith("call__")
            is_private = code.co_name.startswith("__") and not code.co_name.endswith("__")
            if can_sample(code) and (is_private or not is_special):
                self._next[code], self.callers[code] = 1, self._sampled_caller(frame)
        elif kind == "scipy" and can_sample(code) and _models_in_scipy(code, frame.f_back):
            self._next[code] = 1
        elif _is_a_frameworks_draw(code):
            self.random = True

    def _sampled_caller(self, frame: Any) -> types.CodeType | None:
        while frame := frame.f_back:
            if frame.f_code in self.callers:
                return frame.f_code  # type: ignore[no-any-return]
        return None

    def _returned(self, code: types.CodeType, array: Any) -> None:
        kept = self.outputs.setdefault(code, [])
        is_real = array is not None and array.dtype.kind in "fc"
        if len(kept) < 2 and is_real and self.bytes + array.nbytes < _SAMPLED_BYTES:
            self.bytes += array.nbytes
            kept.append(array.copy())

    @property
    def saw_it_all(self) -> bool:
        return self.events <= _EVENTS and not self.finished

    @property
    def model_code(self) -> set[types.CodeType]:
        """The functions that ran and could be someone's model."""
        return {code for code in self.counts if standing(code.co_filename) == "model"}


def _is_a_frameworks_draw(code: types.CodeType) -> bool:
    """JAX and the distributions of PyTorch draw in functions of their own, which are seen."""
    if code.co_name in ("sample", "rsample"):
        return "distributions" in code.co_filename
    return code.co_name in DRAWING_NAMES and "random" in code.co_filename


def _models_in_scipy(code: types.CodeType, caller: Any) -> bool:
    """SciPy's ready-made fit functions, and whatever a library applies through SciPy."""
    if "odr" in code.co_filename:
        return True
    return caller is not None and standing(caller.f_code.co_filename) == "model"
