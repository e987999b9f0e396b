"""What the commands of the discrepancy analysis share: budgets, limits and lists of values."""

from collections.abc import Mapping
from typing import Annotated, Any

import typer

from crimecheck.cli.options import parse_knobs, parse_value
from crimecheck.core.errors import require_count

VALUES = "Values are a,b,c or start:stop:count."
_MOST_VALUES = 100_000  # a larger count is a slip, and would fill the memory

MaxCalls = Annotated[int | None, typer.Option("--max-calls", help="Solver calls allowed.")]
MaxTime = Annotated[float | None, typer.Option("--max-time", help="Seconds allowed.")]
Ranges = Annotated[
    list[str] | None,
    typer.Option("--range", metavar="KNOB=OFF,WORST", help="A knob's range. Repeatable."),
]
Parameters = Annotated[
    list[str] | None, typer.Option("--parameter", help="Judge only this parameter. Repeatable.")
]
MinCoverage = Annotated[
    float | None,
    typer.Option("--min-coverage", help="The least coverage allowed (0.85); 0 leaves it out."),
]
MaxFailures = Annotated[
    float | None, typer.Option("--max-failures", help="The share of fits that may fail.")
]
MoreLimits = Annotated[
    list[str] | None,
    typer.Option("--limit", metavar="min_NAME=VALUE", help="A limit on a metric. Repeatable."),
]
MaxRelBias = Annotated[
    float | None, typer.Option("--max-rel-bias", help="The most bias, as a share of the truth.")
]
MaxBias = Annotated[float | None, typer.Option("--max-bias", help="The most bias allowed.")]
MaxRmse = Annotated[float | None, typer.Option("--max-rmse", help="The most RMSE allowed.")]


def parse_values(text: str) -> list[Any]:
    """The values that a word lists, as a,b,c or as start:stop:count.

    >>> parse_values("0:10:3"), parse_values("0.5,fast")
    ([0, 5, 10], [0.5, 'fast'])
    """
    parts = [parse_value(part) for part in text.split(":")]
    if len(parts) == 3 and all(isinstance(part, int | float) for part in parts):
        import numpy as np

        start, stop, count = parts
        count = require_count(f"The count in {text!r}", count, 2, _MOST_VALUES)
        # Fifteen digits turn 0.30000000000000004 back into the 0.3 that was meant.
        values = [float(f"{value:.15g}") for value in np.linspace(start, stop, count)]
        # A knob such as a number of cells takes only an int.
        typed_as_whole = all(isinstance(part, int) for part in parts)
        if typed_as_whole and all(value.is_integer() for value in values):
            return [int(value) for value in values]
        return values
    # Tried as one literal first, so that the commas inside (1, 2),(3, 4) split nothing.
    if isinstance(whole_list := parse_value(text), list | tuple):
        return list(whole_list)
    return [parse_value(word.strip()) for word in text.split(",") if word.strip()]


def parse_lists(settings: list[str] | None) -> dict[str, Any]:
    """Words of the form knob=a,b,c, as a dict of lists."""
    return parse_knobs(settings, parse_values)


def limits(options: Mapping[str, Any]) -> dict[str, Any]:
    """The limits among a command's options, as the keywords of a search."""
    given = {key: options[key] for key in ("max_rel_bias", "max_bias", "max_rmse")}
    coverage = options["min_coverage"]
    if coverage is None:
        given["min_coverage"] = "auto"
    else:
        given["min_coverage"] = coverage or None  # 0 is how a command line says "no limit"
    # A limit that is given by parameter leaves the other parameters unjudged.
    if judged := options["parameters"]:
        given = {key: dict.fromkeys(judged, limit) for key, limit in given.items()}
    return given | {"max_failures": options["max_failures"]} | parse_knobs(options["more_limits"])
