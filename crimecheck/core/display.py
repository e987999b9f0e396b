"""Sentences, tables and numbers, as terminals, notebooks and JSON show them."""

import html
import math
import re
import textwrap
from typing import Any

from crimecheck.core.readable import number, plus_minus, share

_TIED_SIGN = "\N{NO-BREAK SPACE}±\N{NO-BREAK SPACE}"
_STARTS_AS_NUMBER = re.compile(r"[-+−<>]? ?\d")

# Plain words for the columns whose names are a statistician's shorthand.
_HEADINGS = {
    "emp_se": "spread",
    "model_se": "reported error",
    "rmse": "rms error",
    "rel_bias": "relative bias",
    "se_ratio": "reported over real error",
    "no_interval": "no interval",
    "mcse": "Monte Carlo error",
    "se": "standard error",
    "pseudo_true": "without noise",
    "rmse_here": "rms error here",
    "coverage_inflated": "coverage, noise inflated",
    "in_central_90": "in the central 90%",
    "drift_in_se": "drift, in standard errors",
    "in_noise": "over the noise",
    **{
        name: name.replace("_", " ")
        for name in (
            *("false_alarms", "factor_needed", "limit_error", "mean_position"),
            *("rms_error", "rms_if_refitted", "band_coverage"),
        )
    },
}
# Shown in percent.
_SHARES = (
    *("coverage", "coverage_inflated", "band_coverage", "in_central_90"),
    *("detected", "unnoticed", "failed", "no_interval", "rejection"),
)


def heading_of(column: str) -> str:
    """What people call a column of scores."""
    return _HEADINGS.get(column, column)


def as_text(block: Any, width: int = 100) -> str:
    """A sentence, wrapped, or a DataFrame, in columns."""
    if not isinstance(block, str):
        return _in_columns(*as_cells(block))
    return "\n".join(_wrapped(line, width) for line in block.splitlines())


def _wrapped(line: str, width: int) -> str:
    if line.startswith("  "):  # code or a command, which wrapping would break
        return line
    wrapped = textwrap.fill(unbroken(line), width, break_long_words=False, break_on_hyphens=False)
    return wrapped.replace(_TIED_SIGN, " ± ")


def unbroken(text: str) -> str:
    """With each value tied to its error, so that no line ends between them."""
    return text.replace(" ± ", _TIED_SIGN)


def _in_columns(headings: list[str], rows: list[list[str]]) -> str:
    """Numbers stand to the right of their column, and words to the left."""
    columns = []
    for column in zip(headings, *rows, strict=True):
        is_numeric = any(_STARTS_AS_NUMBER.match(cell) for cell in column[1:])
        align, width = ">" if is_numeric else "<", max(map(len, column))
        columns.append([f"{cell:{align}{width}}" for cell in column])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def as_html(block: Any) -> str:
    """A sentence or a DataFrame, for a notebook."""
    if isinstance(block, str):
        return f'<p style="white-space: pre-wrap">{html.escape(block)}</p>'

    def row(cells: list[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    headings, rows = as_cells(block)
    body = "".join(row(cells, "td") for cells in rows)
    return f"<table><thead>{row(headings, 'th')}</thead><tbody>{body}</tbody></table>"


def as_cells(table: Any) -> tuple[list[str], list[list[str]]]:
    """A DataFrame's headings and rows as text. An index that has a name is the first column.

    A score and its `_mcse` become one column of "value ± error".
    """
    table = table.reset_index(allow_duplicates=True) if _has_labels(table) else table
    names = [
        " ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name)
        for name in table.columns
    ]
    values = table.to_numpy(object).T
    numbers = {
        name: column
        for name, column, dtype in zip(names, values, table.dtypes, strict=True)
        if dtype == "float64"
    }
    error_of = {name: "mcse" if name == "value" else f"{name}_mcse" for name in numbers}
    error_of = {name: error for name, error in error_of.items() if error in numbers}
    headings, columns = [], []
    for name, column in zip(names, values, strict=True):
        if name in error_of:
            pairs = zip(column, numbers[error_of[name]], strict=True)
            columns.append([plus_minus(*pair, percent=name in _SHARES) for pair in pairs])
        elif name in error_of.values():
            continue
        else:
            is_share = name in _SHARES and name in numbers and not any(v > 1 for v in column)
            columns.append([_cell(value, is_share) for value in column])
        headings.append(heading_of(name))
    return headings, [list(row) for row in zip(*columns, strict=True)]


def _cell(value: Any, is_share: bool) -> str:
    if isinstance(value, float):
        return share(value) if is_share and not math.isnan(value) else number(value)
    text = str(value)
    return "–" if value is None or text in ("<NA>", "NaT") else text.replace("\n", " ")


def _has_labels(table: Any) -> bool:
    return any(name is not None for name in table.index.names)


def jsonable(value: Any) -> Any:
    """`value` in JSON's types: results by their `to_dict`, tables as records, NaN as null."""
    if hasattr(value, "to_records"):
        table = value.reset_index() if _has_labels(value) else value
        return jsonable(table.to_dict("records"))
    if hasattr(value, "to_dict"):
        return jsonable(value.to_dict())
    if isinstance(value, dict):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if hasattr(value, "tolist"):
        return jsonable(value.tolist())
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else str(value)
