"""Hypothesis strategies for knobs, truths and noise. Each shrinks towards "off"."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
from hypothesis import strategies as st

from crimecheck.core.errors import CrimecheckError, require_between, suggest
from crimecheck.core.registry import ScenarioLike, as_recipe, as_scenario, checked_range
from crimecheck.core.scenario import Scenario
from crimecheck.core.seeds import Stream, preserved_globals, seed_globals, stream
from crimecheck.core.truths import is_distribution
from crimecheck.core.types import Parameters
from crimecheck.noise import AR1, Drift, Gaussian, Noise, OneOverF, Outliers, StudentT
from crimecheck.studies.ranges import Range, ranges_of

__all__ = ["knobs", "noises", "truths"]

# Hypothesis shrinks floats towards round numbers, and whole numbers towards small ones.
_STEPS = 1000
_DOSES = st.integers(0, _STEPS).map(lambda step: step / _STEPS)
_SHIFTS = st.integers(-_STEPS, _STEPS).map(lambda step: step / _STEPS)
_SEEDS = st.integers(0, 2**32 - 1)
_TAIL = 0.005  # of a distribution, left out at each end
_OUTLIER_RATE = 0.02  # so that a record of 50 points has one, on average
_MOST_CORRELATION = 0.9  # between neighbours
_FEWEST_DEGREES = 3  # of Student's noise: the heaviest tail that still has a variance
# Some white noise always stays: no instrument is without it, and a drift alone is singular.
_MOST_OTHER_NOISE = 0.9  # of the variance

# Each kind at a standard deviation (for a drift, the rms), and a dose from 0 to 1.
_KINDS: dict[str, Callable[[float, float], Noise]] = {
    "correlated": lambda sigma, dose: AR1(sigma, _MOST_CORRELATION * dose),
    "pink": lambda sigma, dose: OneOverF(sigma),
    "drift": lambda sigma, dose: Drift(math.sqrt(3) * sigma),
    "heavy-tailed": lambda sigma, dose: StudentT(sigma, _FEWEST_DEGREES / dose),
    "outliers": lambda sigma, dose: Outliers(_OUTLIER_RATE, sigma / math.sqrt(_OUTLIER_RATE)),
}


def knobs(
    function: ScenarioLike, *, ranges: Mapping[str, tuple[float, float]] | None = None
) -> st.SearchStrategy[dict[str, Any]]:
    """Keyword arguments for a scenario function. They shrink towards "off".

    Parameters
    ----------
    function
        A scenario function, or its registered name. Knobs that are set already, as by
        `functools.partial`, are not searched, and come along as set.
    ranges
        knob -> (off, worst plausible), in place of those that the function registered.

    Returns
    -------
    SearchStrategy
        Of dicts, knob -> value.

    Examples
    --------
    >>> import crimecheck as cc
    >>> from hypothesis import find
    >>> find(cc.strategies.knobs("ring/exact", ranges={"sigma": (0.01, 0.1)}), lambda _: True)
    {'sigma': 0.01}
    """
    recipe = as_recipe(function)
    fixed = {knob: st.just(value) for knob, value in recipe.knobs.items()}
    knob_ranges = ranges_of(recipe, None, ranges)
    searched = {knob: _DOSES.map(knob_range.at) for knob, knob_range in knob_ranges.items()}
    return st.fixed_dictionaries(fixed | searched)


def truths(
    nominal: ScenarioLike | Mapping[str, Any],
    *,
    spread: float = 0.25,
    ranges: Mapping[str, tuple[float, float]] | None = None,
) -> st.SearchStrategy[Parameters]:
    """Truths around a scenario's own, or around a dict. They shrink towards it.

    Parameters
    ----------
    nominal
        A scenario, or a dict of truths. From a family of truths, a member is taken first.
    spread
        A number or a field is scaled by up to this share either way, so a zero stays zero. A
        distribution gives its central 99%, and shrinks towards its median.
    ranges
        name -> (lowest, highest), in place of `spread`.

    Returns
    -------
    SearchStrategy
        Of dicts, for `scenario.replace(truth=...)`.

    Examples
    --------
    >>> import crimecheck as cc
    >>> from hypothesis import find
    >>> find(cc.strategies.truths({"rate": 2.0}), lambda truth: truth["rate"] > 2.2501)
    {'rate': 2.2505}
    """
    around = partial(_around, require_between("spread", spread, 0, or_low=True), ranges or {})
    if isinstance(nominal, Mapping):
        return around(nominal)
    scenario = as_scenario(nominal)
    if scenario.is_stored:
        raise CrimecheckError(
            "Stored runs have data only at their own truths, so none can be drawn."
        )
    if isinstance(scenario.truth, Mapping):
        return around(scenario.truth)
    around(_member(scenario, 0))  # bad ranges are refused now, and not in the middle of a test
    numbers = st.integers(0, scenario.members - 1) if scenario.members else _SEEDS
    return numbers.map(partial(_member, scenario)).flatmap(around)


def _member(scenario: Scenario, number: int) -> Parameters:
    with preserved_globals():
        seed_globals(0, Stream.TRUTH, number)
        return scenario.draw_truth(stream(0, Stream.TRUTH, number), number)


def _around(
    spread: float, ranges: Mapping[str, tuple[float, float]], truth: Mapping[str, Any]
) -> st.SearchStrategy[Parameters]:
    for name in ranges:
        if name not in truth:
            raise CrimecheckError(
                f"ranges names {name!r}, which is no truth. {suggest(name, truth)}"
            )
    drawn: dict[str, st.SearchStrategy[Any]] = {}
    for name, value in truth.items():
        if name in ranges:
            drawn[name] = _SHIFTS.map(_within(name, value, ranges[name]))
        elif not is_distribution(value):
            drawn[name] = _SHIFTS.map(partial(_scaled, value, spread))
        elif hasattr(value, "ppf") or hasattr(value, "icdf"):
            drawn[name] = _SHIFTS.map(partial(_quantile, value))
        else:  # a distribution of several variables has no quantiles
            drawn[name] = _SEEDS.map(partial(_drawn, value))
    return st.fixed_dictionaries(drawn)


def _scaled(value: Any, spread: float, shift: float) -> Any:
    return _plain(np.multiply(value, 1 + spread * shift))


def _quantile(distribution: Any, shift: float) -> Any:
    inverse = distribution.ppf if hasattr(distribution, "ppf") else distribution.icdf
    return _plain(inverse(0.5 + (0.5 - _TAIL) * shift))


def _drawn(distribution: Any, seed: int) -> Any:
    return _plain(distribution.rvs(random_state=np.random.default_rng(seed)))


def _plain(value: Any) -> Any:
    return np.asarray(value, dtype=float) if np.ndim(value) else float(value)


def _within(name: str, value: Any, ends: tuple[float, float]) -> Callable[[float], float]:
    """Maps a shift of −1, 0 and 1 to the low end, the nominal value and the high end."""
    low, high = sorted(checked_range(name, ends))
    value = _quantile(value, 0) if is_distribution(value) else value
    if np.ndim(value):
        raise CrimecheckError(f"{name!r} is a field, which takes no range. Use spread=.")
    middle = min(max(float(value), low), high)
    sides = [Range(middle, end) for end in (low, high) if end != middle]
    return lambda shift: float((sides[-1] if shift > 0 else sides[0]).at(abs(shift)))


def noises(sigma: float, *, kinds: Iterable[str] = tuple(_KINDS)) -> st.SearchStrategy[Noise]:
    """Noise of standard deviation `sigma`, in which other kinds take over from white Gaussian.

    It shrinks towards `Gaussian(sigma)`, so what is left in a failure is the kind that matters.

    Parameters
    ----------
    sigma
        The standard deviation of the whole mixture.
    kinds
        Any of "correlated", "pink", "drift", "heavy-tailed" and "outliers".

    Returns
    -------
    SearchStrategy
        Of noise models, for `scenario.replace(noise=...)`.

    Examples
    --------
    >>> import crimecheck as cc
    >>> from hypothesis import find
    >>> find(cc.strategies.noises(0.03), lambda _: True).sigma
    0.03
    """
    sigma = require_between("sigma", sigma, 0)
    kinds = [kinds] if isinstance(kinds, str) else list(kinds)
    for kind in kinds:
        if kind not in _KINDS:
            raise CrimecheckError(f"There is no kind of noise {kind!r}. {suggest(kind, _KINDS)}")
    return st.fixed_dictionaries(dict.fromkeys(kinds, _DOSES)).map(partial(_mixture, sigma))


def _mixture(sigma: float, dosed: dict[str, float]) -> Noise:
    whole = max(sum(dosed.values()), 1.0)
    white = 1 - _MOST_OTHER_NOISE * sum(dosed.values()) / whole
    parts = [
        _KINDS[kind](sigma * math.sqrt(_MOST_OTHER_NOISE * dose / whole), dose)
        for kind, dose in dosed.items()
        if dose
    ]
    return reduce(add, parts, Gaussian(sigma * math.sqrt(white)))
