"""Which files are the user's own, and importing those with hooks in them."""

from __future__ import annotations

import ast
import functools
import gc
import importlib.machinery
import importlib.util
import sys
import types
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from crimecheck.tracing.plumbing import is_plumbing
from crimecheck.tracing.record.compilers import NUMBAS_READER, hide_hooks_from
from crimecheck.tracing.record.hooks import HOOKS
from crimecheck.tracing.record.rewriting import assert_lines, instrument
from crimecheck.tracing.record.typo import TYPO

# A larger package is treated as a library, wherever it lies: to rewrite it would take too long.
_LARGEST_PACKAGE = 120_000
_TEST_WORDS = frozenset({"test", "tests"})  # at either end of a file's name


def compiled(source: str | bytes, file: str, prepare: Any = None, traced: bool = True) -> Any:
    """`prepare(tree)` may rewrite the tree first."""
    tree = ast.parse(source, file)
    asserting = assert_lines(tree)
    if prepare is not None:
        prepare(tree)
        for node in ast.walk(tree):  # pytest gives some of its nodes no end
            if hasattr(node, "lineno") and getattr(node, "end_lineno", None) is None:
                node.end_lineno, node.end_col_offset = node.lineno, node.col_offset  # type: ignore[attr-defined]
    TYPO.plant(tree, file)
    if traced:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return _compile(instrument(tree, file, asserting), file)
        except (
            SyntaxError,
            RecursionError,
            ValueError,
        ):  # the hooks nest it deeper than Python allows
            HOOKS.untraced.append(file)
    return _compile(tree, file)


def _compile(tree: ast.Module, file: str) -> Any:
    awaits = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT if ".ipynb" in file.lower() else 0
    return compile(tree, file, "exec", awaits, dont_inherit=True)


def is_users(file: str) -> bool:
    """Whether a file is traced: a test, a script, or a module of a small package."""
    path = Path(file)
    if path.suffix != ".py" or path.name.startswith("__editable__"):
        return False
    words = path.stem.split("_")
    is_test = not _TEST_WORDS.isdisjoint((words[0], words[-1]))
    if (is_test and not path.name.startswith("_")) or path.name == "conftest.py":
        return True
    if is_plumbing(file) or {"site-packages", "dist-packages"} & set(path.parts):
        return False
    top = path
    while (top.parent / "__init__.py").exists() and top.parent != top:
        top = top.parent
    return top == path or _is_small(top)


@functools.cache
def _is_small(package: Path) -> bool:
    size = 0
    for file in package.rglob("*.py"):
        size += file.stat().st_size
        if size > _LARGEST_PACKAGE:
            return False
    return True


class Finder:
    """Lets the other finders find a module, and has it loaded with hooks if it is the user's."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name.partition(".")[0] == "crimecheck":
            return None
        for finder in sys.meta_path:
            spec = (
                finder.find_spec(name, path, target)
                if finder is not self and hasattr(finder, "find_spec")
                else None
            )
            if spec is None:
                continue
            if name == NUMBAS_READER and spec.origin:
                spec.loader = _NumbaLoader(name, spec.origin)
                return spec
            asserts = type(spec.loader).__name__ == "AssertionRewritingHook"
            ordinary = asserts or type(spec.loader) is importlib.machinery.SourceFileLoader
            if ordinary and spec.origin and (is_users(spec.origin) or TYPO.is_in(spec.origin)):
                spec.loader = _Loader(name, spec.origin, spec.loader if asserts else None)
            return spec
        return None


class _NumbaLoader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: types.ModuleType) -> None:
        super().exec_module(module)
        hide_hooks_from(module)


class _Loader(importlib.machinery.SourceFileLoader):
    """Runs a module from its rewritten source. It reads and writes no cached bytecode."""

    def __init__(self, name: str, path: str, pytest_loader: Any) -> None:
        super().__init__(name, path)
        self.pytest_loader = pytest_loader

    def exec_module(self, module: types.ModuleType) -> None:
        if self.pytest_loader is not None:
            self.pytest_loader._rewritten_names[module.__name__] = Path(self.path)
        vars(module)["_cc_"] = HOOKS
        exec(_code_of(self.path, self.pytest_loader), vars(module))


def _code_of(file: str, pytest_loader: Any) -> Any:
    """With pytest's own rewriting of assertions, where pytest would have loaded the file."""
    source = Path(file).read_bytes()

    def explain_asserts(tree: ast.Module) -> None:
        rewrite = sys.modules["_pytest.assertion.rewrite"]
        rewrite.rewrite_asserts(tree, source, file, pytest_loader.config)

    return compiled(source, file, explain_asserts if pytest_loader else None, is_users(file))


def trace_imports() -> Finder:
    """From now on, the user's modules are imported with hooks."""
    if NUMBAS_READER in sys.modules:
        hide_hooks_from(sys.modules[NUMBAS_READER])
    finder = Finder()
    sys.meta_path.insert(0, finder)
    return finder


def trace_loaded_modules() -> None:
    """Put hooks into the functions of modules that were imported earlier, such as conftest.py."""
    replacements = {}
    for name, module in list(sys.modules.items()):
        scope = vars(module) if type(module) is types.ModuleType else {}
        file = scope.get("__file__")
        if (
            type(file) is str
            and "_cc_" not in scope
            and not name.startswith(("crimecheck", "__"))
            and is_users(file)
            and Path(file).is_file()
        ):
            asserts = type(scope.get("__loader__")).__name__ == "AssertionRewritingHook"
            scope["_cc_"] = HOOKS
            for code in _nested(_code_of(file, scope["__loader__"] if asserts else None)):
                replacements[_address(code)] = code
    for function in gc.get_objects() if replacements else ():
        if type(function) is types.FunctionType and "_cc_" in function.__globals__:
            new = replacements.get(_address(function.__code__))
            if new is not None and new.co_name != "<lambda>":
                function.__code__ = new


def _address(code: types.CodeType) -> tuple[Any, ...]:
    return code.co_filename, code.co_firstlineno, code.co_name, code.co_freevars


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    for constant in code.co_consts:
        if type(constant) is types.CodeType:
            yield constant
            yield from _nested(constant)
