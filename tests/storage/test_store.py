import shutil
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import crimecheck as cc
from crimecheck.core.outcomes import COLUMNS, Failure, Outcomes
from crimecheck.core.registry import Recipe
from crimecheck.storage import writing
from crimecheck.storage.database import Store
from crimecheck.storage.replicates import load_outcomes, save_outcomes

FORMAT_1 = Path(__file__).with_name("format_1.db")


class Outside:
    """Acts on a run from outside it, as a user or the system would: no fingerprint sees it."""

    calls, at, act = 0, None, None


def mean_of(x, y):
    outside = pytest.outside
    outside.calls += 1
    if outside.calls == outside.at:
        outside.act()
    if y[0] > 1.15:
        raise ValueError("=1+1 <b>wild</b> \udc80")
    value = {"mean": y.mean(), "shape": y - y.mean()}
    return cc.Estimate(value=value, se={"mean": 0.05, "shape": np.full(4, 0.09)})


def level(x, mean, shape):
    return mean + shape


def study(sigma=0.1):
    truth = {"mean": 1.0, "shape": np.array([0, 1.0, -1, 0])}
    noise = cc.noise.Gaussian(sigma)
    return cc.Scenario(
        truth=truth, x=None, generator=level, noise=noise, solver=mean_of, model=level
    )


@pytest.fixture(autouse=True)
def outside(monkeypatch):
    monkeypatch.setattr(pytest, "outside", Outside(), raising=False)
    return pytest.outside


@pytest.fixture
def store(tmp_path):
    return tmp_path / "runs #1?.db"


def assert_same(run, reference):
    pd.testing.assert_frame_equal(run.replicates, reference.replicates, check_exact=True)
    pd.testing.assert_frame_equal(run.summary, reference.summary, rtol=1e-9)
    assert run.failures["replicate"].tolist() == reference.failures["replicate"].tolist()
    np.testing.assert_allclose(run.fields["shape"].rmse, reference.fields["shape"].rmse)


def test_a_stored_run_comes_back_whole_after_three_solver_calls(store, outside):
    plain = cc.run(study, 60, twin=True)
    cc.run(study, 60, twin=True, store=store, allow_crime="a test of the store")
    outside.calls = 0
    again = cc.run(study, 60, twin=True, store=store, allow_crime="a test of the store")
    assert_same(again, plain)
    assert_same(again.twin, plain.twin)
    assert (again.audit.verdict, again.audit.waiver) == ("crime", "a test of the store")
    assert again.audit.findings == plain.audit.findings
    assert len(plain.failures) and outside.calls <= 3


def test_an_interrupted_run_resumes(store, outside):
    def interrupt():
        raise KeyboardInterrupt

    outside.at, outside.act = 150, interrupt
    with pytest.raises(KeyboardInterrupt):
        cc.run(study, 200, store=store)
    assert cc.read_runs(store).runs["state"].tolist() == ["started"]
    resumed = cc.run(study, 200, store=store)
    assert resumed.reused > 0 and 0 < outside.calls - (150 + 200 - resumed.reused) <= 3
    assert_same(resumed, cc.run(study, 200))


def test_a_longer_run_builds_on_a_shorter_and_leaves_it_alone(store):
    cc.run(study, 30, store=store)
    longer = cc.run(study, 50, store=store)
    assert longer.reused == 30
    assert_same(longer, cc.run(study, 50))
    assert_same(cc.run(study, 10, store=store), cc.run(study, 10))
    assert cc.read_runs(store).runs["saved"].tolist() == [30, 50, 10]


@pytest.mark.parametrize(
    "change", [{"fresh": True}, {"seed": 2**70}, {"level": 0.9}, {"rebuild": True}]
)
def test_other_settings_start_a_new_run(store, change):
    cc.run(study, 10, store=store)
    second = cc.run(study, 10, store=store, **change)
    assert (second.stored_as, second.reused) == (2, 0)


def test_what_came_before_a_fresh_run_is_not_used_again(store):
    cc.run(study, 30, store=store)
    cc.run(study, 10, store=store, fresh=True)
    assert cc.run(study, 30, store=store).reused == 10


def test_two_writers_of_one_run_save_each_replicate_once(store, outside, monkeypatch):
    monkeypatch.setattr(writing, "MOST_UNSAVED_SECONDS", 0)
    outside.at, outside.act = 40, lambda: cc.run(study, 100, store=store)
    first = cc.run(study, 100, store=store)
    assert cc.read_runs(store).runs["saved"].tolist() == [100]
    assert_same(first, cc.run(study, 100))


SLOW = """
import time, numpy as np, crimecheck as cc
def fit(x, y):
    time.sleep(0.002)
    return {"mean": y.mean()}
def study():
    return cc.Scenario(truth={"mean": 1.0}, x=None, generator=lambda x, mean: np.full(4, mean),
                       noise=cc.noise.Gaussian(0.1), solver=fit)
"""


def test_a_killed_process_loses_nothing_saved_while_another_writes(tmp_path):
    (tmp_path / "slow.py").write_text(SLOW)
    command = [
        sys.executable,
        "-m",
        "crimecheck",
        "run",
        "slow.py",
        "--store",
        "runs.db",
        "-n",
        "600",
    ]

    def start(seed):
        return subprocess.Popen([*command, "--seed", seed], cwd=tmp_path, stdout=subprocess.DEVNULL)

    def saved():
        try:
            return cc.read_runs(tmp_path / "runs.db").runs.query("seed == 1")["saved"].sum()
        except cc.CrimecheckError:  # not made yet
            return 0

    victim, other = start("1"), start("2")
    while victim.poll() is None and not saved():
        time.sleep(0.02)
    victim.kill()
    victim.wait()
    assert 0 < saved() < 600
    assert start("1").wait() == 0 and other.wait() == 0
    stored = cc.read_runs(tmp_path / "runs.db")
    assert stored.runs["saved"].tolist() == [600, 600]
    namespace = {}
    exec(SLOW.replace("0.002", "0"), namespace)
    for run, seed in zip(stored.runs["run"], stored.runs["seed"], strict=True):
        expected = cc.run(namespace["study"], 600, seed=seed).replicates["estimate"]
        assert stored.replicates.query(f"run == {run}")["estimate"].tolist() == expected.tolist()


def test_a_full_disk_loses_nothing_that_was_saved(store, monkeypatch):
    kept = cc.run(study, 50, store=store)
    connect = sqlite3.connect

    def with_little_room(*arguments, **options):
        connection = connect(*arguments, **options)
        pages = connection.execute("PRAGMA page_count").fetchone()[0]
        connection.execute(f"PRAGMA max_page_count = {pages + 8}")
        return connection

    with monkeypatch.context() as patch, pytest.raises(cc.CrimecheckError, match=r"full.*safe"):
        patch.setattr(sqlite3, "connect", with_little_room)
        cc.run(study, 1000, seed=1, store=store)
    assert_same(cc.run(study, 50, store=store), kept)
    assert_same(cc.run(study, 1000, seed=1, store=store), cc.run(study, 1000, seed=1))


def spoil(path, how):
    data = path.read_bytes()
    if how == "foreign":
        path.unlink()
    if how in ("foreign", "newer", "trigger"):
        statements = {
            "foreign": "PRAGMA journal_mode = WAL; CREATE TABLE runs (id)",
            "newer": "PRAGMA user_version = 2",
            "trigger": "CREATE TRIGGER t AFTER INSERT ON visits BEGIN DELETE FROM scores; END",
        }
        connection = sqlite3.connect(path)
        connection.executescript(statements[how])
        connection.close()
    else:
        spoilt = {
            "text": b"a,b\n1,2\n",
            "cut": data[:-5000],
            "torn": data[:8192] + b"\xff" * 8192 + data[16384:],
        }
        path.write_bytes(spoilt[how])


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("text", "not a crimecheck store"),
        ("foreign", "not a crimecheck store"),
        ("newer", "newer than this release"),
        ("cut", "damaged"),
        ("torn", "damaged"),
        ("trigger", "damaged"),
    ],
)
def test_a_bad_file_is_refused_and_left_untouched(store, outside, how, message):
    shutil.copy(FORMAT_1, store)
    spoil(store, how)
    before = store.read_bytes()
    for use in (cc.read_runs, cc.verify, cc.compare, lambda path: cc.run(study, 5, store=path)):
        with pytest.raises(cc.CrimecheckError, match=message):
            use(store)
    assert store.read_bytes() == before and list(store.parent.iterdir()) == [store]
    assert outside.calls == 0


def test_reading_creates_no_file(store):
    with pytest.raises(cc.CrimecheckError, match="No such file"):
        cc.read_runs(store)
    assert not store.exists()


def test_an_edited_run_is_never_served(store):
    cc.run(study, 10, store=store)
    with sqlite3.connect(store) as connection:
        connection.execute("UPDATE estimates SET estimate = truth WHERE replicate = 2")
    with pytest.raises(cc.CrimecheckError, match="edited or damaged"):
        cc.run(study, 10, store=store)
    assert cc.run(study, 10, store=store, fresh=True).stored_as == 2


def test_a_run_in_which_every_fit_failed_is_tried_again(store, outside):
    for _ in range(2):
        outside.calls = 0
        with pytest.raises(cc.CrimecheckError, match="Every fit failed"):
            cc.run(
                study().replace(noise=lambda clean, rng: clean + 5 + rng.random(4)), 20, store=store
            )
        assert outside.calls >= 20


def test_runs_load_into_pandas_and_export_with_text_as_text(store, tmp_path):
    run = cc.run(study, 60, store=store)
    stored = cc.read_runs(store)
    pd.testing.assert_frame_equal(stored.replicates.iloc[:, 2:], run.replicates)
    pd.testing.assert_frame_equal(stored.summary.iloc[:, 2:].set_index("parameter"), run.summary)
    assert stored.runs.at[0, "packages"]["numpy"] == np.__version__
    cc.run(Recipe("=cmd()", study), 5, store=store)
    cc.read_runs(store).to_csv(tmp_path / "out")
    assert pd.read_csv(tmp_path / "out/runs.csv")["name"].tolist() == ["study", "'=cmd()"]
    assert len(pd.read_csv(tmp_path / "out/failures.csv").query("run == 1")) == len(run.failures)


def test_the_git_commit_is_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "start"], check=True)
    cc.run(study, 2, store="runs.db")
    assert subprocess.check_output([*git, "log", "--format=%H"], text=True).split() == (
        cc.read_runs("runs.db").runs["git_commit"].tolist()
    )


def test_a_file_of_the_first_format_still_opens(store):
    shutil.copy(FORMAT_1, store)
    stored = cc.read_runs(store)
    assert stored.runs["replicates"].tolist() == [40, 40, 40, 40]
    assert stored.runs["pins"].tolist() == ["baseline", "", "", ""]
    assert stored.holdout_looks == {"study": 1}
    first = stored.replicates.query("run == 1 and parameter == 'mean'")
    assert stored.summary.at[0, "bias"] == pytest.approx((first["estimate"] - 1).mean())
    assert len(first) + len(stored.failures.query("run == 1")) == 40
    assert not any(run.problems for run in cc.verify(store, replay=False).runs)
    assert cc.compare(store).status == "failed"  # its second run has three times the noise
    assert cc.run(study, 5, store=store).stored_as == 5


@given(arrays(float, (len(COLUMNS), 3, 2)), st.text())
def test_any_numbers_and_messages_come_back_as_they_went_in(tmp_path_factory, values, message):
    columns = dict(zip(COLUMNS, values, strict=True))
    outcomes = Outcomes(("a", "b"), np.array([0, 2, 3]), columns, [Failure(1, "crash", message)])
    with Store(tmp_path_factory.mktemp("store") / "s.db", create=True) as opened:
        with opened.transaction(write=True):
            save_outcomes(opened, 1, outcomes)
        loaded = load_outcomes(opened, 1, ("a", "b"))
    assert not loaded.edited and loaded.outcomes.failures == outcomes.failures
    np.testing.assert_array_equal(list(loaded.outcomes.columns.values()), values)
