"""A declared `model` is a claim about the solver. Is it true?

The best evidence is to see the solver use one side. Failing that, a solver is at its best on the
data of the model that it was built on.
"""

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.layout import Layout
from crimecheck.core.types import Parameters
from crimecheck.detection.scenario import provenance
from crimecheck.detection.scenario.bias import side_without_bias
from crimecheck.detection.scenario.forward import Forward, calls_of_model, is_built_in_pair
from crimecheck.detection.scenario.observed_model import has_loss_centred_on
from crimecheck.detection.scenario.probes import Observations, Pairs, Plan, Probe, Request, error_of
from crimecheck.detection.scenario.provenance import BuiltOn
from crimecheck.detection.scenario.roughness import is_moved_by_roughness
from crimecheck.detection.scenario.round_trips import is_steadier_with_model
from crimecheck.detection.scenario.trials import (
    CLEARLY_BETTER,
    can_be_smoothed,
    errors_over_truths,
    size_or_one,
)
from crimecheck.detection.scenario.values import SMALLEST_FIELD
from crimecheck.tracing import criteria

_EXACT = 0.01  # a ratio of errors; no accident at one truth makes one this much smaller
_ITERATING = 3  # calls in one fit

_OTHER_MODEL = (
    "so `model` is not the model that it uses, and δ was measured on the wrong one. Give as model= "
    "the forward model that the solver was built or trained on."
)
_REFUTED = (
    f"The solver does clearly better on the generator's data than on the model's, {_OTHER_MODEL}"
)
_SEEN_OTHERWISE = f"The solver's answers follow from the generator's own operator, {_OTHER_MODEL}"
_UNCONFIRMED = (
    "The solver is not seen to use `model`, and does no better on its data than on the "
    "generator's, so it may have been built on either. Let the solver call the model, or hold its "
    "matrix; or raise the discrepancy until it outweighs the solver's own error."
)
_NOISE_INSIDE = (
    "The solver is not seen to use `model`. It does worse on the generator's data, but those are "
    "rough, as if noise had been added inside the generator, which would do the same. Move the "
    "randomness into noise=, or let the solver call the model or hold its matrix."
)


def doubt_about_model(
    seen: Observations, forward: Forward, fits: tuple[Probe, Probe], pairs: Pairs
) -> Plan[str]:
    """Why the solver may not use this model; empty if it does.

    `fits` are to the generator's data and to the model's, at the first truth.
    """
    if seen.study.model_is_random:
        return (yield from _doubt_about_simulator(seen, forward, fits, pairs))
    on_generator, on_model = (error_of(fit.value, seen.case.target) for fit in fits)
    # A δ that biases nothing still shows in error bars that come from the residuals.
    bars = [_error_bars(fit, seen.case.target) for fit in fits]
    for generators, models in ((on_generator, on_model), bars):
        if generators < _EXACT * models and models > criteria.EXACT:
            return _REFUTED
    if is_built_in_pair(seen):
        return ""
    # A trained solver's own error may cancel a wrong model's by luck, but not to the last digits.
    is_far_better = on_model < _EXACT * on_generator
    if is_far_better and (on_model < criteria.EXACT or not provenance.stores_numbers(seen)):
        return ""
    if (yield from _makes_up_for_delta(seen, forward, fits, pairs)):
        return _REFUTED
    side = None
    if seen.is_deterministic:
        all_fits = [seen.clean, seen.noisy, fits[1], *filter(None, [seen.elsewhere])]
        side = provenance.by_normal_equations(all_fits, forward.sides)
        side = side or provenance.by_application(seen, forward.sides)
    if side is BuiltOn.GENERATOR:
        return _SEEN_OTHERWISE
    if side is BuiltOn.MODEL:
        return ""
    if forward.agrees:
        # What the audit picked out for itself may be only a part of the model, or its Jacobian.
        mistaken = not forward.sides.declared and on_model > max(criteria.SMALL, 2 * on_generator)
        return _REFUTED if mistaken else ""
    holds = provenance.by_holdings(seen)
    if holds is not BuiltOn.GENERATOR and (holds or iterates_on_model(seen, forward)):
        return ""
    # A plain formula belongs to no model in particular, and needs only not to favour the generator.
    is_formula = holds is None and not provenance.stores_numbers(seen)
    if is_formula and _is_beyond_suspicion(seen, on_generator, on_model):
        return ""
    return (yield from _doubt_after_trials(seen, forward, fits, pairs, is_formula))


def _doubt_after_trials(
    seen: Observations, forward: Forward, fits: tuple[Probe, Probe], pairs: Pairs, is_formula: bool
) -> Plan[str]:
    """For a solver that shows nothing of its model: on whose data does it do better?"""
    errors = yield from errors_over_truths(seen, fits, pairs, is_formula)
    favoured = errors.favour_the_model or (is_formula and bool(errors.on_model))
    if errors.favour_the_generator:
        return _REFUTED
    if not favoured and not errors.drawn:
        # The further truths may all lie outside the range that the solver was trained on.
        if can_be_smoothed(seen):
            favoured = yield from is_steadier_with_model(seen, fits, pairs)
        else:
            favoured = _is_better_in_each_parameter(seen, fits)
    if not favoured:
        return _UNCONFIRMED
    amplifies_noise = seen.is_deterministic and (can_be_smoothed(seen) or not is_formula)
    if amplifies_noise and (yield from is_moved_by_roughness(seen, forward.sides, fits)):
        return _NOISE_INSIDE
    return ""


def _is_better_in_each_parameter(seen: Observations, fits: tuple[Probe, Probe]) -> bool:
    """A solver's own bias may cancel a wrong model's in one parameter, but hardly in several."""
    on_generator, on_model = (
        np.array([error_of(fit.value, {name: true}) for name, true in seen.case.target.items()])
        for fit in fits
    )
    ratios = on_model / on_generator.clip(criteria.DOUBLE_ROUNDING)
    return bool(ratios.max() < CLEARLY_BETTER and np.sort(ratios)[:2].prod() < _EXACT)


def _doubt_about_simulator(
    seen: Observations, forward: Forward, fits: tuple[Probe, Probe], pairs: Pairs
) -> Plan[str]:
    """Where the model is random too, one fit may be close by luck, and only many can tell."""
    holds = provenance.by_holdings(seen)
    if holds is not BuiltOn.GENERATOR and iterates_on_model(seen, forward):
        return ""
    unbiased_on = yield from side_without_bias(seen, forward.sides)
    if unbiased_on is not None:
        return "" if unbiased_on is BuiltOn.MODEL else _REFUTED
    if holds is BuiltOn.MODEL or (holds is None and not provenance.stores_numbers(seen)):
        return ""
    errors = yield from errors_over_truths(seen, fits, pairs, is_formula=False)
    if errors.favour_the_generator:
        return _REFUTED
    return "" if errors.favour_the_model and errors.drawn else _UNCONFIRMED


def _makes_up_for_delta(
    seen: Observations, forward: Forward, fits: tuple[Probe, Probe], pairs: Pairs
) -> Plan[bool]:
    """Whether the solver corrects for δ, before or after it uses the model.

    An exact solver would then be exact on the generator's data. This is for the others.
    """
    fit, target = seen.clean, seen.case.target
    if seen.is_deterministic and fit.estimate:
        delta = forward.sides.delta
        if has_loss_centred_on(fit.trace, fit.y, fit.estimate, target, delta):
            return True
        if provenance.restores_models_data(fit, forward.sides):
            return True
    on_generator, on_model = (error_of(fit.value, target) for fit in fits)
    if can_be_smoothed(seen):
        if (yield from _expects_background(seen, forward, pairs)):
            return True
        # A regulariser's error hides δ in the field, but less so in the residuals.
        is_suspect = seen.is_deterministic and bool(fit.value)
        is_suspect = is_suspect and provenance.generator_fits_closer(fit, forward.sides)
    else:
        is_suspect = on_generator < CLEARLY_BETTER * on_model
    if not is_suspect or on_model < criteria.EXACT:
        return False
    errors = yield from errors_over_truths(seen, fits, pairs, is_formula=True)
    return errors.ratio > 1 / CLEARLY_BETTER


def _expects_background(seen: Observations, forward: Forward, pairs: Pairs) -> Plan[bool]:
    """A regulariser's error hides a background's, except on an empty field, where it has none."""
    empty = {name: 0 * value for name, value in seen.case.truth.items()}
    try:
        background = forward.sides.delta_at(empty)
        pair, target = pairs(empty, 0, False), seen.study.scenario.target(empty)
    except CrimecheckError:
        return False
    if pair is None or size_or_one(forward.sides.delta) * criteria.SMALL > np.linalg.norm(
        background
    ):
        return False
    fits = (yield Request(pair[0])), (yield Request(pair[1]))
    on_generator, on_model = (error_of(fit.value, target, seen.case.target) for fit in fits)
    return on_generator < _EXACT * on_model


def _is_beyond_suspicion(seen: Observations, on_generator: float, on_model: float) -> bool:
    """Whether a formula needs no more trials.

    A reconstruction's error at the run's truth is mostly its own blur, which hides the model's.
    """
    fields = [value for value in seen.case.target.values() if np.size(value) >= SMALLEST_FIELD]
    if not fields:
        return on_model <= on_generator + criteria.EXACT
    # Back-projection, say, inverts the continuous transform. A generator on a finer grid may come
    # nearer to that than the model does, and cannot be what the solver uses on its own.
    on_other_grid = Layout.of(seen.case.truth) != Layout.of(seen.case.target)
    return on_other_grid and on_generator > CLEARLY_BETTER * on_model


def _error_bars(fit: Probe, target: Parameters) -> float:
    """The fit's standard errors, relative to the truth. NaN if it gave none."""
    errors = fit.estimate.se if fit.estimate else {}
    sizes = [np.linalg.norm(errors[n]) / size_or_one(target[n]) for n in target if n in errors]
    return float(max(sizes)) if sizes and np.isfinite(sizes).all() else np.nan


def iterates_on_model(seen: Observations, forward: Forward) -> bool:
    """Whether it calls the declared function again and again. Once may be for a report."""
    if calls_of_model(seen) < _ITERATING or forward.agrees is False:
        return False
    # With other settings, the same function may be the generator.
    return id(seen.declared.users[0].code) not in seen.nature[0].functions
