"""Least squares, linearised about the solver's noise-free answer: a stand-in that is nearly free.

Its answers are the controls: an array (replicates, weightings, parameters + 1). For each way in
which the solver may weigh the data, they hold the shift of each parameter, then the residual norm.
"""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from crimecheck.core.covariance import Covariance, Diagonal
from crimecheck.core.derivatives import steps_and_jacobian
from crimecheck.core.errors import CrimecheckError
from crimecheck.core.layout import Layout, row_of
from crimecheck.core.seeds import Analysis, Stream, preserved_globals, seed_globals, stream
from crimecheck.core.types import Array, Data, Parameters
from crimecheck.execution.replicates import model_arguments
from crimecheck.execution.study import Study
from crimecheck.noise import Gaussian, Poisson
from crimecheck.noise.combined import add_noise, covariance_of, is_symmetric
from crimecheck.runner.replicates import batch_size

_MOST_SIMULATED_VALUES = 60_000_000


def is_centred(noise: Any) -> bool:
    """Whether the noise is known to have mean zero."""
    parts = noise.values() if isinstance(noise, Mapping) else [noise]
    return all(is_symmetric(part) or isinstance(part, Poisson) for part in parts)


class _LinearFit:
    """`slopes` has a row for each parameter; `misfit` is what the noise-free fit leaves over."""

    def __init__(self, whiten: Callable[[Array], Array], slopes: Array, misfit: Array) -> None:
        self.whiten, white = whiten, whiten(slopes)
        lengths = np.linalg.norm(white, axis=1)
        lengths[lengths == 0] = 1.0
        turn, sizes, basis = np.linalg.svd(white / lengths[:, None], full_matrices=False)
        kept = sizes > 1e-9 * sizes[0]
        self.basis, self.to_shifts = basis[kept], (turn[:, kept] / sizes[kept]).T / lengths
        misfit = whiten(misfit)
        self.misfit = misfit - (misfit @ self.basis.T) @ self.basis

    def __call__(self, noise: Array) -> Array:
        white = self.whiten(noise) + self.misfit
        along = white @ self.basis.T
        left = np.einsum("ij,ij->i", white, white) - np.einsum("ij,ij->i", along, along)
        return np.column_stack([along @ self.to_shifts, np.sqrt(left.clip(0))])

    def on_white_noise(self, sigma: float, count: int, rng: np.random.Generator) -> Array:
        """The same distribution, drawn without drawing the data."""
        rank, size = self.basis.shape
        along = sigma * rng.standard_normal((count, rank))
        left = rng.noncentral_chisquare(size - rank, np.sum((self.misfit / sigma) ** 2), count)
        return np.column_stack([along @ self.to_shifts, sigma * np.sqrt(left)])


class LinearisedSolver:
    """`forward(at)` gives data. With drawn truths, each replicate is linearised at its own.

    A control variate is valid however poorly it mimics the solver, so nothing here need be exact.
    """

    def __init__(self, study: Study, forward: Callable[[Parameters], Data], at: Parameters) -> None:
        self.study, self._forward, self.at, self._parameters = study, forward, at, Layout.of(at)
        self.noise, self._data = study.replicates.noise, study.replicates.layout
        self.varies = study.scenario.truth_varies
        self._clean = row_of(study.replicates.take(0, 1).clean, 0)
        point = self._parameters.flatten(at)
        with preserved_globals():
            seed_globals(study.seed, Stream.ANALYSIS, Analysis.LINEARISED_SOLVER)
            self._steps, slopes = steps_and_jacobian(self._predict, point)
            misfit = self._data.flatten(self._clean) - self._predict(point)
        if not np.isfinite(slopes).all() or not slopes.any():
            raise CrimecheckError("it has no slope at the solver's answer")
        self._whiteners = self._weightings()
        self._fits = [_LinearFit(whiten, slopes.T, misfit) for whiten in self._whiteners]
        self._known = np.zeros((0, len(self._fits), point.size + 1))
        self._simulated = self._known

    def _predict(self, point: Array) -> Array:
        return self._data.flatten(self._forward(self._parameters.unflatten(point)))

    def _weightings(self) -> list[Callable[[Array], Array]]:
        """The solver may weigh the data equally, by the noise that it assumes, or by the true."""
        assumed = self.study.scenario.assumed_noise
        noises = [self.noise] + ([] if assumed is None or assumed is self.noise else [assumed])
        covariances = [covariance_of(noise, self._clean) for noise in noises]
        return [np.asarray, *(each.whiten for each in covariances if not _is_white(each))]

    def controls(self, replicates: Array) -> Array:
        parts, stop = [self._known], int(replicates.max()) + 1
        size = 1 if self.varies else min(max(stop - len(self._known), 64), batch_size(self.study))
        for start in range(len(self._known), stop, size):
            batch = self.study.replicates.take(start, start + size)
            noise = self._data.flatten(batch.data) - self._data.flatten(batch.clean)
            fits = self._fits_at(row_of(batch.target, 0)) if self.varies else self._fits
            parts.append(np.stack([fit(noise) for fit in fits], axis=1))
        self._known = np.concatenate(parts) if len(parts) > 1 else self._known
        return np.asarray(self._known[replicates])

    def _fits_at(self, target: Parameters) -> list[_LinearFit]:
        point = self._parameters.flatten(model_arguments(self.study.scenario, target, self.at))
        try:
            with preserved_globals():
                moved = np.array([self._predict(row) for row in point + np.diag(self._steps)])
                slopes = (moved - self._predict(point)) / self._steps[:, None]
        except CrimecheckError:
            return self._fits
        return [_LinearFit(whiten, slopes, np.zeros(self._data.size)) for whiten in self._whiteners]

    @cached_property
    def centred(self) -> bool:
        """Whether the shifts have expectation zero. If not, `simulated` tells what it is."""
        return is_centred(self.noise)

    def simulated(self, fits: int) -> Array:
        """Controls for fresh noise: enough that their mean adds little error to `fits` fits."""
        exact = self._is_plain()
        count = (200 if exact or not self.centred else 40) * max(fits, 100)
        most = 4_000_000 // self._known.shape[2] if exact else _MOST_SIMULATED_VALUES
        count = max(min(count, most if exact else min(most // self._data.size, 200_000)), 4 * fits)
        if len(self._simulated) < count / 2:
            self._simulated = self._simulate(count, exact)
        return self._simulated

    def _is_plain(self) -> bool:
        return (
            type(self.noise) is Gaussian
            and np.ndim(self.noise.sigma) == 0
            and self.noise.sigma > 0
            and len(self._fits) == 1
            and self._data.size > self._parameters.size
        )

    def _simulate(self, count: int, exact: bool) -> Array:
        rng = stream(self.study.seed, Stream.ANALYSIS, Analysis.LINEARISED_SOLVER)
        if exact:
            return self._fits[0].on_white_noise(float(self.noise.sigma), count, rng)[:, None]
        parts, size = [], max(2**17 // self._data.size, 1)
        clean = self._data.flatten(self._clean)
        with preserved_globals():
            seed_globals(self.study.seed, Stream.ANALYSIS, Analysis.LINEARISED_SOLVER)
            for start in range(0, count, size):
                data = add_noise(self.noise, self._clean, min(size, count - start), rng)
                noise = self._data.flatten(data) - clean
                parts.append(np.stack([fit(noise) for fit in self._fits], axis=1))
        return np.concatenate(parts)


def _is_white(covariance: Covariance) -> bool:
    while hasattr(covariance, "stretch"):
        covariance = covariance.stretch
    return isinstance(covariance, Diagonal) and np.ptp(covariance.variance) == 0
