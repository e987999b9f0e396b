"""Finding a stored run's scenario in the code at hand, and naming what differs there."""

import contextlib
from collections.abc import Sequence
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
from crimecheck.runner.contestant import Contestant
from crimecheck.runner.run import study_of
from crimecheck.runner.stored_fingerprint import solver_name_in
from crimecheck.storage import environment, files
from crimecheck.storage.fingerprint import Ingredients
from crimecheck.storage.identity import knob_text, knob_value
from crimecheck.storage.paths import located, within
from crimecheck.storage.records import Record
from crimecheck.studies.stored.verify_result import Verified, listed

_LARGEST_TEXT_FILE = 50_000_000  # bytes that are read whole, to try other line endings


def rebuilt(record: Record, given: list[Scenario | Recipe], folder: str, store: Path) -> Study:
    """`folder` is where the run was made. Raises CrimecheckError if the scenario is not found."""
    source = _source(record, given, folder, store)
    if isinstance(source, Recipe):
        if record.options.get("contestant"):  # its solver kept the scenario's model
            source = Contestant.of(source)
        source = source.with_knobs(**_knobs(record, source))
        if record.solver and source.solver is None:
            solver = import_function(_located(record.solver, folder, store))
            source = replace(source, solver=solver, solver_target=record.solver)
        if not record.options["from_function"]:
            source = Study.of(source).scenario
    key, at_hand = record.key, solver_name_in(source)
    by_hand = not (key.own_solver or key.solver_target)
    if by_hand and at_hand is not None and key.solver_name not in (None, at_hand):
        raise CrimecheckError(
            f"Its solver was {key.solver_name}, and the scenario at hand has "
            f"{at_hand}. Pass that scenario: cc.verify(store, scenario)."
        )
    options = record.options
    return study_of(
        source, record.seed, record.level, options["timeout"], options["rebuild"], record.holdout
    )


def _source(
    record: Record, given: list[Scenario | Recipe], folder: str, store: Path
) -> Scenario | Recipe:
    """The run's scenario among those given, or else from the file that the store names."""
    if not given and record.target is None:
        raise CrimecheckError(
            "The store does not know where its scenario is defined. Name it: crimecheck verify "
            "STORE file.py::function, or cc.verify(store, scenario)."
        )
    choices: Sequence[Scenario | Recipe] = given or find_recipes(
        [_located(record.target or "", folder, store)]
    )
    named = [choice for choice in choices if choice.name == record.name]
    for choice in named:  # several may have one name, each with its own solver
        if record.key.solver_name in (None, solver_name_in(choice)):
            return choice
    if named:
        return named[0]
    for choice in choices:  # a Scenario that was built by hand goes by its generator's name
        with contextlib.suppress(CrimecheckError):
            if isinstance(choice, Recipe) and choice.function().name == record.name:
                return choice
    raise CrimecheckError(f"No scenario at hand is named {record.name!r}.")


def _located(target: str, folder: str, store: Path) -> str:
    """The target, with the path of its file as it is on this computer."""
    path, separator, function = target.partition("::")
    return (
        f"{located(path, folder, store)}{separator}{function}" if path.endswith(".py") else target
    )


def _knobs(record: Record, recipe: Recipe) -> dict[str, Any]:
    """The stored knobs as values. One that is no plain value must be the recipe's default."""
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


def changed_code(
    then: Ingredients, now: Ingredients, *, same_place: bool, same_release: bool
) -> list[str]:
    """Name the functions and values that differ.

    same_place: the folder, the versions and the arithmetic are the author's. Elsewhere only what a
        person wrote is compared, and computed values are left to the replay.
    same_release: whether values were digested as they are now. If not, only code is compared.
    """
    kinds = ["code"]
    if same_release:
        kinds += ["value", "built"] if same_place else ["value"]
    changed: dict[str, list[str]] = {"code": [], "values": []}
    for (kind, name), old in then.items():
        names, new = changed["code" if kind == "code" else "values"], now.get((kind, name))
        if kind not in kinds:
            continue
        if new is None:
            names.append(f"{name} (no longer used)")
        elif new.digest != old.digest and (same_place or new.portable != old.portable):
            names.append(name)
    if same_release:
        added = now.keys() - then.keys()
        changed["code"] += [f"{name} (new)" for kind, name in added if kind == "code"]
    return [f"Changed {what}: {listed(sorted(names))}." for what, names in changed.items() if names]


def check_files(
    read: dict[str, tuple[str, str | None]], folder: str, store: Path, result: Verified
) -> None:
    """Hold the files that a run read to their digests.

    A program, and what lies outside the author's folder, is another on a reviewer's computer even
    when all is well. So those are named, and the replay decides.
    """
    changed: list[str] = []
    foreign: list[str] = []
    for path, digests in read.items():
        here, inside = located(path, folder, store), within(path, folder)
        digest = files.digest_of(str(here))
        if digest in digests or _with_other_line_ends(here) in digests:
            continue
        name = inside.as_posix() + (" (missing)" if digest == files.MISSING else "")
        elsewhere = Path(folder) != Path.cwd()
        is_foreign = elsewhere and (bool(inside.anchor) or here.is_dir() or _is_compiled(here))
        (foreign if is_foreign else changed).append(name)
    if changed:
        result.add("changed", [f"Changed files: {listed(changed)}."])
    if foreign:
        result.notes.append(f"Programs, folders or outside files differ here: {listed(foreign)}.")


def _with_other_line_ends(file: Path) -> str:
    """The digest of a text file as Git would check it out on the other kind of system."""
    try:
        if not file.is_file() or file.stat().st_size > _LARGEST_TEXT_FILE:
            return ""
        data = file.read_bytes()
    except OSError:
        return ""
    old, new = (b"\r\n", b"\n") if b"\r\n" in data else (b"\n", b"\r\n")
    return environment.short_hash(data.replace(old, new))


def _is_compiled(file: Path) -> bool:
    """By the first bytes of a program or a library on Linux, Windows and macOS."""
    with contextlib.suppress(OSError):
        if file.is_file():
            with file.open("rb") as opened:
                return opened.read(4).startswith((b"\x7fELF", b"MZ\x90", b"\xcf\xfa\xed\xfe"))
    return False


def other_versions(session: dict[str, Any]) -> list[str]:
    """What is installed both here and there, in different versions."""
    then = session["packages"] | {name: session[name] for name in ("python", "platform")}
    now = environment.packages() | environment.interpreter()
    return [
        f"{name} {then[name]} → {now[name]}"
        for name in then
        if now.get(name, then[name]) != then[name]
    ]
