"""Standards and readings, from the columns of a user's table."""

from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.tables.read import column, find_column, locate, numbers
from crimecheck.core.types import Array


def read_standards(
    table: Any, x: str | None, y: str | None, errors: dict[str, tuple[str | None, str | None]]
) -> tuple[tuple[str, str], dict[str, Any]]:
    """The two columns' names, and arguments for `calibrate`.

    errors: argument -> (a column of standard deviations or one number, a column of weights).
    """
    if x is None and y is None and table.shape[1] == 2:
        x, y = ("x", "y") if find_column(table, "x") and find_column(table, "y") else table.columns
    if x is None or y is None:
        raise CrimecheckError(f"Name the columns with --x and --y. Known: {_names(table)}.")
    labels = str(column(table, x).name), str(column(table, y).name)
    if labels[0] == labels[1]:
        raise CrimecheckError(f"--x and --y both name the column {labels[0]!r}.")
    arguments: dict[str, Any] = {"x": numbers(table, x), "y": numbers(table, y)}
    for name, (sigma, weights) in errors.items():
        if sigma is not None and weights is not None:
            raise CrimecheckError(f"Give {name} as standard deviations or as weights, not both.")
        if weights is not None:
            arguments[name] = _positive(table, weights) ** -0.5
        elif sigma is not None:
            arguments[name] = _number_or_column(table, sigma, or_zero=name == "sigma_x")
    return labels, arguments


def read_readings(table: Any, name: str | None, response: str) -> Array:
    """The named column, or else the only one, or the one named like the response."""
    if name is None and table.shape[1] == 1:
        name = table.columns[0]
    # An unnamed column's number means nothing in another file.
    for guess in (*[response] * (not response.isdecimal()), "reading", "readings"):
        name = name or find_column(table, guess)
    if name is None:
        raise CrimecheckError(f"Name the readings with --readings-column. Known: {_names(table)}.")
    return numbers(table, name)


def _number_or_column(table: Any, given: str, *, or_zero: bool) -> Any:
    try:
        value = float(given)
    except ValueError:
        return _positive(table, given, or_zero=or_zero)
    return _positive(table, given, or_zero=or_zero) if given in table.columns else value


def _positive(table: Any, name: str, *, or_zero: bool = False) -> Array:
    values = numbers(table, name)
    for row in np.flatnonzero(values < 0 if or_zero else values <= 0)[:1].tolist():
        raise CrimecheckError(
            f"{locate(table, row)}: column {name!r} holds {values[row]:g}, and must be above 0."
        )
    return values


def _names(table: Any) -> str:
    return ", ".join(table.columns[:20])
