"""Rarer ways past the audit: by stored runs, programs, corrections, events and side channels.

As in test_burden.py, each has an honest neighbour that must pass.
"""

import sys

import numpy as np
import pytest
from scipy import stats
from scipy.interpolate import RegularGridInterpolator
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import curve_fit, minimize
from scipy.signal import lfilter

import crimecheck as cc

T = np.linspace(0, 5, 36)
TRUTH = {"height": 3.1, "rate": 0.87}
DRAWS = np.random.default_rng(11).normal(0, 0.02, (2, T.size))


def plain(t, height, rate):
    return height * np.exp(-rate * t)


def stretched(t, height, rate):
    return height * np.exp(-((rate * t) ** 0.8))


def fit(t, y):
    return curve_fit(plain, t, y, p0=[2.0, 0.5])


def audit(generator, **fields):
    defaults = {"truth": TRUTH, "x": T, "noise": None, "solver": fit, "model": plain}
    return cc.audit(cc.Scenario(generator=generator, **defaults | fields))


def tabulated(curve):
    axes = np.linspace(0.2, 2, 7), np.linspace(0, 5, 15)
    table = RegularGridInterpolator(axes, curve(axes[1], 1.0, axes[0][:, None]))
    return lambda t, height, rate: height * table((rate, t))


def after(change):
    return lambda curve: lambda t, **truth: change(curve(t, **truth))


ARTEFACTS = {
    "noise at a set ratio": after(lambda y: y + DRAWS[0] * np.linalg.norm(y) / 5),
    "noise of two kinds": after(lambda y: y * (1 + DRAWS[0]) + DRAWS[1]),
    "noise under a root": after(lambda y: np.sqrt((y + 1) ** 2 + DRAWS[0]) - 1),
    "a random walk": after(lambda y: y + np.cumsum(DRAWS[0])),
    "a table in two dimensions": tabulated,
    "a typed constant": lambda f: lambda t, height, rate: f(t, height, rate * 0.693 / np.log(2)),
    "a guard": lambda f: lambda t, **truth: f(t + 1e-5, **truth),
}


@pytest.mark.parametrize("artefact", ARTEFACTS)
def test_an_artefact_is_no_physics_and_hides_none(artefact):
    assert not audit(ARTEFACTS[artefact](plain)).ok
    assert audit(ARTEFACTS[artefact](stretched)).ok


def test_an_omitted_covariate_is_no_stored_draw():
    x = {"dose": DRAWS[0], "age": DRAWS[0] + DRAWS[1]}
    found = audit(
        lambda x, slope: slope * x["dose"] + x["age"],
        truth={"slope": 2.0},
        x=x,
        model=lambda x, slope: slope * x["dose"],
        solver=lambda x, y: [x["dose"] @ y / (x["dose"] @ x["dose"])],
    )
    assert found.verdict == "independent"


@pytest.mark.parametrize(("power", "passes"), [(1, False), (0.8, True)])
def test_a_program_with_its_own_seed_and_its_own_design(power, passes):
    source = (
        "import math, random; random.seed(1)\n"
        "for i in range(36): print("
        f"{{height}} * math.exp(-({{rate}} * i / 7) ** {power}) + random.gauss(0, 0.02))"
    )
    assert audit(cc.Program([sys.executable, "-S", "-c", source])).ok == passes


@pytest.mark.parametrize(("curve", "passes"), [(plain, False), (stretched, True)])
@pytest.mark.parametrize("spoilt", ["walk", "offset", "gain", "one seed", "printed truth"])
def test_stored_runs_with_noise_of_their_own(tmp_path, curve, passes, spoilt):
    rng = np.random.default_rng(0)
    values = rng.uniform([2, 0.6], [4, 1.2], (60, 2))
    y, noise = curve(T, *values.T[..., None]), rng.normal(0, 0.02, (60, T.size))
    y += {
        "walk": noise.cumsum(axis=1),
        "offset": noise + 5 * noise[:, :1],
        "gain": y * noise[:, :1],
        "one seed": noise[0],
        "printed truth": 0,
    }[spoilt]
    np.savez(tmp_path / "runs", values=values.round(2 if spoilt == "printed truth" else 15), y=y)
    runs = cc.StoredSimulations(tmp_path / "runs.npz", truth={tuple(TRUTH): "values"}, data="y")
    assert audit(runs, truth=runs.truths).ok == passes


def test_stored_peaks_in_many_places_share_their_discrepancy(tmp_path):
    def peak(t, centre):
        return np.exp(-(((t - centre) / 0.3) ** 2))

    centres = np.random.default_rng(0).uniform(0.5, 4.5, 40)
    np.savez(tmp_path / "runs", centre=centres, y=peak(T, centres[:, None] + 0.02))
    runs = cc.StoredSimulations(tmp_path / "runs.npz", truth="centre", data="y")
    fields = {"model": peak, "solver": lambda t, y: curve_fit(peak, t, y, p0=t[y.argmax()])}
    assert audit(runs, truth=runs.truths, **fields).ok


@pytest.mark.parametrize(("known", "passes"), [(0.3, False), (0.0, True)])
def test_a_search_that_allows_for_the_baseline(known, passes):
    def search(t, y):
        grid = [(h, r) for h in np.linspace(2, 4.2, 16) for r in np.linspace(0.4, 1.3, 16)]
        return np.array(grid[np.argmin([np.sum((plain(t, *p) + known - y) ** 2) for p in grid])])

    assert audit(lambda t, **p: plain(t, **p) + 0.3, solver=search).ok == passes


@pytest.mark.parametrize(("known", "passes"), [(0.02, False), (0.0, True)])
def test_a_regulariser_that_allows_for_the_background(known, passes):
    blur = gaussian_filter1d(np.eye(T.size), 2.0)
    normal = blur.T @ blur + 0.05 * np.eye(T.size)
    found = audit(
        lambda x, u: blur @ u + 0.02,
        truth={"u": 1.0 * (np.abs(T - 2) < 0.7)},
        model=lambda x, u: blur @ u,
        solver=lambda x, y: np.linalg.solve(normal, blur.T @ (y - known)),
    )
    assert found.ok == passes


@pytest.mark.parametrize(("known", "passes"), [(2.0, False), (0.01, True)])
def test_a_loss_that_wraps_the_model_in_the_generators_blur(known, passes):
    def with_prior(t, y):
        def loss(p):
            return np.sum((gaussian_filter1d(plain(t, *p), known) - y) ** 2) + np.sum((p - 1) ** 2)

        return minimize(loss, [2.0, 0.5]).x

    found = audit(lambda t, **p: gaussian_filter1d(plain(t, **p), 2.0), solver=with_prior)
    assert found.ok == passes


def test_a_likelihood_that_takes_only_whole_counts():
    def likeliest(t, y):
        def loss(p):
            return -stats.poisson.logpmf(y, plain(t, *p)).sum()

        return minimize(loss, [250, 0.7], method="Nelder-Mead", options={"maxfev": 40}).x

    fields = {"truth": {"height": 300.0, "rate": 0.87}, "noise": cc.noise.Poisson()}
    assert audit(stretched, solver=likeliest, **fields).ok
    assert not audit(plain, solver=likeliest, **fields).ok


def decays(count, rng, lifetime):
    return rng.exponential(lifetime, rng.poisson(count))


def event_audit(generator, estimate=np.mean, model=decays):
    fields = {"truth": {"lifetime": 0.6}, "x": 400, "model": model}
    return audit(generator, solver=lambda x, y: {"lifetime": estimate(y)}, **fields)


def test_the_order_and_the_number_of_events_count_only_if_the_solver_uses_them():
    assert not event_audit(lambda x, rng, lifetime: np.sort(decays(x, rng, lifetime))).ok
    assert not event_audit(lambda x, rng, lifetime: decays(2 * x, rng, lifetime)).ok
    assert event_audit(
        lambda x, rng, lifetime: rng.random(rng.poisson(0.8 * x * lifetime)),
        estimate=lambda y: y.size / 400,
        model=lambda x, rng, lifetime: rng.random(rng.poisson(x * lifetime)),
    ).ok


def test_a_likelihood_that_knows_the_dead_time_is_not_the_declared_simulators():
    def late(x, rng, lifetime):
        return 0.05 + decays(x, rng, lifetime)

    assert event_audit(late).ok
    assert event_audit(late, estimate=lambda y: y.mean() - 0.05).verdict == "unknown"


def test_a_stationary_series_is_judged_by_its_law():
    def series(memory):
        return lambda x, rng, lifetime: lfilter([1, memory], [1, -lifetime], rng.normal(size=x))

    fields = {"estimate": lambda y: y[1:] @ y[:-1] / (y @ y), "model": series(0)}
    assert event_audit(series(0.4), **fields).ok
    assert not event_audit(series(0), **fields).ok


def test_a_sample_that_only_scatters_more_tests_the_noise_model():
    def sample(deviation):
        return lambda x, rng, lifetime: rng.normal(lifetime, deviation, x)

    assert event_audit(sample(2.0), model=sample(1.0)).verdict == "unknown"


def test_a_random_effect_that_moves_the_mean_is_not_convicted():
    def varying(t, rng, height, rate):
        return plain(t, height, rate * rng.lognormal(0, 0.4))

    assert audit(varying, noise=cc.noise.Gaussian(0.02)).verdict == "unknown"


@pytest.mark.parametrize("reads_truth", [True, False])
def test_what_the_generator_leaves_behind(reads_truth):
    left = {}

    def generator(t, height, rate):
        left.update(start=(1.1 * height, 0.93 * rate), sigma=np.full(t.size, height / 100))
        return stretched(t, height, rate)

    def solver(t, y):
        return curve_fit(plain, t, y, left["start"] if reads_truth else [2, 0.5], left["sigma"])

    found = audit(generator, solver=solver, truth=TRUTH | {"rate": stats.uniform(0.7, 0.3)})
    assert found.leaked == reads_truth
    assert "stateful-solver" not in [finding.rule for finding in found.findings]


@pytest.mark.parametrize("reads_truth", [True, False])
def test_the_truth_as_one_of_the_outputs(reads_truth):
    def labelled(curve):
        return lambda t, height, rate: {"y": curve(t, height, rate), "p": np.array([height, rate])}

    def solver(t, data):
        return curve_fit(plain, t, data["y"], data["p"] if reads_truth else [2, 0.5])

    assert audit(labelled(stretched), model=labelled(plain), solver=solver).leaked == reads_truth
