"""`cc.score`: a table of estimates from any language."""

import math
import unicodedata
from collections.abc import Sequence
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from crimecheck.core.errors import CrimecheckError, require_between
from crimecheck.core.estimate import critical_value
from crimecheck.core.tables.read import column, find_column, locate, numbers, read_table
from crimecheck.core.types import Array
from crimecheck.scoring.scores import covers, score_parameter

MOST_GROUPS = 100_000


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
    """The columns of a run's summary, with a row for each group of `by`.

    estimate, se, lower, upper: names of columns. Without limits, the intervals are normal, or
        Student's with `df`.
    truth, df: a number or the name of a column.

    A missing estimate is a failed fit. A missing standard error leaves its estimate in the scores
    that do not need it. A score that has the name of a `by` column gets the ending `_scored`.
    `emp_se_mcse_normal` is the error that Stata and rsimsum give, which assumes normal errors.
    """
    level = require_between("level", level, 0, 1)
    if not isinstance(table, pd.DataFrame | str | PathLike):
        raise CrimecheckError(f"score takes a DataFrame or a file; got {type(table).__name__}.")
    table = table if isinstance(table, pd.DataFrame) else read_table(table)
    if table.empty:
        raise CrimecheckError(f"{table.attrs.get('source', 'The table')} has no rows to score.")
    keys = {
        str(cells.name): cells
        for cells in (column(table, n) for n in ([by] if isinstance(by, str) else by))
    }
    columns = interval_columns(table, estimate, se, lower, upper, df, level)
    columns["truth"] = _number_or_column(table, truth, "truth", np.isfinite(columns["estimate"]))
    columns["covered"] = covers(columns["lower"], columns["upper"], columns["truth"])
    columns["width"] = columns["upper"] - columns["lower"]
    index, groups = _groups(keys, len(table))
    summary = pd.DataFrame(
        [score_parameter({n: c[rows] for n, c in columns.items()}, rows.size) for rows in groups],
        index=index,
    )
    summary["emp_se_mcse_normal"] = summary["emp_se"] / np.sqrt(2 * (summary["n"] - 1).clip(1))
    return summary.rename(columns={name: f"{name}_scored" for name in keys})


def interval_columns(
    table: pd.DataFrame,
    estimate: str,
    se: str | None,
    lower: str | None,
    upper: str | None,
    df: float | str | None,
    level: float,
) -> dict[str, Array]:
    """`estimate`, `se`, `lower` and `upper`, checked. What is missing is NaN."""
    if (lower is None) != (upper is None):
        raise CrimecheckError("An interval needs both of its limits: give lower and upper.")
    given = {"estimate": estimate, "se": se, "lower": lower, "upper": upper}
    found = {
        role: np.full(len(table), np.nan)
        if name is None
        else numbers(table, name, allow_missing=True)
        for role, name in given.items()
    }
    _refuse(table, found["se"] < 0, f"the standard error {se!r} is negative")
    _refuse(table, found["lower"] > found["upper"], f"{lower!r} is above {upper!r}")
    found["se"][np.isinf(found["se"])] = np.nan  # such an interval would always cover
    if lower is None:
        freedom = (
            None if df is None else _number_or_column(table, df, "df", np.isfinite(found["se"]))
        )
        if freedom is not None:
            _refuse(table, freedom <= 0, "the degrees of freedom must be above 0")
        half = found["se"] * critical_value(level, freedom)
        with np.errstate(invalid="ignore"):
            found["lower"], found["upper"] = found["estimate"] - half, found["estimate"] + half
    return found


def _number_or_column(table: pd.DataFrame, given: Any, role: str, needed: Array) -> Array:
    try:
        value = float(given)
    except (TypeError, ValueError):
        values = numbers(table, given, allow_missing=True)
        faulty = np.isnan(values) if role == "df" else ~np.isfinite(values)
        _refuse(table, faulty & needed, f"the {role} in {given!r} is missing")
        return values
    if isinstance(given, str) and given.isdecimal() and find_column(table, given):
        raise CrimecheckError(
            f"The {role} {given} could be a number or the column of that name. Write {given}.0 for "
            "the number, or give the column a name."
        )
    if math.isnan(value) or (math.isinf(value) and role != "df"):
        raise CrimecheckError(f"The {role} must be a finite number or a column; got {given!r}.")
    return np.full(len(table), value)


def _refuse(table: pd.DataFrame, faulty: Array, problem: str) -> None:
    if faulty.any():
        raise CrimecheckError(f"{locate(table, int(np.argmax(faulty)))}: {problem}.")


def _composed(cells: pd.Series) -> pd.Series:
    """An é is one label, whether it was saved as one character or as two."""
    texts = [] if cells.dtype.kind in "fiub" else [c for c in cells.unique() if isinstance(c, str)]
    changes = {text: nfc for text in texts if (nfc := unicodedata.normalize("NFC", text)) != text}
    return cells.astype(object).replace(changes) if changes else cells


def look_alikes(groups: pd.Index) -> list[str]:
    """Labels that may be one group's, mistyped. They stay apart: n and N can both be meant."""
    found = []
    for level in range(groups.nlevels):
        spellings: dict[str, list[str]] = {}
        for label in (each for each in groups.unique(level) if isinstance(each, str)):
            plain = unicodedata.normalize("NFKC", label).casefold().strip(" .")
            spellings.setdefault(plain, []).append(label)
        found += [" and ".join(map(repr, alike)) for alike in spellings.values() if len(alike) > 1]
    return found


def _groups(keys: dict[str, pd.Series], count: int) -> tuple[pd.Index, list[Array]]:
    """Rows with no label form a group of their own, so that none is dropped."""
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
