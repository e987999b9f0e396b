import os
import shutil
import sqlite3
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import crimecheck as cc
from crimecheck.cli.app import app
from crimecheck.core.modules import import_file
from crimecheck.runner import stored

CLAIM = """
from pathlib import Path
import numpy as np, crimecheck as cc
HERE = Path(__file__).parent
def flat(x, mean): return np.full(4, mean)
def fit(x, y):
    if y[0] > 1.35: raise cc.FitError("too high")
    zero = float((HERE / "zero.txt").read_text())
    return cc.Estimate(value={"mean": y.mean() + zero}, se={"mean": 0.05})
def claim(sigma=0.1):
    return cc.Scenario(truth={"mean": 1.0}, x=np.array([0.2, -0.2, 0, 0]),
                       generator=lambda x, mean: mean + x,
                       noise=cc.noise.Gaussian(sigma), solver=fit, model=flat)
"""


@pytest.fixture(autouse=True)
def author(tmp_path, monkeypatch):
    (tmp_path / "author").mkdir()
    monkeypatch.chdir(tmp_path / "author")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("claim.py").write_text(CLAIM)
    Path("zero.txt").write_text("0")


def run(*options):
    arguments = [
        "run",
        "claim.py",
        "-n",
        "40",
        "--set",
        "sigma=0.11",
        "--store",
        "runs.db",
        *options,
    ]
    assert CliRunner().invoke(app, arguments).exit_code == 0


def as_reviewer():
    shutil.copytree(".", "../reviewer")
    os.chdir("../reviewer")
    shutil.rmtree("../author")


def problems(**options):
    return dict(cc.verify("runs.db", **options).runs[0].problems[::-1])


@pytest.mark.parametrize("options", [["--twin"], ["--holdout"], ["--variance-reduction"]])
def test_an_honest_store_holds_in_another_folder_and_is_not_written_to(options):
    run(*options)
    as_reviewer()
    before = Path("runs.db").read_bytes()
    result = CliRunner().invoke(app, ["verify", "runs.db"])
    assert result.exit_code == 0 and "20 replicates were replayed" in result.stdout
    assert Path("runs.db").read_bytes() == before


@pytest.mark.parametrize(
    ("statement", "kind", "named"),
    [
        ("UPDATE estimates SET estimate = 1 WHERE replicate = 17", "edited", "17 (mean)"),
        ("UPDATE scores SET value = 0.99 WHERE score = 'coverage'", "edited", "coverage of mean"),
        ("DELETE FROM estimates WHERE replicate IN (17, 18)", "dropped", "17, 18"),
        ("DELETE FROM failures", "dropped", "missing"),
        ("UPDATE runs SET verdict = 'partial'", "audit", "partial"),
        ("UPDATE runs SET waiver = 'none needed'", "edited", "settings"),
        ("DELETE FROM runs", "dropped", "removed"),
    ],
)
def test_an_edit_is_named(statement, kind, named):
    run()
    with sqlite3.connect("runs.db") as connection:
        assert connection.execute(statement).rowcount
    assert named in problems()[kind]
    assert CliRunner().invoke(app, ["verify", "runs.db"]).exit_code == 1


def test_numbers_forged_with_their_checksums_fail_the_replay(monkeypatch):
    honest = stored.outcomes_of

    def flattering(*arguments):
        for part in honest(*arguments):
            if part.replicate.size:
                part.columns["estimate"][:] = 1 + 0.9 * (part.columns["estimate"] - 1)
            yield part

    monkeypatch.setattr(stored, "outcomes_of", flattering)
    run()
    assert list(problems()) == ["replay"]


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("claim.py", "1.35", "1.3500001", "claim.py::fit"),
        ("zero.txt", "0", "0.0", "zero.txt"),
    ],
)
def test_a_change_is_named_even_if_the_replay_cannot_see_it(file, old, new, named):
    run()
    as_reviewer()
    Path(file).write_text(Path(file).read_text().replace(old, new))
    found = problems()
    assert list(found) == ["changed"] and named in found["changed"]


def test_runs_of_earlier_code_are_history_but_other_seeds_are_replayed():
    run()
    as_reviewer()
    Path("claim.py").write_text(CLAIM.replace("1.35", "1.4"))
    run("--seed", "1")
    run("--seed", "2")
    result = cc.verify("runs.db")
    assert result.ok and [run.replayed for run in result.runs] == [0, 20, 20]
    assert cc.verify("runs.db@1").status == "failed"


def test_without_the_code_the_answer_is_undecided():
    scenario = import_file("claim.py").claim()
    cc.run(scenario, 10, store="runs.db")
    assert cc.verify("runs.db").status == "undecided"
    assert cc.verify("runs.db", scenario, replay=False).status == "undecided"
    assert cc.verify("runs.db", scenario).ok and cc.verify("runs.db", "claim.py").ok
