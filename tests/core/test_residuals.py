import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from crimecheck.core import residuals

ROWS = np.random.default_rng(0).standard_normal((2000, 60))
SIGNAL = np.linspace(1, 5, 60)


@given(st.floats(1e-30, 1e30))
def test_statistics_agree_with_their_textbook_forms_at_any_scale(scale):
    row = ROWS[0] - ROWS[0].mean()
    lagged = np.correlate(row, row, "full")[59:]
    pairs = np.arange(59), np.arange(1, 60)
    assert residuals.lag_correlation(scale * row, 3) == pytest.approx(lagged[3] / lagged[0])
    assert residuals.pair_correlation(scale * row, pairs) == pytest.approx(lagged[1] / lagged[0])
    assert residuals.skewness(scale * row) == pytest.approx(stats.skew(row))
    assert residuals.largest_in_rms(scale * row) == pytest.approx(abs(stats.zscore(row)).max())
    growth = stats.pearsonr(abs(row), SIGNAL).statistic
    assert residuals.growth_with(scale * row, SIGNAL) == pytest.approx(growth)


@pytest.mark.parametrize("test", [residuals.autocorrelation_p, residuals.runs_p])
def test_white_noise_alarms_at_the_stated_rate_and_a_slow_wave_far_more(test):
    centred = ROWS - ROWS.mean(axis=1, keepdims=True)
    assert np.mean(test(centred) < 0.05) == pytest.approx(0.05, abs=0.02)
    assert np.mean(test(centred + 2 * np.sin(2 * SIGNAL)) < 0.05) > 0.9
