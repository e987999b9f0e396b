"""Which of a script's variables look like the data of a validation.

y = simulate(x) + noise      # the first to have both a signal and noise,
found = solve(A, y)          # and handed to the call that does the most work
"""

from __future__ import annotations

from typing import Any

from crimecheck.tracing.query.descent import Descent
from crimecheck.tracing.query.history import History, only_moves, sources_of
from crimecheck.tracing.query.outline import ScriptOutline, Variable, step_of
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import is_grid, looks_like_noise, np, varies
from crimecheck.tracing.query.steps import FEWEST_DATA
from crimecheck.tracing.record.tape import Node, loop_of

FEWEST_IN_A_CURVE = 5
_MOST_CALLS = 4  # that are tried as the solver
_SCALINGS = 5  # steps from a draw to the sum in which it becomes noise

# What speaks for or against a variable. These only order guesses, and bear on no verdict.
_GETS_THE_NOISE = 2.5
_IS_HANDED_OVER = 1.0
_IS_AIMED_AT = 1.0
_IS_ON_THE_WAY_TO_THE_STEP = 0.5
_COMES_BEFORE_THE_NOISE = -1.0
_IS_A_DESIGN = -0.7
_IS_A_MATRIX = -0.4
_IS_ONLY_REPORTED = -2.0  # nothing but scores and plots comes of it
_IS_A_STEP_OF_A_SOLVER = -1.5  # its own loop computes it again from its last value
_IS_A_DETAIL = -0.5  # for each function that it lies within


def rated_as_data(
    history: History, outline: ScriptOutline, descent: Descent, step: list[Node]
) -> list[tuple[float, Variable]]:
    """The likeliest first. `step` has nodes of the inversion that is meant, if one was noticed."""
    noisy = history.after(filter(_adds_noise, history.nodes))
    found = [v for v in outline.variables if _could_be_data(v, v.node in noisy)]

    def comes_before(first: Variable, second: Variable) -> bool:
        return descent.leads(first, second.node) and not descent.leads(second, first.node)

    def is_used(variable: Variable) -> bool:
        later = (v for v in outline.variables if comes_before(variable, v))
        return any(v.node.size != 1 and variable.node not in sources_of(v.node) for v in later)

    # A solver may draw too, for its start.
    with_noise = [v for v in found if v.node in noisy and is_used(v)]
    firsts = [v for v in with_noise if not any(comes_before(other, v) for other in with_noise)]
    handed = [[v for v in found if v.node in call.given] for call in outline.calls[:_MOST_CALLS]]
    aims = {step_of(node) for node in targets(history)}

    def rating(variable: Variable) -> float:
        beside = [other for given in handed if variable in given for other in given]
        rank = next((n for n, given in enumerate(handed) if variable in given), None)
        return (
            _GETS_THE_NOISE * (variable in firsts)
            + (0.0 if rank is None else _IS_HANDED_OVER * (1 - rank / (2 * _MOST_CALLS)))
            + _IS_AIMED_AT * (step_of(variable.node) in aims)
            + _IS_ON_THE_WAY_TO_THE_STEP * any(descent.leads(variable, node) for node in step)
            + _COMES_BEFORE_THE_NOISE * any(comes_before(variable, first) for first in firsts)
            + _IS_A_DESIGN * any(comes_before(variable, other) for other in beside)
            + _IS_A_MATRIX * (sum(length > 1 for length in variable.node.shape) > 1)
            + _IS_ONLY_REPORTED * (not is_used(variable))
            + _IS_A_STEP_OF_A_SOLVER * (variable not in firsts and _is_iterated(descent, variable))
            + _IS_A_DETAIL * variable.depth
        )

    return sorted(((rating(v), v) for v in found), key=lambda rated: -rated[0])


def _is_iterated(descent: Descent, variable: Variable) -> bool:
    node = variable.node
    return node.name != "store" and any(descent.leads(variable, given) for given in node.parents)


def targets(history: History) -> list[Node]:
    """What stays the same while a loop or a callback subtracts one prediction after another."""
    misfits = (n for n in history.nodes if n.name == "sub" and (n.depth or loop_of(n)))
    return [
        term
        for misfit in misfits
        for term in misfit.inputs
        if misfit.span and term.index < misfit.span.start and len(misfit.inputs) == 2
    ]


def is_scaled_draw(node: Node, most: int = _SCALINGS) -> bool:
    """A draw, perhaps times a number or an envelope: noise that is not yet added to anything."""
    for steps in range(most, 0, -1):
        if node.kind == "draw":
            middles = [*node.args[:1], *map(node.keywords.get, ("loc", "lam", "mean"))]
            return not any(type(m) is Node and m.size == node.size and m.parents for m in middles)
        if node.kind == "library" and node.random and not node.inputs[1:]:
            return node.numeric and looks_like_noise(numbers(node))
        if node.name == "add" and len(node.inputs) == 2:  # as complex noise is
            return all(is_scaled_draw(term, steps - 1) for term in node.inputs)
        is_scaling = node.name in ("mul", "truediv", "neg") or only_moves(node)
        if not (is_scaling or node.is_traced_call) or not node.parents:
            return False
        drawn = [parent for parent in node.parents if parent.kind == "draw"]
        node = max(drawn or node.parents, key=lambda parent: (parent.size, parent.index))
    return False


def _adds_noise(node: Node) -> bool:
    """A sum of a signal and a draw, a draw about a signal, or a library's simulation."""
    if node.kind == "draw":
        return not is_scaled_draw(node)
    if node.name in ("add", "sub") and len(node.inputs) == 2:
        first, second = node.inputs
        return first.size == second.size and is_scaled_draw(first) != is_scaled_draw(second)
    return node.random and node.kind == "library" and not is_scaled_draw(node)


def is_finite(values: Any) -> bool:
    return values is not None and bool(np.isfinite(values).all() and values.any())


def has_a_shape(values: Any) -> bool:
    """Neither constant nor evenly spaced, unless it is a few numbers."""
    if not is_finite(values):
        return False
    return values.size < FEWEST_IN_A_CURVE or (varies(values) and not is_grid(values))


def _could_be_data(variable: Variable, is_noisy: bool) -> bool:
    if not has_a_shape(variable.values) or is_scaled_draw(variable.node):
        return False
    return bool(variable.values.size >= (2 if is_noisy else FEWEST_DATA))
