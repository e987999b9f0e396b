"""What a store costs, and what survives kills at random moments.

python benchmarks/storage.py [--quick]
"""

import contextlib
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import crimecheck as cc
from crimecheck.core.modules import import_file
from crimecheck.core.outcomes import Outcomes
from crimecheck.runner.stored_replay import MOST_REPLAYS, telling_replicates

EXAMPLE = Path(__file__).parents[1] / "examples" / "decay.py"
# Each fit leaves its time in a log, from which the work that a kill lost can be counted.
LOGGED = """
import time
import crimecheck as cc
from decay import decay, fit

def logged(t, y):
    if y[0] > 2.07:
        raise cc.FitError("too high")
    time.sleep(0.004)
    return fit(t, y)

def solver(t, y):
    try:
        return logged(t, y)
    finally:
        with open("fits.log", "a") as log:
            log.write(f"{time.time()}\\n")
"""


def overhead(folder, replicates, rounds):
    """In processor and wall time: medians of interleaved runs, each into a new file."""
    decay, ratios = import_file(EXAMPLE).decay, []
    for turn in range(rounds + 1):
        seconds = []
        for store in (None, folder / f"{replicates}-{turn}.db"):
            started = np.array([time.process_time(), time.perf_counter()])
            cc.run(decay, replicates, store=store)
            seconds.append([time.process_time(), time.perf_counter()] - started)
        ratios.append(seconds[1] / seconds[0])
    return np.median(ratios[1:], axis=0) - 1


def changes_seen(share, trials):
    """How often a replay meets a change to this share of the fits: at a bound, or anywhere."""
    rng, seen = np.random.default_rng(0), np.zeros(2)
    for trial in range(trials):
        errors = rng.normal(size=(1000, 2))
        columns = {"estimate": errors, "truth": 0 * errors, "width": 0 * errors + 1}
        stored = Outcomes(("a", "b"), np.arange(1000), columns)
        picks = telling_replicates(stored, trial)[:MOST_REPLAYS]
        signed = errors[:, rng.integers(2)] * rng.choice([-1, 1])
        seen[0] += (signed[picks] > np.quantile(signed, 1 - share)).any()
        seen[1] += (rng.random(1000)[picks] < share).any()
    return seen / trials


def rows(query):
    with contextlib.closing(sqlite3.connect("runs.db", timeout=60)) as connection:
        return connection.execute(query).fetchall()


def kills(count):
    """Half strike while the fits run, a quarter during start-up, a quarter inside a write."""
    rng, replicates = np.random.default_rng(0), 300 * count
    Path("decay.py").write_text(EXAMPLE.read_text())
    Path("logged.py").write_text(LOGGED)
    options = ["decay.py", "--solver", "logged.py::solver", "-n", str(replicates)]
    command = [sys.executable, "-m", "crimecheck", "run", *options]
    log, saved, lost_rows, most_lost, in_writes = Path("fits.log"), set(), 0, 0.0, 0
    for turn in range(count):
        log.write_text("")
        jobs = ["--jobs", "2"] * (turn % 5 == 4)
        process = subprocess.Popen(
            [*command, *jobs, "--store", "runs.db"], stderr=subprocess.DEVNULL
        )
        while turn % 4 and not log.stat().st_size and process.poll() is None:
            time.sleep(0.01)
        time.sleep(rng.uniform(0, 1.5))
        while turn % 4 == 1 and not Path("runs.db-journal").exists() and process.poll() is None:
            pass
        assert process.poll() is None, "the run ended before it could be killed"
        process.kill()
        process.wait()
        killed_at = time.time()
        in_writes += Path("runs.db-journal").exists()
        before, times = saved, np.array(log.read_text().split(), dtype=float)
        if Path("runs.db").exists() and rows("SELECT * FROM sqlite_master"):
            saved = set(rows("SELECT * FROM estimates")) | set(rows("SELECT * FROM failures"))
        lost_rows += len(before - saved)
        unsaved = np.sort(times[times <= killed_at])[len({row[1] for row in saved - before}) :]
        most_lost = max(most_lost, np.ptp(unsaved) if unsaved.size else 0)
        time.sleep(0.6 * bool(jobs))  # its workers take that long to notice
    for store in ("runs.db", "unbroken.db"):
        subprocess.run([*command, "--store", store], check=True, capture_output=True)
    broken, unbroken = cc.read_runs("runs.db"), cc.read_runs("unbroken.db")
    tables = ("summary", "replicates", "failures")
    same = all(getattr(broken, name).equals(getattr(unbroken, name)) for name in tables)
    doubled = broken.replicates.duplicated(["replicate", "parameter"]).sum()
    log.write_text("")
    subprocess.run([*command, "--store", "runs.db"], check=True, capture_output=True)
    print(
        f"| {count} kills, {in_writes} inside a write: saved rows lost, doubled "
        f"| {lost_rows}, {doubled} |"
    )
    print(f"| final results identical to an unbroken run's | {'yes' if same else 'no'} |")
    print(f"| most work lost by one kill | {most_lost:.2f} s |")
    print(f"| solver calls of a repeat | {len(log.read_text().split())} |")


def main():
    quick = "--quick" in sys.argv
    print("| figure | measured |\n|---|---|")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for replicates, rounds in ((1000, 41), (10_000, 9)):
            added = overhead(Path(folder), replicates, 3 if quick else rounds)
            print(
                f"| storing {replicates:,} `curve_fit` replicates: processor time, wall time "
                f"| {added[0]:+.1%}, {added[1]:+.1%} |"
            )
        for share in (0.01, 0.1):
            bound, branch = changes_seen(share, 1000)
            print(
                f"| an unseen change to {share:.0%} of the fits is found: at a bound, anywhere "
                f"| {bound:.0%}, {branch:.0%} |"
            )
        kills(6 if quick else 24)


if __name__ == "__main__":
    main()
