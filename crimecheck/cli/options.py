"""Arguments and options that several commands share, and the scenarios that they select.

Each alias below is a type with its option attached. A command takes the option by giving one of its
parameters that type, so an option is spelt and explained once.
"""

import ast
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.report_files import REPORT_ENDINGS

if TYPE_CHECKING:
    from crimecheck.core.registry import Recipe


# Under this key the context gathers the files that a command will write, by option.
OUTPUTS = "crimecheck.outputs"
# And under this one, those of them that are reports.
REPORTS = "crimecheck.reports"


def output(context: typer.Context, option: typer.CallbackParam, path: Path | None) -> Path | None:
    """The callback of an option that names a file to write. It is checked before any work."""
    if path is not None:
        context.meta.setdefault(OUTPUTS, {})[option.name] = path
    return path


def page(context: typer.Context, option: typer.CallbackParam, given: Any) -> Any:
    """The same, for a report: one path, or a list of them."""
    if not given:
        return [] if option.multiple else None  # Typer 0.16 takes the length of a list
    paths = given if isinstance(given, list | tuple) else [given]
    for count, path in enumerate(map(Path, paths)):
        if path.suffix.lower() not in REPORT_ENDINGS:
            raise typer.BadParameter(
                f"{path.name!r} must end in .html for a page; .pdf, .svg or .png for figures; or "
                ".tex or .md for tables and methods."
            )
        # The first goes by the option's name, by which it is told from the command's inputs.
        key = f"{option.name} {count}" if count else option.name
        context.meta.setdefault(OUTPUTS, {})[key] = path
        context.meta.setdefault(REPORTS, []).append(path)
    return given


_TARGET = "A registered name, file.py or file.py::function; or a script to lift."
Target = Annotated[str, typer.Argument(help=_TARGET)]
Targets = Annotated[list[str], typer.Argument(help=f"{_TARGET} Names may be globs.")]
Knobs = Annotated[
    list[str] | None, typer.Option("--set", metavar="KNOB=VALUE", help="Set a knob. Repeatable.")
]
Tags = Annotated[
    list[str] | None, typer.Option("--tag", help="Only scenarios with this tag. Repeatable.")
]
Solver = Annotated[
    str | None, typer.Option("--solver", metavar="FILE.py::FUNCTION", help="Swap in your solver.")
]
Replicates = Annotated[
    int | None,
    typer.Option("--replicates", "-n", help="Data sets to fit. By default the scenario's number."),
]
Seed = Annotated[int, typer.Option("--seed", help="The same seed gives the same data.")]
Jobs = Annotated[
    int, typer.Option("--jobs", "--n-jobs", "-j", help="Worker processes; -1 for one a core.")
]
Level = Annotated[float, typer.Option("--level", help="The confidence level of intervals.")]
Timeout = Annotated[float | None, typer.Option("--timeout", help="Seconds allowed for one fit.")]
AllowCrime = Annotated[
    str | None, typer.Option("--allow-crime", metavar="REASON", help="Waive a failed audit.")
]
Reduce = Annotated[
    bool, typer.Option("--variance-reduction", help="Smaller Monte Carlo errors from as many fits.")
]
# `Command` looks for this under the name `as_json`.
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document and nothing else.")]
Report = Annotated[
    list[Path] | None,
    typer.Option(
        "--report",
        dir_okay=False,
        callback=page,
        help="Write a page (.html), figures (.pdf, .svg, .png), or tables and methods (.tex, .md). "
        "Repeatable.",
    ),
]


def _role(option: str, meaning: str) -> Any:
    """An option that names the expression which plays one part in a script's validation."""
    return typer.Option(option, metavar="EXPRESSION", help=f"In a script: {meaning}")


DataRole = Annotated[str | None, _role("--data", "what the solver is given, as y or y@25.")]
TruthRole = Annotated[str | None, _role("--truth", "what it should find.")]
EstimateRole = Annotated[str | None, _role("--estimate", "what it finds, as fit.x.")]
ModelRole = Annotated[str | None, _role("--model", "its function, matrix or operator.")]
CovRole = Annotated[str | None, _role("--cov", "the estimate's covariance matrix.")]
Python = Annotated[
    str | None, typer.Option("--python", metavar="PATH", help="Run the script with this Python.")
]
_LIFTING = ("data", "truth", "estimate", "model", "cov", "python")


def lifting(options: Mapping[str, Any]) -> dict[str, str]:
    """Those of a command's options that say how to lift a script, as `from_script` takes them."""
    return {name: options[name] for name in _LIFTING if options.get(name) is not None}


def is_code_to_lift(target: str, lifting: Mapping[str, str]) -> bool:
    """Whether the target is a script, a notebook or a test, and no scenario."""
    file = Path(target.partition("::")[0])
    if not lifting and not file.is_file():
        return False
    from crimecheck.detection.scripts.targets import kind_of_target

    if kind_of_target(target, "python" not in lifting) == "scenario":
        if lifting:
            option = next(iter(lifting))
            raise CrimecheckError(f"--{option} is for scripts, and {target} is a scenario.")
        return False
    return True


def _may_hold_scenarios(target: str) -> bool:
    """A file may get its scenarios from another, so one that speaks of them is imported."""
    file = Path(target.partition("::")[0])
    words = rb"(?i)(import|from) crimecheck|scenario"
    return file.suffix.lower() == ".py" and bool(re.search(words, file.read_bytes()))


def parse_value(text: str) -> Any:
    """A Python literal where the text is one, and otherwise the text."""
    words = {"true": True, "false": False, "none": None, "inf": float("inf")}
    try:
        return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError):
        return words.get(text.strip().lower(), text)


def parse_knobs(
    settings: list[str] | None, parse: Callable[[str], Any] = parse_value
) -> dict[str, Any]:
    """Words of the form name=value, as a dict. `parse` reads each value."""
    knobs = {}
    for setting in settings or []:
        knob, equals, value = setting.partition("=")
        if not equals:
            raise CrimecheckError(f"Write this as knob=value; got {setting!r}.")
        if knob.strip() in knobs:
            raise CrimecheckError(f"{knob.strip()} is given twice. Give it once.")
        knobs[knob.strip()] = parse(value)
    return knobs


def import_functions(references: list[str] | None) -> dict[str, Any]:
    """Functions by their own names, or by the whole reference where two share a name."""
    from crimecheck.core.modules import import_function

    references = references or []
    names = [reference.rpartition("::")[2] for reference in references]
    return {
        name if names.count(name) == 1 else reference: import_function(reference)
        for name, reference in zip(names, references, strict=True)
    }


def select(
    targets: list[str],
    settings: list[str] | None = None,
    solver: str | None = None,
    tags: list[str] | None = None,
    lifting: Mapping[str, str] | None = None,
) -> list["Recipe"]:
    """The scenarios that a command line names. Each takes those of the knobs that it has."""
    from crimecheck.core.modules import import_function
    from crimecheck.core.targets import find_recipes

    knobs = parse_knobs(settings)
    code = [
        target
        for target in targets
        if is_code_to_lift(target, lifting or {}) and (lifting or not _may_hold_scenarios(target))
    ]
    named = [target for target in targets if target not in code]
    recipes = find_recipes(named, tags or ()) if named else []
    recipes += [_lifted(target, lifting or {}) for target in code]
    if solver:
        swapped = import_function(solver)
        recipes = [replace(recipe, solver=swapped, solver_target=solver) for recipe in recipes]
    # A knob that no scenario has is passed on all the same, so that a misspelling is refused.
    known = {knob for recipe in recipes for knob in recipe.defaults}
    return [
        recipe.with_knobs(
            **{k: value for k, value in knobs.items() if k in recipe.defaults or k not in known}
        )
        for recipe in recipes
    ]


def _lifted(target: str, lifting: Mapping[str, Any]) -> "Recipe":
    """A script's validation, turned into a scenario with no knobs."""
    from crimecheck.core.registry import Recipe
    from crimecheck.detection.lab.lifting import from_script

    scenario = from_script(target, **lifting)
    return Recipe(scenario.name, lambda: scenario)


def select_one(
    target: str, settings: list[str] | None = None, solver: str | None = None
) -> "Recipe":
    """As `select`, for a command that studies one scenario and refuses a glob of several."""
    recipes = select([target], settings, solver)
    if len(recipes) > 1:
        names = ", ".join(str(recipe.target) for recipe in recipes)
        raise CrimecheckError(f"{target} names {len(recipes)} scenarios. Choose one of: {names}.")
    return recipes[0]
