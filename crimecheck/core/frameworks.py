"""PyTorch and JAX at the harness's edge. Inside it, everything is a NumPy array.

Neither library is imported here unless the user's code has imported it already.
"""

import importlib
import random
import re
import sys
import traceback
from collections.abc import Callable, Iterable
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from crimecheck.core.signatures import random_argument
from crimecheck.core.types import Function

# What these libraries and Python say when a function is given the wrong kind of array.
_WRONG_KIND = re.compile(
    r"numpy|be (a )?Tensor|'Tensor'|dtype|[Dd]ouble|'float'|(got|not) \(?float|tuple of Tensors"
)


def to_numpy(value: Any) -> Any:
    """A tensor or a JAX array as a NumPy array, and anything else as it is.

    Lists and tuples of them are converted too. The result may share the tensor's memory.
    """
    if type(value) is np.ndarray or type(value) is float:
        return value
    if type(value) in (list, tuple) and value and _is_foreign(value[0]):
        return type(value)(to_numpy(item) for item in value)
    if not _is_foreign(value):
        return value
    if "bfloat16" in str(value.dtype):  # NumPy has no such type
        value = value.float() if hasattr(value, "detach") else value.astype("float32")
    return value.numpy(force=True) if hasattr(value, "detach") else np.asarray(value)


def _is_foreign(value: Any) -> bool:
    tensor = getattr(sys.modules.get("torch"), "Tensor", ())
    jax_array = getattr(sys.modules.get("jax"), "Array", ())
    return isinstance(value, (tensor, jax_array))


def jax_key(rng: np.random.Generator) -> Any:
    """A JAX key drawn from `rng`, for code that takes its randomness in that form."""
    return importlib.import_module("jax").numpy.asarray(
        rng.integers(2**32, size=2, dtype=np.uint32)
    )


class Caller:
    """Calls a user's function with its random stream, and with the arrays that it can take.

    The arguments go as they are. If the function works with PyTorch or JAX and refuses them, they
    go again as that library's arrays, and the first form that works is kept.

    Parameters
    ----------
    function
        A generator, a model or a solver.
    positional
        How many arguments it is given by position.
    names
        Those that it is given by name, so that a parameter called `key` is not taken for JAX's.
    """

    def __init__(self, function: Function, positional: int, names: Iterable[str] = ()) -> None:
        self.function = function
        self._random_argument = random_argument(function, positional, names)
        self._settled = False
        # Whether a call needs no stream and no conversion, so that `function` may be called itself.
        self.is_plain = False
        self._convert: Callable[[Any], Any] | None = None

    @property
    def is_random(self) -> bool:
        """Whether the function asks for a random stream."""
        return self._random_argument is not None

    def __call__(self, /, *args: Any, rng: Any = None, **named: Any) -> Any:
        if self._settled:
            return self._call(self._convert, args, named, rng)
        # An attempt that fails must leave no trace, or a replicate would depend on its turn.
        rewind = _rewinder(rng, [*args, *named.values()])
        try:
            result = self._call(None, args, named, rng)
        except (TypeError, AttributeError, RuntimeError) as refusal:
            for convert in _conversions(refusal):
                rewind()
                try:
                    result = self._call(convert, args, named, rng)
                except Exception as error:
                    if not _WRONG_KIND.search(str(error)):
                        raise error from None  # the form suits it, and this is its own failure
                else:
                    self._convert = convert
                    break
            else:
                raise
        self._settled, self.is_plain = True, self._convert is None and not self.is_random
        return result

    def _call(
        self, convert: Callable[[Any], Any] | None, args: Any, named: dict[str, Any], rng: Any
    ) -> Any:
        if convert is not None:
            args = [_converted(argument, convert) for argument in args]
            named = _converted(named, convert)
        if (name := self._random_argument) is not None:
            named = {**named, name: rng if name == "rng" else jax_key(rng)}
        return self.function(*args, **named)


def _rewinder(rng: Any, arguments: list[Any]) -> Callable[[], None]:
    """A function that puts the random generators and these arrays back as they are now."""
    if "torch" not in sys.modules and "jax" not in sys.modules:
        return lambda: None
    own_state, saved = rng and rng.bit_generator.state, global_state()
    arrays = [(a, a.copy()) for a in arguments if type(a) is np.ndarray and a.flags.writeable]

    def rewind() -> None:
        restore_global_state(saved)
        if rng is not None:
            rng.bit_generator.state = own_state
        for array, before in arrays:
            array[...] = before

    return rewind


def _conversions(refusal: Exception) -> list[Callable[[Any], Any]]:
    """The forms worth trying after this error. Double precision comes first, as it loses least."""
    if not _WRONG_KIND.search(str(refusal)):
        return []
    used = _libraries_at(refusal)
    forms: list[Callable[[Any], Any]] = []
    if "torch" in sys.modules and ("torch" in used or "Tensor" in str(refusal)):
        forms += [partial(_as_tensor, single=False), partial(_as_tensor, single=True)]
    if "jax" in used:
        forms.append(_as_jax_array)
    return forms


def _libraries_at(error: Exception) -> set[str]:
    """The packages that the failing code belongs to, or has imported."""
    names = set()
    for frame, _ in traceback.walk_tb(error.__traceback__):
        visible = [*frame.f_globals.values(), *frame.f_locals.values()]
        names |= {item.__name__ for item in visible if isinstance(item, ModuleType)}
        names.add(str(frame.f_globals.get("__name__")))
    return {name.partition(".")[0] for name in names}


def _converted(value: Any, convert: Callable[[Any], Any]) -> Any:
    if type(value) is dict:
        return {name: _converted(item, convert) for name, item in value.items()}
    is_array = isinstance(value, np.ndarray) and value.dtype.kind in "biufc"
    return convert(np.array(value)) if is_array or isinstance(value, float) else value


def _as_tensor(array: Any, *, single: bool) -> Any:
    if single and array.dtype.kind in "fc":
        array = array.astype(np.complex64 if array.dtype.kind == "c" else np.float32)
    return sys.modules["torch"].from_numpy(array)


def _as_jax_array(array: Any) -> Any:
    return sys.modules["jax"].numpy.asarray(array)


def torch_generator() -> Any:
    """PyTorch's global generator, or None if PyTorch is not in use."""
    return getattr(sys.modules.get("torch"), "default_generator", None)


def global_state() -> tuple[Any, Any, Any]:
    """The states of Python's, NumPy's and PyTorch's global generators."""
    generator = torch_generator()
    return random.getstate(), np.random.get_state(), generator and generator.get_state()


def restore_global_state(state: tuple[Any, Any, Any]) -> None:
    random.setstate(state[0])
    np.random.set_state(_with_key_as_list(state[1]))
    if state[2] is not None:
        torch_generator().set_state(state[2])


def _with_key_as_list(state: Any) -> Any:
    """NumPy reads a Mersenne Twister's key ten times as fast from a list as from an array."""
    return (state[0], state[1].tolist(), *state[2:]) if isinstance(state, tuple) else state


def precision_settings() -> dict[str, Any]:
    """The switches, set once for a whole process, that change what these libraries compute."""
    settings: dict[str, Any] = {}
    if torch_generator() and str(dtype := sys.modules["torch"].get_default_dtype())[-2:] != "32":
        settings["torch"] = str(dtype).removeprefix("torch.")
    if getattr(getattr(sys.modules.get("jax"), "config", None), "jax_enable_x64", False):
        settings["jax"] = True
    return settings


def apply_precision_settings(settings: dict[str, Any]) -> None:
    """Make a worker compute as the process that gave these `precision_settings` does."""
    if "torch" in settings:
        torch = importlib.import_module("torch")
        torch.set_default_dtype(getattr(torch, settings["torch"]))
    if "jax" in settings:
        importlib.import_module("jax").config.update("jax_enable_x64", True)
