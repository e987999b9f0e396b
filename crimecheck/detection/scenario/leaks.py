"""Signs that the solver was given the truth.

The solver is watched on data from *another* truth, so whatever in its hands still matches the
scenario's truth cannot have come from the data.
"""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from crimecheck.core.types import Array, Parameters
from crimecheck.detection.evidence import Finding
from crimecheck.detection.scenario.trace import Trace
from crimecheck.detection.scenario.values import as_numbers, held_by, is_affine

_REMEDY = "Take starts, bounds, priors and weights from the data, or from what is known beforehand."


class Suspect(NamedTuple):
    """`holder` is the object that matched, or None for values that the model was called with."""

    finding: Finding
    holder: Any


def suspects(trace: Trace, control: Trace, truths: list[Parameters], x: Any) -> list[Suspect]:
    """A leak does not change with the data, so it also shows in `control`, a fit to other data."""
    constant = {(name, array.tobytes()) for _, array, name, _ in _candidates(control, x)}
    held = [each for each in _candidates(trace, x) if (each[2], each[1].tobytes()) in constant]
    found = []
    for truth in {id(each): each for each in truths}.values():
        scalars = np.array(
            [v for value in truth.values() if np.size(value) < 8 for v in np.ravel(value)]
        )
        # A flat or straight field is what a default start or a coordinate axis looks like.
        fields = {
            name: v for name, v in truth.items() if np.size(v) >= 8 and not _is_featureless(v)
        }
        for holder, array, name, place in held:
            if how := _matches_scalars(array, scalars) or _matches_field(array, fields):
                message = f"On data from another truth, the solver still holds {how} ({name})."
                found.append(Suspect(Finding("truth-leak", f"{message} {_REMEDY}", place), holder))
    return found


@contextlib.contextmanager
def scrambled(found: list[Suspect]) -> Iterator[None]:
    """Other values in the suspects, for one fit. A solver that reads only the truth's names or
    shape, or logs its own error, then gives the same answer."""
    kinds = (np.ndarray, list, dict)
    holders: dict[int, Any] = {
        id(each.holder): each.holder for each in found if isinstance(each.holder, kinds)
    }
    saved: list[tuple[Any, Any]] = [(holder, copy.copy(holder)) for holder in holders.values()]
    try:
        for holder, before in saved:
            if isinstance(holder, np.ndarray):
                _put(
                    holder,
                    np.roll(before, before.size // 3)
                    * np.linspace(0.3, 0.6, before.size).reshape(before.shape),
                )
                continue
            for place, key in enumerate(before if isinstance(before, dict) else range(len(before))):
                if isinstance(before[key], int | float):
                    holder[key] = before[key] * (0.37 + 0.11 * place)
        yield
    finally:
        for holder, before in reversed(saved):
            _put(holder, before)


def _put(holder: Any, values: Any) -> None:
    if isinstance(holder, dict):
        holder.update(values)
    elif isinstance(holder, list) or holder.flags.writeable:
        holder[... if isinstance(holder, np.ndarray) else slice(None)] = values


def _is_featureless(field: Array) -> bool:
    ramps = np.indices(field.shape).astype(float)
    return np.ptp(field) == 0 or any(is_affine(ramp, field) for ramp in ramps)


def _candidates(trace: Trace, x: Any) -> Iterator[tuple[Any, Array, str, str]]:
    for value, name, place in held_by([_without_numpy(trace)], attributes=False, skip=x):
        if (array := _as_vector(value)) is not None:
            yield value, array, name, place
    for watched in trace.users:  # a start shows as the first call's arguments
        for call in watched.first[:1]:
            numbers = [v for v in call.arguments.values() if isinstance(v, float | np.floating)]
            if numbers:
                yield (
                    None,
                    np.array(numbers),
                    f"the first call of {watched.code.co_name}()",
                    call.caller,
                )


def _without_numpy(trace: Trace) -> Trace:
    """NumPy's helpers are handed uninitialised memory, which may once have held the truth."""
    kept = copy.copy(trace)
    kept.functions = {
        key: watched
        for key, watched in trace.functions.items()
        if not str(watched.namespace.get("__name__")).startswith("numpy")
    }
    return kept


def _as_vector(value: Any) -> Array | None:
    if isinstance(value, dict):
        value = list(dict.values(value))
    if isinstance(value, list | tuple) and value and all(map(_is_prior, value)):
        value = [float(np.mean(prior.median())) for prior in value]
    array = as_numbers(value)
    # Whole numbers in a tuple or an array are shapes and indices.
    usable = array is not None and array.dtype.kind in ("fiu" if isinstance(value, list) else "f")
    return np.asarray(array, dtype=float) if usable else None


def _is_prior(value: Any) -> bool:
    return type(value).__module__.startswith("scipy.stats") and hasattr(value, "kwds")


def _matches_field(array: Array, fields: Parameters) -> str:
    for name, field in fields.items():
        if array.size == field.size and is_affine(field, array):
            return f"the true {name}"
    return ""


def _matches_scalars(array: Array, truth: Array) -> str:
    if not truth.size or array.size > 4 * truth.size + 4 or array.ndim > 2:
        return ""
    table = np.atleast_2d(array)  # bounds come as two rows, or as two columns
    for vector in [*table, *(table.T if array.ndim == 2 else [])]:
        if _holds_exactly(vector, truth):
            return f"the true values {_listed(vector)}"
        if vector.size == truth.size and (how := _moved_as_one(np.sort(vector), np.sort(truth))):
            return f"{_listed(vector)}, which is the truth {how}"
    return ""


def _listed(vector: Array) -> str:
    return ", ".join(f"{value:.6g}" for value in vector)


def _digits(value: float) -> int:
    return len(f"{abs(value):.11e}".partition("e")[0].replace(".", "").rstrip("0"))


def _holds_exactly(vector: Array, truth: Array) -> bool:
    found = (np.abs(truth[:, None] - vector) <= 1e-12 * np.abs(truth[:, None])).any(axis=1)
    if not found.any():
        return False
    telling = np.unique(truth[found & (truth != 0) & (np.abs(truth) != 1)])
    if any(_digits(value) >= 7 and value not in (np.pi, np.e) for value in telling):
        return True  # too many digits for chance
    whole = vector.size == truth.size and np.allclose(np.sort(vector), np.sort(truth), 1e-12, 0)
    return telling.size >= max(2, truth.size / 2) or (
        bool(whole) and telling.size > 0 and np.unique(truth).size > 1
    )


def _moved_as_one(vector: Array, truth: Array) -> str:
    distinct = np.unique(truth[truth != 0]).size
    if not np.isfinite(vector).all() or np.isin(vector, (0, 1)).all() or distinct < 2:
        return ""
    # Two round numbers are often in the ratio of two others, and 1, 2, 3 are anybody's.
    round_numbers = all(_digits(value) <= 1 for value in vector)
    if round_numbers and (distinct == 2 or is_affine(np.arange(truth.size) * 1.0, truth)):
        return ""
    largest = np.argmax(np.abs(truth))
    ratio, offset = vector[largest] / truth[largest], vector[0] - truth[0]
    if not 0.01 <= abs(ratio) <= 100:
        return ""
    if ratio > 0 and np.allclose(vector, ratio * truth, rtol=1e-11, atol=0):
        return f"times {ratio:.4g}"
    if (
        distinct > 2
        and not round_numbers
        and np.allclose(vector - truth, offset, rtol=1e-11, atol=0)
    ):
        return f"plus {offset:.4g}" if abs(offset) < np.ptp(truth) else ""
    return ""
