"""`cc.falsify`: the smallest mix of doses that breaks a solver."""

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from crimecheck.core.errors import require_count
from crimecheck.core.registry import ScenarioLike, as_recipe
from crimecheck.core.result import Result
from crimecheck.execution.workers import Workers
from crimecheck.studies.allowance import Allowance, BudgetSpent
from crimecheck.studies.doses.falsify_paste import pasteable_test
from crimecheck.studies.doses.falsify_search import Mixes
from crimecheck.studies.doses.margins import Criterion, Limit
from crimecheck.studies.doses.point import SearchSetup
from crimecheck.studies.ranges import ranges_of, settings_text

_FOR_CONFIRMING = 0.25  # of the allowance


def falsify(
    function: ScenarioLike,
    knobs: Iterable[str] | None = None,
    *,
    min_coverage: Limit = 0.85,
    max_rel_bias: Limit = None,
    max_bias: Limit = None,
    max_rmse: Limit = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    max_examples: int = 40,
    seed: int = 0,
    level: float = 0.95,
    max_calls: int | None = 40_000,
    max_time: float | None = None,
    n_jobs: int = 1,
) -> "Falsification":
    """Search the knobs' ranges together, shrink what breaks the solver, and confirm it afresh.

    The limits are those of `breakdown`. A mix's size is the sum of its doses, each as a share of
    its range.

    knobs: those to search. By default, each that has a range and has not been set.
    ranges: knob -> (off, worst), in place of the registered ranges.
    max_examples: the mixes that Hypothesis may try before it gives up.
    """
    recipe = as_recipe(function)
    spans = ranges_of(recipe, knobs, ranges)
    limits = {
        "min_coverage": min_coverage,
        "max_rel_bias": max_rel_bias,
        "max_bias": max_bias,
        "max_rmse": max_rmse,
    }
    max_examples = require_count("max_examples", max_examples)
    allowance = Allowance(max_calls, max_time)
    with Workers(n_jobs) as workers:
        mixes = Mixes(SearchSetup.of(recipe, spans, limits, seed, level, workers, allowance), spans)
        finished, found = False, None
        with contextlib.suppress(BudgetSpent), allowance.keeping(_FOR_CONFIRMING):
            mixes.search(max_examples)
            finished = True
        with contextlib.suppress(BudgetSpent):
            found = mixes.confirm()
    common = recipe.name, mixes.table(), finished, allowance.calls
    if found is None:
        clean = finished and all(trial.sound for trial in mixes.trials.values())
        return Falsification("survives" if clean else "undecided", *common)
    mix, trial = found
    return Falsification(
        "falsified",
        *common,
        knobs=trial.knobs,
        doses=mixes.shares(mix),
        criterion=trial.worst,
        confirmation=trial.table(),
        test=pasteable_test(trial),
    )


@dataclass(frozen=True, eq=False, repr=False)
class Falsification(Result):
    """status: "falsified", "survives" (no mix that was tried broke it) or "undecided".
    table: every mix that was tried, with its verdict.
    knobs, doses: the smallest mix, as values and as shares of their ranges; None if none is known.
    confirmation: its scores on fresh seeds.
    test: a test to paste, which fails until the solver is mended.
    """

    status: str
    name: str
    table: pd.DataFrame
    finished: bool
    calls: int
    knobs: dict[str, Any] | None = None
    doses: dict[str, float] | None = None
    criterion: Criterion | None = None
    confirmation: pd.DataFrame = field(default_factory=pd.DataFrame)
    test: str = ""

    @property
    def found(self) -> bool:
        return self.status == "falsified"

    @property
    def sentence(self) -> str:
        tried = f"{len(self.table):,} mixes"
        if self.status == "survives":
            return f"None of {tried}, the worst corner among them, broke the solver."
        if self.knobs is None or self.doses is None:
            return (
                f"Undecided: none of {tried} was confirmed to break the solver, but not all were "
                "shown to be safe. Raise max_calls or max_time."
            )
        on = {knob: self.knobs[knob] for knob, share in self.doses.items() if share}
        if not on:
            return f"Even with every knob off, {self.criterion}: the cause lies elsewhere."
        rest = " and the other knobs off" if len(on) < len(self.knobs) else ""
        early = "" if self.finished else " The search was cut short, so a smaller mix may exist."
        return f"With {settings_text(on)}{rest}, {self.criterion}; fresh seeds confirm it.{early}"

    def describe(self) -> list[Any]:
        text = f"{self.name}: {self.sentence} It took {self.calls:,} solver calls."
        if not self.found:
            return [text]
        code = "\n".join(f"  {line}".rstrip() for line in self.test.splitlines())
        return [text, self.confirmation, f"A test to paste:\n{code}"]

    def to_dict(self) -> dict[str, Any]:
        parts = "name", "status", "sentence", "knobs", "doses", "confirmation", "test", "calls"
        return {part: getattr(self, part) for part in (*parts, "finished", "table")}
