"""An inversion with no forward model to be seen: a closed form, or a library's inverse routine.

    volts = thermocouple(kelvin)
    assert np.allclose(temperature(volts), kelvin)

It starts where a result meets its truth, and works back to the data between them. It convicts if
noise-free data give back the truth exactly, and still do when the truth is nudged; or if the two
directions belong together (`inverse_pairs`). It can clear only where the solver's own
discretisation cannot have made the data.
"""

from __future__ import annotations

from typing import Any

from crimecheck.tracing.criteria import EXACT, SMALL
from crimecheck.tracing.query.formulas import is_closed_form
from crimecheck.tracing.query.history import (
    A_POINT,
    SMALLEST_FIELD,
    History,
    combines_points,
    only_moves,
    sources_of,
)
from crimecheck.tracing.query.inversion import Inferred, Inversion, Measured, functions_behind
from crimecheck.tracing.query.meetings import TruthComparison
from crimecheck.tracing.query.noise import Data
from crimecheck.tracing.query.origins import mark_if_not_synthetic
from crimecheck.tracing.query.replay import in_the_form_of, numbers, replay
from crimecheck.tracing.query.routes import Passage, data_on, is_inverse_call, path_of, stages_on
from crimecheck.tracing.query.similarity import (
    flat,
    is_constant,
    is_rescaled,
    np,
    relative,
    scaled_error,
    varies,
)
from crimecheck.tracing.query.steps import is_library_work, solves, solves_a_forward_problem
from crimecheck.tracing.record.tape import (
    ancestors,
    latest,
    loop_of,
)
from crimecheck.tracing.routines import APPLYING, CHOOSING, interpolates
from crimecheck.tracing.rules.casebook import Casebook
from crimecheck.tracing.rules.confirmation import follows_a_nudge
from crimecheck.tracing.rules.inverse_pairs import calls_of, find_round_trip, same_machinery
from crimecheck.tracing.values import parameters_of

_ROOT_TOLERANCE = 1e-4  # of a root finder that is left at its defaults
_WORST_RECOVERY = 0.7  # a noise-free result that is further off is no estimate of this truth
_FOLLOWS_EXACTLY = 1e-2  # the share of a nudge that an exact inverse may miss
_LAST_TURN = 30  # steps
_FEW_VALUES = 3  # so few may all lie on the solver's grid


def recognise_claim(book: Casebook, claim: TruthComparison) -> Inversion | None:
    """Find the data between the truth and its estimate, and the step that inverts them."""
    history, (_, estimate, truth) = book.history, claim
    path, source = path_of(claim), ancestors([truth])
    stages = stages_on(path)
    data = data_on(history, claim, path, stages) if path else None
    if data is None or data.observed is None or data.node in source:
        return None
    inverse = [node for node in path if node.index > data.node.index]
    if not inverse:
        return None
    later = [stage for stage in stages if stage.index > data.node.index]
    step = next(filter(is_inverse_call, later), later[0] if later else inverse[-1])
    if not data.noise and (isinstance(step.function, type) or solves_a_forward_problem(step)):
        return None  # put into an object and taken out again; or no inverse problem
    if not data.noise and any(node.site is step.site for node in data.signal):
        return None  # the next step of the simulation that made them
    are_known = any(relative(data.observed, case.data.observed) == 0 for case in book.cases)
    if are_known and not is_library_work(step):
        return None  # a further use of data that were judged
    case = Inversion.at_step(history, step, data)
    if claim.node is not estimate:
        case.comparisons = [claim]
    case.truth, case.resembles_truth = truth, True
    return _measure_closed_form(book, Passage(case, claim, step, inverse))


def _measure_closed_form(book: Casebook, route: Passage) -> Inversion | None:
    """Set aside denoising and identities, and weigh the noise-free result against the truth."""
    case, data, target = route.case, route.data, numbers(route.truth)
    if data.clean is None:
        case.withhold("The noise could not be taken off the data.")
        return case
    if data.noise and route.truth.size > 1 and not data.has_signal:
        return None
    if data.noise and (is_rescaled(data.clean, target) or is_constant(data.clean)):
        case.no_validation = (
            f"The data at {data.node.location} are the truth itself plus noise: denoising or "
            "averaging, with no forward model."
        )
        searches = [is_inverse_call(n) or loop_of(n) or n.name in CHOOSING for n in route.inverse]
        searches += [interpolates(node.name) for node in route.inverse]  # a spline is a model too
        if any(searches) or any(map(solves, case.results)):
            case.may_validate = (
                f"A model of the signal may be fitted at {case.site.location}, but none was found."
            )
        return case
    if not data.noise and (relative(data.clean, target) < SMALL or _only_reorders(data, target)):
        return None  # nothing was undone
    recovered = flat(replay(route.estimate, {}, set(data.noise)))
    if not _weigh(book.history, route, scaled_error(recovered, target)):
        return None
    design = ancestors([route.truth]) | (route.solvers_side - book.history.after([data.node]))
    estimates: list[Any] = [] if recovered is None else [recovered]
    if case.no_validation is None:
        mark_if_not_synthetic(case, book.cases, estimates, design)
    return case


def _only_reorders(data: Data, truth: Any) -> bool:
    """A library may keep an array in another layout, and hand it back."""
    return data.clean.size == truth.size and np.array_equal(np.sort(data.clean), np.sort(truth))


def _weigh(history: History, route: Passage, error: float) -> bool:
    """`error` is that of the noise-free result. False if this is no inversion."""
    case, step, forward = route.case, route.step, route.forward
    if _is_a_users_routine(route) and not _inverts_a_closed_form(route):
        return False
    callbacks = {node for node in step.extras if node.index > route.data.node.index}
    if (shared := functions_behind(callbacks) & calls_of(forward, 0)) and error < _ROOT_TOLERANCE:
        case.agreement = Inferred("the solver finds a root of the function that made the data")
        case.share(sorted(shared))
        return True
    if error < EXACT and (forward or route.data.noise or is_inverse_call(step)):
        return _is_an_exact_inverse(route, error)
    if same_machinery(case, step, forward, route.solvers_side):
        return True
    is_users_pair = step.kind == "user" and any(node.kind == "user" for node in forward)
    is_a_routine = is_library_work(step) or (step.kind == "user" and _inverts_a_closed_form(route))
    if not (route.data.noise or is_a_routine or is_users_pair):
        return False
    # Without noise, two functions of the user's may be two halves of one forward model.
    is_a_test = bool(route.data.noise) or not is_users_pair or route.claim.asserted
    if error < _WORST_RECOVERY and is_a_test and _cannot_be_a_crime(history, route):
        case.agreement, case.measured_on_result = Measured(error), True
        case.notes.append(
            "The solver has no forward model to be seen, so the discrepancy is inferred from its "
            "noise-free result, and the figure is that result's error."
        )
        case.share(sorted(calls_of(route.inverse) & calls_of(forward)))
    elif _is_a_forward_run(route):
        case.no_validation = case.may_validate = (
            f"The routine at {step.location} smooths a closed form, as a forward model does. A "
            "heavily regularised inverse would too."
        )
    else:
        case.withhold("The solver's forward model could not be found, so δ was not measured.")
    return True


def _is_a_users_routine(route: Passage) -> bool:
    """A function whose result is only like a truth. Most such are no solvers."""
    is_alone = not any(node.kind == "user" for node in route.forward)
    return route.step.kind == "user" and route.claim.node is route.estimate and is_alone


def _inverts_a_closed_form(route: Passage) -> bool:
    is_apart = route.truth.size >= SMALLEST_FIELD and route.truth not in route.data.signal
    return is_apart and is_closed_form(route.data, route.step) and route.direction == "inverse"


def _is_a_forward_run(route: Passage) -> bool:
    is_unmarked = route.has_only_closed_forms and is_closed_form(route.data, route.step)
    return is_unmarked and route.direction == "forward"


def _is_an_exact_inverse(route: Passage, error: float) -> bool:
    """Conclude from an exact result. False if that is only algebra, and no inversion."""
    case, calls = route.case, [node for node in route.forward if node.kind in ("user", "library")]
    is_undone_by_a_call = any(node.kind in ("user", "library") for node in route.inverse)
    is_a_fit = is_library_work(route.step) and route.truth.size * 2 < route.data.node.size
    if not route.data.noise and route.forward and not (is_a_fit or (calls and is_undone_by_a_call)):
        return False  # an identity of algebra
    if not route.data.noise and _checks_a_solution(route):
        return False
    if not _is_exact_by_design(route):
        case.withhold(
            "The answer is exact, but it could not be shown to stay so for another truth. A grid "
            "that happens to hold the answer gives the same."
        )
        return True
    case.agreement, case.measured_on_result = Measured(error), True
    case.notes.append("The figure is the error of the result, computed from noise-free data.")
    has_a_model = any(node.kind == "user" or is_library_work(node) for node in calls)
    is_a_pair = route.truth.size == route.data.node.size or (
        has_a_model and route.step.kind != "op"
    )
    if route.forward and is_a_pair:
        find_round_trip(case, "and the result equals the input to rounding")
    return True


def _checks_a_solution(route: Passage) -> bool:
    """It is put back into its equation, which a routine solved, or a loop drove to balance."""
    if route.step.name in APPLYING and any(map(solves, route.forward)):
        return True
    if any(solves(node) or loop_of(node) for node in route.inverse):
        return False
    sides = (node for node in route.forward if loop_of(node) and not only_moves(node))
    true = numbers(route.truth)
    sized = latest((node for node in sides if node.size == true.size), _LAST_TURN)
    return any(scaled_error(numbers(node), true) < EXACT for node in sized)


def _is_exact_by_design(route: Passage) -> bool:
    """An exact answer alone convicts no one: it must come from this truth, and any would do."""
    origins = sources_of(route.truth) & route.data.signal
    if not origins:
        return route.truth.size > _FEW_VALUES and _have_one_origin(route)
    picks = any(is_inverse_call(node) or node.name in CHOOSING for node in route.inverse)
    if route.truth.size > _FEW_VALUES or not picks:
        return True
    if route.truth not in origins:
        return False
    followed = follows_a_nudge(route.case, route.truth, route.estimate)
    return followed is not None and abs(followed - 1) < _FOLLOWS_EXACTLY


def _have_one_origin(route: Passage) -> bool:
    """The truth and the data are both computed from a field that the solver is not given."""
    models = (node for node in route.data.signal if node.kind == "user" or is_library_work(node))
    given = {node for model in models for node in model.inputs} - route.solvers_side
    fields = (node for node in given & ancestors([route.truth]) if node.size >= SMALLEST_FIELD)
    return any(varies(np.diff(numbers(field))) for field in fields)  # an even ramp is only a grid


def _cannot_be_a_crime(history: History, route: Passage) -> bool:
    """Whether the result's error shows a difference of model, and not the solver's own limits.

    A regularised or unconverged solver misses the truth on its own data too.
    """
    data, truth, forward = route.data, route.truth, route.forward
    if route.step.depth or (truth in data.signal and is_rescaled(data.clean, numbers(truth))):
        return False  # a term of some objective; or there was nothing to undo
    if truth.size > data.node.size and np.isin(data.clean, numbers(truth)).all():
        return False  # some of the truth's own values, between which the solver may fill in
    if any(parameters_of(node.function) for node in route.inverse):
        return False  # a trained module's model is whatever made its training set
    if route.has_only_closed_forms and route.direction != "inverse":
        return False  # it may be a forward run, checked against a closed form
    if truth.size >= SMALLEST_FIELD and truth not in data.signal:
        is_hidden = not is_closed_form(data, route.step)
    elif truth.size >= SMALLEST_FIELD:  # the data must come from no discretised operator
        is_hidden = not _goes_point_by_point(route) or any(
            is_library_work(node) or combines_points(node)
            for node in forward
            if node.size >= SMALLEST_FIELD
        )
    else:  # a formula has no limits of its own, but a search or an iteration has
        is_hidden = any(
            is_inverse_call(node)
            or node.name in CHOOSING
            or node.kind == "summary"
            or loop_of(node) is not loop_of(data.node)
            for node in route.inverse
        )
    solves_both_ways = is_library_work(route.step) and any(map(solves, forward))
    set_up = list(route.solvers_side - set(route.inverse))
    shares_set_up = bool(calls_of(set_up) & calls_of(list(data.signal)))
    # A difference that goes on to steer the solver is no comparison with the truth.
    later = history.after([route.claim.node]) - {route.estimate}
    steers = any(
        node.site is route.estimate.site for node in later if node.kind == route.estimate.kind
    )
    return not (
        is_hidden or solves_both_ways or shares_set_up or steers or _shares_an_operator(route)
    )


def _goes_point_by_point(route: Passage) -> bool:
    """Whether a nudge to one of the truth's values moves no more than its share of the data."""
    data, truth = route.data, route.truth
    values = numbers(truth)
    nudged = values + SMALL * np.abs(values).max() * (np.arange(truth.size) == values.argmax())
    moved = flat(replay(data.node, {truth: in_the_form_of(truth, nudged)}, set(data.noise)))
    if moved is None or moved.size != data.clean.size:
        return False
    return bool(np.count_nonzero(moved != data.clean) * truth.size <= moved.size)


def _shares_an_operator(route: Passage) -> bool:
    """The solver is given a kernel, a matrix or random numbers that went into the data."""
    data, truth = route.data.node, route.truth
    line = ancestors([data])
    given = ancestors([route.estimate], [data], lambda node: node.size != 1)
    if truth.name == "item" and truth.size > 1 and not given.isdisjoint(truth.parents):
        return True  # the "truth" is a part of the solver's design
    applied = {operand for node in line if combines_points(node) for operand in node.inputs}
    both = given & line - {truth}
    return any(node.size > A_POINT and (node in applied or node.kind == "draw") for node in both)
