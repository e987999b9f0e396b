"""`crimecheck error-budget`: which cause contributes most to each parameter's error."""

from typing import Annotated

import typer

from crimecheck.cli import options
from crimecheck.cli.output import Reply, reply

Resolution = Annotated[
    str | None,
    typer.Option(
        "--resolution",
        metavar="KNOB[=FINE]",
        help="The knob to refine, to tell numerical error from structural.",
    ),
]


def command(
    target: options.Target,
    resolution: Resolution = None,
    replicates: options.Replicates = None,
    knobs: options.Knobs = None,
    solver: options.Solver = None,
    seed: options.Seed = 0,
    jobs: options.Jobs = 1,
    timeout: options.Timeout = None,
    report: options.Report = None,
    as_json: options.AsJson = False,
) -> Reply:
    """Split each parameter's error into noise, estimator, numerical and structural parts."""
    from crimecheck.studies.causes.error_budget import error_budget

    result = error_budget(
        options.select_one(target, knobs, solver),
        options.parse_knobs([resolution]) if resolution and "=" in resolution else resolution,
        replicates=replicates,
        seed=seed,
        timeout=timeout,
        n_jobs=jobs,
    )
    return reply(result, report)
