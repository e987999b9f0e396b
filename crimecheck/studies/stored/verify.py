"""`cc.verify`: does a store say what its replicates say, and do they come from this code?"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from crimecheck.core.errors import CrimecheckError, require_count
from crimecheck.core.outcomes import COLUMNS, Outcomes, join
from crimecheck.core.registry import Recipe, as_recipe
from crimecheck.core.result import Result
from crimecheck.core.scenario import Scenario
from crimecheck.core.targets import find_recipes
from crimecheck.detection.scenario.audit import audit_study
from crimecheck.execution.study import Study
from crimecheck.execution.workers import Workers
from crimecheck.runner.replicates import outcomes_of, twin_of
from crimecheck.runner.stored_fingerprint import FIRST_DATA, fingerprint_of
from crimecheck.runner.variance.reduction import plan_reduction
from crimecheck.scoring.scores import covers
from crimecheck.scoring.summary import summarise
from crimecheck.storage.database import Store, StorePath
from crimecheck.storage.history import split_reference
from crimecheck.storage.reading import referred_to
from crimecheck.storage.records import Record, ingredients_of, is_intact, sessions, stored_summary
from crimecheck.storage.replicates import Loaded, load_outcomes, numbers_of
from crimecheck.storage.writing import files_of, holdout_looks
from crimecheck.studies.stored.verify_code import (
    changed_code,
    changed_files,
    listed,
    other_versions,
    rebuilt,
)

# How far a replay may stray, as a share of the estimates' RMSE: another machine's arithmetic
# moves the point where an optimiser stops.
_HERE, _ELSEWHERE = 1e-6, 1e-2


@dataclass
class Verified:
    """One run. `problems` are (kind, message); `doubts` are what could not be checked.

    replaced: a later run has taken its place, so only its numbers were checked.
    """

    run: int
    scenario: str
    replayed: int = 0
    replaced: bool = False
    problems: list[tuple[str, str]] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def status(self) -> str:
        return "failed" if self.problems else "undecided" if self.doubts else "passed"

    def add(self, kind: str, messages: Any) -> None:
        self.problems += [(kind, message) for message in messages]


@dataclass(frozen=True, repr=False)
class Verification(Result):
    runs: list[Verified]
    notes: list[str]

    @property
    def status(self) -> str:
        found = {run.status for run in self.runs} or {"undecided"}
        return next(each for each in ("failed", "undecided", "passed") if each in found)

    @property
    def ok(self) -> bool:
        return self.status == "passed"

    def describe(self) -> list[Any]:
        words = {"passed": "verified", "failed": "does not hold", "undecided": "undecided"}
        blocks = []
        earlier = [run.run for run in self.runs if run.replaced and run.status == "passed"]
        for run in (run for run in self.runs if run.run not in earlier):
            replayed = f"; {run.replayed:,} replicates were replayed" if run.replayed else ""
            lines = [f"Run {run.run}, {run.scenario}: {words[run.status]}{replayed}."]
            lines += [f"[{kind}] {message}" for kind, message in run.problems]
            blocks.append("\n".join(lines + run.doubts + run.notes))
        if earlier:
            blocks.append(
                f"Later runs have replaced run {listed(earlier)}. The numbers there are "
                "consistent, but were not replayed."
            )
        return [*(blocks or ["The store holds no runs."]), *self.notes]

    def to_dict(self) -> dict[str, Any]:
        runs = [
            asdict(run)
            | {"status": run.status}
            | {"problems": [{"kind": kind, "message": text} for kind, text in run.problems]}
            for run in self.runs
        ]
        return {"status": self.status, "runs": runs, "notes": self.notes}


def verify(
    store: StorePath,
    *scenarios: Any,
    sample: int = 20,
    seed: int | None = None,
    n_jobs: int = 1,
    replay: bool = True,
) -> Verification:
    """Recompute every score from the stored replicates, replay some, and repeat the audit.

    Unless `replay` is off, this runs the scenarios' code: the `scenarios` given (functions, names
    or files), or else the names and files that the store records. Every run's numbers are checked.
    The latest run of each study is replayed; name `"runs.db@12"` to replay an older one.

    sample: replicates to replay from each run.
    seed: chooses them. By default it is new each time, so that no author can foresee the choice.
    """
    require_count("sample", sample)
    rng = np.random.default_rng(None if seed is None else require_count("seed", seed, 0))
    path, which = split_reference(store)
    with Store(path) as opened:
        found = referred_to(opened, which)
        given = [source for each in scenarios for source in _sources(each)]
        current = _of_current_code(opened, found)
        results = []
        for record in found:
            result = Verified(record.id, record.label)
            outcomes = _check_numbers(opened, record, result)
            if not replay:
                result.doubts.append("Its numbers were checked, but no code was run.")
            elif record.id not in current:
                result.replaced = True
            else:
                result.doubts += ["It has no scores."] * (record.state != "finished")
                try:
                    _check_code(opened, record, outcomes, result, given, sample, rng, n_jobs)
                except CrimecheckError as error:
                    result.doubts.append(f"It could not be replayed. {error}")
            results.append(result)
        results += _removed_runs(opened) if which is None else []
        looks = ", ".join(f"{name} {count}" for name, count in holdout_looks(opened).items())
    return Verification(results, [f"Looks at the holdout: {looks}."] if looks else [])


def _sources(given: Any) -> list[Any]:
    if isinstance(given, str | Path):
        return find_recipes([str(given)])
    return [given if isinstance(given, Scenario) else as_recipe(given)]


def _of_current_code(store: Store, found: list[Record]) -> set[int]:
    """The last run of each study that was asked for, and those of its code on other seeds."""
    with store.decoding():
        asked = dict(store.execute("SELECT run, max(id) FROM visits GROUP BY run").fetchall())
    codes: dict[str, Any] = {}
    newest: dict[tuple[Any, ...], int] = {}
    for record in sorted(
        found, key=lambda r: (asked.get(r.twin_of or r.id, 0), r.id), reverse=True
    ):
        ingredients = ingredients_of(store, record.id).items()
        code = {key: each.digest for key, each in ingredients if key[1] != FIRST_DATA}
        made_of = code, files_of(store, record.id)
        if codes.setdefault(record.label, made_of) == made_of:
            newest.setdefault(
                (record.label, record.seed, record.level, record.replicates), record.id
            )
    return set(newest.values())


def _removed_runs(store: Store) -> list[Verified]:
    query = "SELECT DISTINCT run, name FROM visits WHERE run NOT IN (SELECT id FROM runs)"
    with store.decoding():
        removed = [(run, name, "This run was removed.") for run, name in store.execute(query)]
        if gaps := store.execute("SELECT max(id) - count(*) FROM visits").fetchone()[0]:
            removed.append((0, "the store's log", f"{gaps:,} of its entries were removed."))
    return [Verified(run, name, problems=[("dropped", text)]) for run, name, text in removed]


def _check_numbers(store: Store, record: Record, result: Verified) -> Outcomes:
    loaded = load_outcomes(store, record.id, tuple(record.parameters))
    outcomes, finished = loaded.outcomes, record.state == "finished"
    result.add("edited", _edits(loaded))
    there = numbers_of(outcomes)
    if finished and (gone := record.replicates - np.unique(there[there < record.replicates]).size):
        first = np.setdiff1d(np.arange(min(record.replicates, there.size + 8)), there).tolist()[:8]
        message = f"{gone:,} of {record.replicates:,} replicates are missing: {listed(first)}"
        result.add("dropped", [message + (", …" if gone > len(first) else ".")])
    elif outcomes.attempted != record.saved:
        kind = "dropped" if outcomes.attempted < record.saved else "edited"
        result.add(kind, [f"{record.saved:,} replicates were saved, and {there.size:,} are there."])
    if not finished:
        result.notes.append(f"It stopped at {record.saved:,} of {record.replicates:,} replicates.")
    elif outcomes.replicate.size and not record.options.get("variance_reduction"):
        result.add(
            "edited", _score_differences(stored_summary(store, record.id), summarise(outcomes))
        )
    if not is_intact(store, record) and not any("stored as" in text for _, text in result.problems):
        result.add(
            "edited", ["Its settings, verdict, scores or fingerprint were edited after the run."]
        )
    result.notes += [f"The audit was waived: {record.waiver}"] * bool(record.waiver)
    return outcomes


def _edits(loaded: Loaded) -> Iterator[str]:
    places = [f"{number} ({name or 'its failure'})" for number, name in loaded.edited]
    if places:
        yield f"Numbers were edited after they were saved, in replicate {listed(places)}."
    if loaded.edited_fields:
        yield f"The pointwise totals of {listed(loaded.edited_fields)} were edited."
    outcomes = loaded.outcomes
    for name in (name for name in outcomes.parameters if name not in outcomes.fields):
        c = outcomes.of(name)
        implied = covers(c["lower"], c["upper"], c["truth"])
        wrong = ~np.isclose(implied, c["covered"], equal_nan=True)
        if wrong.any():
            numbers = listed(outcomes.replicate[wrong].tolist())
            yield f"`covered` disagrees with the interval of {name} in replicate {numbers}."


def _score_differences(stored: pd.DataFrame, again: pd.DataFrame, rtol: float = 1e-9) -> list[str]:
    scores = [score for score in stored.columns if score in again.columns]
    stored = stored.reindex(index=again.index, columns=scores or again.columns)
    wrong = []
    for name, score in ((name, score) for name in again.index for score in stored.columns):
        then, now = stored.at[name, score], again.at[name, score]
        error = np.nan_to_num(again.loc[name].get(f"{score}_mcse", 0.0))
        if not np.isclose(then, now, rtol=rtol, atol=rtol * error, equal_nan=True):
            wrong.append(f"{score} of {name} is stored as {then:.10g}, not {now:.10g}")
    return [f"The replicates give other scores: {listed(wrong)}."] if wrong else []


def _check_code(
    store: Store,
    record: Record,
    outcomes: Outcomes,
    result: Verified,
    given: list[Scenario | Recipe],
    sample: int,
    rng: np.random.Generator,
    n_jobs: int,
) -> None:
    with store.decoding():
        session = sessions(store)[record.session]
        folder, versions = Path(session["folder"]), other_versions(session)
    result.add("changed", changed_files(files_of(store, record.id), folder, store.path))
    study = rebuilt(record, given, folder, store.path)
    fingerprint = fingerprint_of(study)
    here = not versions and folder == Path.cwd()
    result.add(
        "changed", changed_code(ingredients_of(store, record.id), fingerprint.ingredients, here)
    )
    result.notes += [f"Other versions are installed here: {listed(versions)}."] * bool(versions)
    tolerance = _ELSEWHERE if versions else _HERE
    try:
        with Workers(n_jobs, study.timeout) as workers:
            if record.twin_of is None:
                result.add("audit", _audit_differences(record, study, workers))
            else:
                study = twin_of(study, workers)
            if record.options["variance_reduction"] and record.state == "finished":
                again = plan_reduction(study, workers).summarise(outcomes)[0]
                result.add(
                    "edited", _score_differences(stored_summary(store, record.id), again, tolerance)
                )
            there = numbers_of(outcomes)
            chosen = np.sort(rng.choice(there, min(sample, there.size), replace=False)).tolist()
            study = study.but(antithetic=record.options["antithetic"])
            # One at a time, so that a run of stored failures does not end the replay.
            parts = [p for at in chosen for p in outcomes_of(study, [range(at, at + 1)], workers)]
    finally:
        fingerprint.forgive_own_changes()
    result.replayed = len(chosen)
    _compare_replay(outcomes, join(parts), tolerance, result)


def _audit_differences(record: Record, study: Study, workers: Workers) -> Iterator[str]:
    audit = audit_study(study, workers)
    if audit.verdict != record.verdict:
        yield f"The stored verdict is {record.verdict}, but the audit now says {audit.verdict}."
    if audit.leaked and not record.leaked:
        yield "The audit now finds a truth leak, and the store has none."


def _compare_replay(stored: Outcomes, again: Outcomes, tolerance: float, result: Verified) -> None:
    then, now = ({each.replicate: each.kind for each in o.failures} for o in (stored, again))
    flipped = sorted(n for n in numbers_of(again).tolist() if (n in then) != (n in now))
    if slow := [n for n in flipped if then.get(n, now.get(n)) == "timeout"]:
        result.doubts.append(f"Replicate {listed(slow)} timed out once, and not the other time.")
    wrong = [f"{n} {'fails' if n in now else 'succeeds'} now" for n in flipped if n not in slow]
    both, old_rows, new_rows = np.intersect1d(
        stored.replicate, again.replicate, return_indices=True
    )
    if both.size and again.parameters != stored.parameters:
        wrong.append(f"the parameters are now {listed(list(again.parameters))}")
    for name in stored.parameters if both.size and again.parameters == stored.parameters else ():
        old, new = stored.of(name), again.of(name)
        # From the replay, and robustly, so that an edit cannot widen its own tolerance.
        typical = np.median(np.nan_to_num(np.abs(new["estimate"] - new["truth"])))
        for label in COLUMNS:
            first, second = old[label][old_rows], new[label][new_rows]
            slack = tolerance * (1 if label == "covered" else typical)
            close = np.isclose(first, second, rtol=1e-13, atol=slack, equal_nan=True)
            wrong += [
                f"{both[at]} gives {name} the {label} {second[at]:.10g}, not {first[at]:.10g}"
                for at in np.flatnonzero(~close)[:3]
            ]
            if not close.all():
                break
    result.add("replay", [f"The replay differs: replicate {listed(wrong)}."] if wrong else [])
