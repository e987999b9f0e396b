"""Places where a result is compared with, or resembles, what may be its truth."""

from __future__ import annotations

from collections.abc import Iterator

from crimecheck.tracing.query.history import (
    History,
    TruthComparison,
    alike,
    compares,
    is_plot,
    operands,
    thinned,
)
from crimecheck.tracing.query.inversion import latest
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import (
    relative,
    resemblance,
)
from crimecheck.tracing.query.steps import is_library_work
from crimecheck.tracing.record.tape import Node, ancestors
from crimecheck.tracing.values import as_array, attributes

_SCORING = {
    "abs",
    "absolute",
    "fabs",
    "norm",
    "pow",
    "square",
    "max",
    "mean",
    "std",
    "sub",
    "print",
    "shown",
    "truediv",
}


def claims(history: History, explained: set[Node]) -> Iterator[TruthComparison]:
    """Comparisons of two like values of which one has the longer history."""
    for node in thinned(
        (each for each in history.nodes if each not in explained and compares(each)), 2
    )[:600]:
        if is_plot(node) or (node.name in ("sub", "truediv") and not _is_scored(history, node)):
            continue
        if (
            node.kind == "library"
            and node.size > 1
            and "close" not in node.name
            and "err" not in node.name
        ):
            continue
        inputs = operands(node)[:4]
        for estimate in inputs:
            for truth in inputs:
                if estimate is not truth and truth.size == estimate.size:
                    ours, theirs = ancestors([estimate]), ancestors([truth])
                    if truth in ours or (estimate not in theirs and len(ours) > len(theirs)):
                        yield from alike(node, estimate, truth)


def _is_scored(history: History, node: Node) -> bool:
    users = history.children.get(node, [])
    users = users + [
        one for each in users if each.name == "item" for one in history.children.get(each, ())
    ]
    return any(
        each.name in _SCORING - {"sub", "truediv"}
        or is_plot(each)
        or (node.name == "truediv" and each.name == "sub" and len(each.inputs) == 1)
        for each in users
    )


def likenesses(history: History, explained: set[Node]) -> Iterator[TruthComparison]:
    """Results of a library's routine that resemble where its input came from, if only in a plot."""
    for node in thinned(
        (each for each in history.nodes if each not in explained and is_library_work(each)), 2
    )[:200]:
        given = [each for each in node.inputs if each.numeric and each.size >= 8]
        parts = [
            node,
            *(
                each
                for each in history.children.get(node, [])
                if each.kind == "op" and each.name in ("call", "attribute", "item")
            ),
        ]
        for result in (
            [each for each in parts if each.numeric and each.size >= 8][:2] if given else []
        ):
            ours = numbers(result)
            before = max(given, key=lambda each: each.size == result.size)
            best, most = None, 0.3 if before.size != result.size else 0.0
            for truth in _candidates(history, given, result.size):
                target = numbers(truth)
                after, was = (
                    resemblance(ours, target),
                    max(resemblance(numbers(each), target) for each in given),
                )
                nearer = relative(ours, target) < 0.3 * min(
                    1.0, *(relative(numbers(each), target) for each in given)
                )
                sibling = truth not in ancestors(given)
                if (
                    after > most
                    and after > 0.3
                    and ((was < 0.9999 and 1 - after < 0.7 * (1 - was)) or (nearer and sibling))
                ):
                    best, most = truth, after
            if best is not None:
                yield TruthComparison(result, result, best)


def _candidates(history: History, given: list[Node], size: int) -> list[Node]:
    """The ancestors of the input, and what the objects that it came from hold beside it."""
    line = ancestors(given) - set(given)
    found = [
        each
        for each in latest(line, 2000)
        if each.numeric and each.size == size and each.kind != "draw"
    ][:12]
    for holder in [each for each in latest(line, 6) if each.kind == "library" and not each.numeric]:
        for value in attributes(holder.value).values():
            if (array := as_array(value)) is not None and array.size == size:
                node = Node("op", holder.site, None, holder.index)
                node.value, node.numeric, node.size, node.parents = array, True, size, (holder,)
                found.append(node)
    return found
