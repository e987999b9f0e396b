import json
import shlex
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from crimecheck.cli.app import app

STUDY = """
import os
import numpy as np
import crimecheck as cc

def solver(x, y):
    os.write(1, b"chatter")
    if y[0] > 4:
        raise ValueError("<script>too high</script>")
    return cc.Estimate(value={"$a_<b>": y.mean()}, se={"$a_<b>": 0.5})

def level(offset=0.0):
    return cc.Scenario(
        truth={"$a_<b>": 3.0},
        x=np.zeros(4),
        generator=lambda x, **truth: x + truth["$a_<b>"] + offset,
        model=lambda x, **parameters: x + parameters["$a_<b>"],
        noise=cc.noise.Gaussian(1.0),
        solver=solver,
    )
"""


def invoke(*words):
    return CliRunner().invoke(app, list(words))


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "study.py").write_text(STUDY)
    return tmp_path


def test_json_is_all_that_standard_output_holds(study):
    command = [sys.executable, "-m", "crimecheck", "run", "study.py", "--set", "offset=-50"]
    done = subprocess.run([*command, "-n", "40", "--json"], capture_output=True)
    (run,) = json.loads(done.stdout)["runs"]
    assert (done.returncode, run["verdict"]) == (0, "independent")
    assert run["summary"][0]["bias"] == pytest.approx(-50, abs=0.4)
    assert b"chatter" in done.stderr


def test_the_printed_command_replays_the_failure(study):
    output = invoke("run", "study.py", "--set", "offset=0.5", "--seed", "4", "-n", "30").stdout
    (command,) = [line for line in output.splitlines() if "--replay" in line]
    replayed = invoke(*shlex.split(command)[1:])
    assert replayed.exit_code == 1
    assert "too high" in replayed.stdout


def test_the_report_opens_with_the_verdict_and_keeps_text_as_text(study):
    assert invoke("run", "study.py", "-n", "30", "--report", "out.html").exit_code == 0
    page = (study / "out.html").read_text(encoding="utf-8")
    assert page.index("equivalent") < page.index("<img") < page.index("Evidence")
    assert "<td>twin</td>" in page
    assert page.count('src="data:image/png') == page.count("src=") == 3
    assert "<script>" not in page
    assert "$a_&lt;b&gt;" in page


def test_files_listed_in_pyproject_are_registered(study):
    (study / "more.py").write_text(STUDY + '\ncc.register("mine/level", tags=["mine"])(level)\n')
    (study / "pyproject.toml").write_text('[tool.crimecheck]\nscenarios = ["more.py"]\n')
    command = [sys.executable, "-m", "crimecheck", "list", "--tag", "mine", "--json"]
    (listed,) = json.loads(subprocess.check_output(command))
    assert (listed["name"], listed["knobs"]) == ("mine/level", {"offset": 0.0})


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["ring/exat"], "Did you mean 'ring/exact'"),
        (["missing.py"], "no Python file"),
        (["study.py::nothing"], "no function"),
        (["study.py", "--set", "ofset=1"], "Did you mean 'offset'"),
        (["study.py", "--set", "offset"], "knob=value"),
        (["study.py", "--report", "study.py"], "must end in .html"),
        (["study.py", "--report", "nowhere/out.html"], "no folder"),
    ],
)
def test_bad_usage_exits_with_two_and_names_the_cause(study, words, cause):
    result = invoke("run", *words)
    assert result.exit_code == 2
    assert cause in result.stderr
