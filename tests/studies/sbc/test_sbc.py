import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from typer.testing import CliRunner

import crimecheck as cc
from crimecheck.cli.app import app
from crimecheck.studies.sbc.uniformity import POINTS, counts_below, simultaneous_band, uniformity_p


def level(x, mean):
    return mean + x


def conjugate(shift=0.0, width=1.0, count=60):
    """A standard normal prior and four unit-variance points: the posterior is N(Σy/5, 1/5)."""

    def solver(x, y, rng):
        draws = y.sum() / 5 + (shift + width * rng.standard_normal(count)) / np.sqrt(5)
        return cc.Estimate(draws={"mean": draws})

    return cc.Scenario(
        truth={"mean": stats.norm()},
        x=np.zeros(4),
        generator=level,
        noise=cc.noise.Gaussian(1.0),
        solver=solver,
        model=level,
    )


@pytest.mark.parametrize("count", [3, 60, 400])
def test_an_exact_posterior_is_calibrated(count):
    result = cc.sbc(conjugate(count=count), 200)
    assert result.ok
    assert result.ranks["rank"].between(0, min(count, 99)).all()
    assert list(result.summary.index) == ["mean", "(misfit)"]


@pytest.mark.parametrize(
    ("fault", "words"),
    [({"width": 0.5}, "too narrow"), ({"width": 2}, "too wide"), ({"shift": 0.6}, "too high")],
)
def test_a_wrong_posterior_fails_and_is_diagnosed(fault, words):
    result = cc.sbc(conjugate(**fault), 200)
    assert result.verdict == "miscalibrated"
    assert words in result.summary.loc["mean", "diagnosis"]


def test_a_solver_that_returns_its_prior_is_caught_by_the_misfit():
    def lazy(x, y, rng):
        return cc.Estimate(draws={"mean": rng.standard_normal(50)})

    result = cc.sbc(conjugate().replace(solver=lazy, model=level), 200)
    assert result.summary["ok"].to_dict() == {"mean": True, "(misfit)": False}
    assert "ignores the data" in repr(cc.sbc(conjugate().replace(solver=lazy), 60))


def test_few_fits_or_many_failures_are_no_pass():
    assert cc.sbc(conjugate(), 20).verdict == "undecided"
    honest = conjugate().solver

    def fragile(x, y, rng):
        if y[0] > 1:
            raise ValueError("too high")
        return honest(x, y, rng)

    result = cc.sbc(conjugate().replace(solver=fragile), 100)
    assert result.verdict == "undecided"
    assert len(result.failures) + len(result.ranks) == 100


def test_a_batched_solver_of_a_field_is_ranked_point_by_point():
    class Shrink:
        def __call__(self, x, y):
            return self.fit_many(x, y[None])[0]

        def fit_many(self, x, ys):
            scores = stats.norm.ppf((np.arange(99) + 1) / 100)[:, None]
            draws = ys[:, None] / 2 + scores * np.sqrt(0.5)  # right marginals, wrong correlations
            return cc.Estimates(value={"f": ys / 2}, draws={"f": draws})

    scenario = cc.Scenario(
        truth={"f": stats.norm(np.zeros(12))},
        x=None,
        generator=lambda x, f: f,
        noise=cc.noise.Gaussian(1.0),
        solver=Shrink(),
    )
    found = cc.sbc(scenario, 300, seed=1).summary["ok"].to_dict()
    assert found == {"f[2]": True, "f[6]": True, "f[10]": True, "mean(f)": False}


def test_workers_give_the_same_ranks():
    assert cc.sbc(conjugate(), 20, n_jobs=2).ranks.equals(cc.sbc(conjugate(), 20).ranks)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"truth": {"mean": 0.0}}, "truths drawn from"),
        ({"solver": lambda x, y: {"mean": y.mean()}}, "no draws of mean"),
        ({"solver": lambda x, y: 1 / 0}, "Every fit failed"),
        ({"estimand": lambda mean: {"mean": 1.0}}, "same in every replicate"),
    ],
)
def test_what_cannot_be_calibrated_is_refused(change, message):
    with pytest.raises(cc.CrimecheckError, match=message):
        cc.sbc(conjugate().replace(**change), 30)


def test_the_band_is_left_as_often_as_it_says():
    band = simultaneous_band(80, 0.1)
    below = (np.random.default_rng(0).random((4000, 80, 1)) < POINTS).sum(axis=1)
    left = np.mean(((below < band.lower) | (below > band.upper)).any(axis=1))
    assert 0.085 < band.chance_outside() <= 0.1
    assert left == pytest.approx(band.chance_outside(), abs=0.015)


BAND = simultaneous_band(40, 0.05)


@given(st.integers(0, 10**6), st.floats(0.5, 2))
def test_the_p_value_is_small_exactly_when_the_curve_leaves_the_band(seed, power):
    values = np.random.default_rng(seed).random(40) ** power
    below = counts_below(values)
    assert (uniformity_p(values) <= 0.05) == ((below < BAND.lower) | (below > BAND.upper)).any()


def test_the_command_uses_a_built_in_solvers_own_prior_and_writes_a_page(tmp_path):
    page = tmp_path / "sbc.html"
    done = CliRunner().invoke(app, ["sbc", "machine/none", "-n", "60", "--json", "--report", page])
    assert done.exit_code == 0
    assert json.loads(done.stdout)["verdict"] == "calibrated"
    assert "data:image/png" in page.read_text()
    assert CliRunner().invoke(app, ["sbc", "machine/none", "-n", "10"]).exit_code == 3
