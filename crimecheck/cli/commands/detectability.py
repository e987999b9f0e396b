"""`crimecheck detectability`: whether the usual checks of a fit would notice the model's error."""

from typing import Annotated

import typer

from crimecheck.cli import options
from crimecheck.cli.output import Reply, reply

Features = Annotated[
    list[str] | None,
    typer.Option(
        "--feature", metavar="FILE.py::FUNCTION", help="For a predictive check. Repeatable."
    ),
]
Alpha = Annotated[float, typer.Option("--alpha", help="The level of each check.")]


def command(
    target: options.Target,
    features: Features = None,
    alpha: Alpha = 0.05,
    replicates: options.Replicates = None,
    knobs: options.Knobs = None,
    solver: options.Solver = None,
    seed: options.Seed = 0,
    level: options.Level = 0.95,
    jobs: options.Jobs = 1,
    timeout: options.Timeout = None,
    report: options.Report = None,
    as_json: options.AsJson = False,
) -> Reply:
    """How often the usual checks would notice, beside how often the intervals cover."""
    from crimecheck.studies.causes.detectability import detectability

    result = detectability(
        options.select_one(target, knobs, solver),
        options.import_functions(features),
        replicates=replicates,
        alpha=alpha,
        seed=seed,
        timeout=timeout,
        level=level,
        n_jobs=jobs,
    )
    return reply(result, report)
