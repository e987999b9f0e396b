"""`crimecheck sweep`: scores over a grid of knobs.

A point that could not be run does not stop the others, but the command then exits with 2.
"""

from pathlib import Path
from typing import Annotated

import typer

from crimecheck.cli import analysis, options
from crimecheck.cli.output import Reply, reply

Over = Annotated[
    list[str] | None,
    typer.Option("--over", metavar="KNOB=VALUES", help=f"Sweep a knob. {analysis.VALUES}"),
]
Solvers = Annotated[
    list[str] | None,
    typer.Option(
        "--solver",
        metavar="FILE.py::FUNCTION",
        help="Repeat it to compare solvers with the first; 'own' is the scenario's.",
    ),
]
Csv = Annotated[
    Path | None,
    typer.Option("--csv", dir_okay=False, callback=options.output, help="Write the tidy table."),
]


def command(
    target: options.Target,
    over: Over = None,
    knobs: options.Knobs = None,
    solvers: Solvers = None,
    replicates: options.Replicates = None,
    seed: options.Seed = 0,
    level: options.Level = 0.95,
    jobs: options.Jobs = 1,
    timeout: options.Timeout = None,
    variance_reduction: options.Reduce = False,
    csv: Csv = None,
    report: options.Report = None,
    as_json: options.AsJson = False,
) -> Reply:
    """Score one solver or several over a grid of knobs, on common random numbers."""
    from crimecheck.core.errors import CrimecheckError
    from crimecheck.core.tables.read import write_csv
    from crimecheck.studies.doses.sweep import sweep

    recipe, grid = options.select_one(target, knobs), analysis.parse_lists(over)
    if not grid and not solvers:
        raise CrimecheckError(f"Say what to sweep: --over knob=values. {analysis.VALUES}")
    result = sweep(
        recipe,
        grid,
        solvers=solvers or None,
        replicates=replicates,
        seed=seed,
        level=level,
        n_jobs=jobs,
        timeout=timeout,
        variance_reduction=variance_reduction,
    )
    if csv is not None:
        write_csv(result.table, csv)
    return reply(result, report, "bad-input" if result.errors else "passed")
