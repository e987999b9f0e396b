"""The few calls that an audit makes of a scenario's generator and solver, and what they showed."""

import contextlib
import warnings
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from typing import TypeAlias, TypeVar

import numpy as np

from crimecheck.core.errors import CrimecheckError, FitError, describe_exception
from crimecheck.core.estimate import Estimate
from crimecheck.core.layout import copy_of
from crimecheck.core.seeds import preserved_globals
from crimecheck.core.types import Data, Parameters
from crimecheck.detection.scenario.trace import Trace
from crimecheck.execution.simulation import Simulator, TruthAndData
from crimecheck.execution.study import Study

_MOST_FAILURES = 20  # of a random simulator at one truth
_LAST_DIGITS = 1e-13  # threads may add up in another order


@dataclass(frozen=True)
class Request:
    """A fit that the audit wants. `around` is in force while it is made."""

    data: Data
    watch: bool = False
    around: contextlib.AbstractContextManager[None] = field(default_factory=contextlib.nullcontext)


@dataclass(frozen=True)
class Probe:
    """One fit. A failed one has a `problem` and no `estimate`.

    data: as they were asked for.
    y: the copy of them that the solver was given.
    value: the estimate of each part of the estimand, in the truth's shape; empty if it failed.
    """

    data: Data
    y: Data = None
    trace: Trace = field(default_factory=Trace)
    estimate: Estimate | None = None
    value: Parameters = field(default_factory=dict)
    problem: str = ""
    unreadable: bool = False


# The generator's data and the model's at a truth, or None if there are none. The number tells
# apart the random draws of several pairs, and the flag asks for the same noise on both.
Pairs: TypeAlias = Callable[[Parameters, int, bool], tuple[Data, Data] | None]

Outcome = TypeVar("Outcome")
# A step of the audit yields each fit that it wants, and is sent the result. So it reads as plain
# code, while each fit is still a task of its own that a worker can time and kill.
Plan: TypeAlias = Generator[Request, Probe, Outcome]


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Odd data make solvers warn, and those warnings are the audit's doing."""
    with preserved_globals(), warnings.catch_warnings(action="ignore"):
        yield


def probe(study: Study, request: Request) -> Probe:
    """Every probe is replicate 0 to the solver, so a random one draws the same numbers."""
    y, trace, fitter = copy_of(request.data), Trace(), study.fitter
    try:
        watching = trace.watching() if request.watch else contextlib.nullcontext()
        with quietly(), request.around, watching:
            result = fitter.call(y, 0)
        estimate = fitter.reader.estimate(result)
        value = {
            name: np.array(estimate.value[name], dtype=float).reshape(np.shape(truth))
            for name, truth in study.first.target.items()
        }
        if not all(np.isfinite(part).all() for part in value.values()):
            raise FitError("The solver returned NaN or infinity.")
    except (Exception, SystemExit) as error:
        unreadable = type(error) is CrimecheckError
        return Probe(request.data, y, trace, None, {}, describe_exception(error), unreadable)
    return Probe(request.data, y, trace, estimate, value)


def generate(
    simulator: Simulator, truth: Parameters, random: bool, trace: Trace | None = None
) -> TruthAndData:
    """Noise-free data at a truth. A random generator gets the first streams that it succeeds on."""
    target, problems = simulator.scenario.target(truth), []
    with simulator.session():
        for replicate in range(_MOST_FAILURES if random else 1):
            try:
                with trace.watching() if trace else contextlib.nullcontext():
                    clean = simulator.clean(truth, target, replicate, random=random)
            except CrimecheckError as error:
                problems.append(error)
            else:
                return TruthAndData(truth, target, clean)
    raise problems[0]


def watch_generator(
    simulator: Simulator, truth: Parameters, random: bool
) -> tuple[TruthAndData, Trace]:
    """As `generate`, with the calls that made the data."""
    trace = Trace()
    return generate(simulator, truth, random, trace), trace


@dataclass
class Observations:
    """What every audit of a scenario looks at.

    simulator: makes the data: the generator, or in a twin the model.
    case: the first truth of the run, with its noise-free data.
    other: another truth; None where the generator's data do not follow the truth.
    nature: the generator's traces, at those truths.
    noisy, again: two fits to the run's first data set, after the generator ran at `other` and at
        `case`.
    clean, elsewhere: watched fits to the noise-free data of `case` and of `other`.
    declared: the trace of one call of the scenario's `model`.
    """

    study: Study
    simulator: Simulator
    case: TruthAndData
    other: TruthAndData | None
    nature: list[Trace]
    noisy: Probe
    clean: Probe
    elsewhere: Probe | None
    again: Probe
    declared: Trace = field(default_factory=Trace)

    @property
    def is_deterministic(self) -> bool:
        """Whether each side gives one array of noise-free data, so that δ is their difference."""
        study = self.study
        return not (study.is_random or study.model_is_random or study.nature.irregular)

    @property
    def solving(self) -> list[Trace]:
        """The solver's traces, on two data sets."""
        return [self.clean.trace, (self.elsewhere or self.noisy).trace]

    @property
    def belief(self) -> list[Trace]:
        """The traces of the solver and of its declared model."""
        return [*self.solving, self.declared]

    def generate(self, truth: Parameters) -> Data:
        return generate(self.simulator, truth, self.study.is_random).clean


def error_of(value: Parameters, reference: Parameters, scale: Parameters | None = None) -> float:
    """The rms over the parameters of the gap between two sets of values.

    Each is relative to its size in `scale`, by default `reference`. NaN if a fit failed.
    """
    if not value or not reference:
        return np.nan
    gaps = [
        np.linalg.norm(value[name] - reference[name]) / (np.linalg.norm(size) or 1.0)
        for name, size in (scale or reference).items()
    ]
    return float(np.sqrt(np.mean(np.square(gaps))))


def differ(first: Probe, second: Probe) -> bool:
    """Whether two fits gave different answers, beyond the last few digits."""
    if first.problem or second.problem:
        return bool(first.problem) != bool(second.problem)
    return error_of(first.value, second.value) > _LAST_DIGITS
