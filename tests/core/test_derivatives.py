import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crimecheck.core.derivatives import jacobian


@given(st.integers(-12, 12), st.sampled_from([0.0, 0.3, 193e6]))
def test_steps_suit_a_line_in_any_units_and_at_any_distance_from_zero(power, widths_from_zero):
    width = 10.0**power
    centre = widths_from_zero * width
    x = centre + width * np.linspace(-3, 3, 21)
    u = (x - centre) / width
    exact = np.stack([2 * u, 2 * u**2], axis=1) / (1 + u[:, None] ** 2) ** 2
    found = jacobian(lambda p: 1 / (1 + ((x - p[0]) / p[1]) ** 2), np.array([centre, width]))
    assert found * width == pytest.approx(exact, abs=1e-6)


def test_a_function_in_single_precision_gets_longer_steps():
    t = np.linspace(0, 4, 30)
    found = jacobian(lambda p: (p[0] * np.exp(-p[1] * t)).astype("f4"), np.array([2.0, 1.3]))
    exact = np.stack([np.exp(-1.3 * t), -2 * t * np.exp(-1.3 * t)], axis=1)
    assert found == pytest.approx(exact, abs=5e-4)


def test_a_function_may_reuse_its_buffer():
    buffer = np.empty(2)
    found = jacobian(lambda p: np.multiply(p, p, out=buffer), np.array([1.0, 3.0]))
    assert found == pytest.approx(np.diag([2.0, 6.0]))


def test_a_parameter_at_the_edge_of_its_domain_is_differenced_one_way():
    def only_positive(p):
        if p[0] < 0:
            raise ValueError
        return np.exp(3 * p)

    assert jacobian(only_positive, np.zeros(1)) == pytest.approx(3, rel=1e-6)
