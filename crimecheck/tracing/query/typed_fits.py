"""Fits whose prediction has no function of its own: it is typed in a loop, or over a whole grid."""

from __future__ import annotations

from crimecheck.tracing.query.fits import MOST_UNKNOWNS, Fit, sites_after
from crimecheck.tracing.query.history import History
from crimecheck.tracing.query.models import GridModel, TapeModel
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import relative, varies
from crimecheck.tracing.query.steps import FEWEST_DATA
from crimecheck.tracing.record.tape import Node, Span, ancestors, descendants, in_order
from crimecheck.tracing.routines import AXES, SELECTING

# Only a loop's first turns are on the tape, and there its prediction may still be far off.
_WORST_EARLY_MISFIT = 30.0
_LEAST_GRID_POINTS, _MOST_GRID_AXES = 8, 4


def typed_fit(
    span: Span, candidates: list[Node], inside: list[Node], given: set[Node]
) -> Fit | None:
    """The prediction is the value of the last traced turn that is nearest to the data."""
    found = []
    for data in candidates:
        observed, tainted = numbers(data), sites_after(data, inside, in_order(ancestors(given)))
        last = {node.site: node for node in inside if node.size == data.size and node.numeric}
        curves = [node for site, node in last.items() if site not in tainted]
        found += [(relative(numbers(curve), observed), curve, data) for curve in curves]
    for misfit, prediction, data in sorted(found, key=lambda reading: reading[0])[:3]:
        unknowns = _unknowns_of(prediction, span, inside)
        if (
            unknowns
            and 0 < misfit < _WORST_EARLY_MISFIT
            and _is_set_against(prediction, data, inside)
        ):
            model = TapeModel(prediction, unknowns)
            return Fit(span, data, model, model.trials[0], misfit, inside, given)
    return None


def _unknowns_of(prediction: Node, span: Span, inside: list[Node]) -> list[Node]:
    """The short values that the loop computes, and from which the curve is built."""
    curves = {node for node in inside if node.size * 2 > prediction.size}
    line = in_order(ancestors([prediction], through=curves.__contains__) - curves)
    short = [n for n in line if n.index >= span.start and n.numeric and n.parents]
    if sum(node.size for node in short) > MOST_UNKNOWNS:
        return []
    inputs = dict.fromkeys(_before_its_arithmetic(node, span) for node in short)
    return [node for node in inputs if numbers(node) is not None]


def _before_its_arithmetic(node: Node, span: Span) -> Node:
    """Step back from `-rate` and `2 * width` to the values that they were computed from."""
    while node.kind == "op" and node.name != "item" and len(node.parents) == 1:
        if node.parents[0].index < span.start:
            break
        node = node.parents[0]
    return node


def _is_set_against(prediction: Node, data: Node, inside: list[Node]) -> bool:
    """A misfit or a likelihood is formed, which a recursion inside a model does not do."""
    curves = [node for node in inside if node.size * 2 > data.size]
    ours, theirs = descendants([prediction], curves), descendants([data], curves)
    logs = descendants([node for node in ours if node.name.startswith("log")], curves)
    only_ours, only_theirs = ours - theirs, theirs - ours
    for node in ours & theirs:
        joins = not (only_ours.isdisjoint(node.inputs) or only_theirs.isdisjoint(node.inputs))
        is_a_loss = node.name in ("sub", "truediv") or node.name.endswith("loss")
        if joins and (is_a_loss or not logs.isdisjoint(node.inputs)):
            return True
    return False


def grid_fit(history: History, node: Node) -> Fit | None:
    """Data set against the predictions of a whole grid of parameters at once."""
    if node.name != "sub" or len(node.inputs) != 2 or node.kind != "op" or node.site is None:
        return None
    data, table = sorted(node.inputs, key=lambda given: given.size)
    if data.size < FEWEST_DATA or table.size < _LEAST_GRID_POINTS * data.size:
        return None
    if table.size % data.size or not varies(numbers(data)):
        return None
    grids = [n for n in in_order(ancestors([table], ancestors([data]))) if n.name in AXES]
    picks_one = any(later.name in SELECTING for later in history.after([node]))
    if not (0 < len(grids) <= _MOST_GRID_AXES and picks_one):
        return None
    model, observed = GridModel(table, grids), numbers(data)
    scored = [(relative(model.predict(trial), observed), trial) for trial in model.trials]
    misfit, best = min(scored, key=lambda pair: pair[0])
    span = Span("loop", node.site, node.span, node.index, 0)
    span.end = node.index + 1
    return Fit(span, data, model, best, misfit, [node], {data, table}) if misfit < 1 else None
