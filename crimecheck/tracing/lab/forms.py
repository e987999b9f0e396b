"""The usual ways to apply a model that is only named, and to find the data in what it returns."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from inspect import isfunction
from typing import Any

from crimecheck.tracing.lab import kernels
from crimecheck.tracing.lab.messages import Parts
from crimecheck.tracing.lab.parts import numbers_in, parts_of
from crimecheck.tracing.lab.syntax import compiled
from crimecheck.tracing.values import as_array, kind_of

# `M` is the model, `p` what it is applied to, and `x` any array as long as the data.
_MATRIX_FORMS = ("M @ p", "M @ p.ravel()", "p @ M.T")
_OPERATOR_FORMS = (
    *("M @ p", "M @ p.ravel()", "M * p", "M * p.ravel()"),
    *(f"M.{method}(p)" for method in ("forward", "apply", "dpred", "matvec", "response", "A")),
)
ROW_BY_ROW = "[M(row) for row in p]"
_FUNCTION_FORMS = ("M(p)", "M(*p)", "M(**p)", ROW_BY_ROW)
_DESIGN_FORMS = ("M(x, *p)", "M(x, p)", "M(p, x)", "M(*p, x)", "M(x, **p)", "M.eval(p, x=x)")
# A fitted object holds the unknowns itself, and its input may have any size.
_FITTED_FORMS = ("M(x)", "M(x[:, None])", "M.predict(x)", "M.predict(x[:, None])")
_MOST_DESIGNS = 8
_MOST_UNPACKED = 20  # values that `*p` may stand for
_MOST_STATES = 8  # of a simulation, of which one may be observed


def usual_forms(model: Any, count: int, size: int, scope: dict[str, Any]) -> list[tuple[str, str]]:
    """Each way to apply it to `count` unknowns, with the name of the design that it takes."""
    if as_array(model) is not None:
        return [(form, "") for form in (*_MATRIX_FORMS, *kernels.KERNEL_FORMS)]
    forms = [(form, "") for form in _OPERATOR_FORMS]
    if callable(model) or hasattr(model, "eval") or hasattr(model, "predict"):
        arrays = {name: array for name in scope if (array := as_array(scope[name])) is not None}
        designs = [name for name, array in arrays.items() if size in (array.size, *array.shape)]
        inputs = sorted(arrays, key=lambda name: (name not in designs, arrays[name].size < size))
        forms += [(form, "") for form in _FUNCTION_FORMS]
        forms += [(form, name) for name in designs[:_MOST_DESIGNS] for form in _DESIGN_FORMS]
        owner = getattr(model, "__self__", model)
        if kind_of(owner) == "object" and not isfunction(model):
            forms += [(form, name) for name in inputs[:_MOST_DESIGNS] for form in _FITTED_FORMS]
    return [(form, name) for form, name in forms if count <= _MOST_UNPACKED or "*p" not in form]


def evaluated(form: str, model: Any, given: Any, design: Any) -> Any:
    """What one of the usual forms gives."""
    if as_array(model) is not None:
        model, given = as_array(model), as_array(given)  # without units or labels
    return eval(compiled(form), vars(kernels) | {"M": model, "p": given, "x": design})


def outputs_in(result: Any, shapes: dict[str, Sequence[int]]) -> Parts:
    """Each reading of a result as the data, in one vector, by the text that gives it.

    `shapes` has those of the data's parts, by their paths within the data.
    """
    numpy = sys.modules["numpy"]
    size = sum(int(numpy.prod(shape)) for shape in shapes.values())
    parts = parts_of(result)
    if (whole := numbers_in(result)) is not None and whole.size != size:
        # As in `states, outputs = simulate(...)`, where both may have one shape.
        items = enumerate(result if isinstance(result, (list, tuple)) and len(result) < 5 else ())
        parts = {f"[{index}]": as_array(item) for index, item in items}
    if len(shapes) > 1 and shapes.keys() <= parts.keys():  # it is built as the data are
        parts = {"": numpy.concatenate([parts[path].ravel() for path in shapes])}
    elif len(parts) > 1:
        parts["all its parts"] = numpy.concatenate([array.ravel() for array in parts.values()])
    found = {path: array for path, array in parts.items() if array.size == size}
    if not found:
        found = {path: array for path, array in _states(parts_of(result)) if array.size == size}
    for path, array in list(found.items()):
        shape = [length for length in next(iter(shapes.values())) if length > 1]
        if len(shapes) == 1 and shape == list(array.squeeze().T.shape) != shape[::-1]:
            found[f"{path}.T"] = found.pop(path).T
    return {path: array.flatten() for path, array in found.items()}


def _states(parts: Parts) -> Iterator[tuple[str, Any]]:
    """A simulation may give several states at each time, or all its steps, and one be observed."""
    for path, array in parts.items():
        if array.ndim < 2:
            continue
        rows = range(len(array)) if len(array) <= _MOST_STATES else [-1]
        columns = range(array.shape[-1]) if array.shape[-1] <= _MOST_STATES else [-1]
        yield from ((f"{path}[{row}]", array[row]) for row in rows)
        yield from ((f"{path}[..., {column}]", array[..., column]) for column in columns)
