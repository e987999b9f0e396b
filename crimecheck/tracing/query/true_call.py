"""What the solver's own calls of a function predict at the truth, where that is a fair question.

`swapping` puts the generator's values in the places of the solver's unknowns. That proves nothing
if the function is no model, or if the swap brings the generator's grid along with its truth.
"""

from __future__ import annotations

import functools
import math
from typing import Any

from crimecheck.tracing.criteria import only_rearranges, rounding_of
from crimecheck.tracing.query.history import SMALLEST_FIELD
from crimecheck.tracing.query.models import UNCHANGED
from crimecheck.tracing.query.profile import Call
from crimecheck.tracing.query.similarity import FEW_PARAMETERS, flat, norm, np, relative
from crimecheck.tracing.query.swapping import (
    ABSENT,
    Path,
    Variation,
    changes_in,
    in_plain_containers,
    results_of,
    shape_of,
    switches_among,
    truth_for,
    value_at,
)
from crimecheck.tracing.values import as_array, like

_FEWEST_TRIALS = 3
_A_REAL_MOVE = 1e-3  # of its size: a step for a derivative is smaller
_BATCH = 4  # times the generator's rows, for one call to be a search by itself
_NUDGE = 1e-2
_MUCH_NEARER = 0.3


class TrueCall:
    """`made` is the generator's call, and `calls` are the solver's, all for one purpose."""

    def __init__(self, made: Call, calls: list[Call]) -> None:
        calls = [in_plain_containers(call, made) for call in calls]
        self.made, self.calls = made, calls
        changes = changes_in(calls)
        switches = [change.path for change in switches_among(changes) + _views(changes)]
        self.switches = [change for change in changes if change.path in switches]
        self.changes = [change for change in changes if change.path not in switches]
        self.is_batch = not any(change.is_unknown for change in self.changes)
        if self.is_batch:
            self.changes += self._batches()
        present = (c for c in self.changes if shape_of(value_at(made, c.path)) is not None)
        self.unknowns = [change for change in present if change.is_unknown]

    def _batches(self) -> list[Variation]:
        """Arguments that hold all the trials at once, as a grid or a training set does."""
        ours, found = self.calls[-1].variables, []
        for name, true in self.made.variables.items():
            for path in _paths_to_arrays(self.made, name, true):
                trials, truth = value_at(self.calls[-1], path), as_array(value_at(self.made, path))
                if name in ours and np.size(as_array(trials)) >= _BATCH * max(truth.size, 2):
                    found.append(Variation(path, [trials], math.inf))
        return found

    @property
    def is_symbolic(self) -> bool:
        return any(change.is_symbolic for change in self.unknowns)

    @property
    def is_a_search(self) -> bool:
        """Whether the solver tries several values, or lets a compiler do so."""
        if self.is_symbolic or (self.is_batch and self.unknowns):
            return True
        return any(c.distinct >= _FEWEST_TRIALS and self._moves(c) for c in self.unknowns)

    def _moves(self, change: Variation) -> bool:
        first, *rest = [v for v in map(flat, change.values) if v is not None]
        steps = [norm(vector - first) for vector in rest if vector.size == first.size]
        # An array that is changed in place shows only its last values.
        is_in_place = all(value is change.values[0] for value in change.values[-2:])
        return is_in_place or max(steps, default=0) > _A_REAL_MOVE * norm(first)

    def truths(self) -> list[Any]:
        """The generator's values of the unknowns, as vectors."""
        found = []
        for change in self.unknowns:
            true = flat(value_at(self.made, change.path))
            moving = None if change.is_symbolic or self.is_batch else change.moving
            is_partial = true is not None and moving is not None and moving.size == true.size
            found.append(true[moving] if is_partial else true)
        return [vector for vector in found if vector is not None]

    def approaches_the_truth(self) -> bool:
        """Whether the trials begin away from the generator's values, and come much nearer."""
        for change in self.unknowns:
            true, trials = flat(value_at(self.made, change.path)), map(flat, change.values)
            sized = [
                v for v in trials if v is not None and true is not None and v.size == true.size
            ]
            errors = [norm(trial - true) for trial in sized]
            is_away = bool(errors) and errors[0] > _NUDGE * norm(true)
            if is_away and min(errors) < _MUCH_NEARER * errors[0]:
                return True
        return False

    def keeps_another_sign(self) -> bool:
        """Whether a parameter is never tried with its true sign, as a logarithm rules out."""
        for change in self.unknowns:
            true, trials = flat(value_at(self.made, change.path)), map(flat, change.values)
            if true is not None and true.size <= FEW_PARAMETERS:
                sized = [v.real for v in trials if v is not None and v.size == true.size]
                if len(sized) >= _FEWEST_TRIALS and (sized * true.real < 0).all(axis=0).any():
                    return True
        return False

    def approaches(self, data: Any) -> bool:
        """Whether the solver's last result is much nearer to the data than its first."""
        if self.is_symbolic or self.is_batch:
            return False
        first, last = (
            min(
                (relative(flat(array), data) for array in results_of(call, {}).values()),
                default=math.inf,
            )
            for call in (self.calls[0], self.calls[-1])
        )
        return _NUDGE < first < math.inf and last < _MUCH_NEARER * first

    @functools.cached_property
    def original(self) -> dict[Path, Any]:
        """The generator's own result, without its noise."""
        return results_of(self.made, {})

    @functools.cached_property
    def _swap(self) -> dict[Path, Any] | None:
        swap = {change.path: truth_for(change, self.made) for change in self.changes}
        if any(swap[change.path] is ABSENT for change in self.unknowns):
            return None
        for change in self.switches:
            true = value_at(self.made, change.path)
            is_among = any(np.array_equal(as_array(v), as_array(true)) for v in change.values)
            if is_among or (change.is_symbolic and shape_of(true) == shape_of(change.values[-1])):
                swap[change.path] = true
        return {path: value for path, value in swap.items() if value is not ABSENT}

    @functools.cached_property
    def predictions(self) -> dict[Path, Any]:
        """The solver's result at the truth. Nothing, if that would be no evidence."""
        swap = self._swap
        found = results_of(self.calls[-1], swap) if swap and self.unknowns else {}
        if not (swap and found) or not all(
            self._has_its_size(c, swap, found) for c in self.unknowns
        ):
            return {}
        return self._that_respond(swap, found)

    def _has_its_size(
        self, change: Variation, swap: dict[Path, Any], found: dict[Path, Any]
    ) -> bool:
        """Another size is another grid, unless it is only a batch of more cases, each by itself."""
        ours, true = shape_of(change.values[-1]) or (), shape_of(swap[change.path]) or ()
        if math.prod(ours) == math.prod(true):
            return True
        if len(ours) > len(true):
            return true in (ours[len(ours) - len(true) :], ours[: len(true)])
        ours = (1,) * (len(true) - len(ours)) + ours
        axes = [axis for axis, sizes in enumerate(zip(ours, true)) if sizes[0] != sizes[1]]
        if len(axes) != 1:
            return False
        if true[axes[0]] == 1:
            return True
        rest = np.delete(as_array(swap[change.path]), 0, axes[0])
        fewer = results_of(self.calls[-1], swap | {change.path: like(swap[change.path], rest)})
        return any(_is_all_but_one_case(fewer.get(p), found[p], true[axes[0]]) for p in found)

    def _that_respond(self, swap: dict[Path, Any], found: dict[Path, Any]) -> dict[Path, Any]:
        """The results that depend on the unknowns, and are no mere function of each by itself."""
        truths = {change.path: as_array(swap[change.path]) for change in self.unknowns}
        where, first = max(truths.items(), key=lambda item: item[1].size)
        is_a_field = first.size >= SMALLEST_FIELD
        nudged = {p: _nudged(swap[p], is_a_field) for p in ([where] if is_a_field else truths)}
        moved = results_of(self.calls[-1], swap | nudged)
        kept = {}
        for path, array in found.items():
            other: Any = moved.get(path)
            changed = np.sum(other != array) if np.shape(other) == array.shape else array.size
            is_pointwise = changed == 1 < array.size and array.size in (
                first.size,
                *first.shape[:1],
            )
            may_be_unobserved = is_a_field and len(found) == 1 and array.size < first.size
            if (changed or may_be_unobserved) and not (
                is_pointwise or any(only_rearranges(true, array) for true in truths.values())
            ):
                kept[path] = array
        return kept

    @property
    def misfit(self) -> float:
        """How far the solver's result at the truth is from the generator's own."""
        pairs = [(flat(v), flat(self.original.get(path))) for path, v in self.predictions.items()]
        return max((_beyond_rounding(*pair) for pair in pairs), default=math.inf)

    @property
    def agrees(self) -> bool:
        return self.misfit < UNCHANGED


def _views(changes: list[Variation]) -> list[Variation]:
    """Single numbers beside an unknown field say which of its data are meant, as an angle does."""
    arguments = [(c, shape_of(c.values[-1])) for c in changes if len(c.path) == 1]
    sizes = (math.prod(shape) for change, shape in arguments if shape and change.is_unknown)
    singles = [change for change, shape in arguments if shape == () and not change.is_symbolic]
    return singles if max(sizes, default=0) > FEW_PARAMETERS else []


def _paths_to_arrays(made: Call, name: Any, value: Any) -> list[Path]:
    """The argument, or the arrays that it holds."""
    paths = (
        [(name,)] if as_array(value) is not None else [(name, k) for k in made.held.get(name, ())]
    )
    arrays = {path: as_array(value_at(made, path)) for path in paths}
    return [
        path for path, array in arrays.items() if array is not None and array.dtype.kind in "fc"
    ]


def _nudged(value: Any, one_entry: bool) -> Any:
    """A field is moved at its largest entry only, to see how far that reaches."""
    vector = flat(value).copy()
    step = _NUDGE * (np.abs(vector).max() or 1.0)
    if one_entry:
        vector[np.abs(vector).argmax()] += step
    else:
        vector += _NUDGE * np.where(vector == 0, step, vector)
    return like(value, vector)


def _is_all_but_one_case(fewer: Any, whole: Any, cases: int) -> bool:
    """Whether to drop the first case drops its numbers, of which it has several, and no more."""
    if fewer is None or fewer.ndim != whole.ndim or whole.size < 2 * cases:
        return False
    cuts = (np.delete(whole, 0, axis) for axis, size in enumerate(whole.shape) if size == cases)
    return any(_beyond_rounding(flat(fewer), flat(cut)) < UNCHANGED for cut in cuts)


def _beyond_rounding(ours: Any, theirs: Any) -> float:
    size = relative(ours, theirs)
    return 0.0 if size < math.inf and size <= rounding_of(theirs, ours) else size
