"""δ in stored simulations, where each run may have had noise of its own."""

import contextlib

import numpy as np
import scipy

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.layout import Layout
from crimecheck.core.types import Array
from crimecheck.detection.scenario.averaging import chance_of_mean
from crimecheck.detection.scenario.mismatch import Sides, local_geometry
from crimecheck.detection.scenario.probes import Observations
from crimecheck.detection.scenario.stored_draws import CORRELATIONS, could_be_noise

_FEWEST_RUNS = 3  # to compare; with fewer, δ is judged by its look alone
_DENSE = 8  # runs in each corner of the truths' range, so that each has a near neighbour
_PRINTED_TRUTH = 0.02  # `relative`; as far as a truth that was stored to three digits may be out
_WHOLLY = 0.99  # the share of δ that the parameters absorb, if only they were rounded
_MOST_RUNS, _MOST_VALUES = 256, 2_000_000
_FIRST_LOOK = 16  # runs; the model may be slow, and most discrepancies are plain by then
_TRENDS = 3  # the main ways in which the runs' signals differ
_CHANCE = 1e-4  # that noise is taken for a discrepancy, in each of a few tests


def is_noise_of_runs(seen: Observations, sides: Sides) -> bool:
    """Whether δ may be each run's own noise, or the rounding of its truth in the file."""
    if (seen.study.scenario.members or 0) < _FEWEST_RUNS:
        return could_be_noise(sides.delta, sides)
    if not _is_in_question(seen, sides):
        return False
    shared = _shared_by_runs(seen, sides)
    # What the runs share is noise too, if all were made with one seed.
    return shared is None or could_be_noise(shared, sides)


def _is_in_question(seen: Observations, sides: Sides) -> bool:
    """A smooth δ is trusted where the runs are too few to show that it follows their truths."""
    runs, parameters = seen.study.scenario.members or 1, Layout.of(sides.case.truth).size
    is_dense = np.log2(runs / _DENSE) >= parameters
    if is_dense or could_be_noise(sides.delta, sides, CORRELATIONS):
        return True
    if sides.yardstick.relative(sides.delta) > _PRINTED_TRUTH:
        return False
    geometry = local_geometry(sides)
    return geometry is not None and geometry.absorbed > _WHOLLY


def _shared_by_runs(seen: Observations, sides: Sides) -> Array | None:
    """The part of δ that the runs have in common, or that follows their signals; or None."""
    most = min(seen.study.scenario.members or 0, _MOST_RUNS)
    most = min(most, max(_MOST_VALUES // sides.delta.size, _FEWEST_RUNS))
    made, signals = [], []
    for run in range(most):
        with contextlib.suppress(CrimecheckError):  # a run that failed
            data, signal = sides.at(seen.simulator.truth_at(run)[0])
            made.append(data)
            signals.append(signal)
        if run + 1 in (_FIRST_LOOK, most) and len(made) >= _FEWEST_RUNS:
            shared = _shared(np.subtract(made, signals), np.array(signals))
            if shared is not None:
                return shared
    return None


def _shared(deltas: Array, signals: Array) -> Array | None:
    """The runs' mean δ or its trend, if either is beyond chance. Each row is a run."""
    scale = np.sqrt(np.mean(deltas**2, axis=0))
    scaled = deltas / np.where(scale > 0, scale, 1.0)
    # Truths on both sides of zero give a δ whose mean is nil, but which changes sign with them.
    trends = np.linalg.svd(signals - signals.mean(axis=0), full_matrices=False)[0].T[:_TRENDS]
    for weights in [np.ones(len(deltas)), *trends]:
        # As for a random generator, the median must move as well as the mean.
        forms = (weights[:, None] * form for form in (scaled, np.sign(deltas)))
        if max(map(chance_of_mean, forms)) < _CHANCE:
            return np.asarray(weights @ deltas / np.abs(weights).sum())
    return _shared_with_neighbour(deltas, signals)


def _shared_with_neighbour(deltas: Array, signals: Array) -> Array | None:
    """A peak that moves from run to run takes its δ along, so only similar runs share it."""
    gaps = scipy.spatial.distance.squareform(scipy.spatial.distance.pdist(signals))
    np.fill_diagonal(gaps, np.inf)
    pairs = np.unique(np.sort(list(enumerate(gaps.argmin(axis=1)))), axis=0)
    likeness = np.sign(deltas[pairs]).prod(axis=1).sum(axis=1)
    chance = scipy.special.bdtrc(np.sum(likeness > 0) - 1, np.count_nonzero(likeness), 0.5)
    return np.asarray(deltas[pairs[0]].mean(axis=0)) if chance < _CHANCE else None
