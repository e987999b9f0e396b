"""Random draws: telling one, and what it would be with the noise taken off."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from crimecheck.tracing.record.tape import module_of, name_of, receiver_of
from crimecheck.tracing.values import as_array, form_of, kind_of

# A sample whose mean is within this many standard errors of zero is taken to have none.
_STANDARD_ERRORS_FROM_ZERO = 4.0


def _array(numbers: Any) -> Any:
    return sys.modules["numpy"].asarray(as_array(numbers), dtype=float)


def _between_integers(
    low: Any, high: Any = None, *_: Any, endpoint: bool = False, **__: Any
) -> Any:
    low, high = (0, low) if high is None else (low, high)
    return (_array(low) + _array(high) - 1 + endpoint) / 2


def _of_choices(a: Any, size: Any = None, replace: bool = True, p: Any = None, **_: Any) -> Any:
    numpy = sys.modules["numpy"]
    return numpy.average(numpy.arange(a) if type(a) is int else _array(a), axis=0, weights=p)


# The middle of each distribution, from NumPy's arguments. It is the mean, except where noise of
# that kind is meant to be taken off by a logarithm.
_CENTRES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("laplace", "logistic", "gumbel"), lambda loc=0.0, *_, **__: loc),
    **dict.fromkeys(("gauss", "normalvariate", "vonmises"), lambda mu=0.0, *_, **__: mu),
    **dict.fromkeys(("randn", "randn_like", "standard_normal"), lambda *_, **__: 0.0),
    **dict.fromkeys(("standard_t", "standard_cauchy"), lambda *_, **__: 0.0),
    **dict.fromkeys(("rand", "rand_like", "random", "random_sample"), lambda *_, **__: 0.5),
    **dict.fromkeys(("integers", "randint"), _between_integers),
    **dict.fromkeys(("multivariate_normal", "wald"), lambda mean, *_, **__: mean),
    "normal": lambda loc=0.0, *_, **named: named.get("mean", loc),
    "choice": _of_choices,
    "uniform": lambda low=0.0, high=1.0, *_, **__: (_array(low) + _array(high)) / 2,
    "triangular": lambda left, mode, right, *_, **__: (left + mode + right) / 3,
    "poisson": lambda lam=1.0, *_, **__: lam,
    "bernoulli": lambda p=0.5, *_, **__: p,
    "binomial": lambda n, p, *_, **__: n * p,
    "multinomial": lambda n, pvals, *_, **__: n * _array(pvals),
    "negative_binomial": lambda n, p, *_, **__: n * (1 - p) / p,
    "lognormal": lambda mean=0.0, *_, **__: sys.modules["numpy"].exp(mean),
    "lognormvariate": lambda mu, *_, **__: sys.modules["numpy"].exp(mu),
    "gamma": lambda shape, scale=1.0, *_, **__: shape * scale,
    "standard_gamma": lambda shape, *_, **__: shape,
    "beta": lambda a, b, *_, **__: a / (a + b),
    "exponential": lambda scale=1.0, *_, **__: scale,
    "standard_exponential": lambda *_, **__: 1.0,
    "chisquare": lambda df, *_, **__: df,
}
# JAX's draws take a key first, and all but these have no location.
_KEYED_CENTRES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(
        ("normal", "laplace", "logistic", "cauchy", "rademacher"), lambda *_, **__: 0.0
    ),
    **{name: _CENTRES[name] for name in ("poisson", "bernoulli", "multivariate_normal")},
    "uniform": lambda shape=(), dtype=None, minval=0.0, maxval=1.0, **_: (minval + maxval) / 2,
}
_RANDOM_MODULES = ("numpy.random", "random", "_random", "jax._src.random", "jax.random")
# What those modules offer that draws no new numbers.
_NO_DRAWS = frozenset(
    {
        *("seed", "default_rng", "spawn", "get_state", "set_state", "getstate", "setstate"),
        *("generate_state", "jumped", "advance", "bytes", "shuffle", "permutation", "permuted"),
        *("key", "PRNGKey", "split", "fold_in", "key_data", "clone", "sample"),
    }
)


def is_draw(function: Any) -> bool:
    """Whether a call of this function gives fresh random numbers."""
    name, module = name_of(function), module_of(function)
    if name == "rvs":
        return module.startswith("scipy.stats")
    if name in ("sample", "rsample"):
        return module.startswith(("torch.distributions", "numpyro.distributions"))
    if module.startswith("torch"):
        return name in _CENTRES or name == "randint_like"
    if name == "randn" and module.startswith(("scipy", "builtins")):
        return True  # old SciPy's alias of NumPy's
    at_home = any(module == home or module.startswith(home + ".") for home in _RANDOM_MODULES)
    return at_home and name not in _NO_DRAWS and not isinstance(function, type)


def centre(function: Any, args: Any, keywords: dict[str, Any], drawn: Any) -> Any:
    """The middle of the distribution that `drawn` came from, in the same shape and type."""
    numpy, sample = sys.modules["numpy"], as_array(drawn)
    if sample is None:  # such as a choice among strings
        return drawn
    try:
        middle = numpy.zeros(sample.shape) + as_array(_known_centre(function, args, keywords))
    except (LookupError, TypeError, ValueError, AttributeError):  # another family or signature
        middle = numpy.zeros(sample.shape) + _estimated_centre(sample)
    if kind_of(drawn) == "foreign":
        return form_of(drawn)(middle)
    return middle if sample.ndim else middle.item()


def _known_centre(function: Any, args: Any, keywords: dict[str, Any]) -> Any:
    """Raises LookupError or TypeError for a family or a signature that is not known."""
    name = name_of(function)
    if name == "rvs":
        return _scipy_centre(receiver_of(function), args, keywords)
    if name in ("sample", "rsample"):
        return receiver_of(function).mean
    if module_of(function).startswith("jax"):
        named = {key: value for key, value in keywords.items() if key != "key"}
        return _KEYED_CENTRES[name](*args[1:], **named)
    if name == "randint" and module_of(function) == "random":  # its upper end is included
        return sum(args) / 2
    return _CENTRES[name](*args, **keywords)


def _estimated_centre(sample: Any) -> Any:
    error = sample.std() / sample.size**0.5
    return 0.0 if abs(sample.mean()) <= _STANDARD_ERRORS_FROM_ZERO * error else sample.mean()


def _scipy_centre(family: Any, args: Any, keywords: dict[str, Any]) -> Any:
    settings = {k: value for k, value in keywords.items() if k not in ("size", "random_state")}
    if "multivariate" in type(family).__name__:
        return settings.get("mean", args[0] if args else 0.0) if callable(family) else family.mean
    if callable(family):  # not frozen: its shapes, its location and perhaps a scale come first
        family = family(*args[: family.numargs + 1 + hasattr(family, "pdf")], **settings)
    mean = family.mean()
    has_mean = sys.modules["numpy"].isfinite(mean).all() and family.dist.name != "lognorm"
    return mean if has_mean else family.median()


def draw_centre(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """Make the draw, so that the stream moves on as it did, and give its middle."""
    return centre(function, args, keywords, function(*args, **keywords))


# Where it cannot be seen what a draw is for, whole numbers are left alone: they may be indices.
_QUIETENED = _CENTRES.keys() - {"integers", "randint", "choice"}


class _NoiseFreeGenerator:
    """Stands in for a NumPy generator that is handed to a function."""

    def __init__(self, generator: Any) -> None:
        self._generator = generator

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._generator, name)
        return functools.partial(draw_centre, method) if name in _QUIETENED else method


def noise_free_generator(thing: Any) -> Any:
    """A generator that gives the middle of each distribution; anything else as it is."""
    is_generator = type(thing).__name__ in ("Generator", "RandomState")
    is_numpys = type(thing).__module__.startswith("numpy")
    return _NoiseFreeGenerator(thing) if is_generator and is_numpys else thing


@contextlib.contextmanager
def no_noise() -> Iterator[None]:
    """Take the noise off the draws that libraries make through NumPy's, PyTorch's or JAX's."""
    saved: list[tuple[Any, str, Any]] = []

    def replace(module: str, name: str, quieten: Callable[[Any], Any]) -> None:
        scope = getattr(sys.modules.get(module), "__dict__", {})
        if callable(original := scope.get(name)):
            saved.append((scope, name, original))
            scope[name] = quieten(original)

    for module in ("numpy.random", "torch", "jax.random"):
        for name in _QUIETENED:
            replace(module, name, lambda draw: functools.partial(draw_centre, draw))
    for family in ("normal", "multivariate_normal"):
        replace(f"torch.distributions.{family}", "_standard_normal", _as_zeros)
    replace(
        "numpy.random", "default_rng", lambda new: lambda *_, **__: noise_free_generator(new(0))
    )
    try:
        yield
    finally:
        for scope, name, original in saved:
            scope[name] = original


def _as_zeros(draw: Any) -> Any:
    return lambda *args, **keywords: 0 * draw(*args, **keywords)
