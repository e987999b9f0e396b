"""How near a solver's model comes to the noise-free data: at the truth, or fitted to them."""

from __future__ import annotations

import math
from types import CodeType
from typing import Any

from crimecheck.tracing.criteria import EXACT
from crimecheck.tracing.query.fits import (
    Fit,
)
from crimecheck.tracing.query.history import FURTHEST_BACK, History, combines_points
from crimecheck.tracing.query.inversion import Inversion, size_of
from crimecheck.tracing.query.masks import masks_among
from crimecheck.tracing.query.models import FunctionModel, Model, slots
from crimecheck.tracing.query.noise import Data, data_at, slight_mean, without_last_noise
from crimecheck.tracing.query.refitting import REFIT_SECONDS, Refit, refit
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import FEW_PARAMETERS, norm, np, relative, scaled_error
from crimecheck.tracing.query.truths import moved_truths, shown_truths
from crimecheck.tracing.record.library_calls import SampledCall
from crimecheck.tracing.record.tape import (
    Node,
    ancestors,
    latest,
)

NEAR = 0.05  # of the data's spread: a model that comes this near has been found whole
_MOST_TRUTHS, _MOST_CALLS = 12, 4
# A field is taken for the truth if the solver's best trial is this near to it, and the model at it
# this near to the data.
_RECOVERED, _WORST_AT_A_SHOWN_TRUTH = 0.7, 0.2
_WORST_AT_A_CLAIMED_TRUTH = 0.7
_THE_SAME_ESTIMATE = 0.2  # a sampled trial is this near to the last one, in the same terms
_AS_NEAR = 0.9  # the result is a little nearer than the last trial that was sampled
_PLAINLY_BETTER, _A_LITTLE_WORSE = 0.9, 1.5  # factors on a misfit


def matches(found: Refit | None, data: Data) -> bool:
    return found is not None and size_of(found.residual, data).same_numbers


def generators_unknowns(history: History, fit: Fit, data: Data) -> list[Any]:
    """The unknowns as they were when the solver's function was called to make the data."""
    model = fit.model
    if not isinstance(model, FunctionModel):
        return []
    calls = generators_calls(history, model.sample.code, data)
    found = (model.unknowns_in(slots(call)) for call in calls)
    return [unknowns for unknowns in found if unknowns is not None][:_MOST_CALLS]


def generators_calls(history: History, code: CodeType, data: Data) -> list[SampledCall]:
    """The calls of a function that were made on the way to the data, the latest first."""
    line = latest(ancestors([data.node]), FURTHEST_BACK)
    holders = filter(None, (history.user_calls.get(node) or node.watch for node in line))
    return [call for holder in holders for call in holder.samples.get(code, [])]


def model_at_truth(history: History, fit: Fit, case: Inversion) -> Refit | None:
    """The model at each value that could be the truth, and the nearest of these to the data."""
    data, model = case.data, fit.model
    nodes = [met.truth for met in case.comparisons] + latest(
        ancestors(data.node.parents), FURTHEST_BACK
    )
    nodes = [node for node in nodes if node.numeric and node.size == fit.best.size][:_MOST_TRUTHS]
    truths = [*generators_unknowns(history, fit, data), *map(numbers, nodes)]
    if claimed := [node for node in _claimed_fields(fit, case) if node in data.signal]:
        # A later field may give the data through the solver's model, and is not this study's truth.
        nodes, truths = claimed, list(map(numbers, claimed))
    found = _nearest_truth(fit, data, truths)
    # On the trials that were sampled, a value inside the model may have beaten its result.
    if not matches(found, data) and isinstance(model, FunctionModel):
        before, model.source = model.source, model.own_result
        other = _nearest_truth(fit, data, truths) if model.source in model.rivals else None
        if matches(other, data):
            found = other
        else:
            model.source = before
    for node in nodes if matches(found, data) else ():
        if found and scaled_error(numbers(node), found.unknowns) < EXACT and case.truth is None:
            case.truth = node
    return found


def _claimed_fields(fit: Fit, case: Inversion) -> list[Node]:
    """Those that the unknowns themselves are compared with."""
    if not fit.can_match_any_data or fit.best.size <= FEW_PARAMETERS:
        return []
    met = (m for m in case.comparisons if m.truth.size == m.estimate.size == fit.best.size)
    return [m.truth for m in met if _holds_the_unknowns(m.estimate, fit.best)][:1]


def _holds_the_unknowns(estimate: Node, unknowns: Any) -> bool:
    """And is no function of them, as a speed is of the logarithm that was fitted."""
    error = relative(unknowns, numbers(estimate))

    def takes_each_point_alone(node: Node) -> bool:
        fields = [given for given in node.parents if given.size == estimate.size]
        return len(fields) == 1 and not combines_points(node)

    earlier = ancestors([estimate], through=takes_each_point_alone)
    is_nearest = all(relative(unknowns, numbers(node)) >= _AS_NEAR * error for node in earlier)
    return error < _THE_SAME_ESTIMATE and is_nearest


def model_at_shown_truth(
    history: History, fit: Fit, case: Inversion, design: set[Node]
) -> Refit | None:
    """The model at a field that the solver came near to, and that is plotted or on another grid."""
    nodes, worst = _claimed_fields(fit, case), _WORST_AT_A_CLAIMED_TRUTH
    if not nodes:
        nodes = [met.truth for met in case.comparisons] + shown_truths(history, case, design)
        nodes += moved_truths(history, case, design)
        nodes = [node for node in nodes if _is_estimated_by(fit.best, numbers(node), case)]
        worst = _WORST_AT_A_SHOWN_TRUTH
    found = _nearest_truth(fit, case.data, list(map(numbers, nodes)))
    if found is None or case.size_of(found.residual).relative > worst:
        return None
    case.truth = next(node for node in nodes if np.array_equal(numbers(node), found.unknowns))
    case.resembles_truth = True
    return found


def _is_estimated_by(unknowns: Any, truth: Any, case: Inversion) -> bool:
    """Not if a later result is nearer to it: the unknowns may be its logarithm."""
    error = scaled_error(unknowns, truth)
    later = (node for node in case.results if node.size == unknowns.size and not node.depth)
    errors = (scaled_error(numbers(node), truth) for node in latest(later, _MOST_TRUTHS))
    return error < _RECOVERED and not any(other < _AS_NEAR * error for other in errors)


def _nearest_truth(fit: Fit, data: Data, truths: list[Any]) -> Refit | None:
    best = None
    for truth in truths:
        predicted = None if truth is None else fit.model.predict(truth)
        if relative(predicted, data.clean) < math.inf:
            best = _better(best, Refit(truth, predicted - data.clean, True))
        if matches(best, data):
            break
    return best


def _better(best: Refit | None, other: Refit | None, margin: float = 1.0) -> Refit | None:
    if best is None or other is None:
        return best or other
    return other if norm(other.residual) < margin * norm(best.residual) else best


def refitted(
    history: History, fit: Fit, case: Inversion, design: set[Node], truth: Refit | None
) -> Refit | None:
    """The best fit to the noise-free data, under each reading of the model and of the noise."""
    model, starts = fit.model, [fit.best, *([truth.unknowns.real] if truth else [])]

    def attempt(data: Data) -> Refit | None:
        best = None
        for start in starts:
            if not matches(best, data):
                best = _better(best, refit(model, data.clean, start, REFIT_SECONDS))
        return best

    def misfit(found: Refit | None, data: Data) -> float:
        return size_of(found.residual, data).relative if found else math.inf

    found = attempt(case.data)
    # If the solver never came near, the nearest value may be only a part of its prediction.
    if isinstance(model, FunctionModel):
        for rival in model.rivals:
            if misfit(found, case.data) > NEAR:
                before, model.source = model.source, rival
                best = _better(found, attempt(case.data), margin=_PLAINLY_BETTER)
                model.source, found = before if best is found else rival, best
    for data in _other_readings_of_the_noise(history, case.data, design):
        if matches(found, case.data):
            break
        other = attempt(data)
        # A reading that finds noise where none was seen is preferred, even if a little worse.
        if misfit(other, data) < misfit(found, case.data) * (
            1 if case.data.noise else _A_LITTLE_WORSE
        ):
            case.data, found = data, other
    if not matches(found, case.data) and (mean := slight_mean(case.data)) is not None:
        centred = case.data._replace(clean=case.data.clean - mean)
        if matches(other := attempt(centred), centred):
            case.data, found = centred, other
    return found


def _other_readings_of_the_noise(history: History, first: Data, design: set[Node]) -> list[Data]:
    """It may be correlated, be in the solver's weights too, or follow a random design."""
    undesigned = data_at(history, first.node, set())
    readings = (
        data_at(history, first.node, design, every=True),
        undesigned,
        without_last_noise(history, first.node, undesigned.noise),
    )
    # Once noise is found, what the solver is given besides is its design.
    kept = (data for data in readings if not first.noise or design.isdisjoint(data.noise))
    distinct = {frozenset(data.noise): data for data in kept if data.has_signal}
    return [data for noise, data in distinct.items() if noise != set(first.noise)]


def is_exact_where_it_counts(fit: Fit, data: Data, found: Refit) -> bool:
    """Whether all of δ lies on points to which the solver gives no weight."""
    for kept in masks_among(fit.given, data.node.size, 2 * found.unknowns.size + 1):
        if matches(
            refit(_Masked(fit.model, kept, data.clean), data.clean, fit.best, REFIT_SECONDS), data
        ):
            return True
    return False


class _Masked(Model):
    """A model that meets the data by definition at some points."""

    def __init__(self, model: Model, kept: Any, data: Any) -> None:
        self.model, self.trials, self.kept, self.data = (
            model,
            model.trials,
            kept,
            data,
        )

    def predict(self, unknowns: Any) -> Any:
        predicted = self.model.predict(unknowns)
        return None if predicted is None else np.where(self.kept, predicted, self.data)
