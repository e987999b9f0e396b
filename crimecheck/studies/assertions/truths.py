"""The truths of an assertion's replicates, had without a call of the generator."""

from functools import cached_property

import numpy as np

from crimecheck.core.layout import stack
from crimecheck.core.seeds import preserved_globals
from crimecheck.core.types import Array, Parameters
from crimecheck.execution.study import Study
from crimecheck.runner.variance.means import LONG_RUN

_MOST_ENDS = 6  # of the drawn truths' ranges, at which the solver is tried
# A hundred draws leave about six gaps that hold more than this share of the truths.
MOST_GAPS, _NARROW_GAP = 8, 0.025
_ORDERED = 2.0  # Kolmogorov's statistic: a shuffled list exceeds it under once in 1,000
_MOST_ENTRIES = 6  # of an array whose entries are followed one by one
# Truths that are drawn to find their typical size, to a few per cent; fewer if they are large.
_SAMPLE, _SMALLEST_SAMPLE, _MOST_NUMBERS = 400, 8, 4_000_000


def sample_of_targets(study: Study) -> Parameters:
    """The true value of each scored quantity, along a leading axis of replicates."""
    replicates, members = np.arange(sample_size(study)), study.scenario.members
    if members:  # from end to end, since a list may be sorted
        replicates = replicates * members // replicates.size
    truth_at = study.replicates.simulator.truth_at
    with preserved_globals():
        targets: Parameters = stack([truth_at(replicate)[1] for replicate in replicates.tolist()])
    return targets | {name: derived(targets) for name, derived in study.tabulator.derived.items()}


def sample_size(study: Study) -> int:
    """How many replicates stand for all the truths."""
    if not study.scenario.truth_varies:
        return 1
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

    @property
    def are_drawn(self) -> bool:
        """Whether each replicate has a new truth, and not one from a list."""
        return self.study.scenario.truth_varies and not self.study.scenario.members

    def ends(self) -> list[int]:
        """The replicates with the highest and the lowest truths, among a few hundred."""
        drawn = self.first(sample_size(self.study)).values()
        ends = [int(end(values)) for values in drawn for end in (np.argmax, np.argmin)]
        return list(dict.fromkeys(ends))[:_MOST_ENDS]

    def unmet(self, count: int) -> list[int]:
        """Later replicates whose truths lie where the first `count` have none.

        They are the ends of each range, and then the middles of its widest gaps.
        """
        chosen = [end for end in self.ends() if end >= count]
        drawn = self.first(max(sample_size(self.study), count)).values()
        if not (ranks := [np.sort(values).searchsorted(values) / values.size for values in drawn]):
            return chosen
        places = np.column_stack(ranks[:_MOST_ENDS])
        for _ in range(MOST_GAPS):
            met = places[[*range(count), *chosen]]
            distances = np.abs(places[count:, None] - met).min(axis=1).max(axis=1, initial=0)
            if distances.max(initial=0) <= _NARROW_GAP / 2:
                break
            chosen.append(count + int(distances.argmax()))
        return chosen

    @cached_property
    def fewest_to_meet(self) -> int:
        """The fits that a list of truths needs: one for each, unless it is long and in no order."""
        members = self.study.scenario.members or 0
        if members <= LONG_RUN or has_no_chance(self.study):
            return members
        for values in self.first(members).values():
            start, whole = np.sort(values[:LONG_RUN]), np.sort(values)
            gaps = (
                np.searchsorted(start, whole) / LONG_RUN - np.searchsorted(whole, whole) / members
            )
            if np.abs(gaps).max() > _ORDERED / np.sqrt(LONG_RUN):
                return members
        return LONG_RUN


def has_no_chance(study: Study) -> bool:
    """Whether the data are the same whatever the seed, and the solver takes no `rng`."""
    scenario = study.scenario
    drawn = scenario.is_stored or (scenario.truth_varies and not scenario.members)
    return not (scenario.noise is not None or study.is_random or drawn or study.fitter.takes_rng)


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
