"""`cc.score`: a table of estimates from any language."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from crimecheck.core.errors import CrimecheckError, require_between
from crimecheck.core.result import Result
from crimecheck.core.tables.columns import column, source_of
from crimecheck.core.tables.read import read_table
from crimecheck.core.types import Array
from crimecheck.runner.sentence import plain_reading
from crimecheck.scoring.scores import covers, score_parameter
from crimecheck.scoring.summary import brief
from crimecheck.studies.external.intervals import interval_columns, number_or_column

# Each group takes about half a millisecond. So many come from grouping by the wrong column.
MOST_GROUPS = 100_000


@dataclass(frozen=True, eq=False, repr=False)
class TableScores(Result):
    """The scores of a table of estimates. `cc.score` returns its `summary`, with a row a group.

    `empty_rows` of the `attempted` fits were rows with nothing in them. `padding` counts the empty
    rows at the end that were not taken for fits.
    """

    summary: pd.DataFrame
    estimate: str
    level: float
    attempted: int
    empty_rows: int
    padding: int

    @property
    def _plain(self) -> pd.DataFrame:
        """The summary with each score under its own name, whatever the groups are called."""
        return self.summary.rename(columns=lambda name: name.removesuffix("_scored"))

    @property
    def fits(self) -> int:
        """How many rows have an estimate."""
        return int(self._plain["n"].sum())

    @property
    def sentence(self) -> str:
        """What the scores show, with the worst news first."""
        scored = self._plain[self._plain["n"] > 0]
        if scored.empty:
            return "No row has an estimate."
        labels = [key if isinstance(key, tuple) else (key,) for key in scored.index]
        names = [f"{self.estimate} ({', '.join(map(str, label))})" for label in labels]
        if scored.index.names == [None]:
            names = [self.estimate]
        # Failures are counted over the whole table, and not in its luckiest group.
        scored = scored.set_axis(names).assign(failed=1 - self.fits / self.attempted)
        return plain_reading(scored[~scored.index.duplicated()], pd.DataFrame(), self.level)

    def describe(self) -> list[Any]:
        counts = self._plain["n"].to_numpy()
        shown = brief(self._plain).assign(fits=counts)
        shown.loc[counts == 0, "truth"] = "–"
        blocks = [self.sentence, shown]
        if failed := self.attempted - self.fits:
            blocks.append(
                f"{failed:,} of {self.attempted:,} rows have no estimate, and count as failed fits."
            )
        return blocks

    def warnings(self) -> list[str]:
        """What may have been read otherwise than it was meant."""
        found = [
            f"{labels} look alike, and are scored as separate groups."
            for labels in look_alikes(self.summary.index)
        ]
        if self.empty_rows:
            found.append(
                f"{self.empty_rows:,} of the rows are empty, and count as failed fits. If they are "
                "only padding, delete them."
            )
        if self.padding:
            found.append(
                f"The last {self.padding:,} rows are empty, and are left out as padding. If they "
                "are failed fits, write NA in them."
            )
        return found

    def to_frame(self) -> pd.DataFrame:
        return self.summary

    def to_dict(self) -> dict[str, Any]:
        return {"sentence": self.sentence, "level": self.level, "summary": self.summary}


class ScoreFrame(pd.DataFrame):  # type: ignore[misc]
    """What `cc.score` returns: a DataFrame that has a result's `sentence` and `to_frame()` too.

    Whatever is computed from it is a plain DataFrame.
    """

    _metadata = ["sentence"]  # noqa: RUF012 - pandas' way to declare an attribute

    def to_frame(self) -> pd.DataFrame:
        """The same table, as a plain DataFrame."""
        return pd.DataFrame(self)


def score(
    table: pd.DataFrame | str | PathLike[str],
    *,
    estimate: str,
    truth: float | str,
    se: str | None = None,
    lower: str | None = None,
    upper: str | None = None,
    df: float | str | None = None,
    by: str | Sequence[str] = (),
    level: float = 0.95,
) -> pd.DataFrame:
    """Score a table of estimates from any language, as a run scores its own.

    A row with no estimate is a failed fit. A row whose interval is missing or infinite counts
    against coverage, and its estimate stays in the other scores.

    Parameters
    ----------
    table
        A row for each fit: a DataFrame, or any file that `read_table` takes.
    estimate
        The column of estimates, by name or by number from 1.
    truth
        The true value: a number, or the name of a column.
    se
        The column of standard errors.
    lower, upper
        The columns of the intervals' limits. Without them, intervals come from `se`.
    df
        Degrees of freedom, as a number or a column, for Student's intervals in place of normal.
    by
        Columns whose labels split the rows into groups, each scored alone.
    level
        The confidence level that the intervals claim.

    Returns
    -------
    pandas.DataFrame
        The columns of a run's summary, with a row for each group, and a `sentence` that reads them.
        A score that has the name of a `by` column gets the ending `_scored`. `emp_se_mcse_normal`
        is the error that Stata and rsimsum give, which assumes normal errors.

    Notes
    -----
    A row of bare separators is a failed fit, unless the other rows have labels or a count, or it is
    padding at the end of the file. A warning says which it was taken for.

    Examples
    --------
    >>> import pandas as pd
    >>> import crimecheck as cc
    >>> fits = pd.DataFrame({"k": [1.0, 1.5, 0.5, 3.0], "k_se": 0.5})
    >>> cc.score(fits, estimate="k", se="k_se", truth=1)[["bias", "coverage"]]
       bias  coverage
    0   0.5      0.75
    """
    uncertainty = {"se": se, "lower": lower, "upper": upper, "df": df}
    groups = [by] if isinstance(by, str) else list(by)
    scores = score_table(table, estimate, truth, uncertainty, groups, level)
    frame = ScoreFrame(scores.summary)
    frame.sentence = " ".join([scores.sentence, *scores.warnings()])
    return frame


def score_table(
    table: pd.DataFrame | str | PathLike[str],
    estimate: str,
    truth: float | str,
    uncertainty: dict[str, Any],
    by: list[str],
    level: float,
) -> TableScores:
    """As `score`, whose `se`, `lower`, `upper` and `df` are the keys of `uncertainty`."""
    level = require_between("level", level, 0, 1)
    if isinstance(table, str | PathLike):
        table = read_table(table, labels=by)
    if not isinstance(table, pd.DataFrame):
        raise CrimecheckError(f"score takes a DataFrame or a file; got {type(table).__name__}.")
    if table.empty:
        raise CrimecheckError(f"{source_of(table)} has no rows to score.")
    keys = {str(cells.name): cells for cells in (column(table, name) for name in by)}
    columns = interval_columns(table, estimate, **uncertainty, level=level)
    columns["truth"] = number_or_column(table, truth, "truth", np.isfinite(columns["estimate"]))
    columns["covered"] = covers(columns["lower"], columns["upper"], columns["truth"])
    with np.errstate(invalid="ignore"):
        columns["width"] = columns["upper"] - columns["lower"]
    empty_rows, padding = (0, 0) if keys else _empty_rows(table)
    index, groups = _groups(keys, len(table))
    rows = [
        score_parameter({name: c[group] for name, c in columns.items()}, group.size + empty_rows)
        for group in groups
    ]
    summary = pd.DataFrame(rows, index=index)
    summary["emp_se_mcse_normal"] = summary["emp_se"] / np.sqrt(2 * (summary["n"] - 1).clip(1))
    summary = summary.rename(columns={name: f"{name}_scored" for name in keys})
    name = str(column(table, estimate).name)
    return TableScores(summary, name, level, len(table) + empty_rows, empty_rows, padding)


def _empty_rows(table: pd.DataFrame) -> tuple[int, int]:
    """Of the empty rows that the reader skipped: the failed fits, and those that only may be."""
    inside, after, length = table.attrs.get("empty_rows", (0, 0, 0))
    if not inside + after or length != len(table):  # or it has been filtered since it was read
        return 0, 0
    for _, cells in table.items():
        is_count = cells.dtype.kind == "i" and len(cells) > 2 and (cells.diff()[1:] == 1).all()
        if is_count or (cells.dtype.kind not in "fiu" and cells.notna().all()):
            return 0, 0  # a failed fit would have kept its number or its label
    # A spreadsheet pads the end with several such rows, and has none among the others.
    return (0, after) if after > 1 and not inside else (inside + after, 0)


def look_alikes(groups: pd.Index) -> list[str]:
    """Labels that may be one group's, mistyped. They stay apart: n and N can both be meant."""
    found = []
    for level in range(groups.nlevels):
        spellings: dict[object, list[str]] = defaultdict(list)
        for label in groups.unique(level):
            if isinstance(label, str):
                spellings[_plainly(label)].append(label)
        found += [" and ".join(map(repr, alike)) for alike in spellings.values() if len(alike) > 1]
    return found


def _plainly(label: str) -> float | str:
    try:
        return float(label)
    except ValueError:
        return unicodedata.normalize("NFKC", label).casefold().strip(" .")


def _groups(keys: dict[str, pd.Series], count: int) -> tuple[pd.Index, list[Array]]:
    """Each group's labels and rows. Rows with no label form a group, so that none is dropped."""
    if not keys:
        return pd.RangeIndex(1), [np.arange(count)]
    labels = pd.DataFrame({name: _composed(cells).array for name, cells in keys.items()})
    grouped = labels.groupby(list(keys), dropna=False, observed=True)
    sizes = grouped.size()
    if len(sizes) > MOST_GROUPS:
        raise CrimecheckError(
            f"{', '.join(keys)} make {len(sizes):,} groups, and the limit is {MOST_GROUPS:,}. "
            "Group by the study's settings, not by the replicate's number."
        )
    order = np.argsort(grouped.ngroup().to_numpy(), kind="stable")
    return sizes.index, np.split(order, sizes.to_numpy().cumsum()[:-1])


def _composed(cells: pd.Series) -> pd.Series:
    """An é is one label, whether it was saved as one character or as two."""
    if cells.dtype.kind in "fiub":
        return cells
    texts = [label for label in cells.unique() if isinstance(label, str)]
    changes = {text: nfc for text in texts if (nfc := unicodedata.normalize("NFC", text)) != text}
    return cells.astype(object).replace(changes) if changes else cells
