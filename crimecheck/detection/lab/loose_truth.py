"""Finding a few true parameters from their estimates, as in `y = decay(t, a, k) + noise`."""

import ast
import contextlib
from collections.abc import Mapping

import numpy as np

from crimecheck.core.types import Array
from crimecheck.detection.lab.likeness import joined
from crimecheck.detection.lab.roles import source_up_to
from crimecheck.detection.lab.subject import Subject
from crimecheck.tracing.lab.syntax import names_in

_NEAR = 0.2  # relative: a number that is further from its estimate is not taken for its truth
_MOST_PARAMETERS = 12


def loose_truth(subject: Subject) -> str | None:
    """An expression for the truth, if each estimate is near just one number that makes the data."""
    estimate = joined(subject.read(subject.own, "estimate"))
    if estimate.size > _MOST_PARAMETERS or np.iscomplexobj(estimate):
        return None
    place = subject.places["data"]
    names, typed = _ingredients(
        source_up_to(f"{place['file']}:{place['line']}"), place["expression"]
    )
    roles = {f"_{name}": place | {"expression": name} for name in names}
    readings = subject.run(whole=False, roles=roles | subject.places)["readings"]
    values = {name: joined(readings[f"_{name}"][-1]) for name in names if f"_{name}" in readings}
    vectors = [
        name
        for name, value in values.items()
        if value.size == estimate.size and np.all(abs(estimate - value) < _NEAR * abs(value))
    ]
    if len(vectors) == 1:
        return vectors[0]
    variables = {name: value.item().real for name, value in values.items() if value.size == 1}
    if matched := _matched(estimate, variables):
        return f"({', '.join(matched)})"
    if matched := _matched(estimate, typed):
        return f"[{', '.join(matched)}]"
    return None


def _ingredients(lines: list[str], data: str) -> tuple[set[str], dict[str, float]]:
    """The variables and the typed numbers in the assignments that the data descend from."""
    names, typed = names_in(ast.parse(data, mode="eval")), {}
    for line in reversed(lines):
        # Line by line, since a notebook's cells and a function's first half do not parse as one.
        with contextlib.suppress(SyntaxError):
            tree = ast.parse(line.strip())
            if names_in(tree, ast.Store) & names:
                names |= names_in(tree, ast.Load)
                for node in ast.walk(tree):
                    if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
                        typed[repr(node.value)] = float(node.value)
    return names, typed


def _matched(estimate: Array, numbers: Mapping[str, float]) -> list[str]:
    """The name of the one number near each estimate; empty unless each has its own."""
    near = [
        [name for name, number in numbers.items() if abs(value - number) < _NEAR * abs(number)]
        for value in estimate
    ]
    chosen = [names[0] for names in near if len(names) == 1]
    return chosen if len(set(chosen)) == estimate.size else []
