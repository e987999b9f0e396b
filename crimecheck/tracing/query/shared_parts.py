"""Whether a library's simulation is a mixture of the parts that its solver has too.

    freqs, powers = simulate_spectrum(slope, peaks)  # 10 ** (line(...) + gaussians(...) + noise)
    model.fit(freqs, powers)                         # fits line(...), and then gaussians(...)

No one function gives the data. But they, or their logarithm, lie in the span of the results of the
shared functions, and leave only noise. A term of the simulation's own would leave a pattern.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from crimecheck.tracing.criteria import EXACT
from crimecheck.tracing.query.generators import Maker
from crimecheck.tracing.query.history import only_moves
from crimecheck.tracing.query.operators import unexplained
from crimecheck.tracing.query.replay import value_of
from crimecheck.tracing.query.similarity import flat, looks_like_noise, norm, np
from crimecheck.tracing.query.swapping import results_of
from crimecheck.tracing.record.tape import Node
from crimecheck.tracing.values import as_array

# Each column must explain this many times what it would explain of noise alone.
_OVER_CHANCE = 5.0
_OVER_THE_EDGE = 1.15  # times what noise comes to on average, which it seldom passes


def mixed_result(maker: Maker, parts: list[Any]) -> Node | None:
    """The result of the call that is a mixture of these arrays, each a column or several."""
    whole = maker.result
    results = [whole, *(node for node in maker.history.children(whole) if only_moves(node))]
    for node in (result for result in results if result.numeric):
        array = as_array(value_of(node))
        basis = _basis(parts, array.shape) if array is not None else None
        if basis is not None and any(_leaves_noise(basis, form) for form in _forms(array, basis)):
            return node if _is_exact_without_noise(maker, basis, array) else None
    return None


def _basis(parts: list[Any], shape: tuple[int, ...]) -> Any:
    """Of so few columns that they cannot fit just anything. The first parts are the outermost."""
    kept: list[Any] = []
    for part in parts if len(shape) <= 2 else ():
        rows = len(kept[0]) if kept else len(part) if part.ndim else 0
        is_new = not any(np.array_equal(part, other) for other in kept)
        is_column = 1 <= part.ndim <= 2 and len(part) == rows and rows in shape
        if is_column and is_new and np.column_stack([*kept, part]).shape[1] * 2 <= rows:
            kept.append(part)
    return np.column_stack(kept) if kept else None


def _forms(array: Any, basis: Any) -> Iterator[Any]:
    """As columns. Where each row is a case, the parts are those of the first."""
    columns = array if len(array) == len(basis) else array[0]
    yield columns
    if array.dtype.kind == "f" and columns.min() > 0:
        yield np.log(columns)


def _leaves_noise(basis: Any, columns: Any) -> bool:
    """Whether the basis explains far more than chance would, and what is left has no pattern."""
    left = unexplained(basis, columns)
    rows, count = basis.shape
    explained, by_chance = norm(columns + left) ** 2 / count, norm(left) ** 2 / (rows - count)
    if norm(left) < EXACT * norm(columns):
        return True
    has_a_direction = left.ndim == 2 and _has_a_direction(left, rows - count)
    return (
        looks_like_noise(flat(left))
        and explained > _OVER_CHANCE * by_chance
        and not has_a_direction
    )


def _has_a_direction(left: Any, free: int) -> bool:
    """Whether one more column would explain more than the largest that noise gives by chance."""
    largest = norm(left) * (1 / math.sqrt(free) + 1 / math.sqrt(left.shape[1]))
    return bool(np.linalg.norm(left, 2) > _OVER_THE_EDGE * largest)


def _is_exact_without_noise(maker: Maker, basis: Any, observed: Any) -> bool:
    """Noise may hide a small term. Where the call can be made without it, none may be left.

    It cannot where the parameters or the amplitudes are drawn too, which then shows in the result.
    """
    again = results_of(maker.ran[0][1], {}).values()
    for quiet in (array for array in again if array.shape == observed.shape):
        pairs = list(zip(_forms(quiet, basis), _forms(observed, basis)))
        if any(
            norm(form - seen) < _OVER_THE_EDGE * norm(unexplained(basis, seen))
            and _leaves_noise(basis, seen)
            for form, seen in pairs
        ):
            return any(norm(unexplained(basis, form)) < EXACT * norm(form) for form, _ in pairs)
    return True
