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
from crimecheck.storage.history import chosen, holdout_looks, pins, split_reference
from crimecheck.storage.records import (
    Record,
    altered,
    intact_outcomes,
    is_intact,
    records,
    sessions,
    stored_summary,
)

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

    json_keys = ("runs", "summary", "holdout_looks")

    @property
    def sentence(self) -> str:
        count, names = len(self.records), {record.name for record in self.records}
        if not count:
            return f"{self.path.name} holds no runs."
        runs = "1 run" if count == 1 else f"{count:,} runs"
        scenarios = "1 scenario" if len(names) == 1 else f"{len(names):,} scenarios"
        return f"{self.path.name} holds {runs} of {scenarios}."

    def to_frame(self) -> pd.DataFrame:
        return self.runs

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
        """One table of what `read` gives for each run. `columns` are for when there are no rows."""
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
            return [self.sentence]
        keys = [record.key for record in self.records]
        table = pd.DataFrame(
            {
                "run": self.runs["run"],
                "started (UTC)": self.runs["started"].dt.strftime("%Y-%m-%d %H:%M"),
                "commit": self.runs["git_commit"].fillna("–").astype(str).str[:8],
                "scenario": [key.label_among(keys) for key in keys],
                "replicates": [_length(record) for record in self.records],
                "verdict": [_verdict(record) for record in self.records],
                "pins": self.runs["pins"],
            }
        )
        return [table, *about_looks(self.holdout_looks)]


def about_looks(looks: dict[str, int]) -> list[str]:
    """A sentence on the looks at the holdout, if there were any."""
    counts = ", ".join(f"{name} {count}" for name, count in looks.items())
    return [f"Looks at the holdout: {counts}."] if counts else []


def _length(record: Record) -> str:
    whole = f"{record.replicates:,}"
    return whole if record.state == "finished" else f"{record.saved:,} of {whole}"


def _verdict(record: Record) -> str:
    verdict = record.verdict or ""
    if record.leaked:
        verdict += " (truth leak)"
    return f"{verdict} (waived)" if record.waiver else verdict


def read_runs(store: StorePath) -> StoredRuns:
    """Read a store as pandas tables. No code is run.

    Parameters
    ----------
    store
        A store, such as `"runs.db"`; or just one run of it, `"runs.db@12"`, or one pin,
        `"runs.db@baseline"`.

    Returns
    -------
    StoredRuns
        With the tables `.runs`, `.summary`, `.replicates` and `.failures`, and `.to_csv(folder)`.

    Examples
    --------
    >>> import tempfile, crimecheck as cc
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = cc.run("ring/exact", 10, store=f"{folder}/runs.db")
    ...     cc.read_runs(f"{folder}/runs.db").sentence
    'runs.db holds 1 run of 1 scenario.'
    """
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
    """Every run, or those that the part of a reference after its @ names."""
    if which is None:
        return records(store)
    return [visit.record for visit in chosen(store, which) if visit.record]
