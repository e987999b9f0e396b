"""The part of the common check that a pass must survive: its δ is no noise and no tolerance."""

from __future__ import annotations

import contextlib
import copy
from typing import Any

from crimecheck.tracing.criteria import EXACT, LARGEST_ROUNDING, RESOLVED
from crimecheck.tracing.query.bias import typed_in
from crimecheck.tracing.query.history import (
    SMALLEST_FIELD,
    History,
    combines_points,
    pieces_of,
    values_behind,
)
from crimecheck.tracing.query.inversion import Inversion, Measured
from crimecheck.tracing.query.later_stages import has_a_later_stage
from crimecheck.tracing.query.masks import LEFT_OUT, lies_in_the_gaps
from crimecheck.tracing.query.matching import rows_of_data
from crimecheck.tracing.query.measurements import may_hold_readings
from crimecheck.tracing.query.meetings import COMMONPLACE, bystanders
from crimecheck.tracing.query.noise import noise_levels, slight_mean, without
from crimecheck.tracing.query.origins import is_poorly_measured
from crimecheck.tracing.query.outcomes import (
    ignores_what_was_fitted,
    projects_out_the_discrepancy,
)
from crimecheck.tracing.query.replay import (
    SECONDS_OF_A_CONTROL,
    call_again,
    in_the_form_of,
    numbers,
    replayed_numbers,
)
from crimecheck.tracing.query.similarity import (
    is_constant,
    is_grid,
    is_smooth,
    looks_like_noise,
    looks_like_outliers,
    norm,
    np,
    resemblance,
    root_mean_square,
    roughness,
    varies,
)
from crimecheck.tracing.record.tape import MISSING, Node, ancestors, latest, loop_of
from crimecheck.tracing.record.time_limits import time_limit
from crimecheck.tracing.routines import CUTTING, ROUNDING
from crimecheck.tracing.rules.doubts import Doubt, withhold_on_a_doubt
from crimecheck.tracing.rules.preparation import CONVERSIONS, FILTERING, MOST_OF
from crimecheck.tracing.typed_constants import may_explain

_RIGHT_ANGLE = 1e-9  # a cosine
_MOST_SPOILED = 0.15  # of the points
_ONLY_A_TREND = 0.6  # of the signal's spread, that a fit leaves
_SAME_CONSTANT = 0.02  # relative
_SMOOTHER = 0.3  # of δ: data with less noise than this in them do not owe δ to noise
_QUANTISING = CUTTING | {"floordiv", "mod", "digitize"}
_COUNTING = frozenset({"histogram", "histogram2d", "hist"})
_FEWEST_UNCLAIMED = 6  # points: a slope through fewer is near to some typed number by chance
# The default relative tolerances of SciPy's integrators, whose errors add up to some times that.
_TOLERANCES, _ERROR_GROWTH, _TIGHT = {"solve_ivp": 1e-3, "odeint": 1.5e-8}, 20.0, 1e-11


def check_the_discrepancy(history: History, case: Inversion) -> None:
    """A pass needs a δ that is systematic, and is that of the solver's whole model."""
    if withhold_on_a_doubt(history, case, _DOUBTS):
        return
    if isinstance(case.agreement, Measured) and _is_the_noises_mean(case):
        case.agreement = case.agreement._replace(artefact="the mean of the noise")
    elif not withhold_on_a_doubt(history, case, _DOUBTS_PAST_THE_MEAN):
        _allow_for_integrators(history, case)


def _is_only_a_part(history: History, case: Inversion) -> bool:
    return case.partly_measured or is_poorly_measured(history, case)


def _has_an_unseen_part(_: History, case: Inversion) -> bool:
    return any(_is_of_unseen_origin(node, case) for node in case.data.signal)


def _is_only_a_first_stage(history: History, case: Inversion) -> bool:
    return has_a_later_stage(history, case) or (case.is_fit and ignores_what_was_fitted(case))


def _is_only_a_trend(history: History, case: Inversion) -> bool:
    """The fit leaves much of the signal, and neither that nor any true value is looked at."""
    size = case.agreement
    is_a_regression = case.is_fit and case.unknowns is None
    if not is_a_regression or case.comparisons or case.shared or not isinstance(size, Measured):
        return False
    shown = map(numbers, bystanders(history, case.results))
    return size.relative > _ONLY_A_TREND and not any(
        resemblance(curve, case.data.clean) > 1 - EXACT for curve in shown
    )


def _may_be_left_over_noise(history: History, case: Inversion) -> bool:
    return any(may(history, case) for may in (_may_be_a_draw, _is_masked_noise, _may_be_scatter))


def _may_be_a_typed_constant(_: History, case: Inversion) -> bool:
    if not isinstance(case.agreement, Measured) or case.agreement.relative > LARGEST_ROUNDING:
        return False
    side = case.solvers_side.union(case.solver_steps)
    theirs = _typed_among(side)
    held = [numbers(node) for node in side if node.size == 1 and numbers(node) is not None]
    held = np.abs(np.concatenate([list(theirs), *held]))
    # A true value may look like a constant by chance, as 1.73 does.
    typed = _typed_among(case.data.signal - noise_levels(case.data))
    ours = {value for value in typed if np.isclose(held, value, _SAME_CONSTANT, 0).any()}
    return may_explain(case.agreement.relative, ours, theirs)


def _typed_among(nodes: set[Node]) -> set[float]:
    """The sizes of the real numbers that stand in these steps, or came to them from outside."""
    values = [arg for node in nodes for arg in node.args]
    values += [node.value for node in nodes if node.kind == "leaf"]
    return {abs(value) for value in values if type(value) is float and 0 < abs(value) < np.inf}


def _has_no_pattern(history: History, case: Inversion) -> bool:
    if case.delta is None:
        return False
    is_like_noise = _is_like_noise(case.delta, case.data.clean)
    return _is_spoiled_by_hand(case) or (is_like_noise and _may_hide_noise(history, case))


def _meets_only_an_expectation(_: History, case: Inversion) -> bool:
    """A truth is a field; or went into the data, if only as a number that was typed again."""
    if case.data.noise or not case.is_fit:
        return False
    if not case.comparisons or case.resembles_truth:
        return not case.comparisons and case.data.node.size < _FEWEST_UNCLAIMED
    signal = {node for node in case.data.signal if node.numeric}
    typed = set(map(_digits, typed_in(case))).difference(map(_digits, COMMONPLACE))
    for truth in (met.truth for met in case.comparisons):
        is_typed_again = not typed.isdisjoint(map(_digits, numbers(truth)))
        if truth.size >= SMALLEST_FIELD or is_typed_again or ancestors([truth]) & signal:
            return False
    return True


def _digits(value: complex) -> str:
    """The same in metres and in millimetres."""
    return f"{abs(value):.6e}".partition("e")[0]


def _is_of_unseen_origin(node: Node, case: Inversion) -> bool:
    """An array that came out of something untraced, and is neither the truth nor a grid."""
    if node.kind != "leaf" or node.size < max(SMALLEST_FIELD, case.data.node.size / 2):
        return False
    is_the_truth = case.truth is not None and node in ancestors([case.truth])
    return not (is_the_truth or case.data.noise or is_grid(numbers(node), node.shape))


def _may_be_a_draw(history: History, case: Inversion) -> bool:
    """Integers that were drawn one by one, which the tape cannot follow; or a random offset."""
    data, signal = case.data, case.data.signal
    loops = {node.span for node in signal if node.span is not None and node.span.kind == "loop"}
    unseen = [draw for draw in history.draws if draw.span in loops and draw.value is MISSING]
    if len([draw for draw in unseen if draw.kind == "draw"]) * 2 >= data.node.size:
        return True
    truths = ancestors(met.truth for met in case.comparisons)
    singles = [draw for draw in history.draws if draw.size == 1 and draw in signal - truths]
    offsets = [
        d for d in singles if any(n.name == "add" and n.size > 1 for n in history.children(d))
    ]
    quiet = without(history, data.node, data.noise + offsets).clean if offsets else None
    if quiet is None or case.delta is None or quiet.size != case.delta.size:
        return False
    return norm(data.clean - quiet) > norm(case.delta)


def _is_masked_noise(history: History, case: Inversion) -> bool:
    """In `fit(t[y > 0], y[y > 0])` the noise reaches the solver's points, and so was left on."""
    data = case.data
    values = values_behind(data.node)
    picks = (node for node in values if node.name == "item" and node.size == data.node.size)
    masks = ancestors(key for pick in picks for key in pick.parents[1:])
    draws = [n for n in history.draws if n in masks and n in values and n not in data.noise]
    given = {p for step in case.first_results for p in step.parents} - history.after([data.node])
    return bool(draws) and bool(set(draws).difference(*map(values_behind, given)))


def _may_be_scatter(history: History, case: Inversion) -> bool:
    """The data are a statistic of many draws, and change by as much as δ if those are shuffled."""
    data, truths = case.data, ancestors(met.truth for met in case.comparisons)
    own = data.signal - truths
    draws = [n for n in history.draws if n in own and n.size > data.node.size]
    draws = [n for n in draws if n.kind == "draw" and n not in data.noise]
    if not (case.is_fit and draws) or case.delta is None:
        return False
    shuffle = np.random.default_rng(0).permutation
    changes = {draw: in_the_form_of(draw, shuffle(numbers(draw))) for draw in draws}
    design = [node for node in case.solvers_side if node.numeric and node.size >= data.node.size]
    for node in latest(design, 1):  # random points are in the solver's model too
        if not np.array_equal(replayed_numbers(node, changes), numbers(node)):
            return False
    other = replayed_numbers(data.node, changes, data.noise)
    is_alike = other is not None and other.size == data.clean.size
    return is_alike and norm(case.delta) < RESOLVED * norm(other - data.clean)


def _is_spoiled_by_hand(case: Inversion) -> bool:
    """δ is largest at a datum that a statement changed alone, or shifted with a few others.

    As in `y[4] *= 2`, or `y[late] -= 8`. Or draws chose it, or were put in its place.
    """
    data, worst = case.data, np.abs(case.delta).argmax()
    last = ancestors([data.node], data.noise, through=lambda node: not combines_points(node))
    stores = (node for node in last if node.name == "store" and node.size == case.delta.size)
    for store in (node for node in stores if loop_of(node) is None and node.inputs):
        before, after = numbers(store.inputs[0]), numbers(store)
        if varies(before) and before.size == after.size == data.node.size:
            changed = np.flatnonzero(before != after)
            is_few = changed.size <= max(1, _MOST_SPOILED * before.size)
            is_shifted = is_few and changed.size and is_constant((after - before)[changed])
            is_drawn = any(n.kind == "draw" for n in pieces_of(store.inputs[1:]))
            if worst in changed and (is_shifted or is_drawn):
                return True
    return False


def _is_like_noise(delta: Any, signal: Any) -> bool:
    has_no_pattern = looks_like_noise(delta) or looks_like_outliers(delta)
    return has_no_pattern and varies(signal) and is_smooth(signal)


def _may_hide_noise(history: History, case: Inversion) -> bool:
    """A finer grid's error, or what a close fit leaves, is as rough as noise, and is none."""
    data, side = case.data, case.solvers_side
    draws = set(history.draws).difference(data.noise)
    rounds = (node.name in ROUNDING and node.size == data.node.size for node in side - data.signal)
    if not draws.isdisjoint(side - data.signal) or any(rounds):
        return True  # an error in the solver's points
    if roughness(data.clean[rows_of_data(data)]) < _SMOOTHER * norm(case.delta):
        return False
    if not draws.isdisjoint(data.signal - side) or any(n.name in _COUNTING for n in data.signal):
        return True
    # An operator smooths whatever came before it.
    last = ancestors([data.node], data.noise, through=lambda node: not combines_points(node))
    curves = [n for n in last - side if n.numeric and n.size * 2 >= data.node.size]
    if any(node.name in _QUANTISING or node.kind in ("leaf", "summary") for node in curves):
        return True
    terms = (numbers(node) for node in set(curves) - history.after(data.noise))
    is_spiked = looks_like_outliers(case.delta) and any(node.name == "store" for node in curves)
    return is_spiked or any(looks_like_noise(term) or looks_like_outliers(term) for term in terms)


def _is_the_noises_mean(case: Inversion) -> bool:
    """δ is just that, or what a linear fit leaves of it, which is at right angles to the rest."""
    if case.delta is None or (mean := slight_mean(case.data)) is None:
        return False
    return bool(abs(np.vdot(case.delta, case.delta + mean)) < _RIGHT_ANGLE * norm(case.delta) ** 2)


def _may_be_the_noises_mean(_: History, case: Inversion) -> bool:
    if case.delta is None or (mean := slight_mean(case.data)) is None:
        return False
    has_an_offset = case.is_fit and abs(case.delta.mean()) < EXACT * root_mean_square(case.delta)
    if has_an_offset and is_constant(mean):
        return False  # the fit has taken it up whole
    return MOST_OF * norm(case.delta) < norm(mean)


def _allow_for_integrators(history: History, case: Inversion) -> None:
    """An integrator's tolerance is no physics."""
    size = case.agreement
    assert isinstance(size, Measured)
    ours = [node for node in case.data.signal if _tolerance(node)]
    theirs = [node for node in case.solver_steps if _tolerance(node)]
    if size.relative > _ERROR_GROWTH * max(map(_tolerance, ours + theirs), default=0.0):
        return
    exact = _with_tight_tolerance(case, ours[0]) if len(ours) == 1 else None
    if exact is not None and case.delta is not None:
        error = norm(exact - case.data.clean)
        if norm(case.delta) < 2 * error:
            case.agreement = size._replace(artefact="an integrator's tolerance")
            return
        if size.relative > _ERROR_GROWTH * max(map(_tolerance, theirs), default=0.0):
            return
    case.withhold(
        f"The discrepancy (relative {size.relative:.2g}) may be only an integrator's tolerance. "
        "Tighten `rtol`, and audit again."
    )


def _tolerance(node: Node) -> float:
    if node.kind != "library" or node.name not in _TOLERANCES:
        return 0.0
    given = node.keywords.get("rtol", _TOLERANCES[node.name])
    return float(np.max(numbers(given) if type(given) is Node else given or _TIGHT))


def _with_tight_tolerance(case: Inversion, integration: Node) -> Any:
    """The noise-free data, had that call been made as exact as it can be."""
    tight = copy.copy(integration)
    tight.keywords = integration.keywords | {"rtol": _TIGHT, "atol": _TIGHT / 100}
    tight.extras, tight.parents = (), tuple(tight.inputs)
    with contextlib.suppress(TimeoutError), time_limit(SECONDS_OF_A_CONTROL):
        solution = call_again(tight)
        return replayed_numbers(case.data.node, {integration: solution}, case.data.noise)
    return None


_DOUBTS = (
    Doubt(
        lambda _, case: case.data.may_hold_noise,
        "A library may have added noise to the data that could not be taken off.",
    ),
    Doubt(_is_only_a_part, "Only a part of the solver's model could be set against the data."),
    Doubt(
        _has_an_unseen_part, "How a part of the data was made was not seen, and it may hold noise."
    ),
    Doubt(
        lambda _, case: may_hold_readings(case),
        "Typed or loaded numbers went into the data, and those may be measurements.",
    ),
    Doubt(
        _meets_only_an_expectation,
        "Computed numbers with no noise are fitted, and the result is set against a value that "
        "they were not made from, as an order of convergence is. That tests no inverse solver.",
    ),
    Doubt(
        _is_only_a_first_stage,
        "The fit's curve, or what it leaves of the data, goes on into steps that were not read.",
    ),
    Doubt(
        _is_only_a_trend,
        "The fit leaves much of the signal, and is compared with no truth. It may be only a trend.",
    ),
    Doubt(
        lambda _, case: not case.is_fit and projects_out_the_discrepancy(case),
        "The solver projects out all that the data differ from its operator by.",
    ),
    Doubt(lies_in_the_gaps, LEFT_OUT),
    *CONVERSIONS,
    Doubt(
        _may_be_a_typed_constant,
        "One side types a constant to fewer digits than the other, as 3.14 for π, and that may be "
        "all that they differ by.",
    ),
    Doubt(
        _may_be_left_over_noise,
        "Random numbers that could not be taken off went into the data, and may be all that they "
        "differ from the solver's model by.",
    ),
    Doubt(
        _has_no_pattern,
        "The data differ from the solver's model only by values with no pattern. That is outliers, "
        "rounding or noise whose source was not seen, and no test of the model.",
    ),
)
# A δ that is exactly the noise's mean is none. These are asked only if it is not.
_DOUBTS_PAST_THE_MEAN = (
    Doubt(
        _may_be_the_noises_mean,
        "The noise has a mean, which may be all that the data differ from the solver's model by. "
        "Centre it on zero, and audit again.",
    ),
    FILTERING,
)
