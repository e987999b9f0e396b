"""A fit of which nothing could be read but the curve that it gives back.

    y = np.cos(4 * x) + noise
    curve = pipeline.fit(x[:, None], y).predict(points)

The fit is made again on the noise-free data, and its curve is taken at their points. If that equals
them, and other data are not matched so, its model made them. If it misses them, the miss may be the
solver's own limits: so it clears only if `curve_controls` rules those out.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from crimecheck.tracing.criteria import DOUBLE_ROUNDING, EXACT
from crimecheck.tracing.query.curve_controls import (
    follows_any_curve,
    gives_its_curves_back,
    is_a_dictionary,
    span_of_its_curves,
)
from crimecheck.tracing.query.curve_misfits import held_out_misfit
from crimecheck.tracing.query.curves import WORST_FIT, Curve, curves_after
from crimecheck.tracing.query.formulas import is_closed_form
from crimecheck.tracing.query.history import (
    SMALLEST_FIELD,
    History,
    combines_points,
    first_per_site,
    is_shown,
    only_moves,
    sources_of,
)
from crimecheck.tracing.query.inversion import Inversion, functions_called
from crimecheck.tracing.query.later_stages import only_prepares
from crimecheck.tracing.query.noise import Data, data_at, is_noisy
from crimecheck.tracing.query.nonlinearities import has_another_kind
from crimecheck.tracing.query.opaque_calls import given_to_call
from crimecheck.tracing.query.operators import unexplained
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import bent, is_grid, np, relative
from crimecheck.tracing.query.steps import is_library_work
from crimecheck.tracing.query.tables import stored_source
from crimecheck.tracing.record.loop_hooks import SHORT_SEQUENCE
from crimecheck.tracing.record.tape import Node, ancestors, in_order
from crimecheck.tracing.routines import ARITHMETIC, SMOOTHING, SUMMING
from crimecheck.tracing.rules.casebook import Casebook

_MOST_STEPS, _MOST_ARRAYS, _MOST_CURVES = 20, 4, 4
_LAST_PART = 4  # a quarter
_FAR_WORSE = 1e3  # than its own formula: how a model that has one fits an arbitrary curve


def fits(book: Casebook) -> Iterator[Node]:
    """Calls of a library, and steps that mix noisy points, which no rule has read."""
    history = book.history
    steps = (n for n in book.loose() if not (n.depth or is_shown(n)) and _may_fit(history, n))
    for step in first_per_site(steps, SHORT_SEQUENCE)[:_MOST_STEPS]:
        if step not in book.explained():
            yield step


def _may_fit(history: History, step: Node) -> bool:
    if is_library_work(step) or step.name in SMOOTHING:
        return bool(step.inputs)
    mixes = combines_points(step) or step.name in SUMMING
    return mixes and any(n.size >= SMALLEST_FIELD and is_noisy(history, n) for n in step.inputs)


def recognise_curve(book: Casebook, step: Node) -> Inversion | None:
    """`step` may be the first to take up some data, on the way to a curve through them."""
    history, explained = book.history, book.explained()
    for node in _arrays_taken(history, step):
        data = data_at(history, node, ancestors(step.inputs, [node]))
        is_an_axis = not data.noise and is_grid(data.clean, node.shape)
        if not data.has_signal or is_an_axis or stored_source(data):
            continue
        unread = (c for c in curves_after(history, step, data) if c.node not in explained)
        for curve in itertools.islice(unread, _MOST_CURVES):
            may_be_data = data.noise or _is_a_formula_of(data, curve.points, step)
            if may_be_data and (case := _weigh(history, step, curve)):
                return case
    return None


def _arrays_taken(history: History, step: Node) -> list[Node]:
    """Those that may be the data. A sum by hand takes them weighted, and so does not say which."""
    if is_library_work(step) or step.name in SMOOTHING:
        arrays = given_to_call(step)
    else:
        line = ancestors(step.inputs, through=lambda node: _only_weights(node, step))
        arrays = [n for n in in_order(line) if n.kind != "draw" and is_noisy(history, n)]
    return [node for node in arrays if node.numeric and node.size >= SMALLEST_FIELD][:_MOST_ARRAYS]


def _only_weights(node: Node, step: Node) -> bool:
    """It moves, centres or scales an array; or is a product within the sum's own statement."""
    if only_moves(node) or node.name not in ARITHMETIC:
        return only_moves(node)
    is_in_the_sum = bool(node.site and step.site and node.site.statement is step.site.statement)
    is_a_product = node.name in ("mul", "truediv") and is_in_the_sum
    return is_a_product or sum(given.size > 1 for given in node.inputs) == 1


def _is_a_formula_of(data: Data, points: Node, call: Node) -> bool:
    """Without noise, the data must come from the points: a learned inverse has them reversed."""
    origins = (node for node in sources_of(points) if node.size >= SMALLEST_FIELD)
    return not data.signal.isdisjoint(origins) and is_closed_form(data, call)


def _weigh(history: History, step: Node, curve: Curve) -> Inversion | None:
    data = curve.data
    fitted = curve.through(data.clean)
    if relative(fitted, data.clean) > WORST_FIT:
        return None
    case = Inversion.at_step(history, step, data)
    case.is_fit, case.estimate, case.resembles_truth = True, curve.node, True
    # The search for a few settings, such as a kernel's width, is a part of the same fit.
    on_the_way = history.after([data.node]) & ancestors([curve.node]) - {data.node}
    case.results |= history.after(on_the_way)
    case.notes.append("The figure is the misfit of the same fit to the noise-free data.")
    shared = functions_called([step]) & functions_called(data.signal)
    part = _fair_part(curve, fitted)
    is_exact = relative(fitted[part], data.clean[part]) < EXACT
    span = None if is_exact or curve.held else span_of_its_curves(curve.through, fitted)
    delta = fitted - data.clean if span is None else unexplained(span, data.clean)
    case.measure(np.pad(delta[part], (delta.size - delta[part].size, 0)) if is_exact else delta)
    size = case.size_of(case.delta).relative
    if size < EXACT or is_exact:
        # A series that converges on a smooth curve comes nearly as near.
        is_marked = size < DOUBLE_ROUNDING or data.noise or shared or part != slice(None)
        case.share(sorted(shared))
        return case if is_marked and (span is not None or _is_rigid(curve, part)) else None
    if case.same_numbers or shared or not _is_a_test(history, case, curve):
        return None
    case.agreement = case.size_of(delta)._replace(distance=None)  # the least it can be
    is_shown = is_closed_form(data, step) and (span is not None or _lacks_the_form(curve, fitted))
    return case if is_shown else None


def _fair_part(curve: Curve, fitted: Any) -> slice:
    """An adaptive filter needs its first turns to learn. With random inputs, the last will do."""
    is_learning = curve.points.kind == "draw" and relative(fitted, curve.data.clean) > EXACT
    return slice(-fitted.size // _LAST_PART, None) if is_learning else slice(None)


def _is_rigid(curve: Curve, part: slice) -> bool:
    """Unlike an interpolant, which goes through any data."""
    control = bent(curve.data.clean)
    if curve.held or (other := curve.through(control)) is None:
        return False
    return _FAR_WORSE * EXACT < relative(other[part], control[part]) < WORST_FIT


def _is_a_test(history: History, case: Inversion, curve: Curve) -> bool:
    """Without noise, the curve must meet the formula at other points, or only approximates it."""
    if only_prepares(history, curve.node):
        return False
    return bool(case.data.noise) or held_out_misfit(history, case, case.data) is not None


def _lacks_the_form(curve: Curve, fitted: Any) -> bool:
    """Of a model with many terms. With some unknowns held, it would miss its own data too."""
    clean, points = curve.data.clean, numbers(curve.points).reshape(curve.points.shape)
    if is_a_dictionary(points, clean):
        return False
    if not curve.held and gives_its_curves_back(curve.through, clean, fitted):
        return True
    is_apart = curve.predicts and has_another_kind(curve.data, curve.steps)
    return is_apart and follows_any_curve(curve.through, points, clean, fitted)
