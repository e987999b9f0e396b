"""A least-squares problem on flat arrays, and its derivatives for many rows at once."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from crimecheck.core.derivatives import EPSILON, CentralDifferences, first_steps
from crimecheck.core.types import Array


@dataclass(frozen=True)
class Problem:
    """Minimise ‖data[i] − weights[i] · predict(θ)‖² over lower ≤ θ ≤ upper, for each row i.

    predict: rows of parameters (m, p) -> rows of predictions (m, n), NaN outside its domain.
    precision: the relative rounding error of `predict`.
    costly: whether `predict` works row by row, so that saving a row is worth any bookkeeping.
    alike: whether the rows have one start, one truth and no `weights`, and so end close together.
    """

    predict: Callable[[Array], Array]
    data: Array
    lower: Array
    upper: Array
    weights: Array | None = None
    precision: float = EPSILON
    costly: bool = False
    alike: bool = False

    @property
    def df(self) -> int:
        """The degrees of freedom that a fit leaves in its residuals."""
        return int(self.data.shape[1] - self.lower.size)

    def at(self, values: Array, rows: Array | slice) -> Array:
        """The predictions for these rows of the data."""
        predicted = self.predict(values)
        return predicted if self.weights is None else predicted * self.weights[rows]

    def blocked(self, values: Array, descent: Array) -> Array:
        """Which parameters press against a bound."""
        return np.asarray(np.where(descent > 0, values >= self.upper, values <= self.lower))

    def slopes(
        self, rows: Array, values: Array, centre: Array, steps: Array | None = None
    ) -> tuple[Array, Array]:
        """The Jacobians for these rows, shape (rows, p, n), and the steps that gave them.

        `centre` holds the predictions at `values`. Steps from a nearby point shorten the search.
        """
        differences = CentralDifferences(
            lambda moved, which: self.at(moved, rows[which]), self.lower, self.upper, self.precision
        )
        steps = first_steps(values, self.precision) if steps is None else steps
        return differences.slopes(values, centre, steps)
