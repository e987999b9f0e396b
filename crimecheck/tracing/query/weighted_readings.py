"""Measurements that are weighted before they are fitted.

    x = lstsq(W @ G, W @ readings)[0]

W looks like an operator that made noise-free data, and the readings like its truth.
"""

from __future__ import annotations

from crimecheck.tracing.query.history import History, only_moves
from crimecheck.tracing.query.inversion import Inversion
from crimecheck.tracing.query.noise import Data
from crimecheck.tracing.query.opaque_calls import is_typed, loads
from crimecheck.tracing.query.operators import is_operator, is_transposed
from crimecheck.tracing.query.steps import solves
from crimecheck.tracing.query.tables import stored_source
from crimecheck.tracing.record.tape import Node, ancestors, latest
from crimecheck.tracing.routines import APPLYING

_WEIGHTING = APPLYING | {"mul", "truediv", "solve", "solve_triangular"}
_LAST_STEPS = 4  # on the way to the data, among which their weights are sought


def may_be_weighted_readings(history: History, case: Inversion) -> bool:
    """Whether a column of stored numbers was only weighted to give the data."""
    if case.data.noise:
        return False
    steps = (n for n in {case.data.node, *case.data.signal} if n.name in _WEIGHTING)
    for step in latest((n for n in steps if len(n.parents) == 2), _LAST_STEPS):
        for readings, weights in (step.parents, step.parents[::-1]):
            is_a_column = readings.numeric and readings.size > 1 and not is_operator(readings)
            if not is_a_column or weights.size == 1:
                continue
            table = stored_source(Data.as_they_are(readings))
            if table is None or not any(map(_is_a_table, ancestors([table]))):
                continue
            if (
                _is_predicted(case, table)
                or _starts_with_an_adjoint(weights)
                or (readings.size == step.size and _weights_an_operator(history, step, weights))
            ):
                return True
    return False


def _is_a_table(node: Node) -> bool:
    return loads(node) or (node.kind in ("pack", "leaf") and node.size > 1 and is_typed(node))


def _is_predicted(case: Inversion, table: Node) -> bool:
    """They are set against a model's output for the result, and not against the result itself."""
    met = (met.estimate for met in case.comparisons if table in ancestors([met.truth]))
    made = ancestors(met, through=lambda n: n in case.results and n.name not in APPLYING)
    products = (step for step in made & case.results if step.name in APPLYING)
    operators = (node for step in products for node in step.parents if is_operator(node))
    return any(
        case.data.signal.isdisjoint(ancestors([operator], through=is_transposed))
        and not any(map(solves, ancestors([operator])))
        for operator in operators
    )


def _starts_with_an_adjoint(weights: Node) -> bool:
    """As `G.T @ W` does."""
    is_a_product = weights.name in APPLYING and len(weights.parents) == 2
    return is_a_product and len(weights.args) == 2 and _is_a_transpose(weights.args[0])


def _is_a_transpose(given: object) -> bool:
    return isinstance(given, Node) and is_operator(given) and is_transposed(given)


def _weights_an_operator(history: History, step: Node, weights: Node) -> bool:
    """The same kind of step puts the same weights on a matrix that owes them nothing."""
    forms = [weights, *filter(only_moves, history.children(weights))]
    kinds = APPLYING if step.name in APPLYING else {step.name}
    uses = (use for form in forms for use in history.children(form) if use.name in kinds)
    given = [node for use in uses for node in use.parents]
    given += [matrix for node in given if node.name in APPLYING for matrix in node.parents]
    return any(is_operator(node) and weights not in ancestors([node]) for node in given)
