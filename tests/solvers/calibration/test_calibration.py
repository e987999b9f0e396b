import math
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

from crimecheck.core.errors import CrimecheckError, FitError
from crimecheck.core.tables.read import read_table
from crimecheck.solvers import InversePrediction, calibrate

X = np.linspace(1, 9, 17)
NOISE = np.random.default_rng(1).standard_normal(17)
RISING = 2 + X + 0.2 * X**2 + 0.3 * NOISE
HILL = 10 - (X - 4) ** 2 + 0.1 * NOISE


def parabola(x, a, b, c):
    return a + b * x + c * x**2


def limits(found):
    return np.array([found.estimate, found.lower, found.upper])


def fieller(x, y, reading):
    """The ends of a line's interval are the roots of a quadratic; its sign tells their sense."""
    (b, a), cov = np.polyfit(x, y, 1, cov=True)
    s2 = np.sum((y - a - b * x) ** 2) / (len(x) - 2)
    t2 = stats.t.ppf(0.975, len(x) - 2) ** 2
    gap = reading - a
    square = [
        b * b - t2 * cov[0, 0],
        -2 * (b * gap + t2 * cov[0, 1]),
        gap**2 - t2 * (s2 + cov[1, 1]),
    ]
    return np.sort(np.roots(square)), square[0]


@given(slope=st.floats(0.3, 50), sign=st.sampled_from([-1, 1]), reading=st.floats(-100, 100))
def test_a_lines_interval_is_fiellers(slope, sign, reading):
    y = sign * slope * X + 0.5 * NOISE
    found = calibrate(X, y).predict(reading)
    assert_allclose(limits(found)[1:, 0], fieller(X, y, reading)[0], rtol=1e-7, atol=1e-8)


def test_a_slope_that_may_be_zero_gives_two_rays_or_the_whole_line():
    y = NOISE - np.polyval(np.polyfit(X, NOISE, 1), X) + 0.05 * X
    found = calibrate(X, y).predict([8, 0.3])
    (left, right), curvature = fieller(X, y, 8)
    assert curvature < 0
    assert_allclose(found.pieces(0), [(-np.inf, left), (right, np.inf)])
    assert found.pieces(1) == [(-np.inf, np.inf)]
    assert found.flags["split"].tolist() == [True, False]
    assert found.counts["unbounded"] == 2


def test_a_curve_that_turns_gives_every_root_and_no_guess():
    fit, line = calibrate(X, HILL, 2), np.polynomial.Polynomial.fit(X, HILL, 2)
    (top,) = line.deriv().roots()
    assert_allclose(fit.stretches(), [(1, top), (top, 9)], atol=1e-6)
    found = fit.predict([6, line(top) - 1e-6, -5, 12])
    assert_allclose(found.roots(0), (line - 6).roots())
    assert_allclose(found.roots(1), (line - found.reading[1]).roots())
    assert found.to_frame()["flags"].tolist() == [
        "ambiguous split",
        "ambiguous",
        "",
        "outside no-root",
    ]
    assert np.isnan(found.estimate).tolist() == [True, True, False, True]
    assert fit.predict(6, within=(top, 9)).estimate == pytest.approx((line - 6).roots()[1])


def test_readings_beyond_the_standards_are_flagged_and_those_on_them_are_not():
    found = calibrate(X, 3 * X).predict([3, 27, 0, 30])
    assert_allclose(found.estimate, [1, 9, 0, 10], atol=1e-12)
    assert found.flags["outside"].tolist() == [False, False, True, True]


@pytest.mark.parametrize(
    ("unit", "origin", "gain"), [(1e-12, 0, 1e12), (1e12, 0, -1e-12), (1e9, 193e12, 1)]
)
@pytest.mark.parametrize("sigma_x", [None, 0.1])
def test_units_do_not_matter(unit, origin, gain, sigma_x):
    if sigma_x:
        pytest.importorskip("odrpack")
    plain = calibrate(X, RISING, 3, sigma=0.3, sigma_x=sigma_x).predict(12)
    errors = {"sigma": 0.3 * abs(gain), "sigma_x": sigma_x and sigma_x * unit}
    scaled = calibrate(origin + unit * X, gain * RISING, 3, **errors).predict(12 * gain)
    assert_allclose((limits(scaled) - origin) / unit, limits(plain), rtol=1e-7)


@pytest.mark.parametrize("interval", ["inversion", "wald", "monte-carlo"])
def test_a_users_model_agrees_with_the_same_polynomial(interval):
    mine = calibrate(X, RISING, model=parabola, start={"c": 1, "a": 1, "b": 1})
    assert_allclose(mine.coefficients, np.polyfit(X, RISING, 2)[::-1], rtol=1e-7)
    expected = calibrate(X, RISING, 2).predict([5, 20], interval=interval)
    tolerance = 0.02 if interval == "monte-carlo" else 1e-6
    assert_allclose(
        limits(mine.predict([5, 20], interval=interval)), limits(expected), 0, tolerance
    )


def test_a_model_that_raises_outside_its_domain_is_followed_to_the_edge():
    def logarithm(x, a, b):
        return np.array([a + b * math.log(each) for each in x])

    found = calibrate(X, np.log(X) + 0.01 * NOISE, model=logarithm, start={"a": 1, "b": 2})
    expected = calibrate(np.log(X), np.log(X) + 0.01 * NOISE).predict([1, -6])
    assert_allclose(limits(found.predict([1, -6])), np.exp(limits(expected)), rtol=1e-5)


def test_weights_match_numpys_and_set_the_noise_of_a_reading():
    sigma = 0.05 * X
    y = 2 * X + sigma * NOISE
    fit = calibrate(X, y, sigma=sigma, absolute_sigma=True)
    line, cov = np.polyfit(X, y, 1, w=1 / sigma, cov="unscaled")
    assert_allclose(fit.cov, cov[::-1, ::-1])
    at = np.array([8.0, 1.0])
    assert fit.predict(line @ at).se == pytest.approx(np.sqrt(0.4**2 + at @ cov @ at) / line[0])


def test_pooling_repeats_gives_graybills_interval():
    readings, (b, a) = np.array([9.0, 9.9, 10.8]), np.polyfit(X, RISING, 1)
    s2 = (np.sum((RISING - a - b * X) ** 2) + 2 * readings.var(ddof=1)) / 17
    x0 = (readings.mean() - a) / b
    se = np.sqrt(s2 * (1 / 3 + 1 / 17 + (x0 - 5) ** 2 / np.sum((X - 5) ** 2))) / b
    found = calibrate(X, RISING).predict_sample(readings, pool=True, interval="wald")
    assert found.upper == pytest.approx(x0 + stats.t.ppf(0.975, 17) * se)


def test_deming_is_the_principal_axis_and_agrees_with_the_general_method():
    x, y = X + 0.4 * NOISE[::-1], 2 * X + 0.8 * NOISE
    axis = np.linalg.svd(np.column_stack([x - x.mean(), (y - y.mean()) / 2]))[2][0]
    deming = calibrate(x, y, sigma=0.8, sigma_x=0.4)
    assert deming.coefficients[1] == pytest.approx(2 * axis[1] / axis[0])
    pytest.importorskip("odrpack")
    general = calibrate(x, y, sigma=0.8, sigma_x=0.4 + 1e-12 * X)
    assert_allclose(general.coefficients, deming.coefficients, rtol=1e-8)
    assert_allclose(general.cov, deming.cov, rtol=1e-7)


def test_orthogonal_regression_minimises_over_the_curve_and_the_standards():
    pytest.importorskip("odrpack")

    def misses(p):
        return np.concatenate([(parabola(X + p[3:], *p[:3]) - RISING) / 0.3, p[3:] / 0.2])

    best = optimize.least_squares(misses, np.r_[2, 1, 0.2, 0 * X], ftol=1e-14, xtol=1e-14)
    for curve in ({"degree": 2}, {"model": parabola, "start": dict.fromkeys("abc", 1.0)}):
        fit = calibrate(X, RISING, sigma=0.3, sigma_x=0.2, absolute_sigma=True, **curve)
        assert_allclose(fit.coefficients, best.x[:3], rtol=1e-5)
        assert_allclose(fit.cov, np.linalg.inv(best.jac.T @ best.jac)[:3, :3], rtol=1e-4)


def test_without_odrpack_demings_line_works_and_the_rest_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "odrpack", None)
    assert calibrate(X, 2 * X, sigma=0.3, sigma_x=0.2).coefficients[1] == pytest.approx(2)
    with pytest.raises(CrimecheckError, match="pip install odrpack"):
        calibrate(X, RISING, 2, sigma=0.3, sigma_x=0.2)


def test_monte_carlo_draws_have_students_distribution_and_keep_their_failures():
    fit = calibrate(X[:6], 100 * X[:6] + NOISE[:6])
    found = fit.predict(200)
    standard = (fit.simulate(200).draws - found.estimate) / found.se
    assert stats.kstest(standard, stats.t(4).cdf).pvalue > 0.01
    assert stats.kstest(standard, stats.norm.cdf).pvalue < 1e-6
    options = {"reading_sigma": 1.0, "calibration_error": False, "within": (1, 4)}
    near_top = calibrate(X, 10 - (X - 4) ** 2, 2).simulate(9, **options)
    assert near_top.failed / 20_000 == pytest.approx(stats.norm.sf(1), abs=0.01)
    assert near_top.interval[1] == np.inf


def test_many_readings_get_the_answers_that_each_gets_alone():
    fit, readings = calibrate(X, HILL, 2), np.linspace(-20, 11, 40_000)
    together = limits(fit.predict(readings))
    assert_allclose(together[:, ::3999], limits(fit.predict(readings[::3999])), rtol=1e-12)


def test_a_lookup_table_states_its_error_and_is_refused_over_a_turn(tmp_path):
    table = calibrate(X, -(X**2), 2).lookup_table(9)
    assert table.error == pytest.approx(1 / 12, rel=1e-3)  # h² / (4 (a + b)), in the first cell
    assert_allclose(table([-4, -2.5, -100]), [2, 1.5, np.nan])
    table.to_csv(tmp_path / "table.csv")
    assert_allclose(read_table(tmp_path / "table.csv")["y"], -(np.arange(1, 10) ** 2))
    with pytest.raises(CrimecheckError, match="not monotonic"):
        calibrate(X, HILL, 2).lookup_table()


def test_coverage_under_a_rival_matches_a_plain_simulation():
    y = X + 0.012 * (X - 5) ** 2 + 0.1 * NOISE
    report = calibrate(X, y).coverage([9.0], mean_response=True)
    assert report.shares[0, 0] == pytest.approx(0.95, abs=0.015)
    assert not report.holds
    truth = np.polynomial.Polynomial.fit(X, y, 2)
    sd = np.sqrt(np.sum((y - truth(X)) ** 2) / 14)
    ys = truth(X) + sd * np.random.default_rng(5).standard_normal((4000, 17))
    (b, a), squares = np.linalg.lstsq(np.column_stack([X, X**0]), ys.T)[:2]
    se = np.sqrt(squares / 15 * (1 / 17 + 16 / np.sum((X - 5) ** 2)))
    expected = np.mean(np.abs(truth(9) - a - 9 * b) < stats.t.ppf(0.975, 15) * se)
    assert report.rivals[1].name == "a polynomial of degree 2"
    assert report.shares[1, 0] == pytest.approx(expected, abs=0.045)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: calibrate(X[:3], X[:3], 2), "Too few points.*at least 4"),
        (lambda: calibrate([1, 1, 2, 2], [1, 2, 3, 4], 2), "3 different values"),
        (lambda: calibrate(X, X[1:]), "pair up"),
        (lambda: calibrate(X, np.where(X == 2, np.nan, X)), "number 3 is nan"),
        (lambda: calibrate(X, 0 * X), "says nothing"),
        (lambda: calibrate(X, X, sigma_x=1), "need sigma"),
        (lambda: calibrate(X, X, sigma=X - 1), "above 0"),
        (lambda: calibrate(X, X, 13), "limit"),
        (lambda: calibrate(X, X, model=lambda x, a: a * x / x.max(), start={"a": 1}), "alone"),
        (lambda: calibrate(X, X).predict(1, level=95), "level"),
        (lambda: calibrate(X, X).predict(1, intervall="wald"), "Did you mean 'interval'"),
        (lambda: calibrate(X, X).predict([]), "no readings"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(CrimecheckError, match=message):
        call()


@pytest.mark.parametrize(
    "curve", [{"degree": 2}, {"model": parabola, "start": dict.fromkeys("abc", 1.0)}]
)
def test_the_solver_answers_a_batch_as_calibrate_answers_each_row(curve):
    rng = np.random.default_rng(2)
    ys = {"calibration": RISING + rng.normal(size=(6, 17)), "reading": rng.normal(12, 1, (6, 2))}
    ys["calibration"][1, 0], ys["reading"][2] = np.nan, 100
    batch = InversePrediction(repeats=2, **curve).at_level(0.8).fit_many(X, ys)
    assert batch.failures.keys() == {1, 2}
    with pytest.raises(FitError, match="outside the calibrated range"):
        batch[2]
    for row in (0, 3, 4, 5):
        alone = calibrate(X, ys["calibration"][row], 2).predict_sample(
            ys["reading"][row], level=0.8
        )
        found = [batch[row].value["x0"], *batch[row].interval["x0"]]
        assert_allclose(found, limits(alone)[:, 0], rtol=1e-5)


def test_reversed_regression_is_x_on_y():
    found = InversePrediction(2, method="reversed")(X, {"calibration": RISING, "reading": 12.0})
    assert found.value["x0"] == pytest.approx(np.polyval(np.polyfit(RISING, X, 2), 12))


def test_the_solvers_interval_is_endless_only_if_it_may_extrapolate():
    data = {
        "calibration": NOISE - np.polyval(np.polyfit(X, NOISE, 1), X) + 0.05 * X,
        "reading": 0.3,
    }
    assert tuple(InversePrediction()(X, data).interval["x0"]) == (1, 9)
    assert tuple(InversePrediction(extrapolate=True)(X, data).interval["x0"]) == (-np.inf, np.inf)
