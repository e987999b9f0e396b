"""The truths and data of a run. They depend on the seed and the replicate's number alone."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.irregular import same_data
from crimecheck.core.layout import (
    DataLayout,
    Layout,
    Ragged,
    from_outputs,
    numbers_in,
    outputs,
    row_of,
    stack,
)
from crimecheck.core.outcomes import Failure
from crimecheck.core.scenario import Scenario
from crimecheck.core.seeds import QuickStreams, Stream, preserved_globals, seed_globals, stream
from crimecheck.core.types import Data, Parameters
from crimecheck.execution.simulation import Habits, PinnedSimulator, Simulator, TruthAndData
from crimecheck.noise.assumed import default_belief
from crimecheck.noise.combined import add_noise, add_noise_once, is_built_in

# Where the clean data are the same for all replicates, a random stream for each would cost more
# than a small fit, so noise is drawn in blocks. Changing these sizes changes every seed's data.
_NUMBERS_IN_BLOCK = 2**16
_LONGEST_BLOCK = 2048
_NOISE_FUNCTION_BLOCK = 16

_FEWEST_WATCHED = 64  # replicates for which watching the global generators beats seeding them


@dataclass(frozen=True, eq=False)
class Batch:
    """Replicates `start` onwards. Every array has a leading axis of replicates.

    `clean` and `data` are `Ragged` if their rows make no array. A simulation that failed is listed
    in `failures`, and its rows there hold None.
    """

    start: int
    target: Parameters
    clean: Data
    data: Data
    failures: list[Failure] = field(default_factory=list)

    def __len__(self) -> int:
        return len(next(iter(self.target.values())))

    @property
    def is_ragged(self) -> bool:
        return isinstance(self.data, Ragged)

    def sound_parts(self) -> Iterator["Batch"]:
        """The stretches between the simulations that failed, each as a batch."""
        if not self.failures:
            yield self
            return
        gaps = [-1, *(failure.replicate - self.start for failure in self.failures), len(self)]
        for before, after in itertools.pairwise(gaps):
            if after - before > 1:
                rows = slice(before + 1, after)
                clean, data = (stack(part.data_sets[rows]) for part in (self.clean, self.data))
                yield Batch(self.start + rows.start, row_of(self.target, rows), clean, data)


def case_at(scenario: Scenario, seed: int, replicate: int = 0) -> TruthAndData:
    """One replicate's truth and clean data. A simulation that fails raises `CrimecheckError`."""
    simulator = Simulator(scenario, seed)
    with simulator.session():
        truth, target = simulator.truth_at(replicate)
        return TruthAndData(truth, target, simulator.clean(truth, target, replicate, random=True))


def first_case(scenario: Scenario, seed: int = 0) -> TruthAndData:
    return case_at(scenario, seed)


def assumed_noise(scenario: Scenario, clean: Data) -> Any:
    """The noise that the solver believes in, about these clean data."""
    if scenario.assumed_noise is not None:
        return scenario.assumed_noise
    return default_belief(scenario.noise, clean)


class Replicates:
    """Makes any stretch of a study's replicates.

    Parameters
    ----------
    simulator
        Gives each replicate's truth and clean data.
    first
        The generator's first case, which spares a call and shows the form that data must have.
    habits
        Those of the simulator's function.
    noise
        What is added to the clean data.
    one_by_one
        Whether each replicate's noise has a stream of its own. A twin does as its study does, and
        so gets the same random numbers.
    antithetic
        Whether each odd replicate has the truth of the one before, and its noise negated.
    """

    def __init__(
        self,
        simulator: Simulator,
        first: TruthAndData,
        habits: Habits,
        noise: Any,
        *,
        one_by_one: bool,
        antithetic: bool = False,
    ) -> None:
        self.simulator, self.first, self.habits, self.noise = simulator, first, habits, noise
        self.scenario, self.seed = simulator.scenario, simulator.seed
        self.one_by_one, self.antithetic = one_by_one, antithetic
        if one_by_one:
            self.block = 1
        elif is_built_in(self.scenario.noise):
            self.block = int(np.clip(_NUMBERS_IN_BLOCK // self.layout.size, 1, _LONGEST_BLOCK))
        else:
            self.block = _NOISE_FUNCTION_BLOCK
        self._quick_streams = QuickStreams(self.seed, Stream.NOISE)
        self._is_built_in = is_built_in(noise)
        # A simulator that takes `rng` seldom draws from the global generators as well.
        self._may_leave_globals = (
            simulator.caller.is_random and self._is_built_in and not self.scenario.truth_varies
        )
        self._latest: tuple[int, Data] | None = None

    @cached_property
    def layout(self) -> DataLayout:
        """That of the first data set, which others share only if the data are regular."""
        return DataLayout.of(self.first.clean)

    @cached_property
    def numbers_each(self) -> int:
        """About how many numbers one data set holds."""
        return max(numbers_in(self.first.clean, finite=False).size, 1)

    @property
    def most(self) -> int | None:
        """How many different data sets there are, where a list of truths is all that varies."""
        return None if self.habits.random or self.noise is not None else self.scenario.members

    def require_length(self, count: int) -> None:
        if self.most is not None and count > self.most:
            raise CrimecheckError(
                f"There are {self.most:,} truths and nothing is random, so {count:,} replicates "
                "would repeat data sets, and count them as new evidence. Ask for at most "
                f"{self.most:,}, or add noise=."
            )

    def take(self, start: int, stop: int) -> Batch:
        """Replicates `start` to `stop`, as copies that a solver may change."""
        if not self.antithetic:
            return self._independent(start, stop)
        pairs, numbers = self._independent(start // 2, (stop + 1) // 2), np.arange(start, stop)
        target, clean, data = (
            row_of(part, numbers // 2 - pairs.start)
            for part in (pairs.target, pairs.clean, pairs.data)
        )
        odd = numbers % 2 == 1
        for name, array in outputs(data).items():
            array[odd] = 2 * outputs(clean)[name][odd] - array[odd]
        return Batch(start, target, clean, data)

    def at_truth_of(self, replicate: int, *, antithetic: bool) -> "Replicates":
        """The same streams of noise, with that replicate's truth for all. The truth must vary."""
        pinned = PinnedSimulator(self.simulator, replicate)
        return Replicates(
            pinned, self.first, self.habits, self.noise, one_by_one=True, antithetic=antithetic
        )

    def targets(self, start: int, stop: int) -> Parameters:
        """The `target` of that batch, with no call of the generator."""
        with preserved_globals():
            return self._stacked([self.simulator.truth_at(r)[1] for r in range(start, stop)])

    def _independent(self, start: int, stop: int) -> Batch:
        self.require_length(stop)
        if not self.one_by_one:
            return self._in_blocks(start, stop)
        with self.simulator.session():
            if self._may_leave_globals and stop - start >= _FEWEST_WATCHED:
                with self.simulator.globals_unseeded() as watch:
                    batch = self._singly(start, stop)
                if watch.untouched():
                    return batch
                self._may_leave_globals = False
            return self._singly(start, stop)

    def _in_blocks(self, start: int, stop: int) -> Batch:
        numbers = range(start // self.block, (stop - 1) // self.block + 1)
        blocks = [self._block(number) for number in numbers]
        offset = numbers[0] * self.block
        data = row_of(_joined(blocks, self.block), slice(start - offset, stop - offset))
        target, clean = (_repeated(x, stop - start) for x in (self.first.target, self._fixed_clean))
        return Batch(start, target, clean, data)

    def _block(self, number: int) -> Data:
        if self._latest is None or self._latest[0] != number:
            with preserved_globals():
                clean, rng = self._fixed_clean, self._noise_rng(number)
                self._latest = number, add_noise(self.noise, clean, self.block, rng)
        return self._latest[1]

    def _noise_rng(self, position: int) -> np.random.Generator:
        if not self._is_built_in:  # a user's function may draw from the global generators
            seed_globals(self.seed, Stream.NOISE, position)
        if self.one_by_one and not self.scenario.truth_varies:
            return self._quick_streams(position)
        return stream(self.seed, Stream.NOISE, position)

    @cached_property
    def _fixed_clean(self) -> Data:
        if self.simulator.twin is None:
            return self.first.clean
        return self._checked_clean(self.first.truth, self.first.target, 0)

    def _checked_clean(self, truth: Parameters, target: Parameters, replicate: int) -> Data:
        clean = self.simulator.clean(truth, target, replicate, random=self.habits.random)
        if self.habits.fixed:
            who = f"The {self.simulator.side}"
            self.layout.require(clean, who, "the generator, at the first truth,")
        return clean

    def _singly(self, start: int, stop: int) -> Batch:
        targets, cleans, data_sets, failures = [], [], [], []
        for replicate in range(start, stop):
            truth, target = self.simulator.truth_at(replicate)
            try:
                clean, data = self._simulated(truth, target, replicate)
            except CrimecheckError as error:
                if not self.simulator.costs_one_replicate(error, random=self.habits.random):
                    if not replicate:
                        raise
                    message = f"At the truth of replicate {replicate}: {error}"
                    raise CrimecheckError(message) from error
                clean = data = None
                failures.append(Failure(replicate, "simulation", str(error)))
            targets.append(target)
            cleans.append(clean)
            data_sets.append(data)
        return Batch(start, self._stacked(targets), stack(cleans), stack(data_sets), failures)

    def _simulated(
        self, truth: Parameters, target: Parameters, replicate: int
    ) -> tuple[Data, Data]:
        """One replicate's data, before and after the noise."""
        if self.habits.random:
            clean = self._checked_clean(truth, target, replicate)
            if self.noise is None:
                return clean, clean
        elif not self.scenario.truth_varies:
            clean = self._fixed_clean
        elif replicate == 0 and self._is_first(truth):
            clean = self.first.clean
        else:
            clean = self._checked_clean(truth, target, replicate)
        return clean, add_noise_once(self.noise, clean, self._noise_rng(replicate))

    def _is_first(self, truth: Parameters) -> bool:
        """Whether `first` holds this truth's data. It does not if replicate 0 failed."""
        reusable = self.simulator.twin is None and not self.simulator.is_stored
        return reusable and same_data(truth, self.first.truth)

    def _stacked(self, targets: list[Parameters]) -> Parameters:
        if not self.scenario.truth_varies:
            return dict(_repeated(self.first.target, len(targets)))
        stacked, shapes = stack(targets), Layout.of(self.first.target).shapes
        if isinstance(stacked, Ragged) or Layout.of(stacked, leading=1).shapes != shapes:
            raise CrimecheckError(
                f"The truths of this family differ in their names or shapes from the first, which "
                f"has {shapes}. Add an estimand that brings them all to one grid."
            )
        return dict(stacked)


def _joined(blocks: list[Data], length: int) -> Data:
    """Blocks of `length` data sets as one, and a copy, so that a solver may change its data."""
    forms = [None if isinstance(part, Ragged) else DataLayout.of(part) for part in blocks]
    if forms[0] is None or any(form != forms[0] for form in forms):
        return Ragged([row_of(part, row) for part in blocks for row in range(length)])
    return from_outputs(
        {name: np.concatenate([outputs(part)[name] for part in blocks]) for name in forms[0].shapes}
    )


def _repeated(data: Data, count: int) -> Data:
    return from_outputs(
        {name: np.broadcast_to(a, (count, *np.shape(a))) for name, a in outputs(data).items()}
    )
