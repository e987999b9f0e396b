"""Whether the value that was taken for a fit's prediction is the whole of the solver's model."""

from __future__ import annotations

import contextlib
import re

from crimecheck.tracing.criteria import SMALL
from crimecheck.tracing.query.fits import (
    MOST_UNKNOWNS,
    Fit,
)
from crimecheck.tracing.query.fitted_data import long_residuals
from crimecheck.tracing.query.history import History, combines_points, only_moves, values_behind
from crimecheck.tracing.query.inversion import Inversion
from crimecheck.tracing.query.models import (
    UNCHANGED,
    FunctionModel,
    ProjectedModel,
    TapeModel,
    slots,
)
from crimecheck.tracing.query.noise import Data, noise_sources
from crimecheck.tracing.query.predictions import gives_the_prediction, is_one_term
from crimecheck.tracing.query.replay import numbers, replayed_numbers, value_of
from crimecheck.tracing.query.similarity import (
    flat,
    is_multiple,
    np,
    relative,
)
from crimecheck.tracing.query.steps import solves
from crimecheck.tracing.record.tape import (
    Node,
    Span,
    ancestors,
    descendants,
    in_order,
    latest,
    outermost,
)
from crimecheck.tracing.routines import APPLYING

FITTED = 0.4  # of the data's spread: a flexible model comes at least this near, noise and all
_MOST_INPUTS, _MOST_SETTINGS = 12, 60
_LEVELLING = frozenset({"detrend", "diff", "gradient", "std", "var"})
_WITH_A_LINK = re.compile(r"logit|cross_?entropy|poisson_?nll|^nll|kl_?div", re.IGNORECASE)


def is_partly_measured(history: History, fit: Fit, case: Inversion) -> bool:
    """Whether the solver has more freedom than was found, so that δ may be too large."""
    model = fit.model
    if isinstance(model, ProjectedModel):
        return False  # its regression is its whole model
    if isinstance(model, FunctionModel):
        if has_hidden_unknowns(fit, model) or _bypasses(fit, model):
            return True
        if not case.same_numbers and (
            is_one_term(model, fit.inside) or _leaves_a_term_out(fit, model) or _goes_on(fit, model)
        ):
            return True
    elif isinstance(model, TapeModel) and _has_a_term_that_moves(history, model, fit.span):
        return True
    if not case.same_numbers and (_is_only_weighted(fit, case) or _has_a_link(fit)):
        return True
    # A descent on a field filters its residual by the model's adjoint.
    residuals = () if case.same_numbers or fit.can_match_any_data else case.witnesses
    if any(_is_filtered(history, use) for use in residuals):
        return True
    # A regression or a correlation inside the objective fits a gain and an offset of its own.
    if any(map(_fits_a_line, case.witnesses)):
        return True
    # A value that the solver never brought near the data is not shown to be its prediction.
    return fit.can_match_any_data and fit.misfit > FITTED


def is_the_objective(fit: Fit) -> bool:
    """Whether all that the solver is handed back is this prediction's misfit to the data."""
    model, calls = fit.model, outermost(fit.span.samples)
    if fit.span.kind != "library" or not isinstance(model, FunctionModel) or not calls:
        return False
    if model.sample.code is not calls[-1].code:
        return False
    with contextlib.suppress(Exception):
        returned = flat(model.sample.call(model.variables_at(fit.best)))
        return is_multiple(returned, numbers(fit.data) - model.predict(fit.best))
    return False


def is_built_on_noise(history: History, fit: Fit, data: Data) -> bool:
    """As when a start of an ODE, a background or the sensors' places are measured too.

    Taking the noise off the data leaves it on these, where it looks like a δ.
    """
    model = fit.model
    if not isinstance(model, FunctionModel) or isinstance(model, ProjectedModel):
        return False
    start = ancestors(n for n in fit.given if np.array_equal(numbers(n), model.trials[0]))
    start = {node for node in start if node.size == model.trials[0].size}  # it may be drawn
    draws = set(noise_sources(history)) - values_behind(data.node) - start | set(data.noise)
    noisy = descendants(draws, history.between(0, fit.span.start))
    first = model.predict(model.trials[0]) if fit.span.kind == "library" else None
    curves = (node for node in fit.inside if node.size == data.node.size)
    ours = next((node for node in curves if relative(numbers(node), first) < UNCHANGED), None)
    if ours is not None and not noisy.isdisjoint(line := ancestors([ours])):
        starts = {n: value_of(n) for n in line if _is_a_trial(n, model) and n in noisy}
        if not relative(replayed_numbers(ours, starts, draws & line), first) < UNCHANGED:
            return True
    # A library may hand the number on, and the tape lose sight of it.
    settings = [v for slot, v in slots(model.sample).items() if slot not in model.shapes]
    singles = (n for n in noisy & ancestors(fit.given) if n.numeric and n.size == 1)
    values = [numbers(node) for node in latest(singles, _MOST_SETTINGS)]
    count = sum(any(np.array_equal(np.ravel(setting), v) for v in values) for setting in settings)
    return count not in (0, data.node.size)  # it may be handed the data themselves, as a list


def _is_a_trial(node: Node, model: FunctionModel) -> bool:
    """The first, or one of its numbers. A start may well be taken from the data."""
    values = numbers(node) if node.size <= model.trials[0].size else None
    return values is not None and bool(np.isin(values, model.trials[0]).all())


def _leaves_a_term_out(fit: Fit, model: FunctionModel) -> bool:
    """A library's `y - a * x - b` is not on the tape, and shows only in that `a * x` lacks `b`."""
    if not fit.has_few_unknowns or model.sample.code in fit.span.samples:
        return False
    if _gets_a_part_of_the_unknowns(fit, model):
        return True
    predicted = model.predict(fit.best)
    steps = np.diag(np.where(fit.best == 0, 1.0, fit.best) * SMALL)
    return any(np.array_equal(model.predict(fit.best + step), predicted) for step in steps)


def _goes_on(fit: Fit, model: FunctionModel) -> bool:
    """A loop adds a term to the function's result, or bends it, before that meets the data."""
    if fit.span.kind != "loop" or model.source.sign:
        return False
    curves = [node for node in fit.inside if node.size * 2 > fit.data.size]
    layer = model.sample.variables.get("layer")
    ours = [
        n
        for n in curves
        if gives_the_prediction(n, model) or (layer is not None and n.function is layer)
    ]
    theirs = descendants([fit.data], curves)
    passed_on = descendants(
        ours, (n for n in curves if only_moves(n) or n.kind == "user" or n.name.startswith("log"))
    )
    meetings = (node for node in fit.inside if not passed_on.isdisjoint(node.inputs))
    meets = any(not theirs.isdisjoint(node.inputs) for node in meetings)
    return bool(long_residuals(fit.data, fit.inside)) or (bool(ours) and not meets)


def _has_a_link(fit: Fit) -> bool:
    """A library's loss that takes logits or logarithms forms the prediction inside itself."""
    return any(node.kind == "library" and _WITH_A_LINK.search(node.name) for node in fit.inside)


def _gets_a_part_of_the_unknowns(fit: Fit, model: FunctionModel) -> bool:
    """Whether a function further out was given the same trial with more numbers beside it."""
    ours = [trial for trial in model.trials if np.all(trial % 1)]  # 0 and 1 are met by chance
    for calls in fit.span.all_samples.values():
        if len(calls) > 1 and calls[-1].depth < model.sample.depth:
            arguments = (value for call in calls for value in slots(call).values())
            longer = [value for value in arguments if fit.best.size < value.size <= MOST_UNKNOWNS]
            tried = np.concatenate([np.zeros(0), *map(np.ravel, longer)])
            if any(np.isin(trial, tried).all() for trial in ours):
                return True
    return False


def _has_a_term_that_moves(history: History, model: TapeModel, loop: Span) -> bool:
    """It changes from turn to turn by unknowns that were not found, such as a layer's weights."""
    line = in_order(ancestors([model.prediction], model.unknowns))
    fixed = set(line) - descendants([*model.unknowns, *model.modules, *model.batch], line)
    terms = (node for node in fixed if node.numeric and node.size > 1 and node.index >= loop.start)
    pairs = ((node, history.twins(node)[0]) for node in latest(terms, _MOST_INPUTS))
    return any(not np.array_equal(numbers(last), numbers(first)) for last, first in pairs)


def _is_only_weighted(fit: Fit, case: Inversion) -> bool:
    """A likelihood such as `y * z - log(1 + exp(z))` may never form its prediction of y.

    Poisson's does: there the factor of y is the prediction's logarithm.
    """
    if not case.witnesses or any(use.name != "mul" for use in case.witnesses):
        return False
    factors = [n for use in case.witnesses for n in use.inputs if n.index >= fit.span.start]
    predicted = [fit.model.predict(trial) for trial in fit.model.trials[:_MOST_INPUTS]]
    means = [np.exp(values) for values in map(numbers, factors) if values is not None]
    is_formed = any(relative(mean, vector) < SMALL for mean in means for vector in predicted)
    return bool(factors) and not (is_formed or any(n.name.startswith("log") for n in factors))


def _is_filtered(history: History, residual: Node) -> bool:
    """The objective takes a trend or a mean off it, and may take all of δ with that."""
    if residual.name != "sub":
        return False
    steps = [step for step in history.children(residual) if step.depth == residual.depth]
    means = [step for step in steps if step.name in ("mean", "median")]
    is_centred = any(step.name == "sub" and set(step.inputs) & set(means) for step in steps)
    # Whitening, by a product or a solve, loses nothing.
    filters = (step for step in steps if step.name not in APPLYING and "solve" not in step.name)
    if not residual.depth:  # nor does the step of a Gauss-Newton loop
        filters = (step for step in filters if not solves(step))
    return is_centred or any(step.name in _LEVELLING or combines_points(step) for step in filters)


def _fits_a_line(use: Node) -> bool:
    return solves(use) or use.name in APPLYING or use.name in ("corrcoef", "pearsonr", "vdot")


def has_hidden_unknowns(fit: Fit, model: FunctionModel) -> bool:
    """A library's function may be one stage of many, or be called on ever new objects."""
    objects = {id(call.variables.get("self")) for call in model.samples}
    is_librarys = model.sample.code not in fit.span.samples
    return model.has_other_unknowns or (
        is_librarys and (len(objects) > 2 or fit.can_match_any_data)
    )


def _bypasses(fit: Fit, model: FunctionModel) -> bool:
    """Whether the solver sets the data against something else, and this only resembles them."""
    curves = [node for node in fit.inside if node.size * 2 > fit.data.size]
    ours = [node for node in curves if gives_the_prediction(node, model)]
    theirs = descendants([fit.data], curves)
    if not ours or len(theirs) == 1:  # they meet inside a library, or point by point
        return False
    reached = descendants(ours, curves)
    users = (node for node in fit.inside if not reached.isdisjoint(node.parents))
    return reached.isdisjoint(theirs) and all(theirs.isdisjoint(user.parents) for user in users)
