import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from crimecheck.cli import options
from crimecheck.cli.output import Reply
from crimecheck.cli.store_options import Junit
from crimecheck.core.errors import CrimecheckError
from crimecheck.core.outputs import write_text
from crimecheck.core.status import worst_status

if TYPE_CHECKING:
    from crimecheck.core.registry import Recipe
    from crimecheck.runner.result import Run

Twin = Annotated[
    bool | None,
    typer.Option(
        "--twin/--no-twin",
        help="Also run with the crime committed on purpose. On by default with --report.",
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
    solver: options.Solver = None,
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
    """Score a solver's recovery of the truth, beside the audit's verdict."""
    from crimecheck.runner.expectations import require_expectations
    from crimecheck.runner.run import require_store, run_study, study_of, workers_for
    from crimecheck.runner.stored import keeping

    recipes = options.select(targets, knobs, solver, tags, options.lifting(context.params))
    if replay is not None:
        if holdout:
            raise CrimecheckError("To replay a holdout, give the seed that its run printed.")
        return _replayed(recipes, replay, seed, level, bool(twin))
    if junit is not None and not check:
        raise CrimecheckError("--junit reports the checks: add --check.")
    store = None if no_store else store
    require_store(store, holdout)
    selection = json.dumps([sorted(targets), sorted(tags or [])])
    runs, errors = [], {}
    with (
        workers_for(jobs, timeout, scheduler) as workers,
        keeping(store, selection, fresh) as keeper,
    ):
        for recipe in recipes:
            try:
                study = study_of(recipe, seed, level, timeout, rebuild, holdout)
                if check:
                    require_expectations(
                        recipe.name, recipe.expect, study.tabulator.shapes, study.scenario.metrics
                    )
                by_default = report is not None and study.scenario.model is not None
                runs.append(
                    run_study(
                        study,
                        replicates,
                        workers,
                        twin=by_default if twin is None else twin,
                        variance_reduction=variance_reduction,
                        allow_crime=allow_crime,
                        keeper=keeper,
                    )
                )
            except CrimecheckError as error:
                if keeper is not None:
                    keeper.note_error(recipe.name, holdout, error)
                if len(recipes) == 1:
                    raise
                errors[recipe.name] = str(error)  # one broken scenario does not cost the others
    return _reply(runs, errors, check, junit, report)


def _reply(
    runs: list["Run"], errors: dict[str, str], check: bool, junit: Path | None, report: Path | None
) -> Reply:
    checks = [run.check() for run in runs] if check else []
    blocks: list[Any] = [block for each in [*runs, *checks] for block in each.describe()]
    blocks += [f"{name}: Error: {message}" for name, message in errors.items()]
    if report is not None:
        from crimecheck.reporting.run import write_run_report

        write_run_report(report, runs, errors)
    if junit is not None:
        from crimecheck.reporting import formats

        write_text(junit, formats.junit("check", formats.check_cases(checks, errors)))
    document = {"runs": runs, "errors": errors} | ({"checks": checks} if check else {})
    status = worst_status(each.status for each in checks) if check else "passed"
    return Reply(blocks, document, "bad-input" if errors else status)


def _replayed(
    recipes: list["Recipe"], replicate: int, seed: int, level: float, twin: bool
) -> Reply:
    import traceback

    from crimecheck.core.errors import FitError
    from crimecheck.runner.run import replay

    if len(recipes) > 1:
        raise CrimecheckError(f"--replay takes one scenario, and these are {len(recipes)}.")
    try:
        estimate = replay(recipes[0], replicate, seed=seed, level=level, twin=twin)
    except (Exception, SystemExit) as error:
        if isinstance(error, CrimecheckError) and not isinstance(error, FitError):
            raise
        text = "".join(traceback.format_exception(error))
        return Reply([f"Replicate {replicate} failed.", text], {"error": text}, "failed")
    return Reply(estimate.describe(), {"value": estimate.value, "se": estimate.se})
