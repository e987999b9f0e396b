"""Which side a solver was made for, by many noisy fits: the one whose data it fits without bias.

This is for solvers that noise-free data cannot test: the model is random, or the data are counts.
"""

import numpy as np
import scipy

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.layout import Layout, row_of
from crimecheck.core.types import Array
from crimecheck.detection.scenario.mismatch import Sides
from crimecheck.detection.scenario.probes import Observations, Plan, Request
from crimecheck.detection.scenario.provenance import BuiltOn

_LOOKS = (6, 12, 24, 48)  # pairs of fits; the last shows a shift of about one standard error
_CHANCE = 1e-3  # that scatter is taken for a bias, at each look
_SMALL_BIAS, _MARGIN = 0.8, 2.0  # in standard errors: of one fit, and of the mean
_CLEARLY_LESS = 0.5  # the one side's bias over the other's


def side_without_bias(seen: Observations, sides: Sides) -> Plan[BuiltOn | None]:
    """None unless the solver is seen to be biased on one side's data, and far less on the other."""
    study, layout, errors = seen.study, Layout.of(seen.case.target), []
    if not sides.declared:
        return None
    twin = study.but(twin=sides.nuisance)
    most = study.scenario.members if study.scenario.is_stored else None
    for replicate in range(min(most or _LOOKS[-1], _LOOKS[-1])):
        try:
            batches = [side.replicates.take(replicate, replicate + 1) for side in (study, twin)]
        except CrimecheckError:  # the model's data do not suit the noise
            return None
        pair = []
        for batch in batches:
            if not batch.failures and (fit := (yield Request(row_of(batch.data, 0)))).value:
                pair.append(layout.flatten(fit.value) - layout.flatten(row_of(batch.target, 0)))
        if len(pair) == len(batches):
            errors.append(pair)
            if len(errors) in _LOOKS and _is_settled(np.array(errors)):
                break
    return _less_biased(np.array(errors)) if len(errors) >= _LOOKS[0] else None


def _is_settled(errors: Array) -> bool:
    """Whether one side is favoured, or any bias on the model's data is known to be small."""
    most = (np.abs(_scores(errors[:, 1])).max() + _MARGIN) / np.sqrt(len(errors))
    return most < _SMALL_BIAS or _less_biased(errors) is not None


def _less_biased(errors: Array) -> BuiltOn | None:
    """`errors` are by pair, by side (the generator first) and by parameter."""
    count, _, size = errors.shape
    # A solver has a bias of its own too, so δ must be seen to change it.
    shift = np.abs(_scores(errors[:, 0] - errors[:, 1])).max()
    if shift < -scipy.special.stdtrit(count - 1, _CHANCE / (2 * size)):
        return None
    deviation = errors.std(axis=0).mean(axis=0)
    biases = errors.mean(axis=0) / np.where(deviation > 0, deviation, np.inf)
    on_generator, on_model = np.linalg.norm(biases, axis=1)
    if on_model < _CLEARLY_LESS * on_generator:
        return BuiltOn.MODEL
    return BuiltOn.GENERATOR if on_generator < _CLEARLY_LESS * on_model else None


def _scores(rows: Array) -> Array:
    """Each column's mean over its standard error."""
    error = rows.std(axis=0, ddof=1) / np.sqrt(len(rows))
    return np.asarray(rows.mean(axis=0) / error.clip(1e-300))
