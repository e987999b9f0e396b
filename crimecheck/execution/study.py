"""A scenario made ready for fitting, in a form that can be sent to workers."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

from crimecheck.core.errors import CrimecheckError, require_between, require_count
from crimecheck.core.registry import Recipe, ScenarioLike, as_recipe
from crimecheck.core.scenario import Scenario
from crimecheck.core.seeds import Stream, preserved_globals, seed_globals
from crimecheck.core.types import Data, Function, Parameters
from crimecheck.execution.fitting import Fitter
from crimecheck.execution.needs import Need, NotApplicable
from crimecheck.execution.parcel import Pickled, unpickled
from crimecheck.execution.replicates import Replicates, assumed_noise
from crimecheck.execution.simulation import (
    Habits,
    Simulator,
    TruthAndData,
    examine,
    model_arguments,
)
from crimecheck.noise.assumed import belief_about_simulator, white_equivalent
from crimecheck.noise.combined import check_noise, trial_draws
from crimecheck.scoring.tabulate import Tabulator

_DRAWS_FOR_SCATTER = (
    200  # they give one point's standard deviation to 5%, and a record's far better
)


@dataclass(frozen=True, eq=False)
class Study:
    """Only the fields travel; each process builds the rest for itself, once.

    first: replicate 0's truth and noise-free data, so that workers need not make them again.
    twin: None, or for a twin the values of the model's nuisance parameters.
    rebuild: whether each fit gets a new solver.
    antithetic: whether each odd replicate has the truth of the one before, and its noise negated.
    keep_fields: whether every reconstruction is kept.
    nature: how the generator behaves from call to call.
    irregular_noise: whether the data, once they have their noise, are irregular.
    """

    source: Scenario | Recipe
    first: TruthAndData
    seed: int = 0
    level: float = 0.95
    timeout: float | None = None
    rebuild: bool = False
    twin: Parameters | None = None
    antithetic: bool = False
    keep_fields: bool = False
    nature: Habits = field(default_factory=Habits)
    irregular_noise: bool = False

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
        first, nature = examine(scenario, seed)
        irregular = check_noise(scenario.noise, first.clean)
        study = cls(
            source, first, seed, level, timeout, rebuild, nature=nature, irregular_noise=irregular
        )
        vars(study)["scenario"] = scenario
        study._keep_unused_solver()
        return study

    def but(self, **changes: Any) -> Self:
        """The same built scenario, with other settings."""
        study = type(self)(**self.__getstate__() | changes)
        vars(study).update(scenario=self.scenario, _solver_parcel=self._solver_parcel)
        if changes.keys() <= {"twin", "antithetic", "keep_fields"}:
            vars(study)["fitter"] = self.fitter  # with what it has learnt of the solver
        study._keep_unused_solver()
        return study

    def __getstate__(self) -> dict[str, Any]:
        return {part.name: getattr(self, part.name) for part in fields(self)}

    def prepare(self) -> None:
        """In a worker: do the setting up now, so that it counts against no fit's timeout."""
        self._keep_unused_solver()
        _ = self.fitter, self.replicates

    @cached_property
    def parcel(self) -> Pickled:
        return Pickled(self)

    @cached_property
    def scenario(self) -> Scenario:
        return _build(self.source)

    @property
    def is_random(self) -> bool:
        """Whether the clean data differ from call to call, so that `first.clean` is one draw."""
        return self._habits.random

    @property
    def is_irregular(self) -> bool:
        """Whether the data vary in length, have gaps, or are not arrays."""
        return self.nature.irregular or self.irregular_noise or self._habits.irregular

    @property
    def is_repeatable(self) -> bool:
        """Whether the same seed gives the same data."""
        return self._habits.repeatable

    @cached_property
    def model_is_random(self) -> bool:
        """Whether the model has no one curve. Masked data and tables count too, as a draw does."""
        if self.scenario.model is None:
            return False
        try:
            return not examine(self.scenario, self.seed, self.twin or {})[1].fixed
        except CrimecheckError:  # it cannot be called until a fit has given its other parameters
            return self.scenario.model_caller.is_random

    @property
    def most_replicates(self) -> int | None:
        """How many different data sets there are, where a list of truths is all that varies."""
        return self.replicates.most

    @property
    def has_one_data_set(self) -> bool:
        """Whether every replicate has the same data."""
        return not (self.is_random or self.scenario.truth_varies or self._noise is not None)

    def why_not(self, *needs: Need) -> str:
        """Why an analysis with these needs cannot be made of this study; "" if it can."""
        lacking = {
            Need.DETERMINISTIC: self.is_random,
            Need.REGULAR: self.is_irregular,
            Need.ANY_TRUTH: self.scenario.is_stored and self.twin is None,
        }
        return next((need.value for need in needs if lacking[need]), "")

    def require(self, analysis: str, *needs: Need) -> None:
        """Raise `NotApplicable`, in the name of `analysis`, unless this study meets its needs."""
        if reason := self.why_not(*needs):
            raise NotApplicable(f"{analysis} {reason}")

    def draws(
        self,
        count: int,
        truth: Parameters | None = None,
        *,
        model: bool = False,
        nuisance: Parameters | None = None,
    ) -> list[Data]:
        """Clean data sets at one truth, by default the first. Those that fail are left out.

        They come from the generator, or with `model` from the model at that truth's estimand and
        the `nuisance` values. Draw i has the same random streams on both sides.
        """
        twin = (nuisance or self.twin or {}) if model else None
        simulator = Simulator(self.scenario, self.seed, twin)
        with simulator.session():
            return list(simulator.draws(self.first.truth if truth is None else truth, count))

    @cached_property
    def _habits(self) -> Habits:
        """Those of whichever side makes this study's data."""
        if self.twin is None:
            return self.nature
        habits = examine(self.scenario, self.seed, self.twin)[1]
        return replace(habits, irregular=habits.irregular or self.nature.irregular)

    @cached_property
    def _noise(self) -> Any:
        scenario = self.scenario
        if self.twin is None:
            return scenario.noise
        unstated = scenario.noise is None and scenario.assumed_noise is None
        if unstated and self.nature.random and not self.is_random:
            # All the scatter is the simulator's own, and the model gives only a mean.
            return belief_about_simulator(self.draws(_DRAWS_FOR_SCATTER))
        noise = assumed_noise(scenario, self.first.clean)
        if scenario.assumed_noise is None and not self.is_irregular:
            try:
                for clean in self.draws(1, model=True):
                    trial_draws(noise, clean, 1)
            except CrimecheckError:  # such as counts, about a straight line that goes below zero
                return white_equivalent(scenario.noise, self.first.clean)
        return noise

    @cached_property
    def replicates(self) -> Replicates:
        return Replicates(
            Simulator(self.scenario, self.seed, self.twin),
            self.first,
            self._habits,
            self._noise,
            one_by_one=self.scenario.truth_varies or not (self.nature.fixed and self._habits.fixed),
            antithetic=self.antithetic,
        )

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
        tabulator = Tabulator(self.scenario, target, self.level, keep_fields=self.keep_fields)
        if self.twin is not None:
            # What the model does not take has its truth from the generator, not the twin's data.
            unmodelled = target.keys() - model_arguments(self.scenario, target, {}).keys()
            for name in list(tabulator.shapes):
                if getattr(tabulator.derived.get(name), "vector", name) in unmodelled:
                    del tabulator.shapes[name]
        return tabulator

    @cached_property
    def _solver_parcel(self) -> Pickled:
        return Pickled(self.scenario.solver)

    @property
    def _builds_solver(self) -> bool:
        return isinstance(self.source, Recipe) and self.source.solver is None

    def _keep_unused_solver(self) -> None:
        """Copies for `rebuild` must be of the solver as it was before any fit."""
        if self.rebuild and not self._builds_solver:
            _ = self._solver_parcel.payload

    def _fresh_solver(self) -> Function:
        if self._builds_solver:
            return _build(self.source).solver
        solver: Function = unpickled(self._solver_parcel.payload)
        return solver


def _build(source: Scenario | Recipe) -> Scenario:
    if isinstance(source, Scenario):
        return source
    # A scenario function may draw its design from the global generators: in every process alike.
    with preserved_globals():
        seed_globals(0, Stream.TRUTH, 0)
        return source.build()
