"""The ways in which one step can be read as a linear inversion: its data, operator and truth."""

from __future__ import annotations

from collections.abc import Iterator

from crimecheck.tracing.criteria import EXACT, is_change_of_units
from crimecheck.tracing.query.history import (
    A_POINT,
    SMALLEST_FIELD,
    History,
    place,
)
from crimecheck.tracing.query.inversion import Inversion
from crimecheck.tracing.query.linear_roles import is_an_adjoint, restores, results_like, went_into
from crimecheck.tracing.query.matching import Match, matches_of
from crimecheck.tracing.query.noise import Data, data_at, is_noisy, noise_sources
from crimecheck.tracing.query.operators import (
    is_operator,
    is_transposed,
)
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import is_multiple, is_rescaled, relative
from crimecheck.tracing.query.steps import (
    arrays_in,
    design_of_inverse_filter,
    inverts,
    is_library_work,
    is_the_matrix,
    stages_of,
)
from crimecheck.tracing.record.tape import (
    Node,
    ancestors,
    descendants,
    loop_of,
)
from crimecheck.tracing.routines import APPLYING, SOLVING, WEIGHTS

_ALGEBRA = APPLYING | SOLVING | {"add", "sub", "cholesky"}


def readings_of(history: History, solver: Node) -> Iterator[tuple[Inversion, Match]]:
    """Each input as the data, with each operator and each truth."""
    assert solver.site is not None
    loop = solver.function if solver.kind == "summary" else None
    results = history.after(history.between(loop.start, loop.end + 1) if loop else [solver])
    for data, side in _data_and_sides(history, solver, results):
        own = results & history.after([data.node]) if loop else results
        case = Inversion(solver.site, place(solver), data, own)
        case.find_comparisons(history, solver.index + 1)
        is_update = is_an_update(history, solver, data.node)
        if _is_its_own_prediction(solver, data):
            continue
        claimed = [met.truth for met in case.comparisons if met.truth.size > A_POINT]
        for match in matches_of(history, case, solver, side):
            is_moved = match.truth is not None and match.truth.kind == "summary"
            origin = match.truth.parents[:1] if match.truth and is_moved else ()
            is_claimed = any(node in claimed for node in (match.truth, *origin))
            is_another = claimed and not (is_claimed or _is_estimated_too(case, match))
            is_no_truth = (
                is_another or is_update or is_an_adjoint(case, match.truth, match.held.value)
            )
            if match.truth is None or not (is_no_truth or _is_a_bystander(case, match, is_claimed)):
                yield case, match


def _is_estimated_too(case: Inversion, match: Match) -> bool:
    """As a slowness is, on the way to the velocity that is compared with its truth."""
    if match.truth is None:
        return False
    claims, field = [numbers(met.truth) for met in case.comparisons], numbers(match.truth)
    if match.size.relative > EXACT:
        forms = (is_change_of_units(v, field) and not is_multiple(v, field) for v in claims)
        on_the_way = ancestors(met.estimate for met in case.comparisons)
        results = on_the_way.intersection(results_like(case, match.truth))
        return any(forms) and any(relative(numbers(node), field) < 1 for node in results)
    return any(is_rescaled(v, field) for v in claims) or bool(results_like(case, match.truth))


def _is_a_bystander(case: Inversion, match: Match, is_claimed: bool) -> bool:
    """A curve that is only shown, and of which the solver has no estimate on that grid."""
    assert match.truth is not None
    if is_claimed or match.size.relative > EXACT or went_into(match.truth, case.data):
        return False
    return not (match.truth.kind == "summary" or restores(case, match.truth))


def _is_its_own_prediction(solver: Node, data: Data) -> bool:
    """An earlier turn of the step led to it: an ensemble's response, or a simulation's state."""
    turns = [n for n in ancestors([data.node]) if n.site is solver.site and n.kind == solver.kind]
    if is_library_work(solver):
        return bool(turns)
    return not data.noise and any(place(turn) == place(solver) for turn in turns)


def _data_and_sides(
    history: History, solver: Node, results: set[Node]
) -> Iterator[tuple[Data, set[Node]]]:
    """What may be the data, each with all that reaches the solver by other paths."""
    inputs = [*solver.inputs, *(solver.extras[:1] if solver.kind == "library" else ())]
    noisy = [
        node for node in solver.inputs if node.size >= SMALLEST_FIELD and is_noisy(history, node)
    ]
    signals = [node for node in noisy if data_at(history, node, set()).is_noisy_signal]
    for given in arrays_in(history, solver, inputs):
        if signals and given not in solver.inputs and not is_noisy(history, given):
            continue  # beside noisy data, what an object was built from is its operator
        others = [node for node in inputs if node is not given]
        if is_the_matrix(given, solver) or _is_a_gram_matrix(given, others):
            continue
        if _is_set_up(history, given) or any(solver.keywords.get(k) is given for k in WEIGHTS):
            continue
        if given.depth and any(map(_is_a_trial, ancestors([given], through=_is_in_a_callback))):
            continue
        # An inverse filter's taps are no model. The spectrum that they undo is.
        others = design_of_inverse_filter(solver) or others
        if solver.kind == "summary":
            others = _without_stages_of(history, given, others)
        if not inverts(history, solver, given, others, results):
            continue
        stages = stages_of(given, ancestors(others, [given]))
        simulations = [node for node in given.parents if node.random and not node.numeric]
        side = ancestors(others, stages + simulations)
        if loop_of(solver):
            side -= history.after(stages[-1:])
        arrays = [node for node in others if node.size != 1]
        design = side & ancestors(arrays, stages, lambda node: node.size != 1)
        for data in _versions(history, stages, design):
            if data.has_signal:
                # Weights may be made from the noise-free data. What made those is not the solver's.
                copies = _copies_of_the_signal(data, side)
                yield data, side & ancestors(others, [*stages, *copies]) if copies else side


def _copies_of_the_signal(data: Data, nodes: set[Node]) -> list[Node]:
    sized = (n for n in nodes & data.signal if n.numeric and n.size == data.node.size)
    return [node for node in sized if is_multiple(numbers(node), data.clean)] if data.noise else []


def _is_set_up(history: History, given: Node) -> bool:
    """A square matrix with no noise, made only of what a solver of noisy data is built from.

    Such as a covariance. Products of these look like data that an operator made.
    """
    if len(given.shape) != 2 or given.shape[0] != given.shape[1]:
        return False
    if "set-up" not in history.remembered:
        noisy = history.after(draw for draw in noise_sources(history) if len(draw.shape) == 1)
        steps = (node for node in noisy if node.name in APPLYING | SOLVING and len(node.shape) == 1)
        history.remembered["set-up"] = ancestors(
            (n for step in steps for n in step.inputs if n not in noisy and is_operator(n)), noisy
        )
    set_up = history.remembered["set-up"]
    parts = ancestors([given], through=lambda node: node not in set_up)
    made = (node for node in parts - set_up if node.size != 1)
    return all(node.name in _ALGEBRA or is_transposed(node) for node in made)


def _is_a_trial(node: Node) -> bool:
    """The unknowns, as an optimiser hands them to its objective. Nothing made of them is data."""
    return node.kind == "leaf" and node.size > 1 and _is_in_a_callback(node)


def _is_in_a_callback(node: Node) -> bool:
    return node.depth > 0


def _without_stages_of(history: History, data: Node, inputs: list[Node]) -> list[Node]:
    """A loop may be given both y and Aᵀy."""
    later = history.after([data])
    earlier = [node for node in inputs if node not in later]
    return [node for node in earlier if node not in data.parents or is_operator(node)]


def _versions(history: History, stages: list[Node], design: set[Node]) -> list[Data]:
    """The stages of the data that are worth trying, each without its noise."""
    versions = [data_at(history, stage, design) for stage in stages]
    if any(data.noise for data in versions):
        # Past a Fourier transform the noise is no longer told from the signal.
        return [data for data in versions if data.noise]
    # Weights may be made from the noisy data, which puts the noise in the design.
    undesigned = (data_at(history, stage, set()) for stage in stages)
    return versions + [data for data in undesigned if data.noise]


def is_an_update(history: History, solver: Node, data: Node) -> bool:
    """A step of Newton's method or the like, whose "data" its own last result has made."""
    loop = loop_of(solver)
    if loop is None or data.index < loop.start:
        return False
    later = descendants([solver], history.between(solver.index, loop.end))
    return any(node.site is data.site for node in later)


def _is_a_gram_matrix(given: Node, others: list[Node]) -> bool:
    def origins(node: Node) -> set[Node]:
        return ancestors([node], through=lambda step: is_transposed(step) or "conj" in step.name)

    return len(given.shape) == 2 and any(origins(other) & origins(given) for other in others)
