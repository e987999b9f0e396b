"""The record of a run: where each number came from."""

from __future__ import annotations

import sys
from collections.abc import Callable, Container, Iterable
from types import CodeType
from typing import Any

MISSING: Any = object()


class Site:
    """A place in the audited source. `operation` computes it, where it is not a call."""

    def __init__(self, file: str, line: int, name: str, function: Region | None) -> None:
        self.file, self.line, self.name, self.function = file, line, name, function
        self.operation: Any = None
        self.constants = (False, False)  # which operands are literals
        self.whole_numbers: dict[str, int] = {}  # the named integers that it reads
        self.role = ""  # "assert", "test" (of an if or a while) or nothing
        self.regions: tuple[Region, ...] = ()  # that must be traced for it to be

    @property
    def location(self) -> str:
        return f"{self.file}:{self.line}"


class Region:
    """A function or a loop, which exists twice: traced, and as it was written."""

    def __init__(self, file: str, line: int, name: str, names: tuple[str, ...] = ()) -> None:
        self.file, self.line, self.name, self.names = file, line, name, names
        self.site = Site(file, line, name, None)
        self.calls = self.next_sample = self.epoch = self.spent = 0


SITES: list[Site] = []
REGIONS: list[Region] = [Region("", 0, "")]  # numbered from 1


class Span:
    """A stretch of the run: one call, or one loop from its first turn to its last.

    kind: "user" (a traced function), "library" (any other call) or "loop".
    """

    __slots__ = (
        *("args", "callbacks", "depth", "drew", "end", "frame", "function", "held", "keywords"),
        *("kind", "length", "muted", "node", "outer", "region", "samples", "site", "start"),
        *("turns", "watch", "weight"),
    )

    def __init__(self, kind: str, site: Site, outer: Span | None, start: int, frame: int) -> None:
        self.kind, self.site, self.outer, self.frame = kind, site, outer, frame
        self.start = self.end = start
        self.muted = self.drew = False
        self.turns = self.weight = self.length = 0
        self.depth: int = (outer.depth if outer else 0) + (kind == "library")
        self.function: Any = None
        self.args: tuple[Any, ...] = ()
        self.keywords: dict[str, Any] = {}
        self.region: Region | None = None
        self.node: Node | None = None
        self.watch: Any = None
        self.held: Any = None
        self.callbacks: dict[Region, int] = {}
        self.samples: dict[CodeType, list[Any]] = {}

    @property
    def all_samples(self) -> dict[CodeType, list[Any]]:
        """Of a library's functions too, and not only of the user's."""
        return {**(self.watch.samples if self.watch else {}), **self.samples}


class Node:
    """A value, and how it was computed: `function(*args, **keywords)`, then `path` into that.

    kind: "leaf" (origin unseen), "op", "pack" (a list, tuple or dict), "library", "user", "draw",
    "state" (an object after a call changed it) or "summary" (the work of an untraced loop).
    extras: inputs that are not arguments, such as the variables that a callback reads.
    """

    __slots__ = (
        *("args", "extras", "function", "index", "keywords", "kind", "numeric", "parents"),
        *("random", "shape", "site", "size", "span", "value", "watch"),
    )

    def __init__(self, kind: str, site: Site | None, span: Span | None, index: int) -> None:
        self.kind, self.site, self.span, self.index = kind, site, span, index
        self.function: Any = None
        self.args: tuple[Any, ...] = ()
        self.keywords: dict[str, Any] = {}
        self.extras: tuple[Node, ...] = ()
        self.parents: tuple[Node, ...] = ()
        self.value: Any = MISSING
        self.shape: tuple[int, ...] = ()
        self.size = 0
        self.numeric = self.random = False
        self.watch: Any = None

    @property
    def location(self) -> str:
        return self.site.location if self.site else ""

    @property
    def depth(self) -> int:
        """How many library calls it lies within."""
        return self.span.depth if self.span else 0

    @property
    def name(self) -> str:
        """Of the function or the operator."""
        if self.kind in ("library", "user", "draw", "state"):
            return name_of(self.function)
        return self.site.name if self.site and self.kind == "op" else ""

    @property
    def inputs(self) -> list[Node]:
        return [each for each in (*self.args, *self.keywords.values()) if type(each) is Node]


def name_of(function: Any) -> str:
    return _text(function, "__name__") or type(function).__name__


def module_of(function: Any) -> str:
    """The module of a callable. For a compiled method, that of its object."""
    function = getattr(function, "func", function) if _is_partial(function) else function
    if module := _text(function, "__module__"):
        return module
    owner = receiver_of(function)
    return type(function if owner is None else owner).__module__ or ""


def receiver_of(function: Any) -> Any:
    """The object whose method this is."""
    if type(function).__name__ not in ("method", "builtin_function_or_method", "method-wrapper"):
        return None
    owner = function.__self__
    return None if type(owner) is type(sys) else owner


def _is_partial(function: Any) -> bool:
    return type(function).__name__ == "partial"


def _text(function: Any, attribute: str) -> str:
    # An instance may compute its attributes, and the audited run must not notice us.
    kind = type(function)
    plain = kind.__module__ in ("builtins", "numpy", "uarray") or "cython" in kind.__name__
    text = getattr(function, attribute, None) if plain or issubclass(kind, type) else None
    return text if type(text) is str else ""


def ancestors(
    nodes: Iterable[Node],
    avoiding: Container[Node] = (),
    through: Callable[[Node], bool] | None = None,
) -> set[Node]:
    """The nodes and all that they came from, by paths that keep clear of `avoiding`."""
    stack = [node for node in nodes if node not in avoiding]
    seen = set(stack)
    while stack:
        node = stack.pop()
        if through is None or through(node):
            for parent in node.parents:
                if parent not in seen and parent not in avoiding:
                    seen.add(parent)
                    stack.append(parent)
    return seen


def descendants(roots: Iterable[Node], among: Iterable[Node]) -> set[Node]:
    """The roots and what came from them. `among` must be in the order of the run."""
    found = set(roots)
    for node in among:
        if not found.isdisjoint(node.parents):
            found.add(node)
    return found


def in_order(nodes: Iterable[Node]) -> list[Node]:
    return sorted(nodes, key=lambda node: node.index)


def enclosing(span: Span | None) -> list[Span]:
    """A span and those round it, from the inside out."""
    spans = []
    while span is not None:
        spans.append(span)
        span = span.outer
    return spans


def loops_round(node: Node) -> list[Span]:
    """From the inside out."""
    return [each for each in enclosing(node.span) if each.kind == "loop"]


def outermost(samples: dict[CodeType, list[Any]]) -> list[Any]:
    """The calls of the function that is nearest to the solver."""
    return min(samples.values(), key=lambda calls: calls[-1].depth, default=[])
