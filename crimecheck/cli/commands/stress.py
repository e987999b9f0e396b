"""`crimecheck stress`: how much of each generic effect a solver can take.

A scenario and a script take the same options, and go to different studies. Any solver breaks at
some dose, so the status says only whether the search was decided.
"""

from typing import Annotated, Any

import typer

from crimecheck.cli import analysis, options
from crimecheck.cli.output import Reply, reply
from crimecheck.core.errors import CrimecheckError

Target = Annotated[
    str, typer.Argument(help="A scenario, or a script, a notebook or one test, which will be run.")
]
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
    target: Target,
    effects: Effects = None,
    noise: Noise = None,
    data: options.DataRole = None,
    truth: options.TruthRole = None,
    estimate: options.EstimateRole = None,
    model: options.ModelRole = None,
    cov: options.CovRole = None,
    python: options.Python = None,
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
    max_calls: analysis.MaxCalls = None,
    max_time: analysis.MaxTime = None,
    jobs: options.Jobs = 1,
    timeout: options.Timeout = None,
    report: options.Report = None,
    as_json: options.AsJson = False,
) -> Reply:
    """Find how much offset, drift, blur or odd noise a solver can take. One model is enough."""
    from crimecheck.studies.stress.api import stress
    from crimecheck.studies.stress.script import stress_script

    worst = _largest_doses(effects) if effects else None
    keywords: dict[str, Any] = analysis.limits(context.params) | {
        "noise": noise,
        "seed": seed,
        "level": level,
    }
    keywords |= {"n_jobs": jobs, "timeout": timeout}
    # Scripts and scenarios each have a budget of their own, unless one is given.
    budget = {"max_calls": max_calls, "max_time": max_time}
    keywords |= {name: value for name, value in budget.items() if value is not None}
    lifting = options.lifting(context.params)
    result: Any
    if options.is_code_to_lift(target, lifting):
        if knobs or solver:
            raise CrimecheckError(f"--set and --solver are for scenarios, and {target} is none.")
        result = stress_script(target, worst, lifting=lifting, **keywords)
    else:
        result = stress(options.select_one(target, knobs, solver), worst, **keywords)
    return reply(result, report, "passed" if result.is_decided else "undecided")


def _largest_doses(words: list[str]) -> dict[str, float]:
    """An effect that is named without a dose gets its usual largest."""
    from crimecheck.effects.catalogue import EFFECTS, require_effects

    require_effects(word.partition("=")[0].strip() for word in words)
    usual = {name: f"{name}={effect.worst}" for name, effect in EFFECTS.items()}
    return options.parse_knobs([usual.get(word.strip(), word) for word in words])
