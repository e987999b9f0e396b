"""The solver's forward model, recovered as a function from unknowns to predicted data."""

from __future__ import annotations

import contextlib
from types import CodeType
from typing import Any

from crimecheck.tracing.query.replay import numbers, replay
from crimecheck.tracing.query.similarity import flat, is_rescaled, np, relative
from crimecheck.tracing.record.library_calls import SampledCall
from crimecheck.tracing.record.probing import spying
from crimecheck.tracing.record.tape import Node, Site
from crimecheck.tracing.values import as_array, kind_of

_Slot = tuple[Any, ...]  # a variable's name, and then an index or a key if it is a container


class Model:
    """`trials` are values of the unknowns that the solver tried, in order."""

    trials: list[Any]

    def predict(self, unknowns: Any) -> Any:
        raise NotImplementedError


def slots(sample: SampledCall) -> dict[_Slot, Any]:
    """The real or complex arguments of a call."""
    found: dict[_Slot, Any] = {}
    for name, value in sample.variables.items():
        if kind_of(value) == "pack" and len(value) <= 64:
            items = value.items() if type(value) is dict else enumerate(value)
            found.update({(name, key): item for key, item in items})
        else:
            found[(name,)] = value
    arrays = {
        k: as_array(v)
        for k, v in found.items()
        if kind_of(v) in ("scalar", "array") or type(v) is int
    }
    return {slot: array for slot, array in arrays.items() if array is not None and array.size}


class FunctionModel(Model):
    """A function that the solver called again and again. `source` says which of the values that
    it computes is the prediction: at which site or function, and which of its results there."""

    def __init__(self, samples: list[SampledCall], data: Any) -> None:
        self.size, self.samples, self.sample = data.size, samples, samples[-1]
        self.source: tuple[Any, int | None] = (None, 0)
        self.rivals: list[tuple[Any, int | None]] = []  # other values that may be the prediction
        each = [slots(sample) for sample in samples]
        last = each[-1]
        same = [
            one
            for one in each
            if all(k in one and one[k].shape == v.shape for k, v in last.items())
        ]
        self.shapes = {
            slot: value.shape
            for slot, value in last.items()
            if any(one[slot].dtype.kind in "fc" for one in same)
            and any(not np.array_equal(one[slot], value) for one in same)
        }
        # Beside a few parameters, a long argument that changes is another data set or design.
        few = {slot: shape for slot, shape in self.shapes.items() if last[slot].size < data.size}
        if few and len(few) < len(self.shapes):
            self.sample = samples[next(i for i, one in enumerate(each) if one is same[0])]
            self.shapes = few
        self.trials = [self.unknowns_in(one) for one in same] if self.shapes else []
        self.real = not any(
            np.abs(each.imag).max() > 1e-9 * np.abs(each).max() for each in self.trials
        )
        self.trials = [each.real if self.real else each for each in self.trials]

    def unknowns_in(self, arguments: dict[_Slot, Any]) -> Any:
        if any(
            k not in arguments or arguments[k].size != np.prod(v) for k, v in self.shapes.items()
        ):
            return None
        return np.concatenate([flat(arguments[slot]) for slot in self.shapes])

    def _variables(self, unknowns: Any) -> dict[str, Any]:
        variables, at = dict(self.sample.variables), 0
        for (name, *key), shape in self.shapes.items():
            count = int(np.prod(shape))
            value = unknowns[at : at + count].reshape(shape).copy() if shape else unknowns[at]
            at += count
            if key:
                holder = variables[name]
                changed = dict(holder) if type(holder) is dict else list(holder)
                changed[key[0]] = value
                value = type(holder)(changed)
            variables[name] = value
        return variables

    def sightings(self, unknowns: Any, only: Any = None) -> dict[Any, list[Any]]:
        """All that the call computed, as far as it got."""
        with spying(self.size, only) as spy, contextlib.suppress(Exception):
            result = self.sample.call(self._variables(unknowns))
            if self.sample.code not in spy.seen:
                spy.saw(self.sample.code, result)
        return spy.seen

    def candidates(self, unknowns: Any) -> dict[tuple[Any, int | None], Any]:
        """The values of the data's size, also those that come piece by piece."""
        found = {}
        for source, values in self.sightings(unknowns).items():
            for which in (None, *range(len(values))):
                if (vector := self._pick(values, which)) is not None:
                    found[source, which] = vector
        return found

    def _pick(self, values: list[Any], which: int | None) -> Any:
        if which is None:
            whole = len(values) > 1 and sum(each.size for each in values) == self.size
            return np.concatenate([flat(each) for each in values]) if whole else None
        return (
            flat(values[which]) if which < len(values) and values[which].size == self.size else None
        )

    def predict(self, unknowns: Any) -> Any:
        source, which = self.source
        if source is self.sample.code and which == 0:
            with contextlib.suppress(Exception):
                vector = flat(self.sample.call(self._variables(unknowns)))
                return vector if vector.size == self.size else None
            return None
        return self._pick(self.sightings(unknowns, source).get(source, []), which)

    def reads(self, data: Any, design: list[Any]) -> bool:
        """Whether the prediction is made from the data, as a filter's is, and so is none."""
        sample, trial = self.sample, self.trials[-1]
        variables = sample.variables
        like = {
            name: value * 1.25
            for name, value in variables.items()
            if (name,) not in self.shapes
            and kind_of(value) in ("array", "foreign")
            and relative(flat(value), data) < 0.7
            and not any(relative(flat(value), each) == 0 for each in design)
        }
        if not like:
            return False
        before, sample.variables = self.predict(trial), variables | like
        after, sample.variables = self.predict(trial), variables
        return not relative(after, before) < 1e-9

    def working_code(self, unknowns: Any, other: Any) -> list[CodeType]:
        """The functions whose results change with the unknowns, and are no mere change of units."""
        size, self.size = self.size, max(self.size, 20_000)
        first, second = self.sightings(unknowns), self.sightings(other)
        self.size = size
        found = []
        for code, values in first.items():
            if type(code) is not CodeType or not values or not second.get(code):
                continue
            ours = np.concatenate([flat(each) for each in values])
            theirs = np.concatenate([flat(each) for each in second[code]])
            if (
                ours.size >= 2
                and not relative(ours, theirs) < 1e-12
                and not _only_rescales(code, first)
            ):
                found.append(code)
        return found


def _only_rescales(code: CodeType, seen: dict[Any, list[Any]]) -> bool:
    """A one-step function of one argument, whose result is a multiple of an earlier value."""
    if code.co_argcount != 1 or set(code.co_names) - _HOOK_NAMES or code.co_freevars:
        return False
    inside = (code.co_filename, code.co_name)
    result = flat(seen[code][-1])
    return any(
        is_rescaled(flat(values[-1]), result)
        for site, values in seen.items()
        if values
        and type(site) is Site
        and site.function
        and (site.function.file, site.function.name) != inside
        and site.name != "call"
    )


_HOOK_NAMES = {"_cc_", "on", "op", "literal"}


class TapeModel(Model):
    """A prediction that is typed inside the solver's loop: some nodes stand for the unknowns."""

    def __init__(self, prediction: Node, unknowns: list[Node]) -> None:
        self.prediction, self.unknowns = prediction, unknowns
        self.trials = [np.concatenate([numbers(each) for each in unknowns])]

    def predict(self, unknowns: Any) -> Any:
        changes, at = {}, 0
        for node in self.unknowns:
            changes[node] = unknowns[at : at + node.size].reshape(node.shape)[()]
            at += node.size
        return flat(replay(self.prediction, changes))


class GridModel(TapeModel):
    """Predictions for all points of some grids at once, each grid here cut down to one point."""

    def __init__(self, prediction: Node, grids: list[Node]) -> None:
        self.prediction, self.unknowns = prediction, grids
        picks = np.random.default_rng(0)
        self.trials = list(np.column_stack([picks.choice(numbers(each), 300) for each in grids]))

    def predict(self, unknowns: Any) -> Any:
        return flat(replay(self.prediction, dict(zip(self.unknowns, unknowns.reshape(-1, 1)))))
