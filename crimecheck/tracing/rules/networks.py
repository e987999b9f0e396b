"""A network of stock layers that is trained on a formula.

    y = torch.sin(x) + noise
    for _ in range(500):
        mse(net(x), y).backward()
        optimiser.step()

It has too many weights to be fitted again. But a formula that was computed point by point, and is
none of a layer's own functions, is no network's output; δ is what the trained one leaves of it.
It only clears.
"""

from __future__ import annotations

import contextlib
from typing import Any

from crimecheck.tracing.query.direction import is_closed_form
from crimecheck.tracing.query.history import SMALLEST_FIELD
from crimecheck.tracing.query.inversion import Inversion
from crimecheck.tracing.query.noise import Data, data_at
from crimecheck.tracing.query.operators import unexplained
from crimecheck.tracing.query.origins import stored_source
from crimecheck.tracing.query.replay import numbers, value_of
from crimecheck.tracing.query.similarity import flat, norm, np, relative
from crimecheck.tracing.query.steering import given_to
from crimecheck.tracing.record.tape import Node, Span, ancestors, latest
from crimecheck.tracing.rules.casebook import Casebook

_MOST_ARRAYS = 12
_FITTED = 0.7  # relative to the data's spread
_CURVED = 0.01  # the least share of the data that a straight line must leave
_ACTIVATIONS = frozenset(
    {"tanh", "sigmoid", "expit", "relu", "abs", "absolute", "maximum", "clamp"}
)


def recognise_network(book: Casebook, loop: Span) -> Inversion | None:
    """`loop` may be the training of a network, on whole arrays or on batches of them."""
    history = book.history
    inside, given = given_to(history, loop)
    networks = {id(n.function): n.function for n in inside if _is_a_stock_network(n.function)}
    names = {node.name for node in inside if node.kind == "library"}
    # Where its derivatives are taken, an equation is the model, and the network only its unknown.
    if loop.kind != "loop" or len(networks) != 1 or "backward" not in names or "grad" in names:
        return None
    arrays = latest((n for n in given if n.numeric and n.size >= SMALLEST_FIELD), _MOST_ARRAYS)
    for points in (node for node in arrays if node.form is not None):
        predicted = _output(next(iter(networks.values())), points)
        for node in (n for n in arrays if relative(predicted, numbers(n)) < _FITTED):
            data = data_at(history, node, ancestors([points]))
            if node is not points and _is_no_networks_output(data, points):
                results = history.after(history.between(loop.start, loop.end + 1))
                case = Inversion.in_span(history, loop, data, results)
                case.agreement = case.size_of(predicted - data.clean)._replace(distance=None)
                case.measured_on_result, case.resembles_truth = True, True
                case.solver_steps = inside
                case.notes.append(
                    "The figure is the trained network's misfit to the noise-free data."
                )
                return case
    return None


def _is_a_stock_network(thing: Any) -> bool:
    """A PyTorch module of which all the weights are in two or more linear layers."""
    if not any(base.__module__.startswith("torch.nn") for base in type(thing).__mro__):
        return False
    layers = [type(layer) for layer in thing.modules() if list(layer.parameters(recurse=False))]
    names = {(layer.__module__.startswith("torch.nn"), layer.__name__) for layer in layers}
    return len(layers) > 1 and names == {(True, "Linear")}


def _output(network: Any, points: Node) -> Any:
    with contextlib.suppress(Exception):  # it is not what the network takes
        return flat(network(points.form(value_of(points)))) if points.form else None
    return None


def _is_no_networks_output(data: Data, points: Node) -> bool:
    """A curved formula of the points, with noise: without, it may only be approximated.

    A learned inverse has the points and the formula the other way about.
    """
    if not data.is_noisy_signal or stored_source(data) or not is_closed_form(data):
        return False
    values = numbers(points).astype(np.float32)
    shared = (numbers(node) for node in data.signal & ancestors([points]))
    wholes = [whole.astype(np.float32) for whole in shared if whole is not None]
    if not (wholes and np.isin(values, np.concatenate(wholes)).all()):
        return False
    x = numbers(points).reshape(points.shape[0], -1)
    targets = data.clean.reshape(len(x), -1)
    left = unexplained(np.column_stack([x, np.ones(len(x))]), targets)
    is_curved = norm(left) > _CURVED * norm(targets - targets.mean(axis=0))
    return is_curved and _ACTIVATIONS.isdisjoint(node.name for node in data.signal)
