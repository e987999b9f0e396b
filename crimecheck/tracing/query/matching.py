"""Searching what a solver holds for the operator that turns a truth into its data."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from crimecheck.tracing.query.history import (
    FURTHEST_BACK,
    SMALLEST_FIELD,
    History,
    combines_points,
    first_per_site,
    only_moves,
    sources_of,
)
from crimecheck.tracing.query.holdings import Held, Stretch, calls, held_by
from crimecheck.tracing.query.implied_truths import (
    Implied,
    estimates_and_truths,
    pulled_back,
    spikes_on_the_nodes,
)
from crimecheck.tracing.query.inversion import Inversion, Measured
from crimecheck.tracing.query.noise import Data
from crimecheck.tracing.query.operators import (
    convolutions,
    design_matrices,
    explains,
    fits_an_intercept,
    holds_powers,
    is_ill_posed,
    is_its_own_form,
    is_regression,
    predicts_nonlinearly,
    products,
    same_content,
    unexplained,
)
from crimecheck.tracing.query.replay import numbers, value_of
from crimecheck.tracing.query.similarity import (
    gain,
    is_multiple,
    is_rescaled,
    np,
    relative,
    resemblance,
    scaled_error,
)
from crimecheck.tracing.query.steps import is_a_factor, is_library_work
from crimecheck.tracing.query.truths import moved_truths, shown_truths
from crimecheck.tracing.record.tape import Node, ancestors, descendants, in_order, latest
from crimecheck.tracing.routines import APPLYING, FOURIER, JOINING, convolves
from crimecheck.tracing.values import as_array, is_table

# How much is tried, the likeliest first. A convolution of a large image costs far more.
_MOST_TRUTHS, _MOST_OPERATORS, _MOST_MATRICES = 14, 40, 12
_LARGE_IMAGE, _TRUTHS_OF_A_LARGE_IMAGE, _KERNELS_OF_A_LARGE_IMAGE = 20_000, 3, 6

# Relative to the data's spread: an operator and a truth that are further from the data than this
# have nothing to do with them. A value that nobody called the truth must come far nearer.
WORST_MATCH, WORST_UNCLAIMED_MATCH = 0.7, 0.2
_LEAST_RESEMBLANCE = math.sqrt(1 - WORST_MATCH**2)  # below it, no gain gives a fair match

_UNFILTERING = ("deconvolve", "solve_toeplitz", "solve_circulant")
_MOST_TURNS = 3  # the last ones of a loop, whose values are tried as truths
_FEWEST_ATOMS = 16  # columns: fewer are a regression, and no grid of a spectrum
_RECOVERED = 0.2  # the error of a result that is plainly in the truth's units
_WIDEST_KERNEL = 4  # times the size of the data
_JUST_BEFORE = 6  # steps

Way = Callable[[Any, Any, int], Iterator[Any]]  # operator, truth, size of the data -> predictions


class Match(NamedTuple):
    """What is left of the noise-free data once this operator is applied to this truth."""

    size: Measured
    residual: Any
    truth: Node | None  # None for a regression, whose coefficients were fitted
    held: Held
    way: Way | None = None
    factor: float = 1.0  # by which the prediction was scaled, as for a change of units
    implied: Implied | None = (
        None  # where the operator was applied to other values than the truth's
    )
    are_spikes: bool = False  # a few of the columns stand for the truth
    is_loose: bool = False  # a regression with columns enough to come near anything
    others: Sequence[Held] = ()  # all that the solver holds

    @property
    def operator(self) -> Node | None:
        return self.held.node


def matches_of(history: History, case: Inversion, solver: Node, side: set[Node]) -> Iterator[Match]:
    """`side` is what reaches the solver by paths that avoid the data."""
    if predicts_nonlinearly(solver):
        return
    held = held_by(history, case, solver, side)
    truths = _truths(history, case, side)
    if fits_an_intercept(solver):
        yield from _applied(history, case, _with_an_intercept(case.data.clean), held, truths)
    else:
        yield from _in_each_way(history, case, solver, side, held, truths)
    yield from _spikes(case, held)
    yield from _regressions(case, solver, held)
    if case.data.node.size <= _LARGE_IMAGE and held:
        yield from _in_each_way(
            history, case, solver, side, held, moved_truths(history, case, side)
        )
        yield from _implied(history, case, side, held)


def _implied(
    history: History, case: Inversion, side: set[Node], held: list[Held]
) -> Iterator[Match]:
    """The matrices that turn a result into the data, on the unknowns that the truth implies."""
    data, rows = case.data, rows_of_data(case.data)
    matrices = _matrices(held, data.node.size)
    matrices = [one for one in matrices if not is_a_factor(one.node)]
    if data.node.name == "sub":  # y less the prediction for a start: y itself is tried too
        matrices = [one for one in matrices if one.node not in data.node.inputs[-1].inputs]
    pairs = estimates_and_truths(history, case, side) if matrices else []
    if not data.noise:  # Aᵀy, whose y comes back as the fitted values
        steps = ancestors([data.node], through=lambda n: only_moves(n) or n.is_traced_call)
        taken = {given for step in steps if step.name in APPLYING for given in step.inputs}
        pairs = [pair for pair in pairs if pair[1] not in taken]
    for node, matrix in matrices:
        for estimate, truth in pairs:
            if implied := pulled_back(case, matrix, rows, estimate, truth):
                residual = matrix[rows] @ implied.unknowns - data.clean[rows]
                residual = _only_on(rows, residual, data.node.size)
                yield Match(
                    case.size_of(residual), residual, truth, Held(node, matrix), implied=implied
                )


def _spikes(case: Inversion, held: list[Held]) -> Iterator[Match]:
    """Dictionaries of curves, of which the data are a few, or lie between a few."""
    data = case.data
    if any(map(combines_points, data.signal)):
        return
    for node, matrix in _matrices(held, data.node.size):
        results = (n for n in case.results if n.numeric and n.size == matrix.shape[1])
        estimates = map(numbers, latest(results, _MOST_TRUTHS))
        # With no noise to mark them as data, a kernel's own column is a common right-hand side.
        is_marked = bool(data.noise) or matrix.shape[0] != matrix.shape[1]
        if (
            is_marked
            and matrix.shape[1] >= _FEWEST_ATOMS
            and any(explains(matrix, x, data.observed) for x in estimates)
        ):
            residual = spikes_on_the_nodes(case, matrix)
            if residual is not None:
                yield Match(
                    case.size_of(residual), residual, None, Held(node, matrix), are_spikes=True
                )


def _matrices(held: list[Held], rows: int) -> list[Held]:
    """Those on the tape that have a row for each datum."""
    arrays = (Held(node, as_array(value)) for node, value in held if node and len(node.shape) == 2)
    return [one for one in arrays if np.shape(one.value)[:1] == (rows,)][:_MOST_MATRICES]


def _with_an_intercept(data: Any) -> Way:
    def way(operator: Any, truth: Any, size: int) -> Iterator[Any]:
        return (ours + (data - ours).mean() for ours in products(operator, truth, size))

    return way


def _in_each_way(
    history: History,
    case: Inversion,
    solver: Node,
    side: set[Node],
    held: list[Held],
    truths: list[Node],
) -> Iterator[Match]:
    size, filters = case.data.node.size, _may_filter(solver, side)
    kernels = [
        one for one in held if filters and size >= np.size(as_array(one.value)) // _WIDEST_KERNEL
    ]
    if size > _LARGE_IMAGE:  # its spectra look like matrices, and their products take long
        images = sorted(truths, key=lambda node: _is_no_image(node, case.data, held))
        likeliest = kernels[:_KERNELS_OF_A_LARGE_IMAGE], images[:_TRUTHS_OF_A_LARGE_IMAGE]
        yield from _applied(history, case, convolutions, *likeliest)
    yield from _applied(history, case, products, held, truths)
    yield from _applied(history, case, calls, held, truths)
    if size <= _LARGE_IMAGE:
        yield from _applied(history, case, convolutions, kernels, truths)


def _is_no_image(node: Node, data: Data, held: list[Held]) -> bool:
    """A spectrum, or a stage of the operator that each side computes for itself."""
    is_a_spectrum = np.iscomplexobj(value_of(node)) and not np.iscomplexobj(data.observed)
    return bool(is_a_spectrum or any(one.node and same_content(node, one.node) for one in held))


def _truths(history: History, case: Inversion, side: set[Node]) -> list[Node]:
    """What the result is compared with, what the data came from, and what is only shown."""
    data = case.data
    line = ancestors(data.node.parents)
    claimed = [met.truth for met in case.comparisons if met.truth.size > 1][:2]
    noisy = descendants(data.noise, in_order(line))
    fields = [n for n in latest(line - side - noisy, FURTHEST_BACK) if n.numeric and n.size > 1]
    # A simulation's many states must not crowd out its input, which has the size of an estimate.
    sizes = {node.size for node in case.results}
    fields = sorted(first_per_site(fields, _MOST_TURNS), key=lambda node: node.size not in sizes)
    fields = [n for n in fields[: _MOST_TRUTHS**2] if not is_multiple(numbers(n), data.clean)]
    for met in [met for met in case.comparisons if met.truth in line][:1]:
        # What the solver recovers on the way is not the truth that its result is compared with.
        ours, theirs = numbers(met.estimate), numbers(met.truth)
        error = relative(theirs, ours)
        fields = [
            node
            for node in fields
            if is_rescaled(numbers(node), theirs) or not relative(numbers(node), ours) < error
        ]
    copies = {node for truth in claimed for node in sources_of(truth) if node.size == truth.size}
    fields = [node for node in fields if node not in copies or node.size >= SMALLEST_FIELD]
    shown = [] if claimed else shown_truths(history, case, line | side)
    return list(dict.fromkeys(claimed + fields[:_MOST_TRUTHS] + shown))


def _applied(
    history: History, case: Inversion, way: Way, held: list[Held], truths: list[Node]
) -> Iterator[Match]:
    """Each operator on each truth, in one way. One that changes nothing counts as none."""
    size, rows = case.data.node.size, rows_of_data(case.data)
    arrays = {truth: as_array(value_of(truth)) for truth in truths}
    arrays = {k: v.astype(np.result_type(v, float)) for k, v in arrays.items() if v is not None}
    sized = (one.node for one in held[:_MOST_OPERATORS] if one.node and one.node.size == size)
    copies = {node for node in sized if is_multiple(numbers(node), case.data.clean)}
    fruitless = history.remembered.setdefault("fruitless pairs", set())
    for operator in held[:_MOST_OPERATORS]:
        for truth, array in arrays.items():
            # Most pairs give nothing like the data, and each later step would try them again.
            pair = way, operator.node, truth, case.data.node, len(case.data.noise)
            if operator.node is truth or operator.node in copies or pair in fruitless:
                continue
            if isinstance(operator.value, Stretch) and _may_be_a_stage(case, truth):
                continue  # a function may be only the last stage of the solver's model
            if operator.node is not None:
                fruitless.add(pair)
            for predicted in way(operator.value, array, size):
                is_like = resemblance(predicted, case.data.clean) > _LEAST_RESEMBLANCE
                if is_like and not is_multiple(predicted, array.ravel()):
                    fruitless.discard(pair)
                    scaled = _in_the_datas_units(case, predicted, truth)
                    residual, factor = scaled - case.data.clean, abs(gain(predicted, scaled))
                    residual = _only_on(rows, residual[rows], size)
                    yield Match(
                        case.size_of(residual), residual, truth, operator, way, factor, others=held
                    )


def _may_be_a_stage(case: Inversion, field: Node) -> bool:
    """An operator made it on the way to the data, and nobody calls it the truth."""
    is_claimed = any(met.truth is field for met in case.comparisons)
    return not is_claimed and any(map(combines_points, ancestors([field]) & case.data.signal))


def rows_of_data(data: Data) -> slice:
    """Zeros or a prior's means that were joined to them are a penalty's rows, and give no δ."""
    last = ancestors([data.node], through=lambda node: only_moves(node) and node.name != "item")
    if not any(node.name in JOINING | {"item", "store"} for node in last):  # "item" is np.r_
        return slice(None)
    rows = np.flatnonzero(data.observed - data.clean if data.noise else data.observed)
    return slice(rows[0], rows[-1] + 1)


def _only_on(rows: slice, values: Any, size: int) -> Any:
    whole = np.zeros(size, values.dtype)
    whole[rows] = values
    return whole


def _regressions(case: Inversion, solver: Node, held: list[Held]) -> Iterator[Match]:
    """Matrices with so few columns that the best of all coefficients can stand for the truth."""
    data = case.data
    line = ancestors(data.node.parents)
    true_sizes = {
        m.truth.size for m in case.comparisons if not line.isdisjoint(ancestors([m.truth]))
    }
    # The table that the data were taken from holds them as a column.
    tables = () if data.noise else ancestors([data.node], through=lambda n: not combines_points(n))
    for node, value in held:
        matrix = as_array(value)
        if node is None or matrix is None or not _may_be_regression(matrix, data.node.size):
            continue
        if is_a_factor(node):
            continue  # a few singular vectors hold any data that are smooth enough
        columns = matrix.shape[1]
        is_unmarked = not data.noise or (data.node.name == "mul" and node in data.node.parents)
        is_any_factor = columns == 1 and is_unmarked and node not in solver.inputs
        holds_the_data = node in tables or data.node in ancestors([node])
        holds_the_data |= is_table(value) and _has_a_column_of(matrix, data)
        if not (is_any_factor or holds_the_data or columns in true_sizes - {1}):
            yield _fitted(case, Held(node, matrix))
    for matrix in design_matrices(solver, data.node):
        if _may_be_regression(matrix, data.node.size):
            yield _fitted(case, Held(None, matrix))


def _has_a_column_of(table: Any, data: Data) -> bool:
    return any(is_multiple(column, v) for column in table.T for v in (data.observed, data.clean))


def _may_be_regression(matrix: Any, size: int) -> bool:
    """A polynomial may have any degree: `is_its_own_form` tells what its match means."""
    return is_regression(matrix, size) or holds_powers(matrix, size)


def _fitted(case: Inversion, matrix: Held) -> Match:
    rows = rows_of_data(case.data)
    values, clean = matrix.value[rows], case.data.clean[rows]
    residual = _only_on(rows, unexplained(values, clean), case.data.node.size)
    size = case.size_of(residual)
    is_a_grid = size.same_numbers and values.shape[1] >= _FEWEST_ATOMS
    is_loose = not is_regression(values, clean.size) or (
        is_a_grid and (is_ill_posed(values) or not is_its_own_form(values, clean))
    )
    return Match(size, residual, None, matrix, is_loose=is_loose)


def _may_filter(solver: Node, side: set[Node]) -> bool:
    """Whether there is any sign that the solver undoes a convolution."""
    just_before = ancestors(
        solver.inputs, through=lambda node: node.index > solver.index - _JUST_BEFORE
    )
    filters = any(node.name in FOURIER or convolves(node.name) for node in side | just_before)
    return filters or is_library_work(solver) or solver.name in _UNFILTERING


def _in_the_datas_units(case: Inversion, predicted: Any, truth: Node) -> Any:
    """A change of units is no discrepancy, unless the estimate is left with it."""
    clean = case.data.clean
    factor = gain(predicted, clean)
    claims = [met for met in case.comparisons if met.truth is truth]
    if factor == 0 or not is_rescaled(predicted, clean):
        may_have_other_units = truth in case.data.signal or _is_recovered(case, truth)
        return predicted * factor if factor and may_have_other_units and not claims else predicted
    for met in claims:
        if met.estimate.size == truth.size and not is_normalised(case):
            seen = gain(numbers(truth), numbers(met.estimate))
            if abs(seen - factor) < abs(seen - 1):
                return predicted
    return predicted * factor


def _is_recovered(case: Inversion, truth: Node) -> bool:
    """Whether some result has its values, as after a last scaling by the size of a cell."""
    sized = latest((node for node in case.results if node.size == truth.size), _MOST_TRUTHS)
    return any(scaled_error(numbers(node), numbers(truth)) < _RECOVERED for node in sized)


def is_normalised(case: Inversion) -> bool:
    totals = [n for n in case.data.signal if n.name in ("max", "sum", "mean", "amax", "norm")]
    return any(given.size == case.data.node.size for n in totals for given in n.inputs[:1])
