"""Whether what a study goes on to judge is the outcome of one inversion, against its own truth.

y = A @ (attenuation * x) + noise
plt.plot(x)                          # `A` gives the data of a field that is not the truth here
plt.plot(solve(A, y))
"""

from __future__ import annotations

from typing import Any

from crimecheck.tracing.criteria import EXACT, is_change_of_units
from crimecheck.tracing.query.history import (
    SMALLEST_FIELD,
    History,
    is_shown,
    pieces_of,
    sources_of,
)
from crimecheck.tracing.query.inversion import Inversion
from crimecheck.tracing.query.linear_roles import results_like
from crimecheck.tracing.query.noise import data_at, noise_sources
from crimecheck.tracing.query.replay import in_the_form_of, numbers, replayed_numbers
from crimecheck.tracing.query.similarity import is_grid, relative, resemblance
from crimecheck.tracing.query.steps import solves
from crimecheck.tracing.record.tape import Node, ancestors, in_order, latest, loop_of

_SOON_AFTER = 12  # steps
_MOST_TRIED = 12
_PROJECTED = 1e-10  # relative: a small δ that is only smoothed leaves more
_LIKE_ITS_TRUTH = 0.5  # a correlation


def rests_on_other_data(history: History, case: Inversion) -> bool:
    """Its "data" have no noise, and yet each estimate comes from a signal that has.

    They are then a known input, such as a source term, whose effect is taken off the real data.
    """
    if case.data.noise:
        return False
    estimates = [met.estimate for met in case.comparisons]
    estimates = estimates or (results_like(case, case.truth)[:1] if case.truth else [])
    noisy = history.after(set(noise_sources(history)) - case.data.signal)
    lines = (ancestors([estimate]) & noisy for estimate in estimates[:_MOST_TRIED])
    return bool(estimates) and all(_has_readings(history, line) for line in lines)


def is_a_solvers_own_curve(history: History, case: Inversion) -> bool:
    """Its "data" come from solving for a noisy signal, as the misfits along an L-curve do."""
    signal = set() if case.data.noise else case.data.signal
    solved = ancestors(filter(solves, signal))
    return _has_readings(history, solved & history.after(noise_sources(history)))


def _has_readings(history: History, noisy: set[Node]) -> bool:
    """Whether one of these is a signal that has just been given its noise."""
    sums = (node for node in noisy if node.name == "add" or node.kind == "draw")
    curves = [node for node in in_order(sums) if node.size >= SMALLEST_FIELD][:_MOST_TRIED]
    return any(data_at(history, node, set()).is_noisy_signal for node in curves)


def ignores_what_was_fitted(case: Inversion) -> bool:
    """Its first step gives the same for δ alone as for the data: it projects the rest out."""
    return case.delta is not None and _is_taken_for_the_data(case, -case.delta, EXACT)


def projects_out_the_discrepancy(case: Inversion) -> bool:
    """Its first step gives the same without δ, which is then a nuisance that its model has too."""
    delta, clean = case.delta, case.data.clean
    is_sized = delta is not None and delta.size == clean.size
    return is_sized and _is_taken_for_the_data(case, clean + delta, _PROJECTED)


def _is_taken_for_the_data(case: Inversion, other: Any, tolerance: float) -> bool:
    data = case.data
    step = next((node for node in in_order(case.results) if data.node in node.parents), None)
    if step is None or not step.numeric or other.size != data.node.size:
        return False
    whole, rest = (
        replayed_numbers(step, {data.node: in_the_form_of(data.node, values)})
        for values in (data.clean, other)
    )
    return relative(rest, whole) < tolerance


def offset_of_the_estimate(case: Inversion, truth: Node) -> Node | None:
    """The estimate that is compared with this truth, if a known level or field was added to it."""
    for met in case.comparisons:
        sums = [node for node in sources_of(met.estimate) if node.name in ("add", "sub")]
        for total in sums if met.truth is truth else ():
            ours = [term for term in total.inputs if term in case.results]
            if len(ours) == 1 and ours[0].size == total.size == truth.size and not loop_of(total):
                return total
    return None


def is_only_a_stage_of_the_truth(history: History, case: Inversion) -> bool:
    """Whether the field that gives the data is never looked at, and another one is.

    That one went into it, or else it was itself given noise, and so is the data.
    """
    field = case.truth
    if field is None or field.size < SMALLEST_FIELD or numbers(field) is None:
        return False
    judged = _judged_fields(history, case, field.size)
    if any(is_change_of_units(numbers(other), numbers(field)) for other in judged):
        return False
    estimates = [numbers(node) for node in results_like(case, field)]
    noisy = history.after(case.data.noise) & ancestors(case.data.node.parents)
    is_read = any(use in noisy and use.name == "add" for use in history.children(field))
    sources = ancestors([field]) | ({case.operator} if case.operator else set())
    return any(
        resemblance(estimate, numbers(other)) > _LIKE_ITS_TRUTH
        for other in judged
        if is_read or not sources.isdisjoint(sources_of(other))
        for estimate in estimates
    )


def _judged_fields(history: History, case: Inversion, size: int) -> list[Node]:
    """Those of this size that a result is compared with, or that are shown and are no axis."""
    shown = {given for node in history.nodes if is_shown(node) for given in node.inputs}
    fields = pieces_of(shown)
    fields = {met.truth for met in case.comparisons} | fields - history.after(case.data.noise)
    sized = (n for n in latest(fields - case.results) if n.size == size and n is not case.data.node)
    with_values = (node for node in sized if numbers(node) is not None)
    return [node for node in with_values if not is_grid(numbers(node), node.shape)]
