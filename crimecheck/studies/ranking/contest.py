"""Every solver on one scenario: the runs, and the standings that come of them."""

import itertools
from dataclasses import dataclass, field, replace

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.irregular import same_data
from crimecheck.core.outcomes import Outcomes
from crimecheck.execution.study import Study
from crimecheck.execution.workers import Workers
from crimecheck.runner.contestant import Contestant
from crimecheck.runner.gathering import gathered
from crimecheck.runner.replicates import NothingSucceeded, outcomes_of, twin_of
from crimecheck.runner.result import Run
from crimecheck.runner.run import checked_length, run_study, study_of
from crimecheck.runner.stored import RunCache
from crimecheck.scoring.summary import summarise
from crimecheck.studies.ranking.criteria import Criterion, RmsError, criterion_of
from crimecheck.studies.ranking.entries import NamedSolver
from crimecheck.studies.ranking.evidence import Risk
from crimecheck.studies.ranking.standings import Standings, duel, standings_of

# A loser stays one, but a leader may owe its lead to not having gone wild yet, and no test can see
# that. So it is not stopped before this many fits, which show a 1-in-100 mishap 92% of the time.
FEWEST_FOR_A_WINNER = 256


@dataclass(frozen=True)
class ContestRules:
    """The arguments of `cc.benchmark`, and `comparisons`: the pairs of solvers in all scenarios."""

    rank_by: str
    replicates: int | None
    comparisons: int
    twin: bool
    stop_early: bool
    seed: int
    level: float
    timeout: float | None
    rebuild: bool
    holdout: bool
    allow_crime: str | None


@dataclass(frozen=True, eq=False)
class Contest:
    """How the solvers did on one scenario.

    runs: by solver, but for those whose every fit failed; `broken` says why these did.
    honest: the standings on the scenario's data.
    trade_offs: each (solver, parameter) for which the winner, by several parameters, is beaten.
    crime: the standings of the solvers that have a twin; `no_twin` says why the others have none.
    """

    criterion: Criterion
    replicates: int
    runs: dict[str, Run]
    honest: Standings
    trade_offs: list[tuple[str, str]]
    crime: Standings
    broken: dict[str, str]
    no_twin: dict[str, str]

    @property
    def reversals(self) -> list[tuple[str, str]]:
        """Each (better, worse) that is established, where under the crime the opposite is too."""
        under_crime = set(self.crime.wins)
        return [
            (better, worse) for better, worse in self.honest.wins if (worse, better) in under_crime
        ]


@dataclass
class Referee:
    """Holds one scenario's contest."""

    scenario: Contestant
    solvers: dict[str, NamedSolver]
    rules: ContestRules
    workers: Workers
    keeper: RunCache | None
    _studies: dict[str, Study] = field(default_factory=dict)
    _runs: dict[str, Run] = field(default_factory=dict)
    _counts: dict[str, int] = field(default_factory=dict)
    _broken: dict[str, str] = field(default_factory=dict)
    _no_twin: dict[str, str] = field(default_factory=dict)

    def contest(self) -> Contest:
        """Fit, look at the standings, and go on with the solvers whose rank is still open."""
        first = self._study(next(iter(self.solvers)))
        criterion = criterion_of(self.rules.rank_by, first)
        most = checked_length(first, self.rules.replicates)
        risk = Risk(self.rules.comparisons, most, first.scenario.members or 1)
        going = list(self.solvers)
        for count in risk.looks() if self.rules.stop_early else [most]:
            # A look may unsettle a solver that was stopped, which then has to catch up.
            while behind := [name for name in going if self._counts.get(name, 0) < count]:
                for name in behind:
                    self._fit(name, count, criterion)
                if not self._runs:
                    raise CrimecheckError(next(iter(self._broken.values())))
                honest, crime = self._standings(criterion, risk)
                going = [name for name in self.solvers if not self._may_stop(name, honest, crime)]
        if all(place.failed == place.fits for place in honest.places.values()):
            raise CrimecheckError(
                f"No solver has a value for {criterion.title}, so they cannot be ranked by it. "
                "Coverage needs intervals, and a metric must give a number."
            )
        return Contest(
            criterion=criterion,
            replicates=risk.replicates,
            runs=self._runs,
            honest=honest,
            trade_offs=self._trade_offs(criterion, honest, risk),
            crime=crime,
            broken=self._broken,
            no_twin=self._no_twin,
        )

    def _may_stop(self, name: str, honest: Standings, crime: Standings) -> bool:
        if name in honest.first and self._counts[name] < FEWEST_FOR_A_WINNER:
            return False
        return honest.is_settled(name) and crime.is_settled(name)

    def _trade_offs(
        self, criterion: Criterion, honest: Standings, risk: Risk
    ) -> list[tuple[str, str]]:
        """One score for several parameters can hide that the winner is worse at some of them."""
        winner, *tied = honest.first
        if tied or len(criterion.names) == 1:
            return []
        risk = replace(risk, comparisons=risk.comparisons * len(criterion.names))
        found = []
        for rival, parameter in itertools.product(self._runs, criterion.names):
            pair = {name: self._runs[name].outcomes for name in (rival, winner)}
            if rival != winner and duel(RmsError((parameter,)), pair, risk).better == rival:
                found.append((rival, parameter))
        return found

    def _study(self, name: str) -> Study:
        """It is built just before its run, so that a store sees the files which that reads."""
        if name in self._studies:
            return self._studies[name]
        entry, rules = self.solvers[name], self.rules
        source = replace(self.scenario, label=name)
        if entry.solver is not None:
            source = replace(source, solver=entry.solver, solver_target=entry.target)
        study = study_of(
            source, rules.seed, rules.level, rules.timeout, rules.rebuild, rules.holdout
        )
        first = next(iter(self._studies.values()), study)
        if study.is_repeatable and not same_data(first.first.clean, study.first.clean):
            raise CrimecheckError(
                "The scenario makes other data each time that it is built, so the solvers would "
                "not meet the same problem. Seed what its function draws, or pass the Scenario."
            )
        self._studies[name] = study
        return study

    def _fit(self, name: str, count: int, criterion: Criterion) -> None:
        """Bring one solver's run, and its twin, to `count` replicates."""
        study, so_far = self._study(name), self._runs.get(name)
        self._counts[name] = count
        if so_far is not None and self.keeper is None:
            self._runs[name] = _lengthened(so_far, count, self.workers)
            return
        keeper = self.keeper
        if keeper is not None and so_far is not None:
            keeper = replace(keeper, fresh=False)  # the last look's fits are fresh enough
        twin = so_far.twin is not None if so_far else self._may_have_twin(name, criterion)
        try:
            self._runs[name] = self._run(name, study, count, twin, keeper)
            self._broken.pop(name, None)
        except NothingSucceeded as error:
            self._broken[name] = _without_replay(error)
            self._runs.pop(name, None)

    def _run(self, name: str, study: Study, count: int, twin: bool, keeper: RunCache | None) -> Run:
        """A twin that cannot be run does not cost the solver its honest rank."""
        waiver = self.rules.allow_crime
        try:
            return run_study(
                study, count, self.workers, twin=twin, allow_crime=waiver, keeper=keeper
            )
        except NothingSucceeded as error:
            if not error.in_twin:
                raise
            self._no_twin[name] = _without_replay(error)
        return run_study(study, count, self.workers, allow_crime=waiver, keeper=keeper)

    def _may_have_twin(self, name: str, criterion: Criterion) -> bool:
        """Whether its twin can be built and has the score. If not, the reason is kept."""
        if not self.rules.twin:
            return False
        try:
            twin = twin_of(self._study(name), self.workers)
        except CrimecheckError as error:
            self._no_twin[name] = str(error)
            return False
        scored = {*twin.tabulator.shapes, *twin.tabulator.metrics}
        if lacking := [part for part in criterion.names if part not in scored]:
            self._no_twin[name] = f"The model does not take {lacking[0]}."
        return not lacking

    def _standings(self, criterion: Criterion, risk: Risk) -> tuple[Standings, Standings]:
        """On the scenario's data, and under the crime among the solvers that have a twin."""
        honest = {
            name: self._runs[name].outcomes if name in self._runs else Outcomes()
            for name in self.solvers
        }
        crime = {name: run.twin.outcomes for name, run in self._runs.items() if run.twin}
        return standings_of(criterion, honest, risk), standings_of(criterion, crime, risk)


def _without_replay(error: NothingSucceeded) -> str:
    """A command names the solver, and stays. A call of `cc.replay` would fit the scenario's own."""
    return str(error).partition("\n  cc.replay(")[0]


def _lengthened(run: Run, count: int, workers: Workers) -> Run:
    """The run and its twin, with the further replicates that make `count`."""
    chunks = outcomes_of(run.study, [range(run.outcomes.attempted, count)], workers)
    outcomes = gathered(run.study, count, chunks, run.outcomes)
    twin = _lengthened(run.twin, count, workers) if run.twin else None
    return replace(run, outcomes=outcomes, summary=summarise(outcomes), twin=twin)
