"""Applying what a solver holds, a matrix, an operator or a kernel, to a candidate truth."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator
from typing import Any

from crimecheck.tracing.query.replay import numbers, replay
from crimecheck.tracing.query.similarity import np, relative
from crimecheck.tracing.record.tape import MISSING, Node, ancestors
from crimecheck.tracing.values import as_array, kind_of

_EDGES = ("constant", "wrap", "reflect", "symmetric", "edge")
_LARGEST_IMAGE = 1_200_000


def acts_like_matrix(thing: Any) -> bool:
    return kind_of(thing) == "object" and hasattr(type(thing), "__matmul__")


def is_operator(node: Node) -> bool:
    return (node.numeric and len(node.shape) == 2 and min(node.shape) > 1) or acts_like_matrix(
        node.value
    )


def is_transposed(node: Node) -> bool:
    return node.name == "transpose" or (node.function is getattr and node.args[1] in ("T", "H"))


def same_content(first: Node, second: Node) -> bool:
    if first is second or (first.value is second.value and first.value is not MISSING):
        return True
    return (
        first.numeric
        and first.shape == second.shape
        and relative(numbers(first), numbers(second)) < 1e-12
    )


def products(thing: Any, truth: Any, size: int) -> Iterator[Any]:
    """The operator times the truth, in each way that gives `size` numbers."""
    matrix = thing if acts_like_matrix(thing) else as_array(thing)
    shape: Any = getattr(matrix, "shape", ())
    if len(shape) != 2:
        return
    (rows, columns), ways = shape, []
    if (rows, columns) == (size, truth.size):
        ways.append(lambda: matrix @ truth.ravel())
    if (columns, rows) == (size, truth.size) and not acts_like_matrix(thing):
        ways.append(lambda: truth.ravel() @ matrix)
    if truth.ndim == 2:
        if truth.shape[0] == columns and rows * truth.shape[1] == size:
            ways.append(lambda: matrix @ truth)
        if truth.shape[1] == rows and columns * truth.shape[0] == size:
            ways.append(lambda: truth @ matrix)
        if truth.shape[1] == columns and rows * truth.shape[0] == size:
            ways.append(lambda: truth @ matrix.T)
        if truth.shape == (columns, columns) and rows * rows == size:
            ways.append(lambda: matrix @ truth @ matrix.T)
    yield from _results(ways)


def convolutions(thing: Any, truth: Any, size: int) -> Iterator[Any]:
    """The truth filtered by a kernel or a transfer function, with each usual kind of edge."""
    kernel = as_array(thing)
    if (
        kernel is None
        or kernel.ndim != truth.ndim
        or kernel.size < 2
        or truth.size > _LARGEST_IMAGE
    ):
        return
    if truth.ndim not in (1, 2, 3) or any(k > 2 * n + 1 for k, n in zip(kernel.shape, truth.shape)):
        return
    fft, shape, ways = np.fft, truth.shape, []
    axes = tuple(range(truth.ndim))
    real = (lambda array: array) if truth.dtype.kind == "c" else np.real
    if size == truth.size:
        if kernel.shape == shape:
            ways.append(lambda: real(fft.ifftn(kernel * fft.fftn(truth))))
            ways.append(lambda: real(fft.ifftn(fft.ifftshift(kernel) * fft.fftn(truth))))
        if kernel.shape == (*shape[:-1], shape[-1] // 2 + 1):
            ways.append(lambda: fft.irfftn(kernel * fft.rfftn(truth), shape, axes))
        if all(k <= n for k, n in zip(kernel.shape, shape)):
            ways.append(lambda: real(fft.ifftn(fft.fftn(kernel, shape, axes) * fft.fftn(truth))))
    if size == truth.size and kernel.shape == shape:
        ways.append(lambda: kernel * fft.fftn(truth))
    yield from _results(ways)
    if kernel.dtype.kind == "c" and truth.dtype.kind != "c":
        return
    for edge in _EDGES if size == truth.size else _EDGES[:1]:
        yield from _windows(kernel, truth, edge, size, real)


def _windows(kernel: Any, truth: Any, edge: str, size: int, real: Any) -> Iterator[Any]:
    fft, axes = np.fft, tuple(range(truth.ndim))
    padded = np.pad(truth, [(k, k) for k in kernel.shape], mode=edge)
    whole = real(fft.ifftn(fft.fftn(kernel, padded.shape, axes) * fft.fftn(padded)))
    pairs = list(zip(kernel.shape, truth.shape))
    windows = [
        [(k + (k - 1) // 2, n) for k, n in pairs],  # centred
        [(k + k // 2, n) for k, n in pairs],
        [(k, n) for k, n in pairs],  # causal
        [(k, n + k - 1) for k, n in pairs],  # full
        [(2 * k - 1, n - k + 1) for k, n in pairs],  # valid
    ]
    for window in dict.fromkeys(map(tuple, windows)):
        part = whole[tuple(slice(start, start + max(length, 0)) for start, length in window)]
        if part.size == size:
            yield part.ravel()


def _results(ways: list[Callable[[], Any]]) -> Iterator[Any]:
    for way in ways:
        result = None
        with contextlib.suppress(Exception):
            result = np.asarray(way()).ravel()
        if result is not None:
            yield result


def is_regression(matrix: Any, size: int) -> bool:
    """Whether it has a row for each datum, and too few columns to fit just anything."""
    if matrix.ndim != 2 or len(matrix) != size:
        return False
    return bool(matrix.shape[1] <= min(60, size - 1, (size + 1) / 2))


def unexplained(matrix: Any, data: Any) -> Any:
    lengths = np.linalg.norm(matrix, axis=0)
    scaled = matrix / np.where(lengths > 0, lengths, 1)
    return scaled @ np.linalg.lstsq(scaled, data, rcond=None)[0] - data


def design_matrices(solver: Node, data: Node, noise: Collection[Node] = ()) -> Iterator[Any]:
    """The matrices of the regressions that NumPy, SciPy and estimator classes build unseen."""
    arrays = [
        as_array(replay(each, {}, noise))
        for each in solver.inputs
        if each.numeric and data not in ancestors([each])
    ]
    arrays = [each for each in arrays if each is not None and each.ndim and len(each) == data.size]
    if not arrays:
        return
    x = arrays[0].astype(float)
    degrees = [each for each in (*solver.args, solver.keywords.get("deg")) if type(each) is int]
    if solver.name in ("linregress", "theilslopes", "linear_regression"):
        degrees = [1]
    if x.ndim == 1 and degrees and (solver.name.endswith("fit") or degrees == [1]) and np.ptp(x):
        yield np.vander((x - x.mean()) / x.std(), degrees[0] + 1)
    if x.ndim == 2 and solver.name == "fit":
        yield np.column_stack([x, np.ones(len(x))])
