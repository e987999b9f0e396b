"""A NumPyro model of counts, checked by simulation-based calibration.

With `prior_shape=3` the sampler's prior is the one that the truths come from, and it passes. With
any other it should fail. Try: crimecheck sbc examples/simulators/posterior.py --set prior_shape=8
"""

import functools

import jax
import numpy as np
import numpyro
from numpyro.distributions import Gamma, Poisson
from numpyro.infer import MCMC, NUTS

import crimecheck as cc


def expected_counts(exposure, rate):
    return rate * exposure


def counting(exposure, counts, prior_shape):
    rate = numpyro.sample("rate", Gamma(prior_shape, 1.0))
    numpyro.sample("counts", Poisson(expected_counts(exposure, rate)), obs=counts)


@jax.jit  # compiled once, for all replicates
def sample(exposure, counts, key, prior_shape):
    chain = MCMC(NUTS(counting), num_warmup=200, num_samples=1000, progress_bar=False)
    chain.run(key, exposure, counts, prior_shape)
    return chain.get_samples()


def fit(exposure, counts, key, prior_shape):
    """A parameter called `key` gets a JAX key from the replicate's own stream."""
    return cc.Estimate(draws=sample(exposure, counts, key, prior_shape))


@cc.register("counts/numpyro", replicates=200)
def counts(prior_shape=3.0):
    """No generator is given: calibration tests a sampler on data from its own model."""
    return cc.Scenario(
        truth={"rate": Gamma(3.0, 1.0)},
        x=np.array([0.5, 1.0, 1.5]),
        model=expected_counts,
        noise=cc.noise.Poisson(),
        solver=functools.partial(fit, prior_shape=prior_shape),
    )
