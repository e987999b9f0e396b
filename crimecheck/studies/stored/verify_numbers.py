"""Whether a stored run agrees with itself. No code of its author's is run."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from crimecheck.core.outcomes import Outcomes
from crimecheck.scoring.scores import covers
from crimecheck.scoring.summary import summarise
from crimecheck.storage.database import Store
from crimecheck.storage.records import RULES, Record, is_intact, stored_summary
from crimecheck.storage.replicates import Loaded, load_outcomes, numbers_of
from crimecheck.studies.stored.verify_result import Verified, listed

_ROUNDING = 1e-9  # of a score, or of its Monte Carlo error: sums differ with their order
_MOST_MISSING_NAMED = 8
# Every release computes these alike, for any kind of parameter.
_SETTLED = ("truth", "n", "rmse", "mse", "failed")
# And these too, for a number whose every fit has a finite interval.
_SETTLED_IF_WHOLE = ("bias", "rel_bias", "emp_se", "model_se", "coverage", "width")


def check_numbers(store: Store, record: Record, result: Verified) -> Outcomes:
    """Note in `result` what was edited or dropped, and give the replicates that are there."""
    loaded = load_outcomes(store, record.id, tuple(record.parameters))
    outcomes = loaded.outcomes
    result.add("edited", _edits(loaded))
    _count_replicates(record, outcomes, result)
    if record.state == "failed":
        result.notes.append("Every fit failed.")
    elif record.state != "finished":
        result.notes.append(f"It stopped at {record.saved:,} of {record.replicates:,} replicates.")
    elif outcomes.replicate.size and not record.options.get("variance_reduction"):
        check_scores(store, record, outcomes, summarise(outcomes), result, _ROUNDING)
    if not is_intact(store, record) and not any("stored as" in text for _, text in result.problems):
        result.add(
            "edited", ["Its settings, verdict, scores or fingerprint were edited after the run."]
        )
    if record.waiver:
        result.notes.append(f"The audit was waived: {record.waiver}")
    return outcomes


def removed_runs(store: Store) -> list[Verified]:
    """The runs that the store's log has seen and the store no longer holds."""
    query = "SELECT DISTINCT run, name FROM visits WHERE run NOT IN (SELECT id FROM runs)"
    with store.decoding():
        removed = [(run, name, "This run was removed.") for run, name in store.execute(query)]
        if gaps := store.execute("SELECT max(id) - count(*) FROM visits").fetchone()[0]:
            removed.append((0, "the store's log", f"{gaps:,} of its entries were removed."))
    return [Verified(run, name, problems=[("dropped", text)]) for run, name, text in removed]


def _count_replicates(record: Record, outcomes: Outcomes, result: Verified) -> None:
    there = numbers_of(outcomes)
    gone = record.replicates - np.unique(there[there < record.replicates]).size
    if record.state == "finished" and gone:
        # The stated length may itself be an edit, and far too long to count through.
        expected = np.arange(min(record.replicates, there.size + _MOST_MISSING_NAMED))
        first = np.setdiff1d(expected, there).tolist()[:_MOST_MISSING_NAMED]
        message = f"{gone:,} of {record.replicates:,} replicates are missing: {listed(first)}"
        result.add("dropped", [message + (", …" if gone > len(first) else ".")])
    elif outcomes.attempted != record.saved:
        kind = "dropped" if outcomes.attempted < record.saved else "edited"
        result.add(kind, [f"{record.saved:,} replicates were saved, and {there.size:,} are there."])
    if outcomes.replicate.size:
        lost = sorted(set(record.options.get("metrics", ())) - outcomes.metrics.keys())
        result.add("dropped", [f"The values of the metric {name} are missing." for name in lost])


def _edits(loaded: Loaded) -> Iterator[str]:
    places = [f"{number} ({name or 'its failure'})" for number, name in loaded.edited]
    if places:
        yield f"Numbers were edited after they were saved, in replicate {listed(places)}."
    if loaded.edited_fields:
        yield f"The pointwise totals of {listed(loaded.edited_fields)} were edited."
    if loaded.edited_extras:
        yield "Its seconds, metrics or kept reconstructions were edited or cut."
    outcomes = loaded.outcomes
    for name in (name for name in outcomes.parameters if name not in outcomes.fields):
        columns = outcomes.of(name)
        implied = covers(columns["lower"], columns["upper"], columns["truth"])
        # Releases differ on whether an infinite interval covers, but no missing one ever did.
        judged = ~(np.isinf(columns["lower"]) | np.isinf(columns["upper"]))
        wrong = judged & (np.nan_to_num(implied) != np.nan_to_num(columns["covered"]))
        if wrong.any():
            numbers = listed(outcomes.replicate[wrong].tolist())
            yield f"`covered` disagrees with the interval of {name} in replicate {numbers}."


def check_scores(
    store: Store,
    record: Record,
    outcomes: Outcomes,
    again: pd.DataFrame,
    result: Verified,
    rtol: float,
) -> None:
    """Hold the stored scores to those computed `again`.

    Where an earlier release had another rule for a score, a difference is no edit. If it is larger
    than the score's Monte Carlo error, though, the stored figure cannot be vouched for.
    """
    stored = stored_summary(store, record.id)
    scores = [score for score in stored.columns if score in again.columns]
    stored = stored.reindex(index=again.index, columns=scores or again.columns)
    edited, outdated = [], []
    for name in again.index:
        for score in stored.columns:
            then, now = stored.at[name, score], again.at[name, score]
            error = np.nan_to_num(again.loc[name].get(f"{score}_mcse", 0.0))
            if np.isclose(then, now, rtol=rtol, atol=rtol * error, equal_nan=True):
                continue
            if record.rules == RULES or _is_settled(record, outcomes, name, score):
                edited.append(f"{score} of {name} is stored as {then:.10g}, not {now:.10g}")
            elif score in _SETTLED + _SETTLED_IF_WHOLE and not abs(then - now) <= error:
                outdated.append(f"{score} of {name} is {now:.4g}, not {then:.4g}")
    if edited:
        result.add("edited", [f"The replicates give other scores: {listed(edited)}."])
    if outdated:
        result.doubts.append(
            f"Another release scored it, and this one finds that {listed(outdated)}. Run it again."
        )


def _is_settled(record: Record, outcomes: Outcomes, name: str, score: str) -> bool:
    if record.options.get("variance_reduction"):
        return score in ("truth", "n")
    whole = name not in outcomes.fields and np.isfinite(outcomes.of(name)["width"]).all()
    return score in _SETTLED or (bool(whole) and score in _SETTLED_IF_WHOLE)
