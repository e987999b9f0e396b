"""A likelihood, under any optimiser or sampler or on a grid, that is the law which drew the data.

    x = rng.gamma(2.5, 1.7, 400)
    minimize(lambda p: -np.sum((p[0] - 1) * np.log(x) - x / p[1] - log_norm(*p)), [1, 1])

Fresh data sets are drawn from the generator, and the solver's objective must be their log-density
at the numbers that the study began from. It never clears.
"""

from __future__ import annotations

import contextlib
import itertools
import time

from crimecheck.tracing.query.density_match import match_of
from crimecheck.tracing.query.history import SMALLEST_FIELD, History, first_per_site
from crimecheck.tracing.query.inversion import Inferred, Inversion
from crimecheck.tracing.query.laws import Law, comes_from_an_estimate, law_behind
from crimecheck.tracing.query.objectives import Objective, objectives_after
from crimecheck.tracing.query.posterior_tables import tables_after
from crimecheck.tracing.query.samples import sample_case
from crimecheck.tracing.query.true_numbers import ABSORBED, are_meant, is_null
from crimecheck.tracing.record.tape import Node, ancestors, latest
from crimecheck.tracing.record.time_limits import time_limit
from crimecheck.tracing.rules.casebook import Casebook

_MOST_DRAWS = 6  # of the large ones, and again of the small
_SECONDS = 2.5  # for all the draws of a run


def draws(book: Casebook) -> list[Node]:
    """Those that may have made data on which nothing has been settled, the latest first."""
    judged = (case for case in book.cases if not case.no_validation)
    sound = (case for case in judged if case.is_well_measured or case.clears)
    settled = ancestors(case.data.node for case in sound)
    found = first_per_site((n for n in book.history.draws if n.kind == "draw" and n.numeric), 1)
    found = [draw for draw in found if draw not in settled and not draw.depth]
    large = [draw for draw in found if draw.size >= SMALLEST_FIELD]
    small = [draw for draw in found if draw.size < SMALLEST_FIELD]
    return [*latest(large, _MOST_DRAWS), *small[:_MOST_DRAWS]]


def recognise_likelihood(book: Casebook, draw: Node) -> Inversion | None:
    """Try each objective that the draw reaches, while there is time."""
    history = book.history
    deadline = history.remembered.setdefault("likelihoods", time.process_time() + _SECONDS)
    laws: dict[Node, Law] = {}
    left = deadline - time.process_time()
    if left <= 0 or not book.is_unsettled(draw):
        return None
    undecided = None
    objectives = itertools.chain(objectives_after(history, draw), tables_after(history, draw))
    with contextlib.suppress(TimeoutError), time_limit(left):
        for objective in objectives:
            law = law_behind(history, draw, objective.given)
            case = weigh(history, objective, laws.setdefault(law.data, law)) if law else None
            if case is not None and case.convicts:
                return case
            undecided = undecided or case
    # It is only to keep a fit to simulated data from being called no validation.
    return undecided if all(case.no_validation for case in book.cases) else None


def weigh(history: History, objective: Objective, law: Law) -> Inversion | None:
    """The case, if this objective is a likelihood of data that a truth gave."""
    match = match_of(law, objective)
    if match is None:
        return None
    case, unknowns = sample_case(history, objective.solver, law), match.unknowns
    design = ancestors(
        case.solver_steps, {law.data}, through=lambda node: node.size != 1 or node in case.results
    )
    if comes_from_an_estimate(history, law, design):
        return None
    if unknowns is None:
        case.withhold("The solver's likelihood is of another law, whose distance is not measured.")
    elif is_null(unknowns, case):
        case.withhold("Plain random numbers are fitted, which may stand for no truth at all.")
    elif are_meant(history, case, law.draws, unknowns, objective.is_single):
        case.agreement = Inferred("on fresh draws the solver's objective is their log-density")
    else:
        case.withhold(ABSORBED)
    return case
