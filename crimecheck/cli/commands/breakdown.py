"""`crimecheck breakdown`: the dose of one knob that a solver can take.

Finding that dose is the answer and no failure, so it exits with 0 unless the search was undecided.
`falsify` is the command that fails.
"""

from typing import Annotated

import typer

from crimecheck.cli import analysis, options
from crimecheck.cli.output import Reply, reply

Knob = Annotated[str, typer.Argument(help="The knob to turn, from off to worst plausible.")]
Rtol = Annotated[float, typer.Option("--rtol", help="The relative precision wanted of the dose.")]


def command(
    context: typer.Context,
    target: options.Target,
    knob: Knob,
    min_coverage: analysis.MinCoverage = None,
    max_rel_bias: analysis.MaxRelBias = None,
    max_bias: analysis.MaxBias = None,
    max_rmse: analysis.MaxRmse = None,
    max_failures: analysis.MaxFailures = None,
    more_limits: analysis.MoreLimits = None,
    parameters: analysis.Parameters = None,
    ranges: analysis.Ranges = None,
    rtol: Rtol = 0.05,
    knobs: options.Knobs = None,
    solver: options.Solver = None,
    seed: options.Seed = 0,
    level: options.Level = 0.95,
    max_calls: analysis.MaxCalls = 20_000,
    max_time: analysis.MaxTime = None,
    jobs: options.Jobs = 1,
    timeout: options.Timeout = None,
    report: options.Report = None,
    as_json: options.AsJson = False,
) -> Reply:
    """Find the dose of one knob at which coverage or bias leaves its limit."""
    from crimecheck.studies.doses.breakdown import breakdown

    result = breakdown(
        options.select_one(target, knobs, solver),
        knob,
        **analysis.limits(context.params),
        ranges=analysis.parse_lists(ranges),
        rtol=rtol,
        seed=seed,
        level=level,
        max_calls=max_calls,
        max_time=max_time,
        n_jobs=jobs,
        timeout=timeout,
    )
    return reply(result, report, "undecided" if result.status == "undecided" else "passed")
