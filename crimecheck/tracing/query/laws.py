"""The law of simulated data: fresh data sets from their generator, each with its log-density.

The data may be a draw, any one-to-one function of a draw (a signal with noise on it, a scaled or
transformed sample, a filtered series), the successes `random(n) < p`, or several samples joined.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from crimecheck.tracing.query.densities import (
    drawn_again,
    family_of_draw,
    free_term,
    log_density,
    value_given,
)
from crimecheck.tracing.query.history import SMALLEST_FIELD, History, only_moves
from crimecheck.tracing.query.replay import in_the_form_of, numbers, replay
from crimecheck.tracing.query.similarity import FEW_PARAMETERS, flat, is_rescaled, np, relative
from crimecheck.tracing.query.tables import computes
from crimecheck.tracing.record.tape import Node, ancestors, descendants, in_order, latest
from crimecheck.tracing.routines import JOINING, ORDERING

_STEP = 1e-6  # of a draw's size, for the slope of what is made of it
_MOST_PARTS = 6  # values on the way to the solver, that are tried as a part of the data
_STRAIGHT = 1e-5  # a map that bends less than this is linear, in single precision too


class Fresh(NamedTuple):
    """One data set. `kernel` is its log-density without the terms that hold no unknown."""

    values: Any
    log_density: float
    kernel: float


class Piece(NamedTuple):
    """A part of a joined sample, which is `offset + factor * draw`."""

    node: Node
    draw: Node
    offset: float
    factor: float


class Law:
    """That of `data`, given all that went into them but the `draws`."""

    def __init__(self, history: History, data: Node, draws: list[Node]) -> None:
        self.data, self.draws = data, draws
        self._chances = {draw: _chance_of(history, draw) for draw in draws}
        self._fresh: list[Fresh] = []
        self._is_linear: bool | None = None
        self.used: Any = slice(None)  # the places of the data that the solver is given

    def fresh(self, count: int) -> list[Fresh] | None:
        """The first so many data sets. None if they, or their density, cannot be computed."""
        try:
            while len(self._fresh) < count:
                self._fresh.append(self._one_more(len(self._fresh) * len(self.draws)))
        except Exception:  # a family that is not known, or a step that cannot be made again
            return None
        is_finite = np.isfinite([one.log_density for one in self._fresh]).all()
        return self._fresh[:count] if is_finite else None

    def _one_more(self, seed: int) -> Fresh:
        drawn = {draw: drawn_again(draw, seed + at) for at, draw in enumerate(self.draws)}
        values = self._made_of(drawn)
        whole = free = 0.0
        for draw, again in drawn.items():
            if (chance := self._chances[draw]) is not None:
                whole += self._total(np.log(np.where(again < chance, chance, 1 - chance)))
            else:
                whole += self._total(log_density(draw, again))
                free += self._total(free_term(draw, again) + np.zeros(again.shape))
        return Fresh(values, whole - self._log_slope(drawn, values), whole - free)

    @property
    def count(self) -> int:
        """Of the data that the solver is given."""
        return int(np.arange(self.data.size)[self.used].size)

    def _total(self, terms: Any) -> float:
        """The sum over the data that the solver is given."""
        terms = np.ravel(terms)
        return float(terms[self.used].sum() if terms.size == self.data.size else terms.sum())

    def _made_of(self, drawn: dict[Node, Any]) -> Any:
        changes = {draw: in_the_form_of(draw, values) for draw, values in drawn.items()}
        return flat(replay(self.data, changes)).reshape(self.data.size)

    def _log_slope(self, drawn: dict[Node, Any], values: Any) -> float:
        """By how much the steps from the draws to the data thin the density out."""
        first = next(iter(drawn.values()))
        if self._chances[self.draws[0]] is not None or np.array_equal(first, np.round(first)):
            return 0.0  # counts have no density to thin out
        if self._is_linear is None:
            halfway = {d: (numbers(d) + np.ravel(again)) / 2 for d, again in drawn.items()}
            between = (numbers(self.data) + values) / 2
            self._is_linear = relative(self._made_of(halfway), between) < _STRAIGHT
        if self._is_linear:
            return 0.0
        step = _STEP * float(np.abs(numbers(self.draws[0])).mean())
        up, down = ({d: again + h for d, again in drawn.items()} for h in (step, -step))
        return float(np.log(np.abs(self._made_of(up) - self._made_of(down))).sum())


class MixtureLaw(Law):
    """Samples that were joined, and perhaps shuffled. Each has the weight of its size."""

    def __init__(self, history: History, data: Node, pieces: list[Piece]) -> None:
        super().__init__(history, data, [piece.draw for piece in pieces])
        self.pieces = pieces

    def _one_more(self, seed: int) -> Fresh:
        parts = [
            piece.offset + piece.factor * drawn_again(piece.draw, seed + at).astype(float)
            for at, piece in enumerate(self.pieces)
        ]
        values = np.concatenate(parts)
        whole = float(self.log_density(values).sum())
        return Fresh(values.ravel(), whole, whole)

    def log_density(self, values: Any) -> Any:
        """Of each row."""
        return np.logaddexp.reduce([self._weighted(piece, values) for piece in self.pieces])

    def _weighted(self, piece: Piece, values: Any) -> Any:
        """The log of its part in the density of each row."""
        rows = len(values)
        density = log_density(piece.draw, (values - piece.offset) / piece.factor)
        density = np.where(np.isnan(density), -np.inf, density).reshape(rows, -1).sum(axis=1)
        stretch = values.size // rows * np.log(abs(piece.factor))
        return density - stretch + np.log(piece.node.size / self.data.size)


def _chance_of(history: History, draw: Node) -> Any:
    """The p of `random(n) < p`, or None if the draw is put to another use."""
    uses = history.children(draw)
    if family_of_draw(draw) != "uniform" or len(uses) != 1 or uses[0].name not in ORDERING:
        return None
    other = next(arg for arg in uses[0].args if arg is not draw)
    chance = flat(value_given(other))
    return chance.reshape(draw.shape) if chance.size == draw.size else chance


def law_behind(history: History, draw: Node, given: list[Node]) -> Law | None:
    """The law of the last value with a number for each one drawn, from which all `given` come."""
    common = set.intersection(*(ancestors([node]) for node in given))
    behind = ancestors(given)
    line = in_order(behind)
    stages = [node for node in latest(descendants([draw], line) & common) if node.numeric]
    if mixture := _mixture_among(history, stages):
        return mixture
    draws = [twin for twin in history.twins(draw) if twin in behind] if draw.span else [draw]
    count = sum(twin.size for twin in draws)
    # A series may begin with values that were typed.
    sized = (node for node in stages if 0 <= node.size - count <= (len(draws) > 1) * FEW_PARAMETERS)
    law = next((Law(history, node, draws) for node in sized), None)
    if law is not None and len(draws) == 1 and law.data not in given:
        law.used = _places_of([*given, *stages], law.data)
    return law


def _mixture_among(history: History, stages: list[Node]) -> MixtureLaw | None:
    """If samples were joined at one of the stages. The data are the last with those values."""
    for joined in stages:
        if pieces := pieces_of(joined):
            ordered = np.sort(numbers(joined))
            alike = (node for node in stages if node.size == joined.size)
            data = next(n for n in alike if np.allclose(np.sort(numbers(n)), ordered))
            return MixtureLaw(history, data, pieces)
    return None


def _places_of(stages: list[Node], data: Node) -> Any:
    """Those that a slice or a split into training and test data keeps; or else all."""
    numbered = in_the_form_of(data, np.arange(data.size))
    for part in (node for node in stages[:_MOST_PARTS] if SMALLEST_FIELD <= node.size < data.size):
        places = flat(replay(part, {data: numbered}))
        if places is not None and np.isin(places, np.arange(data.size)).all():
            places = places.astype(int)
            if np.array_equal(numbers(data)[places], numbers(part)):
                return places
    return slice(None)


def pieces_of(joined: Node) -> list[Piece]:
    """The samples that a step joins end to end, if it joins nothing else."""
    if joined.name not in JOINING or not joined.inputs:
        return []
    parts = joined.inputs[0].inputs if joined.inputs[0].kind == "pack" else joined.inputs
    pieces = [as_piece(part) for part in parts if part.shape[1:] == joined.shape[1:]]
    return list(filter(None, pieces)) if all(pieces) and len(pieces) == len(parts) > 1 else []


def as_piece(part: Node) -> Piece | None:
    """None unless it is a draw, perhaps scaled and shifted."""
    draws = [n for n in latest(ancestors([part])) if n.kind == "draw" and n.size == part.size]
    if not draws or not is_rescaled(numbers(part), numbers(draws[0])):
        return None
    ours, theirs = numbers(part), numbers(draws[0])
    factor, offset = (1.0, 0.0) if np.array_equal(ours, theirs) else np.polyfit(theirs, ours, 1)
    return Piece(part, draws[0], offset, factor)


def comes_from_an_estimate(history: History, law: Law, design: set[Node]) -> bool:
    """Whether a parameter of the law sums up earlier data, as in a bootstrap or a predictive check.

    `design` is what the solver is given beside the data.
    """
    line = in_order(ancestors([law.data]) - design)
    earlier = [node for node in line if node not in law.draws and _may_be_data(history, node)]
    from_them = descendants(earlier, line) - descendants(law.draws, line)
    return any(
        node.size < given.size / 2 and not only_moves(node)
        for node in from_them
        for given in node.parents
        if given in from_them
    )


def _may_be_data(history: History, node: Node) -> bool:
    """Many numbers that were drawn, typed or read."""
    if node.size < SMALLEST_FIELD // 2 or not node.numeric:
        return False
    return node in history.draws or not any(map(computes, ancestors([node])))
