import numpy as np
import pytest

from crimecheck.core.linear import ROUNDING_CUT, span_of


def test_least_squares_does_not_depend_on_the_columns_units():
    rng = np.random.default_rng(0)
    matrix, data = rng.standard_normal((12, 3)), rng.standard_normal(12)
    units = np.array([1e-12, 1.0, 1e12])
    span = span_of(matrix * units)
    assert span.solve(data) * units == pytest.approx(np.linalg.lstsq(matrix, data)[0])
    gram = span.inverse_gram * np.outer(units, units)
    assert gram == pytest.approx(np.linalg.inv(matrix.T @ matrix))
    assert span.leverage == pytest.approx(np.diag(matrix @ np.linalg.pinv(matrix)))


def test_the_cut_decides_the_rank():
    x = np.linspace(1, 2, 9)
    nearly_parallel = np.c_[x, x + 1e-10 * x**2]
    assert not span_of(nearly_parallel).full_rank
    assert span_of(nearly_parallel, ROUNDING_CUT).full_rank
