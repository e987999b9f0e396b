"""Adaptive importance sampling, which checks its weights and hands over to MCMC if they fail."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from crimecheck.core.errors import FitError
from crimecheck.core.types import Array
from crimecheck.solvers.bayes.mcmc import run_chains
from crimecheck.solvers.bayes.mixture import (
    Mixture,
    effective_size,
    fit_mixture,
    normalised,
    tempered,
)
from crimecheck.solvers.bayes.target import Sample, Target, evaluate

_TAILS = 0.15  # of the draws come from one wide component
_DEFENCE = 0.05  # of the draws come from the first proposal, which reaches every mode
_WIDER = 1.5  # than the posterior, for that wide component
_MAX_ROUNDS = 40  # of adapting; most fits need a few
# The share of the draws that tempering leaves effective: of one round, and of two or more.
_EFFECTIVE_ALONE, _EFFECTIVE = 0.25, 0.15
# The power that the weights can bear says how close a proposal is: near enough, or hopeless.
_CLOSE, _HOPELESS = 0.8, 0.2
# Adapting stops after this many rounds that neither raise the power by this factor nor climb.
_PATIENCE, _PROGRESS = 4, 1.2
_COMPONENTS_ADAPTING, _COMPONENTS_LATER = 4, 12  # a full sample can support more than a round can
_COSTS = (4, 6, 10, 16)  # draws for each effective one, past which the proposal is fitted again
_METHOD = "importance sampling"
_FEWEST = 200  # effective draws: fewer would not show a faulty proposal


@dataclass(frozen=True, eq=False)
class _Batch:
    """Draws from a proposal, with the target's density at each. Batches add by joining."""

    core: Array
    extra: Array
    log_density: Array
    log_weights: Array
    records: Array

    @classmethod
    def draw(
        cls, target: Target, proposal: Mixture, count: int, rng: np.random.Generator
    ) -> "_Batch":
        core, extra = proposal.draw(count, target.extra, rng)
        log_density, records = evaluate(target, core, extra)
        # Fewer draws than this cannot shape a covariance.
        if np.isfinite(log_density).sum() < 2 * core.shape[1] + 4:
            raise FitError(
                "The posterior density is zero or NaN nearly wherever it was tried. Keep the "
                "priors to where the model is defined."
            )
        return cls(core, extra, log_density, log_density - proposal.log_density(core), records)

    def __add__(self, other: "_Batch") -> "_Batch":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return _Batch(*(np.concatenate(pair) for pair in pairs))


def sample(
    target: Target,
    first: Mixture,
    draws: int,
    rng: np.random.Generator,
    *,
    mcmc: bool = False,
    adapted: Mixture | None = None,
) -> Sample:
    """Weighted draws, worth at least `draws` independent ones.

    first: a wide proposal that covers every mode.
    No draw that shaped a proposal is kept, since it would make that proposal look too good.
    """
    if mcmc:
        return run_chains(target, first, draws, rng)
    proposal, wanted = adapted or adapt(target, first, first, rng), max(draws, _FEWEST)
    for cost in _COSTS:
        # A good proposal has about two effective draws in three, so one batch is usually enough.
        batch = _Batch.draw(target, proposal, 3 * wanted // 2 + 300, rng)
        while True:
            weights = normalised(batch.log_weights)
            if (shortfall := _shortfall(weights, wanted)) <= 1:
                return Sample(batch.records, weights, _METHOD, effective_size(weights))
            if shortfall * len(weights) > cost * (wanted + 200):
                break
            # Top up, with a margin so that once is enough.
            more = int(len(weights) * (1.1 * shortfall - 1))
            batch += _Batch.draw(target, proposal, more, rng)
        # Too wasteful: fit the proposal to this batch, and start afresh.
        weights, power = tempered(batch.log_weights, _EFFECTIVE)
        if power < _HOPELESS and cost > _COSTS[0]:
            break
        proposal = _refit(batch.core, weights, first, _COMPONENTS_LATER, rng)
    return run_chains(target, first, draws, rng)


def reweigh(draw: Callable[[int], tuple[Array, Array]], draws: int) -> Sample | None:
    """A sample from `draw(count)`, which gives log weights and records. None if they are uneven."""
    wanted = max(draws, _FEWEST)
    log_weights, records = draw(3 * wanted // 2)
    while np.isfinite(log_weights.max()):
        weights = normalised(log_weights)
        if (shortfall := _shortfall(weights, wanted)) <= 1:
            return Sample(records, weights, _METHOD, effective_size(weights))
        if shortfall * len(weights) > _COSTS[0] * wanted:
            break
        more = draw(int(len(weights) * (1.05 * shortfall - 1)))
        log_weights, records = np.append(log_weights, more[0]), np.vstack([records, more[1]])
    return None


def _shortfall(weights: Array, wanted: int) -> float:
    """By what factor a sample must grow. One heavy weight is the sign of a tail half seen."""
    return max(wanted / effective_size(weights), 4 * math.sqrt(wanted) * float(weights.max()))


def adapt(target: Target, first: Mixture, proposal: Mixture, rng: np.random.Generator) -> Mixture:
    """Move a proposal to the posterior, by steps short enough that no few draws decide one."""
    size = first.centres.shape[1]
    best, highest, stale = 0.0, -math.inf, 0
    previous: tuple[Mixture, _Batch] | None = None
    for _ in range(_MAX_ROUNDS if size else 0):
        latest = proposal, _Batch.draw(target, proposal, 192 + 32 * size, rng)
        core, log_weights = latest[1].core, latest[1].log_weights
        if previous:  # two rounds, as one sample from the blend of their proposals
            both = previous[1] + latest[1]
            blend = Mixture.blend([(0.5, previous[0]), (0.5, proposal)])
            core, log_weights = both.core, both.log_density - blend.log_density(both.core)
        weights, power = tempered(log_weights, _EFFECTIVE if previous else _EFFECTIVE_ALONE)
        proposal, previous = _refit(core, weights, first, _COMPONENTS_ADAPTING, rng), latest
        # While a proposal is still climbing, its better draws rise though the power does not.
        height = float(np.quantile(latest[1].log_density.clip(-1e300), 0.8))
        stale = 0 if power > _PROGRESS * best or height > highest + 1 else stale + 1
        best, highest = max(best, power), max(highest, height)
        if power > _CLOSE or stale == _PATIENCE:
            break
    return proposal


def _refit(
    core: Array, weights: Array, first: Mixture, most: int, rng: np.random.Generator
) -> Mixture:
    """A mixture of up to `most` components for these weighted draws, with its safety nets."""
    if not core.shape[1]:
        return first
    fitted, whole = (fit_mixture(core, weights, count, rng) for count in (most, 1))
    wider = Mixture(whole.shares, whole.centres, _WIDER * whole.roots)
    return Mixture.blend([(1 - _TAILS - _DEFENCE, fitted), (_TAILS, wider), (_DEFENCE, first)])
