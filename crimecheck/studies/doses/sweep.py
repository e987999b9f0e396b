"""`cc.sweep`: scores over a grid of knobs, for one solver or several, on the same noise."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from crimecheck.core.errors import CrimecheckError, require_count
from crimecheck.core.outcomes import Outcomes
from crimecheck.core.registry import Recipe, ScenarioLike, as_recipe
from crimecheck.detection.judge import Audit
from crimecheck.detection.scenario.audit import audit_study, deferred_audit
from crimecheck.execution.study import Study
from crimecheck.execution.workers import Workers
from crimecheck.runner.contestant import recipe_of
from crimecheck.runner.run import checked_length, collect
from crimecheck.runner.variance.reduction import plan_reduction
from crimecheck.scoring.summary import summarise
from crimecheck.studies.doses.sweep_result import Sweep, column_of
from crimecheck.studies.ranges import settings_text, study_at
from crimecheck.studies.ranking.differences import paired_differences
from crimecheck.studies.ranking.entries import OWN, named_solvers

MAX_POINTS = 10_000  # a larger grid is more likely a slip than a plan

Point = dict[str, Any]  # a value for each knob


def sweep(
    function: ScenarioLike,
    grid: Mapping[str, Iterable[Any]] | None = None,
    *,
    solvers: Mapping[str, Any] | Iterable[Any] | None = None,
    replicates: int | None = None,
    seed: int = 0,
    level: float = 0.95,
    n_jobs: int = 1,
    timeout: float | None = None,
    variance_reduction: bool = False,
) -> Sweep:
    """Run the scenario at every combination of the knobs' values.

    Every point has the same seed, so differences between points are not blurred by the noise.

    Parameters
    ----------
    function
        A scenario function or its registered name. With no grid, a `Scenario` will do.
    grid
        Knob -> its values. It may be left out if `solvers` is given.
    solvers
        Name -> solver, with None for the scenario's own, as in `cc.benchmark`. They fit the same
        data, and each is compared with the first, replicate by replicate.
    replicates
        Data sets at each point; by default as in `cc.run`.
    seed, level, n_jobs, timeout
        As in `cc.run`.
    variance_reduction
        Smaller Monte Carlo errors from control variates, for each solver that has a model.

    Returns
    -------
    Sweep
        With `.table`, `.differences`, `.failures`, `.errors` and `.audit`.

    Notes
    -----
    A point at which every fit fails is listed in `errors`, and the rest go on. A knob that is named
    like a score gets the column `knob_NAME`. The rms error and the metrics are compared as in
    `benchmark`; bias, coverage and width, over the data sets that both solvers fitted.

    Examples
    --------
    >>> import crimecheck as cc
    >>> swept = cc.sweep("linear/curvature", {"stiffening": [0.0, 0.2]}, replicates=50)
    >>> round(float(swept.table["bias"].diff().iloc[-1]), 2)
    0.15
    """
    values = _checked_grid(grid, may_be_empty=solvers is not None)
    recipe = as_recipe(function) if values else recipe_of(function)
    recipe.with_knobs(**values)  # it refuses a knob that does not exist
    recipes = _with_each_solver(recipe, solvers)
    require_count("The number of points", math.prod(map(len, values.values())), 1, MAX_POINTS)
    points = [dict(zip(values, row, strict=True)) for row in itertools.product(*values.values())]
    build = partial(study_at, seed=seed, level=level, timeout=timeout)
    first = _tried_studies(build, list(recipes.values()), values)

    with Workers(n_jobs, timeout) as workers:
        visitor = _Visitor(
            build,
            recipes,
            workers,
            count=checked_length(first, replicates),
            reduce=variance_reduction,
            metrics=list(first.scenario.metrics),
            names_solver=solvers is not None,
            comparisons=len(points) * (len(recipes) - 1),
        )
        for point in points:
            visitor.visit(point)
        if visitor.latest is None:
            raise CrimecheckError(next(iter(visitor.errors.values())))
        audited_point, audited_study = visitor.latest
        get_audit = _audit(audited_study, workers)
    return Sweep(
        name=recipe.name,
        grid=values,
        table=_stacked(visitor.scores),
        differences=_stacked(visitor.differences),
        failures=_stacked(visitor.failures),
        errors=visitor.errors,
        get_audit=get_audit,
        replicates=visitor.count,
        seed=seed,
        level=level,
        audited=audited_point,
        metrics=visitor.metrics,
    )


@dataclass
class _Visitor:
    """Goes from point to point, and gathers the rows of the tables.

    names_solver: whether the tables have a column for the solver.
    comparisons: how many pairs of runs are compared in the whole sweep.
    latest: the last point that has scores, and its first study that does.
    """

    build: Callable[[Recipe, Point], Study]
    recipes: dict[str, Recipe]
    workers: Workers
    count: int
    reduce: bool
    metrics: list[str]
    names_solver: bool
    comparisons: int
    scores: list[pd.DataFrame] = field(default_factory=list)
    differences: list[pd.DataFrame] = field(default_factory=list)
    failures: list[pd.DataFrame] = field(default_factory=list)
    errors: dict[str, str] = field(default_factory=dict)
    latest: tuple[Point, Study] | None = None

    def visit(self, point: Point) -> None:
        """Run every solver here, and compare each with the first."""
        baseline = next(iter(self.recipes))
        outcomes: dict[str, Outcomes] = {}
        for solver, recipe in self.recipes.items():
            where = {column_of(knob, self.metrics): value for knob, value in point.items()}
            if self.names_solver:
                where["solver"] = solver
            try:
                study = self.build(recipe, point)
                outcomes[solver] = self._score(study, where)
            except CrimecheckError as error:  # one point does not cost the others
                self.errors[settings_text(where)] = str(error)
                continue
            if len(outcomes) == 1:
                self.latest = point, study
            elif baseline in outcomes:
                pair = {name: outcomes[name] for name in (solver, baseline)}
                rows = paired_differences(pair, self.comparisons)
                self.differences.append(_labelled(rows, where | {"baseline": baseline}))

    def _score(self, study: Study, where: dict[str, Any]) -> Outcomes:
        # Without a model the reduction is by antithetic pairs, and this solver's data would differ.
        if self.reduce and study.scenario.model is not None and not study.model_is_random:
            reduction = plan_reduction(study, self.workers)
            outcomes = collect(reduction.study, self.count, self.workers)
            summary = reduction.summarise(outcomes)[0]
        else:
            outcomes = collect(study, self.count, self.workers)
            summary = summarise(outcomes)
        self.scores.append(_labelled(summary.reset_index().rename(columns={"n": "fits"}), where))
        self.failures.append(_labelled(pd.DataFrame(outcomes.failures), where))
        return outcomes


def _with_each_solver(recipe: Recipe, solvers: Any) -> dict[str, Recipe]:
    if solvers is None:
        return {OWN: recipe}
    return {
        name: recipe
        if entry.solver is None
        else replace(recipe, solver=entry.solver, solver_target=entry.target)
        for name, entry in named_solvers(solvers).items()
    }


def _tried_studies(
    build: Callable[[Recipe, Point], Study], recipes: list[Recipe], values: dict[str, list[Any]]
) -> Study:
    """Try each solver and each value once, so that a bad one is refused now, not after an hour.

    It gives the first solver's study at the first point.
    """
    start = {knob: choices[0] for knob, choices in values.items()}
    studies = [build(recipe, start) for recipe in recipes]
    for study in studies:
        _ = study.tabulator  # making it checks the scenario
    for knob, choices in values.items():
        for value in choices[1:]:
            _ = build(recipes[0], start | {knob: value}).tabulator
    return studies[0]


def _audit(study: Study, workers: Workers) -> Callable[[], Audit]:
    """Made now if it needs the workers, and otherwise when it is first read."""
    if not workers.lanes:
        return deferred_audit(study)
    return partial(replace, audit_study(study, workers))


def _labelled(table: pd.DataFrame, where: dict[str, Any]) -> pd.DataFrame:
    """The table, with a column in front for each of `where`. A value may be a whole array."""
    labels = {name: pd.Series([value] * len(table)) for name, value in where.items()}
    return pd.concat([pd.DataFrame(labels), table], axis="columns") if labels else table


def _stacked(parts: list[pd.DataFrame]) -> pd.DataFrame:
    filled = [part for part in parts if not part.empty]
    return pd.concat(filled, ignore_index=True) if filled else pd.DataFrame()


def _checked_grid(grid: Any, *, may_be_empty: bool) -> dict[str, list[Any]]:
    if not grid and may_be_empty:
        return {}
    if not isinstance(grid, Mapping) or not grid:
        raise CrimecheckError(f"Give the knobs to sweep as {{'knob': [values]}}; got {grid!r}.")
    return {knob: _checked_values(knob, choices) for knob, choices in grid.items()}


def _checked_values(knob: str, choices: Any) -> list[Any]:
    is_list = isinstance(choices, Iterable) and not isinstance(choices, str | Mapping)
    values = list(itertools.islice(choices, MAX_POINTS + 1)) if is_list else []  # it may be endless
    if not values:
        raise CrimecheckError(f"The values of {knob!r} must be a list, not empty; got {choices!r}.")
    return [value.item() if isinstance(value, np.generic) else value for value in values]
