"""All the effects of one stress test, searched in turn within one allowance."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from crimecheck.core.layout import from_outputs
from crimecheck.core.seeds import Stream, preserved_globals, seed_globals
from crimecheck.core.types import Data, Parameters
from crimecheck.effects.signal import Signal
from crimecheck.execution.freedom import MOST_EXTRA_CALLS
from crimecheck.execution.needs import Need
from crimecheck.execution.study import Study
from crimecheck.execution.workers import Workers
from crimecheck.runner.replicates import nothing_succeeded
from crimecheck.runner.run import collect
from crimecheck.scoring.summary import summarise
from crimecheck.studies.allowance import Allowance, BudgetSpent
from crimecheck.studies.doses.margins import Tolerances
from crimecheck.studies.doses.point import BROKEN_Z, SOUND_Z
from crimecheck.studies.stress.claims import tolerances_of
from crimecheck.studies.stress.directions import NO_DOSE, Direction
from crimecheck.studies.stress.experiment import PairedExperiment
from crimecheck.studies.stress.finding import EffectFinding
from crimecheck.studies.stress.forecast import BOTH
from crimecheck.studies.stress.path import DoseReferee, Irregular, closest
from crimecheck.studies.stress.plain import PlainSearch
from crimecheck.studies.stress.sample import Quantity
from crimecheck.studies.stress.search import MOST_UNDOSED, EffectSearch

# Undosed fits: usually, and the fewest from which a spread is worth having. They take no more than
# this share of a small allowance.
_UNDOSED, _FEWEST_UNDOSED, _UNDOSED_SHARE = 64, 8, 0.4
FEWEST_CALLS = math.ceil(_FEWEST_UNDOSED / _UNDOSED_SHARE)
# Without a forecast, this many undosed fits give the error that may double, to 5%.
_PLAIN_UNDOSED = 200
_WORST_OF_ANY_SHAPE = 0.5  # of the signal's range


class Campaign:
    """`referee` is None where no forecast applies, and every effect then goes to `breakdown`."""

    def __init__(
        self, study: Study, given: Mapping[str, Any], workers: Workers, allowance: Allowance
    ) -> None:
        self.study, self.given, self.workers, self.allowance = study, given, workers, allowance
        self.signal = signal_of(study)
        self.referee: DoseReferee | None = None
        self.searches: dict[str, EffectSearch] = {}
        self._plain_tolerances: Tolerances | None = None
        self._plain_undosed: Mapping[Any, Any] = {}

    def start(self) -> None:
        """Make the undosed fits, which set the limits. It may raise `BudgetSpent`."""
        study, allowance = self.study, self.allowance
        allowance.take(MOST_EXTRA_CALLS)  # the first fit may probe how the solver finds its errors
        share = _UNDOSED_SHARE * allowance.max_calls
        if self._can_pair():
            experiment = PairedExperiment(study, self.signal, self.workers, allowance)
            experiment.extend(experiment.baseline, int(min(_UNDOSED, share)))
            outcomes = experiment.baseline.outcomes
            if not outcomes.replicate.size:
                raise nothing_succeeded(study, outcomes.failures)
            if outcomes.replicate.size >= _FEWEST_UNDOSED:
                self.referee = DoseReferee(experiment, self.given)
            if self.referee and self.referee.forecast.is_regular(
                experiment.population(NO_DOSE, 0.0)
            ):
                return
        self.referee = None
        count = allowance.take(int(min(_PLAIN_UNDOSED, share)))
        self._plain_undosed = summarise(collect(study, count, self.workers)).to_dict("index")
        self._plain_tolerances = tolerances_of(self.given, study, self._plain_undosed)

    @property
    def undosed(self) -> Mapping[str, Any]:
        """A summary's rows at no dose, by parameter."""
        return self.referee.undosed if self.referee else self._plain_undosed

    def _can_pair(self) -> bool:
        """A forecast needs one noise-free signal, and limits on scores that it follows."""
        study, scenario = self.study, self.study.scenario
        if scenario.truth_varies or study.why_not(Need.DETERMINISTIC, Need.REGULAR):
            return False
        has_field = any(study.tabulator.shapes.values())
        bounds_bias = any(self.given.get(key) is not None for key in ("max_bias", "max_rel_bias"))
        return self.given.get("max_failures") is None and not (has_field and bounds_bias)

    @property
    def plain(self) -> PlainSearch:
        tolerances = self.referee.tolerances if self.referee else self._plain_tolerances
        assert tolerances is not None
        return PlainSearch(self.study, tolerances, self.workers, self.allowance)

    def find(self, directions: Mapping[str, list[Direction]]) -> dict[str, EffectFinding]:
        """What each effect does, as far as the allowance goes."""
        if self.referee and (undosed := self._without_a_dose(self.referee)):
            return dict.fromkeys(directions, undosed)
        irregular = self._forecast(self.referee, directions) if self.referee else list(directions)
        found = {name: search.finding() for name, search in self.searches.items()}
        irregular = [name for name in irregular if directions[name][0].shape is None]
        for index, name in enumerate(irregular):
            with self.allowance.keeping(1 - 1 / (len(irregular) - index)):
                found[name] = self.plain.find(directions[name])
            if found[name].status == "already-broken":
                return dict.fromkeys(directions, found[name])
        return {name: found.get(name, EffectFinding()) for name in directions}

    def _without_a_dose(self, referee: DoseReferee) -> EffectFinding | None:
        """The answer for every effect, if the solver is not sound to begin with."""
        baseline = referee.experiment.baseline
        while True:
            limit, margin = closest(referee.margins(NO_DOSE, 0.0, None, BOTH))
            if margin.z < BROKEN_Z:
                noticed = referee.experiment.noticed(baseline, 0.0)
                return EffectFinding(
                    "already-broken", NO_DOSE, 0.0, (0.0, 0.0), limit, noticed, True
                )
            affordable = 2 * baseline.count <= min(MOST_UNDOSED, self.allowance.max_calls / 2)
            if margin.z > SOUND_Z or not affordable:
                return None if margin.z > 0 else EffectFinding()
            try:
                referee.grow_baseline()
            except BudgetSpent:
                return EffectFinding()

    def _forecast(
        self, referee: DoseReferee, directions: Mapping[str, list[Direction]]
    ) -> list[str]:
        """Step each search in turn until all are done. It returns the effects that need `plain`."""
        searches = {name: EffectSearch(referee, ways) for name, ways in directions.items()}
        self.searches = {name: search for name, search in searches.items() if search.paths}
        irregular, busy = [], True
        with contextlib.suppress(BudgetSpent):
            # A search that was done may have more to do, once another has grown the baseline.
            while busy:
                busy = False
                for name, search in list(self.searches.items()):
                    try:
                        busy |= search.step()
                    except Irregular:
                        irregular.append(name)
                        del self.searches[name]
        return irregular

    def worst_shapes(self) -> list[Direction]:
        """For each number that is judged, the discrepancy that moves it most for its size.

        That is the solver's own gradient, which is known where its fits follow the mimic. Each
        has the signal's range as its root mean square.
        """
        referee = self.referee
        if (
            referee is None
            or referee.experiment.mimic is None
            or not referee.forecast.follows_mimic
        ):
            return []
        layout, signal = referee.experiment.layout, self.signal
        ones = {
            name: np.full_like(array, 1 + 1j if array.dtype.kind == "c" else 1)
            for name, array in signal.arrays.items()
        }
        ranges = layout.flatten(
            from_outputs({name: signal.ranges[name] * ones[name] for name in ones})
        )
        points, directions = sum(array.size for array in ones.values()), []
        for name in dict.fromkeys(limit.parameter for limit in referee.tolerances.limits):
            if response := referee.forecast.responses.get(Quantity(name, "error")):
                pull = ranges * referee.experiment.mimic.gradient(response.weights)
                if not pull.any():  # such as a noise level, which has no gradient to follow
                    return []
                shape = ranges * pull * np.sqrt(points) / np.linalg.norm(pull)
                directions += [Direction({}, _WORST_OF_ANY_SHAPE, sign * shape) for sign in (1, -1)]
        return directions


def signal_of(study: Study) -> Signal:
    """The generator's output at the first truth. Every call of it gets the same random numbers."""

    def generate(x: Any, truth: Parameters) -> Data:
        scenario = study.scenario
        with preserved_globals():
            seed_globals(study.seed, Stream.TRUTH, 0)
            return (scenario if x is scenario.x else scenario.replace(x=x)).generate(truth)

    return Signal(generate, study.scenario.x, study.first.truth)
