"""Solvers that know more than they should, each beside an honest neighbour that must pass."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.linalg import solve_banded
from scipy.optimize import curve_fit

import crimecheck as cc

SIDE = 20
ROWS, COLUMNS = (np.indices((SIDE, SIDE)) + 0.5) / SIDE
RADIUS = np.hypot(ROWS - 0.5, COLUMNS - 0.5)
T = np.linspace(0, 4, 40)
TRUTH = {"height": 2.0, "rate": 1.3}


def phantom(row, column):
    distance = np.hypot(ROWS - row, COLUMNS - column)
    return 1.0 * (distance < 0.3) + 0.6 * (np.hypot(ROWS - row + 0.1, COLUMNS - column) < 0.1)


def blur(x, image):
    return ndimage.gaussian_filter(image, 1.2, mode="wrap")


def with_halo(x, image):
    return 0.85 * blur(x, image) + 0.15 * ndimage.gaussian_filter(image, 4, mode="wrap")


def landweber(y, step=1.0, response=lambda data: data):
    image = np.zeros_like(y)
    for _ in range(10):
        image = image + step * blur(None, y - response(blur(None, image)))
    return image


def audit_image(truth, solver, generator=with_halo):
    fields = {"x": None, "noise": cc.noise.Gaussian(0.01), "model": blur}
    return cc.audit(
        cc.Scenario(truth={"image": truth}, generator=generator, solver=solver, **fields)
    )


def leaks(audit):
    return any(finding.rule == "truth-leak" for finding in audit.findings)


def weighted_by(weights):
    return lambda x, y: landweber(y, step=weights)


def wiener(image):
    transfer = np.fft.fft2(blur(None, np.eye(1, SIDE**2).reshape(SIDE, SIDE)))
    power = np.abs(np.fft.fft2(image)) ** 2

    def solve(x, y):
        gain = transfer.conj() * power / (np.abs(transfer) ** 2 * power + 0.04)
        return np.fft.ifft2(gain * np.fft.fft2(y)).real

    return solve


def by_regions(image):
    labels = np.unique(image, return_inverse=True)[1].reshape(image.shape)
    labels = np.array([1, 2, 0])[labels]
    return lambda x, y: ndimage.mean(landweber(y), labels, range(3))[labels]


ORACLES = {
    "variance": lambda image: weighted_by(0.1 + image**4 / 8),
    "support": lambda image: weighted_by(ndimage.binary_dilation(image, iterations=2)),
    "edges": lambda image: weighted_by(1 / (1 + 9 * np.hypot(*np.gradient(image)))),
    "spectrum": wiener,
    "segmentation": by_regions,
}


@pytest.mark.parametrize("oracle", ORACLES.values(), ids=ORACLES)
def test_a_function_of_the_true_field_is_a_leak_and_of_another_field_is_not(oracle):
    truth, another = phantom(0.45, 0.55), phantom(0.52, 0.44) ** 2 * (COLUMNS > 0.25)
    assert leaks(audit_image(truth, oracle(truth)))
    assert not leaks(audit_image(truth, oracle(another)))


@pytest.mark.parametrize("window", [RADIUS < 0.45, 1 / (1 + RADIUS)], ids=["mask", "taper"])
def test_a_centred_window_owes_nothing_to_a_centred_blob(window):
    assert audit_image(np.exp(-(RADIUS**2) / 0.02), weighted_by(window)).ok


def test_the_shape_of_the_domain_is_no_leak():
    domain = (ROWS < 0.6) | (COLUMNS < 0.7)
    assert audit_image(domain * (1 + phantom(0.35, 0.4)), weighted_by(domain)).ok


def test_a_regulariser_that_undoes_or_models_the_generators_physics():
    def saturated(x, image):
        return np.arcsinh(blur(x, image))

    truth = phantom(0.45, 0.55)
    assert audit_image(truth, lambda x, y: landweber(y), saturated).ok
    assert not audit_image(truth, lambda x, y: landweber(np.sinh(y)), saturated).ok
    assert not audit_image(truth, lambda x, y: landweber(y, response=np.arcsinh), saturated).ok


def plain(t, height, rate):
    return height * np.exp(-rate * t)


def stretched(t, height, rate):
    return height * np.exp(-((rate * t) ** 0.8))


def audit_curve(solver, **fields):
    defaults = {"truth": TRUTH, "x": T, "generator": stretched, "model": plain}
    return cc.audit(cc.Scenario(solver=solver, noise=cc.noise.Gaussian(0.002), **defaults | fields))


@pytest.mark.parametrize(("centre", "passes"), [([2.0, 1.3], False), ([1.0, 1.0], True)])
def test_a_start_that_is_the_truth_with_noise(centre, passes):
    starts = centre + 0.03 * np.random.default_rng(3).normal(size=(4, 2))

    def solve(t, y):  # to read the truth's names is harmless, and must hide nothing
        return dict(zip(TRUTH, curve_fit(plain, t, y, starts[0])[0], strict=True))

    assert audit_curve(solve).ok is passes


def test_a_start_from_the_last_fit_is_no_leak():
    last = np.ones(2)

    def warm(t, y):
        last[:] = curve_fit(plain, t, y, last.copy())[0]
        return last.copy()

    assert not leaks(audit_curve(warm))


@pytest.mark.parametrize("reads_values", [True, False])
def test_a_start_that_is_compiled_in(reads_values):
    jax = pytest.importorskip("jax")
    true = np.array(list(TRUTH.values()))

    def model(t, height, rate):
        return height * jax.numpy.exp(-rate * t)

    @jax.jit
    def descend(y):
        slope = jax.grad(lambda p: ((model(T, *p) - y) ** 2).mean())
        start = true if reads_values else np.ones_like(true)
        return jax.lax.fori_loop(0, 400, lambda _, p: p - slope(p), start)

    before = descend(stretched(T, **TRUTH))
    assert audit_curve(lambda t, y: descend(y), model=model).ok is not reads_values
    assert np.array_equal(descend(stretched(T, **TRUTH)), before)


def rod(nodes):
    """Steady heat flow with a loss, by finite differences."""
    mesh = np.linspace(0, 1, nodes)

    def temperature(sensors, height, rate):
        bands = np.outer([-1, 2, -1], np.full(nodes, 0.05 * (nodes + 1) ** 2))
        bands[1] += rate
        source = height * np.exp(-((mesh - 0.4) ** 2) / 0.005)
        return np.interp(sensors, mesh, solve_banded((1, 1), bands, source))

    return temperature


@pytest.mark.parametrize("count", [10, 25])
def test_a_fine_mesh_against_a_coarse_one_is_no_random_scatter(count):
    coarse, sensors = rod(14), np.linspace(0.1, 0.9, count)
    draw = np.random.default_rng(0).normal(0, 0.003, count)

    def passes(generator):
        fields = {"x": sensors, "generator": generator, "model": coarse}
        return audit_curve(lambda x, y: curve_fit(coarse, x, y), **fields).ok

    assert passes(rod(211))
    nodes, on_nodes = np.linspace(0, 1, 40), np.random.default_rng(0).normal(0, 0.003, 40)
    assert not passes(lambda x, **truth: np.interp(x, nodes, coarse(nodes, **truth) + on_nodes))
    assert not passes(lambda x, height, rate: coarse(x, height, rate) + draw)


def test_random_walks_that_differ_only_in_their_steps():
    def walk(count, rng, diffusion):
        return rng.normal(0, np.sqrt(2 * diffusion), count).cumsum()

    def filmed(keep):
        return lambda count, rng, diffusion: keep(
            walk(5 * count, rng, diffusion / 5).reshape(count, 5)
        )

    def passes(generator):
        fields = {"truth": {"diffusion": 0.4}, "x": 200, "noise": None, "model": walk}
        return cc.audit(cc.Scenario(generator=generator, solver=by_steps, **fields)).ok

    def by_steps(count, track):
        return {"diffusion": np.mean(np.diff(track, axis=0) ** 2) / 2}

    assert passes(filmed(lambda exposures: exposures.mean(axis=1)))
    assert not passes(filmed(lambda exposures: exposures[:, -1]))
