"""`crimecheck run`: one solver's scores, several solvers' ranks, or one fit replayed."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from crimecheck.cli import options
from crimecheck.cli.output import Reply, reply
from crimecheck.cli.store_options import Junit
from crimecheck.core.errors import CrimecheckError
from crimecheck.core.outputs import write_text
from crimecheck.core.status import worst_status

if TYPE_CHECKING:
    from crimecheck.core.registry import Recipe
    from crimecheck.runner.result import Run

# Options that mean something in only one of the two modes, and are refused in the other.
_FOR_ONE_SOLVER = ("check", "junit", "replay", "variance_reduction")
_FOR_RANKING = ("rank_by", "stop_early")

Solvers = Annotated[
    list[str] | None,
    typer.Option(
        "--solver",
        metavar="FILE.py::FUNCTION",
        help="Swap in your solver. Repeat it to rank several; 'own' is then the scenario's.",
    ),
]
RankBy = Annotated[
    str | None,
    typer.Option(
        "--rank-by", metavar="SCORE", help="A metric, rmse, bias:PARAMETER or coverage:PARAMETER."
    ),
]
StopEarly = Annotated[
    bool, typer.Option("--stop-early", help="Stop fitting a solver once its rank is settled.")
]
Twin = Annotated[
    bool | None,
    typer.Option(
        "--twin/--no-twin",
        help="Also run with the crime committed on purpose. On by default with --report, or "
        "with several solvers.",
    ),
]
Rebuild = Annotated[bool, typer.Option("--rebuild", help="Build the solver anew for each fit.")]
Replay = Annotated[
    int | None, typer.Option("--replay", metavar="REPLICATE", help="Fit this replicate alone.")
]
Store = Annotated[
    Path | None,
    typer.Option("--store", dir_okay=False, help="Keep the runs in this file, and resume from it."),
]
NoStore = Annotated[bool, typer.Option("--no-store", help="Ignore the store in the settings.")]
Fresh = Annotated[bool, typer.Option("--fresh", help="Reuse nothing that the store holds.")]
Holdout = Annotated[
    bool, typer.Option("--holdout", help="Use seeds and truths that tuning never saw.")
]
Check = Annotated[bool, typer.Option("--check", help="Hold each scenario to its `expect`.")]
Scheduler = Annotated[
    str | None, typer.Option("--scheduler", metavar="ADDRESS", help="Fit on this Dask cluster.")
]


def command(
    context: typer.Context,
    targets: options.Targets,
    knobs: options.Knobs = None,
    tags: options.Tags = None,
    solvers: Solvers = None,
    rank_by: RankBy = None,
    stop_early: StopEarly = False,
    replicates: options.Replicates = None,
    seed: options.Seed = 0,
    level: options.Level = 0.95,
    jobs: options.Jobs = 1,
    timeout: options.Timeout = None,
    twin: Twin = None,
    variance_reduction: options.Reduce = False,
    rebuild: Rebuild = False,
    allow_crime: options.AllowCrime = None,
    check: Check = False,
    junit: Junit = None,
    store: Store = None,
    no_store: NoStore = False,
    fresh: Fresh = False,
    holdout: Holdout = False,
    scheduler: Scheduler = None,
    replay: Replay = None,
    data: options.DataRole = None,
    truth: options.TruthRole = None,
    estimate: options.EstimateRole = None,
    model: options.ModelRole = None,
    cov: options.CovRole = None,
    python: options.Python = None,
    report: options.Report = None,
    as_json: options.AsJson = False,
) -> Reply:
    """Score a solver's recovery of the truth beside the audit's verdict, or rank several."""
    from crimecheck.runner.several import Selected, noting_failure, run_several

    solvers = solvers or []
    _refuse_clashes(context.params, ranks=len(solvers) > 1)
    swapped = solvers[0] if len(solvers) == 1 else None
    store = None if no_store or replay is not None else store
    rivals = [sorted(solvers)] if len(solvers) > 1 else []
    # What was asked for, in one spelling, so that the store knows the same command again.
    selection = json.dumps([sorted(targets), sorted(tags or []), *rivals])
    with noting_failure(store, selection):
        recipes = options.select(targets, knobs, swapped, tags, options.lifting(context.params))
    if replay is not None:
        return _replayed(recipes, replay, seed, level, bool(twin))
    shared: dict[str, Any] = {
        "replicates": replicates,
        "seed": seed,
        "level": level,
        "n_jobs": jobs,
        "timeout": timeout,
        "rebuild": rebuild,
        "allow_crime": allow_crime,
        "store": store,
        "fresh": fresh,
        "holdout": holdout,
        "scheduler": scheduler,
    }
    if len(solvers) > 1:
        from crimecheck.studies.ranking.api import benchmark

        ranked = benchmark(
            Selected(recipes, selection),
            solvers,
            rank_by=rank_by,
            stop_early=stop_early,
            twin=twin is not False,
            **shared,
        )
        return reply(ranked, report, "bad-input" if ranked.errors else "passed")

    runs, errors = run_several(
        recipes,
        selection=selection,
        twin=None if twin is None and report else bool(twin),
        variance_reduction=variance_reduction,
        will_check=check,
        **shared,
    )
    return _reply(runs, errors, check, junit, report)


def _refuse_clashes(given: dict[str, Any], *, ranks: bool) -> None:
    """An option that would have no effect is refused, and never ignored."""
    for name in _FOR_ONE_SOLVER if ranks else _FOR_RANKING:
        if given[name] is not None and given[name] is not False:
            need = "takes one --solver at a time" if ranks else "needs two or more --solver"
            raise CrimecheckError(f"--{name.replace('_', '-')} {need}.")
    if given["replay"] is not None and given["holdout"]:
        raise CrimecheckError("To replay a holdout, give the seed that its run printed.")
    if given["junit"] is not None and not given["check"]:
        raise CrimecheckError("--junit reports the checks: add --check.")


def _reply(
    runs: list["Run"],
    errors: dict[str, str],
    check: bool,
    junit: Path | None,
    report: list[Path] | None,
) -> Reply:
    """The reply for one solver, with its page and JUnit file. Only `--check` can fail it."""
    from crimecheck.runner.overview import describe_runs

    checks = [run.check() for run in runs] if check else []
    verdicts = [block for result in checks for block in result.describe()]
    told = describe_runs(runs, errors)
    blocks = verdicts + told if len(runs) > 1 else told + verdicts  # several end in their table
    if report:
        from crimecheck.reporting.run import write_run_report

        write_run_report(report, runs, errors)
    if junit is not None:
        from crimecheck.reporting import formats

        write_text(junit, formats.junit("check", formats.check_cases(checks, errors)))
    document = {"runs": runs, "errors": errors} | ({"checks": checks} if check else {})
    status = worst_status(result.status for result in checks) if check else "passed"
    return Reply(blocks, document, "bad-input" if errors else status)


def _replayed(
    recipes: list["Recipe"], replicate: int, seed: int, level: float, twin: bool
) -> Reply:
    """Fit one replicate alone. If the solver fails, its traceback is the answer."""
    import traceback

    from crimecheck.core.errors import FitError
    from crimecheck.runner.contestant import Contestant
    from crimecheck.runner.run import replay

    if len(recipes) > 1:
        raise CrimecheckError(f"--replay takes one scenario, and these are {len(recipes)}.")
    # Only a ranking gives a twin to a solver that has no model of its own.
    recipe = Contestant.of(recipes[0]) if twin else recipes[0]
    try:
        estimate = replay(recipe, replicate, seed=seed, level=level, twin=twin)
    except (Exception, SystemExit) as error:
        # Bad input is no failure of the fit, and is reported as for any command.
        if isinstance(error, CrimecheckError) and not isinstance(error, FitError):
            raise
        text = "".join(traceback.format_exception(error))
        return Reply([f"Replicate {replicate} failed.", text], {"error": text}, "failed")
    return Reply(estimate.describe(), {"value": estimate.value, "se": estimate.se})
