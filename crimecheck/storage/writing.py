"""Adding to a store: a session, its runs, and their replicates as they finish."""

import contextlib
import json
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from crimecheck.core.outcomes import Outcomes
from crimecheck.storage import environment, files, machine
from crimecheck.storage.database import Store, StoreError
from crimecheck.storage.fingerprint import Ingredients
from crimecheck.storage.records import Record, files_of, record_of, records, save_ingredients
from crimecheck.storage.replicates import holds_any, save_outcomes

MOST_UNSAVED_SECONDS = 0.25  # of work; a chunk in progress comes on top
# Between saves, rest this many times as long as the last one took, so that a slow disk costs 5%...
_REST_FACTOR, _LONGEST_REST = 20, 0.75
_SLOW_FIT = 0.5  # ...unless one fit takes this many seconds, and is worth a save of its own


class StoreSession:
    """One command or call. `selection` is what it asked for: if the same is asked again and a
    scenario no longer answers, that scenario has vanished. A call of `cc.run` has none.
    """

    def __init__(self, store: Store, selection: str | None) -> None:
        self.store, self.selection = store, selection
        with files.unwatched():
            self.packages, self._commit = environment.packages(), environment.git_commit()
        self._started = _now()

    @cached_property
    def id(self) -> int:
        """Inside a writing transaction, the first time."""
        return self.store.insert(
            "sessions",
            started=self._started,
            selection=self.selection,
            folder=str(Path.cwd()),
            git_commit=self._commit,
            packages=json.dumps(self.packages),
            **environment.interpreter(),
        )

    def visit(self, name: str, run: int | None, holdout: bool, error: str | None = None) -> None:
        """Every time that a scenario is asked for, be it run, read back or broken."""
        with self.store.transaction(write=True):
            row = {"name": name, "run": run, "holdout": holdout, "error": error}
            self.store.insert("visits", session=self.id, **row)

    def open(self) -> None:
        """Leave a trace at once. If the command dies, `compare` then knows that it was tried."""
        with self.store.transaction(write=True):
            _ = self.id

    def visits_so_far(self) -> int:
        """In the whole store."""
        with self.store.transaction():
            return int(self.store.execute("SELECT count(*) FROM visits").fetchone()[0])

    def close(self) -> None:
        """Note that the command got to its end, so that what it did not run has vanished."""
        if self.selection is None:  # each commit costs a short run several percent
            return
        with self.store.transaction(write=True):
            self.store.execute("UPDATE sessions SET finished = ? WHERE id = ?", _now(), self.id)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def like_runs(store: Store, fingerprint: str, *, twins: bool) -> list[Record]:
    """The runs that no fingerprint or file tells from this study, newest first."""
    found = []
    for record in reversed(records(store, "fingerprint = ?", fingerprint)):
        is_twin = record.twin_of is not None
        if record.state != "failed" and is_twin == twins:
            read = files_of(store, record.id)
            if all(files.digest_of(path) in digests for path, digests in read.items()):
                found.append(record)
        if record.options.get("fresh") and (twins or not is_twin):  # the rest were distrusted
            break
    return found


def begin_run(store: Store, record: Record, ingredients: Ingredients, like: Record | None) -> int:
    """Inside a writing transaction. It rests on the files that `like` read."""
    run = store.insert("runs", **record.row() | {"id": None})
    save_ingredients(store, run, ingredients)
    if like is not None:
        copy = "INSERT INTO files SELECT ?, path, digest, left_as FROM files WHERE run = ?"
        store.execute(copy, run, like.id)
    return run


class Writer:
    """Saves one run's outcomes, often enough that little is lost, and seldom enough to be cheap.

    begin: enters the run in the store and gives its number. It is called with the first save.
    named: as for `files.dependencies`.
    lanes: how many workers fit, or 0 if this process does.
    """

    def __init__(
        self,
        store: Store,
        begin: Callable[[], int],
        named: dict[str, str],
        lanes: int,
    ) -> None:
        self.store, self._begin = store, begin
        self._named, self._lanes = named, max(lanes, 1)
        self._crowding = machine.Crowding(lanes)
        self._unsaved: list[Outcomes] = []
        self._started = self._saved_at = time.perf_counter()
        self._count, self._cost, self._saving = 0, 0.0, False
        self.shared = False  # whether another process is filling this run too

    @cached_property
    def run(self) -> int:
        return self._begin()

    def add(self, part: Outcomes) -> Outcomes:
        """Take a finished chunk, save if it is time, and hand the chunk on."""
        self._unsaved.append(part)
        self._count += part.attempted
        now = time.perf_counter()
        one_fit = (now - self._started) * self._lanes / self._count
        work = one_fit * sum(unsaved.attempted for unsaved in self._unsaved)
        rested = now - self._saved_at >= min(_REST_FACTOR * self._cost, _LONGEST_REST)
        if work >= MOST_UNSAVED_SECONDS and (rested or one_fit > _SLOW_FIT):
            self.save()
            self._saved_at = time.perf_counter()
            self._cost = self._saved_at - now
        return part

    def save(self) -> None:
        """Write the waiting chunks in one transaction, bar those that another process has saved."""
        parts, self._unsaved, self._saving = self._unsaved, [], True
        with self.store.transaction(write=True):
            if (record := record_of(self.store, self.run)).state == "finished":
                self.shared = True
            else:
                for part in parts:
                    # A field's totals cannot be split, so a part that overlaps is dropped whole.
                    if holds_any(self.store, self.run, part):
                        self.shared = True
                    else:
                        save_outcomes(self.store, self.run, part)
                self._save_files()
                if parts:
                    self._save_conditions(record)
        self._saving = False

    def abandon(self) -> None:
        """If every fit failed the cause may lie outside the code, so that run is never reused."""
        if self._saving:  # it was rolled back, and the run's number perhaps with it
            return
        query = "SELECT 1 FROM estimates WHERE run = ? LIMIT 1"
        with contextlib.suppress(StoreError), self.store.transaction(write=True):
            self.save()
            if self._count and not self.store.execute(query, self.run).fetchone():
                self.store.execute("UPDATE runs SET state = 'failed' WHERE id = ?", self.run)

    def _save_conditions(self, record: Record) -> None:
        """Where the fits ran and how busy it was there, without which their seconds say little."""
        options = dict(record.options)
        options["crowding"] = max(options.get("crowding") or 1.0, self._crowding.so_far())
        for name, here in (("machine", machine.identity()), ("arithmetic", machine.arithmetic())):
            if options.get(name) != here:  # it was begun elsewhere
                options[name] = None
        self.store.execute(
            "UPDATE runs SET options = ? WHERE id = ?", json.dumps(options), self.run
        )

    def _save_files(self) -> None:
        """Record the files read so far, and forget any that proved to be the study's own output."""
        for path, use in files.dependencies(self._named).items():
            if use.digest is None:
                self.store.execute("DELETE FROM files WHERE run = ? AND path = ?", self.run, path)
                continue
            self.store.execute(
                "INSERT INTO files VALUES (?, ?, ?, ?) "
                "ON CONFLICT (run, path) DO UPDATE SET left_as = excluded.left_as",
                self.run,
                path,
                use.digest,
                files.digest_of(path) if use.written else None,
            )
