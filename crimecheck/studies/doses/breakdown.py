"""`cc.breakdown`: how much of one knob a solver can take."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from crimecheck.core.errors import require_between
from crimecheck.core.registry import ScenarioLike, as_recipe
from crimecheck.core.result import Result
from crimecheck.execution.workers import Workers
from crimecheck.studies.allowance import Allowance, BudgetSpent
from crimecheck.studies.doses.breakdown_search import Search
from crimecheck.studies.doses.margins import Criterion, Limit
from crimecheck.studies.doses.point import SearchSetup
from crimecheck.studies.ranges import Range, distinct_texts, dose_text, ranges_of


def breakdown(
    function: ScenarioLike,
    knob: str,
    *,
    min_coverage: Limit = 0.85,
    max_rel_bias: Limit = None,
    max_bias: Limit = None,
    max_rmse: Limit = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    rtol: float = 0.05,
    seed: int = 0,
    level: float = 0.95,
    max_calls: int | None = 20_000,
    max_time: float | None = None,
    n_jobs: int = 1,
) -> "Breakdown":
    """The first dose, on the way from off to worst, at which a score leaves its limit.

    Each limit is a number for all parameters, a dict that names those to judge, or None. A failed
    fit counts as an interval that missed. The other knobs keep their values.

    ranges: knob -> (off, worst), in place of the registered range.
    rtol: the relative precision that is wanted of the dose.
    """
    recipe = as_recipe(function)
    span = ranges_of(recipe, [knob], ranges)[knob]
    limits = {
        "min_coverage": min_coverage,
        "max_rel_bias": max_rel_bias,
        "max_bias": max_bias,
        "max_rmse": max_rmse,
    }
    allowance, rtol = Allowance(max_calls, max_time), require_between("rtol", rtol, 0, 1)
    with Workers(n_jobs) as workers:
        bench = SearchSetup.of(recipe, {knob: span}, limits, seed, level, workers, allowance)
        search = Search(bench, knob, span, rtol)
        with contextlib.suppress(BudgetSpent):
            search.run()
    tables = [trial.table().assign(dose=dose) for dose, trial in search.trials.items()]
    columns = ["dose", "parameter", "score", "value", "mcse", "limit", "fits"]
    low, high = sorted(search.interval)
    return Breakdown(
        name=recipe.name,
        knob=knob,
        range=span,
        status=search.status,
        dose=search.dose,
        interval=None if search.dose is None else (low, high),
        criterion=search.criterion,
        precise=search.precise,
        calls=allowance.calls,
        table=pd.concat(tables or [pd.DataFrame(columns=columns)], ignore_index=True)[columns],
    )


@dataclass(frozen=True, eq=False, repr=False)
class Breakdown(Result):
    """status: "breaks", "survives", "already-broken" (with the knob off) or "undecided".
    dose, interval: where it breaks, with a 95% interval; None if no dose is known to.
    precise: False if the calls or the time ran out before the dose was known to `rtol`.
    table: every score that was measured on the way.
    """

    name: str
    knob: str
    range: Range
    status: str
    dose: float | None
    interval: tuple[float, float] | None
    criterion: Criterion | None
    precise: bool
    calls: int
    table: pd.DataFrame

    @property
    def survives(self) -> bool:
        return self.status == "survives"

    @property
    def parameter(self) -> str | None:
        """The one that breaks first."""
        return self.criterion.parameter if self.criterion else None

    @property
    def sentence(self) -> str:
        whole = f"{self.knob}, {dose_text(self.range.off)} to {dose_text(self.range.worst)}"
        if self.survives:
            return f"The solver survives the whole range of {whole}."
        if self.interval is None:
            return (
                f"Undecided: no dose of {whole}, was shown to break the solver, and not all were "
                "shown to be safe. Raise max_calls or max_time."
            )
        dose, low, high = distinct_texts([self.dose, *self.interval])
        what, dose = str(self.criterion), f"{self.knob} = {dose}"
        if self.status == "already-broken":
            return f"Even with the knob off, at {dose}, {what}: the cause lies elsewhere."
        rough = "" if self.precise else " The search was cut short: raise max_calls or max_time."
        return f"At {dose} (95% interval {low} to {high}) {what}.{rough}"

    def describe(self) -> list[Any]:
        text = f"{self.name}: {self.sentence} It took {self.calls:,} solver calls."
        table = self.table
        if self.criterion:
            parameter, score, _ = self.criterion
            table = table[(table["parameter"] == parameter) & (table["score"] == score)]
        elif not table.empty:  # at each dose, the score that comes nearest its limit
            nearness = np.abs(table["value"].abs() / table["limit"] - 1)
            table = table.loc[nearness.groupby(table["dose"], sort=False).idxmin()]
        return [text] if table.empty else [text, table]

    def to_dict(self) -> dict[str, Any]:
        parts = "name", "knob", "status", "dose", "interval", "parameter", "precise", "calls"
        return {part: getattr(self, part) for part in (*parts, "sentence", "table")}
