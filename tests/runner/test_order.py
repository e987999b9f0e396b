"""Values without labels are not scored under each other's names."""

import numpy as np
import pytest

import crimecheck as cc

X = np.linspace(0, 1, 12)


def polynomial(solver, **fields):
    def parabola(x, a, b, c):
        return a + b * x + c * x**2

    defaults = {"truth": {"a": 1.0, "b": 3.0, "c": -2.0}, "model": parabola}
    return cc.Scenario(
        x=X, generator=parabola, noise=cc.noise.Gaussian(0.01), solver=solver, **defaults | fields
    )


@pytest.mark.parametrize("cov", [False, True])
@pytest.mark.parametrize("fields", [{}, {"model": None}])
def test_the_highest_power_first_is_refused_with_its_order(cov, fields):
    with pytest.raises(cc.CrimecheckError, match=r"look like \(c, b, a\)"):
        cc.run(polynomial(lambda x, y: np.polyfit(x, y, 2, cov=cov), **fields), 5)


def test_the_right_order_and_wrong_labels_are_both_scored():
    right = cc.run(polynomial(lambda x, y: np.polyfit(x, y, 2)[::-1]), 20).summary.bias
    assert right.abs().max() < 0.05
    labelled = polynomial(lambda x, y: dict(zip("abc", np.polyfit(x, y, 2), strict=True)))
    assert cc.run(labelled, 20).summary.bias["a"] == pytest.approx(-3, abs=0.05)


def test_a_swap_that_the_data_cannot_tell_is_the_solvers_own():
    swapping = cc.Scenario(
        truth={"a": 1.0, "b": 3.0},
        x=None,
        model=lambda x, a, b: np.sort([a, b]),
        noise=cc.noise.Gaussian(0.01),
        solver=lambda x, y: y[::-1],
    )
    assert cc.run(swapping, 20).summary.bias["a"] == pytest.approx(2, abs=0.05)


def test_an_estimate_takes_its_values_by_position_and_a_lambda_is_not_shown_as_a_name():
    scenario = polynomial(lambda x, y: cc.Estimate({"a": y[0], "b": 0.0, "c": 0.0}))
    run = cc.run(scenario.replace(generator=lambda x, a, b, c: a + 0 * x), 20)
    assert abs(run.summary.bias["a"]) < 0.01
    assert repr(run).startswith("Unnamed scenario: ")
