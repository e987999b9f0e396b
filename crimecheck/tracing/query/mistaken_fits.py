"""Computations that read like a fit and are none, most often because their data are no data."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from crimecheck.tracing.query.best_fit import (
    NEAR,
)
from crimecheck.tracing.query.fits import (
    Fit,
)
from crimecheck.tracing.query.history import (
    SMALLEST_FIELD,
    History,
    combines_points,
    only_moves,
    sources_of,
)
from crimecheck.tracing.query.inversion import Inversion
from crimecheck.tracing.query.models import FunctionModel
from crimecheck.tracing.query.noise import data_at, is_noisy
from crimecheck.tracing.query.predictions import GOOD_MISFIT, NEARLY_AS_GOOD
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import (
    np,
    relative,
    scaled_error,
)
from crimecheck.tracing.query.steering import steers
from crimecheck.tracing.query.steps import solves
from crimecheck.tracing.query.tables import stored_source
from crimecheck.tracing.record.tape import (
    Node,
    ancestors,
    descendants,
    enclosing,
    latest,
    users_code_behind,
)

NO_BETTER_THAN_A_CONSTANT = 0.9  # a misfit, relative to the data's spread
_PERTURBATION = 0.15  # of the parameters: trials that stay this near a value search for nothing
_MOST_INPUTS = 12
_FEWEST_STORED = 6  # a shorter table is a list of settings
_JUST_BEFORE = 4  # steps
LAST_TRIALS = 3  # a sampler's very last may be a wild one
_DECIMALS = 5  # to which an optimiser reaches a whole number


def only_steps_on(fit: Fit) -> bool:
    """The supposed data are a first state, and each trial is the result of the one before."""
    trials = fit.model.trials
    starts_there = len(trials) > 1 and np.array_equal(trials[0], numbers(fit.data))
    return starts_there and np.array_equal(fit.model.predict(trials[0]), trials[1])


def is_no_fit(history: History, fit: Fit, case: Inversion, truth: Any, by_model: bool) -> bool:
    """Whether the agreement, or the lack of it, comes of taking the wrong thing for data."""
    if case.same_numbers and (relative(truth, case.data.clean) == 0 or _is_an_adjoint(fit, case)):
        return True  # the first: a state at rest, which a step leaves as it is
    is_a_term = not case.data.noise and fit.data.index >= fit.span.start
    if is_a_term and _has_a_noisy_signal(history, ancestors(fit.given) - ancestors([fit.data])):
        return True  # as the filter factors are, in a choice of the regulariser's weight
    if case.same_numbers and by_model and not (case.data.noise or case.comparisons):
        return fit.span.kind == "loop" and _only_varies_a_reference(fit, truth)
    if case.same_numbers:
        if case.data.noise or by_model:
            return False
        return _is_a_coincidence(fit, case) or _meets_projected_noise(history, fit, case)
    if _is_part_of_a_search(history, fit):
        return True
    if case.data.noise:
        return False
    is_far = case.size_of(case.delta).relative > NO_BETTER_THAN_A_CONSTANT
    if _has_a_noisy_signal(history, fit.given):
        return True
    return is_far and (not case.comparisons or fit.span.kind == "loop")


def _has_a_noisy_signal(history: History, given: Iterable[Node]) -> bool:
    """Beside it, numbers with no noise are its points of observation or its operator."""
    noisy = [node for node in given if node.size > 2 and is_noisy(history, node)]
    return any(data_at(history, node, set()).has_signal for node in latest(noisy, _MOST_INPUTS))


def _is_an_adjoint(fit: Fit, case: Inversion) -> bool:
    """In `back(y) - back(forward(u))`, `back` looks like a model, and the data y like its truth.

    But real unknowns are updated, and `forward(u)` is only handed on.
    """
    model = fit.model
    if fit.has_few_unknowns or not isinstance(model, FunctionModel):
        return False
    if any(met.truth is case.truth for met in case.comparisons):
        return False
    calls = [n for n in fit.inside if users_code_behind(n.function) is model.sample.code]
    arguments = [n for call in calls[:1] for n in call.inputs if n.size == fit.best.size]
    for argument in (node for node in arguments if node.index >= fit.span.start):
        steps = ancestors(calls[:1], ancestors([argument]))
        is_handed_on = steps.issuperset(n for n in fit.inside if argument in n.parents)
        made_by = ancestors([argument], through=lambda node: node.index >= fit.span.start)
        if is_handed_on and any(n.index >= fit.span.start and combines_points(n) for n in made_by):
            return True
    return False


def _only_varies_a_reference(fit: Fit, reference: Any) -> bool:
    """A study of convergence never nears the reference's step; one of tolerances stays by it."""
    if fit.best.size == 1 and scaled_error(fit.best, reference) > 1:
        return True
    steered = descendants([fit.data], fit.inside)
    is_fed_back = any(
        node.kind == "user" and node.size == fit.data.size for node in steered - {fit.data}
    )
    trials = np.array(fit.model.trials)
    is_centred = np.abs(np.median(trials, axis=0) - reference) <= trials.std(axis=0)
    is_narrow = scaled_error(reference + trials.std(axis=0), reference) < _PERTURBATION
    return bool(is_centred.all() and is_narrow and not is_fed_back)


def _is_a_coincidence(fit: Fit, case: Inversion) -> bool:
    """At a slope of 1 a model equals its own design, and the solver soon leaves that point."""
    has_truth = any(met.truth in case.data.signal for met in case.comparisons)
    is_made_inside = fit.data.index >= fit.span.start and not has_truth
    if is_made_inside and (fit.data.size < _FEWEST_STORED or stored_source(case.data) is None):
        return True  # a term of the objective
    if case.comparisons and not is_made_inside:
        return False
    if any(map(solves, latest(ancestors([fit.data]), _JUST_BEFORE))):
        return True  # a choice among solutions
    last = [
        relative(fit.model.predict(trial), case.data.clean)
        for trial in fit.model.trials[-LAST_TRIALS:]
    ]
    is_still_nearing = min(last) < min(NEARLY_AS_GOOD * fit.misfit, GOOD_MISFIT)
    has_left = min(last) > NEAR and not is_still_nearing
    return has_left or bool(np.isin(np.round(fit.best, _DECIMALS), (0, 1)).all())


def _meets_projected_noise(history: History, fit: Fit, case: Inversion) -> bool:
    """The supposed data are sums over noisy ones, such as the right side of normal equations.

    No model makes noise. What equals them was solved for, and would equal any others.
    """
    sums = filter(combines_points, sources_of(fit.data))
    summed = (node for step in sums for node in ancestors(step.inputs) if node.numeric)
    noisy = [node for node in summed if node.size >= SMALLEST_FIELD and is_noisy(history, node)]
    if case.truth in noisy:
        return False  # a rough truth, which is one of the unknowns
    design = ancestors(fit.given, [fit.data], through=only_moves)
    return any(
        data_at(history, node, set()).is_noisy_signal and node not in design
        for node in latest(noisy, _MOST_INPUTS)
    )


def _is_part_of_a_search(history: History, fit: Fit) -> bool:
    """An inner loop tries only some of the unknowns, so its failure to fit proves nothing."""
    outer = [s for s in enclosing(fit.span.outer) if s.kind == "loop" and s.start > fit.data.index]
    return fit.span.kind == "loop" and any(steers(history, fit.data, loop) for loop in outer)
