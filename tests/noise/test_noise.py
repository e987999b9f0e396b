import tracemalloc

import numpy as np
import pytest
from scipy import fft, signal, stats

import crimecheck as cc
from crimecheck.core.covariance import eigen_root, pivoted_root
from crimecheck.noise.combined import covariance_of

CLEAN = np.array([4.0, 9.0, 16.0, 25.0, 3.0, 7.0])
LAG = np.abs(np.subtract.outer(np.arange(6), np.arange(6)))
RAMP = np.arange(6) / 5
noise = cc.noise

CASES = [
    (noise.Gaussian(0.5), 0.25 * np.eye(6)),
    (noise.LevelDependent(0.1, floor=0.3), np.diag(0.09 + 0.01 * CLEAN**2)),
    (noise.LogNormal(0.2), np.diag(stats.lognorm(0.2, scale=CLEAN).var())),
    (noise.StudentT(0.5, df=9), 0.25 * np.eye(6)),
    (noise.Outliers(0.3, 2.0), 1.2 * np.eye(6)),
    (noise.Poisson(scale=2), np.diag(CLEAN / 2)),
    (noise.AR1(2.0, 0.8), 4 * 0.8**LAG),
    (noise.Correlated(1 / (1 + LAG)), 1 / (1 + LAG)),
    (noise.Kernel(lambda a, b: np.exp(-abs(a - b)), np.arange(6)), np.exp(-LAG)),
    (noise.Drift(3.0) + noise.Gaussian(1.0), 9 * np.outer(RAMP, RAMP) + np.eye(6)),
]


def drawn_as_stated(model, expected):
    sample = np.cov(model.sample(CLEAN, 40_000, np.random.default_rng(0)).T)
    scale = np.sqrt(np.diag(expected))
    return np.abs((sample - expected) / np.outer(scale, scale)).max() < 0.06


@pytest.mark.parametrize(("model", "expected"), CASES, ids=lambda each: type(each).__name__)
def test_draws_covariance_and_whitening_all_match_the_formula(model, expected):
    assert drawn_as_stated(model, expected)
    assert not drawn_as_stated(model, 1.2 * expected)
    covariance = model.covariance(CLEAN)
    assert covariance.dense() == pytest.approx(expected)
    root = covariance.whiten(np.eye(6))
    assert root @ root.T == pytest.approx(np.linalg.inv(expected), abs=1e-10)


def test_one_over_f_has_that_spectrum_and_its_stated_covariance():
    model = noise.OneOverF(2.0)
    draws = model.sample(np.zeros(1024), 200, np.random.default_rng(0))
    frequency, power = signal.welch(draws, nperseg=512)
    slope = np.polyfit(np.log(frequency[3:-1]), np.log(power.mean(axis=0)[3:-1]), 1)[0]
    assert slope == pytest.approx(-1, abs=0.05)
    assert np.sqrt(np.mean(draws**2)) == pytest.approx(2, rel=0.03)
    small = model.covariance(CLEAN)
    assert drawn_as_stated(model, small.dense())
    assert small.variance == pytest.approx(np.diag(small.dense()))


def test_long_correlated_records_need_no_square_matrix():
    model = noise.AR1(1.0, 0.9) + noise.OneOverF(0.5) + noise.Gaussian(0.5)
    clean = np.zeros(30_000)
    model(CLEAN, np.random.default_rng(0))  # imports are not the record's memory
    tracemalloc.start()
    white = model.covariance(clean).whiten(model(clean, np.random.default_rng(0)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6  # the matrix would take 7,200 MB
    assert white.var() == pytest.approx(1, abs=0.03)
    assert abs(np.corrcoef(white[1:], white[:-1])[0, 1]) < 0.02


def test_complex_data_get_independent_noise_on_each_part():
    draws = noise.Gaussian(0.5).sample(np.array([1 + 2j]), 20_000, np.random.default_rng(0))[:, 0]
    assert np.cov(draws.real, draws.imag) == pytest.approx(0.25 * np.eye(2), abs=0.01)
    assert draws.mean() == pytest.approx(1 + 2j, abs=0.02)


def test_poisson_gives_counts_and_floors_the_variance():
    mean = np.array([0.0, 0.2, 5.0])
    assert noise.Poisson().covariance(mean).variance.tolist() == [1, 1, 5]
    assert np.all(noise.Poisson()(mean, np.random.default_rng(0)) % 1 == 0)


def test_a_noise_functions_covariance_is_estimated_from_draws():
    def shared_offset(clean, rng):
        return clean + rng.normal(size=6) + rng.normal()

    assert covariance_of(shared_offset, CLEAN).dense() == pytest.approx(np.eye(6) + 1, abs=0.2)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: noise.Gaussian(-1), "sigma"),
        (lambda: noise.AR1(1, 1.0), "rho"),
        (lambda: noise.StudentT(1, df=2), "df"),
        (lambda: noise.Correlated([[1, 2], [2, 1]]), "negative eigenvalue"),
        (lambda: noise.Correlated(np.eye(4)).covariance(CLEAN), "4 points"),
        (lambda: noise.Poisson()(-CLEAN, np.random.default_rng(0)), "negative"),
    ],
)
def test_bad_noise_is_refused(make, cause):
    with pytest.raises(cc.CrimecheckError, match=cause):
        make()


def lags(size, rho):
    return rho ** np.abs(np.subtract.outer(np.arange(size), np.arange(size)))


def radial_one_over_f():
    """From the cosine basis written out, for an image of 2 × 3."""
    basis = np.kron(*(fft.dct(np.eye(size), norm="ortho", axis=0) for size in (2, 3)))
    power = 1 / np.hypot(*np.meshgrid([0, 1.5], [0, 1, 2], indexing="ij")).ravel().clip(1)
    return basis.T @ np.diag(power / power.mean()) @ basis


TRANSPOSED = np.arange(6).reshape(3, 2).T.ravel()
ALONG_AXES = [
    (noise.AR1(2.0, 0.8, axis=0), 4 * np.kron(lags(2, 0.8), np.eye(3))),
    (noise.AR1(2.0, (0.3, 0.8), axis=(1, 0)), 4 * np.kron(lags(2, 0.8), lags(3, 0.3))),
    (noise.OneOverF(1.0, axis=(0, 1)), radial_one_over_f()),
    (noise.Correlated([lags(2, -0.5), 2 * lags(3, 0.6)]), 2 * np.kron(lags(2, -0.5), lags(3, 0.6))),
    (noise.Correlated(lags(6, 0.7), axis=(1, 0)), lags(6, 0.7)[np.ix_(TRANSPOSED, TRANSPOSED)]),
    (
        noise.Drift(3.0, axis=0) + noise.AR1(1.0, 0.5, axis=1),
        np.kron(np.diag([0, 9]), np.eye(3)) + np.kron(np.eye(2), lags(3, 0.5)),
    ),
]


@pytest.mark.parametrize(("model", "expected"), ALONG_AXES, ids=lambda case: type(case).__name__)
def test_correlation_runs_along_the_axes_that_are_named(model, expected):
    image = np.zeros((2, 3))
    draws = model.sample(image, 40_000, np.random.default_rng(0)).reshape(-1, 6)
    assert np.cov(draws.T) == pytest.approx(expected, abs=0.04 * expected.max())
    covariance = model.covariance(image)
    assert covariance.dense() == pytest.approx(expected)
    assert covariance.variance == pytest.approx(np.diag(expected))
    root = covariance.whiten(np.eye(6))
    assert root @ root.T == pytest.approx(np.linalg.inv(expected), abs=1e-10)
    assert model.covariance(image + 0j).dense() == pytest.approx(np.kron(np.eye(2), expected))


def test_an_axis_that_the_data_lack_is_refused():
    for model in (noise.AR1(1.0, 0.5, axis=2), noise.OneOverF(1.0, axis=(0, -2))):
        with pytest.raises(cc.CrimecheckError, match="2 axes"):
            model.covariance(np.zeros((2, 3)))


def test_binomial_noise_gives_shares_of_its_trials():
    draws = noise.Binomial(4).sample(np.array([0.3]), 20_000, np.random.default_rng(0))
    shares = np.bincount((4 * draws[:, 0]).astype(int)) / 20_000
    assert shares == pytest.approx(stats.binom(4, 0.3).pmf(range(5)), abs=0.01)
    assert noise.Binomial(4).covariance(np.full(9, 0.3)).variance == pytest.approx(0.21 / 4)


def test_both_square_roots_give_the_matrix_back():
    factor = np.array([[1e-6, 0], [1, 2], [2, 4], [0, 1e3]])
    matrix = factor @ factor.T
    assert eigen_root(matrix) @ eigen_root(matrix).T == pytest.approx(matrix, rel=1e-9, abs=1e-15)
    root, pivots = pivoted_root(matrix)
    assert (root.shape, sorted(pivots)) == ((4, 2), [2, 3])
    assert root @ root.T == pytest.approx(matrix)
