"""Questions about a finished tape: what is noise, what was compared, what came through a file."""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from crimecheck.tracing.query.replay import numbers, replay
from crimecheck.tracing.query.similarity import flat, gap, is_constant, norm, np, relative
from crimecheck.tracing.record.call_hooks import PLOTTING
from crimecheck.tracing.record.library_calls import SOLVING_ROUTINES
from crimecheck.tracing.record.recorder import Recorder
from crimecheck.tracing.record.tape import (
    Node,
    ancestors,
    descendants,
    enclosing,
    in_order,
    module_of,
)

RESHAPING = frozenset(
    {
        *("ravel", "reshape", "flatten", "copy", "astype", "asarray", "array", "squeeze", "float"),
        *("item", "attribute", "transpose", "to_numpy", "tolist", "list", "tuple", "tile"),
        *("atleast_1d", "atleast_2d", "from_numpy", "tensor", "as_tensor", "numpy", "detach"),
    }
)
GRIDS = frozenset(
    {"linspace", "arange", "logspace", "geomspace", "zeros", "ones", "full", "empty", "eye"}
)
_MIXING = {
    "matmul",
    "dot",
    "einsum",
    "tensordot",
    "cumsum",
    "odeint",
    "solve_ivp",
    *SOLVING_ROUTINES,
}
_COMPARING = {"sub", "truediv", "eq", "lt", "le", "gt", "ge"}


class TruthComparison(NamedTuple):
    node: Node
    estimate: Node
    truth: Node

    @property
    def asserted(self) -> bool:
        site = self.node.site
        return "assert" in self.node.name.lower() or (site is not None and site.role == "assert")


class Data(NamedTuple):
    """What a solver was given, with the noise taken off. `clean` is None if that failed."""

    node: Node
    observed: Any
    clean: Any
    noise: list[Node]
    suspect: bool = False  # a library may have added noise that could not be taken off

    @property
    def sigma(self) -> float:
        return norm(self.observed - self.clean) / self.observed.size**0.5 if self.noise else 0.0

    @property
    def has_signal(self) -> bool:
        return self.clean is not None and not is_constant(self.clean)

    @property
    def signal(self) -> set[Node]:
        """All that the noise-free data came from."""
        ancestry = ancestors([self.node])
        pure = {each for each in self.noise if not any(one.size > 1 for one in each.inputs[:1])}
        return ancestors([self.node], pure & ancestry)


def is_plot(node: Node) -> bool:
    return node.kind == "library" and module_of(node.function).startswith(PLOTTING)


def place(node: Node) -> tuple[Any, ...]:
    """The site of a node and of the calls that led to it: the same in each turn of a loop."""
    return node.site, *(each.site for each in enclosing(node.span))


def thinned(nodes: Iterable[Node], most: int) -> list[Node]:
    """No more than a few from each place."""
    counts: dict[Any, int] = {}
    kept = []
    for node in nodes:
        count = counts[place(node)] = counts.get(place(node), 0) + 1
        if count <= most:
            kept.append(node)
    return kept


def operands(node: Node) -> list[Node]:
    """The numeric inputs, also those that come wrapped, as in `pytest.approx(truth)`."""
    found = []
    for each in node.inputs:
        found += [each] if each.numeric else [one for one in each.parents[:12] if one.numeric]
    return found


class History:
    def __init__(self, tape: Recorder, nodes: list[Node]) -> None:
        self.nodes, self.user_calls = nodes, tape.user_calls
        self._indices = [each.index for each in nodes]
        self.spans = [each for each in tape.spans if self.between(each.start, each.end + 1)]
        self.draws = [each for each in self.nodes if _draws(each)]
        self._clean: dict[Any, Data] = {}

    def between(self, start: int, end: float) -> list[Node]:
        indices = self._indices
        return self.nodes[bisect.bisect_left(indices, start) : bisect.bisect_left(indices, end)]

    @functools.cached_property
    def children(self) -> dict[Node, list[Node]]:
        found: dict[Node, list[Node]] = {}
        for node in self.nodes:
            for parent in node.parents:
                found.setdefault(parent, []).append(node)
        return found

    def after(self, roots: Iterable[Node]) -> set[Node]:
        roots = list(roots)
        return descendants(
            roots, self.between(min((each.index for each in roots), default=0), math.inf)
        )

    def data(
        self, node: Node, design: set[Node], truth: Iterable[Node] = (), every: bool = False
    ) -> Data:
        """`design` is what reaches the solver by other paths, and so is not noise.

        Noise is a draw that reaches the data point by point. With `every`, also one that is
        filtered on its way, which could as well be a random truth.
        """
        spared = design | ancestors(truth)
        line = ancestors([node], through=lambda each: every or not mixes(each))
        drawn = [each for each in self.draws if each in line and each not in spared]
        single = [each for each in drawn if each.size == 1]
        noise = [
            each
            for each in drawn
            if (each.size * 4 >= node.size and each.size > 1) or each.kind == "summary"
        ]
        noise += single if len(single) * 2 >= node.size else []
        noise += [
            each
            for each in drawn
            if each.size > 1 and sum(one.site is each.site for one in drawn) > 1
        ]
        noise += [each for each in drawn if each.kind == "library" and not each.numeric]
        data = self.without(node, noise)
        if data.has_signal:
            return data
        last = self.last_noise(node, noise)
        return last if last.has_signal else data

    def last_noise(self, node: Node, noise: list[Node]) -> Data:
        """The earlier draws may be a design."""
        last = max(noise, key=lambda each: each.index, default=node)
        return self.without(node, [each for each in noise if each.site is last.site])

    def without(self, node: Node, noise: list[Node]) -> Data:
        key = node, frozenset(noise)
        if key not in self._clean:
            observed = numbers(node)
            clean = flat(replay(node, {}, set(noise))) if noise else observed
            failed = clean is None or observed is None or clean.size != observed.size
            seen = {each for each in noise if each.kind != "library"}
            suspect = seen != set(noise) and (failed or np.array_equal(clean, observed))
            if suspect:
                noise = list(seen)
                clean = flat(replay(node, {}, seen))
            if relative(clean, observed) == math.inf and (failed or suspect):
                clean = None
            elif noise and np.array_equal(clean, observed):  # a draw of no width
                noise = []
            self._clean[key] = Data(node, observed, clean, in_order(set(noise)), suspect)
        return self._clean[key]

    def comparisons(self, results: set[Node], data: Data, since: int) -> list[TruthComparison]:
        """Where something that came of the inversion met a number that did not."""
        found, line = [], ancestors([data.node])
        making = {each.site for each in line if each.name == "sub" and each.size == data.node.size}
        noisy = self.after(data.noise) if data.noise else {data.node}
        for node in in_order(each for each in results if each.index >= since):
            if not compares(node) or node.site in making:
                continue
            inputs = operands(node)
            ours = [each for each in inputs if each in results]
            for estimate in ours[:4]:
                for truth in inputs[:8]:
                    if truth in results or truth in noisy or truth is data.node:
                        continue
                    if (
                        truth.size == data.node.size
                        and relative(numbers(truth), data.observed) == 0
                    ):
                        continue  # a residual
                    scored = node.name == "sub" and estimate.size == truth.size > 3
                    if scored and truth in line and line.isdisjoint(estimate.parents):
                        found.append(
                            TruthComparison(node, estimate, truth)
                        )  # however bad the estimate
                        continue
                    table = (
                        truth.parents[0]
                        if truth.name == "item" and truth.parents and truth.size == 1
                        else truth
                    )
                    if truth not in line and table in line and table.size == data.node.size > 3:
                        continue  # one of the observations
                    if truth.depth > data.node.depth and truth.parents:
                        continue  # a trial
                    if is_plot(node) and truth.name in GRIDS:
                        continue  # an axis
                    # A curve that is drawn beside the fit is no truth.
                    if truth in line or not (is_plot(node) and truth.size == data.node.size):
                        found += alike(node, estimate, truth)
            if len(ours) == len(inputs) == 1 and node.name in ("sub", "truediv"):
                found += self._with_literal(node, ours[0])
            if len(found) > 40:
                break
        return found

    def _with_literal(self, node: Node, estimate: Node) -> list[TruthComparison]:
        literals = [each for each in node.args if type(each) in (int, float)]
        if not literals or estimate.size != 1 or node.site is None or node.site.role != "assert":
            return []
        truth = Node("leaf", node.site, None, node.index)
        truth.value, truth.numeric, truth.size = float(literals[0]), True, 1
        return alike(node, estimate, truth)


def compares(node: Node) -> bool:
    if node.kind == "op":
        return node.name in _COMPARING
    return node.kind == "library" and node.name not in _MIXING and len(node.inputs) > 1


def alike(node: Node, estimate: Node, truth: Node) -> list[TruthComparison]:
    if estimate.size != truth.size and truth.size != 1:
        return []
    ours, theirs = numbers(estimate), numbers(truth)
    if ours is None or theirs is None:
        return []
    if theirs.size < ours.size:  # many replicates, one truth
        ours = np.array([np.median(ours.real)])
    comparison = TruthComparison(node, estimate, truth)
    limit = 0.9 if theirs.size > 12 else 0.5
    threshold = node.name in ("lt", "le", "gt", "ge")
    return [comparison] if gap(ours, theirs) < limit and not threshold else []


def _draws(node: Node) -> bool:
    if node.kind == "draw":
        return True
    traced = node.kind == "user" and node.parents == node.extras[:1]
    return node.random and not traced


def mixes(node: Node) -> bool:
    name = node.name
    filters = any(word in name for word in ("conv", "fft", "filter", "correlate"))
    applies = node.kind == "library" and name in ("mul", "matmul")
    return name in _MIXING or filters or applies
