"""Why a model that can be fitted exactly to the noise-free data may still not have made them."""

from typing import Any

import numpy as np

from crimecheck.core.types import Array
from crimecheck.detection.lab.likeness import joined, relative_error
from crimecheck.detection.lab.named_model import BestFit, NamedModel, unmoved_text
from crimecheck.detection.lab.pairing import Pairing
from crimecheck.detection.lab.role_doubts import NEGLIGIBLE_ERROR, estimate_from
from crimecheck.detection.lab.roles import numbers_typed_up_to, spelled
from crimecheck.detection.lab.subject import NUDGE, Subject
from crimecheck.detection.lab.unknowns import MOST_FITTED
from crimecheck.tracing import criteria
from crimecheck.tracing.lab.messages import Parts
from crimecheck.tracing.lab.parts import split
from crimecheck.tracing.lab.sketches import altered, equal, gap

_STAYS_AWAY = 0.02  # of a change in the data, that a model which cannot fit everything leaves
_SAME_VALUE = 2e-4  # relative, for a parameter that is fitted to noise-free data
_BIASED = 0.3  # relative: a fitted value this near to a typed one may be that, with a bias
_WAVES = 2  # in a smooth change: a model of a few parameters can follow one
_ONLY_NEAR = 5e-5  # relative: an object that holds the data's own model leaves less
_LONG_FIT = 1e3  # times the rounding of the data: what a fit leaves that is exact


def name_the_truth(subject: Subject) -> str:
    estimate = spelled(subject.places["estimate"])
    return f"Name a truth with the values of {estimate}, in the same order and units."


def numbers_typed_for(subject: Subject) -> list[float]:
    """Above the data. True values that have no name are among them."""
    place = subject.places["data"]
    return numbers_typed_up_to(f"{place['file']}:{place['line']}")


def returns_typed_values(model: NamedModel, clean: Parts) -> bool:
    """Whether the solver is exact on these data in spite of δ, as one that masks it is."""
    parts = model.subject.read(model.subject.run(data=clean), "estimate")
    paths = model.unknowns.indices.keys()
    if not paths <= parts.keys():
        return False
    sizes = np.abs(joined({path: parts[path] for path in paths}))
    sizes = sizes[sizes >= _SAME_VALUE * sizes.max()]
    return _are_among(sizes[None], numbers_typed_for(model.subject), _SAME_VALUE)


def doubts_about_an_exact_fit(
    model: NamedModel, pairing: Pairing | None, clean: Parts, best: BestFit
) -> list[str]:
    """It convicts, unless the values are wrong or any other data would be fitted too."""
    where, advice, data = spelled(model.place), name_the_truth(model.subject), joined(clean)
    other = altered(data, NUDGE)
    control = model.best_fit(split(other, clean))
    if control is None or equal(control.prediction, best.prediction):
        return [unmoved_text(model.place)]
    is_free = _has_followed(control, data, other)
    if is_free or (best.values is None and _fits_any_smooth_curve(model, clean)):
        return [f"{where} fits any data. {advice}"]
    # On a smooth curve with no noise, a series or a rational function goes on nearly to rounding.
    is_approximated = pairing is None and equal(joined(model.data), data)
    nearest = criteria.DOUBLE_ROUNDING if is_approximated else _ONLY_NEAR
    if best.values is None and gap(best.prediction, data) > nearest:
        return [f"{where} comes near the noise-free data, as any flexible model would. {advice}"]
    # An object may keep a loss or a count beside its unknowns, and no fit moves those.
    is_fitted = best.values is None or best.values != control.values
    if not _are_the_true_values(model, pairing, clean, best, is_fitted):
        return [
            f"{where} fits the noise-free data exactly, at other values than the truth. The "
            f"two sides may be one model with different parameters. {advice}"
        ]
    return []


def _fits_any_smooth_curve(model: NamedModel, clean: Parts) -> bool:
    """An interpolant of high degree does, though rounding keeps it from fitting a rough one."""
    data = joined(clean)
    other = data * (1 + NUDGE * np.cos(np.linspace(0, 2 * np.pi * _WAVES, data.size)))
    control = model.best_fit(split(other, clean))
    return control is not None and _has_followed(control, data, other)


def _has_followed(fit: BestFit, data: Array, other: Array) -> bool:
    """Whether a fit to the other data has taken up nearly all that they differ by."""
    return bool(np.linalg.norm(fit.prediction - other) < _STAYS_AWAY * np.linalg.norm(other - data))


def _are_the_true_values(
    model: NamedModel, pairing: Pairing | None, clean: Parts, best: BestFit, is_fitted: Any
) -> bool:
    """In any order, and as a logarithm or an inverse too."""
    subject, values = model.subject, best.values
    parts = subject.read(subject.own, "truth")
    if values is None and pairing:
        values = estimate_from(subject, pairing, clean)
        if values is None or values.size > MOST_FITTED:
            truth = joined(pairing.truth)
            return values is not None and relative_error(values, truth) < NEGLIGIBLE_ERROR
    if values is None:
        return True
    with np.errstate(all="ignore"):
        forms = np.abs([values, np.exp(values), 10.0**values, 1 / values, values**2])
    # A fitted zero is no evidence of a true 1, though it is its logarithm.
    forms = forms[:, is_fitted & (forms[0] >= _SAME_VALUE * forms[0].max())]
    if parts and joined(parts).size <= min(MOST_FITTED, joined(clean).size - 1):
        truth = np.abs(joined(pairing.truth if pairing else parts))
        found = np.isclose(truth[:, None], forms.ravel(), rtol=_SAME_VALUE, atol=0).any(axis=1)
        return bool(np.all(found | (truth == 0)))
    # With no true values named, they are sought among the numbers that are typed above the data.
    typed = numbers_typed_for(subject)
    if _are_among(forms, typed, _SAME_VALUE):
        return True
    # `(x - 3) ** 2` is a polynomial, though its coefficients are typed nowhere.
    return not _are_among(forms[:1], typed, _BIASED) and _is_in_the_span(model, clean, best)


def _are_among(forms: Array, numbers: list[float], tolerance: float) -> bool:
    """Whether each column has a form that is one of the numbers."""
    return bool(np.isclose(forms[..., None], numbers, tolerance, 0).any(axis=(0, 2)).all())


def _is_in_the_span(model: NamedModel, clean: Parts, best: BestFit) -> bool:
    """Whether the model is linear in its unknowns, and gives the data to their very rounding."""
    data = joined(clean)
    rounding = criteria.rounding_of(data, best.prediction)
    exact = min(max(_LONG_FIT * rounding, 100 * criteria.DOUBLE_ROUNDING), 10 * criteria.EXACT)
    if best.values is None or best.has_many_terms or gap(best.prediction, data) > exact:
        return False
    return model.is_linear(best, clean) and not _fits_any_smooth_curve(model, clean)
