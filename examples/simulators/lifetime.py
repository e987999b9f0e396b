"""An unbinned lifetime fit with iminuit, on a list of decay times whose length is random.

The detector misses decays that come before `dead_time`, and the fit does not know. An exponential
has no memory, so the lifetime comes out too long by exactly that time.
Try: crimecheck breakdown examples/simulators/lifetime.py dead_time
"""

from iminuit import Minuit
from iminuit.cost import UnbinnedNLL
from numpy import log

import crimecheck as cc


def decays(expected, rng, lifetime):
    """The solver's model: every decay is seen."""
    return rng.exponential(lifetime, rng.poisson(expected))


def log_density(times, lifetime):
    return -times / lifetime - log(lifetime)


def fit(expected, times):
    minuit = Minuit(UnbinnedNLL(times, log_density, log=True), lifetime=1.0)
    minuit.limits["lifetime"] = (0.01, None)
    return minuit.migrad()


@cc.register("muons/dead-time", ranges={"dead_time": (0.0, 0.5)})
def muons(dead_time=0.2, expected=400):
    """Times are in microseconds."""

    def detected(expected, rng, lifetime):
        times = -lifetime * log(rng.random(rng.poisson(expected)))
        return times[times > dead_time]

    return cc.Scenario(
        truth={"lifetime": 2.197},
        x=expected,
        generator=detected,
        noise=None,
        solver=fit,
        model=decays,
    )
