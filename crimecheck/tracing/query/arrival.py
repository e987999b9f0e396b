"""Whether data reach their solver as they were made.

    y = A @ truth + noise
    y = y / (1 + 0.1 * y)        # a dead time: the solver gets these, which A does not give

The data are followed forwards for as long as each point is treated alone, with no other array.
What is then handed to the solver must still be the data, but for units and order.
"""

from __future__ import annotations

from typing import Any

from crimecheck.tracing.criteria import SMALL
from crimecheck.tracing.query.history import History, combines_points, is_shown, only_moves
from crimecheck.tracing.query.inversion import Inversion
from crimecheck.tracing.query.noise import data_at, without
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import is_multiple, np, resemblance, varies
from crimecheck.tracing.query.steps import is_library_work, solves
from crimecheck.tracing.record.tape import Node, ancestors, in_order

_FIRST_RESULTS = 40  # by which a solver has taken its data
_MOST_FORMS = 60
_STILL_THE_DATA = 0.5  # a correlation. What is less like them is a weight, or a transform.
_UNBENT = 1 - SMALL**2 / 2  # the correlation of values that are a thousandth off a straight line


def bend_on_the_way(history: History, case: Inversion) -> Node | None:
    """The changed data, if the solver takes only those and does not change its model alike."""
    data = case.data
    if case.measured_on_result or data.clean is None:
        return None  # the result was computed again, through whatever lies on the way
    if len(forms := _forms_of(history, data.node)) == 1:
        return None
    solver = ancestors(in_order(case.results - forms)[:_FIRST_RESULTS]).union(case.solver_steps)
    steps = solver - forms
    taken = [
        form
        for form in in_order(forms)
        if any(use in steps and not _only_sums_up(use) for use in history.children(form))
    ]
    if not taken or not all(_is_bent(_quiet(history, case, form), data.clean) for form in taken):
        return None
    # A fit may be made to the logarithms of both the data and the model.
    ours = {node.name for node in ancestors(taken) & forms - {data.node} if _bends(node, forms)}
    theirs = {node.name for node in steps - data.signal if node.size == data.node.size}
    is_a_scale = len(ours) == 1 and ours <= theirs & {"log", "log10", "log1p", "sqrt", "abs"}
    return None if is_a_scale else taken[0]


def _forms_of(history: History, data: Node) -> set[Node]:
    """The data, and the arrays that are computed point by point from them and single numbers."""
    forms = {data}
    for node in in_order(history.after([data]) - forms):
        is_pointwise = node.kind in ("op", "library", "user") and not (
            combines_points(node) or is_library_work(node)
        )
        if is_pointwise and node.numeric and node.size == data.size and len(forms) < _MOST_FORMS:
            arrays = [parent for parent in node.parents if parent.size != 1]
            if arrays and forms.issuperset(arrays):
                forms.add(node)
    return forms


def _only_sums_up(use: Node) -> bool:
    """As a mean or a norm does, for a start or a weight. A closure only holds its values."""
    if use.kind == "summary" and callable(use.value):
        return True
    arrays = [parent for parent in use.parents if parent.size != 1]
    is_a_figure = use.size == 1 and len(arrays) == 1 and not only_moves(use)
    return is_shown(use) or (is_a_figure and not is_library_work(use))


def _quiet(history: History, case: Inversion, form: Node) -> Any:
    """Its values without noise, of which more may have come on since the data were made."""
    data = case.data
    if form is data.node:
        return data.clean
    later = data_at(history, form, data.signal).noise
    return without(history, form, [*data.noise, *later]).clean


def _is_bent(values: Any, data: Any) -> bool:
    if not _STILL_THE_DATA < resemblance(values, data) < _UNBENT:
        return False
    return resemblance(np.sort(values.real), np.sort(data.real)) < _UNBENT  # and not only moved


def _bends(step: Node, forms: set[Node]) -> bool:
    """Whether it does more than move, scale or shift its one array."""
    is_linear = step.name in ("add", "sub", "mul", "neg") or (
        step.name == "truediv" and step.args[0] in forms
    )
    arrays = sum(given in forms for given in step.inputs)
    return not (only_moves(step) or step.is_traced_call or (is_linear and arrays == 1))


def gets_a_gain_on_the_way(history: History, case: Inversion) -> bool:
    """A solver takes the data times an array that its model lacks. Weights are put on both."""
    data = case.data.node
    uses = history.children(data)
    if case.measured_on_result or any(map(solves, uses)):
        return False
    for product in (use for use in uses if use.name in ("mul", "truediv")):
        factors = [n for n in product.inputs if n.size == data.size and n is not data]
        solvers = [step for step in history.children(product) if solves(step)]
        if factors and solvers and varies(gain := numbers(factors[0])):
            side = ancestors(solvers, [product])
            return not any(is_multiple(numbers(n), gain) for n in side if n.size == gain.size)
    return False
