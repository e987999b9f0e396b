"""The burden of proof: what a δ must be shown to be before a validation passes.

1. Systematic: not rounding, a tolerance, a table's spacing or a random draw.
2. Felt: it reaches the solver.
3. Measured on the right model: the one that the solver uses.

Where δ is shown to be arithmetic, the two sides are the same numbers. Where a step is only not
shown, it leaves a doubt that says what would settle it, and the verdict is `unknown`.
"""

from dataclasses import replace

import numpy as np

from crimecheck.core.layout import numbers_in, row_of
from crimecheck.core.seeds import Stream, stream
from crimecheck.core.types import Array, Data, Parameters
from crimecheck.detection.scenario import (
    experiments,
    noise_off,
    rounding,
    seeded_draws,
    stored_draws,
    stored_runs,
)
from crimecheck.detection.scenario.approximations import approximation_in
from crimecheck.detection.scenario.bias import side_without_bias
from crimecheck.detection.scenario.claim import doubt_about_model, iterates_on_model
from crimecheck.detection.scenario.constants import has_noisy_copy, has_rounded_constant
from crimecheck.detection.scenario.forward import Forward, is_built_in_pair, measure
from crimecheck.detection.scenario.mismatch import Geometry, Sides
from crimecheck.detection.scenario.patterns import is_rough
from crimecheck.detection.scenario.probes import Observations, Plan, Request
from crimecheck.detection.scenario.provenance import BuiltOn
from crimecheck.detection.scenario.reach import events_reach_the_solver, reaches_the_solver
from crimecheck.detection.scenario.simulators import (
    ONLY_SCATTER,
    Contrast,
    PairedDraws,
    compare_draws,
)
from crimecheck.noise.combined import add_noise
from crimecheck.tracing import criteria

_MOST_AVERAGED = 1024  # draws of a random generator, for its mean at each further truth
_SINGLE_ROUNDING = 0.02  # `relative`; single precision gets this far on an axis far from zero
_TOO_SMALL = 1e-4  # `relative`, with no noise; a series that was cut short leaves this much
# The share of δ that an experiment leaves if it removed the cause, or at least a part of it.
_REMOVED, _REDUCED = 0.01, 0.95
_MOST_ERRORS = 4.0
_EXPERIMENTS = {
    "an integrator's tolerance": experiments.with_tight_tolerances,
    "interpolation in a table": experiments.at_table_nodes,
}

_UNTESTED_TABLE = (
    "δ is small, and may be the error of the generator's interpolation. Give the solver's own "
    "function as model=, so that the two can be compared at the table's nodes."
)
_UNTESTED_PRECISION = (
    "δ is small and rough, and may be the design rounded to single precision. Give the solver's "
    "own function as model=, so that the two can be compared on another design."
)
_APPROXIMATION = (
    "δ is small, and looks like the error of an approximation: {}. That is no physics. Add physics "
    "that the model lacks, and let it outweigh this error."
)
_ROUNDED_CONSTANT = (
    "One side holds a rounded copy of a constant that the other uses, and δ is no larger than that "
    "rounding could make it. Add physics that the model lacks."
)
_JITTER = (
    "δ jumps about as the truth moves a little, as a numerical error does, and no steady part of "
    "it stands out. Add physics that the model lacks, or compute both sides more precisely."
)
_NO_SCALE = (
    "δ is as small as a tolerance or a guard against dividing by zero, and there is no noise to "
    "say whether that matters. Give noise=, or raise the discrepancy."
)
_DRAW = (
    "δ is {}, which is not physics. Move the randomness into noise=, and add physics "
    "that the model lacks."
)
_NOT_FELT = (
    "The solver gives the same answer with δ as without it: it leaves those points out, or takes "
    "δ off before it fits. Put the discrepancy where the fit can feel it; or, if the solver "
    "allows for it, say so in model=."
)
_SAME_EVENTS = (
    "The two simulators are seen to differ only in the order or the number of their values, which "
    "the solver's answer does not depend on. Add physics that changes the values."
)
_NO_FIT = (
    "The audit's few fits all failed, so nothing shows what δ does to the solver. Mend the solver "
    "first."
)


def systematic_part(seen: Observations, sides: Sides) -> Contrast:
    """δ, less whatever in it is arithmetic or chance."""
    if seen.is_deterministic:
        comparison = Contrast(sides, measure(seen, sides))
    else:
        comparison = compare_draws(seen, sides)
    mismatch, sides = comparison.mismatch, comparison.sides
    if mismatch is None or mismatch.same_numbers or not (seen.is_deterministic or sides.scatter):
        return comparison
    artefact, doubt = _explanation(seen, comparison)
    comparison.mismatch = replace(mismatch, artefact=artefact)
    comparison.doubts += filter(None, [doubt])
    return comparison


def _explanation(seen: Observations, comparison: Contrast) -> tuple[str, str]:
    """What δ is shown to be, or else the doubt about it. Both are empty for physics.

    Where the generator seeds its own draws, `comparison` is given its mean for the later steps.
    """
    sides = comparison.sides
    if not sides.delta.any():  # at the first truth; it is the others that differ
        return "", ""
    if sides.scatter is None:
        if rounding.is_quantised(seen, sides):
            return "rounding to fewer digits", ""
        if found := seeded_draws.over_other_seeds(seen, sides):
            if not found.is_systematic:
                return "", _DRAW.format("a seeded draw inside the generator, and averages away")
            sides = comparison.sides = sides.averaged(found, seen.study.seed)
    if any(outcome := _by_experiment(seen, sides)):
        return outcome
    if noise_off.is_made_by_drawn_noise(seen, sides):
        return "", _DRAW.format("the mean effect of noise that is drawn inside the generator")
    relative = sides.yardstick.relative(sides.delta)
    may_jitter = relative < criteria.LARGEST_ROUNDING or stored_draws.is_plainly_noise(sides)
    jitter = rounding.jitter(seen, sides) if may_jitter else 0.0
    # Monte Carlo error swells δ, and is no steady part of it.
    measured = np.sqrt(1 - sides.scatter.uncertainty**2) if sides.scatter else 1.0
    if jitter > rounding.MOSTLY_JITTER * measured:
        largest = _SINGLE_ROUNDING if rounding.uses_single_precision(seen) else criteria.SMALL
        return ("rounding", "") if relative < largest and not sides.scatter else ("", _JITTER)
    return "", _doubt_about_steady_part(seen, comparison, jitter)


def _doubt_about_steady_part(seen: Observations, comparison: Contrast, jitter: float) -> str:
    """δ is no rounding. Could it still be a constant, a stored draw or a table's error?"""
    sides, mismatch = comparison.sides, comparison.mismatch
    if has_rounded_constant(seen, sides):
        return _ROUNDED_CONSTANT
    if sides.scatter is None:
        if _is_stored_draw(seen, sides, jitter):
            return _DRAW.format("a pattern with no shape, like a stored random draw")
        if noise_off.is_made_by_stored_noise(seen, sides):
            return _DRAW.format("the effect of an array of noise that only the generator reads")
        if has_noisy_copy(seen, sides):
            return _DRAW.format("the effect of noise on the generator's copy of the model's array")
        if kind := approximation_in(seen, sides):
            return _APPROXIMATION.format(kind)
    is_small = sides.yardstick.relative(sides.delta) < _SINGLE_ROUNDING
    if is_small and not sides.declared:  # such a model cannot be tried on another design
        if experiments.interpolates(seen.nature):
            return _UNTESTED_TABLE
        if is_rough(sides.delta) and rounding.uses_single_precision(seen):
            return _UNTESTED_PRECISION
    if mismatch and mismatch.distance is None and mismatch.relative < _TOO_SMALL:
        return _NO_SCALE
    return ""


def _is_stored_draw(seen: Observations, sides: Sides, jitter: float) -> bool:
    if sides.scenario.is_stored:
        return stored_runs.is_noise_of_runs(seen, sides)
    return stored_draws.is_stored_draw(seen, sides, jitter)


def _by_experiment(seen: Observations, sides: Sides) -> tuple[str, str]:
    """As `_explanation`, for a numerical error that can be switched off."""
    scaled = sides.yardstick.scaled
    size = np.linalg.norm(scaled(sides.delta))
    uncertainty = sides.scatter.uncertainty if sides.scatter else 0.0
    for cause, experiment in _EXPERIMENTS.items():
        for left in experiment(seen, sides):
            share = np.linalg.norm(scaled(left.delta)) / size
            if share < _REMOVED and not sides.scatter:
                return cause, ""
            is_averaging_error = share < min(_REMOVED + 2 * uncertainty, _REDUCED)
            is_cause = share < _REDUCED or _may_hide_a_draw(seen, sides, experiment, left.delta)
            # A mean over draws can hold no more noise than its Monte Carlo error, with a margin.
            has_room = not sides.scatter or share < _REMOVED + _MOST_ERRORS * uncertainty
            if is_averaging_error or (is_cause and has_room and _is_noise(seen, sides, left)):
                return "", _DRAW.format(f"{cause} and a random scatter")
    return "", ""


def _may_hide_a_draw(seen: Observations, sides: Sides, experiment: object, left: Array) -> bool:
    """A small error on top of a stored draw hides the draw, until it is taken off."""
    if experiment is experiments.at_table_nodes:
        return experiments.interpolates(seen.nature) and (is_rough(left) or _zigzags(left))
    change, size = np.linalg.norm(
        sides.yardstick.scaled(np.array([left - sides.delta, sides.delta])), axis=1
    )
    return bool(change > _REMOVED * size) and is_rough(np.sign(left))


def _zigzags(values: Array) -> bool:
    """Correlated noise may look smooth, but unlike physics it turns at every other point."""
    steps = np.sign(np.diff(values))
    return values.size > 2 and is_rough(steps[steps != 0])  # two points may go to one node


def _is_noise(seen: Observations, sides: Sides, left: experiments.WhatIsLeft) -> bool:
    correlations = (0.0, 1.0) if _zigzags(left.delta) else (0.0,)  # white, or with white steps
    if not stored_draws.is_white(left.delta, sides, correlations):
        return False
    # From one sensor to the next, the error of a coarse mesh is as rough as noise.
    if experiments.has_own_mesh(seen, sides) and not noise_off.may_hold_noise(seen):
        return False
    return left.design is None or not stored_draws.follows_the_truth(seen, sides, left.design)


def doubt_about_solver(
    seen: Observations, forward: Forward, comparison: Contrast, geometry: Geometry | None
) -> Plan[str]:
    """Steps 2 and 3. Empty if both are met."""
    sides = comparison.sides

    def pairs(truth: Parameters, number: int, noisy: bool) -> tuple[Data, Data] | None:
        return _pair(seen, comparison, truth, number, noisy)

    if seen.study.model_is_random:
        made, modelled = pairs(sides.case.truth, 0, False) or (sides.case.clean,) * 2
    else:
        made, modelled = sides.case.clean, sides.modelled
    on_generator = seen.clean if made is seen.clean.data else (yield Request(made))
    fits = on_generator, (yield Request(modelled))
    if not any(fit.value for fit in (*fits, seen.noisy)):
        # The run will count the failures. It is a fair test if the solver is known to try.
        tries = is_built_in_pair(seen) or iterates_on_model(seen, forward)
        return "" if tries and seen.clean.y is not None else _NO_FIT
    if comparison.only_scatter:
        # More noise leaves the estimate where it was. A memory that the model lacks does not.
        unbiased_on = yield from side_without_bias(seen, sides)
        return "" if unbiased_on is BuiltOn.MODEL else ONLY_SCATTER
    if seen.study.model_is_random:
        if not (yield from events_reach_the_solver(seen, sides, fits)):
            return _SAME_EVENTS
    elif sides.delta.any() and not (yield from reaches_the_solver(seen, sides, geometry, fits)):
        # A likelihood of counts may make nothing of their means, which are not whole numbers.
        are_counts = not np.any(numbers_in(seen.noisy.data) % 1)
        unbiased_on = (yield from side_without_bias(seen, sides)) if are_counts else None
        return "" if unbiased_on is BuiltOn.MODEL else _NOT_FELT
    return (yield from doubt_about_model(seen, forward, fits, pairs))


def _pair(
    seen: Observations, comparison: Contrast, truth: Parameters, number: int, noisy: bool
) -> tuple[Data, Data] | None:
    """The generator's data and the model's at a truth; with `noisy`, both with the same noise."""
    study, paired = seen.study, PairedDraws(seen, comparison.sides, truth)
    pair: tuple[Data, Data] | None
    if seen.is_deterministic and comparison.sides.scatter:
        # A seeded draw on one side alone would make the solver look worse there.
        mean = comparison.sides.at(truth)[0]
        pair = comparison.sides.yardstick.layout.unflatten(mean), paired.fixed
    elif paired.fixed is None or seen.is_deterministic:
        pair = next(iter(list(paired.take(number, number + 1))), None)
    else:
        pair = paired.mean_data(min(comparison.draws, _MOST_AVERAGED), number)
    if pair is None or not noisy or study.is_irregular:
        return pair
    made, modelled = (
        row_of(
            add_noise(study.scenario.noise, side, 1, stream(study.seed, Stream.NOISE, number)), 0
        )
        for side in pair
    )
    return made, modelled
