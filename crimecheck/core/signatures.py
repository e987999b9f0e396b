"""What a user's function says about itself: its parameters, its name and its place."""

import functools
import inspect
import sys
from collections.abc import Iterable
from typing import Any

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.types import Function

_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
_JAX_KEYS = ("key", "rng_key")


def is_torch_module(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch.nn"), "Module", ()))


def _signature(function: Any) -> inspect.Signature | None:
    try:
        # A PyTorch module takes anything, and hands it on to `forward`.
        return inspect.signature(function.forward if is_torch_module(function) else function)
    except (TypeError, ValueError):  # compiled functions may have none
        return None


def named_parameters(function: Function, skip: int = 0) -> dict[str, Any]:
    """Name -> default (`inspect.Parameter.empty` if none), after the first `skip` arguments."""
    return _defaults(_signature(function), skip)


def _defaults(signature: inspect.Signature | None, skip: int) -> dict[str, Any]:
    parameters = list(signature.parameters.values())[skip:] if signature else []
    return {p.name: p.default for p in parameters if p.kind in _NAMED}


def random_argument(function: Function, skip: int, given: Iterable[str] = ()) -> str | None:
    """The parameter by which a function asks for its random stream, if it does.

    `rng` gets a NumPy generator. Where JAX is in use, a `key` or `rng_key` with no default gets a
    JAX key. Names that are `given` values of their own do not count.
    """
    return _random_among(named_parameters(function, skip), given)


def _random_among(defaults: dict[str, Any], given: Iterable[str] = ()) -> str | None:
    asked = ["rng"] if "rng" in defaults else []
    if "jax" in sys.modules:
        asked += [name for name in _JAX_KEYS if defaults.get(name) is inspect.Parameter.empty]
    return next((name for name in asked if name not in given), None)


def forward_parameters(function: Function) -> dict[str, Any]:
    """Name -> default for a generator or a model: all but its design and its random stream."""
    defaults = named_parameters(function, 1)
    defaults.pop(_random_among(defaults) or "", None)
    return defaults


def required_parameters(function: Function, skip: int = 0) -> list[str]:
    """The names with no default, after the first `skip`. The random stream is not among them."""
    defaults = named_parameters(function, skip)
    supplied = _random_among(defaults) if skip else None
    return [
        name
        for name, default in defaults.items()
        if default is inspect.Parameter.empty and name != supplied
    ]


def takes_any_name(function: Function) -> bool:
    """Whether it has `**kwargs`, or cannot say what it takes."""
    signature = _signature(function)
    return signature is None or any(
        parameter.kind is parameter.VAR_KEYWORD for parameter in signature.parameters.values()
    )


def require_call(
    function: Function, role: str, positional: int, names: Iterable[str], *, partly: bool = False
) -> None:
    """Refuse a function that cannot take these arguments; with `partly` it may need more."""
    signature, names = _signature(function), list(names)
    if signature is None:
        return
    if supplied := _random_among(_defaults(signature, positional), names):
        names.insert(0, supplied)
    bind = signature.bind_partial if partly else signature.bind
    try:
        bind(*[None] * positional, **dict.fromkeys(names))
    except TypeError as error:
        call = ", ".join(["x", "y"][:positional] + [f"{name}=…" for name in names])
        raise CrimecheckError(
            f"The {role} is called as {role}({call}), which {name_of(function)}{signature} "
            f"cannot take: {error}. Make the names agree."
        ) from None


def _innermost(function: Any) -> Any:
    function = inspect.unwrap(function)
    return _innermost(function.func) if isinstance(function, functools.partial) else function


def name_of(function: Function) -> str:
    """A callable's name, through decorators and partials; an object goes by its class."""
    function = _innermost(function)
    return str(getattr(function, "__name__", type(function).__name__))


def location_of(function: Function) -> str:
    """`file:line` of a callable's definition, or "" if it is compiled."""
    function = _innermost(function)
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else ""
