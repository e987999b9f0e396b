"""The likely roles of a validation that no rule could read, among the script's own variables.

Where the work is deep in a library, the step that was noticed says little. But the script itself
still has the usual shape, which shows in how its variables descend from one another:

    y = simulate(x) + noise      # the data: the first variable that has both a signal and noise
    found = solve(A, y)          # the estimate comes from the data, and is like the truth `x`,
                                 # which does not. The model is handed to the solver beside them.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

from crimecheck.tracing.query.history import History, is_plot, only_moves, place, sources_of
from crimecheck.tracing.query.meetings import compares
from crimecheck.tracing.query.naming import Name
from crimecheck.tracing.query.outline import ScriptCall, ScriptOutline, Variable, item_taken
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import (
    FEW_PARAMETERS,
    looks_like_noise,
    np,
    relative,
    resemblance,
    scaled_error,
    varies,
)
from crimecheck.tracing.record.tape import Node, ancestors, loop_of

_MOST_CALLS = 4  # that are tried as the solver
_FEWEST_DATA = 5
_MOST_RESULTS = 30  # that are tried as the estimate of a matrix
_ALIKE = 0.5  # a correlation, for fields
_THE_SIGNAL = 0.9  # what is so like the data is their noise-free part
_NEAR = 0.2  # a relative error: of a few parameters, or of a fit
_SCALINGS = 5  # steps from a draw to the sum in which it becomes noise
_EVEN = 1e-6  # the steps of a grid agree to this


class RoleFinder:
    """`script` is the name of the audited file."""

    def __init__(self, history: History, script: str) -> None:
        outline = ScriptOutline(history, script)
        self.history, self.variables, self.calls = history, outline.variables, outline.calls

    def roles(self, step: Sequence[Node] = ()) -> dict[str, Name]:
        """Those that can be told. Of several studies, that which leads to `step` is meant."""
        line = {node.site for node in ancestors(step)}
        around = {site for node in step for site in place(node)}
        own = [variable for variable in self.variables if variable.node.site in line]
        calls = [call for call in self.calls if call.site in around]
        solved_at = {call.result.location for call in calls[:1]}
        own = [variable for variable in own if variable.name.location not in solved_at]
        data = (
            self._noisy(own)
            or _handed_over(own, calls)
            or self._noisy(self.variables)
            or _handed_over(self.variables, self.calls)
        )
        if data is None:
            return {}
        twins = self.history.twins(data.node)
        results = self.history.after(n for n in twins if item_taken(n) == item_taken(data.node))
        later = [v for v in self.variables if v.node in results and not _is_copy(v, data)]
        truth, estimate = self._best_pair(data, later, results)
        solver = next((call for call in self.calls if not results.isdisjoint(call.given)), None)
        found = {"data": data.name, "truth": truth, "estimate": estimate}
        if solver is not None:
            found.update(estimate=estimate or solver.result, model=_model_of(solver, data))
        if not found.get("model") and (fit := self._matrix_that_fits(data, later)):
            found.update(model=fit[0].name, estimate=estimate or fit[1].name)
        return {role: name for role, name in found.items() if name}

    def _matrix_that_fits(
        self, data: Variable, later: list[Variable]
    ) -> tuple[Variable, Variable] | None:
        """A matrix that the solver reads, and the result that it takes back to the data."""
        count = data.values.size
        matrices = [v for v in self.variables if v.values is not None and len(v.node.shape) == 2]
        matrices = [v for v in matrices if v.node.shape[0] == count and v.node.shape[1] > 1]
        for result in later[:_MOST_RESULTS]:
            size = 0 if result.values is None else result.values.size
            fitting = [
                matrix
                for matrix in matrices
                if matrix.node.shape[1] == size
                and relative(matrix.values.reshape(count, size) @ result.values, data.values)
                < _NEAR
            ]
            read = ancestors([result.node], {data.node}) if fitting else set()
            if found := [matrix for matrix in fitting if matrix.node in read]:
                return found[-1], result
        return None

    def _noisy(self, among: list[Variable]) -> Variable | None:
        """The first variable with a signal and noise in it that a call goes on to use."""
        noisy = self.history.after(filter(_adds_noise, self.history.nodes))
        given = {node for call in self.calls[:_MOST_CALLS] for node in call.given}
        used = {node.site for node in ancestors(given)}
        found = [v for v in among if v.node in noisy and _could_be_data(v)]
        found = [v for v in found if not _is_scaled_draw(v.node)]
        found = [v for v in found if v.node.site in used] or found
        # One call may give the truth and the data. The data are what is used, and are the rougher.
        beside = [v for v in found if v.name.location == found[0].name.location]
        return max(beside, key=lambda v: (v.node in given, _roughness(v.values)), default=None)

    def _best_pair(
        self, data: Variable, later: list[Variable], results: set[Node]
    ) -> tuple[Name | None, Name | None]:
        """A truth and its estimate: two values that are alike, of which one came from the data."""
        origins = ancestors([data.node])
        truths = [v for v in self.variables if v.node not in results and _is_finite(v.values)]
        truths = [v for v in truths if not _is_scaled_draw(v.node) or v.node.size != data.node.size]
        draws = [draw for draw in self.history.draws if draw.kind == "draw"]
        widths = {given for draw in filter(_is_scaled_draw, draws) for given in draw.inputs}
        truths = [variable for variable in truths if variable.node not in widths]
        estimates = [part for variable in later for part in variable.with_its_parts()]
        best: tuple[float, Name | None, Name | None] = (0.0, None, None)
        for estimate in filter(lambda variable: _has_a_shape(variable.values), estimates):
            candidates = [v for v in truths if v.values.size == estimate.values.size]
            for truth in candidates or _gathered(estimate, truths, origins):
                if likeness := _likeness(estimate.values, truth.values):
                    score = likeness + self._evidence(truth, estimate, data, origins)
                    best = max(best, (score, truth.name, estimate.name), key=lambda b: b[0])
        return best[1:]

    def _evidence(
        self, truth: Variable, estimate: Variable, data: Variable, origins: set[Node]
    ) -> float:
        """What speaks for a pair, beyond their likeness. Any two numbers may be near by chance."""
        users = [self._users(variable.node) for variable in (truth, estimate)]
        are_compared = any(compares(node) and not is_plot(node) for node in users[0] & users[1])
        is_a_fitted_curve = resemblance(truth.values, data.values) > _THE_SIGNAL
        is_a_part = not estimate.node.numeric
        is_single = bool(truth.values.size == 1)
        made_the_data = truth.node in origins or truth.name.location == data.name.location
        return (
            2 * are_compared + made_the_data - is_a_fitted_curve - 0.7 * is_single - 0.3 * is_a_part
        )

    def _users(self, node: Node) -> set[Node]:
        children = self.history.children(node)
        return {
            *children,
            *(n for c in children if only_moves(c) for n in self.history.children(c)),
        }


def _handed_over(among: list[Variable], calls: list[ScriptCall]) -> Variable | None:
    """Data with no noise: the array that is handed to the call which does the most work."""
    for call in calls[:_MOST_CALLS]:
        if found := [v for v in among if v.node in call.given and _could_be_data(v)]:
            return max(found, key=_how_like_data)
    return None


def _is_scaled_draw(node: Node, most: int = _SCALINGS) -> bool:
    """A draw, perhaps times a number or an envelope: noise that is not yet added to anything."""
    for steps in range(most, 0, -1):
        if node.kind == "draw":
            middles = [*node.args[:1], *map(node.keywords.get, ("loc", "lam", "mean"))]
            return not any(type(m) is Node and m.size == node.size and m.parents for m in middles)
        if node.kind == "library" and node.random and not node.inputs[1:]:
            return node.numeric and looks_like_noise(numbers(node))
        if node.name == "add" and len(node.inputs) == 2:  # as complex noise is
            return all(_is_scaled_draw(term, steps - 1) for term in node.inputs)
        is_scaling = node.name in ("mul", "truediv", "neg") or only_moves(node)
        if not (is_scaling or node.is_traced_call) or not node.parents:
            return False
        drawn = [parent for parent in node.parents if parent.kind == "draw"]
        node = max(drawn or node.parents, key=lambda parent: (parent.size, parent.index))
    return False


def _adds_noise(node: Node) -> bool:
    """A sum of a signal and a draw, a draw about a signal, or a library's simulation."""
    if node.kind == "draw":
        return not _is_scaled_draw(node)
    if node.name in ("add", "sub") and len(node.inputs) == 2:
        first, second = node.inputs
        is_sum = first.size == second.size and (node.size >= _FEWEST_DATA or bool(loop_of(node)))
        return is_sum and _is_scaled_draw(first) != _is_scaled_draw(second)
    return node.random and node.kind == "library" and not _is_scaled_draw(node)


def _is_a_grid(values: Any) -> bool:
    steps = np.diff(values)
    return bool(steps.size > 1 and np.allclose(steps, steps[0], rtol=_EVEN, atol=0))


def _is_finite(values: Any) -> bool:
    return values is not None and bool(np.isfinite(values).all() and values.any())


def _has_a_shape(values: Any) -> bool:
    """Neither constant nor evenly spaced, unless it is a few numbers."""
    if not _is_finite(values):
        return False
    return values.size < _FEWEST_DATA or (varies(values) and not _is_a_grid(values))


def _could_be_data(variable: Variable) -> bool:
    return _has_a_shape(variable.values) and variable.values.size >= _FEWEST_DATA


def _how_like_data(variable: Variable) -> tuple[bool, int]:
    """A matrix beside a vector is its operator. Data come last of what the solver is given."""
    return sum(length > 1 for length in variable.node.shape) == 1, variable.node.index


def _roughness(values: Any) -> float:
    return float(np.std(np.diff(values)) / np.std(values))


def _is_copy(variable: Variable, data: Variable) -> bool:
    return data.node in sources_of(variable.node) and variable.node.numeric


def _model_of(call: ScriptCall, data: Variable) -> Name | None:
    """The function or the matrix that the solver is handed beside the data."""
    for text, given in call.arguments:
        value = given.value if isinstance(given, Node) else given
        shape = given.shape if isinstance(given, Node) else ()
        is_matrix = len(shape) == 2 and shape[0] == data.node.size and shape[1] > 1
        is_function = callable(value) and not isinstance(value, type)
        if isinstance(text, (ast.Name, ast.Attribute)) and (is_matrix or is_function):
            return Name(ast.unparse(text), call.result.location)
    return None


def _likeness(estimate: Any, truth: Any) -> float:
    """From 0, for no likeness, to 1. A copy is no estimate."""
    if np.array_equal(estimate, truth):
        return 0.0
    if truth.size > FEW_PARAMETERS and _has_a_shape(truth):
        found = resemblance(estimate, truth)
        # At the same correlation, the one with the truth's scale is meant.
        return found / (1 + min(scaled_error(estimate, truth), 1.0)) if found > _ALIKE else 0.0
    return max(1 - scaled_error(estimate, truth) / _NEAR, 0.0)


def _gathered(estimate: Variable, truths: list[Variable], origins: set[Node]) -> list[Variable]:
    """A tuple of the single numbers behind the data, if one is near each value of the estimate."""
    singles = [v for v in truths if v.values.size == 1 and v.node in origins]
    if not singles or estimate.values.size > FEW_PARAMETERS:
        return []
    distances = np.abs(estimate.values[:, None] - [single.values[0] for single in singles])
    chosen = [singles[nearest] for nearest in distances.argmin(axis=1)]
    if len({variable.name for variable in chosen}) < len(chosen):
        return []
    last = max(chosen, key=lambda variable: variable.node.index)
    text = f"({', '.join(variable.name.expression for variable in chosen)})"
    values = np.concatenate([variable.values for variable in chosen])
    return [Variable(last.name._replace(expression=text), last.node, values)]
