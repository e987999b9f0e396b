"""`crimecheck design`: where to measure, when the model may be wrong."""

from typing import Annotated, Any

import typer

from crimecheck.cli import analysis, options
from crimecheck.cli.output import Reply, reply

Count = Annotated[int, typer.Argument(help="How many of the candidates to choose.")]
Candidates = Annotated[
    str | None,
    typer.Option(
        "--candidates",
        metavar="[NAME=]VALUES",
        help="Points of x (by default, x itself) or of its entry NAME, or values of the knob NAME. "
        + analysis.VALUES,
    ),
]
Basis = Annotated[
    list[str] | None,
    typer.Option(
        "--basis",
        metavar="FILE.py::FUNCTION",
        help="A plausible discrepancy, as a function of x. By default the knobs'. Repeatable.",
    ),
]
Guarded = Annotated[
    list[str] | None, typer.Option("--knob", help="Guard against this knob only. Repeatable.")
]


def command(
    target: options.Target,
    count: Count,
    candidates: Candidates = None,
    basis: Basis = None,
    guarded: Guarded = None,
    parameters: analysis.Parameters = None,
    knobs: options.Knobs = None,
    solver: options.Solver = None,
    seed: options.Seed = 0,
    timeout: options.Timeout = None,
    report: options.Report = None,
    as_json: options.AsJson = False,
) -> Reply:
    """Choose the sensors or inputs that minimise bias² + variance, beside the D-optimal ones."""
    from crimecheck.studies.design.choose import choose_design

    # A bare name is passed on as it is. Anything else lists values, with a name or without.
    pool: Any = candidates
    if candidates and not candidates.isidentifier():
        named = "=" in candidates
        pool = analysis.parse_lists([candidates]) if named else analysis.parse_values(candidates)
    result = choose_design(
        options.select_one(target, knobs, solver),
        count,
        pool,
        basis=options.import_functions(basis) or None,
        knobs=guarded or None,
        parameters=parameters,
        seed=seed,
        timeout=timeout,
    )
    return reply(result, report)
