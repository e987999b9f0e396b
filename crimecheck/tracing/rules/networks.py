"""A network or a Gaussian process that is trained on a formula.

    y = torch.sin(x) + noise
    for _ in range(500):
        mse(net(x), y).backward()
        optimiser.step()

It has too many weights to be fitted again. But a formula that was computed point by point, with a
kind of step that the network lacks, is none of its outputs; δ is what the trained one leaves of it.
Without noise the result must be set against the formula at other points, or nothing is tested and
a curve is only approximated. It only clears.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from crimecheck.tracing.query.curve_misfits import (
    cleared_by_its_result,
    held_out_misfit,
    misfit_at_the_points,
)
from crimecheck.tracing.query.history import SMALLEST_FIELD, History
from crimecheck.tracing.query.inversion import Inversion
from crimecheck.tracing.query.losses import (
    Loss,
    dealt_from,
    in_every_turn,
    is_a_loss,
    is_a_module,
    is_one_training,
    losses_among,
)
from crimecheck.tracing.query.noise import Data, data_at
from crimecheck.tracing.query.nonlinearities import (
    is_a_layer,
    is_beyond,
)
from crimecheck.tracing.query.replay import replay
from crimecheck.tracing.query.similarity import flat, relative
from crimecheck.tracing.record.tape import (
    Node,
    Span,
    ancestors,
    descendants,
    enclosing,
    in_order,
    loop_of,
)
from crimecheck.tracing.routines import APPLYING
from crimecheck.tracing.rules.casebook import Casebook

_FIRST_NODES = 3000  # of a loop, among which is its first turn
_DIFFERENTIATING = frozenset(
    {"grad", "value_and_grad", "filter_grad", "filter_value_and_grad", "jacfwd", "jacrev"}
    | {"hessian", "jacobian", "jvp", "vjp", "backward"}
)


class _Lesson(NamedTuple):
    """`steps` lead from the arrays in `given` to the prediction of `target`."""

    loss: Loss
    target: Node
    given: list[Node]
    steps: set[Node]


def recognise_network(book: Casebook, loop: Span) -> Inversion | None:
    """`loop` may be the training of a network, on whole arrays or on batches of them."""
    history = book.history
    inside = history.between(loop.start, loop.end)
    for lesson in _lessons(loop, inside[:_FIRST_NODES]):
        data = data_at(history, lesson.target, ancestors(lesson.given))
        whole = data_at(history, dealt_from(lesson.target, loop.start), ancestors(lesson.given))
        if not _is_beyond_the_network(whole, lesson) or _has_another_use(lesson, inside):
            continue
        if not _speaks_for_all_turns(history, loop, lesson, whole):
            return None  # its inner loops are read one by one
        results = history.after([lesson.loss.node, *_uses(history, loop, lesson, whole.node)])
        case = Inversion.in_span(history, loop, data, results)
        misfit = held_out_misfit(history, case, whole)
        if misfit is None and data.noise:
            points = dealt_from(lesson.given[0], loop.start)
            later = [node for node in results if node.index >= loop.end]
            misfit = misfit_at_the_points(later, whole, points) or _trained_misfit(lesson, data)
        if misfit is not None:
            case.solver_steps = inside
            return cleared_by_its_result(case, misfit)
    return None


def _is_beyond_the_network(data: Data, lesson: _Lesson) -> bool:
    return is_beyond(data, lesson.steps | ancestors(lesson.given))


def _uses(history: History, loop: Span, lesson: _Lesson, data: Node) -> list[Node]:
    """The calls of the network outside the loop, which the tape does not link to its training."""
    outside = [n for n in history.between(data.index) if not loop.start <= n.index < loop.end]
    if held := {id(node.value) for node in lesson.steps if is_a_module(node)}:
        later = (node for node in outside if node.index >= loop.end)
        found = [n for n in later if any(id(parent.value) in held for parent in n.parents)]
    else:  # its weights are handed in, and another training would bring others
        others = (n.index for n in outside if n.index >= loop.end and n.name in _DIFFERENTIATING)
        end = next(others, math.inf)
        found = [n for n in outside if n.index < end and loop_of(n) is None and is_a_layer(n)]
    return found + ([loop.node] if loop.node else [])


def _lessons(loop: Span, nodes: list[Node]) -> Iterator[_Lesson]:
    """Each reading of a loss in the first turn. Under a compiler its two sides are symbols."""
    for loss in losses_among(nodes):
        line = ancestors([loss.prediction], through=lambda node: node.index >= loop.start)
        if loss.target.numeric:
            targets, arrays = [loss.target], in_order(line)
        elif all(node.kind == "leaf" for node in ancestors([loss.target]) if not node.parents):
            calls = _calls_round(loss, nodes)
            targets = [given for call in calls for given in call.inputs]
            arrays = targets + in_order(line)
        else:
            continue
        for target in (n for n in targets if n.numeric and n.size >= SMALLEST_FIELD):
            columns = [n for n in arrays if n.numeric and n.shape[:1] == target.shape[:1]]
            columns = [node for node in columns if node is not target]
            # The points are the last arrays before the weights come in.
            weighted = descendants(filter(_takes_weights, line), in_order(line))
            plain = [node for node in columns if node not in weighted]
            earlier = ancestors(_parents(plain))
            given = [node for node in plain if node not in earlier]
            steps = ancestors([loss.prediction], given, lambda node: node.index >= loop.start)
            if given and weighted and target not in line:
                yield _Lesson(
                    loss, target, given, {n for n in steps if n in weighted or is_a_module(n)}
                )


def _parents(nodes: list[Node]) -> list[Node]:
    return [parent for node in nodes for parent in node.parents]


def _takes_weights(node: Node) -> bool:
    """A layer, or a product with a matrix."""
    return node.name in APPLYING or is_a_layer(node)


def _speaks_for_all_turns(history: History, loop: Span, lesson: _Lesson, whole: Data) -> bool:
    """The loop may go through several networks, which must then be like this one, on its data."""
    if loop_of(lesson.loss.node) is loop and not any(map(is_a_module, lesson.steps)):
        return True
    turns = in_every_turn(history, lesson.loss, loop.end)
    if not lesson.loss.target.numeric or is_one_training(history, turns):
        return True
    steps = ancestors((turn.prediction for turn in turns), {turn.node for turn in turns})
    has_one_whole = all(dealt_from(turn.target, loop.start) is whole.node for turn in turns)
    return has_one_whole and is_beyond(whole, steps)


def _has_another_use(lesson: _Lesson, inside: list[Node]) -> bool:
    """Whether the network goes into the objective a second time, as for an equation's residual."""
    if any(map(is_a_loss, lesson.steps)):
        return True
    if lesson.loss.target.numeric:
        gradients = [node for node in inside if node.name == "backward"][:1]
        objective = ancestors(gradients, through=lambda node: node.index >= inside[0].index)
    else:
        objective = {step for call in _calls_round(lesson.loss, inside) for step in call.extras}
    # Where more derivatives are taken, an equation is the model, and the network only its unknown.
    if len({node.site for node in objective if node.name in _DIFFERENTIATING}) > 1:
        return True
    others = objective - lesson.steps - ancestors([*lesson.given, lesson.target])
    return any(map(_takes_weights, others))


def _calls_round(loss: Loss, nodes: list[Node]) -> list[Node]:
    """The outermost call of a library in which the loss lies, if there is one."""
    spans = (span for span in enclosing(loss.node.span) if span.kind == "library" and span.node)
    return [span.node for span in spans if span.node and span.start >= nodes[0].index][-1:]


def _trained_misfit(lesson: _Lesson, data: Data) -> float | None:
    """Of the modules as they now are, on the first turn's points."""
    modules = {node: node.value for node in lesson.steps if is_a_module(node)}
    if not (modules and lesson.loss.prediction.numeric):
        return None
    misfit = relative(flat(replay(lesson.loss.prediction, modules)), data.clean)
    return misfit if misfit < math.inf else None
