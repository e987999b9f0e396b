"""`crimecheck falsify`: a search for a mix of model errors that breaks a solver.

Unlike `breakdown` it is a gate: it exits with 1 if it finds one.
"""

from typing import Annotated

import typer

from crimecheck.cli import analysis, options
from crimecheck.cli.output import Reply, reply
from crimecheck.core.status import Status

Searched = Annotated[
    list[str] | None, typer.Option("--knob", help="Search only this knob. Repeatable.")
]
MaxExamples = Annotated[int, typer.Option("--max-examples", help="Mixes to try before giving up.")]
_STATUS: dict[str, Status] = {"falsified": "failed", "survives": "passed", "undecided": "undecided"}


def command(
    context: typer.Context,
    target: options.Target,
    searched: Searched = None,
    min_coverage: analysis.MinCoverage = None,
    max_rel_bias: analysis.MaxRelBias = None,
    max_bias: analysis.MaxBias = None,
    max_rmse: analysis.MaxRmse = None,
    max_failures: analysis.MaxFailures = None,
    more_limits: analysis.MoreLimits = None,
    parameters: analysis.Parameters = None,
    ranges: analysis.Ranges = None,
    max_examples: MaxExamples = 40,
    knobs: options.Knobs = None,
    solver: options.Solver = None,
    seed: options.Seed = 0,
    level: options.Level = 0.95,
    max_calls: analysis.MaxCalls = 40_000,
    max_time: analysis.MaxTime = None,
    jobs: options.Jobs = 1,
    timeout: options.Timeout = None,
    report: options.Report = None,
    as_json: options.AsJson = False,
) -> Reply:
    """Find the smallest mix of doses that breaks the solver, and print it as a test."""
    from crimecheck.studies.doses.falsify import falsify

    result = falsify(
        options.select_one(target, knobs, solver),
        searched or None,
        **analysis.limits(context.params),
        ranges=analysis.parse_lists(ranges),
        max_examples=max_examples,
        seed=seed,
        level=level,
        max_calls=max_calls,
        max_time=max_time,
        n_jobs=jobs,
        timeout=timeout,
    )
    return reply(result, report, _STATUS[result.status])
