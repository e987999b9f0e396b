"""An inversion by a matrix, an operator or a kernel: does that turn the truth into the data?

    y = A @ truth + noise
    x = np.linalg.solve(A.T @ A + weight * np.eye(n), A.T @ y)

Each thing that the solver holds is applied to each value that could be the truth, and the nearest
result to the noise-free data gives δ. It can clear, if the estimate explains the data through the
same operator.
"""

from __future__ import annotations

from collections.abc import Iterator

from crimecheck.tracing.query.fits import MOST_UNKNOWNS
from crimecheck.tracing.query.history import (
    SMALLEST_FIELD,
    History,
    Place,
    first_per_site,
    place,
)
from crimecheck.tracing.query.inversion import FIRST_RESULTS, Inversion
from crimecheck.tracing.query.linear_discrepancy import (
    is_exact_where_it_counts,
    is_the_solvers_model,
    may_be_a_wrong_gain,
    measure_match,
    noise_changes_the_gain,
)
from crimecheck.tracing.query.linear_readings import readings_of
from crimecheck.tracing.query.linear_roles import (
    is_a_filters_update,
    is_telling,
    made_the_data,
    recovers,
    restores,
    takes_whole,
)
from crimecheck.tracing.query.masks import LEFT_OUT
from crimecheck.tracing.query.matching import (
    WORST_MATCH,
    WORST_UNCLAIMED_MATCH,
    Match,
    rows_of_data,
)
from crimecheck.tracing.query.models import UNCHANGED
from crimecheck.tracing.query.operators import (
    holds_powers,
    is_ill_posed,
    is_its_own_form,
)
from crimecheck.tracing.query.origins import mark_if_not_synthetic
from crimecheck.tracing.query.replay import numbers, value_of
from crimecheck.tracing.query.similarity import (
    np,
)
from crimecheck.tracing.query.steering import searches
from crimecheck.tracing.query.steps import (
    loop_as_call,
    may_invert,
    solves,
)
from crimecheck.tracing.record.tape import (
    Node,
    Span,
    ancestors,
    descendants,
    in_order,
    latest,
)
from crimecheck.tracing.routines import RESHAPING
from crimecheck.tracing.rules.casebook import MOST_TURNS, Casebook
from crimecheck.tracing.rules.leaks import find_field_leak
from crimecheck.tracing.rules.sharing import share_in_linear

_MOST_PLACES = 300
_TIE, _MOST_TIES = 1.001, 6  # readings whose misfits are within this factor are as good
_LAST_STEPS = 50  # before a comparison, among which the last solve is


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
    return any(
        node in case.results and node not in _given_fresh_draws(book.history, case)
        for case in book.cases
    )


def _given_fresh_draws(history: History, case: Inversion) -> set[Node]:
    """The results that random arrays reach, other than those of its own data."""
    key = "fresh draws", case, len(case.results)
    if key not in history.remembered:
        own = ancestors([case.data.node]).union(case.solver_steps)  # all a training's batches
        fresh = (n for n in history.draws if n.kind == "draw" and n.size > 1 and n not in own)
        history.remembered[key] = descendants(fresh, in_order(case.results))
    reached: set[Node] = history.remembered[key]
    return reached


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
    best: list[tuple[Inversion, Match]] = []
    for case, match in readings_of(book.history, solver):
        best = sorted([*best, (case, match)], key=lambda pair: _distance(pair[1]))[:_MOST_TIES]
        if _distance(match) < max(UNCHANGED, match.size.rounding):
            break
    for case, match in best:
        is_a_polynomial = match.truth is None and holds_powers(
            match.held.value, match.residual.size
        )
        if match.size.relative > WORST_MATCH and not (is_a_polynomial and case.data.noise):
            break
        # The same values may be there twice, and only one of them be known for the truth.
        if _distance(match) > _TIE * _distance(best[0][1]):
            break
        if found := _conclude(book, case, solver, match):
            return found
    return None


def _distance(match: Match) -> float:
    """A regression that comes near anything gives way to a fair match."""
    return max(match.size.relative, WORST_UNCLAIMED_MATCH * match.is_loose)


def _conclude(book: Casebook, case: Inversion, solver: Node, match: Match) -> Inversion | None:
    """Check that the best match belongs to an inversion, and describe it."""
    history, truth = book.history, match.truth
    measure_match(history, case, solver, match)
    case.model_operator = match.operator
    if not recovers(case, solver, truth) or not is_telling(case, solver, match):
        return None
    is_marked = case.same_numbers or case.data.noise or match.are_spikes
    if case.is_fit and not (is_marked or takes_whole(solver, case.data)):
        return None  # with no noise to mark them, these may be one column of a matrix, and no data
    first = in_order(case.results)[:FIRST_RESULTS]
    small = [node for node in first if node.numeric and node.size <= MOST_UNKNOWNS]
    estimates = [vector for vector in map(numbers, small) if vector is not None]
    design = ancestors([solver], [case.data.node]) - history.after([case.data.node])
    case.resembles_truth = truth is not None and (case.same_numbers or restores(case, truth))
    case.resembles_truth |= match.are_spikes
    mark_if_not_synthetic(case, book.cases, estimates, design)
    if case.no_validation is None:
        share_in_linear(case, solver, match)
        _set_aside_if_it_tests_nothing(case, match)
        _describe_truth(case, solver, truth)
        if not case.same_numbers and not is_the_solvers_model(history, case, match):
            if match.operator is None and not case.is_fit:
                return None  # one of a library's many matrices was tried, and is not its model
            case.partly_measured = True
        if case.same_numbers and truth is not None and not made_the_data(match, case.data):
            case.withhold(
                f"The data were not made from the truth's values, and yet the solver's operator "
                f"gives them (relative {case.size_of(case.delta).relative:.2g}). Its "
                "discretisation is so fine that this checks the implementation, and hardly the "
                "model."
            )
        elif not case.same_numbers and is_exact_where_it_counts(case, match, design):
            case.withhold(LEFT_OUT)
        elif case.same_numbers and is_a_filters_update(history, case, solver, truth):
            case.is_ambiguous = True
            case.withhold(
                "The two sides observe a moving state in one way, but how each moves it on could "
                "not be compared."
            )
        elif case.same_numbers and noise_changes_the_gain(case.data):
            case.is_ambiguous = True
            case.withhold(
                "What was taken off as noise changes the size of the signal, as lost readings do. "
                "The solver's model may then differ from the data's mean."
            )
        elif case.same_numbers and may_be_a_wrong_gain(case, match):
            case.is_ambiguous = True
            case.withhold(
                f"The data are {match.factor:.3g} times what the solver's operator gives. That may "
                "be a real error of gain: compare the result with the truth, and audit again."
            )
    return case


def _set_aside_if_it_tests_nothing(case: Inversion, match: Match) -> None:
    """A regression that matches any smooth curve, or explains next to none of this one."""
    is_exact = match.size.relative < max(UNCHANGED, match.size.rounding)
    is_only_near = match.size.same_numbers and not is_exact
    is_shared = case.findings and not (is_only_near or match.is_loose)
    if not case.is_fit or match.are_spikes or is_shared:
        return
    rows = rows_of_data(case.data)
    matrix, clean = match.held.value[rows], case.data.clean[rows]
    is_flexible = (match.is_loose or is_only_near) and is_ill_posed(matrix)
    is_flexible |= len(np.unique(matrix, axis=0)) <= matrix.shape[1] < len(matrix)  # points repeat
    if match.size.same_numbers and (is_flexible or not is_its_own_form(matrix, clean)):
        why = "has terms enough to match any smooth curve"
    elif match.size.relative > WORST_MATCH:
        why = "explains little of its data"
    else:
        return
    case.no_validation = f"The regression at {case.site.location} {why}, so it tests no model."
    case.may_validate = case.no_validation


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
    last = (node for node in latest(steps, _LAST_STEPS) if solves(node) or _divides_spectra(node))
    find_field_leak(case, truth, next(last, solver))


def is_a_field(truth: Node) -> bool:
    """Values on a grid, and no list of coefficients that were drawn or typed."""
    return truth.size >= SMALLEST_FIELD and truth.kind not in ("draw", "pack")


def _divides_spectra(node: Node) -> bool:
    divisors = [given.size for given in node.inputs[1:]]
    return node.name == "truediv" and divisors == [node.size] and np.iscomplexobj(value_of(node))
