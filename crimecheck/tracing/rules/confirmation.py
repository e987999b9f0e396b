"""The one check that every proposed verdict must pass, whichever rule made it.

The role gate asks whether the supposed data are data: they carry added noise, or descend from a
truth. The control run asks whether the supposed solver is a solver: it responds when they change.
A pass must also show that its δ is no noise and no tolerance.
"""

from __future__ import annotations

import contextlib
import copy
import math
from typing import Any

from crimecheck.tracing.criteria import RESOLVED, spread
from crimecheck.tracing.query.history import (
    SMALLEST_FIELD,
    History,
    combines_points,
    only_moves,
    sources_of,
)
from crimecheck.tracing.query.inversion import Inversion, Measured
from crimecheck.tracing.query.noise import data_at, noise_mean, raw_stages, without
from crimecheck.tracing.query.opaque_calls import is_typed
from crimecheck.tracing.query.origins import is_poorly_measured, stored_source
from crimecheck.tracing.query.replay import call_again, in_the_form_of, numbers, replay
from crimecheck.tracing.query.similarity import (
    flat,
    gain,
    is_grid,
    is_smooth,
    looks_like_noise,
    looks_like_outliers,
    norm,
    np,
    scaled_error,
    varies,
)
from crimecheck.tracing.record.tape import MISSING, Node, ancestors, descendants, in_order, loop_of
from crimecheck.tracing.record.time_limits import time_limit
from crimecheck.tracing.routines import FOURIER, GRIDS

# A control run that takes longer is given up. The path on the tape must then do as evidence.
_SECONDS = 2.0
# The truth is nudged by about this share: little, and no multiple of a likely grid's step.
_NUDGE = 0.0137
# The data are altered by much more, so that even a search on a coarse grid must respond.
_ALTERATION = 0.4
_PLAIN_REGRESSIONS = ("polyfit", "linregress", "lstsq")
_ABSORBED = 0.01  # the least relative error of a parameter that is no rounding of a typed truth
_BINNING = 0.01  # of the data's spread: what averaging a smooth curve over narrow bins may change
_SOON_AFTER = 12  # steps
_MOST_OF = 0.95  # of a size, with room for rounding and for a fit that is not linear
# The default relative tolerances of SciPy's integrators, whose errors add up to some times that.
_TOLERANCES, _ERROR_GROWTH, _TIGHT = {"solve_ivp": 1e-3, "odeint": 1.5e-8}, 20.0, 1e-11


def confirm(history: History, case: Inversion) -> bool:
    """False if this is no inversion at all. If its verdict lacks proof, that is withheld."""
    if case.no_validation is not None or case.agreement is None:
        return True
    if not _passes_the_role_gate(history, case):
        return False
    if not case.same_numbers:
        _check_the_discrepancy(history, case)
    elif _misses_its_truth(history, case):
        case.withhold(
            "The solver's model fits the noise-free data, but at other values than those that its "
            "result is compared with. A discrepancy that the parameters absorb whole looks so."
        )
    if case.agreement is not None:
        responds = _responds_to_the_data(case)
        if responds is None:
            case.notes.append(
                "The solver could not be run again on altered data. That it uses them is "
                "inferred from the record of the run."
            )
        elif not responds:
            case.withhold(f"The result at {case.site.location} did not change when the data did.")
    return True


def _misses_its_truth(history: History, case: Inversion) -> bool:
    """A plain regression has no bias of its own, so its own model's data give back their truth."""
    data = case.data
    fits = {step for step in history.children(data.node) if step.name in _PLAIN_REGRESSIONS}
    for _, estimate, truth in case.comparisons if fits else ():
        parts = ancestors([truth], through=lambda node: only_moves(node) or node.kind == "pack")
        is_few = estimate.size == truth.size < min(SMALLEST_FIELD, data.node.size / 2)
        if is_few and not (fits.isdisjoint(sources_of(estimate)) or parts.isdisjoint(data.signal)):
            found = _replayed(estimate, {}, data.noise)
            if _ABSORBED < scaled_error(found, numbers(truth)) < math.inf:
                mean = noise_mean(data)  # which would bias it too
                return mean is None or not mean.any()
    return False


def _passes_the_role_gate(history: History, case: Inversion) -> bool:
    """Whether the supposed data carry noise, descend from a truth, or are frozen output."""
    data = case.data
    if case.operator in sources_of(data.node) and stored_source(data) is not None:
        return False  # any table reproduces its own columns
    if data.noise or data.may_hold_noise or case.is_sample:
        return True
    if any(node.name in GRIDS for node in sources_of(data.node)):
        return False  # the points of a design, which no model made
    if case.truth is None or case.truth not in data.signal:
        is_frozen = case.same_numbers and stored_source(data) is not None
        return is_frozen or case.resembles_truth or bool(case.comparisons) or case.same_numbers
    if _is_part_of_the_operator(case, case.truth) or _holds_readings(history, case.truth):
        return False
    # Where the supposed data are a prediction, as of a prior mean, the estimate moves against them.
    followed = follows_a_nudge(case, case.truth)
    return followed is None or followed > 0


def _holds_readings(history: History, truth: Node) -> bool:
    """A signal with noise on it is no truth. The supposed data are a solver's Aᵀy."""
    data = data_at(history, truth, set(), every=True)
    if data.clean is None:
        return bool(data.noise) and combines_points(truth)
    if any(draw.size == truth.size for draw in data.signal.intersection(history.draws)):
        return False  # a random truth, such as the two parts of a complex one
    return data.is_noisy_signal and spread(data.observed - data.clean) < spread(data.clean)


def _is_part_of_the_operator(case: Inversion, truth: Node) -> bool:
    """In C Aᵀ (A C Aᵀ)⁻¹ A C, a product with C or with the inverse looks like data.

    But the supposed solver is built from C, and the inverse from the supposed solver's own A.
    """
    if len(truth.shape) != 2 or min(truth.shape) == 1:
        return False
    made = descendants([truth], in_order(case.data.signal)) - {truth}
    first_results = in_order(case.results)[:8]
    side = ancestors(first_results, made)
    if any(combines_points(node) and truth in node.parents for node in side - case.results):
        return True
    factors = ancestors(
        (n for step in filter(combines_points, first_results) for n in step.inputs),
        through=only_moves,
    )
    behind = (n for step in filter(combines_points, ancestors([truth])) for n in step.inputs)
    return any(len(node.shape) == 2 and node in factors for node in behind)


def follows_a_nudge(case: Inversion, truth: Node, estimate: Node | None = None) -> float | None:
    """The share of a change in the truth that reaches its estimate by way of the data.

    None if that cannot be computed again.
    """
    met = [m.estimate for m in case.comparisons if truth in sources_of(m.truth)]
    estimate = estimate or case.estimate or next(iter(met), None)
    true = numbers(truth)
    if estimate is None or true is None or estimate.size != truth.size:
        return None
    change = _NUDGE * np.where(true == 0, norm(true) / true.size, true) * (0.5 + _wave(true.size))
    data = _replayed(case.data.node, {truth: in_the_form_of(truth, true + change)})
    if data is None or data.size != case.data.node.size:
        return None
    moved = _replayed(estimate, {case.data.node: in_the_form_of(case.data.node, data)})
    if moved is None or moved.size != true.size:
        return None
    return float(np.real(gain(change, moved - numbers(estimate))))


def _wave(size: int) -> Any:
    """A smooth pattern, so that a change is more than one of scale."""
    return np.cos(np.linspace(0.0, 2 * np.pi, size, endpoint=False))


def _replayed(target: Node, changes: dict[Node, Any], noise: Any = ()) -> Any:
    with contextlib.suppress(TimeoutError), time_limit(_SECONDS):
        vector = flat(replay(target, changes, noise))
        return vector if vector is not None and np.isfinite(vector).all() else None
    return None


def _responds_to_the_data(case: Inversion) -> bool | None:
    """Whether the first things that the solver computes from the data change with them."""
    data = case.data.node
    after = descendants([data], in_order(ancestors(in_order(case.results)[:200], {data}) | {data}))
    # What a callback makes of the data is as much the solver's work, and is quicker to repeat.
    theirs = (node for node in in_order(after) if node in case.results or node.depth > data.depth)
    outcomes = [node for node in [*case.witnesses, *theirs] if node.numeric and node is not data]
    outcomes = [node for node in outcomes[:20] if numbers(node) is not None]
    if not outcomes:
        return None
    observed = numbers(data)
    altered = observed * (1 + _ALTERATION * (0.5 + _wave(observed.size)) / 2)
    changes = {data: in_the_form_of(data, altered)}
    for outcome in outcomes[:3]:
        again = _replayed(outcome, changes)
        if again is None or not np.array_equal(again, numbers(outcome), equal_nan=True):
            return None if again is None else True
    return False


def _check_the_discrepancy(history: History, case: Inversion) -> None:
    """A pass needs a δ that is systematic, and is that of the solver's whole model."""
    data = case.data
    if data.may_hold_noise:
        case.withhold("A library may have added noise to the data that could not be taken off.")
    elif case.partly_measured or is_poorly_measured(history, case):
        case.withhold("Only a part of the solver's model could be set against the data.")
    elif any(_is_of_unseen_origin(node, case) for node in data.signal):
        case.withhold("How a part of the data was made was not seen, and it may hold noise.")
    elif _may_hold_readings(case):
        case.withhold("A typed number went into each of the data, and those may be measurements.")
    elif case.is_fit and _only_takes_off_a_trend(history, case):
        case.withhold(
            "What the fit leaves of the data is then searched, in steps that were not read."
        )
    elif _may_be_truncation(case):
        case.withhold(
            "The data were differenced or averaged before the fit, and the error of that step may "
            "be all that they differ from the solver's model by."
        )
    elif _may_be_a_draw(history, case):
        case.withhold(
            "Random numbers that could not be taken off went into the data, and may be all that "
            "they differ from the solver's model by."
        )
    elif case.delta is not None and _is_like_noise(case.delta, data.clean):
        case.withhold(
            "The data differ from the solver's model only by values with no pattern. That is "
            "outliers, rounding or noise whose source was not seen, and no test of the model."
        )
    elif _may_be_the_noises_mean(case):
        case.withhold(
            "The noise has a mean, which may be all that the data differ from the solver's model "
            "by. Centre it on zero, and audit again."
        )
    elif _may_be_preparation(history, case):
        case.is_ambiguous = True  # the filter may stand for an instrument, so no rule may convict
        case.withhold(
            "The noisy data were filtered or corrected before the solver got them, and that may "
            "be all that they differ from its model by. Give it the raw data, and audit again."
        )
    else:
        _allow_for_integrators(history, case)


def _may_be_truncation(case: Inversion) -> bool:
    """Of a few parameters, from data whose last step took differences or the means of bins."""
    if not (case.is_fit or (case.truth is not None and case.truth.size < SMALLEST_FIELD)):
        return False

    def only_scales(node: Node) -> bool:
        arrays = sum(given.size > 1 for given in node.inputs)
        return only_moves(node) or (node.name in ("mul", "truediv", "neg") and arrays == 1)

    for step in ancestors([case.data.node], through=only_scales):
        slices = [given.parents[:1] for given in step.inputs if given.name == "item"]
        is_a_difference = step.name == "sub" and len(slices) == 2 and slices[0] == slices[1]
        is_small = isinstance(case.agreement, Measured) and case.agreement.relative < _BINNING
        is_binned = step.name == "mean" and is_small
        if step.size > 1 and (is_a_difference or is_binned or step.name in ("gradient", "diff")):
            return True
    return False


def _only_takes_off_a_trend(history: History, case: Inversion) -> bool:
    """Its residual goes into a spectrum, or a peak is picked from it."""
    uses = (use for use in history.children(case.data.node) if use.name == "sub" and not use.depth)
    residuals = [use for use in uses if use in case.results and loop_of(use) is None]
    later = in_order(history.after(residuals))[:_SOON_AFTER] if residuals else []
    return any(node.name in FOURIER or node.name in ("argmax", "find_peaks") for node in later)


def _is_of_unseen_origin(node: Node, case: Inversion) -> bool:
    """An array that came out of something untraced, and is neither the truth nor a grid."""
    if node.kind != "leaf" or node.size < max(SMALLEST_FIELD, case.data.node.size / 2):
        return False
    is_the_truth = case.truth is not None and node in ancestors([case.truth])
    return not (is_the_truth or case.data.noise or is_grid(numbers(node), node.shape))


def _may_hold_readings(case: Inversion) -> bool:
    """As `observed[i] - predicted[i]` does. A typed truth or typed points are no readings."""
    data = case.data
    tables = [n for n in data.signal if n.kind == "pack" and n.size == data.node.size]
    tables = [n for n in tables if is_typed(n) and not (data.noise or is_grid(numbers(n), n.shape))]
    truths = [*filter(None, [case.truth]), *(met.truth for met in case.comparisons)]
    solvers_side = ancestors([*in_order(case.results)[:8], *truths], [data.node]) if tables else ()
    return any(table not in solvers_side for table in tables)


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


def _is_like_noise(delta: Any, signal: Any) -> bool:
    has_no_pattern = looks_like_noise(delta) or looks_like_outliers(delta)
    return has_no_pattern and varies(signal) and is_smooth(signal)


def _may_be_the_noises_mean(case: Inversion) -> bool:
    """One-sided noise shifts the data by about its own width. A larger shift is meant."""
    data = case.data
    mean = noise_mean(data) if case.delta is not None else None
    if mean is None or norm(mean) > RESOLVED * norm(data.observed - data.clean):
        return False
    return _MOST_OF * norm(case.delta) < norm(mean)


def _may_be_preparation(history: History, case: Inversion) -> bool:
    """Whether the solver's model is nearer to the raw data than the prepared ones are."""
    clean, delta = case.data.clean, case.delta
    if delta is None or delta.size != clean.size:
        return False
    return any(
        norm(clean + delta - raw.clean) < _MOST_OF * norm(clean - raw.clean)
        for raw in raw_stages(history, case.data)
    )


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
    with contextlib.suppress(TimeoutError), time_limit(_SECONDS):
        solution = call_again(tight)
        return _replayed(case.data.node, {integration: solution}, case.data.noise)
    return None
