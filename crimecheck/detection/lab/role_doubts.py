"""Why a δ that looks real may only show that the named roles are a little wrong."""

from typing import Any

import numpy as np

from crimecheck.core.types import Array
from crimecheck.detection.lab.likeness import identical, joined, relative_error, resembles
from crimecheck.detection.lab.named_model import NamedModel
from crimecheck.detection.lab.pairing import Pairing
from crimecheck.detection.lab.roles import spelled
from crimecheck.detection.lab.subject import Subject
from crimecheck.tracing import criteria
from crimecheck.tracing.lab.messages import Parts
from crimecheck.tracing.lab.parts import split
from crimecheck.tracing.lab.syntax import names_of
from crimecheck.tracing.query.history import SMALLEST_FIELD

UNFELT = "δ does not move the estimate. It may lie only where the solver does not look."
NEGLIGIBLE_ERROR = 1e-3  # relative, of an estimate from noise-free data
_BARELY = 1e-4  # of δ, each relative: an optimiser's tolerance moves its result this much
_MUCH_WORSE = 2.0  # the solver's error on its supposed model's data, over that on the script's


def estimate_from(subject: Subject, pairing: Pairing, data: Parts, **more: Any) -> Array | None:
    """The script's estimate from these data, in the order of the truth; None if it gave none."""
    parts = subject.read(subject.run(data=data, **more), "estimate")
    try:
        point = pairing.point(parts)
    except (KeyError, ValueError):
        return None
    return point if point.size == joined(pairing.truth).size else None


def doubts_about_the_truth(subject: Subject) -> list[str]:
    """It may have been scaled, masked or smoothed after the line at which it was named."""
    places, visits = subject.places, subject.own["visits"]["data"]
    truth, data = places.get("truth", places["data"]), places["data"]
    if names_of(truth["expression"]) & names_of(data["expression"]):
        return []
    roles = places | {"truth then": data | {"expression": truth["expression"]}}
    log = subject.run(whole=False, roles=roles, stop_after={"truth then": visits})
    then, named = (
        {path: array.ravel() for path, array in subject.last(log, role).items()}
        for role in ("truth then", "truth")
    )
    if then and named and not identical(then, named):
        return [f"The truth {spelled(truth)} changes before the data are made. Name a later line."]
    return []


def doubts_about_recovery(
    model: NamedModel,
    pairing: Pairing,
    clean: Parts,
    prediction: Array,
    is_shared: bool,
    is_at_truth: bool,
) -> list[str]:
    """The solver is run on the noise-free data, and on those of its supposed model."""
    subject, truth = model.subject, joined(pairing.truth)
    from_clean = estimate_from(subject, pairing, clean)
    from_model = estimate_from(subject, pairing, split(prediction, clean))
    if from_clean is None or from_model is None:
        return ["The solver failed on noise-free data, so δ could not be checked against it."]
    is_field = truth.size >= SMALLEST_FIELD
    is_near = resembles(from_clean, truth) or resembles(pairing.point(model.unknowns.parts), truth)
    if not is_near or (is_field and _is_disguised(from_clean, truth)):
        return [
            f"Even without noise the estimate is not {spelled(subject.places['truth'])}. They may "
            "be in different units or in another order. If δ itself ruins it, try a smaller one."
        ]
    size = relative_error(prediction, joined(clean))
    # What a best fit leaves never moves an estimate, so then the rest of δ must have moved it.
    if relative_error(from_clean, from_model if is_at_truth else truth) < _BARELY * size:
        return [UNFELT]
    errors = [relative_error(estimate, truth) for estimate in (from_clean, from_model)]
    # A direct inverse need not undo its library's forward model. That matters only if the data
    # could have come from some model of the solver's.
    is_closed_form = is_field and not (is_shared or subject.truth_reaches_data)
    may_be_its_own = not is_closed_form or errors[0] < NEGLIGIBLE_ERROR
    if may_be_its_own and errors[1] > max(NEGLIGIBLE_ERROR, _MUCH_WORSE * errors[0]):
        return [
            "The solver recovers the truth far better from the script's data than from those of "
            f"{spelled(model.place)}, so that is not the model it uses."
        ]
    return []


def _is_disguised(estimate: Array, truth: Array) -> bool:
    """Whether an estimate is exactly the truth, but shifted, turned round or in other units."""
    in_order = [np.sort(values.real) for values in (estimate, truth)]
    return criteria.is_affine(in_order[0], in_order[1]) or criteria.is_change_of_units(
        truth, estimate
    )
