"""An inverse that is learned from simulations, and then tried on more of them.

    net.fit(simulate(train) + noise, train)
    assert error(net.predict(simulate(test) + noise), test) < 0.5

The solver's model is the simulator that it learned from. That is called again with the parameters
of the test data, and set against them. An ensemble that is updated from its own simulations is read
in the same way. It can clear.
"""

from __future__ import annotations

from typing import Any

from crimecheck.tracing.criteria import shared_code_text
from crimecheck.tracing.query.history import (
    SMALLEST_FIELD,
    History,
    first_per_site,
    is_shown,
    only_moves,
    place,
    sources_of,
)
from crimecheck.tracing.query.inversion import Inferred, Inversion, functions_called
from crimecheck.tracing.query.models import UNCHANGED
from crimecheck.tracing.query.noise import Data, data_at, noise_sources, without
from crimecheck.tracing.query.replay import numbers, replay, value_of
from crimecheck.tracing.query.similarity import (
    flat,
    gain,
    is_multiple,
    is_rescaled,
    relative,
    varies,
)
from crimecheck.tracing.record.tape import (
    MISSING,
    Node,
    ancestors,
    enclosing,
    in_order,
    latest,
    receiver_of,
)
from crimecheck.tracing.rules.casebook import Casebook
from crimecheck.tracing.values import kind_of

_MOST_CALLS = 60  # that may be a prediction
_MOST_SIMULATORS = 6  # functions that are tried as the one that made a set
# Training in place is followed from so many of the learner's first calls, for so many nodes.
_FIRST_LESSONS, _MOST_LOSS_NODES = 3, 2000
_FEWEST_LABELS = 20  # numbers in the parameters of a training set
_ADVICE = "Test it on data from a simulator with physics that the training one lacks."


def uses_of_objects(book: Casebook) -> list[Node]:
    """Calls that are given both an object, which may have been trained, and an array."""
    settled = set().union(*(case.results for case in book.cases if case.is_well_measured))
    places = set(map(place, settled))
    calls = (n for n in book.loose() if n.kind == "library" and not n.depth and not is_shown(n))
    found = [n for n in first_per_site(calls, 1) if _objects_of(n) and _arrays_of(n)]
    return [node for node in found if place(node) not in places][:_MOST_CALLS]


def _objects_of(call: Node) -> list[Node]:
    given = [*call.extras[:1], *call.inputs]
    return [node for node in given if kind_of(node.value) == "object" and node.index < call.index]


def _arrays_of(call: Node) -> list[Node]:
    """Curves and fields; and a few numbers, if a function of the user's gave them."""
    arrays = (node for node in call.inputs if node.numeric and node.size > 1)
    return [node for node in arrays if node.size >= SMALLEST_FIELD or node.is_traced_call]


def recognise_learned(book: Casebook, call: Node) -> Inversion | None:
    """`call` may be the prediction of a trained object, or the update of an ensemble."""
    history = book.history
    if call in book.explained() and any(case.convicts for case in book.cases):
        return None
    training = _training_of(history, call)
    for given in _arrays_of(call):
        line = ancestors([given])
        tests = _simulations(history, line - training)
        for lesson in _labelled(history, training - line, training) if tests else ():
            for test in tests:
                if case := _weigh(history, call, given, lesson, test):
                    case.solver_steps = in_order(training)
                    return case
        if case := _split_in_two(history, call, given, training):
            return case
    return None


def _split_in_two(
    history: History, call: Node, given: Node, training: set[Node]
) -> Inversion | None:
    """One simulated set, of which a part is learned from and the rest is the test."""
    whole = next((n for n in latest(_cut_from(given) & training) if _holds_more(n, given)), None)
    if whole is None:
        return None
    case = Inversion.at_step(history, call, data_at(history, given, set()))
    line = ancestors([whole]) - _cut_from(whole)
    for met in case.comparisons:
        for labels in latest(_cut_from(met.truth) & line):
            is_taught = any(user in training - line for user in history.children(labels))
            is_denoising = is_rescaled(numbers(labels), data_at(history, whole, {labels}).clean)
            if not (_holds_more(labels, met.truth) and is_taught) or is_denoising:
                continue
            if _treats_all_rows_alike(history, labels, whole):
                case.truth, case.made, case.advice = met.truth, whole.location, _ADVICE
                case.agreement = Inferred("the training set and the test set are one simulation")
                case.share(sorted(functions_called(line & history.after([labels]))))
                case.find("shared-code", shared_code_text(["this simulation"]), whole.location)
                return case
    return None


def _treats_all_rows_alike(history: History, labels: Node, whole: Node) -> bool:
    """A set's test rows may have been made apart, or with a setting that the others have at 0."""
    rows, line = whole.shape[0], ancestors([whole], through=lambda node: node is not labels)
    varying = history.after([labels, *history.draws]) | ancestors([labels])
    for node in (node for node in line if node.numeric and node.shape):
        source = node.parents[0].shape if node.name == "item" and node.parents else ()
        is_some_rows = len(source) == len(node.shape) and node.shape[0] < source[0] == rows
        # In a square set, an array of that length may as well run along each row.
        is_a_setting = node.shape[0] == rows and rows not in whole.shape[1:] and node not in varying
        if is_some_rows or (is_a_setting and varies(numbers(node))):
            return False
    return True


def _cut_from(node: Node) -> set[Node]:
    """The node, and what it is a part of, by a slice or by a library that splits or scales."""
    return ancestors([node], through=lambda step: only_moves(step) or _is_preparation(step))


def _is_preparation(node: Node) -> bool:
    return node.kind == "library" and ("split" in node.name or node.name.endswith("transform"))


def _holds_more(whole: Node, part: Node) -> bool:
    return whole.numeric and whole.size > max(part.size, _FEWEST_LABELS)


def _training_of(history: History, call: Node) -> set[Node]:
    """All that went into the call's objects."""
    line = ancestors([*_objects_of(call), *_losses_before(history, call)])
    # A trainer that built the object may have been handed its examples by a call that gave nothing.
    holders = (node for node in line if kind_of(node.value) == "object" and node.watch)
    uses = (use for holder in holders for use in history.children(holder) if use.index < call.index)
    return line | ancestors(n for n in uses if n.value is MISSING and len(_arrays_of(n)) > 1)


def _losses_before(history: History, call: Node) -> list[Node]:
    """Training in place shows only as earlier calls of the learner, and what came of them."""
    learner = _object_called(call)
    if kind_of(learner) != "object" or _objects_of(call)[0] not in call.extras:
        return []
    before = (n for n in history.between(0, call.index) if n.kind == "library")
    lessons = [n for n in before if _object_called(n) is learner and n.site is not call.site]
    later = in_order(history.after(lessons[:_FIRST_LESSONS]))
    return [node for node in later if node.index < call.index][:_MOST_LOSS_NODES]


def _object_called(call: Node) -> Any:
    owner = receiver_of(call.function)
    return call.function if owner is None else owner


def _simulations(history: History, nodes: set[Node]) -> list[Node]:
    """The first call at each place of a function of the user's, the outermost first."""
    calls = (n for n in in_order(nodes) if n in history.user_calls and n.size > 1 and n.inputs)
    return sorted(first_per_site(calls, 1), key=lambda node: len(enclosing(node.span)))[
        :_MOST_SIMULATORS
    ]


def _labelled(history: History, nodes: set[Node], training: set[Node]) -> list[Node]:
    """The simulations whose parameters the learner was given too."""
    return [call for call in _simulations(history, nodes) if _labels_of(history, call, training)]


def _labels_of(history: History, call: Node, training: set[Node]) -> list[Node]:
    """Those of its arguments that come from a large table, which the learner also takes."""
    inside = {n for twin in history.twins(call) for n in _nodes_of(history, twin)}

    def is_taught(table: Node) -> bool:
        users = (user for user in history.children(table) if user not in inside)
        return table.size >= _FEWEST_LABELS and any(user in training for user in users)

    return [given for given in call.inputs if any(map(is_taught, sources_of(given)))]


def _nodes_of(history: History, call: Node) -> list[Node]:
    span = history.user_calls.get(call)
    return history.between(span.start, call.index + 1) if span else []


def _weigh(history: History, call: Node, given: Node, lesson: Node, test: Node) -> Inversion | None:
    """Call the simulator of the `lesson` with the parameters of the `test`, and measure δ."""
    if not (swapped := _parameters_of(lesson, test)):
        return None
    # A draw inside a library does not mark the user's function round it as random.
    hidden = [node for node in _nodes_of(history, lesson) if node.random and not lesson.random]
    changes = {ours: value_of(theirs) for ours, theirs in swapped.items()}
    predicted = flat(replay(lesson, changes, hidden))
    data = _first_rows(history, given, test)
    if predicted is None or data is None or predicted.size != test.size:
        return None
    case = Inversion.at_step(history, call, data)
    if not _learns_the_parameters(history, case, call, swapped):
        return None
    case.truth = max(sources_of(next(iter(swapped.values()))), key=lambda node: node.size)
    case.resembles_truth = True
    is_plain = _is_taught_plainly(history, lesson, call)
    # If the lessons were prepared, a factor is taken for the same change of units on both sets.
    if not is_plain and is_multiple(predicted, data.clean):
        predicted = predicted * gain(predicted, data.clean)
    case.measure(predicted - data.clean)
    case.share(sorted(functions_called([lesson]) & functions_called(data.signal)))
    case.advice = _ADVICE
    return case if case.same_numbers or (case.comparisons and is_plain) else None


def _parameters_of(lesson: Node, test: Node) -> dict[Node, Node]:
    """The lesson's arguments that come from a large table, each with the test's in its place."""
    if len(lesson.inputs) != len(test.inputs):
        return {}
    swapped = {
        ours: theirs
        for ours, theirs in zip(lesson.inputs, test.inputs)
        if any(table.size >= _FEWEST_LABELS for table in sources_of(ours))
        if ours.numeric and ours.shape[1:] == theirs.shape[1:] and ours is not theirs
    }
    # A helper that is applied to both sets is given their curves, and not their parameters.
    is_drawn = all(ours.kind == "draw" for ours in swapped)
    are_curves = not is_drawn and any(given.size >= test.size for given in swapped.values())
    return {} if are_curves else swapped


def _learns_the_parameters(
    history: History, case: Inversion, call: Node, swapped: dict[Node, Node]
) -> bool:
    """Unlike a denoiser, a surrogate that is scored, or a regression on features of a helper's."""
    if any(relative(numbers(true), case.data.clean) < UNCHANGED for true in swapped.values()):
        return False
    if call.size == 1 and any(true in call.inputs for true in swapped.values()):
        return False
    truths = ancestors(swapped.values(), through=only_moves)
    if any(not truths.isdisjoint(_cut_from(met.truth)) for met in case.comparisons):
        return True
    tables = ancestors(swapped, through=only_moves)
    learning = (n for n in history.between(0, call.index) if n.kind == "library" and _objects_of(n))
    return any(not tables.isdisjoint(_cut_from(given)) for n in learning for given in n.inputs)


def _first_rows(history: History, given: Node, test: Node) -> Data | None:
    """As much of the test data as that call of the simulator made."""
    data = data_at(history, given, set(), test.inputs)
    if not data.has_signal or given.size < test.size:
        return None
    return data._replace(observed=data.observed[: test.size], clean=data.clean[: test.size])


def _is_taught_plainly(history: History, lesson: Node, call: Node) -> bool:
    """Whether the learner was given the simulator's results with nothing but noise on them."""
    noise = set(noise_sources(history)) - ancestors(lesson.inputs)

    def quiet(node: Node) -> Any:
        return without(history, node, list(noise & ancestors([node]))).clean

    calls = (n for n in in_order(history.after([lesson])) if n.kind == "library" and n is not call)
    taught = [array for n in calls if _objects_of(n) for array in _arrays_of(n)][:1]
    clean = quiet(taught[0]) if taught and numbers(taught[0]) is not None else None
    return clean is not None and relative(clean[: lesson.size], quiet(lesson)) < UNCHANGED
