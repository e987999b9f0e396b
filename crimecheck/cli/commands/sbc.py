"""`crimecheck sbc`: whether a Bayesian solver's draws are calibrated.

Its `--level` is that of a test and not of an interval, so it is declared here and not shared.
"""

from typing import Annotated

import typer

from crimecheck.cli import options
from crimecheck.cli.output import Reply, reply


def command(
    target: options.Target,
    knobs: options.Knobs = None,
    solver: options.Solver = None,
    replicates: Annotated[int, typer.Option("--replicates", "-n", help="Data sets to fit.")] = 500,
    draws: Annotated[int, typer.Option(help="The most draws kept of each fit.")] = 99,
    seed: options.Seed = 0,
    level: Annotated[float, typer.Option(help="The chance that a right solver passes.")] = 0.99,
    jobs: options.Jobs = 1,
    timeout: options.Timeout = None,
    report: options.Report = None,
    as_json: options.AsJson = False,
) -> Reply:
    """Check a Bayesian solver's draws by simulation-based calibration."""
    from crimecheck.studies.sbc.api import sbc

    recipe = options.select_one(target, knobs, solver)
    result = sbc(
        recipe, replicates, draws=draws, seed=seed, level=level, n_jobs=jobs, timeout=timeout
    )
    return reply(result, report, result.status)
