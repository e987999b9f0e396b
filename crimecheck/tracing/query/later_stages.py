"""Whether a fit is only the first stage of an estimate, so that its δ is not the whole model's.

rest = y - np.polyval(np.polyfit(t, y, 1), t)       # the line lacks the wave,
amplitude = 2 * np.mean(rest * np.sin(w * t))       # which the next stage has
"""

from __future__ import annotations

from crimecheck.tracing.query.history import (
    SMALLEST_FIELD,
    History,
    is_shown,
    only_moves,
    sources_of,
)
from crimecheck.tracing.query.inversion import Inversion
from crimecheck.tracing.query.opaque_calls import iterates
from crimecheck.tracing.query.steps import solves
from crimecheck.tracing.record.tape import Node, ancestors, descendants, in_order, loop_of
from crimecheck.tracing.routines import APPLYING, CHOOSING, FOURIER, SUMMING

_SOON_AFTER = 12  # steps
_MOST_RESULTS = 300
_SEARCHING = FOURIER | {"argmax", "find_peaks"}


def has_a_later_stage(history: History, case: Inversion) -> bool:
    """What it leaves of the data is searched or fitted; or its curves are fitted to each other."""
    residuals = _residuals(history, case)
    if not (case.is_fit or (case.measured_on_result and case.truth is None)):
        return _are_fitted_in_turn(history, residuals)
    outside = [node for node in residuals if loop_of(node) in (None, loop_of(case.data.node))]
    outside = in_order(set(outside).difference(case.solver_steps))
    later = in_order(history.after(outside))[:_SOON_AFTER] if outside else []
    return (
        any(node.name in _SEARCHING or solves(node) for node in later)
        or _is_projected(outside, later, history.after(case.data.noise))
        or _are_fitted_in_turn(history, residuals)
        or _multiplies_its_curves(history, case, residuals)
    )


def only_prepares(history: History, curve: Node) -> bool:
    """A smoothed curve goes on into a solver, or has its peak picked."""
    later = history.after([curve]) - {curve}
    return any(node.name in CHOOSING or (iterates(node) and not is_shown(node)) for node in later)


def _residuals(history: History, case: Inversion) -> list[Node]:
    """Results that are taken from the data, or from the noisy signal that those were made of."""
    noisy = history.after(case.data.noise) & ancestors([case.data.node])
    signals = {node for node in noisy | {case.data.node} if node.size >= case.data.node.size}
    signals |= {part for node in signals for part in history.children(node) if only_moves(part)}
    uses = (use for node in signals for use in history.children(node) if use in case.results)
    differences = {use for use in uses if use.name == "sub" and not use.depth}
    return in_order(n for n in differences if [given.size > 1 for given in n.inputs] == [True] * 2)


def _is_projected(residuals: list[Node], later: list[Node], noisy: set[Node]) -> bool:
    """A residual is summed against another shape. A score takes its square or its size first."""
    moved = descendants(residuals, filter(only_moves, later))
    for step in later:
        shapes = [n for n in step.inputs if n not in noisy and n.size >= SMALLEST_FIELD]
        if shapes and not moved.isdisjoint(step.inputs) and _is_summed(step, later):
            return True
    return False


def _is_summed(product: Node, later: list[Node]) -> bool:
    """Whether this is a product of arrays, which is added up to a few numbers."""
    if product.name in APPLYING:
        return product.size < SMALLEST_FIELD
    sums = (node for node in later if node.name in SUMMING and product in node.parents)
    return product.name == "mul" and any(sums)


def _are_fitted_in_turn(history: History, residuals: list[Node]) -> bool:
    """As in backfitting: each of two solvers gets the data less the other's curve."""
    fits = {use.site for node in residuals for use in history.children(node) if solves(use)}
    return len(fits) > 1


def _multiplies_its_curves(history: History, case: Inversion, residuals: list[Node]) -> bool:
    """As a regression of a smoothed curve's slope on its values does."""
    if not case.comparisons or any(met.truth.size >= SMALLEST_FIELD for met in case.comparisons):
        return False
    done = min((node.index for node in case.first_results if solves(node)), default=None)
    curves = case.results - history.after(residuals)
    steps = [n for n in in_order(curves)[:_MOST_RESULTS] if not (n.depth or loop_of(n))]
    for step in (node for node in steps if done is None or node.index > done):
        factors = [node for node in step.inputs if node in curves and len(node.shape) == 1]
        factors = [node for node in factors if node.size >= case.data.node.size]
        are_two = len(factors) == 2 and factors[0].site is not factors[1].site
        if are_two and _is_summed(step, steps) and not _have_one_source(*factors):
            return True
    return False


def _have_one_source(one: Node, other: Node) -> bool:
    return not sources_of(one).isdisjoint(sources_of(other))
