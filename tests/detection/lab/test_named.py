import json

import numpy as np
import pytest
from typer.testing import CliRunner

from crimecheck.detection.judge import judge
from crimecheck.detection.lab.laboratory import Laboratory
from crimecheck.detection.lab.named import NamedValidation
from crimecheck.detection.lab.roles import ROLES
from crimecheck.detection.lab.stage import audit_with_roles
from crimecheck.detection.lab.subject import Subject
from crimecheck.detection.scripts.launch import ScriptJob

NOISE = "0.01 * rng.normal(size=n)"
T = np.linspace(0, 4, 40)


def named(path, model="decay", truth="p0"):
    with Laboratory(ScriptJob((path,))) as lab:
        subject = Subject(lab, {"data": "y", "truth": truth, "estimate": "p"}, faithful=False)
        return judge(NamedValidation(subject, model).evidence(path))


def study(data, solver="fit(decay, t, y)"):
    return f"p0 = np.array([2, 1.3])\ny = {data}\np = {solver}"


def test_delta_is_the_closed_forms(script):
    audit = named(script(study(f"p0[0] * np.exp(-p0[1] * t) + 0.04 * np.sin(3 * t) + {NOISE}")))
    delta = 0.04 * np.sin(3 * T)
    clean = 2 * np.exp(-1.3 * T) + delta
    assert audit.verdict == "independent"
    assert audit.evidence.mismatch.distance == pytest.approx(np.linalg.norm(delta) / 0.01)
    assert audit.evidence.mismatch.relative == pytest.approx(
        np.linalg.norm(delta) / np.linalg.norm(clean - clean.mean())
    )
    assert "rests on your word" in audit.evidence.notes[0]


def test_a_function_is_called_with_the_solvers_settings_and_not_its_defaults(script):
    body = "def model(t, a, k, floor=0.05): return decay(t, a, k) + floor\n" + study(
        f"model(t, *p0) + {NOISE}", "fit(lambda t, a, k: model(t, a, k, 0.0), t, y)"
    )
    assert named(script(body), "model").verdict == "partial"


@pytest.mark.parametrize(
    ("body", "model", "said"),
    [
        (
            study(f"np.array({np.round(2 * np.exp(-1.3 * T) + 0.02 * np.cos(T), 4).tolist()})"),
            "decay",
            "may be measurements",
        ),
        (
            "def other(t, a, k): return decay(t, a, k) + 0.05\n"
            + study(f"decay(t, *p0) + {NOISE}"),
            "other",
            "never calls",
        ),
        (study(f"decay(t, *p0) + {NOISE}"), "decay(t, *p) + 0.05", "not the model it uses"),
        (study(f"decay(t, p0[0], 2 / p0[1]) + {NOISE}"), "decay", "different parameters"),
        (
            "import zlib\n"
            + study("decay(t, *p0) + [zlib.crc32(b'%d' % 7**i) / 2**37 - 2**-6 for i in range(n)]"),
            "decay",
            "one more draw of noise",
        ),
    ],
)
def test_wrong_roles_pass_nothing(script, body, model, said):
    audit = named(script(body), model)
    assert audit.verdict == "unknown"
    assert said in audit.evidence.notes[0]


def test_noise_free_data_from_a_formula_pass_the_gate_by_inference(script):
    audit = named(script(study("2 * np.exp(-1.3 * t) + 0.02 * np.cos(t)")))
    assert audit.verdict == "independent"
    assert "is inferred" in audit.evidence.notes[1]


def test_a_solver_that_leans_on_the_truth_is_a_leak(script):
    data = f"decay(t, *p0) + 0.04 * np.sin(3 * t) + {NOISE}"
    audit = named(script(study(data, "0.7 * fit(decay, t, y) + 0.3 * p0")))
    assert audit.leaked and not audit.ok
    assert "30% of a change in the truth" in audit.findings[1].message


def test_the_command_takes_the_roles(script):
    from crimecheck.cli.app import app

    path = script(f"y = A @ image + {NOISE}\nx = landweber(blur(0.05), y)")
    roles = ["--data", "y", "--truth", "image", "--estimate", "x", "--model", "blur(0.05)"]
    result = CliRunner().invoke(app, ["audit", path, *roles, "--json"])
    (validation,) = json.loads(result.stdout)["validations"]
    assert (result.exit_code, validation["relative"]) == (1, 0)
    assert any("rests on your word" in note for note in validation["notes"])


@pytest.mark.parametrize(
    ("added", "verdict"),
    [
        ("0.05 * rng.random(n)", "crime"),
        ("0.05 * rng.random(n) + 0.004 * t", "unknown"),
        (f"0.3 * (np.arange(n) % 13 == 7) + {NOISE}", "crime"),
        ("0.02 * rng.random(n) + 0.1 * np.sin(3 * t)", "partial"),
    ],
)
def test_outliers_and_the_mean_of_the_noise_are_no_discrepancy(added, verdict, script):
    assert named(script(study(f"decay(t, *p0) + {added}"))).verdict == verdict


def with_roles(path, roles):
    """`roles` are the data, the truth, the estimate and the model, with - for one left out."""
    given = {role: text for role, text in zip(ROLES, roles.split(), strict=True) if text != "-"}
    with Laboratory(ScriptJob((path,))) as lab:
        return audit_with_roles(lab, path, given)


CRIME, RIPPLED = f"decay(t, *p0) + {NOISE}", f"decay(t, *p0) + 0.04 * np.sin(3 * t) + {NOISE}"
RIPPLE = np.linalg.norm(0.04 * np.sin(3 * T)) / 0.01
RESIDUAL = "def left(t, a, k):\n    curve = a * np.exp(-k * t)\n    return 9 * (y - curve)\n"


@pytest.mark.parametrize(
    ("body", "roles"),
    [
        (study(RIPPLED) + "\na, k = p\nfitted = decay(t, a, k)", "y p0 p fitted"),
        (RESIDUAL + study(RIPPLED, "fit(left, t, 0 * t)"), "y p0 p left@21"),
        (RESIDUAL + study(RIPPLED, "fit(left, t, 0 * t)"), "y@26 p0 p curve@22"),
    ],
    ids=["a fitted curve further down", "a weighted residual", "a value inside the objective"],
)
def test_a_model_is_understood_as_people_name_it(script, body, roles):
    audit = with_roles(script(body), roles)
    assert audit.ok
    assert audit.evidence.mismatch.distance == pytest.approx(RIPPLE)


def test_a_stored_fit_convicts_but_its_error_is_no_discrepancy(script):
    stored = "import types\nq = fit(decay, t, y)\nr = types.SimpleNamespace(p=q, best=decay(t, *q))"
    verdicts = [
        with_roles(script(f"p0 = np.array([2, 1.3])\ny = {data}\n{stored}"), "y p0 r.p r.best")
        for data in (CRIME, RIPPLED)
    ]
    assert [audit.verdict for audit in verdicts] == ["equivalent", "unknown"]


def test_with_no_truth_delta_is_what_the_best_fit_leaves(script):
    audit = with_roles(script(study(f"2 / (1 + t) ** 2 + {NOISE}")), "y - p decay")
    from scipy.optimize import least_squares

    best = least_squares(lambda p: p[0] * np.exp(-p[1] * T) - 2 / (1 + T) ** 2, [2, 1])
    assert audit.verdict == "independent"
    assert audit.evidence.mismatch.distance == pytest.approx(np.linalg.norm(best.fun) / 0.01, 1e-3)


def test_a_discrepancy_that_a_parameter_absorbs_is_real(script):
    body = "def euler(t, a, k): return a * (1 - k * t[1]) ** np.arange(n)\n"
    audit = with_roles(script(body + study("decay(t, *p0)", "fit(euler, t, y)")), "y p0 p euler")
    exact = 2 * np.exp(-1.3 * T)
    delta = exact - 2 * (1 - 1.3 * T[1]) ** np.arange(40)
    assert audit.verdict == "independent"
    assert audit.evidence.mismatch.relative == pytest.approx(
        np.linalg.norm(delta) / np.linalg.norm(exact - exact.mean())
    )


@pytest.mark.parametrize(
    ("curve", "verdict"), [("0", "equivalent"), ("0.02 * t**2", "independent")]
)
def test_a_fitted_value_that_is_not_named_is_taken_from_noise_free_data(script, curve, verdict):
    body = f"slope = 0.7\ny = slope * t + 2 + {curve} + {NOISE}\nm, c = np.polyfit(t, y, 1)"
    assert with_roles(script(body), "y slope m m*t+c").verdict == verdict


@pytest.mark.parametrize(
    ("body", "roles", "said"),
    [
        (
            "y = np.array([98, 81, 70, 55, 49, 38, 35, 26, 24, 18]) / 50 + rng.random(10) / 99\n"
            "p = fit(decay, t[:10], y)",
            "y - p decay",
            "as readings do",
        ),
        (
            study(f"{CRIME} + (t < 1) * np.sin(3 * t) / 5", "fit(decay, t[10:], y[10:])"),
            "y p0 p decay(t,*p)",
            "does not look",
        ),
        (
            "t = t[::4]\n"
            + study("decay(t, *p0) + np.array([2, -1, 3, 1, -2, 0, 2, -3, 1, -1]) / 99"),
            "y p0 p decay",
            "one more draw",
        ),
        (
            study(f"{CRIME}\ny, t = (a.reshape(-1, 2).mean(1) for a in (y, t))"),
            "y p0 p decay",
            "binned or cut",
        ),
        (
            "def clamped(t, a, k): return a * np.exp(-1.3 * t) + max(-k, 0)\n"
            + study(f"2 * np.exp(-1.3 * t) + 0.2 + {NOISE}", "fit(clamped, t, y)"),
            "y - p clamped",
            "stuck",
        ),
    ],
)
def test_what_only_looks_like_a_discrepancy_passes_nothing(script, body, roles, said):
    audit = with_roles(script(body), roles)
    assert audit.verdict == "unknown" and said in audit.evidence.notes[0]


def test_data_with_gaps_are_refused_with_advice(script):
    body = study(f"{CRIME}\ny[3] = np.nan", "fit(decay, t[4:], y[4:])")
    assert "`y[good]`" in with_roles(script(body), "y p0 p decay").evidence.notes[0]


@pytest.mark.parametrize(("gain", "verdict"), [("1", "crime"), ("1.07", "unknown")])
def test_with_no_truth_an_exact_fit_convicts_only_at_typed_values(script, gain, verdict):
    body = f"y = {gain} * decay(t, 2.2, 1.3) + {NOISE}\np = fit(decay, t, y)"
    assert with_roles(script(body), "y - p decay").verdict == verdict


def test_true_values_in_another_order_are_still_the_crime(script):
    body = f"k = 1.3\na = 2.0\ny = decay(t, a, k) + {NOISE}\np = fit(decay, t, y)"
    assert with_roles(script(body), "y k@21,a@22 p decay").verdict == "crime"


FINE = """\
fine = np.linspace(0, 1, 157)
f = np.sin(7 * fine) + (fine > 0.5)
B = np.exp(-0.5 * ((s[:, None] - fine) / 0.05) ** 2)
"""


@pytest.mark.parametrize(
    ("body", "roles", "verdict"),
    [
        (FINE + "y = B @ f / B.sum(axis=1)", "y f x A", "independent"),
        (FINE + "coarse = np.interp(s, fine, f) + s / 99\ny = A @ coarse", "y f x A", "crime"),
        ("y = (A + 0.002 * rng.normal(size=A.shape)) @ image", "y image x A", "unknown"),
        ("y = (20 * A @ image + 40).astype(int) / 20 - 2", "y image x A", "unknown"),
        ("image = 1 * image\nimage = A @ image\ny = A @ image", "y image@21 x A", "unknown"),
    ],
    ids=["finer grid", "fine truth made coarse", "jitter", "rounding", "truth named too early"],
)
def test_fields(script, body, roles, verdict):
    assert with_roles(script(body + "\nx = landweber(A, y)"), roles).verdict == verdict


def test_a_baseline_taken_off_after_the_noise_is_no_discrepancy(script):
    body = study(f"{CRIME}\ny = y - np.polyval(np.polyfit(t[25:], y[25:], 1), t) / 2")
    audit = with_roles(script(body), "y p0 p decay")
    assert audit.verdict == "unknown"
    assert "worked on after they got their noise at study.py:22" in audit.evidence.notes[0]


KALMAN = """\
F, H = np.array([[1, 0.1], [0, 1]]), np.array([[1.0, 0]])
x, e, P = np.array([0, 1.0]), np.zeros(2), np.eye(2)
for k in range(24):
    x = F @ x - np.array([0, {drag} * x[1] ** 2]) + 0.01 * rng.normal(size=2)
    z = H @ x + 0.1 * rng.normal(size=1)
    e, P = F @ e, F @ P @ F.T + 0.01 * np.eye(2)
    K = P @ H.T / (H @ P @ H.T + 0.01)
    e, P = e + K @ (z - H @ e), P - K @ H @ P
"""


@pytest.mark.parametrize(
    ("drag", "model", "verdict"),
    [(0, "F", "crime"), (0.03, "F", "partial"), (0.03, "H", "unknown")],
)
def test_a_filter_is_judged_on_both_its_models(script, drag, model, verdict):
    assert with_roles(script(KALMAN.format(drag=drag)), f"z x e {model}").verdict == verdict


def test_noise_is_found_though_the_solver_reads_another_copy_of_the_data(script):
    body = f"p0 = np.array([2, 1.3])\nraw = {RIPPLED}\ny = raw.copy()\n"
    audit = with_roles(script(body + "p = fit(decay, t, (y + raw) / 2)"), "y p0 p decay")
    assert audit.ok and not audit.leaked
    assert audit.evidence.mismatch.distance == pytest.approx(RIPPLE)


def test_a_run_that_never_ends_on_altered_data_is_given_up_long_before_the_time_limit(
    script, monkeypatch
):
    monkeypatch.setattr("crimecheck.detection.lab.subject._LEAST_PATIENCE", 2.0)
    monkeypatch.setattr("crimecheck.detection.lab.subject._MOST_SLOWING", 0.0)
    path = script(study("decay(t, *p0)", "y[:2].copy()\nwhile p[0] > 100: pass"))
    with Laboratory(ScriptJob((path,))) as lab:
        subject = Subject(lab, {"data": "y", "estimate": "p"}, faithful=False)
        large = dict.fromkeys(subject.read(subject.own, "data"), np.full(40, 1e3))
        log = subject.run(data=large, stop_after={})
    assert log["ending"] == "It was killed at the time limit of 2 s."
