"""An optimiser, a sampler, a grid search or a loop: can its own model give the noise-free data?

    y = decay(t, 2.0, 1.3) + noise
    p, _ = curve_fit(decay, t, y, p0=[1, 1])

The model is tried at each value that could be the truth. Failing that, and if its unknowns are few,
it is fitted to the noise-free data, and what is left is the least that δ can be, once a search has
found no better minimum. It can clear.
"""

from __future__ import annotations

from types import CodeType
from typing import Any

from crimecheck.tracing.criteria import EXACT
from crimecheck.tracing.query.best_fit import (
    generators_unknowns,
    matches,
    model_at_shown_truth,
    model_at_truth,
    refitted,
)
from crimecheck.tracing.query.bias import look_for_bias
from crimecheck.tracing.query.fits import (
    MOST_UNKNOWNS,
    Fit,
    function_fits,
    projected_fit,
)
from crimecheck.tracing.query.fitted_data import data_candidates
from crimecheck.tracing.query.history import SMALLEST_FIELD, History
from crimecheck.tracing.query.inversion import Inversion, identity
from crimecheck.tracing.query.minima import least_misfit
from crimecheck.tracing.query.mistaken_fits import (
    NO_BETTER_THAN_A_CONSTANT,
    is_no_fit,
    only_steps_on,
)
from crimecheck.tracing.query.models import FunctionModel, TapeModel
from crimecheck.tracing.query.noise import data_at, is_noisy
from crimecheck.tracing.query.opaque_calls import loads
from crimecheck.tracing.query.operators import is_operator
from crimecheck.tracing.query.origins import mark_if_not_synthetic
from crimecheck.tracing.query.partial_models import (
    FITTED,
    has_hidden_unknowns,
    is_partly_measured,
    is_the_objective,
)
from crimecheck.tracing.query.predictions import GOOD_MISFIT, NEARLY_AS_GOOD
from crimecheck.tracing.query.refitting import Refit
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import (
    relative,
)
from crimecheck.tracing.query.steering import given_to
from crimecheck.tracing.query.tables import is_only_rounding, stored_source
from crimecheck.tracing.query.typed_fits import typed_fit
from crimecheck.tracing.record.tape import (
    Node,
    Span,
    ancestors,
    in_order,
)
from crimecheck.tracing.rules.agreements import spare_for
from crimecheck.tracing.rules.casebook import Casebook
from crimecheck.tracing.rules.fit_doubts import doubt_of_a_crime, doubt_of_a_pass
from crimecheck.tracing.rules.leaks import find_field_leak, find_leaks
from crimecheck.tracing.rules.linear import recognise_as_linear
from crimecheck.tracing.rules.sharing import cells_on_both_sides, share_in_fit

# Misfits are relative to the data's spread, so that a constant scores 1.
MAX_MISFIT_OF_A_FIT = 1.5  # anything past this was not fitting them
_MOST_DATA_SETS = 3  # of a joint fit, beside the first
_STILL_THE_DATA = 0.5  # a misfit
_MOST_FUNCTIONS = 30


def recognise_search(book: Casebook, span: Span) -> Inversion | None:
    """Try each reading of a call or a loop as a fit, the likeliest first."""
    history = book.history
    inside, given = given_to(history, span)
    candidates = data_candidates(history, span, inside, given)
    fits = function_fits(history, span, candidates, inside, given)
    if span.kind == "loop" and (not fits or fits[0].misfit > NO_BETTER_THAN_A_CONSTANT):
        fits[:0] = filter(None, [typed_fit(span, candidates, inside, given)])
    if span.kind == "library":
        fits[:0] = filter(None, [projected_fit(span, candidates, inside, given)])
    for position, fit in enumerate(fits):
        if case := recognise_fit(book, fit):
            if not case.same_numbers:
                return _better_reading(book, case, fit, fits[position + 1 :])
            if other := _honest_data_set(book, case, fit, candidates):
                spare_for(case, other)
            return case
    return None


def _honest_data_set(
    book: Casebook, case: Inversion, fit: Fit, candidates: list[Node]
) -> Inversion | None:
    """Another of a joint fit's data sets, which has a real discrepancy."""
    history, noise = book.history, set(case.data.noise)
    related = ancestors([fit.data]) | history.after([fit.data])
    others = [node for node in candidates if node not in related and is_noisy(history, node)]
    for node in others[:_MOST_DATA_SETS] if noise else ():
        data = data_at(history, node, ancestors([fit.data]) - noise)
        if data.is_noisy_signal and noise.isdisjoint(data.noise):
            for rival in function_fits(history, fit.span, [node], fit.inside, fit.given)[:1]:
                other = recognise_fit(book, rival) if rival.misfit < GOOD_MISFIT else None
                if other and other.clears:
                    return other
    return None


def _better_reading(book: Casebook, case: Inversion, fit: Fit, others: list[Fit]) -> Inversion:
    """Before a discrepancy is believed, see whether another reading has none."""
    for rival in others:  # what came nearest to the data may be a term of the Jacobian
        is_unfitted = case.agreement is None and isinstance(fit.model, TapeModel)
        if rival.data is fit.data and (is_unfitted or rival.misfit < NEARLY_AS_GOOD * fit.misfit):
            other = recognise_fit(book, rival)
            if other and (other.same_numbers or is_unfitted):
                return other
    if case.no_validation is None and any(map(is_operator, fit.given)):
        other = recognise_as_linear(book, fit.span)  # its matrix may be the better witness
        if other and (other.same_numbers or case.agreement is None):
            return other
    return case


def recognise_fit(book: Casebook, fit: Fit) -> Inversion | None:
    """Take off the noise, try the truth, fit again, and conclude."""
    if only_steps_on(fit):
        return None
    history, design = book.history, _design_of(fit)
    case = _without_noise(history, fit, design)
    if not case.data.has_signal:
        if fit.can_match_any_data or fit.misfit > MAX_MISFIT_OF_A_FIT:
            return None
        case.withhold("The noise could not be taken off the data, so δ was not measured.")
        return case
    fit.model.target = case.data.clean
    by_model = bool(generators_unknowns(history, fit, case.data))
    found, false_minimum = model_at_truth(history, fit, case), ""
    is_refitted = not (matches(found, case.data) or fit.can_match_any_data)
    if is_refitted:
        found = refitted(history, fit, case, design, found)
        if found and not (by_model or matches(found, case.data) or _looks_measured(case)):
            found, false_minimum = least_misfit(fit, case, found)
    elif not (by_model or matches(found, case.data)):
        found = model_at_shown_truth(history, fit, case, design) if _is_whole(fit, case) else None
    if found is None:
        return None
    case.measure(found.residual)
    if is_no_fit(history, fit, case, found.unknowns, by_model):
        return None
    _conclude(history, fit, case, found, by_model, is_refitted)
    is_librarys = (
        isinstance(fit.model, FunctionModel) and fit.model.sample.code not in fit.span.samples
    )
    if is_librarys and case.partly_measured and case.data.noise and not case.same_numbers:
        return None  # one of its helpers was found, and a later rule may read the call whole
    estimates = _estimates(fit, found)
    mark_if_not_synthetic(case, book.cases, estimates, design, by_model)
    if case.no_validation is None:
        _describe(history, fit, case, found, estimates)
    if case.clears and (doubt := doubt_of_a_pass(book, fit, case, found) or false_minimum):
        case.withhold(doubt)
    if case.convicts and (doubt := doubt_of_a_crime(history, fit, case, found, is_refitted)):
        case.is_ambiguous = True
        case.withhold(doubt)
    return case


def _is_whole(fit: Fit, case: Inversion) -> bool:
    """Whether a model of many unknowns is all of the solver's, and was fitted to these data."""
    if isinstance(fit.model, FunctionModel) and has_hidden_unknowns(fit, fit.model):
        return False
    return bool(case.data.noise) and fit.misfit < FITTED


def _looks_measured(case: Inversion) -> bool:
    """Then no minimum would match the data, and a search for one is only a waste of time."""
    data = case.data
    if data.noise or case.comparisons:
        return False
    return stored_source(data) is not None or any(map(loads, data.signal))


def _design_of(fit: Fit) -> set[Node]:
    """The arrays that the solver is given beside the data, and what they came from."""
    arrays = [node for node in fit.given if node.numeric and node.size > 1]
    others = [n for n in arrays if fit.data not in ancestors([n]) and not _is_a_copy(n, fit)]
    return ancestors(others, through=lambda node: node.size != 1)


def _is_a_copy(node: Node, fit: Fit) -> bool:
    """An earlier stage of the data, which a closure or a container may hold as well."""
    data = fit.data
    if node.size < data.size or node not in ancestors([data]):
        return False
    return data.index >= fit.span.start or relative(numbers(node), numbers(data)) < _STILL_THE_DATA


def _without_noise(history: History, fit: Fit, design: set[Node]) -> Inversion:
    """The fit as a case, with the noise taken off its data."""
    span = fit.span
    steps = [*fit.inside, *filter(None, [span.node])]
    if span.kind == "loop":
        results = history.after([fit.data]) & history.after(steps)
    else:
        results = history.after(steps[-1:])
    case = Inversion.in_span(history, span, data_at(history, fit.data, design), results)
    case.is_fit, case.solver_steps = True, fit.inside
    # The objective's own use of the data makes a far cheaper control run than the whole solver.
    case.witnesses = in_order(set(fit.inside).intersection(history.children(fit.data)))
    return case


def _conclude(
    history: History, fit: Fit, case: Inversion, found: Refit, by_model: bool, is_refitted: bool
) -> None:
    """Settle the size of δ, and whether it is that of the solver's whole model."""
    size = case.size_of(found.residual)
    if not (size.same_numbers or by_model):
        case.agreement = size._replace(distance=None)  # a fit gives only the least that δ can be
    look_for_bias(fit, case, found)
    if is_refitted and case.delta is found.residual and not size.same_numbers:
        case.notes.append("The figure is the least that δ can be: what the best fit leaves.")
    if not (case.same_numbers or case.data.noise) and is_only_rounding(case.data, found.residual):
        case.agreement = size._replace(artefact="the rounding of the data's last digit")
    case.partly_measured = is_partly_measured(history, fit, case)
    case.is_the_objective = not case.same_numbers and is_the_objective(fit)


def _estimates(fit: Fit, found: Refit) -> list[Any]:
    """The noise-free estimate, in the terms of each function that the solver called."""
    values = [found.unknowns]
    for calls in list(fit.span.all_samples.values())[:_MOST_FUNCTIONS]:
        if len(calls) > 1:
            values += FunctionModel(calls, fit.data.size).trials[-1:]
    return [value for value in values if value.size <= max(MOST_UNKNOWNS, fit.best.size)]


def _describe(
    history: History, fit: Fit, case: Inversion, found: Refit, estimates: list[Any]
) -> None:
    """What the two sides share, and whether the truth leaked."""
    signal, count = case.data.signal, found.unknowns.size
    if isinstance(fit.model, FunctionModel) and isinstance(fit.model.source.origin, CodeType):
        case.model = identity(fit.model.source.origin)
    case.unknowns = found.unknowns if fit.has_few_unknowns else None
    is_far = case.size_of(found.residual).relative > NO_BETTER_THAN_A_CONSTANT
    if not case.same_numbers and (is_far or not found.converged):
        case.withhold("The solver's model could not be fitted to the noise-free data.")
    share_in_fit(history, case, fit)
    fields = [node for node in in_order(signal) if node.size == count >= SMALLEST_FIELD]
    field = next((n for n in fields if relative(numbers(n), found.unknowns) < EXACT), None)
    if field and fit.can_match_any_data:
        case.share_grid(count)
    elif cells := cells_on_both_sides(case.shared, signal, fit.inside):
        case.share_grid(cells)
    if case.agreement is None or (case.partly_measured and not case.same_numbers):
        return  # what was taken for the unknowns may be something else
    if field and fit.span.node and fit.span.kind == "library":
        find_field_leak(case, field, fit.span.node)
    else:
        find_leaks(history, case, fit, estimates)
