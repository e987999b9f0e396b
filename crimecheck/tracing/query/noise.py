"""Which random numbers are noise, and what data would be without them.

Noise is noise whatever drew it and however it was scaled: any method of a generator, a library
that draws inside, or a stored table of independent values that is added to a smooth signal.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from crimecheck.tracing.criteria import RESOLVED, spread
from crimecheck.tracing.query.history import History, combines_points, only_moves, pieces_of
from crimecheck.tracing.query.replay import in_the_form_of, numbers, replay, value_of
from crimecheck.tracing.query.similarity import (
    flat,
    is_multiple,
    is_rescaled,
    is_smooth,
    looks_like_noise,
    norm,
    np,
    varies,
)
from crimecheck.tracing.record.tape import Node, ancestors, descendants, in_order, latest
from crimecheck.tracing.routines import APPLYING, LOADING, ORDERING, RESHAPING

# A draw that is smaller than this share of the data is a random truth or a nuisance, and no noise.
_LEAST_SHARE_OF_THE_DATA = 0.25
FAINTEST_SIGNAL = 0.02  # of the data: less is a step for a derivative, and no signal
_POINTWISE = ("clip", "where", "abs", "log", "log10", "exp", "sqrt", "real", "imag", "angle")
_MOST_SUMS = 6  # the last ones before the data, among which noise is added
_MOST_STAGES = 4  # the first and the last of the data on their way to the solver: each is a replay
# A stored table is noise only if its mean is within this many standard errors of zero.
_STANDARD_ERRORS_FROM_ZERO = 4.0
_STEPS_TO_AN_INDEX, _MOST_USES = 3, 8  # a draw may be sorted, or be put in a tuple, first
# Noise is added within so many nodes, and a loop that adds it point by point takes more for each.
_SOON_AFTER, _NODES_OF_A_POINT, _MOST_POINTS = 40, 8, 500


class Data(NamedTuple):
    """What a solver was given, with the noise taken off. `clean` is None if that failed."""

    node: Node
    observed: Any
    clean: Any
    noise: list[Node]
    may_hold_noise: bool = False  # a library may have added some that could not be taken off

    @classmethod
    def as_they_are(cls, node: Node) -> Data:
        return cls(node, numbers(node), numbers(node), [])

    @property
    def sigma(self) -> float:
        """The root mean square of the noise."""
        if not self.noise or self.clean is None:
            return 0.0
        return norm(self.observed - self.clean) / math.sqrt(self.observed.size)

    @property
    def has_signal(self) -> bool:
        return varies(self.clean)

    @property
    def is_noisy_signal(self) -> bool:
        return bool(self.noise) and self.has_signal

    @property
    def signal(self) -> set[Node]:
        """All that the noise-free data came from."""
        return ancestors([self.node], set(filter(_holds_no_signal, self.noise)))


def _holds_no_signal(draw: Node) -> bool:
    """Unlike `poisson(signal)` or `binomial(trials, chances)`."""
    centre = draw.inputs[: 2 if "binomial" in draw.name else 1]
    return not any(given.size > 1 for given in centre)


def data_at(
    history: History, node: Node, design: set[Node], truth: Iterable[Node] = (), every: bool = False
) -> Data:
    """A node as data. `design` is what reaches the solver by other paths, and so is no noise.

    Noise is a draw that reaches the data point by point, or a small random term that is added to
    them. With `every`, it is any that reaches them, though that could as well be a random truth.
    """
    line = ancestors([node], through=lambda step: every or not combines_points(step))
    spared = design | ancestors(truth)
    sources = [source for source in noise_sources(history) if source not in spared]
    noise = _large_enough([source for source in sources if source in line], node)
    if rest := set(sources).difference(noise):
        noise += _added_terms(history, node, line - spared, rest)
    data = without(history, node, noise)
    if data.has_signal:
        return data
    last = without_last_noise(history, node, noise)
    return last if last.has_signal else data


def _large_enough(draws: list[Node], data: Node) -> list[Node]:
    """Those that alone, or with the other turns of their loop, give a number for each datum."""
    turns = Counter(draw.site for draw in draws)
    singles = sum(draw.size == 1 for draw in draws)

    def is_noise(draw: Node) -> bool:
        if draw.kind == "summary" or (draw.kind == "library" and not draw.numeric):
            return True  # its size cannot be seen
        if draw.size == 1:
            return singles * 2 >= data.size
        is_large = draw.size >= _LEAST_SHARE_OF_THE_DATA * data.size
        return draw.size > 1 and (is_large or turns[draw.site] > 1)

    return list(filter(is_noise, draws))


def _added_terms(history: History, data: Node, line: set[Node], sources: set[Node]) -> list[Node]:
    """The draws behind terms that are nothing but noise: correlated noise, or a few outliers."""
    found: list[Node] = []
    sums = [node for node in line if node.name == "add" and node.size > 1 and len(node.inputs) == 2]
    for total in latest(sums, _MOST_SUMS):
        for term, rest in (total.inputs, total.inputs[::-1]):
            draws = sources & ancestors([term]) if term.size > 1 and rest.size > 1 else set()
            if not draws or numbers(term) is None or not varies(numbers(rest)):
                continue
            # A random term that is as large as the rest is the signal of a random truth.
            is_small = spread(numbers(term)) < spread(numbers(rest)) / 2
            if is_small or total.size < _LEAST_SHARE_OF_THE_DATA * data.size:
                quiet = without(history, term, list(draws)).clean
                found += draws if quiet is not None and not varies(quiet) else ()
    return found


def noise_mean(data: Data) -> Any:
    """What the noise adds on average, as `0.1 * random(n)` does. None if that cannot be told.

    The draws are set to zero; and so are the terms made of them, which centres `2 * random(n) - 1`.
    """
    draws = [draw for draw in data.noise if draw.kind == "draw" and draw.numeric]
    draws = [draw for draw in draws if _holds_no_signal(draw) and numbers(draw) is not None]
    terms = [node for node in _pure_noise(data) if numbers(node) is not None]
    means = []
    for silenced in (draws, terms):
        zeros = {node: in_the_form_of(node, np.zeros(node.size)) for node in silenced}
        rest = [source for source in data.noise if source not in zeros]
        bare = flat(replay(data.node, zeros, rest)) if zeros else data.clean
        if varies(bare) and bare.size == data.clean.size:
            means.append(data.clean - bare)
    return min(means, key=norm, default=None)


def slight_mean(data: Data) -> Any:
    """That of one-sided noise, which is about its own width; or None. A larger shift is meant."""
    mean = noise_mean(data) if data.noise else None
    is_slight = mean is not None and 0 < norm(mean) <= RESOLVED * norm(data.observed - data.clean)
    return mean if is_slight else None


def has_a_mean(data: Data) -> bool:
    """Whether the noise does, and so biases a fit as a discrepancy would."""
    mean = noise_mean(data) if data.noise else None
    return mean is not None and bool(mean.any())


def raw_stages(history: History, data: Data) -> list[Data]:
    """The noisy data before their points were mixed, as by smoothing or taking off a baseline."""
    steps = history.after(data.noise) & ancestors([data.node])
    mixing = [
        step
        for step in steps
        if combines_points(step)
        or (step.kind == "library" and step.name not in RESHAPING and not is_pointwise(step))
    ]
    raw = [node for node in ancestors(mixing) & steps if node.size == data.node.size]
    raw = [node for node in raw if node.numeric and node is not data.node]
    ends = dict.fromkeys(in_order(raw)[:_MOST_STAGES] + latest(raw, _MOST_STAGES))
    stages = (without(history, node, data.noise) for node in ends)
    return [stage for stage in stages if stage.has_signal]


def is_pointwise(call: Node) -> bool:
    return isinstance(call.function, np.ufunc) or call.name in _POINTWISE


def without_last_noise(history: History, node: Node, noise: list[Node]) -> Data:
    """The earlier draws may be a design."""
    last = max(noise, key=lambda draw: draw.index, default=node)
    return without(history, node, [draw for draw in noise if draw.site is last.site])


def without(history: History, node: Node, noise: list[Node]) -> Data:
    key = "data", node, frozenset(noise)
    if key not in history.remembered:
        history.remembered[key] = _without(node, set(noise))
    data: Data = history.remembered[key]
    return data


def _without(node: Node, noise: set[Node]) -> Data:
    """Noise that a library draws is left on, and noted, if its call cannot be quietened."""
    observed = numbers(node)
    counted = (step for step in ancestors([node]) if step.name.startswith("hist"))
    if noise and not noise.isdisjoint(ancestors(counted)):
        return Data(node, observed, None, in_order(noise))  # all would fall into one bin
    clean = flat(replay(node, {}, noise)) if noise else observed
    if noise and observed is not None and (clean is None or clean.size != observed.size):
        clean = flat(replay(node, _limits_of_a_window(node, noise), noise))
    failed = clean is None or observed is None or clean.size != observed.size
    inside_libraries = {draw for draw in noise if draw.kind == "library" and draw.random}
    may_hold_noise = bool(inside_libraries) and (failed or np.array_equal(clean, observed))
    if may_hold_noise:
        noise = noise - inside_libraries
        clean = flat(replay(node, {}, noise))
    if clean is None or observed is None or clean.size != observed.size:
        clean = None
    elif np.array_equal(clean, observed):  # a draw of no width
        noise = set()
    return Data(node, observed, clean, in_order(noise), may_hold_noise)


def _limits_of_a_window(data: Node, noise: set[Node]) -> dict[Node, Any]:
    """Single numbers that were read off the noisy data and choose its points, as an onset does.

    A mask of the noisy values themselves is not kept: it biases them, which may be what is tested.
    """
    line = in_order(ancestors([data]))
    noisy = descendants(noise, line)
    tests = (node for node in line if node.name in ORDERING and node in noisy)
    return {n: value_of(n) for test in tests for n in test.inputs if n.size == 1 and n in noisy}


def noise_sources(history: History) -> list[Node]:
    """The draws and the stored tables that could be noise."""
    if "noise" not in history.remembered:
        draws = [draw for draw in history.draws if not _picks_places(history, draw)]
        tables = [node for node in history.nodes if _is_stored_noise(history, node)]
        history.remembered["noise"] = in_order(draws + tables)
    sources: list[Node] = history.remembered["noise"]
    return sources


def _picks_places(history: History, draw: Node) -> bool:
    """Random indices choose a design or a support, and have no middle to be set to."""
    if draw.kind != "draw" or getattr(draw.value, "dtype", np.dtype(float)).kind not in "iu":
        return False
    level = [draw]
    for _ in range(_STEPS_TO_AN_INDEX):
        steps = [(node, child) for node in level for child in history.children(node)]
        if any(child.name in ("item", "store") and child.args[1:2] == (n,) for n, child in steps):
            return True
        level = [n for _, n in steps if n.kind == "pack" or n.size == draw.size][:_MOST_USES]
    return False


def _is_stored_noise(history: History, node: Node) -> bool:
    """A typed or loaded table with no pattern and no mean, which is added to a smooth curve."""
    if node.size < 2 or not node.numeric or node.depth or not _is_stored(node):
        return False
    vector = numbers(node)
    if not looks_like_noise(vector):
        return False
    if abs(vector.mean()) > _STANDARD_ERRORS_FROM_ZERO * vector.std() / math.sqrt(vector.size):
        return False
    scaled = [node, *(child for child in history.children(node) if child.name == "mul")]
    sums = [child for step in scaled for child in history.children(step) if child.name == "add"]
    others = [numbers(term) for total in sums for term in total.inputs if term not in scaled]
    return any(varies(other) and other.size == node.size and is_smooth(other) for other in others)


def _is_stored(node: Node) -> bool:
    """Typed in or loaded, with nothing computed."""
    if not (only_moves(node) or node.name in LOADING):
        return False
    line = pieces_of([node])
    return all(
        only_moves(step) or step.name in LOADING or step.kind in ("pack", "leaf") for step in line
    )


def is_noisy(history: History, node: Node) -> bool:
    """Whether a draw of about its size reaches it point by point. This takes no replay."""
    line = ancestors([node], through=lambda n: n.size >= node.size and n.name not in APPLYING)
    return any(draw in line and draw.size <= 2 * node.size for draw in history.draws)


def with_its_noise(history: History, signal: Node, any_offset: bool = False) -> Data:
    """The first value that is a multiple of this one, and noise; or else this one."""
    before = ancestors([signal])
    reach = _SOON_AFTER + _NODES_OF_A_POINT * min(signal.size, _MOST_POINTS)
    near = history.between(signal.index, signal.index + reach)
    noisy = history.after(source for source in noise_sources(history) if source not in before)
    noisy &= descendants([signal], near)
    alike = [node for node in in_order(noisy) if node.size == signal.size and node.numeric]
    for same_shape in (is_multiple, is_rescaled) if any_offset else (is_multiple,):
        for node in alike[:_MOST_SUMS] + alike[-1:]:
            data = data_at(history, node, before, every=True)
            if data.noise and same_shape(data.clean, numbers(signal)):
                return data
    return Data.as_they_are(signal)


def noise_levels(data: Data) -> set[Node]:
    """The numbers that scale the noise. A solver may know them, and they are no truth."""
    pure = _pure_noise(data)
    return pure | {parent for node in pure for parent in node.parents}


def _pure_noise(data: Data) -> set[Node]:
    """The draws, and the arrays that are made of them and of single numbers."""
    pure = set(filter(_holds_no_signal, data.noise))
    for node in in_order(ancestors([data.node])):
        arrays = [parent for parent in node.parents if parent.size > 1]
        if arrays and pure.issuperset(arrays):
            pure.add(node)
    return pure
