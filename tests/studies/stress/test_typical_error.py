import math

import pytest

from crimecheck.studies.stress.script import ScriptStress


def with_errors(own, fresh):
    return ScriptStress("fit.py", None, {}, own, fresh, None, False, None, None, [])


def test_one_wild_run_is_named_and_is_not_called_typical():
    result = with_errors(0.05, [0.05] * 18 + [9.0, math.nan])
    assert result.typical_error == pytest.approx(0.05)
    assert not result.lucky
    assert "leaves out 1 that went wild, by up to 900%" in result.about_seed()


def test_errors_that_are_all_large_are_typical():
    result = with_errors(0.05, [2.0] * 20)
    assert result.lucky
    assert "typically off by 200% (20 runs). Its seed" in result.about_seed()
