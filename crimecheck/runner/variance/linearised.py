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
from crimecheck.core.linear import span_of
from crimecheck.core.seeds import Analysis, Stream, preserved_globals, seed_globals, stream
from crimecheck.core.types import Array, Data, Parameters
from crimecheck.execution.simulation import model_arguments
from crimecheck.execution.study import Study
from crimecheck.noise import Gaussian, Poisson
from crimecheck.noise.combined import add_noise, covariance_of, is_symmetric
from crimecheck.runner.replicates import batch_size
from crimecheck.runner.variance.heavy_noise import may_be_heavy

_RANK_CUT = 1e-9  # lower than usual: a control that is only rounding does no harm
_FEWEST_AT_ONCE = 64  # replicates whose controls are made together, to spread the overhead

# Simulated data sets for each fit, so that their error is small beside the run's. More are made
# where they are cheap, and where the bias rests on them.
_MANY_SIMULATED, _SOME_SIMULATED, _FEWEST_SIMULATED = 200, 40, 4
_SHORTEST_RUN = 100  # a shorter one gets as many as this would
# Caps that keep a simulation to a second or so, and its memory small.
_MOST_CONTROLS, _MOST_NOISE_VALUES, _MOST_DATA_SETS = 4_000_000, 60_000_000, 200_000
_VALUES_AT_ONCE = 2**17
_MOST_POINTS_EXACT = 2000  # an exact variance takes a square matrix of this side


def is_centred(noise: Any) -> bool:
    """Whether the noise is known to have mean zero."""
    parts = noise.values() if isinstance(noise, Mapping) else [noise]
    return all(is_symmetric(part) or isinstance(part, Poisson) for part in parts)


class _LinearFit:
    """`slopes` has a row for each parameter; `misfit` is what the noise-free fit leaves over."""

    def __init__(self, whiten: Callable[[Array], Array], slopes: Array, misfit: Array) -> None:
        self.whiten, space = whiten, span_of(whiten(slopes).T, _RANK_CUT)
        self.basis, self.to_shifts = space.basis.T, space.from_basis.T
        self.misfit = space.residual(whiten(misfit))

    def __call__(self, noise: Array) -> Array:
        """The controls of each row of `noise`."""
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

    varies: whether the truth is drawn.
    size, data_size: how many numbers the parameters and one data set hold.
    """

    def __init__(self, study: Study, forward: Callable[[Parameters], Data], at: Parameters) -> None:
        self.study, self._forward, self.at, self._parameters = study, forward, at, Layout.of(at)
        self.noise, self._data = study.replicates.noise, study.replicates.layout
        self.varies = study.scenario.truth_varies
        self.size, self.data_size = self._parameters.size, self._data.size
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
        return [np.asarray, *(cov.whiten for cov in covariances if not _is_white(cov))]

    def controls(self, replicates: Array) -> Array:
        """Those of these replicates. All the earlier ones are made too, and kept."""
        known, stop = len(self._known), int(replicates.max()) + 1
        if known < stop:
            size = min(max(stop - known, _FEWEST_AT_ONCE), batch_size(self.study))
            end = stop if self.varies else stop + size  # each drawn truth costs calls of the model
            made = [self._of_span(at, min(at + size, end)) for at in range(known, stop, size)]
            self._known = np.concatenate([self._known, *made])
        return np.asarray(self._known[replicates])

    def apart(self, replicates: Array) -> Array:
        """The controls of a few scattered replicates, without those of all the earlier ones."""
        return np.concatenate([self._of_span(r, r + 1) for r in replicates.tolist()])

    def _of_span(self, start: int, stop: int) -> Array:
        batch = self.study.replicates.take(start, stop)
        if batch.failures and self.varies and len(batch) > 1:
            return self.apart(np.arange(start, stop))
        if batch.failures:  # the generator failed at a drawn truth, so no noise was added
            return np.zeros((stop - start, *self._known.shape[1:]))
        noise = self._data.flatten(batch.data) - self._data.flatten(batch.clean)
        if not self.varies:
            return _controls(self._fits, noise)
        with preserved_globals():
            fits = (self._fits_at(row_of(batch.target, row)) for row in range(len(batch)))
            return np.concatenate(list(map(_controls, fits, noise[:, None])))

    def _fits_at(self, target: Parameters) -> list[_LinearFit]:
        point = self._parameters.flatten(model_arguments(self.study.scenario, target, self.at))
        try:
            moved = np.array([self._predict(row) for row in point + np.diag(self._steps)])
            slopes = (moved - self._predict(point)) / self._steps[:, None]
        except CrimecheckError:  # the slopes at the first truth will do
            return self._fits
        return [_LinearFit(whiten, slopes, np.zeros(self._data.size)) for whiten in self._whiteners]

    @cached_property
    def centred(self) -> bool:
        """Whether the shifts have expectation zero. If not, `simulated` tells what it is."""
        return is_centred(self.noise)

    def exact_variance(self, weighting: int, columns: Array, slopes: Array) -> float | None:
        """Of this sum of shifts, where the noise knows its covariance and may be heavy-tailed."""
        if self.data_size > _MOST_POINTS_EXACT or not may_be_heavy(self.study):
            return None
        fit = self._fits[weighting]
        along = fit.basis.T @ fit.to_shifts[:, columns] @ slopes
        gradient = fit.whiten(np.eye(self.data_size)) @ along
        return float(gradient @ covariance_of(self.noise, self._clean).apply(gradient))

    def simulated(self, fits: int) -> Array:
        """Controls for fresh noise: enough that their mean adds little error to `fits` fits."""
        exact = self._is_plain()
        for_each = _MANY_SIMULATED if exact or not self.centred else _SOME_SIMULATED
        if exact:
            most = _MOST_CONTROLS // self._known.shape[2]
        else:
            most = min(_MOST_NOISE_VALUES // self.data_size, _MOST_DATA_SETS)
        count = max(min(for_each * max(fits, _SHORTEST_RUN), most), _FEWEST_SIMULATED * fits)
        if len(self._simulated) < count / 2:
            self._simulated = self._simulate(count, exact)
        return self._simulated

    def _is_plain(self) -> bool:
        """Whether the noise is white and Gaussian, so that the controls' distribution is known."""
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
        parts, size = [], max(_VALUES_AT_ONCE // self._data.size, 1)
        clean = self._data.flatten(self._clean)
        with preserved_globals():
            seed_globals(self.study.seed, Stream.ANALYSIS, Analysis.LINEARISED_SOLVER)
            for start in range(0, count, size):
                data = add_noise(self.noise, self._clean, min(size, count - start), rng)
                parts.append(_controls(self._fits, self._data.flatten(data) - clean))
        return np.concatenate(parts)


def _controls(fits: list[_LinearFit], noise: Array) -> Array:
    # A noise function may leave a gap so seldom that the data passed for regular.
    noise = np.nan_to_num(noise, posinf=0.0, neginf=0.0)
    return np.stack([fit(noise) for fit in fits], axis=1)


def _is_white(covariance: Covariance) -> bool:
    """Whether weighting by it is the same as weighting all the data equally."""
    while hasattr(covariance, "stretch"):
        covariance = covariance.stretch
    return isinstance(covariance, Diagonal) and np.ptp(covariance.variance) == 0
