"""`crimecheck transport`: whether a calibrated model predicts outside the regime of its data."""

import itertools
from typing import Annotated

import typer

from crimecheck.cli import analysis, options
from crimecheck.cli.output import Reply, reply

To = Annotated[
    list[str] | None,
    typer.Option("--to", metavar="KNOB=VALUES", help=f"Where to predict. {analysis.VALUES}"),
]
Design = Annotated[
    str | None, typer.Option("--x", metavar="VALUES", help="Predict at this design.")
]


def command(
    target: options.Target,
    to: To = None,
    x: Design = None,
    knobs: options.Knobs = None,
    solver: options.Solver = None,
    seed: options.Seed = 0,
    level: options.Level = 0.95,
    timeout: options.Timeout = None,
    report: options.Report = None,
    as_json: options.AsJson = False,
) -> Reply:
    """Calibrate in one regime and predict in another: the drift, and the error there."""
    import numpy as np

    from crimecheck.studies.design.transport import transport

    lists = analysis.parse_lists(to)
    # Several --to options give every combination of their values.
    combinations = itertools.product(*lists.values())
    regimes = [dict(zip(lists, values, strict=True)) for values in combinations]
    result = transport(
        options.select_one(target, knobs, solver),
        regimes if lists else None,
        x=None if x is None else np.array(analysis.parse_values(x)),
        level=level,
        seed=seed,
        timeout=timeout,
    )
    return reply(result, report)
