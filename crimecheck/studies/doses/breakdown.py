"""`cc.breakdown`: how much of one knob a solver can take."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from crimecheck.core.errors import require_between
from crimecheck.core.limits import Limit, LimitSpec
from crimecheck.core.registry import ScenarioLike, as_recipe
from crimecheck.core.result import Result
from crimecheck.execution.workers import Workers
from crimecheck.studies.allowance import Allowance, BudgetSpent
from crimecheck.studies.doses.breakdown_search import Search
from crimecheck.studies.doses.margins import CoverageSpec
from crimecheck.studies.doses.point import SearchSetup
from crimecheck.studies.doses.unjudged import about_unjudged, unjudged
from crimecheck.studies.ranges import Range, distinct_texts, dose_text, ranges_of


def breakdown(
    function: ScenarioLike,
    knob: str,
    *,
    min_coverage: CoverageSpec = "auto",
    max_rel_bias: LimitSpec = None,
    max_bias: LimitSpec = None,
    max_rmse: LimitSpec = None,
    max_failures: float | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    rtol: float = 0.05,
    seed: int = 0,
    level: float = 0.95,
    max_calls: int | None = 20_000,
    max_time: float | None = None,
    n_jobs: int = 1,
    timeout: float | None = None,
    **more_limits: LimitSpec,
) -> "Breakdown":
    """The first dose, on the way from off to worst, at which a score leaves its limit.

    Parameters
    ----------
    function : callable or str
        A scenario function, or its registered name.
    knob : str
        The knob to turn. The others keep their values.
    min_coverage : float, dict or None
        The least share of fits whose interval holds the truth; a failed fit or a missing interval
        is a miss. "auto" is 0.85 for 95% intervals, if the solver gives any.
    max_rel_bias, max_bias, max_rmse : float, dict or None
        Limits on the error. Each limit is a number for all parameters, a dict that names those to
        judge, or None.
    max_failures : float, optional
        The share of fits that may fail. By default 5%, where coverage does not count them already.
    ranges : dict, optional
        Knob -> (off, worst), in place of the registered range.
    rtol : float
        The relative precision that is wanted of the dose.
    seed : int
        The same seed gives the same search.
    level : float
        The level of the solver's intervals.
    max_calls, max_time : number or None
        The solver calls and the seconds that the search may spend.
    n_jobs : int
        Worker processes; -1 for one a core.
    timeout : float, optional
        Seconds for one fit. A fit that takes longer has failed.
    **more_limits : float
        Limits on the scenario's metrics, such as ``min_ssim=0.8``.

    Returns
    -------
    Breakdown
        Its `status`, and if the solver breaks, the `dose` and the `parameter` that gives way.

    Notes
    -----
    "Survives" means sound at nine doses across the range, so a narrower break can be missed.
    Where coverage alone is judged, intervals over five times too wide leave it undecided.
    Without a `model` the search takes many times the calls. `rtol` is relative to the dose, or to
    its distance from off if that is smaller. A knob whose default and both ends are `int` takes
    whole values only; write 0.0 for one that does not. With drawn or listed truths, a bias that
    follows the truth counts in place of the mean, once it is surely larger.

    Examples
    --------
    >>> import crimecheck as cc
    >>> found = cc.breakdown("linear/projection", "absorbed")
    >>> found.status, round(found.dose, 1)
    ('breaks', 0.9)
    """
    recipe = as_recipe(function)
    knob_range = ranges_of(recipe, [knob], ranges)[knob]
    limits = {
        "min_coverage": min_coverage,
        "max_rel_bias": max_rel_bias,
        "max_bias": max_bias,
        "max_rmse": max_rmse,
        "max_failures": max_failures,
        **more_limits,
    }
    allowance, rtol = Allowance(max_calls, max_time), require_between("rtol", rtol, 0, 1)
    with Workers(n_jobs, timeout) as workers:
        setup = SearchSetup.of(recipe, {knob: knob_range}, limits, seed, level, workers, allowance)
        return search_range(setup, knob, knob_range, rtol)


def search_range(setup: SearchSetup, knob: str, knob_range: Range, rtol: float) -> "Breakdown":
    """`breakdown`, on workers that are up and within an allowance that others may share."""
    search, calls_before = Search(setup, knob, knob_range, rtol), setup.allowance.calls
    with contextlib.suppress(BudgetSpent):
        search.run()
    tables = [point.table().assign(dose=dose) for dose, point in search.points.items()]
    columns = ["dose", "parameter", "score", "value", "mcse", "limit", "fits"]
    low, high = sorted(search.interval)
    silent = unjudged(search.points.values()) if search.status == "survives" else {}
    return Breakdown(
        name=setup.recipe.name,
        knob=knob,
        range=knob_range,
        status="undecided" if silent else search.status,
        unjudged=silent,
        dose=search.dose,
        interval=None if search.dose is None else (low, high),
        criterion=search.criterion,
        precise=search.precise,
        calls=setup.allowance.calls - calls_before,
        table=pd.concat(tables or [pd.DataFrame(columns=columns)], ignore_index=True)[columns],
    )


@dataclass(frozen=True, eq=False, repr=False)
class Breakdown(Result):
    """Where one knob breaks a solver. It is `ok` only if the solver survives the whole range.

    status: "breaks", "survives", "already-broken" (with the knob off) or "undecided".
    dose, interval: where it breaks, with a 95% interval; None if no dose is known to.
    criterion: the limit that is broken there.
    precise: False if the search stopped before the dose was known to `rtol`.
    table: every score that was measured on the way.
    unjudged: the parameters that leave it undecided, and what their intervals lack.
    """

    name: str
    knob: str
    range: Range
    status: str
    dose: float | None
    interval: tuple[float, float] | None
    criterion: Limit | None
    precise: bool
    calls: int
    table: pd.DataFrame
    unjudged: dict[str, str] = field(default_factory=dict)

    json_keys = (
        *("name", "knob", "status", "dose", "interval", "parameter", "precise", "calls"),
        *("sentence", "table", "ok"),
    )

    @property
    def survives(self) -> bool:
        return self.status == "survives"

    @property
    def ok(self) -> bool:
        return self.survives

    @property
    def parameter(self) -> str | None:
        """The one that breaks first."""
        return (self.criterion.parameter or None) if self.criterion else None

    @property
    def sentence(self) -> str:
        whole = f"{self.knob}, {dose_text(self.range.off)} to {dose_text(self.range.worst)}"
        if self.survives:
            return f"The solver survives the whole range of {whole}."
        if self.unjudged:
            return about_unjudged(self.unjudged)
        if self.interval is None or self.criterion is None:
            return (
                f"Undecided: no dose of {whole}, was shown to break the solver, and not all were "
                "shown to be safe. Raise max_calls or max_time."
            )
        dose, low, high = distinct_texts([self.dose, *self.interval])
        what, dose = self.criterion.breach, f"{self.knob} = {dose}"
        if self.status == "already-broken":
            return f"Even with the knob off, at {dose}, {what}: the cause lies elsewhere."
        rough = "" if self.precise else " The search stopped before that was as narrow as asked."
        return f"At {dose} (95% interval {low} to {high}) {what}.{rough}"

    def describe(self) -> list[Any]:
        text = f"{self.name}: {self.sentence} It took {self.calls:,} solver calls."
        table = self.table
        if self.criterion:
            parameter, score = self.criterion.parameter, self.criterion.score
            table = table[(table["parameter"] == parameter) & (table["score"] == score)]
        elif not table.empty:  # at each dose, the score that comes nearest its limit
            nearness = np.abs(table["value"].abs() / table["limit"] - 1)
            table = table.loc[nearness.groupby(table["dose"], sort=False).idxmin()]
        return [text] if table.empty else [text, table]

    def to_frame(self) -> pd.DataFrame:
        return self.table
