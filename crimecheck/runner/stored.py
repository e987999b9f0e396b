"""Runs that are kept in a store: read back, resumed or made anew."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.outcomes import Outcomes
from crimecheck.core.registry import Recipe
from crimecheck.detection.evidence import Evidence, Finding, Mismatch
from crimecheck.detection.judge import Audit
from crimecheck.detection.scenario.audit import audit_study, deferred_audit
from crimecheck.execution.study import Study
from crimecheck.execution.workers import Workers
from crimecheck.runner.gathering import gathered
from crimecheck.runner.holdout import is_held_out
from crimecheck.runner.replicates import nothing_succeeded, outcomes_of, tabulator_of, twin_of
from crimecheck.runner.result import TWIN_WAIVER, Run
from crimecheck.runner.stored_fingerprint import (
    WatchedWorkers,
    digest_of,
    fingerprint_of,
    target_of,
)
from crimecheck.runner.variance.reduction import Reduction, plan_reduction
from crimecheck.scoring.summary import summarise
from crimecheck.storage import files
from crimecheck.storage.database import Store, StoreError, StorePath
from crimecheck.storage.records import (
    Record,
    altered,
    finish,
    intact_outcomes,
    is_intact,
    knob_text,
    stored_summary,
)
from crimecheck.storage.replicates import numbers_of, save_outcomes
from crimecheck.storage.writing import (
    MOST_UNSAVED_SECONDS,
    Session,
    Writer,
    begin_run,
    holdout_looks,
    like_runs,
)


@dataclass(frozen=True)
class RunCache:
    """Where runs go. With `fresh`, nothing that is there already is used."""

    session: Session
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
        job = _Job(self, study, count, workers, reduce)
        try:
            run = job.main(waiver)
            return replace(run, twin=job.twin(run)) if twin else run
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
        session = Session(opened, selection)
        with files.watching(opened.path):
            try:
                yield RunCache(session, fresh)
            finally:
                files.close_study()
        session.close()


class _Job:
    """One study and its twin."""

    def __init__(
        self, keeper: RunCache, study: Study, count: int, workers: Workers, reduce: bool
    ) -> None:
        self.session, self.store, self.fresh = keeper.session, keeper.session.store, keeper.fresh
        self.study, self.count, self.reduce = study, count, reduce
        self.started, self.fingerprint = time.perf_counter(), fingerprint_of(study)
        self.workers = WatchedWorkers(workers, self.fingerprint) if workers.lanes else workers
        self.named = self.fingerprint.named_files()
        self.digest = digest_of(study, self.fingerprint, self.session.packages, reduce)

    def main(self, waiver: str | None) -> Run:
        like = [] if self.fresh else like_runs(self.store, self.digest, twins=False)
        if like:
            with self.store.decoding():
                if not is_intact(self.store, like[0]):
                    raise altered(self.store, like[0])
                audit = replace(_audit_from(like[0]), waiver=waiver)
        else:
            audit = audit_study(self.study, self.workers, waiver)
        facts = {"verdict": audit.verdict, "waiver": waiver, "audit": asdict(audit)}
        run = self._complete(self.study, like, audit, facts)
        notes = []
        if self.fingerprint.opaque:
            notes.append(
                f"This run cannot be resumed or reused: {self.fingerprint.opaque[0]} might change "
                "unseen. Build it inside the scenario function, and pass that function."
            )
        if is_held_out(self.study.seed):
            looks = holdout_looks(self.store)[self.study.scenario.name]
            notes.append(
                f"This is look {looks} at the holdout. Each look that guides a change to the "
                "solver makes it less of a holdout."
            )
        return replace(run, notes=run.notes + notes)

    def twin(self, run: Run) -> Run:
        like = [] if self.fresh else like_runs(self.store, self.digest, twins=True)
        if like:
            given = like[0].options["nuisance"]
            study = self.study.but(twin={name: np.array(given[name])[()] for name in given})
        else:
            study = twin_of(self.study, self.workers)
        return self._complete(study, like, None, {"twin_of": run.stored_as})

    def _complete(
        self, study: Study, like: list[Record], audit: Audit | None, facts: dict[str, Any]
    ) -> Run:
        wanted = self.count, facts.get("waiver"), facts.get("twin_of")
        same = next((r for r in like if (r.replicates, r.waiver, r.twin_of) == wanted), None)
        get_audit = deferred_audit(study, TWIN_WAIVER) if audit is None else lambda: audit
        if same and same.state == "finished":
            outcomes = intact_outcomes(self.store, same.id)
            summary = stored_summary(self.store, same.id)
            self._visit(study, same.id)
            study = study.but(antithetic=same.options["antithetic"])
            return Run(study, outcomes, summary, get_audit, None, same.notes, same.id, self.count)
        reduction = plan_reduction(study, self.workers) if self.reduce else None
        study = reduction.study if reduction else study
        saved, donor = (intact_outcomes(self.store, same.id), None) if same else self._inherit(like)

        def begin() -> int:
            if same:
                run = same.id
            else:
                record = self._record(study, facts)
                run = begin_run(self.store, record, self.fingerprint.ingredients, donor)
                save_outcomes(self.store, run, saved)
            self._visit(study, run)
            return run

        lanes = len(self.workers.lanes)  # workers keep their caches from study to study
        functions = self.fingerprint.functions if lanes or self.fingerprint.remembers else set()
        writer = Writer(self.store, begin, self.named, functions, lanes)
        # A commit costs a short call several percent. A command always leaves its trace at once.
        if self.session.selection or time.perf_counter() - self.started > MOST_UNSAVED_SECONDS:
            writer.save()
        outcomes, summary, notes = self._fill(study, writer, saved, reduction)
        return Run(study, outcomes, summary, get_audit, None, notes, writer.run, saved.attempted)

    def _inherit(self, like: list[Record]) -> tuple[Outcomes, Record | None]:
        """What a run of another length, or with another waiver, has computed already."""
        donor = max(like, key=lambda record: min(record.saved, self.count), default=None)
        if donor is None:
            return Outcomes(), None
        had = intact_outcomes(self.store, donor.id)
        kept = had.replicate < self.count
        if had.fields and not kept.all():  # a field's totals cannot be taken apart
            return Outcomes(), donor
        columns = {name: column[kept] for name, column in had.columns.items()}
        failures = [each for each in had.failures if each.replicate < self.count]
        return Outcomes(had.parameters, had.replicate[kept], columns, failures, had.fields), donor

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

    def _record(self, study: Study, facts: dict[str, Any]) -> Record:
        origin = study.scenario.origin
        options = {
            "timeout": study.timeout,
            "rebuild": bool(study.rebuild),
            "variance_reduction": bool(self.reduce),
            "antithetic": study.antithetic,
            "nuisance": {name: np.asarray(v).tolist() for name, v in (study.twin or {}).items()},
            "fresh": bool(self.fresh),
            "from_function": isinstance(study.source, Recipe),
        }
        return Record(
            session=self.session.id,
            name=study.scenario.name,
            target=target_of(study),
            solver=origin.solver if origin else None,
            knobs={knob: knob_text(v) for knob, v in (origin.knobs if origin else {}).items()},
            seed=study.seed,
            level=study.level,
            replicates=self.count,
            holdout=is_held_out(study.seed),
            options=options,
            fingerprint=self.digest,
            parameters=list(tabulator_of(study).shapes),
            **facts,
        )


def _gaps(saved: Outcomes, count: int) -> list[range]:
    edges = np.concatenate([[-1], numbers_of(saved), [count]])
    return [range(edges[at] + 1, edges[at + 1]) for at in np.flatnonzero(np.diff(edges) > 1)]


def _audit_from(record: Record) -> Audit:
    """The fingerprint covers crimecheck's own code, so these classes are the ones that wrote it."""
    parts = dict(record.audit["evidence"])
    parts["findings"] = [Finding(**each) for each in parts["findings"]]
    parts["mismatch"] = parts["mismatch"] and Mismatch(**parts["mismatch"])
    findings = [Finding(**each) for each in record.audit["findings"]]
    return Audit(record.audit["verdict"], findings, Evidence(**parts))
