"""A run's replicates as rows, each with a checksum."""

import json
import zlib
from dataclasses import dataclass, field
from itertools import repeat

import numpy as np

from crimecheck.core.outcomes import COLUMNS, Failure, FieldSums, Outcomes
from crimecheck.core.types import Array
from crimecheck.storage.database import Store, storable
from crimecheck.storage.extras import blob_checksum, save_extras, with_extras

_ROWS_AT_ONCE = 65536  # bounds the memory that Python's own numbers take on the way
_WIDTH = 2 + len(COLUMNS) + 1  # of a row as it is read: replicate, parameter, columns, checksum


@dataclass(frozen=True, eq=False)
class Loaded:
    """What a store holds of a run, and what in it does not match its checksum.

    edited: (replicate, parameter); the parameter of a failure is "".
    """

    outcomes: Outcomes
    edited: list[tuple[int, str]] = field(default_factory=list)
    edited_fields: list[str] = field(default_factory=list)
    edited_extras: bool = False

    @property
    def is_intact(self) -> bool:
        return not (self.edited or self.edited_fields or self.edited_extras)


def numbers_of(outcomes: Outcomes) -> Array:
    """The replicates that were tried, in order."""
    failed = np.array([failure.replicate for failure in outcomes.failures], dtype=int)
    return np.sort(np.concatenate([outcomes.replicate, failed]))


def holds_any(store: Store, run: int, outcomes: Outcomes) -> bool:
    """Whether any replicate from the first to the last of these is saved already."""
    ends = numbers_of(outcomes)[[0, -1]].tolist()
    query = "SELECT 1 FROM {} WHERE run = ? AND replicate BETWEEN ? AND ? LIMIT 1"
    tables = ("estimates", "failures")
    return any(store.execute(query.format(table), run, *ends).fetchone() for table in tables)


def save_outcomes(store: Store, run: int, outcomes: Outcomes) -> None:
    """Inside a writing transaction."""
    count = len(outcomes.parameters)
    step = max(_ROWS_AT_ONCE // max(count, 1), 1)
    for start in range(0, outcomes.replicate.size, step):
        chosen = slice(start, start + step)
        replicate = np.repeat(outcomes.replicate[chosen], count)
        keys = [replicate, np.arange(replicate.size) % count]
        columns = [*keys, *(outcomes.columns[name][chosen].ravel() for name in COLUMNS)]
        checksums = _checksums(np.column_stack(columns))
        rows = zip(repeat(run), *(column.tolist() for column in columns), checksums)
        store.insert_many("estimates", 1 + _WIDTH, rows)
    for failure in outcomes.failures:
        saved = failure._replace(message=storable(failure.message))
        store.insert("failures", run=run, **saved._asdict(), checksum=_failure_checksum(saved))
    save_extras(store, run, outcomes)
    earlier = _load_fields(store, run)[0] if outcomes.fields else {}
    for name, totals in outcomes.fields.items():
        _save_field(store, run, name, earlier[name] + totals if name in earlier else totals)
    store.execute("UPDATE runs SET saved = saved + ? WHERE id = ?", outcomes.attempted, run)


def load_outcomes(store: Store, run: int, parameters: tuple[str, ...]) -> Loaded:
    """A replicate that lacks the row of a parameter is left out."""
    with store.decoding():
        cursor = store.execute(
            f"SELECT replicate, parameter, {', '.join(COLUMNS)}, checksum FROM estimates "
            "WHERE run = ? ORDER BY replicate, parameter",
            run,
        )
        blocks, edited = [np.zeros((0, _WIDTH))], []
        while rows := cursor.fetchmany(_ROWS_AT_ONCE):
            blocks.append(block := np.array(rows, dtype=float))
            wrong = block[block[:, -1] != _checksums(block[:, :-1])]
            edited += [(int(row[0]), parameters[int(row[1])]) for row in wrong]
        table = np.concatenate(blocks)
        numbers, counts = np.unique(table[:, 0].astype(int), return_counts=True)
        whole = counts == len(parameters)
        cube = table[np.repeat(whole, counts)].reshape(-1, len(parameters), _WIDTH)
        columns = {name: cube[..., at].copy() for at, name in enumerate(COLUMNS, start=2)}
        failures = []
        query = "SELECT replicate, kind, message, checksum FROM failures WHERE run = ? ORDER BY 1"
        for replicate, kind, message, checksum in store.execute(query, run):
            failures.append(failure := Failure(int(replicate), kind, message))
            if checksum != _failure_checksum(failure):
                edited.append((failure.replicate, ""))
        fields, edited_fields = _load_fields(store, run)
        outcomes = Outcomes(parameters, numbers[whole], columns, failures, fields)
        outcomes, extras_intact = with_extras(store, run, outcomes)
    return Loaded(outcomes, edited, edited_fields, not extras_intact)


def _checksums(rows: Array) -> list[int]:
    # SQLite keeps neither the bits of a NaN nor the sign of a zero.
    plain = np.ascontiguousarray(np.where(np.isnan(rows), np.nan, rows + 0.0), dtype="<f8")
    return list(map(zlib.crc32, plain.view(f"V{8 * rows.shape[1]}").ravel().tolist()))


def _failure_checksum(failure: Failure) -> int:
    return zlib.crc32("\n".join(map(str, failure)).encode())


def _save_field(store: Store, run: int, name: str, totals: FieldSums) -> None:
    arrays = np.array([*totals.sums.values(), *totals.example.values()], dtype="<f8")
    layout = json.dumps(
        {
            "count": totals.count,
            "shape": arrays.shape[1:],
            "sums": list(totals.sums),
            "example": list(totals.example),
            "example_replicate": totals.example_replicate,
        }
    )
    data = arrays.tobytes()
    row = run, name, layout, data, blob_checksum(layout, data)
    store.execute("INSERT OR REPLACE INTO fields VALUES (?, ?, ?, ?, ?)", *row)


def _load_fields(store: Store, run: int) -> tuple[dict[str, FieldSums], list[str]]:
    """The totals of each field, and the names of those that were edited."""
    fields, edited = {}, []
    query = "SELECT parameter, layout, arrays, checksum FROM fields WHERE run = ?"
    for name, text, data, checksum in store.execute(query, run).fetchall():
        layout = json.loads(text)
        arrays = np.frombuffer(data, "<f8").reshape(-1, *layout["shape"]).copy()
        sums = dict(zip(layout["sums"], arrays, strict=False))
        example = dict(zip(layout["example"], arrays[len(sums) :], strict=True))
        fields[name] = FieldSums(layout["count"], sums, layout["example_replicate"], example)
        if checksum != blob_checksum(text, data):
            edited.append(name)
    return fields, edited
