"""Several runs at a glance: two marks and the worst parameter's scores, in a row for each."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from crimecheck.core.readable import duration, percentage, share
from crimecheck.runner.marks import honesty_mark, solver_mark
from crimecheck.runner.result import Run
from crimecheck.scoring.summary import sizes_of_truths

_MOST_NAMED = 3  # scenarios that are listed before a note that they share


def relative_error(summary: pd.DataFrame) -> pd.Series:
    """Each rms error as a share of its truth; NaN where the truth has no size."""
    return summary["rmse"] / sizes_of_truths(summary)


def worst_parameter(summary: pd.DataFrame) -> str:
    """The one that covers least; among equals, or with no intervals, the largest relative error."""
    order = np.lexsort((-relative_error(summary), summary["coverage"]))  # NaN sorts last
    return str(summary.index[order[0]])


def headline_scores(run: Run) -> dict[str, str]:
    """A run's row of the table. The scores are those of its worst parameter."""
    name = worst_parameter(run.summary)
    scores = run.summary.loc[name]
    relative = relative_error(run.summary)[name]
    row = {
        "worst": name,
        "error": percentage(relative) if np.isfinite(relative) else f"{scores['rmse']:.3g}",
        "coverage": _share(scores["coverage"]),
        "twin's": _share(run.twin.summary["coverage"].get(name, np.nan) if run.twin else np.nan),
        "failed": share(run.summary["failed"].min()) if run.outcomes.failures else "",
        "a fit": duration(run.seconds) if run.seconds > 0 else "",
    }
    return {heading: text for heading, text in row.items() if text}


def _share(value: float) -> str:
    return "" if np.isnan(value) else share(value)


def overview_table(runs: Sequence[Run]) -> pd.DataFrame:
    """A row of text for each run, with no column that is empty."""
    rows = [
        {
            "scenario": run.scenario.name,
            "honest test?": honesty_mark(run.audit).answer,
            "solver did": solver_mark(run.solver_status).answer,
            **headline_scores(run),
        }
        for run in runs
    ]
    return pd.DataFrame(rows).fillna("–")


def describe_runs(runs: Sequence[Run], errors: Mapping[str, str]) -> list[Any]:
    """What a command prints: all about a lone run, and for several one table, which comes last.

    `errors` holds, by name, the message of each scenario that could not be run.
    """
    broken = [f"{name}: Error: {message}" for name, message in errors.items()]
    if len(runs) <= 1:
        return [block for run in runs for block in run.describe()] + broken
    key = "Error (rms) and coverage are the worst parameter's. Run one alone for its evidence."
    return [*_remarks(runs), *broken, key, overview_table(runs)]


def _remarks(runs: Sequence[Run]) -> list[str]:
    """What the table has no room for and a reader must not miss, each said once."""
    scenarios: dict[str, list[str]] = {}
    for run in runs:
        waiver = [f"Waived: {run.audit.waiver}"] if run.audit.waiver else []
        for remark in [*waiver, *run.failures_by_kind(), *run.notes]:
            scenarios.setdefault(remark, []).append(run.scenario.name)
    remarks = [
        f"{', '.join(names) if len(names) <= _MOST_NAMED else f'{len(names)} scenarios'}: {remark}"
        for remark, names in scenarios.items()
    ]
    if stored := [str(run.stored_as) for run in runs if run.stored_as is not None]:
        reused = sum(run.reused for run in runs)
        had = f"; {reused:,} of their replicates were there already" if reused else ""
        remarks.append(f"Stored as runs {', '.join(stored)}{had}.")
    return remarks
