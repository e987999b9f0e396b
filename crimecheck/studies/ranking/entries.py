"""The scenarios and solvers of a comparison, checked and named."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.learned import is_learned
from crimecheck.core.modules import import_function
from crimecheck.core.registry import Recipe
from crimecheck.core.scenario import Scenario
from crimecheck.core.signatures import name_of, require_call
from crimecheck.core.targets import find_recipes
from crimecheck.core.types import Function
from crimecheck.runner.contestant import Contestant, recipe_of
from crimecheck.studies.ranges import settings_text

OWN = "own"  # the name of the scenario's own solver


@dataclass(frozen=True)
class NamedSolver:
    """A solver, or None for the scenario's own; and how a command names it, if one can."""

    solver: Function | None
    target: str | None = None


def named_solvers(solvers: Any) -> dict[str, NamedSolver]:
    """From a dict by name, or a list. Each is a solver, "file.py::function", None or "own"."""
    if isinstance(solvers, Mapping):
        names, given = [str(name) for name in solvers], list(solvers.values())
    else:
        listed = isinstance(solvers, Iterable) and not isinstance(solvers, str)
        given = list(solvers) if listed else []
        names = _default_names(given)
    if not given or not all(_is_solver(solver) for solver in given):
        raise CrimecheckError(
            "solvers must be a dict, name -> solver(x, y), with None for the scenario's own; "
            f"got {solvers!r}."
        )
    if "" in names or len(set(names)) < len(names):
        raise CrimecheckError(f"Each solver needs a name of its own; got {names}.")
    return {name: _loaded(name, solver) for name, solver in zip(names, given, strict=True)}


def _is_solver(solver: Any) -> bool:
    return solver is None or isinstance(solver, str) or callable(solver) or is_learned(solver)


def _loaded(name: str, solver: Any) -> NamedSolver:
    if isinstance(solver, str):
        return NamedSolver(None) if solver == OWN else NamedSolver(import_function(solver), solver)
    if solver is not None and not is_learned(solver):
        require_call(solver, f"solver {name!r}", 2, [])
    return NamedSolver(solver)


def _default_names(solvers: list[Any]) -> list[str]:
    """Each function's own name. Where two share one, its file or its place in the list is added."""
    short = [
        solver.rpartition("::")[2] if isinstance(solver, str) else name_of(solver)
        for solver in (OWN if solver is None else solver for solver in solvers)
    ]
    return _numbered(
        [
            solver if isinstance(solver, str) and short.count(name) > 1 else name
            for name, solver in zip(short, solvers, strict=True)
        ]
    )


def _numbered(names: list[str]) -> list[str]:
    return [
        f"{name} {place + 1}" if name in names[:place] else name for place, name in enumerate(names)
    ]


def named_scenarios(scenarios: Any) -> dict[str, Contestant]:
    """From one scenario, a list, or a dict by name. A name may be a glob, or a file."""
    if isinstance(scenarios, Mapping):
        named = {
            str(name): Contestant.of(source, title=str(name)) for name, source in scenarios.items()
        }
    else:
        is_one = isinstance(scenarios, str) or not isinstance(scenarios, Iterable)
        sources = [found for one in ([scenarios] if is_one else scenarios) for found in _found(one)]
        named = _told_apart(sources)
    if not named:
        raise CrimecheckError("Give at least one scenario.")
    return named


def _found(source: Any) -> list[Any]:
    return find_recipes([source]) if isinstance(source, str) else [source]


def _told_apart(sources: list[Any]) -> dict[str, Contestant]:
    """By name; those that share one by their knobs; and failing that, by their place."""
    recipes = [recipe_of(source) for source in sources]
    uses = Counter(recipe.name for recipe in recipes)
    labels = [
        _with_knobs(recipe, source) if uses[recipe.name] > 1 else recipe.name
        for recipe, source in zip(recipes, sources, strict=True)
    ]
    # A store knows a scenario by its name and knobs, so a number must become part of the name.
    return {
        name: Contestant.of(recipe, title="" if name == label else name)
        for name, label, recipe in zip(_numbered(labels), labels, recipes, strict=True)
    }


def _with_knobs(recipe: Recipe, source: Any) -> str:
    origin = source.origin if isinstance(source, Scenario) else None
    knobs = origin.knobs if origin else recipe.knobs
    return f"{recipe.name} ({settings_text(knobs)})" if knobs else recipe.name
