"""`cc.sweep`: scores over a grid of knobs, for one solver or several, on the same noise."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from crimecheck.core.errors import CrimecheckError, require_count
from crimecheck.core.outcomes import Outcomes
from crimecheck.core.registry import Recipe, ScenarioLike, as_recipe
from crimecheck.core.scenario import Scenario
from crimecheck.core.signatures import name_of
from crimecheck.core.types import Function
from crimecheck.detection.judge import Audit
from crimecheck.detection.scenario.audit import audit_study, deferred_audit
from crimecheck.execution.study import Study
from crimecheck.execution.workers import Workers
from crimecheck.runner.run import checked_length, collect
from crimecheck.runner.variance.reduction import plan_reduction
from crimecheck.scoring.summary import summarise
from crimecheck.studies.doses.sweep_pairs import paired_differences
from crimecheck.studies.doses.sweep_result import Sweep, column_of
from crimecheck.studies.ranges import settings_text, study_at

MAX_POINTS = 10_000


def sweep(
    function: ScenarioLike,
    grid: Mapping[str, Iterable[Any]] | None = None,
    *,
    solvers: Mapping[str, Function | None] | Iterable[Function | None] | None = None,
    replicates: int | None = None,
    seed: int = 0,
    level: float = 0.95,
    n_jobs: int = 1,
    timeout: float | None = None,
    variance_reduction: bool = False,
) -> Sweep:
    """Run the scenario at every combination of the knobs' values.

    Every point has the same seed, so differences between points are not blurred by the noise.

    grid: knob -> its values.
    solvers: name -> solver, with None for the scenario's own. They fit the same data, and each is
        compared with the first, replicate by replicate.
    """
    if isinstance(function, Scenario) and not grid:
        function = Recipe(function.name, function.replace, replicates=_replicates_of(function))
    recipe, values = as_recipe(function), _checked_grid(grid, solvers is not None)
    recipe.with_knobs(**values)
    recipes = {
        label: recipe if solver is None else replace(recipe, solver=solver, solver_target=None)
        for label, solver in _checked_solvers(solvers).items()
    }
    require_count("The number of points", math.prod(map(len, values.values())), 1, MAX_POINTS)

    def study_of(label: str, point: dict[str, Any]) -> Study:
        return study_at(recipes[label], point, seed, level, timeout)

    first = {knob: each[0] for knob, each in values.items()}
    for label in recipes:
        count = checked_length(study_of(label, first), replicates)
    for knob, each in values.items():  # a bad value is refused now, and not after an hour
        for value in each[1:]:
            _ = study_of(next(iter(recipes)), first | {knob: value}).tabulator

    points = [dict(zip(values, each, strict=True)) for each in itertools.product(*values.values())]
    tables: list[pd.DataFrame] = []
    differences, failures, errors = [], [], {}
    with Workers(n_jobs, timeout) as workers:
        for point in points:
            results: dict[str, Outcomes] = {}
            for label in recipes:
                where = {column_of(knob): value for knob, value in point.items()}
                where |= {"solver": label} if solvers is not None else {}
                try:
                    study = study_of(label, point)
                    results[label], summary = _scored(study, count, workers, variance_reduction)
                except CrimecheckError as error:  # one point does not cost the others
                    errors[settings_text(where)] = str(error)
                    continue
                tables.append(_labelled(summary.reset_index().rename(columns={"n": "fits"}), where))
                failures.append(_labelled(pd.DataFrame(results[label].failures), where))
                baseline = next(iter(recipes))
                if len(results) == 1:
                    audited = point, study
                if label != baseline and baseline in results:
                    pairs = paired_differences(results[label], results[baseline])
                    differences.append(_labelled(pairs, where | {"baseline": baseline}))
        if not tables:
            raise CrimecheckError(next(iter(errors.values())))
        get_audit = _audit(audited[1], workers)
    table, paired, failed = (
        pd.concat([part for part in parts if not part.empty] or [pd.DataFrame()], ignore_index=True)
        for parts in (tables, differences, failures)
    )
    settings = count, seed, level, audited[0]
    return Sweep(recipe.name, values, table, paired, failed, errors, get_audit, *settings)


def _replicates_of(scenario: Scenario) -> int:
    return scenario.origin.replicates if scenario.origin else Recipe.replicates


def _scored(
    study: Study, count: int, workers: Workers, reduce: bool
) -> tuple[Outcomes, pd.DataFrame]:
    # Antithetic pairs would give this solver other data than the rest.
    if reduce and study.scenario.model is not None:
        reduction = plan_reduction(study, workers)
        outcomes = collect(reduction.study, count, workers)
        return outcomes, reduction.summarise(outcomes)[0]
    outcomes = collect(study, count, workers)
    return outcomes, summarise(outcomes)


def _audit(study: Study, workers: Workers) -> Callable[[], Audit]:
    return partial(replace, audit_study(study, workers)) if workers.lanes else deferred_audit(study)


def _labelled(table: pd.DataFrame, where: dict[str, Any]) -> pd.DataFrame:
    labels = {name: pd.Series([value] * len(table)) for name, value in where.items()}
    return pd.concat([pd.DataFrame(labels), table], axis="columns") if labels else table


def _checked_grid(grid: Any, may_be_empty: bool) -> dict[str, list[Any]]:
    if not grid and may_be_empty:
        return {}
    if not isinstance(grid, Mapping) or not grid:
        raise CrimecheckError(f"Give the knobs to sweep as {{'knob': [values]}}; got {grid!r}.")
    values = {}
    for knob, each in grid.items():
        listed = isinstance(each, Iterable) and not isinstance(each, str | Mapping)
        given = list(itertools.islice(each, MAX_POINTS + 1)) if listed else []
        if not given:
            raise CrimecheckError(
                f"The values of {knob!r} must be a list, not empty; got {each!r}."
            )
        values[knob] = [item.item() if isinstance(item, np.generic) else item for item in given]
    return values


def _checked_solvers(solvers: Any) -> dict[str, Function | None]:
    if solvers is None:
        return {"own": None}
    if isinstance(solvers, Mapping):
        named = {str(label): solver for label, solver in solvers.items()}
    else:
        named = {}
        for number, solver in enumerate(solvers if isinstance(solvers, Iterable) else (), start=1):
            label = name_of(solver) if callable(solver) else "own"
            named[f"{label} {number}" if label in named else label] = solver
    if not named or not all(solver is None or callable(solver) for solver in named.values()):
        raise CrimecheckError(
            "solvers must be a dict, name -> solver(x, y), with None for the scenario's own; "
            f"got {solvers!r}."
        )
    return named
