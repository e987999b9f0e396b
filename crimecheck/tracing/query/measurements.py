"""Measurements that were worked on, and so look like a simulation.

    smooth = np.interp(grid, t, readings)
    fits = [curve_fit(decay, grid, smooth + noise()) for _ in range(100)]    # their error bars

With the draws taken off, these data differ from the solver's model as honest ones do. What tells
them apart is a stored array that gave them their values, and is neither a design nor a truth.
"""

from __future__ import annotations

from typing import Any

from crimecheck.tracing.criteria import EXACT, MOST
from crimecheck.tracing.query.bias import typed_in
from crimecheck.tracing.query.history import SMALLEST_FIELD, combines_points
from crimecheck.tracing.query.inversion import Inversion
from crimecheck.tracing.query.opaque_calls import is_typed, loads
from crimecheck.tracing.query.operators import is_operator
from crimecheck.tracing.query.origins import RECOVERED
from crimecheck.tracing.query.replay import numbers, replayed_numbers
from crimecheck.tracing.query.similarity import (
    FEW_PARAMETERS,
    is_grid,
    norm,
    np,
    resemblance,
    roughness,
    varies,
)
from crimecheck.tracing.query.steps import DECOMPOSING, is_a_fit, solves
from crimecheck.tracing.query.tables import parsed_numbers
from crimecheck.tracing.record.tape import Node, ancestors, descendants, in_order
from crimecheck.tracing.routines import APPLYING, ARITHMETIC, WEIGHTS

_FEWEST_READINGS = 4
_GROUPING = ("groupby", "pivot", "pivot_table", "resample")
_STILL_THE_READINGS = 0.9  # a correlation
_ROUGH = 0.3  # of δ: with so much scatter in a stored array, δ may be its noise


def perturbed_readings(case: Inversion) -> Node | None:
    """The stored numbers of which a fit's data are a form: regridded, corrected or averaged."""
    if case.is_fit and not (case.data.noise or case.asserted):
        return _parsed(case)
    if not (case.is_fit and case.data.noise) or _has_a_truth(case):
        return None
    if listed := _typed_one_by_one(case) or _parsed(case):
        return listed
    clean = case.data.clean
    for table in stored_inputs(case):
        values = numbers(table)
        if not _is_calculated_from(table, case) or (
            values is not None and resemblance(_resized(values, clean), clean) > _STILL_THE_READINGS
        ):
            return table
    return None


def may_hold_readings(case: Inversion) -> bool:
    """Whether δ may be the scatter or the shape of measurements that went into the data."""
    truths = ancestors(_truths(case))
    for table in stored_inputs(case):
        if table not in truths and not _has_a_truth(case):
            return True
        if (case.is_fit or table not in truths) and _is_added(table, case):
            is_loaded = any(map(loads, ancestors([table])))
            if not case.data.noise or (is_loaded and _is_rough(case, numbers(table))):
                return True
    is_parsed = bool(parsed_numbers(case.data)) and not (case.data.noise and _has_a_truth(case))
    return is_parsed or _typed_one_by_one(case) is not None


def _parsed(case: Inversion) -> Node | None:
    """The first of the numbers that were read from text, and are no design."""
    parsed = parsed_numbers(case.data)
    design = {node.site for node in _design(case)} if parsed else set()
    return next((node for node in parsed if node.site not in design), None)


def _is_added(table: Node, case: Inversion) -> bool:
    """Point by point, as a recorded background is."""
    line = ancestors([case.data.node], through=lambda node: not combines_points(node))
    terms = (term for step in line if step.name in ("add", "sub") for term in step.inputs)

    def only_scales(node: Node) -> bool:
        return sum(parent.size != 1 for parent in node.parents) == 1

    return table.size > 1 and table in ancestors(terms, through=only_scales)


def analysed_readings(case: Inversion) -> Node | None:
    """The table of which noise-free data are a fit or a factorisation, with no truth to meet."""
    if case.data.noise:
        return None
    signal = in_order(case.data.signal)
    for table in filter(_is_stored, signal):
        worked = descendants([table], signal)
        analyses = (n for n in worked if n.name in DECOMPOSING or is_a_fit(n))
        made = descendants(analyses, signal)
        arrays = (n for n in signal if n.size >= SMALLEST_FIELD and not n.parents)
        is_all = not any(n.kind == "draw" for n in signal) and all(map(_is_stored, arrays))
        has_truth = any(met.truth in signal for met in case.comparisons)
        if case.data.node in made and is_all and not has_truth:
            return table
    return None


def stored_inputs(case: Inversion) -> list[Node]:
    """Typed or loaded arrays that went into the signal, and that the solver is not given."""
    signal, least = case.data.signal, max(_FEWEST_READINGS, case.data.node.size / 2)
    stored = {node for node in signal if _is_stored(node)}
    used = {given for step in signal - stored for given in step.parents} & stored
    if not used:
        return []
    operators = {n for step in signal if step.name in APPLYING for n in step.parents}
    grouped = set(filter(loads, ancestors(step for step in signal if step.name in _GROUPING)))
    design = [numbers(node) for node in _design(case) if node.size >= _FEWEST_READINGS]
    found = []
    for table in in_order(used):
        if not table.numeric or table in grouped:  # its columns cannot be told apart
            if any(map(loads, ancestors([table]))):
                found.append(table)
        elif (table.size >= least or table.size > FEW_PARAMETERS) and not (
            table in operators and is_operator(table)
        ):
            values = numbers(table)
            is_given = any(np.array_equal(values, given) for given in design)
            if varies(values) and not (is_given or is_grid(values, table.shape)):
                found.append(table)
    return found


def _is_stored(node: Node) -> bool:
    """An array of unseen origin may have been computed, and a call's result may have no parent."""
    if node.size == 1 or not is_typed(node):
        return False
    return any(loads(step) or step.kind == "pack" for step in ancestors([node]))


def _design(case: Inversion) -> set[Node]:
    """What the solver is given beside its data; not by way of a start, a weight or a generator."""
    first = case.first_results
    given = (step.keywords.get(key) for step in first for key in WEIGHTS)
    weights = {node for node in given if type(node) is Node}

    def passes_on(node: Node) -> bool:
        is_a_figure = node.size == 1 < max((p.size for p in node.parents), default=0)
        is_a_figure &= node.name != "item"
        is_a_state = node.kind == "state" and not node.numeric
        is_the_data = node.site is case.data.node.site  # of a loop's other turns
        is_derived = solves(node) or is_a_figure or is_a_state
        return not is_the_data and (node in first or not is_derived)

    return ancestors(first, {case.data.node, *weights}, passes_on)


def _truths(case: Inversion) -> list[Node]:
    return [*filter(None, [case.truth]), *(met.truth for met in case.comparisons)]


def _has_a_truth(case: Inversion) -> bool:
    """A field that comes back; or single numbers of the signal, which the result meets or finds."""
    if not case.is_fit:
        return case.truth is not None or bool(case.comparisons)
    few = (node for node in ancestors(_truths(case)) if 0 < node.size < case.data.node.size / 2)
    if case.shared or not case.data.signal.isdisjoint(few):
        return True
    listed = (value for table in stored_inputs(case) if table.numeric for value in numbers(table))
    if case.unknowns is None or not (typed := list(set(typed_in(case)).difference([0, *listed]))):
        return False
    errors = np.abs(np.ravel(case.unknowns)[:, None] / np.array(typed) - 1).min(axis=1)
    return bool(np.mean(errors < RECOVERED) > MOST)


def _typed_one_by_one(case: Inversion) -> Node | None:
    """A list such as `[normal(0.40, 0.02), 0.52 + noise()]`, which is a table but for its draws."""
    line, noise = ancestors([case.data.node]), set(case.data.noise)
    lists = (n for n in line if n.kind == "pack" and n.size == case.data.node.size)
    for listed in (node for node in lists if not noise.isdisjoint(ancestors([node]))):
        steps = ancestors([listed])
        typed = [arg for step in steps for arg in step.args if type(arg) is float]
        typed += [step.value for step in steps if step.kind == "leaf" and type(step.value) is float]
        values = replayed_numbers(listed, {}, noise)
        if varies(values) and np.isin(values, typed).all() and not is_grid(values):
            return listed
    return None


def _is_calculated_from(table: Node, case: Inversion) -> bool:
    """Whether it goes through arithmetic before the draws do, and not only through a summary."""
    signal = in_order(case.data.signal)
    noisy = descendants(case.data.noise, signal)
    quiet = descendants([table], signal) - noisy
    others = (n for n in signal if n not in quiet and n.size >= SMALLEST_FIELD)
    formula = set(others) - ancestors([table]) - noisy
    return any(n.name in ARITHMETIC or n.kind == "user" for n in quiet | formula)


def _resized(values: Any, like: Any) -> Any:
    old, new = np.ravel(values).real, np.ravel(like)
    return np.interp(np.linspace(0, 1, new.size), np.linspace(0, 1, old.size), old)


def _is_rough(case: Inversion, values: Any) -> bool:
    """The table has scatter of its own, and the noise-free data have enough to account for δ."""
    if values is None or case.delta is None:
        return True
    has_scatter = roughness(values) > EXACT * norm(values)
    return has_scatter and roughness(case.data.clean) > _ROUGH * norm(case.delta)
