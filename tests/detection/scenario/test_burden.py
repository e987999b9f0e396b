"""What a pass must show. Each way of sneaking past has an honest neighbour that must pass."""

import tracemalloc

import numpy as np
import pytest
from scipy import stats
from scipy.integrate import solve_ivp
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import curve_fit, least_squares

import crimecheck as cc
from crimecheck.detection.scenario.averaging import mean_difference
from crimecheck.detection.scenario.patterns import looks_like_noise

T = np.linspace(0, 5, 36)
TRUTH = {"height": 3.1, "rate": 0.87}
STORED = np.random.default_rng(7).normal(0, 0.04, T.size)


def plain(t, height, rate):
    return height * np.exp(-rate * t)


def stretched(t, height, rate):
    return height * np.exp(-((rate * t) ** 0.9))


def fit(t, y):
    return curve_fit(plain, t, y, p0=[2.0, 0.5], nan_policy="omit")


def audit(generator, **fields):
    defaults = {"truth": TRUTH, "x": T, "noise": cc.noise.Gaussian(0.02), "solver": fit}
    return cc.audit(cc.Scenario(generator=generator, **defaults | {"model": plain} | fields))


def tabulated(curve):
    rates = np.linspace(0.2, 2, 19)
    table = np.transpose([curve(T, 1.0, rate) for rate in rates])
    return lambda t, height, rate: height * np.array([np.interp(rate, rates, r) for r in table])


def integrated(curve):
    def generator(t, height, rate):
        loose = solve_ivp(lambda _, y: -rate * y, (0, 5), [height], t_eval=t).y[0]
        return curve(t, height, rate) + loose - plain(t, height, rate)

    return generator


ARTEFACTS = {
    "decimals": lambda f: lambda t, **p: f(t, **p).round(3),
    "a converter's steps": lambda f: lambda t, **p: np.floor(f(t, **p) * 204.7) / 204.7,
    "half precision": lambda f: lambda t, **p: f(t, **p).astype("f2"),
    "a tolerance": integrated,
    "a table": tabulated,
    "a seeded gain": lambda f: lambda t, **p: f(t, **p) * stats.norm.rvs(1, 0.02, random_state=3),
    "a stored draw": lambda f: lambda t, **p: f(t, **p) + STORED,
    "its own noise": lambda f: lambda t, rng, **p: f(t, **p) * rng.lognormal(0, 0.3, t.size),
}


@pytest.mark.parametrize("noise", [None, cc.noise.Gaussian(1e-5)])
@pytest.mark.parametrize("artefact", ARTEFACTS)
def test_arithmetic_and_chance_are_no_physics_and_hide_none(artefact, noise):
    assert not audit(ARTEFACTS[artefact](plain), noise=noise).ok
    assert audit(ARTEFACTS[artefact](stretched), noise=noise).ok


def test_a_tiny_discrepancy_is_real_where_the_noise_resolves_it():
    def dark(t, height, rate):
        return plain(t, height, rate) + 1e-8

    resolved = audit(dark, noise=cc.noise.Gaussian(1e-10))
    assert resolved.evidence.mismatch.distance == pytest.approx(100 * np.sqrt(T.size), rel=1e-4)
    assert not resolved.evidence.mismatch.same_numbers
    assert audit(dark).verdict == "crime"


@pytest.mark.parametrize(
    ("spoilt", "solver"),
    [
        (lambda t, y: y + 0.3 * (t > 4), lambda t, y: fit(t[t < 4], y[t < 4])),
        (lambda t, y: y + 0.3, lambda t, y: fit(t, y - 0.3)),
    ],
)
def test_a_discrepancy_that_the_solver_never_sees_earns_nothing(spoilt, solver):
    def generator(t, height, rate):
        return spoilt(t, plain(t, height, rate))

    assert audit(generator, solver=solver).verdict == "unknown"
    assert audit(generator).ok


def test_a_robust_fit_feels_the_outlier_that_it_shrugs_off():
    def robust(t, y):
        return least_squares(lambda p: plain(t, *p) - y, [2, 0.5], loss="huber", f_scale=0.02).x

    assert audit(lambda t, **p: plain(t, **p) + 4.0 * (t == t[5]), solver=robust).ok


CELLS = np.linspace(0, 1, 48)
FIELD = np.cos(9 * CELLS) + 2 * (np.abs(CELLS - 0.4) < 0.1)


def blur(width):
    kernel = np.exp(-np.abs(CELLS[:, None] - CELLS) / width)
    return kernel / kernel.sum(axis=1, keepdims=True)


def field_audit(made_by, declared, built_on, prior=0 * FIELD):
    made, model, built = blur(made_by), blur(declared), blur(built_on)
    inverse = np.linalg.solve(built.T @ built + 0.02 * np.eye(48), built.T)
    leftover = np.eye(48) - inverse @ built
    return audit(
        lambda x, u: made @ u,
        truth={"u": FIELD},
        model=lambda x, u: model @ u,
        solver=lambda x, y: inverse @ y + leftover @ prior,
    )


@pytest.mark.parametrize("other", [0.03, 0.06])
def test_a_precomputed_inverse_is_held_to_the_model_that_it_was_built_on(other):
    assert field_audit(made_by=other, declared=0.04, built_on=0.04).verdict == "independent"
    assert field_audit(made_by=0.04, declared=other, built_on=0.04).verdict == "unknown"


def test_a_regressor_is_held_to_the_model_that_trained_it():
    rng = np.random.default_rng(0)
    values = rng.uniform([2.5, 0.7], [3.5, 1.0], (500, 2))
    data = plain(T, *values.T[..., None]) + rng.normal(0, 0.02, (500, T.size))
    weights = np.linalg.lstsq(np.c_[data, np.ones(500)], values)[0]
    fields = {
        "truth": {"height": stats.uniform(2.5, 1), "rate": stats.uniform(0.7, 0.3)},
        "solver": lambda t, y: np.append(y, 1) @ weights,
    }
    assert audit(stretched, **fields).verdict == "independent"
    assert audit(plain, model=stretched, **fields).verdict == "unknown"


@pytest.mark.filterwarnings("ignore:Radon transform")
def test_back_projection_passes_only_with_its_own_model():
    transform = pytest.importorskip("skimage.transform")
    y, x = np.mgrid[-1:1:25j, -1:1:25j]
    fields = {
        "truth": {"image": (np.hypot(x - 0.2, y) < 0.5) + 1.0 * (np.hypot(x, y + 0.2) < 0.2)},
        "x": np.arange(0.0, 180, 6),
        "solver": lambda x, y: {"image": transform.iradon(y, x)},
    }

    def exact(x, image):
        return transform.radon(image, x)

    def hardened(x, image):
        return exact(x, image) - 0.01 * exact(x, image) ** 2

    assert audit(hardened, model=exact, **fields).verdict == "partial"
    assert audit(exact, model=hardened, **fields).verdict == "unknown"


def test_a_smoothed_truth_is_a_leak_and_a_guess_is_not():
    assert field_audit(0.03, 0.04, 0.04, prior=gaussian_filter1d(FIELD, 2.0)).leaked
    assert not field_audit(0.03, 0.04, 0.04, prior=np.sin(np.pi * CELLS)).leaked


@pytest.mark.parametrize(
    ("low", "high", "leaks"), [(0.783, 0.957, True), (0.86, 0.89, True), (0.0, 3.0, False)]
)
def test_tight_bounds_on_one_parameter_leak(low, high, leaks):
    def bounded(t, y):
        return curve_fit(plain, t, y, [2.0, 0.88], bounds=([0, low], [10, high]))

    assert audit(stretched, solver=bounded).leaked == leaks


def test_one_stored_run_is_no_leak():
    run = stretched(T, **TRUTH)
    assert audit(lambda t, height, rate: run).verdict == "independent"


def test_a_truth_that_is_an_index_hides_no_shared_code():
    members = [TRUTH, {"height": 1.9, "rate": 1.4}]
    found = audit(
        lambda t, member: plain(t, **members[int(member)]) + 0.1,
        truth={"member": 0},
        estimand=lambda member: members[int(member)],
    )
    assert found.verdict == "partial"
    assert [f.location for f in found.findings if f.rule == "shared-code"] == [
        f"{__file__}:{plain.__code__.co_firstlineno}"
    ]


def test_a_warm_compiler_hides_no_shared_code():
    jax = pytest.importorskip("jax")
    compiled = jax.jit(lambda t, height, rate: height * jax.numpy.exp(-rate * t))
    compiled(T, **TRUTH)
    assert audit(lambda t, **p: compiled(t, **p) + 0.1, model=compiled).verdict == "partial"


def test_a_random_simulator_is_measured_by_its_mean():
    def counts(curve):
        return lambda t, rng, **p: rng.poisson(100 * curve(t, **p)) / 100

    honest, crime = (audit(counts(curve), noise=None) for curve in (stretched, plain))
    mean, delta = stretched(T, **TRUTH), stretched(T, **TRUTH) - plain(T, **TRUTH)
    distance = np.linalg.norm(delta / np.sqrt(mean / 100))
    assert honest.evidence.mismatch.distance == pytest.approx(distance, rel=0.2)
    assert (honest.verdict, crime.verdict) == ("independent", "crime")


def test_event_lists_are_compared_by_their_laws():
    def decays(x, rng, lifetime):
        return rng.exponential(lifetime, rng.poisson(200))

    fields = {"truth": {"lifetime": 2.2}, "noise": None, "model": decays}
    fields["solver"] = lambda x, y: {"lifetime": y.mean()}
    retyped = audit(lambda x, rng, lifetime: rng.gamma(1, lifetime, rng.poisson(200)), **fields)
    delayed = audit(lambda x, rng, lifetime: rng.gamma(1.3, lifetime, rng.poisson(200)), **fields)
    assert (retyped.verdict, delayed.verdict) == ("equivalent", "independent")


def test_the_sentence_says_what_was_tested():
    distance = np.linalg.norm(stretched(T, **TRUTH) - plain(T, **TRUTH)) / 0.02
    assert f"a distance of {distance:.3g}" in audit(stretched).sentence
    only_noise = "the noise model was tested, and the forward model was not"
    assert only_noise in audit(plain, noise=cc.noise.AR1(0.02, 0.8)).sentence
    assert only_noise not in audit(plain, noise=lambda y, rng: rng.normal(y, 0.02)).sentence


def test_a_point_that_is_always_censored_has_no_weight():
    def censored(clean, rng):
        return np.maximum(rng.normal(clean, 0.02), 0.3)

    seen = stretched(T, **TRUTH) > 0.2
    most = np.linalg.norm((stretched(T, **TRUTH) - plain(T, **TRUTH))[seen]) / 0.02
    assert audit(stretched, noise=censored).evidence.mismatch.distance < 100 * most


def test_an_audit_holds_a_bounded_number_of_large_arrays():
    x = np.linspace(0, 5, 150_000)
    tracemalloc.start()
    try:
        audit(plain, x=x, solver=cc.solvers.LeastSquares(plain, {"height": 3, "rate": 1}))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 300 * x.nbytes


def test_white_noise_shows_no_shape_and_physics_does():
    rng = np.random.default_rng(0)
    assert all(looks_like_noise(rng.standard_normal(size)) for size in range(5, 200, 3))
    for shaped in (np.ones(5), np.exp(-T), np.sin(40 * T), 1.0 * (T[3] == T)):
        assert not looks_like_noise(shaped)


@pytest.mark.parametrize("common", [0.0, 5.0])
def test_scatter_is_never_a_mean_and_a_mean_is_found(common):
    def draws(shift, seed):
        rng = np.random.default_rng(seed)
        return lambda start, stop: (
            rng.standard_t(5, (stop - start, 20))
            + common * rng.standard_normal((stop - start, 1))
            + shift * np.linspace(-1, 1, 20)
        )

    assert not any(mean_difference(draws(0.0, seed)).is_systematic for seed in range(20))
    assert all(mean_difference(draws(0.5, seed)).is_systematic for seed in range(5))
