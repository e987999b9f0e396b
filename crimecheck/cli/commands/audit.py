import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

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
from crimecheck.cli.output import Reply, worst_status
from crimecheck.core.errors import CrimecheckError

if TYPE_CHECKING:
    from crimecheck.detection.judge import Audit

_TARGETS = (
    "Scripts or notebooks, which run in order as one study; test files or folders; or scenarios, "
    "as names, globs, file.py or file.py::function. Arguments for the code follow --."
)
_ROLES = {"made": "data made", "inverted": "inverted", "compared": "met the truth"}


def command(
    targets: Annotated[list[str] | None, typer.Argument(help=_TARGETS)] = None,
    python: Annotated[
        str | None, typer.Option("--python", metavar="PATH", help="Run the code with this Python.")
    ] = None,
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
    from crimecheck.detection.judge import require_reason, worst
    from crimecheck.detection.scripts.audit import ScriptJob, audit_scripts, kind_of_target

    require_reason(allow_crime)
    targets, arguments = _split(targets or [], tags)
    kinds = {target: kind_of_target(target, python is None) for target in targets}
    named = [each for each in targets if kinds[each] == "scenario"]
    if not named and (settings or solver or tags):
        raise CrimecheckError("--set, --solver and --tag are for scenarios, and none is named.")
    if named == targets and (python or prove or arguments):
        raise CrimecheckError("--python, --prove and arguments after -- are for scripts and tests.")
    audits = []
    if named:
        from crimecheck.detection.scenario.audit import audit

        for recipe in select(named, settings, solver, tags):
            audits.append(
                audit(recipe, allow_crime=allow_crime, seed=seed, timeout=timeout, n_jobs=jobs)
            )
    for kind in ("script", "tests"):
        if files := tuple(each for each in targets if kinds[each] == kind):
            limit = 600.0 if timeout is None else timeout
            study = ScriptJob(files, arguments, kind == "tests", python, limit, memory)
            audits += audit_scripts(study, allow_crime=allow_crime, prove=prove)
    judged = [each for each in audits if each.verdict != "no-validation"] or audits
    status = worst_status(each.status for each in judged)
    if report:
        _write_report(report, audits)
    validations = [each.to_dict() for each in audits]
    document = {
        "verdict": worst(each.verdict for each in audits),
        "ok": status == "passed",
        "findings": [finding for each in validations for finding in each["findings"]],
        "validations": validations,
    }
    blocks = [block for each in judged for block in _describe(each)]
    if len(audits) > 1:
        counts = Counter(each.verdict for each in audits)
        blocks.append(
            "In all: " + ", ".join(f"{n} {verdict}" for verdict, n in counts.items()) + "."
        )
    return Reply(blocks, document, status)


def _split(words: list[str], tags: list[str] | None) -> tuple[list[str], tuple[str, ...]]:
    """The parser drops the `--`, so the command line itself says where it stood."""
    after = sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else []
    count = len(words) - len(after) if after and words[-len(after) :] == after else len(words)
    count = next((i for i, word in enumerate(words[:count]) if word.startswith("-")), count)
    if not words[:count] and not tags:
        raise CrimecheckError("Name a script, a notebook, a test file or a scenario to audit.")
    return words[:count] or ["*"], tuple(words[count:])


def _describe(audit: "Audit") -> list[Any]:
    head, *rest = audit.describe()
    evidence = audit.evidence
    lines = [
        f"  {label:14}{where}  {evidence.quotes[where].splitlines()[0][:100]}"
        for role, label in _ROLES.items()
        if evidence.quotes.get(where := evidence.sites.get(role, ""))
    ]
    return [head, *(["\n".join(lines)] if lines else []), *rest]


def _write_report(path: Path, audits: list["Audit"]) -> None:
    from crimecheck.reporting.audit import audit_section
    from crimecheck.reporting.page import write_page

    write_page(path, "crimecheck audit", [audit_section(each) for each in audits])
