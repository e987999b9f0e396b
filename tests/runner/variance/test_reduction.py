import numpy as np
import pytest
from scipy import stats

import crimecheck as cc

X = np.linspace(0.1, 1, 20)
SIGMA = 0.1
SE = SIGMA / np.sqrt(X @ X)
SHIFT = 0.02 * (X @ X**2) / (X @ X)  # of the slope, by the curvature that the model lacks


class Squared:
    """Fits y = √a · x. With s the fitted slope, a = s², so every score has a closed form."""

    def __init__(self, change=lambda a, ys: a, unit=1.0):
        self.change, self.unit = change, unit

    def fit_many(self, x, ys):
        slope, half = ys @ x / (x @ x), stats.norm.ppf(0.975) * SE * self.unit
        value = self.change(slope**2, ys)
        ends = ((slope - half) ** 2 + value - slope**2, (slope + half) ** 2 + value - slope**2)
        return cc.Estimates(value={"a": value}, interval={"a": ends})

    def __call__(self, x, y):
        return self.fit_many(x, y[None])[0]


def scenario(change=lambda a, ys: a, unit=1.0, **fields):
    defaults = {
        "truth": {"a": unit**2},
        "generator": lambda x, a: a**0.5 * x + 0.02 * unit * x**2,
        "noise": cc.noise.Gaussian(SIGMA * unit),
        "solver": Squared(change, unit),
        "model": lambda x, a: np.sqrt(a) * x,
    }
    return cc.Scenario(x=X, **defaults | fields)


BIAS = (1 + SHIFT) ** 2 + SE**2 - 1
VARIANCE = 4 * (1 + SHIFT) ** 2 * SE**2 + 2 * SE**4
EXACT = {
    "bias": BIAS,
    "emp_se": np.sqrt(VARIANCE),
    "rmse": np.sqrt(VARIANCE + BIAS**2),
    "coverage": np.diff(stats.norm.cdf(stats.norm.ppf([0.025, 0.975]) - SHIFT / SE))[0],
}


def reduced(source, replicates=300, seed=0):
    run = cc.run(source, replicates, seed=seed, variance_reduction=True)
    return run.summary.loc["a"], " ".join(run.notes)


def jumps(a, ys):
    return a + 5 * (ys[:, 0] * 1e6 % 1 < 0.02)


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_control_variates_find_the_closed_forms_with_far_smaller_errors(unit):
    row, notes = reduced(scenario(unit=unit))
    plain = cc.run(scenario(unit=unit), 300).summary.loc["a"]
    for score, saving in [("bias", 500), ("emp_se", 50), ("rmse", 50), ("coverage", 10)]:
        exact = EXACT[score] * (1 if score == "coverage" else unit**2)
        assert abs(row[score] - exact) < 3.5 * row[f"{score}_mcse"]
        assert (plain[f"{score}_mcse"] / row[f"{score}_mcse"]) ** 2 > saving
    assert "control variates" in notes
    assert "wild" not in notes


@pytest.mark.parametrize(
    ("source", "replicates", "bias"),
    [
        (scenario(), 40, BIAS),
        (scenario(model=None), 80, BIAS),
        (scenario(jumps), 410, BIAS + 0.1),
    ],
    ids=["controls", "pairs", "wild"],
)
def test_the_reported_error_is_honest_and_not_padded(source, replicates, bias):
    rows = [reduced(source, replicates, seed)[0] for seed in range(100)]
    errors, mcse = np.array([[row.bias - bias, row.bias_mcse] for row in rows]).T
    assert np.mean(np.abs(errors) < 1.96 * mcse) >= 0.92
    assert np.mean(np.abs(errors) < 1.96 * mcse / 2) < 0.85  # half that error would not do
    assert np.sqrt(np.mean(mcse**2) / np.mean(errors**2)) < 1.5


def test_without_a_model_pairs_sharpen_the_bias_and_own_up_to_the_cost_elsewhere():
    row, notes = reduced(scenario(model=None), 2000)
    assert "antithetic" in notes
    assert row.bias_mcse == pytest.approx(np.sqrt(2 * SE**4 / 1000), rel=0.2)
    assert row.emp_se_mcse == pytest.approx(EXACT["emp_se"] / np.sqrt(2 * 1000), rel=0.15)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (scenario(lambda a, ys: 1 + np.sin(1e4 * a)), "not smooth"),
        (scenario(lambda a, ys: 1 + np.abs(a - 1), model=None), "not smooth"),
        (scenario(noise=cc.noise.LogNormal(0.1), model=None), "symmetric"),
        (scenario(model=lambda x, a: x), "no slope"),
    ],
)
def test_where_it_cannot_help_it_falls_back_to_plain_monte_carlo_and_says_so(source, reason):
    row, notes = reduced(source)
    assert "plain monte carlo" in notes.lower()
    assert reason in notes
    assert row.equals(cc.run(source, 300).summary.loc["a"])


def test_noise_whose_mean_is_not_zero_is_not_taken_for_centred():
    row, _ = reduced(scenario(noise=lambda y, rng: y + rng.normal(0.05, SIGMA, y.shape)), 100)
    shift = SHIFT + 0.05 * X.sum() / (X @ X)
    assert abs(row.bias - ((1 + shift) ** 2 + SE**2 - 1)) < 3.5 * row.bias_mcse
    assert row.bias_mcse < EXACT["emp_se"] / 10 / 5


def test_fits_that_fail_on_extreme_data_leave_the_bias_of_those_that_succeed():
    top = 1 + SHIFT + 1.5 * SE
    row, _ = reduced(scenario(lambda a, ys: np.where(a < top**2, a, np.nan)), 3000)
    kept = stats.truncnorm(-np.inf, 1.5, 1 + SHIFT, SE)
    assert abs(row.bias - (kept.moment(2) - 1)) < 3.5 * row.bias_mcse < abs(row.bias - BIAS)


@pytest.mark.parametrize("model", [{}, {"model": None}], ids=["controls", "pairs"])
@pytest.mark.parametrize("fault", ["bound", "failure"])
def test_the_error_allows_for_a_rare_fault_that_the_run_did_not_meet(fault, model):
    edge = 2.33  # standard errors above the mean: a third of the runs have no such fit
    top = 1 + SHIFT + edge * SE
    beyond = top**2 if fault == "bound" else np.nan
    source = scenario(lambda a, ys: np.where(a < top**2, a, beyond), **model)
    exact = stats.truncnorm(-np.inf, edge, 1 + SHIFT, SE).moment(2)
    if fault == "bound":
        exact = exact * stats.norm.cdf(edge) + top**2 * stats.norm.sf(edge)
    rows = [reduced(source, 100, seed)[0] for seed in range(30)]
    errors, mcse = np.array([[row.bias - (exact - 1), row.bias_mcse] for row in rows]).T
    assert np.mean(np.abs(errors) < 1.96 * mcse) >= 0.92
    assert np.median(mcse) < 0.7 * EXACT["emp_se"] / 10  # and it still beats plain Monte Carlo


def test_a_random_simulator_gets_plain_monte_carlo():
    def simulator(x, rng, a):
        return a**0.5 * x + rng.normal(0, SIGMA, x.size)

    row, notes = reduced(scenario(generator=simulator), 50)
    assert "the generator is random" in notes
    assert row.equals(cc.run(scenario(generator=simulator), 50).summary.loc["a"])


def test_pairs_count_once_for_a_metric_that_ignores_the_sign():
    metrics = {"miss": lambda estimate, truth: abs(estimate["a"] - truth["a"] - BIAS)}
    row, _ = reduced(scenario(model=None, metrics=metrics), 2000)
    spread = EXACT["emp_se"] * np.sqrt(1 - 2 / np.pi)  # of a half-normal
    assert row.miss_mcse == pytest.approx(spread / np.sqrt(1000), rel=0.1)


def test_each_drawn_truth_is_linearised_at_its_own_value():
    source = scenario(truth={"a": stats.uniform(0.5, 3)}, generator=lambda x, a: a**0.5 * x)
    row, _ = reduced(source, 100)
    assert abs(row.bias - SE**2) < 3.5 * row.bias_mcse
    assert row.bias_mcse < row.emp_se / 10 / 20


def test_the_twin_is_reduced_about_its_own_data():
    twin = cc.run(scenario(), 300, twin=True, variance_reduction=True).twin.summary.loc["a"]
    assert abs(twin.bias - SE**2) < 3.5 * twin.bias_mcse < SE**2
    assert abs(twin.coverage - 0.95) < 3.5 * twin.coverage_mcse


@pytest.mark.parametrize("replicates", [1, 2, 3, 9, 50])
@pytest.mark.parametrize("model", [{}, {"model": None}])
def test_a_short_run_says_what_rate_of_wild_fits_it_cannot_rule_out(replicates, model):
    row, notes = reduced(scenario(**model), replicates)
    independent = (replicates + 1) // 2 if model else replicates
    assert f"{stats.beta.ppf(0.95, 1, independent):.1%}" in notes
    assert row.n == replicates


def test_a_short_run_that_always_covered_does_not_claim_to_be_certain():
    run = cc.run(scenario(solver=Squared(unit=2)), 8, variance_reduction=True)
    row = run.summary.loc["a"]
    assert row["coverage"] == 1
    assert row["coverage"] - 1.96 * row["coverage_mcse"] < 0.95  # 8 hits cannot rule that out
