"""Whether the code at hand gives a stored run's numbers and its verdict again.

On the author's own arithmetic a replay must agree closely. On another processor, or under other
versions, an optimiser stops elsewhere and a sampler takes another path. A difference is then a
fault only if it is gross or has a direction, as a forgery or a changed solver has and rounding has
not.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy

from crimecheck.core.outcomes import Outcomes
from crimecheck.core.types import Array
from crimecheck.detection.judge import Audit
from crimecheck.runner.stored_replay import POINT, SAME_FIT, differences, typical_error
from crimecheck.storage.records import RULES, Record
from crimecheck.studies.stored.verify_result import Verified, listed

# Shares of the typical error, for another processor or other versions.
_SAME_FIT_ELSEWHERE = 1e-2
_HARMLESS = 0.25  # scatter of this size moves an RMSE by under 3%
_GROSS = 10  # more than two unrelated fits differ by
_CHANCE_OF_A_DIRECTION = 1e-3  # that rounding alone is taken for one, in a whole run


def check_verdict(record: Record, audit: Audit, result: Verified) -> None:
    """Hold the stored verdict to the audit's. An earlier release's audit saw less."""
    if audit.leaked and not record.leaked:
        result.add("audit", ["The audit now finds a truth leak, and the store has none."])
    if audit.verdict == record.verdict:
        return
    message = f"The stored verdict is {record.verdict}, but the audit now says {audit.verdict}."
    if record.rules == RULES:
        result.add("audit", [message])
        return
    message += " Another release gave the stored one."
    if not result.is_honest_test or audit.ok:
        result.notes.append(message)
    elif audit.status == "failed":
        result.add("audit", [message])
    else:
        result.doubts.append(message)


def check_replay(
    record: Record, stored: Outcomes, again: Outcomes, result: Verified, *, here: bool, exact: bool
) -> None:
    """here: the versions and the arithmetic are the author's. exact: the arithmetic is."""
    again = _without_timeouts(stored, again, result)
    if record.rules != RULES:
        stored, again = _as_both_releases_read_them(stored, again, result)
    wrong = list(differences(stored, again, SAME_FIT if here else _SAME_FIT_ELSEWHERE))
    if not wrong:
        return
    message = f"The replay differs: replicate {listed(wrong)}."
    if exact or _is_systematic(stored, again):
        result.add("replay", [message])
    elif any(differences(stored, again, _HARMLESS)):
        result.doubts.append(
            f"{message} The differences have no direction, and this is another processor, so "
            "rounding may be their cause. Make a run here and `compare` the two."
        )
    else:
        result.notes.append(
            "On this processor the replay differs a little, in no direction and by too little to "
            "move a score."
        )


def _only(outcomes: Outcomes, left_out: set[int]) -> Outcomes:
    failures = [failure for failure in outcomes.failures if failure.replicate not in left_out]
    kept = outcomes.rows(~np.isin(outcomes.replicate, list(left_out)))
    return replace(kept, failures=failures)


def _without_timeouts(stored: Outcomes, again: Outcomes, result: Verified) -> Outcomes:
    """Whether a fit times out depends on the computer."""
    then, now = (
        {failure.replicate for failure in side.failures if failure.kind == "timeout"}
        for side in (stored, again)
    )
    replayed = {*again.replicate.tolist(), *(failure.replicate for failure in again.failures)}
    if once := (then ^ now) & replayed:
        numbers = listed(sorted(once))
        result.doubts.append(f"Replicate {numbers} timed out once, and not the other time.")
    return _only(again, once)


def _as_both_releases_read_them(
    stored: Outcomes, again: Outcomes, result: Verified
) -> tuple[Outcomes, Outcomes]:
    """Take out, as doubts, what this release reads otherwise from the same answer of a solver."""
    then, now = ({f.replicate: f.kind for f in side.failures} for side in (stored, again))
    replayed = {*again.replicate.tolist(), *now}
    reread = {
        number
        for number in replayed
        if then.get(number) != now.get(number)
        and {then.get(number), now.get(number)} & {"unsuccessful", "unreadable"}
    }
    again = _only(again, reread)
    found = [f"which fits failed (replicate {listed(sorted(reread))})"] if reread else []
    if again.replicate.size and set(stored.parameters) < set(again.parameters):
        # This release also scores a short vector's entries one by one.
        places = [again.parameters.index(name) for name in stored.parameters]
        columns = {label: column[:, places] for label, column in again.columns.items()}
        again = replace(again, parameters=stored.parameters, columns=columns)
    if not any(differences(stored, again, _SAME_FIT_ELSEWHERE, POINT[:2])):
        # The estimates agree, so the solver is the one that was stored.
        found += [
            f"intervals (replicate {text})"
            for text in differences(stored, again, _SAME_FIT_ELSEWHERE)
        ][:1]
        again = _only(again, set(again.replicate.tolist()))
    if found:
        result.doubts.append(
            f"Another release made it, and this one differs on {' and on '.join(found)}. Run it "
            "again for the scores that this release gives."
        )
    return stored, again


def _is_systematic(stored: Outcomes, again: Outcomes) -> bool:
    """Whether the differences are gross, or lean one way by a sign test."""
    if again.replicate.size and again.parameters != stored.parameters:
        return True
    gaps = [*_gaps(stored, again), _flips(stored, again)]
    for gap in gaps:
        moved = gap[np.abs(gap) > _SAME_FIT_ELSEWHERE]
        fewer = min(np.sum(moved > 0), np.sum(moved < 0))
        chance = 2 * scipy.special.bdtr(fewer, moved.size, 0.5) if moved.size else 1.0
        if chance < _CHANCE_OF_A_DIRECTION / len(gaps):
            return True
        if gap.size and np.median(np.abs(gap)) > _GROSS:
            return True
    return False


def _flips(stored: Outcomes, again: Outcomes) -> Array:
    """+1 for each fit that fails only now, and -1 for each that failed only then."""
    then = {failure.replicate for failure in stored.failures}
    newly_failed = sum(failure.replicate not in then for failure in again.failures)
    mended = sum(number in then for number in again.replicate.tolist())
    return np.repeat([1.0, -1.0], [newly_failed, mended])


def _gaps(stored: Outcomes, again: Outcomes) -> Iterator[Array]:
    """New less old: of each estimate, its error's size, width and cover."""
    both, *rows = np.intersect1d(stored.replicate, again.replicate, return_indices=True)
    for name in stored.parameters if both.size else ():
        old, new = (
            {label: column[kept] for label, column in side.of(name).items()}
            for side, kept in zip((stored, again), rows, strict=True)
        )
        errors = [side["estimate"] - side["truth"] for side in (old, new)]
        unit = max(typical_error(again, name), np.finfo(float).tiny)
        with np.errstate(all="ignore"):
            for gap in (errors[1] - errors[0], np.diff(np.abs(errors), axis=0)[0]):
                yield np.nan_to_num(gap / unit)
            yield np.nan_to_num((new["width"] - old["width"]) / unit)
        yield np.nan_to_num(new["covered"] - old["covered"])
    for name in stored.metrics.keys() & again.metrics.keys() if both.size else ():
        old_values, new_values = stored.metrics[name][rows[0]], again.metrics[name][rows[1]]
        with np.errstate(all="ignore"):
            yield np.nan_to_num((new_values - old_values) / np.abs(new_values))
