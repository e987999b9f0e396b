"""The noise that a solver is taken to believe in, where the scenario does not say.

Measurements get white Gaussian noise of the same variance. Counts and yes/no answers keep their
kind of noise: no one who fits them expects a count of −0.3.
"""

from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.irregular import are_regular
from crimecheck.core.layout import DataLayout, from_outputs, numbers_in, outputs, stack
from crimecheck.core.types import Array, Data
from crimecheck.noise.base import Noise
from crimecheck.noise.combined import covariance_of, noise_by_output, trial_draws
from crimecheck.noise.independent import Binomial, Gaussian, Poisson

_DRAWS = 32
# Shares such as k/n are not whole numbers, but they recur, which continuous values never do.
_MOST_DISTINCT_SHARE = 0.5
# Counts whose variance is under this share of their mean have a ceiling, and are not Poisson's.
_LEAST_POISSON_DISPERSION = 0.85


def default_belief(noise: Any, clean: Data) -> Any:
    """The default `assumed_noise` for a scenario's `noise`."""
    if noise is None or not are_regular([clean]):
        return noise
    parts = noise_by_output(noise, clean)
    if parts is None:  # one function for all outputs: it is kept or replaced whole
        return noise if _makes_counts(noise, clean) else white_equivalent(noise, clean)
    if all(type(part) is Gaussian and np.ndim(part.sigma) == 0 for part in parts.values()):
        return noise
    arrays = outputs(clean)
    return from_outputs(
        {
            name: part
            if _makes_counts(part, arrays[name])
            else white_equivalent(part, arrays[name])
            for name, part in parts.items()
        }
    )


def white_equivalent(noise: Any, clean: Data) -> Any:
    """White Gaussian noise with each output's mean variance."""
    variance = covariance_of(noise, clean).variance
    slices = DataLayout.of(clean).slices
    return from_outputs(
        {name: Gaussian(float(np.sqrt(variance[where].mean()))) for name, where in slices.items()}
    )


def _makes_counts(noise: Any, clean: Data) -> bool:
    """Whether the noise gives discrete values or events, and not errors about the signal."""
    if isinstance(noise, Noise):
        return isinstance(noise, Poisson | Binomial)
    draws = trial_draws(noise, clean, _DRAWS)
    if not are_regular([clean, *draws]):
        return True
    stacked = outputs(stack(draws))
    return any(_are_discrete(stacked[name], signal) for name, signal in outputs(clean).items())


def _are_discrete(draws: Array, signal: Array) -> bool:
    moved = numbers_in(draws[draws != signal])
    if not moved.size or np.all(draws == draws[0]):
        return False
    return _are_whole(moved) or np.unique(moved).size < _MOST_DISTINCT_SHARE * moved.size


def _are_whole(values: Array) -> bool:
    return bool(np.all(values == np.round(values)))


def belief_about_simulator(draws: list[Data]) -> Any:
    """The noise to put on a model's mean, so that its data are of the kind that these are.

    `draws` are a random simulator's data sets at one truth.
    """
    remedy = "Give assumed_noise=, a function noise(clean, rng) that makes data from the model."
    if len(draws) < 2 or not are_regular(draws):
        raise CrimecheckError(
            "The generator's data vary in length, have gaps or are not arrays, and the model is "
            f"not random, so it cannot make data like them for the twin. {remedy}"
        )
    belief: dict[str | None, Any] = {}
    for name, values in outputs(stack(draws)).items():
        variance = float(np.mean(np.var(values, axis=0, ddof=1)))
        if np.iscomplexobj(values):
            belief[name] = Gaussian(np.sqrt(variance / 2))
        elif np.all(values == values[0]):
            belief[name] = None
        elif not _are_whole(values.astype(float)) or values.min() < 0:
            belief[name] = Gaussian(np.sqrt(variance))
        elif values.max() == 1:
            belief[name] = Binomial()
        elif variance > _LEAST_POISSON_DISPERSION * values.mean():
            belief[name] = Poisson()
        else:
            raise CrimecheckError(
                "The generator gives whole numbers that are neither yes/no answers nor Poisson "
                f"counts, so the twin cannot tell what noise the solver believes in. {remedy}"
            )
    return from_outputs(belief)
