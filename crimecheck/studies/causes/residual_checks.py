"""The checks that an analyst would make of each fit, as p-values."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import scipy

from crimecheck.core.batching import Batched, batched_model
from crimecheck.core.covariance import Covariance
from crimecheck.core.errors import CrimecheckError, describe_exception
from crimecheck.core.layout import Layout, row_of
from crimecheck.core.outcomes import Outcomes, join
from crimecheck.core.residuals import autocorrelation_p, runs_p
from crimecheck.core.seeds import Analysis, Stream, preserved_globals, seed_globals, stream
from crimecheck.core.signatures import required_parameters
from crimecheck.core.types import Array, Data, Function
from crimecheck.execution.piles import Fitted
from crimecheck.execution.replicates import Batch, assumed_noise
from crimecheck.execution.simulation import model_arguments
from crimecheck.execution.study import Study
from crimecheck.noise.combined import add_noise, covariance_of
from crimecheck.runner.replicates import batch_size

RESIDUAL_CHECKS = ("chi-square", "autocorrelation", "runs")


class FittedCurves(NamedTuple):
    """`estimates` and `curves` have a flat row for each fit that succeeded, in their order."""

    outcomes: Outcomes
    parameters: Layout
    estimates: Array
    curves: Array


@dataclass(frozen=True, eq=False)
class Inspection:
    """A study, and the features of its predictive check, each compared with `draws` data sets."""

    study: Study
    features: Mapping[str, Function]
    draws: int

    def prepare(self) -> None:
        self.study.prepare()

    @cached_property
    def noise(self) -> Any:
        return assumed_noise(self.study.scenario, self.study.first.clean)

    @cached_property
    def covariance(self) -> Covariance:
        return covariance_of(self.noise, self.study.first.clean)

    @cached_property
    def order(self) -> Any:
        """Neighbours are neighbours in x, however the points are listed."""
        x = self.study.scenario.x
        ordered = isinstance(x, np.ndarray) and x.dtype.kind in "iuf"
        fits = ordered and x.shape == (self.study.replicates.layout.size,)
        return np.argsort(x, kind="stable") if fits else slice(None)

    @cached_property
    def _of_data(self) -> dict[str, Function]:
        x = self.study.scenario.x
        return {
            name: partial(feature, x) if len(required_parameters(feature)) > 1 else feature
            for name, feature in self.features.items()
        }

    def measure(self, name: str, y: Data) -> float:
        try:
            return float(self._of_data[name](y))
        except Exception as error:
            raise CrimecheckError(
                f"The feature {name!r} must be a function of y, or of x and y, that gives one "
                f"number. It raised {describe_exception(error)}"
            ) from error

    def fit(self, batch: Batch) -> FittedCurves:
        """Fit a batch, and evaluate the model at each estimate."""
        study, layout = self.study, self.study.replicates.layout
        parts, numbers, estimates = [], [], []
        for item in study.fitter.fit(batch):
            if not isinstance(item, Fitted):
                parts.append(Outcomes(failures=[item]))
                continue
            replicates, target = batch.start + item.rows, row_of(batch.target, item.rows)
            parts.append(study.tabulator.tabulate(replicates, target, item.estimates))
            scored = np.isin(replicates, parts[-1].replicate)
            values = row_of(item.estimates.value, scored)
            shapes = Layout.of(values, leading=1).shapes | Layout.of(study.first.target).shapes
            parameters = Layout(model_arguments(study.scenario, {}, shapes))
            numbers.append(replicates[scored])
            estimates.append(parameters.flatten(values))
        outcomes = join(parts)
        if not outcomes.replicate.size:
            return FittedCurves(outcomes, Layout({}), np.zeros((0, 0)), np.zeros((0, layout.size)))
        flat = np.concatenate(estimates)[np.argsort(np.concatenate(numbers))]
        return FittedCurves(outcomes, parameters, flat, self.model(parameters)(flat))

    def model(self, parameters: Layout) -> Batched:
        """The scenario's model, from rows of flat parameters to rows of flat data."""
        scenario = self.study.scenario
        assert scenario.model is not None
        return batched_model(scenario.model, scenario.x, parameters, self.study.replicates.layout)

    def check(self, start: int, stop: int) -> tuple[Outcomes, Array]:
        """The outcomes, and a row for each fit: its replicate, χ², degrees of freedom, p-values."""
        study, size = self.study, batch_size(self.study)
        parts, rows = [], []
        for first in range(start, stop, size):
            batch = study.replicates.take(first, min(first + size, stop))
            data = study.replicates.layout.flatten(batch.data).copy()  # the solver may change them
            fitted = self.fit(batch)
            numbers = fitted.outcomes.replicate
            data = data[numbers - first]
            residuals = self.covariance.whiten(data - fitted.curves)
            features = list(map(self._predictive, numbers, data, fitted.curves))
            columns = [
                numbers,
                self.of_residuals(residuals, fitted.parameters.size),
                np.reshape(features, (len(data), len(self.features))),
            ]
            parts.append(fitted.outcomes)
            rows.append(np.column_stack(columns))
        return join(parts), np.concatenate(rows)

    def of_residuals(self, whitened: Array, fitted: int) -> Array:
        """For each row: χ², its degrees of freedom, and the p-values of `RESIDUAL_CHECKS`."""
        residuals, size = whitened[:, self.order], whitened.shape[1]
        # A regularised field spends an unknown number of degrees of freedom: none is taken off.
        df = size - fitted if 2 * fitted < size + 2 else size
        squares = np.sum(residuals**2, axis=1)
        chances = scipy.special.chdtrc(df, squares), autocorrelation_p(residuals), runs_p(residuals)
        return np.column_stack([squares, np.full(len(residuals), df), *chances])

    def _predictive(self, replicate: int, y: Array, curve: Array) -> list[float]:
        """Two-sided, by the feature's rank among data sets drawn from the fitted model."""
        if not self.features or not np.isfinite(curve).all():
            return [np.nan] * len(self.features)
        layout, seed, found = self.study.replicates.layout, self.study.seed, []
        with preserved_globals():
            seed_globals(seed, Stream.ANALYSIS, int(replicate))
            rng = stream(seed, Stream.ANALYSIS, Analysis.RESIDUAL_CHECKS, int(replicate))
            drawn = add_noise(self.noise, layout.unflatten(curve), self.draws, rng)
            flat = np.vstack([y, layout.flatten(drawn)])
            for name in self.features:
                sets = layout.unflatten(flat.copy())  # a feature may change its data
                values = np.array([self.measure(name, row_of(sets, i)) for i in range(len(flat))])
                rank = min(np.sum(values >= values[0]), np.sum(values <= values[0]))
                found.append(min(2 * rank / len(values), 1.0) if rank else np.nan)
        return found


def raises_alarm(chances: Array, alpha: float) -> Array:
    """Whether any of each row's p-values is small, with `alpha` shared among the checks.

    A fit at which the model or a feature cannot be computed would alarm anyone, so NaN is small.
    """
    # A rank's p-value may be the bound itself, but for rounding.
    return np.asarray(~(chances.min(axis=1) * chances.shape[1] > alpha * (1 + 1e-9)))
