"""`cc.distort_noise`: noise of another character, with the same variance."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.layout import DataLayout, from_outputs, outputs, row_of
from crimecheck.core.types import Array, Data, Function
from crimecheck.effects.axes import axes_of
from crimecheck.effects.catalogue import NOISE_EFFECTS, Doses, checked_doses
from crimecheck.noise.combined import add_noise, covariance_of

# An outlier's error is this many times the others'.
OUTLIER_FACTOR = 10.0


def distort_noise(noise: Any, **doses: float) -> Function:
    """Noise like this, but correlated, heavy-tailed, with outliers or uneven.

    The mean variance stays as it was, so only the character of the noise is tested.

    Parameters
    ----------
    noise : noise model, function or dict
        What a scenario takes as ``noise``. Its errors should be independent of each other.
    **doses : float
        ``correlation``: between neighbours, in the order of the data. ``tails``: the excess
        kurtosis that Gaussian noise would gain. ``outliers``: the share of points whose error is
        ten times the others'. ``uneven``: the errors' size goes from 1 − d where the signal is
        least to 1 + d where it is greatest.

    Returns
    -------
    callable
        ``noise(clean, rng)``, for a scenario's ``noise``.

    Examples
    --------
    >>> import numpy as np
    >>> import crimecheck as cc
    >>> noise = cc.distort_noise(cc.noise.Gaussian(1.0), correlation=0.5)
    >>> errors = noise(np.zeros(100_000), np.random.default_rng(0))
    >>> f"{np.mean(errors[1:] * errors[:-1]):.1f}"
    '0.5'
    """
    if noise is None:
        raise CrimecheckError("There is no noise to distort. Give some: cc.noise.Gaussian(0.1).")
    return DistortedNoise(noise, checked_doses(doses, NOISE_EFFECTS))


@dataclass(eq=False)
class DistortedNoise:
    """`noise` under `doses`."""

    noise: Any
    doses: dict[str, float]
    # The last signal and its noise's size, which for a noise function takes many draws to learn.
    _last: tuple[Array, Data] | None = field(default=None, repr=False, init=False)

    def __call__(self, clean: Data, rng: np.random.Generator) -> Data:
        return row_of(self.sample(clean, 1, rng), 0)

    def sample(self, clean: Data, count: int, rng: np.random.Generator) -> Data:
        """`count` noisy data sets. The errors before the change are those that `noise` draws."""
        noisy = outputs(add_noise(self.noise, clean, count, rng))
        own_rng, changed = rng.spawn(1)[0], {}
        for name, signal in outputs(clean).items():
            errors = noisy[name] - signal
            if "correlation" in self.doses:
                size = outputs(self._sizes(clean))[name]
                errors = size * _correlated(errors / size, self.doses["correlation"])
            changed[name] = signal + errors * _scales(signal, count, self.doses, own_rng)
        return from_outputs(changed)

    def _sizes(self, clean: Data) -> Data:
        layout = DataLayout.of(clean)
        flat = layout.flatten(clean)
        if self._last is None or not np.array_equal(self._last[0], flat):
            sizes = outputs(layout.unflatten(np.sqrt(covariance_of(self.noise, clean).variance)))
            safe = {name: np.where(size != 0, np.abs(size), 1.0) for name, size in sizes.items()}
            self._last = flat.copy(), from_outputs(safe)
        return self._last[1]


def _correlated(errors: Array, correlation: float) -> Array:
    """A first-order autoregression along each axis, with the same variance from its first point."""
    gain = np.sqrt(1 - correlation**2)
    for axis in axes_of(None, errors.shape[1:]):
        along = np.moveaxis(errors, axis.number + 1, -1).copy()
        along[..., 1:] *= gain
        # The recursion, as a banded solve: scipy.signal's filter takes a second to import.
        rows = along.reshape(-1, along.shape[-1])
        bands = np.outer([1, -correlation], np.ones(rows.shape[1]))
        filtered, _ = scipy.linalg.get_lapack_funcs("tbtrs", [rows])(bands, rows.T, uplo="L")
        errors = np.moveaxis(filtered.T.reshape(along.shape), -1, axis.number + 1)
    return errors


def _scales(signal: Array, count: int, doses: Doses, rng: np.random.Generator) -> Any:
    """A factor for each error, of mean square one."""
    shape, scales = (count, *np.shape(signal)), 1.0
    if kurtosis := doses.get("tails"):
        # With a lognormal factor of this log-variance, a Gaussian's kurtosis is 3 + the dose.
        variance = np.log1p(kurtosis / 3) / 4
        scales = scales * np.exp(np.sqrt(variance) * rng.standard_normal(shape) - variance)
    if share := doses.get("outliers"):
        wild = np.where(rng.random(shape) < share, OUTLIER_FACTOR, 1.0)
        scales = scales * wild / np.sqrt(1 + share * (OUTLIER_FACTOR**2 - 1))
    level = np.abs(signal) if np.iscomplexobj(signal) else signal
    if "uneven" in doses and np.ptp(level) > 0:
        following = 1 + doses["uneven"] * (2 * (level - level.min()) / np.ptp(level) - 1)
        scales = scales * following / np.sqrt(np.mean(following**2))
    return scales
