"""Evaluating an expression or a call again, on other inputs, and collecting what it computes."""

from __future__ import annotations

import ast
import contextlib
import functools
import time
import types
from collections.abc import Callable
from typing import Any, Protocol

from crimecheck.tracing.lab.hooking import HookPlanter, InputNamer
from crimecheck.tracing.lab.messages import Parts
from crimecheck.tracing.lab.parts import split, with_parts
from crimecheck.tracing.values import as_array


class Watching(Protocol):
    """What a trial, and the search for trials, need of the watcher that starts them."""

    clock: int
    until: float
    collected: list[Any] | None
    swapper: Any
    is_users: Any
    finish: Any

    def note(self, site: str, count: int, path: str, array: Any) -> None: ...


class SwapTrial:
    """One expression or call, ready to be evaluated on other inputs."""

    def __init__(self, watcher: Watching, inputs: Any, parts: Parts, evaluate: Any) -> None:
        self.watcher, self.inputs, self.evaluate = watcher, inputs, evaluate
        self.seconds = 0.0
        self.parts = {path: array.copy() for path, array in parts.items()}

    @staticmethod
    def quietly(watcher: Watching, function: Callable[[Any], Any], argument: Any) -> Any:
        watcher.collected = []
        try:
            return function(argument)
        finally:
            watcher.collected = None

    @functools.cached_property
    def unswapped(self) -> list[tuple[int, Any]]:
        return self.values()

    def values(self, paths: Any = (), numbers: Any = None) -> list[tuple[int, Any]]:
        """The size and sketch of all that is computed on the way, with `numbers` at these paths."""
        new = split(numbers, {path: self.parts[path] for path in paths}) if paths else {}
        # An input that is an array is replaced. One inside an object is changed, and put back.
        direct = {
            f"[{name!r}]" for name, value in self.inputs.items() if as_array(value) is not None
        }
        inside = {path: array for path, array in new.items() if path not in direct}
        inputs = with_parts(dict(self.inputs), {p: new[p] for p in new.keys() & direct})
        collected = self.watcher.collected = []
        started = time.process_time()
        try:
            with contextlib.suppress(Exception):  # what it computed before it failed still counts
                inputs = with_parts(inputs, inside, in_place=True)
                self.watcher.swapper.collect(self.evaluate(inputs))
        finally:
            self.watcher.collected = None
            self.seconds += time.process_time() - started
            with_parts(inputs, {path: self.parts[path] for path in inside}, in_place=True)
        return collected


@functools.cache
def with_named_inputs(expression: str) -> tuple[types.CodeType, dict[str, types.CodeType]]:
    """The expression, hooked and with a variable for each input; and the code of each input."""
    namer = InputNamer()
    tree = HookPlanter("").visit(namer.visit(ast.parse(expression, mode="eval")))
    sources = {name: compile(text, "<input>", "eval") for text, name in namer.inputs.items()}
    return compile(ast.fix_missing_locations(tree), "<swap>", "eval"), sources
