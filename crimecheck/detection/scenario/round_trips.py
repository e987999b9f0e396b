"""Which side a trained solver was built on, where the scenario gives only one true field.

Fields that the audit makes up may be unlike any that the solver was trained on. Its own answers
are not. Simulated and inverted again and again, such a field stays put with the solver's own
model, and drifts further at each turn with another.
"""

import math

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.layout import Layout
from crimecheck.core.types import Parameters
from crimecheck.detection.scenario.probes import Observations, Pairs, Plan, Probe, Request, error_of

_TURNS = 4
_CLEARLY_STEADIER = 0.4  # the drift with the model over that with the generator
_GENERATOR, _MODEL = 0, 1  # places in a pair


def is_steadier_with_model(
    seen: Observations, fits: tuple[Probe, Probe], pairs: Pairs
) -> Plan[bool]:
    """`fits` are to the generator's data and to the model's, at the first truth."""
    is_own_estimand = Layout.of(seen.case.truth) == Layout.of(seen.case.target)
    if not is_own_estimand or not all(fit.value for fit in fits):
        return False
    # Midway between the two answers, so that the start favours neither side.
    start = {name: (fits[0].value[name] + fits[1].value[name]) / 2 for name in seen.case.target}
    with_model = yield from _drift(start, pairs, _MODEL)
    with_generator = yield from _drift(start, pairs, _GENERATOR)
    return with_model < _CLEARLY_STEADIER * with_generator


def _drift(start: Parameters, pairs: Pairs, side: int) -> Plan[float]:
    """How far the field ends from its start. NaN if a simulation or a fit fails."""
    field = start
    for turn in range(_TURNS):
        try:
            pair = pairs(field, turn, False)
        except CrimecheckError:  # outside the generator's domain
            return math.nan
        if pair is None or not (field := (yield Request(pair[side])).value):
            return math.nan
    return error_of(field, start)
