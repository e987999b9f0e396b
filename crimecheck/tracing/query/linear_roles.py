"""Whether an operator that matches belongs to an inversion, and its field is the truth.

Many steps apply a matrix to something and come near to something else: a forward run that is
checked against a closed form, a covariance that is put together, a factorisation that is undone.
"""

from __future__ import annotations

from typing import Any

from crimecheck.tracing.criteria import DOUBLE_ROUNDING, SMALL
from crimecheck.tracing.query.formulas import is_closed_form
from crimecheck.tracing.query.history import (
    SMALLEST_FIELD,
    History,
    only_moves,
    sources_of,
)
from crimecheck.tracing.query.inversion import Inversion
from crimecheck.tracing.query.matching import WORST_UNCLAIMED_MATCH, Match
from crimecheck.tracing.query.models import UNCHANGED
from crimecheck.tracing.query.noise import Data
from crimecheck.tracing.query.operators import (
    is_differential,
    is_transposed,
    products,
    terms_summed,
)
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import (
    flat,
    is_constant,
    is_multiple,
    is_smooth,
    norm,
    np,
    relative,
    resemblance,
)
from crimecheck.tracing.query.steps import (
    is_a_factor,
    is_library_work,
    solves,
    solves_a_forward_problem,
)
from crimecheck.tracing.query.tables import stored_source
from crimecheck.tracing.record.tape import (
    Node,
    ancestors,
    in_order,
    latest,
    loop_of,
)
from crimecheck.tracing.routines import APPLYING, FOURIER, REGRESSIONS, convolves
from crimecheck.tracing.values import as_array

_FAR_NEARER = 0.7  # the share of the misfit, at most, that an operator may leave
_RESTORED = 0.5  # the least correlation of an estimate with its truth
# An operator that passes at most this share of a rough field smooths. Abel's, which is among the
# mildest, passes a fifth; a finite-element mass matrix, which belongs to no inverse problem, half.
_SMOOTHING = 0.4
_QUICK = 2.2  # radians a point. A central difference would not see the very quickest ripple.
# An integral equation of the second kind has a matrix that is full, or triangular. It leaves a
# rough field so well correlated with itself, and does not amplify it as a derivative would.
_DENSE, _UNCHANGED, _SHARPENING = 0.4, 0.98, 4.0
_ONE_CURVE = 0.35  # how far the deciles of one curve may differ on two sets of points
_DECILES = [tenth / 10 for tenth in range(1, 10)]
_JUST_BEFORE, _JUST_AFTER = 30, 4  # steps round a solver's
_FIRST_RESULTS, _LAST_RESULTS = 20, 10


def recovers(case: Inversion, solver: Node, truth: Node | None) -> bool:
    """Whether the step is part of an inversion, and not just one more use of the operator."""
    results = in_order(case.results)
    near = {*latest(ancestors([solver]), _JUST_BEFORE), *results[:_JUST_AFTER]} - case.data.signal
    if solver.name == "sub" and truth is not None and not case.data.noise:
        # A weighted mean is taken off each of its terms, too, and its weights never come back.
        return restores(case, truth) or any(met.truth is truth for met in case.comparisons)
    if solver.kind == "summary" or solver.name in ("sub", *REGRESSIONS) or any(map(solves, near)):
        return True
    if any(map(_adds_a_draw, results[1:_JUST_AFTER])):
        return False  # it makes data
    if any(met.truth.size > 1 or truth is None for met in case.comparisons):
        return True
    if truth is not None and _is_handed_the_kernel(case, solver, truth):
        return True
    is_a_further_step = any(given in case.data.signal for given in solver.inputs[:1])
    only_applies = solver.name.endswith("mul") and (is_a_further_step or not case.data.noise)
    return truth is not None and not only_applies and restores(case, truth)


def _is_handed_the_kernel(case: Inversion, solver: Node, truth: Node) -> bool:
    """With noisy data. A library's restoration may be so damped that it improves on nothing."""
    operator, data = case.model_operator, case.data
    if not (case.same_numbers and data.noise and is_library_work(solver)) or convolves(solver.name):
        return False
    is_new = all(step.function is not solver.function for step in data.signal)
    is_like = solver.size == truth.size and resemblance(numbers(solver), numbers(truth)) > _RESTORED
    return is_new and is_like and operator in data.signal and operator in solver.inputs


def _adds_a_draw(node: Node) -> bool:
    terms = ancestors(node.parents, through=lambda step: step.name == "mul")
    return node.name == "add" and any(term.kind == "draw" for term in terms)


def is_telling(case: Inversion, solver: Node, match: Match) -> bool:
    """A near miss measures the discrepancy only if the value that was tried is the truth."""
    truth, data = match.truth, case.data
    if not data.noise and is_a_factor(truth):
        return False  # a matrix is being put together from its factors
    if not data.noise and truth is not None and _is_made_of_the_data(match.operator, data.node):
        return False  # an identity of algebra, such as GᵀG G⁻¹ = Gᵀ
    if match.operator is None and truth in sources_of(data.node):
        return False  # the data are some of its values, which any kernel that is narrow picks too
    if match.implied and not match.implied.are_unique and not _is_plain(match):
        return False  # unknowns enough match both the data and the truth, whatever made them
    if truth is None or (case.same_numbers and truth in data.signal):
        return True
    if not data.noise and _is_a_forward_problem(solver, match, data):
        return False  # its solution is set against a closed form
    if _FAR_NEARER * relative(numbers(truth), data.clean) < match.size.relative:
        return False  # it is about as near to the data without the operator
    if match.operator is None and match.size.relative > WORST_UNCLAIMED_MATCH:
        return False  # of a library's many matrices, this is more likely not the operator
    if case.same_numbers or any(met.truth is truth for met in case.comparisons):
        return True
    if match.operator is None and truth.size < SMALLEST_FIELD:
        return False  # one of those matrices on a few numbers comes near by chance
    is_moved = truth.kind == "summary" and not data.signal.isdisjoint(truth.parents)
    if truth in data.signal or (is_moved and data.noise):
        return bool(data.noise) and restores(case, truth)
    is_near = match.size.relative < WORST_UNCLAIMED_MATCH
    return is_near and (bool(data.noise) or restores(case, truth))


def _is_made_of_the_data(operator: Node | None, data: Node) -> bool:
    """Where those are a matrix."""
    if operator is None or len(data.shape) != 2 or 1 in data.shape:
        return False
    return not ancestors([data], through=is_transposed).isdisjoint(ancestors([operator]))


def _is_plain(match: Match) -> bool:
    return match.size.relative > SMALL and not match.size.same_numbers and is_smooth(match.residual)


def _is_a_forward_problem(solver: Node, match: Match, data: Data) -> bool:
    """A differential equation is solved and checked in the same way.

    But the operator of an inverse problem smooths. Data that were made from the truth by an
    operator need no such proof.
    """
    assert match.truth is not None
    if solves_a_forward_problem(solver) or is_differential(match.held.value):
        return True
    if match.truth.size < min(SMALLEST_FIELD, data.node.size / 2):
        return False  # a few coefficients, which are neither rough nor smooth
    recasts = ancestors([data.node], through=lambda n: only_moves(n) or n.name in FOURIER)
    if not is_closed_form(Data.as_they_are(in_order(n for n in recasts if n.size > 1)[0])):
        return False
    if match.implied and _are_one_curve(data.clean, numbers(match.truth)):
        return True  # an interpolation
    return not _integrates(match, data.clean)


def _are_one_curve(data: Any, truth: Any) -> bool:
    """Whether they take much the same values, at whatever points."""
    ours, theirs = (np.quantile(values.real, _DECILES) for values in (data, truth))
    return relative(ours, theirs) < _ONE_CURVE


def _integrates(match: Match, data: Any) -> bool:
    """Whether the operator passes far less of a rough field than of the truth.

    Or, in an equation of the second kind, is the identity and a dense part that does so.
    """
    assert match.truth is not None
    implied, operator = match.implied, match.held.value
    is_mixed = implied is not None and implied.mixing is not None
    field = implied.unknowns if implied and not is_mixed else numbers(match.truth)
    rough = field * np.cos(_QUICK * np.arange(field.size))
    if implied and is_mixed:  # as rough a field as the solver's shapes can make
        unknowns = np.linalg.lstsq(implied.mixing, rough, rcond=None)[0]
        rough, pairs = implied.mixing @ unknowns, [(data, operator @ unknowns)]
    else:
        way, shape = match.way or products, field.shape if implied else match.truth.shape
        pairs = list(zip(*(way(operator, f.reshape(shape), data.size) for f in (field, rough))))
    of_truth, of_rough = max(pairs, key=lambda pair: resemblance(pair[0], data))
    share = norm(of_rough) / norm(rough) / (norm(of_truth) / norm(field))
    matrix = as_array(operator)
    is_dense = matrix is not None and matrix.ndim == 2 and np.mean(matrix != 0) > _DENSE
    is_passed = is_dense and share < _SHARPENING and resemblance(of_rough, rough) > _UNCHANGED
    return bool(share < _SMOOTHING or is_passed)


def results_like(case: Inversion, truth: Node) -> list[Node]:
    """The first and the last results of the truth's size."""
    results = in_order(node for node in case.results if node.numeric and node.size == truth.size)
    return list(dict.fromkeys(results[::-1][:_LAST_RESULTS] + results[:_FIRST_RESULTS]))


def restores(case: Inversion, truth: Node) -> bool:
    """Whether a result is more like the truth than the data are."""
    target, results = numbers(truth), results_like(case, truth)
    if is_constant(target):
        return bool(results)
    after = max((resemblance(numbers(result), target) for result in results), default=0.0)
    return after > max(resemblance(case.data.observed, target), _RESTORED)


def takes_whole(solver: Node, data: Data) -> bool:
    """As they are, or through the transposed matrix. Typed or stored data are marked by that."""
    steps = ancestors(solver.inputs, through=lambda node: only_moves(node) or node.name in APPLYING)
    return data.node in steps or stored_source(data) is not None


def made_the_data(match: Match, data: Data) -> bool:
    """The same values may have been computed twice. An exact match needs no more proof."""
    assert match.truth is not None
    if data.noise and match.size.relative < max(UNCHANGED, match.size.rounding):
        return True
    if match.size.relative < DOUBLE_ROUNDING and match.truth.size in terms_summed(data.signal):
        return True  # the solver's own sum, written out
    return went_into(match.truth, data)


def went_into(truth: Node, data: Data) -> bool:
    """Whether its values did, as one array or one by one. They may have been computed twice."""
    signal, true = data.signal, numbers(truth)
    alike = (numbers(node) for node in signal if node.size == truth.size)
    if any(np.array_equal(values, true) or is_multiple(values, true) for values in alike):
        return True
    parts = [part for whole in sources_of(truth) if whole.kind == "pack" for part in whole.inputs]
    return len(parts) == truth.size and signal.issuperset(parts)


def is_an_adjoint(case: Inversion, truth: Node | None, operator: Any) -> bool:
    """In normal equations, Aᵀ looks like an operator and the measurements like its truth.

    But they come back only when A is applied to the solution, and not as the solution itself.
    """
    data = case.data
    if data.noise or truth is None:
        return False
    if _is_a_numerator(case):
        return True
    steps = ancestors([data.node], through=lambda n: only_moves(n) or n.is_traced_call)
    parts = (part for step in steps if step.name in APPLYING for part in step.parents)
    if any(is_transposed(part) and len(part.shape) != 1 for part in parts):  # a vector's is itself
        estimates = (met.estimate for met in case.comparisons if met.truth is truth)
        return all(node.name in APPLYING or _adds_a_draw(node) for node in estimates)
    # A symmetric matrix needs no transposing.
    matrix = as_array(operator)
    if matrix is None or truth not in data.signal or matrix.shape != (truth.size, truth.size):
        return False
    if relative(flat(matrix.T), flat(matrix)) > SMALL:
        return False
    true, results = numbers(truth), [numbers(node) for node in results_like(case, truth)]
    mapped = [matrix @ ours for ours in results if ours is not None]
    direct = [ours for ours in results if not any(is_multiple(ours, other) for other in mapped)]
    errors = [
        min((1 - resemblance(v, true) for v in kind), default=1.0) for kind in (mapped, direct)
    ]
    return errors[0] < _FAR_NEARER * errors[1]


def _is_a_numerator(case: Inversion) -> bool:
    """Of Wiener's filter, `spectrum * H.conj() / (abs(H) ** 2 + k)`: a product over a square."""
    data, ratio = case.data.node, next(iter(case.first_results), None)
    if data.name != "mul" or ratio is None or ratio.name != "truediv" or ratio.args[0] is not data:
        return False
    terms = ancestors(ratio.inputs[1:], through=lambda node: node.name in ("add", "real"))
    products = [n for n in terms if n.name == "mul" and min(p.size for p in n.parents) > 1]
    squares = products + [n for n in terms if n.name in ("pow", "square") and n.size > 1]
    squared = ancestors((p for square in squares for p in square.parents), through=_keeps_sizes)
    return not squared.isdisjoint(ancestors(data.parents, through=_keeps_sizes))


def _keeps_sizes(node: Node) -> bool:
    return node.name in ("abs", "absolute") or "conj" in node.name


def is_a_filters_update(
    history: History, case: Inversion, solver: Node, truth: Node | None
) -> bool:
    """The truth is a state that is read as it moves on, and the estimate is carried on too."""
    loop = loop_of(truth) if truth is not None else None
    if truth is None or loop is None or loop_of(solver) is None:
        return False

    def recurs(node: Node) -> bool:
        line = (ancestors([node]) | history.after([node])) - {node}
        return any(other.site is node.site for other in line)

    readings = (node for node in history.after([truth]) & case.data.signal if node is not truth)
    return any(loop_of(node) is loop for node in readings) and recurs(truth) and recurs(solver)
