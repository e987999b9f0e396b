"""What the samplers take, and what they give."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from crimecheck.core.types import Array
from crimecheck.solvers.bayes.likelihood import blocks


class Target(Protocol):
    """A posterior over a few `core` coordinates, and `extra` ones that are nearly N(0, I).

    `footprint` is the number of values that one draw takes to evaluate.
    """

    extra: int
    footprint: int

    def sort_key(self, core: Array) -> Array:
        """Rows with close keys are cheaper to evaluate together."""
        ...

    def __call__(self, core: Array, extra: Array) -> tuple[Array, Array]:
        """For each row: the log density, less that of N(0, I) at `extra`; and a record to keep."""
        ...


def evaluate(target: Target, core: Array, extra: Array) -> tuple[Array, Array]:
    """The target, block by block. Where it is not finite, the density is zero."""
    order = np.argsort(target.sort_key(core))
    chunks = [order[rows] for rows in blocks(len(core), target.footprint)]
    parts, back = [target(core[rows], extra[rows]) for rows in chunks], np.argsort(order)
    log_density, records = (np.concatenate(part)[back] for part in zip(*parts, strict=True))
    sound = np.isfinite(log_density + records.sum(axis=1))
    records[~sound] = 0
    return np.where(sound, log_density, -np.inf), records


@dataclass(frozen=True, eq=False)
class Sample:
    """Records with weights that sum to one, and how many independent draws they are worth."""

    records: Array
    weights: Array
    method: str
    effective: float
    exact_moments: tuple[Array, Array] | None = None

    def moments(self, count: int) -> tuple[Array, Array]:
        """The mean and covariance of the first `count` columns, which are the parameters."""
        if self.exact_moments:
            return self.exact_moments
        origin = self.records[self.weights.argmax(), :count]
        offsets = np.where(self.weights[:, None] > 0, self.records[:, :count] - origin, 0)
        mean = self.weights @ offsets
        return origin + mean, (self.weights * (offsets - mean).T) @ (offsets - mean)
