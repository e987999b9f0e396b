"""A curve that is fitted to the histogram of a sample.

    counts, edges = np.histogram(rng.normal(2.0, 0.5, 5000), 40)
    curve_fit(bell, (edges[1:] + edges[:-1]) / 2, counts)

Without their noise the counts follow the density that drew the sample. The solver's model must give
that, at the middles of the bins or summed over them; or its objective must be the likelihood of the
counts. It never clears, since the binning may be all that a model is off by.
"""

from __future__ import annotations

from typing import Any

from crimecheck.tracing.criteria import EXACT
from crimecheck.tracing.query.binning import BinnedLaw, binned_law, is_a_histogram
from crimecheck.tracing.query.fits import Fit, function_fits
from crimecheck.tracing.query.fitted_data import data_candidates
from crimecheck.tracing.query.history import History
from crimecheck.tracing.query.inversion import Inversion
from crimecheck.tracing.query.laws import comes_from_an_estimate
from crimecheck.tracing.query.objectives import functions_of
from crimecheck.tracing.query.refitting import refit
from crimecheck.tracing.query.replay import in_the_form_of, replay
from crimecheck.tracing.query.samples import convict_unless_absorbed, sample_case
from crimecheck.tracing.query.similarity import flat, relative, varies
from crimecheck.tracing.query.steering import given_to
from crimecheck.tracing.record.tape import Node, Span, ancestors, latest
from crimecheck.tracing.rules.casebook import Casebook
from crimecheck.tracing.rules.likelihoods import weigh

_SECONDS_OF_A_FIT = 1.0
_MOST_READINGS = 2  # of what the solver fits to what, the likeliest first


def searches(book: Casebook) -> list[Span]:
    """The solvers that are still unread, if the run has a histogram at all."""
    has_one = any(map(is_a_histogram, book.history.nodes))
    return book.open_searches() if has_one else []


def recognise_histogram(book: Casebook, span: Span) -> Inversion | None:
    """`span` may be a fit to the counts."""
    history = book.history
    inside, given = given_to(history, span)
    histograms = latest(filter(is_a_histogram, ancestors(given)), 1)
    law = binned_law(history, histograms[0]) if histograms else None
    if law is None or comes_from_an_estimate(history, law.sample, set()):
        return None
    counted = history.after([law.data])
    candidates = [node for node in data_candidates(history, span, inside, given) if node in counted]
    for fit in function_fits(history, span, candidates, inside, given)[:_MOST_READINGS]:
        if fit.has_few_unknowns and not fit.can_match_any_data and _gives_the_density(fit, law):
            case = sample_case(history, span, law)
            reason = "the curve that is fitted is the density that drew the sample"
            convict_unless_absorbed(case, law.sample.data, reason)
            return case
    return _by_its_likelihood(history, span, law, latest(counted & ancestors(given)))


def _gives_the_density(fit: Fit, law: BinnedLaw) -> bool:
    """Whether the model can meet the counts that are expected, by either way of binning."""
    for counts in (law.at_the_middles, law.expected):
        wanted: Any = flat(replay(fit.data, {law.data: in_the_form_of(law.data, counts)}))
        if varies(wanted) and wanted.size == fit.data.size:
            found = refit(fit.model, wanted, fit.best, _SECONDS_OF_A_FIT)
            if found is not None and relative(wanted + found.residual, wanted) < EXACT:
                return True
    return False


def _by_its_likelihood(
    history: History, span: Span, law: BinnedLaw, stages: list[Node]
) -> Inversion | None:
    objectives = functions_of(history, span, stages) if stages else ()
    cases = (weigh(history, objective, law) for objective in objectives)
    return next((case for case in cases if case and case.convicts), None)
