"""Scenario functions, by name."""

import functools
import importlib.metadata
import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, TypeVar

from crimecheck.core.errors import CrimecheckError, describe_exception, require_count, suggest
from crimecheck.core.modules import import_file
from crimecheck.core.scenario import DEFAULT_REPLICATES, Origin, Scenario, names_by_builder
from crimecheck.core.settings import read_settings
from crimecheck.core.signatures import location_of, name_of, named_parameters, takes_any_name
from crimecheck.core.types import Function

ScenarioFunction: TypeAlias = Callable[..., Scenario]
F = TypeVar("F", bound=ScenarioFunction)


@dataclass(frozen=True, eq=False)
class Recipe:
    """A scenario function with all that is known of it, and the knobs and solver to use."""

    name: str
    function: ScenarioFunction
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    tags: tuple[str, ...] = ()
    replicates: int = DEFAULT_REPLICATES
    expect: dict[str, Any] = field(default_factory=dict)
    knobs: dict[str, Any] = field(default_factory=dict)
    solver: Function | None = None
    # How the command line names the function and the swapped solver, where it can.
    target: str | None = None
    solver_target: str | None = None

    @property
    def defaults(self) -> dict[str, Any]:
        """Knob -> the value that `build` uses."""
        return named_parameters(self.function) | self.knobs

    @property
    def description(self) -> str:
        function = getattr(self.function, "func", self.function)
        return (inspect.getdoc(function) or "").partition("\n")[0]

    def with_knobs(self, /, **knobs: Any) -> "Recipe":
        """A copy with these knobs set."""
        unknown = [knob for knob in knobs if knob not in self.defaults]
        if unknown and not takes_any_name(self.function):
            raise CrimecheckError(
                f"{self.name} has no knob {unknown[0]!r}. {suggest(unknown[0], self.defaults)}"
            )
        return replace(self, knobs=self.knobs | knobs)

    def build(self, /, **knobs: Any) -> Scenario:
        """Call the function, swap the solver in, and note where the scenario came from."""
        knobs = self.with_knobs(**knobs).knobs
        try:
            scenario = self.function(**knobs)
        except CrimecheckError:
            raise
        except Exception as error:
            setting = f" with {knobs}" if knobs else ""
            raise CrimecheckError(
                f"Building {self.name}{setting} raised {describe_exception(error)}"
            ) from error
        if not isinstance(scenario, Scenario):
            raise CrimecheckError(
                f"{self.name} must return a Scenario; it returned {type(scenario).__name__}."
            )
        scenario = scenario.replace(**({"solver": self.solver} if self.solver else {}))
        reachable = self.solver is None or self.solver_target is not None
        target = self.target if reachable else None
        # A registered name is what commands and stores know it by, so that one always holds.
        name = scenario.name if scenario.is_named and self.name not in _recipes else self.name
        return scenario.with_origin(
            Origin(name, target, knobs, self.solver_target, self.replicates)
        )


# What calls accept as a scenario: itself, its function, or its registered name.
ScenarioLike: TypeAlias = Scenario | ScenarioFunction | Recipe | str

_recipes: dict[str, Recipe] = {}


def register(
    name: str,
    *,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    tags: Iterable[str] = (),
    replicates: int = DEFAULT_REPLICATES,
    expect: Mapping[str, Any] | None = None,
) -> Callable[[F], F]:
    """File a scenario function under `name`, and return it unchanged.

    Parameters
    ----------
    name
        What commands, stores and `load` know it by, such as `"family/case"`.
    ranges
        Knob -> (off, worst plausible).
    tags
        Words by which a command may select it.
    replicates
        The default length of a run.
    expect
        The verdict and the limits that `run --check` enforces.

    Returns
    -------
    callable
        The decorator.

    Notes
    -----
    `expect` may hold these keys. A limit on a score is one number, or a dict by parameter.

    - `verdict`: the audit's verdict. Without it, the audit must pass.
    - `min_coverage`, `max_coverage`: the first counts a failed fit or a missing interval as a miss.
    - `max_bias`, `max_rel_bias`, `max_rmse`: a field's are relative. A bias that follows a drawn
      truth, or belongs to one member of a list, fails too, as does a stretch of a drawn truth's
      range that is surely over twice the limit. `max_rmse` is undecided while the run has met too
      little of a heavy-tailed noise's variance.
    - `max_width`: how many times wider than needed the intervals may be; 5 beside `min_coverage`.
    - `max_failures`: the share of fits that may fail; 0.05 by default, and no limit with None.
    - `min_NAME`, `max_NAME`: the mean of the metric NAME.

    A limit fails when the score is beyond it by more than Monte Carlo error explains, with a risk
    of 1% shared among the limits. It passes when the score is within it and the run excludes a
    gross breach with 95% confidence: 0.05 in coverage, 0.25 in failed fits, or 1.5 times a limit on
    bias or RMSE. Anything else is undecided, as is a scenario with no `expect`, or a solver that
    carries state and is not rebuilt.

    Examples
    --------
    >>> import crimecheck as cc
    >>> @cc.register("scale/offset", ranges={"offset": (0.0, 0.5)})
    ... def scale(offset=0.1):
    ...     return cc.Scenario(
    ...         truth={"mass": 2.0},
    ...         x=None,
    ...         generator=lambda x, mass: [mass + offset],
    ...         noise=cc.noise.Gaussian(0.1),
    ...         solver=lambda x, y: y,
    ...     )
    >>> cc.load("scale/offset", offset=0.5).generate({"mass": 2.0})
    array([2.5])
    """
    if not isinstance(name, str) or not name:
        raise CrimecheckError('register needs a name: @cc.register("family/case").')

    def file(function: F) -> F:
        recipe = Recipe(
            name,
            function,
            {knob: checked_range(knob, ends) for knob, ends in (ranges or {}).items()},
            (tags,) if isinstance(tags, str) else tuple(tags),
            require_count("replicates", replicates),
            dict(expect or {}),
            target=name,
        )
        recipe.with_knobs(**recipe.ranges)
        # The same function may come again, as when a notebook cell is run twice.
        if name in _recipes and name_of(_recipes[name].function) != name_of(function):
            raise CrimecheckError(
                f"The name {name!r} is taken, by {location_of(_recipes[name].function)}. "
                "Choose another."
            )
        _recipes[name] = recipe
        if code := getattr(function, "__code__", None):
            names_by_builder[code] = name
        return function

    return file


def checked_range(knob: str, ends: Any) -> tuple[float, float]:
    """A knob's (off, worst plausible), which may run downwards."""
    try:
        off, worst = ends
        if 0 < abs(worst - off) < float("inf"):
            return off, worst
    except (TypeError, ValueError):
        pass
    raise CrimecheckError(
        f"The range of {knob!r} must be two different finite numbers, (off, worst plausible); "
        f"got {ends!r}."
    )


@functools.cache
def _load_entry_points() -> None:
    for entry in importlib.metadata.entry_points(group="crimecheck.scenarios"):
        try:
            entry.load()
        except Exception as error:
            raise CrimecheckError(
                f"Loading the scenarios in {entry.value} raised {describe_exception(error)}"
            ) from error


def registered(*, discover: bool = True) -> dict[str, Recipe]:
    """Every scenario, after loading installed packages and the files in `[tool.crimecheck]`."""
    if discover:
        _load_entry_points()
        settings, folder = read_settings()
        for path in settings.get("scenarios", []):
            import_file(folder / str(path))
    return dict(sorted(_recipes.items()))


def load(name: str, /, **knobs: Any) -> Scenario:
    """Build the scenario that is registered as `name`.

    Parameters
    ----------
    name
        As `crimecheck list` shows it.
    **knobs
        Keyword arguments for its function.

    Returns
    -------
    Scenario

    Examples
    --------
    >>> import crimecheck as cc
    >>> cc.load("ring/exact").name
    'ring/exact'
    """
    return as_recipe(name).build(**knobs)


def as_recipe(source: ScenarioLike) -> Recipe:
    """The recipe of a name, a scenario function or a `functools.partial` of one."""
    if isinstance(source, Recipe):
        return source
    if isinstance(source, str | os.PathLike):
        source, recipes = str(source), registered()
        if source not in recipes:
            if source.partition("::")[0].lower().endswith((".py", ".ipynb")):
                raise CrimecheckError(
                    f"{source!r} is a file, not the name of a scenario. To audit a script, a "
                    f"notebook or tests, use cc.audit_script({source!r})."
                )
            raise CrimecheckError(f"No scenario is named {source!r}. {suggest(source, recipes)}")
        return recipes[source]
    if isinstance(source, Scenario):
        raise CrimecheckError(
            "This turns knobs, so it needs the scenario function or its registered name, not the "
            "Scenario that it returned: pass decay, not decay()."
        )
    if not callable(source):
        raise CrimecheckError(
            "Expected a Scenario, a function that returns one, or a registered name; "
            f"got {type(source).__name__}."
        )
    for recipe in _recipes.values():
        if recipe.function is source:
            return recipe
    if isinstance(source, functools.partial) and not source.args:
        return as_recipe(source.func).with_knobs(**source.keywords)
    return Recipe(name_of(source), source)


def as_scenario(source: ScenarioLike) -> Scenario:
    """The scenario itself, or the one that a name or a function builds."""
    return source if isinstance(source, Scenario) else as_recipe(source).build()
