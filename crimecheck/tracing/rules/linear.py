"""Inversions by a matrix, an operator or a kernel: does it turn the truth into the data?"""

from __future__ import annotations

from crimecheck.tracing.query.history import RESHAPING, History, place
from crimecheck.tracing.query.inversion import Inversion, latest, same_numbers
from crimecheck.tracing.query.matching import Match, matches_of
from crimecheck.tracing.query.operators import (
    design_matrices,
    is_operator,
    is_regression,
    is_transposed,
    same_content,
    unexplained,
)
from crimecheck.tracing.query.origins import frozen_residual, unless_synthetic
from crimecheck.tracing.query.replay import numbers, replay, value_of
from crimecheck.tracing.query.similarity import (
    EXACT,
    is_constant,
    np,
    relative,
    resemblance,
)
from crimecheck.tracing.query.steering import SELECTING
from crimecheck.tracing.query.steps import (
    APPLYING,
    REGRESSIONS,
    arrays_in,
    inverts,
    is_library_work,
    is_the_matrix,
    loop_of,
    solves,
    stages_of,
)
from crimecheck.tracing.record.tape import Node, ancestors, descendants, in_order
from crimecheck.tracing.rules.leaks import find_field_leak
from crimecheck.tracing.rules.sharing import share_in_direct
from crimecheck.tracing.values import as_array


def recognise_direct(history: History, solver: Node, earlier: list[Inversion]) -> Inversion | None:
    inputs = [*solver.inputs, *(solver.extras[:1] if solver.kind == "library" else ())]
    loop = solver.function if solver.kind == "summary" else None
    results = history.after(history.between(loop.start, loop.end + 1) if loop else [solver])
    best: Match | None = None
    first: Inversion | None = None
    for given in arrays_in(history, solver, inputs):
        others = [each for each in inputs if each is not given]
        if is_the_matrix(given, solver) or _is_a_gram_matrix(given, others):
            continue
        others = [each for each in others if not loop or given not in ancestors([each])]
        if loop:  # it may read the data again, beside Aᵀy
            others = [each for each in others if each not in given.parents or is_operator(each)]
        side = ancestors(others, [given])
        if not inverts(history, solver, given, others, results):
            continue
        stages = stages_of(given, side)
        side = ancestors(
            others, [*stages, *(each for each in given.parents if each.random and not each.numeric)]
        )
        side -= history.after(stages[-1:]) if loop_of(solver) else set()
        design = side & ancestors(
            [each for each in others if each.size != 1], stages, lambda each: each.size != 1
        )
        versions = [history.data(each, design) for each in stages]
        if not any(each.noise for each in versions):  # weights may be made from the noisy data
            versions += [
                each
                for each in (history.data(one, set()) for one in stages)
                if each.noise and each.has_signal
            ]
            tried = versions
        else:  # past a Fourier transform the noise is no longer told from the signal
            tried = [each for each in versions if each.noise]
        for data in tried:
            stage = data.node
            own = results & history.after([stage]) if loop else results
            case = Inversion(solver.site, place(solver), data, own)  # type: ignore[arg-type]
            case.comparisons = history.comparisons(own, data, solver.index + 1)
            if not data.has_signal:
                continue
            is_update = _is_an_update(history, solver, stage)
            claimed = [each.truth for each in case.comparisons if each.truth.size > 3]
            for match in matches_of(case, solver, side):
                if claimed and match.truth not in (None, *claimed) and match.size[0] > EXACT:
                    continue
                if _is_an_adjoint(case, match.truth) or (match.truth and is_update):
                    continue
                if best is None or match.size[0] < best.size[0]:
                    best, first = match, case
                if best.size[0] < 1e-9:
                    return _conclude(history, first, solver, best, earlier)  # type: ignore[arg-type]
    if best is None or first is None or best.size[0] > 0.7:
        return None
    return _conclude(history, first, solver, best, earlier)


def _conclude(
    history: History, case: Inversion, solver: Node, match: Match, earlier: list[Inversion]
) -> Inversion | None:
    data, truth = case.data, match.truth
    case.mismatch, case.is_fit = match.size, truth is None
    case.rough = _is_one_trial(history, solver, match)
    case.indirect = match.operator is None and truth is not None
    if not case.same_numbers:
        _quieten_regressors(history, case, solver, match.operator)
    may_be_frozen = case.is_fit and not case.same_numbers and not data.noise
    if may_be_frozen and frozen_residual(data, match.residual):
        case.mismatch = (0.0, None)
    if not _recovers(case, solver, truth) or not _is_telling(case, match):
        return None
    small = [each for each in in_order(case.results)[:8] if each.numeric and each.size <= 60]
    estimates = [each for each in map(numbers, small) if each is not None]
    design = ancestors([solver], [data.node]) - history.after([data.node])
    unless_synthetic(case, earlier, estimates, design)
    if case.no_validation is not None:
        return case
    share_in_direct(case, solver, match)
    if truth is not None and truth not in data.signal and truth.name in RESHAPING:
        truth = next(iter(truth.parents), truth)
    if truth is not None and truth in data.signal:
        is_field = truth.size >= 8 and truth.kind not in ("draw", "pack")
        if is_field and (case.same_numbers or case.findings):
            case.share_grid(truth.size)
        steps = ancestors(each.estimate for each in case.comparisons) & case.results
        last = (each for each in latest(steps, 50) if solves(each) or _divides_spectra(each))
        find_field_leak(case, truth, next(last, solver))
    return case


def _divides_spectra(node: Node) -> bool:
    divisors = [each.size for each in node.inputs[1:]]
    return node.name == "truediv" and divisors == [node.size] and np.iscomplexobj(value_of(node))


def _is_one_trial(history: History, solver: Node, match: Match) -> bool:
    """The matrix may hang on further unknowns: it is a library's own, or changes in a loop."""
    node, loop = match.operator, loop_of(solver)
    if _is_an_update(history, solver, match.data.node):
        return True
    if node is None:
        return is_library_work(solver) and solver.name not in REGRESSIONS and match.truth is None
    if loop is None or not match.data.node.index < loop.start <= node.index:
        return False
    twins = [each for each in history.between(loop.start, loop.end) if place(each) == place(node)]
    return any(
        each.shape == node.shape and not same_content(each, node) for each in twins[:4]
    ) and any(each.name in SELECTING for each in history.after([solver]))


def _is_an_update(history: History, solver: Node, data: Node) -> bool:
    """A step of Newton's method or the like, whose "data" its own last result has made."""
    loop = loop_of(solver)
    if loop is None or data.index < loop.start:
        return False
    later = descendants([solver], history.between(solver.index, loop.end))
    return any(each.site is data.site for each in later)


def _quieten_regressors(
    history: History, case: Inversion, solver: Node, operator: Node | None
) -> None:
    """Regressors that are made from the data carry the data's noise, which is no discrepancy."""
    data = history.data(case.data.node, set())
    if not (data.noise and data.has_signal):
        return
    matrices = list(design_matrices(solver, data.node, data.noise))
    if operator is not None and operator.numeric:
        matrices.append(as_array(replay(operator, {}, data.noise)))
        case.rough |= not ancestors([operator]).isdisjoint(case.data.noise)
    for matrix in matrices:
        if matrix is not None and is_regression(matrix, data.node.size):
            size = case.size_of(unexplained(matrix, data.clean), data)
            if same_numbers(*size):
                case.data, case.mismatch = data, size


def _is_an_adjoint(case: Inversion, truth: Node | None) -> bool:
    """In normal equations, Aᵀ looks like an operator and the measurements like its truth."""
    if truth is None or case.data.noise or not any(map(is_transposed, case.data.node.parents)):
        return False
    return all(each.estimate.name in APPLYING for each in case.comparisons if each.truth is truth)


def _is_a_gram_matrix(given: Node, others: list[Node]) -> bool:
    def origins(node: Node) -> set[Node]:
        return ancestors([node], through=lambda each: is_transposed(each) or "conj" in each.name)

    return len(given.shape) == 2 and any(origins(each) & origins(given) for each in others)


def _recovers(case: Inversion, solver: Node, truth: Node | None) -> bool:
    """Whether the step is part of an inversion, and not just one more use of the operator."""
    near = {*latest(ancestors([solver]), 30), *in_order(case.results)[:4]} - case.data.signal
    if solver.kind == "summary" or solver.name in ("sub", *REGRESSIONS) or any(map(solves, near)):
        return True
    if any(map(_adds_a_draw, in_order(case.results)[1:4])):
        return False  # it makes data
    if any(each.truth.size > 1 or truth is None for each in case.comparisons):
        return True
    only_applies = solver.name.endswith("mul") and not case.data.noise
    return truth is not None and not only_applies and _restores(case, truth)


def _adds_a_draw(node: Node) -> bool:
    near = ancestors(node.parents, through=lambda each: each.name == "mul")
    return node.name == "add" and any(each.kind == "draw" for each in near)


def _is_telling(case: Inversion, match: Match) -> bool:
    """A near miss measures the discrepancy only if the value that was tried is the truth."""
    truth, data = match.truth, case.data
    if case.same_numbers or truth is None:
        return True
    if relative(numbers(truth), data.clean) < match.size[0]:
        return False
    claimed = any(each.truth is truth for each in case.comparisons)
    return claimed or (bool(data.noise) and _restores(case, truth))


def _restores(case: Inversion, truth: Node) -> bool:
    """Whether a result is more like the truth than the data are."""
    target = numbers(truth)
    before = resemblance(case.data.observed, target)
    results = in_order(each for each in case.results if each.numeric and each.size == truth.size)
    after = max(
        (resemblance(numbers(each), target) for each in results[:20] + results[-10:]), default=0.0
    )
    return after > max(before, 0.5) or (is_constant(target) and bool(results))
