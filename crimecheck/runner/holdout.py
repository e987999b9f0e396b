"""Seeds and truths that tuning has never seen."""

import inspect
from dataclasses import replace
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.layout import numbers_in, outputs
from crimecheck.core.registry import Recipe
from crimecheck.core.scenario import Scenario
from crimecheck.core.seeds import Stream, preserved_globals, stream
from crimecheck.core.truths import is_distribution
from crimecheck.core.types import Function, Parameters
from crimecheck.execution.needs import Need
from crimecheck.execution.study import Study

# A seed in this range means the holdout, moved truths included, so a replay needs only the seed.
_FIRST_SEED, _SEEDS = 10**15, 2**32
_MOVE = 0.05, 0.15  # the least and the most, as shares of a truth
_MOST_CHANGE = 0.3  # of the data's variation about their mean, by any one parameter
# A move that changes the data too much is quartered. A line at 193 THz needs about ten quarterings.
_SHORTER_MOVES = 0.25 ** np.arange(24)
# Data that vary little about a large mean would otherwise let no truth move.
_LEAST_VARIATION = 0.01  # of their size
_DRAWS_APART = 1.5  # a random generator's data may move this much further than two draws differ


def is_held_out(seed: int) -> bool:
    """Whether this seed is one of those that ordinary runs refuse."""
    return _FIRST_SEED <= seed < _FIRST_SEED + _SEEDS


def held_out(study: Study) -> Study:
    """The study on its holdout seed, with each fixed truth moved. Drawn truths are new anyway."""
    seed = study.seed if is_held_out(study.seed) else _FIRST_SEED + study.seed % _SEEDS
    study.require("A holdout", Need.ANY_TRUTH)
    if study.scenario.members is not None:
        raise CrimecheckError(
            "A holdout needs truths that tuning never saw, and a list has none. Give truth= as a "
            "function that draws one, or keep some of the list for a scenario of its own."
        )
    if study.scenario.is_family:
        return Study.of(study.source, seed, study.level, study.timeout, study.rebuild)
    with preserved_globals():
        truth = _moved_truth(study, stream(seed, Stream.ANALYSIS))
    source: Scenario | Recipe
    if isinstance(study.source, Recipe):
        source = replace(study.source, function=_WithTruth(study.source.function, truth))
    else:
        source = _with_truth(study.source, truth)
    return Study.of(source, seed, study.level, study.timeout, study.rebuild)


class _WithTruth:
    """A scenario function with the same knobs, whose scenarios have the moved truths."""

    def __init__(self, function: Function, truth: Parameters) -> None:
        self.held_out_from, self.truth = function, truth

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.held_out_from)

    def __call__(self, **knobs: Any) -> Scenario:
        return _with_truth(self.held_out_from(**knobs), self.truth)


def _with_truth(scenario: Scenario, truth: Parameters) -> Scenario:
    assert isinstance(scenario.truth, dict)
    moved = scenario.replace(truth=scenario.truth | truth)
    return moved.with_origin(scenario.origin) if scenario.origin else moved


def _moved_truth(study: Study, rng: np.random.Generator) -> Parameters:
    """By 5% to 15%, or less where that would change the data too much, as for a resonance."""
    assert isinstance(study.scenario.truth, dict)
    truth, moved, allowed = dict(study.first.truth), {}, _allowed_change(study)
    for name in sorted(truth):
        share, value = rng.uniform(*_MOVE) * rng.choice([-1, 1]), truth[name]
        if is_distribution(study.scenario.truth[name]):
            continue
        # A share stays below 1 and a refractive index above it; a field stays within its range.
        if np.ndim(value) or abs(value) <= 1 < abs(value * (1 + share)):
            share = -abs(share)
        elif abs(value * (1 + share)) < 1 < abs(value):
            share = abs(share)
        for step in share * _SHORTER_MOVES:
            if _is_near(study, truth | {name: value * (1 + step)}, allowed):
                moved[name] = value * (1 + step)
                break
    return moved


def _allowed_change(study: Study) -> float:
    """How far the data may move, in norm."""
    if study.is_irregular:  # such data cannot be subtracted
        return np.inf
    clean = study.first.clean
    variation = np.linalg.norm([np.linalg.norm(y - np.mean(y)) for y in outputs(clean).values()])
    least = _LEAST_VARIATION * np.linalg.norm(numbers_in(clean))
    draws = [numbers_in(draw) for draw in study.draws(2)] if study.is_random else []
    scatter = np.linalg.norm(draws[0] - draws[1]) if len(draws) == 2 else 0.0
    return float(_MOST_CHANGE * max(variation, least) + _DRAWS_APART * scatter)


def _is_near(study: Study, truth: Parameters, allowed: float) -> bool:
    """Whether the scenario works at this truth, and its data stay within `allowed` of the first."""
    try:
        data = study.scenario.simulate(truth)
        study.scenario.target(truth)
        if allowed == np.inf:
            return True
        return bool(np.linalg.norm(numbers_in(data) - numbers_in(study.first.clean)) <= allowed)
    except (CrimecheckError, ValueError):
        return False
