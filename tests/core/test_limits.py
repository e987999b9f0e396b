import numpy as np
import pytest

import crimecheck as cc
from crimecheck.core.limits import (
    Limit,
    coverage_of_attempts,
    covered_by_attempt,
    default_min_coverage,
    parse_limits,
)
from crimecheck.core.outcomes import Failure, Outcomes


def test_a_number_is_for_every_parameter_and_a_dict_for_those_it_names():
    given = {"min_coverage": 0.9, "max_bias": {"b": 2}, "max_rmse": None, "max_failures": 0}
    assert parse_limits(given | {"min_psnr": -3}, ["a", "b"], metrics=["psnr"]) == [
        Limit("min_coverage", "coverage", "a", 0.9),
        Limit("min_coverage", "coverage", "b", 0.9),
        Limit("max_bias", "bias", "b", 2),
        Limit("max_failures", "failed", "", 0),
        Limit("min_psnr", "metric", "psnr", -3),
    ]


@pytest.mark.parametrize(
    ("given", "level", "message"),
    [
        ({"min_sim": 0.9}, None, "Did you mean 'min_ssim'"),
        ({"min_ssim": {"a": 1}}, None, "finite number"),
        ({"max_failures": {"a": 0.1}}, None, "a share"),
        ({"max_rmse": True}, None, "a number"),
        ({"max_rmse": {}}, None, "empty dict"),
        ({"min_coverage": 0.85}, 0.8, "below 0.8"),
        ({"max_bias": 0}, 0.95, "above 0"),
    ],
)
def test_a_bad_limit_is_refused(given, level, message):
    with pytest.raises(cc.CrimecheckError, match=message):
        parse_limits(given, ["a"], metrics=["ssim"], level=level)


def test_the_default_coverage_follows_the_level():
    assert [default_min_coverage(level) for level in (0.95, 0.8, 0.68)] == [0.85, 0.7, 0.58]
    assert 0.9 < default_min_coverage(0.99) < 0.99


def test_failed_fits_and_missing_or_infinite_intervals_do_not_cover():
    columns = {"estimate": [1, 1, 1, 1], "covered": [1, np.nan, 1, 1], "width": [1, 1, np.inf, 1]}
    columns = {name: np.array(values, float)[:, None] for name, values in columns.items()}
    outcomes = Outcomes(("a",), np.array([0, 2, 3, 4]), columns, [Failure(1, "crash", "")])
    assert covered_by_attempt(outcomes, "a").tolist() == [1, 0, 0, 0, 1]


def test_coverage_of_attempts_has_the_binomial_error():
    row = {"coverage": 0.9, "coverage_mcse": (0.09 / 80) ** 0.5, "failed": 0.2, "failed_mcse": 0.04}
    assert coverage_of_attempts(row) == pytest.approx((0.72, (0.72 * 0.28 / 100) ** 0.5))


def test_a_vectors_name_stands_for_its_entries():
    limits = parse_limits({"max_rel_bias": {"p": 1, "p[1]": 2}}, ["p", "p[0]", "p[1]", "q"])
    assert {limit.parameter: limit.value for limit in limits} == {"p": 1, "p[0]": 1, "p[1]": 2}
