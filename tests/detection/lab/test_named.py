import json

import numpy as np
import pytest
from typer.testing import CliRunner

from crimecheck.detection.judge import judge
from crimecheck.detection.lab.laboratory import Laboratory
from crimecheck.detection.lab.named import NamedValidation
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
            study("np.round(2 * np.exp(-1.3 * t) + 0.02 * np.cos(t), 4)"),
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
        ("0.05 * rng.random(n)", "unknown"),
        (f"0.3 * (np.arange(n) % 13 == 7) + {NOISE}", "unknown"),
        ("0.02 * rng.random(n) + 0.1 * np.sin(3 * t)", "partial"),
    ],
)
def test_outliers_and_the_mean_of_the_noise_are_no_discrepancy(added, verdict, script):
    assert named(script(study(f"decay(t, *p0) + {added}"))).verdict == verdict
