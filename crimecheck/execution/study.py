"""A scenario made ready for fitting, in a form that can be sent to workers."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import cloudpickle

from crimecheck.core.errors import require_between, require_count
from crimecheck.core.registry import Recipe, ScenarioLike, as_recipe
from crimecheck.core.scenario import Scenario
from crimecheck.core.seeds import Stream, preserved_globals, seed_globals
from crimecheck.core.types import Function, Parameters
from crimecheck.execution.fitting import Fitter
from crimecheck.execution.parcel import Pickled
from crimecheck.execution.replicates import Replicates, TruthAndData, first_case, model_arguments
from crimecheck.noise.combined import require_fresh
from crimecheck.scoring.tabulate import Tabulator


@dataclass(frozen=True, eq=False)
class Study:
    """Only the fields travel; each process builds the rest for itself, once.

    first: replicate 0's truth and noise-free data, so that workers need not make them again.
    twin: None, or for a twin the values of the model's nuisance parameters.
    rebuild: whether each fit gets a new solver.
    antithetic: whether each odd replicate has the truth of the one before, and its noise negated.
    """

    source: Scenario | Recipe
    first: TruthAndData
    seed: int = 0
    level: float = 0.95
    timeout: float | None = None
    rebuild: bool = False
    twin: Parameters | None = None
    antithetic: bool = False

    @classmethod
    def of(
        cls,
        source: ScenarioLike,
        seed: int = 0,
        level: float = 0.95,
        timeout: float | None = None,
        rebuild: bool = False,
    ) -> Self:
        """Checks the arguments, the generator and the noise. It calls no solver."""
        seed, level = require_count("seed", seed, 0), require_between("level", level, 0, 1)
        source = source if isinstance(source, Scenario) else as_recipe(source)
        scenario = _build(source)
        first = first_case(scenario, seed)
        require_fresh(scenario.noise, first.clean)
        study = cls(source, first, seed, level, timeout, rebuild)
        vars(study)["scenario"] = scenario
        return study

    def but(self, **changes: Any) -> Self:
        """The same built scenario, with other settings."""
        study = type(self)(**self.__getstate__() | changes)
        vars(study)["scenario"] = self.scenario
        return study

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def prepare(self) -> None:
        _ = self.fitter, self.replicates

    @cached_property
    def parcel(self) -> Pickled:
        return Pickled(self)

    @cached_property
    def scenario(self) -> Scenario:
        return _build(self.source)

    @cached_property
    def replicates(self) -> Replicates:
        return Replicates(self.scenario, self.seed, self.first, self.twin, self.antithetic)

    @cached_property
    def fitter(self) -> Fitter:
        return Fitter(
            self.scenario,
            self.first,
            self.seed,
            self.level,
            timeout=self.timeout,
            fresh_solver=self._fresh_solver if self.rebuild else None,
        )

    @cached_property
    def tabulator(self) -> Tabulator:
        """Scores this study's estimates. Making it checks the scenario against the truth."""
        target = self.first.target
        tabulator = Tabulator(self.scenario, target, self.level)
        if self.twin is not None:
            # What the model does not take has its truth from the generator, not the twin's data.
            for name in target.keys() - model_arguments(self.scenario, target, {}).keys():
                del tabulator.shapes[name]
        return tabulator

    @cached_property
    def _solver_parcel(self) -> Pickled:
        return Pickled(self.scenario.solver)

    def _fresh_solver(self) -> Function:
        if isinstance(self.source, Recipe) and self.source.solver is None:
            return _build(self.source).solver
        solver: Function = cloudpickle.loads(self._solver_parcel.payload)
        return solver


def _build(source: Scenario | Recipe) -> Scenario:
    if isinstance(source, Scenario):
        return source
    # A scenario function may draw its design from the global generators: in every process alike.
    with preserved_globals():
        seed_globals(0, Stream.TRUTH, 0)
        return source.build()
