"""One of several solvers that are swapped into a scenario, to be ranked."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

from crimecheck.core.registry import Recipe, ScenarioLike, as_recipe
from crimecheck.core.scenario import Origin, Scenario


@dataclass(frozen=True, eq=False)
class Contestant(Recipe):
    """A recipe whose solver keeps the scenario's model, unless it has one of its own.

    A solver that is swapped in otherwise loses the model, and with it the twin.

    label: the solver's name in the benchmark. A store tells lambdas and partials apart by it.
    title: the scenario's name there, if it is to have another than its own.
    """

    label: str = ""
    title: str = ""

    @classmethod
    def of(cls, source: ScenarioLike, **changes: Any) -> Self:
        """The scenario's recipe with these fields changed, such as `solver` and `label`."""
        recipe = recipe_of(source)
        return cls(**{part.name: getattr(recipe, part.name) for part in fields(recipe)} | changes)

    def build(self, /, **knobs: Any) -> Scenario:
        given = Recipe.build(replace(self, solver=None, solver_target=None), **knobs)
        origin = given.origin
        assert origin is not None
        if isinstance(self.function, _Built) and self.function.scenario.origin:
            origin = self.function.scenario.origin  # it knows the knobs that made it
        origin = replace(origin, name=self.title or origin.name)
        if self.solver is None:
            return given.with_origin(origin)
        swapped = given.replace(solver=self.solver)
        if swapped.model is None:
            swapped = given.replace(solver=self.solver, model=given.model)
        return swapped.with_origin(_swapped(origin, self.solver_target))


def _swapped(origin: Origin, solver_target: str | None) -> Origin:
    """No command repeats a run whose solver a command cannot name."""
    return replace(origin, solver=solver_target, target=origin.target if solver_target else None)


@dataclass(frozen=True, eq=False)
class _Built:
    """The scenario function of a scenario that is built already."""

    scenario: Scenario

    def __call__(self) -> Scenario:
        return self.scenario


def recipe_of(source: ScenarioLike) -> Recipe:
    """As `as_recipe`, but a built scenario is taken too. It has no knobs."""
    if not isinstance(source, Scenario):
        return as_recipe(source)
    recipe = Recipe(source.name, _Built(source))
    return replace(recipe, replicates=source.origin.replicates) if source.origin else recipe
