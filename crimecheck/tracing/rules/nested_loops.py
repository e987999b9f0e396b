"""A search that is typed as loops within loops, the innermost going through the data."""

from __future__ import annotations

from typing import Any

from crimecheck.tracing.query.fits import MOST_UNKNOWNS, Fit
from crimecheck.tracing.query.history import History
from crimecheck.tracing.query.models import TapeModel
from crimecheck.tracing.query.replay import numbers, replay
from crimecheck.tracing.query.similarity import flat, is_constant, np, relative
from crimecheck.tracing.query.steering import given_to
from crimecheck.tracing.record.tape import Node, Span, ancestors, in_order, loops_round

_MOST_POINTS = 300


class PointwiseModel(TapeModel):
    """Each unknown may be read afresh for each point, and so has several nodes."""

    def __init__(self, points: list[Node], groups: list[list[Node]]) -> None:
        self.groups, self.unknowns = groups, [each for group in groups for each in group]
        self.prediction = Node("pack", points[0].site, points[0].span, points[-1].index + 1)
        self.prediction.function = lambda *values: np.array(values)
        self.prediction.args = self.prediction.parents = tuple(points)
        self.trials = [np.concatenate([numbers(group[0]) for group in groups])]

    def predict(self, unknowns: Any) -> Any:
        changes = {node: value for group, value in zip(self.groups, unknowns) for node in group}
        return flat(replay(self.prediction, changes))


def find_pointwise_fit(history: History, span: Span) -> Fit | None:
    """`span` is the outermost loop of the search."""
    inside, given = given_to(history, span)
    passes: dict[Any, list[Node]] = {}
    for node in (each for each in inside if each.name == "sub" and len(each.inputs) == 2):
        for datum, point in (node.inputs, node.inputs[::-1]):
            data = datum.parents[0] if datum.name == "item" and datum.parents else node
            if data in given and point.size == datum.size == 1 and 4 <= data.size <= _MOST_POINTS:
                loop = loops_round(node)[0]
                passes.setdefault((data, node.site, loop), []).append(point)
    fits = []
    for (data, _, loop), points in list(passes.items())[:12]:
        whole = len(points) == data.size and loop is not span
        groups = _unknowns(points, inside, loop) if whole else []
        line = ancestors(points)
        if 0 < len(groups) <= min(MOST_UNKNOWNS, data.size - 2) and data not in line:
            model = PointwiseModel(points, groups)
            misfit = relative(model.predict(model.trials[0]), numbers(data))
            if not is_constant(np.concatenate([numbers(each) for each in points])):
                fits.append(Fit(span, data, model, model.trials[0], misfit, inside, given))
    return min(fits, key=lambda fit: fit.misfit, default=None)


def _unknowns(points: list[Node], inside: list[Node], loop: Span) -> list[list[Node]]:
    """The numbers that are picked or drawn, stay the same for all points, and then change."""
    first = inside[0].index
    by_site: dict[Any, list[Node]] = {}
    for node in in_order(ancestors(points, through=lambda each: each.index >= loop.start)):
        enters = node.index < loop.start or node.name == "item"
        if node.size == 1 and node.index >= first and node.kind != "leaf" and enters:
            by_site.setdefault(node.site, []).append(node)

    def values(nodes: list[Node]) -> set[complex]:
        return {numbers(each)[0] for each in nodes if each.size == 1}

    return [
        nodes
        for site, nodes in by_site.items()
        if len(values(nodes)) == 1 < len(values([each for each in inside if each.site is site]))
    ]
