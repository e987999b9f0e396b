"""The step at which a filter sets a reading against what it expected, for one state or for many."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from crimecheck.tracing.query.history import History, first_per_site, only_moves
from crimecheck.tracing.query.inversion import Inversion
from crimecheck.tracing.query.long_tracks import in_rows
from crimecheck.tracing.query.noise import noise_sources
from crimecheck.tracing.query.replay import numbers, replay_all, value_of
from crimecheck.tracing.query.similarity import flat, np
from crimecheck.tracing.record.tape import Node, ancestors, in_order, latest, loop_of, module_of
from crimecheck.tracing.values import as_array

_MOST_RUNS = 12  # of an outer loop, that are compared with the first
_FEWEST_TURNS_OF_A_RUN = 8
# An error is an offset if, over so many late turns, it is this many times the noise and its
# scatter.
_FEWEST_LATE_TURNS, _STANDS_OUT = 8, 2.0
_ONE_STANDS_OUT = 5.0  # times the noise, for a single error that still has its own noise


def sides_of(step: Node) -> list[Node]:
    """The two terms of a difference, or the value and the mean of a density. Otherwise nothing."""
    if step.name == "sub":
        return step.inputs if len(step.inputs) == 2 else []
    if step.name not in ("pdf", "logpdf") or not module_of(step.function).startswith("scipy.stats"):
        return []
    means = (step.keywords.get("loc"), step.keywords.get("mean"))
    given = [side for side in (*step.args[:2], *means) if type(side) is Node]
    return given[:2] if len(given) > 1 else []


def turns_of(history: History, first: Node) -> list[Node]:
    """The same step in each turn of one run, for as long as both its sides have a history."""
    steered = history.after([first])
    later = (turn for turn in history.twins(first) if turn.index >= first.index)
    return list(itertools.takewhile(lambda turn: turn in steered and sides_of(turn), later))


def work_of_a_filter(history: History, first: Node) -> set[Node]:
    """What it computes from its `first` innovation on, and is given apart from readings."""
    steered = history.after([first])
    work = ancestors(history.twins(first)[-1:]) & steered
    return ancestors(work, history.after(noise_sources(history)) - steered)


def differs_between_runs(history: History, reading: Node, in_turns: bool = True) -> bool:
    """Whether an outer loop runs the filter again on other signals, and not only on new noise.

    `reading` is a late one of the first run, or all of that run's at once.
    """
    runs: dict[Any, list[Node]] = {}
    for twin in history.twins(reading):
        runs.setdefault(loop_of(twin) if in_turns else twin, []).append(twin)
    first, *later = runs.values()
    turn = next(run.index(reading) for run in runs.values() if reading in run)
    alike = [run[min(turn, len(run) - 1)] for run in (first, *later[:_MOST_RUNS])]
    is_one_run = len(alike) == 1 or (in_turns and len(first) < _FEWEST_TURNS_OF_A_RUN)
    if is_one_run:  # an inner loop over sensors or members is no run
        return False
    clean = list(map(flat, replay_all(alike, {}, noise_sources(history))))
    return any(vector is None or not np.array_equal(vector, clean[0]) for vector in clean)


def where_read(reading: Node) -> str:
    """The line that last computed a reading, and did not only store or move it."""
    line = latest(ancestors([reading], through=_only_passes_on))
    computed = (node for node in line if not _only_passes_on(node) and node.parents)
    return next(computed, reading).location


def _only_passes_on(node: Node) -> bool:
    return only_moves(node) or node.name == "store" or node.kind in ("summary", "pack")


def errors_of(history: History, case: Inversion, own: set[Node]) -> Iterator[list[Node]]:
    """For each place where a true state is taken from an estimate, that step in all its turns.

    `own` is the filter's work, whose differences are no errors.
    """
    sites = {node.site for node in own}
    making = {node.site for node in ancestors([case.data.node])}
    differences = (n for n in in_order(case.results) if n.name == "sub" and n.site not in sites)
    for first in first_per_site((node for node in differences if node.numeric), 1):
        truths = [side for side in sides_of(first) if side not in case.results]
        if any(node.site in making for node in ancestors(truths, through=_only_passes_on)):
            yield history.twins(first)


def is_offset(turns: list[Node], sigma: float, exact: Callable[[Node], Any] | None = None) -> bool:
    """Whether an estimate settles beside its truth, as it does when a sensor is biased.

    The model then gives the readings exactly, but from another state than the true one. `turns` are
    those of one error. Where they are too few to tell that from noise, `exact` is asked for what
    the last one's sides would be without it.
    """
    if any(numbers(turn) is None for turn in turns):
        return False
    errors = np.array(list(map(numbers, turns))).real
    if len(turns) == 1:
        errors = in_rows(errors, turns[0].shape)
    late = errors[len(errors) // 2 :]
    if len(late) >= _FEWEST_LATE_TURNS:
        least = _STANDS_OUT * np.maximum(late.std(axis=0), sigma)
        return bool(np.any(np.abs(late.mean(axis=0)) > least))
    sides = [flat(exact(side)) for side in sides_of(turns[-1])] if exact else []
    # A state that only noise moves is zero without it, and tells nothing.
    if not sides or any(side is None or not side.any() for side in sides):
        return bool(abs(numbers(turns[-1])).max() > _ONE_STANDS_OUT * sigma)
    is_comparable = sides[0].size == sides[1].size
    return is_comparable and bool(abs(sides[0] - sides[1]).max() > _STANDS_OUT * sigma)


def of_one_member(values: Any, reading: Node) -> Any:
    """A prediction as a vector of the reading's size. Of an ensemble's, the first is taken."""
    array = as_array(values)
    if array is None or array.size == reading.size:
        return None if array is None else array.ravel() * 1.0
    shape = (1,) * (array.ndim - len(reading.shape)) + reading.shape
    first = array[tuple(slice(size) for size in shape)] if len(shape) == array.ndim else array
    return first.ravel() * 1.0 if first.size == reading.size else None


def resamplings(predictions: Iterable[Node]) -> dict[Node, Any]:
    """The indices by which members were picked. Among equal members any will do, so they stay."""
    picks = (node for node in ancestors(predictions) if node.name == "item" and len(node.args) > 1)
    keys = ancestors((key for node in picks for key in node.parents[1:]), through=_is_a_tuple)
    arrays = {key: as_array(value_of(key)) for key in keys if key.numeric and key.size > 1}
    indices = (
        key for key, array in arrays.items() if array is not None and array.dtype.kind in "iu"
    )
    return {key: value_of(key) for key in indices}


def _is_a_tuple(node: Node) -> bool:
    return node.kind == "pack" and not node.numeric
