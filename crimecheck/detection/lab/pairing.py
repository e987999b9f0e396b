"""Which of the estimate's numbers estimate which of the truth's, and what a scenario calls them."""

import re
from dataclasses import dataclass

import numpy as np

from crimecheck.core.types import Array, Parameters
from crimecheck.detection.lab.likeness import joined, relative_error
from crimecheck.detection.lab.roles import RolesDoNotHold, spelled
from crimecheck.detection.lab.subject import Subject
from crimecheck.tracing.lab.messages import Parts
from crimecheck.tracing.lab.parts import split
from crimecheck.tracing.lab.syntax import items_of, names_of

_MOST_PARAMETERS = 12  # a longer vector is a field, and is scored as one
_FEWEST_DRAWS = 10
_NO_BETTER_THAN_FLAT = 1.0  # the relative error of a constant
_MOST_LISTED = 8


@dataclass(frozen=True)
class Pairing:
    """`truth` holds the script's own values of the parts that are estimated.

    The parts at `paths` in the estimate, joined, are the parts of the truth, joined. Or else one
    part holds draws of them, as an ensemble or a chain does, along the axis `draws`.
    """

    truth: Parts
    paths: tuple[str, ...]
    draws: int | None = None

    def samples(self, estimate: Parts) -> Array:
        """A row for each draw, or one row in all."""
        if self.draws is None:
            return np.atleast_2d(joined({path: estimate[path] for path in self.paths}))
        draws = np.moveaxis(estimate[self.paths[0]], self.draws, 0)
        return np.reshape(draws, (len(draws), -1))

    def point(self, estimate: Parts) -> Array:
        """The estimate as one vector, in the order of the truth. Of draws, their mean."""
        return np.asarray(self.samples(estimate).mean(axis=0))

    def in_order(self, cov: Array, estimate: Parts) -> Array:
        """A covariance in the order of the script's estimate, put in that of its truth."""
        own = {path: array for path, array in estimate.items() if path in self.paths}
        if self.draws is not None or _size(own) != len(cov):
            return cov
        order = joined({p: split(np.arange(len(cov)), own)[p] for p in self.paths}).astype(int)
        return np.asarray(cov[np.ix_(order, order)])

    def as_truth(self, vector: Array) -> Parts:
        """The truth's parts, holding this vector."""
        return split(vector, self.truth)

    def as_estimate(self, vector: Array, own: Parts) -> Parts:
        """The estimate's parts, holding this vector. Draws cannot hold one."""
        return {} if self.draws is not None else split(vector, {p: own[p] for p in self.paths})

    def named(self, vectors: Array) -> Parameters:
        """A scenario's parameters, all real. Leading axes pass through."""
        named = {}
        for name, where, shape, part in self._slots():
            numbers = vectors[..., where].reshape(vectors.shape[:-1] + shape)
            named[name] = np.asarray(getattr(numbers, part), dtype=float)[()]
        return named

    def vector(self, named: Parameters) -> Array:
        """The inverse of `named`."""
        is_complex = any(map(np.iscomplexobj, self.truth.values()))
        vector = np.zeros(
            sum(a.size for a in self.truth.values()), complex if is_complex else float
        )
        for name, where, _, part in self._slots():
            vector[where] += np.ravel(named[name]) * (1j if part == "imag" else 1)
        return vector

    def _slots(self) -> list[tuple[str, slice, tuple[int, ...], str]]:
        """Each parameter's name, its place in the vector, its shape, and whether it is the real
        part."""
        slots, start = [], 0
        for path, array in self.truth.items():
            name = _last_word(path) if _are_distinct(self.truth) else path
            if len(self.truth) == 1 and not names_of(path):  # typed in, as "[2.0, 1.3]"
                name = _last_word(self.paths[0])
            pieces = [
                (name, slice(start, start + array.size), array.shape if array.size > 1 else ())
            ]
            if 1 < array.size == max(array.shape, default=0) <= _MOST_PARAMETERS:
                indices = range(array.size)
                names = [f"{name}[{index}]" for index in indices]
                if not names_of(path) and len(self.paths) == array.size:
                    names = list(map(_last_word, self.paths))
                pieces = [(names[i], slice(start + i, start + i + 1), ()) for i in indices]
            for name, where, shape in pieces:
                if np.iscomplexobj(array):
                    slots += [(f"{name}.{part}", where, shape, part) for part in ("real", "imag")]
                else:
                    slots.append((name, where, shape, "real"))
            start += array.size
        return slots


def _last_word(path: str) -> str:
    """`rate`, of `params['rate']` or `fit.rate`; the whole of `p[0]` or `f(x)`."""
    word = re.search(r"(?:^|\.|\[')([A-Za-z_]\w*)(?:'\])?$", path)
    return (word[1].lstrip("_") or path) if word else path


def _are_distinct(parts: Parts) -> bool:
    return len(set(map(_last_word, parts))) == len(parts)


def pair(subject: Subject) -> Pairing:
    """By name, by order, or by size and likeness. Raises if none of these settles it."""
    truth, estimate = (subject.read(subject.own, role) for role in ("truth", "estimate"))
    moving = {path: estimate[path] for path in subject.responding}
    if len(truth) > 1 and set(map(_last_word, truth)) <= set(map(_last_word, estimate)):
        # A result may hold a name several times, as a start and as a fit. The nearest that moves
        # is meant, and one that does not move was held fixed.
        by_name = {_last_word(path): path for path in reversed(moving)}
        pairs = {path: by_name.get(_last_word(path)) for path in truth}
        found = {t: e for t, e in pairs.items() if e and truth[t].size == moving[e].size}
        if found:
            return Pairing({path: truth[path] for path in found}, tuple(found.values()))
    are_plain = all(is_plain(subject, role) for role in ("truth", "estimate"))
    if are_plain and _size(truth) == _size(estimate):
        return Pairing(truth, tuple(estimate))
    # One of them is a result or another object, in which the right part has to be found.
    # It may keep a copy of the data, which follow themselves and are no estimate.
    data = subject.read(subject.own, "data").values()
    if len(estimate) > 1:
        moving = {p: a for p, a in moving.items() if not any(is_copy(a, kept) for kept in data)}
    wholes = [truth] if is_plain(subject, "truth") else [{p: a} for p, a in truth.items()]
    choices = [choice for whole in wholes for choice in _choices(whole, moving)]

    def error(choice: Pairing) -> float:
        return relative_error(choice.point(estimate), joined(choice.truth))

    if len(estimate) > 1:  # among many parts, one may have the truth's size by chance
        choices = [choice for choice in choices if error(choice) < _NO_BETTER_THAN_FLAT]
    if not choices:
        raise RolesDoNotHold(
            f"The estimate {spelled(subject.places['estimate'])} cannot be compared with the truth "
            f"{spelled(subject.places['truth'])}. The truth holds {_listed(truth)}, and what "
            f"follows the data in the estimate is {_listed(moving)}. Name two expressions with "
            "the same number of values, in the same order."
        )
    return min(choices, key=error)


def is_plain(subject: Subject, role: str) -> bool:
    """Whether it is made of arrays, lists and dicts alone, so that its order is the user's."""
    items = items_of(subject.places[role]["expression"])
    steps = [
        path[len(item) :]
        for path in subject.read(subject.own, role)
        for item in items
        if path.startswith(item)
    ]
    return not any(re.search(r"(^|\])\.", step) for step in steps)


def _choices(truth: Parts, estimate: Parts) -> list[Pairing]:
    """Each part of the estimate that has the size of this truth, or holds draws of it."""
    size, choices = _size(truth), []
    for path, array in estimate.items():
        if array.size == size:
            choices.append(Pairing(truth, (path,)))
        elif array.ndim > 1:
            for axis in (0, -1):
                if array.shape[axis] >= _FEWEST_DRAWS and array.size == size * array.shape[axis]:
                    choices.append(Pairing(truth, (path,), axis))
    return choices


def is_copy(array: Array, data: Array) -> bool:
    """In any order or shape."""
    return array.size == data.size and np.allclose(
        np.sort(array, None), np.sort(data, None), atol=0
    )


def _size(parts: Parts) -> int:
    return sum(array.size for array in parts.values())


def _listed(parts: Parts) -> str:
    shown = [
        f"`{path}` ({'a number' if array.ndim == 0 else ' × '.join(map(str, array.shape))})"
        for path, array in list(parts.items())[:_MOST_LISTED]
    ]
    return (", ".join(shown) or "nothing but the data") + (
        " and more" if len(parts) > _MOST_LISTED else ""
    )
