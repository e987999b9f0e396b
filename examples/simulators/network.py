"""A network that was trained on one simulator, and is tested on a better one.

The simulator that trained it is its model, so the twin is the usual test, on held-out simulations.
It needs PyTorch. Try: crimecheck run examples/simulators/network.py --twin
"""

import functools

import numpy as np
import torch

import crimecheck as cc

TIMES, SIGMA = torch.linspace(0, 4, 30), 0.02


def one_pool(t, amplitude, rate):
    """The training simulator."""
    return amplitude * torch.exp(-rate * t)


def prior(rng):
    return {"amplitude": rng.uniform(1, 3), "rate": rng.uniform(0.5, 2)}


@functools.cache
def trained():
    rng = np.random.default_rng(0)
    truths = torch.tensor([list(prior(rng).values()) for _ in range(2000)])
    with torch.random.fork_rng():
        torch.manual_seed(0)
        data = one_pool(TIMES, truths[:, :1], truths[:, 1:])
        data += SIGMA * torch.randn_like(data)
        layers = torch.nn.Linear(len(TIMES), 16), torch.nn.Tanh(), torch.nn.Linear(16, 2)
    network = torch.nn.Sequential(*layers)
    optimiser = torch.optim.LBFGS(network.parameters(), max_iter=200, line_search_fn="strong_wolfe")

    def loss():
        optimiser.zero_grad()
        error = torch.mean((network(data) - truths) ** 2)
        error.backward()
        return error

    optimiser.step(loss)
    return network


@cc.register("network/slow-pool", ranges={"slow": (0.0, 0.3)}, replicates=500)
def learned(slow=0.15):
    """A share `slow` of the signal decays at a rate that the network has never seen."""

    def two_pools(t, amplitude, rate):
        return amplitude * ((1 - slow) * torch.exp(-rate * t) + slow * torch.exp(-0.1 * t))

    return cc.Scenario(
        truth=prior,
        x=TIMES,
        generator=two_pools,
        noise=cc.noise.Gaussian(SIGMA),
        solver=trained(),
        model=one_pool,
    )
