"""The scenarios that an `each_scenario` marker selects."""

import contextlib
from collections.abc import Mapping
from pathlib import Path

import pytest

from crimecheck.core.errors import CrimecheckError, suggest
from crimecheck.core.registry import Recipe
from crimecheck.core.targets import find_recipes

_OPTIONS = ("tags", "knobs")


def selected(marker: pytest.Mark, root: Path) -> list[Recipe]:
    """Never empty: a misspelt name must not pass by running nothing."""
    for option in marker.kwargs:
        if option not in _OPTIONS:
            raise CrimecheckError(f"There is no option {option!r}. {suggest(option, _OPTIONS)}")
    tags, knobs = marker.kwargs.get("tags", ()), marker.kwargs.get("knobs") or {}
    if not (marker.args or tags) or not all(isinstance(name, str) for name in marker.args):
        raise CrimecheckError('Give names or tags: ("family/*", "other/case") or (tags=["fast"]).')
    if not isinstance(knobs, Mapping):
        raise CrimecheckError(f"knobs must be a dict, knob -> value; got {knobs!r}.")
    with contextlib.chdir(root):  # pytest may have been started anywhere
        recipes = find_recipes(marker.args or ["*"], [tags] if isinstance(tags, str) else tags)
    return [recipe.with_knobs(**knobs) for recipe in recipes]
