"""Families of truths, and truths that are drawn."""

import numpy as np
import pytest
from scipy import stats

import crimecheck as cc
from crimecheck.execution.study import Study


def pair(truth, noise=None):
    return cc.Scenario(
        truth=truth, x=None, model=lambda x, a, b: np.r_[a, b], noise=noise, solver=lambda x, y: y
    )


def truths_of(scenario, count):
    return Study.of(scenario).replicates.targets(0, count)


MEMBERS = [{"a": float(a), "b": -1.0} for a in (3, 1, 2)]


def test_a_list_is_taken_in_turn():
    run = cc.run(pair(MEMBERS, cc.noise.Gaussian(0.01)), 7)
    rows = run.replicates.query("parameter == 'a'")
    assert rows.truth.tolist() == [3, 1, 2, 3, 1, 2, 3]
    assert rows.estimate.tolist() == pytest.approx(rows.truth.tolist(), abs=0.05)


def test_with_no_noise_no_data_set_is_counted_twice():
    assert cc.run(pair(MEMBERS)).summary.n.tolist() == [3, 3]
    with pytest.raises(cc.CrimecheckError, match="at most 3"):
        cc.run(pair(MEMBERS), 4)


HELD = np.random.default_rng(0)


@pytest.mark.parametrize("source", [lambda rng: rng, lambda rng: np.random, lambda rng: HELD])
def test_a_function_draws_correlated_truths_that_repeat(source):
    def correlated(rng):
        first, second = source(rng).normal(size=2)
        return {"a": first, "b": 0.8 * first + 0.6 * second}

    drawn = truths_of(pair(correlated), 500)
    assert np.corrcoef(drawn["a"], drawn["b"])[0, 1] == pytest.approx(0.8, abs=0.05)
    assert truths_of(pair(correlated), 5)["a"].tolist() == drawn["a"][:5].tolist()


def test_a_truth_and_its_data_share_no_draw_of_the_global_generator():
    scenario = pair(lambda rng: {"a": np.random.randn(), "b": 0.0})
    scenario = scenario.replace(generator=lambda x, a, b: np.random.randn(2))
    batch = Study.of(scenario).replicates.take(0, 300)
    assert abs(np.corrcoef(batch.target["a"], batch.data.T)[0, 1:]).max() < 0.2


def test_a_pytorch_distribution_is_drawn_from_the_replicates_stream():
    torch = pytest.importorskip("torch")
    scenario = pair({"a": torch.distributions.Gamma(3.0, 1.0), "b": torch.tensor(2.0)})
    drawn = truths_of(scenario, 200)["a"]
    assert stats.kstest(drawn, stats.gamma(3).cdf).pvalue > 1e-3
    assert truths_of(scenario, 3)["a"].tolist() == drawn[:3].tolist()


@pytest.mark.parametrize(
    ("truth", "cause"),
    [
        ([], "dict"),
        ([MEMBERS[0], {"a": 1.0}], "same names"),
        ([MEMBERS[0], {"a": np.nan, "b": 1.0}], r"truth\[1\]\['a'\]"),
        (lambda: MEMBERS[0], r"\(rng\)"),
        (lambda rng: 1.0, "dict"),
    ],
)
def test_a_bad_family_is_refused(truth, cause):
    with pytest.raises(cc.CrimecheckError, match=cause):
        pair(truth)
