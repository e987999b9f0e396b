"""Judging an iterative inversion: can the solver's own model give the noise-free data?"""

from __future__ import annotations

import math
from typing import Any

from crimecheck.tracing.query.fits import MOST_UNKNOWNS, Fit
from crimecheck.tracing.query.history import Data, History
from crimecheck.tracing.query.inversion import Inversion, latest, same_numbers
from crimecheck.tracing.query.models import FunctionModel, slots
from crimecheck.tracing.query.origins import (
    frozen_residual,
    same_grid_in,
    stored_source,
    unless_synthetic,
)
from crimecheck.tracing.query.refitting import Refit, refit
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import gap, norm, np, relative
from crimecheck.tracing.query.steering import steers
from crimecheck.tracing.query.steps import is_noisy, solves
from crimecheck.tracing.record.tape import Node, ancestors, enclosing, in_order
from crimecheck.tracing.rules.leaks import find_field_leak, find_leaks
from crimecheck.tracing.rules.sharing import share_in_fit

_SECONDS = 20.0


def recognise_fit(history: History, fit: Fit, earlier: list[Inversion]) -> Inversion | None:
    """None if this is no fit of few parameters, and no truth that could be tried matches."""
    span = fit.span
    users = [each for each in fit.inside if each.index >= span.start] + (
        [span.node] if span.node else []
    )
    results = (
        history.after([fit.data]) & history.after(users)
        if span.kind == "loop"
        else history.after(users[-1:])
    )
    others = [each for each in fit.given if each.size > 1 and fit.data not in ancestors([each])]
    design = ancestors(
        [each for each in others if each.numeric and not _is_a_copy(each, fit)],
        through=lambda each: each.size != 1,
    )
    data = history.data(fit.data, design)
    case = Inversion(span.site, tuple(each.site for each in enclosing(span)), data, results)
    case.is_fit = True
    case.comparisons = history.comparisons(results, data, span.end)
    few = (
        fit.best.size <= MOST_UNKNOWNS
        and fit.best.size < fit.data.size
        and getattr(fit.model, "real", True)
    )
    flexible = not few or fit.best.size * 2 > fit.data.size + 1
    if not data.has_signal:
        if flexible or fit.misfit > 1.5:
            return None
        case.notes.append(
            "The noise could not be taken off the data, so they were not compared with the model."
        )
        return case
    found = _at_truth(history, fit, case)
    if found is None or not same_numbers(*case.size_of(found.residual)):
        found = _own_result_at_truth(history, fit, case) or found
    if found is None or not same_numbers(*case.size_of(found.residual)):
        if flexible and (found is None or not _generator_samples(history, fit, data)):
            return None
        if not flexible:
            found = _best_refit(history, fit, case, design, found)
            data = case.data
    if (
        found is not None
        and not same_numbers(*case.size_of(found.residual))
        and _is_part_of_a_search(history, fit)
    ):
        return None
    if found is None or (
        case.size_of(found.residual)[0] > 0.9
        and not data.noise
        and (not case.comparisons or span.kind == "loop")
    ):
        return None
    case.measure(found.residual)
    if case.same_numbers and not data.noise and _is_a_coincidence(history, fit, case):
        return None
    noisy = [each for each in fit.given if each.size == fit.data.size and is_noisy(history, each)]
    if (
        not case.same_numbers
        and not data.noise
        and any(fit.data in ancestors([each]) for each in noisy)
    ):
        return None  # these are the points of observation, and not the data
    if not case.same_numbers and not _generator_samples(history, fit, data):
        case.mismatch = (case.size_of(found.residual)[0], None)  # the least that it can be
    _look_for_bias(history, fit, case, found)
    if not case.same_numbers and not data.noise and frozen_residual(data, found.residual):
        case.mismatch = (0.0, None)
        case.notes.append(
            "The data equal the fitted model to the last digit that they are given to."
        )
    case.rough = _has_hidden_unknowns(fit)
    by_model = bool(_generator_samples(history, fit, data))
    unless_synthetic(case, earlier, _estimates(fit, found), design, by_model)
    if case.no_validation is None:
        _describe(history, fit, case, found)
    return case


def _has_hidden_unknowns(fit: Fit) -> bool:
    """A library's method that is called on ever new objects, which may hold more unknowns."""
    model = fit.model
    if not isinstance(model, FunctionModel) or model.sample.code in fit.span.samples:
        return False
    return len({id(each.variables.get("self")) for each in model.samples}) > 2


def _is_a_coincidence(history: History, fit: Fit, case: Inversion) -> bool:
    """At a slope of 1 a model equals its own design, and the solver soon leaves that point."""
    if _generator_samples(history, fit, case.data):
        return False
    if fit.data.index >= fit.span.start and not any(
        each.truth in case.data.signal for each in case.comparisons
    ):
        return fit.data.size < 6 or stored_source(case.data) is None  # a term of the objective
    if case.comparisons:
        return False
    if any(map(solves, latest(ancestors([fit.data]), 4))):
        return True  # a choice among solutions
    last = [relative(fit.model.predict(each), case.data.clean) for each in fit.model.trials[-3:]]
    return min(last) > 0.05 or bool(np.isin(np.round(fit.best, 5), (0, 1)).all())


def _is_a_copy(node: Node, fit: Fit) -> bool:
    """An earlier stage of the data, which a closure or a container may hold as well."""
    data = fit.data
    if node.size < data.size or node not in ancestors([data]):
        return False
    return data.index >= fit.span.start or relative(numbers(node), numbers(data)) < 0.5


def _is_part_of_a_search(history: History, fit: Fit) -> bool:
    """An inner loop tries only some of the unknowns, so its failure to fit proves nothing."""
    outer = [
        each
        for each in enclosing(fit.span.outer)
        if each.kind == "loop" and each.start > fit.data.index
    ]
    return fit.span.kind == "loop" and any(steers(history, fit.data, each) for each in outer)


def _generator_samples(history: History, fit: Fit, data: Data) -> list[Any]:
    """The unknowns as they were when the solver's function was called to make the data."""
    model = fit.model
    if not isinstance(model, FunctionModel):
        return []
    code, found = model.sample.code, []
    for node in latest(ancestors([data.node]), 5000):
        holders = [each for each in (node.watch, history.user_calls.get(node)) if each]
        for sample in (one for each in holders for one in each.samples.get(code, ())):
            if (unknowns := model.unknowns_in(slots(sample))) is not None:
                found.append(unknowns)
    return found[:4]


def _at_truth(history: History, fit: Fit, case: Inversion) -> Refit | None:
    """The model at each value that could be the truth, and the nearest of these to the data."""
    size, data = fit.best.size, case.data
    nodes = [each.truth for each in case.comparisons] + latest(
        ancestors([data.node]) - {data.node}, 3000
    )
    fitting = [each for each in nodes if each.numeric and each.size == size][:12]
    truths = [*_generator_samples(history, fit, data), *map(numbers, fitting)]
    best = None
    for truth in truths:
        predicted = fit.model.predict(truth) if truth is not None else None
        if relative(predicted, data.clean) == math.inf:
            continue
        if best is None or norm(predicted - data.clean) < norm(best.residual):
            best = Refit(truth, predicted - data.clean, True)
        if same_numbers(*case.size_of(best.residual)):
            break
    return best


def _own_result_at_truth(history: History, fit: Fit, case: Inversion) -> Refit | None:
    """On the trials that were sampled, a value inside the model may have beaten its result."""
    model = fit.model
    if isinstance(model, FunctionModel) and (own := (model.sample.code, 0)) in model.rivals:
        before, model.source = model.source, own
        found = _at_truth(history, fit, case)
        if found is not None and same_numbers(*case.size_of(found.residual)):
            return found
        model.source = before
    return None


def _best_refit(
    history: History, fit: Fit, case: Inversion, design: set[Node], truth: Refit | None
) -> Refit | None:
    def attempt(data: Data) -> Refit | None:
        starts = [fit.best] + ([truth.unknowns.real] if truth else [])
        best = None
        for start in starts:
            found = refit(fit.model, data.clean, start, _SECONDS)
            if found and (best is None or norm(found.residual) < norm(best.residual)):
                best = found
            if best and same_numbers(*case.size_of(best.residual, data)):
                break
        return best

    found, model = attempt(case.data), fit.model
    # If the solver never came near, the nearest value may be only a part of its prediction.
    for rival in model.rivals if isinstance(model, FunctionModel) else ():
        assert isinstance(model, FunctionModel)
        if found is None or case.size_of(found.residual)[0] > 0.05:
            before, model.source = model.source, rival
            other = attempt(case.data)
            if other and (found is None or norm(other.residual) < 0.9 * norm(found.residual)):
                found = other
            else:
                model.source = before
    # The noise may be correlated, be in the solver's weights too, or follow a random design.
    loose = history.data(fit.data, set())
    tried = [case.data.noise]
    for data in (
        history.data(fit.data, design, every=True),
        loose,
        history.last_noise(fit.data, loose.noise),
    ):
        if found and same_numbers(*case.size_of(found.residual)):
            break
        if data.has_signal and data.noise not in tried:
            tried.append(data.noise)
            other = attempt(data)
            least = case.size_of(found.residual)[0] if found else math.inf
            if other and case.size_of(other.residual, data)[0] < least * (
                1 if case.data.noise else 1.5
            ):
                case.data, found = data, other
    return found


def _look_for_bias(history: History, fit: Fit, case: Inversion, found: Refit) -> None:
    """A discrepancy that the parameters absorb shows only against the truth that is claimed."""
    signal, pinned = case.data.signal, {}
    for each in case.comparisons:
        estimate, truth = numbers(each.estimate), numbers(each.truth)
        if estimate.size != truth.size or estimate.size > found.unknowns.size:
            continue
        if case.same_numbers and signal.isdisjoint(ancestors([each.truth])):
            continue  # a typed value may be rounded
        for ours, theirs in zip(estimate.real, truth.real):
            errors = np.abs(fit.best - ours)
            if errors.min() <= 5e-3 * abs(ours) and (errors <= 5 * errors.min()).sum() == 1:
                pinned[int(errors.argmin())] = theirs
    start = found.unknowns.real.astype(float)
    for position, value in pinned.items():
        start[position] = value
    if not pinned or gap(start, found.unknowns) < 1e-7 or start.size > MOST_UNKNOWNS:
        return
    at_truth = refit(fit.model, case.data.clean, start, _SECONDS, pinned)
    if at_truth is None or not at_truth.converged:
        return
    visible, whole = norm(found.residual), norm(at_truth.residual)
    if whole > visible and not (case.same_numbers and gap(start, found.unknowns) < 1e-4):
        case.measure(at_truth.residual)
        sigma = case.data.sigma
        case.absorbed = math.sqrt(whole**2 - visible**2) / sigma if sigma else None


def _estimates(fit: Fit, found: Refit) -> list[Any]:
    """The noise-free estimate, in the terms of each function that the solver called."""
    values = [found.unknowns]
    for calls in list(fit.span.all_samples.values())[:30]:
        if len(calls) > 1:
            values += FunctionModel(calls, numbers(fit.data)).trials[-1:]
    return [each for each in values if each.size <= max(MOST_UNKNOWNS, fit.best.size)]


def _describe(history: History, fit: Fit, case: Inversion, found: Refit) -> None:
    signal, count = case.data.signal, found.unknowns.size
    if not case.same_numbers and (not found.converged or case.size_of(found.residual)[0] > 0.9):
        case.mismatch = None
        case.notes.append(
            "The solver's model could not be fitted to the noise-free data, so the discrepancy "
            "is not known."
        )
    share_in_fit(history, case, fit)
    fields = [each for each in in_order(signal) if each.size == count >= 8]
    field = next((each for each in fields if relative(numbers(each), found.unknowns) < 1e-6), None)
    if field and (count * 2 > fit.data.size or count > MOST_UNKNOWNS):
        case.share_grid(count)
    elif case.shared and (cells := same_grid_in(case.shared, signal, fit.inside)):
        case.share_grid(cells)
    if field and fit.span.node and fit.span.kind == "library":
        find_field_leak(case, field, fit.span.node)
    else:
        find_leaks(history, case, fit, _estimates(fit, found))
