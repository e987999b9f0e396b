import numpy as np
import pytest

import crimecheck as cc


def memorised():
    """A solver that was tuned until it knew the answer."""
    return cc.Scenario(
        truth={"mean": 2.0},
        x=None,
        generator=lambda x, mean: mean * np.arange(4.0),
        noise=cc.noise.Gaussian(0.1),
        solver=lambda x, y: {"mean": 2 + 1e-4 * y[0]},
    )


def test_the_holdout_has_new_noise_and_a_new_truth_and_counts_its_looks(tmp_path):
    store = tmp_path / "runs.db"
    tuned = cc.run(memorised, 20, store=store)
    first, second = (cc.run(memorised, 20, store=store, holdout=True) for _ in range(2))
    assert tuned.summary.at["mean", "rmse"] < 1e-3 and 0.1 < first.summary.at["mean", "rmse"] < 0.3
    assert not set(tuned.replicates["estimate"]) & set(first.replicates["estimate"])
    assert second.reused == 20 and "look 2" in second.notes[-1]
    assert cc.read_runs(store).holdout_looks == {"memorised": 2}
    replayed = cc.replay(memorised, 3, seed=first.study.seed).value["mean"]
    assert replayed == first.replicates.at[3, "estimate"]


def test_there_is_no_uncounted_look(tmp_path):
    with pytest.raises(cc.CrimecheckError, match="needs a store"):
        cc.run(memorised, 5, holdout=True)
    seed = cc.run(memorised, 5, store=tmp_path / "runs.db", holdout=True).study.seed
    with pytest.raises(cc.CrimecheckError, match="kept for holdouts"):
        cc.run(memorised, 5, seed=seed)


def test_a_resonance_moves_but_stays_in_its_window(tmp_path):
    scenario = cc.Scenario(
        truth={"centre": 193e12},
        x=193e12 + np.linspace(-1e9, 1e9, 50),
        generator=lambda x, centre: 1 / (1 + ((x - centre) / 1e8) ** 2),
        noise=cc.noise.Gaussian(0.01),
        solver=lambda x, y: {"centre": x[y.argmax()]},
    )
    run = cc.run(scenario, 5, store=tmp_path / "runs.db", holdout=True)
    assert 2e6 < abs(run.summary.at["centre", "truth"] - 193e12) < 1e8


def test_a_random_generators_truth_moves_by_the_full_share(tmp_path):
    scenario = cc.Scenario(
        truth={"rate": 20.0},
        x=None,
        generator=lambda x, rng, rate: rng.poisson(rate, 50),
        noise=None,
        solver=lambda x, y: {"rate": y.mean()},
    )
    run = cc.run(scenario, 5, store=tmp_path / "runs.db", holdout=True)
    assert 1 <= abs(run.summary.at["rate", "truth"] - 20) <= 3


def test_a_function_draws_new_truths_and_a_list_has_none(tmp_path):
    store = tmp_path / "runs.db"
    drawn = memorised().replace(truth=lambda rng: {"mean": rng.uniform(1, 3)})
    tuned, held = (cc.run(drawn, 9, store=store, holdout=holdout) for holdout in (False, True))
    assert not set(tuned.replicates["truth"]) & set(held.replicates["truth"])
    with pytest.raises(cc.CrimecheckError, match="a list has none"):
        cc.run(drawn.replace(truth=[{"mean": 1.0}, {"mean": 2.0}]), 2, store=store, holdout=True)
