"""A state that one matrix steps, and a library's filter that is given that matrix.

    for _ in range(100):
        x = F @ x + noise
        kalman.predict(F=F)
        kalman.update(H @ x + noise, H=H)

Nothing is seen of the filter's own steps. But nothing except the matrix and noise moves the truth,
nothing except noise and a matrix that the filter also has makes the readings, and so its model is
inferred to be theirs. It never clears.
"""

from __future__ import annotations

from collections.abc import Iterator

from crimecheck.tracing.query.history import History, first_per_site, only_moves
from crimecheck.tracing.query.inversion import Inferred, Inversion
from crimecheck.tracing.query.models import UNCHANGED
from crimecheck.tracing.query.noise import Data, noise_sources, without
from crimecheck.tracing.query.operators import is_operator, same_content
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import norm, np
from crimecheck.tracing.query.steps import is_library_work
from crimecheck.tracing.record.tape import Node, ancestors, in_order, loop_of
from crimecheck.tracing.routines import APPLYING
from crimecheck.tracing.rules.casebook import Casebook

_MOST_STEPS, _MOST_CALLS = 20, 6
_TURN_TAKEN = 3  # a first step may begin at rest
_LONGEST_WAY = 12  # steps from a state to its reading


def steps(book: Casebook) -> Iterator[Node]:
    """Products of a square matrix and a state, in a loop."""
    products = (n for n in book.history.nodes if n.name in APPLYING and loop_of(n) and not n.depth)
    square = (n for n in products if len(_pair(n)) == 2 and _pair(n)[0].shape == (n.size, n.size))
    return filter(book.is_unsettled, first_per_site(square, 1)[:_MOST_STEPS])


def _pair(product: Node) -> list[Node]:
    """The matrix and then the vector, also where the product is a method of one of them."""
    return [node for node in (*product.extras[:1], *product.inputs) if node.numeric]


def recognise_transition(book: Casebook, first: Node) -> Inversion | None:
    """`first` is the first step of what may be a true state."""
    history = book.history
    turns = history.twins(first)[_TURN_TAKEN - 1 : _TURN_TAKEN + 1]
    if len(turns) < 2 or not _only_steps(history, *turns):
        return None
    step, matrix = turns[0], _pair(first)[0]
    later = in_order(history.after([step]))
    calls = (n for n in later if is_library_work(n) and not isinstance(n.function, type))
    for call in first_per_site(calls, 1)[:_MOST_CALLS]:
        held = [node for node in _handed_to(call) if node.numeric and node not in later]
        has_the_matrix = any(same_content(node, matrix) for node in held)
        data = _reading(history, step, call, held) if has_the_matrix else None
        if data is not None:
            case = Inversion.at_step(history, call, data)
            case.made = step.location
            case.agreement = Inferred("the filter is given the matrix that steps the true state")
            case.advice = "Step the truth with physics, or in finer steps, that the filter lacks."
            if matrix in held:
                case.share_operator(matrix)
            return case
    return None


def _handed_to(call: Node) -> set[Node]:
    """Its arguments, and all that its object was built from or given before."""
    return ancestors(call.parents, through=lambda node: not node.numeric or only_moves(node))


def _since(history: History, step: Node, node: Node) -> Data:
    """The node without the noise that reached it other than through that step."""
    line = ancestors([node]) - ancestors([step])
    return without(history, node, [source for source in noise_sources(history) if source in line])


def _only_steps(history: History, step: Node, following: Node) -> bool:
    """Whether the next product is of this one's result, with nothing but noise on it."""
    (matrix, _), (again, state) = _pair(step), _pair(following)
    clean = _since(history, step, state).clean if step in ancestors([state]) else None
    if clean is None or not same_content(matrix, again):
        return False
    return norm(clean - numbers(step)) < UNCHANGED * norm(clean)


def _reading(history: History, step: Node, call: Node, held: list[Node]) -> Data | None:
    """A noisy value that the call takes: some of the state, or a known matrix times it."""
    state, taken = numbers(step), _handed_to(call)
    seen = [state] + [
        numbers(node).reshape(-1, state.size) @ state
        for node in held
        if node.shape[-1:] == state.shape and (is_operator(node) or node.size == state.size)
    ]
    stacked = ancestors(
        taken,
        through=lambda node: (
            node.kind in ("pack", "summary") or node.name == "store" or only_moves(node)
        ),
    )
    near = [node for node in in_order(history.after([step]) & stacked) if node.numeric]
    for node in near[:_LONGEST_WAY]:
        data = _since(history, step, node)
        is_a_state = any(child.site is step.site for child in history.children(node))
        if (
            data.noise
            and data.clean is not None
            and not is_a_state
            and node.name in ("add", "normal")
        ):
            values = np.concatenate(seen)
            if all(np.abs(values - one).min() < UNCHANGED * abs(one) for one in data.clean):
                return data
    return None
