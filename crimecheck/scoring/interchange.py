"""Parameters that the data cannot tell apart are scored up to their order."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError, suggest
from crimecheck.core.estimate import Estimates
from crimecheck.core.types import Array, Parameters

# Tuples are matched by trying every order, and seven have 5,040.
_MOST_COMPONENTS = 6


def checked_groups(groups: Sequence[Sequence[Any]], target: Parameters) -> list[Array]:
    """Each group as a table of names: a row for each member, a column for each role in it."""
    tables = []
    for group in groups:
        members = (
            [] if isinstance(group, str) else [(m,) if isinstance(m, str) else m for m in group]
        )
        if len(members) < 2 or len({len(member) for member in members}) > 1:
            raise CrimecheckError(
                "interchangeable is a list of groups, each of two or more members of one size, "
                f"such as [('a', 'b')]; got the group {group!r}."
            )
        for name in itertools.chain(*members):
            if name not in target or np.ndim(target[name]):
                raise CrimecheckError(
                    f"interchangeable names {name!r}, which is no scalar of the estimand. "
                    + suggest(name, target)
                )
        if len(members[0]) > 1 and len(members) > _MOST_COMPONENTS:
            raise CrimecheckError(f"At most {_MOST_COMPONENTS} tuples can be interchangeable.")
        tables.append(np.array(members, dtype=object))
    return tables


def align(estimates: Estimates, target: Parameters, groups: list[Array]) -> Estimates:
    """Relabel each replicate to match its truth. `target` has a leading axis of replicates."""
    for names in groups:
        estimates = _align(estimates, _table(target, names), names)
    return estimates


def _table(values: Parameters, names: Array) -> Array:
    """Shape (..., members, roles)."""
    return np.stack([np.stack([values[name] for name in row], axis=-1) for row in names], axis=-2)


def _order(values: Array, truth: Array) -> Array:
    """For each true member, the estimated member that stands for it."""
    if values.shape[-1] == 1:  # for single numbers, the best match is by rank
        ranks = truth[..., 0].argsort(-1, kind="stable").argsort(-1)
        return np.take_along_axis(values[..., 0].argsort(-1), ranks, axis=-1)
    orders = np.array(list(itertools.permutations(range(values.shape[-2]))))
    scale = np.abs(truth).max(axis=-2, keepdims=True).clip(1e-300)
    costs = [
        np.sum(((values[..., order, :] - truth) / scale) ** 2, axis=(-2, -1)) for order in orders
    ]
    return np.asarray(orders[np.argmin(costs, axis=0)])


def _moved(values: Parameters, names: Array, order: Array) -> Parameters:
    """`values` relabelled. If only some of the group have one, whose it is cannot be told."""
    if not all(name in values for name in names.flat):
        return {name: item for name, item in values.items() if name not in names}
    table = np.take_along_axis(_table(values, names), order[..., None], axis=-2)
    return values | {name: table[(..., *where)] for where, name in np.ndenumerate(names)}


def _align(estimates: Estimates, truth: Array, names: Array) -> Estimates:
    order = _order(_table(estimates.value, names), truth)
    value, draws = _moved(estimates.value, names, order), estimates.draws
    if all(name in draws for name in names.flat):
        # A sampler may swap the labels from draw to draw, so each is ordered alone.
        given = _table(draws, names)
        were_medians = np.array_equal(np.median(given, axis=1), _table(estimates.value, names))
        draws = _moved(draws, names, _order(given, truth[:, None]))
        if were_medians:
            value |= {name: np.median(draws[name], axis=1) for name in names.flat}
    lower, upper = (
        _moved({name: both[end] for name, both in estimates.interval.items()}, names, order)
        for end in (0, 1)
    )
    cov = estimates.cov
    if cov is not None:  # its rows and columns move with the values
        layout, count = estimates.layout, len(estimates)
        places = layout.unflatten(np.tile(np.arange(layout.size), (count, 1)))
        index = layout.flatten(_moved(places, names, order)).astype(int)
        cov = np.broadcast_to(cov, (count, layout.size, layout.size))
        cov = cov[np.arange(count)[:, None, None], index[:, :, None], index[:, None, :]]
    return replace(
        estimates,
        value=value,
        se=_moved(estimates.se, names, order),
        cov=cov,
        interval={name: (lower[name], upper[name]) for name in lower},
        draws=draws,
    )
