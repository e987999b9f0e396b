"""Fits whose prediction has no function of its own: it is typed in the solver's loop."""

from __future__ import annotations

from typing import NamedTuple

from crimecheck.tracing.query.fits import MOST_UNKNOWNS, Fit
from crimecheck.tracing.query.fitted_data import long_residuals, sites_after
from crimecheck.tracing.query.history import only_moves
from crimecheck.tracing.query.models import TapeModel
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import relative
from crimecheck.tracing.record.tape import Node, Span, ancestors, descendants, in_order

# Only a loop's first turns are on the tape, and there its prediction may still be far off.
_WORST_EARLY_MISFIT = 30.0
_MOST_READINGS = 8


class _TypedReading(NamedTuple):
    is_of_the_loop: bool  # then the supposed data are more likely a term of its model
    misfit: float
    curve: Node
    data: Node
    sign: int  # with which the data are in the curve, if that is a residual


def typed_fit(
    span: Span, candidates: list[Node], inside: list[Node], given: set[Node]
) -> Fit | None:
    """The prediction is the value of the last traced turn that is nearest to the data."""
    found = []
    for data in candidates:
        observed, tainted = numbers(data), sites_after(data, inside, in_order(ancestors(given)))
        last = {node.site: node for node in inside if node.size == data.size and node.numeric}
        signs = {n: s for n, s in long_residuals(data, inside).items() if last.get(n.site) is n}
        curves = [node for site, node in last.items() if site not in tainted]
        for curve in signs or _meeting_the_data(curves, data, inside):
            values, sign = numbers(curve), signs.get(curve, 0)
            if values is not None:
                misfit = relative(observed - sign * values if sign else values, observed)
                found.append(_TypedReading(data.index >= span.start, misfit, curve, data, sign))
    found = [reading for reading in found if reading.misfit < _WORST_EARLY_MISFIT]
    for _, misfit, curve, data, sign in sorted(found, key=lambda one: one[:2])[:_MOST_READINGS]:
        unknowns = _unknowns_of(curve, span, inside)
        if unknowns and (sign or _is_set_against(curve, data, inside)):
            model = TapeModel(curve, unknowns)
            model.sign, model.observed = sign, numbers(data)
            return Fit(span, data, model, model.trials[0], misfit, inside, given)
    return None


def _meeting_the_data(curves: list[Node], data: Node, inside: list[Node]) -> list[Node]:
    """Those that go on as they are. Early in a fit, a term or a factor may be nearer to them."""
    theirs = descendants([data], [node for node in inside if node.size * 2 > data.size])
    meetings = [node for node in inside if not theirs.isdisjoint(node.parents)]
    given = [node for meeting in meetings for node in meeting.inputs]
    # A likelihood multiplies the data by the logarithm of their prediction.
    factors = (node for meeting in meetings if meeting.name == "mul" for node in meeting.inputs)
    logs = [node for node in factors if node.name.startswith("log")]
    given += ancestors(logs, through=lambda node: node in logs or node.name == "add")
    whole = ancestors(given, through=lambda node: only_moves(node) or node.kind == "user")
    return [curve for curve in curves if curve in whole]


def _unknowns_of(prediction: Node, span: Span, inside: list[Node]) -> list[Node]:
    """The short values that the loop computes, and from which the curve is built."""
    curves = {node for node in inside if node.size * 2 > prediction.size}
    line = in_order(ancestors([prediction], through=curves.__contains__) - curves)
    short = [n for n in line if n.index >= span.start and n.numeric and n.parents]
    if sum(node.size for node in short) > MOST_UNKNOWNS:
        return []
    inputs = dict.fromkeys(_before_its_arithmetic(node, span) for node in short)
    return independent([node for node in inputs if numbers(node) is not None], span.start)


def independent(unknowns: list[Node], start: int) -> list[Node]:
    """Without those that only combine the others, as `a * b` does, and so are not free.

    What was made before the node numbered `start` is a constant.
    """
    tied: set[Node] = set()
    line = ancestors(unknowns, through=lambda n: n.index >= start and n.size <= MOST_UNKNOWNS)
    for node in in_order(line):
        moving = [parent for parent in node.parents if parent.index >= start and parent.parents]
        is_arithmetic = node.kind in ("op", "library") and node.size <= MOST_UNKNOWNS
        if is_arithmetic and moving and all(n in tied or n in unknowns for n in moving):
            tied.add(node)
    return [node for node in unknowns if node not in tied]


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
    losses = {node for node in inside if node.name.lower().endswith("loss")}
    for node in ours & theirs | losses:
        joins = not (only_ours.isdisjoint(node.inputs) or only_theirs.isdisjoint(node.inputs))
        is_a_loss = node.name in ("sub", "truediv") or node in losses
        if joins and (is_a_loss or not logs.isdisjoint(node.inputs)):
            return True
    return False
