"""A grid search whose predictions are all made at once.

    y = np.exp(-0.7 * t) + noise
    table = np.exp(-rates[:, None] * t)
    rate = rates[((table - y) ** 2).sum(axis=1).argmin()]

Each grid is cut down to one point, which gives a model like an optimiser's. That is then judged as
in `iterative`. It can clear.
"""

from __future__ import annotations

from typing import Any

from crimecheck.tracing.query.fits import Fit
from crimecheck.tracing.query.history import History, first_per_site
from crimecheck.tracing.query.inversion import Inversion
from crimecheck.tracing.query.models import TapeModel
from crimecheck.tracing.query.replay import numbers, replay
from crimecheck.tracing.query.similarity import flat, np, relative, varies
from crimecheck.tracing.query.steps import FEWEST_DATA
from crimecheck.tracing.record.tape import Node, Span, ancestors, in_order
from crimecheck.tracing.routines import AXES, SELECTING
from crimecheck.tracing.rules.casebook import Casebook
from crimecheck.tracing.rules.iterative import recognise_fit

_LEAST_GRID_POINTS = 8  # fewer rows are several data sets or models, and no search
_MOST_GRID_AXES = 4
_GRID_TRIALS = 300  # random points of the grid, of which the best starts the fit


def differences(book: Casebook) -> list[Node]:
    return first_per_site((node for node in book.loose() if node.name == "sub"), 2)


def recognise_grid(book: Casebook, node: Node) -> Inversion | None:
    """`node` may set the data against a table of predictions."""
    fit = _grid_fit(book.history, node)
    return recognise_fit(book, fit) if fit else None


def _grid_fit(history: History, node: Node) -> Fit | None:
    """Data set against the predictions of a whole grid of parameters at once."""
    if len(node.inputs) != 2 or node.kind != "op" or node.site is None:
        return None
    data, table = sorted(node.inputs, key=lambda given: given.size)
    if data.size < FEWEST_DATA or table.size < _LEAST_GRID_POINTS * data.size:
        return None
    if table.size % data.size or not varies(numbers(data)):
        return None
    grids = [n for n in in_order(ancestors([table], ancestors([data]))) if n.name in AXES]
    # The misfit is summed over the data, which leaves a score for each point of the grid.
    scores = (later for later in history.after([node]) if later.size == table.size // data.size)
    picks_one = any(later.name in SELECTING for later in history.after(scores))
    if not (0 < len(grids) <= _MOST_GRID_AXES and picks_one):
        return None
    model, observed = _GridModel(table, grids), numbers(data)
    scored = [(relative(model.predict(trial), observed), trial) for trial in model.trials]
    misfit, best = min(scored, key=lambda pair: pair[0])
    span = Span("loop", node.site, node.span, node.index, 0)
    span.end = node.index + 1
    return Fit(span, data, model, best, misfit, [node], {data, table}) if misfit < 1 else None


class _GridModel(TapeModel):
    """Predictions for all points of some grids at once, each grid here cut down to one point."""

    def __init__(self, prediction: Node, grids: list[Node]) -> None:
        self.prediction, self.unknowns = prediction, grids
        picks = np.random.default_rng(0)
        columns = [picks.choice(numbers(grid), _GRID_TRIALS) for grid in grids]
        self.trials = list(np.column_stack(columns))

    def predict(self, unknowns: Any) -> Any:
        return flat(replay(self.prediction, dict(zip(self.unknowns, unknowns.reshape(-1, 1)))))
