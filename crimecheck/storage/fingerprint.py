"""The code and values that a scenario can reach, each under a name that a person can find.

A stored run is also replayed before it is reused, and that sees any change to most fits, however
it came about. The fingerprint is for the changes that a few replicates would miss: a branch that
one fit in a thousand takes, its threshold, one member of a family of truths. Watching the code run
would miss those too, so the compiled code is followed, through globals, closures and imports.
"""

import builtins
import contextlib
import functools
import importlib.util
import os
import re
import sys
from collections import Counter, deque
from collections.abc import Iterable
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeAlias

from crimecheck.core.seeds import preserved_globals
from crimecheck.storage import files
from crimecheck.storage.bytecode import Reach, reach_of, source_digest
from crimecheck.storage.contents import Contents, Ingredient
from crimecheck.storage.environment import is_installed
from crimecheck.storage.library_settings import fatal_warnings, modules_along, settings_of

# By kind and name. The kinds are "code", "value", and "built": a value that follows from those;
# and "setting", which is made on an installed module and is left out when a store is verified.
Ingredients: TypeAlias = dict[tuple[str, str], Ingredient]

# Code that uses one of these names may reach any global.
_ANY_GLOBAL = {"globals", "eval", "exec", "modules"}
# What Python keeps in a class for itself.
_BOOKKEEPING = re.compile(
    r"__(module|doc|dict|weakref|annotat\w+|dataclass_\w+|slotnames|firstlineno|orig_bases"
    r"|parameters|static_attributes)__|_abc_impl"
)
_FILE_NAME = re.compile(r"[^\s*?{}%]{0,250}\w\.[A-Za-z]\w{0,7}")
_STEM = re.compile(r"[A-Za-z]\w+_")
_LONGEST_PATH = 1000
_MOST_TEXTS = 5000  # each is looked for on the disk
_COMPILED = (".so", ".pyd")
_CACHE = type(functools.cache(len))

# What runs in this process did to values: a counter, a cache. Each is (holder, name, digest after)
# -> (the holder, kept so that its id stays its own; the value before).
_left_by_runs: dict[tuple[int, str, str], tuple[Any, Ingredient]] = {}
_MOST_REMEMBERED = 256
_REPLACED = int, float, complex, str, bytes, tuple, frozenset, type(None)  # never changed in place


class Fingerprint:
    """Of `given` (what the user wrote) and `built` (what a scenario function made from that).

    `ingredients` holds the digest of each piece of code and each value.
    """

    def __init__(self, given: dict[str, Any], built: dict[str, Any]) -> None:
        self._roots = given, built
        self.ingredients: Ingredients = {}
        self._as_found: dict[tuple[str, str], tuple[Any, str]] = {}  # holder and digest
        self._names: dict[int, tuple[Any, Any]] = {}  # of the code that was met, by its id
        self._taken: Counter[tuple[str, str]] = Counter()
        self._globals: set[tuple[int, str]] = set()
        self._waiting: deque[tuple[str, Any, Any]] = deque()  # name, holder and value
        self._texts: set[str] = set()  # any of them may name a file or a variable
        self._folders = {Path()}
        self._reads_environment = False
        self._libraries: dict[str, ModuleType] = {}  # the installed modules that the code uses
        self._attributes: set[str] = set()  # every name in the code
        with files.unwatched(), preserved_globals():
            for kind, roots in (("value", given), ("built", built)):
                self._waiting.extend((name, value, value) for name, value in roots.items())
                self._add_waiting(kind)
            self._waiting.append(("the warnings that raise", None, fatal_warnings()))
            for name, module in sorted(self._libraries.items()):
                if settings := settings_of(module, self._attributes | self._texts):
                    self._waiting.append((f"the settings of {name}", module, settings))
            self._add_waiting("setting")
        if self._reads_environment:
            for name in self._named_variables():
                value = Contents(os.environ[name], self._name_of).ingredient
                self.ingredients["value", f"environment variable {name}"] = value

    def forgive_own_changes(self) -> None:
        """After a run: what it did to its own counters and caches is no change by the user."""
        for key, (holder, digest) in Fingerprint(*self._roots)._as_found.items():
            if key in self._as_found and self._as_found[key][1] != digest:
                _left_by_runs[id(holder), key[1], digest] = holder, self.ingredients[key]
        for oldest in list(_left_by_runs)[:-_MOST_REMEMBERED]:
            del _left_by_runs[oldest]

    def named_files(self) -> dict[str, str]:
        """The digests of files that the code or its values name, also of those not there yet."""
        short = (text for text in self._texts if 0 < len(text) < _LONGEST_PATH and "\n" not in text)
        texts = sorted(short, key=lambda text: (not _FILE_NAME.fullmatch(text), text))
        paths = {
            str(folder / text)
            for text in texts[:_MOST_TEXTS]
            for folder in self._folders
            if _FILE_NAME.fullmatch(text) or os.path.isfile(os.path.join(folder, text))  # noqa: PTH113, PTH118
        }
        return {path: files.digest_of(path) for path in sorted(paths) if files.matters(path)}

    def _named_variables(self) -> list[str]:
        """The environment variables that the code spells out, or builds from a stem: "MINE_"."""
        stems = tuple(text for text in self._texts if _STEM.fullmatch(text))
        return [name for name in os.environ if name in self._texts or name.startswith(stems)]

    def _add_waiting(self, kind: str) -> None:
        while self._waiting:
            self._add_value(kind, *self._waiting.popleft())

    def _note_libraries(self, start: Any, attributes: Iterable[str] = ()) -> None:
        for module in modules_along(start, attributes):
            if not _is_users_module(module) and not module.__name__.startswith("crimecheck"):
                self._libraries[module.__name__] = module

    def _add_value(self, kind: str, name: str, holder: Any, value: Any) -> None:
        """`holder` is the namespace or cell in which a run could replace the value."""
        contents, name = Contents(value, self._name_of), self._unique("value", name)
        found = contents.ingredient
        self._texts |= contents.texts
        holder = holder if isinstance(value, _REPLACED) else value
        self._as_found[kind, name] = holder, found.digest
        earlier = _left_by_runs.get((id(holder), name, found.digest))
        self.ingredients[kind, name] = earlier[1] if earlier else found

    def _unique(self, kind: str, name: str) -> str:
        self._taken[kind, name] += 1
        return name if (count := self._taken[kind, name]) == 1 else f"{name} #{count}"

    def _name_of(self, item: Any) -> Any:
        """What stands for a piece of code inside a value. The code itself is added apart."""
        if id(item) not in self._names:
            if isinstance(item, FunctionType):
                name = self._function(item)
            elif isinstance(item, type):
                name = self._class(item)
            elif isinstance(item, ModuleType):
                name = self._module(item)
            elif isinstance(item, CodeType):
                name = reach_of(item).digest
            elif isinstance(item, _CACHE):
                name = ("cached", item.__wrapped__)
            elif item is os.environ or item is os.getenv:
                name, self._reads_environment = "environment", True
            else:
                self._note_extension(item)
                return None
            self._names[id(item)] = item, name
        return self._names[id(item)][1]

    def _function(self, function: FunctionType) -> Any:
        """A library's function counts by its name. The user's is added, with what it reaches."""
        code = function.__code__
        self._reads_environment |= function is os.getenv
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if _is_library(function):
            name = f"installed {function.__globals__.get('__name__')}.{code.co_qualname}"
            if "<locals>" not in code.co_qualname:
                return name
            # A library's wrapper or closure may hold the user's functions and values.
            return name, function.__defaults__, function.__kwdefaults__, *map(_held, cells.values())
        reach = reach_of(code)
        name = self._unique("code", _label(function.__globals__, code.co_qualname))
        self.ingredients["code", name] = Ingredient(reach.digest, source_digest(code))
        self._waiting.extend(
            (f"{variable} in {name}", cell, _held(cell)) for variable, cell in cells.items()
        )
        extras = function.__defaults__, function.__kwdefaults__, vars(function)
        if any(extras):
            self._waiting.append((f"the defaults and attributes of {name}", function, extras))
        self._follow(reach, function.__globals__)
        return name

    def _follow(self, reach: Reach, namespace: dict[str, Any]) -> None:
        """Queue the globals and modules that a function's code reaches for."""
        self._texts |= reach.texts
        self._folders.add(Path(namespace.get("__file__") or "").parent)
        self._reads_environment |= bool(reach.names & {"environ", "getenv"})
        self._attributes |= reach.names
        for first, *attributes in reach.chains:
            self._note_libraries(namespace.get(first), attributes)
            space, name = namespace, first
            for attribute in attributes:  # of a module, only what is taken from it counts
                module = space.get(name)
                if not _is_users_module(module) or attribute not in vars(module):
                    break
                space, name = vars(module), attribute
            self._add_global(space, name)
        if reach.names & _ANY_GLOBAL:
            self._add_namespace(namespace)
        for module, level, names in reach.imports:
            self._add_import("." * level + module, names, namespace)

    def _add_global(self, namespace: dict[str, Any], name: str) -> None:
        """Queue one global, once however many functions read it."""
        if name in namespace and (id(namespace), name) not in self._globals:
            self._globals.add((id(namespace), name))
            if name != "__name__":  # it depends on how the file was loaded
                self._waiting.append((_label(namespace, name), namespace, namespace[name]))

    def _add_namespace(self, namespace: dict[str, Any]) -> None:
        for name in sorted(namespace):
            if name in ("__getattr__", "__file__") or not name.startswith(("__", "@")):
                self._add_global(namespace, name)

    def _add_import(self, name: str, names: tuple[str, ...], namespace: dict[str, Any]) -> None:
        """An import inside a function. The user's own modules are imported now, to be seen."""
        with contextlib.suppress(Exception):  # if the fit gets that far, it will fail too
            name = importlib.util.resolve_name(name, namespace.get("__package__"))
            top = name.partition(".")[0]
            if top not in sys.modules:
                spec: Any = importlib.util.find_spec(top)
                if not _are_users(
                    [spec.origin] if spec.has_location else spec.submodule_search_locations
                ):
                    return
            elif not _is_users_module(sys.modules[top]):
                self._note_libraries(sys.modules.get(name))
                return
            builtins.__import__(name, fromlist=names)
            space = vars(sys.modules[name])
            if names and all(imported in space for imported in names):
                for imported in names:
                    self._add_global(space, imported)
            else:
                self._name_of(sys.modules[top])
                self._name_of(sys.modules[name])

    def _class(self, kind: type) -> str:
        """A library's class counts by its name, and the user's by its bases and members."""
        module = sys.modules.get(kind.__module__)
        methods = [member for member in vars(kind).values() if isinstance(member, FunctionType)]
        # A class that a file defines may outlive the file's place among the modules.
        is_users = _is_users_module(module) if module else not all(map(_is_library, methods))
        if not is_users:
            return f"installed {kind.__module__}.{kind.__qualname__}"
        self._note_extension(kind)
        name = self._unique(
            "code", "class " + _label(vars(module) if module else {}, kind.__qualname__)
        )
        members = {key: item for key, item in vars(kind).items() if not _BOOKKEEPING.fullmatch(key)}
        self._waiting.append((name, kind, (kind.__bases__, members)))
        return name

    def _module(self, module: ModuleType) -> str:
        """A module of the user's that is passed round whole counts with all its globals."""
        if not _is_users_module(module):
            self._note_libraries(module)
            return f"installed {module.__name__}"
        if _file_of(module).endswith(_COMPILED):
            self._texts.add(_file_of(module))
        else:
            self._add_namespace(vars(module))
        return _label(vars(module), "")

    def _note_extension(self, item: Any) -> None:
        """The user's compiled code counts by its file."""
        with contextlib.suppress(Exception):
            if (file := _file_of(sys.modules[item.__module__])).endswith(_COMPILED):
                self._texts.add(file)


def _label(namespace: dict[str, Any], name: str) -> str:
    file = Path(namespace.get("__file__") or "(interactive)")
    where = f"{file.parent.name}/{file.name}" if file.stem == "__init__" else file.name
    return f"{where}::{name.replace('.<locals>', '')}"


def _held(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not yet assigned
        return None


def _file_of(module: Any) -> str:
    return str(getattr(module, "__dict__", {}).get("__file__") or "")


def _are_users(places: Any) -> bool:
    return any(not is_installed(str(place)) for place in places or ())


def _is_users_module(module: Any) -> bool:
    """Whether it can change with no version number changing: it is not installed."""
    if not isinstance(module, ModuleType):
        return False
    if file := _file_of(module):
        return not is_installed(file)
    if "__path__" in vars(module):
        return _are_users(module.__path__)
    top = module.__name__.partition(".")[0]  # with no file: built in, or made by hand
    parent = sys.modules.get(top, module)
    return top not in sys.stdlib_module_names and (parent is module or _is_users_module(parent))


def _is_library(function: Any) -> bool:
    return not isinstance(function, FunctionType) or is_installed(function.__code__.co_filename)
