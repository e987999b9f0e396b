"""Whether the values at which a solver's law is the data's own are the truth that was meant.

A sample has few features, so one parameter easily takes up a whole discrepancy: counts that lose
some of their rate to a dead time are still Poisson's. The solver's unknowns must then be numbers
that the study typed, drew or shows, and no mere outcome of its extra physics.
"""

from __future__ import annotations

from typing import Any

from crimecheck.tracing.query.history import History, is_shown, only_moves
from crimecheck.tracing.query.inversion import Inversion
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import FEW_PARAMETERS, flat, has_few_digits, np
from crimecheck.tracing.record.tape import Node, ancestors

_MOST_VALUES = 64  # of one node that holds parameters
_MET = 1e-5  # the share to which a fit finds a value
_MET_IN_SINGLE = 2e-3
_SATURATED = 0.1  # the tolerance, over what a share is short of 1
ABSORBED = (
    "The solver's model is that of the data, but not at the numbers that the study began from: its "
    "parameters may absorb a real discrepancy. Name the truth, and audit again."
)


def typed_numbers(data: Node) -> Any:
    """The few that the data were made from, each once, with their signs."""
    line = ancestors([data])
    given = (arg for node in line for arg in (*node.args, *node.keywords.values()))
    small = (n for n in line if n.numeric and n.size <= FEW_PARAMETERS and n is not data)
    found = [values for values in (*map(flat, given), *map(numbers, small)) if values is not None]
    return np.unique(np.concatenate([[], *found]).real)


def are_meant(
    history: History, case: Inversion, draws: list[Node], unknowns: Any, is_single: bool
) -> bool:
    """Whether each of the unknowns is such a number.

    A mixture's weights are its shares of the data, and its yields are about their sizes.
    """
    sizes = np.array([draw.size for draw in draws])
    is_a_yield = (np.abs(unknowns[:, None] - sizes) < np.sqrt(sizes)).any(axis=1) & (sizes.size > 1)
    meant = [*_meant_numbers(history, case, draws), *sizes / case.data.node.size]
    return _are_among(unknowns[~is_a_yield], meant, is_single)


def _meant_numbers(history: History, case: Inversion, draws: list[Node]) -> Any:
    """Those behind the data that were typed or drawn, come from one such, or are looked at."""
    line = ancestors([case.data.node])
    found = [np.array([0.0, 1.0])]  # the parameters of a standard draw
    noisy = history.after(draws)
    for node in line:
        typed = (flat(arg) for arg in (*node.args, *node.keywords.values()))
        found += [values for values in typed if values is not None]
        is_small = node.numeric and node.size <= _MOST_VALUES and node not in noisy
        if is_small and (_has_one_source(node) or _is_looked_at(history, node, case, line)):
            found += [values for values in [numbers(node)] if values is not None]
    return np.abs(np.concatenate(found))


def _has_one_source(node: Node) -> bool:
    """Such as `1 / np.pi`, and unlike `mean + 0.3`."""
    while node.kind not in ("leaf", "pack", "draw"):
        typed = [arg for arg in node.args if type(arg) in (int, float) and arg != 1]
        sources = [parent for parent in node.parents if parent.numeric]
        if not sources:  # as from `arange`
            return node.kind == "library" or len(typed) < 2
        if len(sources) > 1 or (typed and not only_moves(node)):
            return False
        node = sources[0]
    return node.kind != "leaf" or _is_typed(node)


def _is_typed(leaf: Node) -> bool:
    """A number of unseen origin that has all its digits may be the mean of some counts."""
    values = numbers(leaf)
    is_literal = leaf.site is not None and leaf.site.name == "literal"
    return is_literal or has_few_digits(values) or bool(np.isin(values, (np.pi, np.e)).all())


def _is_looked_at(history: History, node: Node, case: Inversion, line: set[Node]) -> bool:
    uses = [use for use in history.children(node) if use not in line and not use.depth]
    return any(is_shown(use) or use in case.results or use.kind == "pack" for use in uses)


def _are_among(unknowns: Any, meant: Any, is_single: bool) -> bool:
    """Each as itself, or in one of the forms that keep a parameter positive or under 1."""
    values, share = np.real(unknowns), _MET_IN_SINGLE if is_single else _MET
    grown, softened = np.exp(values), np.logaddexp(0, values)
    # The logistic form of a large value is 1 to within the tolerance, and would match any 1.
    share_of_one = np.where(grown * share < _SATURATED, grown / (1 + grown), np.nan)
    forms = np.abs([values, grown, 10**values, softened, share_of_one, 1 - values])
    forms = np.concatenate([forms, 1 / forms[:2], forms[:2] ** 2, np.sqrt(forms[:2])])
    is_met = np.isclose(forms[..., None], meant, rtol=share, atol=0).any(axis=(0, 2))
    return bool((is_met | (np.abs(values) < share)).all())


def is_null(unknowns: Any, case: Inversion) -> bool:
    """Random numbers with no truth in them, such as a smoke test regresses on other ones."""
    zeros = int((np.abs(unknowns) < _MET_IN_SINGLE).sum())
    is_a_vector = max(case.data.node.shape, default=1) == case.data.node.size
    return case.is_sample and (zeros == unknowns.size or (zeros > 1 and is_a_vector))
