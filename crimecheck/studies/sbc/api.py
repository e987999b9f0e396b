"""Simulation-based calibration: is the truth's rank among a solver's draws uniform?"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from crimecheck.core.batching import batched_model
from crimecheck.core.errors import CrimecheckError, require_between, require_count
from crimecheck.core.layout import Layout, row_of
from crimecheck.core.outcomes import Failure
from crimecheck.core.registry import ScenarioLike
from crimecheck.core.result import Result
from crimecheck.core.seeds import Stream, preserved_globals, stream
from crimecheck.core.status import Status
from crimecheck.core.types import Array, Parameters
from crimecheck.execution.fitting import Fitted
from crimecheck.execution.progress import progress
from crimecheck.execution.replicates import missing_arguments, model_arguments
from crimecheck.execution.study import Study
from crimecheck.execution.workers import WorkerLost, Workers
from crimecheck.runner.replicates import batch_size, nothing_succeeded
from crimecheck.studies.sbc.uniformity import EcdfBand, diagnosis, simultaneous_band, uniformity_p

MISFIT = "(misfit)"
_FEWEST = 50  # fits, for a pass to mean anything
_MOST_FAILED = 0.05
_COLUMNS = ["replicate", "quantity", "truth", "rank", "draws", "position"]


@dataclass(frozen=True, eq=False, repr=False)
class SBCResult(Result):
    """`ranks` has a row for each replicate and quantity: `rank` of its `draws` lie below the truth,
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

    @property
    def verdict(self) -> str:
        """One of "calibrated", "miscalibrated" and "undecided"."""
        fits, failed = self.band.count, len(self.failures)
        if not self.summary["ok"].all():
            return "miscalibrated"
        weak = fits < _FEWEST or failed > _MOST_FAILED * (fits + failed)
        return "undecided" if weak else "calibrated"

    @property
    def ok(self) -> bool:
        return self.verdict == "calibrated"

    @property
    def status(self) -> Status:
        return {"calibrated": "passed", "miscalibrated": "failed"}.get(self.verdict, "undecided")

    @property
    def sentence(self) -> str:
        faults = self.summary.loc[~self.summary["ok"], "diagnosis"]
        if len(faults):
            return "; ".join(f"{name}: {fault}" for name, fault in faults.items()) + "."
        if not self.ok:
            return (
                f"No fault showed, but a pass needs {_FEWEST} fits, with at most "
                f"{_MOST_FAILED:.0%} failed."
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

    def to_dict(self) -> dict[str, Any]:
        parts = ("name", "verdict", "level", "summary", "ranks", "failures", "notes")
        return {part: getattr(self, part) for part in parts}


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

    draws: the most that are kept of each fit, evenly spaced, which thins a Markov chain.
    level: the probability that a right solver passes, over all quantities together.
    """
    replicates = require_count("replicates", replicates, 2, 1_000_000)
    task = functools.partial(_rank_span, kept=require_count("draws", draws, 2))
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
            lost = isinstance(result, WorkerLost)
            rows += [] if lost else result[0]
            failures += [Failure(span.start, result.kind, str(result))] if lost else result[1]
            advance(len(span))
            if not rows and len(failures) >= min(20, replicates):
                raise nothing_succeeded(study, failures)
    ranks = pd.DataFrame(rows, columns=_COLUMNS).sort_values("replicate", kind="stable")
    if MISFIT not in set(ranks["quantity"]):
        notes.append(
            "With no model= that the draws can be put through, a solver that ignores the data and "
            "returns its prior would pass."
        )
    failed = pd.DataFrame(sorted(failures), columns=Failure._fields)
    return _judged(name, ranks.reset_index(drop=True), failed, level, notes)


def _own_prior(study: Study) -> ScenarioLike:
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
    for _ in range(200):  # a discrete prior may repeat itself for a while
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
    for quantity, each in positions.items():
        p = uniformity_p(each)
        rows[quantity] = {
            "n": each.size,
            "mean_position": each.mean(),
            "in_central_90": np.mean(np.abs(each - 0.5) < 0.45),
            "p": p,
            "ok": p > alpha,
            "diagnosis": "" if p > alpha else diagnosis(each, misfit=quantity == MISFIT),
        }
    summary = pd.DataFrame.from_dict(rows, "index").rename_axis("quantity")
    band = simultaneous_band(ranks["replicate"].nunique(), alpha)
    return SBCResult(name, summary, ranks, failures, band, level, notes)


def _rank_span(
    study: Study, start: int, stop: int, kept: int
) -> tuple[list[tuple[Any, ...]], list[Failure]]:
    rows: list[tuple[Any, ...]] = []
    failures, size = [], batch_size(study)
    for first in range(start, stop, size):
        batch = study.replicates.take(first, min(first + size, stop))
        data = study.replicates.layout.flatten(batch.data).copy()  # before a solver can change it
        for item in study.fitter.fit(batch):
            if not isinstance(item, Fitted):
                failures.append(item)
                continue
            for at, row in enumerate(item.rows.tolist()):
                if at in item.estimates.failures:
                    failures.append(
                        Failure(first + row, "unsuccessful", item.estimates.failures[at])
                    )
                    continue
                truth = row_of(batch.target, row)
                drawn = _thinned(row_of(item.estimates.draws, at), truth, kept)
                if all(np.isfinite(each).all() for each in drawn.values()):
                    rows += _ranks(study, first + row, _quantities(study, truth, drawn, data[row]))
                else:
                    failures.append(
                        Failure(first + row, "non-finite", "Some draws are not finite.")
                    )
    return rows, failures


def _thinned(draws: Parameters, truth: Parameters, kept: int) -> Parameters:
    if lacking := [name for name in truth if name not in draws]:
        raise CrimecheckError(
            f"The solver gave no draws of {', '.join(lacking)}. Return cc.Estimate(draws={{name: "
            "array}}); to test intervals alone, see the coverage in cc.run."
        )
    count = min(kept, *(len(draws[name]) for name in truth))
    return {name: draws[name][np.arange(count) * len(draws[name]) // count] for name in truth}


def _quantities(study: Study, truth: Parameters, drawn: Parameters, data: Array) -> Parameters:
    """Name -> the truth's value, then each draw's. A field gives its mean and three points."""
    both = {name: np.concatenate([[truth[name]], drawn[name]]) for name in truth}
    found = {}
    for name, values in both.items():
        if values.ndim == 1:
            found[name] = values
            continue
        flat = values.reshape(len(values), -1)
        size = flat.shape[1]
        picks = range(size) if size <= 6 else (size // 6, size // 2, 5 * size // 6)
        found |= {f"{name}[{at}]": flat[:, at] for at in picks}
        found |= {f"mean({name})": flat.mean(axis=1)} if size > 6 else {}
    scenario = study.scenario
    taken = model_arguments(scenario, both, {})
    if scenario.model and taken and not missing_arguments(scenario, truth):
        # It depends on the data and on all the parameters, so it shows what no one of them can.
        layout = Layout.of(taken, leading=1)
        model = batched_model(scenario.model, scenario.x, layout, study.replicates.layout)
        with np.errstate(all="ignore"):
            squares = np.sum((model(layout.flatten(taken)) - data) ** 2, axis=1)
        if np.isfinite(squares[0]):
            found[MISFIT] = np.fmin(squares, np.inf)
    return found


def _ranks(study: Study, replicate: int, quantities: Parameters) -> list[tuple[Any, ...]]:
    rng, rows = stream(study.seed, Stream.ANALYSIS, replicate), []
    for name, values in quantities.items():
        truth, draws = values[0], values[1:]
        rank = int(np.sum(draws < truth) + rng.integers(np.sum(draws == truth) + 1))
        rows.append((replicate, name, truth, rank, draws.size, (rank + rng.random()) / values.size))
    return rows
