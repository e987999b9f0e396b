"""Seeding the random generators that a simulator holds or makes for itself.

A simulator need not take `rng`. It may keep a generator in a closure, a module or an attribute,
call `default_rng()` with no seed, or draw inside Numba. Left alone, such data could not be made
again, and each worker would get a copy of the same generator, and so repeat the others' draws.
"""

import contextlib
import functools
import random
import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from numpy.random import bit_generator

from crimecheck.core.frameworks import torch_generator
from crimecheck.core.seeds import Stream, short_key, stream
from crimecheck.tracing.plumbing import is_plumbing

# The search takes the nearest objects first, and stops here so that it costs under a millisecond.
# A generator that it misses still draws anew for each replicate, and the run says that it cannot
# be repeated.
_MOST_OBJECTS = 1000
_LONGEST_CONTAINER = 200
# What code calls to decide whether a rare thing happens.
_DRAWS = {
    *("random", "rand", "random_sample", "uniform", "rvs", "choice", "choices", "integers"),
    *("randint", "randrange", "poisson", "binomial", "bernoulli", "exponential", "geometric"),
    *("normal", "randn", "standard_normal", "gauss"),
}
_INERT = (np.ndarray, np.generic, float, int, complex, str, bytes, type(None))


class HiddenGenerators:
    """The generators within reach of `roots`, with Numba's and those that are made with no seed."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self._held = _generators_near(roots)
        self._name = 0, 0  # the seed and the replicate
        self._entropy: random.Random | None = None

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[None]:
        """Within this, `seed` has its effect. Afterwards every generator is as it was."""
        states = [(generator, _state(generator)) for generator in self._all()]
        # NumPy asks this function for the entropy of a generator that is given no seed.
        system, thread = bit_generator.randbits, threading.get_ident()  # type: ignore[attr-defined]

        def entropy(bits: int) -> int:
            return self._seeded_bits(bits) if threading.get_ident() == thread else int(system(bits))

        bit_generator.randbits = entropy  # type: ignore[attr-defined]
        try:
            yield
        finally:
            bit_generator.randbits = system  # type: ignore[attr-defined]
            for generator, state in states:
                _set_state(generator, state)

    def seed(self, seed: int, replicate: int) -> None:
        """Put each generator at the start of a stream of its own, for this replicate."""
        self._name, self._entropy = (seed, replicate), None
        for index, generator in enumerate(self._held):
            _reseed(generator, stream(seed, Stream.HIDDEN, replicate, index))
        for index, generator in enumerate(_numba_generators()):
            generator.seed(short_key(seed, Stream.HIDDEN, 2 * replicate + index))

    def snapshot(self) -> list[Any]:
        """Something that changes if any of the generators is used."""
        states = [_state(generator) for generator in self._all()]
        return [self._entropy is None, *map(_comparable, states)]

    def _all(self) -> list[Any]:
        return [*self._held, *_numba_generators()]

    def _seeded_bits(self, bits: int) -> int:
        if self._entropy is None:
            self._entropy = random.Random(str(self._name))  # a text is hashed with SHA-512
        return self._entropy.getrandbits(bits)


class _NumbaGenerator:
    """One of the two generators of compiled code, which `np.random.seed` does not reach."""

    def __init__(self, helpers: Any, address: int) -> None:
        self.seed = functools.partial(helpers.rnd_seed, address)
        self.get_state = functools.partial(helpers.rnd_get_state, address)
        self.set_state = functools.partial(helpers.rnd_set_state, address)


def _numba_generators() -> list[_NumbaGenerator]:
    helpers: Any = sys.modules.get("numba._helperlib")
    if helpers is None or not hasattr(helpers, "rnd_get_np_state_ptr"):
        return []
    addresses = helpers.rnd_get_np_state_ptr(), helpers.rnd_get_py_state_ptr()
    return [_NumbaGenerator(helpers, address) for address in addresses]


def _state(generator: Any) -> Any:
    if isinstance(generator, np.random.BitGenerator):
        return generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.BitGenerator):
        generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)


def _comparable(state: Any) -> Any:
    if isinstance(state, dict):
        state = tuple(state.values())
    if isinstance(state, tuple):
        return [part if isinstance(part, int) else _comparable(part) for part in state]
    return state.tolist() if hasattr(state, "tolist") else state


def _reseed(generator: Any, source: np.random.Generator) -> None:
    if isinstance(generator, np.random.PCG64):
        _set_state(generator, source.bit_generator.state)
    elif isinstance(generator, np.random.BitGenerator):
        generator.state = type(generator)(source.bit_generator.seed_seq).state  # type: ignore[arg-type]
    elif hasattr(generator, "manual_seed"):
        generator.manual_seed(int(source.integers(2**32)))
    else:
        generator.seed(int(source.integers(2**32)))


def draws_by_name(function: Any) -> bool:
    """Whether the user's own code, within reach of this, calls for a random number."""
    codes = [item.__code__ for item in objects_near([function]) if type(item) is FunctionType]
    own = [code for code in codes if not is_plumbing(code.co_filename)]
    return any(_DRAWS.intersection(_names_in(code)) for code in own)


def _generators_near(roots: Iterable[Any]) -> list[Any]:
    """In an order that is the same in every process. The global generators are not among them."""
    kinds = _kinds_of_generator()
    return [item for item in objects_near(roots) if issubclass(type(item), kinds)]


def _kinds_of_generator() -> tuple[type, ...]:
    kinds = np.random.BitGenerator, np.random.RandomState, random.Random
    return kinds if (torch_global := torch_generator()) is None else (*kinds, type(torch_global))


def objects_near(roots: Iterable[Any]) -> list[Any]:
    """The objects within reach of `roots`, the nearest first. It does not look into generators."""
    kinds = _kinds_of_generator()
    seen = {id(np.random.random.__self__), id(random.random.__self__), id(torch_generator())}  # type: ignore[attr-defined]
    waiting, found = deque(roots), []
    while waiting and len(seen) < _MOST_OBJECTS:
        item = waiting.popleft()
        kind = type(item)  # not isinstance, which would wake a lazy proxy
        if id(item) in seen or issubclass(kind, (*_INERT, random.SystemRandom)):
            continue
        seen.add(id(item))
        found.append(item)
        if issubclass(kind, kinds):
            continue
        with contextlib.suppress(Exception):  # an object may answer a look at it in any way
            waiting.extend(_neighbours(item))
    return found


def _neighbours(item: Any) -> Iterable[Any]:
    """What code that is given `item` can reach in one step."""
    if isinstance(item, np.random.Generator):
        return [item.bit_generator]
    if isinstance(item, FunctionType):
        return _used_by(item)
    if isinstance(item, MethodType):
        return [item.__self__, item.__func__]
    if isinstance(item, functools.partial):
        return [item.func, item.args, item.keywords]
    if isinstance(item, dict | list | tuple):
        members = item.values() if isinstance(item, dict) else item
        return members if len(members) <= _LONGEST_CONTAINER else []
    if isinstance(item, type):
        methods = [member for member in vars(item).values() if not isinstance(member, dict)]
        return [*methods, *item.__bases__] if _is_users(sys.modules.get(item.__module__)) else []
    if isinstance(item, ModuleType):  # searched only for the names that a function uses
        return []
    if type(item).__name__ == "builtin_function_or_method":  # such as `random.Random().random`
        return [item.__self__]
    return [*getattr(item, "__dict__", {}).values(), type(item)]


def _used_by(function: FunctionType) -> list[Any]:
    reached = [function.__defaults__, function.__kwdefaults__, *vars(function).values()]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # a variable that has no value yet
            reached.append(cell.cell_contents)
    if is_plumbing(function.__code__.co_filename):
        return reached
    names = _names_in(function.__code__)
    reached += [function.__globals__[name] for name in names if name in function.__globals__]
    for module in [item for item in reached if isinstance(item, ModuleType) and _is_users(item)]:
        reached += [vars(module)[name] for name in names if name in vars(module)]
    return reached


def _names_in(code: CodeType) -> list[str]:
    inner = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return [*code.co_names, *(name for part in inner for name in _names_in(part))]


def _is_users(module: ModuleType | None) -> bool:
    if module is None:  # a file that was loaded by its path, and sent to a worker by value
        return True
    file = getattr(module, "__file__", None)
    return not is_plumbing(file) if file else module.__name__ not in sys.builtin_module_names
