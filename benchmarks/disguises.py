"""Crimes in drawn disguises, and honest studies in the same ones: how each is judged.

    python benchmarks/disguises.py [--quick] [--draws 2000] [--first 0] [--seconds S]

No crime may pass, no honest study may be convicted, and 95% of the honest ones must pass. Each miss
is listed with its seed. The disguises are those of tests/detection/scenario/test_disguises.py.
"""

import argparse
import math
import runpy
import sys
import time
import warnings
from pathlib import Path

import pandas as pd

SOURCE = Path(__file__).parents[1] / "tests" / "detection" / "scenario" / "test_disguises.py"
LEAST_HONEST_PASSES = 0.95


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=2000)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first draw")
    parser.add_argument("--quick", action="store_const", const=100, dest="draws")
    parser.add_argument(
        "--seconds", type=float, default=math.inf, help="stop early after this long"
    )
    options = parser.parse_args()
    tests = runpy.run_path(str(SOURCE))
    warnings.simplefilter("ignore")

    rows, deadline = [], time.monotonic() + options.seconds
    for seed in range(options.first, options.first + options.draws):
        if time.monotonic() > deadline:
            break
        disguise = tests["draw_disguise"](seed)
        crime, honest = tests["verdicts"](disguise)
        if crime.ok or honest.status == "failed":
            print("passed" if crime.ok else "convicted", f"at seed {seed}:", disguise, flush=True)
        rows.append(
            {
                "solver": disguise.solver,
                "draws": 1,
                "crimes passed": crime.ok,
                "crimes convicted": crime.status == "failed",
                "honest convicted": honest.status == "failed",
                "honest passed": honest.ok,
            }
        )
    table = pd.DataFrame(rows).groupby("solver").sum()
    table.loc["all"] = total = table.sum()
    print(table.to_string())
    too_few = total["honest passed"] < LEAST_HONEST_PASSES * total["draws"]
    return int(total["crimes passed"] + total["honest convicted"] > 0 or too_few)


if __name__ == "__main__":
    sys.exit(main())
