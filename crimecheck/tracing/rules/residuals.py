"""A fit in closed form: does it leave the noise, and nothing else, unexplained?

    y = 1.5 + 0.8 * t + noise
    slope = np.sum((t - t.mean()) * y) / np.sum((t - t.mean()) ** 2)
    residual = y - (y.mean() + slope * (t - t.mean()))

The curve that is taken from the data is computed again from the noise-free data. If it then equals
them, and stayed clear of the noise before, its model made them. A misfit may be only smoothing, so
it never clears.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from crimecheck.tracing.criteria import EXACT
from crimecheck.tracing.query.history import SMALLEST_FIELD, first_per_site
from crimecheck.tracing.query.inversion import Inversion
from crimecheck.tracing.query.noise import Data, data_at
from crimecheck.tracing.query.replay import numbers, replay
from crimecheck.tracing.query.similarity import flat, norm, relative
from crimecheck.tracing.record.tape import Node, ancestors, in_order
from crimecheck.tracing.record.time_limits import time_limit
from crimecheck.tracing.rules.casebook import Casebook

_SECONDS = 4.0
_MOST_RESIDUALS = 40
_EQUAL = EXACT / 100  # a fit that is barely regularised comes within EXACT of any smooth curve
# The residual over the noise, for a model of few parameters. A flexible one follows the noise too.
_LEAST_LEFT, _MOST_LEFT = 0.7, 1.02


def _leaves_the_noise(fitted: Any, data: Data) -> bool:
    """A copy of the data, or a curve through all of them, would follow the noise too."""
    left = norm(fitted - data.observed) / norm(data.observed - data.clean)
    return _LEAST_LEFT < left < _MOST_LEFT


def differences(book: Casebook) -> Iterator[Node]:
    found = (node for node in book.loose() if node.name == "sub" and node.size >= SMALLEST_FIELD)
    return (n for n in first_per_site(found, 1)[:_MOST_RESIDUALS] if n not in book.explained())


def recognise_residual(book: Casebook, node: Node) -> Inversion | None:
    """`node` may be the data less a curve that was fitted to them."""
    history = book.history
    if [given.size for given in node.inputs] != [node.size] * 2:
        return None
    given, fitted = in_order(node.inputs)
    design = ancestors([fitted], [given], lambda step: step.size != 1)
    data = data_at(history, given, design)
    if not (data.is_noisy_signal and given in ancestors([fitted])):
        return None
    if all(step.size < SMALLEST_FIELD for step in design - history.after([given])):
        return None  # a projection on the data's own components has no model of them
    if not _leaves_the_noise(numbers(fitted), data):
        return None
    case = Inversion.at_step(history, node, data)
    case.is_fit, case.results = True, history.after([given]) - {given}
    case.find_comparisons(history, given.index)
    with time_limit(_SECONDS):
        quiet = flat(replay(fitted, {}, data.noise))
    if relative(quiet, data.clean) < _EQUAL:
        case.measure(quiet - data.clean)
        case.notes.append("Computed again from the noise-free data, the fitted curve equals them.")
    else:
        case.withhold("A curve is fitted to simulated data, but its model could not be found.")
    return case
