"""Where the `closed_form` rule starts: a result that is compared with, or is like, its truth."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Any

from crimecheck.tracing.query.history import (
    FURTHEST_BACK,
    SMALLEST_FIELD,
    History,
    first_per_site,
    only_moves,
    place,
    sources_of,
)
from crimecheck.tracing.query.meetings import (
    MOST_SIDES,
    TruthComparison,
    as_comparison,
    bystanders,
    compares,
    is_scored,
    operands,
)
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import relative, resemblance, scaled_error
from crimecheck.tracing.query.steps import is_library_work
from crimecheck.tracing.record.tape import Node, ancestors, enclosing, latest
from crimecheck.tracing.rules.casebook import Casebook
from crimecheck.tracing.values import as_array, attributes

_MOST_COMPARISONS, _MOST_CALLS, _MOST_TRUTHS = 600, 200, 12
_LEAST_RESEMBLANCE = 0.3
# A result restores a value if it leaves at most this share of what its input lacked of it.
_RESTORING = 0.7
_MUCH_NEARER = 0.3  # the same by distance, for a value that the input was not made from
_ALREADY_THE_TRUTH = 1 - 1e-4  # a correlation, which leaves nothing to restore
_DECIMALS = 6  # to which two correlations tie
_MOST_HOLDERS = 6


def _unexplained(book: Casebook) -> list[Node]:
    places = book.explained_places()
    return [node for node in book.loose() if place(node) not in places]


def claims(book: Casebook) -> Iterator[TruthComparison]:
    """Comparisons of two like values, of which one has the longer history."""
    history, doubted = book.history, [case.results for case in book.unmarked()]
    read = set().union(*(case.results for case in book.cases if case.results not in doubted))
    places = set(map(place, read))
    meetings = (n for n in book.loose() if compares(n) and place(n) not in places)
    nodes = [n for n in first_per_site(meetings, 2) if is_scored(history, n)]
    for node in history.at_most(_MOST_COMPARISONS, nodes, "comparisons"):
        inputs = operands(node)[:MOST_SIDES]
        pairs = [(a, b) for a in inputs for b in inputs if a is not b and a.size == b.size]
        for estimate, truth in pairs:
            ours, theirs = ancestors([estimate]), ancestors([truth])
            is_later = truth in ours or (estimate not in theirs and len(ours) > len(theirs))
            if is_later and all(
                estimate not in c.results or c.results in doubted for c in book.cases
            ):
                yield from as_comparison(node, estimate, truth)


def likenesses(book: Casebook) -> Iterator[TruthComparison]:
    """Results of a routine that resemble where its input came from, if only in a plot."""
    history = book.history
    calls = first_per_site(filter(_is_a_routine, _unexplained(book)), 2)
    for call in history.at_most(_MOST_CALLS, calls, "calls"):
        given = list(filter(_is_field, call.inputs))
        parts = [n for n in history.children(call) if n.kind == "op" and only_moves(n)]
        for result in list(filter(_is_field, [call, *parts]))[:2] if given else ():
            truths = [n for n in _candidates(history, given, result) if _restores(result, given, n)]
            if truths and result not in book.explained():
                truth = max(truths, key=functools.partial(_likeness, numbers(result)))
                yield TruthComparison(result, result, truth)


def _is_a_routine(node: Node) -> bool:
    is_outermost = all(span.kind == "loop" for span in enclosing(node.span))
    return is_library_work(node) or (node.is_traced_call and is_outermost and _is_field(node))


def undoings(book: Casebook) -> Iterator[TruthComparison]:
    """A function of the user's that takes another's result back to that one's argument."""
    calls = first_per_site((node for node in _unexplained(book) if node.is_traced_call), 1)
    for call in calls[:_MOST_CALLS]:
        makers = [n for given in call.inputs for n in sources_of(given) if n.is_traced_call]
        for maker in filter(_is_field, makers):
            known = ancestors([call], [maker])
            for truth in (n for n in maker.inputs if n.size == call.size and n not in known):
                was = scaled_error(numbers(maker), numbers(truth))
                is_nearer = scaled_error(numbers(call), numbers(truth)) < _RESTORING * was
                if is_nearer and call not in book.explained():
                    yield from as_comparison(call, call, truth)


def _likeness(result: Any, truth: Node) -> tuple[float, float]:
    """Of values that differ only by a scale and an offset, the nearest is the truth."""
    return round(resemblance(result, numbers(truth)), _DECIMALS), -relative(result, numbers(truth))


def _is_field(node: Node) -> bool:
    return node.numeric and node.size >= SMALLEST_FIELD


def _restores(result: Node, given: list[Node], truth: Node) -> bool:
    """Whether the result is clearly more like this value than the routine's inputs were."""
    ours, target = numbers(result), numbers(truth)
    inputs: list[Any] = list(map(numbers, given))
    after, before = resemblance(ours, target), max(resemblance(v, target) for v in inputs)
    if after <= _LEAST_RESEMBLANCE:
        return False
    if before < _ALREADY_THE_TRUTH and 1 - after < _RESTORING * (1 - before):
        return True
    was = min(1.0, *(relative(vector, target) for vector in inputs))
    return truth not in ancestors(given) and relative(ours, target) < _MUCH_NEARER * was


def _candidates(history: History, given: list[Node], result: Node) -> list[Node]:
    """What the input came from, what its objects hold beside it, and what is shown beside it."""
    line, size = ancestors(given) - set(given), result.size
    found = [
        n for n in latest(line, FURTHEST_BACK) if n.numeric and n.size == size and n.kind != "draw"
    ]
    found = found[:_MOST_TRUTHS]
    for holder in latest(line, _MOST_HOLDERS):
        if holder.kind == "library" and not holder.numeric:
            arrays = map(as_array, attributes(holder.value).values())
            found += [_part_of(holder, a) for a in arrays if a is not None and a.size == size]
    shown = (n for n in bystanders(history, line | history.after(given)) if n.size == size)
    closed_forms = (n for n in shown if not any(map(is_library_work, ancestors([n]))))
    return found + list(itertools.islice(closed_forms, _MOST_TRUTHS))


def _part_of(holder: Node, array: Any) -> Node:
    node = Node("op", holder.site, None, holder.index)
    node.value, node.numeric, node.size, node.parents = array, True, array.size, (holder,)
    return node
