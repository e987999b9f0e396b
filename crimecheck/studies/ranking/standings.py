"""From the outcomes of several solvers on the same data to their ranks."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from crimecheck.core.limits import DEFAULT_MAX_FAILURES
from crimecheck.core.outcomes import Outcomes
from crimecheck.core.types import Array
from crimecheck.scoring.scores import mean_of
from crimecheck.studies.ranking.criteria import Criterion
from crimecheck.studies.ranking.evidence import SECOND_TRY, Risk, p_value

# A solver that fails on this much more of the data than another is never ranked above it, however
# good its other answers are. It is the share of failures that a check allows by default.
MOST_EXTRA_FAILURES = DEFAULT_MAX_FAILURES


@dataclass(frozen=True)
class Duel:
    """Two solvers on the data sets that both were given.

    difference, mcse: the first's score less the second's, and the paired Monte Carlo error of that.
    better: the one that is shown to be better; "" for a tie.
    """

    solver: str
    baseline: str
    difference: float
    mcse: float
    pairs: int
    better: str


@dataclass(frozen=True)
class Standing:
    """One solver's standing. `failed` counts its failed fits and missing values, of `fits`."""

    score: float
    mcse: float
    rank: int
    fits: int
    failed: int


@dataclass(frozen=True)
class Standings:
    """Every solver's place, best first, and every pair's duel."""

    places: dict[str, Standing]
    duels: list[Duel]

    @property
    def first(self) -> list[str]:
        """The solvers of rank 1."""
        return [name for name, place in self.places.items() if place.rank == 1]

    @property
    def contenders(self) -> list[str]:
        """Those of rank 1 that no other is shown to beat; or all of them, if there is none."""
        beaten = {worse for _, worse in self.wins}
        return [name for name in self.first if name not in beaten] or self.first

    @property
    def wins(self) -> list[tuple[str, str]]:
        """Each (better, worse) that is established."""
        return _wins(self.duels)

    def is_settled(self, solver: str) -> bool:
        """Whether it is shown to be better or worse than each of the others."""
        return all(duel.better for duel in self.duels if solver in (duel.solver, duel.baseline))


def standings_of(criterion: Criterion, outcomes: Mapping[str, Outcomes], risk: Risk) -> Standings:
    """Rank the solvers. One whose every fit failed has empty outcomes."""
    duels = [
        duel(criterion, {name: outcomes[name] for name in pair}, risk)
        for pair in itertools.combinations(outcomes, 2)
    ]
    ranks = ranks_of(list(outcomes), _wins(duels))
    longest = max(outcomes.values(), key=lambda fits: fits.attempted, default=Outcomes())
    terms = {
        name: criterion.terms(fits, _data_sets(fits if fits.attempted else longest))
        for name, fits in outcomes.items()
    }
    places, losses = {}, {}
    for name, own in terms.items():
        score, mcse, losses[name] = np.nan, np.nan, np.inf
        if not _lost(own).all():
            # Those above it count too, so that failures cannot buy a better score than theirs.
            rivals = [terms[other] for other in terms if ranks[other] < ranks[name]]
            rivals.append(_steadiest_rival(criterion, terms, name))
            charged = criterion.charged(own, np.vstack(rivals))
            score, influence = criterion.score(charged)
            mcse, losses[name] = float(mean_of(influence)[1]), criterion.loss(charged)
        places[name] = Standing(score, mcse, ranks[name], len(own), int(_lost(own).sum()))
    order = sorted(places, key=lambda name: (ranks[name], losses[name]))
    return Standings({name: places[name] for name in order}, duels)


def duel(criterion: Criterion, pair: Mapping[str, Outcomes], risk: Risk) -> Duel:
    """Compare two solvers. No third has a say in it, so a wild one cannot blur the rest."""
    (solver, first), (baseline, second) = pair.items()
    shorter = min(first, second, key=lambda fits: fits.attempted or np.inf)
    replicates = _data_sets(shorter)
    if first.attempted and second.attempted:  # twins from two models may lose other simulations
        replicates = np.intersect1d(_data_sets(first), _data_sets(second))
    mine, theirs = criterion.terms(first, replicates), criterion.terms(second, replicates)
    if not replicates.size:
        return Duel(solver, baseline, np.nan, np.nan, 0, "")
    level = risk.level(shorter.attempted)
    better = ""
    if _is_better(criterion, mine, theirs, level):
        better = solver
    elif _is_better(criterion, theirs, mine, level):
        better = baseline
    if better and not _has_kept_its_lead(criterion, pair, better):
        better = ""
    if _lost(mine).all() or _lost(theirs).all():
        return Duel(solver, baseline, np.nan, np.nan, replicates.size, better)
    score, influence = criterion.score(criterion.charged(mine, theirs))
    other, other_influence = criterion.score(criterion.charged(theirs, mine))
    with np.errstate(all="ignore"):
        mcse = float(mean_of(influence - other_influence)[1])
    return Duel(solver, baseline, score - other, mcse, replicates.size, better)


def ranks_of(solvers: list[str], wins: list[tuple[str, str]]) -> dict[str, int]:
    """1, 2, 2, 4: a rank ends only where all above are shown to be better than all below.

    Counting each solver's defeats would part two equal solvers whenever a third is shown to beat
    one of them and not quite the other.
    """
    won = set(wins)
    order = sorted(solvers, key=lambda name: -sum(better == name for better, _ in won))
    ranks, rank = {}, 1
    for above, name in enumerate(order):
        if won.issuperset(itertools.product(order[:above], order[above:])):
            rank = above + 1
        ranks[name] = rank
    return ranks


def _is_better(criterion: Criterion, mine: Array, theirs: Array, level: float) -> bool:
    """Whether the first is shown to be better: by failing far less, or else by its score."""
    fewer_failures = _lost(theirs).astype(float) - _lost(mine)
    if fewer_failures.mean() < -MOST_EXTRA_FAILURES:
        return False
    if p_value(fewer_failures - MOST_EXTRA_FAILURES) < level / SECOND_TRY:
        return True
    if _lost(mine).all() or _lost(theirs).all():
        return bool(fewer_failures.mean() > 1 / 2)  # mostly answering beats never answering
    leads = criterion.leads(criterion.charged(mine, theirs), criterion.charged(theirs, mine))
    return all(p_value(lead) < level for lead in leads)


def _has_kept_its_lead(criterion: Criterion, pair: Mapping[str, Outcomes], better: str) -> bool:
    """A solver that went on after its rival was stopped may have come to grief since."""
    (worse,) = pair.keys() - {better}
    mine, theirs = (criterion.terms(pair[name], _data_sets(pair[name])) for name in (better, worse))
    if len(mine) <= len(theirs) or _lost(theirs).all():
        return True
    if _lost(mine).mean() > _lost(theirs).mean() + MOST_EXTRA_FAILURES:
        return False
    mine, theirs = criterion.charged(mine, theirs), criterion.charged(theirs, mine)
    return criterion.loss(mine) < criterion.loss(theirs)


def _wins(duels: list[Duel]) -> list[tuple[str, str]]:
    return [
        (duel.better, duel.baseline if duel.better == duel.solver else duel.solver)
        for duel in duels
        if duel.better
    ]


def _data_sets(outcomes: Outcomes) -> Array:
    """The replicates that a solver was given. A failed simulation is no fault of any solver's."""
    failed = [failure.replicate for failure in outcomes.failures if failure.kind != "simulation"]
    return np.union1d(outcomes.replicate, np.array(failed, dtype=int))


def _lost(terms: Array) -> Array:
    return np.asarray(np.isnan(terms).any(axis=1))


def _steadiest_rival(criterion: Criterion, terms: dict[str, Array], solver: str) -> Array:
    """The terms of the other solver that failed least, and of several such, the best."""
    rivals = [own for name, own in terms.items() if name != solver and not _lost(own).all()]
    return min(
        rivals,
        key=lambda own: (_lost(own).mean(), criterion.loss(own[~_lost(own)])),
        default=terms[solver],
    )
