"""Compiling and importing the user's files with the laboratory's instruments in them."""

from __future__ import annotations

import ast
import base64
import functools
import importlib.machinery
import importlib.util
import json
import marshal
import os
import sys
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from crimecheck.tracing.lab.assertions import AssertionPlanter
from crimecheck.tracing.lab.frames import untraced
from crimecheck.tracing.lab.hooking import HookPlanter
from crimecheck.tracing.lab.messages import Plan
from crimecheck.tracing.lab.placing import RolePlanter
from crimecheck.tracing.lab.plots import PLOTTERS, PlotRemover
from crimecheck.tracing.lab.syntax import names_in
from crimecheck.tracing.plumbing import installed_package
from crimecheck.tracing.record.importing import is_users

_real_path = functools.cache(os.path.realpath)


class UsersModule(BaseException):
    """A library imports a module of the user's, so it cannot be imported ahead of the run."""


class PlantingCompiler:
    """One for the process. It also finds modules, as an entry of `sys.meta_path`."""

    def __init__(self, files: Sequence[str] = ()) -> None:
        self.targets = {os.path.realpath(file.partition("::")[0]) for file in files}
        self.plan: Plan = {}
        self.sources: dict[str, Any] = {}  # of the user's files that this run has compiled
        self.misses: list[str] = []  # what it had to compile, for the server to remember
        self.libraries_only = False
        self._cache: dict[tuple[str, str, str], types.CodeType] = {}

    def __call__(self, source: str | bytes, file: str, prepare: Any = None) -> types.CodeType:
        """The code of one of the user's files, for the present plan. `prepare` edits its tree
        first."""
        text = source if isinstance(source, str) else importlib.util.decode_source(source)
        self.sources[file] = text
        key = text, file, self._edits(file)
        if prepare is None and key in self._cache:
            return self._cache[key]
        with untraced():
            code = _compiled(*key, prepare)
        if prepare is None:  # as a token, whose paths are not translated on its way round
            self.misses.append(base64.b64encode(marshal.dumps((key, code))).decode())
        return code

    def remember(self, miss: str) -> None:
        """Keep what a fork has compiled, so that the next fork inherits it."""
        key, code = marshal.loads(base64.b64decode(miss))
        self._cache[key] = code

    def _edits(self, file: str) -> str:
        """All of the plan that bears on the code."""
        plan = self.plan
        edits = plan.get("roles", {}), plan.get("plots", False), "watch" in plan
        return json.dumps([*edits, self.is_audited(file)])

    def is_audited(self, file: str) -> bool:
        """Whether this is the script, a cell of it or the test's file, and not what they import."""
        return file in self.sources and _real_path(file.partition("[cell")[0]) in self.targets

    def bound_names(self) -> set[str]:
        """Every variable that the user's files bind, for a message about one that they do not."""
        trees = [ast.parse(source) for source in self.sources.values()]
        return {name for tree in trees for name in names_in(tree, ast.Store)}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        """Let the other finders find a module, and have it planted if it is the user's."""
        if name.partition(".")[0] == "crimecheck":
            return None
        others = [finder for finder in sys.meta_path if finder is not self]
        specs = (f.find_spec(name, path, target) for f in others if hasattr(f, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is None or type(spec.loader) is not importlib.machinery.SourceFileLoader:
            return spec
        origin = str(spec.origin)
        if (file := self._as_users(origin)) is not None:
            if self.libraries_only:
                raise UsersModule(name)
            spec.loader = _PlantingLoader(name, origin)
            spec.loader.compile = functools.partial(self, file=file)
        return spec

    def _as_users(self, origin: str) -> str | None:
        """The name by which a file is planted: it is the user's, or a role lies in it."""
        file = os.path.realpath(origin)
        has_role = any(place["file"] == file for place in self.plan.get("roles", {}).values())
        if has_role or file in self.targets:
            return file
        # Libraries have modules called test_something too, which they import for their own use.
        return file if not installed_package(origin) and is_users(origin) else None


def _compiled(source: str, file: str, edits: str, prepare: Any = None) -> types.CodeType:
    """Plant the instruments that `edits` asks for, and compile."""
    roles, plots, watch, is_audited = json.loads(edits)
    tree = ast.parse(source, file)
    if prepare is not None:
        prepare(tree)
        ast.fix_missing_locations(tree)
    # Roles come first, while the statements are still the user's own.
    RolePlanter(file, roles).plant(tree)
    # A pass over the tree is slow, so none is made for a word that the source lacks.
    if "assert" in source.lower():
        AssertionPlanter(file).plant(tree)
    if not plots and any(plotter in source for plotter in PLOTTERS):
        PlotRemover(file).plant(tree)
    if watch:
        HookPlanter(file, is_audited).plant(tree)
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT if ".ipynb" in file.lower() else 0
    code: types.CodeType = compile(
        ast.fix_missing_locations(tree), file, "exec", flags, dont_inherit=True
    )
    return code


class _PlantingLoader(importlib.machinery.SourceFileLoader):
    """Reads the source each time: bytecode on disk has no instruments in it."""

    compile: Any

    def exec_module(self, module: types.ModuleType) -> None:
        exec(self.compile(Path(self.path).read_bytes()), vars(module))
