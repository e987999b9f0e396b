"""`cc.distort`: a generator with generic effects."""

import copy
import inspect
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError, describe_exception
from crimecheck.core.frameworks import Caller
from crimecheck.core.layout import copy_of_design, from_outputs, outputs
from crimecheck.core.signatures import name_of
from crimecheck.core.types import Data, Function, Parameters
from crimecheck.effects.catalogue import SIGNAL_EFFECTS, checked_doses
from crimecheck.effects.signal import Signal


def distort(generator: Function, **doses: Any) -> Function:
    """A generator whose data depart from this one's in generic ways.

    Below, f is the generator's output, A its range, and u runs from −1 to 1 along the data. An
    image is distorted along each of its axes, and each of several outputs by its own range.

    Parameters
    ----------
    generator : callable
        ``generator(x, **truth)``. It is often the solver's own model.
    **doses : float
        The dose d of each effect, as a share: 0.01 is 1%. ``offset``: f + d A. ``slope``:
        f + d A u. ``gain``: f (1 + d). ``drift``: f (1 + d u). ``ripple``: f (1 + d sin 3πu).
        ``saturation``: f / (1 + d |f| / max |f|). ``shift``, ``stretch`` and ``blur``: of the axis,
        by d of its length. ``wander``: parameters times (1 + d u); a dict names which. ``smooth``:
        f + d A g, with a smooth random g that is new in each replicate.

    Returns
    -------
    callable
        A generator with the same parameters. The doses may be a scenario function's knobs.

    Examples
    --------
    >>> import numpy as np
    >>> import crimecheck as cc
    >>> tilted = cc.distort(lambda x, height: height * x, slope=0.1)
    >>> tilted(np.array([0.0, 1.0, 2.0]), height=5.0)
    array([-1.,  5., 11.])
    """
    if not callable(generator):
        raise CrimecheckError(
            f"distort takes a function, generator(x, **truth); got {type(generator).__name__}."
        )
    return Distorted(generator, checked_doses(doses, SIGNAL_EFFECTS))


class Distorted:
    """`generator` under `doses`. It takes `rng=` if the generator or an effect is random."""

    def __init__(self, generator: Function, doses: dict[str, Any]) -> None:
        self.generator, self.doses = generator, doses
        self._call = Caller(generator, 1)
        self.__name__ = f"distorted_{name_of(generator)}"
        self.__signature__ = self._signature()

    def _signature(self) -> inspect.Signature:
        """The generator's parameters, so that a scenario can check its truth against them."""
        try:
            parameters = list(inspect.signature(self.generator).parameters.values())
        except (TypeError, ValueError):  # compiled functions may have no signature
            parameters = list(inspect.signature(lambda x, **truth: None).parameters.values())
        parameters = [given for given in parameters if given.name not in ("rng", "key")]
        if self._call.is_random or "smooth" in self.doses:
            rng = inspect.Parameter("rng", inspect.Parameter.KEYWORD_ONLY)
            parameters = sorted([*parameters, rng], key=lambda parameter: parameter.kind)
        return inspect.Signature(parameters)

    def __call__(self, x: Any, /, *values: Any, rng: Any = None, **truth: Any) -> Data:
        if values:  # as a model is called by curve_fit
            truth |= zip(list(self.__signature__.parameters)[1:], values, strict=False)
        rng = np.random.default_rng(rng) if "rng" in self.__signature__.parameters else None

        def generate(design: Any, parameters: Parameters) -> Data:
            # Every call gets the same draws, so that they differ by their inputs alone.
            try:
                return self._call(copy_of_design(design), rng=copy.deepcopy(rng), **parameters)
            except Exception as error:
                raise CrimecheckError(
                    f"The generator {name_of(self.generator)}() raised {describe_exception(error)}"
                ) from error

        signal = Signal(generate, x, truth)
        arrays = outputs(signal.distorted(self.doses))
        if rng is not None and "smooth" in self.doses:
            errors = outputs(signal.smooth_errors(1, rng.spawn(1)[0]))
            arrays = {
                name: arrays[name] + self.doses["smooth"] * errors[name][0] for name in arrays
            }
        return from_outputs(arrays)

    def __repr__(self) -> str:
        doses = "".join(f", {effect}={dose!r}" for effect, dose in self.doses.items())
        return f"distort({name_of(self.generator)}{doses})"
