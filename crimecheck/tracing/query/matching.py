"""Searching what a solver holds for the operator that turns a truth into its data."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from crimecheck.tracing.query.history import Data, mixes
from crimecheck.tracing.query.inversion import Inversion, latest
from crimecheck.tracing.query.models import slots
from crimecheck.tracing.query.operators import (
    acts_like_matrix,
    convolutions,
    design_matrices,
    is_regression,
    products,
    unexplained,
)
from crimecheck.tracing.query.replay import numbers, value_of
from crimecheck.tracing.query.similarity import (
    flat,
    gain,
    is_multiple,
    is_rescaled,
    np,
    relative,
)
from crimecheck.tracing.query.steps import (
    FOURIER,
    is_library_work,
    loop_of,
)
from crimecheck.tracing.record.tape import Node, ancestors, in_order
from crimecheck.tracing.values import as_array, kind_of, reachable


class Match(NamedTuple):
    size: tuple[float, float | None]
    data: Data
    residual: Any
    truth: Node | None
    operator: Node | None  # None if it was found inside a library


def matches_of(case: Inversion, solver: Node, side: set[Node]) -> Iterator[Match]:
    data = case.data
    size, clean = data.node.size, data.clean
    line = ancestors([data.node]) - {data.node}
    claimed = [each.truth for each in case.comparisons if each.truth.size > 1][:2]
    fields = [
        each
        for each in latest(line, 4000)
        if each.numeric and each.size > 1 and each not in side and each not in data.noise
    ]
    noisy = (
        {each for each in fields if not set(data.noise).isdisjoint(ancestors([each]))}
        if len(fields) < 300
        else set()
    )
    fields = [
        each for each in fields if each not in noisy and not is_multiple(numbers(each), clean)
    ]
    # What the solver recovers on the way is not the truth that its result is compared with.
    for each in [one for one in case.comparisons if one.truth in line][:1]:
        ours, theirs = numbers(each.estimate), numbers(each.truth)
        fields = [
            one
            for one in fields
            if is_rescaled(numbers(one), theirs)
            or not relative(numbers(one), ours) < relative(theirs, ours)
        ]
    truths = list(dict.fromkeys(claimed + fields[:14]))
    arrays = [(each, as_array(value_of(each))) for each in truths]
    arrays = [
        (node, array.astype(np.result_type(array, float)))
        for node, array in arrays
        if array is not None
    ]
    # A matrix that is altered or cut down on its way is not the one that the solver uses.
    weighted = data.node.name in ("mul", "truediv") or data.node not in solver.parents
    used = ancestors(
        [solver],
        [data.node],
        lambda each: not alters(each, line) or (weighted and each.name == "mul"),
    )
    held = [
        (node, thing)
        for node, thing in _held(solver, side & used)
        if node is not None or not is_multiple(flat(thing), data.observed)
    ]
    for way in (products, _calls, convolutions):
        for node, thing in held[: 6 if way is convolutions and size > 20_000 else 40]:
            for truth, array in arrays[: 3 if way is convolutions and size > 20_000 else None]:
                if node is truth or (way is convolutions and not _may_filter(node, solver, side)):
                    continue
                for predicted in way(thing, array, size):
                    if predicted.size == size and not is_multiple(predicted, array.ravel()):
                        residual = _rescaled(case, predicted, truth) - clean
                        yield Match(case.size_of(residual), data, residual, truth, node)
    matrices: list[tuple[Node | None, Any]] = [
        (node, as_array(thing))
        for node, thing in held
        if node is not None and node.numeric and data.node not in ancestors([node])
    ]
    # The table that the data were taken from holds them as a column.
    tables = ancestors([data.node], through=lambda each: not mixes(each)) if not data.noise else ()
    matrices += [(None, each) for each in design_matrices(solver, data.node)]
    for node, matrix in matrices:
        if matrix is None or not is_regression(matrix, size):
            continue
        if node in tables:
            continue
        if matrix.shape[1] == 1 and not data.noise and node not in solver.inputs:
            continue  # any factor of a right-hand side would do
        true = [each for each in claimed if not line.isdisjoint(ancestors([each]))]
        if node is None or all(each.size != matrix.shape[1] for each in true):
            residual = unexplained(matrix, clean)
            yield Match(case.size_of(residual), data, residual, None, node)


def alters(node: Node, line: set[Node]) -> bool:
    sources = [each for each in node.parents if each in line and each.size > 1]
    if node in line or node.kind != "op" or not sources:
        return False
    if node.name == "item":
        return len(node.shape) == len(sources[0].shape) == 2 and node.shape[1] < sources[0].shape[1]
    return (
        node.name in ("add", "sub", "store", "mul", "pow")
        and node.shape == sources[0].shape
        and node.size > 1
    )


def _may_filter(node: Node | None, solver: Node, side: set[Node]) -> bool:
    return (
        is_library_work(solver)
        or solver.name == "deconvolve"
        or any(
            each.name in FOURIER or "conv" in each.name
            for each in (
                *side,
                *ancestors(solver.inputs, through=lambda one: one.index > solver.index - 6),
            )
        )
    )


def _rescaled(case: Inversion, predicted: Any, truth: Node) -> Any:
    """A change of units is no discrepancy, unless the estimate is left with it."""
    clean = case.data.clean
    factor = gain(predicted, clean)
    if not is_rescaled(predicted, clean) or factor == 0:
        claimed = any(each.truth is truth for each in case.comparisons)
        return predicted if claimed or not factor else predicted * factor
    for each in case.comparisons:
        if each.truth is truth and each.estimate.size == truth.size:
            seen = gain(numbers(truth), numbers(each.estimate))
            normalised = any(
                one.name in ("max", "sum", "mean", "amax", "norm")
                and one.inputs
                and one.inputs[0].size == clean.size
                for one in ancestors([case.data.node])
            )
            if abs(seen - factor) < abs(seen - 1) and not normalised:
                return predicted
    return predicted * factor


def _held(solver: Node, side: set[Node]) -> Iterator[tuple[Node | None, Any]]:
    """What the solver was given or computed: matrices, operators, kernels and functions."""
    seen = set()
    nodes = [
        each for each in in_order(side)[::-1] if each.size > 1 or kind_of(each.value) == "object"
    ]
    sites = set()
    for node in nodes:
        if (node.site, node.shape, node.kind) in sites and loop_of(node):
            continue
        sites.add((node.site, node.shape, node.kind))
        thing = value_of(node)
        if id(thing) not in seen and (node.numeric or acts_like_matrix(thing)):
            seen.add(id(thing))
            yield node, thing
    for node in [each for each in nodes if not each.numeric][:6]:
        for thing in reachable(node.value, 3, 120):
            if id(thing) not in seen and (
                acts_like_matrix(thing) or (kind_of(thing) == "array" and thing.ndim == 2)
            ):
                seen.add(id(thing))
                yield None, thing
    if solver.watch is not None:
        for kept in solver.watch.outputs.values():
            yield from ((None, each) for each in kept[:1] if each.ndim == 2)
        for code, samples in solver.watch.samples.items():
            if len(samples) > 2 and solver.watch.outputs.get(code):
                yield from ((None, each) for each in samples[1:3])


def _calls(sample: Any, truth: Any, size: int) -> Iterator[Any]:
    """A function that the library called again and again, with the truth for its argument."""
    if type(sample).__name__ != "Sample":
        return
    for (name, *key), value in list(slots(sample).items())[:3]:
        if not key and value.size == truth.size:
            result = None
            with contextlib.suppress(Exception):
                result = flat(sample.call({**sample.variables, name: truth.reshape(value.shape)}))
            if result is not None:
                yield result
