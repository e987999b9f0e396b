"""`cc.falsify`: the smallest mix of doses that breaks a solver."""

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from crimecheck.core.errors import require_count
from crimecheck.core.limits import Limit, LimitSpec
from crimecheck.core.registry import ScenarioLike, as_recipe
from crimecheck.core.result import Result
from crimecheck.execution.workers import Workers
from crimecheck.studies.allowance import Allowance, BudgetSpent
from crimecheck.studies.doses.falsify_paste import pasteable_test
from crimecheck.studies.doses.falsify_search import Mixes
from crimecheck.studies.doses.margins import CoverageSpec
from crimecheck.studies.doses.point import SearchSetup
from crimecheck.studies.doses.unjudged import about_unjudged, unjudged
from crimecheck.studies.ranges import ranges_of, settings_text

_FOR_CONFIRMING = 0.25  # of the allowance, so that a long search still ends in a checked answer


def falsify(
    function: ScenarioLike,
    knobs: Iterable[str] | None = None,
    *,
    min_coverage: CoverageSpec = "auto",
    max_rel_bias: LimitSpec = None,
    max_bias: LimitSpec = None,
    max_rmse: LimitSpec = None,
    max_failures: float | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    max_examples: int = 40,
    seed: int = 0,
    level: float = 0.95,
    max_calls: int | None = 40_000,
    max_time: float | None = None,
    n_jobs: int = 1,
    timeout: float | None = None,
    **more_limits: LimitSpec,
) -> "Falsification":
    """Search the knobs' ranges together, shrink what breaks the solver, and confirm it afresh.

    The limits are those of `breakdown`. A mix's size is the sum of its doses, each as a share of
    its range.

    Parameters
    ----------
    function : callable or str
        A scenario function, or its registered name.
    knobs : list of str, optional
        Those to search. By default, each that has a range and has not been set.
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
    max_examples : int
        The mixes that Hypothesis may try before it gives up.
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
    Falsification
        Its `status`, and if the solver breaks, the smallest mix of `knobs` and a `test` to paste.

    Notes
    -----
    The mix is made smaller in steps of 19%, down to 0.03% of a range, and plain Monte Carlo on
    fresh seeds must confirm it. "Survives" means that every mix that was tried was sound, the worst
    corner among them. The command exits with 1 for "falsified" and 3 for "undecided".

    Examples
    --------
    >>> import crimecheck as cc
    >>> mix = cc.falsify("linear/projection", max_examples=5)
    >>> mix.status, mix.knobs["visible"]
    ('falsified', 0.0)
    """
    recipe = as_recipe(function)
    knob_ranges = ranges_of(recipe, knobs, ranges)
    limits = {
        "min_coverage": min_coverage,
        "max_rel_bias": max_rel_bias,
        "max_bias": max_bias,
        "max_rmse": max_rmse,
        "max_failures": max_failures,
        **more_limits,
    }
    max_examples = require_count("max_examples", max_examples)
    allowance = Allowance(max_calls, max_time)
    with Workers(n_jobs, timeout) as workers:
        mixes = Mixes(
            SearchSetup.of(recipe, knob_ranges, limits, seed, level, workers, allowance),
            knob_ranges,
        )
        finished, found = False, None
        with contextlib.suppress(BudgetSpent), allowance.keeping(_FOR_CONFIRMING):
            mixes.search(max_examples)
            finished = True
        with contextlib.suppress(BudgetSpent):
            found = mixes.confirm()
    common = recipe.name, mixes.table(), finished, allowance.calls
    if found is None:
        clean = finished and all(point.sound for point in mixes.points.values())
        silent = unjudged(mixes.points.values()) if clean else {}
        status = "survives" if clean and not silent else "undecided"
        return Falsification(status, *common, unjudged=silent)
    mix, point = found
    return Falsification(
        "falsified",
        *common,
        knobs=point.knobs,
        doses=mixes.shares(mix),
        criterion=point.worst,
        confirmation=point.table(),
        test=pasteable_test(point),
    )


@dataclass(frozen=True, eq=False, repr=False)
class Falsification(Result):
    """The smallest mix of doses that breaks a solver. It is `ok` only if the solver survives.

    status: "falsified", "survives" (no mix that was tried broke it) or "undecided".
    table: every mix that was tried, with its verdict.
    knobs, doses: the smallest mix, as values and as shares of their ranges; None if none is known.
    confirmation: its scores on fresh seeds.
    test: a test to paste, which fails until the solver is mended.
    unjudged: the parameters that leave it undecided, and what their intervals lack.
    """

    status: str
    name: str
    table: pd.DataFrame
    finished: bool
    calls: int
    knobs: dict[str, Any] | None = None
    doses: dict[str, float] | None = None
    criterion: Limit | None = None
    confirmation: pd.DataFrame = field(default_factory=pd.DataFrame)
    test: str = ""
    unjudged: dict[str, str] = field(default_factory=dict)

    json_keys = (
        *("name", "status", "sentence", "knobs", "doses", "confirmation", "test", "calls"),
        *("finished", "table", "ok"),
    )

    @property
    def ok(self) -> bool:
        return self.status == "survives"

    @property
    def found(self) -> bool:
        return self.status == "falsified"

    @property
    def sentence(self) -> str:
        tried = f"{len(self.table):,} mixes"
        if self.status == "survives":
            return f"None of {tried}, the worst corner among them, broke the solver."
        if self.unjudged:
            return about_unjudged(self.unjudged)
        if self.knobs is None or self.doses is None or self.criterion is None:
            return (
                f"Undecided: none of {tried} was confirmed to break the solver, but not all were "
                "shown to be safe. Raise max_calls or max_time."
            )
        on = {knob: self.knobs[knob] for knob, share in self.doses.items() if share}
        if not on:
            return f"Even with every knob off, {self.criterion.breach}: the cause lies elsewhere."
        rest = " and the other knobs off" if len(on) < len(self.knobs) else ""
        early = "" if self.finished else " The search was cut short, so a smaller mix may exist."
        what = self.criterion.breach
        return f"With {settings_text(on)}{rest}, {what}; fresh seeds confirm it.{early}"

    def describe(self) -> list[Any]:
        text = f"{self.name}: {self.sentence} It took {self.calls:,} solver calls."
        if not self.found:
            return [text]
        code = "\n".join(f"  {line}".rstrip() for line in self.test.splitlines())
        return [text, self.confirmation, f"A test to paste:\n{code}"]

    def to_frame(self) -> pd.DataFrame:
        return self.table
