"""What has been set on installed modules, for which their version numbers do not stand.

A replay sees a setting that moves most fits. These are for one that only a rare branch reads.
"""

import sys
import warnings
from collections.abc import Collection, Iterable
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from crimecheck.storage.environment import is_installed

# Their attributes describe the process, and differ from one command to the next.
_OF_THE_PROCESS = {"sys", "os", "builtins", "warnings"}
_NUMBERS = {bool, int, float, np.float64}
_DATA = {str, tuple, list, dict, set, np.ndarray, type(None)}


def settings_of(module: ModuleType, mentioned: Collection[str]) -> tuple[tuple[str, Any], ...]:
    """Its public numbers, the user's functions on it, and the data that the user's code names."""
    if module.__name__ in _OF_THE_PROCESS:
        return ()
    is_standard = module.__name__.partition(".")[0] in sys.stdlib_module_names
    found = []
    for name, value in list(vars(module).items()):
        kind = type(value)
        if kind is FunctionType:
            counts = _is_users(value)
        elif name in mentioned:
            counts = (kind in _NUMBERS or kind in _DATA) and not name.startswith("__")
        else:
            counts = kind in _NUMBERS and not is_standard and not name.startswith("_")
        if counts:
            found.append((name, value))
    return tuple(sorted(found, key=lambda setting: setting[0]))


def _is_users(function: FunctionType) -> bool:
    """By its globals, since a library may make a function with exec, which has no file."""
    if file := function.__globals__.get("__file__"):
        return not is_installed(file)
    return function.__globals__.get("__name__") == "__main__"


def modules_along(start: Any, attributes: Iterable[str]) -> list[ModuleType]:
    """Those that `start.a.b` passes through, and the one that defines the function at its end."""
    modules, item = [], start
    for attribute in attributes:
        if not isinstance(item, ModuleType):
            break
        modules.append(item)
        try:  # this loads a lazy submodule, so that it is there whether a fit has run or not
            with warnings.catch_warnings(action="ignore"):
                item = getattr(item, attribute)
        except Exception:
            return modules
    home = sys.modules.get(item.__module__) if isinstance(item, FunctionType) else item
    return [*modules, home] if isinstance(home, ModuleType) else modules


def fatal_warnings() -> tuple[Any, ...]:
    """Which floating-point faults and warnings raise, and so make a fit fail."""
    faults = sorted(fault for fault, action in np.geterr().items() if action == "raise")
    filters = {repr(kind) for action, _, kind, *_ in warnings.filters if action == "error"}
    return tuple(faults), tuple(sorted(filters))
