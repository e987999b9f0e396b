"""What a store says about a run: how it was made, its verdict and its scores."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from crimecheck.core.display import jsonable
from crimecheck.core.errors import CrimecheckError
from crimecheck.core.outcomes import Outcomes
from crimecheck.storage.contents import Ingredient
from crimecheck.storage.database import Store, StoreError, storable
from crimecheck.storage.fingerprint import Ingredients
from crimecheck.storage.identity import StudyKey, label_of
from crimecheck.storage.replicates import load_outcomes

# Raise it when a release would give other scores or another verdict for the same solver and data.
# Runs that record none were made under the first rules.
RULES = 2

_AS_JSON = {"knobs": dict, "options": dict, "parameters": list, "audit": dict, "notes": list}
_PLAIN = {
    "name": str,
    "seed": int,
    "level": float,
    "replicates": int,
    "saved": int,
    "holdout": bool,
}


@dataclass(frozen=True, kw_only=True)
class Record:
    """A row of `runs`.

    knobs: each as the text that `--set` takes.
    options: `timeout`, `rebuild`, `variance_reduction`, `antithetic`, a twin's `nuisance`,
        `fresh` (no earlier run may be used again) and `from_function` (the scenario came as its
        function). Since the second `rules`, also `solver_name` and `own_solver` (see `StudyKey`),
        whether its generator is `random`, the names of its `metrics`, and `arithmetic`, `machine`
        and `crowding` (see `storage.machine`), which are None where the fits ran on several
        computers.
    state: "started", "finished", or "failed" if no fit succeeded.
    """

    id: int = 0
    session: int
    name: str
    target: str | None
    solver: str | None
    knobs: dict[str, str]
    seed: int
    level: float
    replicates: int
    holdout: bool
    twin_of: int | None = None
    options: dict[str, Any]
    fingerprint: str
    parameters: list[str]
    verdict: str | None = None
    waiver: str | None = None
    audit: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    state: str = "started"
    saved: int = 0
    checksum: str | None = None

    @property
    def label(self) -> str:
        """The study, as people see it."""
        label = label_of(self.name, self.knobs, self.solver)
        if self.holdout:
            label += " (holdout)"
        return f"{label} (twin)" if self.twin_of else label

    @property
    def key(self) -> StudyKey:
        """What tells this study from others."""
        came_by_name = self.target is not None or self.options.get("from_function")
        own = self.options.get("own_solver", bool(came_by_name and not self.solver))
        return StudyKey(self.name, self.label, self.solver, self.options.get("solver_name"), own)

    @property
    def rules(self) -> int:
        """Which release's rules gave its scores and its verdict."""
        return int(self.options.get("rules", 1))

    @property
    def leaked(self) -> bool:
        return any(finding["rule"] == "truth-leak" for finding in self.audit.get("findings", []))

    def row(self) -> dict[str, Any]:
        row = vars(self) | {"seed": str(self.seed)}  # a seed may have more than 64 bits
        return row | {name: json.dumps(row[name], default=jsonable) for name in _AS_JSON}


def records(store: Store, where: str = "1", *values: Any) -> list[Record]:
    """The runs that meet an SQL condition, oldest first."""
    with store.decoding():
        rows = store.select(f"SELECT * FROM runs WHERE {where} ORDER BY id", *values)
        for row in rows:
            row |= {name: kind(json.loads(row[name])) for name, kind in _AS_JSON.items()}
            row |= {name: kind(row[name]) for name, kind in _PLAIN.items()}
        return [Record(**row) for row in rows]


def record_of(store: Store, run: int) -> Record:
    if found := records(store, "id = ?", run):
        return found[0]
    raise CrimecheckError(f"{store.path} has no run {run}. `crimecheck runs` lists them.")


def sessions(store: Store) -> dict[int, dict[str, Any]]:
    with store.decoding():
        rows = store.select("SELECT * FROM sessions")
        return {row["id"]: row | {"packages": json.loads(row["packages"])} for row in rows}


def session_of(store: Store, record: Record) -> dict[str, Any]:
    """The row of the command that began a run. Its `packages` are left as text."""
    with store.decoding():
        return store.select("SELECT * FROM sessions WHERE id = ?", record.session)[0]


def makeup_of(store: Store, record: Record) -> tuple[Any, ...]:
    """The code, values, files and versions behind a run. Its seed and its length are not in it."""
    session = session_of(store, record)
    versions = session["python"], session["packages"]
    return ingredients_of(store, record.id), files_of(store, record.id), versions


def save_ingredients(store: Store, run: int, ingredients: Ingredients) -> None:
    rows = [(run, kind, storable(name), *both) for (kind, name), both in ingredients.items()]
    store.insert_many("ingredients", 5, rows)


def ingredients_of(store: Store, run: int) -> Ingredients:
    query = "SELECT kind, name, digest, portable FROM ingredients WHERE run = ?"
    with store.decoding():
        return {(kind, name): Ingredient(*both) for kind, name, *both in store.execute(query, run)}


def files_of(store: Store, run: int) -> dict[str, tuple[str, str | None]]:
    """Path -> its digest when first read, and as the run left it if it also wrote there."""
    with store.transaction():
        rows = store.execute("SELECT path, digest, left_as FROM files WHERE run = ?", run)
        return {str(path): (digest, left_as) for path, digest, left_as in rows}


def finish(store: Store, run: int, summary: pd.DataFrame, notes: list[str]) -> None:
    """From here on the run never changes. Inside a writing transaction."""
    if record_of(store, run).state == "finished":  # another process was quicker
        return
    cells = [
        (storable(parameter), score, value)
        for parameter, values in zip(summary.index, summary.to_numpy(float).tolist(), strict=True)
        for score, value in zip(summary.columns, values, strict=True)
    ]
    rows = [
        (run, parameter, score, at, value) for at, (parameter, score, value) in enumerate(cells)
    ]
    store.insert_many("scores", 5, rows)
    store.execute(
        "UPDATE runs SET state = 'finished', notes = ? WHERE id = ?", json.dumps(notes), run
    )
    store.execute("UPDATE runs SET checksum = ? WHERE id = ?", checksum_of(store, run), run)


def checksum_of(store: Store, run: int) -> str:
    """Of all but the replicates, which have their own."""
    row = store.execute("SELECT * FROM runs WHERE id = ?", run).fetchone()[:-1]
    tables = [
        store.execute(f"SELECT * FROM {table} WHERE run = ? ORDER BY 2, 3", run).fetchall()
        for table in ("scores", "ingredients", "files")
    ]
    return hashlib.sha256(json.dumps([row, *tables]).encode()).hexdigest()


def is_intact(store: Store, record: Record) -> bool:
    """Whether a finished run's row, scores, ingredients and files are as they were sealed."""
    with store.decoding():
        sealed = record.state == "finished" or record.checksum is not None
        return not sealed or record.checksum == checksum_of(store, record.id)


def stored_summary(store: Store, run: int) -> pd.DataFrame:
    """The summary as it was reported when the run finished."""
    query = "SELECT parameter, score, value FROM scores WHERE run = ? ORDER BY position"
    rows: dict[str, dict[str, float]] = {}
    with store.decoding():
        for parameter, score, value in store.execute(query, run):
            rows.setdefault(parameter, {})[score] = np.nan if value is None else float(value)
    summary = pd.DataFrame(list(rows.values()), index=pd.Index(list(rows), name="parameter"))
    counted = "n" in summary and summary["n"].notna().all()
    return summary.astype({"n": int}) if counted else summary


def intact_outcomes(store: Store, run: int) -> Outcomes:
    """The replicates saved so far. An edited run is refused."""
    with store.transaction():
        record = record_of(store, run)
        loaded = load_outcomes(store, run, tuple(record.parameters))
        complete = loaded.outcomes.attempted == record.saved
        if loaded.outcomes.replicate.size:
            complete &= loaded.outcomes.metrics.keys() == set(record.options.get("metrics", ()))
        if not (loaded.is_intact and complete and is_intact(store, record)):
            raise altered(store, record)
    return loaded.outcomes


def altered(store: Store, record: Record) -> StoreError:
    return StoreError(
        f"Run {record.id} ({record.label}) in {store.path} was edited or damaged after it was "
        "saved. `crimecheck verify` names what changed, and `run --fresh` makes a new run."
    )
