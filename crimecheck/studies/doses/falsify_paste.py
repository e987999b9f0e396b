"""A confirmed break, written out as a test."""

import re
from typing import Any

import numpy as np

from crimecheck.core.registry import Recipe
from crimecheck.core.signatures import name_of
from crimecheck.studies.doses.point import DosePoint

_WIDEST = 72


def pasteable_test(trial: DosePoint) -> str:
    """It repeats the confirming run, so it fails for as long as the solver stays as it is."""
    recipe, (name, score, limit) = trial.bench.recipe, trial.worst
    knobs = recipe.knobs | trial.knobs
    built = _call(recipe, [f"{knob}={_literal(knob, value)}" for knob, value in knobs.items()])
    if recipe.solver is not None:
        built += f".replace(solver={_reference(recipe.solver_target, name_of(recipe.solver))})"
    level = "" if trial.study.level == 0.95 else f", level={trial.study.level!r}"
    succeeded = ' * (1 - scores["failed"])' * bool(trial.outcomes.failures)
    claim = {
        "coverage": f'scores["coverage"]{succeeded} >= {limit!r}',
        "succeeded": f'1 - scores["failed"] >= {limit!r}',
    }.get(score, f'abs(scores["{score}"]) <= {limit!r}')
    lines = [
        *["import runpy", ""] * ("runpy." in built),
        "import crimecheck as cc",
        "",
        "",
        f"def test_{re.sub('[^0-9a-zA-Z]+', '_', recipe.name)}_survives():",
        f"    scenario = {built}",
        f"    run = cc.run(scenario, replicates={trial.fits}, seed={trial.study.seed}{level})",
        f"    scores = run.summary.loc[{name!r}]",
        f"    assert {claim}",
    ]
    return "\n".join(lines) + "\n"


def _call(recipe: Recipe, arguments: list[str]) -> str:
    function = _reference(recipe.target, name_of(recipe.function))
    if recipe.target == recipe.name:
        function, arguments = "cc.load", [repr(recipe.name), *arguments]
    if len(line := f"{function}({', '.join(arguments)})") <= _WIDEST:
        return line
    return "".join([f"{function}(\n", *(f"        {each},\n" for each in arguments), "    )"])


def _reference(target: str | None, name: str) -> str:
    path, separator, function = (target or "").rpartition("::")
    return f"runpy.run_path({path!r})[{function!r}]" if separator else name


def _literal(knob: str, value: Any) -> str:
    if isinstance(value, float) and not np.isfinite(value):
        return f"float({str(value)!r})"
    if isinstance(value, np.generic | np.ndarray):
        return repr(value.tolist())
    if callable(value):
        return name_of(value)
    return repr(value) if isinstance(value, int | float | str | tuple | list | None) else knob
