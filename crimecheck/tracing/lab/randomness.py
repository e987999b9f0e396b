"""Random draws: seeded, listed by the line that asked for them, and changed as a plan says.

The generators themselves are wrapped, so a draw inside a library is seen too. The real draw is
always made first, to leave the stream as it was for all the others.
"""

from __future__ import annotations

import functools
import os
import random
import sys
import zlib
from collections.abc import Callable
from typing import Any

from crimecheck.tracing.lab.messages import Plan
from crimecheck.tracing.process.unattended import after_import
from crimecheck.tracing.record.draws import centre, is_draw
from crimecheck.tracing.values import as_array, like

_SEED = 0  # of every generator that the script does not seed itself
_NUMBA = "numba._helperlib"
_MOST_GROUPS = 200
_CALLERS = 3  # user lines in a group's name: a helper may draw for the design and for the noise
SIGN_SIZE = 2.0  # standard deviations, in the "signs" mode
# The name of each normal law's standard deviation, which comes second among its arguments.
_NORMAL_WIDTHS = {"normal": ("scale", "std"), "gauss": ("sigma",), "normalvariate": ("sigma",)}
_STANDARD_NORMALS = ("randn", "randn_like", "standard_normal")


class Draws:
    """One for the process. Draws of one law and size, from one line, form a group."""

    def __init__(self) -> None:
        self.groups: dict[str, dict[str, Any]] = {}
        self.listening = False
        self._modes: dict[str, str] = {}
        self._seed = 0
        self._is_users: Callable[[str], bool] = lambda _: False
        self._clock: Callable[[], int] = int

    def begin(self, plan: Plan, is_users: Callable[[str], bool], clock: Callable[[], int]) -> None:
        """Seed what is imported, and start listening. `clock()` stamps each group of draws."""
        self._modes, self._seed = plan.get("draws", {}), plan.get("seed", 0)
        self._is_users, self._clock = is_users, clock
        for name in _WRAPPERS.keys() & sys.modules.keys():
            _seed_library(name)
        self.listening = True

    def drawn(self, function: Any, args: Any, keywords: dict[str, Any]) -> Any:
        """Make one draw, note it, and return it or what the plan puts in its place."""
        if not self.listening:
            return function(*args, **keywords)
        self.listening = False  # one law may be drawn by way of another
        try:
            value = function(*args, **keywords)
            array = as_array(value)
            name = self._note(function, array) if array is not None else ""
            if name not in self._modes:
                return value
            return like(value, self._changed(name, function, args, keywords, array))
        finally:
            self.listening = True

    def _note(self, function: Any, array: Any) -> str:
        """Count a draw, and return its group's name: empty if no line of the user's asked for
        it."""
        lines: list[str] = []
        frame: Any = sys._getframe(3)
        drawer = frame.f_code.co_name
        while frame is not None and len(lines) < _CALLERS:
            if self._is_users(frame.f_code.co_filename):
                lines.append(f"{frame.f_code.co_filename}:{frame.f_lineno}")
            elif frame.f_code.co_name == "<module>":
                break  # a library is being imported
            frame = frame.f_back
        # Without folders, since each child may work on a copy of the files in a folder of its own.
        places = [os.path.basename(line) for line in lines]  # noqa: PTH119 (it is called often)
        name = " ".join([function.__name__, str(array.size), drawer, *places])
        if not lines or (name not in self.groups and len(self.groups) >= _MOST_GROUPS):
            return ""
        group = self.groups.setdefault(
            name, {"law": function.__name__, "location": lines[0], "calls": 0, "size": array.size}
        )
        group["calls"] += 1
        group.setdefault("first", self._clock())
        group["last"] = self._clock()
        return name

    def _changed(self, name: str, function: Any, args: Any, keywords: Any, array: Any) -> Any:
        """The numbers that replace a draw, in the mode that the plan gives its group."""
        mode, numpy = self._modes[name], sys.modules["numpy"]
        seed = zlib.crc32(f"{self._seed} {self.groups[name]['calls']} {name}".encode())
        if mode == "fresh":
            return _drawn_afresh(function, args, keywords, seed)
        if mode == "zero":
            return numpy.zeros_like(array)
        middle = as_array(centre(function, args, keywords, array))
        if mode == "mirror":
            return 2 * middle - array
        if mode == "signs":
            signs = numpy.random.default_rng(seed).choice([-SIGN_SIZE, SIGN_SIZE], array.shape)
            return middle + signs * _normal_width(function, args, keywords)
        return middle


def _normal_width(function: Any, args: Any, keywords: dict[str, Any]) -> Any:
    """The standard deviation of a normal law; NaN for any other."""
    name = function.__name__
    if name in _STANDARD_NORMALS or (name == "normal" and _home(function) == "jax"):
        return 1.0
    if name not in _NORMAL_WIDTHS:
        return float("nan")
    named = [keywords[word] for word in _NORMAL_WIDTHS[name] if word in keywords]
    return as_array([*named, *args[1:2], 1.0][0])


def _home(function: Any) -> str:
    """The library that a drawing function belongs to."""
    owner = getattr(function, "__self__", None)
    if isinstance(owner, random.Random):
        return "random"
    if type(owner).__name__ in ("Generator", "RandomState"):
        return "numpy"
    return str(function.__module__).partition(".")[0]


def _drawn_afresh(function: Any, args: Any, keywords: dict[str, Any], seed: int) -> Any:
    """The same draw from a generator of our own."""
    home = _home(function)
    if home == "torch":
        torch = sys.modules["torch"]
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return function(*args, **{k: v for k, v in keywords.items() if k != "generator"})
    if home == "jax":
        fold_in = sys.modules["jax.random"].fold_in
        if "key" in keywords:
            return function(*args, **keywords | {"key": fold_in(keywords["key"], seed)})
        return function(fold_in(args[0], seed), *args[1:], **keywords)
    if home == "random":
        generator: Any = random.Random(seed)
    elif type(function.__self__).__name__ == "Generator":
        generator = sys.modules["numpy.random"].default_rng(seed)
    else:
        generator = sys.modules["numpy.random"].RandomState(seed)
    return getattr(generator, function.__name__)(*args, **keywords)


DRAWS = Draws()


def _is_law(name: str, thing: Any) -> bool:
    is_function = callable(thing) and not isinstance(thing, type)
    return is_function and not name.startswith(("_", "get_", "set_")) and is_draw(thing)


def _wrapped(function: Any) -> Any:
    @functools.wraps(function)
    def draw(*args: Any, **keywords: Any) -> Any:
        return DRAWS.drawn(function, args, keywords)

    return draw


def _wrap_functions(module: Any) -> None:
    """Replace a module's drawing functions by ones that report."""
    for name, function in list(vars(module).items()):
        if _is_law(name, function):
            draw = _wrapped(function)
            draw.__module__, draw.__qualname__ = module.__name__, name  # so that it can be pickled
            setattr(module, name, draw)


def _watched_class(base: Any, example: Any) -> Any:
    """A subclass that reports its draws. A compiled class's own methods cannot be replaced."""

    def method(name: str) -> Any:
        def draw(self: Any, *args: Any, **keywords: Any) -> Any:
            return DRAWS.drawn(getattr(base, name).__get__(self), args, keywords)

        return draw

    class Kin(type):
        def __instancecheck__(cls, thing: Any) -> bool:
            return isinstance(thing, base) if cls is watched else super().__instancecheck__(thing)

    laws = [name for name in dir(base) if _is_law(name, getattr(example, name, None))]
    members = {name: method(name) for name in laws}
    watched = Kin(base.__name__, (base,), members | {"__module__": base.__module__})
    return watched


def _wrap_numpy(module: Any) -> None:
    """Watch the global functions, and every generator that is made from now on."""
    vars(sys.modules["numpy"])["random"] = module  # which its import has not yet done
    plain_rng, shared = module.default_rng, module.mtrand._rand
    generator = _watched_class(module.Generator, plain_rng(_SEED))
    legacy = _watched_class(module.RandomState, shared)

    @functools.wraps(plain_rng)
    def default_rng(seed: Any = None) -> Any:
        rng = plain_rng(seed)
        return rng if rng is seed else generator(rng.bit_generator)

    _wrap_functions(module)
    vars(module).update(default_rng=default_rng, Generator=generator, RandomState=legacy)
    # SciPy and scikit-learn draw from this object, which shares the stream of `numpy.random`.
    module.mtrand._rand = _watched_twin(legacy, shared)


def _watched_twin(legacy: Any, shared: Any) -> Any:
    """A watched generator whose every method is that of NumPy's global one."""
    state = legacy(_SEED)
    for name in dir(shared):
        if name[0] != "_" and callable(method := getattr(shared, name)):
            setattr(state, name, _wrapped(method) if _is_law(name, method) else method)
    return state


def _wrap_standard(module: Any) -> None:
    _wrap_functions(module)
    for name in ("gauss", "normalvariate", "uniform", "lognormvariate"):
        setattr(module.Random, name, _wrapped_method(getattr(module.Random, name)))


def _wrapped_method(method: Any) -> Any:
    def draw(self: Any, *args: Any, **keywords: Any) -> Any:
        return DRAWS.drawn(method.__get__(self), args, keywords)

    return draw


_WRAPPERS: dict[str, Callable[[Any], None]] = {
    "random": _wrap_standard,
    "numpy.random": _wrap_numpy,
    "torch": _wrap_functions,
    "jax.random": _wrap_functions,
    _NUMBA: lambda _: None,  # its draws are compiled, and can only be seeded
}


def take_over_generators() -> None:
    """Wrap and seed each library as it is imported, before others take its functions by name."""
    for name, wrap in _WRAPPERS.items():
        after_import(name, wrap)
        after_import(name, lambda module: _seed_library(module.__name__))


def _seed_library(name: str) -> None:
    """Seed its global generator, as if the script had done so on its first line."""
    module = sys.modules[name]
    if name == "numpy.random":
        # Where a generator that is given no seed gets its entropy.
        module.bit_generator.randbits = random.Random(_SEED).getrandbits
    if name == "torch":
        module.default_generator.manual_seed(_SEED)
    elif name == _NUMBA:  # the public way takes a compilation, in every run
        for state in (module.rnd_get_np_state_ptr(), module.rnd_get_py_state_ptr()):
            module.rnd_seed(state, _SEED)
    elif name != "jax.random":  # JAX has no global generator
        module.seed(_SEED)
