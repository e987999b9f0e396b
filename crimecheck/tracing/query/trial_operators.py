"""Whether an operator is only one of many that a solver tries, so that its δ clears nothing.

for _ in range(10):
    x = np.linalg.lstsq(gains[:, None] * A, y)[0]     # `A` misses the data by their gains,
    gains = ...                                       # which the solver goes on to find
"""

from __future__ import annotations

from crimecheck.tracing.query.history import History, sources_of
from crimecheck.tracing.query.linear_readings import is_an_update
from crimecheck.tracing.query.matching import Match
from crimecheck.tracing.query.operators import same_content
from crimecheck.tracing.query.steps import is_library_work, solves
from crimecheck.tracing.record.tape import Node, ancestors, loop_of
from crimecheck.tracing.routines import APPLYING, REGRESSIONS, SELECTING

_MOST_TURNS = 4


def is_one_trial(history: History, solver: Node, match: Match, data: Node) -> bool:
    """The matrix may hang on further unknowns: it is a library's own, or a search changes it."""
    if is_an_update(history, solver, data) or _takes_off_another_term(history, solver, data):
        return True
    operator = match.operator
    if operator is None and match.truth is None:
        if is_library_work(solver) and solver.name not in REGRESSIONS:
            return True
        operator = next((n for n in solver.inputs if n.numeric and n is not data), None)
    if operator is None:
        return False
    if _gets_a_fitted_factor(history, operator, data):
        return True
    if operator.index < data.index:
        return False
    twins = history.twins(operator)[:_MOST_TURNS]
    if data in ancestors([operator, *twins]):
        return True  # the data chose it
    changes = any(
        twin.shape == operator.shape and not same_content(twin, operator) for twin in twins
    )
    loop = loop_of(solver)
    picks = any(node.name in SELECTING for node in history.after([solver]))
    return changes and (
        solver.depth > data.depth or (loop is not None and data.index < loop.start and picks)
    )


def _gets_a_fitted_factor(history: History, operator: Node, data: Node) -> bool:
    """Its rows are scaled by values that come from a solution, and are no weights on the data."""
    solved = history.after(filter(solves, history.after([data])))
    for product in history.children(operator):
        if product.name in ("mul", "truediv") and product.shape == operator.shape:
            factors = [n for n in product.inputs if n in solved and n.size > 1]
            factors = [n for n in factors if len(n.shape) == len(operator.shape) and n.shape[0] > 1]
            is_solved_with = any(map(solves, history.after([product]))) if factors else False
            if is_solved_with and not _is_a_weight(history, factors[0], product, operator, data):
                return True
    return False


def _is_a_weight(history: History, factor: Node, product: Node, operator: Node, data: Node) -> bool:
    """The data get it too; or it is there once, between the operator and its transpose."""

    def partners(node: Node, steps: frozenset[str] | set[str]) -> set[Node]:
        uses = (use for use in history.children(node) if use.name in steps)
        return {source for use in uses for given in use.inputs for source in sources_of(given)}

    weighted = (partners(source, {"mul", "truediv"}) for source in sources_of(factor))
    forms = [product, *(n for n in history.children(product) if product in sources_of(n))]
    return any(data in nodes for nodes in weighted) or any(
        operator in partners(form, APPLYING) for form in forms
    )


def _takes_off_another_term(history: History, solver: Node, data: Node) -> bool:
    """In a later turn it solves for the data less something that was fitted meanwhile."""
    if solver.kind == "summary":  # a whole loop
        inside = history.between(solver.function.start, solver.function.end)
        solver = next(filter(solves, inside), solver)
    turns = history.twins(solver)[:_MOST_TURNS] if solves(solver) else []
    fitted = history.after(turns[:1])
    for given in (node for turn in turns[1:] for node in turn.inputs if node.name == "sub"):
        first, *rest = given.inputs
        is_the_data = first not in fitted and not sources_of(first).isdisjoint(sources_of(data))
        if is_the_data and not fitted.isdisjoint(rest):
            return True
    return False
