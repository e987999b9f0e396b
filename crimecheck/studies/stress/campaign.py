"""All the effects of one stress test, searched in turn within one allowance."""

import contextlib
import math
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from crimecheck.core.layout import from_outputs
from crimecheck.core.outcomes import Outcomes
from crimecheck.core.readable import duration
from crimecheck.core.seeds import Stream, preserved_globals, seed_globals
from crimecheck.core.types import Data, Parameters
from crimecheck.effects.signal import Signal
from crimecheck.execution.freedom import MOST_EXTRA_CALLS
from crimecheck.execution.needs import Need
from crimecheck.execution.study import Study
from crimecheck.execution.workers import Workers
from crimecheck.runner.replicates import nothing_succeeded, outcomes_of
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
from crimecheck.studies.stress.plain import CALLS_TO_GLANCE, PlainSearch
from crimecheck.studies.stress.sample import Quantity
from crimecheck.studies.stress.search import MOST_UNDOSED, EffectSearch

# Undosed fits: usually, and the fewest from which a spread is worth having. They take no more than
# this share of a small allowance.
_UNDOSED, _FEWEST_UNDOSED, _UNDOSED_SHARE = 64, 8, 0.4
FEWEST_CALLS = math.ceil(_FEWEST_UNDOSED / _UNDOSED_SHARE)
# Without a forecast, this many undosed fits give the error that may double, to 5%.
_PLAIN_UNDOSED = 200
_TIME_IN_FITS = 0.7  # the share of a slow solver's time that is left once forecasts are made
# The calls for each effect, as measured on fits of two to four parameters. With a forecast: for a
# rough dose, and for a sharp one, undosed fits included. Without: for `breakdown`'s search.
_FOR_A_ROUGH_DOSE, _FOR_A_SHARP_DOSE, _FOR_A_SEARCH = 5, 22, 600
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
        self._seems_sound = False
        self._seconds_a_fit = 0.0  # measured only where time is limited

    @property
    def affordable(self) -> float:
        """The calls that there should still be time for. Only the allowance itself stops a fit."""
        seconds, pace = max(self.allowance.seconds_left, 0.0), self._seconds_a_fit
        return min(self.allowance.left, _TIME_IN_FITS * seconds / pace if pace else math.inf)

    def time_a_fit(self) -> None:
        """Learn how many calls a limit of time allows. It may raise `BudgetSpent`."""
        if self.allowance.seconds_left == math.inf:
            return
        for _ in range(2):  # the first fit also pays for imports, compiling and starting workers
            self.allowance.take(1)
            started = time.perf_counter()
            list(outcomes_of(self.study, [range(1)], self.workers))
            self._seconds_a_fit = time.perf_counter() - started

    def shortfall(self, effects: int) -> str:
        """What the budget can show of so many effects, and what to change; "" if it reaches all."""
        calls, pace = self.affordable, self._seconds_a_fit
        if calls == math.inf:
            return ""
        if self.may_forecast:
            reached, needed = calls / _FOR_A_ROUGH_DOSE, _UNDOSED + effects * _FOR_A_SHARP_DOSE
            shows = f"rough doses for about {reached:.0f}"
        else:
            reached, needed = calls / _FOR_A_SEARCH, _PLAIN_UNDOSED + effects * _FOR_A_SEARCH
            dosed = calls if self._plain_tolerances else (1 - _UNDOSED_SHARE) * calls
            shows = f"a bound on the dose for {min(dosed / CALLS_TO_GLANCE, effects):.0f}"
        if reached >= effects:
            return ""
        lasting = f", in {duration(needed * pace / _TIME_IN_FITS)}" if pace else ""
        return (
            f"The budget allows about {calls:,.0f} solver calls, which may give {shows} of the "
            f"{effects} effects. To settle all, allow about {needed:,} calls{lasting} (max_calls, "
            "max_time); or name fewer effects, the most important first."
        )

    def start(self) -> None:
        """Make the undosed fits, which set the limits. It may raise `BudgetSpent`."""
        study, allowance = self.study, self.allowance
        allowance.take(MOST_EXTRA_CALLS)  # the first fit may probe how the solver finds its errors
        share = _UNDOSED_SHARE * max(allowance.calls + self.affordable, FEWEST_CALLS)
        outcomes = Outcomes()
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
        count = int(min(_PLAIN_UNDOSED, share))
        if outcomes.attempted:
            if count > outcomes.attempted:
                experiment.extend(experiment.baseline, count)
            outcomes = experiment.baseline.outcomes
        else:
            outcomes = collect(study, allowance.take(count), self.workers)
        summary = summarise(outcomes)
        self._plain_undosed = summary.to_dict("index")
        self._plain_tolerances = tolerances_of(self.given, study, self._plain_undosed, outcomes)
        margins = self._plain_tolerances.margins(summary, outcomes.attempted)
        self._seems_sound = closest(margins)[1].z > 0

    @property
    def undosed(self) -> Mapping[str, Any]:
        """A summary's rows at no dose, by parameter."""
        return self.referee.undosed if self.referee else self._plain_undosed

    @property
    def may_forecast(self) -> bool:
        """Whether nothing so far, in the scenario or its undosed fits, rules a forecast out."""
        return self._plain_tolerances is None and self._can_pair()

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
        is_short = self.affordable < _FOR_A_SEARCH * len(irregular)
        if is_short and (self.referee or self._seems_sound):
            found |= {name: self.plain.glance(directions[name][0]) for name in irregular}
        for index, name in enumerate(irregular):
            # Equal shares of a short budget would settle nothing, so it goes to the first few.
            sharing = max(min(len(irregular) - index, self.affordable / _FOR_A_SEARCH), 1)
            with self.allowance.keeping(1 - 1 / sharing):
                searched = self.plain.find(directions[name])
            if searched.status == "already-broken":
                return dict.fromkeys(directions, searched)
            found[name] = _sharper(searched, found.get(name, EffectFinding()))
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
            # While the solver seems broken without a dose, the calls have no other use.
            most = (self.allowance.calls + self.affordable) / 2 if margin.z > 0 else math.inf
            if margin.z > SOUND_Z or 2 * baseline.count > min(MOST_UNDOSED, most):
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


def _sharper(searched: EffectFinding, glanced: EffectFinding) -> EffectFinding:
    """A search that was cut short may know less than the glance before it."""
    if searched.status == "breaks" and glanced.status == "breaks":
        return searched if searched.size <= glanced.size else glanced
    return glanced if glanced.status == "breaks" or searched.status == "undecided" else searched


def signal_of(study: Study) -> Signal:
    """The generator's output at the first truth. Every call of it gets the same random numbers."""

    def generate(x: Any, truth: Parameters) -> Data:
        scenario = study.scenario
        with preserved_globals():
            seed_globals(study.seed, Stream.TRUTH, 0)
            return (scenario if x is scenario.x else scenario.replace(x=x)).generate(truth)

    return Signal(generate, study.scenario.x, study.first.truth)
