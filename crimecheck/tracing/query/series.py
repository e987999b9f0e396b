"""Series that follow a linear recursion which random innovations drive, and their usual fits."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from crimecheck.tracing.criteria import DOUBLE_ROUNDING, EXACT
from crimecheck.tracing.query.densities import family_of_draw, log_density, value_given
from crimecheck.tracing.query.history import History
from crimecheck.tracing.query.laws import Fresh, Law
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import flat, is_smooth, norm, np, resemblance, varies
from crimecheck.tracing.record.tape import Node, in_order, module_of, receiver_of

_LONGEST_MEMORY = 12  # the highest order that is looked for
SHORTEST_SERIES = 4 * _LONGEST_MEMORY
_MOST_ROWS = 200  # on which a recursion is found; the rest only check it
_MOST_SERIES = 6  # arrays that came of a draw, which are tried as the series
CHANCE = 3.5  # standard errors, past which a correlation is real
_NEGLIGIBLE = 1e-7  # a coefficient that is only rounding


class Recursion(NamedTuple):
    """x[t] = constant + Σ weights[k] x[t - 1 - k] + an innovation, and `averaged` past ones."""

    series: Node
    weights: Any
    averaged: int = 0
    constant: float = 0.0
    width: float = 0.0  # of the innovations; 0 if they were not seen

    @property
    def has_a_mean(self) -> bool:
        return abs(self.constant) > self.width * EXACT

    @property
    def is_stationary(self) -> bool:
        return bool(np.abs(np.roots([1, *-self.weights])).max(initial=0) < 1 - _NEGLIGIBLE)


def recursion_after(history: History, draw: Node) -> Recursion | None:
    """The first series that gives these very innovations back, or that a library filtered."""
    if draw.kind != "draw":
        return _by_its_coefficients(draw)
    later = (node for node in in_order(history.after([draw])) if node.numeric)
    series = [node for node in later if SHORTEST_SERIES <= max(node.shape, default=0) == node.size]
    innovations = np.concatenate(
        list(map(numbers, history.twins(draw) if draw.size == 1 else [draw]))
    )
    if not varies(innovations):  # a draw of no width, or of NaNs
        return None
    whole = [node for node in series if node.name != "store" and node is not draw]
    whole = list(filter(history.children, whole))[:_MOST_SERIES]
    is_cut_short = any(node.kind == "summary" for node in whole)
    filled = [] if is_cut_short else [node for node in series if node.name == "store"][-1:]
    for node in in_order([*whole, *filled]):
        if found := _giving_back(node, innovations, draw) or _by_its_coefficients(node, draw):
            return found
    return None


def _giving_back(series: Node, innovations: Any, draw: Node) -> Recursion | None:
    """The series may begin with some values that were typed, so each offset is tried."""
    values = numbers(series)
    if values is None or values.dtype.kind == "c" or not np.isfinite(values).all():
        return None
    middle, spread_of_a_shock = _moments(draw, innovations)
    for offset in range(_LONGEST_MEMORY + 1):
        end = min(values.size, innovations.size + offset)
        if end < SHORTEST_SERIES:
            continue
        past, now = _lagged(values[:end], _LONGEST_MEMORY)
        shocks = innovations[_LONGEST_MEMORY - offset : end - offset]
        design = np.column_stack([np.ones(now.size), shocks, past])
        found = np.linalg.lstsq(design[:_MOST_ROWS], now[:_MOST_ROWS], rcond=None)[0]
        if norm(design @ found - now) < DOUBLE_ROUNDING * norm(now - now.mean()):
            weights = np.trim_zeros(np.where(np.abs(found[2:]) < _NEGLIGIBLE, 0, found[2:]), "b")
            width = abs(found[1]) * spread_of_a_shock
            is_driven = weights.size and width > _NEGLIGIBLE * now.std() and not is_smooth(shocks)
            constant = found[0] + found[1] * middle
            recursion = Recursion(series, weights, 0, constant, width)
            return recursion if is_driven and _holds_to_the_end(recursion) else None
    return None


def _moments(draw: Node, innovations: Any) -> tuple[float, float]:
    """The mean and the width: a normal law's from its density's parabola, or else the sample's."""
    if family_of_draw(draw) != "norm":
        is_centred = abs(innovations.mean()) < CHANCE * innovations.std() / math.sqrt(
            innovations.size
        )
        return 0.0 if is_centred else innovations.mean(), innovations.std()
    points = innovations.mean() + innovations.std() * np.array([-1.0, 0.0, 1.0])
    densities = [np.ravel(log_density(draw, np.array(point)))[0] for point in points]
    bend, slope, _ = np.polyfit(points, densities, 2)
    return -slope / bend / 2, 1 / np.sqrt(-2 * bend)


def _holds_to_the_end(recursion: Recursion) -> bool:
    """A long loop's late draws are not seen. What is left there must not hang on the past."""
    past, now = _lagged(numbers(recursion.series), recursion.weights.size)
    left = now - past @ recursion.weights
    return all(resemblance(left, lag) < CHANCE / math.sqrt(now.size) for lag in past.T)


def _by_its_coefficients(call: Node, draw: Node | None = None) -> Recursion | None:
    """SciPy's `lfilter(ma, ar, draw)`, and statsmodels' generators, which draw inside."""
    given = list(map(value_given, call.args))
    named = {name: value_given(arg) for name, arg in call.keywords.items()}
    named |= dict(zip(("ar", "ma"), given))
    if call.name == "lfilter" and draw is not None and call.args[2:][:1] == (draw,):
        ma, ar = given[:2]
    elif call.name == "arma_generate_sample" and "ma" in named:
        ar, ma = named["ar"], named["ma"]
    elif call.name == "generate_sample" and module_of(call.function).startswith("statsmodels"):
        ar, ma = receiver_of(call.function).ar, receiver_of(call.function).ma
    else:
        return None
    ar, ma = (np.trim_zeros(flat(polynomial), "b") for polynomial in (ar, ma))
    return Recursion(call, -ar[1:] / ar[0], ma.size - 1)


def _lagged(values: Any, order: int) -> tuple[Any, Any]:
    """For each value after the first few: those before it, the latest first; and itself."""
    past = [values[order - lag : values.size - lag] for lag in range(1, order + 1)]
    return np.column_stack(past), values[order:]


def usual_estimates(values: Any, order: int, has_a_mean: bool) -> Iterator[Any]:
    """The weights by least squares and by Yule and Walker.

    If the series `has_a_mean`, a fit that neither takes it off nor has a constant lacks a term.
    """
    past, now = _lagged(values, order)
    yield np.linalg.lstsq(np.column_stack([past, np.ones(now.size)]), now, rcond=None)[0][:-1]
    lags = np.arange(order + 1)
    centred = values - values.mean()
    for series in [centred] if has_a_mean else [centred, values]:
        yield np.linalg.lstsq(*_lagged(series, order), rcond=None)[0]
        sums = np.array([series[lag:] @ series[: series.size - lag] for lag in lags])
        for moments in (sums, sums / (series.size - lags)):
            yield np.linalg.solve(moments[np.abs(lags[1:, None] - lags[1:])], moments[1:])


class RecursionLaw(Law):
    """With normal innovations, and given the first values. It needs no replay of a long loop."""

    def __init__(self, history: History, draws: list[Node], recursion: Recursion) -> None:
        super().__init__(history, recursion.series, draws)
        self.recursion = recursion

    def _one_more(self, seed: int) -> Fresh:
        _, weights, _, constant, width = self.recursion
        values, order = numbers(self.data).copy(), weights.size
        shocks = np.random.default_rng(seed).normal(size=values.size - order)
        for at, shock in enumerate(shocks):
            values[at + order] = constant + weights[::-1] @ values[at : at + order] + width * shock
        return Fresh(values, -shocks @ shocks / 2, -shocks @ shocks / 2)
