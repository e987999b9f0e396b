"""The rules that look for what served both sides, on crimes and on their near misses."""

import sys
from pathlib import Path

import pytest

from crimecheck.tracing.rules import examination

CONVICTIONS = ("crime", "equivalent")
_, *PARTS = Path(__file__).with_name("both_sides_scripts.txt").read_text().split("=== ")
SCRIPTS = {
    head.split()[0]: (head.split()[1:], source)
    for head, source in (part.split("\n", 1) for part in PARTS)
}
LIBRARIES = {name: source for name, (labels, source) in SCRIPTS.items() if labels == ["library"]}
CRIMES = [name for name, (labels, _) in SCRIPTS.items() if labels[0] in CONVICTIONS]
INNOCENT = [name for name, (labels, _) in SCRIPTS.items() if labels[0] == "innocent"]
RULES = {SCRIPTS[name][0][1] for name in CRIMES} - {"iterative"}  # unless a near miss names it

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture
def audit_by(audit, tmp_path, monkeypatch):
    """The other rules are switched off, since they cannot read what a framework hides."""
    (tmp_path / "site-packages").mkdir()
    for name, source in LIBRARIES.items():
        (tmp_path / f"site-packages/{name}.py").write_text(source)
        monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")

    def run(name, rules):
        source = SCRIPTS[name][1]
        for framework in ("torch", "jax", "click"):
            if f"import {framework}" in source:
                pytest.importorskip(framework)
        monkeypatch.setattr(examination, "RULES", [r for r in examination.RULES if r.name in rules])
        found = audit(source)
        assert not any("could not be examined" in n for one in found for n in one.evidence.notes)
        return found[0]

    return run


@pytest.mark.parametrize("name", CRIMES)
def test_a_crime_is_found_by_its_rule(name, audit_by):
    verdict, rule = SCRIPTS[name][0]
    found = audit_by(name, {rule})
    assert (found.verdict, found.evidence.rule) == (verdict, rule)


@pytest.mark.parametrize("name", INNOCENT)
def test_a_near_miss_is_accused_by_none_of_them(name, audit_by):
    assert audit_by(name, {*RULES, *SCRIPTS[name][0]}).verdict not in CONVICTIONS


def test_a_filter_that_is_still_learning_a_parameter_of_the_true_model_does_not_pass(audit):
    found = audit(
        "true, x = 1.0, np.array([1.0, 0.5])\n"
        "for k in range(20):\n"
        "    true = 0.9 * true + np.sin(0.3 * k); z = true + rng.normal(0, 0.05)\n"
        "    x = np.array([x[1] * x[0] + np.sin(0.3 * k), x[1]])\n"
        "    x = x + np.array([0.5, 0.002 * x[0]]) * (z - x[0])\n"
    )
    assert found[0].verdict in ("unknown", *CONVICTIONS)
