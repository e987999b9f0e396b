"""The part of the common check that a conviction must survive.

The solver's model may match numbers that the solver never got, or match its data at other values
than the true ones. Neither shows that the study commits the crime.
"""

from __future__ import annotations

import math

from crimecheck.tracing.criteria import MOST, RESOLVED, SMALL
from crimecheck.tracing.query.arrival import bend_on_the_way, gets_a_gain_on_the_way
from crimecheck.tracing.query.bias import typed_in
from crimecheck.tracing.query.history import (
    A_POINT,
    SMALLEST_FIELD,
    History,
    is_shown,
    only_moves,
    pieces_of,
    sources_of,
)
from crimecheck.tracing.query.inversion import Inversion
from crimecheck.tracing.query.meetings import COMMONPLACE
from crimecheck.tracing.query.noise import has_a_mean, noise_sources
from crimecheck.tracing.query.opaque_calls import is_typed, loads
from crimecheck.tracing.query.outcomes import is_only_a_stage_of_the_truth
from crimecheck.tracing.query.replay import (
    in_the_form_of,
    numbers,
    replay_all,
    replayed_numbers,
)
from crimecheck.tracing.query.similarity import (
    FEW_PARAMETERS,
    flat,
    gain,
    is_grid,
    is_smooth,
    norm,
    np,
    scaled_error,
)
from crimecheck.tracing.query.steps import is_a_fit, solves, solves_a_forward_problem
from crimecheck.tracing.query.tables import stored_source
from crimecheck.tracing.record.tape import Node, ancestors, in_order, receiver_of
from crimecheck.tracing.routines import APPLYING
from crimecheck.tracing.rules.doubts import Doubt, withhold_on_a_doubt

_PLAIN_REGRESSIONS = frozenset({"polyfit", "linregress", "lstsq", "LinearRegression"})
_MOST_COORDINATES, _MOST_COMPARISONS = 4, 3

_OVER_SCATTER = 0.1  # relative: less may be the noise of the first fits, if that was left on
_ABSORBED = 0.01  # the least relative error of a parameter that is no rounding of a typed truth


def check_the_agreement(history: History, case: Inversion) -> None:
    """Withhold a conviction that may hide a real discrepancy, or be of no validation."""
    if (bend := bend_on_the_way(history, case)) is not None:
        case.withhold(
            f"The solver's model gives the data as they first were, but they are changed at "
            f"{bend.location} before it gets them. That may be a real discrepancy."
        )
    else:
        withhold_on_a_doubt(history, case, _DOUBTS)


def spare_joint_inversions(cases: list[Inversion]) -> None:
    """One step may invert several data sets together. A real discrepancy in one is the whole's."""
    cleared = [case for case in cases if case.clears and case.data.noise]
    for case in (case for case in cases if case.convicts and case.data.noise):
        noise, first = set(case.data.noise), in_order(case.results)[:1]
        for other in (other for other in cleared if noise.isdisjoint(other.data.noise)):
            is_one_step = in_order(other.results)[:1] == first
            if is_one_step or any(map(solves, case.results & other.results)):
                spare_for(case, other)
                break


def spare_first_stages(cases: list[Inversion]) -> None:
    """Exact fits may only prepare the data of a later one, which is what the study tests."""
    for later in (case for case in cases if case.is_fit and case.no_validation):
        size = None if later.delta is None else later.size_of(later.delta)
        if size is None or size.same_numbers:
            continue
        if size.distance is None and size.relative < _OVER_SCATTER:
            continue
        firsts = [case for case in cases if later.data.node in case.results]
        if not later.comparisons and any(case.comparisons for case in firsts):
            continue  # a trend through their errors
        for case in (case for case in firsts if case.convicts and len(firsts) > 1):
            case.is_ambiguous = True
            case.withhold(
                f"The solver's model made these data, but its results are fitted again at "
                f"{later.site.location} by a model that they really differ from."
            )


def spare_for(case: Inversion, honest: Inversion) -> None:
    """Withhold the conviction of one data set, for the sake of another."""
    case.is_ambiguous = True
    case.withhold(
        f"The solver's model made these data, but it inverts them together with those of "
        f"{honest.made}, which really differ from it."
    )


def _took_off_physics(_: History, case: Inversion) -> bool:
    """Whether some of the noise is a smooth term that stands out of the rest, and is no noise.

    Correlated noise is smooth too. But it has a draw for each datum, and turns over when they do.
    """
    data = case.data
    sites = list(dict.fromkeys(draw.site for draw in data.noise if draw.kind == "draw"))
    last = [draw for draw in data.noise if draw.site is sites[-1]] if sites[1:] else []
    others = [draw for draw in data.noise if draw not in last]
    quiet = replayed_numbers(data.node, {}, last) if last else None
    if quiet is None or quiet.size != data.clean.size:
        return False
    term = quiet - data.clean
    if norm(term) < RESOLVED * norm(data.observed - quiet) or not is_smooth(term):
        return False
    if sum(draw.size for draw in others) * 2 < data.node.size:
        return True
    draws = [draw for draw in others if draw.kind == "draw" and numbers(draw) is not None]
    middles = map(flat, replay_all(draws, {}, draws))
    mirrored = {
        draw: in_the_form_of(draw, 2 * middle - numbers(draw))
        for draw, middle in zip(draws, middles)
        if middle is not None
    }
    opposite = replayed_numbers(data.node, mirrored, last)
    return opposite is not None and float(np.real(gain(term, opposite - data.clean))) > 0


def _recovers_nothing(_: History, case: Inversion) -> bool:
    """As the slope of a computed power law does."""
    data = case.data
    is_marked = data.noise or case.comparisons or case.shared or case.truth or stored_source(data)
    few = (n for n in case.first_results if n.numeric and n.size <= FEW_PARAMETERS)
    found = next(map(numbers, few), None) if case.unknowns is None else case.unknowns
    if is_marked or case.resembles_truth or not case.is_fit or found is None:
        return False
    lists = (n for n in data.signal if n.numeric and (n.kind == "draw" or n.size == found.size > 1))
    true = np.abs(np.concatenate([typed_in(case), *map(numbers, lists)]))
    sizes = np.abs(found[np.abs(found) > SMALL * np.abs(found).max()])
    forms = np.array([sizes, 1 / sizes, np.exp(sizes), 10**sizes])
    are_true = np.isclose(forms[..., None], true, SMALL, 0).any(axis=(0, 2))
    return bool(are_true.mean() <= MOST)


def _is_a_working_step(history: History, case: Inversion) -> bool:
    """The slope of an even ramp, such as a clock's rate, goes on into work on other numbers."""
    data = case.data
    if data.noise or case.comparisons or case.shared or not is_grid(data.clean):
        return False
    return case.is_fit and not case.results.isdisjoint(history.after(filter(loads, history.nodes)))


def _only_changes_coordinates(history: History, case: Inversion) -> bool:
    """As from a crystal's cell to space and back, with a random kick between."""
    operator, data = case.operator, case.data
    if operator is None or case.comparisons or not operator.numeric or len(operator.shape) != 2:
        return False
    side = operator.shape[0]
    is_small = operator.shape[1] == side <= _MOST_COORDINATES
    if not (is_small and side in data.node.shape and data.node.size > side):
        return False
    shown = pieces_of(given for node in history.nodes if is_shown(node) for given in node.inputs)
    steps = (node for node in data.signal if node.name in APPLYING)
    taken = pieces_of(given for step in steps for given in step.inputs)
    return not any(node.size == data.node.size for node in taken & shown)


def _only_calibrates(history: History, case: Inversion) -> bool:
    """Each comparison is of a value that other noisy data give, and is off with no noise at all."""
    data, noise = case.data, set(noise_sources(history))
    if not (case.is_fit and data.noise and case.comparisons):
        return False
    for _, estimate, truth in case.comparisons[:_MOST_COMPARISONS]:
        theirs = (ancestors([estimate]) & noise) - ancestors([data.node, truth])
        if not theirs or truth not in ancestors([estimate], [data.node]):
            return False
        found = replayed_numbers(estimate, {}, theirs.union(data.noise))
        if not _ABSORBED < scaled_error(found, numbers(truth)) < math.inf:
            return False
    return True


def _misses_its_truth(history: History, case: Inversion) -> bool:
    """A plain regression has no bias of its own, so its own model's data give back their truth."""
    data = case.data
    fits = set(filter(_is_a_plain_regression, history.children(data.node)))
    for _, estimate, truth in case.comparisons if fits else ():
        parts = pieces_of([truth])
        is_its_own = not parts.isdisjoint(data.signal) or _is_typed_again(case, truth)
        is_few = estimate.size == truth.size < min(SMALLEST_FIELD, data.node.size / 2)
        if is_few and is_its_own and not fits.isdisjoint(_fits_behind(estimate)):
            found = replayed_numbers(estimate, {}, data.noise)
            if _ABSORBED < scaled_error(found, numbers(truth)) < math.inf:
                return not has_a_mean(data)
    return False


def _is_a_plain_regression(step: Node) -> bool:
    return not _PLAIN_REGRESSIONS.isdisjoint([step.name, type(receiver_of(step.function)).__name__])


def _is_typed_again(case: Inversion, truth: Node) -> bool:
    return truth.size == 1 and numbers(truth)[0] in set(typed_in(case)).difference(COMMONPLACE)


def _fits_behind(estimate: Node) -> set[Node]:
    """Among what it is a part of, also by way of a fitted object."""
    return ancestors([estimate], through=lambda node: only_moves(node) or node.kind == "state")


def _fits_stored_numbers(call: Node) -> bool:
    arrays = [given for given in call.inputs if given.size > A_POINT]  # points, and then data
    return is_a_fit(call) and len(arrays) > 1 and is_typed(arrays[1])


def _reuses_a_result(history: History, case: Inversion) -> bool:
    """Its "truth" was got from stored numbers: by a fit, or with no noise by any solver."""
    data = case.data
    if case.asserted:
        return False
    if fits := list(filter(_fits_stored_numbers, data.signal)):
        fitted = history.after(fits)  # a true value that is none of these was chosen for a test
        return all(met.truth in fitted or met.truth not in data.signal for met in case.comparisons)
    if case.truth is None or data.noise:
        return False
    loaded = history.after(filter(loads, data.signal))
    solved = (node for node in sources_of(case.truth) if solves(node) and node in loaded)
    return any(not solves_a_forward_problem(node) for node in solved)


_DOUBTS = (
    Doubt(
        gets_a_gain_on_the_way,
        "The solver's model gives the data as they first were, but they are multiplied by an array "
        "before it gets them. That may be a real discrepancy.",
    ),
    Doubt(
        _took_off_physics,
        "The solver's model gives the data only once a smooth term is taken off them, which comes "
        "from random parameters. That may be physics which it lacks, and no noise.",
        binds_other_rules=True,
    ),
    Doubt(
        is_only_a_stage_of_the_truth,
        "The solver's model gives the data from a field that is never looked at, and the study "
        "shows another as its truth. What lies between the two may be a real discrepancy.",
    ),
    Doubt(
        _recovers_nothing,
        "Computed numbers with no noise are fitted exactly, but the result is compared with "
        "nothing, and is no value that they were made from. It may only sum them up.",
    ),
    Doubt(
        _is_a_working_step,
        "An even ramp with no noise is fitted exactly, and the result goes into work on measured "
        "numbers. It may be only an axis.",
    ),
    Doubt(
        _reuses_a_result,
        "The data are made from a result for typed or loaded numbers. That may be a test of "
        "recovery, or a bootstrap. If it is a test, assert its outcome.",
        binds_other_rules=True,
    ),
    Doubt(
        _only_changes_coordinates,
        "A small square matrix is applied to many points and then undone, and the points as they "
        "were are never looked at. That may be only a change of coordinates.",
        binds_other_rules=True,
    ),
    Doubt(
        _only_calibrates,
        "The solver's model made these data, but its result only serves to read others. Those miss "
        "their truth even without noise, so they may hold a real discrepancy.",
        binds_other_rules=True,
    ),
    Doubt(
        _misses_its_truth,
        "The solver's model fits the noise-free data, but at other values than those that its "
        "result is compared with. A discrepancy that the parameters absorb whole looks so.",
    ),
)
