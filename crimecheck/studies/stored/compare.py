"""`cc.compare`: has a solver got worse?"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from crimecheck.core.limits import DEFAULT_MAX_FAILURES, covered_by_attempt, default_min_coverage
from crimecheck.scoring.scores import wilson
from crimecheck.storage.records import RULES
from crimecheck.studies.stored.compare_calls import OF_INTERVALS, call_all, changes_between
from crimecheck.studies.stored.compare_pairs import Pair, pairs_of
from crimecheck.studies.stored.compare_result import Comparison
from crimecheck.studies.stored.compare_scores import Change
from crimecheck.studies.stored.compare_sides import Side

_COLUMNS = [
    *("scenario", "parameter", "score", "old", "new"),
    *("p", "call", "note", "old_run", "new_run"),
]
_NOT_REACHED = "the last command that asked for it stopped before it ran; this is an older run"
_SURELY = 0.99  # the confidence with which a score is called poor


def compare(old: Any, new: Any = None) -> Comparison:
    """Call each score better, same, worse or undecided.

    "Worse" needs a change that is both large enough to matter and significant after correction for
    the number of scores. "Same" excludes a fall in coverage of 0.05.

    Parameters
    ----------
    old, new
        Each is a store (its latest runs), `"runs.db@12"` (one run), `"runs.db@baseline"` (a pin),
        or one or more results of `cc.run`. Given one store alone, its latest runs meet its
        baseline if it has one, and otherwise the runs before them.

    Returns
    -------
    Comparison
        With `.ok`, `.status`, a `.table` of the scores and their calls, and `.shortfalls`: what is
        poor, though no worse than before.

    Notes
    -----
    Runs are matched by name, knobs and solver, or else by name and solver, and their replicates are
    paired. Two solvers are compared only if both runs are named. A run is never compared with
    itself, and a scenario whose latest run did not happen is undecided.

    "Worse" needs a significant change of the first size below, and "same" excludes the second with
    97.5% confidence, which takes at least 75 replicates. The risk of any false "worse" is about 1%.

    - Coverage: 0.03 and 0.05. A fall from above its level to that level is "better".
    - Absolute bias: 0.25 and 0.5 of the old RMSE.
    - RMSE and width: 10% and 25%.
    - Failed fits, and missing or useless intervals: 0.005 and 0.05.
    - A metric: 0.25 and 0.5 of its old spread between fits.

    A worse verdict, a new truth leak and a scenario that is broken or gone are "worse" too, as are
    fits that take 2.5 times as long on the same computer. A difference that an upgrade of
    crimecheck may explain is undecided: pin the new runs.

    Examples
    --------
    >>> import crimecheck as cc
    >>> before = cc.run(cc.load("ring/exact", n=100), 50)
    >>> after = cc.run(cc.load("ring/exact", n=100, backscatter=0.5), 50)
    >>> cc.compare(before, after).status
    'failed'
    """
    pairs = pairs_of(old, new)
    levels = [pair.new.level if pair.new else 0.0 for pair in pairs]
    keys = [side.key for pair in pairs if (side := pair.new or pair.old)]
    rows, notes, shortfalls = [], [], {}
    called = call_all([_changes(pair) for pair in pairs], levels)
    for pair, key, study in zip(pairs, keys, called, strict=True):
        label, before, after = key.label_among(keys), pair.old, pair.new
        runs = {"old_run": before and before.run, "new_run": after and after.run}
        if before and after and before.outcomes and after.outcomes and not pair.doubt:
            study = _allowing_for_rules(before, after, study)
            notes += [f"{label}: {note}." for note in _notes(before, after)]
            if poor := _shortfalls(after, study):
                shortfalls[label] = list(poor.values())
                study = [
                    replace(c, note=_noted(c, poor.get((c.parameter, c.score)))) for c in study
                ]
            if before.seal and before.seal == after.seal:
                runs["old_run"] = None  # there is only the one
        if after and after.is_stale:
            study = [*study, Change("", "scenario", call="undecided", note=_NOT_REACHED)]
        rows += [vars(change) | runs | {"scenario": label} for change in study]
    table = pd.DataFrame(rows, columns=_COLUMNS).astype({"old_run": "Int64", "new_run": "Int64"})
    if any(
        pair.old and pair.old.rules != RULES
        for pair in pairs
        if pair.new and pair.new.rules == RULES
    ):
        notes.append(
            "A release with other rules for intervals, failed fits and verdicts made some of the "
            "old runs. Look over the new ones, and pin them."
        )
    if (table["p"].notna() & (table["call"] == "undecided")).any():
        notes.append("More replicates, on the same seed, would settle the undecided scores.")
    return Comparison(table, notes, shortfalls)


def _changes(pair: Pair) -> list[Change]:
    """A row for each score; or one for the whole scenario, where the two cannot be compared."""
    old, new = pair.old, pair.new
    if pair.doubt:
        call, note = "undecided", pair.doubt
    elif new is None:
        call, note = "worse", "it has vanished"
    elif new.outcomes is None:
        call, note = new.trouble
    elif old is None:
        call, note = "new", "no earlier run"
    elif old.outcomes is None:
        call = "better" if old.trouble[0] == "worse" else "undecided"
        note = f"before, {old.trouble[1]}"
    else:
        return changes_between(old, new)
    return [Change("", "scenario", call=call, note=note)]


def _allowing_for_rules(old: Side, new: Side, study: list[Change]) -> list[Change]:
    """Releases differ in how they read intervals and failures, and in their verdicts.

    If none of the user's functions has changed, a change in those may not be the solver's. The
    first release also froze a random generator, and then every score differs.
    """
    if old.rules == new.rules or old.code != new.code:
        return study
    note = "the code is unchanged, and another release judged the old run"
    return [
        replace(change, p=np.nan, call="undecided", note=_noted(change, note))
        if change.call not in ("same", "new")
        and (new.is_random or change.score in (*OF_INTERVALS, "verdict", "failed"))
        else change
        for change in study
    ]


def _noted(change: Change, more: str | None) -> str:
    return "; ".join(filter(None, [change.note, more]))


def _shortfalls(new: Side, study: list[Change]) -> dict[tuple[str, str], str]:
    """By parameter and score, what is no worse than before but is beyond the default limits."""
    assert new.outcomes
    count, found = new.outcomes.attempted, {}
    for change in study:
        name, score = change.parameter, change.score
        if change.call == "worse":
            continue
        if score == "coverage":
            covered = covered_by_attempt(new.outcomes, name).sum()
            if wilson(covered, count, _SURELY)[1] < default_min_coverage(new.level):
                found[name, score] = f"{name} covers {covered / count:.0%}, not {new.level:.0%}"
        elif (name, score) == ("", "failed"):
            failed = len(new.outcomes.failures)
            if wilson(failed, count, _SURELY)[0] > DEFAULT_MAX_FAILURES:
                found[name, score] = f"{failed / count:.0%} of fits fail"
        elif score == "verdict" and not new.waiver:
            if new.leaked:
                found[name, score] = "the solver is given the truth"
            elif new.verdict in ("crime", "equivalent"):
                found[name, score] = f"the verdict is {new.verdict}"
    return found


def _notes(old: Side, new: Side) -> list[str]:
    """What a reader should know of a pair, as one clause or none."""
    assert old.outcomes and new.outcomes
    counts = old.outcomes.attempted, new.outcomes.attempted
    notes = {
        f"it is set against {old.key.label}": old.key.label != new.key.label,
        f"the old run's solver is {old.key.solver_name}": not new.key.has_solver_of(old.key),
        "the seeds differ, so small changes are harder to see": old.seed != new.seed,
        f"the first {min(counts):,} replicates of each are compared": counts[0] != counts[1],
        f"the audit is waived: {new.waiver}": bool(new.waiver),
    }
    said = [note for note, applies in notes.items() if applies]
    return ["; ".join(said)] if said else []
