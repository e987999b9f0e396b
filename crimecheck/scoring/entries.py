"""A short vector of unlike parameters is scored entry by entry, as well as whole.

As a field, [1000, 0.013, 50] has its error measured against a spread of 460, so the second entry
could be ten times too large and not show.
"""

import numpy as np

from crimecheck.core.estimate import Estimates
from crimecheck.core.scenario import Scenario
from crimecheck.core.seeds import Stream, preserved_globals, seed_globals, stream
from crimecheck.core.types import Array, Parameters
from crimecheck.scoring.derived import Derived

# Longer vectors are profiles or images, whose points have no meaning one by one.
_MOST_ENTRIES = 16
# Up to this length a vector cannot be told from a list of parameters by its smoothness.
_MOST_IF_SMOOTH = 6
# Entries are unlike if one is this small beside the spread that a field's error is relative to.
_HIDDEN_BELOW = 0.5
# No sampled curve makes this share of its whole rise and fall in one step.
_TOWERING_STEP = 0.8
# Enough drawn truths that entries with one distribution get sizes within a factor of two.
_DRAWS = 32


class Entry(Derived):
    """One entry of a vector. Its uncertainty is the vector's there, and needs no covariance."""

    def __init__(self, vector: str, index: int, target: Parameters) -> None:
        self.vector, self.index = vector, index
        super().__init__(f"{vector}[{index}]", self._pick, {vector: target[vector]})

    def _pick(self, **parameters: Array) -> Array:
        return self(parameters)

    def __call__(self, parameters: Parameters) -> Array:
        return np.asarray(parameters[self.vector])[..., self.index]

    def se(self, estimates: Estimates) -> Array | None:
        return self(estimates.se) if self.vector in estimates.se else None


def unlike_entries(scenario: Scenario, target: Parameters) -> dict[str, Entry]:
    """The entries that need a row of their own. A vector that has `weights` is a field."""
    short = [
        name
        for name, value in target.items()
        if np.ndim(value) == 1 and 1 < len(value) <= _MOST_ENTRIES and name not in scenario.weights
    ]
    truths = _typical_truths(scenario, target) if short else []
    entries: dict[str, Entry] = {}
    for name in short:
        values = np.array([truth[name] for truth in truths])
        sizes = np.sqrt(np.mean(values**2, axis=0))
        # An entry that is zero has no size of its own to be judged against.
        sized = np.flatnonzero(sizes).tolist()
        spread = np.sqrt(values.var(axis=1).mean())
        if sized and sizes[sized].min() < _HIDDEN_BELOW * spread and not _is_profile(values):
            entries |= {f"{name}[{index}]": Entry(name, index, target) for index in sized}
    return entries


def _typical_truths(scenario: Scenario, target: Parameters) -> list[Parameters]:
    """They do not depend on the run's seed, so every run of a scenario has the same rows."""
    if not scenario.truth_varies:
        return [target]
    rng = stream(0, Stream.ANALYSIS)
    with preserved_globals():
        seed_globals(0, Stream.ANALYSIS, 0)
        return [scenario.target(scenario.draw_truth(rng)) for _ in range(_DRAWS)]


def _is_profile(values: Array) -> bool:
    """Whether neighbours follow one another, as in a sampled curve.

    Unrelated entries have second differences √3 times the size of their first; a curve's are
    smaller than its first.
    """
    if values.shape[1] <= _MOST_IF_SMOOTH:
        return False
    # One entry that towers over the rest makes a list of parameters look like a steep decay.
    steps = np.abs(np.diff(values))
    if steps.max(axis=1).sum() > _TOWERING_STEP * steps.sum():
        return False
    return bool(np.linalg.norm(np.diff(values, 2)) < np.linalg.norm(np.diff(values)))
