"""Sentences, tables and numbers, as terminals, notebooks and JSON show them."""

import html
import math
import textwrap
from typing import Any


def as_text(block: Any, width: int = 100) -> str:
    if not isinstance(block, str):
        return str(block.to_string(index=_has_labels(block), float_format=number, na_rep="–"))
    # Indented lines are code or commands, which wrapping would break.
    return "\n".join(
        line
        if line.startswith("  ")
        else textwrap.fill(line, width, break_long_words=False, break_on_hyphens=False)
        for line in block.splitlines()
    )


def as_html(block: Any) -> str:
    if isinstance(block, str):
        return f'<p style="white-space: pre-wrap">{html.escape(block)}</p>'
    table = block.reset_index() if _has_labels(block) else block
    return str(table.to_html(index=False, float_format=number, na_rep="–", border=0, escape=True))


def _has_labels(table: Any) -> bool:
    return any(name is not None for name in table.index.names)


def number(value: float) -> str:
    return "–" if math.isnan(value) else f"{value:.4g}"


def with_error(value: float, error: float, *, percent: bool = False) -> str:
    """`value ± error`, both to the error's second digit."""
    if math.isnan(value):
        return "–"
    unit = "%" if percent else ""
    if percent:
        value, error = 100 * value, 100 * error
    if not (0 < error < math.inf and math.isfinite(value)):
        return number(value) + unit
    power = math.floor(math.log10(max(abs(value), error)))
    shift = 0 if -3 < power < 5 else power
    decimals = min(max(shift + 1 - math.floor(math.log10(error)), 0), 6)
    both = f"{value / 10.0**shift:.{decimals}f} ± {error / 10.0**shift:.{decimals}f}"
    return f"({both})e{shift}{unit}" if shift else both + unit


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
