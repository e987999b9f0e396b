"""`cc.refine`: a convergence study of the inferred parameters."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from crimecheck.core.errors import CrimecheckError, require_between
from crimecheck.core.layout import DataLayout
from crimecheck.core.registry import ScenarioLike, as_recipe
from crimecheck.core.result import Result
from crimecheck.core.types import Array
from crimecheck.discrepancy.noise_free import NoiseFree, noise_free_fit
from crimecheck.execution.needs import Need
from crimecheck.execution.study import Study
from crimecheck.execution.workers import Workers
from crimecheck.studies.allowance import Allowance, BudgetSpent
from crimecheck.studies.causes.richardson import Extrapolation, Ladder, extrapolate
from crimecheck.studies.ranges import dose_text, study_at
from crimecheck.studies.spread import spreads

# Estimates that change by less than this share of the tolerance have settled, whatever their order.
_SETTLED = 0.25
_ROUNDING = 1e-9  # relative: where there is no noise to set a tolerance, and in comparing steps
_FEWEST_RESOLUTIONS = 3  # an order of convergence is a ratio of two differences


def refine(
    function: ScenarioLike,
    knob: str,
    values: Iterable[float] | None = None,
    *,
    share: float = 0.1,
    seed: int = 0,
    max_calls: int | None = None,
    max_time: float | None = None,
    n_jobs: int = 1,
    timeout: float | None = None,
) -> "Refinement":
    """Fit noise-free data at finer and finer resolutions, and extrapolate the estimates.

    Parameters
    ----------
    function : callable or str
        A scenario function, or its registered name.
    knob : str
        The solver's resolution, or the generator's.
    values : list of numbers, optional
        By default the knob's own value, refined 2, 4 and 8 times. Whole numbers are counts (cells),
        and other numbers steps (dt).
    share : float
        Of the standard error, below which numerical bias is harmless.
    seed : int
        The same seed gives the same answer.
    max_calls, max_time : number or None
        The solver calls and the seconds that may be spent.
    n_jobs : int
        Worker processes; -1 for one a core.
    timeout : float, optional
        Seconds for one fit. A fit that takes longer has failed.

    Returns
    -------
    Refinement
        The observed `order`, the `limit` of each estimate, and the resolution `needed`.

    Notes
    -----
    The order and the Richardson limit come from the three finest values, at any ratios. Estimates
    that do not settle get no limit, and the command then exits with 3.

    Examples
    --------
    >>> import crimecheck as cc
    >>> study = cc.refine("heat/series", "cells", [8, 16, 32])
    >>> study.side
    'solver'
    """
    recipe, share = as_recipe(function), require_between("share", share, 0)
    ladder, allowance = Ladder.of(recipe, knob, values), Allowance(max_calls, max_time)
    studies = [study_at(recipe, {knob: value}, seed, timeout=timeout) for value in ladder.values]
    studies[0].require("cc.refine", Need.DETERMINISTIC, Need.REGULAR)
    fits: list[NoiseFree] = []
    spread: dict[str, float] = {}
    with Workers(n_jobs, timeout) as workers, contextlib.suppress(BudgetSpent):
        for study in studies:
            allowance.take(1)
            fits.append(noise_free_fit(study, workers=workers))
            if len(fits) == 2:  # near enough to the finest, and far cheaper
                spread = spreads(study, fits[1], workers, allowance)
    if len(fits) < _FEWEST_RESOLUTIONS:
        raise CrimecheckError(
            f"Only {len(fits)} resolutions were fitted, and an order needs three. Raise max_calls "
            "or max_time."
        )
    ladder = Ladder(knob, ladder.values[: len(fits)], ladder.is_count)
    current, tables, rows = recipe.defaults.get(knob), [], {}
    for name, truth in fits[-1].truth.items():
        centre = 0.0 if np.ndim(truth) else truth
        bias = np.array([fit.size(name, fit.bias[name]) for fit in fits])
        tolerance = share * spread[name]
        rounding = _ROUNDING * (abs(centre) or np.abs(bias).max())
        limit = extrapolate(ladder.step(ladder.values), bias, _SETTLED * tolerance or rounding)
        numerical = bias - limit.limit
        columns = {"estimate": centre + bias, "bias": bias, "numerical": numerical}
        tables.append(pd.DataFrame({"resolution": ladder.values, "parameter": name} | columns))
        rows[name] = {
            "order": limit.order,
            "limit": centre + limit.limit,
            "limit_error": limit.error,
            "remaining": limit.limit,
            "se": spread[name],
            "needed": _needed(ladder, np.abs(numerical), limit, tolerance),
        }
    summary = pd.DataFrame.from_dict(rows, "index").rename_axis("parameter")
    table = pd.concat(tables, ignore_index=True)
    return Refinement(recipe.name, ladder, _side(studies), share, current, table, summary)


def _needed(ladder: Ladder, errors: Array, limit: Extrapolation, tolerance: float) -> float:
    """The resolution from which on the numerical bias is within the tolerance."""
    if not (tolerance > 0 and np.isfinite(limit.limit)):
        return np.nan
    steps, outside = ladder.step(ladder.values), np.flatnonzero(errors > tolerance)
    if not outside.size:
        return float(ladder.values[0])
    last, order = outside[-1], limit.order
    if last + 1 < len(errors):
        if errors[last + 1] == 0:
            return float(ladder.values[last + 1])
        # Between two resolutions their own errors give the order; past the last, the limit's does.
        order = np.log(errors[last] / errors[last + 1]) / np.log(steps[last] / steps[last + 1])
    return ladder.value(float(steps[last] * (tolerance / errors[last]) ** (1 / order)))


def _side(studies: list[Study]) -> str:
    """Whose resolution the knob is, by whether it changes the data."""
    coarse, fine = studies[0].first.clean, studies[-1].first.clean
    layout = DataLayout.of(coarse)
    if layout != DataLayout.of(fine):
        return "design"
    return "solver" if np.array_equal(layout.flatten(coarse), layout.flatten(fine)) else "generator"


@dataclass(frozen=True, eq=False, repr=False)
class Refinement(Result):
    """How the estimates converge as a resolution is refined.

    table: the estimate at each resolution, its `bias`, and the `numerical` part of that.
    summary: for each parameter the observed `order`, the Richardson `limit`, the bias `remaining`
        there, and the resolution `needed`. A field is followed by its relative error.
    side: "solver" if the knob leaves the data alone, otherwise "generator" or "design".
    """

    name: str
    ladder: Ladder
    side: str
    share: float
    current: Any
    table: pd.DataFrame
    summary: pd.DataFrame

    json_keys = (
        "knob",
        "name",
        "side",
        "share",
        "needed",
        "fine_enough",
        "sentence",
        "table",
        "summary",
    )

    @property
    def knob(self) -> str:
        return self.ladder.knob

    @property
    def order(self) -> dict[str, float]:
        return dict(self.summary["order"])

    @property
    def limit(self) -> dict[str, float]:
        return dict(self.summary["limit"])

    @property
    def needed(self) -> float | None:
        """The resolution that serves every parameter; None if it is not known."""
        needed = self.summary["needed"]
        if needed.isna().any():
            return None
        return int(needed.max()) if self.ladder.is_count else float(needed.min())

    @property
    def fine_enough(self) -> bool | None:
        """Whether the knob's own value is; None if that is not known."""
        if self.needed is None or not isinstance(self.current, int | float) or self.current <= 0:
            return None
        own, needed, first = self.ladder.step([self.current, self.needed, self.ladder.values[0]])
        # Coarser than any resolution tried, when the coarsest of those was enough: nobody knows.
        return None if own > first == needed else bool(own <= needed * (1 + _ROUNDING))

    @property
    def sentence(self) -> str:
        knob, summary = self.ladder.knob, self.summary
        if lost := list(summary.index[summary["limit"].isna()]):
            return (
                f"The estimate of {', '.join(lost)} does not settle as {knob} is refined to "
                f"{dose_text(self.ladder.values[-1])}, so its limit is unknown. Try finer values."
            )
        orders = summary["order"].dropna()
        text = (
            f"The estimate of {orders.idxmin()} converges at order {orders.min():.2g} in {knob}."
            if len(orders)
            else f"The estimates barely change with {knob}."
        )
        if self.needed is None:
            return f"{text} With no noise, there is no standard error to compare with."
        text += (
            f" Numerical bias is below {100 * self.share:g}% of the standard error from {knob} = "
            f"{dose_text(self.needed)}"
        )
        if self.fine_enough is None:
            return f"{text} on."
        verdict = "fine enough" if self.fine_enough else "too coarse"
        return f"{text} on, so at {dose_text(self.current)} the {self.side} is {verdict}."

    def describe(self) -> list[Any]:
        table = self.table.rename(columns={"resolution": self.ladder.knob})
        return [f"{self.name}: {self.sentence}", table, self.summary]

    def to_frame(self) -> pd.DataFrame:
        return self.table
