"""What holds for all commands alike: settings, repeated options, outputs and the help."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import crimecheck as cc
from crimecheck.cli import commands
from crimecheck.cli.app import GROUPS, app, with_files_expanded

STUDY = """
import numpy as np, crimecheck as cc
def level(x, mean): return np.full(len(x), mean)
def study(tilt=0.1):
    x = np.loadtxt("design.csv")
    return cc.Scenario(truth={"mean": 1.0}, x=x, generator=lambda x, mean: mean + tilt * x,
        noise=cc.noise.Gaussian(0.1), solver=lambda x, y: {"mean": y.mean()}, model=level)
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("study.py").write_text(STUDY)
    Path("design.csv").write_text("0\n1\n2\n3\n")


def invoke(line):
    return CliRunner().invoke(app, line.split())


def test_the_help_lists_every_command_with_its_whole_summary():
    shown = " ".join(invoke("--help").output.split())
    files = {path.stem for path in Path(commands.__file__).parent.glob("[a-z]*.py")}
    assert {name.replace("-", "_") for names in GROUPS.values() for name in names} == files
    for command in app.registered_commands:
        summary = command.callback.__doc__.partition("\n\n")[0]
        assert f"{command.name} {' '.join(summary.split())}".replace("- ", "-") in shown.replace(
            "- ", "-"
        )


def test_the_version_is_the_packages():
    assert invoke("--version").output == f"crimecheck {cc.__version__}\n"


@pytest.mark.parametrize(
    "line",
    [
        "anatomy study.py --solver a.py::f --solver b.py::g",
        "run study.py -n 5 --replicates 6",
        "run study.py --twin --no-twin",
        "run study.py --set tilt=1 --set tilt=2",
    ],
)
def test_an_option_that_is_given_twice_is_refused(line):
    done = invoke(line)
    assert done.exit_code == 2
    assert "given 2 times" in done.output or "given twice" in done.output


def test_settings_reach_a_sweep_and_give_way_to_the_command_line():
    sweep = "sweep study.py --over tilt=0,1 --json"
    typed, other = (invoke(f"{sweep} -n 37 --seed {seed}").stdout for seed in (5, 6))
    Path("pyproject.toml").write_text("[tool.crimecheck]\nreplicates = 37\nseed = 5\n")
    assert json.loads(invoke(sweep).stdout) == json.loads(typed) != json.loads(other)
    assert json.loads(invoke(f"{sweep} --seed 6").stdout) == json.loads(other)


@pytest.mark.parametrize(
    ("line", "kept"),
    [
        ("run study.py --check --junit other.py", "other.py"),
        ("run study.py --check --junit link.xml", "other.py"),
        ("run study.py --check --junit arrays.npy", "arrays.npy"),
        ("sweep study.py --over tilt=0,1 --csv design.csv", "design.csv"),  # the scenario reads it
        ("sweep study.py --over tilt=0,1 --csv ./study.py", "study.py"),
    ],
)
def test_no_output_replaces_source_code_or_an_input(line, kept):
    Path("other.py").write_text("x = 1\n")
    Path("arrays.npy").write_bytes(b"\x93NUMPY\x01\x00")
    if "link" in line:
        if os.name == "nt":
            pytest.skip("links need a privilege")
        Path("link.xml").symlink_to("other.py")
    before = Path(kept).read_bytes()
    done = invoke(line)
    assert (done.exit_code, Path(kept).read_bytes()) == (2, before)
    assert "overwritten" in done.output


def test_no_output_takes_the_name_of_a_store_that_is_still_to_be_made():
    assert invoke("run study.py --check --store new.db --junit new.db").exit_code == 2
    assert not Path("new.db").exists()


def test_an_earlier_output_is_replaced():
    Path("scores.csv").write_text("old")
    done = invoke("sweep study.py --over tilt=0,1 -n 5 --csv scores.csv")
    assert "Wrote scores.csv" in done.output
    assert "tilt" in Path("scores.csv").read_text()


def test_only_patterns_of_code_files_are_expanded():
    Path("ring").mkdir()
    Path("ring/trace.csv").touch()
    assert with_files_expanded(["*.py", "ring/*", "no*.py"]) == ["study.py", "ring/*", "no*.py"]


def test_a_console_without_greek_letters_still_gets_the_answer():
    Path("σ.csv").write_text("x,y\n1,2\n2,4.1\n3,5.9\n4,8\n")
    command = [sys.executable, "-m", "crimecheck", "calibrate", "σ.csv", "--lookup", "δ.csv"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([*command, "--replicates", "0"], capture_output=True, env=environment)
    assert (done.returncode, done.stdout.split()[-2:]) == (0, [b"Wrote", rb"\u03b4.csv"])
