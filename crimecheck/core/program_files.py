"""What an external program is given, and how its answer is read."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from crimecheck.core.array_files import ARRAY_SUFFIXES, read_arrays
from crimecheck.core.errors import CrimecheckError, suggest
from crimecheck.core.estimate import Estimate
from crimecheck.core.frameworks import to_numpy
from crimecheck.core.types import Array

_SEPARATORS = re.compile(r"\s*(?:\+/-|±|[,;=:])\s*|\s+")
# Not the # of a spreadsheet's "#N/A" or of old C's "1.#INF", which must not pass for a number.
_COMMENT = re.compile(r"(^|\s)#(?!N/A|[A-Z/0]+[!?]).*")
_COMMA_IN_NUMBER = re.compile(r"\d,\d")
_OTHER_SEPARATOR = re.compile(r"\w[\s;=:]+[-+.\d]")
# Fortran writes 1.5D-03, and leaves the letter out of an exponent of three digits: 1.5-103.
_FORTRAN_EXPONENT = re.compile(r"(?<=[\d.])[dD](?=[-+]?\d+$)|(?<=\.\d)(\d*)(?=[-+]\d{3}$)")
_FORMS = "Print numbers alone, lines of `name value`, or JSON; or give the Program read="


def as_argument(placeholder: str, values: Mapping[str, Any], folder: Path) -> str:
    """The text for a placeholder. An array is written to a file in `folder`, and is its name."""
    value = _looked_up(placeholder, values)
    if isinstance(value, str | Path):
        return str(value)
    if hasattr(value, "columns") and hasattr(value, "to_csv"):
        value.to_csv(folder / f"{placeholder}.csv", index=False)
        return f"{placeholder}.csv"
    array = np.asarray(to_numpy(value))
    if array.dtype.kind not in "biuf":
        raise CrimecheckError(
            f"{{{placeholder}}} is no array of real numbers, so the Program needs write= for it. "
            f"A member of a dict is written {{{placeholder}.name}}."
        )
    if array.ndim == 0:
        return _text(array.item())
    rows = array.reshape(-1, array.shape[-1] if array.ndim > 1 else 1).tolist()
    text = "".join(" ".join(map(_text, row)) + "\n" for row in rows)
    (folder / f"{placeholder}.txt").write_text(text, encoding="ascii")
    return f"{placeholder}.txt"


def _looked_up(placeholder: str, values: Any) -> Any:
    if placeholder == "xy":
        return np.column_stack([to_numpy(_looked_up(name, values)) for name in "xy"])
    for name in placeholder.split("."):
        known = list(values.keys()) if hasattr(values, "keys") else []
        if name not in known:
            raise CrimecheckError(
                f"The command has {{{placeholder}}}, which is not given. {suggest(name, known)}"
            )
        values = values[name]
    return values


def _text(number: float) -> str:
    """Every digit, and a whole number as an integer, which both kinds of parser accept."""
    return repr(float(number)).removesuffix(".0")


def read_output(path: Path, *, is_estimate: bool) -> Any:
    """A program's data or estimate, from a file of arrays, JSON or text."""
    if path.suffix.lower() in ARRAY_SUFFIXES:
        arrays = read_arrays(path)
        return arrays[path.stem] if list(arrays) == [path.stem] else arrays
    text = path.read_text(encoding="utf-8-sig").strip()
    if text.startswith(("{", "[")):
        answer = json.loads(text)
        is_full = is_estimate and isinstance(answer, dict) and isinstance(answer.get("value"), dict)
        return Estimate(**answer) if is_full else answer
    lines = [_COMMENT.sub("", line).strip().rstrip(",;") for line in text.splitlines()]
    rows = [_words(line) for line in lines if line]
    if not rows:
        if is_estimate:
            raise CrimecheckError("it is empty")
        return np.zeros(0)  # a list of no events
    if all(isinstance(row[0], str) for row in rows):
        return _named_rows(rows, is_estimate=is_estimate)
    if all(isinstance(word, str) for word in rows[0]):  # a header
        table = _table(rows[1:], width=len(rows[0]))
        return {name: np.squeeze(table[:, column]) for column, name in enumerate(rows[0])}
    return np.atleast_1d(np.squeeze(_table(rows, width=len(rows[0]))))


def _words(line: str) -> list[Any]:
    if _COMMA_IN_NUMBER.search(line) and _OTHER_SEPARATOR.search(line):
        raise CrimecheckError(
            f"a comma in the line {line!r:.80} may be part of a number. Print decimal points, and "
            "one kind of separator"
        )
    return [_parsed(word) for word in _SEPARATORS.split(line)]


def _parsed(word: str) -> Any:
    """A number if it is one, and otherwise a name."""
    word = word.strip("\"'")
    try:
        return float("nan" if word == "NA" else word)  # R's gap
    except ValueError:
        return _parsed(plain) if (plain := _FORTRAN_EXPONENT.sub(r"\1e", word)) != word else word


def _table(rows: list[list[Any]], width: int) -> Array:
    for row in rows:
        if len(row) != width or any(isinstance(word, str) for word in row):
            raise CrimecheckError(f"the line {row!r:.80} is not {width} numbers. {_FORMS}")
    return np.array(rows, dtype=float).reshape(-1, width)


def _named_rows(rows: list[list[Any]], *, is_estimate: bool) -> Any:
    """Lines of a name and its numbers: an output's data, or a value and its standard error."""
    named = {row[0]: _table([row[1:]], max(len(row) - 1, 1))[0] for row in rows}
    if len(named) < len(rows):
        raise CrimecheckError(f"a name begins several lines. {_FORMS}")
    if not is_estimate:
        return named
    if any(numbers.size > 2 for numbers in named.values()):
        raise CrimecheckError(f"a name has more than a value and its standard error. {_FORMS}")
    return Estimate(
        value={name: numbers[0] for name, numbers in named.items()},
        se={name: numbers[1] for name, numbers in named.items() if numbers.size == 2},
    )
