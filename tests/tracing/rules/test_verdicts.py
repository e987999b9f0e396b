"""Verdicts on labelled scripts. They run in this process, which saves starting SciPy each time."""

import csv
import io
import json
import shutil
import sys
from pathlib import Path

import pytest

from crimecheck.detection.scripts.reports import audits_of
from crimecheck.tracing.process.reports import write_reports
from crimecheck.tracing.record.hooks import HOOKS
from crimecheck.tracing.record.importing import compiled, trace_imports

PRELUDE = (
    "import numpy as np; from scipy.optimize import *; "
    "rng = np.random.default_rng(1); t = np.linspace(0, 5, 50)\n"
)
_, *PARTS = Path(__file__).with_name("audit_scripts.txt").read_text().split("=== ")
SCRIPTS = {part.split()[0]: part for part in PARTS}


@pytest.fixture
def audit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    finder = trace_imports()

    def run(file):
        out, scope = io.StringIO(), {"_cc_": HOOKS, "__name__": "__main__", "__file__": str(file)}
        HOOKS.rewind(0)
        HOOKS.record()
        try:
            exec(compiled(file.read_text(), str(file)), scope)
        finally:
            HOOKS.pause()
        write_reports(out, {"ending": None})
        return audits_of(json.loads(out.getvalue().splitlines()[-1]), file.name)

    yield run
    sys.meta_path.remove(finder)
    HOOKS.rewind(0)


def check(audits, verdicts, findings):
    found = {finding.rule for each in audits for finding in each.findings}
    assert audits[0].verdict in verdicts
    assert findings <= found
    assert ("truth-leak" in found) == ("truth-leak" in findings)


@pytest.mark.parametrize("number", range(1, 25))
def test_each_shared_case_gets_its_label(number, shared, audit, tmp_path):
    folder = shared / "audit-cases"
    label = list(csv.DictReader((folder / "labels.csv").read_text().splitlines()))[number - 1]
    shutil.copytree(folder / label["case"], tmp_path, dirs_exist_ok=True)
    findings = set(filter(None, label["findings"].split(";")))
    check(audit(tmp_path / "main.py"), {label["verdict"], label["also_accept"]}, findings)


@pytest.mark.parametrize("name", SCRIPTS)
def test_each_kind_of_script_gets_its_label(name, audit, tmp_path):
    head, source = SCRIPTS[name].split("\n", 1)
    _, verdicts, *findings = head.split()
    (tmp_path / "main.py").write_text(PRELUDE + source)
    rules = set(";".join(findings).split(";")) - {""}
    check(audit(tmp_path / "main.py"), set(verdicts.split("|")), rules)


def test_the_three_sites_and_the_shared_function_are_named_by_line(audit):
    (found,) = audit(Path(__file__).parents[3] / "examples/audit/decay.py")
    lines = {role: where.rpartition(":")[2] for role, where in found.evidence.sites.items()}
    assert lines == {"made": "12", "inverted": "13", "compared": "14"}
    assert found.findings[0].location.endswith("decay.py:7")


@pytest.mark.parametrize("unit", [1e-12, 1e12])
@pytest.mark.parametrize(("dose", "verdict"), [(0.0, "equivalent"), (0.02, "independent")])
def test_the_verdict_does_not_depend_on_units(unit, dose, verdict, audit, tmp_path):
    (tmp_path / "main.py").write_text(
        f"{PRELUDE}u = {unit}\n"
        f"y = u * (2 * np.exp(-t) + {dose} * np.sin(3 * t) + rng.normal(0, 0.005, 50))\n"
        "curve_fit(lambda t, a, k: a * np.exp(-k * t), t, y, [u, 1.5])\n"
    )
    assert audit(tmp_path / "main.py")[0].verdict == verdict


LIBRARY = """
import numpy as np

class Mixture:
    def __init__(self, parts):
        self.parts, self.centres = parts, np.arange(parts) * 3.0
    def sample(self, count):
        rng = np.random.default_rng(0)
        return rng.choice(self.centres, count) + rng.normal(size=count)
    def fit(self, values):
        self.centres = np.array([each.mean() for each in np.split(np.sort(values), self.parts)])

class Hinge:
    def __init__(self, x, y):
        self.knot = 2.0
        for _ in range(12):
            self.knot += _Step(x, y, self.knot).shift

class _Step:
    def __init__(self, x, y, knot):
        self.basis = np.c_[x**0, x, np.maximum(x - knot, 0), -1.0 * (x > knot)]
        weights = np.linalg.lstsq(self.basis, y, rcond=None)[0]
        self.shift, self.fitted = weights[3] / weights[2], self.predict(weights)
    def predict(self, weights):
        return self.basis @ weights
"""


@pytest.mark.parametrize(
    ("source", "verdicts"),
    [
        ("Mixture(2).fit(Mixture(2).sample(60))", {"crime"}),
        ("Mixture(3).fit(Mixture(2).sample(60))", {"unknown"}),
        ("Hinge(t, t - 3 * np.maximum(t - 2.7, 0) + rng.normal(0, 0.1, 50))", {"equivalent"}),
        ("Hinge(t, np.sin(t / 2) + rng.normal(0, 0.01, 50))", {"unknown", "independent"}),
    ],
)
def test_models_that_live_inside_a_library(source, verdicts, audit, tmp_path, monkeypatch):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/fitters.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    monkeypatch.delitem(sys.modules, "fitters", raising=False)
    (tmp_path / "main.py").write_text(f"{PRELUDE}from fitters import *\n{source}")
    check(audit(tmp_path / "main.py"), verdicts, set())
