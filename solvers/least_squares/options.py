"""The start, bounds and weights of a fit: checked, and put in flat form."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from crimecheck.core.batching import Batched
from crimecheck.core.covariance import Covariance
from crimecheck.core.errors import CrimecheckError, FitError, describe_exception, suggest
from crimecheck.core.layout import DataLayout, Layout, copy_of_design
from crimecheck.core.signatures import named_parameters, require_call
from crimecheck.core.types import Array, Function, Parameters
from crimecheck.noise.base import Noise
from crimecheck.noise.combined import covariance_of, is_built_in
from crimecheck.noise.correlated import Correlated
from crimecheck.noise.independent import Gaussian


def checked_start(start: Any, model: Function, *, finite: bool = True) -> Parameters:
    """`start` as floats, in the order of the model's signature."""
    if not isinstance(start, Mapping) or not start:
        raise CrimecheckError(
            "start must be a dict of first guesses, such as {'rate': 1.0}, or a function "
            f"start(x, y) that returns one; got {start!r:.80}."
        )
    require_call(model, "model", 1, start)
    checked = {}
    for name in [*(name for name in named_parameters(model, 1) if name in start), *start]:
        value = np.array(start[name])
        numeric = value.dtype.kind in "iuf" and value.size > 0
        if not numeric or (finite and not np.isfinite(value).all()):
            raise CrimecheckError(
                f"start[{name!r}] must be a finite real number or an array of them; "
                f"got {start[name]!r:.80}."
            )
        checked[name] = value.astype(float) if value.ndim else float(value)
    return checked


def flat_starts(
    start: Parameters | Function, model: Function, x: Any, data: Array, shape: DataLayout
) -> tuple[Layout, Array]:
    """One row for all the data sets, or one for each: NaN where `start(x, y)` raised."""
    if not callable(start):
        return Layout.of(start), Layout.of(start).flatten(start)[None]

    def guess(rows: Array) -> Any:
        return start(copy_of_design(x), shape.unflatten(rows.copy()))

    # The first guess that succeeds shows the names and shapes of the parameters.
    for number, row in enumerate(data, start=1):
        try:
            first = guess(row)
            break
        except Exception as error:
            if number == len(data):
                raise FitError(f"start(x, y) raised {describe_exception(error)}") from error
    layout = Layout.of(checked_start(first, model, finite=False))

    def one(row: Array) -> Array:
        try:
            return layout.flatten(guess(row))
        except Exception:
            return np.full(layout.size, np.nan)

    if len(data) == 1:
        return layout, layout.flatten(first)[None]
    return layout, Batched(one, [lambda rows: layout.flatten(guess(rows))])(data)


def checked_bounds(bounds: Any) -> dict[str, tuple[Any, Any]]:
    """Name -> (lower, upper), with infinities in place of None."""
    if bounds is not None and not isinstance(bounds, Mapping):
        raise CrimecheckError(
            f"bounds must be a dict, such as {{'rate': (0, None)}}; got {bounds!r:.80}."
        )
    checked = {}
    for name, limits in (bounds or {}).items():
        try:
            low, high = limits
            checked[name] = (-np.inf if low is None else low, np.inf if high is None else high)
            if np.all(np.less(*checked[name])):
                continue
        except (TypeError, ValueError):
            pass
        raise CrimecheckError(
            f"bounds[{name!r}] must be (lower, upper) with lower < upper; got {limits!r:.80}. To "
            "hold a parameter fixed, give it a default in the model and leave it out of start."
        )
    return checked


def flat_bounds(bounds: Mapping[str, tuple[Any, Any]], layout: Layout) -> tuple[Array, Array]:
    """The lower and the upper limit of each entry of the flat parameters."""
    lower, upper = np.full(layout.size, -np.inf), np.full(layout.size, np.inf)
    for name, limits in bounds.items():
        if name not in layout.shapes:
            raise CrimecheckError(
                f"bounds names {name!r}, which is not in start. {suggest(name, layout.shapes)}"
            )
        try:
            for flat, limit in zip((lower, upper), limits, strict=True):
                flat[layout.slices[name]] = np.broadcast_to(limit, layout.shapes[name]).ravel()
        except ValueError:
            raise CrimecheckError(
                f"bounds[{name!r}] must be numbers, or arrays of shape {layout.shapes[name]}."
            ) from None
    return lower, upper


class Weighting:
    """The errors that a fit assumes, given as `sigma`, `weights` or `noise`."""

    def __init__(self, sigma: Any, weights: Any, noise: Any) -> None:
        if sum(option is not None for option in (sigma, weights, noise)) > 1:
            raise CrimecheckError("Give one of sigma, weights and noise, not several.")
        if not is_built_in(noise):
            raise CrimecheckError(
                "noise must be a model from cc.noise, or a dict of them by output. For standard "
                "deviations or a covariance matrix, use sigma."
            )
        self.noise = noise
        if isinstance(weights, Mapping):
            sigma = {name: _positive("weights", part) ** -0.5 for name, part in weights.items()}
        elif weights is not None:
            sigma = _positive("weights", weights) ** -0.5
        self._sigma, self._pointwise = sigma, weights is not None
        self._by_shape: dict[str, Any] = {}

    def _model(self, layout: DataLayout) -> Any:
        """The errors as a noise model, or a dict of them by output; None if none were given."""
        if self._sigma is None:
            return self.noise
        if str(layout) not in self._by_shape:  # factorising a matrix is slow
            sigma, shapes = self._sigma, layout.shapes
            if not isinstance(sigma, Mapping):
                sigma = dict.fromkeys(shapes, sigma)
            elif sigma.keys() != shapes.keys():
                raise CrimecheckError(f"The weights are for {list(sigma)}, but y is {layout}.")
            models = {name: self._as_noise(sigma[name], shapes[name]) for name in shapes}
            self._by_shape[str(layout)] = models.get(None, models)
        return self._by_shape[str(layout)]

    def _as_noise(self, sigma: Any, shape: tuple[int, ...]) -> Noise:
        """A matrix is a covariance, unless it has the shape of the data."""
        if np.ndim(sigma) == 2 and np.shape(sigma) != shape and not self._pointwise:
            return Correlated(sigma)
        return Gaussian(_positive("sigma", sigma))

    def covariance(self, layout: DataLayout, curve: Array | None = None) -> Covariance | None:
        """Of the flat data about this flat curve; None where all points weigh the same."""
        model = self._model(layout)
        level = np.ones(layout.size) if curve is None else curve
        return None if model is None else covariance_of(model, layout.unflatten(level))

    def follows_signal(self, layout: DataLayout) -> bool:
        """Whether the errors differ between a tiny curve and a huge one, as Poisson's do."""
        if self.noise is None:
            return False
        low, high = (self.covariance(layout, np.full(layout.size, at)) for at in (1e-30, 1e30))
        return bool(low and high and not np.array_equal(low.variance, high.variance))


def _positive(name: str, value: Any) -> Array:
    array = np.asarray(value)
    if array.dtype.kind not in "iuf" or not np.all(np.isfinite(array) & (array > 0)):
        raise CrimecheckError(
            f"{name} must be finite and above 0. Leave out of x and y the points to be ignored."
        )
    return array.astype(float)
