"""A twin experiment: the estimator steps its states as the truth was stepped, or nearly so.

    for _ in range(100):
        true = step(true) + noise
        members = analyse([step(member) for member in members], see(true) + noise)

The estimator may be any filter, smoother or 4D-Var, written out or a library's. Nothing need be
seen of how it corrects its states. Three things are shown:

1. One of its functions or matrices, with its own settings, takes each true state to the next
   (`orbits`, `state_maps`), and it adds nothing to the result (`stepping`).
2. Noisy readings of those states steer it (`readings`).
3. Without their noise, they are what its own way of observing makes of the true states.

It can clear, where a function that steps the estimator's states leaves the true ones, and the
estimator learns none of its settings.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import time
from collections.abc import Iterator
from types import CodeType

from crimecheck.tracing.criteria import spread
from crimecheck.tracing.query.estimators import User, users
from crimecheck.tracing.query.history import History
from crimecheck.tracing.query.innovations import differs_between_runs
from crimecheck.tracing.query.inversion import (
    Function,
    Inferred,
    Inversion,
    Measured,
    functions_behind,
    functions_called,
    identity,
)
from crimecheck.tracing.query.late_turns import changes_on_its_own
from crimecheck.tracing.query.orbits import Orbit, Step, orbits
from crimecheck.tracing.query.readings import Assimilation
from crimecheck.tracing.query.similarity import norm, np
from crimecheck.tracing.query.state_maps import (
    Called,
    Matrix,
    StateMap,
    is_same,
    tolerance_of,
)
from crimecheck.tracing.query.stepping import is_fed_its_results, is_the_step
from crimecheck.tracing.record.tape import Node
from crimecheck.tracing.record.time_limits import time_limit
from crimecheck.tracing.routines import INTEGRATING
from crimecheck.tracing.rules.casebook import Casebook

ADVICE = "Step the truth with physics, or in finer steps, that the filter's model lacks."
_MOST_CALLED = 60  # steps on which a function is tried, spread over all that are on the tape
_FEWEST_STEPS = 2  # one could be met by chance, as at a fixed point
_FREE_RUN = 30  # steps over which a model's error may add up, as it does between readings
_LEAST_SECONDS, _SHARE_OF_THE_RUN = 2.0, 0.4
_SECONDS_TO_FINISH = 1.0  # for an estimator that was begun in time
_NEARLY = 0.4  # of a step's length: two steps for one, or one for two, are off by more


def steps(book: Casebook) -> Iterator[Node]:
    """The last work at each place where states are worked on, if any states are read with noise."""
    places = users(book.history) if orbits(book.history) else []
    lasts = dict.fromkeys(user.work[-1] for user in places)
    # This rule comes early, and must leave the others their time.
    end = _LEAST_SECONDS + (1 + _SHARE_OF_THE_RUN) * time.process_time()
    book.history.remembered["end of transitions"] = end
    unread = (node for node in lasts if not any(node in case.results for case in book.cases))
    return itertools.takewhile(lambda _: time.process_time() < end, unread)


def recognise_transition(book: Casebook, last: Node) -> Inversion | None:
    """`last` is the last work of what may be an estimator."""
    left = book.history.remembered["end of transitions"] - time.process_time()
    with contextlib.suppress(TimeoutError), time_limit(left + _SECONDS_TO_FINISH):
        return _at_last_work(book, last)
    return None


def _at_last_work(book: Casebook, last: Node) -> Inversion | None:
    history = book.history
    for user in (user for user in users(history) if user.work[-1] is last):
        for recognise in (_with_the_same_step, _with_another_step):
            read = (orbit for orbit in orbits(history) if _may_read(user, orbit))
            if case := next(filter(None, (recognise(orbit, user) for orbit in read)), None):
                case.results |= history.after(user.work)
                book.taken.update(user.spans)
                return case
    return None


def _with_the_same_step(orbit: Orbit, user: User) -> Inversion | None:
    """The conviction, if one of the estimator's ways of stepping is the truth's."""
    size = orbit.size
    ways = itertools.chain(
        user.maps(size), user.driven(size), user.integrated(orbit.nodes[0], size)
    )
    stepping = next((way for way in ways if _steps(way, orbit) and is_the_step(way, user)), None)
    if stepping is None or orbit.may_change_late({node.site for node in user.work}):
        return None
    case = _as_inversion(orbit, user, stepping)
    if case is None or changes_on_its_own(
        orbit.history, case.data.node, orbit.earlier | case.results
    ):
        return None
    case.agreement = Inferred(
        "the estimator's own step takes each true state to the next, and it observes a state as "
        "the readings do"
    )
    return case


def _with_another_step(orbit: Orbit, user: User) -> Inversion | None:
    """The pass, if the estimator's one way of stepping is near the truth's, and is not it."""
    ways = [way for way in user.maps(orbit.size) if isinstance(way, Called) and not way.inputs]
    stepping = next((w for w in ways if _nearly_steps(w, orbit) and is_the_step(w, user)), None)
    if stepping is None or _has_the_true_step(orbit):
        return None
    if differs_between_runs(orbit.history, orbit.nodes[-1], len(orbit.nodes) > 1):
        return None
    case, state = _as_inversion(orbit, user, stepping), orbit.first_steps[-1][0]
    if case is None or not is_fed_its_results(stepping, user, state, case.witnesses[0]):
        return None
    # An integrator's own error would grow in a free run, past what is allowed for.
    integrates = any(node.name in INTEGRATING for node in (*orbit.earlier, *user.work))
    size = _drift(stepping, orbit, case.data.sigma, may_run_free=not integrates)
    if size is None or size.same_numbers:
        return None
    case.agreement, case.solver_steps = size, user.work
    case.notes.append("The figure is that of the estimator's step, on the true states.")
    return case


def _nearly_steps(way: Called, orbit: Orbit) -> bool:
    """Whether it moves a true state about as far as it goes, and the same way."""
    moving = orbit.first_moves
    return len(moving) > _FEWEST_STEPS and all(
        (image := way.image(state, state.size)) is not None
        and norm(image - following) < _NEARLY * norm(state - following)
        for state, following in moving[::-1]
    )


def _has_the_true_step(orbit: Orbit) -> bool:
    """Whether any estimator has, such as one of a bank, or one that takes it in stages."""
    history = orbit.history
    readers = [user for user in users(history) if _may_read(user, orbit)]
    near = [other for other in orbits(history) if other.nodes[-1] in orbit.later]
    near = [other for other in near if other.nodes[0] in orbit.earlier]
    return any(
        way.takes(*other.first_steps[-1])
        for other in (other for other in near if other.first_steps)
        for user in readers
        for way in (*user.maps(other.size), *user.integrated(other.nodes[0], other.size))
    )


def _drift(way: Called, orbit: Orbit, sigma: float, may_run_free: bool) -> Measured | None:
    """How far it goes from the true states: running free, unless noise moves those too."""
    steps, state, found = orbit.steps[:_FREE_RUN], None, []
    for (before, _), (_, reached) in zip(steps, [(None, None), *steps]):
        runs_on = may_run_free and reached is not None and is_same(before, reached)
        state = way.image(state if runs_on else before, before.size)
        if state is None:
            return None
        found.append(state)
    true = np.array([following for _, following in steps]).T.ravel()
    size = norm(np.array(found).T.ravel() - true)
    if not (steps and size < math.inf):
        return None
    rounding = _FREE_RUN * tolerance_of(true, found[-1]) * norm(true) / spread(true)
    return Measured(size / spread(true), size / sigma if sigma else None, rounding)


def _may_read(user: User, orbit: Orbit) -> bool:
    """Whether readings come before its last work, and its first is no part of the orbit's."""
    return orbit.earlier.isdisjoint([user.work[0], user.work[-1]]) and user.work[-1] in orbit.noisy


def _steps(way: StateMap, orbit: Orbit) -> bool:
    """Whether it takes each true state to the next."""
    moving = orbit.first_moves
    if len(moving) < _FEWEST_STEPS or not way.takes(*moving[1]):
        return False
    tried: list[Step] = orbit.steps
    if isinstance(way, Called):
        if way.inputs:  # only for these steps are they known
            known = [step for step in tried if way.call_with(step[0]) is not None]
            tried = known if len(known) >= _FEWEST_STEPS else tried[: 2 * _FEWEST_STEPS]
        tried = tried[:: -(len(tried) // _MOST_CALLED + 1)]
    return all(way.takes(*step) for step in tried)


def _as_inversion(orbit: Orbit, user: User, stepping: StateMap) -> Inversion | None:
    """The case, with no verdict yet. None unless readings of these states steer the estimator."""
    history = orbit.history
    assimilation = Assimilation(orbit, user, stepping)
    found = assimilation.data()
    if found is None:
        return None
    meeting, data = found
    case = Inversion.at_step(history, meeting.step, data)
    case.witnesses, case.advice = [meeting.step], ADVICE
    case.made = assimilation.where_made(data.node).location
    if isinstance(stepping, Matrix) and stepping.node in orbit.earlier:
        case.share_operator(stepping.node)
    theirs = _functions_run(history, orbit.earlier) | functions_behind(orbit.earlier)
    ours = [identity(key) for key in user.calls if isinstance(key, CodeType)]
    ours += sorted(_functions_run(history, set(user.work)))
    case.share(dict.fromkeys(function for function in ours if function in theirs))
    return case


def _functions_run(history: History, nodes: set[Node]) -> set[Function]:
    """Those that were called back too."""
    spans = (span for span in history.spans if span.node in nodes and span.kind == "library")
    return functions_called(nodes) | {identity(code) for span in spans for code in span.samples}
