"""Where the truth lies among each fit's draws."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from crimecheck.core.batching import batched_model
from crimecheck.core.errors import CrimecheckError
from crimecheck.core.layout import Layout, row_of
from crimecheck.core.outcomes import Failure
from crimecheck.core.seeds import Stream, stream
from crimecheck.core.types import Array, Parameters
from crimecheck.execution.piles import Fitted
from crimecheck.execution.replicates import Batch
from crimecheck.execution.simulation import missing_arguments, model_arguments
from crimecheck.execution.study import Study
from crimecheck.runner.replicates import batch_size

MISFIT = "(misfit)"
COLUMNS = ["replicate", "quantity", "truth", "rank", "draws", "position"]
# A vector of up to this many entries is ranked entry by entry.
_MOST_ENTRIES = 6


def rank_span(
    study: Study, start: int, stop: int, kept: int
) -> tuple[list[tuple[Any, ...]], list[Failure]]:
    """A worker's task: rows of `COLUMNS` for these replicates, and those that failed."""
    rows: list[tuple[Any, ...]] = []
    failures, size = [], batch_size(study)
    for first in range(start, stop, size):
        batch = study.replicates.take(first, min(first + size, stop))
        failures += batch.failures
        for part in batch.sound_parts():
            for ranked in _rank_batch(study, part, kept):
                if isinstance(ranked, Failure):
                    failures.append(ranked)
                else:
                    rows += ranked
    return rows, failures


def _rank_batch(study: Study, batch: Batch, kept: int) -> Iterator[list[tuple[Any, ...]] | Failure]:
    # A misfit needs data that line up with one curve. They are copied before a solver can change
    # them.
    has_misfit = not (study.is_irregular or study.model_is_random)
    data = study.replicates.layout.flatten(batch.data).copy() if has_misfit else [None] * len(batch)
    for item in study.fitter.fit(batch):
        if not isinstance(item, Fitted):
            yield item
            continue
        for at, row in enumerate(item.rows.tolist()):
            replicate, truth = batch.start + row, row_of(batch.target, row)
            if at in item.estimates.failures:
                yield Failure(replicate, "unsuccessful", item.estimates.failures[at])
                continue
            drawn = _thinned(row_of(item.estimates.draws, at), truth, kept)
            if all(np.isfinite(draws).all() for draws in drawn.values()):
                yield _ranks(study, replicate, _quantities(study, truth, drawn, data[row]))
            else:
                yield Failure(replicate, "non-finite", "Some draws are not finite.")


def _thinned(draws: Parameters, truth: Parameters, kept: int) -> Parameters:
    """At most `kept` draws of each parameter, evenly spaced along the chain."""
    if lacking := [name for name in truth if name not in draws]:
        raise CrimecheckError(
            f"The solver gave no draws of {', '.join(lacking)}. Return cc.Estimate(draws={{name: "
            "array}}); to test intervals alone, see the coverage in cc.run."
        )
    count = min(kept, *(len(draws[name]) for name in truth))
    return {name: draws[name][np.arange(count) * len(draws[name]) // count] for name in truth}


def _quantities(
    study: Study, truth: Parameters, drawn: Parameters, data: Array | None
) -> Parameters:
    """Name -> the truth's value, then each draw's. A field gives its mean and three points."""
    both = {name: np.concatenate([[truth[name]], drawn[name]]) for name in truth}
    found = {}
    for name, values in both.items():
        if values.ndim == 1:
            found[name] = values
            continue
        flat = values.reshape(len(values), -1)
        size = flat.shape[1]
        picks = range(size) if size <= _MOST_ENTRIES else (size // 6, size // 2, 5 * size // 6)
        found |= {f"{name}[{at}]": flat[:, at] for at in picks}
        if size > _MOST_ENTRIES:
            found[f"mean({name})"] = flat.mean(axis=1)
    scenario = study.scenario
    taken = model_arguments(scenario, both, {})
    if data is not None and scenario.model and taken and not missing_arguments(scenario, truth):
        # It depends on the data and on all the parameters, so it shows what no one of them can.
        layout = Layout.of(taken, leading=1)
        model = batched_model(scenario.model, scenario.x, layout, study.replicates.layout)
        with np.errstate(all="ignore"):
            squares = np.sum((model(layout.flatten(taken)) - data) ** 2, axis=1)
        if np.isfinite(squares[0]):
            found[MISFIT] = np.fmin(squares, np.inf)
    return found


def _ranks(study: Study, replicate: int, quantities: Parameters) -> list[tuple[Any, ...]]:
    """Ties are broken at random, and a position is jittered within its rank, so it is uniform."""
    rng, rows = stream(study.seed, Stream.ANALYSIS, replicate), []
    for name, values in quantities.items():
        truth, draws = values[0], values[1:]
        rank = int(np.sum(draws < truth) + rng.integers(np.sum(draws == truth) + 1))
        rows.append((replicate, name, truth, rank, draws.size, (rank + rng.random()) / values.size))
    return rows
