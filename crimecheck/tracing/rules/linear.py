"""An inversion by a matrix, an operator or a kernel: does that turn the truth into the data?

    y = A @ truth + noise
    x = np.linalg.solve(A.T @ A + weight * np.eye(n), A.T @ y)

Each thing that the solver holds is applied to each value that could be the truth, and the nearest
result to the noise-free data gives δ. It can clear, if the estimate explains the data through the
same operator.
"""

from __future__ import annotations

from collections.abc import Iterator

from crimecheck.tracing.criteria import SMALL
from crimecheck.tracing.query.fits import MOST_UNKNOWNS
from crimecheck.tracing.query.history import (
    SMALLEST_FIELD,
    History,
    Place,
    first_per_site,
    only_moves,
    place,
    sources_of,
)
from crimecheck.tracing.query.inversion import Inversion, size_of
from crimecheck.tracing.query.linear_readings import is_an_update, readings_of
from crimecheck.tracing.query.masks import LEFT_OUT, masks_among
from crimecheck.tracing.query.matching import Match, is_normalised
from crimecheck.tracing.query.models import UNCHANGED
from crimecheck.tracing.query.noise import Data, data_at
from crimecheck.tracing.query.operators import (
    design_matrices,
    holds_powers,
    is_differential,
    is_its_own_form,
    is_regression,
    same_content,
    unexplained,
)
from crimecheck.tracing.query.origins import is_only_rounding, mark_if_not_synthetic, stored_source
from crimecheck.tracing.query.replay import numbers, replay, value_of
from crimecheck.tracing.query.similarity import (
    gain,
    is_constant,
    is_multiple,
    np,
    relative,
    resemblance,
)
from crimecheck.tracing.query.steering import searches
from crimecheck.tracing.query.steps import (
    DECOMPOSING,
    is_library_work,
    loop_as_call,
    may_invert,
    solves,
    solves_a_forward_problem,
)
from crimecheck.tracing.record.tape import (
    Node,
    Span,
    ancestors,
    in_order,
    latest,
    loop_of,
)
from crimecheck.tracing.routines import APPLYING, REGRESSIONS, RESHAPING, SELECTING
from crimecheck.tracing.rules.casebook import MOST_TURNS, Casebook
from crimecheck.tracing.rules.leaks import find_field_leak
from crimecheck.tracing.rules.sharing import share_in_linear
from crimecheck.tracing.values import as_array

_MOST_PLACES = 300
# Relative to the data's spread: an operator and a truth that are further from the data than this
# have nothing to do with them. A value that nobody called the truth must come far nearer.
_WORST_MATCH, _WORST_UNCLAIMED_MATCH = 0.7, 0.2
_LARGEST_ERROR_OF_GAIN = 0.15
_FAR_NEARER = 0.7  # the share of the misfit, at most, that an operator may leave
_RESTORED = 0.5  # the least correlation of an estimate with its truth
_EXPLAINS_THE_DATA = 0.6  # the worst misfit that a heavily regularised estimate may leave


def steps(book: Casebook) -> Iterator[Node]:
    """Those at which an inversion may begin."""
    history = book.history
    passed = {place(node) for span in book.taken for node in history.between(span.start, span.end)}
    nodes = [node for node in book.loose() if may_invert(node) and place(node) not in passed]
    places = history.at_most(_MOST_PLACES, list(dict.fromkeys(map(place, nodes))), "steps")
    wanted: set[Place] = set(places)
    begun: set[Place] = set()
    for node in first_per_site(nodes, MOST_TURNS):
        where = place(node)
        if where in wanted and not _continues(book, node):
            begun.add(where)
            yield node
        elif where not in begun:
            wanted.discard(where)  # nor does it begin one in the loop's other turns


def _continues(book: Casebook, node: Node) -> bool:
    """A later step of an inversion that is known, and not a new one on fresh data."""
    for case in book.cases:
        if node in case.results:
            fresh = ancestors([node], through=case.results.__contains__) - ancestors(
                [case.data.node]
            )
            if not any(given.kind == "draw" and given.size > 1 for given in fresh):
                return True
    return False


def loops(book: Casebook) -> Iterator[Span]:
    """Those in which no single step could be read."""
    for span in searches(book.history):
        if span.kind == "loop" and book.is_open(span):
            inside = set(map(place, book.history.between(span.start, span.end)))
            if book.explained_places().isdisjoint(inside):
                yield span


def recognise_as_linear(book: Casebook, span: Span) -> Inversion | None:
    node = loop_as_call(book.history, span) if span.kind == "loop" else span.node
    return recognise_linear(book, node) if node else None


def recognise_linear(book: Casebook, solver: Node) -> Inversion | None:
    """The nearest of all readings decides. An exact one ends the search."""
    best: tuple[Inversion, Match] | None = None
    for case, match in readings_of(book.history, solver):
        if best is None or _distance(match) < _distance(best[1]):
            best = case, match
        if _distance(match) < UNCHANGED:
            break
    if best is None:
        return None
    is_a_polynomial = best[1].truth is None and holds_powers(
        best[1].held.value, best[1].residual.size
    )
    if best[1].size.relative > _WORST_MATCH and not (is_a_polynomial and best[0].data.noise):
        return None
    return _conclude(book, best[0], solver, best[1])


def _distance(match: Match) -> float:
    """A matrix with a column for most data comes near anything, and gives way to a fair match."""
    is_loose = match.truth is None and not is_regression(match.held.value, match.residual.size)
    return max(match.size.relative, _WORST_UNCLAIMED_MATCH * is_loose)


def _conclude(book: Casebook, case: Inversion, solver: Node, match: Match) -> Inversion | None:
    """Check that the best match belongs to an inversion, and describe it."""
    history, truth = book.history, match.truth
    _measure(history, case, solver, match)
    if not _recovers(case, solver, truth) or not _is_telling(case, solver, match):
        return None
    if case.is_fit and not (
        case.same_numbers or case.data.noise or _takes_whole(solver, case.data)
    ):
        return None  # with no noise to mark them, these may be one column of a matrix, and no data
    small = [n for n in in_order(case.results)[:8] if n.numeric and n.size <= MOST_UNKNOWNS]
    estimates = [vector for vector in map(numbers, small) if vector is not None]
    design = ancestors([solver], [case.data.node]) - history.after([case.data.node])
    case.resembles_truth = truth is not None and (case.same_numbers or _restores(case, truth))
    mark_if_not_synthetic(case, book.cases, estimates, design)
    if case.no_validation is None:
        share_in_linear(case, solver, match)
        _set_aside_if_it_tests_nothing(case, match)
        _describe_truth(case, solver, truth)
        if not case.same_numbers and not _estimate_explains_the_data(case, match):
            case.partly_measured = True
        if case.same_numbers and truth is not None and not _made_the_data(match, case.data):
            case.withhold(
                f"The data were not made from the truth's values, and yet the solver's operator "
                f"gives them (relative {match.size.relative:.2g}). Its discretisation is so fine "
                "that this checks the implementation, and hardly the model."
            )
        elif not case.same_numbers and _is_exact_where_it_counts(case, match, design):
            case.withhold(LEFT_OUT)
        elif case.same_numbers and _may_be_a_wrong_gain(case, match):
            case.is_ambiguous = True
            case.withhold(
                f"The data are {match.factor:.3g} times what the solver's operator gives. That may "
                "be a real error of gain: compare the result with the truth, and audit again."
            )
    return case


def _is_exact_where_it_counts(case: Inversion, match: Match, design: set[Node]) -> bool:
    clean = case.data.clean
    least_kept = 2 * match.held.value.shape[1] + 1 if case.is_fit else clean.size // 2
    for kept in masks_among(design, clean.size, least_kept):
        left = unexplained(match.held.value[kept], clean[kept]) if case.is_fit else case.delta[kept]
        if case.size_of(np.pad(left, (0, clean.size - left.size))).same_numbers:
            return True
    return False


def _may_be_a_wrong_gain(case: Inversion, match: Match) -> bool:
    """A change of units is a large factor, and a comparison would show which this is."""
    is_slight = SMALL < abs(match.factor - 1) < _LARGEST_ERROR_OF_GAIN
    return is_slight and not (case.comparisons or is_normalised(case))


def _takes_whole(solver: Node, data: Data) -> bool:
    """As they are, or through the transposed matrix. Typed or stored data are marked by that."""
    steps = ancestors(solver.inputs, through=lambda node: only_moves(node) or node.name in APPLYING)
    return data.node in steps or stored_source(data) is not None


def _set_aside_if_it_tests_nothing(case: Inversion, match: Match) -> None:
    """A regression that matches any smooth curve, or explains next to none of this one."""
    if not case.is_fit or case.findings:
        return
    if match.size.same_numbers and not is_its_own_form(match.held.value, case.data.clean):
        why = "has terms enough to match any smooth curve"
    elif match.size.relative > _WORST_MATCH:
        why = "explains little of its data"
    else:
        return
    case.no_validation = f"The regression at {case.site.location} {why}, so it tests no model."
    case.may_validate = case.no_validation


def _made_the_data(match: Match, data: Data) -> bool:
    """The same values may have been computed twice. An exact match needs no more proof."""
    assert match.truth is not None
    if data.noise and match.size.relative < max(UNCHANGED, match.size.rounding):
        return True
    true = numbers(match.truth)
    alike = (numbers(node) for node in data.signal if node.size == true.size)
    return any(np.array_equal(values, true) or is_multiple(values, true) for values in alike)


def _measure(history: History, case: Inversion, solver: Node, match: Match) -> None:
    """Take δ from the match, and note how far it can be trusted."""
    case.measure(match.residual)
    case.is_fit = match.truth is None
    case.partly_measured = _is_one_trial(history, solver, match, case.data.node)
    case.measured_on_result = match.operator is None and not case.is_fit
    if not case.same_numbers:
        _quieten_regressors(history, case, solver, match.operator)
    if case.is_fit and match.operator is not None and not case.data.noise:
        # Regressors that the truth made are data too, and this is one step of their inversion.
        truths = {node for met in case.comparisons for node in sources_of(met.truth)}
        case.partly_measured |= not truths.isdisjoint(ancestors([match.operator]))
        # A curve that had no part in the data may be the solution of an equation with that source.
        case.partly_measured |= any(n.size >= SMALLEST_FIELD for n in truths - case.data.signal)
    if case.is_fit and match.operator is not None and match.operator.name in APPLYING:
        # The data's own operator times a few shapes: they may be a prior as well as a model.
        both = ancestors(match.operator.parents) & case.data.signal
        applied = (n for node in case.data.signal if node.name in APPLYING for n in node.inputs)
        case.partly_measured |= any(n in both and n.size > match.operator.size for n in applied)
    may_be_frozen = case.is_fit and not (case.same_numbers or case.data.noise)
    if may_be_frozen and is_only_rounding(case.data, match.residual):
        case.agreement = match.size._replace(artefact="the rounding of the data's last digit")


def _describe_truth(case: Inversion, solver: Node, truth: Node | None) -> None:
    """Whether it lies on the solver's grid, and whether it leaked."""
    signal = case.data.signal
    if truth is not None and truth not in signal and truth.name in RESHAPING:
        truth = next((parent for parent in truth.parents if parent in signal), truth)
    case.truth = truth
    if truth is None or truth not in signal:
        return
    if is_a_field(truth) and (case.same_numbers or case.findings):
        case.share_grid(truth.size)
    steps = ancestors(met.estimate for met in case.comparisons) & case.results
    last = (node for node in latest(steps, 50) if solves(node) or _divides_spectra(node))
    find_field_leak(case, truth, next(last, solver))


def is_a_field(truth: Node) -> bool:
    """Values on a grid, and no list of coefficients that were drawn or typed."""
    return truth.size >= SMALLEST_FIELD and truth.kind not in ("draw", "pack")


def _divides_spectra(node: Node) -> bool:
    divisors = [given.size for given in node.inputs[1:]]
    return node.name == "truediv" and divisors == [node.size] and np.iscomplexobj(value_of(node))


def _estimate_explains_the_data(case: Inversion, match: Match) -> bool:
    """Whether this is the operator that the solver inverts, and not only one that it holds."""
    if match.truth is None or match.way is None:
        return True
    shape, observed = as_array(value_of(match.truth)).shape, case.data.observed
    for result in _results_like(case, match.truth):
        if (estimate := numbers(result)) is not None:
            for fitted in match.way(match.held.value, estimate.reshape(shape), observed.size):
                if relative(fitted * gain(fitted, observed), observed) < _EXPLAINS_THE_DATA:
                    return True
    return False


def _is_one_trial(history: History, solver: Node, match: Match, data: Node) -> bool:
    """The matrix may hang on further unknowns: it is a library's own, or a search changes it."""
    if is_an_update(history, solver, data):
        return True
    operator = match.operator
    if operator is None and match.truth is None:
        if is_library_work(solver) and solver.name not in REGRESSIONS:
            return True
        operator = next((n for n in solver.inputs if n.numeric and n is not data), None)
    if operator is None or operator.index < data.index:
        return False
    if data in ancestors([operator]):
        return True  # the data chose it
    twins = history.twins(operator)[:4]
    changes = any(
        twin.shape == operator.shape and not same_content(twin, operator) for twin in twins
    )
    loop = loop_of(solver)
    picks = any(node.name in SELECTING for node in history.after([solver]))
    return changes and (
        solver.depth > data.depth or (loop is not None and data.index < loop.start and picks)
    )


def _quieten_regressors(
    history: History, case: Inversion, solver: Node, operator: Node | None
) -> None:
    """Regressors that are made from the data carry the data's noise, which is no discrepancy."""
    data = data_at(history, case.data.node, set())
    if not data.is_noisy_signal:
        return
    matrices = list(design_matrices(solver, data.node, data.noise))
    regressors = (n for n in solver.inputs if matrices and data.node not in ancestors([n]))
    case.partly_measured |= not ancestors(regressors).isdisjoint(case.data.noise)
    if operator is not None and operator.numeric:
        matrices.append(as_array(replay(operator, {}, data.noise)))
        case.partly_measured |= not ancestors([operator]).isdisjoint(case.data.noise)
    for matrix in matrices:
        if matrix is not None and is_regression(matrix, data.node.size):
            residual = unexplained(matrix, data.clean)
            if size_of(residual, data).same_numbers:
                case.data = data
                case.measure(residual)


def _recovers(case: Inversion, solver: Node, truth: Node | None) -> bool:
    """Whether the step is part of an inversion, and not just one more use of the operator."""
    results = in_order(case.results)
    near = {*latest(ancestors([solver]), 30), *results[:4]} - case.data.signal
    if solver.kind == "summary" or solver.name in ("sub", *REGRESSIONS) or any(map(solves, near)):
        return True
    if any(map(_adds_a_draw, results[1:4])):
        return False  # it makes data
    if any(met.truth.size > 1 or truth is None for met in case.comparisons):
        return True
    is_a_further_step = any(given in case.data.signal for given in solver.inputs[:1])
    only_applies = solver.name.endswith("mul") and (is_a_further_step or not case.data.noise)
    return truth is not None and not only_applies and _restores(case, truth)


def _adds_a_draw(node: Node) -> bool:
    terms = ancestors(node.parents, through=lambda step: step.name == "mul")
    return node.name == "add" and any(term.kind == "draw" for term in terms)


def _is_telling(case: Inversion, solver: Node, match: Match) -> bool:
    """A near miss measures the discrepancy only if the value that was tried is the truth."""
    truth, data = match.truth, case.data
    factors = (node for node in sources_of(truth) if node.name in DECOMPOSING) if truth else ()
    if not data.noise and any(factors):
        return False  # a matrix is being put together from its factors
    if truth is None or (case.same_numbers and truth in data.signal):
        return True
    if not data.noise and (solves_a_forward_problem(solver) or is_differential(match.held.value)):
        return False  # its solution is set against a closed form
    if _FAR_NEARER * relative(numbers(truth), data.clean) < match.size.relative:
        return False  # it is about as near to the data without the operator
    if match.operator is None and match.size.relative > _WORST_UNCLAIMED_MATCH:
        return False  # of a library's many matrices, this is more likely not the operator
    if case.same_numbers or any(met.truth is truth for met in case.comparisons):
        return True
    if match.operator is None and truth.size < SMALLEST_FIELD:
        return False  # one of those matrices on a few numbers comes near by chance
    if truth in data.signal:
        return bool(data.noise) and _restores(case, truth)
    is_near = match.size.relative < _WORST_UNCLAIMED_MATCH
    return is_near and (bool(data.noise) or _restores(case, truth))


def _results_like(case: Inversion, truth: Node) -> list[Node]:
    """The first and the last results of the truth's size."""
    results = in_order(node for node in case.results if node.numeric and node.size == truth.size)
    return list(dict.fromkeys(results[:-11:-1] + results[:20]))


def _restores(case: Inversion, truth: Node) -> bool:
    """Whether a result is more like the truth than the data are."""
    target, results = numbers(truth), _results_like(case, truth)
    if is_constant(target):
        return bool(results)
    after = max((resemblance(numbers(result), target) for result in results), default=0.0)
    return after > max(resemblance(case.data.observed, target), _RESTORED)
