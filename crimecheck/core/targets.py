"""What a name, a glob, `file.py` or `file.py::function` points to."""

import fnmatch
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from crimecheck.core.errors import CrimecheckError, suggest
from crimecheck.core.modules import import_file, import_function
from crimecheck.core.registry import Recipe, as_recipe, registered
from crimecheck.core.scenario import Scenario
from crimecheck.core.signatures import name_of


def find_recipes(targets: Iterable[str], tags: Iterable[str] = ()) -> list[Recipe]:
    """The scenarios that the targets name, once each; with `tags`, those that have any of them."""
    found: dict[str, Recipe] = {}
    for target in targets:
        for recipe in _find(target):
            if found.setdefault(recipe.name, recipe).function is not recipe.function:
                found[str(recipe.target)] = replace(recipe, name=str(recipe.target))
    wanted = set(tags)
    recipes = [recipe for recipe in found.values() if not wanted or wanted & set(recipe.tags)]
    if not recipes:
        known = sorted({tag for recipe in found.values() for tag in recipe.tags})
        asked = ", ".join(sorted(wanted))
        raise CrimecheckError(f"No scenario has the tag {asked}. {suggest(asked, known)}")
    return recipes


def _find(target: str) -> list[Recipe]:
    if "::" in target:
        return [replace(as_recipe(import_function(target)), target=target)]
    if target.endswith(".py"):
        return _in_file(target)
    recipes = registered()
    names = [target] if target in recipes else fnmatch.filter(recipes, target)
    if not names:
        raise CrimecheckError(f"No scenario matches {target!r}. {suggest(target, recipes)}")
    return [recipes[name] for name in names]


def _in_file(path: str) -> list[Recipe]:
    module = import_file(path)
    names = {id(value): name for name, value in vars(module).items()}
    recipes = []
    for recipe in registered(discover=False).values():
        function = getattr(recipe.function, "func", recipe.function)
        if id(recipe.function) in names:
            recipes.append(replace(recipe, target=f"{path}::{names[id(recipe.function)]}"))
        elif getattr(function, "__module__", None) == module.__name__:
            recipes.append(replace(recipe, target=path))
    return recipes or _unregistered(path, vars(module))


def _unregistered(path: str, namespace: dict[str, object]) -> list[Recipe]:
    """The file's `Scenario` objects, and its functions that plainly build one."""
    recipes = []
    for name, value in namespace.items():
        if isinstance(value, Scenario):
            label = f"{Path(path).stem}/{name}"
            recipes.append(Recipe(label, value.replace, target=path))
        elif callable(value) and "Scenario" in _names_used(value) and not name.startswith("_"):
            recipes.append(Recipe(name_of(value), value, target=f"{path}::{name}"))
    if not recipes:
        raise CrimecheckError(
            f"{path} defines no scenario. Decorate a function that returns a Scenario with "
            f"@cc.register(name), or name it: {path}::function. To run it as a script, name its "
            "roles: --data, --truth and --estimate."
        )
    return recipes


def _names_used(function: object) -> tuple[str, ...]:
    return tuple(getattr(getattr(function, "__code__", None), "co_names", ()))
