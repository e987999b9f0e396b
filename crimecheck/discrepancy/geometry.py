"""A discrepancy beside the directions in which the model's parameters can move its data."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from crimecheck.core.derivatives import steps_and_jacobian
from crimecheck.core.errors import CrimecheckError
from crimecheck.core.layout import DataLayout, Layout, outputs
from crimecheck.core.linear import ColumnSpace, span_of
from crimecheck.core.scenario import Scenario
from crimecheck.core.types import Array, Parameters

_MOST_SCALARS = 30  # pairs cost a call of the model each
_ROUNDINGS = 16  # units in the last place
_EQUAL = 1e-9  # two values, relative to their size
_UNCHANGED = 1e-5  # data, after an exchange, relative to their size and to a one-sided change


def linearise(
    scenario: Scenario,
    arguments: Parameters,
    names: Iterable[str],
    data: DataLayout | None = None,
) -> Array:
    """d flat model data / d the parameters `names`, at `arguments`: shape (data, parameters)."""
    layout = Layout.of({name: arguments[name] for name in names})
    centre = scenario.predict(arguments)
    flatten = (data or DataLayout.of(centre)).flatten
    steps, slopes = steps_and_jacobian(
        lambda vector: flatten(scenario.predict(arguments | layout.unflatten(vector))),
        layout.flatten(arguments),
    )
    # A parameter that cancels out leaves only rounding, which would pass for a direction.
    rounding = _ROUNDINGS * np.spacing(np.abs(flatten(centre)))
    return np.where(np.all(np.abs(slopes) * steps <= rounding[:, None], axis=0), 0.0, slopes)


@dataclass(frozen=True, eq=False)
class Split:
    """The norms of δ, Pδ and (I − P)δ, where P projects onto the Jacobian's columns."""

    distance: float
    absorbed: float
    visible: float
    span: ColumnSpace

    @property
    def null_directions(self) -> Array:
        """Rows of length one, in the parameters' own units, along which the data barely move."""
        return self.span.null_directions


def split(white_delta: Array, white_jacobian: Array) -> Split:
    """Both are whitened; the Jacobian has shape (data, parameters)."""
    span = span_of(white_jacobian)
    inside = span.project(white_delta)
    parts = (white_delta, inside, white_delta - inside)
    distance, absorbed, visible = (float(np.linalg.norm(part)) for part in parts)
    return Split(distance, absorbed, visible, span)


def principal_angles(first: Array, second: Array) -> Array:
    """Between two column spaces, in radians, smallest first."""
    narrow, wide = sorted((span_of(first).basis, span_of(second).basis), key=lambda b: b.shape[1])
    overlap = wide.T @ narrow
    cosines = np.linalg.svd(overlap, compute_uv=False)
    # A cosine alone would lose half the digits of a small angle.
    sines = np.linalg.svd(narrow - wide @ overlap, compute_uv=False)[::-1]
    return np.asarray(np.arctan2(sines, cosines))


def symmetries(scenario: Scenario, arguments: Parameters) -> list[tuple[str, str]]:
    """The pairs of scalars whose exchange leaves the model's data as they were."""
    scalars = [name for name, value in arguments.items() if np.ndim(value) == 0][:_MOST_SCALARS]

    def data(changes: Parameters) -> Array:
        with np.errstate(all="ignore"):
            made = scenario.predict(arguments | changes)
        return np.concatenate([array.ravel() for array in outputs(made).values()])

    centre = data({})

    def symmetric(first: str, second: str) -> bool:
        a, b, before = arguments[first], arguments[second], centre
        if abs(a - b) <= _EQUAL * abs(a):  # exchanging equals would show nothing
            a = 0.9 * b or 0.1
            before = data({first: a})
        swapped = np.abs(data({first: b, second: a}) - before)
        if np.any(swapped > _UNCHANGED * (np.abs(before) + np.abs(before).max())):
            return False
        return bool(swapped.max() < _UNCHANGED * np.abs(data({first: b}) - before).max())

    found = []
    for pair in itertools.combinations(scalars, 2):
        try:
            if symmetric(*pair):
                found.append(pair)
        except CrimecheckError:  # the exchange left the model's domain, so it is no symmetry
            continue
    return found
