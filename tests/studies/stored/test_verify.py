import os
import shutil
import sqlite3
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import crimecheck as cc
from crimecheck.cli.app import app
from crimecheck.core.modules import import_file
from crimecheck.runner import stored
from crimecheck.storage import machine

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
    stored_with(monkeypatch, lambda c: np.copyto(c["estimate"], 1 + 0.9 * (c["estimate"] - 1)))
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


def test_the_stored_verdict_is_shown_even_without_a_replay():
    Path("claim.py").write_text(CLAIM.replace("lambda x, mean: mean + x", "flat"))
    run()
    for result in (cc.verify("runs.db"), cc.verify("runs.db", replay=False)):
        assert "crime" in result.sentence and result.to_dict()["runs"][0]["verdict"] == "crime"
        assert result.to_frame()["verdict"].tolist() == ["crime"]


def stored_with(monkeypatch, change):
    """Make the author's store, with `change(columns)` applied to every chunk before it is saved."""
    honest = stored.outcomes_of

    def changed(*arguments):
        for part in honest(*arguments):
            if part.replicate.size:
                change(part.columns)
            yield part

    with monkeypatch.context() as patch:
        patch.setattr(stored, "outcomes_of", changed)
        run()


def scatter(size):
    rng = np.random.default_rng(0)
    return lambda c: np.add(c["estimate"], rng.normal(0, size, c["estimate"].shape), c["estimate"])


@pytest.mark.parametrize(
    ("change", "elsewhere"),
    [
        (scatter(1e-3), "passed"),  # an optimiser that stops a little apart
        (scatter(0.05), "undecided"),  # a sampler that takes another path
        (lambda c: np.copyto(c["estimate"], 1 + 0.9 * (c["estimate"] - 1)), "failed"),
        (lambda c: np.add(c["estimate"], 0.003, c["estimate"]), "failed"),
    ],
)
def test_another_processor_excuses_scatter_but_not_a_lean(monkeypatch, change, elsewhere):
    stored_with(monkeypatch, change)
    assert cc.verify("runs.db", seed=0).status == "failed"
    monkeypatch.setattr(machine, "arithmetic", lambda: "another")
    assert cc.verify("runs.db", seed=0).status == elsewhere


@pytest.mark.parametrize(("limit", "holds"), [("np.exp(0.3 + 1e-15)", True), ("1.35", False)])
def test_on_another_processor_only_typed_values_are_compared(monkeypatch, limit, holds):
    code = CLAIM.replace("1.35", "LIMIT") + "LIMIT = "
    Path("claim.py").write_text(code + "np.exp(0.3)")
    run()
    as_reviewer()
    Path("claim.py").write_text(code + limit)
    monkeypatch.setattr(machine, "arithmetic", lambda: "another")
    assert cc.verify("runs.db").ok == holds


def test_a_checkout_with_other_line_ends_is_no_change():
    Path("zero.txt").write_bytes(b"0\n")
    run()
    as_reviewer()
    Path("zero.txt").write_bytes(b"0\r\n")
    Path("claim.py").write_bytes(CLAIM.replace("\n", "\r\n").encode())
    assert cc.verify("runs.db").ok


def widen(columns):
    """As a release would that took other degrees of freedom."""
    columns["lower"] -= 0.05
    columns["upper"] += 0.05
    columns["width"] += 0.1
    columns["covered"][:] = abs(columns["estimate"] - 1) <= columns["width"] / 2


def test_intervals_that_another_release_read_otherwise_are_undecided(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(stored, "RULES", 1)
        stored_with(patch, widen)
    result = cc.verify("runs.db")
    assert result.status == "undecided" and "Another release made it" in result.runs[0].doubts[0]
    run("--fresh")
    table = cc.compare("runs.db").table.set_index("score")
    assert (
        table.at["width", "call"] == "undecided" and "another release" in table.at["width", "note"]
    )


def test_claiming_another_release_does_not_excuse_forged_estimates(monkeypatch):
    monkeypatch.setattr(stored, "RULES", 1)
    stored_with(monkeypatch, lambda c: np.copyto(c["estimate"], 1.0))
    assert list(problems()) == ["replay"]


@pytest.mark.parametrize("counts", [True, False])
def test_an_old_twin_of_counts_is_said_not_to_replay(monkeypatch, counts):
    noise = "Poisson(100)" if counts else "StudentT(sigma)"
    Path("claim.py").write_text(CLAIM.replace("Gaussian(sigma)", noise))
    with monkeypatch.context() as patch:  # as the first release made it
        patch.setattr(stored, "RULES", 1)
        patch.setattr("crimecheck.noise.assumed._makes_counts", lambda noise, clean: False)
        run("--twin")
    twin = cc.verify("runs.db").runs[1]
    assert not twin.problems
    assert any("twin of counts" in doubt for doubt in twin.doubts) == counts


def test_a_store_that_cannot_be_written_is_read_and_says_why_it_takes_no_run(monkeypatch):
    run()
    run()
    connect = sqlite3.connect  # file modes do not bind an administrator, so SQLite is told
    monkeypatch.setattr(
        sqlite3,
        "connect",
        lambda path, **more: connect(f"{path.as_uri()}?mode=ro", uri=True, **more),
    )
    assert cc.verify("runs.db").ok and cc.compare("runs.db").ok
    for line in (["pin", "runs.db"], ["run", "claim.py", "-n", "5", "--store", "runs.db"]):
        result = CliRunner().invoke(app, line)
        assert result.exit_code == 2 and "writable" in result.output
