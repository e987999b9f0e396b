"""Applying what a solver holds, a matrix, an operator or a kernel, to a candidate truth."""

from __future__ import annotations

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from typing import Any

from crimecheck.tracing.criteria import DOUBLE_ROUNDING, EXACT, ROUNDING_GROWTH, precision_of
from crimecheck.tracing.query.replay import numbers, replay, value_of
from crimecheck.tracing.query.similarity import flat, norm, np, relative
from crimecheck.tracing.record.tape import MISSING, Node, ancestors, loop_of, receiver_of
from crimecheck.tracing.routines import APPLYING, convolves
from crimecheck.tracing.values import as_array, kind_of

EDGES = ("constant", "wrap", "reflect", "symmetric", "edge")  # the ways of padding an image
_LARGEST_IMAGE = 1_200_000  # to try every edge on more would take minutes
EXPLAINS_THE_DATA = 0.6  # the worst misfit that a heavily regularised estimate may leave
SUMMING = frozenset({"sum", "fsum", "mean", "average", "trapz", "trapezoid", "simps", "simpson"})
_POINTS_TRIED = 200
_MOST_COLUMNS = 60  # of a regression
_HIGHEST_DEGREE = 10  # of a polynomial that somebody would type as a truth
# A further power of x cuts the misfit to a smooth curve by a factor of ten to a few hundred.
_SUDDEN_FALL = 2e-3
# In a differential operator the neighbours' weights oppose the centre's. Higher orders and
# elasticity mix signs, so their sum need only be this share of their sizes.
_OPPOSING_SHARE = 0.25
MOST_DIMENSIONS = 3  # of a field
_HIGHEST_MIXED_DEGREE = 3  # of a polynomial in several variables


def acts_like_matrix(thing: Any) -> bool:
    """Such as a sparse matrix or a linear operator."""
    return kind_of(thing) == "object" and hasattr(type(thing), "__matmul__")


def is_operator(node: Node) -> bool:
    is_matrix = node.numeric and len(node.shape) == 2 and min(node.shape) > 1
    return is_matrix or acts_like_matrix(node.value)


def is_differential(matrix: Any) -> bool:
    """Whether it is a sparse square matrix that takes differences between neighbours.

    To solve with one smooths, and gives an effect from its cause. An inverse problem's operator
    averages, so that to solve with it sharpens.
    """
    is_matrix = kind_of(matrix) == "array" or acts_like_matrix(matrix)
    shape: Any = getattr(matrix, "shape", ()) if is_matrix else ()
    if not isinstance(shape, tuple) or len(shape) != 2:
        return False
    if shape[0] != shape[1] or not hasattr(type(matrix), "diagonal"):
        return False
    centres = matrix.diagonal()
    neighbours, sizes = matrix.sum() - centres.sum(), abs(matrix).sum() - abs(centres).sum()
    is_sparse = (matrix != 0).sum() * 2 <= shape[0] ** 2
    opposes = (neighbours * np.conj(centres.sum())).real < 0
    return bool(is_sparse and opposes and abs(neighbours) > _OPPOSING_SHARE * sizes)


def is_transposed(node: Node) -> bool:
    return node.name == "transpose" or (node.function is getattr and node.args[1] in ("T", "H"))


def same_content(first: Node, second: Node) -> bool:
    if first is second or (first.value is second.value and first.value is not MISSING):
        return True
    if not first.numeric or first.shape != second.shape:
        return False
    return relative(numbers(first), numbers(second)) < DOUBLE_ROUNDING


def products(thing: Any, truth: Any, size: int) -> Iterator[Any]:
    """The operator times the truth, in each way that gives `size` numbers."""
    matrix = thing if acts_like_matrix(thing) else as_array(thing)
    shape: Any = getattr(matrix, "shape", ())
    if not isinstance(shape, tuple) or len(shape) != 2:  # a symbolic tensor's is symbolic too
        return
    (rows, columns), ways = shape, []
    if (rows, columns) == (size, truth.size):
        ways.append(lambda: matrix @ truth.ravel())
    if (columns, rows) == (size, truth.size) and not acts_like_matrix(thing):
        ways.append(lambda: truth.ravel() @ matrix)
    if truth.ndim == 2:  # an image, or several truths side by side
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
    if kernel is None or kernel.size < 2 or truth.size > _LARGEST_IMAGE:
        return
    if not 1 <= kernel.ndim == truth.ndim <= MOST_DIMENSIONS:
        return
    if any(k > 2 * n + 1 for k, n in zip(kernel.shape, truth.shape)):
        return
    real = (lambda array: array) if truth.dtype.kind == "c" else np.real
    if size == truth.size:
        yield from _results(_periodic(kernel, truth, real))
    if kernel.dtype.kind == "c" and truth.dtype.kind != "c":  # a transfer function, and no kernel
        return
    # A kernel as large as the field is periodic, or is cut off at the field's edge.
    for edge in EDGES if size == truth.size > kernel.size else EDGES[:1]:
        yield from _windows(kernel, truth, edge, size, real)


def _periodic(kernel: Any, truth: Any, real: Any) -> list[Callable[[], Any]]:
    """The ways of filtering through the Fourier transform."""
    fft, shape, axes = np.fft, truth.shape, tuple(range(truth.ndim))
    ways: list[Callable[[], Any]] = []
    if kernel.shape == shape:
        ways.append(lambda: real(fft.ifftn(kernel * fft.fftn(truth))))
        ways.append(lambda: real(fft.ifftn(fft.ifftshift(kernel) * fft.fftn(truth))))
        ways.append(lambda: kernel * fft.fftn(truth))  # the data are samples of the spectrum
    if kernel.shape == (*shape[:-1], shape[-1] // 2 + 1):
        ways.append(lambda: fft.irfftn(kernel * fft.rfftn(truth), shape, axes))
    if all(k <= n for k, n in zip(kernel.shape, shape)):
        ways.append(lambda: real(fft.ifftn(fft.fftn(kernel, shape, axes) * fft.fftn(truth))))
    return ways


def _windows(kernel: Any, truth: Any, edge: Any, size: int, real: Any) -> Iterator[Any]:
    """The different parts of the whole convolution that have this size."""
    whole, seen = real(whole_convolution(kernel, truth, edge)), []
    for window in windows_of(kernel, truth).values():
        if window not in seen and whole[window].size == size:
            seen.append(window)
            yield whole[window].ravel()


def whole_convolution(kernel: Any, field: Any, edge: Any) -> Any:
    """As complex numbers, of the field once `numpy.pad` has continued it by a kernel's length."""
    fft, axes = np.fft, tuple(range(field.ndim))
    padded = np.pad(field, [(k, k) for k in kernel.shape], mode=edge)
    return fft.ifftn(fft.fftn(kernel, padded.shape, axes) * fft.fftn(padded))


def windows_of(kernel: Any, field: Any) -> dict[str, tuple[slice, ...]]:
    """The parts of it that the usual routines return. The first three say where the origin lies."""
    pairs = list(zip(kernel.shape, field.shape))
    windows = {
        "middle": [(k + (k - 1) // 2, n) for k, n in pairs],
        "after the middle": [(k + k // 2, n) for k, n in pairs],
        "start": [(k, n) for k, n in pairs],
        "full": [(k, n + k - 1) for k, n in pairs],
        "valid": [(2 * k - 1, n - k + 1) for k, n in pairs],
    }
    return {
        name: tuple(slice(start, start + max(length, 0)) for start, length in window)
        for name, window in windows.items()
    }


def _results(ways: list[Callable[[], Any]]) -> Iterator[Any]:
    """Of those ways that do not fail."""
    for way in ways:
        result = None
        with contextlib.suppress(Exception):
            result = np.asarray(way()).ravel()
        if result is not None:
            yield result


def explains(matrix: Any, unknowns: Any, data: Any) -> bool:
    """Whether the matrix turns these unknowns into the data, as they are."""
    return unknowns is not None and relative(matrix @ unknowns, data) < EXPLAINS_THE_DATA


def terms_summed(nodes: set[Node]) -> set[int]:
    """How many terms each sum among the nodes has, whether a call or a loop adds them up."""
    counts = set()
    for node in nodes:
        if node.name in SUMMING and node.inputs and node.size:
            counts.add(node.inputs[0].size // node.size)
        if node.name in APPLYING or node.name == "cumsum" or convolves(node.name):
            counts.update(given.size for given in node.inputs)
        loop = loop_of(node)
        # A running total is the only term that an earlier turn of its loop has made.
        is_a_total = node.name == "add" and any(
            earlier.site is node.site for earlier in ancestors(node.parents, through=_is_held)
        )
        if loop is not None and is_a_total:
            counts.add(loop.turns + loop.untraced_turns)
        if node.name in SUMMING and not any(given.numeric for given in node.inputs):
            counts.update(Counter(step.site for step in node.parents).values())  # of a generator
    return counts


def _is_held(node: Node) -> bool:
    return node.name == "item" or (node.name == "store" and node.size > 1)


def is_regression(matrix: Any, size: int) -> bool:
    """Whether it has a row for each datum, and too few columns to fit just anything."""
    if matrix.ndim != 2 or len(matrix) != size:
        return False
    return bool(matrix.shape[1] <= min(_MOST_COLUMNS, size - 1, (size + 1) / 2))


def holds_powers(matrix: Any, size: int) -> bool:
    """Whether it is a polynomial's matrix, whose columns are 1, x, x², ... in either order."""
    if matrix.ndim != 2 or len(matrix) != size or matrix.shape[1] > _MOST_COLUMNS:
        return False
    rising = matrix if np.all(matrix[:, 0] == 1) else matrix[:, ::-1]
    x = rising[:, min(1, rising.shape[1] - 1)]
    if rising.shape[1] > 1 and np.all(x == x[0]):
        return False
    return bool(np.allclose(rising, x[:, None] ** np.arange(rising.shape[1]), EXACT, 0))


def unexplained(matrix: Any, data: Any) -> Any:
    """The residual of the least-squares fit. A matrix with a NaN in it explains nothing."""
    if not np.isfinite(matrix).all():
        return -data
    lengths = np.linalg.norm(matrix, axis=0)
    scaled = matrix / np.where(lengths > 0, lengths, 1)
    return scaled @ np.linalg.lstsq(scaled, data, rcond=None)[0] - data


def is_ill_posed(matrix: Any) -> bool:
    """Whether its columns fade into one another, as those of a smooth kernel on a grid do.

    A polynomial's do so too, but they come in an order, which `is_its_own_form` makes use of.
    """
    lengths = np.linalg.norm(matrix, axis=0)
    values = np.linalg.svd(matrix / np.where(lengths > 0, lengths, 1), compute_uv=False)
    faint = (values < EXACT * values[0]) & (values > DOUBLE_ROUNDING * values[0])
    return bool(faint.any()) and not holds_powers(matrix, len(matrix))


def is_its_own_form(matrix: Any, data: Any) -> bool:
    """Whether data that a regression matches are special to it.

    Enough columns match any smooth curve, and the misfit then falls little by little as they are
    added. On data of the regression's own form, one column takes away nearly all that is left.
    """
    floor = DOUBLE_ROUNDING * norm(data)
    # With a column for each datum any misfit is gone, which tells nothing.
    counts = range(1, min(matrix.shape[1], data.size - 1) + 1)
    misfits = (
        [norm(data), *(norm(unexplained(ordered[:, :count], data)) + floor for count in counts)]
        for ordered in (matrix, matrix[:, ::-1])
    )
    # The simplest terms come first, and explain the most.
    left = min(misfits, key=lambda sizes: np.log(sizes[: len(sizes) // 2 + 2]).sum())
    return any(after < _SUDDEN_FALL * before for before, after in zip(left, left[1:]))


def is_a_polynomial_in(points: Any, values: Any) -> bool:
    """Of modest degree in one variable, or of the third in several. True if that cannot be told."""
    x = as_array(points)
    if x is None or len(x) != values.size:
        return True
    x = x.reshape(len(x), -1).astype(float)
    x = (x - x.mean(axis=0)) / np.where(x.std(axis=0) > 0, x.std(axis=0), 1)
    columns = [np.ones(len(x))]
    for degree in range(1, 1 + (_HIGHEST_DEGREE if x.shape[1] == 1 else _HIGHEST_MIXED_DEGREE)):
        terms = itertools.combinations_with_replacement(x.T, degree)
        columns += [np.prod(term, axis=0) for term in itertools.islice(terms, len(x))]
    matrix = np.column_stack(columns[: len(x) - 1])
    is_matched = norm(unexplained(matrix, values)) < EXACT * norm(values)
    return is_matched and (x.shape[1] > 1 or is_its_own_form(matrix, values))


def design_matrices(solver: Node, data: Node, noise: Collection[Node] = ()) -> Iterator[Any]:
    """The matrices of the regressions that NumPy, SciPy and estimator classes build unseen."""
    points = [given for given in solver.inputs if given.shape[:1] == (data.size,) and given.numeric]
    points = [given for given in points if data not in ancestors([given])]
    x = as_array(replay(points[0], {}, noise)) if points else None
    if x is None:
        return
    x = x.astype(float)
    degrees = [arg for arg in (*solver.args, solver.keywords.get("deg")) if type(arg) is int]
    if solver.name in ("linregress", "theilslopes", "linear_regression"):
        degrees = [1]
    if x.ndim == 1 and degrees and (solver.name.endswith("fit") or degrees == [1]) and np.ptp(x):
        yield np.vander((x - x.mean()) / x.std(), degrees[0] + 1)
    if x.ndim == 2 and solver.name == "fit" and _is_linear(solver):
        yield np.column_stack([x, np.ones(len(x))])


def predicts_nonlinearly(solver: Node) -> bool:
    """A pipeline, a forest or a Gaussian process is fitted by the same call as a regression."""
    return solver.name in ("fit", "predict") and _is_linear(solver) is False


def fits_an_intercept(solver: Node) -> bool:
    """Whether it is a linear estimator that predicts something where all features are zero."""
    if solver.name != "fit" or not _is_linear(solver):
        return False
    origin = 0 * as_array(value_of(solver.inputs[0]))[:2]
    return bool(np.any(flat(receiver_of(solver.function).predict(origin))))


def _is_linear(call: Node) -> bool | None:
    """Whether its object predicts the mean halfway between points. None if it predicts nothing."""
    with contextlib.suppress(Exception):
        points = as_array(value_of(call.inputs[0]))[:_POINTS_TRIED]
        others = np.roll(points, 1, axis=0)
        predict = receiver_of(call.function).predict
        here, there, between = (flat(predict(x)) for x in (points, others, (points + others) / 2))
        precision = max(EXACT, ROUNDING_GROWTH**2 * precision_of(points))
        return norm((here + there) / 2 - between) <= precision * norm(here)
    return None
