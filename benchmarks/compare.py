"""How often `compare` cries wolf, and how often it catches a real fall. Also the speed of `score`.

python benchmarks/compare.py [--quick]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import scipy

from crimecheck.core.outcomes import Failure, Outcomes
from crimecheck.studies.stored.compare_calls import call_all
from crimecheck.studies.stored.compare_scores import changes

REPLICATES = 1000
KINDS = ["normal", "biased", "heavy-tailed", "skewed", "failing"]


def outcomes(kind, shared, own_share, rng, coverage=0.95):
    """One scenario. `shared` is the data's part of the error; the rest is the solver's stream."""
    z = np.sqrt(1 - own_share) * shared + np.sqrt(own_share) * rng.normal(size=REPLICATES)
    error = {"biased": z + 1, "heavy-tailed": np.sinh(2 * z), "skewed": np.exp(z) - 1}.get(kind, z)
    width = rng.lognormal(0, 0.3, REPLICATES)
    covered = np.abs(z) < scipy.special.ndtri((1 + coverage) / 2)
    failed = rng.random(REPLICATES) < (0.03 if kind == "failing" else 0)
    columns = {"truth": 0 * z, "estimate": error, "covered": 1.0 * covered, "width": width}
    return Outcomes(
        ("a",),
        np.flatnonzero(~failed),
        {name: column[~failed, None] for name, column in columns.items()},
        [Failure(at, "exception", "") for at in np.flatnonzero(failed)],
    )


def suite(kinds, own_share, rng, new_coverage=0.95):
    studies = []
    for kind in kinds:
        shared = rng.normal(size=REPLICATES)
        old, new = (outcomes(kind, shared, own_share, rng, c) for c in (0.95, new_coverage))
        studies.append(changes(old, new))
    return [change for study in call_all(studies, [0.95] * len(kinds)) for change in study]


def score_seconds():
    rng, rows = np.random.default_rng(0), 1_000_000
    table = pd.DataFrame(
        {
            "method": rng.choice(["ols", "gls", "ridge", "bayes"], rows),
            "n": rng.choice([20, 50, 100, 200, 500], rows),
            "b": rng.normal(size=rows),
            "se": rng.lognormal(0, 0.1, rows),
        }
    )
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(path := Path(folder, "results.csv"), index=False)
        options = ["--estimate", "b", "--se", "se", "--truth", "0", "--by", "method", "n"]
        started = np.array(os.times())
        command = [sys.executable, "-m", "crimecheck", "score", path, *options]
        subprocess.run(command, check=True, capture_output=True)
        _, _, user, system, wall = os.times() - started
        return f"{user + system:.1f} s, {wall:.1f} s"


def main():
    rng, count = np.random.default_rng(1), 100 if "--quick" in sys.argv else 1000
    print("| figure | measured |\n|---|---|")
    for own_share in (0.2, 1.0):
        for kinds in (KINDS[:1], KINDS * 4):
            found = [{c.call for c in suite(kinds, own_share, rng)} for _ in range(count)]
            worse = sum("worse" in calls for calls in found)
            print(
                f"| false worse: {5 * len(kinds)} scores, {own_share:.0%} of the variance from "
                f"the solver's stream | {worse} of {count} |"
            )
    for size in (20, 100):
        found = [
            change.call == "worse"
            for _ in range(count * 5 // size)
            for change in suite(["normal"] * size, 1.0, rng, 0.88)
            if change.score == "coverage"
        ]
        print(
            f"| 0.95 to 0.88 caught with no help from pairing, among {5 * size} scores "
            f"| {np.mean(found):.1%} of {len(found)} |"
        )
    found = [suite(["normal"], 1.0, rng, 0.90) for _ in range(count)]
    same = sum(c.call == "same" for each in found for c in each if c.score == "coverage")
    print(f"| 0.95 to 0.90 called the same | {same} of {count} |")
    print(f"| `crimecheck score`, a million rows: processor, wall | {score_seconds()} |")


if __name__ == "__main__":
    main()
