"""What a sweep gives back."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from crimecheck.core.readable import number, plus_minus
from crimecheck.core.result import Result
from crimecheck.detection.judge import Audit
from crimecheck.scoring.scores import MORE_SCORES, SCORES
from crimecheck.scoring.summary import brief
from crimecheck.studies.ranges import distinct_texts, settings_text

# The columns of the tables, which a knob's own column must not hide.
_TAKEN = {*SCORES, *MORE_SCORES, "parameter", "truth", "fits", "solver", "baseline", "score"}
_TAKEN |= {"difference", "mcse", "pairs", "better", "replicate", "kind", "message"}
_MOST_SHOWN = 60  # rows that are printed; the tables have them all


def column_of(knob: str, metrics: Iterable[str] = ()) -> str:
    """A knob's column, which must not hide a score's or a metric's."""
    return f"knob_{knob}" if knob.removesuffix("_mcse") in {*_TAKEN, *metrics} else knob


@dataclass(frozen=True, eq=False, repr=False)
class Sweep(Result):
    """Scores over a grid of knobs.

    Attributes
    ----------
    table : DataFrame
        A row for each point, solver and parameter, with a run's scores; `fits` is its `n`.
    differences : DataFrame
        Each later solver's scores less the first's, with paired Monte Carlo errors. For the rms
        error and the metrics, `better` names the solver that is shown to be better.
    failures : DataFrame
        A row for each failed fit.
    errors : dict
        Point -> why it has no scores.
    audited : dict
        The knobs at which `audit` is made: the last point, with its first solver.
    metrics : list of str
        The scenario's metrics, each of which has a column in `table`.

    Examples
    --------
    >>> import crimecheck as cc
    >>> cc.sweep("linear/curvature", {"n": [10, 20]}, replicates=20).labels
    ['n']
    """

    name: str
    grid: dict[str, list[Any]]
    table: pd.DataFrame
    differences: pd.DataFrame
    failures: pd.DataFrame
    errors: dict[str, str]
    get_audit: Callable[[], Audit]
    replicates: int
    seed: int
    level: float
    audited: dict[str, Any]
    metrics: list[str]

    @cached_property
    def audit(self) -> Audit:
        return self.get_audit()

    @property
    def labels(self) -> list[str]:
        """The columns that tell the runs apart."""
        knobs = [column_of(knob, self.metrics) for knob in self.grid]
        return [*knobs, "solver"] if "solver" in self.table else knobs

    @property
    def sentence(self) -> str:
        table = self.table
        if table["coverage"].notna().any():
            worst = table.loc[table["coverage"].idxmin()]
            own = table.loc[table["parameter"] == worst["parameter"], "coverage"]
            what = f"coverage of {worst['parameter']} runs from {own.max():.0%} to {own.min():.0%}"
        else:
            least = table.groupby("parameter")["rmse"].transform("min")
            worst = table.loc[(table["rmse"] / least).fillna(1.0).idxmax()]
            own = table.loc[table["parameter"] == worst["parameter"], "rmse"]
            what = (
                f"rmse of {worst['parameter']} runs from {number(own.min())} to {number(own.max())}"
            )
        return f"The {what}, and is worst at {settings_text(worst[self.labels].to_dict())}."

    def brief(self) -> pd.DataFrame:
        """The main scores as text, each ± its Monte Carlo error."""
        shown = self.table.head(_MOST_SHOWN)
        labels = shown[[*self.labels, "parameter"]].apply(distinct_texts)
        metrics = {
            name: list(map(plus_minus, shown[name], shown[f"{name}_mcse"])) for name in self.metrics
        }
        scores = brief(shown).drop(columns="truth")
        return pd.concat([labels, scores, pd.DataFrame(metrics, shown.index)], axis="columns")

    def brief_differences(self) -> pd.DataFrame:
        """The differences as text, with a column for each score."""
        if self.differences.empty:
            return self.differences
        shown = self.differences[self.differences["score"] != "width"]
        shown = shown.head(shown["score"].nunique() * _MOST_SHOWN)
        texts = [_difference_text(row) for row in shown.to_dict("records")]
        keys = [*self.labels, "parameter"]
        cells = shown[keys].apply(distinct_texts).assign(score=shown["score"], difference=texts)
        wide = cells.pivot_table("difference", keys, "score", aggfunc="first", sort=False)
        return wide.rename_axis(columns=None).reset_index()

    @property
    def notes(self) -> list[str]:
        at = f" at {settings_text(self.audited)}" if self.audited else ""
        notes = [f"The audit's verdict{at} is {self.audit.verdict}."]
        if len(self.table) > _MOST_SHOWN:
            notes.append(f"These are the first {_MOST_SHOWN} of {len(self.table):,} rows.")
        if len(self.failures):
            first = self.failures.iloc[0]
            notes.append(
                f"{len(self.failures):,} fits failed, and the scores leave them out. The first, at "
                f"{settings_text(first[self.labels].to_dict())}: {first['message']}"
            )
        return notes + [f"No scores at {point}: {why}" for point, why in self.errors.items()]

    def describe(self) -> list[Any]:
        size = f"{self.replicates:,} replicates a point, seed {self.seed}."
        blocks = [f"{self.name}: {size} {self.sentence}", self.brief()]
        if len(self.differences):
            baseline = self.differences["baseline"].iloc[0]
            heading = (
                f"Each solver less {baseline}, on the same data. In the rms error and the metrics, "
                "a failed fit counts as the worst seen, and an established difference is marked."
            )
            blocks += [heading, self.brief_differences()]
        return blocks + self.notes

    def to_frame(self) -> pd.DataFrame:
        return self.table

    def json_items(self) -> dict[str, Any]:
        parts = "name", "grid", "replicates", "seed", "level", "sentence", "table", "differences"
        document = {part: getattr(self, part) for part in (*parts, "failures", "errors")}
        return document | {"verdict": self.audit.verdict, "audited": self.audited}


def _difference_text(row: dict[Any, Any]) -> str:
    text = plus_minus(
        row["difference"], row["mcse"], percent=row["score"] == "coverage", signed=True
    )
    if not row["better"]:
        return text
    return f"{text} ({'better' if row['better'] == row['solver'] else 'worse'})"
