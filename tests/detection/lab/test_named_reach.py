"""Studies whose roles are named as a reviewer would name them, each beside its look-alike."""

import types

import numpy as np
import pytest

from crimecheck.detection.evidence import Evidence
from crimecheck.detection.judge import judge
from crimecheck.detection.lab.laboratory import Laboratory
from crimecheck.detection.lab.roles import ROLES
from crimecheck.detection.lab.stage import audit_with_roles, second_stage
from crimecheck.detection.scripts.launch import ScriptJob
from crimecheck.tracing.lab.parts import parts_of, with_parts

S = np.linspace(0, 1, 40)
LINE = "\np = np.polyfit(s, y, 1)"
FILTER = """
F, H = np.array([[1, 0.1], [0, 1]]), np.array([[1.0, 0]])
z, x, states = {path} + 0.1 * rng.normal(size=n), np.zeros(2), []
for datum in z:
    x = F @ x + {push} * np.array([0.005, 0.1])
    x = x + np.array([0.7, 2.5]) * (datum - H @ x)
    states.append(x)
"""
PARTICLES = """
F, H, x, cloud = np.array([[1.05]]), np.array([[1.0]]), np.ones(1), np.ones((9, 1))
for k in range(12):
    x = 1.05 * x
    z = x + {bend} * x**2 + 0.1 * rng.normal(size=1)
    cloud = cloud @ F + 0.1 * rng.normal(size=cloud.shape)
    weights = np.exp(-50 * (cloud @ H - z) ** 2)
    e = np.round((weights * cloud).sum(0) / weights.sum(), 12)
    cloud = cloud - cloud.mean() + e
"""


def audited(path, roles):
    given = {role: text for role, text in zip(ROLES, roles.split(), strict=True) if text != "-"}
    with Laboratory(ScriptJob((path,))) as lab:
        return audit_with_roles(lab, path, given)


def left_by_a_line(curve):
    left = curve - np.polyval(np.polyfit(S, curve, 1), S)
    return np.linalg.norm(left) / np.linalg.norm(curve - curve.mean())


@pytest.mark.parametrize(
    ("body", "roles"),
    [
        (
            "def unused(): return [1, 4, 3, 5, 9, 8]\ny = np.sin(5 * s) + 1 / np.exp(999)" + LINE,
            "y - p np.polyval(p,s)",
        ),
        (
            "class Line:\n"
            "    def fit(self, y): self.p = 0.9 * np.polyfit(s, y, 1)\n"
            "    def predict(self, x): return np.polyval(self.p, x)\n"
            "y, line = np.sin(5 * s) + 0.1 * rng.normal(size=n), Line()\n"
            "line.fit(y)\n"
            "curve = line.predict(np.linspace(0, 1, 99))",
            "y - curve line.predict(s)",
        ),
        (FILTER.format(path="np.sin(5 * s)", push=0), "z - states (F,H)"),
    ],
    ids=["a formula with no noise", "a curve from a fitted object", "a filter with no true state"],
)
def test_delta_is_what_a_line_leaves_of_a_sine(script, body, roles):
    audit = audited(script(body), roles)
    assert audit.ok
    assert audit.evidence.mismatch.relative == pytest.approx(left_by_a_line(np.sin(5 * S)))


@pytest.mark.parametrize(
    ("body", "roles"),
    [
        ("y = 2 * s + 5 + rng.random(n)" + LINE, "y - p np.polyval(p,s)"),
        (
            "def study(count):\n"
            "    x, w = np.linspace(0, 1, count), np.array([2.0, 1.0])\n"
            "    y = w[0] * x + w[1]\n"
            "    p = np.polyfit(x, y, 1)\n"
            "study(9), study(12)",
            "y@23 w@22 p@24 np.polyval(p,x)@24",
        ),
        (
            "w, x = np.array([-2.0, 1.0]), np.zeros(n + 1)\n"
            "for i in range(n): x[i + 1] = x[i] + (w[0] * x[i] + w[1] + rng.normal() / 99) / 99\n"
            "y, X = 99 * np.diff(x), np.transpose([x[:-1], s**0])\n"
            "p = np.linalg.lstsq(X, y, rcond=None)[0]",
            "y w p X",
        ),
        (
            "w, u = np.array([0.5, -0.3]), rng.normal(size=99)\n"
            "y = np.r_[0, np.convolve(u, w, 'valid')]\n"
            "p = np.linalg.lstsq(np.transpose([u[1:], u[:-1]]), y[1:], rcond=None)[0]",
            "y w p np.convolve(u,w)[:99]",
        ),
        (
            "w = image + 0\ny = A @ w\nw.shape = (8, 5)\nx = landweber(A, y)",
            "y w@21 x A@w@22",
        ),
        ("y = A @ image\nx = 50 * landweber(A, y)", "y image x A"),
        ("y = A @ image\nx = landweber(A, y) / 2", "y image 2*x A"),
    ],
    ids=["one-sided", "later call", "regressor", "start-up", "reshaped", "diverged", "expression"],
)
def test_the_crime_is_found(script, body, roles):
    assert audited(script(body), roles).verdict in ("crime", "equivalent")


@pytest.mark.parametrize(
    ("body", "roles", "said"),
    [
        (
            "def table(): return [1, 4, 3, 5, 9, 8]\ny = np.interp(s, np.arange(6) / 5, table())"
            + LINE,
            "y - p np.polyval(p,s)",
            "measurements",
        ),
        (
            "y = np.interp(s, np.arange(6) / 5, np.loadtxt('readings'))" + LINE,
            "y - p np.polyval(p,s)",
            "measurements",
        ),
        (FILTER.format(path="80 * s**2", push=10.5), "z - states (F,H)", "no better"),
        (FILTER.format(path="9 * s", push=10), "z - states (F,H)", "does not follow"),
        (
            "y = 3 * np.sin(9.3 * t)\n"
            "k = max(np.linspace(6.8, 7.8, 99), key=lambda k: abs(np.sin(k * t) @ y))\n"
            "a = np.sin(k * t) @ y / 20",
            "y - (a,k) a*np.sin(k*t)",
            "stuck",
        ),
        (
            "y, edges = np.histogram(rng.uniform(0, 1, 4000) ** 0.5 + rng.normal(0, 0.01), 40)\n"
            "p = np.polyfit(edges[1:], y, 1)",
            "y - p np.polyval(p,edges[1:])",
            "random draws",
        ),
        (
            "x = np.convolve(rng.normal(size=900), 0.9 ** np.arange(99), 'valid')\n"
            "y = np.correlate(x, x, 'full')[801:841] / (x @ x)\n"
            "p = np.polyfit(s[1:9], np.log(y[1:9]), 1)[:1]",
            "y - p np.exp(p*s)",
            "random draws",
        ),
        (
            "y = 0.4 * s + 1.3 + (s > 0.7) * s**3 / 19\np = np.polyfit(s[:25], y[:25], 1)",
            "y - p np.polyval(p,s)",
            "does not look",
        ),
    ],
    ids=["table", "file", "no input", "wrong input", "stuck", "histogram", "correlation", "masked"],
)
def test_look_alikes_stay_unknown(script, body, roles, said):
    script("1 4 3 5 9 8", "readings", prelude=False)
    audit = audited(script(body), roles)
    assert audit.verdict == "unknown" and said in audit.evidence.notes[0]


def test_a_bare_curve_does_not_pass_where_tracing_finds_no_validation(script):
    job = ScriptJob((script("y = np.sin(5 * s)" + LINE),))
    traced = {"": [judge(Evidence("study.py", no_validation="Nothing is recovered."))]}
    roles = {"data": "y", "estimate": "p", "model": "np.polyval(p, s)"}
    (audit,) = second_stage(job, {"": {"seconds": 1.0}}, traced, roles, False)[""]
    assert audit.verdict != "independent" and "disagree" in audit.evidence.notes[0]


def test_particles_that_ignore_the_data_convict_no_one(script):
    assert audited(script(PARTICLES.format(bend=0.02)), "z x e (F,H)").ok


def test_a_module_may_begin_with_a_future_import(script):
    body = '"""A study."""\nfrom __future__ import annotations\ny = [1.0, 3.0]\np = y[1] - y[0]'
    assert "--model" in audited(script(body, prelude=False), "y - p -").evidence.notes[0]


def test_an_estimate_that_its_discrepancy_ruins_is_measured_by_the_best_fit(script):
    body = "w = np.array([1.0, 0.5])\ny = np.polyval(w, s) + 3 * np.sin(5 * s)" + LINE
    audit = audited(script(body), "y w p np.polyval(p,s)")
    curve = np.polyval([1.0, 0.5], S) + 3 * np.sin(5 * S)
    assert audit.ok and audit.evidence.mismatch.relative == pytest.approx(left_by_a_line(curve))


def test_a_start_that_is_read_off_all_the_data_is_no_leak_when_a_slice_is_named(script):
    body = (
        "w = np.array([2.0, 1.0])\ny = np.polyval(w, s) + 0.01 * rng.normal(size=n)\n"
        "p = (np.polyfit(s[9:], y[9:], 1) + [(y[8] - y[0]) / s[8], y[0]]) / 2"
    )
    assert not audited(script(body), "y[9:] w p np.polyval(p,s[9:])").leaked


def test_a_random_choice_of_points_is_no_noise(script):
    body = (
        "kept = rng.random(n) < 0.7\n"
        "y = np.sin(5 * s[kept]) + 0.01 * rng.normal(size=kept.sum())\n"
        "p = np.polyfit(s[kept], y, 1)"
    )
    assert audited(script(body), "y - p np.polyval(p,s[kept])").ok


def test_an_array_of_each_steps_readings_is_read_and_set():
    readings = np.empty(3, object)
    readings[:] = [np.zeros(2), np.ones(2), np.ones(2)]
    assert parts_of(readings, "y")["y"].tolist() == [[0, 0], [1, 1], [1, 1]]
    assert with_parts(readings, {"y": np.arange(6.0).reshape(3, 2)}, "y")[2].tolist() == [4, 5]


def test_a_tuples_own_code_is_not_run_to_read_it():
    class HalfBuilt(tuple):
        def __getitem__(self, index):
            raise RecursionError

    assert list(parts_of(HalfBuilt([np.ones(2)]), "out")) == ["out[0]"]


def test_records_are_read_and_set_by_columns():
    class Angle(float):
        pass

    records = [types.SimpleNamespace(z=np.array([Angle(k), 2.0], object)) for k in range(9)]
    ((path, column),) = parts_of(records).items()
    assert column.tolist() == [[k, 2] for k in range(9)]
    with_parts(records, {path: column + 1})
    assert records[4].z.tolist() == [5, 3] and type(records[4].z[0]) is Angle


def test_a_solver_that_draws_in_compiled_code_repeats_its_numbers(script):
    pytest.importorskip("numba")
    body = (
        "import numba\n"
        "jitter = numba.njit(lambda: np.random.random())\n"
        "y = 1 + 2 * s + 0.01 * rng.normal(size=s.size)\n"
        "p = np.polyfit(s, y, 1) + 1e-6 * jitter()"
    )
    assert audited(script(body), "y - p np.polyval(p,s)").verdict == "equivalent"


@pytest.mark.parametrize(("source", "passes"), [("x[2:-1]", False), ("1.1 * x[2:-1] ** 2", True)])
def test_a_truth_that_the_generator_crops_is_on_no_other_grid(script, source, passes):
    body = (
        "x, A = np.exp(-40 * (s - 0.5) ** 2), np.tri(37)\n"
        f"y = np.cumsum({source}) + 0.001 * rng.normal(size=37)\n"
        "e = np.linalg.solve(A, y)"
    )
    assert audited(script(body), "y x e A").ok == passes
