"""Published and certified values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.tables.read import read_table
from crimecheck.solvers import calibrate


@pytest.fixture
def columns(shared):
    return lambda name: read_table(shared / "data/calibration" / f"{name}.csv").to_numpy().T


def close(actual, printed):
    """Equal to every printed digit."""
    for value, text in zip(np.ravel(actual), printed.split(), strict=True):
        assert value == pytest.approx(float(text), abs=0.51 * 10.0 ** -len(text.split(".")[1]))


def answer(found):
    return found.estimate, found.lower, found.upper


def test_the_worked_example(columns):
    fit = calibrate(*columns("transducer_19_points"), 4)
    close(fit.coefficients, "3.542014846 -1.162435262 0.967152311 -0.023932688 0.004745871")
    close(fit.residual_sd, "1.038828")
    close(answer(fit.predict(11)), "3.49870583 3.003633 3.904987")
    close(answer(fit.predict(11, interval="wald")), "3.49870583 3.054291 3.943121")
    close(fit.stretches((0, 12)), "0.0 0.6126 0.6126 12.0")
    with pytest.raises(CrimecheckError, match=r"not monotonic.*0\.612"):
        fit.lookup_table(within=(0, 12))


@pytest.mark.parametrize(
    ("fitted", "sigma", "expected"),
    [
        (False, 1, "3.494042 3.117173 3.836941"),
        (False, 2, "3.475482 2.670776 4.139047"),
        (True, 2, "3.471955 2.660489 4.128182"),
    ],
)
def test_inverting_a_noisy_reading_gives_the_exact_distribution(columns, fitted, sigma, expected):
    x, y = columns("transducer_19_points")
    true = np.polynomial.Polynomial([0.681125, 1.2, 0.3, 0.05, 0.002])
    fit = calibrate(x, y if fitted else true(x), 4)
    options = {"reading_sigma": sigma, "calibration_error": False, "within": (1, 11)}
    # The reference leaves out the few readings that fall below the curve at x = 1.
    lost = norm.cdf(fit(1), 11, sigma)
    tails = norm.ppf(lost + (1 - lost) * np.array([0.025, 0.975]), 11, sigma)
    close(fit.predict(tails).estimate, expected.split(maxsplit=1)[1])
    expected = np.array(expected.split(), dtype=float)
    drawn = fit.simulate(11, draws=400_000, **options)
    assert drawn.mean == pytest.approx(expected[0], abs=0.002)
    assert_allclose(drawn.interval, expected[1:], atol=0.008)
    assert drawn.skew < 0
    assert_allclose(fit.lookup_table(2000, within=(1, 11))(tails), expected[1:], atol=3e-6)


@pytest.mark.parametrize(
    ("name", "reading", "options", "expected"),
    [
        ("investr_arsenic", 3, {"level": 0.9}, "2.931449 2.603537 3.258658"),
        ("investr_arsenic", 3, {"level": 0.9, "interval": "wald"}, "2.931449 2.603990 3.258908"),
        ("investr_crystal", 8, {"mean_response": True}, "15.888195 14.658959 17.159632"),
        ("graybill_thermometer", 104, {}, "103.994916 103.404051 104.589459"),
        (
            "graybill_chamber",
            400,
            {"mean_response": True, "level": 0.99},
            "66.520043 65.070894 68.025832",
        ),
    ],
)
def test_straight_lines(columns, name, reading, options, expected):
    close(answer(calibrate(*columns(name)).predict(reading, **options)), expected)


def test_nasturtium(columns):
    def logistic(x, a, b, c):
        return a / (1 + np.exp(b) * x**c)

    fit = calibrate(
        *columns("investr_nasturtium"), model=logistic, start={"a": 900, "b": 0, "c": 1}
    )
    readings = [309, 296, 419]
    close(answer(fit.predict_sample(readings, df=41)), "2.26385 1.77224 2.96936")
    close(answer(fit.predict_sample(readings, df=41, interval="wald")), "2.26385 1.68888 2.83882")


def test_eurachem_cadmium(columns):
    found = calibrate(*columns("eurachem_a5_cadmium")).predict_sample([0.0712, 0.0716])
    close([found.estimate, found.se], "0.260166 0.017845")


def test_the_gum_thermometer(columns):
    reading, correction = columns("gum_h3_thermometer")
    fit = calibrate(reading - 20, correction)
    close([*fit.coefficients, *fit.se], "-0.171204 0.0021827 0.0028776 0.00066794")
    close([fit(10), fit.standard_error(10)], "-0.149377 0.0041386")


def test_pearson_york(columns):
    pytest.importorskip("odrpack")
    x, weight_x, y, weight_y = columns("pearson_york")
    fit = calibrate(x, y, weights=weight_y, sigma_x=weight_x**-0.5)
    close([*fit.coefficients, fit.residual_sd**2], "5.47991022 -0.480533407 1.4833")


def test_arsenate(columns):
    pytest.importorskip("odrpack")
    x, sigma_x, y, sigma = columns("deming_arsenate")
    close(calibrate(x, y, sigma=sigma, sigma_x=sigma_x).coefficients, "0.106448 0.97299")


@pytest.mark.parametrize(
    ("name", "certified"),
    [
        ("Norris", [-0.262323073774029, 1.00211681802045, 0.884796396144373]),
        (
            "Pontius",
            [6.73565789473684e-4, 7.32059160401003e-7, -3.16081871345029e-15, 2.05177424076185e-4],
        ),
    ],
)
def test_nist_to_eleven_digits(columns, name, certified):
    fit = calibrate(*columns(name), len(certified) - 2)
    assert_allclose([*fit.coefficients, fit.residual_sd], certified, rtol=1e-11)
