"""The time to read a million rows, against pandas.read_csv when it is told the dialect."""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import crimecheck as cc

ROWS = 1_000_000
REPEATS = 3
DIALECTS = {"commas": {}, "semicolons, decimal commas": {"sep": ";", "decimal": ","}}


def seconds(read):
    """The least processor time of a few calls."""
    times = []
    for _ in range(REPEATS):
        start = time.process_time()
        read()
        times.append(time.process_time() - start)
    return min(times)


def main():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(ROWS, 2)), columns=["x", "y"])
    table["label"] = rng.choice(["cold", "hot"], ROWS)
    with_ids = table.assign(label=[rng.bytes(8).hex() for _ in range(ROWS)])
    cases = {name: (table, dialect) for name, dialect in DIALECTS.items()}
    cases["commas, random ids"] = with_ids, {}
    print(f"{'dialect':28} {'read_table':>10} {'pandas':>8} {'ratio':>6}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for name, (rows, dialect) in cases.items():
            rows.to_csv(path, index=False, **dialect)
            ours = seconds(partial(cc.read_table, path))
            theirs = seconds(partial(pd.read_csv, path, **dialect))
            print(f"{name:28} {ours:9.2f}s {theirs:7.2f}s {ours / theirs:6.1f}")


if __name__ == "__main__":
    main()
