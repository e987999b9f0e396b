"""Which runs a store stands for: its latest, those before, or a pinned baseline."""

from dataclasses import dataclass
from pathlib import Path

from crimecheck.core.errors import CrimecheckError, suggest
from crimecheck.storage.database import Store, StorePath
from crimecheck.storage.identity import StudyKey
from crimecheck.storage.records import Record, record_of, records

BASELINE = "baseline"
_LARGEST_ID = 2**62  # SQLite refuses integers past 64 bits


@dataclass(frozen=True)
class Visit:
    """One time that a scenario was asked for. It gave a run, or an error."""

    session: int
    name: str
    record: Record | None
    error: str | None = None

    @property
    def key(self) -> StudyKey:
        return self.record.key if self.record else StudyKey(self.name, self.name)

    @property
    def finished(self) -> bool:
        return self.record is not None and self.record.state == "finished"


def split_reference(reference: StorePath) -> tuple[StorePath, str | None]:
    """`runs.db`, `runs.db@12` (a run) or `runs.db@baseline` (a pin)."""
    if not isinstance(reference, str | Path) or Path(reference).exists():
        return reference, None
    path, at, which = str(reference).rpartition("@")
    in_folder_name = bool(set(which) & set("/\\"))
    return (path, which) if at and not in_folder_name else (reference, None)


def visits(store: Store) -> list[Visit]:
    """Oldest first. Holdouts are left out, unless there is nothing else."""
    with store.decoding():
        known = {record.id: record for record in records(store)}
        rows = store.select("SELECT * FROM visits ORDER BY id")
        rows = [row for row in rows if not row["holdout"]] or rows
        return [
            Visit(row["session"], row["name"], row["run"] and known[row["run"]], row["error"])
            for row in rows
        ]


def holdout_looks(store: Store) -> dict[str, int]:
    """How often each scenario's holdout was asked for."""
    query = "SELECT name, count(*) FROM visits WHERE holdout AND run IS NOT NULL GROUP BY name"
    with store.transaction():
        return dict(store.execute(query).fetchall())


def vanished(store: Store, history: list[Visit]) -> dict[str, int]:
    """Name -> how many times the command that last ran it has since finished without it."""
    with store.decoding():
        rows = store.select("SELECT id, selection, finished FROM sessions")
    selections = {row["id"]: row["selection"] for row in rows}
    ran = {visit.session for visit in history}
    counts = {
        name: sum(
            row["id"] > session and row["selection"] == selections.get(session)
            for row in rows
            if row["finished"] and row["id"] in ran
        )
        for name, session in {visit.name: visit.session for visit in history}.items()
    }
    return {name: count for name, count in counts.items() if count}


def unreached(store: Store) -> set[str]:
    """The names that a later command would have run, had it not failed or been killed first."""
    with store.decoding():
        rows = store.select("SELECT id, selection, finished FROM sessions ORDER BY id")
        last_asked = dict(store.execute("SELECT name, max(session) FROM visits GROUP BY name"))
        selections = store.execute(
            "SELECT DISTINCT name, selection FROM visits JOIN sessions ON sessions.id = session "
            "WHERE selection IS NOT NULL"
        ).fetchall()
    last_try = {row["selection"]: row for row in rows}
    return {
        name
        for name, selection in selections
        if not last_try[selection]["finished"] and last_try[selection]["id"] > last_asked[name]
    }


def latest(store: Store) -> list[Visit]:
    """The last visit to each study that has not vanished, oldest first."""
    history = visits(store)
    gone = vanished(store, history)
    by_name: dict[str, list[Visit]] = {}
    for visit in history:
        # An error stands for every study of its name, until the name runs again.
        by_name[visit.name] = [
            earlier
            for earlier in by_name.get(visit.name, [])
            if not (earlier.key.is_study_of(visit.key) or earlier.error or visit.error)
        ] + [visit]
    kept = {id(visit) for name in by_name.keys() - gone.keys() for visit in by_name[name]}
    return [visit for visit in history if id(visit) in kept]


def chosen(store: Store, which: str | None) -> list[Visit]:
    """What follows the @ of a reference. A pin's session is the last before it was made."""
    if which is None:
        return latest(store)
    if which.isdecimal():
        record = record_of(store, min(int(which), _LARGEST_ID))
        return [Visit(record.session, record.name, record)]
    with store.decoding():
        rows = store.select("SELECT run, session FROM pins WHERE label = ? ORDER BY run", which)
        pinned = [(row["session"], record_of(store, row["run"])) for row in rows]
    if not pinned:
        raise CrimecheckError(
            f"{store.path} has no pin {which!r}: `crimecheck pin` makes one. "
            + suggest(which, pins(store))
        )
    return [Visit(session, record.name, record) for session, record in pinned]


def pins(store: Store) -> dict[str, list[int]]:
    """Each pin's name, and the runs that it holds."""
    found: dict[str, list[int]] = {}
    with store.decoding():
        for label, run in store.execute("SELECT label, run FROM pins"):
            found.setdefault(label, []).append(run)
    return found


def pin(reference: StorePath, label: str = BASELINE) -> list[Record]:
    """Mark runs as the ones that `compare` holds later runs to, so that slow decay shows.

    Parameters
    ----------
    reference
        A store, whose latest runs take the place of the old pin; or `"runs.db@12"`, one run, which
        takes the place of its own study's.
    label
        The pin's name. `compare` uses `"baseline"` unless it is given another.

    Returns
    -------
    list of Record
        The runs that were pinned, each with its `id` and `label`.

    Examples
    --------
    >>> import tempfile, crimecheck as cc
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = cc.run("ring/exact", 10, store=f"{folder}/runs.db")
    ...     [record.label for record in cc.pin(f"{folder}/runs.db")]
    ['ring/exact']
    """
    if not label or label.isdecimal() or set(label) & set("@/\\"):
        raise CrimecheckError(f"A pin's name is a word, with no @ or slash; got {label!r}.")
    path, which = split_reference(reference)
    with Store(path) as store, store.transaction(write=True):
        wanted = chosen(store, which)
        for visit in wanted:
            if not visit.finished:
                raise CrimecheckError(
                    f"The last run of {visit.key.label} did not finish. Run it again."
                )
        if not wanted:
            raise CrimecheckError(f"{store.path} holds no run to pin.")
        for run in pins(store).get(label, []):
            study = record_of(store, run).key
            if which is None or any(study.is_study_of(visit.key) for visit in wanted):
                store.execute("DELETE FROM pins WHERE label = ? AND run = ?", label, run)
        last = store.execute("SELECT max(id) FROM sessions").fetchone()[0]
        kept = [visit.record for visit in wanted if visit.record]
        for record in kept:
            # Later runs are those after the pin; for a run from the past, those after it.
            store.insert(
                "pins", label=label, run=record.id, session=record.session if which else last
            )
        return kept
