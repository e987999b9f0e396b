"""Which side a solver was built on, as far as its trace and its answers show without more fits."""

import contextlib
import enum
import itertools
from collections.abc import Callable, Iterator

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.layout import DataLayout, Layout, numbers_in
from crimecheck.core.types import Array, Data, Parameters
from crimecheck.detection.scenario.mismatch import Sides
from crimecheck.detection.scenario.operators import acts_as_operator
from crimecheck.detection.scenario.probes import Observations, Probe
from crimecheck.detection.scenario.trace import Trace
from crimecheck.detection.scenario.values import (
    SMALLEST_FIELD,
    Matrices,
    as_matrix,
    as_numbers,
    held_by,
    is_fitted_object,
    is_grid,
    is_sparse,
    within,
)
from crimecheck.tracing.criteria import EXACT
from crimecheck.tracing.values import kind_of

# One side fits a relation if it is out by less than _HOLDS, which allows for an iterative solver,
# and the other side is out by _CLEARLY times more.
_HOLDS, _CLEARLY = 1e-4, 100.0
_HOLDS_IF_ROUNDED = 1e-2  # for the generator, which may round what it gives
_RESCALED = 0.997  # far enough to round anew, and too near for a nonlinearity to show
_ROUNDING_MARGIN = 3.0
_MOST_APPLICATIONS = 6  # calls that are tried against both sides
_SHORTEST_KERNEL = 3
_NEARER = 0.9  # a ratio of residuals; δ seldom makes up for so much of a regulariser's shrinkage


class BuiltOn(enum.Enum):
    MODEL = enum.auto()
    GENERATOR = enum.auto()


def _closer(misfits: dict[BuiltOn, float]) -> BuiltOn | None:
    best = min(misfits, key=misfits.__getitem__)
    worst = max(misfits.values()) if len(misfits) > 1 else _HOLDS
    holds = _HOLDS_IF_ROUNDED if best is BuiltOn.GENERATOR else _HOLDS
    clear = misfits[best] < holds and worst > _CLEARLY * max(misfits[best], 1e-13)
    return best if clear else None


def _forwards(sides: Sides) -> dict[BuiltOn, Callable[[Parameters], Array]]:
    """Each side as a function of the estimand. The generator is one only if it takes the same."""
    flatten, case = sides.yardstick.layout.flatten, sides.case
    forwards = {BuiltOn.MODEL: lambda value: flatten(sides.predict(value))}
    if Layout.of(case.truth) == Layout.of(case.target):
        forwards[BuiltOn.GENERATOR] = lambda value: flatten(sides.scenario.generate(value))
    return forwards


def restores_models_data(fit: Probe, sides: Sides) -> bool:
    """Whether the solver, given the generator's data, is seen to turn them into the model's."""
    layout, near = sides.yardstick.layout, EXACT * np.linalg.norm(sides.delta)

    def is_models(data: Data) -> bool:
        return bool(np.linalg.norm(layout.flatten(data) - sides.signal) < near)

    # Not the libraries' helpers, whose uninitialised memory may once have held those data.
    calls = (call for watched in fit.trace.users for call in watched.first[:1])
    arrays = (as_numbers(v) for call in calls for v in (call.scope | call.arguments).values())
    alike = (a for a in arrays if a is not None and DataLayout.of(a) == layout)
    with contextlib.suppress(CrimecheckError):
        # A robust fit may end on those data by right.
        return any(map(is_models, alike)) and not is_models(sides.predict(fit.value))
    return False


def generator_fits_closer(fit: Probe, sides: Sides) -> bool:
    """Whether, at this estimate, the generator is nearer than the model to the fitted data."""
    try:
        data = sides.yardstick.layout.flatten(fit.data)
        gaps = {s: np.linalg.norm(f(fit.value) - data) for s, f in _forwards(sides).items()}
    except (CrimecheckError, TypeError, ValueError):  # the estimate is outside a side's domain
        return False
    return bool(gaps.get(BuiltOn.GENERATOR, np.inf) < _NEARER * gaps[BuiltOn.MODEL])


def by_normal_equations(fits: list[Probe], sides: Sides) -> BuiltOn | None:
    """The side whose regularised least-squares problem the estimates solve.

    If û minimises ‖y − A u‖² + λ ‖L u‖², then for any two fits ⟨A û₁, y₂ − A û₂⟩ = λ ⟨L û₁, L û₂⟩.
    That picks out A even for a filter or a precomputed inverse, which never evaluates it. Whatever
    L is, the left side is symmetric in the two fits.
    """
    fits = [fit for fit in fits if fit.value]
    layout = Layout.of(sides.case.target)
    if layout.size < SMALLEST_FIELD or len(fits) < 3:
        return None
    try:
        data = np.array([sides.yardstick.layout.flatten(fit.data) for fit in fits])
        images = {
            side: np.array([forward(fit.value) for fit in fits])
            for side, forward in _forwards(sides).items()
        }
    except (CrimecheckError, TypeError, ValueError):
        return None
    fields = np.array([layout.flatten(fit.value) for fit in fits])
    shape = next(iter(layout.shapes.values())) if len(layout.shapes) == 1 else (layout.size,)
    # Differences between the fits leave out a prior mean, and with it any offset.
    contrasts = np.eye(len(fits))[1:] - np.eye(len(fits))[0]
    for mixing in (np.eye(len(fits)), contrasts):
        mixing = _orthonormal(mixing, data)
        if len(mixing) < 2:
            continue
        products = {
            side: (mixing @ image) @ (mixing @ (data - image)).T for side, image in images.items()
        }
        penalties = list(_penalties((mixing @ fields).reshape(-1, *shape)))
        misfits = {
            side: min(_off_multiple(product, penalty) for penalty in penalties)
            for side, product in products.items()
        }
        if side := _closer(misfits):
            return side
    if len(mixing) < 3:  # one equation could hold by chance
        return None
    asymmetry = {side: float(np.linalg.norm(p - p.T)) for side, p in products.items()}
    side = _closer(asymmetry)
    if side is BuiltOn.MODEL and BuiltOn.GENERATOR in images:
        # Filters commute, so any of them is symmetric, and a generator may fail by rounding alone.
        rounding = _rounding_in(images[BuiltOn.GENERATOR], fits, sides)
        if asymmetry[BuiltOn.GENERATOR] < _ROUNDING_MARGIN * np.linalg.norm(mixing @ rounding):
            return None
    return side


def _rounding_in(images: Array, fits: list[Probe], sides: Sides) -> Array:
    """What changes in the generator's data when its field is scaled a little, and they back."""
    forward = _forwards(sides)[BuiltOn.GENERATOR]
    try:
        again = [forward({n: _RESCALED * v for n, v in fit.value.items()}) for fit in fits]
    except CrimecheckError:
        return 0 * images
    return np.asarray(np.divide(again, _RESCALED) - images)


def _orthonormal(mixing: Array, data: Array) -> Array:
    """Combinations of the fits whose data are orthonormal, so that each counts alike."""
    turn, sizes, _ = np.linalg.svd(mixing @ data, full_matrices=False)
    kept = sizes > 1e-5 * sizes[0]
    return np.asarray((turn[:, kept] / sizes[kept]).T @ mixing)


def _penalties(fields: Array) -> Iterator[Array]:
    """⟨L ûᵢ, L ûⱼ⟩ for the usual L: the identity, and first and second differences."""
    for order in (0, 1, 2):
        parts = [np.diff(fields, order, axis) for axis in range(1, fields.ndim)]
        rows = np.hstack([part.reshape(len(fields), -1) for part in parts])
        yield rows @ rows.T


def _off_multiple(product: Array, penalty: Array) -> float:
    weight = np.sum(product * penalty) / (np.sum(penalty**2) or 1.0)
    return float(np.linalg.norm(product - max(weight, 0.0) * penalty))


def by_application(seen: Observations, sides: Sides) -> BuiltOn | None:
    """The side that some call inside the solver reproduces, given a field and returning data."""
    if len(sides.case.target) > 1:
        return None
    ((name, truth),) = sides.case.target.items()
    forwards, found = _forwards(sides), set()
    calls = _calls_from_field_to_data(seen.clean.trace, np.size(truth), seen.case.clean)
    for field, result in itertools.islice(calls, _MOST_APPLICATIONS):
        with contextlib.suppress(CrimecheckError):
            value = {name: field.astype(float).reshape(np.shape(truth))}
            size = np.linalg.norm(result) or 1.0
            gaps = {s: float(np.linalg.norm(f(value) - result) / size) for s, f in forwards.items()}
            found.add(_closer(gaps))
    return next((side for side in (BuiltOn.GENERATOR, BuiltOn.MODEL) if side in found), None)


def _calls_from_field_to_data(trace: Trace, size: int, data: Data) -> Iterator[tuple[Array, Array]]:
    """The argument and the result of late calls that have the sizes of a forward model's."""
    count = numbers_in(data).size
    for watched in trace.functions.values() if size >= SMALLEST_FIELD else ():
        # Not the first call, which is often on a flat start.
        for call in watched.calls[-2:] if watched.count > 2 else ():
            result = as_numbers(call.result)
            if result is None or result.size != count or np.iscomplexobj(result):
                continue
            for field in map(as_numbers, call.arguments.values()):
                is_field = field is not None and field.size == size and field.dtype.kind == "f"
                if field is not None and is_field and not np.array_equal(field, result):
                    yield field, result.ravel()
                    break


def by_holdings(seen: Observations) -> BuiltOn | None:
    """The side that has an operator or a kernel which the solver holds and the other side lacks."""
    solver = [held.value for held in held_by(seen.solving)]
    model = [held.value for held in held_by([seen.declared])]
    generator = [held.value for held in held_by(seen.nature)]
    design = _contents(list(within(seen.study.scenario.x)))
    # What changes with the truth or the data is no part of a model.
    fixed = set.intersection(*(_contents([h.value for h in held_by([t])]) for t in seen.solving))
    in_solver, in_model, in_generator = Matrices(solver), Matrices(model), Matrices(generator)

    def has_own_operator(values: list[object], rival: Matrices) -> bool:
        matrices = (matrix for matrix in map(as_matrix, values) if matrix is not None)
        return any(
            m in in_solver and m not in rival and acts_as_operator(m, seen) for m in matrices
        )

    ours, theirs = _contents(generator) - design, _contents(model) - design
    if has_own_operator(generator, in_model) or fixed & (ours - theirs):
        return BuiltOn.GENERATOR
    # Equal content may be an axis that both happen to compute; the same object is no accident.
    passed = {id(value) for value in model} & {id(value) for value in solver}
    kernels = _contents([value for value in model if id(value) in passed]) - ours - design
    return BuiltOn.MODEL if kernels or has_own_operator(model, in_generator) else None


def _contents(values: list[object]) -> set[int]:
    """A hash of each array that could be a kernel: not an axis, an index or a constant."""
    found = set()
    for value in values:
        array = as_numbers(value) if kind_of(value) in ("array", "foreign") else None
        if array is None or array.dtype.kind not in "fc" or array.size < _SHORTEST_KERNEL:
            continue
        if not is_grid(array) and not np.isin(array, (0, array.flat[0])).all():
            found.add(hash(array.tobytes()))
    return found


def stores_numbers(seen: Observations) -> bool:
    """Whether the solver keeps, from fit to fit, enough numbers to be an inverse of some model.

    Those were computed or learned from data that the audit did not see being made.
    """
    design = {id(part) for part in within(seen.study.scenario.x)}
    first, second = ({id(h.value): h.value for h in held_by([t], depth=4)} for t in seen.solving)
    count = 0
    for key in first.keys() & second.keys() - design:
        value = first[key]
        array = as_numbers(value.tocsr().data if is_sparse(value) else value)
        if kind_of(value) == "object" and is_fitted_object(value):
            return True
        if array is not None and array.dtype.kind in "fc" and not is_grid(array):
            is_design = any(np.array_equal(array, part) for part in within(seen.study.scenario.x))
            count = max(count, 0 if is_design else array.size)
    return count >= max(numbers_in(seen.case.clean).size / 2, SMALLEST_FIELD)
