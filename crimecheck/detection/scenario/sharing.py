"""What a scenario's two sides have in common: model code, operators and grids."""

import functools
import sys
from collections.abc import Iterator
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.layout import DataLayout, Layout
from crimecheck.core.scenario import Scenario
from crimecheck.core.signatures import location_of, name_of
from crimecheck.core.types import Array
from crimecheck.detection.evidence import Finding
from crimecheck.detection.scenario.trace import Call, Trace, Watched
from crimecheck.detection.scenario.values import (
    Matrices,
    as_numbers,
    flat_numbers,
    held_by,
    is_affine,
    is_matrix,
    is_sparse,
    same_values,
    within,
)
from crimecheck.execution.replicates import TruthAndData
from crimecheck.tracing.plumbing import is_plumbing

_REMEDY = "A mistake in it would cancel. Make the data with code of their own."


def shared_code(
    scenario: Scenario, case: TruthAndData, nature: list[Trace], belief: list[Trace]
) -> list[Finding]:
    """`nature` is the generator at two truths. Model code is what responds to the truth."""
    shared = []
    for key, watched in (nature[0].functions | nature[-1].functions).items():
        theirs = [trace.functions[key] for trace in belief if key in trace.functions]
        ours = [trace.functions[key] for trace in nature if key in trace.functions]
        if theirs and not watched.plumbing and _is_model_code(ours, theirs, case, len(nature)):
            shared.append((f"{watched.code.co_name}()", watched.location))
    # Compiled code runs unseen, so there it counts that both sides reach for it.
    theirs_compiled = {id(each) for each in _compiled(belief, [scenario.model])}
    where = location_of(scenario.generator)
    for function in _compiled(nature, [scenario.generator]):
        if id(function) in theirs_compiled:
            shared.append((f"the compiled {name_of(function)}()", location_of(function) or where))
    named = [each for each in shared if not each[0].startswith(("<listcomp", "<dictcomp"))]
    return [
        Finding("shared-code", f"The generator and the solver both run {name}. {_REMEDY}", place)
        for name, place in (named or shared)[:3]
    ]


def _is_model_code(
    ours: list[Watched], theirs: list[Watched], case: TruthAndData, truths: int
) -> bool:
    calls = [call for watched in ours for call in watched.calls]
    results = [
        np.concatenate(
            [np.zeros(0), *(flat_numbers(c.result, attributes=True) for c in each.calls)]
        )
        for each in ours
    ]
    if all(call.passed_on for call in calls) or not any(each.size for each in results):
        return False
    if truths == len(ours) == 2 and np.array_equal(results[0], results[1], equal_nan=True):
        return False
    if any(_goes_all_the_way(call, case) for call in calls):
        return True
    calls += [call for watched in theirs for call in watched.calls]
    return not all(map(_only_rearranges, calls)) and not _is_conversion(calls)


def _goes_all_the_way(call: Call, case: TruthAndData) -> bool:
    """From the truth to the data: that is the model, however simple."""
    truth = flat_numbers(case.truth)
    return np.array_equal(flat_numbers(call.result), flat_numbers(case.clean)) and bool(
        np.isin(truth, flat_numbers(call.arguments)).all()
    )


def _only_rearranges(call: Call) -> bool:
    given = np.concatenate(
        [[0.0], *(flat_numbers(a, attributes=True) for a in call.arguments.values())]
    )
    return bool(np.isin(flat_numbers(call.result, attributes=True), given).all())


def _is_conversion(calls: list[Call]) -> bool:
    """A change of units: one argument, mapped point by point by a line, a power, log or exp."""
    for name in calls[0].arguments:
        pairs = [(as_numbers(c.arguments.get(name)), as_numbers(c.result)) for c in calls]
        fitting = [
            (u, v) for u, v in pairs if u is not None and v is not None and u.shape == v.shape
        ]
        if len(fitting) < len(calls):
            continue
        # Calls with other settings (another unit, say) may be other conversions.
        groups: dict[bytes, list[tuple[Array, Array]]] = {}
        for call, pair in zip(calls, fitting, strict=True):
            others = [value for other, value in call.arguments.items() if other != name]
            words = repr([value for value in others if isinstance(value, str)]).encode()
            groups.setdefault(flat_numbers(others).tobytes() + words, []).append(pair)
        if len(groups) <= 3 and all(map(_is_pointwise_map, groups.values())):
            inputs = [u for u, _ in fitting]
            if any(not np.array_equal(u, inputs[0]) for u in inputs):
                return True
    return False


def _is_pointwise_map(pairs: list[tuple[Array, Array]]) -> bool:
    u, v = (np.concatenate([pair[side].ravel() for pair in pairs]) for side in (0, 1))
    u, v = (np.abs(each) if np.iscomplexobj(each) else each.astype(float) for each in (u, v))
    with np.errstate(all="ignore"):
        forms = [(a, b) for a in (u, np.log(np.abs(u))) for b in (v, np.log(np.abs(v)))]
    usable = [(a[ok], b[ok]) for a, b in forms if (ok := np.isfinite(a + b)).mean() > 0.5]
    return any(is_affine(a, b) for a, b in usable)


def _compiled(traces: list[Trace], also: list[Any]) -> Iterator[Any]:
    for value in [*also, *(value for value, _, _ in held_by(traces, attributes=False))]:
        kind = type(value)
        if not callable(value) or isinstance(
            value, type | FunctionType | MethodType | functools.partial
        ):
            continue
        owner = value.__module__ if kind is BuiltinFunctionType else kind.__module__
        file = getattr(sys.modules.get(owner or ""), "__file__", None)
        foreign = owner == "ctypes" or (file is not None and not is_plumbing(file))
        if hasattr(kind, "py_func") or (foreign and not hasattr(kind.__call__, "__code__")):
            yield value


def shared_operators(
    scenario: Scenario,
    case: TruthAndData,
    nature: list[Trace],
    belief: list[Trace],
    same_numbers: bool,
) -> list[Finding]:
    theirs = Matrices(value for value, _, _ in held_by(belief))
    for matrix, name, place in held_by(nature):
        if (
            is_matrix(matrix)
            and matrix in theirs
            and _acts_as_operator(matrix, scenario, case, same_numbers)
        ):
            rows, columns = matrix.shape
            message = (
                f"The generator and the solver use the same {rows} × {columns} matrix ({name})."
            )
            return [Finding("shared-operator", f"{message} {_REMEDY}", place)]
    return []


def _acts_as_operator(
    matrix: Any, scenario: Scenario, case: TruthAndData, same_numbers: bool
) -> bool:
    """Designs, coordinate grids, identities and the truth itself are matrices too."""
    rows, columns = matrix.shape
    fields = [value for value in case.truth.values() if np.ndim(value)]
    data = DataLayout.of(case.clean).flatten(case.clean)
    if isinstance(matrix, np.ndarray):
        if (matrix == matrix[:1]).all() or (matrix == matrix[:, :1]).all():
            return False
        if (
            any(same_values(matrix, np.asarray(each)) for each in [*fields, data])
            or matrix.size == data.size
        ):
            return bool(
                same_numbers and fields and not is_affine(flat_numbers(matrix)[: data.size], data)
            )
    probe = np.cos(np.arange(columns))
    if rows == columns and same_values(probe, np.ravel(matrix @ probe)):
        return False
    if any(np.size(field) == columns > 3 for field in fields):
        return True
    vector = Layout.of(case.truth).flatten(case.truth)
    if (rows, columns) == (data.size, vector.size):
        return bool(np.linalg.norm(np.ravel(matrix @ vector) - data) < 0.5 * np.linalg.norm(data))
    in_design = matrix in Matrices(within(scenario.x))
    if min(rows, columns) <= 3:
        return False
    return (rows == data.size and (is_sparse(matrix) or not in_design)) or bool(
        same_numbers and fields
    )


def same_grid(
    scenario: Scenario, case: TruthAndData, nature: list[Trace], belief: list[Trace]
) -> list[Finding]:
    remedy = "Make the data on a much finer grid that is not nested, or by another method."
    for name, field in case.truth.items():
        fine, coarse = np.shape(field), np.shape(case.target.get(name, 0.0))
        if np.size(field) >= 8 and len(fine) == len(coarse) and not np.any(np.mod(fine, coarse)):
            if _is_observed_pointwise(scenario, case, name):
                continue
            how = "the same" if fine == coarse else "nested"
            message = f"The true {name} {fine} and its estimate {coarse} are on {how} grids."
            return [Finding("same-grid", f"{message} {remedy}", location_of(scenario.generator))]
    observed = [np.unique(a.real) for a in map(as_numbers, within(scenario.x)) if a is not None]

    def grids(traces: list[Trace]) -> Iterator[tuple[Array, str, str]]:
        for value, name, place in held_by(traces):
            if _is_grid(value) and not any(
                a.size == value.size and is_affine(a, value) for a in observed
            ):
                yield value, name, place

    theirs = [grid for grid, _, _ in grids(belief)]
    for grid, name, place in grids(nature):
        for other in theirs:
            stride, rest = divmod(grid.size - 1, other.size - 1)
            if stride and not rest and same_values(grid[::stride], other):
                how = "the same grid as" if stride == 1 else "a grid that nests"
                message = (
                    f"The generator ({name}, {grid.size} points) uses {how} the solver's "
                    f"({other.size} points). {remedy}"
                )
                return [Finding("same-grid", message, place)]
    return []


def _is_observed_pointwise(scenario: Scenario, case: TruthAndData, name: str) -> bool:
    """Whether no datum mixes the field's neighbouring values: its grid is then the design."""
    field, flatten = case.truth[name], DataLayout.of(case.clean).flatten
    if field.size > flatten(case.clean).size:
        return False
    touched = []
    for half in (0, 1):
        moved = field.copy()
        moved.flat[half::2] += 1e-3 * (np.abs(field).max() or 1.0)
        try:
            touched.append(
                flatten(scenario.generate(case.truth | {name: moved})) != flatten(case.clean)
            )
        except CrimecheckError:
            return False
    return not np.any(touched[0] & touched[1])


def _is_grid(value: Any) -> bool:
    if (
        type(value) is not np.ndarray
        or value.ndim != 1
        or value.size < 5
        or value.dtype.kind != "f"
    ):
        return False
    return value[1] - value[0] != 1 and is_affine(np.arange(value.size, dtype=float), value)
