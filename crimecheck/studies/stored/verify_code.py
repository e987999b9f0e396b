"""Finding a stored run's scenario in the code at hand, and naming what differs there."""

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.modules import import_function
from crimecheck.core.registry import Recipe
from crimecheck.core.scenario import Scenario
from crimecheck.core.targets import find_recipes
from crimecheck.execution.study import Study
from crimecheck.runner.run import study_of
from crimecheck.storage import environment, files
from crimecheck.storage.fingerprint import Ingredients
from crimecheck.storage.records import Record, knob_text, knob_value

_MOST_NAMED = 8


def rebuilt(record: Record, given: list[Scenario | Recipe], folder: Path, store: Path) -> Study:
    """`folder` is where the run was made. Raises CrimecheckError if the scenario is not found."""
    source = _source(record, given, folder, store)
    if isinstance(source, Recipe):
        source = source.with_knobs(**_knobs(record, source))
        if record.solver and source.solver is None:
            solver = import_function(_located(record.solver, folder, store))
            source = replace(source, solver=solver, solver_target=record.solver)
        if not record.options["from_function"]:
            source = Study.of(source).scenario
    options = record.options
    return study_of(
        source, record.seed, record.level, options["timeout"], options["rebuild"], record.holdout
    )


def _source(
    record: Record, given: list[Scenario | Recipe], folder: Path, store: Path
) -> Scenario | Recipe:
    if not given and record.target is None:
        raise CrimecheckError(
            "The store does not know where its scenario is defined. Name it: crimecheck verify "
            "STORE file.py::function, or cc.verify(store, scenario)."
        )
    choices: list[Any] = given or find_recipes([_located(record.target or "", folder, store)])
    for choice in choices:
        if choice.name == record.name:
            return choice  # type: ignore[no-any-return]
    for choice in choices:  # a Scenario that was built by hand goes by its generator's name
        with contextlib.suppress(CrimecheckError):
            if isinstance(choice, Recipe) and choice.function().name == record.name:
                return choice
    raise CrimecheckError(f"No scenario at hand is named {record.name!r}.")


def _located(target: str, folder: Path, store: Path) -> str:
    """A reviewer's copy of a file lies in the working folder, or beside the store."""
    path, separator, function = target.partition("::")
    if not path.endswith(".py"):
        return target
    inside = moved(path, folder)
    places = [Path(inside), store.parent / inside, folder / path]
    return f"{next((p for p in places if p.is_file()), path)}{separator}{function}"


def moved(path: str, folder: Path) -> str:
    """A path within the author's working folder, as one within ours."""
    return str(Path(path).relative_to(folder)) if Path(path).is_relative_to(folder) else path


def _knobs(record: Record, recipe: Recipe) -> dict[str, Any]:
    knobs = {}
    for knob, text in record.knobs.items():
        default = recipe.defaults.get(knob)
        if knob in recipe.defaults and knob_text(default) == text:
            knobs[knob] = default
            continue
        try:
            value = knob_value(text)
        except ValueError:
            raise CrimecheckError(
                f"Its knob {knob} was {text}, which a store cannot hold. Pass the scenario with "
                "that knob set: cc.verify(store, functools.partial(function, ...))."
            ) from None
        knobs[knob] = np.array(value) if isinstance(default, np.ndarray) else value
    return knobs


def changed_code(then: Ingredients, now: Ingredients, same_place: bool) -> list[str]:
    """On another machine, what differs only as machines do is no change."""
    changed: dict[str, list[str]] = {"code": [], "value": [], "package": []}
    for (kind, name), old in then.items():
        new = now.get((kind, name))
        if new is None:
            changed[kind].append(f"{name} (no longer used)")
        elif new.digest != old.digest and (same_place or new.portable != old.portable):
            changed[kind].append(name)
    changed["code"] += [
        f"{name} (new)" for kind, name in now.keys() - then.keys() if kind == "code"
    ]
    what = {"code": "code", "value": "values"}
    return [
        f"Changed {what[kind]}: {listed(sorted(changed[kind]))}." for kind in what if changed[kind]
    ]


def changed_files(read: dict[str, tuple[str, str | None]], folder: Path, store: Path) -> list[str]:
    changed = []
    for path, digests in read.items():
        inside = moved(path, folder)
        places = [Path(inside), store.parent / inside, folder / path]
        here = next((place for place in places if place.exists()), places[0])
        if (digest := files.digest_of(str(here))) not in digests:
            changed.append(inside + " (missing)" * (digest == files.MISSING))
    return [f"Changed files: {listed(changed)}."] if changed else []


def other_versions(session: dict[str, Any]) -> list[str]:
    then = session["packages"] | {name: session[name] for name in ("python", "platform")}
    now = environment.packages() | environment.machine()
    return [
        f"{name} {then[name]} → {now[name]}"
        for name in then
        if now.get(name, then[name]) != then[name]
    ]


def listed(items: list[Any]) -> str:
    more = f" and {len(items) - _MOST_NAMED:,} more" if len(items) > _MOST_NAMED else ""
    return ", ".join(map(str, items[:_MOST_NAMED])) + more
