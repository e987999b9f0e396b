"""Samples from a few normal laws, which are joined and then told apart by a mixture of such laws.

    x = np.concatenate([rng.normal(-2, 0.7, 300), rng.normal(3, 1.2, 200)])
    GaussianMixture(2).fit(x[:, None])

EM or a Gibbs sampler never forms its likelihood. So this is inferred: the solver finds the mean of
each component, and it finds their widths by way of a density, or calls the normal law's own.
Clustering by distance does neither. A fixed width is only a noise level, and need not be the true
one. It never clears.
"""

from __future__ import annotations

import itertools
import math
from typing import Any

from crimecheck.tracing.query.densities import family_of, family_of_draw
from crimecheck.tracing.query.estimates import ShortResult, short_results, solver_of
from crimecheck.tracing.query.history import History, first_per_site, only_moves
from crimecheck.tracing.query.inversion import Inferred, Inversion
from crimecheck.tracing.query.laws import Law, as_piece, comes_from_an_estimate, pieces_of
from crimecheck.tracing.query.noise import without
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.samples import sample_case
from crimecheck.tracing.query.series import CHANCE
from crimecheck.tracing.query.similarity import np
from crimecheck.tracing.record.tape import Node, ancestors, descendants, in_order, receiver_of
from crimecheck.tracing.routines import JOINING
from crimecheck.tracing.rules.casebook import Casebook

_NORMAL = ("norm", "multivariatenormal")
_MOST_COMPONENTS, _MOST_DIMENSIONS, _MOST_SAMPLES = 5, 5, 6
_SMALLEST_SAMPLE = 32
_MOST_SCALARS, _MOST_TOGETHER = 24, 3  # variables that are combined, which grows as a power
_SUMMED_UP = 0.25  # an array under this share of the sample's size holds figures about it
# Components that overlap are found less well: to this share of their width, and of their distance.
_FOUND, _OF_THE_DISTANCE = 0.5, 0.25


def samples(book: Casebook) -> list[Node]:
    """Steps that join arrays, and draws whose means are an array."""
    long = (node for node in book.loose() if node.size >= _SMALLEST_SAMPLE and not node.depth)
    found = (node for node in long if node.name in (*JOINING, "where") or _has_many_means(node))
    return first_per_site(found, 1)[:_MOST_SAMPLES]


def _has_many_means(node: Node) -> bool:
    return node.kind == "draw" and any(given.size == node.size for given in node.inputs[:1])


def recognise_mixture(book: Casebook, sample: Node) -> Inversion | None:
    """`sample` may be the components, joined."""
    history = book.history
    draws, groups = _components(history, sample)
    if not 1 < len(groups) <= _MOST_COMPONENTS or groups[0].shape[1] > _MOST_DIMENSIONS:
        return None
    law = Law(history, sample, draws)
    is_normal = all(family_of_draw(draw) in _NORMAL for draw in draws)
    if not (is_normal and book.is_unsettled(sample)) or comes_from_an_estimate(history, law, set()):
        return None
    weighings = _weighings(history, sample)
    weighed = history.after(weighings)
    found = short_results(history, sample, len(groups) * groups[0].shape[1] ** 2)
    results = [result for result in found if result.node in weighed]
    results += _scalars_together(results, len(groups)) if groups[0].shape[1] == 1 else []
    means = _holding_the_means(results, groups)
    steps = ancestors([means.node]) & history.after([sample]) if means else set()
    if means is None or _is_altered(sample, steps):
        return None
    if not (any(map(_is_a_normal_density, weighings)) or _holds_the_widths(results, groups)):
        return None
    case = sample_case(history, solver_of(sample, means.node), law, is_sample=True)
    case.agreement = Inferred("a mixture of normal laws drew the sample, and such a one is fitted")
    return case


def _components(history: History, sample: Node) -> tuple[list[Node], list[Any]]:
    """The draws, and the rows of the sample that each component gave."""
    width = int(np.prod(sample.shape[1:]))
    if sample.name == "where":
        either = list(filter(None, map(as_piece, sample.inputs[1:])))
        rows, is_last = numbers(sample), numbers(sample) == numbers(sample.inputs[-1])
        groups = [rows[is_last, None], rows[~is_last, None]]
        return [piece.draw for piece in either], groups if len(either) == 2 and width == 1 else []
    if sample.kind != "draw":
        pieces = pieces_of(sample)
        return [p.draw for p in pieces], [numbers(p.node).reshape(-1, width) for p in pieces]
    means = without(history, sample, [sample]).clean.reshape(-1, width)
    distinct, labels = np.unique(means, axis=0, return_inverse=True)
    rows = numbers(sample).reshape(-1, width)
    count = min(len(distinct), _MOST_COMPONENTS + 1)  # one too many shows that it is no mixture
    return [sample], [rows[labels.ravel() == label] for label in range(count)]


def _scalars_together(results: list[ShortResult], count: int) -> list[ShortResult]:
    """A loop may keep each component's numbers in variables of their own."""
    last = {held.node.site: held for held in results if held.values.size == 1 and held.node.span}
    scalars = list(last.values())[-_MOST_SCALARS:] if count <= _MOST_TOGETHER else []
    return [
        ShortResult(few[0].node, np.concatenate([one.values for one in few]))
        for few in itertools.combinations(scalars, count)
    ]


def _holding_the_means(results: list[ShortResult], groups: list[Any]) -> ShortResult | None:
    """The first result that is near the mean of each group, in any order."""
    means = np.array([group.mean(axis=0) for group in groups])
    nearest = min(np.linalg.norm(a - b) for a, b in itertools.combinations(means, 2))
    reach = np.array(
        [np.minimum(_FOUND * g.std(axis=0), _OF_THE_DISTANCE * nearest) for g in groups]
    )
    orders = list(map(list, itertools.permutations(range(len(groups)))))
    for held in (one for one in results if one.values.size == means.size):
        is_near = np.abs(held.values.reshape(means.shape)[orders] - means) < reach
        if is_near.all(axis=(1, 2)).any():
            return held
    return None


def _holds_the_widths(results: list[ShortResult], groups: list[Any]) -> bool:
    """As standard deviations or as variances, which may be on the diagonals of matrices."""
    variances, width = np.sort(np.ravel([g.var(axis=0) for g in groups])), groups[0].shape[1]
    tilts = (np.abs(np.corrcoef(g.T) - np.eye(width)).max() * math.sqrt(len(g)) for g in groups)
    needs_matrices = max(tilts) > CHANCE
    for held in results:
        values = held.values
        if values.size == len(groups) * width**2:
            values = np.diagonal(values.reshape(-1, width, width), axis1=1, axis2=2).ravel()
        elif needs_matrices:
            continue
        forms = np.sort([values, values**2]) if values.size == variances.size else ()
        if any((np.abs(form / variances - 1) < _FOUND).all() for form in forms):
            return True
    return False


def _is_altered(sample: Node, steps: set[Node]) -> bool:
    """Whether outliers are joined to the sample, or it is otherwise changed, before the solver."""
    outside = (node for node in steps if node.span is sample.span and node is not sample)
    changed = (node for node in outside if node.size >= sample.size and node.kind != "summary")
    return any(not only_moves(node) and node.shape[1:] == sample.shape[1:] for node in changed)


def _weighings(history: History, sample: Node) -> list[Node]:
    """Densities whose parameters came of the sample, unlike those of a sampler's known target."""
    steps = in_order(history.after([sample]))
    longest = _SUMMED_UP * sample.size
    short = (
        node for node in steps if node.numeric and node.size < longest and not only_moves(node)
    )
    sums = [node for node in short if any(parent.size >= longest for parent in node.parents)]
    learned = descendants(sums, steps)
    found = (node for node in steps if _is_a_normal_density(node) or _weighs(node))
    return [node for node in found if node in learned or (node.watch and not node.numeric)]


def _is_a_normal_density(step: Node) -> bool:
    owner = receiver_of(step.function)
    return step.name in ("pdf", "logpdf", "log_prob") and family_of(owner) in _NORMAL


def _weighs(step: Node) -> bool:
    """It gives each point a share in each component, which is made with an exponential."""
    inside = {name for code in step.watch.counts for name in code.co_names} if step.watch else ()
    return not {"exp", "softmax", "logsumexp"}.isdisjoint([step.name, *inside])
