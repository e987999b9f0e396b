from functools import partial

import numpy as np
import pytest
from hypothesis import Phase, find, given, settings
from scipy import stats

import crimecheck as cc
from crimecheck.strategies import knobs, noises, truths

SEARCH = settings(max_examples=300, phases=[Phase.generate, Phase.shrink])  # nothing to explain
RANGES = {"ripple": (0.0, 0.5), "finesse": (1000.0, 10.0), "cells": (64, 8)}


def cavity(ripple=0.1, finesse=20.0, cells=32):
    raise AssertionError("drawing knobs builds nothing")


@given(knobs(cavity, ranges=RANGES))
def test_knobs_stay_in_their_ranges_and_counts_stay_whole(drawn):
    assert all(min(RANGES[knob]) <= drawn[knob] <= max(RANGES[knob]) for knob in RANGES)
    assert type(drawn["cells"]) is int


def test_knobs_shrink_to_the_least_dose_of_the_one_that_matters():
    least = find(knobs(cavity, ranges=RANGES), lambda each: each["finesse"] < 50, settings=SEARCH)
    assert least == {"ripple": 0.0, "finesse": pytest.approx(50, rel=0.01), "cells": 64}


def test_a_registered_range_is_searched_unless_its_knob_is_set():
    assert find(knobs("ring/typo"), lambda each: True) == {"finesse": 1000.0}
    fixed = partial(cavity, cells=5)
    assert find(knobs(fixed, ranges={"ripple": (0.0, 1.0)}), bool) == {"cells": 5, "ripple": 0.0}


def test_truths_shrink_to_the_nominal_one():
    nominal = {"a": 2.0, "b": stats.lognorm(1, scale=3), "c": np.array([1.0, 2.0]), "d": 0.0}
    strategy = truths(nominal, ranges={"d": (-1.0, 1.0)})
    least = find(strategy, lambda truth: truth["d"] < -0.5, settings=SEARCH)
    assert least.pop("c").tolist() == [1.0, 2.0]
    assert least == pytest.approx({"a": 2.0, "b": 3.0, "d": -0.5}, rel=0.01)


@given(truths("ring/exact", spread=0.1, ranges={"kappa_e": (0.03, 0.04)}))
def test_truths_keep_to_their_spread_or_their_range(truth):
    assert truth["kappa_i"] == pytest.approx(0.05, rel=0.1001)
    assert 0.03 <= truth["kappa_e"] <= 0.04


@given(noises(0.2))
def test_every_noise_has_the_stated_size(noise):
    assert noise.covariance(np.zeros(200)).variance.mean() == pytest.approx(0.04, rel=0.01)


def test_noise_shrinks_to_white_or_to_the_kind_that_matters():
    assert repr(find(noises(0.2), lambda noise: True)) == repr(cc.noise.Gaussian(0.2))

    def correlated(noise):
        return noise.covariance(np.zeros(20)).dense()[0, 1] > 0.01

    least = repr(find(noises(0.2, kinds=["outliers", "correlated"]), correlated, settings=SEARCH))
    assert "AR1" in least
    assert "Outliers" not in least


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: knobs(cavity), "no range"),
        (lambda: knobs(cavity, ranges={"riple": (0, 1)}), "Did you mean 'ripple'"),
        (lambda: truths({"a": 1.0}, ranges={"b": (0, 1)}), "no truth"),
        (lambda: noises(0.1, kinds=["pinkish"]), "Did you mean 'pink'"),
        (lambda: noises(-1), "sigma"),
    ],
)
def test_bad_arguments_are_refused_at_once(call, message):
    with pytest.raises(cc.CrimecheckError, match=message):
        call()


@pytest.mark.parametrize(
    "family", [[{"a": 1.0}, {"a": 100.0}], lambda rng: {"a": rng.choice([1.0, 100.0])}]
)
def test_truths_are_drawn_around_the_members_of_a_family(family):
    scenario = cc.Scenario(
        truth=family,
        x=None,
        model=lambda x, a: np.full(2, a),
        noise=None,
        solver=lambda x, y: y[:1],
    )
    strategy = cc.strategies.truths(scenario, spread=0.1)
    assert 0.9 <= find(strategy, lambda truth: truth["a"] < 50)["a"] <= 1.1
    assert 90 <= find(strategy, lambda truth: truth["a"] > 50)["a"] <= 110
