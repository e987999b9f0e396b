"""A user's own score of one fit, and which way is better."""

import functools
import inspect
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from crimecheck.core.answers.numbers import own
from crimecheck.core.errors import CrimecheckError, suggest
from crimecheck.core.types import Function, Parameters

# scikit-image's other metrics are errors or distances.
_IMAGE_SIMILARITIES = (
    "peak_signal_noise_ratio",
    "structural_similarity",
    "normalized_mutual_information",
)


@dataclass(frozen=True)
class Metric:
    """A score for each fit, for `Scenario(metrics=)`. A bare function serves as well.

    Parameters
    ----------
    function : callable
        `function(estimate, truth)` -> a number. Both are dicts by name. A function from
        `skimage.metrics`, or a `functools.partial` of one, is given the field itself instead.
    higher_is_better : bool, optional
        By default, whether it is higher near the truth than far from it on either side.
    field : str, optional
        The field for a function of scikit-image's, if the estimand has several.

    Examples
    --------
    >>> import crimecheck as cc
    >>> near = cc.Metric(lambda got, true: abs(got["k"] - true["k"]) < 0.1, higher_is_better=True)
    >>> near({"k": 1.25}, {"k": 1.3})
    1.0
    """

    function: Function
    _: KW_ONLY
    higher_is_better: bool | None = None
    field: str | None = None

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise CrimecheckError(
                "A metric must be a function f(estimate, truth), or cc.Metric(f, "
                f"higher_is_better=True); got {self.function!r:.60}."
            )
        if self.field is not None and not self._image_function:
            raise CrimecheckError(
                "field= is for scikit-image's functions. Your own is given dicts by name."
            )
        if self.higher_is_better is None and self._image_function:
            similarity = self._image_function in _IMAGE_SIMILARITIES
            object.__setattr__(self, "higher_is_better", similarity)

    @functools.cached_property
    def _image_function(self) -> str:
        """The function's name if it is scikit-image's, and otherwise nothing."""
        function = getattr(self.function, "func", self.function)
        module = getattr(function, "__module__", None) or ""
        return str(function.__name__) if module.startswith("skimage.") else ""

    def __call__(self, estimate: Parameters, truth: Parameters) -> float:
        if self._image_function:
            value = self._of_images(estimate, truth)
        else:
            value = self.function(estimate, truth)
        if value is None or np.size(plain := own(value)) != 1:
            raise CrimecheckError(f"It must return one number; got {value!r:.60}.")
        return float(np.ravel(plain)[0])

    def _of_images(self, estimate: Parameters, truth: Parameters) -> Any:
        fields = [name for name, value in truth.items() if np.ndim(value)]
        name = self.field or (fields[0] if len(fields) == 1 else None)
        if name is None or name not in fields:
            raise CrimecheckError(
                f"Say which field it scores: cc.Metric(f, field=…). {suggest(name, fields)}"
            )
        data_range = inspect.signature(self.function).parameters.get("data_range")
        if data_range is None or data_range.default is not None:
            return self.function(truth[name], estimate[name])
        # For floats, scikit-image needs to be told the range. The truth's is the same for every
        # solver, where the estimate's would reward one that overshoots.
        return self.function(truth[name], estimate[name], data_range=np.ptp(truth[name]))


def as_metrics(metrics: Mapping[str, Any]) -> dict[str, Metric]:
    """A scenario's `metrics`, each as a `Metric`."""
    return {
        name: given if isinstance(given, Metric) else Metric(given)
        for name, given in metrics.items()
    }
