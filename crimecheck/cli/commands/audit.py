"""`crimecheck audit`: `cc.audit_script` for code, and `cc.audit` for scenarios."""

import sys
from typing import Annotated, Any

import typer

from crimecheck.cli.command import was_typed
from crimecheck.cli.options import (
    AllowCrime,
    AsJson,
    Jobs,
    Knobs,
    Report,
    Seed,
    Solver,
    Tags,
    select,
)
from crimecheck.cli.output import Reply, reply
from crimecheck.core.errors import CrimecheckError

_TARGETS = (
    "Scripts or notebooks, which run in order as one study; test files or folders; or scenarios, "
    "as names, globs, file.py or file.py::function. Arguments for the code follow --."
)


def _role(option: str, meaning: str) -> Any:
    return typer.Option(option, metavar="EXPRESSION", help=meaning)


def command(
    context: typer.Context,
    targets: Annotated[list[str] | None, typer.Argument(help=_TARGETS)] = None,
    python: Annotated[
        str | None, typer.Option("--python", metavar="PATH", help="Run the code with this Python.")
    ] = None,
    data: Annotated[str | None, _role("--data", "What the solver is given, as y or y@25.")] = None,
    truth: Annotated[str | None, _role("--truth", "What it should find.")] = None,
    estimate: Annotated[str | None, _role("--estimate", "What it finds, as fit.x.")] = None,
    model: Annotated[str | None, _role("--model", "Its function, matrix or operator.")] = None,
    experiments: Annotated[
        bool, typer.Option(help="Run code that tracing did not convict again, to look further.")
    ] = True,
    prove: Annotated[
        bool, typer.Option("--prove", help="Run again with the shared model wrong by 10%.")
    ] = False,
    timeout: Annotated[
        float | None,
        typer.Option("--timeout", help="Seconds for the code (600), or for one fit of a scenario."),
    ] = None,
    memory: Annotated[int, typer.Option("--memory", help="Megabytes for the code.")] = 8000,
    settings: Knobs = None,
    solver: Solver = None,
    tags: Tags = None,
    seed: Seed = 0,
    jobs: Jobs = 1,
    allow_crime: AllowCrime = None,
    report: Report = None,
    as_json: AsJson = False,
) -> Reply:
    """Judge whether a validation is rigged. This runs the code that it is pointed at."""
    from crimecheck.detection.judge import require_reason
    from crimecheck.detection.scripts.audit import audit_script
    from crimecheck.detection.scripts.launch import DEFAULT_TIMEOUT
    from crimecheck.detection.scripts.result import ScriptAudit

    require_reason(allow_crime)
    words, arguments = _split(targets or [], tags)
    scenarios, code = _by_kind(words, python)
    if not scenarios and (settings or solver or tags):
        raise CrimecheckError("--set, --solver and --tag are for scenarios, and none is named.")
    if not code and (python or prove or arguments):
        raise CrimecheckError("--python, --prove and arguments after -- are for scripts and tests.")
    if scenarios and (data or truth or estimate or model):
        raise CrimecheckError("--data, --truth, --estimate and --model are for scripts and tests.")

    audits = []
    if scenarios:
        from crimecheck.detection.scenario.audit import audit

        for recipe in select(scenarios, settings, solver, tags):
            audits.append(
                audit(recipe, allow_crime=allow_crime, seed=seed, timeout=timeout, n_jobs=jobs)
            )
    if code:
        # The `timeout` of the project's settings is for one fit, and far too short for a script.
        seconds = timeout if was_typed(context, "timeout") else None
        audits += audit_script(
            code,
            data=data,
            truth=truth,
            estimate=estimate,
            model=model,
            experiments=experiments,
            arguments=arguments,
            python=python,
            prove=prove,
            timeout=DEFAULT_TIMEOUT if seconds is None else seconds,
            memory=memory,
            allow_crime=allow_crime,
        ).validations
    if report:
        from crimecheck.reporting.results import report as write_report

        write_report(report, *audits)
    result = ScriptAudit(audits)
    return reply(result, status=result.status)


def _split(words: list[str], tags: list[str] | None) -> tuple[list[str], list[str]]:
    """The targets, and the arguments for the code."""
    # The parser drops the `--`, so the command line itself says where it stood.
    after = sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else []
    count = len(words) - len(after) if after and words[-len(after) :] == after else len(words)
    count = next((i for i, word in enumerate(words[:count]) if word.startswith("-")), count)
    if not words[:count] and not tags:
        raise CrimecheckError("Name a script, a notebook, a test file or a scenario to audit.")
    return words[:count] or ["*"], words[count:]


def _by_kind(targets: list[str], python: str | None) -> tuple[list[str], list[str]]:
    """The targets that are scenarios, and those that are scripts, notebooks or tests."""
    from crimecheck.detection.scripts.targets import expanded, kind_of_target

    scenarios: list[str] = []
    code: list[str] = []
    for pattern in targets:
        for target in expanded(pattern):
            is_scenario = kind_of_target(target, our_python=python is None) == "scenario"
            (scenarios if is_scenario else code).append(target)
    return scenarios, code
