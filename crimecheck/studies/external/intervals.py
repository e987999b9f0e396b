"""Estimates and their intervals, from the columns of a table."""

import math

import numpy as np
import pandas as pd

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.estimate import critical_value
from crimecheck.core.tables.columns import find_column, locate, numbers
from crimecheck.core.types import Array


def interval_columns(
    table: pd.DataFrame,
    estimate: str,
    se: str | None,
    lower: str | None,
    upper: str | None,
    df: float | str | None,
    level: float,
) -> dict[str, Array]:
    """`estimate`, `se`, `lower` and `upper`, checked. What is missing is NaN.

    Without limits, the interval comes from `se`: normal, or Student's with `df`.
    """
    if (lower is None) != (upper is None):
        raise CrimecheckError("An interval needs both of its limits: give lower and upper.")
    names = {"estimate": estimate, "se": se, "lower": lower, "upper": upper}
    found = {role: np.full(len(table), np.nan) for role in names}
    for role, name in names.items():
        if name is not None:
            found[role] = numbers(table, name, allow_missing=True)
    _refuse(table, found["se"] < 0, f"the standard error {se!r} is negative")
    _refuse(table, found["lower"] > found["upper"], f"{lower!r} is above {upper!r}")
    if lower is None:
        freedom = None
        if df is not None:
            freedom = number_or_column(table, df, "df", needed=np.isfinite(found["se"]))
            _refuse(table, freedom <= 0, "the degrees of freedom must be above 0")
        half = found["se"] * critical_value(level, freedom)
        half[np.isinf(found["se"])] = np.inf  # an endless interval, which scores as a miss
        with np.errstate(invalid="ignore"):
            found["lower"], found["upper"] = found["estimate"] - half, found["estimate"] + half
    found["se"][np.isinf(found["se"])] = np.nan  # one would swamp the mean of the others
    return found


def number_or_column(table: pd.DataFrame, given: float | str, role: str, needed: Array) -> Array:
    """A value for each row, which must be there in the `needed` rows. Only `df` may be infinite."""
    try:
        value = float(given)
    except (TypeError, ValueError):
        values = numbers(table, str(given), allow_missing=True)
        faulty = np.isnan(values) if role == "df" else ~np.isfinite(values)
        _refuse(table, faulty & needed, f"the {role} in {given!r} is missing")
        return values
    if isinstance(given, str) and given.isdecimal() and _names_a_column(table, given):
        raise CrimecheckError(
            f"The {role} {given} could be a number or the column of that name. Write {given}.0 for "
            "the number, or give the column a name."
        )
    if math.isnan(value) or (math.isinf(value) and role != "df"):
        raise CrimecheckError(f"The {role} must be a finite number or a column; got {given!r}.")
    return np.full(len(table), value)


def _names_a_column(table: pd.DataFrame, name: str) -> bool:
    """The row numbers that pandas and R write are called "1", and are never what is meant."""
    return find_column(table, name) not in (None, table.attrs.get("row_numbers"))


def _refuse(table: pd.DataFrame, faulty: Array, problem: str) -> None:
    if faulty.any():
        raise CrimecheckError(f"{locate(table, int(np.argmax(faulty)))}: {problem}.")
