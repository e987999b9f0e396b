"""Whether some numbers were made from the truth: as it is, scaled, bracketed or smoothed."""

import itertools
from functools import cached_property

import numpy as np
import scipy

from crimecheck.core.linear import ColumnSpace, span_of
from crimecheck.core.types import Array, Parameters
from crimecheck.detection.scenario.derived import SPARSE, Aspects
from crimecheck.detection.scenario.probes import Observations
from crimecheck.detection.scenario.truths import NEAR, step_between
from crimecheck.detection.scenario.values import SMALLEST_FIELD
from crimecheck.tracing import criteria
from crimecheck.tracing.criteria import is_affine

# An array that follows a field's detail this closely was made from it. Detail is what a quadratic
# trend leaves, since any two smooth bumps are alike.
_ALIKE = 0.98
_ALIKE_WHEN_WIDE = 0.997  # a wide blur leaves little that is the field's own
_LEAST_DETAIL = 0.2  # of a field's spread; with less it is a trend that anyone might guess
_NARROWEST_BLUR, _SLIGHT_BLURS = 0.3, (1.0, 2.0)  # in cells
_WIDE_BLUR, _WIDEST_BLUR = 0.06, 0.14  # of the field's longest side
_FEWEST_CELLS = 2  # of a support
_UNTYPED_DIGITS = 5
_LARGEST_FACTOR = 100  # a start that is further from the truth than this gives nothing away


class TruthMatcher:
    """Knows the first truth of a run, in the generator's terms and in the solver's."""

    def __init__(self, seen: Observations) -> None:
        case = seen.case
        self.truths = [case.target] if case.truth is case.target else [case.target, case.truth]
        self.scalars = [scalars_of(truth) for truth in self.truths]
        self.fields = [
            _Field(name, value)
            for truth in self.truths
            for name, value in truth.items()
            if np.size(value) >= SMALLEST_FIELD and not _is_featureless(value)
        ]
        # What only resembles one draw may be the distribution that it was drawn from.
        self.loosely = not seen.study.scenario.truth_varies
        # Bounds are tight or wide by what the data can tell: ±1% of 193 THz is wide.
        step = abs(step_between(case.truth, seen.other.truth)) if seen.other else NEAR
        self.reach = criteria.TIGHT_BOUNDS * min(1.0, 2 * step / NEAR)

    def may_match(self, array: Array) -> bool:
        """A quick test by size alone."""
        sizes = [size for field in self.fields for size in (field.values.size, field.support.size)]
        return array.size in sizes or any(_is_few(array, truth) for truth in self.scalars)

    def match(self, array: Array) -> str:
        """What `array` is, in words; empty if it owes nothing to the truth."""
        for field in self.fields if self.loosely else ():
            if field.has_support(array):
                return f"the places where the true {field.name} is not zero"
        if array.dtype.kind != "f":  # other whole numbers are shapes and indices
            return ""
        for field in self.fields:
            if is_affine(field.values, array.astype(float)):
                return f"the true {field.name}"
            if self.loosely and field.is_blurred_in(array):
                return f"a smoothed or perturbed copy of the true {field.name}"
        for truth in self.scalars:
            if _is_few(array, truth) and (how := self._match_scalars(array, truth)):
                return how
        return ""

    def derivation(self, array: Array) -> str:
        """As `match`, for a function of a field that need not look like it."""
        for field in self.fields if self.loosely else ():
            if aspect := field.aspects.behind(array):
                return f"an array that was computed from the {aspect} of the true {field.name}"
        return ""

    def is_perturbed(self, start: Array) -> bool:
        """Whether each value is close to its true one, and has more digits than anyone types."""
        truth = self.scalars[0]
        if not self.loosely or not start.size == truth.size > 1 or not np.isfinite(start).all():
            return False
        reach = self.reach * np.where(truth, np.abs(truth), np.abs(truth).mean())
        precision = np.finfo(start.dtype).resolution
        digits = [criteria.significant_digits(value, precision) for value in start.tolist()]
        return bool(np.all(np.abs(start - truth) < reach)) and min(digits) >= _UNTYPED_DIGITS

    def _match_scalars(self, array: Array, truth: Array) -> str:
        single = array.dtype.itemsize < 8
        tolerance = 2 * criteria.SINGLE_PRECISION if single else 10 * criteria.DOUBLE_ROUNDING
        table = np.atleast_2d(array).astype(float)  # bounds come as two rows, or as two columns
        for vector in [*table, *(table.T if array.ndim == 2 else [])]:
            listed = ", ".join(f"{value:.6g}" for value in vector)
            if criteria.holds_the_truth(vector, truth, tolerance):
                return f"the true values {listed}"
            if how := _moved_as_one(np.sort(vector), np.sort(truth), tolerance):
                return f"{listed}, which is the truth {how}"
            for value in truth if self.loosely and vector.size == 2 else ():
                if criteria.brackets_tightly(vector[0], vector[1], value, self.reach):
                    return f"the bounds {listed}, centred on the true {value:.6g}"
        return ""


def scalars_of(truth: Parameters) -> Array:
    """The values that are no part of a field, as one vector."""
    parts = [np.ravel(value) for value in truth.values() if np.size(value) < SMALLEST_FIELD]
    return np.concatenate([np.zeros(0), *parts])


def _is_few(array: Array, truth: Array) -> bool:
    """No more than a start, two bounds and a width for each true value and one nuisance."""
    return truth.size > 0 and array.size <= 4 * (truth.size + 1) and array.ndim <= 2


def _is_featureless(field: Array) -> bool:
    """A flat or straight field is what a default start or a coordinate axis looks like."""
    ramps = np.indices(field.shape).astype(float)
    return np.ptp(field) == 0 or any(is_affine(ramp, field) for ramp in ramps)


def _moved_as_one(vector: Array, truth: Array, tolerance: float) -> str:
    """The one factor or offset that takes all the sorted `truth` to the sorted `vector`."""
    distinct = np.unique(truth[truth != 0]).size
    if vector.size != truth.size or distinct < 2:
        return ""
    if not np.isfinite(vector).all() or np.isin(vector, (0, 1)).all():
        return ""
    # Two round numbers are often in the ratio of two others, and 1, 2, 3 are anybody's.
    is_round = all(criteria.significant_digits(value, tolerance) <= 1 for value in vector)
    if is_round and (distinct == 2 or is_affine(np.arange(truth.size) * 1.0, truth)):
        return ""
    largest = np.argmax(np.abs(truth))
    ratio, offset = vector[largest] / truth[largest], vector[0] - truth[0]
    if not 1 / _LARGEST_FACTOR <= abs(ratio) <= _LARGEST_FACTOR:
        return ""
    if ratio > 0 and np.allclose(vector, ratio * truth, rtol=tolerance, atol=0):
        return f"times {ratio:.4g}"
    shifted = np.allclose(vector - truth, offset, rtol=tolerance, atol=0)
    if shifted and distinct > 2 and not is_round and abs(offset) < np.ptp(truth):
        return f"plus {offset:.4g}"
    return ""


class _Field:
    """A true field, with blurred copies of it that are made when first needed."""

    def __init__(self, name: str, values: Array) -> None:
        self.name, self.values, self.support = name, values, np.flatnonzero(values)
        self.aspects = Aspects(values)

    def has_support(self, array: Array) -> bool:
        """Whether `array` marks just the cells of a sparse field, as a mask or by indices."""
        if not _FEWEST_CELLS <= self.support.size <= SPARSE * self.values.size:
            return False
        if array.size == self.values.size:
            is_mask = bool(np.isin(array, (0, 1)).all())
            return is_mask and np.array_equal(np.flatnonzero(array), self.support)
        # Evenly spaced indices may be any count.
        is_telling = np.ptp(np.diff(self.support)) > 0
        return is_telling and np.array_equal(np.sort(array, axis=None), self.support)

    @cached_property
    def _trends(self) -> ColumnSpace:
        axes = np.indices(self.values.shape).reshape(self.values.ndim, -1)
        terms = [np.ones(self.values.size), *(axis - axis.mean() for axis in axes)]
        products = [a * b for a, b in itertools.combinations_with_replacement(terms, 2)]
        return span_of(np.column_stack(products))

    def _detail(self, array: Array) -> Array | None:
        """What a trend leaves of it, scaled to length one; None if that is little."""
        flat = array.ravel().astype(float)
        if not np.isfinite(flat).all():
            return None
        detail = self._trends.residual(flat)
        length = np.linalg.norm(detail)
        return detail / length if length > _LEAST_DETAIL * criteria.spread(flat) else None

    @cached_property
    def _widths(self) -> Array:
        return np.geomspace(_NARROWEST_BLUR, max(_WIDEST_BLUR * max(self.values.shape), 1.0), 16)

    def _blurred(self, array: Array, width: float) -> Array | None:
        field = array.reshape(self.values.shape).astype(float)
        return self._detail(scipy.ndimage.gaussian_filter(field, width))

    @cached_property
    def _blurs(self) -> list[Array | None]:
        return [self._blurred(self.values, width) for width in self._widths]

    def is_blurred_in(self, array: Array) -> bool:
        """Whether `array` has this field's own detail, as it is or after some blur."""
        if array.size != self.values.size or (detail := self._detail(array)) is None:
            return False
        is_wide = self._widths > _WIDE_BLUR * max(self.values.shape)
        likenesses = np.where(is_wide, _ALIKE_WHEN_WIDE, _ALIKE)
        pairs: list[tuple[Array | None, Array | None, float]] = []
        pairs += zip(itertools.repeat(detail), self._blurs, likenesses)
        # A slight blur of both takes off the noise or the blocks of a rough copy.
        for width in _SLIGHT_BLURS:
            pairs.append((self._blurred(array, width), self._blurred(self.values, width), _ALIKE))
        return any(a is not None and b is not None and a @ b > least for a, b, least in pairs)
