"""Fitting a few of a stored run's replicates again, to see whether it still holds."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from crimecheck.core.outcomes import Failure, Outcomes, join
from crimecheck.core.types import Array
from crimecheck.execution.lanes import ProcessLane
from crimecheck.execution.study import Study
from crimecheck.execution.workers import WorkerLost, Workers
from crimecheck.runner.replicates import score_span

MOST_REPLAYS = 3
# How far a replay may stray, as a share of the typical error. Threads and batches move the point
# where an optimiser stops by less, and a million replicates could not resolve ten times as much.
SAME_FIT = 1e-4
_ROUNDING = 1e-13  # relative; it decides only where the errors are the arithmetic's own
# A smaller share of timeouts may be the work of a busy hour, and no reason to throw a run away.
_STRAY_TIMEOUTS = 0.01

POINT = ("truth", "estimate", "se")
INTERVAL = ("lower", "upper", "width")


def first_difference(
    study: Study, stored: Outcomes, workers: Workers, most: int, turn: int
) -> str | None:
    """Replay at most `most` fits, and say how the first that differs does so.

    turn: any number that changes from call to call, so that calls look at other replicates.
    """
    with shielded(workers, stored) as safe:
        for replicate in telling_replicates(stored, turn)[:most]:
            again, labels = _refit(study, replicate, safe)
            if difference := next(differences(stored, again, SAME_FIT, labels), None):
                return difference
    return None


def shielded(workers: Workers, stored: Outcomes) -> AbstractContextManager[Workers]:
    """A fit that killed a worker would kill this process, so it is replayed in another."""
    if workers.lanes or all(failure.kind != "crash" for failure in stored.failures):
        return nullcontext(workers)
    return Workers(lanes=[ProcessLane(1)])


def telling_replicates(stored: Outcomes, turn: int) -> list[int]:
    """The replicates in which a change is most likely to show, the likeliest first.

    A change to every fit shows in any of them. One to a few fits (a bound, a clip, a second try)
    shows in those that went furthest wrong, or failed.
    """
    rng = np.random.default_rng(turn)
    timed_out = [failure.replicate for failure in stored.failures if failure.kind == "timeout"]
    ignored = set(timed_out) if len(timed_out) < _STRAY_TIMEOUTS * stored.attempted else set()
    failed = [failure.replicate for failure in stored.failures if failure.replicate not in ignored]
    picks = [failed[rng.integers(len(failed))]] if failed else []
    if stored.replicate.size:
        wildness = _wildness(stored)
        # A column for each way of going wrong: each parameter too high, then each too low.
        ends = np.hstack([wildness, -wildness])
        wildest = int(ends.max(axis=0).argmax())
        opposite = (wildest + len(stored.parameters)) % ends.shape[1]
        no_interval = np.flatnonzero(np.isnan(stored.columns["width"]).any(axis=1))
        if 0 < no_interval.size < stored.replicate.size:  # a failure of a kind
            picks.append(stored.replicate[rng.choice(no_interval)])
        picks.insert(0, stored.replicate[ends[:, wildest].argmax()])
        picks.append(stored.replicate[ends[:, opposite].argmax()])
        if others := [end for end in range(ends.shape[1]) if end not in (wildest, opposite)]:
            picks.append(stored.replicate[ends[:, rng.choice(others)].argmax()])
        picks.append(rng.choice(stored.replicate))
    return list(dict.fromkeys(map(int, picks)))


def _wildness(stored: Outcomes) -> Array:
    """Each error's distance from its parameter's median, in units of the usual distance."""
    with np.errstate(all="ignore"):
        error = stored.columns["estimate"] - stored.columns["truth"]
        error = np.where(np.isfinite(error), error, 0.0)
        off = error - np.median(error, axis=0)
        return np.asarray(np.nan_to_num(off / np.abs(off).mean(axis=0)))


def _refit(study: Study, replicate: int, workers: Workers) -> tuple[Outcomes, tuple[str, ...]]:
    """One replicate, and the columns that can be compared. A lost worker is a failed fit."""
    ((_, result),) = workers.spread(study.parcel, _fit_once, [range(replicate, replicate + 1)])
    if isinstance(result, WorkerLost):
        return Outcomes(failures=[Failure(replicate, result.kind, str(result))]), POINT
    outcomes, labels = result
    return outcomes, labels


def _fit_once(study: Study, start: int, stop: int) -> tuple[Outcomes, tuple[str, ...]]:
    """With one call of the solver. It also gives the columns that can then be compared."""
    spare = study.but()
    vars(spare)["replicates"] = study.replicates  # a twin's first data can be costly
    vars(spare).pop("fitter", None)
    # Finding the degrees of freedom would take more calls. Without them, `se` stands for the ends.
    spare.fitter.may_probe = False
    outcomes = score_span(spare, start, stop)
    return outcomes, POINT if spare.fitter.skipped_probe else POINT + INTERVAL


def replayed(study: Study, spans: Iterable[range], workers: Workers, unit: int = 1) -> Outcomes:
    """These replicates, fitted again `unit` at a time. However many of them fail, it goes on."""
    return join(
        [
            Outcomes(failures=[Failure(span.start, result.kind, str(result))])
            if isinstance(result, WorkerLost)
            else result
            for span, result in workers.spread(study.parcel, score_span, spans, unit)
        ]
    )


def differences(
    stored: Outcomes, again: Outcomes, tolerance: float, labels: tuple[str, ...] = POINT + INTERVAL
) -> Iterator[str]:
    """How the replicates of `again` differ from their stored selves: "7 fails now"."""
    failed_before = {failure.replicate: failure.kind for failure in stored.failures}
    for number, kind, _ in again.failures:
        if number not in failed_before:
            yield f"{number} fails now"
        elif kind != failed_before[number]:
            yield f"{number} fails in another way now"
    yield from (f"{number} succeeds now" for number in again.replicate if number in failed_before)
    if not (again.replicate.size and stored.replicate.size):
        return
    if again.parameters != stored.parameters:
        yield f"{again.replicate[0]} has the parameters {', '.join(again.parameters)} now"
        return
    both, old_rows, new_rows = np.intersect1d(
        stored.replicate, again.replicate, return_indices=True
    )
    named: set[int] = set()  # a replicate is named once, though all its columns will differ
    for what, old, new, unit in _quantities(stored, again, labels):
        old, new = old[old_rows], new[new_rows]
        close = np.isclose(old, new, rtol=_ROUNDING, atol=tolerance * unit, equal_nan=True)
        if not close.all() and (at := int(close.argmin())) not in named:
            named.add(at)
            yield f"{both[at]} gives {what} {new[at]:.10g}, not {old[at]:.10g}"


def _quantities(
    stored: Outcomes, again: Outcomes, labels: tuple[str, ...]
) -> Iterator[tuple[str, Array, Array, float]]:
    """Each column of both, with the size against which a difference counts."""
    for at, name in enumerate(stored.parameters):
        # The smaller of the two, so that an edit cannot widen its own tolerance.
        typical = min(typical_error(stored, name), typical_error(again, name))
        for label in labels:
            old, new = stored.columns[label][:, at], again.columns[label][:, at]
            # An error bar may be far larger than the errors, and then so may its rounding.
            bar = _median_size(again.columns["se"][:, at]) if label not in POINT[:2] else 0.0
            yield f"{name} the {label}", old, new, max(typical, bar)
        if name in stored.fields and "width" in labels:  # it has no ends to imply its coverage
            old, new = (np.nan_to_num(side.of(name)["covered"]) for side in (stored, again))
            yield f"{name} the coverage", old, new, 1.0
    for name in stored.metrics.keys() & again.metrics.keys():
        new = again.metrics[name]
        yield f"the metric {name}", stored.metrics[name], new, _median_size(new)


def typical_error(outcomes: Outcomes, name: str) -> float:
    """The median size of a parameter's errors."""
    columns = outcomes.of(name)
    return _median_size(columns["estimate"] - columns["truth"])


def _median_size(values: Array) -> float:
    finite = values[np.isfinite(values)]
    return float(np.median(np.abs(finite))) if finite.size else 0.0
