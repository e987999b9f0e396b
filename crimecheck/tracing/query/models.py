"""The solver's forward model, recovered as a function from unknowns to predicted data."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Collection, Iterable, Iterator
from types import CodeType
from typing import Any, NamedTuple

from crimecheck.tracing.criteria import DOUBLE_ROUNDING, is_change_of_units
from crimecheck.tracing.query.history import A_POINT
from crimecheck.tracing.query.operators import unexplained
from crimecheck.tracing.query.replay import numbers, replay
from crimecheck.tracing.query.similarity import flat, np, relative
from crimecheck.tracing.record.library_calls import MOST_ARGUMENTS, SampledCall, set_to
from crimecheck.tracing.record.parts import is_a_container, with_parts
from crimecheck.tracing.record.probing import spying
from crimecheck.tracing.record.spy import Spy
from crimecheck.tracing.record.tape import Node, Site
from crimecheck.tracing.values import as_array, is_table, kind_of, like

Slot = tuple[Any, ...]  # a variable's name, and then an index or a key for each container

UNCHANGED = 1e-9  # two runs of one calculation agree at least this well
_LIKE_THE_DATA = 0.7  # an argument that is this near to the data may be the data in another form
_LARGEST_INNER_VALUE = 20_000
_MOST_DATA_SETS = 8
_DEEPEST_SLOT = 3
_ALTERED = 1.25  # a factor on the data, to see what reads them


class Source(NamedTuple):
    """Where in a call the prediction appears: at a site, or as the result of a function."""

    origin: Site | CodeType | None
    position: int | None  # among the values that appear there; None for all of them, joined
    sign: int = 0  # with which the data are in it, if it is a residual such as `y - a * x - b`


class Model:
    """`trials` are values of the unknowns that the solver tried, in order."""

    trials: list[Any]
    is_real = True
    target: Any = None  # the data that it is being fitted to

    def predict(self, unknowns: Any) -> Any:
        """A vector of the data's size, or None if the model fails there."""
        raise NotImplementedError


def slots(sample: SampledCall) -> dict[Slot, Any]:
    """The numbers among the arguments of a call."""
    found = {
        slot: leaf
        for name, value in sample.variables.items()
        for slot, leaf in _leaves((name,), value)
    }
    plain = {slot: v for slot, v in found.items() if kind_of(v) != "pack" and not is_table(v)}
    arrays = {slot: as_array(value) for slot, value in plain.items()}
    return {slot: array for slot, array in arrays.items() if array is not None and array.size}


def _leaves(slot: Slot, value: Any) -> Iterator[tuple[Slot, Any]]:
    """The items of a container. Those of dictionaries in it too, as JAX's libraries nest them."""
    is_opened = len(slot) == 1 or (type(value) is dict and len(slot) <= _DEEPEST_SLOT)
    if not (is_opened and is_a_container(value) and len(value) <= MOST_ARGUMENTS):
        yield slot, value
        return
    for key, item in value.items() if type(value) is dict else enumerate(value):
        yield from _leaves((*slot, key), item)


class FunctionModel(Model):
    """A function that the solver called again and again. Its unknowns are what changed."""

    def __init__(self, samples: list[SampledCall], size: int) -> None:
        self.size = size  # of the data
        self.samples, self.sample = samples, samples[-1]
        self.source = Source(None, 0)
        self.observed: Any = (
            None  # the data, where the prediction is what a residual leaves of them
        )
        self.has_other_unknowns = False  # such as the output of a network, new in every trial
        self.rivals: list[Source] = []  # other values that may be the prediction
        last = slots(self.sample)
        calls = [(sample, slots(sample)) for sample in samples]
        calls = [(sample, given) for sample, given in calls if _has_shapes_of(given, last)]
        self.shapes = {
            slot: value.shape
            for slot, value in last.items()
            if _is_an_unknown([given[slot] for _, given in calls])
        }
        # Beside a few parameters, a long argument that changes is another data set or design.
        few = {slot: shape for slot, shape in self.shapes.items() if last[slot].size < size}
        if few and len(few) < len(self.shapes):
            long = self.shapes.keys() - few.keys()
            values = {tuple(given[slot].tobytes() for slot in long) for _, given in calls}
            self.has_other_unknowns = len(values) > max(len(calls) / 2, _MOST_DATA_SETS)
            self.sample, self.shapes = calls[0][0], few
        trials = [self.unknowns_in(given) for _, given in calls] if self.shapes else []
        # A complex step, taken for a derivative, leaves the unknowns real.
        self.is_real = all(abs(t.imag).max() <= UNCHANGED * abs(t).max() for t in trials)
        self.trials = [trial.real if self.is_real else trial for trial in trials]

    def unknowns_in(self, arguments: dict[Slot, Any]) -> Any:
        for slot, shape in self.shapes.items():
            if slot not in arguments or arguments[slot].size != np.prod(shape):
                return None
        return np.concatenate([flat(arguments[slot]) for slot in self.shapes])

    def variables_at(self, unknowns: Any) -> dict[str, Any]:
        """The sampled call's arguments, with these values of the unknowns in their places."""
        variables, at = dict(self.sample.variables), 0
        for slot, shape in self.shapes.items():
            count = int(np.prod(shape))
            part, at = unknowns[at : at + count], at + count
            old = functools.reduce(operator.getitem, slot, variables)
            if kind_of(old) == "foreign":
                value = like(old, part)
            else:
                value = part.reshape(shape).copy() if shape else part[0]
            variables = _with_item(variables, slot, value)
        return variables

    def _watched(self, unknowns: Any, size: int, only: Any = None) -> Spy:
        """All that the call computed, as far as it got."""
        with spying(size, only) as spy, contextlib.suppress(Exception):
            result = self.sample.call(self.variables_at(unknowns))
            if self.sample.code not in spy.seen:
                spy.saw(self.sample.code, result)
        return spy

    def candidates(self, unknowns: Any) -> dict[Source, Any]:
        """The values of the data's size, also those that come piece by piece."""
        found = {}
        for origin, values in self._watched(unknowns, self.size).seen.items():
            for position in (None, *range(len(values))):
                if (vector := self._pick(values, position)) is not None:
                    found[Source(origin, position)] = vector
        return found

    def _pick(self, values: list[Any], position: int | None) -> Any:
        if position is None:
            is_whole = len(values) > 1 and sum(value.size for value in values) == self.size
            return np.concatenate(list(map(flat, values))) if is_whole else None
        fits = position < len(values) and values[position].size == self.size
        return flat(values[position]) if fits else None

    @property
    def own_result(self) -> Source:
        return Source(self.sample.code, 0)

    def predict(self, unknowns: Any) -> Any:
        if self.source == self.own_result:  # no spy is needed, which is several times quicker
            with contextlib.suppress(Exception):
                vector = flat(self.sample.call(self.variables_at(unknowns)))
                return vector if vector.size == self.size else None
            return None
        origin, position, sign = self.source
        seen = self._watched(unknowns, self.size, origin).seen
        vector = self._pick(seen.get(origin, []), position) if origin else None
        return self.observed - sign * vector if sign and vector is not None else vector

    def reads(self, data: Any, design: list[Any]) -> bool:
        """Whether the prediction is made from the data, as a filter's is, and so is none."""
        sample, trial = self.sample, self.trials[-1]
        changed = {
            name: value * _ALTERED
            for name, value in sample.variables.items()
            if (name,) not in self.shapes and kind_of(value) in ("array", "foreign")
            if relative(flat(value), data) < _LIKE_THE_DATA
            if not any(relative(flat(value), points) == 0 for points in design)
        }
        if not changed or self.source.sign:
            return False
        before, self.sample = self.predict(trial), sample.with_variables(changed)
        after, self.sample = self.predict(trial), sample
        return not relative(after, before) < UNCHANGED

    def working_code(self, unknowns: Any, other: Any) -> list[CodeType]:
        """The functions whose results change with the unknowns, and are no mere change of units."""
        size = max(self.size, _LARGEST_INNER_VALUE)
        runs = self._watched(unknowns, size), self._watched(other, size)
        found = []
        for code in runs[0].seen:
            if isinstance(code, CodeType) and all(run.seen.get(code) for run in runs):
                ours, theirs = (_joined(run.seen[code]) for run in runs)
                changes = ours.size >= 2 and not relative(ours, theirs) < DOUBLE_ROUNDING
                if changes and not _only_changes_units(code, runs):
                    found.append(code)
        return found


def _has_shapes_of(given: dict[Slot, Any], last: dict[Slot, Any]) -> bool:
    return all(slot in given and given[slot].shape == value.shape for slot, value in last.items())


def _is_an_unknown(values: list[Any]) -> bool:
    """A real number that changes, and no counter."""
    is_real = any(value.dtype.kind in "fc" for value in values)
    return is_real and any(not _is_the_same(value, values[-1]) for value in values)


def _is_the_same(first: Any, second: Any) -> bool:
    """A large argument is kept by reference, and need not be gone through."""
    return first is second or np.array_equal(first, second)


def _with_item(holder: Any, path: Slot, value: Any) -> Any:
    changed = dict(holder) if type(holder) is dict else list(holder)
    changed[path[0]] = _with_item(holder[path[0]], path[1:], value) if path[1:] else value
    return changed if type(holder) is dict else with_parts(holder, dict(enumerate(changed)))


def _joined(values: list[Any]) -> Any:
    return np.concatenate(list(map(flat, values)))


def _only_changes_units(code: CodeType, runs: tuple[Spy, Spy]) -> bool:
    """Whether, in both runs, one fixed scale takes one of its arguments to its result."""
    calls = [call for run in runs for call in run.calls.get(code, ())]
    if len(calls) < 2 or sum(result.size for _, result in calls) <= A_POINT:
        return False
    results = _joined([result for _, result in calls])
    for name in calls[0][0]:
        given = [arguments.get(name) for arguments, _ in calls]
        if all(value is not None for value in given) and is_change_of_units(
            _joined(given), results
        ):
            return True
    return False


class ProjectedModel(FunctionModel):
    """An objective that builds a matrix from its unknowns, and fits the data by its columns."""

    def __init__(self, samples: list[SampledCall], matrix: Node, target: Any) -> None:
        super().__init__(samples, target.size)
        self.source, self.entries, self.target = Source(matrix.site, 0), matrix.size, target

    def predict(self, unknowns: Any) -> Any:
        site = self.source.origin
        built = self._watched(unknowns, self.entries, site).seen.get(site, []) if site else []
        if not built or built[-1].shape[:1] != (self.size,) or not np.isfinite(built[-1]).all():
            return None
        return self.target + unexplained(built[-1].reshape(self.size, -1), self.target)


class TapeModel(Model):
    """A prediction that is typed inside the solver's loop: some nodes stand for the unknowns.

    `parameters` are further unknowns, which lie inside the PyTorch modules that `modules` hold.
    """

    sign, observed = 0, None  # as for a function, where `prediction` is a residual
    modules: Collection[Node] = ()
    batch: Collection[Node] = ()  # the points of this turn, where each turn has its own

    def __init__(
        self,
        prediction: Node,
        unknowns: list[Node],
        modules: Iterable[Node] = (),
        parameters: Iterable[Any] = (),
    ) -> None:
        self.prediction, self.unknowns = prediction, unknowns
        self.modules, self.parameters = list(modules), list(parameters)
        self.trials = [np.concatenate([*map(numbers, unknowns), *map(flat, self.parameters)])]

    def predict(self, unknowns: Any) -> Any:
        changes, at = {node: node.value for node in self.modules}, 0
        for node in self.unknowns:
            part = unknowns[at : at + node.size].reshape(node.shape)
            changes[node] = part if node.form else part[()]
            at += node.size
        ends = np.cumsum([flat(parameter).size for parameter in self.parameters], dtype=int)
        with set_to(self.parameters, np.split(unknowns[at:], ends)):
            vector = flat(replay(self.prediction, changes))
        return self.observed - self.sign * vector if self.sign and vector is not None else vector
