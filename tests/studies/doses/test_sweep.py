import numpy as np
import pytest

import crimecheck as cc


def slope_of(x, y):
    return [x @ y / (x @ x)]


def test_common_random_numbers_make_differences_exact():
    grid = {"stiffening": [0.0, 0.1], "n": np.array([10, 20])}
    table = cc.sweep("linear/curvature", grid, replicates=50).table.set_index(["stiffening", "n"])
    for n in (10, 20):
        x = np.arange(1, n + 1) / n
        change = table.at[(0.1, n), "bias"] - table.at[(0.0, n), "bias"]
        assert change == pytest.approx(0.1 * np.sum(x**3) / np.sum(x**2), abs=1e-5)
    assert list(table["fits"]) == [50] * 4


def test_paired_errors_are_those_of_the_difference():
    scenario = cc.load("linear/curvature", stiffening=0.0)
    solvers = {"all": slope_of, "most": lambda x, y: slope_of(x[5:], y[5:])}
    result = cc.sweep(scenario, solvers=solvers, replicates=1000)
    row = result.differences.set_index("score").loc["bias"]
    # The efficient estimate is uncorrelated with its difference from any other.
    x = scenario.x
    exact = 0.045 * np.sqrt((1 / (x[5:] @ x[5:]) - 1 / (x @ x)) / 1000)
    assert row["mcse"] == pytest.approx(exact, rel=0.1)
    assert row["mcse"] < result.table["bias_mcse"].min() / 10
    assert (row["solver"], row["baseline"]) == ("most", "all")


def test_a_point_at_which_every_fit_fails_does_not_cost_the_others():
    def fragile(width=1.0):
        return cc.load("linear/curvature").replace(solver=lambda x, y: [1 / width])

    result = cc.sweep(fragile, {"width": [1.0, 0.0, 0.5]}, replicates=5)
    assert list(result.table["knob_width"]) == [1.0, 0.5]
    assert "ZeroDivisionError" in repr(result)


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"stifening": [0]}, "Did you mean"),
        ({"load": 2.0}, "must be a list"),
        ({"load": [1.0, -1.0]}, "At load = -1"),
        ({"load": range(1, 1000), "n": range(2, 1000)}, "limit is 10,000"),
    ],
)
def test_a_bad_grid_is_refused_before_any_fit(grid, message):
    with pytest.raises(cc.CrimecheckError, match=message):
        cc.sweep("linear/curvature", grid, solvers=[lambda x, y: pytest.fail("a fit was made")])


def test_values_that_differ_in_the_tenth_digit_are_shown_apart():
    def tuned(carrier=193e12):
        return cc.load("linear/curvature")

    shown = cc.sweep(tuned, {"carrier": 193e12 + np.arange(3) * 1e5 / 3}, replicates=3).brief()
    assert shown["carrier"].nunique() == 3


def test_solvers_are_compared_as_a_benchmark_ranks_them():
    def shy(x, y):
        return [np.nan] if slope_of(x, y)[0] > np.median(y / x) else slope_of(x, y)

    def scenario(miss=0.0):
        metrics = {"miss": lambda got, true: abs(got["modulus"] - true["modulus"])}
        return cc.load("linear/curvature", stiffening=miss).replace(metrics=metrics)

    solvers = {"shy": shy, "all": slope_of}
    swept = cc.sweep(scenario, {"miss": [0.0]}, solvers=solvers, replicates=100)
    assert swept.labels == ["knob_miss", "solver"]
    for score in ("rmse", "miss"):
        row = swept.differences.set_index("score").loc[score]
        (duel,) = cc.benchmark(scenario, solvers, 100, rank_by=score, twin=False).differences.iloc
        assert (row["difference"], row["mcse"]) == (-duel["difference"], duel["mcse"])
        assert (row["better"], row["pairs"]) == ("all", 100)
