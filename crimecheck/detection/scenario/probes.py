"""The few calls that an audit makes of a scenario's generator, model and solver, all watched."""

import contextlib
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from crimecheck.core.errors import CrimecheckError, FitError, describe_exception
from crimecheck.core.estimate import Estimate
from crimecheck.core.layout import DataLayout, row_of, stack
from crimecheck.core.seeds import Stream, preserved_globals, seed_globals
from crimecheck.core.types import Data, Parameters
from crimecheck.detection.scenario.trace import Trace
from crimecheck.detection.scenario.values import is_affine, snapshot
from crimecheck.execution.replicates import TruthAndData, case_at, model_arguments
from crimecheck.execution.study import Study


@dataclass(frozen=True)
class Probe:
    """One fit. `y` is the object that the solver was given; a failed fit has only a `problem`."""

    y: Data
    trace: Trace
    estimate: Estimate | None = None
    problem: str = ""
    unreadable: bool = False


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Odd data make solvers warn, and those warnings are the audit's doing."""
    with preserved_globals(), warnings.catch_warnings(action="ignore"):
        yield


def probe(study: Study, data: Data, *, watch: bool = False) -> Probe:
    y, trace, fitter = row_of(stack([data]), 0), Trace(snapshot), study.fitter
    try:
        with quietly(), trace.watching() if watch else contextlib.nullcontext():
            result = fitter.call(y, 0)
        estimate = fitter.reader.estimate(result)
        if not all(np.isfinite(estimate.value[name]).all() for name in study.first.target):
            raise FitError("The solver returned NaN or infinity.")
    except (Exception, SystemExit) as error:
        return Probe(y, trace, None, describe_exception(error), type(error) is CrimecheckError)
    return Probe(y, trace, estimate)


def watch_generator(study: Study, truth: Parameters) -> tuple[TruthAndData, Trace]:
    scenario, trace = study.scenario, Trace(snapshot)
    with quietly():
        seed_globals(study.seed, Stream.ANALYSIS, 0)
        with trace.watching():
            clean = scenario.generate(truth) if study.twin is None else _modelled(study, truth)
        return TruthAndData(truth, scenario.target(truth), clean), trace


def _modelled(study: Study, truth: Parameters) -> Data:
    scenario = study.scenario
    return scenario.predict(model_arguments(scenario, scenario.target(truth), study.twin or {}))


def cases_of(study: Study, first: TruthAndData, count: int = 4) -> list[TruthAndData]:
    """The first truths that the run uses."""
    if not study.scenario.truth_varies or study.twin is not None:
        return [first]
    with quietly():
        return [first, *(case_at(study.scenario, study.seed, index) for index in range(1, count))]


def another_truth(
    study: Study, size: float = 0.1, *, near: bool = True
) -> tuple[TruthAndData, Trace] | None:
    """A truth in which every parameter has moved, each by another share.

    With `near`, the step shrinks until the data are recognisable: 10% of 193 THz is a long way.
    """
    layout = DataLayout.of(study.first.clean)
    data = layout.flatten(study.first.clean)
    found = None
    for step in size * np.array([1, -1, 1e-2, 1e-4, 1e-6, 1e-8, 1e-10]):
        if found and step < 0:
            continue
        with contextlib.suppress(CrimecheckError, ValueError):  # outside the generator's domain
            case, trace = watch_generator(study, _moved(study.first.truth, step))
            change = np.linalg.norm(layout.flatten(case.clean) - data)
            found = case, trace
            if not near or change < 0.9 * (np.linalg.norm(data - data.mean()) or np.inf):
                break
    return found


def _moved(truth: Parameters, step: float) -> Parameters:
    moved, at_zero = {}, not any(np.any(value) for value in truth.values())
    for index, (name, value) in enumerate(truth.items()):
        pattern = 1 + 0.6 * np.cos(2.4 * index + np.linspace(1, 7, np.size(value)))
        shift = step * pattern.reshape(np.shape(value))
        moved[name] = (value * (1 + shift) + at_zero * shift)[()]
        if np.size(value) > 2 and is_affine(value, moved[name]):  # a single spike only grew
            moved[name] = np.roll(moved[name], 1)
    return moved
