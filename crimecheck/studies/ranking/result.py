"""What a benchmark gives back."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from crimecheck.core.readable import duration, plus_minus, share, titled
from crimecheck.core.result import Result
from crimecheck.detection.judge import Audit
from crimecheck.runner.result import Run
from crimecheck.studies.ranking import text
from crimecheck.studies.ranking.contest import Contest, ContestRules
from crimecheck.studies.ranking.standings import Standings

TABLE = ["scenario", "solver", "score", "score_mcse", "rank", "twin_score", "twin_rank", "seconds"]
_DIFFERENCES = ["scenario", "twin", "solver", "baseline", "difference", "mcse", "pairs", "better"]


@dataclass(frozen=True, eq=False, repr=False)
class Benchmark(Result):
    """Solvers ranked on each scenario, with and without the crime.

    Attributes
    ----------
    table : DataFrame
        A row for each scenario and solver, best first. Solvers that tie share a rank.
    details : DataFrame
        The same with `twin_score_mcse`, `fits`, `failed`, `verdict` and `leaked`.
    differences : DataFrame
        Every pair of solvers, with the paired error of their difference.
    reversals : DataFrame
        The pairs that the crime is shown to put in the wrong order.
    runs, audits : dict
        By (scenario, solver).
    errors : dict
        Scenario -> why it has no ranking.

    Examples
    --------
    >>> import crimecheck as cc
    >>> ranked = cc.benchmark("linear/curvature", {"a": None, "b": None}, 20)
    >>> list(ranked.table["rank"])
    [1, 1]
    """

    contests: dict[str, Contest]
    errors: dict[str, str]
    rules: ContestRules

    @property
    def name(self) -> str:
        """The scenario's, or how many there are."""
        count = len(self.contests)
        return next(iter(self.contests)) if count == 1 else f"{count} scenarios"

    @cached_property
    def runs(self) -> dict[tuple[str, str], Run]:
        return {
            (scenario, solver): run
            for scenario, contest in self.contests.items()
            for solver, run in contest.runs.items()
        }

    @property
    def audits(self) -> dict[tuple[str, str], Audit]:
        return {key: run.audit for key, run in self.runs.items()}

    @cached_property
    def details(self) -> pd.DataFrame:
        return pd.DataFrame(
            {"scenario": scenario} | _row(contest, solver)
            for scenario, contest in self.contests.items()
            for solver in contest.honest.places
        )

    @cached_property
    def table(self) -> pd.DataFrame:
        return self.details[TABLE].copy()

    @cached_property
    def differences(self) -> pd.DataFrame:
        rows = [
            {"scenario": scenario, "twin": is_twin} | asdict(duel)
            for scenario, contest in self.contests.items()
            for is_twin, standings in ((False, contest.honest), (True, contest.crime))
            for duel in standings.duels
        ]
        return pd.DataFrame(rows, columns=_DIFFERENCES)

    @cached_property
    def reversals(self) -> pd.DataFrame:
        rows = [
            (name, *pair) for name, contest in self.contests.items() for pair in contest.reversals
        ]
        return pd.DataFrame(rows, columns=["scenario", "better", "better_under_crime"])

    @property
    def sentence(self) -> str:
        """Whether the crime reverses the ranking, who won, and what the audits say against it."""
        first, *others = self.contests.values()
        outcome = text.overall(self.contests) if others else text.outcome(first)
        return f"{outcome} {text.caveat(self.contests)}".strip()

    @property
    def methods(self) -> str:
        """How the ranking was made, for a paper."""
        contests = self.contests.values()
        titles = text.listed(dict.fromkeys(one.criterion.title for one in contests))
        scenarios = text.listed(self.contests)
        where = f"each of the scenarios {scenarios}" if len(contests) > 1 else scenarios
        opening = "The" if titled(where) != where else f"In {where}, the"  # it has no name
        solvers = dict.fromkeys(name for one in contests for name in [*one.runs, *one.broken])
        sentences = [
            f"{opening} solvers {text.listed(solvers)} fitted the same {self._counts} "
            f"simulated data sets (seed {self.rules.seed}), and were ranked by {titles}.",
            *dict.fromkeys(one.criterion.definition for one in contests),
            "A failed fit counted as the worst result seen.",
            "Solvers were given different ranks only where paired tests separated them, at a "
            f"family-wise error rate of 5% over {self.rules.comparisons:,} "
            f"comparison{'s' if self.rules.comparisons != 1 else ''}.",
        ]
        if self.rules.stop_early:
            sentences.append(
                "A solver was stopped once its rank was settled; that rate covers every look."
            )
        if any(contest.crime.places for contest in contests):
            sentences.append(
                "The ranking was repeated, with the same random numbers, on data from the solvers' "
                "own forward model (the inverse crime)."
            )
        return " ".join(filter(None, [*sentences, text.caveat(self.contests).strip()]))

    @property
    def _counts(self) -> str:
        counts = [contest.replicates for contest in self.contests.values()]
        return f"{min(counts):,}" + (f" to {max(counts):,}" if max(counts) > min(counts) else "")

    def brief(self, scenario: str | None = None) -> pd.DataFrame:
        """The table as text, for one scenario or all. A rank with "=" is shared."""
        names = list(self.contests) if scenario is None else [scenario]
        rows = [
            ({"scenario": name} if len(names) > 1 else {}) | _brief_row(self.contests[name], solver)
            for name in names
            for solver in self.contests[name].honest.places
        ]
        table = pd.DataFrame(rows)
        return table.loc[:, table.notna().any()].fillna("–")

    def describe(self) -> list[Any]:
        contests = self.contests.values()
        scores = dict.fromkeys(f"{one.criterion.title} ({one.criterion.best})" for one in contests)
        headline = (
            f"{self.name}: {self._counts} replicates, seed {self.rules.seed}.\n{self.sentence}"
        )
        key = f"Scores are ± their Monte Carlo error, and = marks a tie: {text.listed(scores)}."
        notes = [
            f"{name}: {note}" if len(contests) > 1 else note
            for name, contest in self.contests.items()
            for note in text.remarks(contest)
        ]
        if len(contests) == 1:  # for several it would fill the screen; their page has it
            notes += text.small_print(*contests)
        errors = [f"{name}: Error: {message}" for name, message in self.errors.items()]
        return [headline, self.brief(), key, *notes, *errors]

    def to_frame(self) -> pd.DataFrame:
        """The table."""
        return self.table

    def json_items(self) -> dict[str, Any]:
        return {
            "sentence": self.sentence,
            "rank_by": self.rules.rank_by,
            "seed": self.rules.seed,
            "table": self.table,
            "details": self.details,
            "differences": self.differences,
            "reversals": self.reversals,
            "notes": {name: text.remarks(contest) for name, contest in self.contests.items()},
            "runs": [
                {"scenario": scenario, "solver": solver} | run.to_dict()
                for (scenario, solver), run in self.runs.items()
            ],
            "errors": self.errors,
        }


def _row(contest: Contest, solver: str) -> dict[str, Any]:
    place, twin = contest.honest.places[solver], contest.crime.places.get(solver)
    run = contest.runs.get(solver)
    return {
        "solver": solver,
        "score": place.score,
        "score_mcse": place.mcse,
        "rank": place.rank,
        "twin_score": twin.score if twin else np.nan,
        # Ranks among some of the solvers could not be set beside ranks among all.
        "twin_rank": twin.rank if twin and not contest.no_twin else np.nan,
        "seconds": run.seconds if run else np.nan,
        "twin_score_mcse": twin.mcse if twin else np.nan,
        "fits": place.fits,
        "failed": place.failed,
        "verdict": run.audit.verdict if run else None,
        "leaked": run is not None and run.audit.leaked,
    }


def _brief_row(contest: Contest, solver: str) -> dict[str, str | None]:
    """None marks a cell with nothing to say. A column of those is left out."""
    row = _row(contest, solver)
    has_twin, has_twin_rank = solver in contest.crime.places, not np.isnan(row["twin_rank"])
    return {
        "solver": solver,
        "rank": rank_text(contest.honest, solver),
        "score": plus_minus(row["score"], row["score_mcse"]),
        "crime's rank": rank_text(contest.crime, solver) if has_twin_rank else None,
        "crime's score": plus_minus(row["twin_score"], row["twin_score_mcse"])
        if has_twin
        else None,
        "failed": share(row["failed"] / row["fits"]) if row["failed"] else None,
        "one fit": duration(row["seconds"]) if row["seconds"] > 0 else None,
        "audit": "truth-leak" if row["leaked"] else row["verdict"],
    }


def rank_text(standings: Standings, solver: str) -> str:
    """The solver's rank, with "=" if it is shared."""
    ranks = [place.rank for place in standings.places.values()]
    rank = standings.places[solver].rank
    return f"{rank}=" if ranks.count(rank) > 1 else str(rank)
