"""Finding the three folders that lie beside the package, when Python is started in a clone.

`generators/`, `solvers/` and `scenarios/` install inside `crimecheck`. In the clone's own folder,
Python imports the source tree ahead of the installed copy, and there they lie beside it.
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

_BESIDE = ("crimecheck.generators", "crimecheck.solvers", "crimecheck.scenarios")
# Not pathlib, whose import would slow every start.
_PACKAGE = os.path.dirname(os.path.dirname(__file__))  # noqa: PTH120


class BesideFinder:
    """An import finder for those three names alone."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        root = os.path.dirname(_PACKAGE)  # noqa: PTH120
        return PathFinder.find_spec(name, [root]) if name in _BESIDE else None


def find_folders_beside() -> None:
    """Install the finder, unless this is an installed copy with the folders inside it."""
    if "scenarios" not in os.listdir(_PACKAGE):  # noqa: PTH208
        sys.meta_path.append(BesideFinder)
