import numpy as np
import pytest
from scipy import stats

from crimecheck.scoring.scores import clopper_pearson, covers, score_parameter, wilson


def scores(estimate, truth=0.0, se=np.nan):
    truth, se = np.broadcast_to(truth, estimate.shape), np.broadcast_to(se, estimate.shape)
    lower, upper = estimate - 1.96 * se, estimate + 1.96 * se
    columns = {"truth": truth, "estimate": estimate, "se": se, "lower": lower, "upper": upper}
    columns |= {"covered": covers(lower, upper, truth), "width": upper - lower}
    return score_parameter(columns, estimate.size)


@pytest.mark.parametrize(
    "score", ["bias", "emp_se", "rmse", "model_se", "coverage", "width", "se_ratio", "rejection"]
)
def test_each_mcse_is_the_spread_of_its_score_over_studies(score):
    rng = np.random.default_rng(1)
    studies = [scores(rng.laplace(size=500), se=rng.uniform(0.5, 1.5, 500)) for _ in range(300)]
    spread = np.std([each[score] for each in studies])
    assert np.mean([each[f"{score}_mcse"] for each in studies]) == pytest.approx(spread, rel=0.12)
    if score == "emp_se":  # the control: normal theory is far off for these tails
        assert np.sqrt(2 / (2 * 499)) < 0.75 * spread


def test_a_truth_that_varies_does_not_inflate_the_error():
    rng = np.random.default_rng(0)
    truth = rng.normal(10, 5, 400)
    assert scores(truth + rng.normal(size=400), truth)["bias_mcse"] == pytest.approx(0.05, rel=0.1)


def test_a_missing_standard_error_keeps_its_estimate_and_is_a_miss():
    row = scores(np.array([1.0, 2.0, 6.0]), se=np.array([1.0, 1.0, np.nan]))
    assert (row["n"], row["bias"], row["coverage"]) == (3, 3.0, 1 / 3)
    assert row["no_interval"] == 1 / 3
    assert np.isnan(scores(np.ones(3))["coverage"])


def test_skew_and_wilson_agree_with_scipy():
    values = np.random.default_rng(0).exponential(size=100)
    assert scores(values)["skew"] == pytest.approx(stats.skew(values))
    assert wilson(20, 20) == pytest.approx(stats.binomtest(20, 20).proportion_ci(method="wilson"))


@pytest.mark.parametrize("hits", [0, 25, 30])
def test_the_exact_interval_of_a_share_is_scipys(hits):
    exact = stats.binomtest(hits, 30).proportion_ci(0.995)
    assert clopper_pearson(hits, 30, 0.995) == pytest.approx(tuple(exact))
