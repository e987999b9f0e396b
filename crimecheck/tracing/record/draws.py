"""Random draws: telling one, and what it would be with the noise taken off."""

from __future__ import annotations

import contextlib
import functools
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

from crimecheck.tracing.record.tape import module_of, name_of, receiver_of

_Centre = Callable[..., Any]
_CENTRES: dict[str, _Centre] = {
    **dict.fromkeys(("normal", "laplace", "logistic", "gumbel"), lambda loc=0.0, *_, **__: loc),
    **dict.fromkeys(("gauss", "normalvariate"), lambda mu=0.0, *_, **__: mu),
    **dict.fromkeys(("randn", "randn_like", "standard_normal"), lambda *_, **__: 0.0),
    **dict.fromkeys(("standard_t", "standard_cauchy"), lambda *_, **__: 0.0),
    **dict.fromkeys(("rand", "rand_like", "random", "random_sample"), lambda *_, **__: 0.5),
    "uniform": lambda low=0.0, high=1.0, *_, **__: (low + high) / 2,
    "poisson": lambda lam=1.0, *_, **__: lam,
    "binomial": lambda n, p, *_, **__: n * p,
    "multinomial": lambda n, pvals, *_, **__: n * sys.modules["numpy"].asarray(pvals),
    "negative_binomial": lambda n, p, *_, **__: n * (1 - p) / p,
    "lognormal": lambda mean=0.0, *_, **__: math.e**mean,
    "lognormvariate": lambda mu, *_, **__: math.e**mu,
    "gamma": lambda shape, scale=1.0, *_, **__: shape * scale,
    "exponential": lambda scale=1.0, *_, **__: scale,
    "chisquare": lambda df, *_, **__: df,
    "multivariate_normal": lambda mean, *_, **__: mean,
}
# A library function that names one of these is taken to draw.
DRAWING_NAMES = frozenset(
    {"normal", "randn", "standard_normal", "multivariate_normal", "poisson", "rvs", "gauss"}
)


def is_draw(function: Any) -> bool:
    name = name_of(function)
    if name == "rvs":
        return module_of(function).startswith("scipy.stats")
    if name == "randn" and module_of(function).startswith(("scipy", "builtins")):
        return True  # old SciPy's alias of NumPy's
    homes = ("numpy.random", "random", "_random", "torch", "jax._src.random")
    return name in _CENTRES and module_of(function).startswith(homes)


def centre(function: Any, args: Any, keywords: dict[str, Any], drawn: Any) -> Any:
    """The middle of the distribution that `drawn` came from, in its shape."""
    if name_of(function) == "rvs":
        middle = _scipy_centre(receiver_of(function), args, keywords)
    else:
        keyed = module_of(function).startswith("jax")
        middle = 0.0 if keyed else _CENTRES[name_of(function)](*args, **keywords)
    numpy = sys.modules["numpy"]
    return (
        numpy.zeros(numpy.shape(drawn)) + numpy.asarray(middle)
        if numpy.ndim(drawn)
        else middle + 0.0
    )


def _scipy_centre(family: Any, args: Any, keywords: dict[str, Any]) -> Any:
    settings = {k: value for k, value in keywords.items() if k not in ("size", "random_state")}
    if "multivariate" in type(family).__name__:
        return settings.get("mean", args[0] if args else 0.0) if callable(family) else family.mean
    if callable(family):  # not frozen
        family = family(*args[: family.numargs + 1 + hasattr(family, "pdf")], **settings)
    return family.mean() if hasattr(family.dist, "pmf") else family.median()


def draw_centre(function: Any, /, *args: Any, **keywords: Any) -> Any:
    return centre(function, args, keywords, function(*args, **keywords))


class _QuietGenerator:
    def __init__(self, generator: Any) -> None:
        self._generator = generator

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._generator, name)
        return functools.partial(draw_centre, method) if name in _CENTRES else method


def noise_free_generator(thing: Any) -> Any:
    """A generator that gives the middle of each distribution; anything else as it is."""
    is_generator = type(thing).__name__ in ("Generator", "RandomState")
    return _QuietGenerator(thing) if is_generator else thing


@contextlib.contextmanager
def no_noise() -> Iterator[None]:
    """Take the noise off the draws that libraries make."""
    module = sys.modules.get("numpy.random")
    saved = dict(vars(module)) if module else {}
    for name in saved.keys() & _CENTRES.keys():
        setattr(module, name, functools.partial(draw_centre, saved[name]))
    if module:
        vars(module)["default_rng"] = lambda *_, **__: noise_free_generator(saved["default_rng"](0))
    try:
        yield
    finally:
        if module:
            vars(module).update(saved)
