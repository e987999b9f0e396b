"""What could be measured, and the discrepancies that each candidate would carry."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from crimecheck.core.errors import CrimecheckError, describe_exception
from crimecheck.core.layout import DataLayout, checked_data, outputs
from crimecheck.core.registry import Recipe, ScenarioLike, as_recipe
from crimecheck.core.scenario import Scenario
from crimecheck.core.types import Array
from crimecheck.discrepancy.local import Linearisation
from crimecheck.discrepancy.noise_free import NoiseFree, noise_free_fit, require_model
from crimecheck.execution.needs import Need
from crimecheck.execution.study import Study
from crimecheck.execution.workers import Workers
from crimecheck.studies.ranges import ranges_of, study_at
from crimecheck.studies.variants import varied

MAX_CANDIDATES = 20_000
# Of the largest datum: an adaptive integrator may move the other points this much when one goes.
_UNAFFECTED = 1e-3
_NEGLIGIBLE = 1e-4  # of the noise: a knob that moves no datum further adds no discrepancy


@dataclass(frozen=True, eq=False)
class Pool:
    """`values` are points of x or of its entry `key`, or with `is_knob` whole experiments."""

    recipe: Recipe
    values: Any
    key: str | None
    is_knob: bool
    seed: int

    @classmethod
    def of(cls, source: ScenarioLike, candidates: Any, seed: int) -> Self:
        """Reads `candidates` in any of the forms that `choose_design` takes."""
        study = Study.of(source, seed)
        study.require("cc.choose_design", Need.DETERMINISTIC, Need.REGULAR, Need.ANY_TRUTH)
        scenario = study.scenario
        require_model(scenario, "Choosing a design")
        is_plain = isinstance(source, Scenario)
        recipe = varied(source, Scenario.replace) if is_plain else as_recipe(source)
        key, values = None, scenario.x if candidates is None else candidates
        if isinstance(candidates, str) and isinstance(scenario.x, Mapping):
            key, values = candidates, scenario.x.get(candidates)
        elif isinstance(candidates, Mapping) and len(candidates) == 1:
            ((key, values),) = candidates.items()
        is_knob = key is not None and not (isinstance(scenario.x, Mapping) and key in scenario.x)
        if is_knob and values is not None:
            as_recipe(source).with_knobs(**{str(key): None})
        listed = isinstance(values, list | tuple | range) or np.ndim(values) > 0
        if not listed or not 1 < len(values) <= MAX_CANDIDATES:
            entries = (
                f" ({', '.join(map(str, scenario.x))})" if isinstance(scenario.x, Mapping) else ""
            )
            raise CrimecheckError(
                f"Give 2 to {MAX_CANDIDATES:,} candidates=: an array of points that x could hold, "
                f"{{'entry': points}} for an entry of a dict x{entries}, or {{'knob': values}} for "
                "whole experiments."
            )
        return cls(recipe, list(values) if is_knob else np.asarray(values), key, is_knob, seed)

    def chosen(self, indices: Array) -> Any:
        return [self.values[index] for index in indices] if self.is_knob else self.values[indices]

    def studies(self, knobs: Mapping[str, Any], points: Any = None) -> list[Study]:
        """One study for each experiment, or one that holds all the points."""
        recipe = self.recipe.with_knobs(**knobs)
        if self.is_knob:
            return [study_at(recipe, {str(self.key): value}, self.seed) for value in self.values]
        placed = partial(self._placed, self.values if points is None else points)
        return [Study.of(varied(recipe, placed), self.seed)]

    def _placed(self, points: Any, scenario: Scenario) -> Scenario:
        return scenario.replace(x=points if self.key is None else {**scenario.x, self.key: points})

    def rows(self, studies: list[Study]) -> list[Array]:
        """For each candidate, its places in the studies' flat data, joined."""
        layouts = [DataLayout.of(study.first.clean) for study in studies]
        if self.is_knob:
            ends = np.cumsum([layout.size for layout in layouts])
            return np.split(np.arange(ends[-1]), ends[:-1])
        # Leaving the last point out shows along which axis of each output the points run.
        fewer, owners = outputs(self.studies({}, self.values[:-1])[0].first.clean), []
        for name, whole in outputs(studies[0].first.clean).items():
            axes = [
                a for a in range(whole.ndim) if fewer[name].shape[a : a + 1] != (whole.shape[a],)
            ]
            if len(axes) != 1 or whole.shape[axes[0]] != len(self.values):
                raise CrimecheckError(
                    "Each candidate point must own one slice of the data, but with one point "
                    f"fewer their shape goes from {whole.shape} to {fewer[name].shape}. Choose "
                    "among whole experiments instead: candidates={'knob': values}."
                )
            kept = np.delete(whole, -1, axes[0])
            if not np.allclose(fewer[name], kept, rtol=0, atol=_UNAFFECTED * np.abs(whole).max()):
                raise CrimecheckError(
                    "The data at one point depend on which other points are in x, so points cannot "
                    "be chosen singly. Choose among whole experiments: candidates={'knob': values}."
                )
            owner = np.indices(whole.shape)[axes[0]].ravel()
            owners.append(np.tile(owner, 2 if np.iscomplexobj(whole) else 1))
        return list(np.concatenate(owners).argsort(kind="stable").reshape(len(self.values), -1))

    def delta(self, knobs: Mapping[str, Any], fit: NoiseFree) -> Array:
        return np.concatenate([Linearisation(study, fit).delta for study in self.studies(knobs)])

    def knob_basis(self, knobs: Any, parts: list[Linearisation]) -> dict[str, Array]:
        """What each knob adds to δ at its worst, and what is there with all of them off."""
        if not self.recipe.ranges and knobs is None:
            raise CrimecheckError(
                f"{self.recipe.name} has no ranges, so its plausible discrepancies are unknown. "
                "Pass the function, registered with ranges={knob: (off, worst)}, or give basis=."
            )
        ranges, fit = ranges_of(self.recipe, knobs), parts[0].fit
        off = {
            knob: knob_range.at(0)
            for knob, knob_range in ranges.items()
            if not (self.is_knob and knob == self.key)
        }
        basis = {"with the knobs off": (base := self.delta(off, fit))}
        for knob in off:
            if (worst := self.delta(off | {knob: ranges[knob].at(1)}, fit)).shape == base.shape:
                basis[knob] = worst - base
        noise = np.sqrt(np.concatenate([part.assumed.variance for part in parts]))
        return {
            name: shape
            for name, shape in basis.items()
            if np.any(np.abs(shape) > _NEGLIGIBLE * noise)
        }


def linearised(studies: list[Study], timeout: float | None) -> list[Linearisation]:
    """One fit serves all: it only tells which nuisance parameters the solver has."""
    with Workers(timeout=timeout) as workers:
        fit = noise_free_fit(studies[0], workers=workers)
    return [Linearisation(study, fit) for study in studies]


def given_basis(basis: Any, parts: list[Linearisation]) -> dict[str, Array]:
    """From functions of x, vectors, or the columns of a matrix."""
    if callable(basis) or (isinstance(basis, np.ndarray) and basis.ndim == 1):
        basis = [basis]
    if not isinstance(basis, Mapping):
        listed = basis.T if isinstance(basis, np.ndarray) else basis
        if not isinstance(listed, list | tuple | np.ndarray):
            raise CrimecheckError(f"basis must be functions of x, or a matrix; got {basis!r}.")
        basis = {f"shape {number}": each for number, each in enumerate(listed, start=1)}
    size, columns = sum(part.data.size for part in parts), {}
    for name, shape in basis.items():
        who = f"The basis {name!r}"
        if callable(shape):
            shape = np.concatenate([_evaluated(shape, part, who) for part in parts])
        columns[name] = np.ravel(checked_data(shape, who))
        if columns[name].size != size:
            raise CrimecheckError(
                f"{who} has {columns[name].size} values, but the candidates give {size}."
            )
    return columns


def _evaluated(shape: Any, part: Linearisation, who: str) -> Array:
    try:
        made = shape(part.study.scenario.x)
    except Exception as error:
        raise CrimecheckError(f"{who}, called on x, raised {describe_exception(error)}") from error
    part.data.require(made := checked_data(made, who), who)
    return part.data.flatten(made)
