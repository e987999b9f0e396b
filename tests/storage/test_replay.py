"""A change that no fingerprint sees is found by replaying a few replicates."""

import os
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import crimecheck as cc
from crimecheck.core.metrics import Metric
from crimecheck.core.outcomes import COLUMNS, Failure, Outcomes
from crimecheck.execution.workers import Workers
from crimecheck.runner.stored_replay import shielded, telling_replicates
from crimecheck.storage.paths import located, within


def unseen(name, default):
    """A setting whose name the code never spells out."""
    return float(os.environ.get(f"unseen_{name}".upper(), default))


def mean_of(x, y):
    if y[0] > unseen("FAIL", 1.2):
        raise cc.FitError("too high")
    value = np.clip(y.mean() * unseen("GAIN", 1), unseen("LOW", 0), unseen("HIGH", 9))
    return cc.Estimate(value={"mean": value}, se={"mean": unseen("SE", 0.05)})


def tilted(x, mean):
    return mean + unseen("TILT", 0.2) * np.array([0, 1, -1, 0]) + unseen("SHIFT", 0)


def flat(x, mean):
    return mean + unseen("BELIEF", 0) * np.array([0, 1, -1, 0])


def closeness(estimate, truth):
    return -unseen("SCALE", 1) * abs(estimate["mean"] - truth["mean"])


def study():
    return cc.Scenario(
        truth={"mean": 1.0},
        x=None,
        generator=tilted,
        noise=cc.noise.Gaussian(0.1),
        solver=mean_of,
        model=flat,
        metrics={"closeness": Metric(closeness, higher_is_better=True)},
    )


@pytest.fixture
def store(tmp_path):
    return tmp_path / "runs.db"


@pytest.mark.parametrize("length", [100, 200, 250], ids=["shorter", "same", "longer"])
@pytest.mark.parametrize(
    ("name", "value"),
    [("GAIN", 1.001), ("SE", 0.051), ("SHIFT", 0.001), ("FAIL", 9), ("SCALE", 2), ("BELIEF", 0.2)],
)
def test_an_unseen_change_starts_a_new_run(store, monkeypatch, name, value, length):
    assert len(cc.run(study, 200, store=store).failures)
    monkeypatch.setenv(f"UNSEEN_{name}", str(value))
    changed, plain = cc.run(study, length, store=store), cc.run(study, length)
    assert changed.reused == 0 and changed.audit.verdict == plain.audit.verdict
    pd.testing.assert_frame_equal(changed.summary, plain.summary)
    again = cc.run(study, length, store=store)
    assert (again.stored_as, again.reused) == (changed.stored_as, length)


@pytest.mark.parametrize(("name", "end"), [("LOW", 0.01), ("HIGH", 0.99)])
def test_a_change_to_one_fit_in_a_hundred_is_seen_at_either_end(store, monkeypatch, name, end):
    bound = cc.run(study, 400, store=store).replicates["estimate"].quantile(end)
    monkeypatch.setenv(f"UNSEEN_{name}", str(bound))
    changed = cc.run(study, 400, store=store)
    assert changed.reused == 0 and "Run 1 was not used again" in changed.notes[-1]


def test_a_twin_is_not_kept_when_its_run_is_not(store, monkeypatch):
    cc.run(study, 20, twin=True, store=store)
    monkeypatch.setenv("UNSEEN_GAIN", "1.5")
    changed = cc.run(study, 20, twin=True, store=store)
    assert changed.twin.reused == 0 and changed.twin.summary.at["mean", "bias"] > 0.4


@given(
    st.lists(st.sampled_from(["fit", "exception", "timeout"]), min_size=1, max_size=99),
    st.integers(0, 99),
)
def test_the_first_three_replays_hold_the_wildest_fit_and_a_failure(kinds, turn):
    fitted = np.flatnonzero(np.array(kinds) == "fit")
    columns = {name: np.zeros((fitted.size, 1)) for name in COLUMNS}
    columns["estimate"][-1:] = 100
    failures = [Failure(at, kind, "") for at, kind in enumerate(kinds) if kind != "fit"]
    picks = telling_replicates(Outcomes(("a",), fitted, columns, failures), turn)[:3]
    assert picks and len(set(picks)) == len(picks)
    assert fitted.size < 3 or fitted[-1] in picks
    assert not failures or any(kinds[pick] != "fit" for pick in picks)


def test_metrics_and_seconds_come_back_and_an_edit_to_them_is_refused(store):
    first, again = cc.run(study, 50, store=store), cc.run(study, 80, store=store)
    shared = first.outcomes.replicate.size
    np.testing.assert_array_equal(again.outcomes.seconds[:shared], first.outcomes.seconds)
    errors = again.replicates["estimate"] - 1
    np.testing.assert_array_equal(again.outcomes.metrics["closeness"], -errors.abs())
    assert cc.run(study, 80, store=store).outcomes.higher_is_better == ("closeness",)
    for statement in ("UPDATE extras SET arrays = zeroblob(length(arrays))", "DELETE FROM extras"):
        with sqlite3.connect(store) as connection:
            connection.execute(statement)
        assert cc.verify(store, replay=False).status == "failed"
        with pytest.raises(cc.CrimecheckError, match="edited or damaged"):
            cc.run(study, 80, store=store)


def test_only_a_new_run_adds_a_table_to_an_old_store(store):
    shutil.copy(Path(__file__).with_name("format_1.db"), store)
    before, old = store.read_bytes(), cc.read_runs(store).replicates
    cc.compare(store), cc.verify(store, replay=False)
    assert store.read_bytes() == before
    cc.run(study, 10, store=store)
    pd.testing.assert_frame_equal(cc.read_runs(store).replicates.query("run < 5")[old.columns], old)
    with sqlite3.connect(store) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (1,)


@pytest.mark.parametrize(
    ("path", "folder", "expected"),
    [
        (r"C:\Work\data\k.csv", r"c:\work", "data/k.csv"),
        (r"data\k.csv", r"C:\work", "data/k.csv"),
        (r"D:\k.csv", r"C:\work", "D:/k.csv"),
        (r"\\server\share\lab\k.csv", r"\\server\share\lab", "k.csv"),
        ("/home/lab/data/k.csv", "/home/lab", "data/k.csv"),
    ],
)
def test_an_authors_path_is_read_as_their_system_meant_it(path, folder, expected):
    assert within(path, folder).as_posix() == expected


def test_a_file_from_windows_is_found_beside_the_store(store):
    (store.parent / "data").mkdir()
    (store.parent / "data" / "k.csv").write_text("1")
    assert located(r"C:\work\data\k.csv", r"C:\work", store).read_text() == "1"


@pytest.mark.parametrize("twin", [False, True])
def test_a_repeat_calls_curve_fit_three_times_at_most(store, decay, twin):
    calls = []

    def counted(t, y):
        calls.append(1)
        return decay.fit(t, y)

    scenario = decay.decay().replace(solver=counted, model=decay.one_pool)
    cc.run(scenario, 30, store=store, twin=twin)
    calls.clear()
    assert cc.run(scenario, 30, store=store, twin=twin).reused == 30 and 1 < len(calls) <= 3


def events(x, rng, mean):
    if rng.random() < 0.1:
        raise ValueError("the simulation diverged")
    return rng.exponential(mean * unseen("GAIN", 1), rng.integers(5, 15))


def with_generator(generator, truth=None):
    return cc.Scenario(
        truth=truth or {"mean": 1.0},
        x=None,
        generator=generator,
        noise=None,
        solver=lambda x, y: {"mean": np.mean(y)},
    )


def test_a_random_simulator_is_resumed_verified_and_compared(store, monkeypatch):
    scenario = with_generator(events)
    cc.run(scenario, 60, store=store)
    longer = cc.run(scenario, 100, store=store)
    assert longer.reused == 60 and set(longer.failures["kind"]) == {"simulation"}
    pd.testing.assert_frame_equal(longer.replicates, cc.run(scenario, 100).replicates)
    assert cc.verify(store, scenario).ok
    monkeypatch.setenv("UNSEEN_GAIN", "1.5")
    assert cc.verify(store, scenario).status == "failed"
    assert cc.run(scenario, 100, store=store).reused == 0
    assert cc.compare(store).status == "failed"


def test_data_that_no_seed_fixes_are_never_reused_or_called_false(store):
    scenario = with_generator(lambda x, mean: mean + np.frombuffer(os.urandom(9), np.int8) / 99)
    cc.run(scenario, 10, store=store)
    assert cc.run(scenario, 10, store=store).reused == 0
    assert cc.verify(store, scenario).status == "undecided"


def test_one_changed_member_of_a_family_starts_a_new_run(store):
    def family(odd):
        return with_generator(flat, [{"mean": odd if at == 77 else at + 1.0} for at in range(200)])

    cc.run(family(0.5), 200, store=store)
    assert cc.run(family(0.5), 200, store=store).reused == 200
    assert cc.run(family(0.6), 200, store=store).reused == 0


class Jittered:
    """Its draws for a replicate depend on the rest of the batch."""

    def __call__(self, x, y):
        return self.fit_many(x, y[None])[0]

    def fit_many(self, x, ys):
        return cc.Estimates(value={"mean": ys.mean(axis=1) + np.random.normal(0, 0.05, len(ys))})


def test_a_solver_that_draws_by_the_batch_still_verifies(store):
    scenario = study().replace(solver=Jittered(), model=flat)
    cc.run(scenario, 50, store=store)
    assert cc.verify(store, scenario).ok


@pytest.mark.parametrize(("kind", "apart"), [("crash", True), ("exception", False)])
def test_a_fit_that_killed_its_worker_is_not_replayed_in_this_process(kind, apart):
    with shielded(Workers(), Outcomes(failures=[Failure(0, kind, "")])) as workers:
        assert bool(workers.lanes) == apart


@pytest.mark.parametrize(("tilt", "run"), [("0.2", 1), ("0", 2)])
def test_a_run_stopped_before_its_first_fit_goes_on_if_its_verdict_holds(
    store, monkeypatch, tilt, run
):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("crimecheck.runner.stored.gathered", interrupt)
        cc.run(study, 10, store=store)
    monkeypatch.setenv("UNSEEN_TILT", tilt)
    assert cc.run(study, 10, store=store).stored_as == run
