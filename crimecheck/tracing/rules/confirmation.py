"""The one check that every proposed verdict must pass, whichever rule made it.

The role gate asks whether the supposed data are data: they carry added noise, or descend from a
truth. The control run asks whether the supposed solver is a solver: it responds when they change.
Between the two, a conviction must survive `agreements`, and a pass `discrepancies`.
"""

from __future__ import annotations

from typing import Any

from crimecheck.tracing.criteria import spread
from crimecheck.tracing.query.history import (
    SMALLEST_FIELD,
    History,
    combines_points,
    only_moves,
    pieces_of,
    sources_of,
)
from crimecheck.tracing.query.inversion import FIRST_RESULTS, Inversion
from crimecheck.tracing.query.measurements import analysed_readings, perturbed_readings
from crimecheck.tracing.query.noise import data_at
from crimecheck.tracing.query.opaque_calls import is_typed
from crimecheck.tracing.query.outcomes import is_a_solvers_own_curve, rests_on_other_data
from crimecheck.tracing.query.replay import (
    in_the_form_of,
    numbers,
    replayed_numbers,
)
from crimecheck.tracing.query.similarity import (
    gain,
    norm,
    np,
    varies,
)
from crimecheck.tracing.query.steps import FEWEST_DATA
from crimecheck.tracing.query.tables import stored_source
from crimecheck.tracing.query.weighted_readings import may_be_weighted_readings
from crimecheck.tracing.record.tape import Node, ancestors, descendants, in_order
from crimecheck.tracing.routines import FOURIER, GRIDS
from crimecheck.tracing.rules.agreements import check_the_agreement
from crimecheck.tracing.rules.discrepancies import check_the_discrepancy

# The truth is nudged by about this share: little, and no multiple of a likely grid's step.
_NUDGE = 0.0137
# The data are altered by much more, so that even a search on a coarse grid must respond.
_ALTERATION = 0.4
_MEAN_OF_THE_WAVE = 0.5
_MOST_RESULTS, _MOST_OUTCOMES, _OUTCOMES_REPLAYED = 200, 20, 3


def confirm(history: History, case: Inversion) -> bool:
    """False if this is no inversion at all. If its verdict lacks proof, that is withheld."""
    if case.no_validation is not None or case.agreement is None:
        return True
    if not _passes_the_role_gate(history, case):
        return False
    if table := analysed_readings(case) or (not case.same_numbers and perturbed_readings(case)):
        case.no_validation = (
            f"The data inverted at {case.site.location} are worked out from typed or loaded "
            f"numbers ({table.location}), and come with no synthetic truth."
        )
        return True
    if may_be_weighted_readings(history, case):
        case.is_ambiguous = True
        case.withhold(
            "The data are stored numbers under weights that the solver's operator has too. Those "
            "numbers may be measurements."
        )
    elif not case.same_numbers:
        check_the_discrepancy(history, case)  # which may find that it is none
    if case.same_numbers:
        check_the_agreement(history, case)
    if case.agreement is not None:
        responds = _responds_to_the_data(case)
        is_a_guess = case.measured_on_result or (
            case.is_fit and case.data.node.size < SMALLEST_FIELD
        )
        if responds is None and is_a_guess and not case.same_numbers:
            case.withhold(
                f"The step at {case.site.location} could not be run again, and what was taken for "
                "its model is only a guess."
            )
        elif responds is None:
            case.notes.append(
                "The solver could not be run again on altered data. That it uses them is "
                "inferred from the record of the run."
            )
        elif not responds:
            case.withhold(f"The result at {case.site.location} did not change when the data did.")
    return True


def _passes_the_role_gate(history: History, case: Inversion) -> bool:
    """Whether the supposed data carry noise, descend from a truth, or are frozen output."""
    data = case.data
    if case.operator in sources_of(data.node) and stored_source(data) is not None:
        return False  # any table reproduces its own columns
    if data.noise or data.may_hold_noise or case.is_sample:
        return True
    is_a_pair = data.node.size < FEWEST_DATA and is_typed(data.node)  # it is matched by chance
    if case.is_fit and (is_a_pair or _is_a_column_of_the_operator(case)):
        return False
    are_weights = case.truth is not None and not varies(numbers(case.truth))  # such as Aᵀ1
    if (are_weights or not case.same_numbers) and rests_on_other_data(history, case):
        return False
    if not case.same_numbers and is_a_solvers_own_curve(history, case):
        return False
    recasts = ancestors([data.node], through=lambda node: only_moves(node) or node.name in FOURIER)
    if not (case.same_numbers or case.is_fit) and case.truth in recasts:
        return False  # an image that is sharpened and set against itself is no truth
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


def _is_a_column_of_the_operator(case: Inversion) -> bool:
    """Then the supposed data are some of the solver's own points, which any matrix reproduces."""
    operator, data = case.model_operator, case.data
    if operator is None or len(operator.shape) != 2 or operator.shape[0] != data.node.size:
        return False
    theirs, ours = pieces_of([operator]), pieces_of([data.node])
    columns = () if theirs.isdisjoint(ours) else numbers(operator).reshape(operator.shape).T
    return any(np.array_equal(column, data.observed) for column in columns)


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
    first_results = in_order(case.results)[:FIRST_RESULTS]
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
    change = _NUDGE * np.where(true == 0, norm(true) / true.size, true) * _wave(true.size)
    data = replayed_numbers(case.data.node, {truth: in_the_form_of(truth, true + change)})
    if data is None or data.size != case.data.node.size:
        return None
    moved = replayed_numbers(estimate, {case.data.node: in_the_form_of(case.data.node, data)})
    if moved is None or moved.size != true.size:
        return None
    return float(np.real(gain(change, moved - numbers(estimate))))


def _wave(size: int) -> Any:
    """A smooth pattern with a mean, so that a change is one of scale, and more."""
    return _MEAN_OF_THE_WAVE + np.cos(np.linspace(0.0, 2 * np.pi, size, endpoint=False))


def _responds_to_the_data(case: Inversion) -> bool | None:
    """Whether the first things that the solver computes from the data change with them."""
    data = case.data.node
    line = ancestors(in_order(case.results)[:_MOST_RESULTS], {data})
    after = descendants([data], in_order(line | {data}))
    # What a callback makes of the data is as much the solver's work, and is quicker to repeat.
    theirs = (node for node in in_order(after) if node in case.results or node.depth > data.depth)
    outcomes = [node for node in [*case.witnesses, *theirs] if node.numeric and node is not data]
    outcomes = [node for node in outcomes[:_MOST_OUTCOMES] if numbers(node) is not None]
    if not outcomes:
        return None
    observed = numbers(data)
    altered = observed * (1 + _ALTERATION * _wave(observed.size) / 2)
    changes = {data: in_the_form_of(data, altered)}
    for outcome in outcomes[:_OUTCOMES_REPLAYED]:
        again = replayed_numbers(outcome, changes)
        if again is None or not np.array_equal(again, numbers(outcome), equal_nan=True):
            return None if again is None else True
    return False
