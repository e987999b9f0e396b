"""Linear inversion that damps or drops the components which the data barely see."""

from abc import abstractmethod
from numbers import Integral
from typing import Any

import numpy as np

from crimecheck.core.errors import (
    CrimecheckError,
    FitError,
    require_between,
    require_count,
    suggest,
)
from crimecheck.core.estimate import Estimates
from crimecheck.core.types import Array, Data
from crimecheck.solvers.fields.base import (
    FieldSolver,
    LinearModel,
    Matrix,
    checked_matrix,
    noise_covariance,
    real_form,
    whitened,
)
from crimecheck.solvers.fields.factorisation import MAX_FACTORISED, Factors, differences, factorise
from crimecheck.solvers.fields.krylov import Krylov
from crimecheck.solvers.fields.rules import RULES, Spectra, choose_rank, choose_weight
from crimecheck.solvers.least_squares.options import Weighting

_CANCELLED = 1e-8  # a difference of squares under this share of them has lost half its digits
_MAX_ORDER = 4  # higher differences are too ill-conditioned to factorise


class _Filtered(FieldSolver):
    """A solver that passes a share of each component, as a number or a rule (`choice`) says."""

    model: LinearModel
    setting: str  # what the strength of the regularisation is called

    def _prepare(self, choice: Any, sigma: Any, noise: Any) -> Matrix:
        """Check the options, and give the real, whitened matrix."""
        known = sigma is not None or noise is not None
        default = "discrepancy" if known else "gcv"
        self.choice = default if choice is None else choice
        if isinstance(choice, str) and choice not in RULES:
            raise CrimecheckError(
                f"{self.setting} must be a number or a rule; got {choice!r}. "
                f"{suggest(choice, RULES)}"
            )
        if choice == "discrepancy" and not known:
            raise CrimecheckError(
                "The discrepancy principle needs the size of the noise. Give sigma= or noise=, "
                f"or choose {self.setting}='gcv'."
            )
        if self.model.name == self.setting:
            raise CrimecheckError(
                f"Estimates hold a {self.setting!r}; give the field another name."
            )
        self.covariance = noise_covariance(Weighting(sigma, None, noise), self.model.data)
        return whitened(real_form(self.model.matrix), self.covariance)

    @abstractmethod
    def _invert(self, white: Array, failures: dict[int, str]) -> tuple[Array, Array]:
        """The flat field and the setting for each row of whitened data."""

    def fit_many(self, x: Any, ys: Data) -> Estimates:
        rows, failures = self.model.rows(ys)
        fields, setting = self._invert(self.covariance.whiten(rows), failures)
        value = {
            self.model.name: self.model.fields(fields, failures),
            self.setting: np.broadcast_to(setting, len(rows)).astype(float),
        }
        return Estimates(value=value, failures=failures)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.setting}={self.choice!r})"


class Tikhonov(_Filtered):
    """The field u that minimises ‖W(Au − y)‖² + weight² ‖Lu‖², where W whitens the noise.

    It gives no intervals, since its bias is unknown. For those, see `LinearGaussian`.

    Parameters
    ----------
    matrix
        A, dense or sparse, real or complex. It is factorised once; one that is too large for that
        is iterated with.
    weight
        A number, or the rule that chooses it from each data set: "discrepancy" (the default where
        the noise is given), "gcv" (otherwise) or "l-curve". Estimates hold it as `weight`.
    penalty
        L. An order of differences along each axis (0 is the identity), or a matrix.
    sigma, noise
        The errors, as for `LeastSquares`. Only "discrepancy" needs their size.
    name
        What the field is called, in estimates and in the scenario's truth.
    shape, data_shape
        Of the field and of the data, if they are not vectors. Both are flattened row by row.

    Notes
    -----
    The matrix is factorised if its shorter side (with a penalty, the number of cells) is at most
    5,000. Past that, a penalty needs `weight` as a number. Past about 1,250 × 1,250, singular
    values under 1e-6 of the largest are dropped, as they are by `TruncatedSVD`.

    Examples
    --------
    With A the identity, the answer is y / (1 + weight²).

    >>> import numpy as np
    >>> from crimecheck.solvers import Tikhonov
    >>> Tikhonov(np.eye(3), weight=1.0)(None, [2.0, 4.0, 6.0]).value["field"]
    array([1., 2., 3.])
    """

    setting = "weight"

    def __init__(
        self,
        matrix: Matrix,
        weight: float | str | None = None,
        *,
        penalty: Any = 0,
        sigma: Any = None,
        noise: Any = None,
        name: str = "field",
        shape: Any = None,
        data_shape: Any = None,
    ) -> None:
        self.model = LinearModel(matrix, name, shape, data_shape)
        if weight is not None and not isinstance(weight, str):
            weight = require_between("weight", weight, 0, or_low=True)
        white, penalty = self._prepare(weight, sigma, noise), _penalty(penalty, self.model)
        self.engine: Factors | Krylov
        if (min(white.shape) if penalty is None else white.shape[1]) <= MAX_FACTORISED:
            self.engine = factorise(white, penalty)
        elif penalty is None or not isinstance(self.choice, str):
            self.engine = Krylov(white, penalty)
        else:
            raise CrimecheckError(
                f"With a penalty, a rule can choose the weight for up to {MAX_FACTORISED:,} cells, "
                f"and there are {white.shape[1]:,}. Give the weight as a number, or drop penalty=."
            )

    def _invert(self, white: Array, failures: dict[int, str]) -> tuple[Array, Array]:
        if isinstance(self.engine, Krylov):
            return self._iterate(self.engine, white, failures)
        components, spectra = _expand(self.engine, white)
        by_rule = isinstance(self.choice, str)
        weight = choose_weight(self.choice, spectra) if by_rule else np.array([self.choice])
        components /= 1 + np.outer(weight, spectra.roughness) ** 2
        return components @ self.engine.basis.T, weight

    def _iterate(
        self, krylov: Krylov, white: Array, failures: dict[int, str]
    ) -> tuple[Array, Array]:
        """As `_invert`, a row at a time, for a matrix that is too large to factorise."""
        fields, weights = np.zeros((len(white), krylov.matrix.shape[1])), np.zeros(len(white))
        by_rule = isinstance(self.choice, str)
        for row, data in enumerate(white):
            try:
                weights[row] = krylov.weight(self.choice, data) if by_rule else self.choice
                fields[row] = krylov.solve(weights[row], data)
            except FitError as error:
                failures[row] = str(error)
        return fields, weights


class TruncatedSVD(_Filtered):
    """Least squares within the leading `rank` singular vectors of the whitened matrix.

    Parameters
    ----------
    matrix
        A in y = Au + noise: dense or sparse, real or complex. It is factorised once.
    rank
        A number, or the rule that chooses it from each data set: "discrepancy" (the default where
        the noise is given), "gcv" (otherwise) or "l-curve". Estimates hold it as `rank`.
    sigma, noise
        The errors, as for `LeastSquares`. Only "discrepancy" needs their size.
    name, shape, data_shape
        The field's name and shape, and the shape of the data, as for `Tikhonov`.

    Examples
    --------
    The third cell is barely seen, and is left at zero.

    >>> import numpy as np
    >>> from crimecheck.solvers import TruncatedSVD
    >>> solver = TruncatedSVD(np.diag([2.0, 1.0, 1e-6]), rank=2)
    >>> solver(None, [2.0, 3.0, 0.01]).value["field"]
    array([1., 3., 0.])
    """

    setting = "rank"

    def __init__(
        self,
        matrix: Matrix,
        rank: int | str | None = None,
        *,
        sigma: Any = None,
        noise: Any = None,
        name: str = "field",
        shape: Any = None,
        data_shape: Any = None,
    ) -> None:
        self.model = LinearModel(matrix, name, shape, data_shape)
        side = min(self.model.data.size, self.model.matrix.shape[1])
        require_count("The shorter side of a truncated SVD's matrix", side, 1, MAX_FACTORISED)
        if rank is not None and not isinstance(rank, str):
            rank = require_count("rank", rank, 1, side)
        self.factors = factorise(self._prepare(rank, sigma, noise), None)

    def _invert(self, white: Array, failures: dict[int, str]) -> tuple[Array, Array]:
        components, spectra = _expand(self.factors, white)
        count, by_rule = len(spectra.roughness), isinstance(self.choice, str)
        rank = choose_rank(self.choice, spectra) if by_rule else np.array([min(self.choice, count)])
        components *= np.arange(count) < rank[:, None]
        return components @ self.factors.basis.T, rank


def _expand(factors: Factors, white: Array) -> tuple[Array, Spectra]:
    """The components of whitened data, and what the rules need to know of them."""
    components = white @ factors.left
    power, total = components**2, np.einsum("ij,ij->i", white, white)
    outside = total - power.sum(axis=1)
    close = outside < _CANCELLED * total
    if len(factors.roughness) == white.shape[1]:
        outside[:] = 0
    elif close.any():
        outside[close] = np.sum((white[close] - components[close] @ factors.left.T) ** 2, axis=1)
    return components, Spectra(factors.roughness, power, outside, white.shape[1])


def _penalty(penalty: Any, model: LinearModel) -> Matrix | None:
    """L, from an order or a matrix; None for the identity."""
    if penalty is None or isinstance(penalty, Integral):
        order = require_count("The order of the penalty", penalty or 0, 0, _MAX_ORDER)
        return differences(model.shape, order) if order else None
    matrix = real_form(checked_matrix("The penalty, unless it is an order,", penalty))
    if matrix.shape[1] != model.matrix.shape[1]:
        raise CrimecheckError(
            f"The penalty has {matrix.shape[1]:,} columns, but the matrix has "
            f"{model.matrix.shape[1]:,}. Both need one for each cell."
        )
    return matrix
