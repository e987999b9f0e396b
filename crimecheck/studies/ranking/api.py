"""`cc.benchmark`: every solver on every scenario, ranked with and without the crime."""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.registry import ScenarioLike
from crimecheck.detection.judge import require_reason
from crimecheck.runner.run import require_store, workers_for
from crimecheck.runner.several import Selected
from crimecheck.runner.stored import keeping
from crimecheck.storage.database import StorePath
from crimecheck.studies.ranking.contest import ContestRules, Referee
from crimecheck.studies.ranking.entries import named_scenarios, named_solvers
from crimecheck.studies.ranking.result import Benchmark


def benchmark(
    scenarios: ScenarioLike | Iterable[ScenarioLike] | Mapping[str, ScenarioLike],
    solvers: Mapping[str, Any] | Iterable[Any],
    replicates: int | None = None,
    *,
    rank_by: str | None = None,
    twin: bool = True,
    stop_early: bool = False,
    seed: int = 0,
    level: float = 0.95,
    n_jobs: int = 1,
    timeout: float | None = None,
    rebuild: bool = False,
    allow_crime: str | None = None,
    store: StorePath | None = None,
    fresh: bool = False,
    holdout: bool = False,
    scheduler: Any = None,
) -> Benchmark:
    """Rank solvers on the same data, beside the ranking that the inverse crime would have given.

    Solvers get different ranks only where the difference is established. The chance that any equal
    solvers in the table are separated is held to 1 in 20. A failed fit, or a metric that cannot be
    computed, counts as the worst answer seen.

    Parameters
    ----------
    scenarios
        A `Scenario`, its function, its registered name or a glob; a list of these; or a dict of
        them by name.
    solvers
        Name -> `solver(x, y)`, `"file.py::function"`, or None for the scenario's own. In a list
        they go by their functions' names. One without a `model` keeps the scenario's.
    replicates
        Data sets for each scenario; by default as in `cc.run`.
    rank_by
        One of the scenario's metrics; or "rmse" (the default), "bias" or "coverage", with the
        parameter after a colon if there are several: "bias:rate". A parameter's name alone means
        its rms error. Plain "rmse" takes the geometric mean over the parameters.
    twin
        Also rank on data from each solver's own model, which doubles the fits.
    stop_early
        Stop fitting a solver once it is shown to be better or worse than each of the others. The
        leader goes on to 256 fits, in case it goes wild now and then.
    seed, level, n_jobs, timeout, rebuild, allow_crime, store, fresh, holdout, scheduler
        As in `cc.run`. Each solver on each scenario is one run, with its own audit.

    Returns
    -------
    Benchmark
        Its `.table` has a row for each `scenario` and `solver`, with `score`, `score_mcse`, `rank`,
        `twin_score`, `twin_rank` and `seconds`.

    Notes
    -----
    Each pair gets a paired t-test, with guards for skewed and wild scores. A rank ends only where
    every solver above is shown to beat every solver below, so one uncertain solver can join two
    that differ; `differences` has each pair. A lead below 0.1% of the error is a tie. A solver that
    fails on 5% more of the data than another never ranks above it. With `stop_early`, the standings
    are looked at after 16, 32, 64, ... replicates, within the same total risk.

    Examples
    --------
    >>> import numpy as np, crimecheck as cc
    >>> spike = np.arange(25) == 0
    >>> scenario = cc.Scenario(
    ...     truth={"level": 1.0},
    ...     x=np.zeros(25),
    ...     generator=lambda x, level: x + level + 20 * spike,
    ...     model=lambda x, level: x + level,
    ...     noise=cc.noise.Gaussian(1.0),
    ...     solver=lambda x, y: [y.mean()],
    ... )
    >>> solvers = {"mean": None, "median": lambda x, y: [np.median(y)]}
    >>> cc.benchmark(scenario, solvers, 200).table[["solver", "rank", "twin_rank"]]
       solver  rank  twin_rank
    0  median     1          2
    1    mean     2          1
    """
    require_store(store, holdout)
    require_reason(allow_crime)
    if not isinstance(rank_by, str | None):
        raise CrimecheckError(
            f"rank_by must be a name; got {rank_by!r:.60}. Give a function of your own to the "
            "scenario, as metrics={'name': function}."
        )
    named, entrants = named_scenarios(scenarios), named_solvers(solvers)
    rules = ContestRules(
        rank_by=rank_by or "rmse",
        replicates=replicates,
        comparisons=len(named) * math.comb(len(entrants), 2),
        twin=twin,
        stop_early=stop_early,
        seed=seed,
        level=level,
        timeout=timeout,
        rebuild=rebuild,
        holdout=holdout,
        allow_crime=allow_crime,
    )
    contests, errors = {}, {}
    if isinstance(scenarios, Selected):
        selection = scenarios.selection
    else:
        selection = json.dumps([sorted(named), sorted(entrants)])
    with (
        workers_for(n_jobs, timeout, scheduler) as workers,
        keeping(store, selection, fresh) as keeper,
    ):
        for name, scenario in named.items():
            try:
                contests[name] = Referee(scenario, entrants, rules, workers, keeper).contest()
            except CrimecheckError as error:  # one broken scenario does not cost the others
                if keeper is not None:
                    keeper.note_error(scenario.title or scenario.name, holdout, error)
                errors[name] = error
    if not contests:
        raise next(iter(errors.values()))
    return Benchmark(contests, {name: str(error) for name, error in errors.items()}, rules)
