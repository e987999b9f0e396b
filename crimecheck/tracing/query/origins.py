"""Where data came from: a simulation, a measurement, or a fit to one."""

from __future__ import annotations

from typing import Any

from crimecheck.tracing.query.history import (
    A_POINT,
    History,
    combines_points,
    sources_of,
    values_behind,
)
from crimecheck.tracing.query.inversion import Inversion, Measured
from crimecheck.tracing.query.meetings import TruthComparison
from crimecheck.tracing.query.noise import Data
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import (
    FEW_PARAMETERS,
    has_few_digits,
    is_constant,
    is_multiple,
    is_rescaled,
    looks_like_noise,
    np,
    resemblance,
    scaled_error,
)
from crimecheck.tracing.query.steps import solves, solves_a_forward_problem
from crimecheck.tracing.query.tables import stored_source, table_behind
from crimecheck.tracing.record.tape import Node, ancestors, descendants, in_order
from crimecheck.tracing.routines import RESHAPING

# A typed number within this share of an estimate is taken to be the truth behind it.
RECOVERED = 0.15
# An expected value that is met more nearly than this was not missed through noise.
_REPRODUCED = 1e-3
_BEYOND_METERS = 1e-7  # relative: no ordinary instrument follows its law so closely
_LINE = 1 - 1e-6  # the correlation of an axis with its index


def mark_if_not_synthetic(
    case: Inversion,
    earlier: list[Inversion],
    estimates: list[Any],
    design: set[Node],
    by_model: bool = False,
) -> None:
    """Say why this inversion is no validation, if there is evidence that it is none.

    `by_model`: the solver's own function was called on the way to the data.
    """
    data, where = case.data, case.site.location
    if mark_if_bootstrap(case, earlier):
        return
    source = _table_of(data, design)
    is_the_table = source is not None and is_rescaled(numbers(source), data.clean)
    if case.same_numbers and _is_really_reproduced(case, is_the_table):
        return
    own = _own_part(data, source, design)
    few = (node for node in own if node.size <= FEW_PARAMETERS)
    recovered = _count_recovered([n for n in few if _is_recovered(n, estimates)], estimates)
    has_typed_truth = by_model or recovered > 0
    has_truth = _meets_its_origin(case, source, own) or bool(has_typed_truth and data.noise)
    is_checked = any(source not in ancestors([met.truth]) for met in case.comparisons)
    if source is not None and is_the_table and data.noise and is_checked:
        case.withhold(
            f"Noise is added to stored numbers ({source.location}), and the result is compared "
            "with a known value. Whether a model made them cannot be seen: add the code that did."
        )
    elif source is not None and (is_the_table or not has_truth):
        case.no_validation = (
            f"The data inverted at {where} are typed in or read from a file ({source.location}), "
            "and the solver's model does not reproduce them: they come with no synthetic truth."
        )
        case.may_validate = _why_not_measured(case, source, design)
    elif not (data.noise or data.may_hold_noise or case.comparisons or case.resembles_truth):
        # One of many unknowns is near to a typed number by chance, as in any design.
        is_chance = not (by_model or case.same_numbers) and recovered <= _half_of(estimates)
        case.resembles_truth = has_typed_truth and not is_chance
        if not case.resembles_truth:
            case.no_validation = (
                f"The numbers fitted at {where} have no noise, and the result is neither compared "
                "with a truth nor like any value that they were made from."
            )
            if not any(map(solves_a_forward_problem, case.solver_steps)):
                case.may_validate = (
                    f"Computed numbers with no noise are fitted at {where}. Whether that tests the "
                    "solver, or only approximates a curve, cannot be seen."
                )


def _count_recovered(typed: list[Node], estimates: list[Any]) -> int:
    """How many of the estimates are near to one of these. Several may be near to the same."""
    if not typed:
        return 0
    found = np.concatenate(estimates)
    return len({np.abs(found - value).argmin() for node in typed for value in numbers(node)})


def _half_of(estimates: list[Any]) -> float:
    """Of the unknowns."""
    return estimates[0].size / 2 if estimates else 0.0


def _why_not_measured(case: Inversion, source: Node, design: set[Node]) -> str:
    """A sign that stored data were simulated, or "" if they look measured."""
    stored = numbers(source) if source.numeric else case.data.observed
    if any(may_be_a_truth(met, design | case.data.signal) for met in case.comparisons):
        sign = "the result is compared with a known value, which it misses as it would a truth"
    elif has_few_digits(stored):
        return ""
    elif source.kind in ("leaf", "summary"):
        sign = "where they came from was not seen"
    elif case.delta is not None and looks_like_noise(case.delta):
        sign = "they have a program's digits, and differ from the solver's model by noise alone"
    else:
        return ""
    return (
        f"The data at {source.location} may have been simulated: {sign}. Add the code that made "
        "them, if there is any."
    )


def may_be_a_truth(met: TruthComparison, inputs: set[Node]) -> bool:
    """Whether a known value could be what stored data were simulated from.

    A certified or an earlier result is met to several digits. A start or a design is in `inputs`.
    """
    is_an_input = not inputs.isdisjoint(node for node in sources_of(met.truth) if node.numeric)
    error = scaled_error(numbers(met.estimate), numbers(met.truth))
    is_a_result = any(map(solves, ancestors([met.truth])))
    return not (is_an_input or is_a_result) and error > _REPRODUCED


def _table_of(data: Data, design: set[Node]) -> Node | None:
    source = stored_source(data)
    if source is None:
        return table_behind(data, design)
    is_given = any(node in design for node in ancestors([source]) if node.size == source.size)
    are_the_points = is_given and source is not data.node and source.size == data.node.size
    if are_the_points and not (data.noise and is_multiple(numbers(source), data.clean)):
        return None  # typed points of observation are no measurements
    return source


def _is_really_reproduced(case: Inversion, is_the_table: bool) -> bool:
    """Whether an exact match tells that the data are synthetic."""
    values = case.data.observed
    if not is_the_table or case.data.noise:
        return True
    # A ramp, or a table that is mostly zeros, is easily matched.
    if is_constant(np.diff(values)) or 2 * np.count_nonzero(values) < values.size:
        return False
    is_rounded = isinstance(case.agreement, Measured) and case.agreement.relative > _BEYOND_METERS
    is_simple = values.size <= FEW_PARAMETERS or resemblance(values, np.arange(values.size)) > _LINE
    if is_rounded and is_simple and not case.asserted:
        return False  # a good instrument's calibration is met to its last digit too
    case.notes.append(
        "The data are stored numbers, and the solver's model reproduces them: they are its "
        "frozen output."
    )
    return True


def _own_part(data: Data, source: Node | None, design: set[Node]) -> set[Node]:
    """What went into the data, and is neither their table nor known to the solver."""
    own = data.signal - ancestors([source] if source else []) - design
    return {node for node in own if not (node.name in RESHAPING and source in node.parents)}


def _meets_its_origin(case: Inversion, source: Node | None, own: set[Node]) -> bool:
    """Whether the result is compared with something that has a hand in the data."""
    if _recovers_its_origin(case):
        return True
    for _, _, truth in case.comparisons:
        line = ancestors([truth])
        is_made_from_the_table = source in line and truth not in case.data.signal
        if truth is source and case.is_fit and not case.data.noise:
            continue  # a line through the readings' logarithms, which is set against the readings
        if truth is source or not (own.isdisjoint(line) or is_made_from_the_table):
            return True
    return False


def _recovers_its_origin(case: Inversion) -> bool:
    """A stored phantom is a truth too, if the data are computed from it and it comes back."""
    return case.resembles_truth and case.truth in case.data.signal - {case.data.node}


def _is_recovered(node: Node, estimates: list[Any]) -> bool:
    values = numbers(node) if node.kind in ("leaf", "pack", "draw") else None
    if values is None or not estimates:
        return False
    found = np.concatenate(estimates)
    return all(np.abs(found - value).min() < RECOVERED * abs(value) for value in values)


def follow_measurements(cases: list[Inversion]) -> None:
    """What is computed from measured data, with no noise added, holds no synthetic truth."""
    measured = [case.data for case in cases if case.no_validation]
    tables = {stored_source(data) or table_behind(data, set()) for data in measured}
    for case in cases:
        has_truth = case.data.noise or case.asserted or _recovers_its_origin(case)
        is_open = not (case.no_validation or has_truth)
        if is_open and not tables.isdisjoint(case.data.signal):
            case.no_validation = (
                f"The numbers inverted at {case.site.location} are computed from stored data."
            )


def is_poorly_measured(history: History, case: Inversion) -> bool:
    """Too few data to tell, or noise that was left on because it reaches the solver's model too."""
    if case.data.noise:  # a product of the data, such as their moments, is not the data
        return combines_points(case.data.node) and not case.comparisons
    if 1 < case.data.node.size <= A_POINT:
        return True
    # Held-out data are compared with a result too, and their noise is no part of a truth.
    truths = [met.truth for met in case.comparisons if not _is_beside(met.truth, case.data.node)]
    line = case.data.signal - ancestors(truths)
    noise = [draw for draw in history.draws if draw in line and draw.size > A_POINT]
    scaled = descendants(noise, filter(_only_scales, in_order(line)))
    users = [user for node in scaled for user in history.children(node) if user in line]
    # What is computed from one draw alone is a formula of random points.
    of_one = [descendants([draw], in_order(line)) for draw in noise]
    return any(
        user.name in ("add", "sub", "mul")
        and not any(own.issuperset(n for n in user.parents if n.size > 1) for own in of_one)
        for user in users
    )


def _is_beside(value: Node, data: Node) -> bool:
    """Whether both are parts of one array, or results of one call."""
    return value not in ancestors([data]) and not sources_of(value).isdisjoint(sources_of(data))


def _only_scales(node: Node) -> bool:
    return node.kind == "op" and sum(parent.size > 1 for parent in node.parents) == 1


def is_part_of_a_generator(case: Inversion, others: list[Inversion]) -> bool:
    """A step that solves for something on the way to data, to which noise is then added."""
    if case.data.noise or case.asserted or stored_source(case.data):
        return False
    return any(other.data.noise and other.data.node in case.results for other in others)


def mark_if_bootstrap(case: Inversion, others: list[Inversion]) -> bool:
    """Data that come from an earlier fit validate nothing, unless a truth is asserted."""
    node, signal = case.data.node, case.data.signal
    # What an accept step keeps is no descendant of the data, though it was chosen by them.
    chosen = (c for c in others if c.no_validation and not signal.isdisjoint(c.solver_steps))
    fits = [*(other for other in others if node in other.results), *chosen]
    fits = [fit for fit in fits if fit.data.node is not node]
    fits = [fit for fit in fits if not is_part_of_a_generator(fit, [case])]
    if not fits or any(met.asserted and met.truth in signal for met in case.comparisons):
        return False
    noise = set(case.data.noise)
    turns = [fit for fit in fits if fit.site is case.site and noise <= set(fit.data.noise)]
    # With no new draws, an earlier fit has only prepared these data, as by finding their baseline.
    drawn = {step for step in ancestors([node]) if step.kind == "draw" or step.random}
    turns += [fit for fit in fits if fit.data.noise and drawn <= ancestors([fit.data.node])]
    if noise and any(not fit.results.isdisjoint(values_behind(node) - {node}) for fit in turns):
        if case.clears:
            case.withhold("The same data are fitted part by part, and δ may be the other parts.")
        return False
    # A fit to other data may only calibrate these, which have a truth of their own.
    own = signal.difference(*(fit.data.signal | fit.results for fit in fits))
    truths = (met.truth for met in case.comparisons)
    if any(own.issuperset(n.parents if n.kind == "pack" else [n]) for n in truths):
        return False
    case.no_validation = (
        f"The data inverted at {case.site.location} derive from the inversion at "
        f"{fits[0].site.location}, as in a bootstrap, and no truth is asserted."
    )
    case.is_ambiguous = True
    if any(met.truth in signal for met in case.comparisons):
        case.may_validate = (
            f"The data inverted at {case.site.location} are made from the result at "
            f"{fits[0].site.location}, which is then used as a truth. That may be a test of "
            "recovery, or a bootstrap's estimate of bias. If it is a test, assert its outcome."
        )
    return True
