"""The fallback: an ensemble of Markov chains, run until they agree or the budget is spent.

Chains that start too close together can agree and all be wrong. So they start much wider than the
posterior, and are annealed down to it.
"""

import numpy as np

from crimecheck.core.errors import FitError
from crimecheck.core.types import Array
from crimecheck.solvers.bayes.mixture import Mixture, fit_mixture, resample, tempered
from crimecheck.solvers.bayes.target import Sample, Target, evaluate

_STAGES = (25, 50, 100, 200, 400, 800, 1600)  # steps; all before the last that is run are warm-up
_KEPT = 50  # states of each chain, evenly over a stage
_EFFECTIVE_EACH = 8  # draws a chain, so that R̂ is below 1.07
_TEMPERATURES = 80  # an annealing that needs more is not getting there
_EFFECTIVE_SHARE, _MOVES = 0.6, 3  # at each temperature: of the chains, and steps to part copies
_COMPONENTS = 24  # enough to follow a curved ridge
_DEFENCE = 0.1  # of the leaps come from the first proposal, which reaches every mode
# Chains that anneal. Many find small modes, and are affordable while a draw takes few values.
_MANY_CHAINS, _FEW_CHAINS, _CHEAP_DRAW = 2048, 384, 200
# Step sizes are drawn anew between these logarithms, and capped at 1, so that none needs tuning.
_LOG_CORE_STEPS, _LOG_EXTRA_STEPS = (-3, 0.3), (-2.5, 0.5)
_WATCHED_EXTRAS = 8  # the first ones, which the data move most
_STEPS_TO_FORECAST = 200  # a shorter stage says too little of what the longest would give
_DRIFT = 4.5  # standard errors, which chance gives to one of many coordinates only rarely
_ADVICE = (
    "The posterior may be improper, or have many modes or thin curved ridges. Narrow the priors, "
    "or fit parameters that the data can tell apart."
)


class _Ensemble:
    """Chains on the density wide^(1 − power) · target^power."""

    def __init__(self, target: Target, first: Mixture, count: int, rng: np.random.Generator):
        self.target, self.first, self.wide, self.rng = target, first, first.envelope(), rng
        self.power = 0.0
        self.core, self.extra = self.wide.draw(count, target.extra, rng)
        self.log_density, self.records = evaluate(target, self.core, self.extra)

    def keep(self, rows: Array) -> None:
        """Go on with these chains alone. A row that is named twice becomes two chains."""
        self.core, self.extra = self.core[rows], self.extra[rows]
        self.log_density, self.records = self.log_density[rows], self.records[rows]

    def anneal(self) -> None:
        """Sequential Monte Carlo: raise the power as far as the weights allow, resample, move."""
        for _ in range(_TEMPERATURES):
            log_weights = (1 - self.power) * (self.log_density - self.wide.log_density(self.core))
            if np.isfinite(log_weights).sum() < 2 * self.core.shape[1] + 4:
                break
            weights, share = tempered(log_weights, _EFFECTIVE_SHARE)
            self.power += share * (1 - self.power)
            proposal = self.proposal(self.core, weights)
            self.keep(resample(weights, len(weights), self.rng))
            for _ in range(_MOVES):
                self.step(proposal)
            if share == 1:
                self.power = 1.0
                return
        raise FitError(f"The chains did not reach the posterior. {_ADVICE}")

    def proposal(self, core: Array, weights: Array) -> Mixture | None:
        """Where leaps come from; None if there is no core to move."""
        if not core.shape[1]:
            return None
        fitted = fit_mixture(core, weights, _COMPONENTS, self.rng)
        return Mixture.blend([(1 - _DEFENCE, fitted), (_DEFENCE, self.first)])

    def _try(self, rows: Array, core: Array, extra: Array, log_ratio: Array | float) -> None:
        """Metropolis and Hastings's test. `log_ratio` corrects for a proposal that is one-sided."""
        log_density, records = evaluate(self.target, core, extra)
        gain = self.power * (log_density - self.log_density[rows]) + log_ratio
        if self.power < 1:
            wide = self.wide.log_density(core) - self.wide.log_density(self.core[rows])
            gain += (1 - self.power) * wide
        # Minus an exponential draw is the logarithm of a uniform one.
        taken = gain > -self.rng.exponential(size=len(rows))
        rows = rows[taken]
        self.core[rows], self.extra[rows] = core[taken], extra[taken]
        self.log_density[rows], self.records[rows] = log_density[taken], records[taken]

    def step(self, proposal: Mixture | None) -> None:
        """Move every chain once: its core, and then its extra normals."""
        order = self.rng.permutation(len(self.core))
        if proposal is not None:
            for moving, resting in (order.reshape(2, -1), order.reshape(2, -1)[::-1]):
                self._move_core(moving, self.core[resting], proposal)
        if self.target.extra:
            # Crank-Nicolson steps keep N(0, I), so their size need not shrink with the dimension.
            size = np.minimum(np.exp(self.rng.uniform(*_LOG_EXTRA_STEPS, (len(order), 1))), 1)
            fresh = self.rng.standard_normal(self.extra.shape)
            extra = np.sqrt(1 - size**2) * self.extra[order] + size * fresh
            self._try(order, self.core[order], extra, 0.0)

    def _move_core(self, rows: Array, others: Array, proposal: Mixture) -> None:
        """Half the chains leap to a fresh draw; the rest step by the difference of two others."""
        here, count = self.core[rows], len(rows)
        fresh = self.rng.permutation(proposal.draw(count, 0, self.rng)[0])
        size = np.minimum(np.exp(self.rng.uniform(*_LOG_CORE_STEPS, (count, 1))), 1)
        stepped = here + size * (self.rng.permutation(others) - self.rng.permutation(others))
        leaps = self.rng.random(count) < 0.5
        log_ratio = np.where(leaps, proposal.log_density(here) - proposal.log_density(fresh), 0)
        self._try(rows, np.where(leaps[:, None], fresh, stepped), self.extra[rows], log_ratio)


def run_chains(target: Target, first: Mixture, draws: int, rng: np.random.Generator) -> Sample:
    """`first` should cover every mode: some of the chains' leaps come from it."""
    # An even number, since each half moves by the differences within the other.
    count = 2 * max(draws // (2 * _EFFECTIVE_EACH + 8), 24)
    annealed = _MANY_CHAINS if target.footprint < _CHEAP_DRAW else _FEW_CHAINS
    chains = _Ensemble(target, first, max(count, annealed), rng)
    chains.anneal()
    core = chains.core
    chains.keep(np.arange(count))
    for steps in _STAGES:
        proposal = chains.proposal(core, np.full(len(core), 1 / len(core)))
        watched, records = [], []
        for step in range(steps):
            chains.step(proposal)
            if step % max(steps // _KEPT, 1) == 0:
                watched.append(np.hstack([chains.core, chains.extra[:, :_WATCHED_EXTRAS]]))
                records.append(chains.records.copy())
        effective = _effective_size(np.array(watched))
        if steps > _STAGES[0] and effective >= max(draws, _EFFECTIVE_EACH * count):
            kept = np.concatenate(records)
            return Sample(kept, np.full(len(kept), 1 / len(kept)), "MCMC", effective)
        if steps >= _STEPS_TO_FORECAST and effective * _STAGES[-1] / steps < draws:
            break  # even the longest stage would fall short
        # The next stage's proposal also learns from where this one went.
        core = np.vstack([core, np.vstack(watched[::10])[:, : core.shape[1]]])
    raise FitError(
        f"MCMC gave {effective:,.0f} effective draws, and {draws:,} are needed. {_ADVICE}"
    )


def _effective_size(history: Array) -> float:
    """The least over coordinates, for states of shape (steps, chains, coordinates).

    The chains' own means scatter as those of independent samples of some size would. Ranks make
    that hold for heavy tails, and their distance from the middle watches the spread. While the
    ensemble still drifts, it is worth no more than one draw a chain.
    """
    steps, count, size = history.shape
    ranks = history.reshape(-1, size).argsort(axis=0).argsort(axis=0).reshape(history.shape)
    series = np.concatenate([ranks, np.abs(ranks - steps * count / 2)], axis=2)
    change = series[: steps // 2].mean(axis=0) - series[steps // 2 :].mean(axis=0)
    if np.any(np.abs(change.mean(axis=0)) > _DRIFT * change.std(axis=0) / np.sqrt(count)):
        return float(count)
    per_chain = series.var(axis=(0, 1)) / series.mean(axis=0).var(axis=0, ddof=1)
    return float(count * min(per_chain.min(), steps))
