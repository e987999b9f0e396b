"""Runs that are kept in a store: read back, resumed or made anew.

A stored run is used again only if two things hold. Its fingerprint is this study's, so nothing that
can be seen has changed. And a few of its replicates, fitted again, come out as they were stored, so
nothing unseen has changed them either.
"""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.outcomes import Outcomes
from crimecheck.core.registry import Recipe
from crimecheck.detection.evidence import Evidence
from crimecheck.detection.judge import Audit, judge
from crimecheck.detection.scenario.audit import audit_study, deferred_audit
from crimecheck.execution.study import Study
from crimecheck.execution.workers import Workers
from crimecheck.runner.contestant import Contestant
from crimecheck.runner.gathering import gathered
from crimecheck.runner.holdout import is_held_out
from crimecheck.runner.replicates import nothing_succeeded, outcomes_of, twin_of
from crimecheck.runner.result import TWIN_WAIVER, Run
from crimecheck.runner.stored_fingerprint import (
    WatchedWorkers,
    digest_of,
    fingerprint_of,
    key_of,
    knobs_of,
    target_of,
)
from crimecheck.runner.stored_replay import MOST_REPLAYS, first_difference
from crimecheck.runner.variance.reduction import Reduction, plan_reduction
from crimecheck.scoring.summary import summarise
from crimecheck.storage import files, machine
from crimecheck.storage.database import Store, StoreError, StorePath
from crimecheck.storage.history import holdout_looks
from crimecheck.storage.records import RULES, Record, finish, intact_outcomes, stored_summary
from crimecheck.storage.replicates import numbers_of, save_outcomes
from crimecheck.storage.writing import (
    MOST_UNSAVED_SECONDS,
    StoreSession,
    Writer,
    begin_run,
    like_runs,
)


@dataclass(frozen=True)
class RunCache:
    """Where runs go. With `fresh`, nothing that is there already is used."""

    session: StoreSession
    fresh: bool

    def run(
        self,
        study: Study,
        count: int,
        workers: Workers,
        *,
        twin: bool,
        reduce: bool,
        waiver: str | None,
    ) -> Run:
        """Run the study, fitting only what the store lacks."""
        job = _Job(self, study, count, workers, reduce)
        try:
            # A twin takes one of the replays, since its data come from other code.
            run = job.main(waiver, MOST_REPLAYS - 1 if twin else MOST_REPLAYS)
            run = replace(run, twin=job.twin(run)) if twin else run
            return replace(run, notes=run.notes + job.notes)
        finally:
            files.close_study()
            job.fingerprint.forgive_own_changes()

    def note_error(self, name: str, holdout: bool, error: CrimecheckError) -> None:
        """So that `compare` sees a broken scenario. The store's own trouble ends the session."""
        if isinstance(error, StoreError):
            raise error
        self.session.visit(name, None, holdout, str(error))


@contextlib.contextmanager
def keeping(
    store: StorePath | None, selection: str | None, fresh: bool
) -> Iterator[RunCache | None]:
    """Build the studies inside it, so that the files which they read are seen.

    selection: what a command asked for, if that can be several scenarios.
    """
    if store is None:
        yield None
        return
    with Store(store, create=True) as opened:
        session = StoreSession(opened, selection)
        if selection is not None:
            session.open()
        with files.watching(opened.path):
            try:
                yield RunCache(session, fresh)
            finally:
                files.close_study()
        session.close()


@dataclass(frozen=True)
class _Earlier:
    """What the store can give to a run.

    record: the run that passed its replay, if one did.
    is_wanted_run: whether that is the very run asked for, and not just one to take replicates from.
    distrusted: whether the runs so far must never be used again.
    """

    record: Record | None = None
    outcomes: Outcomes = field(default_factory=Outcomes)
    is_wanted_run: bool = False
    distrusted: bool = False


class _Job:
    """One study and its twin."""

    def __init__(
        self, cache: RunCache, study: Study, count: int, workers: Workers, reduce: bool
    ) -> None:
        self.session, self.store, self.fresh = cache.session, cache.session.store, cache.fresh
        self.study, self.count, self.reduce = study, count, reduce
        self.started, self.fingerprint = time.perf_counter(), fingerprint_of(study)
        self.is_local = type(workers) is Workers  # and not a cluster's
        self.workers = WatchedWorkers(workers, self.fingerprint) if workers.lanes else workers
        self.named = self.fingerprint.named_files()
        self.digest = digest_of(study, self.fingerprint, self.session.packages, reduce)
        self.notes: list[str] = []

    def main(self, waiver: str | None, replays: int) -> Run:
        """The study's own run. A stored audit is taken over along with the fits that it judged."""
        earlier = self._earlier({"waiver": waiver, "twin_of": None}, replays)
        if earlier.record and earlier.record.saved:
            with self.store.decoding():
                audit = judge(Evidence.from_dict(earlier.record.audit["evidence"]), waiver)
        else:
            audit = audit_study(self.study, self.workers, waiver)
            # A run that was stopped before its first fit has only its verdict to be held to.
            stopped = earlier.record
            if stopped and (stopped.verdict, stopped.leaked) != (audit.verdict, audit.leaked):
                earlier = _Earlier(distrusted=True)
        facts = {"verdict": audit.verdict, "waiver": waiver, "audit": asdict(audit)}
        run = self._complete(self.study, earlier, audit, facts)
        if not self.study.is_repeatable:
            self.notes.append(
                "This run cannot be resumed, reused or verified, since no seed fixes its data. "
                "Give the generator an rng parameter, and draw from that."
            )
        if is_held_out(self.study.seed):
            looks = holdout_looks(self.store)[self.study.scenario.name]
            self.notes.append(
                f"This is look {looks} at the holdout. Each look that guides a change to the "
                "solver makes it less of a holdout."
            )
        return run

    def twin(self, run: Run) -> Run:
        """The twin of `run`, which is kept as a run of its own that points to it."""
        facts = {"waiver": None, "twin_of": run.stored_as}
        earlier = self._earlier(facts, replays=1)
        if earlier.record and earlier.record.saved:
            study = self._as_stored(earlier.record).but(antithetic=False)
        else:
            study = twin_of(self.study, self.workers)
        return self._complete(study, earlier, None, facts)

    def _as_stored(self, record: Record) -> Study:
        """The study with what a stored run had to find out by fitting."""
        nuisance = {name: np.array(value)[()] for name, value in record.options["nuisance"].items()}
        twin = nuisance if record.twin_of else None
        if twin is None and not record.options["antithetic"]:
            return self.study  # workers need not then load a second one
        return self.study.but(twin=twin, antithetic=record.options["antithetic"])

    def _earlier(self, facts: dict[str, Any], replays: int) -> _Earlier:
        """The most useful run with this fingerprint, if its replay agrees with it."""
        if self.fresh or not self.study.is_repeatable:  # a replay could agree only by chance
            return _Earlier(distrusted=True)
        like = like_runs(self.store, self.digest, twins=facts["twin_of"] is not None)
        wanted = self.count, facts["waiver"], facts["twin_of"]
        same = [run for run in like if (run.replicates, run.waiver, run.twin_of) == wanted]
        donors = [run for run in like if run.saved]
        if not (same or donors):
            return _Earlier()
        record = same[0] if same else max(donors, key=lambda run: min(run.saved, self.count))
        outcomes = intact_outcomes(self.store, record.id)
        study, turn = self._as_stored(record), self.session.visits_so_far()
        if difference := first_difference(study, outcomes, self.workers, replays, turn):
            self.notes.append(
                f"Run {record.id} was not used again: its replicate {difference}. Something has "
                "changed that the fingerprint cannot see, or the fits do not repeat from the seed."
            )
            return _Earlier(distrusted=True)
        return _Earlier(record, outcomes if same else _first(outcomes, self.count), bool(same))

    def _complete(
        self, study: Study, earlier: _Earlier, audit: Audit | None, facts: dict[str, Any]
    ) -> Run:
        """Hand back a finished run as it is, or begin or go on with one. A twin has no `audit`."""
        get_audit = deferred_audit(study, TWIN_WAIVER) if audit is None else lambda: audit
        same, saved = earlier.record if earlier.is_wanted_run else None, earlier.outcomes
        if same and same.state == "finished":
            summary = stored_summary(self.store, same.id)
            self._visit(study, same.id)
            study = self._as_stored(same)
            return Run(study, saved, summary, get_audit, None, same.notes, same.id, self.count)
        reduction = plan_reduction(study, self.workers) if self.reduce else None
        study = reduction.study if reduction else study

        def begin() -> int:
            if same:
                run = same.id
            else:
                record = self._record(study, earlier, facts)
                run = begin_run(self.store, record, self.fingerprint.ingredients, earlier.record)
                save_outcomes(self.store, run, saved)
            self._visit(study, run)
            return run

        writer = Writer(self.store, begin, self.named, len(self.workers.lanes))
        # A commit costs a short call several percent. A command always leaves its trace at once.
        if self.session.selection or time.perf_counter() - self.started > MOST_UNSAVED_SECONDS:
            writer.save()
        outcomes, summary, notes = self._fill(study, writer, saved, reduction)
        return Run(study, outcomes, summary, get_audit, None, notes, writer.run, saved.attempted)

    def _fill(
        self, study: Study, writer: Writer, saved: Outcomes, reduction: Reduction | None
    ) -> tuple[Outcomes, pd.DataFrame, list[str]]:
        """Fit what is missing. It takes several rounds only beside another process."""
        while saved.attempted < self.count or saved.replicate.size:
            parts, writer.shared = outcomes_of(study, _gaps(saved, self.count), self.workers), False
            try:
                saved = gathered(study, self.count, map(writer.add, parts), saved)
            except BaseException:  # Ctrl-C too
                writer.abandon()
                raise
            with self.store.transaction(write=True):
                writer.save()
                saved = intact_outcomes(self.store, writer.run) if writer.shared else saved
                if saved.attempted == self.count and saved.replicate.size:
                    scores = reduction.summarise(saved) if reduction else (summarise(saved), [])
                    finish(self.store, writer.run, *scores)
                    return saved, *scores
        writer.abandon()
        raise nothing_succeeded(study, saved.failures)

    def _visit(self, study: Study, run: int) -> None:
        if study.twin is None:
            self.session.visit(study.scenario.name, run, is_held_out(study.seed))

    def _record(self, study: Study, earlier: _Earlier, facts: dict[str, Any]) -> Record:
        """The row for a new run. `facts` are its verdict, waiver and audit, or whose twin it is."""
        key = key_of(study)
        conditions: dict[str, Any] = {
            "machine": machine.identity(),
            "arithmetic": machine.arithmetic(),
        }
        if earlier.record:  # some of its fits were made then
            conditions = {name: earlier.record.options.get(name) for name in machine.CONDITIONS}
        options = {
            "rules": RULES,
            "timeout": study.timeout,
            "rebuild": bool(study.rebuild),
            "variance_reduction": bool(self.reduce),
            "antithetic": study.antithetic,
            "nuisance": {name: np.asarray(v).tolist() for name, v in (study.twin or {}).items()},
            "random": study.is_random,
            "fresh": earlier.distrusted,
            "from_function": isinstance(study.source, Recipe),
            "contestant": isinstance(study.source, Contestant),
            "solver_name": key.solver_name,
            "own_solver": key.own_solver,
            "metrics": list(study.scenario.metrics),
        }
        return Record(
            session=self.session.id,
            name=key.name,
            target=target_of(study),
            solver=key.solver_target,
            knobs=knobs_of(study),
            seed=study.seed,
            level=study.level,
            replicates=self.count,
            holdout=is_held_out(study.seed),
            options=options | (conditions if self.is_local else {}),
            fingerprint=self.digest,
            parameters=list(study.tabulator.shapes),
            **facts,
        )


def _first(outcomes: Outcomes, count: int) -> Outcomes:
    """What a run of `count` replicates can take from another."""
    if outcomes.fields and outcomes.replicate[-1] >= count:  # its totals cannot be taken apart
        return Outcomes()
    return outcomes.first(count)


def _gaps(saved: Outcomes, count: int) -> list[range]:
    """The stretches of replicates that have not been tried."""
    edges = np.concatenate([[-1], numbers_of(saved), [count]])
    return [range(edges[at] + 1, edges[at + 1]) for at in np.flatnonzero(np.diff(edges) > 1)]
