"""The audit's verdicts on labelled cases, and what they cost.

    python benchmarks/audit_cases.py CASES
    python benchmarks/audit_cases.py LIST.csv --code FOLDER --python PATH

CASES holds labels.csv, and either a folder for each case or a file. LIST.csv points to public code,
by the columns id, repo, path, test and label, and perhaps pythonpath, environment, seconds (of a
plain run), and the roles data, truth and estimate (as `y@25`; several are parted by `;`). FOLDER
holds a checkout of each repository, under its own name, or under NAME-COMMIT with seven digits of
the commit. `{environment}` in PATH stands for that column.

A crime is found *on the right lines* if a conviction says that the data were made, or inverted,
within three lines of the statement that the row gives for its data, or for its estimate. A role
that an `unknown` hands over is *right* if it reads the same variables as the row's.

Times are of the processor, for the whole process tree. With --plain each case is also run with no
audit, just before, and that time takes the place of the row's. Those runs are made in a copy of
the checkout.
"""

import argparse
import ast
import contextlib
import csv
import json
import os
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from shutil import copytree, ignore_patterns
from typing import NamedTuple

NEAR = 3  # lines: noise is often added just after the data are made, and a result read just after
CONVICTIONS = ("crime", "equivalent")
# A notebook's cells as one script. What only IPython understands is left out.
PLAIN_NOTEBOOK = """import json, re, sys
scope = {"__name__": "__main__", "display": print}
for cell in json.load(open(sys.argv[1], encoding="utf-8"))["cells"]:
    if cell["cell_type"] == "code":
        source = re.sub(r"(?m)^(\\s*)%%?time\\b *", r"\\1", "".join(cell["source"]))
        exec(re.sub(r"(?m)^(\\s*)[%!].*", r"\\1pass", source), scope)
"""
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
        return self.verdict in CONVICTIONS


def measured(command, folder, paths=()):
    """The output, the processor seconds, the peak megabytes and the exit status."""
    search = os.pathsep.join(filter(None, [*map(str, paths), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"MPLBACKEND": "agg", "PYTHONPATH": search}
    with tempfile.TemporaryFile() as out:
        child = subprocess.Popen(
            command, cwd=folder, stdout=out, stderr=subprocess.DEVNULL, env=environment
        )
        _, child.returncode, usage = os.wait4(child.pid, 0)
        out.seek(0)
        return out.read(), usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, child.returncode


def audited(target, folder, python=sys.executable, paths=(), options=()):
    command = [sys.executable, "-m", "crimecheck", "audit", target, "--json", "--python", python]
    command += [*options, *shlex.split(os.environ.get("AUDIT_OPTIONS", ""))]  # --no-experiments
    output, seconds, memory, _ = measured(command, folder, paths)
    document = json.loads(output or "{}")
    rules = {finding["rule"] for finding in document.get("findings", [])}
    verdict = document.get("verdict", "refused")
    return Outcome(verdict, document.get("ok", False), rules, seconds, memory, document)


def report(case, label, outcome, given, *remarks):
    words = [f"{case}: {label}; judged {outcome.verdict}", f"{outcome.seconds:.1f} s", *remarks]
    print(*words, sep=", ", file=sys.stderr)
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
    yield "verdicts as labelled", f"{sum(right)} of {len(right)}"


def small_cases(given):
    """Each is a folder with a main.py, timed against a plain run that is made just before."""
    right, ratios, rooms = [], [], []
    with tempfile.TemporaryDirectory() as scratch:
        for row in rows_of(given.cases / "labels.csv", given):
            copy = copytree(given.cases / row["case"], Path(scratch, row["case"]))
            _, plain, base, _ = measured([sys.executable, "main.py"], copy)
            outcome = audited("main.py", given.cases / row["case"])
            wanted = set(filter(None, row["findings"].split(";")))
            accepted = outcome.verdict in (row["verdict"], row["also_accept"])
            right.append(accepted and wanted <= outcome.rules)
            ratios.append(outcome.seconds / plain)
            rooms.append(outcome.megabytes / (2 * base + 200))
        Path(scratch, "million.py").write_text(MILLION)
        _, plain, base, _ = measured([sys.executable, "million.py"], scratch)
        outcome = audited("million.py", scratch)
    yield "verdicts and findings as labelled", f"{sum(right)} of {len(right)}"
    yield from slowdown(ratios)
    yield "memory over (2 × plain + 200 MB), worst", f"{max(rooms):.2f}"
    result = f"{outcome.verdict}, {outcome.seconds / plain:.1f}×, {outcome.megabytes:.0f} MB"
    yield "a million model calls", result


def slowdown(ratios):
    if ratios:
        yield "time over a plain run, median", f"{statistics.median(ratios):.1f}×"
        yield "time over a plain run, worst", f"{max(ratios):.1f}×"


class PublicCase:
    """One row of a list, and where its code is."""

    def __init__(self, row, given):
        name = row["repo"].partition("/")[2]
        pinned = given.code / f"{name}-{row['commit'][:7]}"
        self.row, self.root = row, (pinned if pinned.is_dir() else given.code / name).resolve()
        self.file = self.root / row["path"]
        self.target = "::".join(filter(None, [self.file.name, row["test"]]))
        self.python = given.python.format(environment=row.get("environment") or "frameworks")

    def paths(self, root):
        return [root / folder for folder in self.row.get("pythonpath", "").split(";") if folder]

    def audit(self, *options):
        return audited(self.target, self.file.parent, self.python, self.paths(self.root), options)

    def plain_seconds(self):
        """Zero if the run failed, for then it did not do the work that the audit did."""
        if self.row["test"]:
            words = ["-m", "pytest", "-q", "-o", "addopts=", self.target]
        else:
            words = ["-c", PLAIN_NOTEBOOK] * (self.file.suffix == ".ipynb") + [self.target]
        with tempfile.TemporaryDirectory() as scratch:
            copy = Path(scratch, self.root.name)
            copytree(self.root, copy, symlinks=True, ignore=ignore_patterns(".git"))
            folder = (copy / self.row["path"]).parent
            _, seconds, _, status = measured([self.python, *words], folder, self.paths(copy))
        return 0.0 if status else seconds

    def labelled(self, role):
        """Each expression that the row gives for a role, with its place."""
        texts = filter(None, self.row.get(role, "").split(";"))
        return [split_role(text, self.file.name) for text in texts]

    def is_near(self, role, site):
        """Whether a report's `file:line` is at the statement that the row gives for a role."""
        file, cell, line = split_site(site)
        for _, place in self.labelled(role):
            if place and (file, cell) == place[:2]:
                first, last = self.statement_at(*place)
                if first - NEAR <= line <= last + NEAR:
                    return True
        return False

    def statement_at(self, file, cell, line):
        """The first and the last line of the innermost statement there."""
        spans = []
        with contextlib.suppress(SyntaxError, StopIteration):  # a cell with magics, for one
            path = self.file if file == self.file.name else next(self.root.rglob(file))
            text = path.read_text(encoding="utf-8")
            source = "".join(json.loads(text)["cells"][cell - 1]["source"]) if cell else text
            nodes = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.stmt)]
            spans = [(node.lineno, node.end_lineno) for node in nodes]
        around = [span for span in spans if span[0] <= line <= span[1]]
        return min(around, key=lambda span: span[1] - span[0], default=(line, line))

    def lines_found(self, outcome):
        """How many of the row's two lines, for its data and its estimate, one conviction has."""
        counts = [
            self.is_near("data", found["sites"].get("made", ":0"))
            + self.is_near("estimate", found["sites"].get("inverted", ":0"))
            for found in outcome.document.get("validations", [])
            if found["verdict"] in CONVICTIONS
        ]
        return max(counts, default=0)

    def roles_handed_over(self, outcome):
        """For each role in the row, whether an `unknown` named it rightly."""
        undecided = [v for v in outcome.document["validations"] if v["verdict"] == "unknown"]
        rights = []
        for role in filter(self.labelled, ("data", "truth", "estimate")):
            wanted = [variables(expression) for expression, _ in self.labelled(role)]
            named = [split_role(found["roles"].get(role, ""), "")[0] for found in undecided]
            rights.append(any(variables(text) in wanted for text in named))
        return rights


def split_role(text, script):
    """The expression of `y@helper.py:40` or `y@cell3:2`, and its file, cell and line."""
    where = re.search(r"@(?:([^@]+\.\w+):)?(?:cell ?(\d+):)?(\d+)$", text.strip())
    if not where:
        return text, None
    file, cell, line = where.groups()
    return text.strip()[: where.start()], (Path(file or script).name, int(cell or 0), int(line))


def split_site(site):
    """The file, cell and line of `study.ipynb[cell 3]:2`. A script's cell is 0."""
    file, cell, line = re.fullmatch(r"(.*?)(?:\[cell (\d+)\])?:(\d+)", site).groups()
    return Path(file).name, int(cell or 0), int(line)


def variables(expression):
    """`fit.x` and `fit` read the same variable. `self.x` and `self.y` do not."""
    words = re.findall(r"(?<![\w.'\"])(?:self\.)?[^\W\d]\w*", expression)
    return set(words) or set(re.findall(r"[\d.]+", expression))


def public_cases(given):
    outcomes, ratios, lines, roles = [], [], [], []
    for row in rows_of(given.cases, given):
        plain, remarks = float(row.get("seconds") or 0), []
        if plain > given.longest:
            continue
        case = PublicCase(row, given)
        plain = case.plain_seconds() if given.plain else plain
        outcome = case.audit()
        outcomes.append((row["label"], outcome))
        if plain:
            ratios.append(outcome.seconds / plain)
            remarks.append(f"{ratios[-1]:.1f}×")
        if row["label"] == "crime" and "@" in row.get("data", "") + row.get("estimate", ""):
            lines.append(case.lines_found(outcome))
            remarks += [f"{lines[-1]} of its lines"] * outcome.accused
        if outcome.verdict == "unknown" and row["label"] != "no-validation":
            roles += (rights := case.roles_handed_over(outcome))
            remarks += [f"{sum(rights)} of {len(rights)} roles"] * bool(rights)
        report(row["id"], row["label"], outcome, given, *remarks)

    def share(labels, holds):
        return count([holds(outcome) for label, outcome in outcomes if label in labels.split()])

    def says_none(outcome):
        return outcome.verdict == "no-validation"

    yield "crimes found", share("crime", lambda outcome: outcome.accused)
    yield "on the right lines, where the row gives any", count([found > 0 for found in lines])
    yield "on both the data's and the estimate's", count([found > 1 for found in lines])
    yield "honest ones cleared", share("clean", lambda outcome: outcome.passed)
    yield "wrongly accused", share("clean no-validation", lambda outcome: outcome.accused)
    yield "wrongly passed", share("crime no-validation", lambda outcome: outcome.passed)
    yield "validations called no-validation", share("crime clean", says_none)
    yield "no validation, and said so", share("no-validation", says_none)
    yield "roles that an unknown handed over rightly", count(roles)
    yield from slowdown(ratios)


def count(answers):
    return f"{sum(answers)} of {len(answers)}"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("cases", type=Path)
    parser.add_argument("--code", type=Path)
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--only", nargs="+", help="the cases whose names begin with these")
    parser.add_argument("--longest", type=float, default=1e9, help="seconds of a plain run")
    parser.add_argument("--plain", action="store_true", help="time a plain run of each case too")
    parser.add_argument("--keep", type=Path, help="a folder for each audit's JSON")
    given = parser.parse_args()
    if given.cases.is_file() and given.code is None:
        parser.error("a list of public cases needs --code")
    if given.cases.is_file():
        rows = public_cases(given)
    else:
        has_folders = (given.cases / "labels.csv").read_text().startswith("case,")
        rows = small_cases(given) if has_folders else single_files(given)
    print("| figure | measured |\n|---|---|")
    for row in rows:
        print("| " + " | ".join(row) + " |")


if __name__ == "__main__":
    main()
