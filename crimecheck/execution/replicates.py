"""The truths and data of a run. They depend on the seed and the replicate's number alone."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.layout import DataLayout, from_outputs, outputs, row_of, stack
from crimecheck.core.scenario import Scenario
from crimecheck.core.seeds import Stream, preserved_globals, seed_globals, stream
from crimecheck.core.signatures import named_parameters, required_parameters, takes_any_name
from crimecheck.core.types import Data, Parameters
from crimecheck.noise.combined import add_noise, is_built_in, white_equivalent


@dataclass(frozen=True, eq=False)
class TruthAndData:
    """One truth, the same in the model's parameters, and its noise-free data."""

    truth: Parameters
    target: Parameters
    clean: Data


@dataclass(frozen=True, eq=False)
class Batch:
    """Replicates `start` onwards. Every array has a leading axis of replicates."""

    start: int
    target: Parameters
    clean: Data
    data: Data

    def __len__(self) -> int:
        return len(next(iter(self.target.values())))


def case_at(scenario: Scenario, seed: int, replicate: int = 0) -> TruthAndData:
    """Seeds the global generators, so call it inside `preserved_globals`."""
    seed_globals(seed, Stream.TRUTH, replicate)
    truth = scenario.draw_truth(stream(seed, Stream.TRUTH, replicate))
    return TruthAndData(truth, scenario.target(truth), scenario.generate(truth))


def first_case(scenario: Scenario, seed: int = 0) -> TruthAndData:
    with preserved_globals():
        return case_at(scenario, seed)


def missing_arguments(scenario: Scenario, target: Parameters) -> list[str]:
    """The model's nuisance parameters that have no default: only a fit can give their values."""
    required = required_parameters(scenario.model, 1) if scenario.model else []
    return [name for name in required if name not in target]


def model_arguments(scenario: Scenario, target: Parameters, nuisance: Parameters) -> Parameters:
    """The estimand's names that the model takes, and the `nuisance` values that it lacks."""
    if scenario.model is None or takes_any_name(scenario.model):
        return nuisance | target
    taken = named_parameters(scenario.model, 1)
    return {name: value for name, value in (nuisance | target).items() if name in taken}


def assumed_noise(scenario: Scenario, clean: Data) -> Any:
    if scenario.assumed_noise is not None:
        return scenario.assumed_noise
    return white_equivalent(scenario.noise, clean)


class Replicates:
    """`first` is replicate 0's case. With `twin`, the model and the assumed noise make the data
    from the same random numbers; it holds the values of the model's nuisance parameters.
    """

    def __init__(
        self,
        scenario: Scenario,
        seed: int,
        first: TruthAndData,
        twin: Parameters | None = None,
        antithetic: bool = False,
    ) -> None:
        self.antithetic = antithetic
        self.scenario, self.seed, self.first, self.twin = scenario, seed, first, twin
        self.layout = DataLayout.of(first.clean)
        self.noise = scenario.noise if twin is None else assumed_noise(scenario, first.clean)
        # A generator for each replicate would cost more than a small fit, so noise is drawn in
        # fixed blocks. Changing these sizes changes every seed's data.
        if scenario.truth_varies:
            self.block = 1
        elif is_built_in(scenario.noise):
            self.block = int(np.clip(2**16 // self.layout.size, 1, 2048))
        else:
            self.block = 16
        self._latest: tuple[int, TruthAndData, Data] | None = None

    def take(self, start: int, stop: int) -> Batch:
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

    def _independent(self, start: int, stop: int) -> Batch:
        blocks = range(start // self.block, (stop - 1) // self.block + 1)
        with preserved_globals():
            cases, data = zip(*map(self._block, blocks), strict=True)
        offset = blocks[0] * self.block
        # A copy, so that a solver that changes its data harms no one.
        whole = {
            name: np.concatenate([outputs(part)[name] for part in data])
            for name in self.layout.shapes
        }
        rows = row_of(from_outputs(whole), slice(start - offset, stop - offset))
        if self.scenario.truth_varies:
            target, clean = stack([c.target for c in cases]), stack([c.clean for c in cases])
        else:
            target, clean = (_repeated(x, stop - start) for x in (cases[0].target, cases[0].clean))
        return Batch(start, target, clean, rows)

    def _block(self, number: int) -> tuple[TruthAndData, Data]:
        if self._latest is None or self._latest[0] != number:
            case = self._case(number) if self.scenario.truth_varies else self._fixed_case
            seed_globals(self.seed, Stream.NOISE, number)
            rng = stream(self.seed, Stream.NOISE, number)
            self._latest = number, case, add_noise(self.noise, case.clean, self.block, rng)
        return self._latest[1:]

    @cached_property
    def _fixed_case(self) -> TruthAndData:
        return self._case(0)

    def _case(self, replicate: int) -> TruthAndData:
        scenario = self.scenario
        try:
            if self.twin is None:
                case = case_at(scenario, self.seed, replicate) if replicate else self.first
            else:
                truth = scenario.draw_truth(stream(self.seed, Stream.TRUTH, replicate))
                target = scenario.target(truth)
                clean = scenario.predict(model_arguments(scenario, target, self.twin))
                case = TruthAndData(truth, target, clean)
            who = "The generator" if self.twin is None else "The model"
            self.layout.require(case.clean, who, "the generator, at the first truth,")
        except CrimecheckError as error:
            if not replicate:
                raise
            raise CrimecheckError(f"At the truth of replicate {replicate}: {error}") from error
        return case


def _repeated(data: Data, count: int) -> Data:
    return from_outputs(
        {name: np.broadcast_to(a, (count, *np.shape(a))) for name, a in outputs(data).items()}
    )
