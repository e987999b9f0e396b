import math

import cloudpickle
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import odeint
from scipy.optimize import curve_fit, lsq_linear

import crimecheck as cc
from crimecheck.solvers import LeastSquares

T = np.linspace(0, 4, 30)
START = {"amplitude": 1.0, "rate": 1.0}
LINE = np.stack([np.ones(30), T], axis=1)


def decay(t, amplitude, rate):
    return amplitude * np.exp(-rate * t)


def line(t, intercept, slope):
    return intercept + slope * t


def notch(omega, centre, inner, outer):
    return 1 - inner * outer / ((omega - centre) ** 2 + (inner + outer) ** 2 / 4)


def noisy(clean, sigma=0.03, count=None, seed=0):
    shape = clean.shape if count is None else (count, *clean.shape)
    return clean + sigma * np.random.default_rng(seed).standard_normal(shape)


def table(named):
    return np.array(list(named.values())).T


def test_one_fit_agrees_with_curve_fit():
    y = noisy(decay(T, 2, 1.3))
    popt, pcov = curve_fit(decay, T, y, p0=[1, 1], xtol=1e-13, ftol=1e-13)
    estimate = LeastSquares(decay, {"rate": 1, "amplitude": 1})(T, y)
    assert table(estimate.value) == pytest.approx(popt, rel=1e-7)
    assert estimate.cov == pytest.approx(pcov, rel=1e-5)
    assert estimate.df == 28


@pytest.mark.parametrize("sigma", [1e-6, 0.03, 0.3])
def test_a_batch_agrees_with_curve_fit_to_a_hundredth_of_a_standard_error(sigma):
    ys = noisy(decay(T, 2, 1.3), sigma, 100)
    fits = LeastSquares(decay, START).fit_many(T, ys)
    peers = [curve_fit(decay, T, y, p0=[1, 1], xtol=1e-14, ftol=1e-14) for y in ys]
    errors = np.array([np.sqrt(np.diag(pcov)) for _, pcov in peers])
    assert np.abs((table(fits.value) - [popt for popt, _ in peers]) / errors).max() < 0.01
    assert table(fits.se) == pytest.approx(errors, rel=0.01)


def test_a_rows_answer_is_the_same_to_the_last_bit_whatever_the_other_rows():
    omega = np.linspace(-0.5, 0.5, 200)
    ys = noisy(notch(omega, 0.1, 0.05, 0.02), 0.005, 400)
    solver = LeastSquares(notch, {"centre": 0.09, "inner": 0.06, "outer": 0.015})
    whole = solver.fit_many(omega, ys)
    ys[5], ys[6] = np.nan, ys[6, ::-1]
    part = solver.fit_many(omega, ys[:8])
    assert 5 in part.failures
    assert np.array_equal(table(part.value)[:5], table(whole.value)[:5])


def test_replicates_share_the_model_calls_of_their_approach():
    rows = []

    def counted(t, amplitude, rate):
        rows.append(np.size(rate))
        return decay(t, amplitude, rate)

    LeastSquares(counted, START).fit_many(T, noisy(decay(T, 2, 1.3), count=2000))
    assert len(rows) < 100
    assert sum(rows) < 2000 * 6  # two Jacobians each


@pytest.mark.parametrize(
    "model",
    [
        lambda t, amplitude, rate: np.array([amplitude * math.exp(-rate * u) for u in t]),
        lambda t, amplitude, rate: decay(t, amplitude, rate) / np.sum(np.exp(-rate * t)),
        lambda t, amplitude, rate: np.cumsum(decay(t, amplitude, rate), axis=0),
        lambda t, amplitude, rate: (
            amplitude * t * np.exp(-rate * t) / np.max(t * np.exp(-rate * t))
        ),
        lambda t, amplitude, rate: decay(t, amplitude, rate if rate > 0 else 0),
        lambda t, amplitude, rate: amplitude * np.exp(np.multiply(t, -np.mean(rate), out=t)),
    ],
)
def test_a_model_that_broadcasts_wrongly_or_not_at_all_still_gets_right_answers(model):
    ys = noisy(model(T.copy(), 2, 1.3), 0.003, count=T.size)  # as many replicates as points
    fits = LeastSquares(model, START).fit_many(T, ys)
    peers = [curve_fit(lambda t, *p: model(t.copy(), *p), T, y, p0=[1, 1])[0] for y in ys]
    assert np.abs((table(fits.value) - peers) / table(fits.se)).max() < 0.01


@given(st.integers(-12, 12), st.integers(-12, 12))
def test_units_do_not_matter(of_y, of_t):
    ys, scale = noisy(decay(T, 2, 1.3), count=8), np.array([10.0**of_y, 10.0**-of_t])
    plain = LeastSquares(decay, START).fit_many(T, ys)
    solver = LeastSquares(decay, dict(zip(START, scale, strict=True)))
    scaled = solver.fit_many(T * 10.0**of_t, ys * scale[0])
    assert table(scaled.value) / scale == pytest.approx(table(plain.value), rel=1e-7)
    assert table(scaled.se) / scale == pytest.approx(table(plain.se), rel=1e-6)


def test_a_megahertz_line_at_193_terahertz_fits_as_it_does_at_zero():
    omega = np.linspace(-5e7, 5e7, 200)
    ys = noisy(notch(omega, 1e7, 5e6, 2e6), 0.005, 10)
    near, far = (
        LeastSquares(notch, {"centre": at + 9e6, "inner": 6e6, "outer": 1e6}).fit_many(
            omega + at, ys
        )
        for at in (0.0, 193e12)
    )
    gap = (table(far.value) - [193e12, 0, 0] - table(near.value)) / table(near.se)
    assert np.abs(gap).max() < 0.01


def test_a_model_in_single_precision_is_fitted():
    y = noisy(decay(T, 2, 1.3))
    single = LeastSquares(lambda t, **p: decay(t, **p).astype("f4"), START)(T, y.astype("f4"))
    assert table(single.value) == pytest.approx(curve_fit(decay, T, y)[0], rel=1e-4)


def test_noise_free_data_give_the_truth():
    estimate = LeastSquares(decay, {"amplitude": 0, "rate": 0})(T, decay(T, 2, 1.3))
    assert table(estimate.value) == pytest.approx([2, 1.3], rel=1e-12)


@given(st.floats(-1, 1), st.floats(-1, 1))
def test_bounds_give_the_constrained_minimum_and_are_never_crossed(intercept, slope):
    def guarded(t, intercept, slope):
        crossed.append(np.any(intercept < 0) or np.any(slope > 0.5))
        return line(t, intercept, slope)

    crossed, y = [], noisy(line(T, intercept, slope))
    bounds = {"intercept": (0, None), "slope": (None, 0.5)}
    estimate = LeastSquares(guarded, {"intercept": 0.0, "slope": 0.1}, bounds)(T, y)
    exact = lsq_linear(LINE, y, ([0, -np.inf], [np.inf, 0.5]), method="bvls").x
    assert table(estimate.value) == pytest.approx(exact, abs=1e-7)
    assert not any(crossed)


SIGMAS = np.linspace(0.01, 0.1, 30)
AR = 0.05**2 * 0.8 ** np.abs(np.subtract.outer(np.arange(30), np.arange(30)))


@pytest.mark.parametrize(
    ("options", "cov", "known"),
    [
        ({"sigma": SIGMAS}, np.diag(SIGMAS**2), False),
        ({"weights": SIGMAS**-2}, np.diag(SIGMAS**2), False),
        ({"sigma": AR, "absolute_sigma": True}, AR, True),
        ({"noise": cc.noise.AR1(0.05, 0.8)}, AR, True),
    ],
)
def test_weighted_fits_are_generalised_least_squares(options, cov, known):
    y, precision = noisy(line(T, 1, 2)), np.linalg.inv(cov)
    inverse = np.linalg.inv(LINE.T @ precision @ LINE)
    exact = inverse @ LINE.T @ precision @ y
    left = y - LINE @ exact
    estimate = LeastSquares(line, {"intercept": 0, "slope": 0}, **options)(T, y)
    assert table(estimate.value) == pytest.approx(exact, rel=1e-8)
    assert estimate.cov == pytest.approx(
        inverse * (known or left @ precision @ left / 28), rel=1e-6
    )
    assert estimate.df == (None if known else 28)


def test_poisson_weights_follow_the_curve_and_solve_the_likelihood_equations():
    counts = np.random.default_rng(0).poisson(decay(T, 200, 1.0))
    fit = LeastSquares(decay, {"amplitude": 150, "rate": 1.2}, noise=cc.noise.Poisson())(T, counts)
    curve = decay(T, **fit.value)
    assert LINE.T @ curve == pytest.approx(LINE.T @ counts, rel=1e-5)


def test_correlated_weights_that_follow_the_curve_are_those_of_the_fit():
    noise = cc.noise.LevelDependent(0.05) + cc.noise.AR1(0.01, 0.5)
    y = noise(decay(T, 2, 1.3), np.random.default_rng(0))
    fit = LeastSquares(decay, START, noise=noise)(T, y)
    peer = curve_fit(decay, T, y, sigma=noise.covariance(decay(T, **fit.value)).dense())[0]
    assert table(fit.value) == pytest.approx(peer, rel=1e-5)


@pytest.mark.parametrize(("sandwich", "covers"), [(True, True), (False, False)])
def test_the_sandwich_covers_where_the_noise_is_not_as_assumed(sandwich, covers):
    scenario = cc.Scenario(
        truth={"amplitude": 2.0, "rate": 1.3},
        x=np.linspace(0, 4, 100),
        generator=decay,
        noise=cc.noise.LevelDependent(0.05),
        solver=LeastSquares(decay, START, sandwich=sandwich),
    )
    assert (cc.run(scenario, 1000).summary["coverage"].min() > 0.91) == covers


def test_complex_data_several_outputs_arrays_and_defaults():
    def model(t, poles, gain, delay=0.5):
        return {"field": gain / (poles[0] + 1j * (t - poles[1])), "trace": gain * t[:7] + delay}

    clean = model(T, [0.4, 2.0], 3.0)
    ys = {name: noisy(each, 1e-6, 6) for name, each in clean.items()}
    fits = LeastSquares(model, {"poles": [0.6, 1.8], "gain": 1}).fit_many(T, ys)
    assert fits.value["poles"] == pytest.approx(np.tile([0.4, 2.0], (6, 1)), rel=1e-5)
    assert fits[0].df == 2 * 30 + 7 - 3


def test_a_start_that_raises_costs_its_own_row_alone():
    def start(t, y):
        return {"amplitude": math.sqrt(y[0]) ** 2, "rate": 1.0}

    ys = noisy(decay(T, 2, 1.3), count=6)
    ys[0, 0] = -1
    fits = cloudpickle.loads(cloudpickle.dumps(LeastSquares(decay, start))).fit_many(T, ys)
    assert list(fits.failures) == [0]
    assert fits.value["rate"][1:] == pytest.approx(1.3, abs=0.1)


def test_a_start_on_a_saddle_still_reaches_the_minimum():
    omega = np.linspace(-0.5, 0.5, 200)
    solver = LeastSquares(notch, {"centre": 0.1, "inner": 0.01, "outer": 0.01})
    value = solver(omega, notch(omega, 0.1, 0.05, 0.02)).value
    assert sorted([value["inner"], value["outer"]]) == pytest.approx([0.02, 0.05])


def test_a_ring_at_critical_coupling_is_fitted_in_few_calls_and_to_its_minimum():
    def counted(omega, centre, inner, outer):
        rows.append(np.size(centre))
        return notch(omega, centre, inner, outer)

    def unfolded(omega, centre, total, product):  # no fold, and real rates while product ≤ 1
        return 1 - product * total**2 / 4 / ((omega - centre) ** 2 + total**2 / 4)

    rows, omega = [], np.linspace(-0.5, 0.5, 200)
    ys = noisy(notch(omega, 0.1, 0.035, 0.035), 0.005, 40)
    solver = LeastSquares(counted, {"centre": 0.09, "inner": 0.06, "outer": 0.015})
    fits = solver.fit_many(omega, ys)
    assert sum(rows) < 60 * len(ys)
    limits = ([-1, 0, 0], [1, 1, 1])
    for y, found in zip(ys, table(fits.value), strict=True):
        best = curve_fit(unfolded, omega, y, [0.1, 0.07, 0.99], bounds=limits, gtol=1e-14)[0]
        costs = [np.sum((y - fit) ** 2) for fit in (notch(omega, *found), unfolded(omega, *best))]
        assert costs[0] - costs[1] < (0.01 * 0.005) ** 2
    assert np.isfinite(table(fits.se)).all()
    assert np.array_equal(table(solver.fit_many(omega, ys[:5]).value), table(fits.value)[:5])


def test_replicates_share_their_approach_from_a_start_so_poor_that_it_needs_damping():
    def logistic(t, top, rate, middle):
        rows.append(np.size(top))
        return top / (1 + np.exp(-rate * (t - middle)))

    rows = []
    ys = noisy(logistic(T, 2, 1.5, 2), 0.02, 500)
    fits = LeastSquares(logistic, {"top": 1, "rate": 1.5, "middle": 0.6}).fit_many(T, ys)
    assert sum(rows) < 16 * len(ys)  # four Jacobians each
    peers = [curve_fit(logistic, T, y, p0=[2, 1.5, 2])[0] for y in ys[:20]]
    assert np.abs((table(fits.value)[:20] - peers) / table(fits.se)[:20]).max() < 0.01


def test_a_squared_parameter_may_rest_at_zero_alone_and_in_a_batch():
    solver = LeastSquares(lambda t, slope, root: slope * t + root**2, {"slope": 1.0, "root": 0.3})
    ys = noisy(line(T, -0.02, 2), count=12)
    exact = np.array([lsq_linear(LINE, y, ([0, -np.inf], np.inf), method="bvls").x for y in ys])
    alone = np.array([table(solver(T, y).value) for y in ys])
    for slope, root in (alone.T, table(solver.fit_many(T, ys).value).T):
        assert np.column_stack([root**2, slope]) == pytest.approx(exact, abs=2e-5)


def test_a_model_that_cannot_broadcast_shares_its_calls_and_its_rows_stay_independent():
    def scalar(t, amplitude, rate):
        calls.append(float(rate))
        return decay(t, amplitude, rate)

    calls, ys = [], noisy(decay(T, 2, 1.3), count=400)
    solver = LeastSquares(scalar, START)
    whole = solver.fit_many(T, ys)
    assert len(calls) < 2 * len(ys)  # a whole Jacobian of its own would take three
    assert np.array_equal(table(solver.fit_many(T, ys[:2]).value), table(whole.value)[:2])


@pytest.mark.parametrize("sigma", [0.003, 0.03, 0.1])
def test_the_calls_that_such_a_model_is_spared_cost_no_accuracy(sigma):
    def scalar(t, rate):
        return np.exp(-float(rate) * t)

    t = np.linspace(0.1, 6, 30)
    ys = noisy(scalar(t, 2), sigma, 60)
    fits = LeastSquares(scalar, {"rate": 1}).fit_many(t, ys)
    peers = [curve_fit(scalar, t, y, p0=[2], xtol=1e-14, ftol=1e-14)[0] for y in ys]
    assert np.abs((table(fits.value) - peers) / table(fits.se)).max() < 0.01


def two_pools(t, fast, fast_rate, slow, slow_rate):
    """Strongly correlated parameters. Like an integrator, it takes one set of them at a time."""
    return float(fast) * np.exp(-fast_rate * t) + slow * np.exp(-slow_rate * t)


POOLS = {"fast": 1.5, "fast_rate": 2.0, "slow": 1.2, "slow_rate": 0.5}


@pytest.mark.parametrize("sigma", [0.001, 0.03])  # a polynomial will do at the first only
@pytest.mark.parametrize("most", [np.inf, 2.0])
def test_fits_on_a_shared_polynomial_agree_with_curve_fit_and_keep_their_bounds(sigma, most):
    def guarded(t, **named):
        seen.append(float(named["fast"]))
        return two_pools(t, **named)

    seen, ys = [], noisy(two_pools(T, 2, 3, 1, 0.4), sigma, 20)
    fits = LeastSquares(guarded, POOLS, {"fast": (None, most)}).fit_many(T, ys)
    tight = {"xtol": 1e-13, "ftol": 1e-13, "gtol": 1e-13, "bounds": (0, [most, 99, 99, 99])}
    peers = [curve_fit(two_pools, T, y, [1.9, 3, 1, 0.4], **tight) for y in ys]
    errors = np.array([np.sqrt(np.diag(pcov)) for _, pcov in peers])
    assert np.abs((table(fits.value) - [popt for popt, _ in peers]) / errors).max() < 0.01
    assert table(fits.se) == pytest.approx(errors, rel=0.02)
    assert max(seen) <= most


def test_sharing_saves_calls_for_one_truth_and_is_left_out_for_varied_ones():
    def calls_of(fit, ys):
        calls.clear()
        fit(T, ys)
        return len(calls) / len(ys)

    def counted(t, **named):
        calls.append(1)
        return two_pools(t, **named)

    calls = []
    solver = LeastSquares(counted, POOLS)
    alike = noisy(two_pools(T, 2, 3, 1, 0.4), 0.003, 500)
    assert calls_of(solver.fit_many, alike) < 5  # one Jacobian of its own would take five
    varied = alike[:20] * np.linspace(0.7, 1.4, 20)[:, None]
    assert calls_of(solver.for_varied_truths().fit_many, varied) < calls_of(solver.fit_many, varied)


def test_parameters_that_the_data_do_not_determine_get_no_standard_error():
    solver = LeastSquares(lambda t, a, b, c: a * b * t + c, {"a": 1, "b": 2, "c": 0})
    y = noisy(line(T, 1, 6))
    estimate = solver(T, y)
    assert estimate.value["a"] * estimate.value["b"] == pytest.approx(np.polyfit(T, y, 1)[0])
    assert np.isnan(table(estimate.se)).tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("solver", "message"),
    [
        (LeastSquares(decay, {"amplitude": 100, "rate": 30}, max_iterations=1), "did not converge"),
        (LeastSquares(lambda t, a, b: a * t + 0 * b, {"a": 1, "b": 1}), "no effect"),
        (LeastSquares(lambda t, a: np.log(a) * t, {"a": -1}), "not finite"),
    ],
)
def test_a_failed_fit_raises(solver, message):
    with pytest.raises(cc.FitError, match=message):
        solver(T, noisy(decay(T, 2, 1.3)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": [1, 1]}, "must be a dict"),
        ({"start": {"amplitude": 1}}, "rate"),
        ({"start": {"amplitude": 1, "rate": np.nan}}, "finite"),
        ({"bounds": {"rat": (0, 1)}}, "Did you mean 'rate'"),
        ({"bounds": {"rate": (2, 1)}}, "lower < upper"),
        ({"bounds": {"rate": (2, 3)}}, "outside its bounds"),
        ({"sigma": 1, "weights": 1}, "not several"),
        ({"sigma": np.zeros(30)}, "above 0"),
        ({"sigma": np.ones(7)}, "shape"),
        ({"noise": 0.1}, "use sigma"),
        ({"model": lambda t, amplitude, rate: t[:5]}, "Make the two agree"),
        ({"model": lambda t, amplitude, rate: t.nonsense}, "AttributeError"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(cc.CrimecheckError, match=message):
        LeastSquares(**{"model": decay, "start": START} | options)(T, T)


def test_a_model_with_rounding_of_its_own_converges_on_noise_free_data():
    def rough(t, amplitude, rate):
        return decay(t, amplitude, rate) * (1 + 1e-12 * np.sin(1e15 * (rate + amplitude * t)))

    estimate = LeastSquares(rough, START)(T, decay(T, 2.0, 1.3))
    assert estimate.value == pytest.approx({"amplitude": 2.0, "rate": 1.3}, rel=1e-9)


def excess_over_scipy(model, t, ys, fits, start, sigma):
    """By how much each fit's χ² exceeds that of `curve_fit` from this start."""
    peers = [curve_fit(model, t, y, start)[0] for y in ys]
    ours, theirs = (np.array([model(t, *row) for row in p]) for p in (table(fits.value), peers))
    return np.sum((ys - ours) ** 2 - (ys - theirs) ** 2, axis=1) / sigma**2


def test_shared_steps_do_not_throw_a_fit_down_a_flat_valley():
    def substrate(t, top, half, first):
        return odeint(lambda s, t: -top * s / (half + s), first, t, rtol=1e-9, atol=1e-11)[:, 0]

    t = np.linspace(0, 8, 25)
    ys = noisy(substrate(t, 4, 10, 2), count=150, seed=1)[[52, 68, 97, 133]]
    fits = LeastSquares(substrate, {"top": 2, "half": 4, "first": 3}).fit_many(t, ys)
    assert excess_over_scipy(substrate, t, ys, fits, [4, 10, 2], 0.03).max() < 1e-3


@pytest.mark.filterwarnings("ignore::scipy.optimize.OptimizeWarning")
@pytest.mark.filterwarnings("ignore::scipy.integrate.ODEintWarning")
def test_an_integrated_model_is_fitted_on_its_fold():
    def product(t, gain, loss, first):  # the two rates can be swapped, so it folds where they meet
        def rates(amounts, t):
            return [-gain * amounts[0], gain * amounts[0] - loss * amounts[1]]

        return odeint(rates, [first, 0], t, rtol=1e-9, atol=1e-11)[:, 1]

    t = np.linspace(0, 8, 25)
    ys = noisy(product(t, 1, 0.7, 2), 0.02, count=150, seed=1)[[7, 31, 59, 67]]
    solver = LeastSquares(product, {"gain": 2, "loss": 0.3, "first": 1})
    fits = solver.fit_many(t, ys)
    assert excess_over_scipy(product, t, ys, fits, [1, 0.7, 2], 0.02).max() < 1e-3
    assert solver(t, ys[2]).value["gain"] == pytest.approx(fits.value["gain"][2], rel=1e-2)


def test_a_fit_does_not_zigzag_along_a_kink():
    def hinge(t, corner, level, slope):
        rows.append(np.size(corner))
        return level + slope * np.maximum(t - corner, 0)

    rows, t = [], np.linspace(0, 8, 25)
    ys = noisy(hinge(t, 4, 1, 0.5), 0.2, count=150, seed=1)
    fits = LeastSquares(hinge, {"corner": 3.1, "level": 0, "slope": 1}).fit_many(t, ys)
    assert sum(rows) < 100 * len(ys)
    for y, found in zip(ys, table(fits.value), strict=True):  # given the corner, the rest is linear
        design = np.column_stack([np.ones(25), np.maximum(t - found[0], 0)])
        assert np.sum((y - hinge(t, *found)) ** 2) - np.linalg.lstsq(design, y)[1] < 0.1 * 0.2**2


def test_a_fit_does_not_stall_where_its_integrator_changes_step():
    def chain(t, gain, loss, first):
        def rates(amounts, t):
            return [-gain * amounts[0], gain * amounts[0] - loss * amounts[1] ** 2]

        return odeint(rates, [first, 0], t)[:, 1]

    t = np.linspace(0, 10, 30)
    ys = noisy(chain(t, 0.9, 0.3, 3), count=3000, seed=1)[[2623]]
    fits = LeastSquares(chain, {"gain": 0.6, "loss": 0.5, "first": 2}).fit_many(t, ys)
    value, cov = curve_fit(chain, t, ys[0], [0.9, 0.3, 3], epsfcn=1e-8)
    assert table(fits.value)[0] == pytest.approx(value, abs=1e-3)
    assert table(fits.se)[0] == pytest.approx(np.sqrt(np.diag(cov)), rel=0.01)
