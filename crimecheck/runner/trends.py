"""Errors that follow the truth, and so cancel in the mean when the truth is drawn.

A *pattern* gives each replicate a sign, and the mean of sign × error is the part of the bias that
follows it. No replicate's sign depends on its own noise. So if the bias is within a tolerance at
every truth, then so is every such mean, and each can be tested just as the bias is.
"""

import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from crimecheck.core.limits import Limit, smallest_size
from crimecheck.core.outcomes import Outcomes
from crimecheck.core.readable import number
from crimecheck.core.types import Array
from crimecheck.execution.study import Study
from crimecheck.scoring.scores import mean_of

_MOST_PAIRED = 5  # truths whose products are tried: each further pattern costs a few more fits
# The share of the fits in one stretch of a truth's range. A narrower one would reach ever further
# into a distribution's tails as the run grew.
_STRETCH, _FEWEST_IN_STRETCH = 0.015, 10


class BiasPart(NamedTuple):
    """The size of the part of a bias that `clause` describes.

    doubt: how far its true size may lie below that.
    """

    clause: str
    size: float
    mcse: float
    doubt: float


def surest_part(
    study: Study, outcomes: Outcomes, limit: Limit, errors: Array, risk: float
) -> BiasPart | None:
    """Of the parts of a bias that its mean may hide, the one that is most surely large.

    limit: on a parameter's bias or relative bias, in whose measure the part is given.
    errors: one for each fit that succeeded.
    risk: the chance that any part lies below its size by more than its `doubt`.
    """
    samples = dict(_parts(study, outcomes, limit, errors))
    is_whole_list = outcomes.attempted == study.most_replicates
    found = []
    for clause, sample in samples.items():
        values = sample[np.isfinite(sample)]
        value, mcse = mean_of(values)
        if values.size and is_whole_list and not study.scenario.is_stored:  # no chance is in it
            found.append(BiasPart(clause, abs(value), 0.0, 0.0))
        elif values.size > 1:
            factor = -scipy.special.stdtrit(values.size - 1, risk / len(samples))
            found.append(BiasPart(clause, abs(value), mcse, factor * mcse))
    return max(found, key=lambda part: part.size - part.doubt, default=None)


def worst_stretch(outcomes: Outcomes, limit: Limit, risk: float) -> BiasPart | None:
    """The narrow stretch of a drawn truth's range where the bias is most surely large."""
    columns = outcomes.of(limit.parameter)
    known = np.isfinite(columns["estimate"])
    errors, sizes = (columns["estimate"] - columns["truth"])[known], np.abs(columns["truth"][known])
    length = max(_FEWEST_IN_STRETCH, round(_STRETCH * errors.size))
    if errors.size < 2 * length or (limit.score == "rel_bias" and not sizes.any()):
        return None
    if limit.score == "rel_bias":
        errors = errors / np.fmax(sizes, smallest_size(sizes))
    truths = zip(outcomes.parameters, outcomes.columns["truth"][known].T, strict=True)
    drawn = {name: values for name, values in truths if np.ptp(values) > 0}
    # Stretches overlap by half, so that a fault of twice their length fills one.
    starts = np.linspace(0, errors.size - length, 2 * errors.size // length).astype(int)
    found = []
    for name, values in drawn.items():
        factor = -scipy.special.stdtrit(length - 1, risk / len(drawn) / starts.size)
        for rows in np.argsort(values)[starts[:, None] + np.arange(length)]:
            value, mcse = mean_of(errors[rows])
            low, high = (number(values[row]) for row in rows[[0, -1]])
            clause = f"belongs to truths of {name} from {low} to {high}"
            found.append(BiasPart(clause, abs(value), mcse, factor * mcse))
    return max(found, key=lambda part: part.size - part.doubt, default=None)


def _parts(
    study: Study, outcomes: Outcomes, limit: Limit, errors: Array
) -> Iterator[tuple[str, Array]]:
    """Each part's clause, and the numbers whose mean it is."""
    sizes = np.abs(outcomes.of(limit.parameter)["truth"])
    units = sizes if limit.score == "rel_bias" else np.ones(sizes.size)
    if not units.any():
        return
    truths = dict(zip(outcomes.parameters, outcomes.columns["truth"].T, strict=True))
    for clause, signs in patterns(truths, errors).items():
        yield clause, errors * signs / units.mean()
    if (members := study.scenario.members) and not study.scenario.is_stored:
        scaled = errors / np.fmax(units, smallest_size(units))
        for member, values in pd.Series(scaled).groupby(outcomes.replicate % members):
            yield f"belongs to truth {member} of the list", values.to_numpy()


def patterns(truths: Mapping[str, Array], errors: Array) -> dict[str, Array]:
    """Signs for each replicate, by the clause that describes them. The plainest come first.

    truths: each quantity that was drawn, with a value for each replicate.
    errors: as free of noise as they can be had; NaN for a fit that failed.
    """
    ranks = {name: _centred_ranks(values) for name, values in truths.items() if np.ptp(values) > 0}
    found = {
        f"changes sign between low and high truths of {name}": np.sign(rank)
        for name, rank in ranks.items()
    }
    for name, rank in ranks.items():
        outer_half = np.abs(rank) > 0.25
        found[f"changes sign between middling and extreme truths of {name}"] = 2.0 * outer_half - 1
    if len(ranks) <= _MOST_PAIRED:
        for first, second in itertools.combinations(ranks, 2):
            found[f"follows {first} and {second} together"] = np.sign(ranks[first] * ranks[second])
    for name, rank in ranks.items():
        found[f"rises and falls with the truth of {name}"] = _sign_of_neighbour(rank, errors)
    return found


def _centred_ranks(values: Array) -> Array:
    """From −0.5 to 0.5. Equal values have equal ranks."""
    ordered = np.sort(values)
    below, up_to = (np.searchsorted(ordered, values, side) for side in ("left", "right"))
    return np.asarray((below + up_to) / (2 * values.size) - 0.5)


def _sign_of_neighbour(rank: Array, errors: Array) -> Array:
    """The sign of the error at the next lower truth. It finds ripples, such as a grid leaves."""
    order, signs = np.argsort(rank, kind="stable"), np.zeros(rank.size)
    signs[order[1:]] = np.sign(np.nan_to_num(errors[order[:-1]]))
    return signs
