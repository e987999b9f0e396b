"""Calls and loops that may be solvers: what they are given, and whether data steer them."""

from __future__ import annotations

from collections import Counter
from typing import Any

from crimecheck.tracing.query.history import RESHAPING, History, compares, is_plot, place
from crimecheck.tracing.record.tape import (
    Node,
    Site,
    Span,
    ancestors,
    descendants,
    enclosing,
    in_order,
    module_of,
)

SELECTING = {
    "argmin",
    "argmax",
    "nanargmin",
    "nanargmax",
    "min",
    "max",
    "sorted",
    "argsort",
    "idxmin",
    "argwhere",
    "exp",
}


def searches(history: History) -> list[Span]:
    """Spans that may be solvers: a few from each place, library calls first."""
    counts: dict[Any, int] = {}
    found = []
    for span in history.spans:
        key = tuple(each.site for each in enclosing(span))
        counts[key] = counts.get(key, 0) + 1
        only_applies = module_of(span.function).startswith(
            ("scipy.integrate", "scipy.interpolate", "pandas")
        )
        if counts[key] <= 6 and not only_applies and not (span.node and is_plot(span.node)):
            found.append(span)
    return sorted(found, key=lambda span: (span.kind == "loop", span.depth, span.start))


def given_to(history: History, span: Span) -> tuple[list[Node], set[Node]]:
    inside = history.between(span.start, span.end)
    users = inside if span.node is None else [*inside, span.node]
    given = {
        one for each in users for one in (*each.parents, *each.inputs) if one.index < span.start
    }
    unwrapped = ancestors(
        given,
        through=lambda each: not each.numeric or (each.kind == "pack" and len(each.shape) > 1),
    )
    # What an earlier call's callbacks computed is no input.
    given |= {each for each in unwrapped if each.depth <= (span.outer.depth if span.outer else 0)}
    return inside, given


def is_read_again(history: History, node: Node, span: Span) -> bool:
    """Data are read in every turn; the first state of a time-stepping loop only in the first."""
    if node.index >= span.start or node.kind == "pack":
        return True
    users = [each for each in history.children.get(node, ()) if span.start <= each.index < span.end]
    turns = Counter(map(place, users))
    last = max((each.index for each in users), default=span.end)
    return last - span.start > 0.25 * (span.end - span.start) and max(turns.values(), default=2) > 1


def steers(history: History, data: Node, span: Span) -> bool:
    """Whether the misfit to these data decides something, or flows into the next turn."""
    roots = {data, *(data.parents if data.kind == "pack" else ())}
    inside = history.between(span.start, span.end)[:4000]
    roots |= {each for each in inside if each.name in RESHAPING and data in each.parents}
    reached = descendants(roots, history.between(span.start, span.end + 300))
    meetings: dict[Site | None, list[Node]] = {}
    for node in in_order(reached - roots):
        if node.index >= span.end:
            scores = node.inputs[0] if node.inputs else node
            ranks = (
                node.name not in ("min", "max")
                or not scores.numeric
                or (scores.kind == "pack" and len(scores.shape) == 2)
            )
            if node.name in SELECTING and scores.size != data.size and ranks:
                return True
        elif node.site is not None and node.site.role == "test" and compares(node):
            return True
        elif node.name == "sub" or not roots.isdisjoint(node.parents):
            meetings.setdefault(node.site, []).append(node)
    repeated = [each for each in meetings.values() if len(each) > 1][:8]
    return any(not descendants(first[:1], inside).isdisjoint(first[1:]) for first in repeated)
