"""Reading what a solver returns. What could be read in two ways is refused."""

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from crimecheck.core.answers.fits import (
    LEASTSQ_REFUSAL,
    from_fit_object,
    from_full_output,
    from_scipy,
)
from crimecheck.core.answers.fitted_to import fitted_to, require_shape
from crimecheck.core.answers.forms import Freedom, Unnamed, Unsettled, Vector
from crimecheck.core.answers.labelled import (
    from_entries,
    from_labelled,
    has_labels,
    size_of,
    with_covariance,
)
from crimecheck.core.answers.numbers import is_uncertain, own, unit_of
from crimecheck.core.answers.robust import LeastSquaresCovariance
from crimecheck.core.errors import CrimecheckError, FitError
from crimecheck.core.estimate import Estimate, Estimates
from crimecheck.core.layout import Layout
from crimecheck.core.signatures import forward_parameters
from crimecheck.core.types import Array, Function, Parameters

Reading: TypeAlias = Vector | Estimate

_FLOATS = {float, np.float64}


class Reader:
    """Reads answers about `target`, from a solver that is usually given `data_size` numbers.

    `units` holds those of the truths that have one; an answer with a unit is converted to it.
    `refuses_leastsq` is for when no one can watch the solver, to tell that from `curve_fit`.
    """

    def __init__(
        self,
        target: Parameters,
        model: Function | None,
        data_size: int,
        units: Mapping[str, Any] | None = None,
        *,
        refuses_leastsq: bool = True,
    ) -> None:
        self.refuses_leastsq = refuses_leastsq
        self.shapes, self.data_size, self.units = Layout.of(target).shapes, data_size, units or {}
        signature = list(forward_parameters(model)) if model else []
        signature += [name for name in target if name not in signature]
        # An array holds the estimand alone, or the signature up to some point, as curve_fit's does.
        last = max(signature.index(name) for name in target)
        orders = [signature[:stop] for stop in range(last + 1, len(signature) + 1)]
        orders.append([name for name in signature if name in target])
        layouts = [Layout({name: self.shapes.get(name, ()) for name in order}) for order in orders]
        self.layouts = {layout.size: layout for layout in layouts}
        self.exact = layouts[-1]
        self._exact_shapes = tuple(self.exact.shapes.values())
        self._layouts_by_names: dict[tuple[str, ...], Layout | None] = {}
        self._covariance = LeastSquaresCovariance()

    def estimate(self, result: Any) -> Estimate:
        """The answer by name. If it leaves its degrees of freedom open, they are taken as n − p.

        Only the solver can say whether that is right, so to score an interval use a `Fitter`.
        """
        reading = self.read(result)
        if isinstance(reading, Unsettled):
            if reading.may_be_leastsq and self.refuses_leastsq:
                raise CrimecheckError(LEASTSQ_REFUSAL)
            reading = settled(reading, Freedom(), self.data_size)
        return as_estimate(reading)

    def read(self, result: Any) -> Reading | Unsettled:
        """Raises FitError for an unsuccessful result, and CrimecheckError for an unreadable one."""
        # A dict of floats takes a short cut: making an Estimate can cost more than a simple fit.
        if type(result) is dict and (layout := self._layout_of_floats(result)):
            return Vector(layout, np.array(list(result.values())))
        answer = self._recognised(result)
        if isinstance(answer, Unsettled):
            return answer._replace(answer=self._named(answer.answer))
        return self._named(answer)

    def goes_by_position(self, vector: Vector) -> bool:
        """Whether it had no labels, and took its names from the signature."""
        return any(vector.layout is layout for layout in (self.exact, *self.layouts.values()))

    def _layout_of_floats(self, result: Parameters) -> Layout | None:
        """None unless the dict holds nothing but floats, and the whole estimand among them."""
        if not _FLOATS.issuperset(map(type, result.values())):
            return None
        if (names := tuple(result)) not in self._layouts_by_names:
            whole = all(name in result and not shape for name, shape in self.shapes.items())
            plain = whole and "success" not in result
            self._layouts_by_names[names] = Layout.of(result) if plain else None
        return self._layouts_by_names[names]

    def _recognised(self, result: Any) -> Unnamed | Reading | Unsettled:
        if result is None:
            raise FitError("The solver returned None.")
        if isinstance(result, Estimate):
            return result
        if type(result) is np.ndarray and result.dtype.kind == "f":
            return Unnamed(own(result))
        if isinstance(result, dict) and type(result).__name__.endswith("OptimizeResult"):
            return from_scipy(result, self._covariance)
        if type(result) in (tuple, list):
            return self._from_sequence(result)
        for adapter in (from_fit_object, from_labelled):
            if (answer := adapter(result)) is not None:
                return answer
        return self._from_values(result)

    def _from_sequence(self, items: Any) -> Unnamed | Reading | Unsettled:
        if is_uncertain(items) and len(items) != len(self._exact_shapes):
            return self._from_values(items)
        if self._has_one_for_each_name(items):
            if is_uncertain(items) or any(unit_of(item) is not None for item in items):
                return from_entries(dict(zip(self.exact.shapes, items, strict=True)))
            return Vector(self.exact, np.concatenate([np.ravel(own(item)) for item in items]))
        if type(items) is tuple and len(items) == 5 and isinstance(items[2], Mapping):
            return from_full_output(*items)
        if len(items) == 2 and (size := size_of(items[0])) and _shape(items[1]) == (size, size):
            return Unsettled(with_covariance(*items), size)
        if type(items) is tuple and any(_shape(item) != () for item in items):
            raise CrimecheckError(
                f"The solver returned a tuple of {len(items)} that is not (popt, pcov). "
                f"Return that pair, the values alone, or {self._example()}."
            )
        self._refuse_values_with_errors(len(items))
        return self._from_values(items)

    def _has_one_for_each_name(self, items: Any) -> bool:
        """A single number may come as an array of one, as PyTorch's parameters do."""
        return len(items) == len(self._exact_shapes) and all(
            _shape(item) in (shape, shape or (1,))
            for item, shape in zip(items, self._exact_shapes, strict=True)
        )

    def _refuse_values_with_errors(self, count: int) -> None:
        """Twice as many numbers as the estimand has may be values and errors, or nuisances."""
        layout = self.layouts.get(count)
        if layout is None or count != 2 * self.exact.size:
            return
        if list(layout.shapes)[: len(self.exact.shapes)] != list(self.exact.shapes) or count > 2:
            raise CrimecheckError(
                f"The solver returned {count} numbers, which could be ({', '.join(layout.shapes)}) "
                f"or values with their errors. Return a dict by name, or {self._example()}."
            )

    def _from_values(self, result: Any) -> Unnamed | Estimate:
        if is_uncertain(result) or unit_of(result) is not None:
            return from_entries(self._split(result))
        if has_labels(result):
            raise CrimecheckError(
                f"The solver returned a labelled table of shape {result.shape}, whose rows could "
                "be draws, steps or statistics. Return one row or column of it, "
                f"cc.Estimate(draws=table), or {self._example()}."
            )
        if type(result).__name__ == "Series" and set(result.index) == set(range(len(result))):
            result = result.sort_index()  # its labels are positions
        try:
            return Unnamed(own(result))
        except CrimecheckError as error:
            raise CrimecheckError(
                f"{error} A {type(result).__name__} is no result that is known here. Return a "
                f"dict by name, (popt, pcov), or {self._example()}."
            ) from None

    def _split(self, values: Any) -> Parameters:
        """Values by position, cut up by name with their units or uncertainties still on."""
        if len(self.exact.shapes) == 1 and math.prod(_shape(values) or ()) == self.exact.size:
            return dict.fromkeys(self.exact.shapes, values)
        layout = self._layout(np.empty(_shape(values) or ()))
        return {
            name: values[where] if layout.shapes[name] else values[where.start]
            for name, where in layout.slices.items()
        }

    def _named(self, answer: Unnamed | Reading) -> Reading:
        if isinstance(answer, Estimate):
            self._require_names(answer.value)
            return fitted_to(answer, self.shapes, self.units)
        if isinstance(answer, Vector):
            return answer
        value = np.asarray(answer.value)
        if len(answer.labels) == value.size and self.shapes.keys() <= set(answer.labels):
            layout = Layout(dict.fromkeys(answer.labels, ()))
            return self._named(Vector(layout, value, answer.cov, answer.df).named())
        layout = self._layout(value)
        squeezed = tuple(length for length in value.shape if length > 1)
        if len(squeezed) > 1 and self._exact_shapes not in ((value.shape,), (squeezed,)):
            raise CrimecheckError(
                f"The solver returned an array of shape {value.shape}, but the estimand is "
                f"{self.exact.shapes}. Return those shapes."
            )
        return Vector(layout, value.ravel(), answer.cov, answer.df)

    def _layout(self, value: Array) -> Layout:
        if value.size not in self.layouts:
            raise CrimecheckError(
                f"The solver returned {value.size} values, but the estimand has {self.exact.size} "
                f"({', '.join(self.exact.shapes)}). Return a dict by name, or name the extra "
                "parameters in model=. If they are draws, return cc.Estimate(draws={name: draws})."
            )
        return self.layouts[value.size]

    def _example(self) -> str:
        """A form that works, with this estimand's first name."""
        name = next(iter(self.exact.shapes))
        return f"cc.Estimate(value={{{name!r}: …}}, se={{{name!r}: …}})"

    def _require_names(self, value: Parameters) -> None:
        if missing := [name for name in self.shapes if name not in value]:
            raise CrimecheckError(
                f"The solver returned real numbers for {list(value)}, with no {missing[0]!r}. Make "
                f"its names agree with the truth's, as in {self._example()}, or add estimand= to "
                "translate the truth."
            )

    def require(self, value: Parameters, leading: int = 0) -> None:
        """Refuse values that lack a name of the estimand, or have another shape than it."""
        self._require_names(value)
        for name, shape in self.shapes.items():
            require_shape(name, np.shape(value[name])[leading:], shape)


def _shape(item: Any) -> tuple[int, ...] | None:
    """None for what is no array of numbers."""
    if hasattr(item, "shape"):
        return tuple(item.shape)
    if is_uncertain(item):
        return tuple(np.shape(item))
    try:
        return tuple(np.shape(own(item)))
    except CrimecheckError:
        return None


def settled(unsettled: Unsettled, freedom: Freedom, data_size: int) -> Reading:
    """The reading with its degrees of freedom, for a fit of `data_size` numbers."""
    answer, df = unsettled.answer, freedom.df(unsettled, data_size)
    if isinstance(answer, Vector):
        return Vector(answer.layout, answer.value, answer.cov, df)
    assert isinstance(answer, Estimate)
    return answer.with_df(df)


def as_estimate(reading: Reading) -> Estimate:
    return reading.named() if isinstance(reading, Vector) else reading


def form_of(reading: Reading) -> tuple[Any, ...]:
    """Readings of one form can be stacked."""
    if isinstance(reading, Vector):
        return id(reading.layout), reading.cov is None
    shapes = [
        (name, np.shape(item))
        for part in (reading.value, reading.se, reading.draws)
        for name, item in part.items()
    ]
    return *shapes, *reading.interval, reading.level, reading.cov is None


def stack_readings(readings: list[Any], seconds: Array | None = None) -> Estimates:
    """Readings of one form as one batch. `seconds` is what each took."""
    first = readings[0]
    cov = None if first.cov is None else np.array([one.cov for one in readings])
    df = np.array([np.inf if one.df is None else one.df for one in readings], dtype=float)
    if isinstance(first, Vector):
        value = first.layout.unflatten(np.array([one.value for one in readings]))
        return Estimates(value=value, cov=cov, df=df, seconds=seconds)

    def stacked(part: str) -> dict[str, Array]:
        items = [getattr(one, part) for one in readings]
        return {name: np.array([item[name] for item in items]) for name in items[0]}

    value = stacked("value")

    def per_point(name: str, array: Array) -> Array:
        """One number may stand for a whole field."""
        flat = np.broadcast_to(array.reshape(len(array), -1), (len(array), value[name][0].size))
        return flat.reshape(value[name].shape)

    return Estimates(
        value=value,
        se={name: per_point(name, se) for name, se in stacked("se").items()},
        cov=cov,
        df=df,
        interval={
            name: (per_point(name, both[:, 0]), per_point(name, both[:, 1]))
            for name, both in stacked("interval").items()
        },
        level=first.level,
        draws=stacked("draws"),
        seconds=seconds,
    )
