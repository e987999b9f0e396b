"""The statistics of ranking, on drawn errors."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from crimecheck.core.outcomes import Failure, Outcomes
from crimecheck.studies.ranking.criteria import Bias, IntervalCoverage, MeanMetric, RmsError
from crimecheck.studies.ranking.evidence import Risk, p_value
from crimecheck.studies.ranking.standings import ranks_of, standings_of

RMSE = RmsError(("a",))


def outcomes(values, kind="exception"):
    """The values serve as errors, as coverage and as a metric. NaN is a failed fit."""
    values = np.asarray(values, dtype=float).reshape(len(values), -1)
    failed = np.isnan(values).any(axis=1)
    kept = values[~failed]
    return Outcomes(
        tuple("ab"[: values.shape[1]]),
        np.flatnonzero(~failed),
        {"truth": np.zeros_like(kept), "estimate": kept, "covered": kept},
        [Failure(row, kind, "") for row in np.flatnonzero(failed)],
        metrics={"m": kept[:, 0]},
    )


def ranked(criterion=RMSE, **values):
    pairs = len(values) * (len(values) - 1) // 2
    risk = Risk(pairs, len(next(iter(values.values()))))
    return standings_of(criterion, {name: outcomes(v) for name, v in values.items()}, risk)


def ranks(criterion=RMSE, **values):
    return {name: place.rank for name, place in ranked(criterion, **values).places.items()}


@pytest.fixture
def normal():
    return np.random.default_rng(0).standard_normal


def test_a_symmetric_lead_gets_students_p_value():
    lead = 0.4 + stats.norm.ppf((np.arange(30) + 0.5) / 30)
    assert p_value(lead) == pytest.approx(stats.ttest_1samp(lead, 0, alternative="greater").pvalue)


def test_a_few_equal_wins_are_no_rarer_than_as_many_heads():
    assert p_value(np.ones(4)) == 1 / 16


@pytest.mark.parametrize("draw", ["standard_normal", "standard_cauchy"])
def test_four_equal_solvers_are_seldom_parted(draw):
    errors = getattr(np.random.default_rng(1), draw)((150, 4, 40))
    parted = [ranked(**dict(zip("abcd", trial, strict=True))).wins != [] for trial in errors]
    assert np.mean(parted) <= 0.05


def test_plain_tests_of_each_pair_would_part_them_often():
    squares = np.random.default_rng(1).standard_normal((4, 150, 40)) ** 2
    plain = [stats.ttest_rel(a, b, axis=1).pvalue for a, b in itertools.combinations(squares, 2)]
    assert np.mean(np.min(plain, axis=0) < 0.05) > 0.1


@given(st.integers(1, 10**9), st.integers(1, 500))
@settings(max_examples=30, derandomize=True)
def test_all_looks_and_pairs_together_risk_one_in_twenty(replicates, pairs):
    risk = Risk(pairs, replicates)
    assert risk.looks() == sorted(set(risk.looks()))
    assert 0.04 - 1e-12 <= 2 * pairs * sum(map(risk.level, risk.looks())) <= 0.05


@given(st.lists(st.sampled_from([-1, 0, 1]), min_size=10, max_size=10))
@settings(max_examples=60, derandomize=True)
def test_ranks_differ_only_where_a_win_is_established(results):
    pairs = itertools.combinations("abcde", 2)
    wins = [pair[::result] for pair, result in zip(pairs, results, strict=True) if result]
    found = ranks_of(list("abcde"), wins)
    assert all((a, b) in wins for a, b in itertools.permutations(found, 2) if found[a] < found[b])
    assert all(rank == 1 + sum(other < rank for other in found.values()) for rank in found.values())


def test_the_paired_error_is_the_scatter_of_the_difference(normal):
    duels = [ranked(a=e, b=e + 0.5 * normal(200)).duels[0] for e in normal((150, 200))]
    scatter = np.std([duel.difference for duel in duels])
    assert np.mean([duel.mcse for duel in duels]) == pytest.approx(scatter, rel=0.15)
    assert np.mean([duel.better == "a" for duel in duels]) > 0.8


def test_an_optimisers_tolerance_is_no_difference(normal):
    errors = normal(500)
    assert ranks(a=errors, b=errors * (1 + 1e-5), c=errors * 1.01) == {"a": 1, "b": 1, "c": 3}


def test_a_solver_with_a_few_wild_fits_is_last_and_blurs_no_other(normal):
    errors = normal(300)
    wild = 3 * errors + np.where(np.arange(300) == 7, 1e200, 0)
    assert ranks(wild=wild, good=errors, fair=2 * errors) == {"good": 1, "fair": 2, "wild": 3}


def test_giving_up_on_hard_data_does_not_pay(normal):
    errors = normal(1000)
    found = ranked(shy=np.where(np.abs(errors) > 2.1, np.nan, errors), bold=errors)
    assert found.wins == [("bold", "shy")]
    assert found.places["shy"].score > found.places["bold"].score
    assert found.places["shy"].failed == np.sum(np.abs(errors) > 2.1)


def test_a_solver_that_mostly_fails_loses_however_good_its_answers(normal):
    rare = np.where(np.arange(40) % 4, np.nan, 0.01)
    assert ranks(rare=rare, steady=1 + 1e-3 * normal(40)) == {"steady": 1, "rare": 2}


def test_a_failed_simulation_is_no_solvers_fault():
    fits = outcomes([1.0, np.nan, -1.0], "simulation")
    place = standings_of(RMSE, {"a": fits, "b": fits}, Risk(1, 3)).places["a"]
    assert (place.score, place.fits, place.failed) == (1, 2, 0)


def test_several_parameters_rank_alike_in_any_units(normal):
    first, second = normal((300, 2)) * [1, 4], normal((300, 2)) * [2, 1]
    for units in ([1, 1], [1e9, 1e-9]):
        found = ranked(RmsError(("a", "b")), first=first * units, second=second * units)
        assert found.wins == [("second", "first")]
        expected = stats.gmean(np.sqrt(np.mean(first**2, axis=0)))
        assert found.places["first"].score == pytest.approx(expected)


def test_an_infinite_metric_is_the_best_or_a_failure(normal):
    psnr, endless = 30 + normal(20), np.full(20, np.inf)
    found = ranks(MeanMetric(("m",), True), void=-endless, plain=psnr, exact=endless)
    assert found == {"exact": 1, "plain": 2, "void": 3}


def test_opposite_biases_tie_and_too_much_coverage_loses(normal):
    noise = normal(2000)
    assert ranks(Bias(("a",)), up=noise + 1, down=noise - 1, none=noise) == {
        "none": 1,
        "up": 2,
        "down": 2,
    }
    found = ranks(
        IntervalCoverage(("a",), 0.95), wide=np.abs(noise) < 9, right=np.abs(noise) < 1.96
    )
    assert found == {"right": 1, "wide": 2}
