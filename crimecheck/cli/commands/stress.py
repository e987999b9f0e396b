from typing import Annotated

import typer

from crimecheck.cli import analysis, options
from crimecheck.cli.output import Reply, reply

Effects = Annotated[
    list[str] | None,
    typer.Option(
        "--effect", metavar="NAME[=LARGEST]", help="Try this effect, and not all. Repeatable."
    ),
]
Noise = Annotated[
    float | None,
    typer.Option("--noise", metavar="SD", help="Gaussian noise, in place of the target's own."),
]


def command(
    context: typer.Context,
    target: options.Target,
    effects: Effects = None,
    noise: Noise = None,
    min_coverage: analysis.MinCoverage = None,
    max_rel_bias: analysis.MaxRelBias = None,
    max_bias: analysis.MaxBias = None,
    max_rmse: analysis.MaxRmse = None,
    max_failures: analysis.MaxFailures = None,
    more_limits: analysis.MoreLimits = None,
    parameters: analysis.Parameters = None,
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
    """Find how much offset, drift, blur or odd noise a solver can take. One model is enough."""
    from crimecheck.studies.stress.api import stress

    result = stress(
        options.select_one(target, knobs, solver),
        _largest_doses(effects) if effects else None,
        **analysis.limits(context.params),
        noise=noise,
        seed=seed,
        level=level,
        max_calls=max_calls,
        max_time=max_time,
        n_jobs=jobs,
        timeout=timeout,
    )
    return reply(result, report, "passed" if result.is_decided else "undecided")


def _largest_doses(words: list[str]) -> dict[str, float]:
    """An effect that is named without a dose gets its usual largest."""
    from crimecheck.effects.catalogue import EFFECTS, require_effects

    require_effects(word.partition("=")[0].strip() for word in words)
    usual = {name: f"{name}={effect.worst}" for name, effect in EFFECTS.items()}
    return options.parse_knobs([usual.get(word.strip(), word) for word in words])
