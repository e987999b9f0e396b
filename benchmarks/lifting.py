"""How many public scripts `cc.from_script` lifts, and what a replicate costs.

    python benchmarks/lifting.py LIST.csv --code FOLDER --python PATH

LIST.csv and FOLDER are as for audit_cases.py, with the columns data, truth and estimate too. Only
the rows that name all three count. The cost is the processor time of ten replicates, in all the
processes, over ten times that of the script run plainly with its libraries already imported.
"""

import argparse
import contextlib
import csv
import os
import statistics
import sys
import time
from pathlib import Path

import numpy as np

import crimecheck as cc
from crimecheck.core.layout import row_of
from crimecheck.noise.combined import add_noise

ROLES = ("data", "truth", "estimate")
REPLICATES = 10


@contextlib.contextmanager
def beside(row, given):
    """Work in the case's folder, with its path. Gives the target and the Python."""
    name = row["repo"].partition("/")[2]
    pinned = given.code / f"{name}-{row['commit'][:7]}"
    root = pinned if pinned.is_dir() else given.code / name
    paths = [str(root / folder) for folder in row.get("pythonpath", "").split(";") if folder]
    before = os.environ.get("PYTHONPATH", "")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*paths, before]))
    try:
        with contextlib.chdir((root / row["path"]).parent):
            target = "::".join(filter(None, [Path(row["path"]).name, row["test"]]))
            yield target, given.python.format(environment=row.get("environment") or "frameworks")
    finally:
        os.environ["PYTHONPATH"] = before


def processor_seconds(lab):
    """Of this process, of the server and of all its forks so far. Linux only."""
    fields = Path(f"/proc/{lab.server_process}/stat").read_text().rpartition(")")[2].split()
    return time.process_time() + sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def replicate_cost(scenario, count):
    """Seconds for one replicate, and for the script's own work after its imports."""
    script = scenario.solver.script
    lab = script.subject.lab
    script.replay(script.data)
    if lab.server_process is None:  # no forks: each replicate imports everything again
        return None
    # The peer: no roles and real plots, timed within the run, so without the cost of forking.
    own = min(lab.run({"plots": True})["seconds"] for _ in range(2))
    before = processor_seconds(lab)
    for data in noisy_copies(scenario, count):
        script.replay(data)
    return (processor_seconds(lab) - before) / count, own


def noisy_copies(scenario, count):
    clean, rng = scenario.solver.script.clean, np.random.default_rng(0)
    for _ in range(count):
        yield (
            clean if scenario.noise is None else row_of(add_noise(scenario.noise, clean, 1, rng), 0)
        )


def parser_for(description):
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("cases", type=Path)
    parser.add_argument("--code", type=lambda folder: Path(folder).resolve(), required=True)
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--only", nargs="+", default=[""], help="cases whose names begin so")
    parser.add_argument("--longest", type=float, default=1e9, help="seconds of a plain run")
    return parser


def chosen_rows(given):
    for row in csv.DictReader(given.cases.read_text(encoding="utf-8").splitlines()):
        is_quick = float(row.get("seconds") or 0) <= given.longest
        if is_quick and row["id"].startswith(tuple(given.only)):
            yield row


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--replicates", type=int, default=REPLICATES, help="0 skips the timing")
    given = parser.parse_args()
    lifted, ratios = [], []
    for row in chosen_rows(given):
        if not all(map(row.get, ROLES)):
            continue
        roles = {role: row[role].split(";")[0] for role in ROLES}
        with beside(row, given) as (target, python):
            try:
                scenario = cc.from_script(target, python=python, **roles)
            except cc.CrimecheckError as error:
                lifted.append(False)
                print(f"{row['id']}: not lifted. {error}", file=sys.stderr)
                continue
            lifted.append(True)
            script = scenario.solver.script
            noise = type(scenario.noise).__name__
            words = [f"{row['id']}: lifted; noise {noise}; own error {script.own.error:.2g}."]
            if given.replicates and (cost := replicate_cost(scenario, given.replicates)):
                ratios.append(cost[0] / cost[1])
                words.append(f"{cost[0]:.3f} s a replicate, against {cost[1]:.3f} s.")
            print(*words, *script.notes, file=sys.stderr)
            script.close()
    print("| figure | measured |\n|---|---|")
    print(f"| lifted | {sum(lifted)} of {len(lifted)} |")
    if ratios:
        within = sum(ratio <= 1.5 for ratio in ratios)
        print(f"| a replicate over its own work, median | {statistics.median(ratios):.2f}× |")
        print(f"| worst | {max(ratios):.2f}× |")
        print(f"| within 1.5× | {within} of {len(ratios)} |")


if __name__ == "__main__":
    main()
