import xml.etree.ElementTree as ET

import pytest

CONFTEST = """
import numpy as np, pytest

@pytest.fixture(scope="session")
def problem():
    matrix, truth = np.tril(np.ones((9, 9))), np.sin(np.arange(9.0))
    return matrix, truth, matrix @ truth
"""
SUITE = """
import unittest
import numpy as np, pytest

def test_crime(problem):
    matrix, truth, data = problem
    assert np.linalg.solve(matrix, data) == pytest.approx(truth)

@pytest.mark.allow_crime("a unit test")
def test_waived(problem):
    np.testing.assert_allclose(np.linalg.solve(problem[0], problem[2]), problem[1], atol=1e-9)

class TestHonest(unittest.TestCase):
    def setUp(self):
        self.t = np.linspace(0, 1, 30)
        self.y = np.sin(0.5 * self.t) + np.random.default_rng(0).normal(0, 1e-4, 30)

    def test_honest(self):
        self.assertAlmostEqual(np.polyfit(self.t, self.y, 1)[0], 0.5, places=1)

def test_plain():
    assert "a".upper() == "A"

def test_failing():
    assert 2.0 * 2.0 == 5.0

@pytest.mark.skip
def test_skipped(): ...
"""


@pytest.fixture
def suite(pytester):
    pytester.makeconftest(CONFTEST)
    pytester.makepyfile(SUITE)
    return pytester


def test_every_test_keeps_its_outcome_and_gets_a_verdict(suite):
    result = suite.runpytest_subprocess("--crimecheck", "--junitxml=out.xml")
    result.assert_outcomes(passed=4, failed=1, skipped=1)
    result.stdout.fnmatch_lines(["E*assert (2.0 * 2.0) == 5.0"])
    verdicts = {
        case.get("name"): each.get("value")
        for case in ET.parse(suite.path / "out.xml").iter("testcase")
        for each in case.iter("property")
        if each.get("name") == "crimecheck.verdict"
    }
    assert verdicts == {
        "test_crime": "crime",
        "test_waived": "crime",
        "test_honest": "independent",
        "test_plain": "no-validation",
        "test_failing": "no-validation",
    }


def test_strict_fails_the_crimes_that_are_not_waived(suite):
    result = suite.runpytest_subprocess("--crimecheck-strict", "-rf")
    result.assert_outcomes(passed=3, failed=2, skipped=1)
    result.stdout.fnmatch_lines(["FAILED*test_crime*"])


@pytest.mark.parametrize("threads", [0, 1])
def test_examining_a_test_changes_neither_its_files_nor_the_next_test(pytester, threads):
    pytester.makepyfile(f"""
        import os, threading, numpy as np
        from scipy.optimize import curve_fit
        for _ in range({threads}):
            threading.Thread(target=threading.Event().wait, daemon=True).start()
        calls, counts = [], []

        def model(t, rate):
            calls.append(rate)
            with open("log.txt", "a") as log:
                log.write("x")
            return np.exp(-rate * t)

        def test_fit():
            t = np.linspace(0, 4, 30)
            assert abs(curve_fit(model, t, model(t, 1.3))[0][0] - 1.3) < 1e-6
            counts.append(len(calls))

        def test_next():
            assert [os.path.getsize("log.txt")] == [len(calls)] == counts
    """)
    pytester.runpytest_subprocess("--crimecheck").assert_outcomes(passed=2)
