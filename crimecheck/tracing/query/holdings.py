"""What a solver holds that could be its operator: on the tape, in its objects, or in its call."""

from __future__ import annotations

import contextlib
import inspect
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from crimecheck.tracing.contents import reachable
from crimecheck.tracing.criteria import EXACT
from crimecheck.tracing.query.history import (
    SMALLEST_FIELD,
    History,
    combines_points,
    first_per_site,
    only_moves,
    sources_of,
)
from crimecheck.tracing.query.inversion import Inversion
from crimecheck.tracing.query.models import slots
from crimecheck.tracing.query.operators import (
    acts_like_matrix,
    is_transposed,
)
from crimecheck.tracing.query.replay import in_the_form_of, numbers, replay, value_of
from crimecheck.tracing.query.similarity import (
    flat,
    is_multiple,
    is_rescaled,
    np,
    relative,
)
from crimecheck.tracing.query.steps import is_library_work
from crimecheck.tracing.record.library_calls import SampledCall
from crimecheck.tracing.record.tape import Node, ancestors, descendants, in_order, latest, loop_of
from crimecheck.tracing.routines import APPLYING, CHOOSING, FLOORING, ROUNDING
from crimecheck.tracing.values import as_array, kind_of, like

_MOST_FUNCTIONS, _LONGEST_STRETCH, _MOST_TERMS, _MOST_COLUMNS = 4, 4, 3, 12
# What goes into one of these is an ingredient of the solver's operator, and not the operator.
BENDING = frozenset(
    {"tanh", "exp", "expit", "sigmoid", "relu", "gelu", "softplus", "softmax", "maximum"}
    | {"sin", "cos", "arctan"}
)
_PASSING_ON = FLOORING | {"zip", "enumerate"}
_ROUNDING = ROUNDING | {"sign", "floor", "ceil"}
_MOST_OBJECTS, _DEEPEST, _MOST_PARTS = 6, 3, 120  # in which a matrix is looked for
_CALLS_TRIED, _ARGUMENTS_TRIED = 2, 3  # of a function that a library iterates


class Held(NamedTuple):
    """Something of the solver's that could be its operator."""

    node: Node | None  # None if it was found inside a library
    value: Any


def held_by(history: History, case: Inversion, solver: Node, side: set[Node]) -> list[Held]:
    """What reaches the solver unaltered, also inside objects and inside its own call."""
    data = case.data
    line = ancestors(data.node.parents)
    is_weighted = data.node.name in ("mul", "truediv") or data.node not in solver.parents
    noisy = descendants(data.noise, in_order(line)) if len(data.node.shape) < 2 else set()

    def leaves_it_whole(node: Node) -> bool:
        # A matrix that is altered or cut down on its way is not the one that the solver uses.
        if node is not solver and (node.name in BENDING or _is_a_fractional_power(node)):
            return False
        if node is not solver and node.name in CHOOSING:
            return False  # what a weight was chosen by
        if _coarsens(node, line) or (node in noisy and node.name == "add"):
            return False
        if line.intersection(node.parents[:1]) and _is_a_lone_column(history, node, side):
            return False
        is_a_water_level = (
            node.name == "add"
            and node.size == data.node.size
            and (sum(given.size > 1 for given in node.inputs) == 1)
        )
        return is_a_water_level or not _alters(node, line) or (is_weighted and node.name == "mul")

    used = side & ancestors([solver], [data.node], leaves_it_whole)
    hidden = [*_inside_objects(used), *_inside_the_call(solver)]
    hidden = [value for value in hidden if not is_multiple(flat(value), data.observed)]
    found = {id(held.value): held for held in _on_the_tape(used)}
    hidden += _transform_that_is_undone(case, solver)
    for value in [*hidden, *_own_functions(history, case)]:
        found.setdefault(id(value), Held(None, value))
    return list(found.values())


def _is_a_lone_column(history: History, node: Node, side: set[Node]) -> bool:
    """Of a table, of which another may hold the data. A solver may take all its rows in turn."""
    if node.name != "item" or [len(n.shape) for n in (node, *node.parents[:1])] != [1, 2]:
        return False
    table = node.parents[0]
    taken = (n for n in history.children(table) if n.name == "item" and n.shape == node.shape)
    taken = (n for n in taken if n in side or (loop_of(n) and n.site is node.site))
    columns = map(numbers, itertools.islice(taken, _MOST_COLUMNS))
    count = len({column.tobytes() for column in columns if column is not None})
    return count < (2 if loop_of(node) else min(*table.shape, _MOST_COLUMNS))


def _is_a_fractional_power(node: Node) -> bool:
    """Of a table's entries, as in a kernel `1 / (1 + distances**2) ** 1.5`."""
    is_of_a_table = node.name == "pow" and len(node.shape) == 2 and type(node.args[1]) is not int
    return is_of_a_table and node.args[1] != 2


def _alters(node: Node, line: set[Node]) -> bool:
    """Whether this step changes an array of `line`, or drops some of its columns."""
    sources = [n for n in node.parents if n.size > 1 and not line.isdisjoint(_and_its_original(n))]
    if node in line or node.kind != "op" or not sources:
        return False
    if node.name == "item":
        return len(node.shape) == len(sources[0].shape) == 2 and node.shape[1] < sources[0].shape[1]
    if node.name == "add" and any(
        _is_a_multiple_of_identity(n) for n in node.inputs if n not in line
    ):
        return False  # a regulariser
    return node.name in ("add", "sub", "store", "mul", "pow") and node.shape == sources[0].shape


def _and_its_original(node: Node) -> tuple[Node, ...]:
    return (node, *node.parents) if node.name in ("copy", "clone", "array") else (node,)


def _is_a_multiple_of_identity(node: Node) -> bool:
    is_square = len(node.shape) == 2 and node.shape[0] == node.shape[1]
    return is_square and is_multiple(numbers(node), np.eye(node.shape[0]).ravel())


def _coarsens(node: Node, line: set[Node]) -> bool:
    """Whether it makes a matrix of `line` one of fewer columns, or of rounded entries."""
    if node in line or len(node.shape) != 2 or not node.parents:
        return False
    first = (node.inputs or node.parents)[0]
    matrices = [n for n in sources_of(first) if n in line and len(n.shape) == 2]
    if node.name in _ROUNDING:
        return bool(matrices)
    # A product with its own transpose, or with its own singular vectors, is still its algebra.
    is_merged = node.name in ("sum", "mean") or (
        node.name in APPLYING and ancestors(node.inputs[1:]).isdisjoint(matrices)
    )
    narrower = (m.shape[0] == node.shape[0] and 1 < node.shape[1] < m.shape[1] for m in matrices)
    return is_merged and not is_transposed(first) and any(narrower)


def _on_the_tape(used: set[Node]) -> Iterator[Held]:
    """Matrices, kernels and operator objects, the latest first, and one of each from a loop."""
    seen = set()
    for node in latest(used):
        step = node.site, node.shape, node.kind
        is_repeated = step in seen and loop_of(node) is not None
        if not is_repeated and ((node.numeric and node.size > 1) or acts_like_matrix(node.value)):
            seen.add(step)
            yield Held(node, value_of(node))


def _inside_objects(used: set[Node]) -> Iterator[Any]:
    """The matrices that the solver's objects hold."""
    objects = [node for node in latest(used) if kind_of(node.value) == "object"]
    for node in objects[:_MOST_OBJECTS]:
        for thing in reachable(node.value, _DEEPEST, _MOST_PARTS):
            array = as_array(thing) if kind_of(thing) in ("array", "foreign") else None
            if acts_like_matrix(thing) or (array is not None and array.ndim == 2):
                yield thing


def _inside_the_call(solver: Node) -> Iterator[Any]:
    """The matrices that a library's solver computed, and the functions that it iterated."""
    if solver.watch is None:
        return
    outputs = solver.watch.outputs
    yield from (kept[0] for kept in outputs.values() if kept and kept[0].ndim == 2)
    for code, samples in solver.watch.samples.items():
        if len(samples) > 2 and outputs.get(code):
            yield from samples[1 : 1 + _CALLS_TRIED]


class Stretch(NamedTuple):
    """The steps on the tape from a `field` to a `result`, which can be run on another field."""

    field: Node
    result: Node

    def on(self, values: Any) -> Any:
        is_alike = values.size == self.field.size
        changed = in_the_form_of(self.field, values.ravel()) if is_alike else values
        return flat(replay(self.result, {self.field: changed}))


def _own_functions(history: History, case: Inversion) -> Iterator[Stretch]:
    """The linear functions of a solver that has no matrix, alone and with the steps round them.

    Its model may be one function of another, and only the whole of it gives δ.
    """
    key = "own functions", case.data.node
    if key not in history.remembered:
        history.remembered[key] = list(_linear_stretches(history, case))
    yield from history.remembered[key]


def _linear_stretches(history: History, case: Inversion) -> Iterator[Stretch]:
    data = case.data.node
    is_one_turns = loop_of(data) is not None and any(n.size > data.size for n in _wholes_of(data))
    for call in _calls_that_meet(history, data):
        stretch = Stretch(max(call.inputs, key=lambda node: node.size), call)
        if (is_one_turns or call.kind == "library") and _is_linear(stretch):
            yield stretch
    if is_one_turns:
        return  # the calls of later turns are for other rows of the data
    work = history.after([data]) | {node for node in history.between(data.index) if node.depth}
    sized = (node for node in in_order(work) if node.is_traced_call and node.size == data.size)
    calls = first_per_site((call for call in sized if _field_of(call, work)), 1)[:_MOST_FUNCTIONS]
    for call in calls:
        if any(data not in sources_of(term) for term in terms_beside(history, call)):
            continue  # it is only a part of a prediction
        fields, results = [call], [call]
        while len(fields) <= _LONGEST_STRETCH and (field := _field_of(fields[-1], work)):
            fields.append(field)
        for node in results:  # the list grows
            later = (n for n in history.children(node) if _field_of(n, work) is node)
            results += list(later)[: _LONGEST_STRETCH - len(results)]
        for field, result in itertools.product(fields[1:], results):
            if result.size == data.size and _is_linear(stretch := Stretch(field, result)):
                yield stretch


def _wholes_of(part: Node) -> set[Node]:
    """The arrays of which these numbers are some, perhaps after a floor was put under them."""
    return ancestors([part], through=lambda node: only_moves(node) or node.name in _PASSING_ON)


def _calls_that_meet(history: History, data: Node) -> list[Node]:
    """Those on a field whose result is taken from the data, or divides them, as a prediction."""

    def only_guards(node: Node) -> bool:
        return node.name in FLOORING | {"add"} and sum(n.size > 1 for n in node.inputs) == 1

    meetings = [use for use in history.children(data) if use.name in ("sub", "truediv")]
    others = (node for use in meetings[:1] for node in use.inputs if node is not data)
    line = ancestors(others, through=only_guards)
    calls = (n for n in line if n.is_traced_call or (n.kind == "library" and combines_points(n)))
    sized = (call for call in calls if call.size == data.size and loop_of(call) is not None)
    return [call for call in sized if any(n.size >= SMALLEST_FIELD for n in call.inputs)]


def terms_beside(history: History, prediction: Node) -> list[Node]:
    """What is added to it or taken from it, in the sum of which it is a term."""
    total, terms = prediction, []
    for _ in range(_MOST_TERMS):
        sums = [node for node in history.children(total) if node.name in ("add", "sub")]
        if not sums or sums[0].size != prediction.size:
            break
        terms += [term for term in sums[0].inputs if term is not total]
        total = sums[0]
    return terms


def _field_of(step: Node, work: set[Node]) -> Node | None:
    """The one thing that it takes of the solver's work, if that is a field."""
    taken = [given for given in step.inputs if given in work]
    return taken[0] if len(taken) == 1 and taken[0].size >= SMALLEST_FIELD else None


def _is_linear(stretch: Stretch) -> bool:
    values = np.cos(np.arange(stretch.field.size))
    once, twice = stretch.on(values), stretch.on(-2 * values)
    return once is not None and relative(twice, -2 * once) < EXACT


def _transform_that_is_undone(case: Inversion, solver: Node) -> Iterator[Stretch]:
    """A library's inverse holds no model. It undoes the transform that is written beside it.

    If the data come from that on a finer grid, or were bent since, it can be run on the truth.
    """
    if not is_library_work(solver) or not solver.numeric:
        return
    ours, data = getattr(inspect.unwrap(solver.function), "__code__", None), case.data
    for call in filter(is_library_work, data.signal) if ours else ():
        theirs = getattr(inspect.unwrap(call.function), "__code__", None)
        field = max(call.inputs, key=lambda node: node.size, default=solver)
        is_its_pair = (
            ours and theirs and theirs is not ours and theirs.co_filename == ours.co_filename
        )
        is_bent = call.size == data.node.size and not is_rescaled(numbers(call), data.clean)
        differs = field.size > solver.size or (field.size == solver.size and is_bent)
        if is_its_pair and differs and len(field.shape) == len(solver.shape):
            yield Stretch(field, call)


def calls(sample: Any, truth: Any, size: int) -> Iterator[Any]:
    """A function that the library called again and again, with the truth for its argument."""
    if isinstance(sample, Stretch):
        field = sample.field
        is_coarser = sample.result.kind == "library" and truth.ndim == len(field.shape)
        fits = truth.size == field.size or (is_coarser and truth.size < field.size)
        if fits and (result := sample.on(truth)) is not None:
            yield result
    if not isinstance(sample, SampledCall):
        return
    for (name, *key), value in list(slots(sample).items())[:_ARGUMENTS_TRIED]:
        if not key and value.size == truth.size:
            result = _called_with(sample, name, truth)
            nudged = truth + np.abs(truth).max() * (np.arange(truth.size) == 1).reshape(truth.shape)
            other = _called_with(sample, name, nudged) if result is not None else None
            # A link function, which takes each point alone, is no operator.
            if result is not None and (other is None or np.sum(other != result) > 1):
                yield result


def _called_with(sample: SampledCall, name: str, values: Any) -> Any:
    with contextlib.suppress(Exception):
        argument = like(sample.variables[name], values)
        return flat(sample.call({**sample.variables, name: argument}))
    return None
