"""Importing a script's libraries once, in the server, so that every fork starts with them."""

from __future__ import annotations

import contextlib
import importlib
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from crimecheck.tracing.lab.compiling import PlantingCompiler
from crimecheck.tracing.lab.plots import is_plotter
from crimecheck.tracing.process.isolation import can_fork
from crimecheck.tracing.record.notebooks import cells

_IMPORT = re.compile(r"^(?:import ([\w.]+)|from (\w[\w.]*) import (\w+))", re.MULTILINE)
# What a script imports after it has touched one of these may depend on it.
_SETTINGS = re.compile(r"environ|putenv|sys\.path|chdir")


def guessed_head_start(files: Sequence[str], tests: bool, plots: bool) -> dict[str, Any]:
    """Before any run: the imports that stand unindented at the top of the first file."""
    path = files[0].partition("::")[0]
    text = ""
    with contextlib.suppress(OSError, ValueError):  # a folder of tests, for one
        if path.lower().endswith(".ipynb"):
            text = "\n".join(cell.source for cell in cells(path))
        else:
            text = Path(path).read_text(encoding="utf-8")
    top, *rest = _SETTINGS.split(text, maxsplit=1)
    modules = ["numpy"] if not rest else []
    for plain, package, member in _IMPORT.findall(top):
        modules += [plain] if plain else [package, f"{package}.{member}"]
    if tests:  # their conftest.py may set anything first
        modules = ["pytest"]
    modules = [name for name in modules if plots or not is_plotter(name)]
    return {"modules": modules, "path": [str(Path(path).parent), *sys.path]}


def head_start(compiler: PlantingCompiler, modules: set[str], environ: dict[str, str]) -> Any:
    """At the end of a run: what it loaded, set and compiled since it had these."""
    own = {name.partition(".")[0] for name in compiler.modules} | {"__main__"}
    return {
        "modules": [
            name
            for name, module in list(sys.modules.items())
            if name not in modules and name.partition(".")[0] not in own and _has_file(module)
        ],
        "environment": {
            name: value
            for name, value in os.environ.items()
            if environ.get(name) != value and not name.startswith("PYTEST_")
        },
        "path": list(map(str, sys.path)),
        "compile": compiler.misses,
    }


def _has_file(module: Any) -> bool:
    return type(module) is type(sys) and isinstance(vars(module).get("__file__"), str)


def preload(start: dict[str, Any], avoid: Sequence[str], compiler: PlantingCompiler) -> str | None:
    """Take a head start. Returns the package that started a thread, if one did."""
    for source, file, edits in start.get("compile", ()):
        with contextlib.suppress(SyntaxError):
            compiler.remember(source, file, edits)
    os.environ.update(start.get("environment", {}))
    failed = set(avoid)
    with _for_libraries(compiler, start["path"]):
        for name in start["modules"]:
            package = name.partition(".")[0]
            if name in sys.modules or package in failed:
                continue
            before = set(sys.modules)
            try:
                importlib.import_module(name)
            except BaseException:  # each run will import it, and meet the same fate or a better
                if package not in sys.modules:
                    failed.add(package)
                    for half_made in set(sys.modules) - before:
                        if half_made.partition(".")[0] == package:
                            del sys.modules[half_made]
            if not can_fork():
                return package
    return None


@contextlib.contextmanager
def _for_libraries(compiler: PlantingCompiler, path: list[str]) -> Iterator[None]:
    saved, sys.path[:] = list(sys.path), path
    compiler.libraries_only = True
    try:
        yield
    finally:
        compiler.libraries_only = False
        sys.path[:] = saved
