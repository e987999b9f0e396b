"""Matrices and grids that both sides of a scenario use."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.layout import Layout, numbers_in
from crimecheck.detection.evidence import Finding
from crimecheck.detection.scenario.probes import Observations
from crimecheck.detection.scenario.trace import Trace
from crimecheck.detection.scenario.values import (
    SMALLEST_FIELD,
    InHand,
    Matrices,
    as_matrix,
    as_numbers,
    flat_numbers,
    held_by,
    is_grid,
    is_sparse,
    same_values,
    within,
)
from crimecheck.tracing.criteria import is_affine, same_grid_text, shared_operator_text

_LARGEST_TRANSFORM = 3  # rows or columns; such a matrix turns coordinates, and is no operator
_NUDGE = 1e-3  # of a field's largest value, to see which data respond


def shared_operators(seen: Observations, same_numbers: bool) -> list[Finding]:
    """The first of the generator's operators that the solver has too, by content."""
    theirs = Matrices(held.value for held in held_by(seen.belief))
    for value, name, place in held_by(seen.nature):
        matrix = as_matrix(value)
        if matrix is not None and matrix in theirs and acts_as_operator(matrix, seen, same_numbers):
            rows, columns = matrix.shape
            text = shared_operator_text(f"{rows} × {columns} matrix ({name})")
            return [Finding("shared-operator", text, place)]
    return []


def acts_as_operator(matrix: Any, seen: Observations, same_numbers: bool = False) -> bool:
    """Designs, coordinate grids, identities and the truth itself are matrices too."""
    rows, columns = matrix.shape
    truth, data = seen.case.truth, numbers_in(seen.case.clean)
    fields = [value for value in [*truth.values(), *seen.case.target.values()] if np.ndim(value)]
    # With a field and no discrepancy, any other matrix on both sides is part of the one model.
    suspected = same_numbers and bool(fields)
    if isinstance(matrix, np.ndarray):
        if (matrix == matrix[:1]).all() or (matrix == matrix[:, :1]).all():
            return False
        if matrix.size == data.size or any(same_values(matrix, field) for field in fields):
            return suspected and not is_affine(flat_numbers(matrix)[: data.size], data)
    probe = np.cos(np.arange(columns))
    if rows == columns and same_values(probe, np.ravel(matrix @ probe)):
        return False
    if any(np.size(field) == columns > _LARGEST_TRANSFORM for field in fields):
        return True
    vector = Layout.of(truth).flatten(truth)
    if (rows, columns) == (data.size, vector.size):  # a linear model, if it gives most of the data
        return bool(np.linalg.norm(np.ravel(matrix @ vector) - data) < 0.5 * np.linalg.norm(data))
    if min(rows, columns) <= _LARGEST_TRANSFORM:
        return False
    in_design = matrix in Matrices(within(seen.study.scenario.x))
    return suspected or (rows == data.size and (is_sparse(matrix) or not in_design))


def same_grid(seen: Observations) -> list[Finding]:
    """Equal or nested discretisations. The points of observation do not count."""
    for name, field in seen.case.truth.items():
        fine, coarse = np.shape(field), np.shape(seen.case.target.get(name, 0.0))
        if np.size(field) < SMALLEST_FIELD or len(fine) != len(coarse):
            continue
        if not np.any(np.mod(fine, coarse)) and not _is_observed_pointwise(seen, name):
            how = "the same" if fine == coarse else "nested"
            text = f"The true {name} {fine} and its estimate {coarse} are on {how} grids."
            return [Finding("same-grid", same_grid_text(text))]
    ours = list(_inner_grids(seen.nature, seen))
    theirs = [held.value for held in _inner_grids(seen.belief, seen)] if ours else []
    for grid, name, place in ours:
        for other in theirs:
            stride, rest = divmod(grid.size - 1, other.size - 1)
            if stride and not rest and same_values(grid[::stride], other):
                how = "the same grid as" if stride == 1 else "a grid that nests"
                text = (
                    f"The generator ({name}, {grid.size} points) uses {how} the solver's "
                    f"({other.size} points)."
                )
                return [Finding("same-grid", same_grid_text(text), place)]
    return []


def _inner_grids(traces: list[Trace], seen: Observations) -> Iterator[InHand]:
    parts = map(as_numbers, within(seen.study.scenario.x))
    observed = [np.unique(part.real) for part in parts if part is not None]
    for held in held_by(traces):
        if is_grid(held.value) and not any(is_affine(axis, held.value) for axis in observed):
            yield held


def _is_observed_pointwise(seen: Observations, name: str) -> bool:
    """Whether no datum mixes the field's neighbouring values: its grid is then the design."""
    truth, data = seen.case.truth, numbers_in(seen.case.clean)
    if truth[name].size > data.size or not seen.is_deterministic:
        return False
    touched = []
    for half in (0, 1):
        moved = truth[name].copy()
        moved.flat[half::2] += _NUDGE * (np.abs(moved).max() or 1.0)
        try:
            touched.append(numbers_in(seen.generate(truth | {name: moved})) != data)
        except CrimecheckError:
            return False
    return not np.any(touched[0] & touched[1])
