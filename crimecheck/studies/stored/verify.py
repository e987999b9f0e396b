"""`cc.verify`: does a store say what its replicates say, and do they come from this code?"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError, require_count
from crimecheck.core.outcomes import Outcomes
from crimecheck.core.registry import Recipe, as_recipe
from crimecheck.core.scenario import Scenario
from crimecheck.core.targets import find_recipes
from crimecheck.detection.scenario.audit import audit_study
from crimecheck.execution.study import Study
from crimecheck.execution.workers import Workers
from crimecheck.noise.assumed import default_belief
from crimecheck.noise.combined import noise_by_output
from crimecheck.noise.independent import Gaussian
from crimecheck.runner.expectations import carries_state
from crimecheck.runner.replicates import batch_size, twin_of
from crimecheck.runner.stored_fingerprint import fingerprint_of
from crimecheck.runner.stored_replay import SAME_FIT, differences, replayed, shielded
from crimecheck.runner.variance.reduction import plan_reduction
from crimecheck.storage import machine
from crimecheck.storage.database import Store, StorePath
from crimecheck.storage.history import holdout_looks, split_reference
from crimecheck.storage.reading import about_looks, referred_to
from crimecheck.storage.records import RULES, Record, files_of, ingredients_of, sessions
from crimecheck.storage.replicates import numbers_of
from crimecheck.studies.stored.verify_code import (
    changed_code,
    check_files,
    other_versions,
    rebuilt,
)
from crimecheck.studies.stored.verify_numbers import check_numbers, check_scores, removed_runs
from crimecheck.studies.stored.verify_replay import Setting, check_replay, check_verdict, without
from crimecheck.studies.stored.verify_result import Verification, Verified, listed

# Variance reduction differentiates the solver, which magnifies another processor's rounding.
_SAME_REDUCTION_ELSEWHERE = 0.05


def verify(
    store: StorePath,
    *scenarios: Any,
    sample: int = 20,
    seed: int | None = None,
    n_jobs: int = 1,
    timeout: float | None = None,
    replay: bool = True,
) -> Verification:
    """Recompute every score from the stored replicates, replay some, and repeat the audit.

    Unless `replay` is off, this runs the scenarios' code. Every run's numbers are checked, and the
    runs of each study's latest code are replayed.

    Parameters
    ----------
    store
        A store, or `"runs.db@12"` for one run of it, however old.
    *scenarios
        The scenarios, their functions, names or files. By default those that the store records.
    sample
        How many replicates of each run to replay.
    seed
        Chooses them. By default it is new each time, so that no author can foresee the choice.
    n_jobs
        Worker processes; -1 for one a core.
    timeout
        Seconds for one fit. By default what each run was made with.
    replay
        If false no code is run, and the answer is undecided at best.

    Returns
    -------
    Verification
        With `.ok`, `.status`, and `.runs`, each with its stored `verdict` and its `problems`. A
        store that truly records a crime is `ok`, and says that it is a crime.

    Notes
    -----
    A replay must agree to 1e-4 of the typical error, or to 1e-2 with other package versions. On
    another processor, or for a solver that carries state, scatter within a quarter of the typical
    error passes with a note, and differences that are gross or lean one way fail. Away from the
    author's folder, only the code, data files and typed numbers must be the same.

    A store from an earlier release is undecided where this release scores the same estimates
    differently, makes its data differently, or gives `unknown` for a stored pass: run it again. It
    fails if a stored pass is now a crime or a truth leak.

    Examples
    --------
    >>> import tempfile, crimecheck as cc
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = cc.run("ring/exact", 10, store=f"{folder}/claim.db")
    ...     cc.verify(f"{folder}/claim.db", sample=3).ok
    True
    """
    require_count("sample", sample)
    Workers(n_jobs, timeout)  # it checks them, and starts nothing
    rng = np.random.default_rng(None if seed is None else require_count("seed", seed, 0))
    path, which = split_reference(store)
    with Store(path) as opened:
        found = referred_to(opened, which)
        given = [source for scenario in scenarios for source in _sources(scenario)]
        checker = _CodeChecker(opened, given, sample, rng, n_jobs, timeout)
        current = _of_current_code(opened, found)
        keys, results = [record.key for record in found], []
        for record in found:
            label = record.key.label_among(keys)
            result = Verified(record.id, label, record.verdict, record.leaked)
            outcomes = check_numbers(opened, record, result)
            if not replay:
                result.doubts.append("Its numbers were checked, but no code was run.")
            elif record.id not in current:
                result.replaced = True
            else:
                if record.state != "finished":
                    result.doubts.append("It has no scores.")
                try:
                    checker.check(record, outcomes, result)
                except CrimecheckError as error:
                    result.doubts.append(f"It could not be replayed. {error}")
            results.append(result)
        if which is None:
            results += removed_runs(opened)
        return Verification(results, about_looks(holdout_looks(opened)))


def _sources(given: Any) -> list[Any]:
    if isinstance(given, str | Path):
        return find_recipes([str(given)])
    return [given if isinstance(given, Scenario) else as_recipe(given)]


def _of_current_code(store: Store, found: list[Record]) -> set[int]:
    """The last run of each study that was asked for, and those of its code on other seeds."""
    with store.decoding():
        asked = dict(store.execute("SELECT run, max(id) FROM visits GROUP BY run").fetchall())
    newest_first = sorted(found, key=lambda run: (-asked.get(run.twin_of or run.id, 0), -run.id))
    current: list[tuple[Record, Any]] = []
    for record in newest_first:
        ingredients = ingredients_of(store, record.id).items()
        # The first release's fingerprint held the first data, which differ with the seed.
        code = {key: piece for key, piece in ingredients if key[1] != "the first noise-free data"}
        made_of = code, files_of(store, record.id)
        if not any(
            later.key.is_study_of(record.key)
            and (later_made_of != made_of or _supersedes(later, record))
            for later, later_made_of in current
        ):
            current.append((record, made_of))
    return {record.id for record, _ in current}


def _supersedes(later: Record, record: Record) -> bool:
    """Of two runs of the same code: whether the later is the same run, or distrusted the other."""
    if (later.seed, later.level) != (record.seed, record.level):
        return False
    return later.replicates == record.replicates or bool(later.options.get("fresh"))


def _why_no_replay(record: Record, study: Study) -> str:
    """Why the stored data cannot be made again, even if all is honest."""
    if not study.is_repeatable:
        return "Its generator draws random numbers that no seed fixes, so it cannot be replayed."
    if record.rules != RULES and study.is_random:
        return "Another release made it, which called a random generator only once. Run it again."
    if record.rules != RULES and record.twin_of and _twin_keeps_counts(study):
        return (
            "Another release made this twin, with Gaussian noise. The twin of counts or yes/no "
            "data now has their own noise, so this one cannot be replayed. Run it again."
        )
    return ""


def _twin_keeps_counts(study: Study) -> bool:
    """Whether a twin that is told no `assumed_noise` has any but white Gaussian noise."""
    scenario, clean = study.scenario, study.first.clean
    if scenario.assumed_noise is not None or scenario.noise is None:
        return False
    parts = noise_by_output(default_belief(scenario.noise, clean), clean)
    return parts is None or not all(isinstance(part, Gaussian) for part in parts.values())


@dataclass(frozen=True)
class _CodeChecker:
    """Holds stored runs to the code at hand. The fields are the arguments of `verify`."""

    store: Store
    given: list[Scenario | Recipe]
    sample: int
    rng: np.random.Generator
    n_jobs: int
    timeout: float | None
    _unrepeatable: set[int] = field(default_factory=set)  # runs whose solver carries state

    def check(self, record: Record, outcomes: Outcomes, result: Verified) -> None:
        """Raises CrimecheckError if the code cannot be found or run."""
        store = self.store
        with store.decoding():
            session = sessions(store)[record.session]
            folder, versions = str(session["folder"]), other_versions(session)
        if versions:
            result.notes.append(f"Other versions are installed here: {listed(versions)}.")
        check_files(files_of(store, record.id), folder, store.path, result)
        study = rebuilt(record, self.given, folder, store.path)
        study = study if self.timeout is None else study.but(timeout=self.timeout)
        then, now = ingredients_of(store, record.id), fingerprint_of(study)
        same_arithmetic = record.options.get("arithmetic") == machine.arithmetic()
        same_place = same_arithmetic and not versions and Path(folder) == Path.cwd()
        same_release = record.rules == RULES
        changes = changed_code(
            then, now.ingredients, same_place=same_place, same_release=same_release
        )
        result.add("changed", changes)
        built = [key for key in then if key[0] == "built"]
        same_objects = all(then[key] == now.ingredients.get(key) for key in built)
        setting = Setting(not versions, same_arithmetic, same_objects, repeatable=True)
        try:
            with (
                Workers(self.n_jobs, study.timeout) as workers,
                shielded(workers, outcomes) as safe,
            ):
                self._run_again(record, study, safe, outcomes, setting, result)
        finally:
            now.forgive_own_changes()

    def _run_again(
        self,
        record: Record,
        study: Study,
        workers: Workers,
        outcomes: Outcomes,
        setting: Setting,
        result: Verified,
    ) -> None:
        """The audit, any variance reduction, and a sample of the fits."""
        if record.twin_of is None:
            audit = audit_study(study, workers)
            check_verdict(record, audit, result)
            if carries_state(audit):
                self._unrepeatable.add(record.id)
        else:
            study = twin_of(study, workers)
        if why_not := _why_no_replay(record, study):
            result.doubts.append(why_not)
            return
        if record.options["variance_reduction"] and record.state == "finished":
            scores = plan_reduction(study, workers).summarise(outcomes)[0]
            here = setting.same_versions and setting.same_arithmetic
            rtol = SAME_FIT if here else _SAME_REDUCTION_ELSEWHERE
            check_scores(self.store, record, outcomes, scores, result, rtol)
        again = self._refit(study.but(antithetic=record.options["antithetic"]), workers, outcomes)
        result.replayed = again.attempted
        repeatable = (record.twin_of or record.id) not in self._unrepeatable
        check_replay(record, outcomes, again, setting._replace(repeatable=repeatable), result)

    def _refit(self, study: Study, workers: Workers, outcomes: Outcomes) -> Outcomes:
        """Fit a random sample of the stored replicates again."""
        there = numbers_of(outcomes)
        chosen = np.sort(self.rng.choice(there, min(self.sample, there.size), replace=False))
        again = replayed(study, [range(at, at + 1) for at in chosen.tolist()], workers)
        if not (study.fitter.batches and any(differences(outcomes, again, SAME_FIT))):
            return again
        # A solver that fits many at once may round, or draw, otherwise for one alone.
        size, end = batch_size(study), int(there[-1]) + 1
        starts = np.unique(chosen // size * size).tolist()
        whole = replayed(study, [range(at, min(at + size, end)) for at in starts], workers, size)
        return without(whole, set(numbers_of(whole).tolist()) - set(chosen.tolist()))
