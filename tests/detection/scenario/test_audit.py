import functools
import os
import time

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.integrate import solve_ivp
from scipy.optimize import curve_fit, least_squares, minimize

import crimecheck as cc

T = np.linspace(0, 4, 30)
TRUTH = {"amplitude": 2.0, "rate": 1.3}


def one_pool(t, amplitude, rate):
    return amplitude * np.exp(-rate * t)


def retyped(t, amplitude, rate):
    return amplitude * np.exp(-rate * t)


def two_pools(t, amplitude, rate):
    return amplitude * (0.97 * np.exp(-rate * t) + 0.03 * np.exp(-0.3 * t))


def with_offset(t, amplitude, rate):
    return one_pool(t, amplitude, rate) + 0.05


def by_curve_fit(t, y):
    return curve_fit(one_pool, t, y, p0=[1.0, 1.0])


def by_residuals(t, y):
    return least_squares(lambda p: (p[0] * np.exp(-p[1] * t) - y) / 0.03, [1.0, 1.0])


def by_loss(t, y):
    def loss(logs):
        return np.sum((y - np.exp(logs[0] - np.exp(logs[1]) * t)) ** 2)

    return np.exp(minimize(loss, [0.0, 0.0], method="Nelder-Mead").x)


def by_lmfit(t, y):
    import lmfit  # not at the top, since each worker that a test starts imports this file

    def residual(p, t, y):
        return p["amplitude"] * np.exp(-p["rate"] * t) - y

    return lmfit.minimize(residual, lmfit.create_params(rate=1, amplitude=1), args=(t, y))


def scenario(generator=two_pools, solver=by_curve_fit, **fields):
    defaults = {"truth": TRUTH, "x": T, "noise": cc.noise.Gaussian(0.03)}
    return cc.Scenario(generator=generator, solver=solver, **defaults | fields)


def rules(audit):
    return {finding.rule for finding in audit.findings}


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@pytest.mark.parametrize("model", [one_pool, None])
@pytest.mark.parametrize(
    ("generator", "verdict"),
    [
        (one_pool, "crime"),
        (logged(one_pool), "crime"),
        (functools.partial(one_pool), "crime"),
        (lambda t, amplitude, rate: np.array([one_pool(s, amplitude, rate) for s in t]), "crime"),
        (retyped, "equivalent"),
        (lambda t, amplitude, rate: amplitude * 0.5 ** (t * rate / np.log(2)), "equivalent"),
        (with_offset, "partial"),
        (two_pools, "independent"),
    ],
)
def test_the_verdict_follows_the_code_and_the_numbers(generator, verdict, model):
    audit = cc.audit(scenario(generator, model=model))
    assert audit.verdict == verdict
    assert audit.ok == (verdict in ("partial", "independent"))
    assert not rules(audit) & {"truth-leak", "stateful-solver", "same-grid", "unidentifiable"}


@pytest.mark.parametrize("solver", [by_curve_fit, by_residuals, by_loss, by_lmfit])
def test_delta_is_measured_on_what_the_solver_is_seen_to_use(solver):
    distance = np.linalg.norm(two_pools(T, **TRUTH) - one_pool(T, **TRUTH)) / 0.03
    honest = cc.audit(scenario(two_pools, solver))
    assert honest.verdict == "independent"
    assert honest.evidence.mismatch.distance == pytest.approx(distance, rel=1e-6)
    assert cc.audit(scenario(retyped, solver)).verdict == "equivalent"


def test_shared_code_is_located():
    audit = cc.audit(scenario(with_offset))
    (finding,) = [each for each in audit.findings if each.rule == "shared-code"]
    assert finding.location == f"{__file__}:{one_pool.__code__.co_firstlineno}"


def test_a_shared_conversion_or_decorator_does_not_convict():
    def to_db(power):
        return 10 * np.log10(power)

    def to_seconds(minutes):
        return 60 * minutes

    @logged
    def nature(t, amplitude, rate):
        return to_db(two_pools(to_seconds(t), amplitude, to_seconds(rate) / 3600))

    @logged
    def belief(t, amplitude, rate):
        return to_db(one_pool(to_seconds(t), amplitude, to_seconds(rate) / 3600))

    audit = cc.audit(scenario(nature, lambda t, y: curve_fit(belief, t, y, [1, 1]), model=belief))
    assert audit.verdict == "independent"


def test_a_shared_right_hand_side_is_model_code():
    def slope(t, y, rate):
        return -rate * y

    def nature(t, amplitude, rate):
        return solve_ivp(slope, (0, 4), [amplitude], t_eval=t, args=(rate,), rtol=1e-9).y[0]

    def euler(t, amplitude, rate):
        y = [amplitude]
        for step in np.diff(t):
            y.append(y[-1] + step * slope(0, y[-1], rate))
        return np.array(y)

    assert cc.audit(scenario(nature, lambda t, y: curve_fit(euler, t, y))).verdict == "partial"


def test_a_reparametrised_twin_is_equivalent():
    disguised = scenario(
        lambda t, height, lifetime: height * np.exp(-t / lifetime),
        truth={"height": 2.0, "lifetime": 0.7},
        estimand=lambda height, lifetime: {"amplitude": height, "rate": 1 / lifetime},
    )
    assert cc.audit(disguised).verdict == "equivalent"


def test_naming_another_model_does_not_hide_the_crime():
    assert cc.audit(scenario(one_pool, model=two_pools)).verdict == "crime"


def test_a_model_that_the_solver_contradicts_is_not_believed():
    def closed_form(t, y):
        slope = np.log(y[5] / y[0]) / (t[5] - t[0])
        return {"amplitude": y[0], "rate": -slope}

    audit = cc.audit(scenario(retyped, closed_form, model=two_pools))
    assert (audit.verdict, audit.ok) == ("unknown", False)
    assert cc.audit(scenario(two_pools, closed_form)).verdict == "unknown"


def test_a_wholly_absorbed_discrepancy_is_real():
    audit = cc.audit(scenario(lambda t, amplitude, rate: retyped(t, 1.1 * amplitude, rate)))
    assert audit.verdict == "independent"
    assert "absorbed" in rules(audit)


def test_an_unabsorbed_discrepancy_is_real_though_recovery_is_exact():
    x = np.linspace(-1, 1, 21)
    wiggle = x**2 - np.mean(x**2)  # orthogonal to a straight line

    def line(generator):
        truth = {"slope": 0.7, "intercept": 3.2}
        return scenario(generator, lambda x, y: np.polyfit(x, y, 1), truth=truth, x=x)

    audit = cc.audit(line(lambda x, slope, intercept: slope * x + intercept + wiggle))
    assert audit.verdict == "independent"
    assert "absorbed" not in rules(audit)
    assert cc.audit(line(lambda x, slope, intercept: slope * x + intercept)).verdict == "equivalent"


def test_a_discrepancy_lost_in_the_noise_is_weak():
    assert "weak" in rules(cc.audit(scenario(noise=cc.noise.Gaussian(1.0))))
    assert "weak" not in rules(cc.audit(scenario()))


def test_same_noise_is_reported_only_when_it_is_the_same():
    correlated = cc.noise.AR1(0.03, 0.7)
    assert "same-noise" in rules(cc.audit(scenario()))
    assert "same-noise" in rules(cc.audit(scenario(noise=correlated, assumed_noise=correlated)))
    assert "same-noise" not in rules(cc.audit(scenario(noise=correlated)))
    assert "same-noise" not in rules(cc.audit(scenario(noise=cc.noise.StudentT(0.03))))


CELLS = (np.arange(40) + 0.5) / 40
BUMP = np.exp(-(((CELLS - 0.4) / 0.1) ** 2))


def blur():
    return np.exp(-(((CELLS[:, None] - CELLS) / 0.05) ** 2)) / 40


def tikhonov(matrix, y, weight=1e-4):
    return np.linalg.solve(matrix.T @ matrix + weight * np.eye(40), matrix.T @ y)


def field_scenario(generator, solver):
    return scenario(generator, solver, truth={"f": BUMP}, x=None, noise=cc.noise.Gaussian(1e-4))


def test_a_regularised_crime_is_found_by_the_operators_content():
    sparse, dense = scipy.sparse.csr_array(blur()), blur()
    audit = cc.audit(field_scenario(lambda x, f: sparse @ f, lambda x, y: tikhonov(dense, y)))
    assert audit.verdict == "crime"
    assert {"shared-operator", "same-grid"} <= rules(audit)
    assert "truth-leak" not in rules(audit)
    wider = blur() ** 0.8
    honest = field_scenario(lambda x, f: wider @ f, lambda x, y: tikhonov(dense, y))
    assert cc.audit(honest).verdict == "independent"


def test_a_weight_chosen_against_the_truth_is_a_leak():
    def oracle(x, y):
        tries = [tikhonov(blur(), y, weight) for weight in np.logspace(-8, -1, 8)]
        return min(tries, key=lambda f: np.linalg.norm(f - BUMP))

    assert "truth-leak" in rules(cc.audit(field_scenario(lambda x, f: blur() ** 0.8 @ f, oracle)))


@pytest.mark.parametrize(
    ("options", "leaks"),
    [
        ({"p0": [2.0, 1.3]}, True),
        ({"p0": 1.25 * np.array([2.0, 1.3])}, True),
        ({"p0": [1.5, 1.5], "bounds": ([1.0, 0.65], [4.0, 2.6])}, True),
        ({"p0": [1.0, 1.0]}, False),
        ({"p0": [2.0, 1.0]}, False),
        ({"p0": [1.0, 0.5], "bounds": ([0, 0], [10, 5])}, False),
    ],
)
def test_starts_and_bounds_from_the_truth_leak(options, leaks):
    audit = cc.audit(scenario(solver=lambda t, y: curve_fit(one_pool, t, y, **options)))
    assert ("truth-leak" in rules(audit), audit.ok) == (leaks, not leaks)


def test_a_start_from_the_data_or_a_drawn_truth_is_no_leak():
    def solver(t, y):
        return curve_fit(one_pool, t, y, p0=[y[0], np.log(y[0] / y[1]) / t[1]])

    assert "truth-leak" not in rules(cc.audit(scenario(one_pool, solver)))
    drawn = {"amplitude": stats.norm(2, 0.1), "rate": stats.norm(1.3, 0.1)}
    at_means = scenario(solver=lambda t, y: curve_fit(one_pool, t, y, [2, 1.3]), truth=drawn)
    assert cc.audit(at_means).ok


@pytest.mark.parametrize(
    "solver",
    [
        lambda t, y: TRUTH,
        lambda t, y: {"amplitude": 5.0, "rate": 5.0},
        lambda t, y: {"amplitude": y[0], "rate": 1.3},
        cc.solvers.LeastSquares(one_pool, TRUTH),
    ],
)
def test_an_answer_that_was_known_beforehand_leaks(solver):
    audit = cc.audit(scenario(solver=solver, model=one_pool))
    assert "truth-leak" in rules(audit)
    assert not audit.ok


def test_parameters_that_trade_off_are_unidentifiable():
    def product(t, amplitude, rate):
        return amplitude * rate * t

    audit = cc.audit(scenario(solver=lambda t, y: curve_fit(product, t, y), model=product))
    assert "unidentifiable" in rules(audit)


def test_a_warm_start_is_stateful_until_the_solver_is_rebuilt():
    def make():
        last = [1.0, 1.0]

        def warm(t, y):
            last[:] = curve_fit(one_pool, t, y, p0=last)[0]
            return list(last)

        return scenario(solver=warm)

    assert "stateful-solver" in rules(cc.audit(make))
    assert "stateful-solver" not in rules(cc.run(make, 2, rebuild=True).audit)


def test_an_audit_makes_at_most_eight_fits():
    calls = []
    cc.audit(scenario(solver=lambda t, y: calls.append(1) or by_curve_fit(t, y)))
    assert 1 <= len(calls) <= 8


@pytest.mark.parametrize("wreck", [lambda: os._exit(1), lambda: time.sleep(60)])
def test_a_solver_that_dies_or_hangs_does_not_end_the_audit(wreck):
    broken = scenario(retyped, lambda t, y: wreck(), model=one_pool)
    audit = cc.audit(broken, timeout=0.1)
    assert audit.verdict == "equivalent"
    assert "lost" in audit.evidence.notes[-1]


def test_a_waiver_needs_a_reason_and_prints_it():
    audit = cc.audit(scenario(one_pool), allow_crime="tests the optimiser")
    assert (audit.verdict, audit.ok) == ("crime", True)
    assert "tests the optimiser" in " ".join(str(audit).split())
    with pytest.raises(cc.CrimecheckError, match="reason"):
        cc.audit(scenario(one_pool), allow_crime=True)


@settings(max_examples=10)
@given(st.integers(-12, 12), st.integers(-12, 12), st.sampled_from([np.float32, np.float64]))
def test_verdicts_do_not_depend_on_units_or_precision(data_power, time_power, kind):
    size, span = 10.0**data_power, 10.0**time_power

    def solver(t, y):
        return curve_fit(one_pool, t / span, y / size, [1.0, 1.0])[0] * [size, 1 / span]

    def nature(t, rate, amplitude):
        return two_pools(t / span, amplitude, rate * span).astype(kind)

    fields = {
        "truth": {"rate": 1.3 / span, "amplitude": 2.0 * size},
        "x": T * span,
        "noise": cc.noise.Gaussian(0.03 * size),
        "model": one_pool,
    }
    honest = cc.audit(scenario(nature, solver, **fields))
    assert (honest.verdict, rules(honest)) == ("independent", {"same-noise", "absorbed"})
    crime = scenario(lambda t, **truth: one_pool(t, **truth).astype(kind), solver, **fields)
    assert cc.audit(crime).verdict == "crime"


def test_reading_only_the_truths_names_or_shape_is_no_leak():
    def named(t, y):
        return dict(zip(TRUTH, by_curve_fit(t, y)[0], strict=True))

    def shaped(x, y):
        return np.zeros_like(BUMP) + tikhonov(blur(), y)

    before = BUMP.copy()
    assert cc.audit(scenario(solver=named)).ok
    assert cc.audit(field_scenario(lambda x, f: blur() ** 0.8 @ f, shaped)).ok
    assert TRUTH == {"amplitude": 2.0, "rate": 1.3}
    assert np.array_equal(BUMP, before)


def test_a_jacobian_is_not_taken_for_the_model():
    def damped(t, y):
        p = np.ones(2)
        for _ in range(20):
            decay = np.exp(-p[1] * t)
            slopes = np.c_[decay, -p[0] * t * decay]
            p = p + np.linalg.solve(
                slopes.T @ slopes + 5 * np.eye(2), slopes.T @ (y - p[0] * decay)
            )
        return p

    assert not cc.audit(scenario(retyped, damped)).ok


def test_noise_inside_the_generator_is_no_discrepancy():
    def noisy(t, amplitude, rate):
        return one_pool(t, amplitude, rate) + np.random.normal(0, 0.03, t.size)

    assert cc.audit(scenario(noisy, model=one_pool, noise=None)).verdict == "crime"


def test_a_fitted_nuisance_parameter_is_part_of_the_model():
    def model(t, amplitude, rate, baseline=0.0):
        return one_pool(t, amplitude, rate) + baseline

    start = {"amplitude": 1, "rate": 1}
    fixed, fitted = (cc.solvers.LeastSquares(model, start | more) for more in ({}, {"baseline": 0}))
    assert cc.audit(scenario(with_offset, fixed)).verdict == "partial"
    assert cc.audit(scenario(with_offset, fitted)).verdict == "crime"


def test_a_solver_whose_answer_cannot_be_read_is_refused():
    with pytest.raises(cc.CrimecheckError, match="no 'amplitude'"):
        cc.audit(scenario(solver=lambda t, y: {"a": 1, "k": 1}, model=one_pool))


def test_a_field_that_is_observed_point_by_point_has_no_grid_to_share():
    assert "same-grid" not in rules(
        cc.audit(field_scenario(lambda x, f: np.sinh(f), lambda x, y: y))
    )
