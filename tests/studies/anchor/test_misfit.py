import time

import numpy as np
import pytest
from scipy import special, stats

import crimecheck as cc
from crimecheck.solvers import LeastSquares

X = np.linspace(-8, 12, 250)
NOISE = np.random.default_rng(4).standard_normal((30, X.size))


def peak(x, area, centre, width):
    return area * np.exp(-0.5 * ((x - centre) / width) ** 2) / (width * np.sqrt(2 * np.pi))


SOLVER = LeastSquares(peak, {"area": 1, "centre": 2, "width": 1})
SOUND = peak(X, 1, 2, 1)


def anchored(y, x=X, **options):
    return cc.anchor(x, y, SOLVER, **{"replicates": 30, "judge": ["area"]} | options)


@pytest.mark.parametrize(
    "line",  # each has an area of 1
    [
        special.voigt_profile(X - 2, 1, 0.8),
        stats.t.pdf(X - 2, 1.5),
        0.7 * SOUND + 0.3 * peak(X, 1, 2, 5),
    ],
)
def test_a_wrong_shape_is_neither_passed_nor_learnt_as_noise(line):
    result = anchored(line + 0.003 * NOISE[0])
    assert abs(result.truth["area"] - 1) > 0.1
    assert not result.ok
    assert result.noise.sigma == pytest.approx(0.003, rel=0.2)
    assert "do not fix" not in result.sentence


def test_the_order_of_the_points_hides_no_misfit():
    order = np.random.default_rng(0).permutation(X.size)
    y = special.voigt_profile(X - 2, 1, 0.8) + 0.003 * NOISE[0]
    assert not anchored(y[order], X[order]).ok


def test_extra_physics_that_is_beside_the_point_excuses_nothing():
    def pedestal(x, area, centre, width, level=0.01):
        return peak(x, area, centre, width) + level

    y = special.voigt_profile(X - 2, 1, 0.8) + 0.003 * NOISE[0]
    assert not anchored(y, extras={"pedestal": pedestal}).ok


def test_slow_wander_passes_only_where_it_could_not_matter():
    wander = cc.noise.AR1(1.0, 0.97)(0 * X, np.random.default_rng(1))
    assert anchored(SOUND + 0.001 * wander).ok
    assert anchored(SOUND + 0.02 * wander).status == "undecided"


def test_white_noise_passes_and_its_error_bars_are_not_doubted():
    results = [anchored(SOUND + 0.006 * noise, effects=[]) for noise in NOISE]
    assert np.mean([result.ok for result in results]) >= 0.9
    assert not any("too small" in note for result in results for note in result.caveats())


def test_a_generic_effect_is_named_and_measured_with_no_second_model():
    result = anchored(SOUND + 0.1 * np.ptp(SOUND) + 0.002 * NOISE[0])
    assert result.status == "failed"
    assert "an offset of 10%" in result.sentence
    assert result.closest.fit.values["area"] == pytest.approx(1, abs=0.01)
    assert result.shifts.at["gain", "area"] == pytest.approx(0.01, rel=1e-3)
    made = result.scenario("gain", dose=0.5).generate(result.truth)
    assert made == pytest.approx(1.5 * peak(X, **result.truth))
    assert anchored(SOUND + 0.002 * NOISE[0], effects=["slope"]).shifts.index.tolist() == ["slope"]


def test_a_wrong_shape_is_seen_in_an_image():
    squares = np.add.outer(X[::8] - 2, 0 * X[::8]) ** 2 + (X[::8] - 2) ** 2

    def spot(squares, flux, width):
        return flux * np.exp(-squares / (2 * width**2)) / (2 * np.pi * width**2)

    noise, solver = (
        NOISE.ravel()[:1024].reshape(32, 32),
        LeastSquares(spot, {"flux": 1, "width": 2}),
    )
    moffat = 1.5 / (9 * np.pi) * (1 + squares / 9) ** -2.5  # its flux is 1
    assert cc.anchor(squares, spot(squares, 1, 2) + 3e-4 * noise, solver, replicates=30).ok
    wrong = cc.anchor(squares, moffat + 3e-4 * noise, solver, replicates=30)
    assert wrong.truth["flux"] < 0.9
    assert not wrong.ok


def test_the_damping_of_an_oscillation_is_a_pattern_though_it_is_not_slow():
    def wave(x, height, rate):
        return height * np.sin(rate * x)

    solver, steady = LeastSquares(wave, {"height": 1, "rate": 7}), wave(X, 1, 7)
    options = {"replicates": 30, "effects": []}
    assert cc.anchor(X, steady + 0.03 * NOISE[0], solver, **options).ok
    damped = steady * np.exp(-(X - X[0]) / 60) + 0.03 * NOISE[0]
    assert not cc.anchor(X, damped, solver, **options).ok


def test_a_solver_that_hangs_is_stopped(monkeypatch):
    monkeypatch.setattr("crimecheck.execution.workers._FIRST_TASK_GRACE", 0.5)
    with pytest.raises(cc.CrimecheckError, match="could not fit the measured data"):
        cc.anchor(X, SOUND, lambda x, y: time.sleep(60), model=peak, timeout=0.05)


@pytest.mark.parametrize(
    ("effects", "message"), [(["ofset"], "Did you mean 'offset'"), (["smooth"], "no one shape")]
)
def test_a_bad_effect_is_named(effects, message):
    with pytest.raises(cc.CrimecheckError, match=message):
        anchored(SOUND, effects=effects)


def test_a_shape_that_the_noise_leaves_untested_does_not_pass():
    def peak(x, area, centre, width, base):
        return area * stats.norm.pdf(x, centre, width) + base

    solver = LeastSquares(peak, {"area": 4, "centre": 5, "width": 1, "base": 1})
    x, noise = np.linspace(0, 10, 80), np.random.default_rng(1).standard_normal((4, 80))
    for errors in noise:
        winged = 5 * special.voigt_profile(x - 5, 0.8, 0.4) + 1 + 0.12 * errors
        result = cc.anchor(x, winged, solver, replicates=30)
        assert result.truth["area"] < 4.5
        assert not result.ok
    assert cc.anchor(x, peak(x, 5, 5, 1, 1) + 0.02 * noise[0], solver, replicates=30).ok
