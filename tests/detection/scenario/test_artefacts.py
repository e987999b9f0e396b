"""Noise in other guises, approximations of the model, and a truth's support: none earns a pass.

The same generator with physics that the model lacks must pass, so `unknown` for all is no answer.
"""

import numpy as np
import pytest
from numpy.polynomial import Chebyshev
from scipy.interpolate import RBFInterpolator
from scipy.optimize import curve_fit, least_squares

import crimecheck as cc

T = np.linspace(0, 6, 48)
NOISE = np.random.default_rng(3).normal(0, 0.02, (2, T.size))
TICKS = np.random.default_rng(3).integers(-3, 4, T.size).tolist()
HELD = np.random.default_rng(4)
TRAINING = np.random.default_rng(5).uniform([1.5, 1.2], [3.0, 2.2], (40, 2))


def ringing(t, height, rate):
    return 3 + height * np.exp(-t / 3) * np.cos(rate * t)


def stretched(t, height, rate):
    return 3 + height * np.exp(-(np.abs(t / 3) ** 1.2)) * np.cos(rate * t)


def fit(t, y):
    return curve_fit(ringing, t, y, p0=[2.0, 1.6])


def audit(generator, **fields):
    truth, noise = {"height": 2.3, "rate": 1.7}, cc.noise.Gaussian(0.01)
    defaults = {"truth": truth, "x": T, "noise": noise, "solver": fit, "model": ringing}
    return cc.audit(cc.Scenario(generator=generator, **defaults | fields))


def modulus(signal, rng):
    return np.hypot(signal + rng.normal(0, 0.5, T.size), rng.normal(0, 0.5, T.size))


def radial_emulator(curve):
    emulator = RBFInterpolator(TRAINING, [curve(T, *point) for point in TRAINING])
    return lambda t, height, rate: emulator([[height, rate]])[0]


def polynomial_emulator(curve):
    def terms(height, rate):
        return np.outer([1, height], rate ** np.arange(5)).ravel()

    runs = [curve(T, *point) for point in TRAINING]
    weights = np.linalg.lstsq([terms(*point) for point in TRAINING], runs)[0]
    return lambda t, height, rate: terms(height, rate) @ weights


ARTEFACTS = {
    "a noisy modulus": lambda f: lambda t, rng, **truth: modulus(f(t, **truth), rng),
    "the same from a held generator": lambda f: lambda t, **truth: modulus(f(t, **truth), HELD),
    "noise from 0 to 1": lambda f: lambda t, rng, **truth: f(t, **truth) + rng.random(48) / 20,
    "stored jitter": lambda f: lambda t, **truth: f(t + NOISE[0], **truth),
    "stored whole numbers": lambda f: lambda t, **truth: f(t + np.multiply(TICKS, 0.01), **truth),
    "stored spikes": lambda f: lambda t, **truth: f(t, **truth) + NOISE[0] * (NOISE[1] > 0.01),
    "a hash": lambda f: lambda t, **truth: f(t, **truth) + np.sin(12345.678 * t) * 43758.5 % 0.02,
    "a polynomial": lambda f: lambda t, **truth: Chebyshev.fit(t, f(t, **truth), 8)(t),
    "a radial emulator": radial_emulator,
    "a polynomial emulator": polynomial_emulator,
}


@pytest.mark.parametrize("artefact", ARTEFACTS)
def test_an_artefact_of_a_curve_is_no_physics_and_hides_none(artefact):
    assert not audit(ARTEFACTS[artefact](ringing)).ok
    assert audit(ARTEFACTS[artefact](stretched)).ok


@pytest.mark.parametrize(("curve", "passes"), [(ringing, False), (stretched, True)])
def test_noise_that_is_handed_over_in_the_design(curve, passes):
    found = audit(
        lambda x, height, rate: curve(x[:, 0], height, rate) + x[:, 1],
        x=np.c_[T, NOISE[0]],
        model=lambda x, height, rate: ringing(x[:, 0], height, rate),
        solver=lambda x, y: fit(x[:, 0], y),
    )
    assert found.ok == passes


def test_the_experiments_leave_the_users_arrays_and_generators_as_they_were():
    noise, held = NOISE.copy(), HELD
    audit(ARTEFACTS["stored jitter"](ringing))
    audit(ARTEFACTS["the same from a held generator"](ringing))
    assert np.array_equal(NOISE, noise)
    assert HELD is held


def test_a_generator_that_cannot_end_without_its_noise_does_not_hang_the_audit():
    def generator(t, rng, height, rate):
        while abs(gain := rng.normal(0, 1e-3)) < 1e-4:
            pass
        return (1 + gain) * stretched(t, height, rate) + rng.normal(0, 0.02, t.size)

    assert audit(generator).ok


@pytest.mark.parametrize(("curve", "passes"), [(ringing, False), (stretched, True)])
def test_a_truth_that_is_rounded_on_its_way_in(curve, passes):
    found = audit(
        lambda t, height, rate: curve(t, round(height, 1), round(rate, 1)),
        truth={"height": 2.3156, "rate": 1.7034},
    )
    assert found.ok == passes


def test_the_truth_leaks_through_a_typed_penalty_or_the_choice_of_a_fit():
    truth = {"height": 2.3, "rate": 1.7}

    def towards_the_truth(t, y):
        return least_squares(lambda p: np.r_[ringing(t, *p) - y, p[0] - 2.3, p[1] - 1.7], [2, 2]).x

    def towards_a_guess(t, y):
        return least_squares(lambda p: np.r_[ringing(t, *p) - y, p[0] - 2.5, p[1] - 1.5], [2, 2]).x

    def best_of_five(t, y):
        fits = [fit(t[skip:], y[skip:])[0] for skip in range(5)]
        return min(fits, key=lambda values: abs(values[0] - truth["height"]))

    assert audit(stretched, solver=towards_the_truth).leaked
    assert audit(stretched, solver=best_of_five, truth=truth).leaked
    assert not audit(stretched, solver=towards_a_guess).leaked


CELLS = np.arange(40.0)
GAPS = CELLS[:, None] - CELLS
GAUSSIAN, LORENTZIAN = np.exp(-((GAPS / 2.5) ** 2)), 1 / (1 + (GAPS / 1.8) ** 2)
SPIKES = np.zeros(40)
SPIKES[[7, 15, 16, 29]] = 1.3, 0.7, 2.1, 1.1


def tikhonov(x, y):
    return np.linalg.solve(GAUSSIAN.T @ GAUSSIAN + 1e-3 * np.eye(40), GAUSSIAN.T @ y)


def audit_blur(matrix, solver=tikhonov):
    fields = {"truth": {"u": SPIKES}, "x": CELLS, "model": lambda x, u: GAUSSIAN @ u}
    return audit(lambda x, u: matrix @ u, solver=solver, **fields)


def low_rank(matrix):
    modes = np.linalg.svd(matrix)[0][:, :22]
    return modes @ modes.T @ matrix


@pytest.mark.parametrize(
    "spoilt",
    [
        lambda matrix: np.where(matrix > 0.02, matrix, 0),
        lambda matrix: matrix + np.random.default_rng(1).normal(0, 0.01, matrix.shape),
        low_rank,
    ],
    ids=["cut short", "noisy", "low rank"],
)
def test_an_artefact_of_a_matrix_is_no_physics_and_hides_none(spoilt):
    assert not audit_blur(spoilt(GAUSSIAN)).ok
    assert audit_blur(spoilt(LORENTZIAN)).ok


@pytest.mark.parametrize(
    ("cells", "leaks"),
    [(SPIKES > 0, True), (np.flatnonzero(SPIKES), True), ((CELLS > 4) & (CELLS < 33), False)],
    ids=["mask", "indices", "window"],
)
def test_the_support_of_a_sparse_truth_is_a_leak(cells, leaks):
    def on_cells(x, y):
        field = np.zeros(40)
        field[cells] = np.linalg.lstsq(GAUSSIAN[:, cells], y)[0]
        return field

    assert audit_blur(LORENTZIAN, on_cells).leaked == leaks
