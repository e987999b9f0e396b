"""A discrepancy that the parameters absorb, which shows only against the true values."""

from __future__ import annotations

import contextlib
import math
from typing import Any

from crimecheck.tracing.criteria import EXACT, SMALL, TELLING_DIGITS, significant_digits
from crimecheck.tracing.query.best_fit import generators_calls
from crimecheck.tracing.query.fits import (
    MOST_UNKNOWNS,
    Fit,
)
from crimecheck.tracing.query.history import History
from crimecheck.tracing.query.inversion import Inversion
from crimecheck.tracing.query.models import UNCHANGED, FunctionModel, slots
from crimecheck.tracing.query.noise import Data, has_a_mean, noise_levels
from crimecheck.tracing.query.refitting import REFIT_SECONDS, Refit, refit
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import (
    FEW_PARAMETERS,
    flat,
    norm,
    np,
    relative,
    resemblance,
    scaled_error,
)
from crimecheck.tracing.record.library_calls import SampledCall
from crimecheck.tracing.record.tape import (
    ancestors,
)
from crimecheck.tracing.routines import GRIDS

# An estimate is matched to the unknown that is within this share of it, and far the nearest.
_SAME_PARAMETER, _FAR_THE_NEAREST = 5e-3, 5.0
_BIASED = 0.15  # the largest share by which a fitted value is taken to be off a typed one
_STILL_THE_MODEL = 2.0  # of the spread: a result that is further off is in other units
_TYPED_TRUTH = 1e-4  # a truth that is typed again to four digits is no bias
_UNMOVED = EXACT / 10  # relative, of the unknowns


def look_for_bias(fit: Fit, case: Inversion, found: Refit) -> None:
    """A discrepancy that the parameters absorb shows only against the truth that is claimed."""
    if fit.can_match_any_data and fit.best.size > FEW_PARAMETERS:
        return  # among a field's many values, some are near to any estimate by chance
    pinned = _claimed_values(fit, case, found)
    start = found.unknowns.real.astype(float)
    for position, value in pinned.items():
        start[position] = value
    moved = scaled_error(start, found.unknowns)
    if (
        moved < _UNMOVED
        or start.size > MOST_UNKNOWNS
        or (case.same_numbers and moved < _TYPED_TRUTH)
    ):
        return
    at_truth = refit(fit.model, case.data.clean, start, REFIT_SECONDS, pinned) if pinned else None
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
    typed = np.abs(typed_in(case))
    fitted = np.abs(found.unknowns[found.unknowns != 0])
    if not typed.size or not 0 < fitted.size <= MOST_UNKNOWNS:
        return False
    errors = np.abs(typed / fitted[:, None] - 1)
    is_met = errors.min(axis=1) < _TYPED_TRUTH
    # A value that another parameter meets, or a plain one, is not what this one is off.
    is_free = (errors.min(axis=0) >= _TYPED_TRUTH) & (typed != 1)
    is_free &= [significant_digits(value) < TELLING_DIGITS for value in typed]
    is_near = (errors[:, is_free] < _BIASED).any(axis=1)
    return bool((~is_met).sum() == 1 and is_near[~is_met].all()) and not has_a_mean(case.data)


def is_set_otherwise(history: History, fit: Fit, data: Data) -> bool:
    """Whether a function of both sides gives the solver other numbers for the true unknowns.

    It then has another setting, such as a dose or a clock's rate, which the unknowns make up for.
    """
    for code, calls in fit.span.samples.items():
        theirs = generators_calls(history, code, data) if len(calls) > 1 else []
        if len(theirs) != 1:  # several are the parts of a sum, which the solver may order otherwise
            continue
        made, again = (_result_of(theirs[0]) for _ in range(2))
        if not relative(again, made) < UNCHANGED:  # it draws the noise too
            continue
        model = FunctionModel(calls, made.size)
        model.source = model.own_result
        unknowns = model.unknowns_in(slots(theirs[0])) if model.trials else None
        is_like_the_data = resemblance(made, data.clean) > 1 - EXACT
        if unknowns is not None and is_like_the_data and unknowns.size < made.size:
            ours = model.predict(unknowns)
            if SMALL < relative(ours, made) < _STILL_THE_MODEL:
                return True
    return False


def _result_of(call: SampledCall) -> Any:
    with contextlib.suppress(Exception):
        return flat(call.call(call.variables))
    return None


def typed_in(case: Inversion) -> list[float]:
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
    sizes = np.abs(typed_in(case))
    is_fitted_there = np.isclose(sizes, abs(fitted), rtol=_TYPED_TRUTH, atol=0).any()
    return bool(claimed % 1 and abs(claimed) in sizes and not is_fitted_there)
