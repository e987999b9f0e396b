import json

import numpy as np
import pytest
from scipy.optimize import curve_fit

import crimecheck as cc
from crimecheck.core.display import jsonable
from crimecheck.solvers import LeastSquares

T = np.linspace(0, 4, 300)


def one_pool(t, amplitude, rate):
    return amplitude * np.exp(-rate * t)


def two_pools(t, amplitude, rate, slow=0.03):
    """A second pool decays slowly."""
    return amplitude * ((1 - slow) * np.exp(-rate * t) + slow * np.exp(-0.3 * t))


def fast_clock(t, amplitude, rate, error=0.02):
    return amplitude * np.exp(-rate * (1 + error) * t)


SOLVER = LeastSquares(one_pool, {"amplitude": 1, "rate": 1})
EXTRAS = {"a slow pool": two_pools, "a fast clock": fast_clock}


def anchored(slow=0.0, noise=None, solver=SOLVER, **options):
    y = (noise or cc.noise.Gaussian(0.01))(two_pools(T, 2, 1.3, slow), np.random.default_rng(0))
    return cc.anchor(T, y, solver, **{"replicates": 50} | options)


@pytest.fixture(scope="module")
def clean():
    return anchored(extras=EXTRAS)


def test_the_truth_is_the_fit_and_the_design_is_the_measured_one(clean):
    assert list(clean.truth.values()) == pytest.approx(curve_fit(one_pool, T, clean.y)[0])
    assert np.array_equal(clean.scenario().x, T)
    assert clean.noise.sigma == pytest.approx(0.01, rel=0.1)


def test_data_from_the_model_raise_no_alarm(clean):
    assert clean.status == "passed"
    assert clean.residuals_alike
    assert not any(effect.seen for effect in clean.effects)


def test_with_no_extra_physics_the_solver_marks_its_own_work(clean):
    assert clean.audit.verdict == "crime"
    assert "marking its own work" in repr(clean)
    assert cc.audit(clean.scenario("a slow pool", slow=0.1)).verdict == "independent"


def test_shifts_are_the_solvers_errors_under_each_kind_of_physics(clean):
    rate = curve_fit(one_pool, T, two_pools(T, **clean.truth))[0][1]
    expected = [rate / clean.truth["rate"] - 1, 0.02]
    assert clean.shifts["rate"].tolist() == pytest.approx(expected, rel=1e-4)
    assert [effect.traceless for effect in clean.effects] == [False, True]
    assert "would move rate by +2.0%" in " ".join(clean.caveats())


def test_physics_that_is_in_the_data_is_named_and_measured():
    result = anchored(0.2, extras=EXTRAS)
    assert result.status == "failed"
    assert result.sentence.startswith("rate cannot be trusted")
    assert "A second pool decays slowly" in result.sentence
    document = json.loads(json.dumps(jsonable(result)))
    assert document["effects"][0]["fit"]["doses"]["slow"] == pytest.approx(0.2, rel=0.03)


def test_physics_too_small_to_matter_is_a_caveat():
    result = anchored(0.02, extras=EXTRAS)
    assert result.status == "passed"
    assert "fit better with a slow pool" in result.caveats()[0]
    assert anchored(0.02, extras=EXTRAS, tolerance=0.01).status == "failed"


def test_a_gross_misfit_is_caught_with_no_explanation_on_offer():
    bump = 0.8 * np.exp(-(((T - 1) / 0.2) ** 2))
    result = anchored(noise=lambda y, rng: y + bump + 0.01 * rng.standard_normal(y.shape))
    assert result.status != "passed"
    assert not result.residuals_alike


def test_correlated_noise_is_learnt_and_exposes_the_solvers_error_bars():
    result = anchored(noise=cc.noise.AR1(0.01, 0.8), replicates=400)
    assert (result.noise.sigma, result.noise.rho) == pytest.approx((0.01, 0.8), rel=0.2)
    assert result.status == "passed"
    inflation = result.summary["spread"] / result.summary["stated_se"]
    assert inflation["rate"] == pytest.approx(np.sqrt(1.8 / 0.2), rel=0.3)
    assert "too small" in result.caveats()[0]


def test_noise_that_grows_with_the_signal_is_no_misfit():
    result = anchored(noise=cc.noise.LevelDependent(0.05))
    assert (result.status, result.noise.power) == ("passed", 1.0)
    assert result.noise.relative == pytest.approx(0.05, rel=0.2)


def test_spikes_make_synthetic_residuals_unlike():
    result = anchored(noise=cc.noise.Gaussian(0.01) + cc.noise.Outliers(0.02, 0.2))
    assert not result.likeness.at["largest residual, in rms", "alike"]


def test_data_too_noisy_to_tell_are_undecided():
    assert anchored(noise=cc.noise.Gaussian(1.0)).status == "undecided"


def test_a_users_curve_fit_a_window_and_a_derived_quantity():
    result = anchored(
        solver=lambda t, y: curve_fit(one_pool, t, y),
        model=one_pool,
        window=(3, 0.5),
        derived={"half_life": lambda rate: np.log(2) / rate},
    )
    assert 0.5 <= result.x.min() < result.x.max() <= 3
    assert result.judged == ["half_life"]
    assert result.summary.at["half_life", "value"] == pytest.approx(np.log(2) / 1.3, rel=0.02)


def test_each_output_gets_its_own_noise():
    def model(t, gain, offset):
        return {"field": gain / (1 + 1j * t), "trace": 1e-6 * gain * t + offset}

    noises, rng = {"field": 0.02, "trace": 3e-8}, np.random.default_rng(0)
    y = {name: cc.noise.Gaussian(noises[name])(each, rng) for name, each in model(T, 2, 0).items()}
    solver = LeastSquares(model, {"gain": 1, "offset": 0}, sigma=noises)
    result = cc.anchor(T, y, solver, replicates=50)
    assert {name: each.sigma for name, each in result.noise.items()} == pytest.approx(
        noises, rel=0.1
    )
    assert result.status == "passed"  # though the offset, being zero, has no relative precision


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": lambda t, y: [1, 1]}, "Add model="),
        ({"solver": lambda t, y: 1 / 0, "model": one_pool}, "could not fit.*ZeroDivisionError"),
        ({"window": (10, 20)}, "x runs from 0 to 4"),
        ({"window": (0, 0.03)}, "Widen the window"),
        ({"judge": ["rat"]}, "Did you mean 'rate'"),
        ({"extras": [two_pools]}, "must be a dict"),
        ({"extras": {"short": lambda t, amplitude, rate: t[:3]}}, "'short' gave"),
        ({"noise": cc.noise.Gaussian(0.0)}, "no noise to learn"),
        ({"noise": lambda y, rng: y * np.nan}, "NaN"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(cc.CrimecheckError, match=message):
        anchored(**options)
