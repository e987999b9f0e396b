"""The fits along one direction of doses, and where the forecast leaves a limit."""

import functools
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import scipy

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.limits import Limit
from crimecheck.studies.doses.margins import Margin, column_of
from crimecheck.studies.doses.point import SOUND_Z
from crimecheck.studies.stress.claims import GROWTH, tolerances_of, uses_defaults
from crimecheck.studies.stress.directions import NO_DOSE, Direction
from crimecheck.studies.stress.experiment import PairedExperiment
from crimecheck.studies.stress.forecast import BOTH, DoseForecast, Source
from crimecheck.studies.stress.sample import DosedFits

# Paired fits at a dose that the solver survives: one that fails or jumps must have a chance to
# show.
TO_SURVIVE = 16
Z = 1.96  # for 95% intervals
# Fits within this ratio of a dose speak for it. A forecast without controls is trusted this far.
_NEAR, _FURTHEST_STEP = 1.25, 8.0
# A search that has tried this many doses in one direction is not settling.
_MOST_SAMPLES = 10
_SMALLEST = 1e-12  # of the worst dose


class Irregular(Exception):
    """Fits fail or jump at this size, which no forecast can follow."""


class DoseReferee:
    """The forecast's margins to the limits. It is made anew whenever the baseline has grown."""

    def __init__(self, experiment: PairedExperiment, given: Mapping[str, Any]) -> None:
        self.experiment, self.given = experiment, given
        self.refresh()

    def refresh(self) -> None:
        baseline = self.experiment.baseline
        truth = {
            name: baseline.outcomes.of(name)["truth"][0] for name in baseline.outcomes.parameters
        }
        self.forecast = DoseForecast(baseline, truth)
        self.undosed = self.forecast.scores(self.experiment.population(NO_DOSE, 0.0), None, 0, BOTH)
        self.tolerances = tolerances_of(
            self.given, self.experiment.study, self.undosed, baseline.outcomes
        )

    def grow_baseline(self) -> None:
        self.experiment.extend(self.experiment.baseline, 2 * self.experiment.baseline.count)
        self.refresh()

    def margins(
        self,
        direction: Direction,
        size: float,
        sample: DosedFits | None,
        sources: Collection[Source],
    ) -> dict[Limit, Margin]:
        population = self.experiment.population(direction, size)
        rows = self.forecast.scores(population, sample, size, sources)
        if size and "baseline" in sources and uses_defaults(self.given):
            # A limit of twice the undosed error is as uncertain as that error.
            for limit in self.tolerances.limits:
                if limit.score in ("rmse", "metric"):
                    name = limit.parameter if limit.score == "rmse" else next(iter(rows))
                    key = f"{column_of(limit)}_mcse"
                    rows[name][key] = np.hypot(rows[name][key], GROWTH * self.undosed[name][key])
        return self.tolerances.margins_of_rows(rows, self.experiment.population_size)


class DosePath:
    """The fits that were made along one direction, and where the forecast crosses a limit."""

    def __init__(self, referee: DoseReferee, direction: Direction) -> None:
        self.referee, self.experiment = referee, referee.experiment
        self.direction, self.samples = direction, list[DosedFits]()
        self.worst = self._largest_possible()
        self._start = self._first_size() if self.worst else 0.0
        self._crossing: tuple[object, float] = (None, math.inf)

    def _largest_possible(self) -> float:
        """A dose may make no data, as an offset can make a count's mean negative."""
        size = self.direction.worst
        while size > math.sqrt(_SMALLEST) * self.direction.worst:
            try:
                self.experiment.draw(self.direction, size, 1, 0, 0)
                return size
            except CrimecheckError:
                size /= 2
        return 0.0

    def _first_size(self) -> float:
        """Where the data move by about one standard deviation in all: limits break near there."""
        small, draw = self.worst / 1000, self.experiment.draw
        undosed = draw(NO_DOSE, 0.0, 1, 0, 0)
        noise = np.std(undosed - self.experiment.clean(NO_DOSE, 0.0))
        if self.direction.is_random:
            moved = np.linalg.norm(draw(self.direction, small, 1, 0, 0) - undosed)
        else:
            clean = self.experiment.clean
            moved = np.linalg.norm(clean(self.direction, small) - clean(NO_DOSE, 0.0))
        if not moved or self.direction.on_noise(small):
            return self.worst / 4
        return float(min(small * (noise / moved) ** (1 / self.direction.power), self.worst))

    def nearest(self, size: float) -> DosedFits | None:
        return min(self.samples, key=lambda s: abs(math.log(s.size / size)), default=None)

    def near(self, size: float) -> DosedFits | None:
        sample = self.nearest(size)
        return sample if sample and 1 / _NEAR <= sample.size / size <= _NEAR else None

    def margins(self, size: float, sources: Collection[Source] = BOTH) -> dict[Limit, Margin]:
        return self.referee.margins(self.direction, size, self.nearest(size), sources)

    def crossing(self) -> float:
        """The first size at which the forecast leaves a limit; infinite if it never does."""
        state = self.referee.forecast, [sample.count for sample in self.samples]
        if self._crossing[0] != state:
            self._crossing = state, self._first_root(self._least_margin, self._start)
        return self._crossing[1]

    def _least_margin(self, size: float) -> float:
        return min(margin.margin for margin in self.margins(size, ()).values())

    def lower_bound(self, near: float) -> float:
        """No smaller size breaks the solver, as far as the fits and the mimic can say."""
        if not self.samples and not self.referee.forecast.follows_mimic:
            return 0.0
        return self.bound(Z, min(near, self._start))

    def survives(self) -> bool:
        """Whether enough fits at the worst dose show every score to be inside its limit."""
        sample = self.near(self.worst)
        tried = sample is not None and sample.count >= TO_SURVIVE
        return tried and closest(self.margins(self.worst))[1].z > SOUND_Z

    def bound(self, z: float, near: float) -> float:
        """The first size at which some score is within `z` errors of its limit, or past it."""
        return self._first_root(
            lambda size: min(m.z for m in self.margins(size).values()) - z, near
        )

    def _first_root(self, margin: Callable[[float], float], start: float) -> float:
        margin = functools.cache(margin)  # Brent's method asks for its two ends again
        low = min(start, self.worst) / 2
        while margin(low) <= 0:
            if (low := low / 4) < _SMALLEST * self.worst:
                return 0.0
        while low < self.worst:
            high = min(2 * low, self.worst)
            if margin(high) <= 0:
                return float(scipy.optimize.brentq(margin, low, high, xtol=low / 200))
            low = high
        return math.inf

    def next_size(self, wanted: float) -> float:
        """As near to `wanted` as the forecast can be trusted to lead."""
        size = min(wanted, self.worst)
        if not self.referee.forecast.follows_mimic:
            reached = max((sample.size for sample in self.samples), default=0.0)
            return min(size, reached * _FURTHEST_STEP) if reached else min(size, self._start)
        return size

    def fit(self, size: float, count: int) -> None:
        """See that `count` replicates have been fitted at this size, or near it."""
        sample = self.near(size) or DosedFits(self.direction, size)
        while self.experiment.baseline.count < count:
            self.referee.grow_baseline()
        if len(self.samples) == _MOST_SAMPLES or not size:
            raise Irregular
        self.experiment.extend(sample, count)
        if not self.referee.forecast.can_follow(sample):
            raise Irregular
        if sample not in self.samples:
            self.samples.append(sample)


def closest(margins: dict[Limit, Margin]) -> tuple[Limit, Margin]:
    """The limit that is fewest errors from being broken."""
    return min(margins.items(), key=lambda item: item[1].z)
