"""Truths that are not in the form in which the solver holds its unknowns.

    weights = np.linalg.solve(A, y)          y = sum(a * np.exp(-t / tau) for a, tau in pools)
    plt.plot(x, B @ weights, x, truth)       spectrum, _ = nnls(K, y)

On the left the estimate is made from the unknowns by further steps: a basis, a cell's size, a
reciprocal. Those steps are undone on the truth. On the right the truth is a few spikes, which the
solver can only put on its own nodes.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from crimecheck.tracing.criteria import EXACT, SMALL
from crimecheck.tracing.query.history import A_POINT, History, only_moves
from crimecheck.tracing.query.inversion import Inversion
from crimecheck.tracing.query.operators import explains, unexplained
from crimecheck.tracing.query.replay import in_the_form_of, numbers, replay
from crimecheck.tracing.query.similarity import flat, norm, np, relative, varies
from crimecheck.tracing.query.truths import shown_truths
from crimecheck.tracing.record.tape import Node, ancestors, in_order, latest
from crimecheck.tracing.record.time_limits import time_limit

_MOST_PAIRS, _MOST_RESULTS, _MOST_SPIKES = 2, 60, 8
_MOST_PROBES, _SECONDS = 400, 3.0  # a way that mixes the unknowns is run once for each of them
_WORST_ESTIMATE = 0.5  # relative to the truth's spread
_NEWTON_STEPS, _STEP = 12, 1e-6
_SOLVED = 1e-9  # relative: well under any δ that counts, and well over rounding
# The truth counts this much more than the data, which only settle what it leaves open.
_WEIGHT_OF_THE_TRUTH = 100.0
_WELL_DETERMINED = 1e8  # the largest condition number of a way that loses none of the unknowns
# A term lies between two columns if they leave of it at most this share of their own difference.
_BETWEEN = 0.25
_SPARSE = 0.25  # columns for each datum, at the most
_MOST_CURVES = 200
_ONE_MOVED_IN = 3  # so that each has neighbours that stay


class Implied(NamedTuple):
    """The solver's `unknowns` that stand for the `truth`; perhaps others would do as well."""

    truth: Node
    unknowns: Any
    are_unique: bool
    mixing: Any = (
        None  # the matrix that makes the estimate of them, unless that goes point by point
    )


def estimates_and_truths(
    history: History, case: Inversion, used: set[Node]
) -> list[tuple[Node, Node]]:
    """Fields that are compared with a result or are shown, each with its nearest result."""
    claimed = [met.truth for met in case.comparisons if met.truth.size > A_POINT]
    pairs = []
    for truth in dict.fromkeys(claimed or shown_truths(history, case, used)):
        met = [met.estimate for met in case.comparisons if met.truth is truth]
        alike = (node for node in met or case.results if node.numeric and node.size == truth.size)
        true = numbers(truth)
        errors = {node: relative(numbers(node), true) for node in latest(alike, _MOST_RESULTS)}
        if errors and min(errors.values()) < _WORST_ESTIMATE:
            pairs.append((min(errors, key=errors.__getitem__), truth))
    return pairs[:_MOST_PAIRS]


def pulled_back(
    case: Inversion, matrix: Any, rows: slice, estimate: Node, truth: Node
) -> Implied | None:
    """`matrix` must turn an earlier result into the data, which shows it to be the model.

    Only its `rows` are the data's. The others are a penalty's.
    """
    unknowns = _unknowns_behind(case, matrix, estimate)
    if unknowns is None or np.array_equal(numbers(unknowns), numbers(estimate)):
        return None
    with contextlib.suppress(TimeoutError, LookupError), time_limit(_SECONDS):
        way = _Way(unknowns, estimate)
        if way.is_pointwise():
            return Implied(truth, way.undone_point_by_point(numbers(truth)), True)
        mixing, offset = way.as_matrix()
        target, clean = numbers(truth) - offset, case.data.clean[rows]
        weight = _WEIGHT_OF_THE_TRUTH * norm(clean) / norm(numbers(truth))
        both = np.vstack([weight * mixing, matrix[rows]]), np.concatenate([weight * target, clean])
        is_determined = len(mixing) >= unknowns.size and np.linalg.cond(mixing) < _WELL_DETERMINED
        return Implied(truth, np.linalg.lstsq(*both, rcond=None)[0], bool(is_determined), mixing)
    return None


def _unknowns_behind(case: Inversion, matrix: Any, estimate: Node) -> Node | None:
    """The result that explains the data best; and of its copies, the first."""
    line = ancestors([estimate], through=case.results.__contains__) & case.results
    sized = in_order(node for node in line if node.numeric and node.size == matrix.shape[1])
    tried = [*sized[:_MOST_RESULTS], *sized[-_MOST_RESULTS:]]
    observed = case.data.observed
    found = (node for node in tried if explains(matrix, numbers(node), observed))
    return min(found, key=lambda node: norm(matrix @ numbers(node) - observed), default=None)


class _Way:
    """The steps from the unknowns to the estimate. LookupError means that they cannot be undone."""

    def __init__(self, unknowns: Node, estimate: Node) -> None:
        self.unknowns, self.estimate = unknowns, estimate
        self.start, self.end = numbers(unknowns), numbers(estimate)

    def __call__(self, values: Any) -> Any:
        changes = {self.unknowns: in_the_form_of(self.unknowns, values)}
        result = flat(replay(self.estimate, changes))
        if result is None or result.size != self.end.size or not np.isfinite(result).all():
            raise LookupError
        return result

    def is_pointwise(self) -> bool:
        if self.start.size != self.end.size:
            return False
        moved = np.arange(self.start.size) % _ONE_MOVED_IN == 1
        changed = self(self.start + SMALL * np.abs(self.start).max() * moved) != self.end
        return bool(np.array_equal(changed, moved))

    def undone_point_by_point(self, target: Any) -> Any:
        values, step = self.start, _STEP * np.abs(self.start).max()
        for _ in range(_NEWTON_STEPS):
            here = self(values)
            values = values + (target - here) * step / (self(values + step) - here)
        if relative(self(values), target) > _SOLVED:
            raise LookupError
        return values

    def as_matrix(self) -> tuple[Any, Any]:
        """And the estimate for unknowns of zero."""
        count = self.start.size
        offset = self(0 * self.start)
        doubled = self(2 * self.start) - offset
        if count > _MOST_PROBES or relative(doubled, 2 * (self.end - offset)) > EXACT:
            raise LookupError
        size = np.abs(self.start).max()
        units = np.eye(count, dtype=self.start.dtype) * size
        matrix = np.column_stack([self(unit) - offset for unit in units]) / size
        if np.iscomplexobj(self.start) and not np.iscomplexobj(matrix):  # its real part was taken
            matrix = matrix - 1j * np.column_stack([self(1j * u) - offset for u in units]) / size
        ours = matrix @ self.start + offset
        if relative(ours if np.iscomplexobj(self.end) else ours.real, self.end) > SMALL:
            raise LookupError
        return matrix, offset


def spikes_on_the_nodes(case: Inversion, matrix: Any) -> Any:
    """What the columns nearest to the data's own terms leave of them, or None.

    The data must be a sum of a few curves, each of them a column or between two.
    """
    clean = case.data.clean
    lengths = np.linalg.norm(matrix, axis=0)
    columns = matrix[:, lengths > 0] / lengths[lengths > 0]
    terms: list[Any] = []
    chosen: set[int] = set()
    for term in _terms(case):
        term = term / norm(term)
        nearest = np.argsort(-np.abs(term.conj() @ columns))[:2]
        pair = columns[:, nearest]
        gap = norm(unexplained(pair[:, :1], pair[:, 1]))
        if norm(unexplained(pair, term)) < _BETWEEN * gap:
            terms.append(term)
            chosen.update(nearest)
    if not terms or len(chosen) > min(2 * _MOST_SPIKES, _SPARSE * clean.size):
        return None
    if norm(unexplained(np.column_stack(terms), clean)) > _SOLVED * norm(clean):
        return None
    return unexplained(columns[:, sorted(chosen)], clean)


def _terms(case: Inversion) -> Iterator[Any]:
    """The curves that were computed on the way to the data, before any noise."""
    noise, size = set(case.data.noise), case.data.node.size
    for node in latest((n for n in case.data.signal if n.numeric and n.size == size), _MOST_CURVES):
        is_a_sum = node.name in ("add", "sub", "sum") or only_moves(node) or node.is_traced_call
        if not is_a_sum and varies(numbers(node)) and noise.isdisjoint(ancestors([node])):
            yield numbers(node)
