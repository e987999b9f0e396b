import contextlib
import itertools
from collections import Counter

import numpy as np
import pytest
from scipy import stats

import crimecheck as cc

X = np.linspace(-1, 1, 25)
SIGMA = 0.1
SE = {"offset": SIGMA / 5, "slope": SIGMA / np.sqrt(X @ X)}
calls = Counter()
pytestmark = pytest.mark.filterwarnings("ignore:.*solver calls leave about")


def line(x, offset, slope):
    return offset + slope * x


def wiggly(x, offset, slope):
    # The wiggle is even and has mean zero, so it biases neither parameter.
    return np.polyval([slope, offset], x) + 0.05 * (x**2 - np.mean(x**2))


def scenario(change=None, narrowing=1.0, unit=1.0, **fields):
    """A straight-line fit with exact intervals. `change(slope, rng)` spoils the slope."""

    def fit(x, y, rng):
        calls["solver"] += 1
        slope = change(x @ y / (x @ x), rng) if change else x @ y / (x @ x)
        se = {"offset": unit * SE["offset"], "slope": unit * narrowing * SE["slope"]}
        return cc.Estimate(value={"offset": y.mean(), "slope": slope}, se=se if narrowing else {})

    defaults = {
        "truth": {"offset": unit, "slope": 2 * unit},
        "generator": lambda x, offset, slope: unit * wiggly(x, offset / unit, slope / unit),
        "noise": cc.noise.Gaussian(unit * SIGMA),
        "solver": fit,
        "model": line,
    }
    return cc.Scenario(x=X, **defaults | fields)


@contextlib.contextmanager
def fails(match):
    with pytest.raises(AssertionError) as caught:
        yield
    assert not isinstance(caught.value, cc.Undecided), caught.value
    text = " ".join(str(caught.value).split())
    assert all(part in text for part in match), text


@pytest.fixture(autouse=True)
def _count_afresh():
    calls.clear()


@pytest.mark.parametrize("unit", [1e-12, 1.0, 1e12])
def test_a_sound_solver_passes_in_few_calls_whatever_the_units(unit):
    cc.assert_recovers(scenario(unit=unit), rtol=0.001)
    assert 100 < calls["solver"] <= 150


def test_a_crime_is_refused_before_any_replicate_unless_a_reason_is_given():
    crime = scenario(
        generator=line, solver=cc.solvers.LeastSquares(line, {"offset": 0, "slope": 0})
    )
    for assertion in (cc.assert_no_crime, cc.assert_recovers):
        with fails(["crime", "shared-code", "allow_crime"]):
            assertion(crime)
        assertion(crime, allow_crime="a unit test")
    with fails(["same-numbers"]):
        cc.assert_recovers(scenario(generator=line), rtol=0.1)
    assert calls["solver"] <= 6
    cc.assert_no_crime(scenario())


def test_an_unknown_verdict_is_not_a_pass():
    with pytest.raises(cc.Undecided, match="unknown"):
        cc.assert_no_crime(scenario(model=None))


def test_poor_coverage_fails_quickly_and_the_message_says_what_why_and_how_to_repeat_it():
    with fails(["coverage of slope", "95% interval", "too narrow", "seed 7"]):
        cc.assert_recovers(scenario(narrowing=0.3), rtol=0.1, seed=7)
    assert calls["solver"] <= 40


def test_a_coverage_of_85_per_cent_is_caught():
    with fails(["coverage of slope"]):
        cc.assert_recovers(scenario(narrowing=stats.norm.ppf(0.925) / stats.norm.ppf(0.975)))


def test_a_bias_far_below_the_scatter_is_caught_and_laid_at_the_right_door():
    with fails(["bias of slope is 0.004", "±0.002", "solver itself"]):
        cc.assert_recovers(scenario(lambda slope, rng: slope + 0.004), rtol=0.001)
    assert calls["solver"] <= 25
    bent = scenario(generator=lambda x, offset, slope: wiggly(x, offset, slope) + 0.006 * x**3)
    with fails(["bias of slope", "model discrepancy"]):
        cc.assert_recovers(bent, rtol=0.001)


def test_a_gross_bias_is_never_put_down_to_wild_fits_and_wild_fits_are():
    for seed in range(25):
        with fails(["a bias of 0."]):
            cc.assert_recovers(scenario(lambda slope, rng: slope + 0.3), seed=seed)
    with fails(["fits are wild"]):
        cc.assert_recovers(scenario(lambda slope, rng: slope + 5 * (rng.random() < 0.15)))


def test_a_bias_that_is_known_to_lie_just_past_the_tolerance_fails():
    cc.assert_recovers(scenario(lambda slope, rng: slope + 0.0019), rtol=0.001)
    with fails(["bias of slope"]):
        cc.assert_recovers(scenario(lambda slope, rng: slope + 0.0021), rtol=0.001)


def test_failed_fits_fail_it_only_when_they_are_common():
    def failing(rate):
        return scenario(lambda slope, rng: slope if rng.random() > rate else 1 / 0)

    cc.assert_recovers(failing(0.005), rtol=0.01)
    for rate in (0.05, 1.0):
        with fails(["failed fits", "ZeroDivisionError", "replay"]):
            cc.assert_recovers(failing(rate), rtol=0.01, allow_crime="it may never answer")


@pytest.mark.parametrize("budget", [{"max_calls": 40}, {"max_time": 1e-9}])
def test_a_budget_that_runs_out_is_undecided(budget):
    with pytest.raises(cc.Undecided, match=next(iter(budget))):
        cc.assert_recovers(scenario(), rtol=0.01, **budget)
    assert calls["solver"] <= 40


def test_a_solver_with_no_uncertainty_passes_only_if_coverage_is_left_out():
    with pytest.raises(cc.Undecided, match="level=None"):
        cc.assert_recovers(scenario(narrowing=0), rtol=0.01)
    assert calls["solver"] <= 15
    cc.assert_recovers(scenario(narrowing=0), rtol=0.01, level=None)


def test_a_missing_interval_holds_no_truth():
    def fit(x, y, rng):
        return np.polyfit(x, y, 1)[::-1], np.diag([np.inf if rng.random() < 0.4 else 1] * 2)

    with fails(["no finite uncertainty"]):
        cc.assert_recovers(scenario(solver=fit), rtol=0.01)


def test_a_derived_quantity_that_is_often_undefined_counts_as_failed_fits():
    rooted = scenario(derived={"root": lambda slope: np.sqrt(slope - 1.98)})
    with fails(["failed fits", "derived quantity"]):
        cc.assert_recovers(rooted, rtol=0.9, level=None)


def test_dicts_name_what_is_judged_and_a_number_applies_to_all():
    poor = scenario(lambda slope, rng: slope + 0.1)
    cc.assert_recovers(poor, rtol={"offset": 0.01})
    with fails(["slope"]):
        cc.assert_recovers(poor, rtol=0.01, atol={"offset": 0.01})


def test_errors_that_cancel_over_drawn_truths_are_caught():
    truth = {"offset": 1.0, "slope": stats.norm(0, 1)}
    cc.assert_recovers(scenario(truth=truth), rtol=0.02)
    with fails(["low and high truths"]):
        cc.assert_recovers(scenario(lambda s, rng: 1.1 * s, truth=truth), rtol=0.02, level=None)


def test_without_a_model_or_a_fixed_truth_antithetic_pairs_settle_the_bias():
    arguments = {"atol": {"slope": 1e-4}, "allow_crime": "no model is given"}
    fields = {"truth": {"offset": stats.uniform(1, 1), "slope": 2.0}, "model": None}
    cc.assert_recovers(scenario(**fields), **arguments)
    with fails(["bias of slope"]):
        cc.assert_recovers(scenario(lambda slope, rng: slope + 2e-4, **fields), **arguments)


def test_a_rare_wrong_minimum_is_found_though_the_first_hundred_fits_miss_it():
    trap = 2 + 2.3 * SE["slope"]  # one fit in a hundred, and each moves the mean by 0.1
    fragile = scenario(lambda slope, rng: slope + 10 * (slope > trap))

    def is_missed(seed):
        return cc.run(fragile, 120, seed=seed).replicates.estimate.max() < 5

    messages = []
    for seed in itertools.islice(filter(is_missed, range(99)), 3):
        try:
            cc.assert_recovers(fragile, rtol=0.01, seed=seed, max_calls=290)
        except AssertionError as error:
            messages.append(str(error))
    # The louder noise misses so rare a trap about once in sixty.
    assert sum("Louder noise" in message for message in messages) >= 2


def test_a_solver_that_rounds_is_not_convicted_by_a_run_of_equal_answers():
    def rounded(slope, rng):  # unbiased, though 19 answers in 20 are the same wrong one
        return 1.99 + 0.2 * (rng.random() < 0.05) + 1e-300 * slope

    with contextlib.suppress(cc.Undecided):
        arguments = {"level": None, "max_calls": 100, "allow_crime": "it ignores the data"}
        cc.assert_recovers(scenario(rounded), atol={"slope": 0.005}, **arguments)
    assert calls["solver"] > 50


def test_data_without_noise_need_only_a_few_fits():
    def exact(shift):
        return scenario(noise=None, solver=lambda x, y: np.polyfit(x, y, 1)[::-1] + shift)

    cc.assert_recovers(exact(0.009), rtol=0.01, level=None, max_calls=12)
    with fails(["bias of offset"]):
        cc.assert_recovers(exact(0.011), rtol=0.01, level=None, max_calls=12)


def field(truth, gain):
    return cc.Scenario(
        truth={"f": truth},
        x=None,
        generator=lambda x, f: f + 0.001 * np.cos(np.arange(8)),
        noise=cc.noise.Gaussian(0.01),
        solver=lambda x, y: cc.Estimate(value={"f": gain * y}, se={"f": np.full(8, 0.01)}),
        model=lambda x, f: f,
    )


def test_a_field_is_judged_relative_to_its_variation():
    truth = 100 + np.linspace(-1, 1, 8)  # 0.1% of it is 15% of its variation
    cc.assert_recovers(field(truth, 1.0), rtol=0.02, allow_crime="a toy")
    cc.assert_recovers(field(truth, 1.001), atol=0.15, level=None, allow_crime="a toy")
    for tolerance in ({"rtol": 0.02}, {"atol": 0.05}):
        with fails(["bias of f"]):
            cc.assert_recovers(field(truth, 1.001), level=None, allow_crime="a toy", **tolerance)


def test_a_drawn_field_is_judged_by_its_error_since_a_poor_answer_can_have_no_bias():
    prior = stats.multivariate_normal(np.zeros(8))
    cc.assert_recovers(field(prior, 1.0), rtol=0.1, allow_crime="a toy")
    with fails(["error of f"]):
        cc.assert_recovers(field(prior, 0.7), rtol=0.1, level=None, allow_crime="a toy")


def test_the_verdict_does_not_depend_on_the_number_of_workers():
    texts = []
    for n_jobs in (1, 2):
        with pytest.raises(AssertionError) as caught:
            cc.assert_recovers(scenario(narrowing=0.5), rtol=0.01, n_jobs=n_jobs)
        texts.append(str(caught.value).partition("Likely cause")[2])
    assert texts[0] == texts[1] != ""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rtol": {"slop": 0.1}}, "Did you mean 'slope'"),
        ({"rtol": -1}, "rtol must be"),
        ({"rtol": {}}, "empty"),
        ({"rtol": 0.1}, "truth is zero"),
        ({"level": None}, "give rtol or atol"),
        ({"level": 95}, "level must be"),
        ({"min_coverage": 0.96}, "min_coverage must be"),
        ({"max_calls": 0}, "max_calls must be"),
        ({"allow_crime": True}, "takes the reason"),
    ],
)
def test_bad_arguments_are_refused_before_any_fit(arguments, message):
    with pytest.raises(cc.CrimecheckError, match=message):
        cc.assert_recovers(scenario(truth={"offset": 0.0, "slope": 2.0}), **arguments)
    assert not calls


def test_an_interval_too_narrow_for_its_digits_is_left_out():
    with pytest.raises(AssertionError, match=r"bias of modulus is [\d.]+, and should") as error:
        cc.assert_recovers("linear/curvature", rtol=0.01)
    assert "is 0% (95% interval 0% to " in str(error.value)
