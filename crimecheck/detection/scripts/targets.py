"""What a target of `crimecheck audit` is. That is read from the file's text, which is not run."""

import ast
import glob
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from crimecheck.core.errors import CrimecheckError

_CODE = (".py", ".ipynb")


def expanded(target: str) -> list[str]:
    """The files that a pattern such as `test_*.py` matches: Windows' shells leave that to us."""
    path = Path(target)
    if path.suffix.lower() not in _CODE or path.exists():
        return [target]
    return sorted(glob.glob(target, recursive=True)) or [target]  # noqa: PTH207 (may be absolute)


def kind_of_target(target: str, our_python: bool = True) -> Literal["scenario", "script", "tests"]:
    """A notebook counts as a script. Code for another Python need not parse in ours."""
    file, _, member = target.partition("::")
    path = Path(file)
    if path.is_dir():
        has_tests = any(path.rglob("test_*.py")) or any(path.rglob("*_test.py"))
        return "tests" if has_tests else "scenario"
    if not path.is_file():
        if path.suffix.lower() in _CODE:
            raise CrimecheckError(f"There is no file {file!r}.")
        return "scenario"
    if path.suffix.lower() == ".ipynb":
        _check_notebook(path)
        return "script"

    try:
        tree = ast.parse(path.read_bytes(), file)
    except (SyntaxError, ValueError, OSError, RecursionError) as error:
        if path.suffix == ".py" and isinstance(error, SyntaxError) and not our_python:
            return "tests" if member or _is_named_as_tests(path) else "script"
        raise CrimecheckError(f"{file} cannot be read as Python: {error}.") from None
    if member:
        return "tests" if member.lower().startswith("test") or "::" in member else "scenario"
    if _defines_tests(tree) and (_is_named_as_tests(path) or not _does_anything(tree)):
        return "tests"
    return "scenario" if _builds_scenarios(tree) else "script"


def target_of_test(test: str, targets: Sequence[str]) -> str:
    """pytest names a test from its root folder, which need not be the working folder."""
    file, colons, member = test.partition("::")
    for target in targets:
        given = Path(target.partition("::")[0]).resolve()
        if given.is_file() and given.name == Path(file).name:
            return f"{given}{colons}{member}"
        for root in (given, *given.parents):
            if (root / file).is_file():
                return f"{root / file}{colons}{member}"
    return test


def _is_named_as_tests(path: Path) -> bool:
    return path.name.startswith("test") or path.stem.endswith("_test")


def _defines_tests(tree: ast.Module) -> bool:
    names = [getattr(statement, "name", "") for statement in tree.body]
    return any(name.lower().startswith("test") for name in names) or "TestCase" in ast.dump(tree)


def _does_anything(tree: ast.Module) -> bool:
    """Whether running the file does more than define things. A docstring does nothing."""
    return any(
        isinstance(statement, ast.Expr | ast.If | ast.For | ast.Assert | ast.With)
        and not isinstance(getattr(statement, "value", None), ast.Constant)
        for statement in tree.body
    )


def _builds_scenarios(tree: ast.Module) -> bool:
    nodes = list(ast.walk(tree))
    modules = [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [node.name for node in nodes if isinstance(node, ast.alias)]
    words = {getattr(node, "id", None) or getattr(node, "attr", None) for node in nodes}
    imports_us = any(module.partition(".")[0] == "crimecheck" for module in modules)
    return imports_us and bool(words & {"Scenario", "register"})


def _check_notebook(path: Path) -> None:
    try:
        notebook = json.loads(path.read_bytes())
        language = notebook.get("metadata", {}).get("kernelspec", {}).get("language", "python")
        for cell in notebook["cells"]:
            "".join(cell["source"])
    except (ValueError, KeyError, TypeError, AttributeError, OSError):
        raise CrimecheckError(
            f"{path} is not a notebook of format 4. Save it again with Jupyter."
        ) from None
    if not str(language).lower().startswith("python"):
        raise CrimecheckError(f"{path} is written in {language}, and only Python can be audited.")
