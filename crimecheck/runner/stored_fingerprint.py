"""All that could change a study's results, and how a store names the study."""

import json
import sys
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.registry import Recipe, registered
from crimecheck.core.types import Function
from crimecheck.execution.parcel import Pickled
from crimecheck.execution.study import Study
from crimecheck.execution.workers import WorkerLost, Workers
from crimecheck.storage import environment, files
from crimecheck.storage.fingerprint import Fingerprint

FIRST_DATA = "the first noise-free data"
_emptied: set[Any] = set()
_checked: weakref.WeakSet[Study] = weakref.WeakSet()


def fingerprint_of(study: Study) -> Fingerprint:
    """Call it before the solver has run."""
    fingerprint = _walked(study)
    # A cache that was filled before anyone watched would hide the files behind it.
    for cache in set(fingerprint.caches) - _emptied:
        cache.cache_clear()
        _emptied.add(cache)
    return fingerprint


def _walked(study: Study) -> Fingerprint:
    scenario = study.scenario
    names = [each.name for each in fields(scenario) if each.init and each.name[0] != "_"]
    parts = {f"the scenario's {name}": getattr(scenario, name) for name in names}
    parts[FIRST_DATA] = study.first.clean
    if isinstance(source := study.source, Recipe):
        given = {"the scenario function": source.function, "the swapped solver": source.solver}
        given |= {f"the knob {knob}": value for knob, value in sorted(source.knobs.items())}
        return Fingerprint(given, parts)
    return Fingerprint(parts, {})


def digest_of(
    study: Study, fingerprint: Fingerprint, packages: dict[str, str], reduce: bool
) -> str:
    """The files that were read are not in it: they are known only later, and checked apart."""
    settings = study.seed, study.level, study.timeout, bool(study.rebuild), bool(reduce)
    pieces = sorted((*key, each.digest) for key, each in fingerprint.ingredients.items())
    whole = [study.scenario.name, settings, pieces, packages, environment.machine()]
    return environment.short_hash(json.dumps(whole).encode())


def target_of(study: Study) -> str | None:
    """How another process can find the scenario again, if it can."""
    origin, source = study.scenario.origin, study.source
    if origin is None or (isinstance(source, Recipe) and source.solver and not origin.solver):
        return None
    recipe = source if isinstance(source, Recipe) else registered(discover=False).get(origin.name)
    if recipe is None or origin.target not in (None, origin.name):
        return origin.target
    function = getattr(recipe.function, "held_out_from", recipe.function)
    module, name = (getattr(function, each, "") for each in ("__module__", "__name__"))
    namespace = vars(sys.modules[module]) if module in sys.modules else {}
    file = namespace.get("__file__") or ""
    # To import a script would be to run all of it again.
    is_plain_file = file.endswith(".py") and module != "__main__" and "." not in module
    if is_plain_file and namespace.get(name) is function and not environment.is_installed(file):
        path = Path(file)
        return (
            f"{path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path}::{name}"
        )
    return origin.target


def _code_in(fingerprint: Fingerprint) -> dict[str, set[str]]:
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
            for name, digests in _code_in(_walked(subject)).items():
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
