"""PyTorch, JAX and trained networks on either side, with no conversions by the user."""

import numpy as np
import pytest

import crimecheck as cc
from crimecheck.core.frameworks import Caller
from crimecheck.execution.parcel import Pickled, unpickled
from crimecheck.execution.study import Study

X = np.linspace(0.5, 2, 8)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def line(**fields):
    parts = {
        "truth": {"slope": 0.5},
        "x": X,
        "generator": lambda x, slope: np.exp(slope) * x,
        "noise": cc.noise.Gaussian(0.1),
        "solver": lambda x, y: {"slope": np.log(x @ y / (x @ x))},
    }
    return cc.Scenario(**parts | fields)


def estimates(scenario, count=10):
    return cc.run(scenario, count).replicates.estimate.to_numpy()


def test_functions_that_want_tensors_get_them(torch):
    one = torch.ones(1, dtype=torch.float64, requires_grad=True)
    scenario = line(
        generator=lambda x, slope: torch.exp(slope) * x * one,
        solver=lambda x, y: {"slope": torch.log(torch.dot(x, y) / x.square().sum() * one)[0]},
    )
    assert estimates(scenario) == pytest.approx(estimates(line()), rel=1e-12)


def test_a_single_precision_layer_gets_single_precision(torch):
    layer = torch.nn.Linear(8, 1)
    data = Study.of(line()).replicates.take(0, 10).data
    expected = data @ layer.weight.detach().numpy()[0] + layer.bias.item()
    assert estimates(line(solver=lambda x, y: layer(y))) == pytest.approx(expected, abs=1e-5)


def test_a_refused_attempt_leaves_no_trace(torch):
    def solver(x, y, rng):
        y += rng.normal() + np.random.randn() + torch.randn(1).item()
        return torch.sum(y)

    caller, answers = Caller(solver, 2), []
    for _ in range(2):  # the first call finds the form, and the second knows it
        np.random.seed(0)
        torch.manual_seed(0)
        answers.append(caller(X, np.ones(3), rng=np.random.default_rng(0)).item())
    assert answers[0] == answers[1]


def test_a_solvers_own_error_is_not_hidden(torch):
    with pytest.raises(cc.CrimecheckError, match="size"):
        cc.run(line(solver=lambda x, y: torch.dot(y, torch.ones(3).double())), 3)


def test_a_solver_that_draws_from_pytorch_repeats_and_leaves_its_state(torch):
    scenario, before = line(solver=lambda x, y: torch.randn(1)), torch.get_rng_state()
    first = estimates(scenario, 100)
    assert np.unique(first).size == 100
    assert cc.replay(scenario, 77).value["slope"] == first[77]
    assert torch.equal(torch.get_rng_state(), before)


def test_jax_arrays_go_both_ways():
    jnp = pytest.importorskip("jax.numpy")
    scenario = line(
        generator=lambda x, slope: jnp.exp(slope) * x,
        solver=lambda x, y: {"slope": jnp.log(y.at[:].multiply(x).sum() / (x @ x))},
    )
    assert estimates(scenario) == pytest.approx(estimates(line()), abs=1e-5)


def test_a_worker_takes_over_the_precision(torch):
    torch.set_default_dtype(torch.float64)
    try:
        payload = Pickled("anything").payload
        torch.set_default_dtype(torch.float32)
        assert unpickled(payload) == "anything"
        assert torch.ones(1).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_regressor_is_a_solver_as_it_is():
    linear_model = pytest.importorskip("sklearn.linear_model")
    slopes = np.linspace(-1, 1, 5)
    regressor = linear_model.LinearRegression().fit(np.outer(slopes, X), slopes)
    data = Study.of(line()).replicates.take(0, 10).data
    assert estimates(line(solver=regressor)) == pytest.approx(data @ X / (X @ X))


def test_a_network_is_run_for_evaluation_and_left_as_it_was(torch):
    convolution = torch.nn.Conv1d(1, 1, 8, bias=False)
    torch.nn.init.ones_(convolution.weight)
    network = torch.nn.Sequential(torch.nn.Dropout(0.5), torch.nn.BatchNorm1d(1), convolution)
    data = Study.of(line()).replicates.take(0, 10).data
    assert estimates(line(solver=network)) == pytest.approx(data.sum(axis=1), rel=1e-4)
    assert network.training


def test_a_posteriors_draws_follow_the_models_signature(torch):
    class Posterior:
        """The part of sbi's interface that is used."""

        set_default_x = None

        def sample(self, shape, x, show_progress_bars):
            return x[0, :2] + 0.1 * torch.randn(*shape, 2)

    scenario = cc.Scenario(
        truth={"b": 5.0, "a": 1.0},
        x=None,
        model=lambda x, a, b: [a, b],
        noise=cc.noise.Gaussian(0.1),
        solver=Posterior(),
    )
    summary = cc.run(scenario, 100).summary
    assert summary.rmse.tolist() == pytest.approx([0.1, 0.1], rel=0.25)
    assert summary.coverage.min() > 0.85
