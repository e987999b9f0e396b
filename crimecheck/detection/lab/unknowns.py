"""What a named model is a function of: the numbers of the estimate, as one vector."""

from typing import Any

import numpy as np

from crimecheck.core.types import Array
from crimecheck.detection.lab.likeness import joined
from crimecheck.detection.lab.pairing import Pairing, is_plain
from crimecheck.detection.lab.subject import NUDGE, Subject
from crimecheck.tracing.lab.messages import Parts
from crimecheck.tracing.lab.parts import split
from crimecheck.tracing.lab.syntax import is_a_place, items_of

MOST_FITTED = 30  # more unknowns than this are a field, which is not fitted again
_MOST_RESTARTED, _MOST_TYPED = 8, 12


class ModelInputs:
    """In the order of the script's estimate. The truth may give values to only some of them.

    `estimate` and `truth` are such vectors. Where the truth has no value, the estimate's stands.
    """

    def __init__(self, subject: Subject, pairing: Pairing | None) -> None:
        self.pairing, self.parts = pairing, subject.read(subject.own, "estimate")
        if pairing and pairing.draws is not None:
            self.estimate = pairing.point(self.parts)
            self.positions = np.arange(self.estimate.size)
            self.indices = _indices_of_draws(pairing, self.parts)
        else:
            parts = {path: self.parts[path] for path in _paths(subject, pairing, self.parts)}
            self.estimate = joined(parts)
            self.indices = split(np.arange(self.estimate.size), parts)
            paths = pairing.paths if pairing else ()
            self.positions = np.array([i for p in paths for i in self.indices[p].flat], dtype=int)
        self.truth = self.holding(joined(pairing.truth)) if pairing else self.estimate
        own = subject.read(subject.own, "truth")
        # A truth that was brought to the estimate's grid cannot be put back into the script.
        is_own = pairing and all(own[p].shape == a.shape for p, a in pairing.truth.items())
        self.own_truth = pairing.truth if pairing and is_own else None

    @property
    def are_few(self) -> bool:
        return self.estimate.size <= MOST_FITTED and not np.iscomplexobj(self.estimate)

    @property
    def are_all_true(self) -> bool:
        """Whether the truth has a value for each."""
        return self.positions.size == self.estimate.size

    def holding(self, truth: Array) -> Array:
        """The vector with these values, which are in the order of the truth."""
        vector = self.estimate.astype(np.result_type(self.estimate, truth))
        vector[self.positions] = truth
        return vector

    def changed_in_part(self) -> Array:
        """The truth with one value changed, a third of the way along."""
        vector = self.truth.copy()
        vector[vector.size // 3] += NUDGE * (np.abs(vector).max() or 1.0)
        return vector

    def other_starts(self, best: Array, typed: list[float]) -> list[Array]:
        """For a fit that may be stuck: one value turned round, scaled, or set to a typed one.

        True values are also often typed in a row, in the model's own order.
        """
        rows = [np.array(typed[i : i + best.size]) for i in range(len(typed) - best.size + 1)]
        latest = list(dict.fromkeys(reversed(typed)))[:_MOST_TYPED]
        return rows[-_MOST_TYPED:] + [
            np.where(np.arange(best.size) == index, value, best)
            for index, own in enumerate(best[:_MOST_RESTARTED])
            for value in (-own, own / 2, 2 * own, *latest)
        ]

    def orders(self) -> dict[str, Any]:
        """For a plan: which entries of a vector go where, and what an operator is applied to."""
        indices, arguments = {}, []
        if self.own_truth:
            indices["truth"] = split(self.positions, self.own_truth)
            arguments.append(", ".join(self.own_truth))
        if not (self.pairing and self.pairing.draws is not None):
            # An estimate such as `W @ z` has no place where other numbers could be put.
            if all(map(is_a_place, self.indices)):
                arguments.insert(0, ", ".join(self.indices))
            # An object or a dict of parameters is handed over whole.
            wholes = {path.rpartition("[")[0] for path in self.indices}
            arguments += list(wholes) if len(wholes) == 1 else []
        return {"indices": indices | {"estimate": self.indices}, "arguments": [*arguments, ""]}


def _paths(subject: Subject, pairing: Pairing | None, parts: Parts) -> list[str]:
    """The parts of the estimate that are unknowns. A result holds residuals too."""
    moving = subject.responding
    if pairing is not None:
        # Parameters that were paired by name may have others beside them.
        has_more = len(pairing.paths) > 1 and is_plain(subject, "estimate")
        is_listed = len(items_of(subject.places["estimate"]["expression"])) > 1
        largest = MOST_FITTED if is_listed else 1 if has_more else 0
        more = [path for path in moving if parts[path].size <= largest]
        return [path for path in parts if path in pairing.paths or path in more]
    small = [path for path in moving if parts[path].size <= MOST_FITTED]
    is_whole = is_plain(subject, "estimate") or not small
    return (
        moving if is_whole else [path for path in small if parts[path].dtype.kind == "f"] or small
    )


def _indices_of_draws(pairing: Pairing, parts: Parts) -> Parts:
    """Each draw takes the whole vector."""
    (path,), axis = pairing.paths, pairing.draws or 0
    shape = np.moveaxis(parts[path], axis, 0).shape
    one = np.arange(np.prod(shape[1:])).reshape(shape[1:])
    return {path: np.moveaxis(np.broadcast_to(one, shape), 0, axis)}
