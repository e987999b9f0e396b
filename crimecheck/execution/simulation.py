"""One replicate's truth and clean data, and finding out whether they are the same on every call."""

import contextlib
import math
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.irregular import are_regular, checked_draw, is_irregular_by_design, same_data
from crimecheck.core.layout import checked_data
from crimecheck.core.program import ProgramError
from crimecheck.core.scenario import Scenario
from crimecheck.core.seeds import (
    GlobalWatch,
    QuickStreams,
    Stream,
    preserved_globals,
    seed_globals,
    stream,
)
from crimecheck.core.signatures import forward_parameters, required_parameters, takes_any_name
from crimecheck.core.types import Data, Parameters
from crimecheck.execution.clock_seeds import refuse_clock_seeds
from crimecheck.execution.hidden_randomness import HiddenGenerators, draws_by_name

# A simulator that fails this often from the start is broken, and not merely unlucky.
_MOST_FIRST_FAILURES = 20
# Code may draw random numbers to no effect, as an eigensolver does for its start, or to a rare
# effect, as for a glitch. This many calls tell the two apart; they also show whether a random
# simulator's data change their shape. A slow simulator gets fewer, but never under the least.
_CALLS_FOR_RARE_EFFECT, _CALLS_FOR_SHAPE, _LEAST_CALLS = 1000, 16, 2
_SECONDS_OF_CALLS = 0.25
# A draw in the user's own code gets at least these calls, which meet an effect in 1% of them 19
# times in 20. If each takes longer than these seconds, the code is taken to be random.
_CALLS_IF_MEANT, _TOO_SLOW_TO_TRY = 300, 3e-3
_TRUTH_OFFSET = 2**64  # beyond the seeds that people choose


@dataclass(frozen=True, eq=False)
class TruthAndData:
    """One truth, the same in the model's parameters, and its data before any noise is added."""

    truth: Parameters
    target: Parameters
    clean: Data


@dataclass(frozen=True)
class Habits:
    """How a generator or a model behaves from call to call.

    random: its data differ from call to call.
    irregular: they vary in shape, have gaps, or are not arrays.
    repeatable: the same seed gives the same data.
    """

    random: bool = False
    irregular: bool = False
    repeatable: bool = True

    @property
    def fixed(self) -> bool:
        """Whether one truth always gives the same plain arrays."""
        return not self.random and not self.irregular


def missing_arguments(scenario: Scenario, target: Parameters) -> list[str]:
    """The model's nuisance parameters that have no default: only a fit can give their values."""
    required = required_parameters(scenario.model, 1) if scenario.model else []
    return [name for name in required if name not in target]


def model_arguments(scenario: Scenario, target: Parameters, nuisance: Parameters) -> Parameters:
    """The estimand's names that the model takes, and the `nuisance` values that it lacks."""
    if scenario.model is None or takes_any_name(scenario.model):
        return nuisance | target
    taken = forward_parameters(scenario.model)
    return {name: value for name, value in (nuisance | target).items() if name in taken}


class Simulator:
    """Calls the generator for any replicate, with every source of randomness seeded for it.

    Given `twin`, the values of the model's nuisance parameters, it calls the model instead. Its
    methods move the random generators, so use them within `session`.
    """

    def __init__(self, scenario: Scenario, seed: int, twin: Parameters | None = None) -> None:
        self.scenario, self.seed, self.twin = scenario, seed, twin
        self.side: Literal["generator", "model"] = "generator" if twin is None else "model"
        self._who = f"The {self.side}"
        self.caller = scenario.generator_caller if twin is None else scenario.model_caller
        self.hidden = HiddenGenerators([self.caller.function, scenario.x])
        self.is_stored = twin is None and scenario.is_stored
        self._streams = QuickStreams(seed, Stream.GENERATOR)
        self._watching_globals = False
        self._seeded_for: int | None = None

    @contextlib.contextmanager
    def session(self) -> Iterator[None]:
        """Afterwards, the caller's random generators are as they were."""
        with preserved_globals(), self.hidden.borrowed():
            yield

    @contextlib.contextmanager
    def globals_unseeded(self) -> Iterator[GlobalWatch]:
        """Save the time of seeding them. The data count only if the watch is then untouched."""
        self._watching_globals = True
        try:
            yield GlobalWatch()
        finally:
            self._watching_globals = False

    def truth_at(self, replicate: int) -> tuple[Parameters, Parameters]:
        """A replicate's truth, and the same in the model's parameters. No data are made."""
        if not self.scenario.truth_varies:
            return self._fixed_truth
        seed_globals(self.seed, Stream.TRUTH, replicate)
        self._seeded_for = replicate
        rng = stream(self.seed, Stream.TRUTH, replicate)
        if not callable(self.scenario.truth):
            truth = self.scenario.draw_truth(rng, replicate)
        else:
            # It may ignore its `rng`. Another seed keeps its draws apart from the generator's.
            with self._hidden_in_truth.borrowed():
                self._hidden_in_truth.seed(self.seed + _TRUTH_OFFSET, replicate)
                truth = self.scenario.draw_truth(rng, replicate)
        return truth, self.scenario.target(truth)

    @cached_property
    def _hidden_in_truth(self) -> HiddenGenerators:
        return HiddenGenerators([self.scenario.truth])

    @cached_property
    def _fixed_truth(self) -> tuple[Parameters, Parameters]:
        truth = dict(self.scenario.truth)
        return truth, self.scenario.target(truth)

    def seed_globals_once(self, replicate: int) -> None:
        """After a drawn truth, the function goes on with its stream, and so repeats no draw."""
        if self._seeded_for != replicate and not self._watching_globals:
            seed_globals(self.seed, Stream.TRUTH, replicate)
        self._seeded_for = None

    def arguments(self, truth: Parameters, target: Parameters) -> Parameters:
        return truth if self.twin is None else model_arguments(self.scenario, target, self.twin)

    def checked(self, output: Any, *, random: bool) -> Data:
        """NaN from a formula is a mistake, where a random function's or a file's is a gap."""
        if random or self.is_stored or is_irregular_by_design(output, self.scenario.noise):
            return checked_draw(output, self._who)
        return checked_data(output, self._who)

    def costs_one_replicate(self, error: CrimecheckError, *, random: bool) -> bool:
        """Whether a run goes on after this error. A formula that fails is the scenario's fault."""
        return random or self.is_stored or isinstance(error, ProgramError)

    def clean(self, truth: Parameters, target: Parameters, replicate: int, *, random: bool) -> Data:
        """The function's data at this truth, on that replicate's streams."""
        had_torch = "torch" in sys.modules
        self.seed_globals_once(replicate)
        if random:
            self.hidden.seed(self.seed, replicate)
        rng = self._streams(replicate) if self.caller.is_random else None
        made = self.scenario.raw_output(self.side, self.arguments(truth, target), rng)
        if not had_torch and "torch" in sys.modules:  # it came too late to be seeded
            return self.clean(truth, target, replicate, random=random)
        return self.checked(made, random=random)

    def draws(self, truth: Parameters, count: int) -> Iterator[Data]:
        """Data sets at one truth, on the streams of the first replicates. Failures are skipped."""
        target, self._seeded_for = self.scenario.target(truth), None
        for replicate in range(count):
            with contextlib.suppress(CrimecheckError):
                yield self.clean(truth, target, replicate, random=True)


class PinnedSimulator(Simulator):
    """Every replicate has the truth that `simulator` gives to this one."""

    def __init__(self, simulator: Simulator, replicate: int) -> None:
        super().__init__(simulator.scenario, simulator.seed, simulator.twin)
        self._pinned = replicate

    def truth_at(self, replicate: int) -> tuple[Parameters, Parameters]:
        return super().truth_at(self._pinned)


def examine(
    scenario: Scenario, seed: int, twin: Parameters | None = None
) -> tuple[TruthAndData, Habits]:
    """The first replicate that can be simulated, and how the generator (or the model) behaves.

    A deterministic function that draws no random numbers is called twice.
    """
    simulator = Simulator(scenario, seed, twin)
    if not simulator.caller.is_random:
        with preserved_globals():
            if case := _deterministic_case(simulator):
                irregular = simulator.is_stored and scenario.generator.is_irregular  # type: ignore[attr-defined]
                return case, Habits(irregular=irregular or not are_regular([case.clean]))
        simulator = Simulator(scenario, seed, twin)  # by now it may hold a generator
    with simulator.session():
        return _examine_random(simulator)


def _deterministic_case(simulator: Simulator) -> TruthAndData | None:
    """None if the function turns out to be random."""
    scenario = simulator.scenario
    problems: list[CrimecheckError] = []
    for replicate in range(_MOST_FIRST_FAILURES if scenario.truth_varies else 1):
        truth, target = simulator.truth_at(replicate)
        # Only the global generators are seeded for this call. What a function draws once and
        # keeps, such as a random medium, comes from its own generator as its author seeded it.
        simulator.seed_globals_once(replicate)
        made = None
        try:
            made = scenario.raw_output(simulator.side, simulator.arguments(truth, target))
            case = TruthAndData(truth, target, simulator.checked(made, random=False))
        except CrimecheckError as error:
            problems.append(error)
            if simulator.costs_one_replicate(error, random=False):
                continue
            if _varies(simulator, truth, target, made):
                return None
            raise
        return None if _varies(simulator, truth, target, made) else case
    raise problems[0]


def _varies(simulator: Simulator, truth: Parameters, target: Parameters, made: Any) -> bool:
    """Whether other seeds give anything but `made`. None stands for a call that failed."""

    def comparable(output: Any) -> Data:
        try:
            return simulator.checked(output, random=True)
        except CrimecheckError:
            return None

    def again() -> Data:
        try:
            arguments = simulator.arguments(truth, target)
            return comparable(simulator.scenario.raw_output(simulator.side, arguments))
        except CrimecheckError:
            return None

    first, quickest = comparable(made), math.inf
    # A library draws a start for an iteration. A draw of the user's own is more likely meant.
    is_meant = draws_by_name(simulator.caller.function)
    with simulator.session():
        refuse_clock_seeds(simulator.caller.function, first, again)
        for replicate in _trial_calls(_CALLS_FOR_RARE_EFFECT, _CALLS_IF_MEANT if is_meant else 0):
            started = time.perf_counter()
            simulator.hidden.seed(simulator.seed, replicate)
            watch, before = GlobalWatch(replicate), simulator.hidden.snapshot()
            if not same_data(first, again()):
                return True
            if watch.untouched() and simulator.hidden.snapshot() == before:
                return False
            quickest = min(quickest, time.perf_counter() - started)
            if is_meant and replicate >= _LEAST_CALLS and quickest > _TOO_SLOW_TO_TRY:
                return True
    return False


def _trial_calls(most: int, least: int = 0) -> Iterator[int]:
    """1, 2, … up to `least`, and on to `most` for as long as the calls are quick."""
    deadline = time.perf_counter() + _SECONDS_OF_CALLS
    for number in range(1, most + 1):
        if number > max(least, _LEAST_CALLS) and time.perf_counter() > deadline:
            return
        yield number


def _examine_random(simulator: Simulator) -> tuple[TruthAndData, Habits]:
    def attempt(replicate: int) -> TruthAndData | CrimecheckError:
        truth, target = simulator.truth_at(replicate)
        try:
            clean = simulator.clean(truth, target, replicate, random=True)
        except CrimecheckError as error:
            return error
        return TruthAndData(truth, target, clean)

    problems = []
    for replicate in range(_MOST_FIRST_FAILURES):
        if isinstance(first := attempt(replicate), TruthAndData):
            break
        problems.append(first)
    else:
        raise CrimecheckError(
            f"The first {len(problems)} simulations all failed. {problems[0]}"
        ) from problems[0].__cause__
    again = attempt(replicate)
    repeatable = isinstance(again, TruthAndData) and same_data(first.clean, again.clean)
    others = [attempt(replicate + step) for step in _trial_calls(_CALLS_FOR_SHAPE)]
    seen = [case.clean for case in [first, *others] if isinstance(case, TruthAndData)]
    return first, Habits(random=True, irregular=not are_regular(seen), repeatable=repeatable)
