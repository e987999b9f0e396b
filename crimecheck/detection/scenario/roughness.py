"""Whether the rough part of δ could be what makes a solver do worse on the generator's data.

Noise or rounding inside the generator troubles any solver, whatever its model. So a solver's
preference for the model's data counts only if δ moves it by far more than such scatter would.
"""

import contextlib
import math

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.types import Array
from crimecheck.detection.scenario.mismatch import Sides
from crimecheck.detection.scenario.probes import Observations, Plan, Probe, Request, error_of
from crimecheck.detection.scenario.trials import can_be_smoothed
from crimecheck.detection.scenario.truths import smoothed

_ORDERS = (1, 2, 4, 6, 8)  # of differences, which leave ever less of a curve and all of a noise
_FEWEST_DIFFERENCES = 5
_CONTROL_FITS = 3
_SMOOTHING = 0.09  # of a field's side
# Correlated noise is stronger in the slow part that differences do not see, and one draw of any
# noise may be twice its usual size.
_MARGIN = 6.0


def is_moved_by_roughness(
    seen: Observations, sides: Sides, fits: tuple[Probe, Probe]
) -> Plan[bool]:
    """`fits` are to the generator's data and to the model's, at the first truth."""
    on_generator, on_model = fits
    layout, scale = sides.yardstick.layout, sides.case.target
    modelled = layout.flatten(on_model.data)
    delta = _delta_without_edges(seen, sides)
    rough = np.concatenate([_rough_part(delta[where]) for where in layout.slices.values()])
    signs = np.random.default_rng(0).choice((-1.0, 1.0), (_CONTROL_FITS, rough.size))
    moves = []
    for scatter in signs * rough:
        control = yield Request(layout.unflatten(modelled + scatter))
        moves.append(error_of(control.value, on_model.value, scale))
    by_roughness = np.sqrt(np.mean(np.square(moves)))
    return bool(_MARGIN * by_roughness > error_of(on_generator.value, on_model.value, scale))


def _delta_without_edges(seen: Observations, sides: Sides) -> Array:
    """The edges of a true field make δ rough too. At a smooth field only noise does."""
    if can_be_smoothed(seen):
        with contextlib.suppress(CrimecheckError):
            return sides.delta_at(smoothed(sides.case.truth, _SMOOTHING))
    return sides.delta


def _rough_part(delta: Array) -> Array:
    """Values as large, point by point, as the white noise that `delta` could hold."""
    parts = [
        np.pad(np.diff(delta, order), (order // 2, order - order // 2), mode="reflect")
        / math.sqrt(math.comb(2 * order, order))
        for order in _ORDERS
        if delta.size >= order + _FEWEST_DIFFERENCES
    ]
    return np.asarray(min(parts, key=np.linalg.norm, default=0 * delta))
