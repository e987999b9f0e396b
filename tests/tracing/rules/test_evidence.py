"""What an audit of a script says beside its verdict: figures, roles, advice and repeats."""

import ast

import numpy as np
import pytest
from scipy.optimize import curve_fit

from crimecheck.detection.scripts.reports import shown_once
from crimecheck.tracing.record.typo import TYPO

DECAY = "def decay(t, a, k): return a * np.exp(-k * t)\n"
BLUR = "A = np.exp(-9 * (t[:, None] - t) ** 2)\nx = np.sin(t)\n"
SOLVE = "y = A @ x + rng.normal(0, 0.01, 50)\nz = np.linalg.solve(A.T @ A + np.eye(50), A.T @ y)\n"


def messages(audit):
    return " ".join(finding.message for finding in audit.findings)


def test_delta_is_that_of_the_solvers_matrix_at_the_truth(audit):
    source = "A = np.tril(np.ones((50, 50))) * t[1]\ny = np.sin(t) + rng.normal(0, 0.01, 50)\n"
    (found,) = audit(source + "print(np.linalg.norm(np.linalg.solve(A, y) - np.cos(t)))")
    t = np.linspace(0, 5, 50)
    delta = np.cumsum(np.cos(t)) * t[1] - np.sin(t)
    expected = np.linalg.norm(delta) / np.linalg.norm(np.sin(t) - np.sin(t).mean())
    assert found.evidence.mismatch.relative == pytest.approx(expected)


def test_an_inference_is_called_one_and_has_no_figure(audit):
    (found,) = audit("from scipy import stats\nstats.norm.fit(rng.normal(1.0, 2.0, 50))")
    assert found.verdict == "equivalent"
    assert found.to_dict()["relative"] is None
    assert "Inferred, not measured" in messages(found)


def test_the_roles_are_named_as_the_script_knows_them(audit):
    source = "a, k = 2.0, 1.3\ny = decay(t, a, k) + rng.normal(0, 0.01, 50)\n"
    (found,) = audit(DECAY + source + "best, _ = curve_fit(decay, t, y)\nprint(best)")
    roles = {"data": "y@4", "truth": "[a, k]@4", "estimate": "best@5", "model": "decay@2"}
    assert found.evidence.roles == roles


def test_an_undecided_audit_gives_the_command_to_run_next(audit):
    source = "rate = 7.3\nwave = np.sin(rate * t) + rng.normal(0, 0.1, 50)\n"
    peak = "peak = np.fft.rfftfreq(50, t[1])[np.abs(np.fft.rfft(wave)).argmax()] * 2 * np.pi\n"
    (found,) = audit(source + peak + "assert abs(peak - rate) < 1")
    assert found.verdict == "unknown"
    command = "crimecheck audit main.py --data wave@3 --truth rate@2 --estimate peak@4 --model"
    assert command in found.evidence.notes[-1]


def test_the_turns_of_a_loop_are_shown_once_and_counted(audit):
    fit = "curve_fit(decay, t, decay(t, 2.0, 1.3) + rng.normal(0, 0.01, 50))"
    (found,) = audit(f"{DECAY}for _ in range(9):\n    {fit}")
    assert found.evidence.repeats == 9


def test_the_runs_of_a_parametrised_test_are_shown_once(audit):
    runs = [audit(BLUR + SOLVE)[0] for _ in range(3)]
    for run, name in zip(runs, ["t.py::test_a[1]", "t.py::test_a[2]", "t.py::test_b"], strict=True):
        run.evidence.name = name
    assert [one.evidence.repeats for one in shown_once(runs)] == [2, 1]


@pytest.mark.parametrize("is_random", [False, True])
def test_a_finer_grid_is_advised_only_where_there_is_a_grid(is_random, audit):
    (found,) = audit(BLUR + "A = rng.normal(size=(50, 50))\n" * is_random + SOLVE)
    assert ("finer grid" in messages(found)) != is_random


@pytest.mark.parametrize(("digits", "is_golden"), [(16, True), (13, True), (5, False)])
def test_an_expected_value_with_the_solvers_own_digits_is_golden(digits, is_golden, audit):
    readings = [1.02, 0.59, 0.38, 0.21, 0.14, 0.07]
    (_, rate), _ = curve_fit(lambda t, a, k: a * np.exp(-k * t), np.arange(6.0), readings)
    fit = f"rate = curve_fit(decay, np.arange(6.0), {readings})[0][1]\n"
    found = audit(f"{DECAY}{fit}assert abs(rate - {rate:.{digits}g}) < 1e-4")
    assert ("golden-value" in {finding.rule for finding in found[0].findings}) == is_golden


def test_the_typo_test_scales_an_operator_where_it_is_assigned(monkeypatch):
    monkeypatch.setattr(TYPO, "file", "study.py")
    monkeypatch.setattr(TYPO, "line", 2)
    tree = ast.parse("B = np.eye(2)\nA = 2 * np.eye(2)")
    TYPO.plant(tree, "study.py")
    scope = {"np": np, "_cc_": type("Hooks", (), {"typo": type(TYPO)()})}
    exec(compile(tree, "study.py", "exec"), scope)
    assert (scope["B"][0, 0], scope["A"][0, 0]) == (1.0, 2.2)
