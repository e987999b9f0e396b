"""A model that is named as a fitted object's prediction, and whose unknowns cannot be set."""

import numpy as np
import pytest

from crimecheck.detection.lab.laboratory import Laboratory
from crimecheck.detection.lab.stage import audit_with_roles
from crimecheck.detection.scripts.launch import ScriptJob

# Its weights are hidden in a closure, and are too many to be fitted again.
STUDY = """
class Regression:
    def fit(self, X, y):
        basis = {basis}
        w = np.linalg.lstsq(basis(X).T @ basis(X) + {ridge} * np.eye(basis(X).shape[1]),
                            basis(X).T @ y, rcond=None)[0]
        self.predict = lambda X: basis(X) @ w
        return self
X = {points}
y = {curve} + 0.01 * rng.normal(size=n)
model = Regression().fit(X, y)
drawn = model.predict(X)
"""
PARABOLA = "lambda x: np.vander(x, 3)"
S = np.linspace(0, 1, 40)


def audited(script, **parts):
    path = script(STUDY.format(**{"ridge": 0, "points": "s.copy()"} | parts))
    with Laboratory(ScriptJob((path,))) as lab:
        roles = {"data": "y", "estimate": "drawn", "model": "model.predict(X)"}
        return audit_with_roles(lab, path, roles)


def test_a_parabola_through_a_wave_passes_with_the_misfit_of_a_projection(script):
    audit, wave = audited(script, basis=PARABOLA, curve="np.sin(5 * X)"), np.sin(5 * S)
    left = wave - np.polyval(np.polyfit(S, wave, 2), S)
    assert audit.verdict == "independent"
    assert audit.evidence.mismatch.relative == pytest.approx(left.std() / wave.std(), rel=1e-6)


def test_a_parabola_through_a_parabola_is_convicted(script):
    assert audited(script, basis=PARABOLA, curve="1 + X - 3 * X**2").verdict == "equivalent"


@pytest.mark.parametrize(
    "parts",
    [
        {"basis": PARABOLA, "curve": "1 + X - 3 * X**2", "ridge": 0.5},
        {"basis": "lambda x: np.vander(x, 12)", "curve": "X - 3 * X**3", "ridge": 0.01},
        {"basis": "lambda x: np.sin(np.outer(x, [5, 9]))", "curve": "np.sin(5 * X)", "ridge": 2},
        {
            "basis": "lambda x: x[:, :2]",
            "points": "rng.normal(size=(n, 3))",
            "curve": "X @ s[9:12]",
        },
    ],
    ids=["a penalty", "a penalised series", "penalised waves", "a few components"],
)
def test_a_fit_that_misses_its_own_model_does_not_pass(script, parts):
    assert not audited(script, **parts).ok


def test_a_noise_free_curve_may_be_named_as_its_own_truth(script):
    path = script("y = np.sin(5 * s)\np = np.polyfit(s, y, 2)")
    roles = {"data": "y", "truth": "y", "estimate": "p", "model": "np.polyval(p, s)"}
    with Laboratory(ScriptJob((path,))) as lab:
        assert audit_with_roles(lab, path, roles).verdict == "independent"


@pytest.mark.parametrize(
    "basis",
    [
        "np.exp(-np.outer(s[::4], np.linspace(-3, 3, 10)))",
        "np.linalg.svd(np.c_[np.exp(-np.outer(s[::4], [1, 2])), y])[0][:, :3]",
    ],
    ids=["as many terms as data", "terms that were chosen to suit them"],
)
def test_terms_that_would_hold_any_smooth_curve_are_not_convicted(script, basis):
    path = script(f"y = 1 / (2 + s[::4])\nB = {basis}\np = np.linalg.lstsq(B, y, rcond=1e-15)[0]")
    with Laboratory(ScriptJob((path,))) as lab:
        roles = {"data": "y", "estimate": "p", "model": "B @ p"}
        assert audit_with_roles(lab, path, roles).verdict == "unknown"


@pytest.mark.parametrize(("curve", "verdict"), [("np.exp(X)", "unknown"), ("X**2", "equivalent")])
def test_a_series_that_converges_on_a_noise_free_curve_is_not_its_maker(script, curve, verdict):
    basis = "lambda x: np.polynomial.chebyshev.chebvander(2 * x - 1, 7)"
    study = STUDY.replace(" + 0.01 * rng.normal(size=n)", "")
    path = script(study.format(basis=basis, curve=curve, ridge=0, points="s.copy()"))
    with Laboratory(ScriptJob((path,))) as lab:
        roles = {"data": "y", "estimate": "drawn", "model": "model.predict(X)"}
        assert audit_with_roles(lab, path, roles).verdict == verdict
