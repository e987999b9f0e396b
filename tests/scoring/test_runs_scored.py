"""Missing intervals, metrics, fields, entries and families, through whole runs."""

import functools
import json
import time

import numpy as np
import pytest
from scipy import stats

import crimecheck as cc
from crimecheck.core.display import jsonable
from crimecheck.core.metrics import Metric
from crimecheck.core.outcomes import join
from crimecheck.core.readable import duration, plus_minus, share
from crimecheck.scoring.summary import summarise
from crimecheck.scoring.tabulate import Tabulator


def direct(solver, truth=None, sigma=1.0, **fields):
    """The data are the truth itself, with noise."""
    return cc.Scenario(
        truth={"u": 2.0} if truth is None else truth,
        x=None,
        generator=lambda x, u: np.atleast_1d(u),
        noise=cc.noise.Gaussian(sigma),
        solver=solver,
        **fields,
    )


def with_error(se):
    return lambda x, y: cc.Estimate(value={"u": y[0]}, se={"u": se})


@pytest.mark.parametrize(
    "silence",
    [{}, {"se": {"u": np.nan}}, {"se": {"u": np.inf}}, {"interval": {"u": (0, np.inf)}}],
)
def test_a_solver_gains_nothing_by_keeping_silent_when_it_is_wrong(silence):
    def shy(x, y):
        uncertainty = {"se": {"u": 1.0}} if abs(y[0] - 2) < 1 else silence
        return cc.Estimate(value={"u": y[0]}, **uncertainty)

    run = cc.run(direct(shy), 400)
    row, spoke = run.summary.loc["u"], 2 * stats.norm.cdf(1) - 1
    assert abs(row["coverage"] - spoke) < 3 * row["coverage_mcse"]
    assert row["no_interval"] == pytest.approx(1 - row["coverage"])
    assert run.replicates["covered"].mean() == row["coverage"]
    assert "no interval" in run.sentence
    assert run.solver_status == "failed"


def test_no_uncertainty_is_missing_coverage_but_an_infinite_one_is_none():
    silent, useless = (cc.run(direct(s), 20) for s in (lambda x, y: y, with_error(np.inf)))
    assert np.isnan(silent.summary.at["u", "coverage"])
    assert useless.summary.at["u", "coverage"] == 0
    assert (silent.solver_status, useless.solver_status) == ("undecided", "failed")


@pytest.mark.parametrize(
    ("se", "status", "words"),
    [(1, "passed", "No sign"), (0.5, "failed", "hold the truth"), (5, "failed", "too wide")],
)
def test_the_headline_says_how_the_error_bars_compare_with_the_errors(se, status, words):
    run = cc.run(direct(with_error(se)), 400)
    row = run.summary.loc["u"]
    assert (run.solver_status, words in run.sentence) == (status, True)
    assert abs(row["se_ratio"] - se) < 3 * row["se_ratio_mcse"]
    power = stats.norm.cdf(2 - 1.96 * se) + stats.norm.cdf(-2 - 1.96 * se)
    assert row["rejection"] == pytest.approx(power, abs=0.07)
    assert str(run).index("honest") < str(run).index("solver do") < str(run).index("spread")


def test_error_bars_that_allow_for_a_bias_are_not_too_wide():
    run = cc.run(direct(lambda x, y: cc.Estimate(value={"u": y[0] + 9}, se={"u": 10})), 100)
    assert run.summary.at["u", "se_ratio"] > 8
    assert "wide" not in run.sentence


def test_a_metric_has_its_mean_its_error_and_its_direction():
    def root(estimate, truth):
        if estimate["u"] < 1:
            raise ValueError("outside its domain")
        return 1.0

    close = Metric(lambda got, true: abs(got["u"] - true["u"]) < 1, higher_is_better=True)
    metrics = {"miss": lambda got, true: abs(got["u"] - true["u"]), "close": close, "root": root}
    run = cc.run(direct(lambda x, y: y, metrics=metrics), 500)
    row = run.summary.loc["u"]
    assert abs(row["miss"] - np.sqrt(2 / np.pi)) < 3 * row["miss_mcse"]
    assert row["miss_mcse"] == pytest.approx(np.sqrt((1 - 2 / np.pi) / 500), rel=0.15)
    assert run.metrics["higher_is_better"].tolist() == [False, True, False]
    assert run.metrics.at["root", "n"] == (run.replicates["estimate"] >= 1).sum() < 500
    assert "could not be computed" in str(run)
    assert json.loads(json.dumps(jsonable(run)))["metrics"][0]["value"] == row["miss"]


@pytest.mark.parametrize(
    ("metrics", "cause"),
    [
        ({"rmse": lambda got, true: 0}, "cannot be called"),
        ({"m": 3}, "function"),
        ({"m": lambda got, true: got - true}, "two dicts"),
        ({"m": lambda got, true: got["v"]}, "KeyError"),
        ({"m": lambda got, true: [1, 2]}, "one number"),
    ],
)
def test_a_broken_metric_is_named(metrics, cause):
    with pytest.raises(cc.CrimecheckError, match=cause):
        cc.run(direct(lambda x, y: y, metrics=metrics), 5)


def test_the_metrics_of_scikit_image_serve_as_they_are():
    library = pytest.importorskip("skimage.metrics")
    image, seen = np.add.outer(np.sin(np.arange(9.0)), np.arange(9.0)), []
    metrics = {
        "psnr": library.peak_signal_noise_ratio,
        "ssim": functools.partial(library.structural_similarity, win_size=3, data_range=20),
        "nrmse": library.normalized_root_mse,
    }
    run = cc.run(direct(lambda x, y: seen.append(y.copy()) or y, {"u": image}, metrics=metrics), 4)
    mse = np.mean((np.array(seen[-4:]) - image) ** 2, axis=(1, 2))
    assert run.replicates["psnr"].to_numpy() == pytest.approx(
        10 * np.log10(np.ptp(image) ** 2 / mse)
    )
    assert run.replicates["nrmse"].to_numpy() == pytest.approx(np.sqrt(mse / np.mean(image**2)))
    assert run.replicates["ssim"].iloc[-1] == metrics["ssim"](image, seen[-1])
    assert run.metrics["higher_is_better"].tolist() == [True, True, False]


def test_each_fit_is_timed_but_the_scores_repeat():
    slow = cc.run(direct(lambda x, y: time.sleep(0.005) or y), 4)
    assert slow.outcomes.seconds.shape == (4,)
    assert slow.seconds >= 0.005
    assert slow.summary.equals(cc.run(direct(lambda x, y: y), 4).summary)


def test_reconstructions_are_kept_only_when_asked_for():
    scenario = direct(lambda x, y: y, {"u": np.arange(20.0)})
    run = cc.run(scenario, 5, keep_fields=True)
    assert run.reconstructions["u"][3] == pytest.approx(cc.replay(scenario, 3).value["u"])
    with pytest.raises(cc.CrimecheckError, match="keep_fields"):
        _ = cc.run(scenario, 5).reconstructions


def test_an_answer_is_converted_to_the_unit_of_the_truth():
    quantity = pytest.importorskip("pint").Quantity
    scenario = direct(lambda x, y: quantity(1e3 * y[0], "mV"), {"u": quantity(2.0, "V")}, 1e-6)
    assert cc.run(scenario, 3).summary.at["u", "rmse"] < 1e-5


def field_study(errors, cuts=()):
    truth = np.sin(np.linspace(0, 6, errors.shape[1]))
    tabulator = Tabulator(
        direct(lambda x, y: y, {"u": truth}), {"u": truth}, 0.95, keep_fields=True
    )
    parts = [
        tabulator.tabulate(
            rows, {"u": truth + 0 * errors[rows]}, cc.Estimates(value={"u": truth + errors[rows]})
        )
        for rows in np.split(np.arange(len(errors)), cuts)
    ]
    return truth, join(parts[::-1])


@pytest.mark.parametrize("bias", [0.0, 0.5])
@pytest.mark.parametrize("directions", [1, 400])
def test_a_fields_errors_are_the_spread_of_its_scores_over_studies(bias, directions):
    rng = np.random.default_rng(0)
    noises = rng.normal(size=(60, 48, directions)) * np.ones(400)
    rows = [summarise(field_study(bias + noise)[1]).loc["u"] for noise in noises]
    for score in ("bias", "emp_se"):
        claimed = np.sqrt(np.mean([row[f"{score}_mcse"] ** 2 for row in rows]))
        assert 0.7 < claimed / np.std([row[score] for row in rows]) < 1.6
    if directions > 1:  # the control: the bound, which takes all the noise to lie one way
        assert rows[0]["emp_se"] / np.sqrt(2 * 47) > 10 * np.std([row["emp_se"] for row in rows])


def test_a_fields_scores_and_reconstructions_do_not_depend_on_chunks():
    errors = np.random.default_rng(0).normal(size=(40, 30))
    (truth, whole), (_, pieces) = field_study(errors), field_study(errors, [1, 2, 19])
    assert summarise(pieces).to_numpy() == pytest.approx(summarise(whole).to_numpy(), nan_ok=True)
    assert pieces.kept["u"] == pytest.approx(truth + errors)


@pytest.mark.parametrize(
    ("vector", "entries"),
    [
        ([1000, 0.013, 50], 3),
        ([1000, 0.013, 50, 3, 0.2, 7, 1, 0.4], 8),
        ([5, 0, 0.01], 2),
        ([2.0, 1.3, 1.8], 0),
        (np.exp(-np.linspace(0, 5, 12)), 0),
        (stats.multivariate_normal(np.zeros(8)), 0),
    ],
)
def test_only_a_short_vector_of_unlike_parameters_is_scored_entry_by_entry(vector, entries):
    assert len(cc.run(direct(lambda x, y: y, {"u": vector}), 2).summary) == 1 + entries


def test_an_entry_has_its_own_error_and_interval():
    def solver(x, y):
        value = y * [1, 10, 1]
        return cc.Estimate(value={"u": value}, interval={"u": (value - 0.01, value + 0.01)})

    summary = cc.run(direct(solver, {"u": [1000, 0.013, 50]}, sigma=1e-6), 5).summary
    assert summary.at["u", "rmse"] < 0.001
    assert summary.at["u[1]", "rel_bias"] == pytest.approx(9, rel=1e-3)
    assert summary["coverage"].tolist() == pytest.approx([2 / 3, 1, 0, 1])


def test_the_worst_member_of_a_family_is_named():
    def saturating(x, y):
        return np.nan if y[0] < 0 else min(y[0], 5.0)

    run = cc.run(direct(saturating, [{"u": u} for u in (1.0, 8.0, -3.0, 4.0)], sigma=1e-6), 12)
    assert run.members["estimate"].tolist() == pytest.approx([1, 5, np.nan, 4], 1e-4, nan_ok=True)
    assert run.worst.loc["u", ["member", "truth", "error", "n"]].tolist() == [1, 8, 3, 3]
    assert "member 1: 8 came back as 5" in str(run)
    assert "the first is 2" in str(run)


def test_numbers_are_written_as_people_read_them():
    assert plus_minus(7.686e-4, 3.7e-6) == "0.000769 ± 0.000004"
    assert plus_minus(-3.21e-9, 9.6e-12, signed=True) == "-3.21e-09 ± 1e-11"
    assert plus_minus(1.0, 0.0, percent=True) == "100%"
    assert [share(value) for value in (0.0004, 0.5, 0.9999)] == ["0.04%", "50%", "99.9%"]
    assert [duration(value) for value in (1.34e-4, 0.02, 312)] == ["130 µs", "20 ms", "310 s"]


def test_a_metric_that_rewards_accuracy_is_found_to_be_better_when_higher():
    metrics = {
        "psnr": lambda got, true: -10 * np.log10(np.mean((got["u"] - true["u"]) ** 2)),
        "correlation": lambda got, true: np.corrcoef(got["u"], true["u"])[0, 1],
        "close": lambda got, true: np.allclose(got["u"], true["u"], atol=0.1),
        "worst": lambda got, true: np.abs(got["u"] - true["u"]).max(),
        "signed": lambda got, true: np.mean(got["u"] - true["u"]),
        "declared": Metric(lambda got, true: -np.std(got["u"] - true["u"]), higher_is_better=False),
    }
    scenario = cc.Scenario(
        truth={"u": np.linspace(1, 2, 20)},
        x=None,
        generator=lambda x, u: u,
        noise=cc.noise.Gaussian(0.01),
        solver=lambda x, y: y,
        metrics=metrics,
    )
    assert cc.run(scenario, 3).metrics["higher_is_better"].tolist() == [True] * 3 + [False] * 3
