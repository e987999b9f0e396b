"""A script whose slope is known to 0.1%, and which asserts it to 1%."""

import json

import pytest
from typer.testing import CliRunner

import crimecheck as cc
from crimecheck.cli.app import app

SCRIPT = """import numpy as np
t, slope = np.linspace(0, 1, 30), 2.0
y = slope * t + {noise}
found = t @ y / (t @ t)
assert abs(found - slope) < {tolerance}
"""
ROLES = {"data": "y", "truth": "slope", "estimate": "found"}
FLAGS = [word for role, text in ROLES.items() for word in (f"--{role}", text)]


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(noise="np.random.default_rng(0).normal(0, 0.001, 30)", tolerance=0.02):
        (tmp_path / "line.py").write_text(SCRIPT.format(noise=noise, tolerance=tolerance))
        return "line.py"

    return write


def test_the_reviewers_page_gives_the_dose_at_which_the_assertion_fails(script, tmp_path):
    words = ["stress", script(), *FLAGS, "--effect", "gain", "--json", "--report", "page.html"]
    found = json.loads(CliRunner().invoke(app, words).stdout)
    (row,) = found["table"]
    assert found["verdict"] == "equivalent"  # the closed form shares no code with the data
    assert row["parameter"].endswith("line.py:5")
    assert 0.0095 < abs(row["dose"]) < 0.0117  # 1%, bisected to 15%
    # The standard error is 0.001 / |t|, and |t|² is 10.17.
    assert found["typical_error"] == pytest.approx(0.001 / 10.17**0.5 / 2, rel=0.5)
    assert "fragility, not guilt" in (tmp_path / "page.html").read_text()


def test_a_lucky_seed_shows(script):
    # This seed's error is 0.02 standard errors, and the tolerance 0.3 of one.
    lucky = script("np.random.default_rng(193).normal(0, 0.1, 30)", 0.01)
    result = cc.stress_script(lucky, ["gain"], lifting=ROLES, max_calls=100)
    assert result.lucky
    assert result.fresh_failures >= 10


def test_noise_free_data_need_a_stated_level(script):
    done = CliRunner().invoke(app, ["stress", script("0"), *FLAGS])
    assert done.exit_code == 2
    assert "--noise" in done.output


def test_run_lifts_a_script_too(script):
    done = CliRunner().invoke(app, ["run", script(), *FLAGS, "-n", "100", "--json"])
    (row,) = json.loads(done.stdout)["runs"][0]["summary"]
    assert row["emp_se"] == pytest.approx(0.001 / 10.17**0.5, rel=0.25)
