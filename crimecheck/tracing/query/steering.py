"""Calls and loops that may be solvers: what they are given, and whether data steer them."""

from __future__ import annotations

from collections import Counter

from crimecheck.tracing.query.history import History, Place, is_plot, place
from crimecheck.tracing.query.meetings import compares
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
from crimecheck.tracing.routines import RESHAPING, SELECTING

# These call the user's function again and again, and search for nothing.
ONLY_APPLYING = ("scipy.integrate", "scipy.interpolate", "pandas")
# The choice among a loop's scores is made within this many nodes of its end.
_SOON_AFTER = 300
_FIRST_NODES = 4000  # of a loop, which show all that it does
_TURNS_TRIED, _MOST_MISFITS = 6, 8
_EARLY = 0.25  # of a loop


def place_of_span(span: Span) -> Place:
    return tuple(outer.site for outer in enclosing(span))


def searches(history: History, per_place: int = _TURNS_TRIED) -> list[Span]:
    """Spans that may be solvers: a few from each place, library calls first."""
    counts: Counter[Place] = Counter()
    found = []
    for span in history.spans:
        where = place_of_span(span)
        counts[where] += 1
        only_applies = module_of(span.function).startswith(ONLY_APPLYING)
        plots = span.node is not None and is_plot(span.node)
        if counts[where] <= per_place and not only_applies and not plots:
            found.append(span)
    return sorted(found, key=lambda span: (span.kind == "loop", span.depth, span.start))


def given_to(history: History, span: Span) -> tuple[list[Node], set[Node]]:
    """The nodes inside a span, and the earlier ones that it took, also out of objects."""
    inside = history.between(span.start, span.end)
    users = inside if span.node is None else [*inside, span.node]
    taken = (source for user in users for source in (*user.parents, *user.inputs))
    given = {source for source in taken if source.index < span.start}
    unwrapped = ancestors(given, through=_wraps)
    # What an earlier call's callbacks computed is no input.
    depth = span.outer.depth if span.outer else 0
    return inside, given | {node for node in unwrapped if node.depth <= depth}


def _wraps(node: Node) -> bool:
    return not node.numeric or (node.kind == "pack" and len(node.shape) > 1)


def is_read_again(history: History, node: Node, span: Span) -> bool:
    """Data are read in every turn; the first state of a time-stepping loop only in the first."""
    if node.index >= span.start or node.kind == "pack":
        return True
    users = [user for user in history.children(node) if span.start <= user.index < span.end]
    turns = Counter(map(place, users))
    last = max((user.index for user in users), default=span.end)
    is_read_late = last - span.start > _EARLY * (span.end - span.start)
    return is_read_late and max(turns.values(), default=2) > 1


def steers(history: History, data: Node, span: Span) -> bool:
    """Whether the misfit to these data decides something, or flows into the next turn."""
    inside = history.between(span.start, span.end)[:_FIRST_NODES]
    roots = {data, *(data.parents if data.kind == "pack" else ())}
    roots.update(history.twins(data) if data.index >= span.start else ())  # prepared in each turn
    roots |= {node for node in inside if node.name in RESHAPING and data in node.parents}
    reached = descendants(roots, history.between(span.start, span.end + _SOON_AFTER))
    misfits: dict[Site | None, list[Node]] = {}
    for node in in_order(reached - roots):
        if _decides(node) if node.index < span.end else _picks_a_score(node, data):
            return True
        if node.index < span.end and (node.name == "sub" or not roots.isdisjoint(node.parents)):
            misfits.setdefault(node.site, []).append(node)
    repeated = [turns for turns in misfits.values() if len(turns) > 1][:_MOST_MISFITS]
    return any(not descendants(turns[:1], inside).isdisjoint(turns[1:]) for turns in repeated)


def _decides(node: Node) -> bool:
    return node.site is not None and node.site.role == "test" and compares(node)


def _picks_a_score(node: Node, data: Node) -> bool:
    scores = node.inputs[0] if node.inputs else node
    if node.name not in SELECTING or scores.size == data.size:
        return False
    # The least of plain numbers is only a figure. The least of (cost, parameters) is a choice.
    return node.name not in ("min", "max") or _wraps(scores)
