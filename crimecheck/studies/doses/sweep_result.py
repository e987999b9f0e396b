"""What a sweep gives back."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from crimecheck.core.display import number, with_error
from crimecheck.core.result import Result
from crimecheck.detection.judge import Audit
from crimecheck.scoring.scores import MORE_SCORES, SCORES
from crimecheck.scoring.summary import brief
from crimecheck.studies.ranges import distinct_texts, settings_text

_TAKEN = {*SCORES, *MORE_SCORES, "parameter", "truth", "fits", "solver", "baseline", "score"}
_TAKEN |= {"difference", "mcse", "pairs", "replicate", "kind", "message"}
_MOST_SHOWN = 60


def column_of(knob: str) -> str:
    """A knob's column, which must not hide a score's."""
    return f"knob_{knob}" if knob.removesuffix("_mcse") in _TAKEN else knob


@dataclass(frozen=True, eq=False, repr=False)
class Sweep(Result):
    """table: a row for each point, solver and parameter, with a run's scores; `fits` is its `n`.
    differences: each later solver's scores less the first's, with paired Monte Carlo errors.
    failures: a row for each failed fit.
    errors: point -> why it has no scores.
    audited: the knobs at which `audit` is made: the last point, with its first solver.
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

    @cached_property
    def audit(self) -> Audit:
        return self.get_audit()

    @property
    def labels(self) -> list[str]:
        """The columns that tell the runs apart."""
        return [*map(column_of, self.grid), *["solver"] * ("solver" in self.table)]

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
        return pd.concat([labels, brief(shown).drop(columns="truth")], axis="columns")

    def brief_differences(self) -> pd.DataFrame:
        shown = self.differences[self.differences["score"] != "width"].head(3 * _MOST_SHOWN)
        texts = [
            with_error(row.difference, row.mcse, percent=row.score == "coverage")
            for row in shown[["difference", "mcse", "score"]].itertuples()
        ]
        keys = [*self.labels, "parameter"]
        if shown.empty:
            return shown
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
            blocks += [f"Each solver less {baseline}, on the same data:", self.brief_differences()]
        return blocks + self.notes

    def to_frame(self) -> pd.DataFrame:
        return self.table

    def to_dict(self) -> dict[str, Any]:
        parts = "name", "grid", "replicates", "seed", "level", "sentence", "table", "differences"
        document = {part: getattr(self, part) for part in (*parts, "failures", "errors")}
        return document | {"verdict": self.audit.verdict, "audited": self.audited}
