"""What else is known of each fit: its seconds, its metrics and its kept reconstructions.

These are saved as blocks of replicates, since a reconstruction is far too large for a row a number.
"""

import json
import math
import zlib
from dataclasses import replace

import numpy as np

from crimecheck.core.outcomes import Outcomes
from crimecheck.core.types import Array
from crimecheck.storage.database import Store

_NUMBERS_IN_A_BLOCK = 4_000_000  # 32 MB, where SQLite's limit is 1 GB
_GAIN, _LOSS = "higher is better", "lower is better"  # the two kinds of metric


def save_extras(store: Store, run: int, outcomes: Outcomes) -> None:
    """Inside a writing transaction."""
    arrays = {("replicate", ""): outcomes.replicate}
    if outcomes.seconds.size:
        arrays["seconds", ""] = outcomes.seconds
    for name, values in outcomes.metrics.items():
        arrays[_GAIN if name in outcomes.higher_is_better else _LOSS, name] = values
    arrays |= {("kept", name): values for name, values in outcomes.kept.items()}
    layout = json.dumps([[*key, values.shape[1:]] for key, values in arrays.items()])
    width = sum(math.prod(values.shape[1:]) for values in arrays.values())
    step = max(_NUMBERS_IN_A_BLOCK // width, 1)
    for start in range(0, outcomes.replicate.size, step):
        parts = [values[start : start + step] for values in arrays.values()]
        data = np.hstack([part.reshape(len(part), -1) for part in parts], dtype="<f8").tobytes()
        first, checksum = int(outcomes.replicate[start]), blob_checksum(layout, data)
        store.insert("extras", run=run, first=first, layout=layout, arrays=data, checksum=checksum)


def with_extras(store: Store, run: int, outcomes: Outcomes) -> tuple[Outcomes, bool]:
    """The outcomes with all that was saved beside them, and whether that is as it was saved."""
    if not store.has_table("extras"):
        return outcomes, True
    found: dict[tuple[str, str], Array] = {}
    intact, count = True, 0
    query = "SELECT layout, arrays, checksum FROM extras WHERE run = ?"
    for layout, data, checksum in store.execute(query, run):
        if checksum != blob_checksum(layout, data):
            intact = False
            continue
        block = _unpacked(layout, data)
        numbers = block.pop(("replicate", "")).astype(int)
        _, rows, places = np.intersect1d(numbers, outcomes.replicate, return_indices=True)
        count += rows.size
        for key, values in block.items():
            if key not in found:
                found[key] = np.full((outcomes.replicate.size, *values.shape[1:]), np.nan)
            found[key][places] = values[rows]
    whole = replace(
        outcomes,
        seconds=found.get(("seconds", ""), np.zeros(0)),
        metrics={name: values for (kind, name), values in found.items() if kind in (_GAIN, _LOSS)},
        higher_is_better=tuple(name for kind, name in found if kind == _GAIN),
        kept={name: values for (kind, name), values in found.items() if kind == "kept"},
    )
    return whole, intact and count in (0, outcomes.replicate.size)


def blob_checksum(layout: str, data: bytes) -> int:
    return zlib.crc32(data, zlib.crc32(layout.encode()))


def _unpacked(layout: str, data: bytes) -> dict[tuple[str, str], Array]:
    """A block has a row for each replicate, with the arrays side by side as `layout` lists them."""
    shapes = {(kind, name): shape for kind, name, shape in json.loads(layout)}
    ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
    table = np.frombuffer(data, "<f8").reshape(-1, ends[-1])
    return {
        key: columns.reshape(-1, *shape)
        for (key, shape), columns in zip(shapes.items(), np.hsplit(table, ends[:-1]), strict=True)
    }
