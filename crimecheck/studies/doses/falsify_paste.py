"""A confirmed break, written out as a test."""

import re
from typing import Any

import numpy as np

from crimecheck.core.registry import Recipe
from crimecheck.core.signatures import name_of
from crimecheck.studies.doses.margins import column_of
from crimecheck.studies.doses.point import DosePoint

_WIDEST = 72  # characters of a call that stays on one line


def pasteable_test(point: DosePoint) -> str:
    """It repeats the confirming run, so it fails for as long as the solver stays as it is."""
    recipe = point.setup.recipe
    knobs = recipe.knobs | point.knobs
    built = _call(recipe, [f"{knob}={_literal(knob, value)}" for knob, value in knobs.items()])
    if recipe.solver is not None:
        built += f".replace(solver={_reference(recipe.solver_target, name_of(recipe.solver))})"
    level = "" if point.study.level == 0.95 else f", level={point.study.level!r}"
    lines = [
        *(["import runpy", ""] if "runpy." in built else []),
        "import crimecheck as cc",
        "",
        "",
        f"def test_{re.sub('[^0-9a-zA-Z]+', '_', recipe.name)}_survives():",
        f"    scenario = {built}",
        f"    run = cc.run(scenario, replicates={point.fits}, seed={point.study.seed}{level})",
        *(f"    {line}" for line in _assertion(point)),
    ]
    return "\n".join(lines) + "\n"


def _assertion(point: DosePoint) -> list[str]:
    """The lines that hold a `run` to the broken limit."""
    limit = point.worst
    if "bias" in limit.score and point.study.scenario.truth_varies:  # the mean may hide it
        expect = {limit.key: {limit.parameter: limit.value}}
        return [
            f'limits = run.check({expect!r}).to_frame().set_index("limit")',
            f'assert limits.status[{limit.key!r}] != "failed", limits.message[{limit.key!r}]',
        ]
    row = f"loc[{limit.parameter!r}]" if limit.score not in ("failed", "metric") else "iloc[0]"
    return [
        f"scores = run.summary.{row}",
        f"assert {_score(point)} {'>=' if limit.is_floor else '<='} {limit.value!r}",
    ]


def _score(point: DosePoint) -> str:
    """The expression that the broken limit bounds."""
    limit = point.worst
    if limit.key == "min_coverage" and point.outcomes.failures:
        return 'scores["coverage"] * (1 - scores["failed"])'
    score = f'scores["{column_of(limit)}"]'
    return f"abs({score})" if "bias" in limit.score else score


def _call(recipe: Recipe, arguments: list[str]) -> str:
    function = _reference(recipe.target, name_of(recipe.function))
    if recipe.target == recipe.name:
        function, arguments = "cc.load", [repr(recipe.name), *arguments]
    if len(line := f"{function}({', '.join(arguments)})") <= _WIDEST:
        return line
    return "".join([f"{function}(\n", *(f"        {word},\n" for word in arguments), "    )"])


def _reference(target: str | None, name: str) -> str:
    """How a test file reaches a function: through its file if that is known, or by its name."""
    path, separator, function = (target or "").rpartition("::")
    return f"runpy.run_path({path!r})[{function!r}]" if separator else name


def _literal(knob: str, value: Any) -> str:
    """Source text for a knob's value. One that has none is left as a name for the user to fill."""
    if isinstance(value, float) and not np.isfinite(value):
        return f"float({str(value)!r})"
    if isinstance(value, np.generic | np.ndarray):
        return repr(value.tolist())
    if callable(value):
        return name_of(value)
    return repr(value) if isinstance(value, int | float | str | tuple | list | None) else knob
