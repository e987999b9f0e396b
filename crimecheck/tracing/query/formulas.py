"""Whether data come from a formula, and so could be no discretised model's output."""

from __future__ import annotations

import ast
import math

from crimecheck.tracing.query.history import SMALLEST_FIELD, combines_points
from crimecheck.tracing.query.noise import Data
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import is_grid
from crimecheck.tracing.query.steps import is_library_work
from crimecheck.tracing.record.tape import Node, ancestors, loops_round, module_of
from crimecheck.tracing.routines import SUMMING

_MOST_TERMS = 12  # for each datum, such as the ellipses of a phantom. A quadrature has more.


def is_closed_form(data: Data, solver: Node | None = None) -> bool:
    """Whether each datum was computed alone, by code that has nothing to do with the solver's."""
    watch = solver.watch if solver else None
    ours = {code.co_filename for code in watch.model_code} if watch else set()
    for node in data.signal:
        fields = [given for given in node.inputs if given.size >= SMALLEST_FIELD]
        if is_library_work(node) and node.watch is not None:
            theirs = {code.co_filename for code in node.watch.model_code}
            takes_a_field = any(not is_grid(numbers(field), field.shape) for field in fields)
            if takes_a_field or node.watch.solves or not ours.isdisjoint(theirs):
                return False
        if node.kind == "summary" and node.numeric and not _is_filled_piecemeal(node):
            return False  # work that was not traced
        is_an_object = any(holder.value is node.function for holder in node.extras[:1])
        if fields and is_an_object and not module_of(node.function).startswith("jax._src.numpy"):
            return False  # an object was applied, such as a network or an operator
        # One sum of a whole array is a norm. A sum for each datum is a quadrature.
        is_a_quadrature = node.name in SUMMING and (node.size > 1 or bool(loops_round(node)))
        if fields and (is_a_quadrature or combines_points(node)):
            return False
        if node.name == "add" and _sums_made(node, data.node) > _MOST_TERMS * data.node.size:
            return False
    return True


def _sums_made(total: Node, data: Node) -> int:
    """By this step in all the turns of its loops, but for those that make further data."""
    loops = set(loops_round(total)).difference(loops_round(data))
    turns = math.prod(loop.turns + loop.untraced_turns for loop in loops)
    return turns * total.size if loops else 0


def _is_filled_piecemeal(left: Node) -> bool:
    """A loop left it behind, each of whose turns works out some entries with no help from the last.

    The untraced turns are then like the traced ones.
    """
    inside = [node for whole in left.parents for node in whole.parents]
    stores = [node for node in inside if node.name == "store" and node.size == left.size]
    if len(stores) < 2 or not stores[-1].inputs:
        return False
    first, last = stores[0], stores[-1]
    is_added = last.site is not None and isinstance(last.site.statement, ast.AugAssign)
    terms = last.inputs[-1].inputs[1:] if is_added else last.inputs[-1:]
    return not any(inside[0].index <= node.index <= first.index for node in ancestors(terms))
