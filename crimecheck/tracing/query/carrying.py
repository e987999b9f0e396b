"""Whether the numbers that a call gave are the data that a solver reads, but for noise.

It is decided by their values, so that it holds however they travelled: sliced, stacked, in other
units, or inside a list, a table or an object.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from crimecheck.tracing.criteria import ROUNDING_GROWTH, precision_of, spread
from crimecheck.tracing.query.history import History, first_per_site, sources_of
from crimecheck.tracing.query.inversion import Inferred, Measured, size_of
from crimecheck.tracing.query.noise import Data, data_at, noise_mean, noise_sources, without
from crimecheck.tracing.query.operators import is_regression, unexplained
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import (
    flat,
    gain,
    is_multiple,
    is_rescaled,
    looks_like_noise,
    norm,
    np,
    relative,
    resemblance,
    varies,
)
from crimecheck.tracing.query.swapping import arrays_in
from crimecheck.tracing.query.true_call import TrueCall
from crimecheck.tracing.query.uses import Use
from crimecheck.tracing.record.tape import (
    Node,
    ancestors,
    enclosing,
    held_in,
    in_order,
    users_code_behind,
)
from crimecheck.tracing.routines import APPLYING
from crimecheck.tracing.values import kind_of

_MOST_TRIED = 10  # of the noisy values, and of those that the solver reads
_STANDARD_ERRORS = 4.0
_MOST_FORMS = 40
_MOST_COMPARED = 2000  # entries of the data
# Among many values, any number has a close neighbour. Data that are off by this much must not.
_CONTROL_SHIFT, _MOST_BY_CHANCE = 1.0137, 0.5
_LEAST_UNIT = 2.0  # a factor nearer to one is an error of calibration, and no change of units
_ALIKE = 0.5  # a correlation from which one array may be another with something added


class Link(NamedTuple):
    """The data that a prediction reproduces, and how that is known."""

    data: Data
    agreement: Measured | Inferred
    source: Node  # the data's own node, or that of the object which holds them


class Carriage:
    """The way from the nodes that one call `made` to those of them that a solver reads."""

    def __init__(self, history: History, made: list[Node], use: Use, draws: bool) -> None:
        self.history, self.made, self.use, self.draws = history, made, use, draws
        self.design = ancestors(made).difference(made)
        self.later = history.after(made)
        self.read = self._unwrapped(use.read)
        self.noisy = history.after(s for s in noise_sources(history) if s not in self.design)

    def _unwrapped(self, read: list[Node]) -> list[Node]:
        """With the arrays that were put into the objects and bundles among them."""

        def wraps(node: Node) -> bool:
            return node in self.later and (not node.numeric or node.kind == "pack")

        return in_order(ancestors(read, through=wraps) & self.later)

    def candidates(self) -> list[Node]:
        """Where noise first came on, and what the solver reads; the largest of those first."""
        on_the_way = in_order(ancestors(self.read) & self.later & self.noisy)
        noisy = first_per_site((node for node in on_the_way if node.numeric), 1)
        if self.draws:  # its own steps are many, and the last of them is its result
            noisy = [node for node in noisy if node.index >= self.made[-1].index] + noisy[::-1]
        read = first_per_site((node for node in self.read if node.numeric), 1)
        read.sort(key=lambda node: -node.size)
        found = dict.fromkeys(noisy[:_MOST_TRIED] + read[:_MOST_TRIED])
        return [node for node in found if not _is_an_extreme(node)]

    def link(self, true_call: TrueCall) -> Link | None:
        """The data that the call reproduces at the truth, if nothing is added to them later."""
        predictions = list(true_call.predictions.values())
        predictions += self._products(true_call)
        for source, data in self._readings() if predictions else ():
            agreement: Measured | Inferred | None = self._reproduction(data, predictions)
            inferred = None if agreement else self._less_own_noise(source, data, predictions)
            if inferred and true_call.agrees:
                data = inferred
                agreement = Inferred("the data differ from the solver's function by noise alone")
            if agreement is not None and not self._is_altered(source, data):
                return Link(data, agreement, source)
        return None

    def _products(self, true_call: TrueCall) -> list[Any]:
        """A function may give the matrix, whose amplitudes the solver finds by itself."""
        matrix = self.made[-1]
        steps = self.history.children(matrix) if len(matrix.shape) == 2 else []
        applied = [
            step for step in steps if step.name in APPLYING and step.shape[:1] == matrix.shape[:1]
        ]
        if not (applied and applied[0].parents[0] is matrix and true_call.agrees):
            return []
        self.design |= ancestors(applied[0].parents[1:])  # random amplitudes are no noise
        return [numbers(applied[0])]

    def _readings(self) -> Iterator[tuple[Node, Data]]:
        """What may be the data, each with the node that stands for them on the tape."""
        for node in self.candidates():
            data = data_at(self.history, node, self.design, every=True)
            if data.observed is not None:
                yield node, data
        # They may never have been out of the object that a library made them in.
        objects = [node for node in self.read if kind_of(node.value) == "object"]
        for holder in objects[:_MOST_TRIED]:
            for array in arrays_in(holder.value)[:_MOST_TRIED] if holder in self.made else ():
                yield holder, Data.as_they_are(held_in(holder, array))

    def _less_own_noise(self, source: Node, data: Data, predictions: list[Any]) -> Data | None:
        """What a library draws inside cannot always be taken off, and is then known by its look."""
        is_left_on = data.may_hold_noise or not _has_numbers(data.clean) or data.node is not source
        if source not in self.noisy or not is_left_on:
            return None
        for predicted in map(flat, predictions):
            is_sized = predicted.size == data.observed.size
            if is_sized and _is_noise_on(data.observed - predicted, predicted):
                draws = ancestors([source]).intersection(self.history.draws) - self.design
                return Data(data.node, data.observed, predicted, in_order(draws))
        return None

    def _is_altered(self, source: Node, data: Data) -> bool:
        """Whether the solver reads a changed form of the data, which is then its real data."""
        from_the_data = self.history.after([source])
        forms = [node for node in self.read if node in from_the_data][:_MOST_FORMS]
        if not any(self._is_a_form_of(node, source, data, from_the_data) for node in forms):
            return True
        for node in self.read:
            if node is source or not node.numeric or node.size != data.node.size:
                continue
            # What is less noisy than the data is a bystander, such as their variance.
            is_a_bystander = node not in self.noisy or node in ancestors([source])
            if data.noise and (is_a_bystander or self._is_prepared(node, source, from_the_data)):
                continue
            other = data_at(self.history, node, self.design, every=True)
            is_like = resemblance(other.observed, data.observed) > _ALIKE
            is_near = data.noise or relative(other.observed, data.observed) < 1
            if is_like and is_near and not is_multiple(other.clean, data.clean):
                return True
        return False

    def _is_a_form_of(self, node: Node, source: Node, data: Data, from_the_data: set[Node]) -> bool:
        """The data themselves, a part or a multiple of them, a table of such, or as prepared."""
        vector = numbers(node)
        if node is source or vector is None:
            return node is source
        if holds(vector, data.observed) or holds(data.observed, vector):
            return True
        is_prepared = bool(data.noise) and self._is_prepared(node, source, from_the_data)
        return is_prepared or is_multiple(vector, data.observed) or source in sources_of(node)

    def _is_prepared(self, node: Node, source: Node, from_the_data: set[Node]) -> bool:
        """Whether it is the solver's own doing: a weight, an adjoint, or the noise's size."""
        if node not in from_the_data:
            return False
        places = [key for key in node.args[1:2] if node.name == "store" and type(key) is Node]
        if any(place.kind == "draw" for place in places) and node.args[0] is source:
            return True  # outliers at random places are more noise
        steps = ancestors([node], [source], from_the_data.__contains__) & from_the_data
        others = {
            p for step in steps for p in step.parents if p not in from_the_data and p.size > 1
        }
        if any(
            step.name in ("add", "sub", "store") and not others.isdisjoint(step.parents)
            for step in steps
        ):
            return False
        if not others and node.size < source.size:
            return True  # a statistic of theirs
        is_given_them_too = any(source in sources_of(read) for read in self.read)
        is_a_weight = (
            node.name in ("mul", "truediv") or node.name in APPLYING
        ) and not others.isdisjoint(self.use.given)
        # The adjoint is the function itself, or another that the solver calls again and again.
        spans = (span for call in self.use.calls[-1:] for span in enclosing(call.span))
        repeated = {c for span in spans for c, calls in span.samples.items() if len(calls) > 1}
        repeated.update(call.code for call in self.use.calls)
        is_an_adjoint = any(
            users_code_behind(step.function) in repeated for step in sources_of(node)
        )
        return is_given_them_too or is_a_weight or is_an_adjoint

    def _reproduction(self, data: Data, predictions: list[Any]) -> Measured | None:
        """The size of δ, if one of the predictions leaves none."""
        if data.clean is None or data.may_hold_noise or not np.any(data.clean):
            return None
        for array in predictions:
            delta = self._left_over(data, array)
            size = None if delta is None else size_of(delta, data)
            if size is not None and size.same_numbers:
                return size
        return None

    def _left_over(self, data: Data, array: Any) -> Any:
        """The prediction less the data, if these are a part of it or follow from it by a line."""
        clean, predicted = data.clean, flat(array)
        if is_rescaled(predicted, clean):
            return self._after_a_line(data, predicted)
        if data.noise and varies(clean) and is_regression(array, clean.size):
            return unexplained(array, clean)  # its columns have amplitudes, which solvers eliminate
        # Each call may give only a few of the data.
        is_part = holds(predicted, clean) or (data.noise and holds(clean, predicted))
        return np.zeros_like(clean) if is_part else None

    def _after_a_line(self, data: Data, predicted: Any) -> Any:
        """A gain or an offset is a discrepancy, unless it is units, noise, or in the solver too."""
        columns, clean = [predicted], data.clean
        if not is_multiple(predicted, clean):
            centred = (v for v in self._without_offsets(data) if is_multiple(predicted, v))
            if (found := next(centred, None)) is not None:
                clean = found
            elif self.use.then_applies(("add",)):
                columns.append(np.ones(clean.size))
        is_units = not 1 / _LEAST_UNIT < abs(gain(predicted, clean)) < _LEAST_UNIT
        if is_units or self.use.then_applies(("mul", "truediv")):
            return unexplained(np.column_stack(columns), clean)
        return predicted - clean

    def _without_offsets(self, data: Data) -> Iterator[Any]:
        """The clean data less the noise's mean, or less the single numbers that were drawn."""
        if data.noise and (mean := noise_mean(data)) is not None:
            yield data.clean - mean
            draws = ancestors([data.node]).intersection(self.history.draws) - self.design
            yield without(self.history, data.node, in_order(draws)).clean


def _is_an_extreme(node: Node) -> bool:
    """The largest of the data is among their values, and is no datum."""
    return node.size == 1 and node.name in ("max", "min", "amax", "amin", "median")


def _has_numbers(vector: Any) -> bool:
    """Noise that is divided by its own size leaves no numbers when it is taken off."""
    return vector is not None and bool(np.isfinite(vector).all() and vector.any())


def holds(whole: Any, part: Any) -> bool:
    """Whether each of the values in `part` is among those of `whole`, and not by chance."""
    if whole.size < part.size:
        return False
    part = part[:: part.size // _MOST_COMPARED + 1]
    tolerance = ROUNDING_GROWTH * max(precision_of(whole), precision_of(part))
    if np.iscomplexobj(whole) or np.iscomplexobj(part):
        whole, part = (np.concatenate([vector.real, vector.imag]) for vector in (whole, part))
    ordered, part = np.sort(whole), part[part % 1 != 0]  # whole numbers are anybody's

    def share_found(values: Any) -> float:
        above = np.searchsorted(ordered, values).clip(0, ordered.size - 1)
        gaps = np.minimum(abs(ordered[above] - values), abs(ordered[above - 1] - values))
        return float(np.mean(gaps <= tolerance * abs(values))) if values.size else math.nan

    return share_found(part) == 1 and share_found(part * _CONTROL_SHIFT) < _MOST_BY_CHANCE


def _is_noise_on(residual: Any, signal: Any) -> bool:
    """Whether it has no pattern, and the signal stands out of it at its own size."""
    error = norm(residual) / math.sqrt(residual.size)
    is_visible = spread(signal) > _STANDARD_ERRORS**2 * error
    is_whole = abs(np.vdot(signal, residual)) < _STANDARD_ERRORS * error * norm(signal)
    return looks_like_noise(residual) and is_visible and bool(is_whole)
