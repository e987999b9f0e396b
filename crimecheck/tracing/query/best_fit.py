"""How near a solver's model comes to the noise-free data: at the truth, or fitted to them."""

from __future__ import annotations

import math
import time
from typing import Any

from crimecheck.tracing.criteria import EXACT, SMALL, TELLING_DIGITS, significant_digits
from crimecheck.tracing.query.fits import (
    MOST_UNKNOWNS,
    Fit,
)
from crimecheck.tracing.query.history import History
from crimecheck.tracing.query.inversion import Inversion, size_of
from crimecheck.tracing.query.masks import masks_among
from crimecheck.tracing.query.models import FunctionModel, Model, slots
from crimecheck.tracing.query.noise import Data, data_at, noise_levels, without_last_noise
from crimecheck.tracing.query.refitting import Refit, refit
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import FEW_PARAMETERS, norm, np, relative, scaled_error
from crimecheck.tracing.query.truths import moved_truths, shown_truths
from crimecheck.tracing.record.tape import (
    Node,
    ancestors,
    latest,
)
from crimecheck.tracing.routines import GRIDS

_SECONDS = 6.0  # for one fit to the noise-free data
NEAR = 0.05  # of the data's spread: a model that comes this near has been found whole
_MOST_TRUTHS, _MOST_TYPED_STARTS = 12, 4
# An estimate is matched to the unknown that is within this share of it, and far the nearest.
_SAME_PARAMETER, _FAR_THE_NEAREST = 5e-3, 5.0
# A field is taken for the truth if the solver's best trial is this near to it, and the model at it
# this near to the data.
_RECOVERED, _WORST_AT_A_SHOWN_TRUTH = 0.7, 0.2
_BIASED = 0.15  # the largest share by which a fitted value is taken to be off a typed one
_LONG_STEPS = (3, -3, 100, -100)  # times a value, which take it out from under a clamp
_AS_NEAR = 0.9  # the result is a little nearer than the last trial that was sampled
_TYPED_TRUTH = 1e-4  # a truth that is typed again to four digits is no bias


def matches(found: Refit | None, data: Data) -> bool:
    return found is not None and size_of(found.residual, data).same_numbers


def generators_unknowns(history: History, fit: Fit, data: Data) -> list[Any]:
    """The unknowns as they were when the solver's function was called to make the data."""
    model = fit.model
    if not isinstance(model, FunctionModel):
        return []
    found = []
    for node in latest(ancestors([data.node]), 5000):
        holder = history.user_calls.get(node) or node.watch
        calls = holder.samples.get(model.sample.code, []) if holder else []
        found += [model.unknowns_in(slots(call)) for call in calls]
    return [unknowns for unknowns in found if unknowns is not None][:4]


def model_at_truth(history: History, fit: Fit, case: Inversion) -> Refit | None:
    """The model at each value that could be the truth, and the nearest of these to the data."""
    data, model = case.data, fit.model
    nodes = [met.truth for met in case.comparisons] + latest(ancestors(data.node.parents), 3000)
    nodes = [node for node in nodes if node.numeric and node.size == fit.best.size][:_MOST_TRUTHS]
    truths = [*generators_unknowns(history, fit, data), *map(numbers, nodes)]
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


def model_at_shown_truth(
    history: History, fit: Fit, case: Inversion, design: set[Node]
) -> Refit | None:
    """The model at a field that the solver came near to, and that is plotted or on another grid."""
    claimed = [met.truth for met in case.comparisons]
    nodes = [*claimed, *shown_truths(history, case, design), *moved_truths(history, case, design)]
    nodes = [node for node in nodes if _is_estimated_by(fit.best, numbers(node), case)]
    found = _nearest_truth(fit, case.data, list(map(numbers, nodes)))
    if found is None or case.size_of(found.residual).relative > _WORST_AT_A_SHOWN_TRUTH:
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
                best = _better(best, refit(model, data.clean, start, _SECONDS))
        return best

    def misfit(found: Refit | None, data: Data) -> float:
        return size_of(found.residual, data).relative if found else math.inf

    found = attempt(case.data)
    # If the solver never came near, the nearest value may be only a part of its prediction.
    if isinstance(model, FunctionModel):
        for rival in model.rivals:
            if misfit(found, case.data) > NEAR:
                before, model.source = model.source, rival
                best = _better(found, attempt(case.data), margin=0.9)
                model.source, found = before if best is found else rival, best
    for start in _typed_starts(model, case, found) if misfit(found, case.data) > NEAR else ():
        other = refit(model, case.data.clean, start, _SECONDS / _MOST_TYPED_STARTS)
        if matches(other, case.data):
            return other
    for data in _other_readings_of_the_noise(history, case.data, design):
        if matches(found, case.data):
            break
        other = attempt(data)
        # A reading that finds noise where none was seen is preferred, even if a little worse.
        if misfit(other, data) < misfit(found, case.data) * (1 if case.data.noise else 1.5):
            case.data, found = data, other
    return found


def _typed_starts(model: Model, case: Inversion, found: Refit | None) -> list[Any]:
    """A fit may be in a false minimum, which one of the data's own numbers would take it out of."""
    if found is None or found.unknowns.size > FEW_PARAMETERS:
        return []
    typed, places = (
        np.unique(np.real(_typed_in(case)))[:_MOST_TRUTHS],
        np.arange(found.unknowns.size),
    )
    best = []
    for base in (found.unknowns.real, model.trials[0].real):  # where it ended, and where it began
        starts = (
            np.where(places == place, value, base)
            for place in places
            for value in typed
            if abs(value - base[place]) > _BIASED * abs(value)
        )
        here = model.predict(base)
        deadline, scored = time.process_time() + _SECONDS / _MOST_TYPED_STARTS, []
        for start in starts:
            if time.process_time() > deadline:
                break
            there, short_way = model.predict(start), model.predict(base + SMALL * (start - base))
            was_stuck = np.array_equal(short_way, here) and not np.array_equal(there, here)
            scored.append((0.0 if was_stuck else relative(there, case.data.clean), start))
        best += sorted(scored, key=lambda pair: pair[0])[: _MOST_TYPED_STARTS // 2]
    return [start for _, start in best]


def _other_readings_of_the_noise(history: History, first: Data, design: set[Node]) -> list[Data]:
    """It may be correlated, be in the solver's weights too, or follow a random design."""
    undesigned = data_at(history, first.node, set())
    readings = (
        data_at(history, first.node, design, every=True),
        undesigned,
        without_last_noise(history, first.node, undesigned.noise),
    )
    distinct = {frozenset(data.noise): data for data in readings if data.has_signal}
    return [data for noise, data in distinct.items() if noise != set(first.noise)]


def is_exact_where_it_counts(fit: Fit, data: Data, found: Refit) -> bool:
    """Whether all of δ lies on points to which the solver gives no weight."""
    for kept in masks_among(fit.given, data.node.size, 2 * found.unknowns.size + 1):
        if matches(
            refit(_Masked(fit.model, kept, data.clean), data.clean, fit.best, _SECONDS), data
        ):
            return True
    return False


def is_held_back(model: Model, found: Refit) -> bool:
    """Whether an unknown ended where a clamp keeps it from acting, as a bound would."""
    at = found.unknowns.real
    here = model.predict(at)

    def acts(step: Any) -> bool:
        there = model.predict(at + step)
        return there is not None and not np.array_equal(there, here)

    for step in np.diag(np.where(at == 0, 1.0, np.abs(at))):
        is_free = acts(SMALL * step) and acts(-SMALL * step)
        if not is_free and any(acts(factor * step) for factor in _LONG_STEPS):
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


def look_for_bias(fit: Fit, case: Inversion, found: Refit) -> None:
    """A discrepancy that the parameters absorb shows only against the truth that is claimed."""
    pinned = _claimed_values(fit, case, found)
    start = found.unknowns.real.astype(float)
    for position, value in pinned.items():
        start[position] = value
    moved = scaled_error(start, found.unknowns)
    if (
        moved < EXACT / 10
        or start.size > MOST_UNKNOWNS
        or (case.same_numbers and moved < _TYPED_TRUTH)
    ):
        return
    at_truth = refit(fit.model, case.data.clean, start, _SECONDS, pinned) if pinned else None
    if at_truth is None or not at_truth.converged:
        return
    visible, whole, sigma = norm(found.residual), norm(at_truth.residual), case.data.sigma
    if whole > visible:
        case.measure(at_truth.residual)
        case.absorbed = math.sqrt(whole**2 - visible**2) / sigma if sigma else None


def may_be_absorbed(case: Inversion, found: Refit) -> bool:
    """Whether an exact fit is off one of the numbers that went into the data, and meets the rest.

    That is how a discrepancy looks that one parameter takes up whole; and so does a change of
    units.
    """
    typed = np.abs(_typed_in(case))
    fitted = np.abs(found.unknowns[found.unknowns != 0])
    if not typed.size or not 0 < fitted.size <= MOST_UNKNOWNS:
        return False
    errors = np.abs(typed / fitted[:, None] - 1)
    is_met = errors.min(axis=1) < _TYPED_TRUTH
    # A value that another parameter meets, or a plain one, is not what this one is off.
    is_free = (errors.min(axis=0) >= _TYPED_TRUTH) & (typed != 1)
    is_free &= [significant_digits(value) < TELLING_DIGITS for value in typed]
    is_near = (errors[:, is_free] < _BIASED).any(axis=1)
    return bool((~is_met).sum() == 1 and is_near[~is_met].all())


def _typed_in(case: Inversion) -> list[float]:
    """The single numbers that went into the signal, other than powers, counts and the grid."""
    signal = case.data.signal - noise_levels(case.data)
    signal -= ancestors(node for node in signal if node.name in GRIDS)
    steps = (node for node in signal if node.name != "pow" and node.name != "item")
    typed = [arg for node in steps for arg in node.args if type(arg) in (int, float)]
    for node in signal:
        if node.kind == "leaf" and node.size <= FEW_PARAMETERS:
            typed += [] if (values := numbers(node)) is None else list(values)
    return typed


def _claimed_values(fit: Fit, case: Inversion, found: Refit) -> dict[int, float]:
    """The true value that each unknown's estimate is compared with, by its position."""
    pinned = {}
    for _, estimate, truth in case.comparisons:
        may_be_rounded = case.same_numbers and case.data.signal.isdisjoint(ancestors([truth]))
        if not estimate.size == truth.size <= fit.best.size:
            continue
        for ours, theirs in zip(numbers(estimate).real, numbers(truth).real):
            errors = np.abs(fit.best - ours)
            is_alone = (errors <= _FAR_THE_NEAREST * errors.min()).sum() == 1
            if is_alone and errors.min() <= _SAME_PARAMETER * abs(ours):
                position = int(errors.argmin())
                if not may_be_rounded or _is_typed_again(case, theirs, found.unknowns[position]):
                    pinned[position] = theirs
    return pinned


def _is_typed_again(case: Inversion, claimed: float, fitted: float) -> bool:
    """Whether the claimed value went into the data, and the fitted one did not.

    A whole number proves nothing: it may be there as a power or a count.
    """
    sizes = np.abs(_typed_in(case))
    is_fitted_there = np.isclose(sizes, abs(fitted), rtol=_TYPED_TRUTH, atol=0).any()
    return bool(claimed % 1 and abs(claimed) in sizes and not is_fitted_there)
