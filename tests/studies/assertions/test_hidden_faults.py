"""Bad solvers whose fault hides from a plain mean, each beside a sound one that must pass."""

import itertools
import warnings
from collections import Counter

import numpy as np
import pytest
from scipy import stats

import crimecheck as cc
from crimecheck.studies.allowance import SmallBudgetWarning

X = np.linspace(-1, 1, 25)
SE = {"a": 0.1 / 5, "b": 0.1 / np.sqrt(X @ X)}
DRAWN = {"a": stats.uniform(-3, 6), "b": stats.uniform(1, 2)}
LISTED = [{"a": 1.0, "b": float(b)} for b in range(1, 13)]
BIAS_ONLY = {"level": None, "max_failures": None}
QUIET = cc.noise.Gaussian(0.01)
calls = Counter()


def line(x, a, b):
    return a + b * x


def scenario(change=lambda a, b: b, widening=1.0, **fields):
    """A straight-line fit with exact intervals. `change(a, b)` spoils the slope."""

    def fit(x, y):
        calls["solver"] += 1
        a, b = y.mean(), x @ y / (x @ x)
        se = {"a": SE["a"], "b": widening * SE["b"]}
        return cc.Estimate(value={"a": a, "b": change(a, b)}, se=se)

    defaults = {"truth": {"a": 1.0, "b": 2.0}, "noise": cc.noise.Gaussian(0.1), "solver": fit}
    return cc.Scenario(**{"x": X, "generator": line, "model": line} | defaults | fields)


def outcome(source, **arguments):
    """The status, and then the message on one line."""
    calls.clear()
    try:
        cc.assert_recovers(source, allow_crime="the fault is in the solver", **arguments)
    except AssertionError as error:
        status = "undecided" if isinstance(error, cc.Undecided) else "failed"
        return f"{status} {' '.join(str(error).split())}"
    return "passed"


def fails(text, source, **arguments):
    found = outcome(source, **arguments)
    assert found.startswith("failed") and text in found, found


@pytest.mark.parametrize(
    ("change", "text"),
    [
        (lambda a, b: b + 0.06 * a, "low and high truths of a"),
        (lambda a, b: b + 0.04 * (a * a - 3), "middling and extreme truths of a"),
        (lambda a, b: b + 0.12 * a * (b - 2), "b and a together"),
        (lambda a, b: b + 0.2 * np.sin(12 * a), "rises and falls with the truth of a"),
    ],
)
def test_an_error_that_follows_another_parameter_is_seen(change, text):
    fails(text, scenario(change, truth=DRAWN), rtol={"b": 0.01}, level=None)


def test_an_error_that_follows_a_truth_outside_the_model_is_seen():
    def with_effect(size):
        return scenario(
            truth={"a": 1.0, "b": 2.0, "c": stats.norm()},
            generator=lambda x, a, b, c: a + b * x + size * c * x**3,
            estimand=lambda a, b, c: {"a": a, "b": b},
        )

    fails("truths of c", with_effect(0.2), rtol={"b": 0.01}, level=None)
    assert outcome(with_effect(0.005), rtol={"b": 0.01}, level=None) == "passed"


def test_large_truths_do_not_hide_the_relative_error_of_small_ones():
    truth = {"a": 1.0, "b": stats.loguniform(1, 1000)}
    assert outcome(scenario(truth=truth), rtol={"b": 0.01}, **BIAS_ONLY) == "passed"
    fails("smaller truths", scenario(lambda a, b: b + 0.5, truth=truth), rtol=0.01, level=None)


@pytest.mark.parametrize("noise", [cc.noise.Gaussian(0.1), None])
def test_good_members_of_a_list_do_not_hide_a_bad_one(noise):
    def listed(error):
        return scenario(lambda a, b: b + error * (abs(b - 5) < 0.5), truth=LISTED, noise=noise)

    assert outcome(listed(0), rtol=0.01, level=None) == "passed"
    fails("at truth 4 of the list", listed(0.15), rtol=0.01, level=None)


def test_a_sorted_list_is_followed_to_its_end():
    rising = [{"a": 1.0, "b": b} for b in np.linspace(1, 2, 350)]
    late = scenario(lambda a, b: b + 3 * (b > 1.97), truth=rising)
    assert outcome(late, rtol=0.01, max_calls=400, **BIAS_ONLY) != "passed"
    assert calls["solver"] > 350


def test_the_large_truths_that_open_a_list_do_not_convict_a_sound_solver():
    falling = [{"a": 1.0, "b": b} for b in np.geomspace(1e4, 10, 60)]
    sound = scenario(lambda a, b: 1.007 * b, truth=falling)
    assert outcome(sound, rtol={"b": 0.01}, **BIAS_ONLY) == "passed"


@pytest.mark.parametrize("start", [0.0, 2.0], ids=["cold", "already warm"])
def test_a_solver_does_not_pass_on_its_warm_start(start):
    def going(share):
        """It goes this share of the way from its last answer to the right one."""
        last = [start]

        def change(a, b):
            last[0] += share * (b - last[0])
            return last[0]

        return scenario(change)

    fails("depends on more than its data", going(0.9), rtol={"b": 0.01}, level=None)
    assert outcome(going(1 - 1e-7), rtol={"b": 0.01}, level=None) == "passed"


def test_a_solver_that_is_good_only_once_it_has_seen_some_data_fails():
    seen = []

    def needs_practice(a, b):
        seen.append(b)
        return b if len(seen) > 1 else b / 2

    fails("fresh copy", scenario(needs_practice), rtol={"b": 0.01}, level=None)


def test_state_that_builds_up_after_the_audit_is_seen():
    seen = []

    def pooling(a, b):
        seen.append(b)
        return b if len(seen) < 20 else np.mean(seen[15:])

    fails("bias of b", scenario(pooling), rtol={"b": 0.01}, level=None)


def test_a_solver_with_unseeded_randomness_is_not_taken_for_a_bad_one():
    jittery = scenario(lambda a, b: b + np.random.default_rng().uniform(-1e-3, 1e-3))
    assert outcome(jittery, rtol=0.02, **BIAS_ONLY) == "passed"


def test_an_image_that_is_unbiased_and_all_noise_fails():
    def image(sigma):
        return cc.Scenario(
            truth={"u": np.sin(np.linspace(0, 2 * np.pi, 50))},  # its variation is 0.7
            x=None,
            model=lambda x, u: u,
            noise=cc.noise.Gaussian(sigma),
            solver=lambda x, y: {"u": y},
        )

    assert outcome(image(0.14), rtol=0.25, **BIAS_ONLY) == "passed"
    fails("error of u", image(0.21), rtol=0.25, **BIAS_ONLY)


def test_a_vector_of_unlike_parameters_is_judged_by_the_bias_of_each():
    def vector(factor):
        return scenario(
            truth={"p": np.array([1000.0, 2.0])},
            generator=lambda x, p: line(x, *p),
            model=lambda x, p: line(x, *p),
            solver=lambda x, y: {"p": np.array([y.mean(), factor * x @ y / (x @ x)])},
        )

    assert outcome(vector(1), rtol={"p": 2e-5}, atol=0.002, **BIAS_ONLY) == "passed"
    fails("bias of p[1]", vector(1.05), rtol={"p": 0.01}, **BIAS_ONLY)


def test_error_bars_that_are_far_too_wide_fail_unless_they_are_allowed():
    fails("far too wide", scenario(widening=10), max_failures=None)
    assert outcome(scenario(widening=10), max_failures=None, max_width=None) == "passed"
    assert outcome(scenario(widening=2.5), max_failures=None) == "passed"


def test_few_degrees_of_freedom_do_not_hide_error_bars_of_two_thirds():
    def mean_of_three(factor):
        def fit(x, y):
            return cc.Estimate(value={"a": y.mean()}, se={"a": factor * stats.sem(y)}, df=2)

        fields = {"truth": {"a": 1.0}, "noise": cc.noise.Gaussian(0.1), "solver": fit}
        return cc.Scenario(x=np.ones(3), model=lambda x, a: a * x, **fields)

    assert outcome(mean_of_three(1)) == "passed"
    fails("scatter of a", mean_of_three(2 / 3), min_coverage=0.6)  # they cover 90% of the time


def test_failed_fits_are_misses_even_if_any_number_is_allowed():
    flaky = scenario(lambda a, b: b if a * 1e6 % 1 > 0.2 else np.nan)
    fails("failed fits hold no truth", flaky, max_failures=None)


def test_a_metric_is_held_to_its_limit():
    # The mean absolute error of b is 0.0333 √(2/π) = 0.0266.
    scored = scenario(metrics={"miss": lambda estimate, truth: abs(estimate["b"] - truth["b"])})
    assert outcome(scored, max_miss=0.04, **BIAS_ONLY) == "passed"
    fails("the mean miss", scored, max_miss=0.015, **BIAS_ONLY)
    fails("at least 0.05", scored, min_miss=0.05, **BIAS_ONLY)
    with pytest.raises(cc.CrimecheckError, match="Did you mean 'max_miss'"):
        cc.assert_recovers(scored, max_mis=1)


def lifetimes(change):
    """A random simulator with ragged data. The estimate's standard error is 0.14."""

    def fit(x, times):
        se = times.mean() / np.sqrt(times.size)
        return cc.Estimate(value={"tau": change(times.mean())}, se={"tau": se})

    def events(x, rng, tau):
        return rng.exponential(tau, rng.poisson(200))

    return cc.Scenario(truth={"tau": 2.0}, x=None, generator=events, noise=None, solver=fit)


def counts(change):
    """Poisson data, whose noise cannot be made louder. The standard error is 0.14 too."""
    return cc.Scenario(
        truth={"tau": 2.0},
        x=np.ones(100),
        model=lambda x, tau: tau * x,
        noise=cc.noise.Poisson(),
        solver=lambda x, y: {"tau": change(y.mean())},
    )


@pytest.mark.filterwarnings("ignore::crimecheck.studies.allowance.SmallBudgetWarning")
@pytest.mark.parametrize("make", [lifetimes, counts])
def test_a_rare_trap_is_not_passed_where_the_noise_cannot_be_scaled(make):
    assert outcome(make(lambda tau: tau), rtol=0.03, level=None) == "passed"
    trapped = make(lambda tau: tau + 20 * (tau > 2.33))

    def is_missed(seed):
        return cc.run(trapped, 120, seed=seed).replicates.estimate.max() < 10

    seed = next(filter(is_missed, itertools.count()))
    found = outcome(trapped, rtol=0.03, level=None, seed=seed, max_calls=200)
    assert "it takes 300 fits" in found


@pytest.mark.parametrize("truth", [{"a": 1.0, "b": 2.0}, DRAWN | {"b": 2.0}])
@pytest.mark.parametrize(("beyond", "bias"), [(2 + 2.33 * SE["b"], 0.0034), (np.nan, 0.027)])
def test_a_bound_or_failure_that_the_fits_did_not_meet_still_stops_a_pass(truth, beyond, bias):
    """It strikes 1% of the fits, which gives that bias in standard errors."""
    edge = 2 + 2.33 * SE["b"]
    source = scenario(lambda a, b: b if b < edge else beyond, truth=truth)
    arguments = {"atol": {"b": bias / 2 * SE["b"]}, "max_calls": 60, **BIAS_ONLY}
    assert outcome(scenario(truth=truth), **arguments) == "passed"
    assert outcome(source, **arguments) != "passed"


def test_a_small_budget_says_what_it_can_show_before_any_fit_and_its_advice_works():
    with warnings.catch_warnings(action="error"), pytest.raises(SmallBudgetWarning) as caught:
        outcome(scenario(), rtol=0.01, max_calls=60)
    assert not calls
    assert "level=None" in str(caught.value) and "max_failures=None (or 0.12)" in str(caught.value)
    with pytest.warns(SmallBudgetWarning):
        found = outcome(scenario(), rtol=0.01, max_calls=60)
    assert found.startswith("undecided") and "did show: the bias of a" in found
    assert "after 60 solver calls" in found and calls["solver"] <= 60
    with warnings.catch_warnings(action="error"):
        assert (
            outcome(scenario(), rtol=0.01, max_calls=60, level=None, max_failures=0.12) == "passed"
        )


@pytest.mark.parametrize("noise", [cc.noise.Gaussian(0.1), None])
def test_a_solver_does_not_pass_by_failing_at_the_truth_that_it_would_get_wrong(noise):
    listed = [{"a": 1.0, "b": float(b)} for b in range(1, 121)]
    lost = scenario(lambda a, b: np.nan if round(b) == 7 else b, truth=listed, noise=noise)
    fails("at truth 6 of the list", lost, atol=0.2, level=None)


def test_a_listed_truth_whose_fit_failed_by_chance_is_tried_again():
    first = []

    def once(a, b):
        first.extend([b] if round(b) == 77 else [])
        return np.nan if first and b == first[0] else b

    listed = [{"a": 1.0, "b": float(b)} for b in range(1, 121)]
    assert outcome(scenario(once, truth=listed), atol=0.2, level=None) == "passed"
    assert len(set(first)) > 1


def test_huge_intervals_whenever_the_solver_is_wrong_do_not_pass():
    def hedging(x, y):
        b = x @ y / (x @ x)
        in_doubt = abs(b - 2) > SE["b"]  # a third of the fits, which small error bars would miss
        se = SE | {"b": 100.0 if in_doubt else SE["b"] / 1.9}
        return cc.Estimate(value={"a": y.mean(), "b": b}, se=se)

    fails("the width of b's intervals", scenario(solver=hedging))


def test_intervals_that_follow_truths_of_many_sizes_are_not_too_wide():
    def relative(x, y):
        return cc.Estimate(value={"a": y.mean()}, se={"a": 2 * 0.02 * y.mean() / 5})

    def level(x, a):
        return np.full(x.size, a)

    fields = {"truth": {"a": stats.loguniform(1, 1e6)}, "noise": cc.noise.LevelDependent(0.02)}
    assert outcome(scenario(solver=relative, generator=level, model=level, **fields)) == "passed"


def test_a_listed_truth_that_is_never_covered_is_not_hidden_by_the_rest():
    listed = [{"a": 1.0, "b": float(b)} for b in range(1, 31)]
    assert outcome(scenario(truth=listed)) == "passed"
    spoiled = scenario(lambda a, b: b + 0.3 * (round(b) == 7), truth=listed)
    fails("coverage of b at truth 6 of the list is 0%", spoiled)


@pytest.mark.parametrize(("low", "high"), [(2.98, 9.0), (1.9, 1.98)])
def test_a_gross_bias_in_a_small_part_of_a_drawn_range_is_found(low, high):
    """It is 0.3 on 1% or 4% of the range, so its share of the mean is within the 0.04 allowed."""
    truth = {"a": 1.0, "b": DRAWN["b"]}
    local = scenario(lambda a, b: b + 0.3 * (low < b < high), truth=truth, noise=QUIET)
    fails("the bias of b at the truth b = ", local, rtol=0.02, level=None)


def test_wild_fits_that_the_noise_made_do_not_convict_their_truth():
    noise = QUIET + cc.noise.Outliers(0.002, 5.0)
    sound = scenario(truth={"a": 1.0, "b": DRAWN["b"]}, noise=noise, model=None)
    assert outcome(sound, rtol=0.02, level=None) == "passed"


@pytest.mark.parametrize(("jump", "status"), [(0.3, "failed"), (0.0, "passed")])
def test_a_check_finds_the_stretch_of_truths_that_is_biased(jump, status):
    truth = {"a": 1.0, "b": DRAWN["b"]}
    local = scenario(lambda a, b: b + jump * (1.9 < b < 1.98), truth=truth, noise=QUIET)
    items = cc.run(local, 600).check({"max_bias": {"b": 0.04}}).to_frame().set_index("limit")
    assert items.status["max_bias"] == status
    assert ("truths of b from 1.9" in items.message["max_bias"]) == bool(jump)
