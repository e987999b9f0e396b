import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from crimecheck.core.limits import default_min_coverage
from crimecheck.studies.assertions.bounds import FALSE_ALARM, MISS, ShareTest, t_boundary


def exact_chances(test, share, length):
    """Of ever being cleared, and of ever being convicted: summed over every path, not sampled."""
    chances = []
    for event in ("cleared", "convicted"):
        paths, total = {0: (test, 1.0)}, 0.0
        for _ in range(length):
            following = {}
            for misses, (before, chance) in paths.items():
                for outcome, likely in ((1, share), (0, 1 - share)):
                    after = copy.copy(before)
                    after._against_good = list(before._against_good)
                    after.add(outcome)
                    if getattr(after, event):
                        total += chance * likely
                    elif chance * likely > 1e-9:
                        earlier = following.get(misses + 1 - outcome, (None, 0.0))[1]
                        following[misses + 1 - outcome] = after, earlier + chance * likely
            paths = following
        chances.append(total)
    return chances


@pytest.mark.parametrize(("good", "bad"), [(0.95, 0.85), (0.995, 0.95)])
def test_a_share_test_keeps_its_two_risks_exactly(good, bad):
    test = ShareTest(good, bad, FALSE_ALARM, MISS)
    cleared, convicted = exact_chances(test, good, 400)
    assert cleared > 0.99
    assert 0 < convicted <= FALSE_ALARM
    cleared, convicted = exact_chances(test, bad, 400)
    assert MISS / 2 < cleared <= MISS
    assert convicted > 0.98


def test_a_useless_control_variate_cannot_clear_a_bad_share():
    rng, cleared = np.random.default_rng(0), 0
    for _ in range(150):
        test = ShareTest(0.95, 0.85, FALSE_ALARM, 0.05)
        for outcome, control in (rng.random((100, 2)) < [0.85, 0.95]).tolist():
            test.add(float(outcome), control - 0.95)
        cleared += test.cleared
    assert cleared <= stats.binom.ppf(0.999, 150, 0.05)


def test_the_t_boundary_survives_repeated_looks_and_students_quantile_does_not():
    values, counts = np.random.default_rng(0).normal(size=(2000, 300)), np.arange(1, 301)
    mean = values.cumsum(axis=1) / counts
    variance = ((values**2).cumsum(axis=1) - counts * mean**2)[:, 1:] / (counts[1:] - 1)
    t = np.abs(mean[:, 1:]) / np.sqrt(variance / counts[1:])
    assert 0.015 < np.any(t > [t_boundary(n, 0.05) for n in counts[1:]], axis=1).mean() < 0.05
    assert np.any(t > stats.t.ppf(0.975, counts[1:] - 1), axis=1).mean() > 0.3


@given(st.floats(0.05, 0.9999))
def test_the_coverage_to_catch_lies_at_most_ten_points_below_the_level(level):
    assert max(level - 0.1 - 1e-9, 0) < default_min_coverage(level) < level
    assert default_min_coverage(0.95) == 0.85
