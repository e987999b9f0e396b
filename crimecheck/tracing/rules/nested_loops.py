"""A search that is typed as loops within loops, the innermost going through the data.

    for a in candidates:
        cost = 0
        for k in range(len(y)):
            cost += abs(np.hypot(x[k] - a, depth) - y[k])

The predictions of one pass through the data are joined into a curve, and the `iterative` rule does
the rest. It can clear.
"""

from __future__ import annotations

from typing import Any

from crimecheck.tracing.query.fits import MOST_UNKNOWNS, Fit
from crimecheck.tracing.query.inversion import Inversion
from crimecheck.tracing.query.models import TapeModel
from crimecheck.tracing.query.objectives import as_one_node
from crimecheck.tracing.query.replay import numbers, replay
from crimecheck.tracing.query.similarity import flat, is_constant, np, relative
from crimecheck.tracing.query.steering import given_to
from crimecheck.tracing.record.tape import Node, Site, Span, ancestors, in_order, loops_round
from crimecheck.tracing.rules.casebook import Casebook
from crimecheck.tracing.rules.iterative import recognise_fit

_FEWEST_POINTS, _MOST_POINTS = 4, 300  # more do not fit into the traced turns of a loop
_MOST_PASSES = 12  # through the data, of which the best starts the fit


class _PointwiseModel(TapeModel):
    """Each unknown may be read afresh for each point, and so has a group of nodes."""

    def __init__(self, points: list[Node], groups: list[list[Node]]) -> None:
        self.groups, self.unknowns = groups, [node for group in groups for node in group]
        self.prediction = as_one_node(points)
        self.trials = [np.concatenate([numbers(group[0]) for group in groups])]

    def predict(self, unknowns: Any) -> Any:
        changes = {node: value for group, value in zip(self.groups, unknowns) for node in group}
        return flat(replay(self.prediction, changes))


def recognise_nested_loops(book: Casebook, span: Span) -> Inversion | None:
    """`span` is the outermost loop of the search."""
    if span.kind != "loop":
        return None
    inside, given = given_to(book.history, span)
    fits = []
    for (data, _, loop), points in list(_passes(inside, given).items())[:_MOST_PASSES]:
        is_whole = len(points) == data.size and loop is not span
        groups = _unknowns(points, inside, loop) if is_whole else []
        if not 0 < len(groups) <= min(MOST_UNKNOWNS, data.size - 2) or data in ancestors(points):
            continue
        if not is_constant(np.concatenate(list(map(numbers, points)))):
            model = _PointwiseModel(points, groups)
            misfit = relative(model.predict(model.trials[0]), numbers(data))
            fits.append(Fit(span, data, model, model.trials[0], misfit, inside, given))
    return recognise_fit(book, min(fits, key=lambda fit: fit.misfit)) if fits else None


def _passes(
    inside: list[Node], given: set[Node]
) -> dict[tuple[Node, Site | None, Span], list[Node]]:
    """For each run of a loop through an array, the numbers that were taken from its items."""
    passes: dict[tuple[Node, Site | None, Span], list[Node]] = {}
    for node in inside:
        if node.name != "sub" or [operand.size for operand in node.inputs] != [1, 1]:
            continue
        for datum, point in (node.inputs, node.inputs[::-1]):
            data = datum.parents[0] if datum.name == "item" and datum.parents else None
            if data in given and data and _FEWEST_POINTS <= data.size <= _MOST_POINTS:
                passes.setdefault((data, node.site, loops_round(node)[0]), []).append(point)
    return passes


def _unknowns(points: list[Node], inside: list[Node], loop: Span) -> list[list[Node]]:
    """The numbers that are picked or drawn, stay the same for all points, and then change."""
    by_site: dict[Site | None, list[Node]] = {}
    for node in in_order(ancestors(points, through=lambda step: step.index >= loop.start)):
        enters = node.index < loop.start or node.name == "item"
        if enters and node.size == 1 and node.index >= inside[0].index and node.kind != "leaf":
            by_site.setdefault(node.site, []).append(node)

    def values(nodes: list[Node]) -> set[complex]:
        return {numbers(node)[0] for node in nodes if node.size == 1}

    return [
        nodes
        for site, nodes in by_site.items()
        if len(values(nodes)) == 1 < len(values([node for node in inside if node.site is site]))
    ]
