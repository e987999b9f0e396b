"""`crimecheck refine`: how much of a bias is due to a coarse grid.

It exits with 3 if any parameter's estimates give no limit.
"""

from typing import Annotated

import typer

from crimecheck.cli import analysis, options
from crimecheck.cli.output import Reply, reply

Knob = Annotated[str, typer.Argument(help="The solver's or the generator's resolution.")]
Values = Annotated[
    str | None,
    typer.Option(
        "--values", help=f"By default the knob's, refined 2 to 8 times. {analysis.VALUES}"
    ),
]
Share = Annotated[
    float, typer.Option("--share", help="Of the standard error: the numerical bias allowed.")
]


def command(
    target: options.Target,
    knob: Knob,
    values: Values = None,
    share: Share = 0.1,
    knobs: options.Knobs = None,
    solver: options.Solver = None,
    seed: options.Seed = 0,
    max_calls: analysis.MaxCalls = None,
    max_time: analysis.MaxTime = None,
    jobs: options.Jobs = 1,
    timeout: options.Timeout = None,
    report: options.Report = None,
    as_json: options.AsJson = False,
) -> Reply:
    """Refine a resolution knob, and extrapolate the inferred parameters."""
    from crimecheck.studies.causes.refine import refine

    result = refine(
        options.select_one(target, knobs, solver),
        knob,
        None if values is None else analysis.parse_values(values),
        share=share,
        seed=seed,
        timeout=timeout,
        max_calls=max_calls,
        max_time=max_time,
        n_jobs=jobs,
    )
    settled = result.summary["limit"].notna().all()
    return reply(result, report, "passed" if settled else "undecided")
