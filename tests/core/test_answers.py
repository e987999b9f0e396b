"""The results of other libraries, on a straight line whose solution has a closed form."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.optimize import curve_fit, least_squares, minimize

import crimecheck as cc
from crimecheck.core.readings import Reader

X = np.linspace(0, 1, 8)
Y = 1 + 2 * X + 0.1 * np.cos(7 * np.arange(8))
EXACT = stats.linregress(X, Y)
STUDENT = EXACT.slope + stats.t.ppf([0.025, 0.975], 6) * EXACT.stderr
NORMAL = EXACT.slope + stats.norm.ppf([0.025, 0.975]) * EXACT.stderr
NAMES = ["intercept", "slope"]  # the other way round from the model's


def line(x, slope, intercept):
    return slope * x + intercept


def read(result, model=line, target=None, units=None):
    return Reader(target or {"intercept": 1.0, "slope": 2.0}, model, X.size, units).estimate(result)


VALUE, COV = curve_fit(line, X, Y)
SERIES, TABLE = pd.Series(VALUE[::-1], NAMES), pd.DataFrame(COV[::-1, ::-1], NAMES, NAMES)


@pytest.mark.parametrize(
    "result",
    [
        (SERIES, TABLE),
        (SERIES[::-1], TABLE),
        (SERIES.to_dict(), COV[::-1, ::-1]),
        (VALUE[::-1], TABLE),
        [list(VALUE), COV.tolist()],
        cc.Estimate(value=SERIES[::-1], cov=TABLE, df=6),
        curve_fit(line, X, Y, full_output=True),
        EXACT,
    ],
)
def test_labels_beat_positions(result):
    assert read(result).limits()["slope"] == pytest.approx(STUDENT, rel=1e-5)


def test_records_and_one_row_tables_are_read_by_name():
    record = dataclasses.make_dataclass("Fit", [*NAMES, "note"])(*SERIES, "fine")
    structured = np.array(tuple(SERIES), dtype=[(name, float) for name in NAMES])
    for result in (record, structured, SERIES.to_frame(), SERIES.to_frame().T):
        assert read(result).value == pytest.approx(SERIES.to_dict())


def test_statsmodels_gives_its_own_interval():
    ols = pytest.importorskip("statsmodels.regression.linear_model").OLS
    model = ols(Y, pd.DataFrame({"intercept": 1.0, "slope": X}))
    assert read(model.fit()).limits()["slope"] == pytest.approx(STUDENT)
    for fit in (model.fit(cov_type="HC3"), model.fit(cov_type="HC1", use_t=True)):
        assert read(fit).limits()["slope"] == pytest.approx(fit.conf_int().loc["slope"].tolist())
    bare = ols(Y, np.column_stack([X, np.ones(8)])).fit()
    assert read(bare).limits()["slope"] == pytest.approx(STUDENT)
    by_its_names = read(bare, lambda x, const, x1: x, {"const": 1.0, "x1": 2.0})
    assert by_its_names.limits()["x1"] == pytest.approx(STUDENT)


def test_orthogonal_regression_with_exact_x_is_least_squares():
    odr_fit = pytest.importorskip("odrpack").odr_fit
    fit = odr_fit(lambda x, p: line(x, *p), X, Y, [1.0, 1.0], task="OLS")
    assert read(fit).limits()["slope"] == pytest.approx(STUDENT, rel=1e-4)


def test_xarray_is_read_by_its_names_and_dimensions():
    xr = pytest.importorskip("xarray")
    assert read(xr.DataArray(VALUE)).value["slope"] == VALUE[0]
    assert read(xr.DataArray(SERIES)).value["slope"] == VALUE[0]
    fit = xr.DataArray(Y, {"x": X}).curvefit("x", line)
    assert read(fit).limits()["slope"] == pytest.approx(STUDENT, rel=1e-5)
    draws = np.arange(1.0, 40).reshape(3, 13)
    posterior = xr.Dataset({"slope": (("draw", "chain"), draws.T), "intercept": 1.0})
    stacked = posterior.stack(sample=("chain", "draw"))
    for result in (posterior, stacked, xr.DataTree.from_dict({"posterior": posterior})):
        assert read(result).value["slope"] == 20
        assert read(result).limits()["slope"] == pytest.approx((1, 39))


@pytest.mark.parametrize("chains", [1, 3])
def test_draws_by_chain_are_pooled(chains):
    draws = np.arange(1.0, 40).reshape(chains, -1)
    estimate = read(cc.Estimate(draws={"slope": draws, "intercept": -draws, "sigma": draws}))
    assert estimate.value == {"slope": 20, "intercept": -20, "sigma": 20}
    assert estimate.limits()["slope"] == pytest.approx((1, 39))


def test_uncertain_numbers_keep_their_covariance():
    values = pytest.importorskip("uncertainties").correlated_values(VALUE, COV)
    for result in (values, np.array(values), dict(zip(NAMES[::-1], values, strict=True))):
        assert read(result).limits()["slope"] == pytest.approx(NORMAL, rel=1e-5)
        assert read(result).cov == pytest.approx(COV)


@pytest.mark.parametrize("library", ["pint", "astropy.units"])
def test_quantities_are_converted_to_one_unit(library):
    quantity = pytest.importorskip(library).Quantity
    value = {"slope": quantity(2.0, "V"), "intercept": quantity(1.0, "V")}
    answer = cc.Estimate(value=value, se={"slope": quantity(100.0, "mV")})
    assert read(answer).se["slope"] == pytest.approx(0.1)
    assert read(tuple(value.values())).value == {"slope": 2, "intercept": 1}
    millivolt = cc.Estimate(value={"slope": quantity(1.0, "mV")}).units
    assert read(answer, units=millivolt).se["slope"] == pytest.approx(100)
    assert read(quantity(VALUE, "V"), units=millivolt).value["slope"] == pytest.approx(
        1e3 * VALUE[0]
    )
    with pytest.raises(cc.CrimecheckError, match="converted"):
        cc.Estimate(value=value, se={"slope": quantity(1.0, "s")})


def test_tensors_that_need_gradients_are_read():
    torch = pytest.importorskip("torch")
    values = torch.tensor([2.0, 1.0], requires_grad=True)
    slope, intercept = values
    forms = [values, values[None], values.bfloat16(), (slope, intercept), (values, torch.eye(2))]
    for result in [
        *forms,
        (slope[None], intercept[None]),
        {"intercept": intercept[None, None], "slope": slope},
    ]:
        assert np.ravel(read(result).value["intercept"]) == [1]


@pytest.mark.parametrize("method", ["BFGS", "CG"])
def test_precision_loss_is_a_failure_only_away_from_the_minimum(method):
    def chi_square(p, y=Y):
        return np.sum(((line(X, *p) - y) / 0.01) ** 2)

    data = Y + np.random.default_rng(0).normal(0, 0.01, (10, 8))
    fits = [minimize(chi_square, [1, 1], (y,), method) for y in data]
    assert sum(not fit.success for fit in fits) > 3
    slopes = [read(fit).value["slope"] for fit in fits]
    assert slopes == pytest.approx(np.polyfit(X, data.T, 1)[0], rel=1e-5)
    misled = minimize(chi_square, [1, 1], method=method, jac=lambda p: np.array([3e4, 1e4]) * p)
    with pytest.raises(cc.FitError, match="precision loss"):
        read(misled)


def test_a_loss_of_the_users_own_gets_no_interval():
    def quartic_root(z):
        return np.array([4 * ((1 + z) ** 0.25 - 1), (1 + z) ** -0.75, -0.75 * (1 + z) ** -1.75])

    fit = least_squares(lambda p: line(X, *p) - Y, [1, 1], loss=quartic_root, f_scale=0.05)
    assert read(fit).limits() == {}


@pytest.mark.parametrize(
    ("result", "target", "cause"),
    [
        ((1.0, 0.1), {"intercept": 1.0}, "values with their errors"),
        ((SERIES, TABLE.rename(columns={"slope": "b"})), None, "labelled"),
        ((VALUE, np.array([[1.9, 2.1], [0.9, 1.1]])), None, "not symmetric"),
        (TABLE, None, "draws=table"),
        (pd.Series([1.0, 2.0], ["slope", "slope"]), None, "twice"),
        ({"slope": np.ones(99), "intercept": np.ones(99)}, None, "draws="),
        (cc.Estimate(draws=dict.fromkeys(NAMES, np.ones((99, 2)))), None, "first axis"),
        ({"slope": 1j, "intercept": "1.0"}, None, "no real numbers"),
        (object(), None, r"cc.Estimate\(value=\{'slope'"),
    ],
)
def test_what_could_be_read_in_two_ways_or_in_none_is_refused(result, target, cause):
    with pytest.raises(cc.CrimecheckError, match=cause):
        read(result, target=target)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_scipys_orthogonal_regression_is_read_as_odrpacks_is():
    odr = pytest.importorskip("scipy.odr")
    problem = odr.ODR(odr.Data(X, Y), odr.Model(lambda p, x: line(x, *p)), [1.0, 1.0])
    problem.set_job(fit_type=2)  # x is exact
    assert read(problem.run()).limits()["slope"] == pytest.approx(STUDENT, rel=1e-4)
    cut_short = odr.ODR(odr.Data(X, Y), odr.exponential, [9.0, 9.0], maxit=1).run()
    with pytest.raises(cc.FitError, match="limit"):
        read(cut_short)


def test_minuits_values_keep_their_names():
    from iminuit import Minuit

    def squares(intercept, slope):
        return np.sum((Y - line(X, slope, intercept)) ** 2) / 0.1**2

    fit = Minuit(squares, 0, 0).migrad()
    assert read(fit.values).value["slope"] == pytest.approx(EXACT.slope, rel=1e-4)
    se = read((fit.values, fit.covariance)).se["slope"]
    assert se == pytest.approx(0.1 / np.sqrt(X.size * X.var()), rel=1e-3)
    unnamed = Minuit(lambda p: squares(*p[::-1]), [0, 0]).migrad()
    assert read(unnamed.values).value["slope"] == pytest.approx(EXACT.slope, rel=1e-4)


# With a flat prior and this noise, the posterior's interval is the normal one of least squares.
SIGMA = EXACT.stderr * np.sqrt(X.size * X.var())


def test_lmfits_sampler_gives_its_draws():
    import lmfit

    pytest.importorskip("emcee")
    np.random.seed(0)
    fit = lmfit.minimize(
        lambda p: (line(X, p["slope"].value, p["intercept"].value) - Y) / SIGMA,
        lmfit.create_params(intercept=1, slope=2),
        method="emcee",
        steps=400,
        burn=100,
        nwalkers=12,
        seed=0,
        progress=False,
    )
    assert read(fit).limits()["slope"] == pytest.approx(NORMAL, abs=EXACT.stderr / 2)


def test_numpyros_sampler_gives_the_draws_of_all_its_chains():
    numpyro = pytest.importorskip("numpyro")
    import jax

    def energy(p):
        return ((line(X, p["slope"], p["intercept"]) - Y) ** 2).sum() / (2 * SIGMA**2)

    sampler = numpyro.infer.MCMC(
        numpyro.infer.HMC(potential_fn=energy, trajectory_length=0.15, step_size=0.01),
        num_warmup=0,
        num_samples=1500,
        num_chains=2,
        chain_method="vectorized",
        progress_bar=False,
    )
    start = {"intercept": jax.numpy.ones(2), "slope": jax.numpy.full(2, 2.0)}
    sampler.run(jax.random.PRNGKey(0), init_params=start)
    assert read(sampler).draws["slope"].shape == (3000,)
    assert read(sampler).limits()["slope"] == pytest.approx(NORMAL, abs=EXACT.stderr / 2)
