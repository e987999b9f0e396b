"""A regression that can follow any curve: a Gaussian process, a kernel, a spline or a forest.

    y = np.sin(x) + noise
    curve = kernel(points, x) @ np.linalg.solve(kernel(x, x) + ridge, y)
    plt.plot(points, curve)

It is judged as a network is. A formula with a kind of step that the regression lacks was not made
by it, and δ is what the fitted curve leaves of the formula. A filter that takes no points only
removes noise, and is none of these. It only clears.
"""

from __future__ import annotations

from collections.abc import Iterator

from crimecheck.tracing.query.curve_misfits import (
    cleared_by_its_result,
    held_out_misfit,
    misfit_at_the_points,
)
from crimecheck.tracing.query.curves import prediction_after, steps_behind
from crimecheck.tracing.query.history import (
    SMALLEST_FIELD,
    History,
    first_per_site,
    is_plot,
    only_moves,
)
from crimecheck.tracing.query.inversion import Inversion
from crimecheck.tracing.query.later_stages import only_prepares
from crimecheck.tracing.query.noise import data_at
from crimecheck.tracing.query.nonlinearities import is_beyond
from crimecheck.tracing.record.loop_hooks import SHORT_SEQUENCE
from crimecheck.tracing.record.tape import Node, ancestors, in_order, latest
from crimecheck.tracing.routines import SMOOTHING
from crimecheck.tracing.rules.casebook import Casebook

_FITTING = SMOOTHING | {"fit", "solve", "inv", "pinv", "cho_solve", "solve_triangular"}
_MOST_FITS, _MOST_RESULTS, _MOST_ARRAYS, _MOST_CURVES = 24, 300, 10, 12


def fits(book: Casebook) -> Iterator[Node]:
    """Steps that solve or fit, and that no rule has read."""
    steps = (node for node in book.loose() if node.kind == "library" and node.name in _FITTING)
    for step in first_per_site(steps, SHORT_SEQUENCE)[:_MOST_FITS]:
        if step not in book.explained():
            yield step


def recognise_smoother(book: Casebook, step: Node) -> Inversion | None:
    """`step` may lead from points and their data to a curve."""
    history = book.history
    results = history.after([step])
    early = [node for node in in_order(results)[:_MOST_RESULTS] if not is_plot(node)]
    taken = {parent for node in early for parent in node.inputs} - results
    for node in _arrays_behind(taken):
        later = history.after([node])
        curves = [n for n in early if n.size >= SMALLEST_FIELD and n in later]
        for curve in [*curves[:_MOST_CURVES], *prediction_after(history, step)]:
            if case := _weigh(history, step, node, curve):
                return case
    return None


def _arrays_behind(taken: set[Node]) -> list[Node]:
    """Those that may be the data, also from before they were centred or scaled."""
    line = ancestors(
        taken, through=lambda node: only_moves(node) or node.name in ("sub", "truediv")
    )
    arrays = (node for node in line if node.numeric and node.size >= SMALLEST_FIELD)
    return latest((node for node in arrays if node.size == max(node.shape)), _MOST_ARRAYS)


def _weigh(history: History, step: Node, node: Node, curve: Node) -> Inversion | None:
    """`node` may hold the data, and `curve` be fitted to them."""
    steps = steps_behind(curve, node)
    data = data_at(history, node, steps)
    if not is_beyond(data, steps):
        return None
    case = Inversion.at_step(history, step, data)
    misfit = held_out_misfit(history, case, data)
    if misfit is None and data.noise:
        axes = (n for n in latest(steps - history.after([node])) if n.size == node.size)
        misfits = (misfit_at_the_points([curve], data, points) for points in (None, *axes))
        misfit = next(filter(None, misfits), None)
    if misfit is None or only_prepares(history, curve):
        return None
    # The search for those settings is a part of the same fit.
    case.results |= history.after(history.after([node]) & ancestors([curve]) - {node})
    return cleared_by_its_result(case, misfit)
