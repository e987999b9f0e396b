"""The nodes of one run, and the quick ways of getting about among them."""

from __future__ import annotations

import bisect
import functools
import math
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from crimecheck.tracing import routines
from crimecheck.tracing.record.recorder import Recorder
from crimecheck.tracing.record.tape import Node, Site, ancestors, enclosing, module_of

Item = TypeVar("Item")
Place = tuple["Site | None", ...]

# Fewer numbers than this are parameters or a point, and no curve or field.
SMALLEST_FIELD = 8
_WALKS_KEPT = 16  # each may hold the whole tape
# Up to this many may be one point in space, or be alike by chance.
A_POINT = 3
# Of a long history, a search looks only at the latest so many nodes.
FURTHEST_BACK = 4000


class History:
    """`nodes` are those of the tape that belong to one script or test, in order."""

    def __init__(self, tape: Recorder, nodes: list[Node]) -> None:
        self.nodes, self.user_calls = nodes, tape.user_calls
        self._indices = [node.index for node in nodes]
        self.spans = [span for span in tape.spans if self.between(span.start, span.end + 1)]
        self.cut_short: list[str] = []  # what there was too much of to look at
        self.remembered: dict[Any, Any] = {}  # answers that take a replay

    def between(self, start: int, end: float = math.inf) -> list[Node]:
        indices = self._indices
        return self.nodes[bisect.bisect_left(indices, start) : bisect.bisect_left(indices, end)]

    @functools.cached_property
    def _children(self) -> dict[Node, list[Node]]:
        found: dict[Node, list[Node]] = {}
        for node in self.nodes:
            for parent in node.parents:
                found.setdefault(parent, []).append(node)
        return found

    def children(self, node: Node) -> list[Node]:
        return self._children.get(node, [])

    @functools.cached_property
    def _by_site(self) -> dict[Site | None, list[Node]]:
        found: dict[Site | None, list[Node]] = {}
        for node in self.nodes:
            found.setdefault(node.site, []).append(node)
        return found

    def twins(self, node: Node) -> list[Node]:
        """The node, and those that the same step gave in the other turns of its loops."""
        if (key := ("twins", where := place(node), node.kind, node.shape)) not in self.remembered:
            alike = (other for other in self._by_site.get(node.site, ()) if other.kind == node.kind)
            self.remembered[key] = [n for n in alike if n.shape == node.shape and place(n) == where]
        return list(self.remembered[key])

    def deepest_at(self, site: Site | None) -> int:
        """Within how many library calls the step at this site has ever run."""
        if (key := ("deepest", site)) not in self.remembered:
            self.remembered[key] = max((n.depth for n in self._by_site.get(site, ())), default=0)
        deepest: int = self.remembered[key]
        return deepest

    @functools.cached_property
    def draws(self) -> list[Node]:
        """The nodes at which random numbers enter."""
        return [n for n in self.nodes if n.kind == "draw" or (n.random and not n.is_traced_call)]

    def after(self, roots: Iterable[Node]) -> set[Node]:
        """The roots, and all that came from them."""
        return self._recent_walks(frozenset(roots)).copy()

    @functools.cached_property
    def _recent_walks(self) -> Callable[[frozenset[Node]], set[Node]]:
        return functools.lru_cache(_WALKS_KEPT)(self._walk_on)

    def _walk_on(self, roots: frozenset[Node]) -> set[Node]:
        found = set(roots)
        pending, children = list(found), self._children
        while pending:
            for child in children.get(pending.pop(), ()):
                if child not in found:
                    found.add(child)
                    pending.append(child)
        return found

    def at_most(self, most: int, items: list[Item], what: str) -> list[Item]:
        """The first few. If some are left out that is noted, and "nothing found" is no answer."""
        if len(items) > most:
            self.cut_short.append(f"Only {most} of {len(items):,} {what} were examined.")
        return items[:most]


def place(node: Node) -> Place:
    """The site of a node and of the calls that led to it: the same in each turn of a loop."""
    return node.site, *(span.site for span in enclosing(node.span))


def first_per_site(nodes: Iterable[Node], most: int) -> list[Node]:
    """No more than `most` from each place."""
    counts: Counter[Place] = Counter()
    kept = []
    for node in nodes:
        where = place(node)
        counts[where] += 1
        if counts[where] <= most:
            kept.append(node)
    return kept


def is_plot(node: Node) -> bool:
    return node.kind == "library" and module_of(node.function).startswith(routines.PLOTTING)


def is_shown(node: Node) -> bool:
    """Plotted or printed."""
    draws_a_figure = node.watch is not None and node.watch.plots and not node.watch.solves
    return is_plot(node) or draws_a_figure or node.name in ("print", "shown", "display")


def combines_points(node: Node) -> bool:
    """Whether one output depends on several inputs, as in a convolution or a matrix product.

    A user's function is judged by the operations inside it, never by its name.
    """
    applies_an_object = node.kind == "library" and node.name == "mul"
    return applies_an_object or routines.combines_points(node.name)


def only_moves(node: Node) -> bool:
    """Whether it holds its parent's numbers, or some of them. "call" is an item of a result."""
    return node.name in routines.RESHAPING or node.name == "call"


def values_behind(node: Node) -> set[Node]:
    """Its ancestors, without those that only chose or ordered some entries."""
    found, pending = {node}, [node]
    while pending:
        step = pending.pop()
        parents = set(step.parents[:1] if step.name == "item" else step.parents) - found
        found |= parents
        pending += parents
    return found


def sources_of(node: Node) -> set[Node]:
    """The node, and the values that it is a view, a copy or a part of."""
    return ancestors([node], through=only_moves)


def pieces_of(nodes: Iterable[Node]) -> set[Node]:
    """Their sources, and the items of any list among those."""
    return ancestors(nodes, through=lambda node: only_moves(node) or node.kind == "pack")
