"""Verdicts on labelled scripts, and the rules that reach them."""

import csv
import re
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from crimecheck.tracing.rules import examination
from crimecheck.tracing.rules.examination import RULES


class Script(NamedTuple):
    verdict: str
    rule: str
    findings: set
    source: str


def labelled_scripts():
    _, *parts = Path(__file__).with_name("audit_scripts.txt").read_text().split("=== ")
    for part in parts:
        head, source = part.split("\n", 1)
        name, verdict, rule, *findings = head.replace(";", " ").split()
        yield name, Script(verdict, rule.strip("-"), set(findings), source)


SCRIPTS = dict(labelled_scripts())
KNOWN_MISSES = {
    *("shuffled_noise", "short_unseen_noise"),
    *("noise_of_unseen_origin", "noise_of_whole_numbers_one_by_one"),
}
# For each rule, a script that is much like those it convicts, and that is no crime.
NEAR_MISSES = {
    "typed-likelihood": "typed_likelihood_of_another_family",
    "scalar-search": "best_cost_so_far_is_no_target",
    "iterative": "gain_absorbed",
    "nested-loops": "grid_point_by_point_with_a_wrong_model",
    "grid": "grid_vector_with_a_wrong_model",
    "family": "fixed_degrees_of_freedom",
    "linear": "gaussian_posterior_by_solve",
    "learned": "learned_from_another_simulator",
    "closed-form": "answer_on_the_grid",
    "function-reuse": "a_helper_applied_to_two_models",
    "operator-reuse": "gaussian_posterior_of_readings",
    "residual": "regression_by_sums_on_a_curve",
    "tracking": "filter_on_a_track_that_turns_late",
    "fitted-curve": "pipeline_of_another_form",
}
# In IN_A_LIBRARY, test_frameworks.py, test_both_sides.py and test_field_loops.py.
TESTED_APART = {
    "batches",
    "field-loop",
    "smoother",
    "own-sample",
    "network",
    "program",
    "autoregression",
    "mixture",
    "histogram",
    "simulator",
}
BOTH_SIDES = Path(__file__).with_name("both_sides_scripts.txt").read_text()
TESTED_APART.update(re.findall(r"^=== \S+ (?:crime|equivalent) (\S+)", BOTH_SIDES, re.MULTILINE))
CONVICTIONS = ("crime", "equivalent")


def check_findings(audits, findings):
    found = {finding.rule for audit in audits for finding in audit.findings}
    assert findings <= found
    for accusation in ("truth-leak", "golden-value"):
        assert (accusation in found) == (accusation in findings)


@pytest.mark.parametrize("number", range(1, 25))
def test_each_shared_case_gets_its_label(number, shared, audit_file, tmp_path):
    folder = shared / "audit-cases"
    label = list(csv.DictReader((folder / "labels.csv").read_text().splitlines()))[number - 1]
    shutil.copytree(folder / label["case"], tmp_path, dirs_exist_ok=True)
    audits = audit_file(tmp_path / "main.py")
    assert audits[0].verdict in (label["verdict"], label["also_accept"])
    check_findings(audits, set(filter(None, label["findings"].split(";"))))


@pytest.mark.parametrize("name", SCRIPTS)
def test_each_kind_of_script_gets_its_label_from_its_rule(name, audit):
    script = SCRIPTS[name]
    audits = audit(script.source)
    if name in KNOWN_MISSES:
        assert audits[0].verdict == "unknown"  # to miss a crime is one thing, to pass it another
        pytest.xfail("it is left unknown")
    assert (audits[0].verdict, audits[0].evidence.rule) == (script.verdict, script.rule)
    check_findings(audits, script.findings)
    assert not any("could not be examined" in n for one in audits for n in one.evidence.notes)


@pytest.mark.parametrize("rule", NEAR_MISSES)
def test_each_rule_alone_convicts_its_script_and_not_its_near_miss(rule, audit, monkeypatch):
    monkeypatch.setattr(examination, "RULES", [one for one in RULES if one.name == rule])
    crimes = (s for s in SCRIPTS.values() if s.rule == rule and s.verdict in CONVICTIONS)
    crime = SCRIPTS["weights_folded_into_the_adjoint"] if rule == "operator-reuse" else next(crimes)
    assert audit(crime.source)[0].verdict in CONVICTIONS
    assert audit(SCRIPTS[NEAR_MISSES[rule]].source)[0].verdict not in CONVICTIONS


def test_no_rule_is_without_such_a_pair():
    assert NEAR_MISSES.keys() <= {rule.name for rule in RULES} <= NEAR_MISSES.keys() | TESTED_APART


@pytest.mark.parametrize("word", ["convert", "fft_filter", "solve", "fit", "copy", "kernel_jit"])
@pytest.mark.parametrize("name", ["noise_helper", "decibels_on_both_sides", "rebuilt_matrix"])
def test_the_names_of_functions_change_no_verdict(name, word, audit):
    source = SCRIPTS[name].source
    first = re.findall(r"def (\w+)", source)[-1]
    renamed = re.sub(rf"(?<![.\w]){first}\b", word, source)
    assert renamed != source
    assert audit(renamed)[0].verdict == SCRIPTS[name].verdict


def test_the_three_sites_and_the_shared_function_are_named_by_line(audit_file):
    (found,) = audit_file(Path(__file__).parents[3] / "examples/audit/decay.py")
    lines = {role: where.rpartition(":")[2] for role, where in found.evidence.sites.items()}
    assert lines == {"made": "12", "inverted": "13", "compared": "14"}
    assert found.findings[0].location.endswith("decay.py:7")


@pytest.mark.parametrize("unit", [1e-12, 1e12])
@pytest.mark.parametrize(("dose", "verdict"), [(0.0, "equivalent"), (0.02, "independent")])
def test_the_verdict_does_not_depend_on_units(unit, dose, verdict, audit):
    found = audit(
        f"u = {unit}\n"
        f"y = u * (2 * np.exp(-t) + {dose} * np.sin(3 * t) + rng.normal(0, 0.005, 50))\n"
        "curve_fit(lambda t, a, k: a * np.exp(-k * t), t, y, [u, 1.5])\n"
    )
    assert found[0].verdict == verdict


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


HINGED = "t - 3 * np.maximum(t - 2.7, 0)"
IN_A_LIBRARY = [
    ("Mixture(2).fit(Mixture(2).sample(60))", "crime", "own-sample"),
    ("Mixture(3).fit(Mixture(2).sample(60))", "unknown", ""),
    (f"Hinge(t, {HINGED} + rng.normal(0, 0.1, 50))", "equivalent", "iterative"),
    ("Hinge(t, np.sin(t / 2) + rng.normal(0, 0.01, 50))", "unknown", ""),
]


@pytest.mark.parametrize(("source", "verdict", "rule"), IN_A_LIBRARY)
def test_models_that_live_inside_a_library(source, verdict, rule, audit, tmp_path, monkeypatch):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/fitters.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    monkeypatch.delitem(sys.modules, "fitters", raising=False)
    found = audit(f"from fitters import *\n{source}")
    assert (found[0].verdict, found[0].evidence.rule) == (verdict, rule)
    check_findings(found, set())
