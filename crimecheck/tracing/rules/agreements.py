"""The part of the common check that a conviction must survive.

The solver's model may match numbers that the solver never got, or match its data at other values
than the true ones. Neither shows that the study commits the crime.
"""

from __future__ import annotations

import math

from crimecheck.tracing.query.arrival import bend_on_the_way
from crimecheck.tracing.query.history import (
    SMALLEST_FIELD,
    History,
    only_moves,
    sources_of,
)
from crimecheck.tracing.query.inversion import Inversion
from crimecheck.tracing.query.noise import has_a_mean
from crimecheck.tracing.query.replay import (
    numbers,
    replayed_numbers,
)
from crimecheck.tracing.query.similarity import (
    scaled_error,
)
from crimecheck.tracing.record.tape import ancestors

_PLAIN_REGRESSIONS = ("polyfit", "linregress", "lstsq")
_ABSORBED = 0.01  # the least relative error of a parameter that is no rounding of a typed truth


def check_the_agreement(history: History, case: Inversion) -> None:
    """Withhold a conviction that may hide a real discrepancy."""
    if (bend := bend_on_the_way(history, case)) is not None:
        case.withhold(
            f"The solver's model gives the data as they first were, but they are changed at "
            f"{bend.location} before it gets them. That may be a real discrepancy."
        )
    elif _misses_its_truth(history, case):
        case.withhold(
            "The solver's model fits the noise-free data, but at other values than those that its "
            "result is compared with. A discrepancy that the parameters absorb whole looks so."
        )


def _misses_its_truth(history: History, case: Inversion) -> bool:
    """A plain regression has no bias of its own, so its own model's data give back their truth."""
    data = case.data
    fits = {step for step in history.children(data.node) if step.name in _PLAIN_REGRESSIONS}
    for _, estimate, truth in case.comparisons if fits else ():
        parts = ancestors([truth], through=lambda node: only_moves(node) or node.kind == "pack")
        is_few = estimate.size == truth.size < min(SMALLEST_FIELD, data.node.size / 2)
        if is_few and not (fits.isdisjoint(sources_of(estimate)) or parts.isdisjoint(data.signal)):
            found = replayed_numbers(estimate, {}, data.noise)
            if _ABSORBED < scaled_error(found, numbers(truth)) < math.inf:
                return not has_a_mean(data)
    return False
