"""A δ that is only a constant which one side types to fewer digits, as 3.14 for π.

Both kinds of audit ask this, each with the numbers that it found on the two sides.
"""

from __future__ import annotations

import math

from crimecheck.tracing.criteria import LARGEST_ROUNDING, significant_digits

ERROR_GROWTH = 30.0  # from a constant's relative error to the data's, as over many periods

_FEWEST_DIGITS = 3  # of a typed number; 1.4 is anybody's, and 1.41 is √2
_KNOWN_BY_TWO_DIGITS = (9.8, 4.9, 0.69, 0.33, 0.67)
_LN2, _TURN, _GRAVITY = math.log(2), 2 * math.pi, 9.80665
# What one side may compute, and so never hold, while the other has it typed out.
_WELL_KNOWN = (
    *(math.pi, _TURN, 2 * _TURN, math.pi / 2, math.radians(1), math.e, math.log(10), 1 / 3, 2 / 3),
    *(_LN2, 4 * _LN2, *map(math.sqrt, (2, 3, math.pi, _TURN, 2 * _LN2, 8 * _LN2))),
    *(_GRAVITY, _GRAVITY / 2),
)


def may_explain(relative: float, ours: set[float], theirs: set[float]) -> bool:
    """Whether a δ of this size could come from such a constant. The numbers are all positive."""
    least_gap = relative / ERROR_GROWTH
    return relative <= LARGEST_ROUNDING and (
        _has_rounded_number(ours - theirs, theirs - ours, least_gap)
        or _has_rounded_number(theirs - ours, ours - theirs, least_gap)
    )


def _has_rounded_number(typed: set[float], others: set[float], least_gap: float) -> bool:
    """Whether one of `typed` is a known number, cut short by a share of more than `least_gap`."""
    exact = [*others, *_WELL_KNOWN, *(1 / known for known in _WELL_KNOWN)]
    for value in typed:
        digits = significant_digits(value)
        last_place = 10.0 ** (math.floor(math.log10(value)) + 1 - digits)
        is_telling = digits >= _FEWEST_DIGITS or value in _KNOWN_BY_TWO_DIGITS
        if is_telling and any(least_gap * value < abs(x - value) <= last_place / 2 for x in exact):
            return True
    return False
