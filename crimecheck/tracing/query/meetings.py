"""Where a result was set against what may be its truth: in a difference, a check or a plot."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from crimecheck.tracing import routines
from crimecheck.tracing.criteria import EXACT
from crimecheck.tracing.query.history import (
    A_POINT,
    SMALLEST_FIELD,
    History,
    is_plot,
    is_shown,
    only_moves,
)
from crimecheck.tracing.query.noise import Data
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import FEW_PARAMETERS, np, relative, scaled_error
from crimecheck.tracing.record.tape import Node, Site, ancestors, in_order, latest, loop_of

# An estimate that is further than this from a value is not taken to be an estimate of it. A field
# is allowed more, since a blurred image is still recognised.
_WORST_PARAMETERS, _WORST_FIELD = 0.5, 0.9
_MOST_COMPARISONS = 40  # more are the same ones in further turns of a loop
_MOST_OPERANDS = 8
_MOST_RIVALS = 2  # true values that one estimate may be near to, in a search for its own
# These stand in every formula, as signs, halves and squares.
COMMONPLACE = (0.0, 0.5, 1.0, 2.0)
MOST_SIDES = 4  # of one comparison, that are tried as its estimate


class TruthComparison(NamedTuple):
    """At `node`, `estimate` met `truth`."""

    node: Node
    estimate: Node
    truth: Node

    @property
    def asserted(self) -> bool:
        return is_asserted(self.node)


def is_asserted(node: Node) -> bool:
    """In an `assert`, or in one of the functions of that name in NumPy, unittest and the like."""
    return "assert" in node.name.lower() or (node.site is not None and node.site.role == "assert")


def compares(node: Node) -> bool:
    """Whether this step could be a comparison of two of its inputs."""
    if node.kind == "op":
        return node.name in routines.COMPARING
    computes = node.name in routines.APPLYING | routines.INTEGRATING | routines.SOLVING
    return node.kind == "library" and len(node.inputs) > 1 and not computes


def is_scored(history: History, node: Node) -> bool:
    """Whether it is looked at as an error, and is not just one more step of a calculation."""
    if node.kind == "library":
        gives_an_error = node.size <= 1 or "close" in node.name or "err" in node.name
        return gives_an_error and not is_plot(node)
    if node.name not in ("sub", "truediv"):
        return True
    users = history.children(node)
    users = users + [n for user in users if user.name == "item" for n in history.children(user)]
    less_one = node.name == "truediv" and any(u.name == "sub" and len(u.inputs) == 1 for u in users)
    return less_one or any(user.name in routines.SCORING or is_plot(user) for user in users)


def operands(node: Node) -> list[Node]:
    """The numeric inputs, also those that come wrapped, as in `pytest.approx(truth)`."""
    found = []
    for given in node.inputs:
        parts = [given] if given.numeric else given.parents[:FEW_PARAMETERS]
        found += [part for part in parts if part.numeric]
    return found[:_MOST_OPERANDS]


def as_comparison(node: Node, estimate: Node, truth: Node) -> list[TruthComparison]:
    """The comparison, if the two are alike enough for one to be an estimate of the other."""
    if truth.size not in (1, estimate.size) or node.name in routines.ORDERING:  # that is a limit
        return []
    ours, theirs = numbers(estimate), numbers(truth)
    if ours is None or theirs is None:
        return []
    if theirs.size < ours.size:  # many replicates, one truth
        ours = np.array([np.median(ours.real)])
    worst = _WORST_FIELD if theirs.size > FEW_PARAMETERS else _WORST_PARAMETERS
    return [TruthComparison(node, estimate, truth)] if scaled_error(ours, theirs) < worst else []


def comparisons(
    history: History, results: set[Node], data: Data, since: int
) -> list[TruthComparison]:
    """Where, from the node numbered `since`, one of the results met a number that is none."""
    found: list[TruthComparison] = []
    line = ancestors([data.node])
    # A `-` that helps to make the data is part of a model, in its other turns too.
    making = {node.site for node in line if node.name == "sub" and node.size == data.node.size}
    # What was computed from the data is the solver's work, however like a result it may be.
    no_truths = results | history.after([*data.noise, data.node]) | {data.node}
    for node in in_order(results):
        if node.index < since or not compares(node) or node.site in making:
            continue
        if history.deepest_at(node.site) > node.depth:
            continue  # a step of the solver's model, which is called once more for its curve
        inputs = operands(node)
        estimates = [given for given in inputs if given in results]
        for truth in (given for given in inputs if given not in no_truths):
            for estimate in estimates[:MOST_SIDES]:
                found += _weighed(TruthComparison(node, estimate, truth), data, line)
        if len(estimates) == len(inputs) == 1:
            found += _with_literal(history, node, estimates[0], line)
        if len(found) > _MOST_COMPARISONS:
            break
    designs = _sites_of_a_design(found)
    return [met for met in found if met.node.site not in designs]


def _sites_of_a_design(found: list[TruthComparison]) -> set[Site | None]:
    """Where one number is taken from many in turn, as a position is from each sensor's."""
    truths: dict[tuple[Site | None, complex], set[complex]] = {}
    for node, estimate, truth in (met for met in found if met.estimate.size == met.truth.size == 1):
        truths.setdefault((node.site, numbers(estimate)[0]), set()).add(numbers(truth)[0])
    return {site for (site, _), values in truths.items() if len(values) > _MOST_RIVALS}


def _weighed(meeting: TruthComparison, data: Data, line: set[Node]) -> list[TruthComparison]:
    """`line` is all that the data came from."""
    node, estimate, truth = meeting
    data_sized = truth.size == data.node.size
    if data_sized and relative(numbers(truth), data.observed) == 0:
        return []  # a residual
    is_an_error = node.name == "sub" and estimate.size == truth.size > A_POINT
    if is_an_error and truth in line and line.isdisjoint(estimate.parents):
        return [meeting]  # however bad the estimate
    is_a_trial = truth.depth > data.node.depth and bool(truth.parents)
    is_an_axis = is_plot(node) and (truth.name in routines.GRIDS or _is_a_ramp(truth))
    is_another_curve = is_plot(node) and data_sized and truth not in line
    if is_a_trial or is_an_axis or is_another_curve or _is_an_observation(truth, data, line):
        return []
    return as_comparison(node, estimate, truth)


def _is_a_ramp(node: Node) -> bool:
    vector = numbers(node) if node.size >= SMALLEST_FIELD else None
    return (
        vector is not None
        and relative(np.linspace(vector[0], vector[-1], node.size), vector) < EXACT
    )


def _is_an_observation(value: Node, data: Data, line: set[Node]) -> bool:
    if value in line or value.name != "item" or value.size != 1 or not value.parents:
        return False
    return value.parents[0] in line and value.parents[0].size == data.node.size > A_POINT


def _with_literal(
    history: History, node: Node, estimate: Node, line: set[Node]
) -> list[TruthComparison]:
    """As in `assert abs(rate - 1.3) < 0.1`; or in `norm(x - 1)`, where the truth is all ones.

    One that is only printed counts if it was also typed in the data's `line`.
    """
    literals = [arg for arg in node.args if type(arg) in (int, float)]
    if node.name not in ("sub", "truediv") or not literals:
        return []
    is_a_field = estimate.size >= SMALLEST_FIELD and node.name == "sub" and literals[0] != 0
    is_true = estimate.size == 1 and not node.depth and _is_typed_in(line, literals[0])
    is_checked = estimate.size == 1 and is_asserted(node)
    if not (is_checked or ((is_a_field or is_true) and is_scored(history, node))):
        return []
    truth = Node("leaf", node.site, None, node.index)
    truth.value = np.full(estimate.shape, float(literals[0])) if is_a_field else float(literals[0])
    truth.numeric, truth.size, truth.shape = True, estimate.size, np.shape(truth.value)
    if is_true and node.name == "sub" and estimate.name == "item":
        return [TruthComparison(node, estimate, truth)]  # a fitted coefficient, however biased
    return as_comparison(node, estimate, truth)


def _is_typed_in(line: set[Node], number: float) -> bool:
    typed = [arg for step in line for arg in step.args] + [n.value for n in line if not n.parents]
    sizes = {abs(value) for value in typed if type(value) in (int, float)}
    return abs(number) in sizes.difference(COMMONPLACE)


def bystanders(history: History, apart_from: set[Node]) -> Iterator[Node]:
    """Curves and fields that are shown or scored against, as a closed-form truth often only is."""
    if "bystanders" not in history.remembered:
        fields = (node for node in history.nodes if node.numeric and node.size >= SMALLEST_FIELD)
        outer = (node for node in fields if not node.depth and node.name not in routines.AXES)
        history.remembered["bystanders"] = latest(
            node for node in outer if _is_only_shown(history, node)
        )
    return (node for node in history.remembered["bystanders"] if node not in apart_from)


def _is_only_shown(history: History, node: Node) -> bool:
    users = history.children(node)
    if not users:  # in a loop it is more likely the last turn's
        return loop_of(node) is None
    shown = [*users, *(n for user in users if only_moves(user) for n in history.children(user))]
    errors = (user for user in shown if user.name == "sub" and user.size == node.size)
    return any(map(is_shown, shown)) or any(is_scored(history, error) for error in errors)
