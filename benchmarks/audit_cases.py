"""The audit's verdicts on labelled cases, and what they cost.

    python benchmarks/audit_cases.py CASES
    python benchmarks/audit_cases.py LIST.csv --code FOLDER --python PATH

CASES holds labels.csv, and either a folder for each case or a file. LIST.csv points to public code,
by the columns id, repo, path, test and label, and perhaps pythonpath, environment and seconds (of
a plain run). FOLDER holds a checkout of each repository, under its own name, or under NAME-COMMIT
with seven digits of the commit. `{environment}` in PATH stands for that column.
Times are of the processor, for the whole process tree.
"""

import argparse
import csv
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from shutil import copytree
from typing import NamedTuple

MILLION = """import numpy as np
def model(t, a, k): return a * np.exp(-k * t)
t, rng = np.linspace(0, 4, 20), np.random.default_rng(0)
y = model(t, 2.0, 0.7) + rng.normal(0, 0.02, 20)
p, cost = np.array([1.5, 1.0]), np.inf
for _ in range(1_000_000):
    trial = p + rng.normal(0, 0.01, 2)
    misfit = ((model(t, *trial) - y) ** 2).sum()
    if misfit < cost + 4e-4:
        p, cost = trial, misfit
"""


class Outcome(NamedTuple):
    verdict: str
    passed: bool
    rules: set
    seconds: float
    megabytes: float
    document: dict

    @property
    def accused(self):
        return self.verdict in ("crime", "equivalent")


def measured(command, folder, paths=()):
    """The output, the processor seconds and the peak megabytes."""
    search = os.pathsep.join(filter(None, [*map(str, paths), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"MPLBACKEND": "agg", "PYTHONPATH": search}
    with tempfile.TemporaryFile() as out:
        child = subprocess.Popen(
            command, cwd=folder, stdout=out, stderr=subprocess.DEVNULL, env=environment
        )
        _, child.returncode, usage = os.wait4(child.pid, 0)
        out.seek(0)
        return out.read(), usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def audited(target, folder, python=sys.executable, paths=()):
    command = [sys.executable, "-m", "crimecheck", "audit", target, "--json", "--python", python]
    command += shlex.split(os.environ.get("AUDIT_OPTIONS", ""))  # such as --no-experiments
    output, seconds, memory = measured(command, folder, paths)
    document = json.loads(output or "{}")
    rules = {finding["rule"] for finding in document.get("findings", [])}
    verdict = document.get("verdict", "refused")
    return Outcome(verdict, document.get("ok", False), rules, seconds, memory, document)


def report(case, label, outcome, given):
    print(f"{case}: {label}; judged {outcome.verdict}, {outcome.seconds:.1f} s", file=sys.stderr)
    if given.keep:
        given.keep.mkdir(exist_ok=True, parents=True)
        (given.keep / f"{case}.json").write_text(json.dumps(outcome.document, indent=1))


def rows_of(table, given):
    rows = list(csv.DictReader(table.read_text(encoding="utf-8").splitlines()))
    names = tuple(given.only or [""])
    return [row for row in rows if next(iter(row.values())).startswith(names)]


def single_files(given):
    """Each is a file, beside a list of the verdicts that are accepted."""
    right = []
    for row in rows_of(given.cases / "labels.csv", given):
        outcome = audited(row["file"], given.cases, given.python.format(environment="frameworks"))
        report(row["file"], row["accepted"], outcome, given)
        right.append(outcome.verdict in row["accepted"].split(";"))
    yield "verdicts as labelled", f"{sum(right)} of {len(right)}", "all"


def small_cases(given):
    """Each is a folder with a main.py, timed against a plain run that is made just before."""
    right, ratios, rooms = [], [], []
    with tempfile.TemporaryDirectory() as scratch:
        for row in rows_of(given.cases / "labels.csv", given):
            copy = copytree(given.cases / row["case"], Path(scratch, row["case"]))
            _, plain, base = measured([sys.executable, "main.py"], copy)
            outcome = audited("main.py", given.cases / row["case"])
            wanted = set(filter(None, row["findings"].split(";")))
            accepted = outcome.verdict in (row["verdict"], row["also_accept"])
            right.append(accepted and wanted <= outcome.rules)
            ratios.append(outcome.seconds / plain)
            rooms.append(outcome.megabytes / (2 * base + 200))
        Path(scratch, "million.py").write_text(MILLION)
        _, plain, base = measured([sys.executable, "million.py"], scratch)
        outcome = audited("million.py", scratch)
    yield "verdicts and findings as labelled", f"{sum(right)} of {len(right)}", "all"
    yield from slowdown(ratios)
    yield "memory over (2 × plain + 200 MB), worst", f"{max(rooms):.2f}", "1 at most"
    result = f"{outcome.verdict}, {outcome.seconds / plain:.1f}×, {outcome.megabytes:.0f} MB"
    yield "a million model calls", result, f"{2 * base + 200:.0f} MB at most"


def slowdown(ratios):
    if ratios:
        yield "time over a plain run, median", f"{statistics.median(ratios):.1f}×", "3× at most"
        yield "time over a plain run, worst", f"{max(ratios):.1f}×", "10× at most"


def audit_public(row, given):
    name = row["repo"].partition("/")[2]
    pinned = given.code / f"{name}-{row['commit'][:7]}"
    root = pinned if pinned.is_dir() else given.code / name
    file = root / row["path"]
    target = "::".join(filter(None, [file.name, row["test"]]))
    python = given.python.format(environment=row.get("environment", "frameworks"))
    paths = [root / folder for folder in row.get("pythonpath", "").split(";") if folder]
    return audited(target, file.parent, python, paths)


def public_cases(given):
    outcomes, ratios = [], []
    for row in rows_of(given.cases, given):
        plain = float(row.get("seconds") or 0)
        if plain <= given.longest:
            outcome = audit_public(row, given)
            report(row["id"], row["label"], outcome, given)
            outcomes.append((row["label"], outcome))
            ratios += [outcome.seconds / plain] if plain else []

    def share(labels, holds):
        among = [holds(outcome) for label, outcome in outcomes if label in labels.split()]
        return f"{sum(among)} of {len(among)}"

    def says_none(outcome):
        return outcome.verdict == "no-validation"

    yield "crimes found", share("crime", lambda outcome: outcome.accused), "75%"
    yield "honest ones cleared", share("clean", lambda outcome: outcome.passed), "40%"
    yield "wrongly accused", share("clean no-validation", lambda outcome: outcome.accused), "none"
    yield "wrongly passed", share("crime no-validation", lambda outcome: outcome.passed), "none"
    yield "validations called no-validation", share("crime clean", says_none), "1 in 30 at most"
    yield "no validation, and said so", share("no-validation", says_none), ""
    yield from slowdown(ratios)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("cases", type=Path)
    parser.add_argument("--code", type=Path)
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--only", nargs="+", help="the cases whose names begin with these")
    parser.add_argument("--longest", type=float, default=1e9, help="seconds of a plain run")
    parser.add_argument("--keep", type=Path, help="a folder for each audit's JSON")
    given = parser.parse_args()
    if given.cases.is_file() and given.code is None:
        parser.error("a list of public cases needs --code")
    if given.cases.is_file():
        rows = public_cases(given)
    else:
        has_folders = (given.cases / "labels.csv").read_text().startswith("case,")
        rows = small_cases(given) if has_folders else single_files(given)
    print("| figure | measured | target |\n|---|---|---|")
    for row in rows:
        print("| " + " | ".join(row) + " |")


if __name__ == "__main__":
    main()
