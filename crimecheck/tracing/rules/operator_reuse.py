"""Data that an operator made, and an estimate that is built from both, by whatever algebra.

    y = G @ truth + noise
    x = spsolve(G.T @ W @ G, G.T @ (W @ y))

Where the solving step cannot be singled out, the run is read forwards from the product instead.
That the solver's model is this operator is inferred, and called so. It never clears.
"""

from __future__ import annotations

from collections.abc import Iterator

from crimecheck.tracing.query.history import History, first_per_site, is_plot
from crimecheck.tracing.query.inversion import Inferred, Inversion
from crimecheck.tracing.query.matching import alters
from crimecheck.tracing.query.noise import Data, arrives_unchanged, with_its_noise
from crimecheck.tracing.query.operators import acts_like_matrix, is_operator, is_transposed
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import relative, resemblance, varies
from crimecheck.tracing.query.steps import FEWEST_DATA, is_library_work, solves
from crimecheck.tracing.record.tape import (
    Node,
    ancestors,
    descendants,
    enclosing,
    in_order,
    loop_of,
    loops_round,
)
from crimecheck.tracing.routines import APPLYING
from crimecheck.tracing.rules.casebook import Casebook
from crimecheck.tracing.rules.linear import is_a_field

_MOST_PRODUCTS, _MOST_ESTIMATES = 40, 30
# The least correlation of an estimate with its truth. A few numbers correlate well by chance.
_LIKE_A_FIELD, _LIKE_A_FEW, _FEW = 0.5, 0.95, 20
_RECOVERED = 0.05  # a library that comes this near to the truth has inverted, whatever it ran


def products(book: Casebook) -> Iterator[Node]:
    outer = (n for n in book.history.nodes if n.numeric and n.size > FEWEST_DATA and not n.depth)
    found = (n for n in outer if n.name in APPLYING or (n.name == "mul" and n.kind == "library"))
    pairs = (node for node in found if len(node.parents) == 2)
    return filter(book.is_unsettled, first_per_site(pairs, 1)[:_MOST_PRODUCTS])


def recognise_product(book: Casebook, product: Node) -> Inversion | None:
    """Look for a value like the product's vector, built from the operator and the data."""
    history = book.history
    operator, truth = sorted(product.parents, key=_is_a_vector)
    if not _may_make_data(history, product, operator, truth):
        return None
    data = with_its_noise(history, product)
    observed = history.after([product]) & history.after(data.noise or [product])
    uses = _uses_of(history, operator, data)
    both = [node for node in in_order(uses & observed) if not is_plot(node)]
    estimate = _estimate_among(both, truth)
    if estimate is None or not arrives_unchanged(history, data, both[0]):
        return None
    solver = _solver_of(estimate, truth, uses, both, data)
    in_one_loop = not set(loops_round(product)).isdisjoint(enclosing(estimate.span))
    if solver is None or (in_one_loop and not data.noise):
        return None
    case = Inversion.at_step(history, solver if solver in observed else estimate, data)
    case.results = history.after(both[:1])
    case.find_comparisons(history, both[0].index)
    case.truth, case.estimate, case.resembles_truth = truth, estimate, True
    case.agreement = Inferred("the operator that made the data is the one that the solver inverts")
    case.share_operator(operator)
    if is_a_field(truth):
        case.share_grid(truth.size)
    return case


def _may_make_data(history: History, product: Node, operator: Node, truth: Node) -> bool:
    """Whether this is a matrix on a vector, and no part of a solver or a simulation in time."""
    if not is_operator(operator) or not _is_a_vector(truth) or is_transposed(operator):
        return False
    if any(map(solves, ancestors([product]))) or not varies(numbers(truth)):
        return False  # a step of a solver, or a sum along the rows
    steps_in_time = any(node.site is product.site for node in history.after([product]) - {product})
    return not steps_in_time


def _is_a_vector(node: Node) -> bool:
    is_thin = node.size == max(node.shape, default=0)
    return node.numeric and is_thin and not acts_like_matrix(node.value)


def _uses_of(history: History, operator: Node, data: Data) -> set[Node]:
    """What is computed from the operator as it is, apart from the data."""
    line = ancestors([data.node])
    later = [
        n for n in history.between(operator.index) if n not in line and not alters(n, {operator})
    ]
    return descendants([operator], later) - {operator}


def _estimate_among(nodes: list[Node], truth: Node) -> Node | None:
    sized = [node for node in nodes if node.numeric and node.size == truth.size]
    least, target = _LIKE_A_FIELD if truth.size > _FEW else _LIKE_A_FEW, numbers(truth)
    tried = sized[::-1][:_MOST_ESTIMATES] + sized[:_MOST_ESTIMATES]
    return next((node for node in tried if resemblance(numbers(node), target) > least), None)


def _solver_of(
    estimate: Node, truth: Node, uses: set[Node], both: list[Node], data: Data
) -> Node | None:
    """The step on the way to the estimate that shows it to be an inversion."""
    steps = in_order(ancestors([estimate]) & uses)
    solvers = [*filter(solves, steps), *(node for node in both if _is_fed_back(node, data.node))]
    if not solvers and 0 < relative(numbers(estimate), numbers(truth)) < _RECOVERED:
        solvers = list(filter(is_library_work, steps[::-1]))
    return next(iter(solvers), None)


def _is_fed_back(node: Node, data: Node) -> bool:
    """A misfit to the data, inside a loop that began after they were made."""
    loop = loop_of(node)
    is_misfit = node.name in ("sub", "truediv") and data in node.parents
    return is_misfit and loop is not None and loop.start > data.index
