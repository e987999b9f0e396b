import time

import numpy as np
import pytest
import scipy

import crimecheck as cc

# The bias, in standard errors, at which a 95% normal interval covers 85%.
SHIFT = scipy.optimize.brentq(
    lambda b: np.subtract(*scipy.stats.norm.cdf([1.959964, -1.959964], b)) - 0.85, 0, 2
)


def shifted(bias, calls=None, model=True):
    """A mean whose bias, in standard errors, is `bias(dose)`."""

    def function(dose=0.0):
        def solve(x, y):
            if calls is not None:
                calls.append(1)
            return cc.Estimate(value={"mean": y.mean()}, se={"mean": 0.5})

        return cc.Scenario(
            truth={"mean": 10.0},
            x=np.ones(4),
            generator=lambda x, mean: x * (mean + 0.5 * bias(dose)),
            noise=cc.noise.Gaussian(1.0),
            solver=solve,
            model=(lambda x, mean: mean * x) if model else None,
        )

    return function


@pytest.mark.parametrize(
    ("bias", "ends", "dose"),
    [
        (lambda d: d, (0, 4), SHIFT),
        (lambda d: 9 * d**2, (0, 1), np.sqrt(SHIFT / 9)),
        (lambda d: 1e16 * d, (0, -1e-12), -SHIFT * 1e-16),
        (lambda d: 40 / d, (1000, 10), 40 / SHIFT),
        (lambda d: 2 * np.sin(np.pi * d), (0, 1), np.arcsin(SHIFT / 2) / np.pi),
        (lambda d: 3.0 * (d > 0.37), (0, 1), 0.37),
    ],
    ids=["line", "square", "tiny", "falling", "hump", "jump"],
)
def test_the_dose_is_found_to_five_percent_from_at_most_1100_calls(bias, ends, dose):
    calls = []
    found = cc.breakdown(shifted(bias, calls), "dose", ranges={"dose": ends})
    assert found.dose == pytest.approx(dose, rel=0.05, abs=0)
    assert found.interval[0] <= found.dose <= found.interval[1]
    assert len(calls) == found.calls <= 1100


def test_its_intervals_hold_the_dose_and_not_one_ten_percent_off():
    intervals = [cc.breakdown("linear/projection", "absorbed", seed=s).interval for s in range(12)]
    assert sum(low <= SHIFT <= high for low, high in intervals) >= 10
    assert not any(low <= 1.1 * SHIFT <= high for low, high in intervals)


def test_without_a_model_plain_monte_carlo_finds_it():
    found = cc.breakdown(
        shifted(lambda d: d, model=False), "dose", ranges={"dose": (0, 4)}, rtol=0.1
    )
    assert found.dose == pytest.approx(SHIFT, rel=0.15)


def test_a_limit_on_the_bias_is_met_where_the_closed_form_says():
    strain = cc.load("linear/curvature").x
    found = cc.breakdown("linear/curvature", "stiffening", min_coverage=None, max_rel_bias=0.05)
    assert found.dose == pytest.approx(0.1 * np.sum(strain**2) / np.sum(strain**3), rel=0.02)


def test_a_count_breaks_at_a_whole_number():
    def counted(steps=100):
        assert isinstance(steps, int)
        return shifted(lambda _: 5.9 / steps)()

    assert cc.breakdown(counted, "steps", ranges={"steps": (100, 2)}).dose == 6


@pytest.mark.parametrize(
    ("bias", "status", "words"),
    [(0.2, "survives", "survives the whole range"), (3.0, "already-broken", "knob off")],
)
def test_a_knob_that_decides_nothing_is_said_to(bias, status, words):
    found = cc.breakdown(shifted(lambda _: bias), "dose", ranges={"dose": (0, 1)})
    assert found.status == status
    assert words in repr(found)


@pytest.mark.parametrize("max_calls", [1, 30, 700])
def test_a_solver_on_the_limit_is_undecided_within_its_calls(max_calls):
    calls = []
    function = shifted(lambda _: SHIFT, calls)
    found = cc.breakdown(function, "dose", ranges={"dose": (0, 1)}, max_calls=max_calls)
    assert (found.status, found.dose) == ("undecided", None)
    assert len(calls) <= max_calls


def test_it_stops_when_the_time_is_up():
    function = shifted(lambda _: time.sleep(0.02) or 0.0)
    assert (
        cc.breakdown(function, "dose", ranges={"dose": (0, 1)}, max_time=0.01).status == "undecided"
    )


def test_failed_fits_count_as_misses():
    def failing(dose=0.0):
        sound = shifted(lambda _: 0.0)()
        return sound.replace(
            solver=lambda x, y, rng: None if rng.random() < dose else sound.solver(x, y)
        )

    found = cc.breakdown(failing, "dose", ranges={"dose": (0, 1)}, rtol=0.3)
    assert found.dose == pytest.approx(1 - 0.85 / 0.95, rel=0.4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"knob": "sigma"}, "no range for 'sigma'. Add ranges="),
        ({"knob": "absorbd"}, "Did you mean 'absorbed'"),
        ({"knob": "absorbed", "min_coverage": 85}, "min_coverage must be"),
        ({"knob": "absorbed", "min_coverage": None}, "no limit"),
        ({"knob": "absorbed", "max_bias": {"slop": 1}}, "Did you mean 'slope'"),
    ],
)
def test_bad_arguments_name_the_fix(arguments, message):
    with pytest.raises(cc.CrimecheckError, match=message):
        cc.breakdown("linear/projection", **arguments)


def test_a_solver_with_no_intervals_is_not_said_to_survive():
    def bare(dose=0.0):
        return shifted(lambda d: d)(dose).replace(solver=lambda x, y: [y.mean()])

    with pytest.raises(cc.CrimecheckError, match="max_rel_bias="):
        cc.breakdown(bare, "dose", ranges={"dose": (0, 4)})


def test_the_default_limit_follows_the_level():
    # 80% intervals against a limit of 70%.
    shift = scipy.optimize.brentq(
        lambda b: np.subtract(*scipy.stats.norm.cdf([1.281552, -1.281552], b)) - 0.7, 0, 2
    )
    found = cc.breakdown(shifted(lambda d: d), "dose", ranges={"dose": (0, 4)}, level=0.8)
    assert found.dose == pytest.approx(shift, rel=0.07)


def test_survivors_of_failed_fits_do_not_meet_a_limit_on_the_bias():
    def failing(dose=0.0):
        return shifted(lambda _: 0.0)().replace(
            solver=lambda x, y, rng: None if rng.random() < 0.3 * dose else [y.mean()]
        )

    found = cc.breakdown(failing, "dose", ranges={"dose": (0, 1)}, max_bias=1.0, rtol=0.3)
    assert found.dose == pytest.approx(0.05 / 0.3, rel=0.4)
    assert "5% of the fits fail" in found.sentence
    assert cc.breakdown(failing, "dose", ranges={"dose": (0, 1)}, max_bias=1, max_failures=0.6).ok


@pytest.mark.parametrize(
    ("se", "bias", "status"),
    [
        (lambda dose: 500.0, 20.0, "undecided"),
        (lambda dose: 500.0 if dose > 0.02 else 0.5, 20.0, "undecided"),
        (lambda dose: 8.0, 20.0, "survives"),  # wide, to allow for the worst dose's bias of 10
        (lambda dose: 0.5 + 20 * dose, 0.0, "survives"),  # swollen by a harmless misfit
    ],
)
def test_a_solver_does_not_survive_on_intervals_that_could_not_miss(se, bias, status):
    def function(dose=0.0):
        def solve(x, y):
            return cc.Estimate(value={"mean": y.mean()}, se={"mean": se(dose)})

        return shifted(lambda d: bias * d)(dose).replace(solver=solve)

    found = cc.breakdown(function, "dose", ranges={"dose": (0.0, 1.0)})
    assert found.status == status
    assert ("times as wide" in found.sentence) == (status == "undecided")
