"""What `assert_recovers` demands of a solver, read from its arguments."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from crimecheck.core.errors import CrimecheckError, require_between, suggest
from crimecheck.core.limits import (
    SOUND_FAILURES,
    Limit,
    LimitSpec,
    by_parameter,
    default_min_coverage,
    parse_limits,
    smallest_size,
)
from crimecheck.core.outcomes import COLUMNS
from crimecheck.core.types import Array
from crimecheck.execution.study import Study
from crimecheck.scoring.fields import reduce_field
from crimecheck.studies.assertions.truths import sample_of_targets

_WIDE_RANGE = 3.0  # the mean size over the smallest; normal and uniform truths stay below it
_LONGEST_LIST = 6  # a longer vector may be a coarse image, so its whole error is bounded too
_TEST_ERROR = 1e-3  # of a field's size: added to it to learn the scale of its relative error


class Shares(NamedTuple):
    """Of the fits that go well: the share that must pass, and the share that must be caught."""

    good: float
    bad: float


@dataclass(frozen=True)
class BiasLimit:
    """The tolerance of one parameter: `absolute + relative · |truth|`.

    A field's is all `absolute`, in its own relative measure. Both are 0 if its bias is not judged.

    size: the truth's mean size.
    smallest: the least size that a truth counts as having.
    """

    absolute: float = 0.0
    relative: float = 0.0
    size: float = 0.0
    smallest: float = 0.0
    is_field: bool = False

    @property
    def bias(self) -> float:
        """The tolerance at the truth's mean size."""
        return self.absolute + self.relative * self.size

    @property
    def spans_decades(self) -> bool:
        """Whether small truths could hide large relative errors under that tolerance."""
        return bool(self.bias > _WIDE_RANGE * self.at(np.zeros(1))[0])

    def at(self, truths: Array) -> Array:
        """The tolerance at each of these truths."""
        return self.absolute + self.relative * np.fmax(np.abs(truths), self.smallest)


@dataclass(frozen=True)
class Demands:
    """All that a solver must show. What is None is left out.

    limits: has each parameter that is judged in any way.
    coverage: for each parameter whose intervals are judged.
    successes: for the share of fits that do not fail.
    max_width: the most by which intervals may be wider than their errors need.
    least_fits: to be made before a pass.
    """

    limits: dict[str, BiasLimit]
    coverage: dict[str, Shares]
    successes: Shares | None
    max_width: float | None = None
    metrics: list[Limit] = field(default_factory=list)
    least_fits: int = 0

    @property
    def tolerances(self) -> dict[str, BiasLimit]:
        """The parameters whose bias is judged."""
        return {name: limit for name, limit in self.limits.items() if limit.bias}


def bias_limits(study: Study, rtol: LimitSpec, atol: LimitSpec) -> dict[str, BiasLimit]:
    """A number applies to every parameter; dicts alone name all that is judged."""
    shapes = study.tabulator.shapes
    relative, absolute = _tolerances("rtol", rtol, study), _tolerances("atol", atol, study)
    judged = [name for name in shapes if not _is_split(name, shapes)]
    if not relative and not absolute:
        return {name: BiasLimit(is_field=bool(shapes[name])) for name in judged}
    truths, limits = sample_of_targets(study), {}
    for name in (name for name in judged if name in relative or name in absolute):
        rel, abs_, sizes = relative.get(name, 0.0), absolute.get(name, 0.0), np.abs(truths[name])
        if shapes[name]:
            limit = BiasLimit(rel + abs_ * _per_unit(study, name, truths[name]), is_field=True)
        else:
            limit = BiasLimit(abs_, rel, float(sizes.mean()), smallest_size(sizes))
        if not limit.bias > 0:
            why = "its truth is zero, so rtol allows nothing" if rel else "it is zero"
            raise CrimecheckError(
                f"No solver could meet the tolerance of {name!r}: {why}. Give it one in its own "
                f"units: atol={{{name!r}: …}}."
            )
        limits[name] = limit
    return limits


def _tolerances(key: str, spec: LimitSpec, study: Study) -> dict[str, float]:
    given = by_parameter(key, spec, list(study.tabulator.shapes))
    return {name: require_between(key, value, 0, or_low=True) for name, value in given.items()}


def _is_split(name: str, shapes: Mapping[str, tuple[int, ...]]) -> bool:
    """Whether it is a list of parameters that all have rows, so that it needs none of its own."""
    size = math.prod(shapes[name])
    return 1 < size <= _LONGEST_LIST and all(f"{name}[{index}]" in shapes for index in range(size))


def _per_unit(study: Study, name: str, truth: Array) -> float:
    """The relative error of a field that is wrong by one unit everywhere."""
    error = _TEST_ERROR * (np.abs(truth).max() or 1)
    points = dict.fromkeys(COLUMNS, truth) | {"estimate": truth + error}
    columns, _ = reduce_field(points, study.tabulator.weights[name], np.arange(len(truth)))
    return float(columns["estimate"].mean() / error)


def success_shares(max_failures: float | None) -> Shares | None:
    """None leaves failed fits to the coverage, in which they are misses."""
    if max_failures is None:
        return None
    most = parse_limits({"max_failures": max_failures}, [], level=1.0)[0].value
    return Shares(1 - SOUND_FAILURES * most, 1 - most)


def coverage_shares(
    names: list[str], level: float | None, min_coverage: LimitSpec, successes: Shares | None
) -> dict[str, Shares]:
    """For each of `names`. One that a dict leaves out has the default limit."""
    if level is None:
        if min_coverage is not None:
            raise CrimecheckError("level=None leaves coverage out, so min_coverage has no use.")
        return {}
    least = dict.fromkeys(names, default_min_coverage(level))
    for limit in parse_limits({"min_coverage": min_coverage}, names, level=level):
        least[limit.parameter] = limit.value
    # A failed fit is a miss, and a sound solver may have a few. Some room must stay between the
    # two shares, however many those are.
    sound = level * (successes.good if successes else 1)
    return {name: Shares(max(sound, (level + bad) / 2), bad) for name, bad in least.items()}


def metric_limits(study: Study, given: Mapping[str, float | None]) -> list[Limit]:
    """From the keyword arguments that `assert_recovers` does not name."""
    keys = [f"{side}_{name}" for name in study.scenario.metrics for side in ("min", "max")]
    for key in given:
        if key not in keys:
            known = ["rtol", "atol", "min_coverage", "max_failures", "max_width", "max_calls"]
            raise CrimecheckError(
                f"assert_recovers has no argument {key!r}, and it names no metric of the "
                f"scenario. {suggest(key, [*known, 'max_time', *keys])}"
            )
    return parse_limits(given, [], metrics=study.scenario.metrics)
