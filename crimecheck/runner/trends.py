"""Errors that follow the truth, and so cancel in the mean when the truth is drawn.

A *pattern* gives each replicate a sign, and the mean of sign × error is the part of the bias that
follows it. No replicate's sign depends on its own noise. So if the bias is within a tolerance at
every truth, then so is every such mean, and each can be tested just as the bias is.
"""

import itertools
from collections.abc import Mapping

import numpy as np

from crimecheck.core.types import Array

_MOST_PAIRED = 5  # truths whose products are tried: each further pattern costs a few more fits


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
