"""Measuring δ between a scenario's generator and a forward model."""

import contextlib
from dataclasses import replace
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.layout import DataLayout
from crimecheck.core.scenario import Scenario
from crimecheck.core.types import Array, Data, Parameters
from crimecheck.detection.evidence import Finding, Mismatch
from crimecheck.discrepancy.geometry import linearise, split, symmetries
from crimecheck.execution.replicates import TruthAndData, model_arguments
from crimecheck.noise.combined import covariance_of

_MOST_PARAMETERS = 30  # more are a field, which absorbs anything


def _predicted(scenario: Scenario, case: TruthAndData, nuisance: Parameters) -> Data:
    predicted = scenario.predict(model_arguments(scenario, case.target, nuisance))
    DataLayout.of(case.clean).require(predicted, "The model")
    return predicted


def _difference(data: Data, other: Data) -> Array:
    flatten = DataLayout.of(data).flatten
    return np.asarray(flatten(data) - flatten(other))


def relative_gap(data: Data, other: Data) -> float:
    """The largest over the outputs, so that one in small units counts as much as the others."""
    layout, gap = DataLayout.of(data), _difference(data, other)
    flat = layout.flatten(data)
    return max(float(np.linalg.norm(gap[at])) / _spread(flat[at]) for at in layout.slices.values())


def measure(
    scenario: Scenario, cases: list[TruthAndData], nuisance: Parameters, location: str
) -> Mismatch:
    """The root mean square over the cases."""
    relatives, distances = [], []
    for case in cases:
        predicted = _predicted(scenario, case, nuisance)
        relatives.append(relative_gap(case.clean, predicted))
        covariance = covariance_of(scenario.noise, case.clean)
        if covariance.variance.any():
            distances.append(np.linalg.norm(covariance.whiten(_difference(case.clean, predicted))))
    return Mismatch(_rms(relatives), _rms(distances) if distances else None, location=location)


def _spread(data: Array) -> float:
    size, spread = np.linalg.norm(data), np.linalg.norm(data - data.mean())
    return float(spread if spread > 1e-12 * size else size or 1.0)


def _rms(values: list[Any]) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def local_geometry(
    scenario: Scenario, case: TruthAndData, nuisance: Parameters, mismatch: Mismatch
) -> tuple[Mismatch, list[Finding]]:
    """The share of δ that the parameters absorb, and what the data cannot tell apart."""
    arguments = model_arguments(scenario, case.target, nuisance)
    if sum(np.size(value) for value in arguments.values()) > _MOST_PARAMETERS:
        return mismatch, []
    messages = []
    with contextlib.suppress(CrimecheckError, np.linalg.LinAlgError):
        whiten = covariance_of(scenario.noise, case.clean).whiten
        jacobian = whiten(linearise(scenario, arguments, list(arguments)).T).T
        parts = split(
            whiten(_difference(case.clean, _predicted(scenario, case, nuisance))), jacobian
        )
        if mismatch.distance and parts.distance:
            mismatch = replace(
                mismatch, absorbed=mismatch.distance * parts.absorbed / parts.distance
            )
        names = np.repeat(list(arguments), [np.size(value) for value in arguments.values()])
        for involved in dict.fromkeys(
            " and ".join(dict.fromkeys(names[row])) for row in parts.span.involved()
        ):
            messages.append(
                f"Some change in {involved} leaves the model's data all but the same. Fix a "
                "parameter, or measure something that depends on it."
            )
        declared = [set(map(str, group)) for group in scenario.interchangeable]
        for pair in symmetries(scenario, arguments):
            known = any(set(pair) <= group for group in declared)
            remedy = "They are scored up to order." if known else f"Add interchangeable=[{pair!r}]."
            messages.append(f"Exchanging {pair[0]} and {pair[1]} fits just as well. {remedy}")
    return mismatch, [Finding("unidentifiable", each, mismatch.location) for each in messages]
