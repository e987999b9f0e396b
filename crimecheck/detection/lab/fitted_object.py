"""A named model that keeps its unknowns to itself, as `fit.predict(X)` does.

Nothing can be put into it. But the script can be given other data, and the curve be read again.
"""

import contextlib

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.types import Array
from crimecheck.detection.lab.likeness import joined
from crimecheck.detection.lab.named_model import NamedModel
from crimecheck.tracing.lab.messages import Parts
from crimecheck.tracing.lab.parts import split
from crimecheck.tracing.lab.sketches import equal
from crimecheck.tracing.query.curve_controls import (
    follows_any_curve,
    gives_its_curves_back,
    is_a_dictionary,
)


def curve_that_misses(model: NamedModel, clean: Parts) -> Array | None:
    """Its curve for the noise-free data, if it is shown to miss them for want of their form."""

    def through(values: Array) -> Array | None:
        with contextlib.suppress(CrimecheckError):  # the solver may refuse them
            return model.at([model.unknowns.estimate], split(values, clean))[0]
        return None

    data, points = joined(clean), model.points
    if points is None or np.iscomplexobj(data) or _is_linear_in(points, data):
        return None
    if is_a_dictionary(points, data) or (fitted := through(data)) is None:
        return None
    is_exact = gives_its_curves_back(through, data, fitted)
    return fitted if is_exact or follows_any_curve(through, points, data, fitted) else None


def _is_linear_in(points: Array, data: Array) -> bool:
    """Then a regression on a few of their components misses its own model's data."""
    design = np.column_stack([points, np.ones(data.size)])
    return equal(design @ np.linalg.lstsq(design, data, rcond=None)[0], data)
