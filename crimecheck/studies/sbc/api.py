"""Simulation-based calibration: is the truth's rank among a solver's draws uniform?"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from crimecheck.core.errors import CrimecheckError, require_between, require_count
from crimecheck.core.limits import DEFAULT_MAX_FAILURES
from crimecheck.core.outcomes import Failure
from crimecheck.core.registry import ScenarioLike
from crimecheck.core.result import Judgement
from crimecheck.core.seeds import Stream, preserved_globals, stream
from crimecheck.core.status import Status
from crimecheck.execution.progress import progress
from crimecheck.execution.study import Study
from crimecheck.execution.workers import WorkerLost, Workers
from crimecheck.runner.replicates import batch_size, nothing_succeeded
from crimecheck.studies.sbc.ranks import COLUMNS, MISFIT, rank_span
from crimecheck.studies.sbc.uniformity import EcdfBand, diagnosis, simultaneous_band, uniformity_p

_FEWEST = 50  # fits, for a pass to mean anything
_MOST_REPLICATES = 1_000_000
_HOPELESS = 20  # failures before any success, which show that the fault is not in the data
_DRAWS_TO_VARY = 200  # a discrete prior may repeat itself for a while
_STATUS_OF_VERDICT: dict[str, Status] = {
    "calibrated": "passed",
    "miscalibrated": "failed",
    "undecided": "undecided",
}


@dataclass(frozen=True, eq=False, repr=False)
class SBCResult(Judgement):
    """Whether a solver's draws are calibrated.

    `ranks` has a row for each replicate and quantity: `rank` of its `draws` lie below the truth,
    and `position` is that as a share, jittered so that it is uniform if the solver is right.

    `summary` has a row for each quantity. `band` holds all the right solvers' ECDFs at once, with
    the probability `level`.
    """

    name: str
    summary: pd.DataFrame
    ranks: pd.DataFrame
    failures: pd.DataFrame
    band: EcdfBand
    level: float
    notes: list[str]

    json_keys = ("name", "verdict", "level", "summary", "ranks", "failures", "notes")

    @property
    def verdict(self) -> str:
        """One of "calibrated", "miscalibrated" and "undecided"."""
        fits, failed = self.band.count, len(self.failures)
        if not self.summary["ok"].all():
            return "miscalibrated"
        weak = fits < _FEWEST or failed > DEFAULT_MAX_FAILURES * (fits + failed)
        return "undecided" if weak else "calibrated"

    @property
    def status(self) -> Status:
        return _STATUS_OF_VERDICT[self.verdict]

    @property
    def sentence(self) -> str:
        faults = self.summary.loc[~self.summary["ok"], "diagnosis"]
        if len(faults):
            return "; ".join(f"{name}: {fault}" for name, fault in faults.items()) + "."
        if not self.ok:
            return (
                f"No fault showed, but a pass needs {_FEWEST} fits, with at most "
                f"{DEFAULT_MAX_FAILURES:.0%} failed."
            )
        return (
            f"The ranks are uniform, as far as {self.band.count:,} fits can tell: an error of "
            f"about {self.band.widest:.0%} in a probability would show. This tests the "
            "computation, and says nothing of the model."
        )

    def describe(self) -> list[Any]:
        blocks = [f"{self.name}: {self.verdict}. {self.sentence}", self.summary, *self.notes]
        if len(self.failures):
            first = self.failures.iloc[0]
            blocks.append(
                f"Failed fits: {len(self.failures):,}. Replicate {first['replicate']} "
                f"({first['kind']}): {first['message']}"
            )
        return blocks

    def to_frame(self) -> pd.DataFrame:
        return self.summary


def sbc(
    scenario: ScenarioLike,
    replicates: int = 500,
    *,
    draws: int = 99,
    seed: int = 0,
    level: float = 0.99,
    n_jobs: int = 1,
    timeout: float | None = None,
) -> SBCResult:
    """Draw truths from the prior, fit each one's data, and rank the truth among the draws.

    The scenario's truth must be the solver's prior, and its generator and noise the solver's own.
    If its truth is fixed and its solver has `prior_scenario(x)`, as built-in ones do, that is used.

    Parameters
    ----------
    scenario : Scenario, callable or str
        A scenario, its function or its registered name.
    replicates : int
        Truths to draw and fit.
    draws : int
        The most that are kept of each fit, evenly spaced, which thins a Markov chain.
    seed : int
        The same seed gives the same answer.
    level : float
        The probability that a right solver passes, over all quantities together.
    n_jobs : int
        Worker processes; -1 for one a core.
    timeout : float, optional
        Seconds for one fit. A fit that takes longer has failed.

    Returns
    -------
    SBCResult
        Its `verdict`, and a `summary` that diagnoses each quantity.

    Notes
    -----
    If the scenario has a `model`, the misfit is ranked too, which catches a solver that returns its
    prior. Fewer than 50 fits, or more than 5% that fail, leave the verdict undecided. Run a chain
    long enough to give `draws` independent draws.

    Examples
    --------
    >>> import crimecheck as cc
    >>> import numpy as np, scipy
    >>> def posterior(x, y, rng):
    ...     return cc.Estimate(draws={"mean": rng.normal(y[0] / 2, np.sqrt(0.5), 99)})
    >>> scenario = cc.Scenario(
    ...     truth={"mean": scipy.stats.norm()}, x=np.ones(1), model=lambda x, mean: mean * x,
    ...     noise=cc.noise.Gaussian(1.0), solver=posterior,
    ... )
    >>> cc.sbc(scenario, 200).verdict
    'calibrated'
    """
    replicates = require_count("replicates", replicates, 2, _MOST_REPLICATES)
    task = functools.partial(rank_span, kept=require_count("draws", draws, 2))
    require_between("level", level, 0, 1)
    study = Study.of(scenario, seed, timeout=timeout)
    name, notes = study.scenario.name, []
    if not study.scenario.truth_varies:
        study = Study.of(_own_prior(study), seed, timeout=timeout)
        notes.append("The scenario's truth is fixed, so the data came from the solver's own prior.")
    _require_drawn(study)
    rows: list[tuple[Any, ...]] = []
    failures: list[Failure] = []
    with Workers(n_jobs, timeout) as workers, progress(name, replicates) as advance:
        unit = batch_size(study) if study.fitter.batches else 1
        for span, result in workers.spread(study.parcel, task, [range(replicates)], unit):
            if isinstance(result, WorkerLost):
                failures.append(Failure(span.start, result.kind, str(result)))
            else:
                rows += result[0]
                failures += result[1]
            advance(len(span))
            if not rows and len(failures) >= min(_HOPELESS, replicates):
                raise nothing_succeeded(study, failures)
    ranks = pd.DataFrame(rows, columns=COLUMNS).sort_values("replicate", kind="stable")
    if MISFIT not in set(ranks["quantity"]):
        notes.append(
            "With no model= that the draws can be put through, a solver that ignores the data and "
            "returns its prior would pass."
        )
    failed = pd.DataFrame(sorted(failures), columns=Failure._fields)
    return _judged(name, ranks.reset_index(drop=True), failed, level, notes)


def _own_prior(study: Study) -> ScenarioLike:
    """The scenario in which a built-in Bayesian solver is right by construction."""
    make = getattr(study.scenario.solver, "prior_scenario", None)
    if make is None:
        raise CrimecheckError(
            "Simulation-based calibration needs truths drawn from the solver's prior. Give each "
            "as a frozen distribution: truth={'rate': scipy.stats.lognorm(0.5)}."
        )
    scenario: ScenarioLike = make(study.scenario.x)
    return scenario


def _require_drawn(study: Study) -> None:
    """Ranks are uniform only when the whole truth is drawn from the prior."""
    scenario, rng = study.scenario, stream(study.seed, Stream.ANALYSIS)
    fixed = list(study.first.target)
    for _ in range(_DRAWS_TO_VARY):
        with preserved_globals():
            target = scenario.target(scenario.draw_truth(rng))
        fixed = [name for name in fixed if np.array_equal(target[name], study.first.target[name])]
        if not fixed:
            return
    raise CrimecheckError(
        f"The truth of {', '.join(fixed)} is the same in every replicate. Give it the solver's "
        "prior as its truth, or if it is not fitted, leave it out of the estimand."
    )


def _judged(
    name: str, ranks: pd.DataFrame, failures: pd.DataFrame, level: float, notes: list[str]
) -> SBCResult:
    positions = {k: v.to_numpy() for k, v in ranks.groupby("quantity", sort=False)["position"]}
    alpha, rows = (1 - level) / len(positions), {}
    for quantity, places in positions.items():
        p = uniformity_p(places)
        rows[quantity] = {
            "n": places.size,
            "mean_position": places.mean(),
            "in_central_90": np.mean((places > 0.05) & (places < 0.95)),
            "p": p,
            "ok": p > alpha,
            "diagnosis": "" if p > alpha else diagnosis(places, misfit=quantity == MISFIT),
        }
    summary = pd.DataFrame.from_dict(rows, "index").rename_axis("quantity")
    band = simultaneous_band(ranks["replicate"].nunique(), alpha)
    return SBCResult(name, summary, ranks, failures, band, level, notes)
