"""A scenario's model, made linear about the truth."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from crimecheck.core.covariance import Covariance
from crimecheck.core.errors import CrimecheckError, describe_exception
from crimecheck.core.layout import DataLayout, Layout
from crimecheck.core.signatures import forward_parameters
from crimecheck.core.types import Array, Data, Parameters
from crimecheck.discrepancy.geometry import linearise
from crimecheck.discrepancy.least_squares import LinearFit
from crimecheck.discrepancy.noise_free import NoiseFree, true_arguments
from crimecheck.discrepancy.yardstick import informative_covariance
from crimecheck.execution.needs import Need
from crimecheck.execution.replicates import assumed_noise
from crimecheck.execution.simulation import model_arguments
from crimecheck.execution.study import Study
from crimecheck.noise.combined import covariance_of


@dataclass(frozen=True, eq=False)
class Linearisation:
    """Each part is computed when it is first read. `supplied` is the user's Jacobian, if any."""

    study: Study
    fit: NoiseFree
    supplied: Any = None

    def __post_init__(self) -> None:
        self.study.require("A linearised analysis", Need.DETERMINISTIC, Need.REGULAR)

    @cached_property
    def data(self) -> DataLayout:
        return DataLayout.of(self.study.first.clean)

    @cached_property
    def arguments(self) -> Parameters:
        """The model's parameters that the solver fits, at the truth, in the model's order."""
        scenario = self.study.scenario
        assert scenario.model is not None
        defaults = forward_parameters(scenario.model)
        fitted = model_arguments(scenario, {}, self.fit.fitted)
        for name in fitted.keys() & defaults.keys():
            if np.asarray(defaults[name]).dtype.kind in "iuf":
                fitted[name] = defaults[name] + 0.0 * fitted[name]
        arguments = fitted | true_arguments(self.study, self.fit)
        return {name: arguments[name] for name in [*defaults, *arguments] if name in arguments}

    @cached_property
    def calibrated(self) -> Parameters:
        """The same parameters, as the solver found them from noise-free data."""
        return {name: self.fit.fitted[name] for name in self.arguments}

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.arguments)

    def flat(self, made: Data) -> Array:
        self.data.require(made, "The model")
        return self.data.flatten(made)

    @cached_property
    def nature(self) -> Array:
        return self.data.flatten(self.study.first.clean)

    @cached_property
    def belief(self) -> Array:
        return self.flat(self.study.scenario.predict(self.arguments))

    @cached_property
    def delta(self) -> Array:
        return np.asarray(self.nature - self.belief)

    @cached_property
    def noise(self) -> Covariance:
        return informative_covariance(self.study.scenario.noise, self.study.first.clean)

    @cached_property
    def assumed(self) -> Covariance:
        scenario, clean = self.study.scenario, self.study.first.clean
        assumed = assumed_noise(scenario, clean)
        if assumed is scenario.noise and self.noise.variance.any():
            return self.noise
        return covariance_of(assumed, clean)

    @cached_property
    def jacobian(self) -> Array:
        if self.supplied is None:
            return linearise(self.study.scenario, self.arguments, self.arguments, self.data)
        given = self.supplied
        if callable(given):
            try:
                given = given(self.study.scenario.x, **self.arguments)
            except Exception as error:
                raise CrimecheckError(
                    "The jacobian, called as jacobian(x, **parameters), raised "
                    + describe_exception(error)
                ) from error
        return self._checked(given.toarray() if hasattr(given, "toarray") else np.asarray(given))

    def _checked(self, matrix: Array) -> Array:
        wanted = (self.data.size, self.layout.size)
        if matrix.dtype.kind in "iufc" and matrix.ndim:
            matrix = matrix.reshape(-1, matrix.shape[-1] if wanted[1] > 1 else 1)
            if self.data.complex_outputs and 2 * len(matrix) == wanted[0]:
                matrix = np.vstack([matrix.real, matrix.imag])
            if matrix.shape == wanted and np.isrealobj(matrix) and np.isfinite(matrix).all():
                return matrix.astype(float)
        raise CrimecheckError(
            f"The jacobian must be a finite matrix of shape {wanted}: a row for each data value "
            f"and a column for each of {', '.join(self.arguments)}. It has shape {matrix.shape}."
        )

    @cached_property
    def linear(self) -> LinearFit:
        return LinearFit(self.jacobian, self.noise, self.assumed)
