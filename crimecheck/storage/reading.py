"""`cc.read_runs`: a store as pandas tables."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.outcomes import COLUMNS
from crimecheck.core.result import Result
from crimecheck.core.tables.read import write_csv
from crimecheck.scoring.summary import long_table
from crimecheck.storage.database import Store, StorePath
from crimecheck.storage.history import chosen, pins, split_reference
from crimecheck.storage.records import (
    Record,
    altered,
    intact_outcomes,
    is_intact,
    records,
    sessions,
    stored_summary,
)
from crimecheck.storage.writing import holdout_looks

_RUN_COLUMNS = [
    *("run", "name", "knobs", "solver", "seed", "level", "replicates", "saved", "state"),
    *("verdict", "waiver", "holdout", "twin_of", "pins", "started", "git_commit", "fingerprint"),
    *("python", "packages"),
]


@dataclass(frozen=True, eq=False, repr=False)
class StoredRuns(Result):
    """runs: a row for each run. `summary`, `replicates` and `failures` are those of `cc.run`, one
    run after another, with the columns `run` and `name` in front.
    holdout_looks: how often each scenario's holdout was asked for.
    """

    path: Path
    records: list[Record]
    runs: pd.DataFrame
    holdout_looks: dict[str, int]

    @cached_property
    def summary(self) -> pd.DataFrame:
        return self._stacked(
            lambda store, run: stored_summary(store, run).reset_index(), ["parameter"]
        )

    @cached_property
    def replicates(self) -> pd.DataFrame:
        columns = ["replicate", "parameter", *COLUMNS]
        return self._stacked(lambda store, run: long_table(intact_outcomes(store, run)), columns)

    @cached_property
    def failures(self) -> pd.DataFrame:
        return self._stacked(
            lambda store, run: pd.DataFrame(intact_outcomes(store, run).failures),
            ["replicate", "kind", "message"],
        )

    def _stacked(self, read: Callable[[Store, int], Any], columns: list[str]) -> pd.DataFrame:
        tables = []
        with Store(self.path) as store:
            for record in self.records:
                if len(table := read(store, record.id)):
                    table.insert(0, "name", record.name)
                    table.insert(0, "run", record.id)
                    tables.append(table)
        empty = pd.DataFrame(columns=["run", "name", *columns])
        return pd.concat(tables, ignore_index=True) if tables else empty

    def to_csv(self, folder: StorePath) -> list[Path]:
        """Write runs.csv, summary.csv, replicates.csv and failures.csv."""
        tables = {
            name: getattr(self, name) for name in ("runs", "summary", "replicates", "failures")
        }
        try:
            Path(folder).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise CrimecheckError(f"Cannot make the folder {folder}: {error.strerror}.") from None
        paths = [Path(folder, f"{name}.csv") for name in tables]
        for table, path in zip(tables.values(), paths, strict=True):
            write_csv(table, path)
        return paths

    def describe(self) -> list[Any]:
        if not self.records:
            return [f"{self.path} holds no runs."]
        table = pd.DataFrame(
            {
                "run": self.runs["run"],
                "started (UTC)": self.runs["started"].dt.strftime("%Y-%m-%d %H:%M"),
                "commit": self.runs["git_commit"].fillna("–").astype(str).str[:8],
                "scenario": [record.label for record in self.records],
                "replicates": [
                    f"{r.replicates:,}"
                    if r.state == "finished"
                    else f"{r.saved:,} of {r.replicates:,}"
                    for r in self.records
                ],
                "verdict": [(r.verdict or "") + " (waived)" * bool(r.waiver) for r in self.records],
                "pins": self.runs["pins"],
            }
        )
        looks = ", ".join(f"{name} {count}" for name, count in self.holdout_looks.items())
        return [table, *([f"Looks at the holdout: {looks}."] if looks else [])]

    def to_dict(self) -> dict[str, Any]:
        return {"runs": self.runs, "summary": self.summary, "holdout_looks": self.holdout_looks}


def read_runs(store: StorePath) -> StoredRuns:
    """The runs in `runs.db`, or just `runs.db@12` or `runs.db@baseline`. No code is run."""
    path, which = split_reference(store)
    with Store(path) as opened, opened.decoding():
        found, made, pinned = referred_to(opened, which), sessions(opened), pins(opened)
        for record in found:
            if not is_intact(opened, record):
                raise altered(opened, record)
        rows = [
            made[record.session]
            | vars(record)
            | {"run": record.id}
            | {"pins": ", ".join(label for label, runs in pinned.items() if record.id in runs)}
            for record in found
        ]
        table = pd.DataFrame(rows, columns=_RUN_COLUMNS).astype({"twin_of": "Int64"})
        table["started"] = pd.to_datetime(table["started"], utc=True, format="ISO8601")
        return StoredRuns(opened.path.absolute(), found, table, holdout_looks(opened))


def referred_to(store: Store, which: str | None) -> list[Record]:
    if which is None:
        return records(store)
    return [visit.record for visit in chosen(store, which) if visit.record]
