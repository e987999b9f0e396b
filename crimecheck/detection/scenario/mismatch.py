"""Measuring δ between a scenario's generator and a forward model."""

import contextlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from crimecheck.core.covariance import Covariance
from crimecheck.core.errors import CrimecheckError
from crimecheck.core.layout import DataLayout, Layout, numbers_in, outputs
from crimecheck.core.scenario import Scenario
from crimecheck.core.types import Array, Data, Parameters
from crimecheck.detection.evidence import Finding, Mismatch
from crimecheck.detection.scenario.averaging import MeanDifference
from crimecheck.detection.scenario.probes import generate
from crimecheck.discrepancy.geometry import linearise, split
from crimecheck.discrepancy.identifiability import unidentifiable
from crimecheck.discrepancy.yardstick import informative_covariance
from crimecheck.execution.simulation import Simulator, TruthAndData, model_arguments
from crimecheck.tracing import criteria

_MOST_PARAMETERS = 30  # more are a field, which absorbs anything


class Yardstick:
    """Measures differences from one noise-free data set, by its spread and by its noise."""

    def __init__(self, noise: Any, clean: Data) -> None:
        self.clean, self.layout = clean, DataLayout.of(clean)
        self.flat = self.layout.flatten(clean)
        self.covariance: Covariance | None = None
        with contextlib.suppress(CrimecheckError):  # noise that leaves gaps has no covariance
            covariance = informative_covariance(noise, clean)
            self.covariance = covariance if covariance.variance.any() else None
        self._spreads = np.empty(self.layout.size)
        for where in self.layout.slices.values():
            self._spreads[where] = criteria.spread(self.flat[where]) or 1.0

    def scaled(self, differences: Array) -> Array:
        """Whitened, or where there is no noise, relative to each output's spread."""
        return (
            self.covariance.whiten(differences) if self.covariance else differences / self._spreads
        )

    def relative(self, difference: Array) -> float:
        """The largest over the outputs, so that one in small units counts as much as the others."""
        shares = difference / self._spreads
        return max(float(np.linalg.norm(shares[where])) for where in self.layout.slices.values())

    def size_of(self, difference: Array) -> Mismatch:
        distance = float(np.linalg.norm(self.scaled(difference))) if self.covariance else None
        return Mismatch(self.relative(difference), distance)

    def measure(self, other: Data) -> Mismatch:
        """The size of clean − other, and how much of that the precision of the two explains."""
        self.layout.require(other, "The model")
        size = self.size_of(self.flat - self.layout.flatten(other))
        if size.distance is not None and size.distance >= criteria.RESOLVED:
            return size  # rounding on the peak does not excuse a difference in a quiet tail
        pairs = zip(
            outputs(self.clean).values(), map(outputs(other).get, self.layout.shapes), strict=True
        )
        rounding = min(criteria.rounding_of(np.asarray(a), np.asarray(b)) for a, b in pairs)
        return replace(size, rounding=min(rounding, criteria.SMALL))


@dataclass(frozen=True, eq=False)
class OwnDraw:
    """One draw of a random generator less its mean, on the first streams of `seed`.

    uncertainty: the share of δ's norm that is the Monte Carlo error of that mean.
    """

    draw: Array
    seed: int
    uncertainty: float


@dataclass(frozen=True, eq=False)
class Sides:
    """The generator, and the forward model that it is set against.

    scenario: its `model` is that forward model.
    scatter: for a random generator, whose mean `case` then holds.
    nuisance: the values of the model's parameters beyond the estimand.
    declared: whether it is the scenario's own `model`, and not one that the solver was seen to use.
    """

    scenario: Scenario
    case: TruthAndData
    nuisance: Parameters
    location: str
    declared: bool = True
    scatter: OwnDraw | None = None

    def arguments(self, target: Parameters) -> Parameters:
        return model_arguments(self.scenario, target, self.nuisance)

    def predict(self, target: Parameters) -> Data:
        return self.scenario.predict(self.arguments(target))

    @cached_property
    def modelled(self) -> Data:
        """The model's data at the first truth."""
        return self.predict(self.case.target)

    @cached_property
    def yardstick(self) -> Yardstick:
        return Yardstick(self.scenario.noise, self.case.clean)

    @cached_property
    def signal(self) -> Array:
        """`modelled`, as one vector."""
        return self.yardstick.layout.flatten(self.modelled)

    @cached_property
    def delta(self) -> Array:
        return np.asarray(self.yardstick.flat - self.signal)

    def at(self, truth: Parameters, x: Any = None) -> tuple[Array, Array]:
        """The generator's flat data and the model's, at another truth and with `x` another design.

        A random generator repeats one draw, which is taken off.
        """
        scenario = self.scenario if x is None else self.scenario.replace(x=x)
        if self.scatter:
            made = generate(Simulator(scenario, self.scatter.seed), truth, random=True).clean
        else:
            made = scenario.generate(truth)
        predicted = scenario.predict(self.arguments(scenario.target(truth)))
        layout = self.yardstick.layout
        layout.require(made, "The generator")
        layout.require(predicted, "The model")
        scatter = self.scatter.draw if self.scatter else 0.0
        return layout.flatten(made) - scatter, layout.flatten(predicted)

    def delta_at(self, truth: Parameters, x: Any = None) -> Array:
        return np.asarray(np.subtract(*self.at(truth, x)))

    def averaged(self, found: MeanDifference, seed: int) -> "Sides":
        """The same sides, with the generator's mean in place of its one draw."""
        layout, case = DataLayout.of(self.modelled), self.case
        mean = layout.flatten(self.modelled) + found.mean
        drawn = numbers_in(case.clean, finite=False)
        # A table has other columns too, and cannot be tried at other truths.
        draw = np.nan_to_num(drawn - mean) if drawn.shape == mean.shape else 0 * mean
        scatter = OwnDraw(draw, seed, np.sqrt(max(1 - found.kept**2, 0)))
        return replace(self, case=replace(case, clean=layout.unflatten(mean)), scatter=scatter)

    def measure(self, others: list[TruthAndData]) -> Mismatch:
        """The root mean square over the first truth and `others`."""
        sizes = [self.yardstick.measure(self.modelled)]
        for case in others:
            sizes.append(
                Yardstick(self.scenario.noise, case.clean).measure(self.predict(case.target))
            )
        distances = [size.distance for size in sizes if size.distance is not None]
        return Mismatch(
            _rms([size.relative for size in sizes]),
            _rms(distances) if distances else None,
            location=self.location,
            rounding=_rms([size.rounding for size in sizes]),
        )


def _rms(values: list[float]) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


@dataclass(frozen=True)
class Geometry:
    """What least squares on the model would make of δ, to first order.

    absorbed: the share of δ's whitened norm that the parameters take up.
    shift: the bias of each parameter.
    units: the change in each that moves the data by one, as `Yardstick.scaled` measures it.
    findings: what the data cannot tell apart.
    """

    absorbed: float
    shift: Parameters
    units: Parameters
    findings: list[Finding]


def local_geometry(sides: Sides) -> Geometry | None:
    """None for a field, or where the model cannot be differentiated."""
    scenario, arguments = sides.scenario, sides.arguments(sides.case.target)
    layout, scaled = Layout.of(arguments), sides.yardstick.scaled
    if layout.size > _MOST_PARAMETERS:
        return None
    try:
        jacobian = linearise(scenario, arguments, arguments, sides.yardstick.layout)
        delta = scaled(sides.delta)
        parts = split(delta, scaled(jacobian.T).T)
        confused = unidentifiable(scenario, arguments, parts.span)
    except (CrimecheckError, np.linalg.LinAlgError):
        return None
    message = " ".join(entry.message for entry in confused)
    return Geometry(
        parts.absorbed / parts.distance if parts.distance else 0.0,
        layout.unflatten(parts.span.solve(delta)),
        layout.unflatten(1 / parts.span.lengths),
        [Finding("unidentifiable", message, sides.location)] if confused else [],
    )
