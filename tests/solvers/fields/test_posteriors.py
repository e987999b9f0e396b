import cloudpickle
import numpy as np
import pytest
import scipy
from hypothesis import given
from hypothesis import strategies as st

import crimecheck as cc
from crimecheck.solvers import ApproximationError, GaussNewton, LinearGaussian
from crimecheck.solvers.fields.prior import exponential_covariance

RNG = np.random.default_rng(0)
MATRIX, FINE, Y = RNG.random((9, 6)), RNG.random((9, 12)), RNG.standard_normal(9)
PROJECTION = np.kron(np.eye(6), [0.5, 0.5])
PRIOR, FINE_PRIOR = (exponential_covariance(np.linspace(0, 1, n), 0.4, 1.5) for n in (6, 12))
MEAN = np.linspace(0.1, 0.4, 6)


def conditioned(mean, cov, cross, expected, data_cov):
    gain = cross @ np.linalg.inv(data_cov)
    return mean + gain @ (Y - expected), cov - gain @ cross.T


def textbook(matrix, mean, cov, noise):
    return conditioned(mean, cov, cov @ matrix.T, matrix @ mean, matrix @ cov @ matrix.T + noise)


def assert_posterior(estimate, expected, tolerance=1e-9):
    assert estimate.value["field"] == pytest.approx(expected[0], abs=tolerance)
    assert estimate.cov == pytest.approx(expected[1], abs=tolerance)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csc_array])
@pytest.mark.parametrize("prior", [PRIOR, np.outer(MEAN, MEAN), np.diag([0.0, 1, 2, 3, 4, 5])])
def test_the_posterior_is_the_textbooks_even_for_a_singular_prior(form, prior):
    noise = 0.09 * scipy.linalg.toeplitz(0.5 ** np.arange(9))
    solver = LinearGaussian(form(MATRIX), prior_cov=prior, prior_mean=MEAN, sigma=noise)
    assert_posterior(solver(None, Y), textbook(MATRIX, MEAN, prior, noise))


def test_very_low_noise_leaves_the_prior_on_what_the_data_cannot_see():
    estimate = LinearGaussian([[1.0, 1.0]], prior_cov=2.0, sigma=1e-12)(None, [3.0])
    assert_posterior(estimate, ([1.5, 1.5], np.array([[1, -1], [-1, 1]])))


@given(st.integers(-12, 12), st.integers(-12, 12))
def test_units_do_not_matter(data_power, field_power):
    def fits(data, unit):
        options = {"sigma": 0.3 * data, "prior_cov": PRIOR * unit**2, "prior_mean": MEAN * unit}
        fine = {**options, "prior_cov": FINE_PRIOR * unit**2, "prior_mean": unit}
        solvers = [
            LinearGaussian(MATRIX * data / unit, **options),
            ApproximationError(MATRIX * data / unit, FINE * data / unit, PROJECTION, **fine),
            GaussNewton(lambda x, field: data * MATRIX @ np.sinh(field / unit), **options),
        ]
        made = [solver(None, Y * data) for solver in solvers]
        return np.array([[each.value["field"], each.se["field"]] for each in made]) / unit

    assert fits(10.0**data_power, 10.0**field_power) == pytest.approx(fits(1, 1), abs=1e-6)


def test_both_corrections_are_their_formulas():
    mean, white = np.linspace(0, 1, 12), 0.01 * np.eye(9)
    options = {"prior_cov": FINE_PRIOR, "prior_mean": mean, "sigma": 0.1}
    full_mean, full_cov = textbook(FINE, mean, FINE_PRIOR, white)
    full = ApproximationError(MATRIX, FINE, PROJECTION, form="full", **options)(None, Y)
    assert_posterior(full, (PROJECTION @ full_mean, PROJECTION @ full_cov @ PROJECTION.T))

    cov, error = PROJECTION @ FINE_PRIOR @ PROJECTION.T, FINE - MATRIX @ PROJECTION
    total = MATRIX @ cov @ MATRIX.T + error @ FINE_PRIOR @ error.T + white
    sparse = [scipy.sparse.csr_array(each) for each in (MATRIX, FINE, PROJECTION)]
    expected = conditioned(PROJECTION @ mean, cov, cov @ MATRIX.T, FINE @ mean, total)
    assert_posterior(ApproximationError(*sparse, **options)(None, Y), expected)


def test_gauss_newton_on_a_linear_model_is_the_exact_posterior_with_model_errors_as_noise():
    draws = 0.2 + 0.1 * np.random.default_rng(1).standard_normal((30, 9))
    solver = GaussNewton(
        lambda x, field: MATRIX @ field,
        prior_mean=MEAN,
        prior_cov=PRIOR,
        sigma=0.3,
        model_errors=draws,
    )
    expected = textbook(MATRIX, MEAN, PRIOR, 0.09 * np.eye(9) + np.cov(draws.T))
    assert_posterior(solver(None, Y + draws.mean(axis=0)), expected, 1e-4)


def exponential(x, field):
    return MATRIX @ np.exp(field)


@pytest.mark.parametrize(
    "jacobian", [None, lambda x, u: scipy.sparse.csr_array(MATRIX * np.exp(u))]
)
@pytest.mark.parametrize("sigma", [0.05, 1e-7])
def test_gauss_newton_finds_the_minimum_that_scipy_does(jacobian, sigma):
    y, root = exponential(None, np.cos(np.arange(6))) + sigma * Y, np.linalg.cholesky(PRIOR)

    def residuals(u):
        return np.r_[(exponential(None, u) - y) / sigma, np.linalg.solve(root, u - MEAN)]

    peer = scipy.optimize.least_squares(residuals, MEAN, xtol=1e-15, ftol=1e-15)
    se = np.sqrt(np.diag(np.linalg.inv(peer.jac.T @ peer.jac)))
    solver = GaussNewton(
        exponential, prior_mean=MEAN, prior_cov=PRIOR, sigma=sigma, jacobian=jacobian
    )
    estimate = cloudpickle.loads(cloudpickle.dumps(solver))(None, y)
    assert np.abs((estimate.value["field"] - peer.x) / se).max() < 0.03
    assert estimate.se["field"] == pytest.approx(se, rel=0.01)


def test_gauss_newton_reports_a_wrong_jacobian_too_few_steps_and_bad_data():
    options = {"prior_mean": MEAN, "prior_cov": PRIOR, "sigma": 0.01}
    y = exponential(None, np.cos(np.arange(6)))
    with pytest.raises(cc.FitError, match="Check the Jacobian"):
        GaussNewton(exponential, jacobian=lambda x, u: -MATRIX, **options)(None, y)
    with pytest.raises(cc.FitError, match="did not converge"):
        GaussNewton(exponential, max_iterations=2, **options)(None, y)
    solver = GaussNewton(exponential, **options)
    together = solver.fit_many(None, np.array([2 * y, y * np.nan, y]))
    assert list(together.failures) == [1]
    assert together.value["field"][2] == pytest.approx(solver(None, y).value["field"])


def linear(**changes):
    return LinearGaussian(MATRIX, **{"prior_cov": PRIOR, "sigma": 1.0} | changes)


def nonlinear(model=exponential, **changes):
    return GaussNewton(model, **{"prior_mean": MEAN, "prior_cov": 1.0, "sigma": 1.0} | changes)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: linear(sigma=None), "needs the size of the noise"),
        (lambda: linear(prior_cov=FINE_PRIOR), "6 × 6 matrix"),
        (lambda: linear(prior_cov=PRIOR - np.eye(6)), "no negative eigenvalue"),
        (lambda: linear(prior_cov=np.triu(PRIOR)), "symmetric"),
        (lambda: linear(prior_mean=np.ones(4)), "prior_mean has shape"),
        (lambda: LinearGaussian(scipy.sparse.eye_array(10**5), prior_cov=1, sigma=1), "limit"),
        (lambda: ApproximationError(MATRIX, FINE, PROJECTION.T, prior_cov=1, sigma=1), "shapes"),
        (lambda: ApproximationError(MATRIX, FINE, PROJECTION, prior_cov=1, form="ful"), "'full'"),
        (lambda: nonlinear(prior_mean=0.0), "field's shape"),
        (lambda: nonlinear(lambda x, a, b: a), r"\(x, field\)"),
        (lambda: nonlinear()(None, Y[:5]), "Make the two agree"),
        (lambda: nonlinear(jacobian=lambda x, u: MATRIX.T)(None, Y), "a row for each datum"),
        (lambda: nonlinear(model_errors=Y)(None, Y), "two or more draws"),
    ],
)
def test_bad_input_is_refused_with_its_cause(make, message):
    with pytest.raises(cc.CrimecheckError, match=message):
        make()
