"""A likelihood or a posterior that is computed for all points of a grid at once."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from crimecheck.tracing.query.history import History, place
from crimecheck.tracing.query.objectives import Objective, TapeObjective, looks_for_the_best
from crimecheck.tracing.query.replay import numbers, value_of
from crimecheck.tracing.query.similarity import is_constant, np
from crimecheck.tracing.query.steps import is_library_work, solves
from crimecheck.tracing.record.tape import Node, ancestors, descendants, in_order
from crimecheck.tracing.record.time_limits import time_limit
from crimecheck.tracing.routines import AXES

_GRID_TRIALS = 60  # random points of the grid, among which the starts are chosen
_FIRST_TRIALS = 3  # of them, which show whether the table can be computed for one point
# The lengths that the axes are cut to. One point will not do if the script cuts off their ends,
# and only the whole will if it adds a fixed table.
_LENGTHS = (1, 3, None)
_SECONDS_OF_THE_TRIALS = 0.4  # a formula at one point takes a small part of this
_MOST_AXES = 4
_MOST_TRIED, _MOST_TABLES = 40, 4


class _Table(TapeObjective):
    """Each axis of the grid is filled with one value, and is cut to `length` if that works."""

    length: int | None = None

    def placed(self, unknowns: Any) -> dict[Node, Any]:
        shapes = [[min(n, self.length or n) for n in axis.shape] for axis in self.unknowns]
        return dict(zip(self.unknowns, map(np.full, shapes, unknowns))) | self._normalisers

    @functools.cached_property
    def _normalisers(self) -> dict[Node, Any]:
        """Its sums and its greatest values are held, since the evidence depends on the data."""
        line = in_order(ancestors([self.node], through=lambda step: step not in self.unknowns))
        moving = descendants(self.unknowns, line)
        return {node: value_of(node) for node in moving if node.size == 1 and node.numeric}

    def on(self, changes: dict[Node, Any]) -> Any:
        whole = super().on(changes)

        def value(unknowns: Any) -> Any:
            table = whole(unknowns)
            # One that still varies has an axis for the data.
            return table[:1] if table is not None and table.size and is_constant(table) else None

        return value

    def find_starts(self) -> None:
        """Its highest and its lowest point, roughly, since it may be a density or a cost."""
        picks, value = np.random.default_rng(0), self.on({})
        axes = [np.unique(numbers(axis)) for axis in self.unknowns]
        trials = np.column_stack([picks.choice(axis, _GRID_TRIALS) for axis in axes])

        self.starts = []
        for self.length in _LENGTHS:
            if any(value(trial) is not None for trial in trials[:_FIRST_TRIALS]):
                scores = np.array([np.nan if s is None else s[0].real for s in map(value, trials)])
                if np.isfinite(scores).any():
                    self.starts = [trials[np.nanargmax(scores)], trials[np.nanargmin(scores)]]
                return


def tables_after(history: History, draw: Node) -> Iterator[Objective]:
    """Tables over a grid that are normalised, searched or plotted."""
    reached = history.after([draw])
    found = 0
    for table in _arrays_looked_at(history, reached)[:_MOST_TRIED]:
        axes = _axes_of(table, draw, reached)
        if not 0 < len(axes) <= _MOST_AXES or _is_solved_for(table, axes):
            continue
        objective = _Table(table, table, axes, reached)
        try:
            with time_limit(_SECONDS_OF_THE_TRIALS):
                objective.find_starts()
        except TimeoutError:
            return  # the later tables come of this one, or of work that is as long
        if objective.starts and objective.given:
            yield objective
            found += 1
        if found == _MOST_TABLES:
            return


def _arrays_looked_at(history: History, reached: set[Node]) -> list[Node]:
    """The last from each place, since a loop may take one datum at a time."""
    uses = [node for node in in_order(reached) if looks_for_the_best(node) or node.size == 1]
    shown = [use for use in uses if looks_for_the_best(use) or _normalises(history, use)]
    looked_at = ancestors(shown) & reached
    tables = dict.fromkeys(n for use in uses for n in use.parents if n in looked_at and n.size > 1)
    return list({place(table): table for table in tables}.values())


def _is_solved_for(table: Node, axes: list[Node]) -> bool:
    """A curve that a solver gave along the axis, as a smoother's is, is no table of likelihoods."""
    steps = descendants(axes, in_order(ancestors([table], axes)))
    return any(solves(step) or is_library_work(step) for step in steps)


def _normalises(history: History, total: Node) -> bool:
    """Whether a table is divided by this sum of itself."""
    divided = (use.inputs[0] for use in history.children(total) if use.name == "truediv")
    return any(table in total.parents and table.size > 1 for table in divided)


def _axes_of(table: Node, draw: Node, reached: set[Node]) -> list[Node]:
    """The grids behind it that had no part in the data."""
    line = ancestors([table])
    grids = [node for node in in_order(line - reached) if _holds_grid_points(node)]
    sums = [node for node in in_order(line & reached) if node.name == "add"]
    made_the_data = ancestors([draw, *(node for node in sums[:1] if node.shape == draw.shape)])
    meshed = ancestors(parent for grid in grids for parent in grid.parents)
    return [grid for grid in grids if grid not in made_the_data and grid not in meshed]


def _holds_grid_points(node: Node) -> bool:
    """Whether it is a range of values, or one of the arrays of a mesh."""
    if not node.numeric:
        return False
    whole = node.parents[0] if node.parents else node
    is_of_a_mesh = whole.name == "meshgrid" or "GridClass" in type(whole.value).__name__
    return node.name in AXES or (is_of_a_mesh and node is not whole)
