"""What a study is made of, and how a store names it."""

import contextlib
import functools
import json
import sys
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.layout import outputs
from crimecheck.core.registry import Recipe, registered
from crimecheck.core.scenario import Scenario
from crimecheck.core.seeds import Stream, preserved_globals, seed_globals
from crimecheck.core.signatures import name_of
from crimecheck.core.types import Function
from crimecheck.execution.parcel import Pickled
from crimecheck.execution.simulation import model_arguments
from crimecheck.execution.study import Study
from crimecheck.execution.workers import WorkerLost, Workers
from crimecheck.runner.contestant import Contestant
from crimecheck.storage import environment, files
from crimecheck.storage.fingerprint import Fingerprint
from crimecheck.storage.identity import StudyKey, knob_text, label_of
from crimecheck.storage.paths import portable_target

# The workers' copies of studies whose code was found to be the same as this process has.
_checked: weakref.WeakSet[Study] = weakref.WeakSet()


def fingerprint_of(study: Study) -> Fingerprint:
    """Call it before the solver has run."""
    scenario = study.scenario
    roles = [role.name for role in fields(scenario) if role.init and role.name[0] != "_"]
    roles = [role for role in roles if role not in ("name", "geometry")]  # these change no fit
    parts = {f"the scenario's {role}": getattr(scenario, role) for role in roles}
    if isinstance(source := study.source, Recipe):
        given = {"the scenario function": source.function, "the swapped solver": source.solver}
        given |= {f"the knob {knob}": value for knob, value in sorted(source.knobs.items())}
        return Fingerprint(given, parts)
    return Fingerprint(parts, {})


def digest_of(
    study: Study, fingerprint: Fingerprint, packages: dict[str, str], reduce: bool
) -> str:
    """The files that were read are not in it: they are known only later, and checked apart."""
    # The seed, the level, the timeout, and whatever other switch a study has.
    plain = {name: value for name, value in study.__getstate__().items() if np.isscalar(value)}
    settings = {name: str(value) for name, value in plain.items()}, bool(reduce)
    pieces = sorted((*key, piece.digest) for key, piece in fingerprint.ingredients.items())
    installed = packages, environment.interpreter()
    whole = [study.scenario.name, settings, pieces, installed, _first_prediction(study)]
    return environment.short_hash(json.dumps(whole).encode())


def _first_prediction(study: Study) -> str | None:
    """The verdict rests on the model, which a replay does not call unless the solver does."""
    scenario = study.scenario
    if scenario.model is None or scenario.model is scenario.generator:
        return None
    with contextlib.suppress(CrimecheckError), preserved_globals(), np.errstate(all="ignore"):
        seed_globals(study.seed, Stream.TRUTH, 0)
        prediction = outputs(scenario.predict(model_arguments(scenario, study.first.target, {})))
        # In single precision, since threads may change the last digits.
        parts = [np.asarray(part).astype(np.complex64).tobytes() for part in prediction.values()]
        return environment.short_hash(b"".join(parts))
    return None


def knobs_of(study: Study) -> dict[str, str]:
    """The knobs that were set, as text."""
    origin = study.scenario.origin
    return {knob: knob_text(value) for knob, value in origin.knobs.items()} if origin else {}


def key_of(study: Study) -> StudyKey:
    """What tells this study from others in a store's history."""
    scenario, source = study.scenario, study.source
    origin = scenario.origin
    target = portable_target(origin.solver) if origin else None
    swapped = target is not None or (isinstance(source, Recipe) and source.solver is not None)
    label = label_of(scenario.name, knobs_of(study), target)
    own = origin is not None and not swapped
    name = solver_name_in(source) or solver_name(scenario.solver)
    return StudyKey(scenario.name, label, target, name, own)


def solver_name_in(source: Scenario | Recipe) -> str | None:
    """What a store calls this one's solver; None if a scenario function is still to choose it."""
    if source.solver is None:
        return None
    if isinstance(source, Contestant) and source.label and not source.solver_target:
        return source.label
    return solver_name(source.solver)


def solver_name(solver: Any) -> str:
    """`file.py::name` of a function, or else what an object calls itself."""
    while isinstance(solver, functools.partial):
        solver = solver.func
    name = getattr(solver, "__qualname__", name_of(solver)).replace(".<locals>", "")
    namespace = getattr(solver, "__globals__", {})
    if "<lambda>" in name:  # it goes by the global that holds it, if one does
        name = next((key for key, value in namespace.items() if value is solver), name)
    return f"{Path(file).name}::{name}" if (file := namespace.get("__file__")) else str(name)


def target_of(study: Study) -> str | None:
    """How another process can find the scenario again, if it can."""
    origin, source = study.scenario.origin, study.source
    if origin is None or (isinstance(source, Recipe) and source.solver and not origin.solver):
        return None
    recipe = source if isinstance(source, Recipe) else registered(discover=False).get(origin.name)
    if recipe is None or origin.target not in (None, origin.name):
        return portable_target(origin.target)
    function = getattr(recipe.function, "held_out_from", recipe.function)
    module, name = getattr(function, "__module__", ""), getattr(function, "__name__", "")
    namespace = vars(sys.modules[module]) if module in sys.modules else {}
    file = namespace.get("__file__") or ""
    # To import a script would be to run all of it again.
    is_plain_file = file.endswith(".py") and module != "__main__" and "." not in module
    if is_plain_file and namespace.get(name) is function and not environment.is_installed(file):
        return portable_target(f"{file}::{name}")
    return origin.target


def _code_in(fingerprint: Fingerprint) -> dict[str, set[str]]:
    """The digests of the user's functions, by name. Several closures may share a name."""
    code: dict[str, set[str]] = {}
    for (kind, name), ingredient in fingerprint.ingredients.items():
        if kind == "code":
            code.setdefault(name.partition(" #")[0], set()).add(ingredient.digest)
    return code


@dataclass(frozen=True, eq=False)
class _Watched:
    """A task that also tells which files it used. It runs only where the code is as expected."""

    task: Function
    code: dict[str, set[str]]

    def __call__(self, subject: Any, *arguments: Any) -> tuple[Any, dict[str, files.FileUse]]:
        if isinstance(subject, Study) and subject not in _checked:
            for name, digests in _code_in(fingerprint_of(subject)).items():
                if name in self.code and not digests & self.code[name]:
                    raise CrimecheckError(
                        f"A worker has loaded another version of {name} than this process has. "
                        "Reload the file here, or undo the edit, and run again."
                    )
            _checked.add(subject)
        with files.watching():
            return self.task(subject, *arguments), files.close_study()


class WatchedWorkers(Workers):
    """The same workers, reporting the files that they use."""

    def __init__(self, workers: Workers, fingerprint: Fingerprint) -> None:
        vars(self).update(vars(workers))
        self._inner, self._code = workers, _code_in(fingerprint)

    def call(self, parcel: Pickled, task: Function, *arguments: Any, fits: float = 1) -> Any:
        result, seen = self._inner.call(parcel, _Watched(task, self._code), *arguments, fits=fits)
        files.merge(seen)
        return result

    def spread(
        self, parcel: Pickled, task: Function, spans: Iterable[range], unit: int = 1
    ) -> Iterator[tuple[range, Any]]:
        for span, result in self._inner.spread(parcel, _Watched(task, self._code), spans, unit):
            if not isinstance(result, WorkerLost):
                result, seen = result
                files.merge(seen)
            yield span, result
