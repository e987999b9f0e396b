"""What the commands of the discrepancy analysis share."""

from collections.abc import Mapping
from typing import Annotated, Any

import typer

from crimecheck.cli.options import parse_knobs, parse_value
from crimecheck.core.errors import require_count

VALUES = "Values are a,b,c or start:stop:count."
_MOST_VALUES = 100_000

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
    ends = [parse_value(each) for each in text.split(":")]
    if len(ends) == 3 and all(isinstance(each, int | float) for each in ends):
        import numpy as np

        count = require_count(f"The count in {text!r}", ends[2], 2, _MOST_VALUES)
        values = [float(f"{each:.15g}") for each in np.linspace(ends[0], ends[1], count)]
        whole = all(isinstance(each, int) for each in ends) and all(v.is_integer() for v in values)
        return [int(each) for each in values] if whole else values
    if isinstance(whole_list := parse_value(text), list | tuple):
        return list(whole_list)
    return [parse_value(each.strip()) for each in text.split(",") if each.strip()]


def parse_lists(settings: list[str] | None) -> dict[str, Any]:
    """Words of the form knob=a,b,c, as a dict of lists."""
    return parse_knobs(settings, parse_values)


def limits(options: Mapping[str, Any]) -> dict[str, Any]:
    """The limits among a command's options, as the keywords of a search."""
    given = {key: options[key] for key in ("max_rel_bias", "max_bias", "max_rmse")}
    coverage = options["min_coverage"]
    given["min_coverage"] = "auto" if coverage is None else coverage or None
    if judged := options["parameters"]:
        given = {key: dict.fromkeys(judged, limit) for key, limit in given.items()}
    return given | {"max_failures": options["max_failures"]} | parse_knobs(options["more_limits"])
