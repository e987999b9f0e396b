"""A mean of eight points has an rms error of sigma / √8, however heavy the noise's tails are."""

import numpy as np

import crimecheck as cc


def mean_under(noise):
    return cc.Scenario(
        truth={"mean": 1.0},
        x=np.ones(8),
        model=lambda x, mean: mean * x,
        noise=noise,
        solver=lambda x, y: {"mean": y.mean()},
    )


def rmse_status(run, limit):
    return run.check({"max_rmse": limit}).to_frame().set_index("limit").status["max_rmse"]


def test_a_limit_is_not_passed_before_the_outliers_that_break_it_are_met():
    # The true error is 0.035, and that of the fits without an outlier 0.0035.
    rare = cc.run(mean_under(cc.noise.Gaussian(0.01) + cc.noise.Outliers(1e-6, 100.0)), 100)
    assert rare.summary.rmse["mean"] < 0.005
    assert rmse_status(rare, 0.01) == "undecided" and "rarer draws" in " ".join(rare.notes)
    mild = cc.run(mean_under(cc.noise.StudentT(0.01, df=8)), 100)
    assert rmse_status(mild, 0.01) == "passed" and not mild.notes


def test_the_error_of_a_sharpened_rmse_allows_for_tails_that_no_simulation_meets():
    scenario = mean_under(cc.noise.StudentT(1.0, df=2.1))
    for seed in range(4):
        row = cc.run(scenario, 60, seed=seed, variance_reduction=True).summary.loc["mean"]
        assert abs(row.rmse - 8**-0.5) < 2.5 * row.rmse_mcse
