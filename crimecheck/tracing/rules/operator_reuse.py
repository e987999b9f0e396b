"""Data that operators made, and an estimate that is built from both, by whatever algebra.

    y = G @ truth + noise
    x = spsolve(G.T @ W @ G, G.T @ (W @ y))

Where the solving step cannot be singled out, the run is read forwards from the product instead. An
operator is a matrix, a kernel, a mask or an object that is called (`operator_chains`). Each of them
must reach the estimate unaltered, and nothing else may have gone into the data. That the solver's
model is these operators is inferred, and called so. It never clears.
"""

from __future__ import annotations

from collections.abc import Iterator

from crimecheck.tracing.query.history import History, first_per_site, is_plot, sources_of
from crimecheck.tracing.query.inversion import Inferred, Inversion
from crimecheck.tracing.query.linear_roles import is_a_filters_update, is_an_adjoint
from crimecheck.tracing.query.noise import Data
from crimecheck.tracing.query.operator_chains import (
    Application,
    applications,
    data_after,
    fields_before,
    keeps_the_numbers,
)
from crimecheck.tracing.query.operator_forms import carries_numbers, uses_of_operator
from crimecheck.tracing.query.operators import is_operator, is_transposed
from crimecheck.tracing.query.replay import numbers, value_of
from crimecheck.tracing.query.similarity import is_grid, relative, resemblance, varies
from crimecheck.tracing.query.steps import is_library_work, solves
from crimecheck.tracing.record.tape import (
    Node,
    ancestors,
    descendants,
    enclosing,
    in_order,
    loop_of,
    loops_round,
)
from crimecheck.tracing.routines import APPLYING, AXES
from crimecheck.tracing.rules.casebook import Casebook
from crimecheck.tracing.rules.linear import is_a_field
from crimecheck.tracing.rules.operator_descent import recognise_descent
from crimecheck.tracing.values import attributes

_MOST_PRODUCTS, _MOST_ESTIMATES = 40, 15
# The least correlation of an estimate with its truth. A few numbers correlate well by chance.
_LIKE_A_FIELD, _LIKE_A_FEW, _FEW = 0.5, 0.95, 20
_RESTORING = 0.9  # an estimate leaves at most this share of what the data lack of the truth
_RECOVERED = 0.05  # a library that comes this near to the truth has inverted, whatever it ran


def products(book: Casebook) -> Iterator[Node]:
    """Steps that apply an operator. Those that work point by point are many, and come last."""
    steps = first_per_site((n for n in book.history.nodes if not n.depth and applications(n)), 1)
    pointwise = [node for node in steps if node.kind == "op" and node.name == "mul"]
    others = [node for node in steps if node.kind != "op" or node.name != "mul"]
    return filter(book.is_unsettled, others[:_MOST_PRODUCTS] + pointwise[:_MOST_PRODUCTS])


def recognise_product(book: Casebook, product: Node) -> Inversion | None:
    """Look for a value like the product's field, built from the operator and the data."""
    history = book.history
    for first in applications(product):
        if _may_make_data(history, first) and (case := _inverted(history, first)):
            return case
        if case := recognise_descent(history, first):
            return case
    return None


def _may_make_data(history: History, applied: Application) -> bool:
    """Whether it is no part of a solver or a simulation in time, and its operator is used again."""
    product, operator, field = applied
    if is_transposed(operator) or any(source.name in AXES for source in sources_of(operator)):
        return False
    if (
        _is_wide(operator, field)
        or field in ancestors([operator])
        or operator in ancestors([field])
    ):
        return False
    if any(solves(node) and node.numeric for node in ancestors([field])):
        return False
    later = history.after([product])
    steps_in_time = any(node.site is product.site for node in later - {product})
    is_used_again = not later.isdisjoint(uses_of_operator(history, operator, product))
    return is_used_again and not steps_in_time and varies(numbers(field))


def _is_wide(operator: Node, field: Node) -> bool:
    """Of a matrix and a vector, the matrix is the operator."""
    return operator.numeric and len(operator.shape) == 1 < len(field.shape)


def _inverted(history: History, first: Application) -> Inversion | None:
    data, chain = data_after(history, first)
    observed = descendants([data.node], filter(carries_numbers, history.between(data.node.index)))
    operators = [applied.operator for applied in chain]
    operators = [n.parents[0] if is_transposed(n) else n for n in operators]  # as in `A @ X @ B.T`
    uses = [uses_of_operator(history, operator, data.node) for operator in operators]
    both = [
        n for n in in_order(observed.intersection(*uses)) if not is_plot(n) and n is not data.node
    ]
    truth, estimate = _best_pair(both, fields_before(first.field), data)
    if truth is None or estimate is None or not _arrive_as_made(history, data, estimate, uses[-1]):
        return None
    if any(_was_changed(applied) for applied in chain):
        return None
    solver = _solver_of(estimate, truth, uses[0], both, data)
    in_one_loop = not set(loops_round(first.step)).isdisjoint(enclosing(estimate.span))
    # Without noise, a product of two matrices is more often algebra, such as a covariance's.
    is_algebra = first.step.name in APPLYING and is_operator(first.field)
    # An object that is applied to an axis makes features of the points, and no data.
    is_a_design = not first.operator.numeric and is_grid(numbers(truth), truth.shape)
    if not data.noise and (solver is None or in_one_loop or is_algebra or is_a_design):
        return None
    meeting = next(node for node in both if node in ancestors([estimate]))
    if meeting.name == "sub" and not set(operators).isdisjoint(meeting.parents):
        return None  # the supposed operator is only what the result is compared with
    case = Inversion.at_step(history, solver if solver and solver in observed else meeting, data)
    case.results = history.after([meeting])
    case.find_comparisons(history, meeting.index)
    origins = ancestors([truth]) - set(fields_before(first.field))
    if any(met.truth in origins and met.truth.size == truth.size for met in case.comparisons):
        return None  # the truth that is claimed went through an earlier stage, which is not shared
    if first.step.name in APPLYING and is_an_adjoint(case, truth, value_of(first.operator)):
        return None
    if is_a_filters_update(history, case, meeting, truth):
        return None  # the operator only observes the state
    case.truth, case.estimate, case.resembles_truth = truth, estimate, True
    case.agreement = Inferred("the operator that made the data is the one that the solver inverts")
    case.share_operator(first.operator)
    if is_a_field(truth):
        case.share_grid(truth.size)
    return case


def _was_changed(applied: Application) -> bool:
    """Whether a setting of the object is no longer what it was when it made the data."""
    watch, now = applied.step.watch, attributes(applied.operator.value)
    then = watch.settings if watch is not None else {}
    return any(type(v) in (float, str, bool) and now.get(k, v) != v for k, v in then.items())


def _best_pair(both: list[Node], fields: list[Node], data: Data) -> tuple[Node | None, Node | None]:
    """The earliest form of the field of which there is an estimate that is nearer than the data."""
    for truth in reversed(fields):
        target = numbers(truth)
        sized = first_per_site((n for n in reversed(both) if n.numeric and n.size == truth.size), 2)
        least = _LIKE_A_FIELD if truth.size > _FEW else _LIKE_A_FEW
        least = max(least, 1 - _RESTORING * (1 - resemblance(data.clean, target)))
        for node in sized[:_MOST_ESTIMATES] + sized[_MOST_ESTIMATES:][-_MOST_ESTIMATES:]:
            if resemblance(numbers(node), target) > least:
                return truth, node
    return None, None


def _arrive_as_made(history: History, data: Data, estimate: Node, uses: set[Node]) -> bool:
    """No other signal is mixed into the data before they meet the operator."""
    before = (history.after([data.node]) - uses) & ancestors([estimate]) - {data.node}
    # A solver's first turn begins from a start that owes nothing to the operator.
    for node in (n for n in in_order(before) if loop_of(n) is loop_of(data.node)):
        sources = [parent for parent in node.parents if parent.size > 1]
        if node.size != data.node.size or not sources or keeps_the_numbers(node, sources[0]):
            continue
        is_pure = all(parent in before or parent is data.node for parent in sources)
        takes_a_term = not is_pure and node.name in ("add", "sub", "store")
        others = (parent for parent in sources if parent not in before and parent is not data.node)
        is_a_gain = node.name in ("mul", "truediv") and any(
            uses.isdisjoint(history.children(other)) for other in others
        )  # a weight is put on the operator too
        if (
            takes_a_term
            or is_a_gain
            or (not data.noise and node.name not in APPLYING | {"mul", "sub"})
        ):
            return False
    return True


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
