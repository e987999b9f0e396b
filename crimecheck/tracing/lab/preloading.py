"""Importing a script's libraries once, in the server, so that every fork starts with them."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from crimecheck.tracing.lab.compiling import PlantingCompiler
from crimecheck.tracing.lab.plots import PLOTTERS
from crimecheck.tracing.process.isolation import can_fork
from crimecheck.tracing.record.notebooks import cells

_IMPORT = re.compile(r"^(?:import ([\w.]+)|from (\w[\w.]*) import (\w+))", re.MULTILINE)
# What a script imports after it has touched one of these may depend on it.
_SETTINGS = re.compile(r"environ|putenv|sys\.path|chdir")


def guessed_head_start(files: Sequence[str], tests: bool) -> dict[str, Any]:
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
    if modules and "random" in text:  # NumPy imports it only when it is first used
        modules.append("numpy.random")
    for plain, package, member in _IMPORT.findall(top):
        modules += [plain] if plain else [package, f"{package}.{member}"]
    if tests:  # their conftest.py may set anything first
        modules = ["pytest"]
    return {"modules": modules, "path": [str(Path(path).parent), *sys.path]}


def preload(start: dict[str, Any], avoid: Sequence[str], compiler: PlantingCompiler) -> str | None:
    """Take a head start. Returns the package that started a thread, if one did."""
    for miss in start.get("compile", ()):
        compiler.remember(miss)
    os.environ.update(start.get("environment", {}))
    failed, plots = (
        set(avoid),
        compiler.plan.get("plots") or "compile" in start,
    )  # a run here needed them
    with _for_libraries(compiler, start["path"]):
        for name in start["modules"]:
            package = name.partition(".")[0]
            lineage = [name.rsplit(".", cut)[0] for cut in range(name.count("."), -1, -1)]
            if name in sys.modules or not failed.isdisjoint(lineage):
                continue
            if package in PLOTTERS and not plots:
                continue
            before = set(sys.modules)
            try:
                importlib.import_module(name)
            except BaseException:  # each run will import it, and meet the same fate or a better
                culprit = next((step for step in lineage if step not in sys.modules), name)
                failed.add(culprit)
                for half_made in set(sys.modules) - before:
                    if half_made.startswith(culprit + "."):
                        del sys.modules[half_made]
            if not can_fork():
                return str(package)
    return None


@contextlib.contextmanager
def _for_libraries(compiler: PlantingCompiler, path: list[str]) -> Iterator[None]:
    """Imports see the script's own path, and stop at any module of the user's."""
    saved, sys.path[:] = list(sys.path), path
    compiler.libraries_only = True
    gc.disable()  # imports make many objects, and little garbage
    try:
        yield
    finally:
        gc.enable()
        compiler.libraries_only = False
        sys.path[:] = saved
