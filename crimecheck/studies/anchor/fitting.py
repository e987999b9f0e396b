"""Calls of the user's solver on single data sets, in a worker if they have a timeout."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError, FitError, describe_exception
from crimecheck.core.estimate import Estimate
from crimecheck.core.frameworks import Caller
from crimecheck.core.layout import DataLayout, copy_of, copy_of_design
from crimecheck.core.readings import Reader
from crimecheck.core.seeds import Stream, preserved_globals, seed_globals, stream
from crimecheck.core.signatures import named_parameters, require_call, takes_any_name
from crimecheck.core.types import Data, Function, Parameters
from crimecheck.execution.parcel import Pickled
from crimecheck.execution.study import Study
from crimecheck.execution.workers import WorkerLost, Workers


@dataclass(frozen=True, eq=False)
class Measurement:
    """The measured data, with the solver that is to fit them and its forward model."""

    x: Any
    y: Data
    solver: Function
    model: Function
    seed: int

    def prepare(self) -> None:
        """A worker calls this on whatever it is sent. There is nothing to set up."""

    def fit(self, workers: Workers) -> Parameters:
        """The model's parameters, as the solver finds them. Any failure is a `FitError`."""
        takes_rng = "rng" in named_parameters(self.solver, 2)
        require_call(self.solver, "solver", 2, {"rng": None} if takes_rng else {})
        try:
            values = workers.call(Pickled(self), _fit_measurement)
        except (FitError, WorkerLost) as error:
            raise FitError(f"The solver could not fit the measured data. {error}") from error
        known = named_parameters(self.model, 1)
        truth = {
            name: value
            for name, value in values.items()
            if name in known or takes_any_name(self.model)
        }
        require_call(self.model, "model", 1, truth)
        if not all(np.isfinite(value).all() for value in truth.values()):
            raise FitError("The solver returned NaN or infinity for the measured data.")
        return truth


def _fit_measurement(measured: Measurement) -> Parameters:
    try:
        with preserved_globals():
            seed_globals(measured.seed, Stream.SOLVER, 0)
            answer = Caller(measured.solver, 2)(
                copy_of_design(measured.x),
                copy_of(measured.y),
                rng=stream(measured.seed, Stream.SOLVER),
            )
        expected, size = _expected(answer, measured.model), DataLayout.of(measured.y).size
        # Only the values are wanted, so it does not matter how a covariance is scaled.
        reader = Reader(expected, measured.model, size, refuses_leastsq=False)
        return dict(reader.estimate(answer).value)
    except CrimecheckError:
        raise
    except Exception as error:
        raise FitError(describe_exception(error)) from error


def _expected(answer: Any, model: Function) -> Parameters:
    """What to look for in an answer. With no truth to say, the answer or the model must."""
    signature = list(named_parameters(model, 1))
    values = answer.value if isinstance(answer, Estimate) else answer
    named = values if type(values) is dict else {}
    expected = {name: named[name] for name in signature or named if name in named}
    return expected or dict.fromkeys(signature[:1] or ["?"], 0.0)


def solve(study: Study, workers: Workers, y: Data) -> Parameters:
    """The solver's values of the study's truths, for any data. Any failure is a `FitError`."""
    try:
        return dict(workers.call(study.parcel, _solve, y))
    except WorkerLost as error:
        raise FitError(str(error)) from error


def _solve(study: Study, y: Data) -> Parameters:
    study.fitter.may_probe = False  # no interval is read
    values = study.fitter.estimate(y).value
    return {name: values[name] for name in study.first.truth}
