"""Whether δ reaches the solver, or is taken off or left out before the fit."""

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.types import Array, Data, Parameters
from crimecheck.detection.scenario.mismatch import Geometry, Sides
from crimecheck.detection.scenario.patterns import is_mostly_zero
from crimecheck.detection.scenario.probes import Observations, Plan, Probe, Request, error_of
from crimecheck.detection.scenario.simulators import values_differ
from crimecheck.detection.scenario.summaries import is_event_list

# δ did not arrive if it moves the estimate by less than this share of what it should. An
# optimiser's own tolerance stays below it.
_UNMOVED = 0.01
# The same where all that is known is the solver's response to another truth: a regulariser may
# rightly pass on little of a rough δ.
_UNMOVED_FIELD = 1e-4
# A robust fit also shrugs off a large δ, but its answer on noisy data changes by more than this
# share of what the noise does.
_UNMOVED_IN_NOISE = 0.01
_UNMOVED_EVENTS = 0.05  # of a fit's error; a likelihood is maximised more closely than that
_ORTHOGONAL = 1e-4  # share of δ absorbed; with less, even least squares would not move


def reaches_the_solver(
    seen: Observations, sides: Sides, geometry: Geometry | None, fits: tuple[Probe, Probe]
) -> Plan[bool]:
    """`fits` are to the noise-free data of the generator, and of the model."""
    target = seen.case.target
    # In units of their effect on the data: a line's centre matters to a part in a million.
    units = {name: (target | geometry.units if geometry else target)[name] for name in target}
    if geometry and geometry.absorbed < _ORTHOGONAL:
        # No estimate can show this δ, but the residuals do if the solver reads those points.
        half = sides.delta.clip(min=0) if sides.delta.max() > 0 else sides.delta
        halved = yield Request(_less(sides.case.clean, half, sides))
        return _moved(fits[0], halved, units) > _UNMOVED_FIELD * _by_gain(half, seen, sides, units)
    expected = _by_gain(sides.delta, seen, sides, units)
    least = _UNMOVED_FIELD * expected
    if geometry:
        shifted = {name: value + geometry.shift.get(name, 0.0) for name, value in target.items()}
        # A fit that weights the data otherwise moves otherwise, but hardly a hundred times less.
        least = _UNMOVED * min(error_of(shifted, target, units), expected or np.inf)
    if _moved(*fits, units) > least:
        return True
    # On exact data a robust fit ignores a few wild points wholly, but on noisy data it does not.
    if all(fit.value for fit in fits) and not is_mostly_zero(sides.delta):
        return False
    try:
        data = _less(seen.noisy.data, sides.delta, sides)
    except (CrimecheckError, KeyError, TypeError, ValueError):  # the noise changes the data's form
        # If noise-free data do not suit the solver either, nothing shows δ being left out.
        return not any(fit.value for fit in fits)
    without = yield Request(data)
    by_noise = error_of(seen.noisy.value, fits[0].value, units)
    if by_noise > 0:
        least = min(least, _UNMOVED_IN_NOISE * by_noise)
    return _moved(seen.noisy, without, units) > least


def events_reach_the_solver(
    seen: Observations, sides: Sides, fits: tuple[Probe, Probe]
) -> Plan[bool]:
    """As `reaches_the_solver`, for two simulators, whose fits differ by chance too.

    Most fits to a list of events depend on neither its order nor its length. A difference in
    those alone does not reach them.
    """
    events, target = fits[0].data, seen.case.target
    if not is_event_list(events) or not all(fit.value for fit in fits):
        return True
    by_chance = max(error_of(fit.value, target) for fit in fits)

    def changes(rows: Array) -> Plan[bool]:
        fit = yield Request(events.iloc[rows] if hasattr(events, "iloc") else events[rows])
        return _moved(fits[0], fit, target) > _UNMOVED_EVENTS * by_chance

    rows = np.arange(len(events))
    if (yield from changes(np.random.default_rng(0).permutation(rows))):
        return True
    return values_differ(seen, sides, with_count=(yield from changes(rows.repeat(2))))


def _less(data: Data, difference: Array, sides: Sides) -> Data:
    layout = sides.yardstick.layout
    return layout.unflatten(layout.flatten(data) - difference)


def _moved(first: Probe, second: Probe, units: Parameters) -> float:
    """Infinite if only one of the fits failed, and NaN if both did."""
    if bool(first.problem) != bool(second.problem):
        return np.inf
    return error_of(first.value, second.value, units)


def _by_gain(difference: Array, seen: Observations, sides: Sides, units: Parameters) -> float:
    """The move to expect, from how far the estimate follows the data of another truth."""
    if seen.other is None or seen.elsewhere is None or not seen.is_deterministic:
        return 0.0
    yardstick = sides.yardstick
    change = yardstick.relative(yardstick.layout.flatten(seen.other.clean) - yardstick.flat)
    gain = error_of(seen.elsewhere.value, seen.clean.value, units) / change
    return float(np.nan_to_num(gain) * yardstick.relative(difference))
