"""Why a fit's verdict may be wrong, though its model was found and set against the data."""

from __future__ import annotations

from collections.abc import Iterable

from crimecheck.tracing.criteria import SMALL
from crimecheck.tracing.query.best_fit import (
    NEAR,
    is_exact_where_it_counts,
    matches,
)
from crimecheck.tracing.query.bias import is_set_otherwise, may_be_absorbed
from crimecheck.tracing.query.fits import (
    Fit,
)
from crimecheck.tracing.query.history import SMALLEST_FIELD, History
from crimecheck.tracing.query.inversion import Inversion
from crimecheck.tracing.query.masks import LEFT_OUT
from crimecheck.tracing.query.minima import is_held_back
from crimecheck.tracing.query.mistaken_fits import LAST_TRIALS
from crimecheck.tracing.query.models import UNCHANGED, FunctionModel, TapeModel
from crimecheck.tracing.query.opaque_calls import is_typed
from crimecheck.tracing.query.operators import unexplained
from crimecheck.tracing.query.partial_models import (
    is_built_on_noise,
)
from crimecheck.tracing.query.predictions import NEARLY_AS_GOOD
from crimecheck.tracing.query.refitting import REFIT_SECONDS, Refit, jacobian, refit
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import (
    bent,
    is_multiple,
    norm,
    np,
    relative,
    varies,
)
from crimecheck.tracing.query.steps import DECOMPOSING
from crimecheck.tracing.record.tape import (
    Node,
    ancestors,
    module_of,
    users_code_behind,
)
from crimecheck.tracing.rules.casebook import Casebook

_TRIALS_THAT_TELL = 6  # with fewer, an unknown may not have had its turn

_CONVERGING = frozenset({"curve_fit", "least_squares", "leastsq", "minimize", "fit", "migrad"})
_FITTING_AS_GIVEN = ("scipy", "lmfit", "iminuit", "astropy")  # packages that prepare no data
_CONVERGED = 1.002  # a factor on the least misfit
_OVER_THE_NOISE = 2.0  # a fit of the right model leaves about the noise
_FLEXIBLE = 6  # fewer unknowns follow no arbitrary curve
_FOLLOWS_THE_CONTROL = 0.02  # the share of a bend that a flexible model leaves


def doubt_of_a_pass(book: Casebook, fit: Fit, case: Inversion, found: Refit) -> str:
    """Why the misfit may be no fault of the model's, or ""."""
    if fit.has_few_unknowns and is_exact_where_it_counts(fit, case.data, found):
        return LEFT_OUT
    if fit.has_few_unknowns and is_held_back(fit.model, found):
        return "The fit ends where a parameter has no effect, so its misfit may be a bound's."
    if fit.has_few_unknowns and _lacks_a_term(fit, case, found):
        return "Only a part of the solver's model could be set against the data."
    if _rests_on_an_earlier_fit(book, fit):
        return "The fit holds fixed what an earlier one gave, so δ may be that one's error."
    if is_built_on_noise(book.history, fit, case.data):
        return "The solver's model is given noisy numbers, whose noise may be all that δ is."
    if _may_fit_other_numbers(fit, case, found):
        return (
            "The library does not end at the best fit to these data. It may first scale them, or "
            "take off a baseline or a logarithm, which cannot be seen."
        )
    return ""


def doubt_of_a_crime(
    history: History, fit: Fit, case: Inversion, found: Refit, is_refitted: bool
) -> str:
    """Why the match may hide a real discrepancy, or ""."""
    if _has_another_factor(fit, case):
        return "One function serves both sides, but each multiplies its field by another."
    if _may_be_settings(fit, case):
        return (
            "A loop reproduces a few typed numbers, and its result is compared with nothing. They "
            "may be its settings, and no data."
        )
    if _is_out_of_reach(fit, found):
        return (
            "A function of the solver's gives the data, but only for an argument that the solver "
            "holds at another value. It may be only the last stage of the model."
        )
    if _is_kept_from_its_best(fit, case):
        return (
            "The solver's function gives the data, but the solver stops far short of fitting them, "
            "and at no minimum. A bound, a tie or a constraint may keep it from the truth."
        )
    if is_refitted and is_set_otherwise(history, fit, case.data):
        return (
            "One function serves both sides with other settings, and the unknowns make up for "
            "that: they may absorb a real discrepancy. Name the truth, and audit again."
        )
    if is_refitted and (_sums_singular_vectors(fit) or _fits_any_curve(fit, case, found)):
        return "The solver's model has unknowns enough to match any smooth curve, as it does these."
    if is_refitted and may_be_absorbed(case, found):
        return (
            "The solver's model matches the data, but with one parameter a little off the value "
            "that made them: it may absorb a real discrepancy. Name the truth, and audit again."
        )
    return ""


def _lacks_a_term(fit: Fit, case: Inversion, found: Refit) -> bool:
    """An unknown has no effect on the prediction, and the solver ends far from that one's best.

    The width of the noise has none either, but leaves the other unknowns near their best.
    """
    model, observed = fit.model, case.data.observed
    if not isinstance(model, FunctionModel):
        return False
    slopes = jacobian(model, case.data.clean, found.unknowns.real)
    if slopes is None or slopes.any(axis=0).all():
        return False
    last = min(relative(model.predict(trial), observed) for trial in model.trials[-LAST_TRIALS:])
    return last > NEARLY_AS_GOOD * relative(model.predict(found.unknowns), observed)


def _may_be_settings(fit: Fit, case: Inversion) -> bool:
    """Such as a filter's table of weights, which a value inside its loop comes to equal."""
    are_few = fit.data.size < SMALLEST_FIELD and is_typed(fit.data)
    return fit.span.kind == "loop" and are_few and not case.comparisons


def _is_out_of_reach(fit: Fit, found: Refit) -> bool:
    """As a matrix of rates is, which has an entry that the solver's parameters never fill."""
    trials = np.array(fit.model.trials)
    if not fit.has_few_unknowns or len(np.unique(trials, axis=0)) < _TRIALS_THAT_TELL:
        return False
    is_held = (trials == trials[0]).all(axis=0)
    return bool(np.any(np.abs(found.unknowns - trials[0])[is_held] > SMALL * norm(found.unknowns)))


def _may_fit_other_numbers(fit: Fit, case: Inversion, found: Refit) -> bool:
    """What a library does to the data before it fits them is not seen, but moves its result."""
    call, observed = fit.span.node, case.data.observed
    if fit.span.kind != "library" or call is None or case.witnesses or not fit.has_few_unknowns:
        return False
    if module_of(call.function).startswith(_FITTING_AS_GIVEN):
        return False
    best = refit(fit.model, observed, found.unknowns.real, REFIT_SECONDS)
    left = fit.model.predict(fit.best) - observed
    return best is None or norm(left) > _CONVERGED * norm(best.residual)


def _is_kept_from_its_best(fit: Fit, case: Inversion) -> bool:
    """An optimiser that runs until it converges has ended where a free one would go on."""
    data, call = case.data, fit.span.node
    if call is None or call.name not in _CONVERGING or not fit.has_few_unknowns:
        return False
    misfit = relative(fit.model.predict(fit.best), data.observed)
    if misfit < max(_OVER_THE_NOISE * relative(data.clean, data.observed), NEAR):
        return False
    return matches(refit(fit.model, data.clean, fit.best, REFIT_SECONDS), data)


def _sums_singular_vectors(fit: Fit) -> bool:
    """A few of those hold any data that are smooth enough."""
    model = fit.model
    line = ancestors([model.prediction], model.unknowns) if isinstance(model, TapeModel) else ()
    return any(node.name in DECOMPOSING for node in line)


def _fits_any_curve(fit: Fit, case: Inversion, found: Refit) -> bool:
    """The control: a match that is not down to rounding tells nothing if bent data get one too."""
    misfit = case.size_of(found.residual)
    if found.unknowns.size < _FLEXIBLE or misfit.relative < max(UNCHANGED, misfit.rounding):
        return False
    clean = case.data.clean
    slopes, change = jacobian(fit.model, clean, found.unknowns), bent(clean) - clean
    if slopes is None or len(slopes) != change.size:
        return False
    return norm(unexplained(slopes, change)) < _FOLLOWS_THE_CONTROL * norm(change)


def _rests_on_an_earlier_fit(book: Casebook, fit: Fit) -> bool:
    """Its model reads a few numbers that another fit to these data gave, and holds them fixed."""
    earlier = (case.results for case in book.cases if case.data.node is fit.data)
    read = {
        parent for node in fit.inside for parent in node.parents if parent.index < fit.span.start
    }
    few = {node for node in read if node.numeric and node.size * 2 < fit.data.size}
    return fit.span.kind == "library" and any(not few.isdisjoint(results) for results in earlier)


def _has_another_factor(fit: Fit, case: Inversion) -> bool:
    """As in `blur(gain * x)`, where the data are `blur(truth * other_gain)`."""
    model, signal = fit.model, case.data.signal
    if fit.has_few_unknowns or not isinstance(model, FunctionModel):
        return False

    def factors(nodes: Iterable[Node]) -> list[Node]:
        calls = (node for node in nodes if users_code_behind(node.function) is model.sample.code)
        products = (given for call in calls for given in call.inputs if given.name == "mul")
        pairs = [product.inputs for product in products]
        return [n for pair in pairs if [m.size for m in pair] == [fit.best.size] * 2 for n in pair]

    theirs = [numbers(node) for node in factors(signal)]
    fixed = [numbers(node) for node in factors(fit.inside) if node.index < fit.span.start]
    fixed = [values for values in fixed if varies(values)]
    return bool(theirs and fixed) and not any(is_multiple(a, b) for a in fixed for b in theirs)
