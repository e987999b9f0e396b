"""The way from a field to data, where each step applies an operator or keeps the numbers.

    blurred = ifft2(fft2(image) * H).real        H is the one operator of this chain
    y = A(mask * x)                              `mask` and the object `A` are its two

A step with anything else in it, such as a curve of saturation or a second term, ends the chain.
"""

from __future__ import annotations

from typing import NamedTuple

from crimecheck.tracing.criteria import SMALL
from crimecheck.tracing.query.history import History, only_moves
from crimecheck.tracing.query.noise import Data, with_its_noise
from crimecheck.tracing.query.operators import acts_like_matrix, is_transposed
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import relative
from crimecheck.tracing.query.steps import FEWEST_DATA
from crimecheck.tracing.record.tape import Node, receiver_of
from crimecheck.tracing.routines import APPLYING, FOURIER, convolves
from crimecheck.tracing.values import kind_of

_LONGEST_CHAIN, _MOST_BRANCHES = 16, 4
_MOST_USES = 4 * _MOST_BRANCHES


class Application(NamedTuple):
    """At `step`, the `operator` is applied to the `field`."""

    step: Node
    operator: Node
    field: Node


def applications(step: Node) -> list[Application]:
    """The ways to read a step as an operator on a field. A product has two."""
    if not step.numeric or step.size <= FEWEST_DATA or step.kind not in ("op", "library"):
        return []
    holder = [
        node for node in step.extras[:1] if node.index < step.index and _is_called(node, step)
    ]
    given = [node for node in (*holder, *step.inputs) if node.size > 1 or not node.numeric]
    if len(given) != 2:
        return []
    is_a_product = step.name in APPLYING or step.name == "mul" or convolves(step.name)
    # An object's method that takes settings as well may be another operator each time.
    is_an_object = bool(holder) and len(step.args) + len(step.keywords) == 1
    if not (is_a_product or is_an_object):
        return []
    pairs = (given, given[::-1]) if is_a_product else (given,)
    return [
        Application(step, operator, field)
        for operator, field in pairs
        if field.numeric and (operator.size > 1 or kind_of(operator.value) == "object")
        if is_a_product or not operator.size
        if not (is_transposed(operator) and acts_like_matrix(operator.value))
    ]


def _is_called(holder: Node, step: Node) -> bool:
    """Whether this is the object that the step calls, or whose method it calls."""
    owner = receiver_of(step.function)
    return holder.value is step.function or owner is not None


def keeps_the_numbers(step: Node, source: Node) -> bool:
    """Whether it only rearranges, scales or transforms them, or changes next to nothing."""
    if not step.numeric or any(p is not source and p.size > 1 for p in step.parents):
        return False
    is_a_transform = step.name in FOURIER or step.name.removeprefix("i") in FOURIER
    scales = step.name in ("mul", "truediv") and (step.name == "mul" or step.args[0] is source)
    if only_moves(step) or step.is_traced_call or is_a_transform or scales or step.name == "real":
        return step.size * 2 >= source.size or step.name == "item"
    return step.name in ("clip", "abs") and relative(numbers(step), numbers(source)) < SMALL


def fields_before(field: Node) -> list[Node]:
    """The field, and those that it is only another form of."""
    found = [field]
    while len(found) < _LONGEST_CHAIN:
        sources = [parent for parent in found[-1].parents if parent.size > 1]
        if len(sources) != 1 or not keeps_the_numbers(found[-1], sources[0]):
            break
        found.append(sources[0])
    return found


def data_after(history: History, first: Application) -> tuple[Data, list[Application]]:
    """The noisy data at the chain's end, with its operators; or else the first step's result."""
    chains = [(first.step, [first])]
    for node, applied in chains:
        for child in (
            history.children(node)[:_MOST_BRANCHES] if len(chains) < _LONGEST_CHAIN else ()
        ):
            further = [one for one in applications(child) if one.field is node]
            if child.depth == node.depth and (further or keeps_the_numbers(child, node)):
                chains.append((child, applied + further))
    draws = history.after(draw for draw in history.draws if draw.size > 1 or not draw.numeric)
    for node, applied in chains:
        takes_noise = any(
            child.name != "mul"
            and (child in history.draws or not draws.isdisjoint(set(child.parents) - {node}))
            for child in history.children(node)[:_MOST_USES]
        )
        if (takes_noise or node is first.step) and (data := with_its_noise(history, node)).noise:
            return data, applied
    return Data.as_they_are(first.step), [first]
