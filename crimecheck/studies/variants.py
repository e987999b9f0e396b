"""A scenario with some fields changed, which workers can still build for themselves."""

from collections.abc import Callable
from functools import partial

from crimecheck.core.registry import Recipe, ScenarioLike, as_recipe
from crimecheck.core.scenario import Scenario


def varied(source: ScenarioLike, change: Callable[[Scenario], Scenario]) -> Recipe:
    """A recipe that builds the scenario, and then applies `change` to it."""
    if isinstance(source, Scenario):
        return Recipe(source.name, partial(change, source))
    recipe = as_recipe(source)
    return Recipe(recipe.name, lambda: change(recipe.build()), replicates=recipe.replicates)
