"""The truths of an assertion's replicates, had without a call of the generator."""

import numpy as np

from crimecheck.core.layout import stack
from crimecheck.core.seeds import preserved_globals
from crimecheck.core.types import Array, Parameters
from crimecheck.execution.study import Study

_MOST_ENTRIES = 6  # of an array whose entries are followed one by one
# Truths that are drawn to find their typical size, to a few per cent; fewer if they are large.
_SAMPLE, _SMALLEST_SAMPLE, _MOST_NUMBERS = 400, 8, 4_000_000


def sample_of_targets(study: Study) -> Parameters:
    """The true value of each scored quantity, along a leading axis of the first replicates."""
    if study.scenario.truth_varies:
        targets = study.replicates.targets(0, sample_size(study))
    else:
        targets = stack([study.first.target])
    return targets | {name: derived(targets) for name, derived in study.tabulator.derived.items()}


def sample_size(study: Study) -> int:
    """How many of the first replicates stand for all the truths."""
    numbers = sum(np.size(value) for value in study.first.target.values())
    size = int(np.clip(_MOST_NUMBERS // numbers, _SMALLEST_SAMPLE, _SAMPLE))
    return min(size, study.scenario.members or size)


class DrawnTruths:
    """What the generator was given, as a few named numbers for each replicate.

    An error may follow any of them, even one that the solver's model lacks.
    """

    def __init__(self, study: Study) -> None:
        self.study = study
        self._rows: list[dict[str, float]] = []

    def first(self, count: int) -> dict[str, Array]:
        """Those that vary, for replicates 0 to `count`."""
        if not self.study.scenario.truth_varies:
            return {}
        truth_at = self.study.replicates.simulator.truth_at
        with preserved_globals():
            self._rows += [_as_numbers(truth_at(r)[0]) for r in range(len(self._rows), count)]
        columns = {
            name: np.array([row.get(name, 0.0) for row in self._rows[:count]])
            for name in self._rows[0]
        }
        return {name: values for name, values in columns.items() if np.ptp(values) > 0}


def _as_numbers(truth: Parameters) -> dict[str, float]:
    numbers = {}
    for name, value in truth.items():
        if not np.ndim(value):
            numbers[name] = float(value)
        elif np.size(value) <= _MOST_ENTRIES:
            numbers |= {f"{name}[{index}]": entry for index, entry in enumerate(np.ravel(value))}
        else:
            numbers |= {f"the mean of {name}": value.mean(), f"the spread of {name}": value.std()}
    return numbers
