"""Doses against closed forms: a line through zero, fitted with its noise known."""

import json
import time

import numpy as np
import pytest
import scipy
from typer.testing import CliRunner

import crimecheck as cc
from crimecheck.cli.app import app
from crimecheck.studies.allowance import SmallBudgetWarning

X, SLOPE, SIGMA = np.linspace(0, 1, 40), 2.0, 0.05
SE = SIGMA / np.linalg.norm(X)
# The bias, in standard errors, at which a 95% normal interval covers 85%.
SHIFT = scipy.optimize.brentq(
    lambda b: np.subtract(*scipy.stats.norm.cdf([1.959964, -1.959964], b)) - 0.85, 0, 2
)
# The slope's bias at a dose of one.
PULL = {"gain": SLOPE, "offset": SLOPE * X.sum() / (X @ X), "stretch": SLOPE}


def line(x, slope):
    return slope * x


def fit(x, y, se=SE):
    return cc.Estimate(value={"slope": x @ y / (x @ x)}, se={"slope": se})


def scenario(solver=fit, **more):
    fields = {"model": line, "noise": cc.noise.Gaussian(SIGMA)} | more
    return cc.Scenario(truth={"slope": SLOPE}, x=X, solver=solver, **fields)


@pytest.fixture(scope="module")
def everything():
    calls = []
    return cc.stress(scenario(lambda x, y: calls.append(1) or fit(x, y))), len(calls)


def test_all_effects_take_at_most_500_calls(everything):
    result, calls = everything
    assert len(result.table) == 15
    assert set(result.table["status"]) == {"breaks", "survives"}
    assert calls <= result.calls <= 500


@pytest.mark.parametrize("effect", PULL)
def test_a_dose_is_where_the_closed_form_says(everything, effect):
    row, dose = everything[0].table.loc[effect], SHIFT * SE / PULL[effect]
    assert abs(row["dose"]) == pytest.approx(dose, rel=0.08)
    low, high = sorted(np.abs([row["lower"], row["upper"]]))
    assert dose / 1.25 < low < dose < high < 1.25 * dose


def test_correlated_noise_breaks_it_where_the_variance_has_grown_enough(everything):
    def coverage(correlation):
        spread = np.sqrt(X @ scipy.linalg.toeplitz(correlation ** np.arange(40)) @ X / (X @ X))
        return 2 * scipy.stats.norm.cdf(1.959964 / spread) - 1

    assert coverage(everything[0].table.loc["correlation", "dose"]) == pytest.approx(0.85, abs=0.02)
    assert everything[0].table.loc["tails", "status"] == "survives"


def test_the_worst_shape_is_the_solvers_own_gradient(everything):
    # It is along x, so its norm is the bias times the norm of x.
    size = SHIFT * SIGMA / np.sqrt(X.size) / SLOPE
    assert everything[0].smallest == pytest.approx(size, rel=0.08)


def test_a_wrong_gain_is_silent_and_a_ripple_shows(everything):
    result = everything[0]
    gain, ripple = result.table.loc["gain"], result.table.loc["ripple"]
    rippled = scenario(generator=cc.distort(line, ripple=ripple["dose"]))
    assert ripple["noticed"] == pytest.approx(cc.detectability(rippled).detected["any"], abs=0.07)
    assert gain["noticed"] < 0.1 < 0.4 < ripple["noticed"]
    assert result.sentence.endswith(
        "makes the intervals of slope miss, and the fit still looks good."
    )
    silent = list(result.table.query("status == 'breaks'")["noticed"] < 0.5)
    assert silent == sorted(silent, reverse=True)


def test_sixty_calls_give_rough_doses_with_honest_intervals():
    with pytest.warns(SmallBudgetWarning, match="rough doses for about 12 of the 15"):
        result = cc.stress(scenario(), max_calls=60)
    assert result.calls <= 60
    for effect, pull in PULL.items():
        low, high = sorted(result.table.loc[effect, ["lower", "upper"]].abs())
        assert low < SHIFT * SE / pull < high


def jumpy(x, y):
    """One fit in twenty lands far away, so no forecast can follow it."""
    return fit(x, y + 10 * (int(abs(y[3]) * 1e6) % 20 == 0))


def test_a_short_budget_bounds_the_doses_of_a_solver_that_jumps():
    with pytest.warns(SmallBudgetWarning, match="fail or jump.*a bound on the dose"):
        result = cc.stress(scenario(jumpy), list(PULL), max_calls=200)
    assert result.calls <= 200
    for effect, pull in PULL.items():
        row = result.table.loc[effect]
        assert (row["status"], row["lower"], row["precise"]) == ("breaks", 0, False)
        assert SHIFT * SE / pull < row["dose"] < 15 * SHIFT * SE / pull
    assert "or less" in str(result)


@pytest.mark.filterwarnings("ignore::crimecheck.studies.allowance.SmallBudgetWarning")
def test_a_short_budget_does_not_blame_an_effect_for_intervals_that_always_miss():
    drawn = scenario(lambda x, y: fit(x, y, SE / 10)).replace(truth={"slope": scipy.stats.norm(2)})
    assert "breaks" not in set(cc.stress(drawn, ["gain"], max_calls=150).table["status"])


def test_a_slow_solver_is_told_what_its_time_allows_and_gets_some_doses(monkeypatch):
    def slow(x, y):
        calls.append(1)
        return fit(x, y)

    calls = []
    monkeypatch.setattr(time, "perf_counter", lambda: 60.0 * len(calls))  # a minute a fit
    with pytest.warns(SmallBudgetWarning, match="allows about 34 solver calls"):
        result = cc.stress(scenario(slow), max_time=50 * 60 + 1)
    assert len(calls) <= 54
    assert (result.table["status"] == "breaks").sum() >= 5


def test_intervals_that_are_far_too_wide_do_not_let_a_solver_survive():
    found = cc.stress(scenario(lambda x, y: fit(x, y, 1000 * SE)), ["gain"]).table.loc["gain"]
    assert abs(found["dose"]) == pytest.approx(3**0.5 * SE / SLOPE, rel=0.3)  # the error doubles


def test_a_solver_that_is_no_least_squares_is_measured_as_it_is():
    def last_points(x, y):
        return cc.Estimate(value={"slope": y[-1]}, se={"slope": SIGMA})

    found = cc.stress(scenario(last_points), ["gain"]).table.loc["gain"]
    assert abs(found["dose"]) == pytest.approx(SHIFT * SIGMA / SLOPE, rel=0.2)


def test_without_intervals_the_error_may_double():
    result = cc.stress(scenario(lambda x, y: [x @ y / (x @ x)]), ["gain"])
    assert abs(result.table.loc["gain", "dose"]) == pytest.approx(3**0.5 * SE / SLOPE, rel=0.08)
    assert "the error of slope double" in result.sentence


def test_a_field_is_judged_by_its_error():
    image = np.add.outer(np.arange(12.0), np.arange(12.0))
    copied = cc.Scenario(
        truth={"image": image},
        x=None,
        model=lambda x, image: image,
        noise=cc.noise.Gaussian(0.1),
        solver=lambda x, y: {"image": y},
    )
    result = cc.stress(copied, ["offset", "wander"])
    assert abs(result.table.loc["offset", "dose"]) == pytest.approx(3**0.5 * 0.1 / 22, rel=0.08)
    assert "single number" in result.left_out["wander"]


def test_a_solver_that_fails_under_a_dose_has_broken_there():
    def fussy(x, y):
        if abs(np.polyfit(x, y, 1)[1]) > 0.4:
            raise ValueError("no zero")
        return cc.Estimate(value={"slope": np.polyfit(x, y, 1)[0]}, se={"slope": 0.03})

    # The intercept scatters by 0.016, so the fits begin to fail just short of 0.4.
    found = cc.stress(scenario(fussy), ["offset"]).table.loc["offset"]
    assert abs(found["dose"]) == pytest.approx((0.4 - 0.02) / SLOPE, rel=0.1)


def test_error_bars_that_are_too_small_are_broken_before_any_effect():
    result = cc.stress(scenario(lambda x, y: fit(x, y, SE / 2)))
    assert set(result.table["status"]) == {"already-broken"}
    assert not result.ok


def test_drawn_truths_go_to_breakdown():
    drawn = scenario().replace(truth={"slope": scipy.stats.uniform(1.99, 0.02)})
    found = cc.stress(drawn, {"gain": 0.02}, max_calls=3000).table.loc["gain"]
    assert abs(found["dose"]) == pytest.approx(SHIFT * SE / SLOPE, rel=0.25)


def test_noise_free_data_need_a_stated_level():
    with pytest.raises(cc.CrimecheckError, match=r"noise=0\.01"):
        cc.stress(scenario(noise=None))
    dose = cc.stress(scenario(noise=None), ["gain"], noise=SIGMA).table.loc["gain", "dose"]
    assert abs(dose) == pytest.approx(SHIFT * SE / SLOPE, rel=0.08)


def test_the_gate_holds_the_solver_to_all_the_doses_at_once():
    gain, offset = (SHIFT * SE / PULL[effect] for effect in ("gain", "offset"))
    cc.assert_withstands(scenario(), {"gain": 0.3 * gain, "offset": 0.3 * offset})
    with pytest.raises(AssertionError, match=r"gain error of .* and an offset of") as failure:
        cc.assert_withstands(scenario(), {"gain": 0.7 * gain, "offset": 0.7 * offset})
    assert not isinstance(failure.value, cc.Undecided)
    with pytest.raises(AssertionError, match="The instrument may have"):
        cc.assert_withstands(scenario(), {"gain": 2 * gain, "ripple": 0.001})


def test_the_gate_passes_no_solver_that_ignores_the_data():
    oracle = scenario(lambda x, y: cc.Estimate(value={"slope": SLOPE}, se={"slope": SE}))
    with pytest.raises(AssertionError, match="given the truth"):
        cc.assert_withstands(oracle, {"gain": 0.1})


def test_the_gate_is_undecided_on_too_few_calls():
    with pytest.raises(cc.Undecided):
        cc.assert_withstands(scenario(), {"gain": 1e-4}, max_calls=30)


def test_the_command_writes_the_chart(tmp_path):
    page = tmp_path / "stress.html"
    words = ["stress", f"{__file__}::scenario", "--effect", "gain=0.001", "--effect", "offset"]
    done = CliRunner().invoke(app, [*words, "--json", "--report", str(page)])
    statuses = {row["effect"]: row["status"] for row in json.loads(done.stdout)["table"]}
    assert statuses == {"offset": "breaks", "gain": "survives"}
    assert "<img" in page.read_text()


def test_a_robust_solver_is_not_taken_for_least_squares_under_outliers():
    def trimmed(x, y):
        kept = np.ones(x.size, bool)
        for _ in range(3):
            left = np.abs(y - x * (x[kept] @ y[kept]) / (x[kept] @ x[kept]))
            kept = left < 6 * np.median(left)
        se = np.sqrt(np.mean(left[kept] ** 2) / (x[kept] @ x[kept]))
        return cc.Estimate(
            value={"slope": x[kept] @ y[kept] / (x[kept] @ x[kept])}, se={"slope": se}
        )

    wild = cc.distort_noise(cc.noise.Gaussian(SIGMA), outliers=0.1)
    assert cc.run(scenario(trimmed, noise=wild), 500).summary.loc["slope", "coverage"] > 0.89
    assert cc.stress(scenario(trimmed), ["outliers"]).table.loc["outliers", "status"] == "survives"


@pytest.mark.parametrize("max_calls", [500, 100], ids=["learnt from the fits", "the generator's"])
def test_a_scenario_without_a_model_is_still_cheap(max_calls):
    result = cc.stress(scenario(model=None, generator=line), ["gain", "tails"], max_calls=max_calls)
    assert abs(result.table.loc["gain", "dose"]) == pytest.approx(SHIFT * SE / SLOPE, rel=0.08)
    assert result.table.loc["tails", "status"] == "survives"
    assert result.table["noticed"].isna().all()


@pytest.mark.parametrize("limits", [{}, {"max_failures": 0.05}], ids=["forecast", "plain"])
def test_the_gate_does_not_let_a_full_dose_hide_a_smaller_one(limits):
    def wary(x, y):  # it widens its intervals once it sees a gross misfit
        misfit = np.std(y - x * (x @ y) / (x @ x))
        return fit(x, y, se=SE if misfit < 4 * SIGMA else 1.0)

    # An offset leaves residuals of half its size: 0.3 at the full dose, and 0.15 at half of it.
    with pytest.raises(AssertionError, match="offset") as failure:
        cc.assert_withstands(scenario(wary), {"offset": 0.3}, **limits)
    assert not isinstance(failure.value, cc.Undecided)
    cc.assert_withstands(scenario(wary), {"offset": 0.0005}, **limits)


def test_a_gross_error_does_not_pass_because_it_cannot_double():
    def scaled(factor):
        return scenario(lambda x, y: {"slope": factor * x @ y / (x @ x)})

    with pytest.raises(cc.Undecided, match="off by 400%"):
        cc.assert_withstands(scaled(5), {"gain": 0.05})
    cc.assert_withstands(scaled(1.02), {"gain": 0.005})


def test_a_noise_level_may_be_among_the_estimates():
    def with_level(x, y):
        slope = x @ y / (x @ x)
        level = np.sqrt(np.sum((y - slope * x) ** 2) / 39)
        return cc.Estimate(
            value={"slope": slope, "level": level}, se={"slope": SE, "level": SIGMA / 78**0.5}
        )

    both = scenario().replace(
        truth={"slope": SLOPE, "level": SIGMA},
        solver=with_level,
        **dict.fromkeys(["model", "generator"], lambda x, slope, level: slope * x),
    )
    dose = cc.stress(both, ["gain"]).table.loc["gain", "dose"]
    assert abs(dose) == pytest.approx(SHIFT * SE / PULL["gain"], rel=0.1)


def test_a_metric_for_which_higher_is_better_need_not_stay_low():
    def decibels(estimate, truth):
        return -10 * np.log10((estimate["slope"] - truth["slope"]) ** 2)

    bare = scenario(lambda x, y: {"slope": x @ y / (x @ x)}, metrics={"decibels": decibels})
    row = cc.stress(bare, ["gain"]).table.loc["gain"]
    assert abs(row["dose"]) == pytest.approx(3**0.5 * SE / PULL["gain"], rel=0.1)
