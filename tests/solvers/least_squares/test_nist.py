"""NIST's certified nonlinear regressions, from both of their starting points."""

import re

import numpy as np
import pytest

import crimecheck as cc
from crimecheck.solvers import LeastSquares


def exponentials(x, b):
    return b[0] * np.exp(-b[1] * x) + b[2] * np.exp(-b[3] * x) + b[4] * np.exp(-b[5] * x)


def peaks(x, b):
    bumps = (b[at] * np.exp(-(((x - b[at + 1]) / b[at + 2]) ** 2)) for at in (2, 5))
    return b[0] * np.exp(-b[1] * x) + sum(bumps)


def rational(x, b):
    cut = len(b) // 2 + 1
    return np.polyval(b[:cut][::-1], x) / (1 + x * np.polyval(b[cut:][::-1], x))


def cycles(x, b):
    waves = [(12, b[1], b[2]), b[3:6], b[6:9]]
    turn = 2 * np.pi * x
    return b[0] + sum(
        c * np.cos(turn / period) + s * np.sin(turn / period) for period, c, s in waves
    )


MODELS = {
    "Bennett5": lambda x, b: b[0] * (b[1] + x) ** (-1 / b[2]),
    "BoxBOD Misra1a": lambda x, b: b[0] * (1 - np.exp(-b[1] * x)),
    "Chwirut1 Chwirut2": lambda x, b: np.exp(-b[0] * x) / (b[1] + b[2] * x),
    "DanWood": lambda x, b: b[0] * x ** b[1],
    "ENSO": cycles,
    "Eckerle4": lambda x, b: b[0] / b[1] * np.exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    "Gauss1 Gauss2 Gauss3": peaks,
    "Hahn1 Kirby2 Thurber": rational,
    "Lanczos1 Lanczos2 Lanczos3": exponentials,
    "MGH09": lambda x, b: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "MGH10": lambda x, b: b[0] * np.exp(b[1] / (x + b[2])),
    "MGH17": lambda x, b: b[0] + b[1] * np.exp(-x * b[3]) + b[2] * np.exp(-x * b[4]),
    "Misra1b": lambda x, b: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Misra1c": lambda x, b: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
    "Misra1d": lambda x, b: b[0] * b[1] * x / (1 + b[1] * x),
    "Nelson": lambda x, b: b[0] - b[1] * x[0] * np.exp(-b[2] * x[1]),
    "Rat42": lambda x, b: b[0] / (1 + np.exp(b[1] - b[2] * x)),
    "Rat43": lambda x, b: b[0] / (1 + np.exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman1": lambda x, b: b[0] - b[1] * x - np.arctan(b[2] / (x - b[3])) / np.pi,
}
PROBLEMS = {name: model for names, model in MODELS.items() for name in names.split()}


def read(shared, name):
    """x, y, and the columns: start 1, start 2, certified value, its standard deviation."""
    path = shared / "data" / "nist" / f"{name}.dat"
    rows = re.findall(r"^\s*b\d+ *=(.*)$", path.read_text(), re.MULTILINE)
    y, *x = np.loadtxt(path, skiprows=60, unpack=True)
    return np.squeeze(x), np.log(y) if name == "Nelson" else y, np.loadtxt(rows, unpack=True)


@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("name", PROBLEMS)
def test_the_certified_values_are_reached(shared, name, start):
    x, y, columns = read(shared, name)
    estimate = LeastSquares(PROBLEMS[name], {"b": columns[start]})(x, y)
    assert estimate.value["b"] == pytest.approx(columns[2], rel=1e-5, abs=0)
    # Lanczos1's residuals are rounding errors, and so are the last digits of its standard errors.
    assert estimate.se["b"] == pytest.approx(
        columns[3], rel=1e-2 if name == "Lanczos1" else 1e-4, abs=0
    )


@pytest.mark.parametrize("name", sorted(PROBLEMS.keys() - {"Lanczos1"}))
def test_a_batch_ends_within_a_hundredth_of_a_certified_standard_error(shared, name):
    x, y, columns = read(shared, name)
    for start in columns[:2]:
        fits = LeastSquares(PROBLEMS[name], {"b": start}).fit_many(x, y[None])
        assert np.abs((fits.value["b"][0] - columns[2]) / columns[3]).max() < 0.01
        assert fits.se["b"][0] == pytest.approx(columns[3], rel=0.02)


@pytest.mark.parametrize("name", ["MGH10", "MGH17", "Bennett5"])
def test_a_fit_that_is_cut_short_is_a_failure_and_not_a_wrong_answer(shared, name):
    x, y, columns = read(shared, name)
    with pytest.raises(cc.FitError):
        LeastSquares(PROBLEMS[name], {"b": columns[0]}, max_iterations=3)(x, y)
