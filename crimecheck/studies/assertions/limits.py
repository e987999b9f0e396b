"""What `assert_recovers` judges, and how much bias each parameter may have."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from crimecheck.core.errors import CrimecheckError, require_between, suggest
from crimecheck.core.layout import stack
from crimecheck.core.outcomes import COLUMNS
from crimecheck.core.seeds import Analysis, Stream, preserved_globals, seed_globals, stream
from crimecheck.core.types import Array, Parameters
from crimecheck.execution.study import Study
from crimecheck.runner.replicates import tabulator_of
from crimecheck.scoring.fields import reduce_field

Tolerance: TypeAlias = float | Mapping[str, float] | None

_TRUTHS = 400  # drawn to find their mean size, to a few per cent


@dataclass(frozen=True)
class BiasLimit:
    """bias: in the parameter's units, or relative for a field; None if only coverage is judged.
    middle: the median truth, if this one is drawn anew for each replicate.
    """

    bias: float | None
    is_field: bool = False
    middle: float | None = None


def limits_of(study: Study, rtol: Tolerance, atol: Tolerance) -> dict[str, BiasLimit]:
    """A number applies to every parameter; dicts alone name all that is judged."""
    shapes = tabulator_of(study).shapes
    relative, absolute = _by_name("rtol", rtol, list(shapes)), _by_name("atol", atol, list(shapes))
    named = [name for name in shapes if name in relative or name in absolute]
    truths, limits = _truths(study), {}
    for name in named or shapes:
        truth = truths[name]
        middle = float(np.median(truth)) if np.any(truth != truth[0]) else None
        if not named:
            limits[name] = BiasLimit(None, bool(shapes[name]), middle)
            continue
        if shapes[name]:
            bias = relative.get(name, 0) + absolute.get(name, 0) * _per_unit(study, name, truth)
        else:
            bias = absolute.get(name, 0) + relative.get(name, 0) * float(np.abs(truth).mean())
        if bias == 0:
            why = (
                "its truth is zero, so rtol allows nothing" if relative.get(name) else "it is zero"
            )
            raise CrimecheckError(
                f"No solver could meet the tolerance of {name!r}: {why}. Give it one in its own "
                f"units: atol={{{name!r}: …}}."
            )
        limits[name] = BiasLimit(bias, bool(shapes[name]), middle)
    return limits


def _by_name(label: str, tolerance: Tolerance, names: list[str]) -> dict[str, float]:
    if tolerance is None:
        return {}
    if not isinstance(tolerance, Mapping):
        return dict.fromkeys(names, require_between(label, tolerance, 0, or_low=True))
    if not tolerance:
        raise CrimecheckError(f"{label} is an empty dict. Name a parameter, or leave it out.")
    for name in tolerance.keys() - set(names):
        raise CrimecheckError(
            f"{label} names {name!r}, which is not scored. {suggest(name, names)}"
        )
    return {
        name: require_between(f"{label}[{name!r}]", value, 0, or_low=True)
        for name, value in tolerance.items()
    }


def _truths(study: Study) -> Parameters:
    """Every scored quantity, along a leading axis of draws."""
    scenario, targets = study.scenario, [study.first.target]
    if scenario.truth_varies:
        size = sum(np.size(value) for value in study.first.target.values())
        rng = stream(study.seed, Stream.ANALYSIS, Analysis.BIAS_LIMITS)
        with preserved_globals():
            seed_globals(study.seed, Stream.ANALYSIS, Analysis.BIAS_LIMITS)
            for _ in range(int(np.clip(4_000_000 // size, 8, _TRUTHS))):
                targets.append(scenario.target(scenario.draw_truth(rng)))
    truths: Parameters = stack(targets)
    return truths | {name: each(truths) for name, each in tabulator_of(study).derived.items()}


def _per_unit(study: Study, name: str, truth: Array) -> float:
    """The relative error of a field that is wrong by one unit everywhere."""
    points = dict.fromkeys(COLUMNS, truth) | {"estimate": truth + 1e-3 * (np.abs(truth).max() or 1)}
    columns, _ = reduce_field(points, tabulator_of(study).weights[name], np.zeros(1))
    return float(columns["estimate"].mean() / (1e-3 * (np.abs(truth).max() or 1)))
