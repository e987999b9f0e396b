"""A δ that may be only the error of an approximation to the solver's own model.

A projection, a kernel that was cut short and a fitted emulator are tables of the model's own
output in another form. Each leaves a small δ with a mark of its own.
"""

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.layout import Layout
from crimecheck.core.types import Array
from crimecheck.detection.scenario.mismatch import Sides, local_geometry
from crimecheck.detection.scenario.patterns import is_mostly_zero
from crimecheck.detection.scenario.probes import Observations
from crimecheck.detection.scenario.truths import far_truth, moved, step_between
from crimecheck.detection.scenario.values import (
    SMALLEST_FIELD,
    as_numbers,
    held_by,
    is_fitted_object,
)
from crimecheck.tracing import criteria

_LARGEST_ERROR = 0.05  # `relative`; nobody would put up with a worse approximation
_FAINT_TAIL = 0.05  # of a kernel's peak
# From one truth to a near one, physics keeps its direction (a cosine) and its size (a factor).
_SAME_DIRECTION, _SAME_SIZE = 0.3, 4.0
_NUDGE = 1e-9  # of the truth
_ALL_ABSORBED = 0.995  # of δ's norm; the rest is the model's curvature
_SAME_CURVE = 0.9  # a correlation


def approximation_in(seen: Observations, sides: Sides) -> str:
    """What kind of approximation δ looks like; empty for none."""
    if seen.other is None or sides.yardstick.relative(sides.delta) > _LARGEST_ERROR:
        return ""
    try:
        if _is_projection(seen, sides):
            return "a projection of the model's data, as on a few polynomials or modes"
        if _rounds_the_truth(sides):
            return "the model at a truth that was rounded, or looked up on a grid"
        if _has_lost_tails(sides):
            return "the model's kernel with its faint tails dropped"
        if _holds_fitted_numbers(seen, sides) and _is_unsteady(seen, sides):
            return "an emulator that was fitted to the model's output"
    except CrimecheckError:  # outside the generator's domain, which shows nothing
        pass
    return ""


def _cosine(first: Array, second: Array) -> float:
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) or 1.0))


def _is_projection(seen: Observations, sides: Sides) -> bool:
    """What a projection drops is at right angles to all that it keeps, at any truth."""
    assert seen.other is not None
    made = sides.yardstick.flat, sides.yardstick.layout.flatten(seen.other.clean)
    at_right_angles = all(abs(_cosine(sides.delta, data)) < criteria.EXACT for data in made)
    # An alternating or odd δ is so too, by symmetry. But it is no part of the model's data.
    share_dropped = -sides.delta @ sides.signal / (sides.delta @ sides.delta)
    return at_right_angles and bool(share_dropped > 0.5) and not is_mostly_zero(sides.delta)


def _rounds_the_truth(sides: Sides) -> bool:
    """Whether the generator ignores a small change of the truth, and δ is such a change."""
    scenario = sides.scenario
    if scenario.is_stored or (scenario.truth_varies and scenario.estimand is not None):
        return False  # the truth is an index
    if not np.array_equal(sides.at(moved(sides.case.truth, _NUDGE))[0], sides.yardstick.flat):
        return False
    geometry = local_geometry(sides)
    return geometry is not None and geometry.absorbed > _ALL_ABSORBED


def _has_lost_tails(sides: Sides) -> bool:
    """Whether the response to one cell is the model's, but for zeros where that is faint."""
    truth = sides.case.truth
    if len(truth) > 1 or Layout.of(truth) != Layout.of(sides.case.target):
        return False
    ((name, field),) = truth.items()
    if np.size(field) < SMALLEST_FIELD or sides.scenario.is_stored:
        return False
    impulse = np.zeros(np.shape(field))
    impulse[tuple(np.floor_divide(impulse.shape, 2))] = np.abs(field).max()
    made, signal = sides.at({name: impulse})
    peak = np.abs(signal).max()
    dropped = np.abs(made) < criteria.DOUBLE_ROUNDING * peak
    tail = np.abs(signal[dropped]).max(initial=0.0) / peak
    # What is kept may have been scaled to sum to one again.
    keeps_the_rest = _cosine(made, np.where(dropped, 0.0, signal)) > 1 - criteria.DOUBLE_ROUNDING
    return bool(keeps_the_rest and criteria.EXACT < tail < _FAINT_TAIL)


def _holds_fitted_numbers(seen: Observations, sides: Sides) -> bool:
    """A regressor, or a table of coefficients for each point, that the model does not have."""
    if Layout.of(sides.case.truth).size >= SMALLEST_FIELD or sides.scenario.is_stored:
        return False
    models = {id(held.value) for held in held_by(seen.belief)}
    first, last = ({id(h.value): h.value for h in held_by([t])} for t in seen.nature[:2])
    for key in first.keys() & last.keys() - models:
        array = as_numbers(first[key])
        is_table = array is not None and array.ndim == 2 and sides.delta.size in array.shape
        if is_table or is_fitted_object(first[key]):
            return True
    return False


def _is_unsteady(seen: Observations, sides: Sides) -> bool:
    """An emulator's error swings between its training points, and soars beyond them."""
    assert seen.other is not None
    truth = sides.case.truth
    near = [seen.other.truth, moved(truth, -step_between(truth, seen.other.truth), turn=1)]
    far = far_truth(seen)
    for other in [*near, *([far.truth] if far else [])]:
        made, signal = sides.at(other)
        delta = made - signal
        growth = np.linalg.norm(delta) / (criteria.spread(signal) or 1.0)
        growth /= np.linalg.norm(sides.delta) / (criteria.spread(sides.signal) or 1.0)
        # Where the data themselves are another curve, δ may rightly point another way.
        is_alike = _cosine(signal - signal.mean(), sides.signal - sides.signal.mean()) > _SAME_CURVE
        has_turned = is_alike and _cosine(delta, sides.delta) < _SAME_DIRECTION
        if has_turned or not 1 / _SAME_SIZE < growth < _SAME_SIZE:
            return True
    return False
