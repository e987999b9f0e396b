"""A filter that is written out in the script: Kalman's, an observer, particles, or LMS.

    for z in 5 * np.sin(times) + noise:
        x = F @ x                        # constant velocity
        x = x + gain(P) @ (z - H @ x)

With the noise off, a filter that has found the true state predicts every reading of its own model
exactly. Its first few innovations are set free, which lets them steer it to any state, and the
least that the later ones can then be is δ. It can clear. The members of an ensemble are all set to
one free state, which can only convict. Where the last turns are not on the tape, it convicts only
if one formula gives the whole track, since a track may leave the model late.
"""

from __future__ import annotations

import functools
import math
from typing import Any

from crimecheck.tracing.criteria import EXACT
from crimecheck.tracing.query.filter_turns import FEWEST_MEASURED, Track
from crimecheck.tracing.query.fits import MOST_UNKNOWNS
from crimecheck.tracing.query.history import History, first_per_site, place
from crimecheck.tracing.query.innovations import (
    differs_between_runs,
    errors_of,
    is_offset,
    sides_of,
    turns_of,
    where_read,
    work_of_a_filter,
)
from crimecheck.tracing.query.inversion import Inversion, size_of
from crimecheck.tracing.query.late_turns import changes_on_its_own, may_leave_late
from crimecheck.tracing.query.refitting import Refit
from crimecheck.tracing.query.replay import replay
from crimecheck.tracing.query.similarity import norm, relative
from crimecheck.tracing.record.tape import Node, loop_of, loops_round
from crimecheck.tracing.rules.casebook import Casebook
from crimecheck.tracing.rules.transitions import ADVICE

_MOST_PLACES = 40  # differences in loops that are tried as the innovation
_MOST_TURNS = 60  # on which the free start is fitted, each step of which replays them all
_LEAST_STATE = 3  # numbers, for a state that is kept in several variables
_PERSISTS = 0.5  # the share of δ that must be left when twice as many innovations are free


def innovations(book: Casebook) -> list[Node]:
    """The first of each difference that a loop forms."""
    places = book.explained_places()
    inside = (node for node in book.loose() if sides_of(node) and loop_of(node))
    pairs = (node for node in inside if node.numeric and place(node) not in places)
    return first_per_site(pairs, 1)[:_MOST_PLACES]


def recognise_tracking(book: Casebook, first: Node) -> Inversion | None:
    """`first` is a difference in the first turn of a loop, which may be the innovation."""
    history = book.history
    track = Track(history, turns_of(history, first)[:_MOST_TURNS])
    if first in book.explained() or not track.is_a_filter() or not track.take_off_the_noise():
        return None
    # So many free innovations can steer it to any state. δ is measured after twice as many.
    few = (
        1
        if track.is_an_ensemble
        else math.ceil(max(track.state_size, _LEAST_STATE) / first.size) + 1
    )
    is_too_wide = not track.is_an_ensemble and 2 * few * first.size > MOST_UNKNOWNS
    if is_too_wide or len(track.turns) < 2 * few + FEWEST_MEASURED or track.may_only_follow():
        return None
    data = track.data(since=2 * few)
    # A level that stays is any smoother's, and a signal only to a filter that models it.
    has_signal = data.has_signal or (data.clean.any() and track.has_a_kalman_gain())
    found = track.least_innovations(few, 2 * few) if data.noise and has_signal else None
    if found is None:
        return None
    if size_of(found.residual, data).same_numbers:
        return _if_exact_to_the_end(history, first, found.unknowns, 2 * few)
    return None if track.is_an_ensemble else _if_it_persists(track, found, few)


def _if_it_persists(track: Track, found: Refit, few: int) -> Inversion | None:
    """`found` is what is left with so `few` innovations free."""
    if differs_between_runs(track.history, track.readings[-1]):
        return None
    if not track.has_a_gain_that_changes():
        return None  # a controller that follows a set point reads the same
    may_slip = track.is_stepped_as_the_truth() and track.is_told_of_changes()
    if may_slip and not track.lacks_a_nonlinear_term():
        return None  # δ may be only that of a control which comes one turn late
    # What more freedom takes away was only the filter's wrong start.
    freer = track.least_innovations(2 * few, 2 * few)
    if freer is None or norm(freer.residual) < _PERSISTS * norm(found.residual):
        return None
    if not (track.moves_by_itself(2 * few) or track.has_a_kalman_gain()):
        return None  # a running average, which has no model of the track
    case = Inversion.at_step(track.history, track.first[0], track.data(2 * few))
    case.measure(freer.residual)
    case.made = where_read(case.data.node)
    _name_what_is_shared(case, track)
    case.witnesses = [track.turns[2 * few]]
    case.notes.append(
        f"The figure is that of {len(track.turns) - 2 * few} turns of the filter, from the state "
        "that suits them best."
    )
    return case


def _if_exact_to_the_end(history: History, first: Node, start: Any, since: int) -> Inversion | None:
    """`start` is a state, or first innovations, after which the filter predicts the readings."""
    track = Track(history, turns_of(history, first))
    if not track.take_off_the_noise():
        return None
    is_cut_short = any(loop.untraced_turns for loop in loops_round(first)) or track.is_cut_short
    if is_cut_short and may_leave_late(track.readings[-1]):
        return None
    work = work_of_a_filter(history, first)
    if changes_on_its_own(history, track.readings[-1], work | track.steered):
        return None
    data, expected = track.data(since), track.expected(start, since)
    if not relative(expected, data.clean) < EXACT:
        return None
    case = Inversion.at_step(history, first, data)
    exact = functools.partial(replay, changes=track.changes(start), noise=track.noise)
    if any(is_offset(turns, data.sigma, exact) for turns in errors_of(history, case, work)):
        return None
    case.measure(expected - data.clean)
    _name_what_is_shared(case, track)
    case.made = where_read(data.node)
    case.witnesses, case.advice = [track.turns[since]], ADVICE
    return case


def _name_what_is_shared(case: Inversion, track: Track) -> None:
    case.share(sorted(track.shared_functions()))
    if not case.shared and (matrices := track.shared_matrices()):
        case.share_operator(matrices[0])
