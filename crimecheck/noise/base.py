"""What every noise model does."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from crimecheck.core.covariance import Covariance
from crimecheck.core.errors import CrimecheckError
from crimecheck.core.types import Array


class Noise(ABC):
    """A subclass describes the noise on real data; complex data are handled here."""

    @property
    def symmetric(self) -> bool:
        """Whether −e is as likely as e."""
        return True

    @abstractmethod
    def _errors(self, level: Array, count: int, rng: np.random.Generator) -> Array:
        """`count` independent errors, shape (count, *level.shape)."""

    @abstractmethod
    def _covariance(self, level: Array) -> Covariance:
        """Of the errors on the flattened data."""

    def _for_axes(self, ndim: int) -> "Noise":
        """The same noise with its axes counted from the end, where a level's match the data's."""
        return self

    def sample(self, clean: Array, count: int, rng: np.random.Generator) -> Array:
        """`count` noisy copies of `clean`, along a new first axis."""
        clean = np.asarray(clean)
        errors = self._for_axes(clean.ndim)._errors(_level(clean), count, rng)
        errors = errors.reshape(count, -1, *clean.shape)  # one part, or real and imaginary
        data = clean + (errors[:, 0] + 1j * errors[:, 1] if errors.shape[1] == 2 else errors[:, 0])
        return np.asarray(data, dtype=clean.dtype if clean.dtype.kind in "fc" else float)

    def covariance(self, clean: Array) -> Covariance:
        """Of the flattened data, real parts before imaginary parts."""
        return self._for_axes(np.ndim(clean))._covariance(_level(np.asarray(clean)))

    def __call__(self, clean: Array, rng: np.random.Generator) -> Array:
        return np.asarray(self.sample(clean, 1, rng)[0])

    def __add__(self, other: "Noise") -> "Noise":
        if not isinstance(other, Noise):
            raise CrimecheckError(
                f"Noise models add only to each other, not to {other!r}. Write one function "
                "noise(clean, rng) that calls both."
            )
        return Sum(self, other)


def _level(clean: Array) -> Array:
    """The signal as a real array; a complex one counts twice, at its magnitude."""
    if np.iscomplexobj(clean):
        return np.stack([np.atleast_1d(np.abs(clean))] * 2).astype(float)
    return np.atleast_1d(clean).astype(float, copy=False)


@dataclass(frozen=True)
class Sum(Noise):
    """Two independent sources, each acting on the noise-free signal."""

    first: Noise
    second: Noise

    @property
    def symmetric(self) -> bool:
        return self.first.symmetric and self.second.symmetric

    def _errors(self, level: Array, count: int, rng: np.random.Generator) -> Array:
        errors = self.first._errors(level, count, rng) + self.second._errors(level, count, rng)
        return np.asarray(errors)

    def _covariance(self, level: Array) -> Covariance:
        return self.first._covariance(level) + self.second._covariance(level)

    def _for_axes(self, ndim: int) -> Noise:
        return Sum(self.first._for_axes(ndim), self.second._for_axes(ndim))

    def __repr__(self) -> str:
        return f"{self.first!r} + {self.second!r}"
