"""What the field solvers have in common: checked inputs, and one fit as a batch of one."""

import inspect
import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import scipy

from crimecheck.core.covariance import Covariance, Diagonal
from crimecheck.core.errors import CrimecheckError
from crimecheck.core.estimate import Estimate, Estimates
from crimecheck.core.layout import DataLayout, from_outputs, outputs
from crimecheck.core.types import Array, Data, Function
from crimecheck.solvers.least_squares.options import Weighting

# A NumPy array or a SciPy sparse array.
Matrix = Any


class FieldSolver(ABC):
    """A subclass supplies `model` and `fit_many`. One fit is a batch of one."""

    model: Function

    @abstractmethod
    def fit_many(self, x: Any, ys: Data) -> Estimates:
        """Fit each data set along the first axis of `ys`, independently of the others."""

    def __call__(self, x: Any, y: Data) -> Estimate:
        ys = from_outputs({name: np.asarray(part)[None] for name, part in outputs(y).items()})
        return self.fit_many(x, ys)[0]


class LinearModel:
    """`model(x, field)` = matrix @ field, for a real field. It does not look at `x`.

    name: what the field is called, in the model's signature and in estimates.
    shape, data_shape: of the field and of the data, if they are not vectors. Both are flattened
        row by row.
    """

    def __init__(
        self, matrix: Matrix, name: str = "field", shape: Any = None, data_shape: Any = None
    ) -> None:
        self.matrix, self.name = checked_matrix("The matrix", matrix), name
        rows, columns = self.matrix.shape
        self.shape = _checked_shape("shape", shape, columns, "columns")
        self.data = DataLayout(
            {None: _checked_shape("data_shape", data_shape, rows, "rows")},
            frozenset([None] if np.iscomplexobj(self.matrix) else []),
        )
        # The harness reads a model's parameters from its signature, and here the user names one.
        either = inspect.Parameter.POSITIONAL_OR_KEYWORD
        try:
            self.__signature__ = inspect.Signature(
                [inspect.Parameter(argument, either) for argument in ("x", name)]
            )
        except (TypeError, ValueError):
            raise CrimecheckError(
                f"name must be a Python name other than 'x', such as 'field'; got {name!r}."
            ) from None

    def __call__(self, *arguments: Any, **named: Any) -> Array:
        field = np.asarray(self.__signature__.bind(*arguments, **named).arguments[self.name])
        if field.shape != self.shape:
            raise CrimecheckError(
                f"{self.name} has shape {field.shape}, but the solver's matrix is for "
                f"{self.shape}. Give the solver shape=, or the scenario an estimand= that puts "
                "the truth on the solver's grid."
            )
        return np.asarray(self.matrix @ field.ravel()).reshape(self.data.shapes[None])

    def rows(self, ys: Data) -> tuple[Array, dict[int, str]]:
        """Data sets as real rows, and those that cannot be fitted."""
        given = DataLayout.of(ys, leading=1)
        if given.shapes != self.data.shapes or given.complex_outputs - self.data.complex_outputs:
            raise CrimecheckError(
                f"y is {given}, but the solver's matrix makes {self.data}. Check the matrix, or "
                "give the solver data_shape=."
            )
        return finite_rows(self.data, ys)

    def fields(self, rows: Array, failures: dict[int, str]) -> Array:
        """Flat fields in their own shape, with NaN for the fits that failed."""
        rows[list(failures)] = np.nan
        return rows.reshape(len(rows), *self.shape)


def finite_rows(layout: DataLayout, ys: Data) -> tuple[Array, dict[int, str]]:
    """Flat data, with zeros in place of each data set that is not finite, and why those fail."""
    try:
        rows = layout.flatten(ys)
    except (TypeError, ValueError):
        raise CrimecheckError("y must be an array of numbers.") from None
    good = np.asarray(np.isfinite(rows).all(axis=1))
    failures = dict.fromkeys(np.flatnonzero(~good).tolist(), "The data hold NaN or infinity.")
    return np.where(good[:, None], rows, 0.0) if failures else rows, failures


def checked_matrix(what: str, matrix: Any) -> Matrix:
    """A private copy in double precision."""
    sparse = scipy.sparse.issparse(matrix)
    try:
        copy = scipy.sparse.csr_array(matrix) if sparse else np.asarray(matrix)
    except ValueError:
        copy = np.array(None)
    if copy.ndim != 2 or copy.dtype.kind not in "biufc" or 0 in copy.shape:
        raise CrimecheckError(
            f"{what} must be a two-dimensional NumPy or SciPy sparse array of numbers; got "
            f"{type(matrix).__name__} of shape {getattr(matrix, 'shape', copy.shape)}."
        )
    entries = np.asarray(copy.data if sparse else copy)
    if not np.isfinite(entries).all() or not entries.any():
        raise CrimecheckError(f"{what} must be finite, and not all zeros.")
    return copy.astype(complex if copy.dtype.kind == "c" else float)


def _checked_shape(what: str, shape: Any, size: int, side: str) -> tuple[int, ...]:
    lengths = np.atleast_1d(size if shape is None else shape)
    if lengths.dtype.kind not in "iu" or lengths.min() < 1 or math.prod(lengths) != size:
        raise CrimecheckError(f"{what} is {shape!r}, but the matrix has {size:,} {side}.")
    return tuple(lengths.tolist())


def dense(matrix: Matrix) -> Array:
    return np.asarray(matrix.toarray() if scipy.sparse.issparse(matrix) else matrix)


def stacked(top: Matrix, bottom: Matrix) -> Matrix:
    """One above the other: sparse if the top one is."""
    if scipy.sparse.issparse(top):
        return scipy.sparse.vstack([top, bottom], format="csr")
    return np.vstack([top, dense(bottom)])


def real_form(matrix: Matrix) -> Matrix:
    """Real parts above imaginary parts, as in flat data."""
    return stacked(matrix.real, matrix.imag) if np.iscomplexobj(matrix) else matrix


def noise_covariance(weighting: Weighting, data: DataLayout) -> Covariance:
    """The covariance that was given as `sigma` or `noise`; by default, the identity."""
    if weighting.follows_signal(data):
        raise CrimecheckError(
            "A field solver needs noise that does not depend on the signal. Give sigma=, with "
            "the standard deviation that you expect at each point."
        )
    covariance = weighting.covariance(data) or Diagonal(np.ones(data.size))
    if not covariance.variance.any():
        raise CrimecheckError("The solver's noise is zero. Give it a sigma above 0.")
    return covariance


def known_noise(solver: object, sigma: Any, noise: Any) -> Weighting:
    """The errors, for a solver that weighs them against a prior and so must know their size."""
    if sigma is None and noise is None:
        raise CrimecheckError(
            f"{type(solver).__name__} needs the size of the noise: give sigma= or noise=."
        )
    return Weighting(sigma, None, noise)


def whitened(matrix: Matrix, covariance: Covariance) -> Matrix:
    """W @ matrix, which stays sparse where the noise is independent."""
    if isinstance(covariance, Diagonal) and scipy.sparse.issparse(matrix):
        return scipy.sparse.diags_array(covariance.whiten(np.ones(covariance.size))) @ matrix
    return covariance.whiten(dense(matrix).T).T
