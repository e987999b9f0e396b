"""Whether the code at hand gives a stored run's numbers and its verdict again.

On the author's own arithmetic a replay must agree closely. On another processor, or under other
versions, an optimiser stops elsewhere and a sampler takes another path. A difference is then a
fault only if it is gross or leans one way, as a forgery or a changed solver does and rounding
does not.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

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
_LEAST_LEAN = 0.05  # of the mean difference; one flipped interval among twenty is not beyond it
_CHANCE_OF_A_LEAN = 1e-3  # that rounding alone is taken for one, in a whole run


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


class Setting(NamedTuple):
    """How the replay's setting stands to the author's, and so what it can be held to.

    same_versions, same_arithmetic: of the packages, and of the processor.
    same_objects: whether what the scenario function builds, such as a trained network, came out
        the same to the last digit.
    repeatable: whether the solver gives one answer for one data set and seed.
    """

    same_versions: bool
    same_arithmetic: bool
    same_objects: bool
    repeatable: bool


def check_replay(
    record: Record, stored: Outcomes, again: Outcomes, setting: Setting, result: Verified
) -> None:
    """Hold the replicates that were fitted `again` to their stored selves."""
    again = _without_timeouts(stored, again, result)
    if record.rules != RULES:
        again = _as_both_releases_read_them(stored, again, result)
    here = setting.same_versions and setting.same_arithmetic
    wrong = list(differences(stored, again, SAME_FIT if here else _SAME_FIT_ELSEWHERE))
    if not wrong:
        return
    message = f"The replay differs: replicate {listed(wrong)}."
    other_parameters = again.replicate.size and again.parameters != stored.parameters
    if record.twin_of and record.rules != RULES:
        result.doubts.append(f"{message} Another release made this twin, perhaps with other noise.")
    elif other_parameters or (setting.same_arithmetic and setting.repeatable):
        result.add("replay", [message])
    else:
        _weigh_scatter(stored, again, setting, message, result)


def _weigh_scatter(
    stored: Outcomes, again: Outcomes, setting: Setting, message: str, result: Verified
) -> None:
    """Judge differences that an honest store could show too."""
    gaps = [gap for gap in [*_gaps(stored, again), _flips(stored, again)] if gap.size]
    leaning = [gap for gap in gaps if abs(gap.mean()) > _LEAST_LEAN]
    certain = any(_chance_of_lean(gap) < _CHANCE_OF_A_LEAN / len(gaps) for gap in leaning)
    gross = any(np.median(np.abs(gap)) > _GROSS for gap in gaps)
    if gross or (certain and setting.same_objects):
        result.add("replay", [message])
    elif leaning or any(differences(stored, again, _HARMLESS)):
        cause = "another processor" if setting.repeatable else "a solver that does not repeat"
        result.doubts.append(
            f"{message} The cause may be {cause}. Make a run here, and `compare` the two."
        )
    else:
        result.notes.append("The replay differs a little here, by too little to move a score.")


def _chance_of_lean(gap: Array) -> float:
    """That so many differences would go one way by accident: the sign test, two-sided."""
    moved = gap[np.abs(gap) > _SAME_FIT_ELSEWHERE]
    fewer = min(np.sum(moved > 0), np.sum(moved < 0))
    return float(2 * scipy.special.bdtr(fewer, moved.size, 0.5))


def without(outcomes: Outcomes, left_out: set[int]) -> Outcomes:
    """All but these replicates."""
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
    return without(again, once)


def _as_both_releases_read_them(stored: Outcomes, again: Outcomes, result: Verified) -> Outcomes:
    """Take out, as doubts, what this release reads otherwise from the same answer of a solver."""
    then, now = ({f.replicate: f.kind for f in side.failures} for side in (stored, again))
    replayed = {*again.replicate.tolist(), *now}
    reread = {
        number
        for number in replayed
        if then.get(number) != now.get(number)
        and {then.get(number), now.get(number)} & {"unsuccessful", "unreadable"}
    }
    again = without(again, reread)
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
        again = without(again, set(again.replicate.tolist()))
    if found:
        result.doubts.append(
            f"Another release made it, and this one differs on {' and on '.join(found)}. Run it "
            "again for the scores that this release gives."
        )
    return again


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
