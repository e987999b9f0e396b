"""The line of the user's own that a finding points at."""

import functools
import inspect
from typing import Any

from crimecheck.core.registry import Recipe
from crimecheck.core.scenario import names_by_builder
from crimecheck.detection.scenario.trace import definition_of, is_users
from crimecheck.execution.study import Study


def place_of(function: Any) -> str:
    """`file:line` of a callable's definition; empty if that is not the user's code."""
    function = inspect.unwrap(function) if callable(function) else None
    if isinstance(function, functools.partial):
        return place_of(function.func)
    # An object is defined by its method: `forward` for a network.
    for candidate in (function, getattr(type(function), "forward", None), type(function).__call__):
        code = getattr(candidate, "__code__", None)
        if code is not None and is_users(code, getattr(candidate, "__globals__", {})):
            return definition_of(code)
    return ""


def first_place(study: Study, *functions: Any) -> str:
    """Of the first of these that the user wrote, or else of any other part of the scenario."""
    scenario = study.scenario
    builder = study.source.function if isinstance(study.source, Recipe) else None
    others = [builder, scenario.generator, scenario.model, scenario.solver, scenario.estimand]
    builders = (definition_of(c) for c, name in names_by_builder.items() if name == scenario.name)
    return next(filter(None, map(place_of, [*functions, *others])), None) or next(builders, "")
