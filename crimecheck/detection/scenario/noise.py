"""Whether the noise in the data is the noise that the solver assumes."""

import numpy as np
import scipy

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.layout import DataLayout
from crimecheck.core.seeds import Stream, stream
from crimecheck.core.types import Array
from crimecheck.detection.evidence import Finding
from crimecheck.detection.scenario.probes import Observations
from crimecheck.execution.replicates import assumed_noise
from crimecheck.noise.combined import add_noise, covariance_of, is_built_in

_VALUES_DRAWN = 20_000  # of each noise, where the two must be told apart by their draws
_CHANCE = 1e-5


def compare_noise(seen: Observations) -> tuple[list[Finding], bool]:
    """The finding if the two are known to be the same, and whether they are shown to differ."""
    study, clean = seen.study, seen.case.clean
    if study.is_random or study.is_irregular:
        return [], False
    real, assumed = study.replicates.noise, assumed_noise(study.scenario, clean)
    ours, theirs = covariance_of(real, clean), covariance_of(assumed, clean)
    if not ours.variance.any():
        return [], False
    probe = np.cos(np.arange(ours.size))
    alike = real is assumed or repr(real) == repr(assumed)
    if alike and np.allclose(ours.apply(probe), theirs.apply(probe), atol=0):
        message = (
            "The noise is exactly what the solver assumes, so its intervals are tested at their "
            "best. Try correlated or heavy-tailed noise too."
        )
        return [Finding("same-noise", message)], False
    if is_built_in(real) and is_built_in(assumed):
        return [], True
    layout = DataLayout.of(clean)
    count = max(_VALUES_DRAWN // layout.size, 2)
    try:
        drawn = [
            add_noise(noise, clean, count, stream(study.seed, Stream.ANALYSIS, side))
            for side, noise in enumerate((real, assumed))
        ]
    except CrimecheckError:
        return [], False
    first, second = (theirs.whiten(layout.flatten(d) - layout.flatten(clean)) for d in drawn)
    return [], _are_unlike(first, second)


def _are_unlike(first: Array, second: Array) -> bool:
    """By the distribution of the errors, and of the steps between neighbours."""
    pairs = [(first, second)]
    if first.shape[1] > 1:
        pairs.append((np.diff(first)[:, ::2], np.diff(second)[:, ::2]))
    return any(scipy.stats.ks_2samp(a.ravel(), b.ravel()).pvalue < _CHANCE for a, b in pairs)


def is_white_gaussian(errors: Array) -> bool:
    """Whether rows of errors could be independent normal ones of one variance."""
    normal = stream(0, Stream.ANALYSIS).standard_normal(errors.shape)
    return not _are_unlike(errors, errors.std() * normal)
