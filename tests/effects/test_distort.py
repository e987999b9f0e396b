"""Each effect against its closed form."""

import numpy as np
import pytest
import scipy
from hypothesis import given
from hypothesis import strategies as st

import crimecheck as cc

T = np.linspace(0, 4, 41)
U = T / 2 - 1
TRUTH = {"amplitude": 2.0, "rate": 1.3}


def decay(t, amplitude, rate):
    return amplitude * np.exp(-rate * t)


F = decay(T, **TRUTH)
A = F[0] - F[-1]
FORMULAS = {
    "offset": lambda d: F + d * A,
    "slope": lambda d: F + d * A * U,
    "gain": lambda d: F * (1 + d),
    "drift": lambda d: F * (1 + d * U),
    "shift": lambda d: F * np.exp(-1.3 * 4 * d),
    "stretch": lambda d: decay(T, 2.0, 1.3 * (1 + d)),
    "blur": lambda d: F * np.exp((1.3 * 4 * d) ** 2 / 2),
    "saturation": lambda d: F / (1 + d * F / 2),
    "ripple": lambda d: F * (1 + d * np.sin(3 * np.pi * U)),
    "wander": lambda d: decay(T, 2.0 * (1 + d * U), 1.3 * (1 + d * U)),
}


@given(st.sampled_from(list(FORMULAS)), st.floats(-0.1, 0.1))
def test_an_effect_follows_its_formula(effect, dose):
    dose = abs(dose) if effect == "blur" else dose
    distorted = cc.distort(decay, **{effect: dose})(T, **TRUTH)
    assert distorted == pytest.approx(FORMULAS[effect](dose), rel=1e-6, abs=1e-9)


def test_an_ode_that_starts_at_the_first_time_is_still_shifted():
    def integrated(t, amplitude, rate):
        return scipy.integrate.odeint(lambda y, _: -rate * y, amplitude, t, rtol=1e-10)[:, 0]

    shifted = cc.distort(integrated, shift=0.005)(T, **TRUTH)
    assert shifted == pytest.approx(FORMULAS["shift"](0.005), rel=1e-4)


def test_a_shift_out_of_the_models_domain_is_interpolated():
    x = np.linspace(0, 1, 101)
    shifted = cc.distort(lambda x, a: a * np.sqrt(x), shift=-0.004)(x, a=1.0)
    assert shifted[20:] == pytest.approx(np.sqrt(x[20:] - 0.004), rel=1e-5)


def test_a_frequency_sweep_is_shifted_by_a_factor():
    def impedance(frequency, tau):
        return 1 / (1 + 1j * frequency * tau)

    frequency = np.logspace(-2, 2, 41)
    shifted = cc.distort(impedance, shift=0.01)(frequency, tau=1.0)
    assert shifted == pytest.approx(impedance(frequency, 10**0.04))


def test_an_image_is_blurred_along_both_axes():
    def spot(x, width):
        rows, columns = np.mgrid[-30:31, -30:31]
        return np.exp(-(rows**2 + columns**2) / (2 * width**2)) / width**2

    blurred = cc.distort(spot, blur=3 / 60)(None, width=4.0)
    assert blurred == pytest.approx(spot(None, 5.0), abs=5e-5)


def test_each_output_is_offset_by_its_own_range():
    both = cc.distort(lambda t, a: {"big": 100 * a * t, "small": a * t}, offset=0.1)(T, a=1.0)
    assert (both["big"][0], both["small"][0]) == pytest.approx((40, 0.4))


def test_a_smooth_error_has_its_size_and_is_new_in_each_replicate():
    generator = cc.distort(decay, smooth=0.1)
    first, second = (generator(T, rng=np.random.default_rng(seed), **TRUTH) - F for seed in (0, 1))
    assert np.sqrt(np.mean(first**2)) == pytest.approx(0.1 * A)
    assert not np.allclose(first, second)


@pytest.mark.parametrize(
    ("doses", "correlation", "kurtosis"),
    [
        ({}, 0, 0),
        ({"correlation": -0.6}, -0.6, 0),
        ({"tails": 2.0}, 0, 2),
        ({"outliers": 0.1}, 0, 3 * (0.9 + 0.1 * 1e4) / (0.9 + 0.1 * 100) ** 2 - 3),
        ({"uneven": 0.9}, 0, 3 * (1 + 2 * 0.81 + 0.81**2 / 5) / (1 + 0.81 / 3) ** 2 - 3),
    ],
)
def test_distorted_noise_keeps_its_variance(doses, correlation, kurtosis):
    clean = np.linspace(0, 1, 400_000)
    noise = cc.distort_noise(cc.noise.Gaussian(2.0), **doses)
    errors = (noise(clean, np.random.default_rng(0)) - clean) / 2
    assert errors.var() == pytest.approx(1, abs=0.03)
    assert np.mean(errors[1:] * errors[:-1]) == pytest.approx(correlation, abs=0.02)
    assert scipy.stats.kurtosis(errors) == pytest.approx(kurtosis, rel=0.1, abs=0.05)


@pytest.mark.parametrize("effect", ["offset", "gain", "shift", "blur", "wander"])
def test_a_distorted_copy_of_the_model_is_partial(effect):
    scenario = cc.Scenario(
        truth=TRUTH,
        x=T,
        generator=cc.distort(decay, **{effect: 0.05}),
        noise=cc.noise.Gaussian(0.01),
        solver=lambda t, y: scipy.optimize.curve_fit(decay, t, y),
        model=decay,
    )
    assert cc.audit(scenario).verdict == "partial"


@pytest.mark.parametrize(
    ("doses", "message"),
    [
        ({"ofset": 0.1}, "Did you mean 'offset'"),
        ({"blur": -0.1}, "0 or more"),
        ({"gain": "1%"}, "finite number"),
        ({"tails": 1.0}, "cc.distort_noise"),
    ],
)
def test_a_bad_dose_is_refused_at_once(doses, message):
    with pytest.raises(cc.CrimecheckError, match=message):
        cc.distort(decay, **doses)
