import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from crimecheck.core.display import jsonable
from crimecheck.solvers import calibrate

X = np.repeat([2.0, 10, 50, 200, 1000, 5000], 4)
NOISE = np.random.default_rng(0).standard_normal((150, X.size))


def line(x):
    return 7 + 3 * x


def deviation(x):
    return np.hypot(2, 0.15 * x)


UNEVEN = line(X) + deviation(X) * NOISE


def chance_of_covering(fit, x):
    low, high = fit.band([x])
    return np.diff(stats.norm.cdf([low[0], high[0]], line(x), deviation(x)))[0]


def test_learnt_weights_make_intervals_cover_where_unweighted_ones_do_not():
    learnt = [calibrate(X, y) for y in UNEVEN]
    for x in (2.0, 200.0, 4500.0):
        assert 0.92 < np.mean([chance_of_covering(fit, x) for fit in learnt]) < 0.98
    assert "weights were learnt" in learnt[0].sentence
    assert np.mean([chance_of_covering(calibrate(X, y, sigma=1), 4500.0) for y in UNEVEN]) < 0.7


def test_even_scatter_is_left_alone():
    fits = [calibrate(X, line(X) + 20 * noise) for noise in NOISE]
    assert not any(fit.learnt_weights for fit in fits)
    assert np.mean([bool(fit.caution) for fit in fits]) < 0.1


def test_a_fit_that_is_kept_unweighted_says_that_it_does_not_hold():
    fit = calibrate(X, UNEVEN[0], sigma=1)
    assert_allclose(fit.coefficients, np.polyfit(X, UNEVEN[0], 1)[::-1])
    assert "do not hold" in fit.caution
    assert "may not hold" in fit.predict(9000).sentence
    report = fit.coverage([4500.0], replicates=500)
    true = np.mean([chance_of_covering(calibrate(X, y, sigma=1), 4500.0) for y in UNEVEN])
    assert report.shares[1, 0] == pytest.approx(true, abs=0.08)
    assert not report.ok


def test_given_weights_are_checked_and_never_replaced():
    assert not calibrate(X, UNEVEN[0], sigma=deviation(X)).caution
    too_weak = calibrate(X, UNEVEN[0], weights=X**-0.5)
    assert "beyond the sigma or weights given" in too_weak.caution
    assert not too_weak.learnt_weights


@pytest.mark.parametrize("x", [np.geomspace(1, 100, 24), np.repeat(np.geomspace(1, 100, 6), 4)])
def test_a_wrong_form_is_not_taken_for_scatter(x):
    fits = [calibrate(x, x + 0.01 * x**2 + 0.05 * noise) for noise in NOISE[:30]]
    assert not any(fit.learnt_weights for fit in fits)


def test_one_bad_standard_is_named_and_sets_no_weights():
    x = np.repeat(np.arange(1.0, 9), 3)
    fit = calibrate(x, 2 * x + 0.05 * NOISE[0] + 2 * (np.arange(24) == 23))
    assert not fit.learnt_weights
    assert "rests on one standard, at x = 8" in fit.caution


@given(gain=st.sampled_from([1e-12, -1.0, 1e9]), unit=st.sampled_from([1e-9, -1.0, 1e6]))
def test_units_and_signs_do_not_change_the_weights(gain, unit):
    plain, scaled = calibrate(X, UNEVEN[1]), calibrate(unit * X, gain * UNEVEN[1])
    assert_allclose(scaled.scatter.factor, plain.scatter.factor, rtol=1e-5)


def test_scatter_is_followed_along_a_falling_model_and_on_both_sides_of_zero():
    x = np.repeat(np.linspace(0, 5, 8), 3)
    falling = 100 * np.exp(-x) * (1 + 0.05 * NOISE[0])
    fit = calibrate(x, falling, model=lambda x, a, k: a * np.exp(-k * x), start={"a": 90, "k": 1})
    assert fit.learnt_weights
    assert fit.scatter.factor[0] > 30 * fit.scatter.factor[-1]
    x = np.repeat([-100.0, -10, -1, 1, 10, 100], 4)
    factor = calibrate(x, x * (1 + 0.05 * NOISE[0])).scatter.factor
    assert min(factor[0], factor[-1]) > 20 * factor[10]


def test_repeats_are_pooled_at_their_own_level():
    fit, readings = calibrate(X, UNEVEN[0]), line(1000) + deviation(1000) * np.array([-1, 0, 1])
    pooled, alone = fit.predict_sample(readings, pool=True), fit.predict_sample(readings)
    assert pooled.se == pytest.approx(alone.se, rel=0.1)


def test_every_result_has_a_sentence_a_table_and_a_document():
    fit = calibrate(X, UNEVEN[0])
    results = [fit, fit.predict([50, 900]), fit.simulate(900, draws=100), fit.lookup_table(5)]
    for result in [*results, fit.coverage([10.0], replicates=20)]:
        assert result.sentence.endswith(".")
        assert len(result.to_frame())
        assert json.loads(json.dumps(jsonable(result)))


def test_intervals_are_not_said_to_hold_where_uneven_scatter_cannot_be_ruled_out():
    x = np.array([1.0, 2, 5, 10, 20, 50])
    fits = [calibrate(x, x + (0.05 + 0.02 * x) * noise[:6]) for noise in NOISE[:30]]
    quiet = [fit for fit in fits if not (fit.caution or fit.learnt_weights)]
    bands = np.array([fit.band(48.0) for fit in quiet]).reshape(-1, 2)
    assert np.diff(stats.norm.cdf(bands, 48, 0.05 + 0.02 * 48)).mean() < 0.7
    for fit in quiet:
        assert "assume that the scatter is even" in fit.assumption
        report = fit.coverage([48.0], replicates=300)
        assert not report.ok
        assert report.sentence.startswith("The intervals are not shown to hold")


def test_four_standards_confirm_nothing_and_many_do():
    few = calibrate([1, 2, 3, 4], [1.01, 1.98, 3.02, 3.99])
    assert few.assumption
    assert not few.coverage([2.5], replicates=300).ok
    x = np.repeat(np.arange(1.0, 9), 12)
    many = calibrate(x, x + 0.05 * NOISE[:4].ravel())
    assert not many.assumption
    assert many.coverage([2.0, 7.0], replicates=300).ok
