"""Whether a fit that can only be run again misses its data for want of the right model.

A penalty, a prior or an early stop misses the model's own data too. So the miss counts only if the
solver gives its own curves back exactly, or if it fits an arbitrary curve as well as this one.
Each function takes `through`, which gives the solver's curve for any values at its points, or None.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from crimecheck.tracing.query.operators import is_a_polynomial_in, unexplained
from crimecheck.tracing.query.similarity import bent, norm, np

Through = Callable[[Any], Any]

_GIVEN_BACK = 0.01  # of δ: what an exact solver may miss its own curve by
_BEYOND = 5.0  # times the difference of two curves: far enough for any curvature to show
# A solver that follows all but this share of the change, and leaves no more than so many times δ,
# has no liking for the data's own formula.
_FOLLOWED, _AS_WELL = 0.5, 3.0
_MOST_TERMS = 12
# The share of a curve that the earlier ones leave. With a few terms it drops from over the first of
# these to under the second at one step. With a smooth kernel it fades slowly.
_A_NEW_TERM, _NO_NEW_TERM = 1e-4, 1e-10


def span_of_its_curves(through: Through, fitted: Any) -> Any:
    """A matrix whose columns make up every curve of the solver's, if a few do. Otherwise None.

    A penalty shrinks the terms of a linear model, and leaves their span as it is.
    """
    rng, curves = np.random.default_rng(0), [fitted]
    for _ in range(min(_MOST_TERMS, fitted.size // 2)):
        curve = through(fitted + np.std(fitted) * rng.normal(0, _BEYOND, fitted.size))
        if curve is None:
            return None
        new = norm(unexplained(np.column_stack(curves), curve)) / (norm(curve) or 1.0)
        if new < _A_NEW_TERM:
            return np.column_stack(curves) if new < _NO_NEW_TERM else None
        curves.append(curve)
    return None


def is_a_dictionary(points: Any, clean: Any) -> bool:
    """Then the data may be a few of its columns, however many others the solver has."""
    return bool(points.size * 2 > clean.size**2)


def gives_its_curves_back(through: Through, clean: Any, fitted: Any) -> bool:
    """`fitted` is its curve for the `clean` data."""

    def comes_back(curve: Any) -> bool:
        again = through(curve)
        return again is not None and norm(again - curve) < _GIVEN_BACK * norm(fitted - clean)

    # A fit that is stuck in a false minimum gives that back too. A linear model has none, and gives
    # back whatever lies on the line through two of its curves.
    other = through(bent(clean)) if comes_back(fitted) else None
    return other is not None and comes_back(fitted + _BEYOND * (other - fitted))


def follows_any_curve(through: Through, points: Any, clean: Any, fitted: Any) -> bool:
    """As nearly as it follows the `clean` data."""
    if is_a_polynomial_in(points, clean):
        return False  # a penalised polynomial of high degree follows the change too
    control = bent(clean)
    other = through(control)
    if other is None or norm(other - control) > _AS_WELL * norm(fitted - clean):
        return False
    return norm((other - fitted) - (control - clean)) < _FOLLOWED * norm(control - clean)
