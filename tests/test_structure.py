"""What keeps the source easy to find one's way in."""

import ast
import graphlib
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]
FOLDERS = ("crimecheck", "generators", "scenarios", "solvers")
TREES = {
    file.relative_to(ROOT).as_posix(): ast.parse(file.read_bytes())
    for folder in FOLDERS
    for file in (ROOT / folder).rglob("*.py")
}


def module_of(file):
    dotted = file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    return dotted if dotted.startswith("crimecheck") else f"crimecheck.{dotted}"


def test_no_class_name_is_used_twice():
    classes = (node for tree in TREES.values() for node in tree.body)
    names = Counter(node.name for node in classes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and name[0] != "_"] == []


def test_each_package_says_what_it_is_for():
    packages = {file: tree for file, tree in TREES.items() if file.endswith("__init__.py")}
    silent = [file for file, tree in packages.items() if not ast.get_docstring(tree)]
    assert silent == []


def test_no_modules_import_each_other_in_a_circle():
    modules = {module_of(file): tree for file, tree in TREES.items()}
    imports = {name: set() for name in modules}
    for name, tree in modules.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom):
                members = {f"{node.module}.{alias.name}" for alias in node.names} & modules.keys()
                imports[name] |= members or {node.module} & modules.keys()
    # It raises on a circle, and names it.
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(modules)
