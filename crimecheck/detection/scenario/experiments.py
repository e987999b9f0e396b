"""Experiments that take a numerical error out of δ: tighter tolerances, and a table's own nodes.

Each gives what is left of δ. Physics survives them.
"""

import contextlib
import inspect
import itertools
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.types import Array, Parameters
from crimecheck.detection.scenario.mismatch import Sides
from crimecheck.detection.scenario.probes import Observations
from crimecheck.detection.scenario.trace import Trace, profiling
from crimecheck.detection.scenario.truths import past_a_cache
from crimecheck.detection.scenario.values import as_numbers, flat_numbers, held_by, is_grid
from crimecheck.tracing.criteria import LARGEST_ROUNDING
from crimecheck.tracing.values import like

_INTEGRATORS = ("scipy.integrate", "scipy.sparse.linalg._isolve", "torchdiffeq")
_TOLERANCES = ("rtol", "atol", "btol", "tol", "epsabs", "epsrel")
_TIGHTER = 1e-5
_ODEINT_DEFAULT = 1.5e-8  # what `None` stands for there
_TIGHTEST_RELATIVE = 1e-12

_FEWEST_NODES = 4
_MOST_TRUTHS = 9  # on one design
_NEAREST_NODE = 0.7  # of their spread: the most that the data change on the way to a node


class WhatIsLeft(NamedTuple):
    """What an experiment leaves of δ. `design` is the one that it used, if it changed only that."""

    delta: Array
    design: Any = None


def with_tight_tolerances(seen: Observations, sides: Sides) -> Iterator[WhatIsLeft]:
    """δ when the library's integrators are told to work harder, if either side uses one."""
    functions = (w for trace in [*seen.nature, *seen.belief] for w in trace.functions.values())
    if not any(_is_integrator(watched.namespace) for watched in functions):
        return
    try:
        with _tightened():
            left = sides.delta_at(past_a_cache(sides.scenario, sides.case.truth))
    except CrimecheckError:
        return
    yield WhatIsLeft(left)


def _is_integrator(namespace: dict[str, Any]) -> bool:
    return str(namespace.get("__name__")).startswith(_INTEGRATORS)


@contextlib.contextmanager
def _tightened() -> Iterator[None]:
    """Tighten the tolerances of each call into an integrator, as a debugger would set a local."""
    outermost: list[FrameType] = []

    def tighten(frame: FrameType, event: str, _: Any) -> None:
        if outermost:
            if event == "return" and frame is outermost[0]:
                outermost.clear()
        elif event == "call" and _is_integrator(frame.f_globals):
            given = frame.f_locals
            for name in given.keys() & _TOLERANCES:
                loose = _ODEINT_DEFAULT if given[name] is None else given[name]
                floor = 0.0 if name in ("atol", "epsabs") else _TIGHTEST_RELATIVE
                given[name] = np.maximum(np.multiply(loose, _TIGHTER), floor)
                outermost[:] = [frame]

    with profiling(tighten):
        yield


def at_table_nodes(seen: Observations, sides: Sides) -> Iterator[WhatIsLeft]:
    """δ at the nodes of each table that a side may hold. It is nil if one looks the other up."""
    yardstick = sides.yardstick
    if yardstick.relative(sides.delta) > LARGEST_ROUNDING:
        return
    for truth, x in _at_nodes(sides, _axes(seen, sides)):
        try:
            made, predicted = sides.at(truth, x)
        except CrimecheckError:
            continue
        # If the data are no longer recognisable, that vector was no axis of a table.
        if yardstick.relative(made - yardstick.flat) < _NEAREST_NODE:
            yield WhatIsLeft(made - predicted, x if truth is sides.case.truth else None)


def has_own_mesh(seen: Observations, sides: Sides) -> bool:
    """Whether the model interpolates on an even mesh that the generator lacks."""
    belief = seen.declared if sides.declared else seen.clean.trace
    in_generator = {key for trace in seen.nature for key in _increasing(trace)}
    own = (axis for key, axis in _increasing(belief).items() if key not in in_generator)
    return interpolates([belief]) and any(map(is_grid, own))


def interpolates(traces: list[Trace]) -> bool:
    """Whether they show a call of one of the libraries' interpolators."""
    functions = [watched for trace in traces for watched in trace.functions.values()]
    return any(
        watched.code is inspect.unwrap(np.interp).__code__
        or str(watched.namespace.get("__name__")).startswith("scipy.interpolate")
        for watched in functions
    )


def _axes(seen: Observations, sides: Sides) -> list[Array]:
    """The increasing vectors that the generator or the model held, bar the design and the data."""
    # What changes with the truth is a table's content. A call that a cache answered holds less.
    calls = sorted(map(_increasing, seen.nature), key=len)
    full = [found for found in calls if len(found) == len(calls[-1])]
    axes = {key: axis for key, axis in full[0].items() if key in full[-1]} | _increasing(
        seen.declared
    )
    known = flat_numbers(sides.scenario.x), sides.signal, sides.yardstick.flat
    unknown = (a for a in axes.values() if not any(np.array_equal(a, other) for other in known))
    # Nodes are evenly spaced more often than anything else that happens to increase.
    return sorted(unknown, key=lambda axis: np.std(np.diff(axis)) / np.mean(np.diff(axis)))


def _increasing(trace: Trace) -> dict[bytes, Array]:
    """The increasing vectors in a trace, by a sample of their content."""
    arrays = (as_numbers(held.value) for held in held_by([trace]))
    vectors = (a for a in arrays if a is not None and a.ndim == 1 and a.dtype.kind == "f")
    return {
        axis[:: axis.size // 64 + 1].tobytes(): axis
        for axis in vectors
        if axis.size >= _FEWEST_NODES and np.all(np.diff(axis) > 0)
    }


def _at_nodes(sides: Sides, axes: list[Array]) -> Iterator[tuple[Parameters, Any]]:
    """Truths and designs on the nodes, for tables over the design, the parameters or both."""
    truth, x = sides.case.truth, sides.scenario.x
    points = as_numbers(x)
    spanning, designs = [], []
    if sides.declared and points is not None and points.ndim == 1 and points.dtype.kind == "f":
        spanning = [axis for axis in axes if axis[0] <= points.min() < points.max() <= axis[-1]][:2]
        designs = [like(x, axis[np.searchsorted(axis, points)]) for axis in spanning]
    yield from ((truth, design) for design in designs)
    yield from ((on_nodes, x) for on_nodes in _truths_at_nodes(truth, axes))
    for used, design in zip(spanning, designs, strict=True):
        others = [axis for axis in axes if axis is not used]
        yield from ((on_nodes, design) for on_nodes in _truths_at_nodes(truth, others))


def _truths_at_nodes(truth: Parameters, axes: list[Array]) -> list[Parameters]:
    """Each value at the next node of one of the axes that span it, in the first few ways."""
    options = {
        name: [float(axis[axis > value][0]) for axis in axes if axis[0] < value < axis[-2]][:3]
        for name, value in truth.items()
        if np.ndim(value) == 0
    }
    tabulated = {name: nodes for name, nodes in options.items() if nodes}
    ways = itertools.product(*tabulated.values()) if tabulated else ()
    first_ways = itertools.islice(ways, _MOST_TRUTHS)
    return [truth | dict(zip(tabulated, nodes, strict=True)) for nodes in first_ways]
