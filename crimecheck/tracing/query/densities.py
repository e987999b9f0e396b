"""What a random draw was drawn from: its family, its density, and more of its kind."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any

from crimecheck.tracing.query.replay import value_of
from crimecheck.tracing.query.similarity import np
from crimecheck.tracing.record.tape import Node, module_of, receiver_of
from crimecheck.tracing.values import as_array, form_of

# One name for each family, SciPy's where it has one. The others are in lower case, with no "_".
_FAMILIES = {
    **dict.fromkeys(("normal", "gauss", "normalvariate"), "norm"),
    **dict.fromkeys(("randn", "randnlike", "standardnormal"), "norm"),
    **dict.fromkeys(("rand", "randlike", "random", "randomsample"), "uniform"),
    **dict.fromkeys(("exponential", "standardexponential"), "expon"),
    **dict.fromkeys(("binomial", "binomialprobs", "binomiallogits"), "binom"),
    **dict.fromkeys(("bernoulliprobs", "bernoullilogits"), "bernoulli"),
    **dict.fromkeys(("standardt", "studentt"), "t"),
    **dict.fromkeys(("multivariatenormalfrozen", "multivariatenormalgen"), "multivariatenormal"),
    "standardcauchy": "cauchy",
    "standardgamma": "gamma",
    "lognormal": "lognorm",
    "negativebinomial": "nbinom",
    "geometric": "geom",
    "chisquare": "chi2",
}
# These take a shape or a size, and no parameter of the law.
_STANDARD = ("randn", "randn_like", "standard_normal", "rand", "rand_like", "random")
# How many parameters follow the key, in JAX's draws.
_KEYED_WITH_PARAMETERS = {"poisson": 1, "bernoulli": 1, "gamma": 1, "beta": 2, "t": 1}
# Keywords that say how to draw, and not from what.
_OF_THE_SAMPLE = ("size", "shape", "random_state", "dtype", "key", "generator")


def family_named(name: str) -> str:
    plain = name.lower().replace("_", "")
    return _FAMILIES.get(plain, plain)


def family_of(distribution: Any) -> str:
    """Of one of SciPy's, frozen or not, or of a framework's."""
    inner = getattr(distribution, "dist", distribution)
    return family_named(str(getattr(inner, "name", None) or type(inner).__name__))


def family_of_draw(draw: Node) -> str:
    is_a_method = draw.name in ("rvs", "sample", "rsample")
    return family_of(receiver_of(draw.function)) if is_a_method else family_named(draw.name)


def _log_gamma(values: Any) -> Any:
    return np.vectorize(math.lgamma, otypes=[float])(values)


def _normal(x: Any, loc: Any = 0.0, scale: Any = 1.0, *_: Any, **named: Any) -> Any:
    loc = named.get("mean", named.get("mu", loc))  # as PyTorch and Python call them
    scale = named.get("std", named.get("sigma", scale))
    return -0.5 * ((x - loc) / scale) ** 2 - np.log(scale * math.sqrt(2 * math.pi))


def _multivariate_normal(x: Any, mean: Any, cov: Any, *_: Any, **__: Any) -> Any:
    offsets = (x - mean).reshape(-1, len(cov))
    squares = (offsets * np.linalg.solve(cov, offsets.T).T).sum(axis=1)
    return -0.5 * (squares + np.linalg.slogdet(2 * math.pi * np.asarray(cov))[1])


def _gamma(x: Any, shape: Any, scale: Any = 1.0, *_: Any) -> Any:
    return (shape - 1) * np.log(x) - x / scale - shape * np.log(scale) - _log_gamma(shape)


def _beta(x: Any, a: Any, b: Any, *_: Any) -> Any:
    scale = _log_gamma(a) + _log_gamma(b) - _log_gamma(a + b)
    return (a - 1) * np.log(x) + (b - 1) * np.log1p(-x) - scale


def _student(x: Any, df: Any, *_: Any) -> Any:
    scale = _log_gamma(df / 2) - _log_gamma((df + 1) / 2) + np.log(df * math.pi) / 2
    return -(df + 1) / 2 * np.log1p(x**2 / df) - scale


def _successes(x: Any, n: Any, p: Any, *_: Any) -> Any:
    return np.where(x > 0, x * np.log(p), 0) + np.where(x < n, (n - x) * np.log1p(-p), 0)


def _uniform(x: Any, low: Any = 0.0, high: Any = 1.0, *_: Any) -> Any:
    return np.where((low <= x) & (x <= high), -np.log(high - low), -np.inf)


def _logistic(x: Any, loc: Any = 0.0, scale: Any = 1.0, *_: Any) -> Any:
    return -2 * np.logaddexp((x - loc) / scale / 2, (loc - x) / scale / 2) - np.log(scale)


def _gumbel(x: Any, loc: Any = 0.0, scale: Any = 1.0, *_: Any) -> Any:
    return (loc - x) / scale - np.exp((loc - x) / scale) - np.log(scale)


# Log-densities, from NumPy's arguments, but for the terms in `_FREE_TERMS`.
_KERNELS: dict[str, Callable[..., Any]] = {
    "norm": _normal,
    "multivariatenormal": _multivariate_normal,
    "lognorm": lambda x, *args, **named: _normal(np.log(x), *args, **named),
    "uniform": _uniform,
    "gamma": _gamma,
    "beta": _beta,
    "t": _student,
    "logistic": _logistic,
    "gumbel": _gumbel,
    "binom": _successes,
    "bernoulli": lambda x, p=0.5, *_: _successes(x, 1, p),
    "cauchy": lambda x, *_: _student(x, 1.0),
    "chi2": lambda x, df, *_: _gamma(x, df / 2, 2.0),
    "expon": lambda x, scale=1.0, *_: np.where(x >= 0, -x / scale - np.log(scale), -np.inf),
    "expovariate": lambda x, lambd=1.0: np.log(lambd) - lambd * x,
    "laplace": lambda x, loc=0.0, scale=1.0, *_: -np.abs(x - loc) / scale - np.log(2 * scale),
    "rayleigh": lambda x, scale=1.0, *_: np.log(x / scale**2) - 0.5 * (x / scale) ** 2,
    "weibull": lambda x, a, *_: np.log(a) + (a - 1) * np.log(x) - x**a,
    "pareto": lambda x, a, *_: np.log(a) - (a + 1) * np.log1p(x),
    "vonmises": lambda x, mu, kappa, *_: kappa * np.cos(x - mu) - np.log(2 * np.pi * np.i0(kappa)),
    "poisson": lambda x, lam=1.0, *_: np.where(x > 0, x * np.log(lam), 0) - lam,
    "geom": lambda x, p, *_: (x - 1) * np.log1p(-p) + np.log(p),
    "nbinom": lambda x, n, p, *_: _log_gamma(x + n) - _log_gamma(n) + _successes(n, x + n, p),
}
# The terms with no unknown in them, which a typed likelihood often leaves out.
_FREE_TERMS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("poisson", "nbinom"), lambda x, *_, **__: -_log_gamma(x + 1)),
    "binom": lambda x, n=1, *_, **__: _log_gamma(n + 1) - _log_gamma(x + 1) - _log_gamma(n - x + 1),
    "lognorm": lambda x, *_, **__: -np.log(x),
}


def log_density(draw: Node, values: Any) -> Any:
    """For each of the values, or each row. Raises LookupError or TypeError if it is not known."""
    owner = receiver_of(draw.function)
    if draw.name in ("sample", "rsample"):
        return as_array(owner.log_prob((draw.form or form_of(values))(values))).astype(float)
    args, named = _parameters(draw)
    if draw.name == "rvs":
        density = owner.logpdf if hasattr(getattr(owner, "dist", owner), "pdf") else owner.logpmf
        return density(values, *args, **named)
    return _KERNELS[family_of_draw(draw)](values, *args, **named) + free_term(draw, values)


def free_term(draw: Node, values: Any) -> Any:
    """The part of the log-density that is the same whatever the unknowns."""
    term = _FREE_TERMS.get(family_of_draw(draw))
    args, named = _parameters(draw)
    return term(values, *args, **named) if term else 0.0


def _parameters(draw: Node) -> tuple[list[Any], dict[str, Any]]:
    """The arguments that belong to the distribution, as plain arrays."""
    args, named = _arguments(draw)
    owner, family = receiver_of(draw.function), family_of_draw(draw)
    spared = ("shape",) if family == "gamma" and not _is_keyed(draw) else ()
    named = {key: v for key, v in named.items() if key not in _OF_THE_SAMPLE or key in spared}
    if draw.name == "rvs":
        # Unless it is frozen: its shapes, its location and perhaps a scale; or a mean and a cov.
        count = getattr(owner, "numargs", 0) + 1 + hasattr(owner, "pdf")
        args = args[:count] if callable(owner) else []
    elif _is_keyed(draw):
        args = args[1 : 1 + _KEYED_WITH_PARAMETERS.get(family, 2 * ("multi" in family))]
    elif draw.name in _STANDARD or draw.name in ("sample", "rsample", "random_sample"):
        args = []
    elif draw.name.startswith("standard_"):
        args = args[: family in ("gamma", "t")]
    return list(map(_plain, args)), {key: _plain(value) for key, value in named.items()}


def value_given(arg: Any) -> Any:
    """The value of a call's argument, which may be a node or a plain value."""
    return value_of(arg) if type(arg) is Node else arg


def _plain(value: Any) -> Any:
    array = as_array(value)
    return value if array is None else array


def _arguments(draw: Node) -> tuple[list[Any], dict[str, Any]]:
    def given(arg: Any) -> Any:
        if type(arg) is not Node:
            return arg
        return arg.form(value_of(arg)) if arg.form else value_of(arg)

    return list(map(given, draw.args)), {key: given(arg) for key, arg in draw.keywords.items()}


def _is_keyed(draw: Node) -> bool:
    """Whether it takes its random state as an argument, as JAX's draws do."""
    return module_of(draw.function).startswith(("jax", "numpyro"))


def drawn_again(draw: Node, seed: int) -> Any:
    """Other numbers from the same distribution. The audited code's generators are left alone."""
    args, named = _arguments(draw)
    function, module = draw.function, module_of(draw.function)
    if _is_keyed(draw):
        key = sys.modules["jax.random"].PRNGKey(seed)
        args, named = ([key, *args[1:]], named) if args else (args, named | {"key": key})
    elif draw.name == "rvs":
        named["random_state"] = seed
    elif module.startswith("torch"):
        torch = sys.modules["torch"]
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            named.pop("generator", None)
            return as_array(function(*args, **named))
    elif module.startswith("numpy"):
        is_new = isinstance(receiver_of(function), np.random.Generator)
        generator = np.random.default_rng(seed) if is_new else np.random.RandomState(seed)
        function = getattr(generator, draw.name)
    else:
        function = getattr(sys.modules["random"].Random(seed), draw.name)
    return as_array(function(*args, **named))
