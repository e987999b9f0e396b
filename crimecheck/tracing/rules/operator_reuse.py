"""Data that an operator made, and an estimate that is built from both, by whatever algebra.

Where the solving step cannot be singled out, the run is read forwards from the product instead.
"""

from __future__ import annotations

import math

from crimecheck.tracing.query.history import History, is_plot, place, thinned
from crimecheck.tracing.query.inversion import Inversion
from crimecheck.tracing.query.matching import alters
from crimecheck.tracing.query.operators import acts_like_matrix, is_operator, is_transposed
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import is_constant, relative, resemblance
from crimecheck.tracing.query.steps import APPLYING, is_library_work, loop_of, solves
from crimecheck.tracing.record.tape import (
    Node,
    ancestors,
    descendants,
    enclosing,
    in_order,
    loops_round,
)
from crimecheck.tracing.rules.function_reuse import arrives_unchanged, with_its_noise


def products(history: History) -> list[Node]:
    found = (
        each
        for each in history.nodes
        if each.numeric and each.size >= 4 and len(each.parents) == 2
        if each.name in APPLYING or (each.name == "mul" and each.kind == "library")
        if not each.depth
    )
    return thinned(found, 1)[:40]


def recognise_product(history: History, product: Node) -> Inversion | None:
    operator, truth = sorted(product.parents, key=_is_a_vector)
    if not is_operator(operator) or not _is_a_vector(truth) or is_transposed(operator):
        return None
    if any(map(solves, ancestors([product]))) or is_constant(numbers(truth)):
        return None  # a step of a solver, or a sum along the rows
    if any(each.site is product.site for each in history.after([product]) - {product}):
        return None  # a step in time
    data = with_its_noise(history, product)
    line, observed = ancestors([data.node]), history.after([product])
    observed &= history.after(data.noise or [product])
    later = [each for each in history.between(operator.index, math.inf) if each not in line]
    uses = descendants([operator], [each for each in later if not alters(each, {operator})]) - {
        operator
    }
    both = [each for each in in_order(uses & observed) if not is_plot(each)]
    estimate = next((each for each in _tried(both, truth) if _resembles(each, truth)), None)
    if estimate is None or not arrives_unchanged(history, data, both[0]):
        return None
    steps = in_order(ancestors([estimate]) & uses)
    misfits = (each for each in both if _is_fed_back(each, data.node))
    solver = next(filter(solves, steps), None) or next(misfits, None)
    if solver is None and 0 < relative(numbers(estimate), numbers(truth)) < 0.05:
        solver = next(filter(is_library_work, steps[::-1]), None)
    shared = set(loops_round(product))
    if solver is None or (not data.noise and not shared.isdisjoint(enclosing(estimate.span))):
        return None
    step = solver if solver in observed else estimate
    case = Inversion(step.site, place(step), data, history.after(both[:1]))  # type: ignore[arg-type]
    case.comparisons = history.comparisons(case.results, data, both[0].index)
    case.mismatch = (0.0, None)
    case.share_operator(operator)
    if truth.size >= 8 and truth.kind not in ("draw", "pack"):
        case.share_grid(truth.size)
    return case


def _is_a_vector(node: Node) -> bool:
    return (
        node.numeric
        and node.size == max(node.shape, default=0)
        and not acts_like_matrix(node.value)
    )


def _tried(nodes: list[Node], truth: Node) -> list[Node]:
    sized = [each for each in nodes if each.numeric and each.size == truth.size]
    return sized[::-1][:30] + sized[:30]


def _resembles(estimate: Node, truth: Node) -> bool:
    return resemblance(numbers(estimate), numbers(truth)) > (0.5 if truth.size > 20 else 0.95)


def _is_fed_back(node: Node, data: Node) -> bool:
    """A misfit to the data, inside a loop that began after they were made."""
    loop = loop_of(node)
    is_misfit = node.name in ("sub", "truediv") and data in node.parents
    return is_misfit and loop is not None and loop.start > data.index
