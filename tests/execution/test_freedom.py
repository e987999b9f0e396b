"""The interval that a solver means, against the degrees of freedom that its own sums have."""

import lmfit
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.optimize import curve_fit, least_squares, leastsq

import crimecheck as cc
from crimecheck.execution.freedom import MOST_EXTRA_CALLS
from crimecheck.execution.study import Study

X = np.linspace(0, 4, 12)
REPEATS = np.repeat([0, 0.5, 1, 2.0], 3)
SIGMA = np.linspace(0.02, 0.1, 12)


def line(x, a, b):
    return a + b * x


def decay(x, a, b):
    return a * np.exp(-b * x)


def by_hand(x, y, sigma=1.0, *, known=False):
    """The normal equations, with no library fit to be seen."""
    design = np.column_stack([np.ones_like(x), x]) / np.reshape(sigma, (-1, 1))
    inverse = np.linalg.inv(design.T @ design)
    value = inverse @ design.T @ (y / sigma)
    squares = np.sum((y / sigma - design @ value) ** 2)
    return value, inverse * (1 if known else squares / (len(x) - 2))


def inflated(fit, factor):
    return fit[0], factor * fit[1]


def by_sums(x, y):
    """The textbook's line, with no matrix inverted."""
    spread = np.sum((x - x.mean()) ** 2)
    slope = (x - x.mean()) @ y / spread
    value = np.array([y.mean() - slope * x.mean(), slope])
    unscaled = np.array([[np.mean(x**2), -x.mean()], [-x.mean(), 1]]) / spread
    return value, unscaled * np.sum((y - line(x, *value)) ** 2) / (len(x) - 2)


def binned(values, bins=4):
    return values.reshape(bins, -1).mean(axis=1)


def rescaled(x, y):
    value, cov = curve_fit(decay, x, y, sigma=SIGMA, absolute_sigma=True)
    return value, cov * np.sum(((y - decay(x, *value)) / SIGMA) ** 2) / 10


def in_logarithms(x, y):
    value, cov = curve_fit(lambda x, a, b: decay(x, np.exp(a), np.exp(b)), binned(x), binned(y))
    return np.exp(value), cov * np.outer(np.exp(value), np.exp(value))


def with_lmfit(x, y, **options):
    start = lmfit.create_params(a=1, b=1)
    return lmfit.minimize(lambda p: (decay(x, p["a"], p["b"]) - y) / 0.05, start, **options)


def study(solver, model=line, x=X, **changes):
    fields = {"truth": {"a": 2.0, "b": 0.7}, "noise": cc.noise.Gaussian(0.05), "model": model}
    fields["generator"] = lambda x, a, b: model(x, a, b) + 0.003 * x**2
    return cc.Scenario(x=x, solver=solver, **fields | changes)


def factors(run):
    return (
        (run.replicates["upper"] - run.replicates["estimate"]) / run.replicates["se"]
    ).to_numpy()


CASES = {
    "plain": (lambda x, y: curve_fit(decay, x, y), decay, X, 10),
    "absolute": (lambda x, y: curve_fit(decay, x, y, None, SIGMA, True), decay, X, np.inf),
    "binned": (lambda x, y: curve_fit(decay, binned(x), binned(y)), decay, X, 2),
    "cut": (lambda x, y: curve_fit(decay, x[:7], y[:7], bounds=(0, 9)), decay, X, 5),
    "full": (lambda x, y: curve_fit(decay, x[:5], y[:5], full_output=True), decay, X, 3),
    "full, absolute": (
        lambda x, y: curve_fit(decay, x, y, None, SIGMA, True, full_output=True),
        decay,
        X,
        np.inf,
    ),
    "rescaled": (rescaled, decay, X, 10),
    "in logarithms": (in_logarithms, decay, REPEATS, 2),
    "polyfit": (lambda x, y: np.polyfit(x, y, 1, cov=True), lambda x, b, a: a + b * x, X, 10),
    "lmfit": (with_lmfit, decay, X, 10),
    "lmfit, unscaled": (lambda x, y: with_lmfit(x, y, scale_covar=False), decay, X, np.inf),
    "inflated": (lambda x, y: inflated(curve_fit(decay, x, y), 5), decay, X, 10),
    "inflated, weighted": (lambda x, y: inflated(by_hand(x, y, SIGMA), 2), line, X, 10),
    "by sums, never divided": (lambda x, y: inflated(by_sums(x, y), 10), line, X, 10),
    "by sums, cut": (lambda x, y: by_sums(x[:5], y[:5]), line, X, 3),
    "by sums, repeats": (lambda x, y: by_sums(binned(x), binned(y)), line, REPEATS, 2),
    "by hand": (by_hand, line, X, 10),
    "by hand, known": (lambda x, y: by_hand(x, y, 0.05, known=True), line, X, np.inf),
    "by hand, weighted": (lambda x, y: by_hand(x, y, SIGMA), line, X, 10),
    "by hand, weighted and cut": (lambda x, y: by_hand(x[:5], y[:5], SIGMA[:5]), line, X, 3),
    "by hand, thinned": (lambda x, y: by_hand(x[::3], y[::3]), line, X, 2),
    "by hand, repeats": (lambda x, y: by_hand(binned(x), binned(y)), line, REPEATS, 2),
    "by hand, neighbours": (lambda x, y: by_hand(binned(x, 3), binned(y, 3)), line, X, 1),
}


@pytest.mark.parametrize("case", CASES)
def test_the_interval_has_the_solvers_own_degrees_of_freedom(case):
    solver, model, x, df = CASES[case]
    run = cc.run(
        study(solver, model, x, generator=lambda x, a, b: model(x, a=a, b=b) + 1e-3 * x**2), 3
    )
    assert factors(run) == pytest.approx(stats.t.ppf(0.975, df))
    assert 0 < run.study.fitter.extra_calls <= MOST_EXTRA_CALLS
    assert ("normal intervals" if df == np.inf else f"({df} df)") in str(run)


@pytest.mark.parametrize(("known", "df"), [(True, np.inf), (False, 10)])
def test_a_known_variance_is_told_from_an_estimated_one_with_no_model(known, df):
    scenario = study(lambda x, y: by_hand(x, y, 0.05, known=known)).replace(model=None)
    assert factors(cc.run(scenario, 3)) == pytest.approx(stats.t.ppf(0.975, df))


def test_each_fit_of_a_solver_that_clips_has_its_own_count():
    def clipping(x, y):
        kept = np.abs(y - line(x, 2.0, 0.7)) < 0.09
        return curve_fit(line, x[kept], y[kept])

    scenario = study(clipping)
    run = cc.run(scenario, 12)
    counts = np.sum(np.abs(run.study.replicates.take(0, 12).data - line(X, 2.0, 0.7)) < 0.09, 1)
    assert len(set(counts)) > 1
    assert factors(run)[::2] == pytest.approx(stats.t.ppf(0.975, counts - 2))
    assert cc.replay(scenario, 3).df == counts[3] - 2


def test_probes_that_fail_are_made_up_for():
    outcomes = iter([True, False, False, True, False])  # the run's own first fit, and then probes

    def fragile(x, y):
        if not next(outcomes, True):
            raise RuntimeError("no convergence")
        return by_sums(x, y)

    fitter = Study.of(study(fragile)).fitter
    assert fitter.estimate(line(X, 2.0, 0.7) + 0.05 * np.cos(9 * X)).df == 10


def test_each_fit_of_data_with_gaps_has_its_own_count():
    def gaps(clean, rng):
        return np.where(rng.random(12) < 0.3, np.nan, rng.normal(clean, 0.05))

    scenario = study(lambda x, y: curve_fit(line, x, y, nan_policy="omit"), noise=gaps)
    present = np.isfinite(Study.of(scenario).replicates.take(0, 20).data).sum(axis=1)
    assert np.ptp(present) > 2
    assert factors(cc.run(scenario, 20))[::2] == pytest.approx(stats.t.ppf(0.975, present - 2))


@pytest.mark.parametrize("known", [True, False])
def test_each_fit_of_a_table_has_its_own_count(known):
    def survey(x, rng, a, b):
        t = np.linspace(0, 4, rng.integers(5, 9))
        return pd.DataFrame({"t": t, "y": rng.normal(line(t, a, b), 0.05), "site": "north"})

    def solver(x, table):
        return by_hand(table["t"].to_numpy(), table["y"].to_numpy(), 0.05, known=known)

    scenario = study(solver, generator=survey, noise=None).replace(model=None)
    rows = np.array([len(t) for t in Study.of(scenario).replicates.take(0, 9).data.data_sets])
    df = np.inf if known else rows - 2
    assert factors(cc.run(scenario, 9))[::2] == pytest.approx(stats.t.ppf(0.975, df))


def test_a_replay_and_a_shorter_run_agree_with_the_run():
    scenario = study(*CASES["binned"][:3])
    rows = cc.run(scenario, 70).replicates
    pd.testing.assert_frame_equal(rows[:10], cc.run(scenario, 5).replicates)
    limits = cc.replay(scenario, 69)
    assert limits.limits()["b"] == pytest.approx(tuple(rows.iloc[-1][["lower", "upper"]]))


def test_the_full_output_of_leastsq_is_refused():
    def solver(x, y):
        return leastsq(lambda p: line(x, *p) - y, [1, 1], full_output=True)

    with pytest.raises(cc.CrimecheckError, match="cov_x"):
        cc.run(study(solver), 5)


@pytest.mark.parametrize("loss", ["soft_l1", "huber", "cauchy", "arctan"])
def test_a_robust_fit_has_error_bars_the_size_of_its_spread(loss):
    naive = []

    def solver(x, y):
        fit = least_squares(lambda p: line(x, *p) - y, [2, 0.7], loss=loss, f_scale=0.15)
        naive.append(np.linalg.inv(fit.jac.T @ fit.jac)[1, 1] * 2 * fit.cost / 38)
        return fit

    noise = cc.noise.Gaussian(0.05) + cc.noise.Outliers(0.1, 3)
    row = cc.run(study(solver, x=np.linspace(0, 4, 40), noise=noise), 100).summary.loc["b"]
    assert row["no_interval"] == 0
    assert abs(row["se_ratio"] - 1) < 3 * row["se_ratio_mcse"] < 0.4
    if loss in ("soft_l1", "huber"):  # the control: the cost, taken for a variance
        assert np.sqrt(np.mean(naive)) > 2 * row["emp_se"]


def test_values_that_were_fitted_in_another_order_are_refused():
    def fit(x, y):
        return curve_fit(lambda x, b, a: a + b * x, x, y)

    for scenario in (study(fit), study(fit).replace(model=None)):
        with pytest.raises(cc.CrimecheckError, match=r"fits \(b, a\)"):
            cc.run(scenario, 5)

    def labelled(x, y):
        value, cov = fit(x, y)
        return dict(zip("ba", value, strict=True)), cov

    def turned(x, y):
        value, cov = fit(x, y)
        return value[::-1], cov[::-1, ::-1]

    for solver in (labelled, turned):
        assert cc.run(study(solver), 5).summary["bias"].abs().max() < 0.1
