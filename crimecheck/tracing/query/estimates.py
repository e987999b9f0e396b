"""The short arrays that came of some data, among which a solver's estimate is."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from crimecheck.tracing.contents import reachable
from crimecheck.tracing.query.history import History, is_shown
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import flat
from crimecheck.tracing.record.tape import Node, enclosing, in_order
from crimecheck.tracing.values import kind_of

_MOST_NODES, _MOST_OBJECTS = 3000, 30  # from each end of the run


class ShortResult(NamedTuple):
    """The values are the node's own, or those of an array in its object."""

    node: Node
    values: Any


def short_results(history: History, data: Node, longest: int) -> Iterator[ShortResult]:
    """In the order of the run."""
    nodes = in_order(history.after([data]) - {data})
    nodes = list(dict.fromkeys([*nodes[:_MOST_NODES], *nodes[-_MOST_NODES:]]))
    objects = 0
    for node in nodes:
        if node.numeric and node.size <= longest and (values := numbers(node)) is not None:
            yield ShortResult(node, values)
        elif kind_of(node.value) == "object" and not is_shown(node) and objects < _MOST_OBJECTS:
            objects += 1
            for part in reachable(node.value, depth=2):
                values = flat(part) if kind_of(part) in ("array", "foreign", "pack") else None
                if values is not None and values.size <= longest:
                    yield ShortResult(node, values)


def solver_of(data: Node, estimate: Node) -> Any:
    """The outermost call or loop that gave the estimate and did not make the data, or its step."""
    theirs = set(enclosing(data.span))
    ours = [span for span in enclosing(estimate.span) if span not in theirs]
    if ours:
        return ours[-1]
    while estimate.kind in ("summary", "state", "op") and estimate.name in (
        "",
        "call",
        "attribute",
    ):
        earlier = max(estimate.parents, key=lambda parent: parent.index, default=data)
        if earlier.index <= data.index:
            break
        if earlier.span not in theirs and earlier.span is not None:
            return solver_of(data, earlier)
        estimate = earlier
    return estimate
