"""The solvers' forward models, against plain versions of themselves and against nature."""

import numpy as np
import pytest

import crimecheck as cc
from crimecheck.generators.scattering import nystrom
from crimecheck.solvers.models.heat import cooled_end, fixed_ends
from crimecheck.solvers.models.scattering import PointSources
from crimecheck.solvers.models.surrogate import Surrogate


def mismatch(name, **knobs):
    scenario = cc.load(name, **knobs)
    made = scenario.predict(scenario.target(scenario.truth))
    return np.std(made - scenario.generate(scenario.truth))


def test_powers_of_the_modes_are_backward_euler_step_by_step():
    x, nodes = cc.load("heat/series").x, np.linspace(0, 1, 17)[1:-1]
    laplacian = 16**2 * (np.eye(15, k=1) + np.eye(15, k=-1) - 2 * np.eye(15))
    u = np.sin(np.pi * nodes) + np.sin(3 * np.pi * nodes) / 2
    for _ in range(16):
        u = np.linalg.solve(np.eye(15) - 0.1 / 16 * 0.7 * laplacian, u)
    assert fixed_ends(x, 0.7, 16)[0] == pytest.approx(u[1::2], rel=1e-12)


def test_many_rods_at_once_equal_one_at_a_time():
    x, rows = cc.load("heat/rod").x, np.array([[0.5, 0.8], [0.1, 3.0], [2.0, 0.0]])
    together = cooled_end(x, *rows.T[..., None, None], 9)
    assert together == pytest.approx(np.array([cooled_end(x, *row, 9) for row in rows]), 1e-12)


@pytest.mark.parametrize(
    ("name", "coarse", "order"),
    [("heat/series", 128, 1), ("heat/rod", 20, 2), ("conductivity/inclusion", 12, 1.5)],
)
def test_each_grid_converges_to_nature(name, coarse, order):
    ratio = mismatch(name, cells=coarse) / mismatch(name, cells=3 * coarse)
    assert np.log(ratio) / np.log(3) == pytest.approx(order, abs=0.2)


def test_point_sources_agree_with_boundary_integrals_on_a_shape_that_they_can_hold():
    def radius(t):
        return 1 + 0.2 * np.cos(3 * t) - 0.1 * np.sin(2 * t)

    x = cc.load("scattering/disc").x
    exact = nystrom(
        lambda t: radius(t) * np.exp(1j * t), x["wavenumber"], x["incident"], x["observed"]
    )
    assert PointSources()(x, radius(x["angles"])) == pytest.approx(exact, abs=1e-6)


@pytest.mark.parametrize("name", ["conductivity/inclusion", "scattering/kite"])
def test_the_jacobians_agree_with_differences(name):
    scenario = cc.load(name)
    (field,) = scenario.target(scenario.truth).values()
    way = np.random.default_rng(0).standard_normal(field.shape)
    ahead, behind = (scenario.model(scenario.x, field + by * way) for by in (1e-4, -1e-4))
    slope = scenario.solver.jacobian(scenario.x, field) @ way.ravel()
    assert np.linalg.norm(slope - (ahead - behind).ravel() / 2e-4) < 1e-3 * np.linalg.norm(slope)


def test_a_surrogate_passes_through_its_runs_and_knows_the_size_of_its_error():
    def simulate(inputs):
        return np.sin(inputs @ [[3, 1], [1e-6, 3e-6]])

    inputs, fresh = np.random.default_rng(0).uniform(0, [1, 1e6], (2, 60, 2))
    surrogate = Surrogate(inputs, simulate(inputs))
    assert surrogate(*inputs[7]) == pytest.approx(simulate(inputs[7]))
    actual = np.mean((surrogate(*fresh.T) - simulate(fresh)) ** 2, axis=0)
    assert np.abs(np.log(np.diag(surrogate.error_covariance()) / actual) / 2).max() < np.log(3)
