"""A look inside library calls: which functions ran, and a few of their calls."""

from __future__ import annotations

import contextlib
import functools
import inspect
import signal
import sys
import time
import types
from collections.abc import Iterator
from typing import Any

from crimecheck.tracing.plumbing import is_plumbing
from crimecheck.tracing.record.draws import DRAWING_NAMES
from crimecheck.tracing.values import bare, is_resource, kind_of

SOLVING_ROUTINES = frozenset(
    {
        *("solve", "lstsq", "pinv", "pinvh", "inv", "svd", "nnls", "lsq_linear", "polyfit"),
        *("spsolve", "lsqr", "lsmr", "cg", "gmres", "lgmres", "bicg", "bicgstab", "minres"),
        *("solve_triangular", "solve_banded", "solveh_banded", "cho_solve", "lu_solve", "splu"),
        *("solve_toeplitz", "solve_circulant", "deconvolve", "linregress", "theilslopes"),
        *("chebfit", "legfit", "leastsq", "least_squares", "minimize", "linprog"),
    }
)
_EVENTS = 150_000
_SAMPLED_BYTES = 16 * 2**20
_UNCALLABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class SampledCall:
    """One call of a function, which can be made again with other arguments."""

    __slots__ = ("code", "depth", "scope", "seconds", "variables", "world")

    def __init__(self, frame: Any, world: dict[str, Any] | None = None) -> None:
        self.code, self.scope, self.world = frame.f_code, frame.f_globals, world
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

    @property
    def size(self) -> int:
        return sum(bare(v).nbytes for v in self.variables.values() if kind_of(v) == "array")

    def call(self, variables: dict[str, Any]) -> Any:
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
        with time_limit(max(0.5, 30 * self.seconds) if self.seconds else 30.0):
            began = time.process_time()
            result = function(*args, **keywords)
        self.seconds = self.seconds or time.process_time() - began
        return result


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    def stop(*_: Any) -> None:
        raise TimeoutError

    if not hasattr(signal, "setitimer"):
        yield
        return
    signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def can_sample(code: types.CodeType) -> bool:
    return not code.co_flags & _UNCALLABLE and code.co_name not in ("<module>", "<listcomp>")


def _copied(thing: Any) -> Any:
    """Optimisers use one buffer for all their trials."""
    kind = kind_of(thing)
    if kind == "array" and type(thing).__name__ == "ndarray" and thing.size <= 4096:
        return thing.copy()
    if kind == "pack" and len(thing) <= 64:
        if type(thing) is dict:
            return {key: _copied(v) if kind_of(v) == "array" else v for key, v in thing.items()}
        return type(thing)(_copied(v) if kind_of(v) == "array" else v for v in thing)
    return None if kind == "inert" and is_resource(thing) else thing


@functools.cache
def standing(file: str) -> str:
    """ "model" for code that could be someone's model, "scipy", or "plumbing"."""
    if file == "<string>" or is_plumbing(file):
        return "scipy" if "/scipy/" in file.replace("\\", "/") else "plumbing"
    return "model"


class Watch:
    """A profile function that switches itself off once it has seen enough."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = settings  # the attributes of the object that is called, beforehand
        self.events = self.bytes = 0
        self.counts: dict[types.CodeType, int] = {}
        self.samples: dict[types.CodeType, list[SampledCall]] = {}
        self.outputs: dict[types.CodeType, list[Any]] = {}
        self.solves = self.reads = self.random = self.finished = False
        self._next: dict[types.CodeType, int] = {}
        self._importing: Any = None

    def start(self) -> None:
        sys.setprofile(None if self.finished else self)

    def __call__(self, frame: Any, event: str, result: Any) -> None:
        self.events += 1
        if self._importing is not None:
            if frame is self._importing and event == "return":
                self._importing = None
        elif event == "call":
            self._called(frame)
        elif event == "return" and frame.f_code in self._next and kind_of(result) == "array":
            self._returned(frame.f_code, bare(result))

    def _called(self, frame: Any) -> None:
        code = frame.f_code
        count = self.counts[code] = self.counts.get(code, 0) + 1
        if self.events > _EVENTS:
            self.finished = True
            sys.setprofile(None)
        elif code.co_name == "_find_and_load":
            self._importing = frame
        elif count == 1:
            self._first(frame, code)
        if count == self._next.get(code) and self.bytes < _SAMPLED_BYTES:
            self._next[code] = count + 1 + count // 8
            sample = SampledCall(frame)
            self.samples.setdefault(code, []).append(sample)
            self.bytes += min(sample.size, 2**20)

    def _first(self, frame: Any, code: types.CodeType) -> None:
        kind = standing(code.co_filename)
        self.reads |= "open" in code.co_names
        if kind != "model" and code.co_name in SOLVING_ROUTINES:
            self.solves = True
        if kind == "model" and "_cc_" not in frame.f_globals:
            self.random |= not DRAWING_NAMES.isdisjoint(code.co_names)
            if (can_sample(code) and code.co_name[:2] != "__") or code.co_name.endswith(
                ("call__", "residual")
            ):
                self._next[code] = 1
        elif kind == "scipy" and can_sample(code) and _models_in_scipy(code, frame.f_back):
            self._next[code] = 1

    def _returned(self, code: types.CodeType, array: Any) -> None:
        kept = self.outputs.setdefault(code, [])
        if (
            len(kept) < 2
            and array.dtype.kind in "fc"
            and self.bytes + array.nbytes < _SAMPLED_BYTES
        ):
            self.bytes += array.nbytes
            kept.append(array.copy())

    @property
    def model_code(self) -> set[types.CodeType]:
        return {code for code in self.counts if standing(code.co_filename) == "model"}


def _models_in_scipy(code: types.CodeType, caller: Any) -> bool:
    """SciPy's ready-made fit functions, and whatever a library applies through SciPy."""
    if "odr" in code.co_filename:
        return True
    return caller is not None and standing(caller.f_code.co_filename) == "model"
