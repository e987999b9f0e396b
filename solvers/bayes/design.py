"""A model on a design: all that fits to different data can share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np
import scipy

from crimecheck.core.batching import batched_model
from crimecheck.core.derivatives import jacobian
from crimecheck.core.errors import CrimecheckError, describe_exception
from crimecheck.core.layout import DataLayout, Layout, copy_of_design, from_outputs, outputs
from crimecheck.core.signatures import name_of
from crimecheck.core.types import Array, Function
from crimecheck.solvers.bayes.emulator import Emulator
from crimecheck.solvers.bayes.inputs import Inputs
from crimecheck.solvers.bayes.likelihood import blocks
from crimecheck.solvers.bayes.mixture import sobol
from crimecheck.solvers.bayes.priors import Prior, Unknowns

T = TypeVar("T")

MAX_POINTS = 2000  # with a discrepancy, whose matrices grow as the square
MAX_EMULATED = 300  # here each draw has a matrix of its own

# The scan holds about this many values (32 MB), within limits on its number of points.
_SCAN_VALUES, _FEWEST_POINTS, _MOST_ON_A_LINE, _MOST_POINTS = 2**22, 64, 2048, 4096
_MOST_NEIGHBOURS = 24  # otherwise three for each parameter, which about surround a point
_CONSTANT = 1e-14  # data that spread by less of their size differ by rounding alone


@dataclass(frozen=True, eq=False)
class Scan:
    """The model at points spread over the prior, each with its nearest neighbours."""

    coordinates: Array
    curves: Array
    neighbours: Array


class ModelOnDesign:
    """`model` at `x`, for data of this `shape`; by default, whatever the model returns.

    sigma: the known sd of each point. Everything is then multiplied by `weights`, to even it out.
    """

    def __init__(
        self,
        model: Function,
        priors: Mapping[str, Prior],
        x: Any,
        shape: DataLayout | None = None,
        sigma: Any = None,
    ) -> None:
        self.model, self.x, self.names = model, x, list(priors)
        self.parameters = Unknowns(list(priors.values()))
        self.centre = np.array([prior.outline[0] for prior in priors.values()])
        self.widths = np.array([prior.outline[1] for prior in priors.values()])
        self.middle = self.parameters.values(self.centre[None])[0]
        made = self._first_call(shape)
        self.shape = shape or DataLayout.of(made)
        self.shape.require(made, "The model", "the measurement")
        self.size = self.shape.size
        self.emulator = model if isinstance(model, Emulator) else None
        if self.emulator and self.size > MAX_EMULATED:
            raise CrimecheckError(
                f"An emulator takes at most {MAX_EMULATED} points at a time; got {self.size:,}. "
                "Thin or average them."
            )
        self._batched = batched_model(model, x, Layout(dict.fromkeys(priors, ())), self.shape)
        self.noise, self.weights = self._weighting(sigma)
        self._remembered: dict[Any, Any] = {}

    def remember(self, key: Any, make: Callable[[], T]) -> T:
        """Keep a solver's own work on this design."""
        if key not in self._remembered:
            self._remembered[key] = make()
        return cast(T, self._remembered[key])

    def _first_call(self, shape: DataLayout | None) -> Any:
        """Call the model in the open, so that a mistake in it is not taken for a bad fit."""
        parameters = dict(zip(self.names, self.middle.tolist(), strict=True))
        try:
            made = self.model(copy_of_design(self.x), **parameters)
        except CrimecheckError:
            raise
        except Exception as error:
            raise CrimecheckError(
                f"The model {name_of(self.model)}() raised {describe_exception(error)} at the "
                f"middle of the priors, {parameters}."
            ) from error
        shapes = shape.shapes if shape else {}
        return from_outputs(
            {
                name: np.asarray(part) if np.ndim(part) else np.full(shapes.get(name, ()), part)
                for name, part in outputs(made).items()
            }
        )

    def _weighting(self, sigma: Any) -> tuple[float | None, Array]:
        """The typical known sd, if there is one, and the weights that give every point that sd."""
        if sigma is None:
            return None, np.ones(self.size)
        given = outputs(sigma)
        try:
            by_output = {
                name: np.broadcast_to(np.asarray(given[name], float), shape)
                * (1 + 1j if name in self.shape.complex_outputs else 1)
                for name, shape in self.shape.shapes.items()
            }
            flat = self.shape.flatten(from_outputs(by_output))
            if np.all((flat > 0) & (flat < np.inf)):
                return float(np.median(flat)), np.median(flat) / flat
        except (KeyError, TypeError, ValueError):
            pass
        raise CrimecheckError(
            f"sigma must be a positive number, a prior, or a positive number for each point of the "
            f"{self.shape}."
        )

    def curves(self, values: Array) -> Array:
        """The weighted model, for rows of parameters; NaN outside its domain."""
        return np.asarray(self._batched(values) * self.weights)

    def sensitivities(self, values: Array) -> Array:
        """d weighted model / d parameters at one set of values: (points, parameters)."""
        return jacobian(lambda at: self.curves(at[None])[0], values)

    def emulation(self, values: Array) -> Array | None:
        """The weighted error of the emulator, as `Errors` takes it."""
        if self.emulator is None:
            return None
        return np.asarray(self.emulator.error([self.x], self.named(values)) * self.weights)

    def named(self, values: Array) -> dict[str, Array]:
        """Rows of parameters as columns by name."""
        return dict(zip(self.names, values.T, strict=True))

    def elsewhere(self, x: Any) -> "ModelOnDesign":
        """The same model and priors at another x, unweighted."""
        return ModelOnDesign(
            self.model, dict(zip(self.names, self.parameters.free, strict=True)), x
        )

    @property
    def footprint(self) -> int:
        """The values that one draw's likelihood takes."""
        return self.size * (self.size // 4 + 1 if self.emulator else 1)

    @cached_property
    def inputs(self) -> Inputs:
        """The design as positions, which only a discrepancy needs."""
        if list(self.shape.shapes) != [None] or self.shape.complex_outputs:
            raise CrimecheckError(
                f"A discrepancy needs one array of real data; got {self.shape}. Stack the "
                "outputs, and add an input to x that tells them apart."
            )
        if self.size > MAX_POINTS:
            raise CrimecheckError(
                f"A discrepancy takes at most {MAX_POINTS:,} points; got {self.size:,}. Average "
                "neighbouring ones."
            )
        return Inputs(self.x, self.shape.shapes[None])

    @cached_property
    def scan(self) -> Scan:
        """Made once: every data set is then compared with these curves, at no call of the model."""
        size = len(self.names)
        most = _MOST_ON_A_LINE if size == 1 else _MOST_POINTS
        count = int(np.clip(_SCAN_VALUES // self.size, _FEWEST_POINTS, most))
        if size == 1:
            count |= 1  # so that the median is among them
            shares = (np.arange(count)[:, None] + 0.5) / count
            neighbours = (np.arange(count) + np.array([[-1], [1]])).clip(0, count - 1)
        else:
            shares = sobol(count, size)
            nearest = scipy.spatial.KDTree(shares).query(
                shares, min(3 * size + 3, _MOST_NEIGHBOURS)
            )[1]
            neighbours = nearest[:, 1:].T
        priors = self.parameters.free
        coordinates = np.column_stack(
            [
                prior.coordinate(prior.quantile(share))
                for prior, share in zip(priors, shares.T, strict=True)
            ]
        )
        values = self.parameters.values(coordinates)
        curves = np.concatenate([self.curves(values[rows]) for rows in blocks(count, self.size)])
        return Scan(coordinates, curves, neighbours)


def data_spread(design: ModelOnDesign, data: Array) -> float:
    """The scale for default priors: the data's sd, or if they are constant their size, or 1."""
    values = data / design.weights
    size = float(np.abs(values).max())
    spread = float(values.std())
    return spread if spread > _CONSTANT * size else size or 1.0
