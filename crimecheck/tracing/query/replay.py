"""Computing a value on the tape again, from other inputs or without its noise."""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Collection
from typing import Any

from crimecheck.tracing.query.similarity import flat, np
from crimecheck.tracing.record.draws import centre, no_noise, noise_free_generator
from crimecheck.tracing.record.probing import spying
from crimecheck.tracing.record.tape import (
    MISSING,
    Node,
    ancestors,
    descendants,
    in_order,
    name_of,
    receiver_of,
)
from crimecheck.tracing.record.time_limits import time_limit
from crimecheck.tracing.routines import ORDERING, ROUNDING
from crimecheck.tracing.values import as_array, copy_of, kind_of, like

# A control run that takes longer is given up. The path on the tape must then do as evidence.
SECONDS_OF_A_CONTROL = 2.0
# Entries. A large matrix that a loop filled would be copied whole for each of its turns.
_MOST_COMPUTED_AGAIN = 100_000_000
# `a += b` is replayed as `a + b`, to leave the tape's copy of `a` alone.
_NOT_IN_PLACE = {
    getattr(operator, "i" + name): getattr(operator, name)
    for name in ("add", "sub", "mul", "truediv", "pow", "matmul", "floordiv", "mod")
}


def value_of(node: Node) -> Any:
    """What the node held, or MISSING. Large values that were dropped are computed again."""
    if node.value is not MISSING:
        return node.value
    if node.is_traced_call and node.extras:
        return value_of(node.extras[0])
    lacking = ancestors([node], through=lambda step: step.value is MISSING and not step.random)
    if sum(step.size for step in lacking) > _MOST_COMPUTED_AGAIN:
        return MISSING
    again = _Replay({}, ())
    for step in in_order(lacking):
        is_lost = step.value is MISSING and step.kind != "draw" and not step.random
        again.values[step] = again.attempt(step) if is_lost else step.value
    return again.values[node]


def numbers(node: Node) -> Any:
    """The node's value as a vector, or None."""
    return flat(value_of(node)) if node.numeric else None


def replay(target: Node, changes: dict[Node, Any], noise: Collection[Node] = ()) -> Any:
    """The target's value had some nodes held others, and the `noise` been none; or MISSING."""
    return replay_all([target], changes, noise)[0]


def replay_all(
    targets: list[Node], changes: dict[Node, Any], noise: Collection[Node] = ()
) -> list[Any]:
    """The same for several, whose common history is computed only once."""
    # Nothing that came before the first change can differ.
    first = min((node.index for node in (*changes, *noise)), default=math.inf)
    line = in_order(ancestors(targets, through=lambda n: n.index >= first and n not in changes))
    changed = descendants([*changes, *noise], line)
    again = _Replay(dict(changes), frozenset(noise))
    needed = ancestors(targets, through=lambda node: node in changed and node not in changes)
    for node in line:
        if node in changed and node in needed and node not in changes:
            again.values[node] = again.attempt(node)
    return [again.values[node] if node in changed else value_of(node) for node in targets]


def replayed_numbers(target: Node, changes: dict[Node, Any], noise: Collection[Node] = ()) -> Any:
    """The same as a vector. None if that is not finite, or takes too long for a control run."""
    with contextlib.suppress(TimeoutError), time_limit(SECONDS_OF_A_CONTROL):
        vector = flat(replay(target, changes, noise))
        return vector if vector is not None and np.isfinite(vector).all() else None
    return None


def call_again(call: Node) -> Any:
    """The result of making the call once more, with the arguments that the node now has."""
    return _Replay({}, ()).attempt(call)


def in_the_form_of(node: Node, vector: Any) -> Any:
    """Other numbers for a node, in the shape and type that it had, to be given to `replay`."""
    return like(value_of(node), vector)


class _Replay:
    """`values` are those of the nodes that differ from the tape, or that it no longer holds."""

    def __init__(self, values: dict[Node, Any], noise: Collection[Node]) -> None:
        self.values, self.noise = values, noise

    def attempt(self, node: Node) -> Any:
        """The node's value from those of its parents, or MISSING."""
        try:
            value = self._compute(node)
        except Exception:  # the audited code, on inputs that it was not written for
            return MISSING
        if self.noise and node.size > 1 and (node.kind == "op" or node in self.noise):
            array = as_array(value)
            if array is not None and np.isnan(array).all():  # noise that was divided by its norm
                return like(value, np.zeros(array.shape))
        return value

    def _argument(self, arg: Any, of: Node) -> Any:
        """As the step `of` is to be given it: in its own type, and a copy if it may be changed."""
        if type(arg) is not Node:
            return arg
        value = self.values[arg] if arg in self.values else value_of(arg)
        if value is MISSING:
            raise LookupError
        if arg.form is not None and type(value) is np.ndarray:
            return arg.form(value)
        return value if of.kind == "op" else copy_of(value)  # a call may write to its arguments

    def _compute(self, node: Node) -> Any:
        if node in self.noise and node.kind != "draw" and not node.random:  # noise from a table
            return in_the_form_of(node, np.zeros(node.size))
        if node.is_traced_call and (inner := self._returned(node)) is not MISSING:
            return inner
        if node.kind == "state" and self.values.get(node.args[0], MISSING) is not MISSING:
            return self._argument(node.args[1], node)  # the call has changed its object again
        if node.kind in ("leaf", "summary", "state") or node.function is None:
            return MISSING
        args = [self._argument(arg, node) for arg in node.args]
        keywords = {name: self._argument(arg, node) for name, arg in node.keywords.items()}
        if node.kind == "op":
            chance = self._chance(node, args)
            return (
                _NOT_IN_PLACE.get(node.function, node.function)(*args) if chance is None else chance
            )
        return self._call(node, args, keywords)

    def _returned(self, call: Node) -> Any:
        """A traced call's result, from the nodes inside it. MISSING if it must be made again."""
        if not self.noise and any(given in self.values for given in call.inputs):
            return MISSING
        source = call.extras[0]
        return self.values[source] if source in self.values else value_of(source)

    def _call(self, node: Node, args: list[Any], keywords: dict[str, Any]) -> Any:
        """A draw gives its middle, and rounding goes with the noise. The rest is made again."""
        function = self._rebound(node) if node.kind != "user" and node.extras else node.function
        if node.kind == "draw":
            return (
                centre(function, args, keywords, value_of(node)) if node in self.noise else MISSING
            )
        if self.noise and node.kind == "library" and _rounds(node, args):
            return args[0] if receiver_of(function) is None else receiver_of(function)
        if not node.random:
            return function(*args, **keywords)
        quiet = {name: noise_free_generator(value) for name, value in keywords.items()}
        with no_noise(), spying(quiet=True):
            return function(*map(noise_free_generator, args), **quiet)

    def _rebound(self, node: Node) -> Any:
        """The call on its object as that is now. A change that reached it otherwise is lost."""
        function, values = node.function, self.values
        holder, owner = node.extras[0], receiver_of(function)
        is_held = holder.index < node.index and (owner is not None or holder.value is function)
        if node.kind == "library" and any(step in values for step in node.extras[is_held:]):
            by_argument = any(given in values for given in node.inputs)
            if not by_argument or any(step.kind == "draw" for step in node.extras):
                raise LookupError  # its callbacks would read the values of the run
        if not is_held or (holder not in values and kind_of(owner) not in ("array", "foreign")):
            return function
        thing = self._argument(holder, node)
        return thing if owner is None else getattr(thing, name_of(function))

    def _chance(self, node: Node, args: list[Any]) -> Any:
        """`random(n) < p` draws successes, whose mean is p."""
        if node.name not in ORDERING:
            return None
        for side, draw in enumerate(node.args):
            if type(draw) is Node and draw in self.noise and np.all(flat(args[side]) == 0.5):
                chance = args[1 - side]
                if np.shape(chance) == draw.shape:
                    return chance if (node.name[0] == "l") == (side == 0) else 1 - chance
        return None


def _rounds(node: Node, args: list[Any]) -> bool:
    """Rounding is noise too."""
    to_counts = node.name == "astype" and bool(args) and np.dtype(args[0]).kind in "iu"
    return node.name in ROUNDING or to_counts
