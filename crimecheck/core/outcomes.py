"""What became of a set of replicates, as plain arrays that can be joined, sent and stored."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from crimecheck.core.types import Array

FailureKind: TypeAlias = Literal[
    "exception", "unsuccessful", "non-finite", "unreadable", "timeout", "crash", "simulation"
]

COLUMNS = ("truth", "estimate", "se", "lower", "upper", "covered", "width")


class Failure(NamedTuple):
    """A replicate that gave no estimate, and why."""

    replicate: int
    kind: FailureKind
    message: str


@dataclass(frozen=True, eq=False)
class FieldSums:
    """A field's pointwise totals over `count` replicates, and the first of them whole.

    Totals take the same memory however long the run is. One that a part lacks is zero there.
    """

    count: int
    sums: dict[str, Array]
    example_replicate: int
    example: dict[str, Array]

    def __add__(self, other: "FieldSums") -> "FieldSums":
        first = min(self, other, key=lambda part: part.example_replicate)
        sums = self.sums | other.sums
        for name in self.sums.keys() & other.sums.keys():
            sums[name] = self.sums[name] + other.sums[name]
        return FieldSums(self.count + other.count, sums, first.example_replicate, first.example)


def missing_as_misses(covered: Array) -> Array:
    """One parameter's `covered`, with 0 for each fit that gave no interval.

    A solver could otherwise raise its coverage by keeping silent whenever it is wrong. Only one
    that never gives an uncertainty keeps its NaNs: it claims nothing, so its coverage is missing.
    """
    missing = np.isnan(covered)
    if missing.all() or not missing.any():
        return covered
    return np.where(missing, 0.0, covered)


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The fits that succeeded, and the failures. Every array has a row for each of `replicate`.

    columns: each of `COLUMNS`, with a column for each of `parameters`. NaN is missing, and `width`
        is missing exactly where the fit gave no usable interval. A field's truth is 0 and its
        estimate is its relative error; its `se` and `width` are relative too, and `covered` is the
        share of its points.
    metrics: the scenario's metrics by name; NaN where one could not be computed.
    higher_is_better: the names of the metrics for which that holds.
    seconds: the wall time of each fit. Empty if the fits were not timed.
    kept: each field's reconstructions, if the run was asked to keep them.
    """

    parameters: tuple[str, ...] = ()
    replicate: Array = field(default_factory=lambda: np.zeros(0, dtype=int))
    columns: dict[str, Array] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)
    fields: dict[str, FieldSums] = field(default_factory=dict)
    metrics: dict[str, Array] = field(default_factory=dict)
    higher_is_better: tuple[str, ...] = ()
    seconds: Array = field(default_factory=lambda: np.zeros(0))
    kept: dict[str, Array] = field(default_factory=dict)

    @property
    def attempted(self) -> int:
        """How many replicates were tried, the failed ones included."""
        return self.replicate.size + len(self.failures)

    def of(self, parameter: str) -> dict[str, Array]:
        """One parameter's columns, in which a missing interval is a miss."""
        index = self.parameters.index(parameter)
        columns = {name: column[:, index] for name, column in self.columns.items()}
        return columns | {"covered": missing_as_misses(columns["covered"])}

    def rows(self, chosen: Array | slice) -> "Outcomes":
        """Some of the fits that succeeded. The failures and the fields' totals stay whole."""
        return replace(
            self,
            replicate=self.replicate[chosen],
            columns={name: column[chosen] for name, column in self.columns.items()},
            metrics={name: values[chosen] for name, values in self.metrics.items()},
            seconds=self.seconds[chosen] if self.seconds.size else self.seconds,
            kept={name: values[chosen] for name, values in self.kept.items()},
        )

    def first(self, count: int) -> "Outcomes":
        """The replicates numbered below `count`. The fields' totals cannot be cut, and stay."""
        failures = [failure for failure in self.failures if failure.replicate < count]
        return replace(self.rows(self.replicate < count), failures=failures)


def join(parts: Sequence[Outcomes]) -> Outcomes:
    """All the parts as one, in the order of their replicates."""
    failures = sorted(failure for part in parts for failure in part.failures)
    filled = sorted((p for p in parts if p.replicate.size), key=lambda part: part.replicate[0])
    if not filled:
        return Outcomes(failures=failures)
    counts = [part.replicate.size for part in filled]
    timed = [{"seconds": part.seconds} if part.seconds.size else {} for part in filled]
    joined = Outcomes(
        parameters=filled[0].parameters,
        replicate=np.concatenate([part.replicate for part in filled]),
        columns=_end_to_end([part.columns for part in filled], counts),
        failures=failures,
        fields={
            name: sum((part.fields[name] for part in filled[1:]), first)
            for name, first in filled[0].fields.items()
        },
        metrics=_end_to_end([part.metrics for part in filled], counts),
        higher_is_better=max((part.higher_is_better for part in filled), key=len),
        seconds=_end_to_end(timed, counts).get("seconds", np.zeros(0)),
        kept=_end_to_end([part.kept for part in filled], counts),
    )
    in_order = np.all(np.diff(joined.replicate) > 0)
    return joined if in_order else joined.rows(np.argsort(joined.replicate))


def _end_to_end(parts: list[dict[str, Array]], counts: list[int]) -> dict[str, Array]:
    """Each name's arrays as one, with NaN for the rows of a part that lacks the name."""
    shapes = {name: array.shape[1:] for part in parts for name, array in part.items()}
    return {
        name: np.concatenate(
            [
                part[name] if name in part else np.full((count, *shape), np.nan)
                for part, count in zip(parts, counts, strict=True)
            ]
        )
        for name, shape in shapes.items()
    }
