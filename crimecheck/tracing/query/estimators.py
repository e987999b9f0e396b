"""The places at which states are worked on, each with the functions and matrices that it uses.

An estimator shows itself as a library that is called, as a function that is called in each turn,
or as an integrator that is started again and again. Any of them may also be the simulation.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Any

from crimecheck.tracing.query.history import History, Place, is_plot
from crimecheck.tracing.query.noise import is_noisy
from crimecheck.tracing.query.profile import Call, profile_of
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import flat, np
from crimecheck.tracing.query.state_maps import (
    FIRST_CALLS,
    Called,
    Driven,
    Integrated,
    Matrix,
    StateMap,
    is_same,
    repeated,
    tolerance_of,
)
from crimecheck.tracing.query.steering import ONLY_APPLYING, place_of_span
from crimecheck.tracing.query.steps import is_library_work
from crimecheck.tracing.query.swapping import (
    Variation,
    alike_calls,
    arrays_in,
    changes_in,
    shape_of,
    switches_among,
    value_at,
)
from crimecheck.tracing.record.tape import (
    Node,
    Span,
    ancestors,
    enclosing,
    in_order,
    loop_of,
    module_of,
    outermost,
    receiver_of,
)
from crimecheck.tracing.routines import INTEGRATING
from crimecheck.tracing.values import as_array, kind_of

# Caps that keep the search quick. What lies beyond them can only lose a verdict.
_MOST_USERS, _MOST_CALLS, _MOST_MATRICES, _MOST_OFFSETS = 24, 200, 40, 6
_WIDEST = 400  # columns of a matrix
_FEWEST_SEEN = 6  # states or covariances, for a library to have shown how it works
_MOST_CHANGES = 6  # a function in which more things change is a whole filter, and no model


class User:
    """One place at which states are worked on: the calls of a function, or those of a library.

    work: the nodes that it computed.
    calls: for each function that it ran, the sampled calls.
    """

    def __init__(self, history: History, spans: list[Span], work: list[Node]) -> None:
        self.history, self.spans, self.work = history, spans, work
        self.calls: dict[Hashable, list[Call]] = {}
        self.integrates = _integrates(spans[0])
        self.is_a_library = spans[0].kind == "library" and not self.integrates
        self._maps: dict[int, list[StateMap]] = {}

    def maps(self, size: int) -> list[StateMap]:
        """Those that take a state of so many numbers."""
        if size not in self._maps:
            found = [] if self.integrates else [*self._functions(size), *self._matrices(size)]
            self._maps[size] = found
        return self._maps[size]

    @functools.cached_property
    def variations(self) -> list[tuple[list[Call], list[Variation], list[Call]]]:
        """For each function and purpose: the calls, what changes, and the calls elsewhere."""
        found, profile = [], profile_of(self.history)
        for key, calls in self.calls.items():
            own = set(calls)
            others = [call for call in profile.calls[key] if call not in own][:_MOST_CALLS]
            is_users = calls[0].code is None or "_cc_" in calls[0].code.co_names
            for group in alike_calls(calls, calls[-1]) if is_users or others else ():
                found.append((group, changes_in(group), others))
        return found

    def _functions(self, size: int) -> Iterator[Called]:
        """One for each argument that changes and can hold such a state."""
        for calls, changes, others in self.variations:
            if len(changes) > _MOST_CHANGES and not others:
                continue
            for state in (change for change in changes if change.is_unknown):
                shape = shape_of(state.values[-1])
                if shape is not None and repeated(np.zeros(size), shape) is not None:
                    rest = (change for change in changes if change is not state)
                    inputs = [c for c in rest if not self._is_another_setting(c, changes, others)]
                    yield Called(calls, state, inputs, others, size)

    def _is_another_setting(
        self, change: Variation, changes: list[Variation], others: list[Call]
    ) -> bool:
        """The other calls keep it at one value, which a sweep never tries or a symbol never has."""
        theirs = [flat(value_at(call, change.path)) for call in others[:FIRST_CALLS]]
        if not theirs or any(one is None or not is_same(one, theirs[0]) for one in theirs):
            return False
        if change.is_symbolic:
            return not any(is_same(array.ravel(), theirs[0]) for array, _ in self.held)
        is_tried = any(is_same(flat(value), theirs[0]) for value in change.values)
        return not is_tried and any(change is switch for switch in switches_among(changes))

    @functools.cached_property
    def held(self) -> list[tuple[Any, Node | None]]:
        """The arrays that stay the same: what a library is handed, or holds."""
        if not self.is_a_library:
            return []
        calls = first_calls(self.spans)
        given = ancestors(
            (parent for call in calls for parent in call.parents if not parent.depth),
            through=lambda node: not node.numeric,
        )
        nodes = [n for n in given if n.numeric and n.size <= _WIDEST**2 and not n.depth]
        nodes = [n for n in in_order(nodes) if numbers(n) is not None]
        found: list[tuple[Any, Node | None]] = [(numbers(n).reshape(n.shape), n) for n in nodes]
        for call in calls:
            settings = call.watch.settings if call.watch else {}
            found += [(array, None) for array in arrays_among(settings)]
        return found

    def _matrices(self, size: int) -> list[Matrix]:
        """Each alone, and with each vector that may be its offset or a control's effect."""
        found: dict[bytes, Matrix] = {}
        for array, node in self.held:
            if array.shape[-1:] == (size,) and array.ndim <= 2 and array.any():
                matrix = np.atleast_2d(array) * 1.0
                found.setdefault(matrix.tobytes(), Matrix(matrix, 0.0, node))
        plain = list(found.values())[:_MOST_MATRICES]
        return plain + [variant for matrix in plain for variant in self.variants_of(matrix)]

    def driven(self, size: int) -> Iterator[Driven]:
        """Each square matrix with each series of controls that the library is given."""
        if not self.is_a_library:
            return
        factors = [np.eye(size), *(a for a, _ in self.held if a.ndim == 2 and len(a) == size)]
        controls = self._series(size)
        effects = [u @ b.T for u in controls for b in factors if u.shape[1:] == b.shape[1:]]
        for way in self.maps(size):
            if isinstance(way, Matrix) and len(way.array) == size and not np.any(way.offset):
                yield from (Driven(way.array, effect, way.node) for effect in effects)

    def _series(self, size: int) -> list[Any]:
        """The tables that it holds, and the short arguments of its calls, with a row for a turn."""
        series = [array for array, _ in self.held if array.ndim == 2 and len(array) > size]
        for call in first_calls(self.spans):
            for given in zip(*(turn.inputs for turn in self.history.twins(call))):
                vectors = [numbers(node) for node in given if node.size == given[0].size <= size]
                if all(vector is not None for vector in vectors):
                    series.append(np.array(vectors))
        return series

    def integrated(self, run: Node, size: int) -> Iterator[Integrated]:
        """Its integrator, set against the one `run` that gave all the true states."""
        history = self.history
        spans = [span for span in history.spans if span.node is run] if self.integrates else []
        ours = outermost(self.spans[0].samples)
        if ours and spans and _integrates(spans[0]) and len(history.twins(run)) == 1:
            theirs = outermost(spans[0].samples)
            yield Integrated(ours[-1], theirs[:: -(len(theirs) // FIRST_CALLS + 1)], size)

    def variants_of(self, matrix: Matrix) -> list[Matrix]:
        """The matrix with each offset that the library may add to its product."""
        offsets = self.offsets(len(matrix.array))
        return [Matrix(matrix.array, offset, matrix.node) for offset in offsets]

    def offsets(self, size: int) -> list[Any]:
        """The vectors that it may add to a product. A reading of each turn is none."""
        arrays = [
            array
            for array, node in self.held
            if array.any() and not (node and loop_of(node) and is_noisy(self.history, node))
        ]
        vectors = [array.ravel() for array in arrays if array.size == max((1, *array.shape))]
        factors = [a for a in arrays if a.ndim == 2 and a.shape[0] == size > a.shape[1]]
        vectors += [a @ vector for a in factors for vector in vectors if vector.size == a.shape[1]]
        sized = {vector.tobytes(): vector for vector in vectors if vector.size == size}
        return list(sized.values())[:_MOST_OFFSETS]

    @functools.cached_property
    def _shown(self) -> list[Any]:
        """The arrays that its functions were given or held, in their first calls."""
        calls = (call for calls in self.calls.values() for call in calls[:FIRST_CALLS])
        parts = (part for call in calls for part in (call.variables, *call.held.values()))
        arrays = (as_array(value) for part in parts for value in part.values())
        return [array for array in arrays if array is not None and array.dtype.kind == "f"]

    def is_seen_to_step_by(self, matrix: Matrix) -> bool:
        """Whether the library held states, and then their images."""
        shapes = ((matrix.size,), (matrix.size, 1), (1, matrix.size))
        firsts = (a.ravel()[: matrix.size] for a in self._shown if a.shape[-2:] in shapes)
        states = list({state.tobytes(): state for state in firsts}.values())[:_MOST_CALLS]
        if len(states) < _FEWEST_SEEN:
            return False
        table = np.array(states)
        images = table @ matrix.array.T + matrix.offset
        gaps = np.abs(images[:, None] - table).max(axis=2)  # from each image to each state
        is_met = gaps <= tolerance_of(table) * np.abs(images).max(axis=1, keepdims=True)
        return bool((is_met.any(axis=1) & ~is_met.diagonal()).sum() > 1)

    @property
    def is_set_between_calls(self) -> bool:
        """Whether the script assigns to a library's object once that is at work."""
        owner, calls = receiver_of(self.spans[0].function), self.history.twins(self.work[-1])
        since = self.history.between(calls[:2][-1].index) if self.is_a_library else []
        is_in_turn = (node for node in since if node.function is setattr and loop_of(node))
        return any(node.value is owner for node in is_in_turn)

    def keeps_a_covariance(self, size: int) -> bool:
        """Whether it works on one symmetric matrix after another, as a Kalman filter does."""
        square = (array for array in self._shown if array.shape[-2:] == (size, size))
        kept = {a.tobytes() for a in square if np.allclose(a, np.swapaxes(a, -1, -2))}
        return len(kept) >= _FEWEST_SEEN


def arrays_among(settings: dict[str, Any]) -> list[Any]:
    """An object's own arrays, of whole numbers too, and those that lie deeper in it."""
    own = (as_array(value) for value in settings.values() if kind_of(value) in ("array", "foreign"))
    counts = [array for array in own if array is not None and array.dtype.kind in "iu"]
    return counts + arrays_in(settings)


def _integrates(span: Span) -> bool:
    return span.kind == "library" and span.node is not None and span.node.name in INTEGRATING


def first_calls(spans: list[Span]) -> list[Node]:
    """The result of the first call from each place."""
    firsts = {place_of_span(span): span for span in reversed(spans)}
    return [span.node for span in firsts.values() if span.node is not None]


def users(history: History) -> list[User]:
    """Each library's calls, and each function's calls at one place."""
    if "users" not in history.remembered:
        history.remembered["users"] = [*_libraries(history), *_written(history)]
    found: list[User] = history.remembered["users"]
    return found


def _library_round(span: Span) -> Span | None:
    return next((outer for outer in enclosing(span)[::-1] if outer.kind == "library"), None)


def _libraries(history: History) -> list[User]:
    """The calls of one object's methods belong together, as `predict` and `update` do."""
    profile = profile_of(history)
    pooled: dict[Hashable, list[Span]] = {}
    owners: dict[Place, Hashable] = {}
    for span in filter(_may_work_on_states, history.spans):
        owner, where = receiver_of(span.function), place_of_span(span)
        key = owners.setdefault(where, id(owner) if kind_of(owner) == "object" else where)
        pooled.setdefault(key, []).append(span)
    found = []
    for spans in list(pooled.values())[:_MOST_USERS]:
        work = {twin for first in first_calls(spans) for twin in history.twins(first)}
        work.update(node for span in spans for node in profile.nodes_of(span))
        found.append(User(history, spans, in_order(work)))
    by_span = {span: user for user in found for span in user.spans}
    for key, calls in profile.calls.items():
        for sample in calls:
            if (outer := _library_round(sample.span)) and outer in by_span:
                by_span[outer].calls.setdefault(key, []).append(sample)
    return found


def _may_work_on_states(span: Span) -> bool:
    """A call that the script makes of a library, in which a model or a callback ran."""
    call = span.node
    if span.kind != "library" or span.depth > 1 or call is None or is_plot(call):
        return False
    only_applies = module_of(span.function).startswith(ONLY_APPLYING) and not _integrates(span)
    if only_applies or isinstance(span.function, type):
        return False
    return bool(span.samples) or is_library_work(call)


def _written(history: History) -> list[User]:
    """The user's own functions, one for each place that calls them again and again."""
    profile, found = profile_of(history), []
    for key, calls in profile.calls.items():
        by_place: dict[Place, list[Call]] = {}
        for call in calls:
            if call.span.kind == "user" or type(key) is int:
                by_place.setdefault(place_of_span(call.span), []).append(call)
        for group in by_place.values():
            if len(group) > 1 and (_library_round(group[0].span) is None or type(key) is int):
                spans = list(dict.fromkeys(call.span for call in group))
                user = User(history, spans, _work_at(history, spans))
                user.calls[key], user.is_a_library = group, False
                found += [user] if user.work else []
    # What is called from several places is the likeliest to have made the truth too.
    places = Counter(key for user in found for key in user.calls)
    found.sort(key=lambda user: (places[next(iter(user.calls))] < 2, len(enclosing(user.spans[0]))))
    return found[: 2 * _MOST_USERS]


def _work_at(history: History, spans: list[Span]) -> list[Node]:
    """The calls that were not sampled count too."""
    work = {node for span in spans for node in profile_of(history).nodes_of(span)}
    if work:
        work.update(history.twins(max(work, key=lambda node: node.index)))
    return in_order(work)
