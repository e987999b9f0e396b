"""Standards and readings, from the columns of a user's table."""

from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.tables.columns import (
    data_columns,
    find_column,
    list_columns,
    locate,
    numbers,
    x_and_y,
)
from crimecheck.core.types import Array


def read_standards(
    table: Any, x: str | None, y: str | None, errors: dict[str, tuple[str | None, str | None]]
) -> tuple[tuple[str, str], dict[str, Any]]:
    """The two columns' names, and arguments for `calibrate`.

    errors: argument -> (a column of standard deviations or one number, a column of weights).
    """
    # Of more than two columns, the first two are too likely to be the wrong ones.
    can_default = x is None and y is None and len(data_columns(table)) == 2
    if (x is None or y is None) and not can_default:
        raise CrimecheckError(f"Name the columns with --x and --y. {list_columns(table)}")
    x, y = x_and_y(table, x, y)
    arguments: dict[str, Any] = {"x": numbers(table, x), "y": numbers(table, y)}
    for name, (sigma, weights) in errors.items():
        if sigma is not None and weights is not None:
            raise CrimecheckError(f"Give {name} as standard deviations or as weights, not both.")
        if name == "sigma" and weights == "auto" and not find_column(table, weights):
            arguments["weights"] = weights  # they are learnt from the standards
        elif weights is not None:
            arguments[name] = _positive(table, weights) ** -0.5
        elif sigma is not None:
            arguments[name] = _number_or_column(table, sigma, or_zero=name == "sigma_x")
    return (x, y), arguments


def read_readings(table: Any, name: str | None, response: str) -> Array:
    """The named column, or else the only one, or the one named like the response."""
    if name is None and len(only := data_columns(table)) == 1:
        name = only[0]
    guesses = ["reading", "readings"]
    if not response.isdecimal():  # an unnamed column's number means nothing in another file
        guesses.insert(0, response)
    for guess in guesses:
        name = name or find_column(table, guess)
    if name is None:
        raise CrimecheckError(f"Name the readings with --readings-column. {list_columns(table)}")
    return numbers(table, name)


def _number_or_column(table: Any, given: str, *, or_zero: bool) -> Any:
    """One standard deviation for every row, or a column of them. A column's name wins."""
    try:
        value = float(given)
    except ValueError:
        return _positive(table, given, or_zero=or_zero)
    return _positive(table, given, or_zero=or_zero) if given in table.columns else value


def _positive(table: Any, name: str, *, or_zero: bool = False) -> Array:
    values = numbers(table, name)
    is_faulty = values < 0 if or_zero else values <= 0
    if is_faulty.any():
        row = int(np.argmax(is_faulty))
        raise CrimecheckError(
            f"{locate(table, row)}: column {name!r} holds {values[row]:g}, and must be above 0."
        )
    return values
