"""Random streams, each named by the run's seed, its purpose and a position.

A stream depends on nothing else, so any replicate can be made alone, in any process. Stored runs
are checked by replaying them: a change to any number here would change the data of every seed.
"""

import contextlib
import enum
import random
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from crimecheck.core.frameworks import global_state, restore_global_state, torch_generator
from crimecheck.core.types import Array

_ODD_MULTIPLIER = 2654435761  # being odd, it keeps the positions of a run distinct in 32 bits
# PyTorch's generator is NumPy's Mersenne Twister: from one key they would draw the same bits.
_TORCH_MASK = 0x5BD1E995
_WORDS = 4  # of 64 bits, that PCG64 takes as its seed
_STREAMS_IN_BLOCK = 128


class Stream(enum.IntEnum):
    """What random numbers are for. Streams of different purposes are independent."""

    TRUTH = 0
    NOISE = 1
    SOLVER = 2
    ANALYSIS = 3  # whatever a study draws for itself
    GENERATOR = 4  # the `rng` of a random simulator
    HIDDEN = 5  # generators that a simulator holds or makes for itself


class Analysis(enum.IntEnum):
    """The first position in `Stream.ANALYSIS`, which keeps each analysis's draws apart."""

    LINEARISED_SOLVER = 301
    RESIDUAL_CHECKS = 501


def stream(seed: int, purpose: Stream, *position: int) -> np.random.Generator:
    """A new generator, at the start of the stream of this name."""
    sequence = np.random.SeedSequence(seed, spawn_key=(int(purpose), *position))
    return np.random.Generator(np.random.PCG64(sequence))


class QuickStreams:
    """A stream for each replicate, at a quarter of the cost of `stream`, and with other numbers.

    Nearly all that cost is hashing a stream's name, so here one hash seeds a block of replicates.
    """

    def __init__(self, seed: int, purpose: Stream) -> None:
        self._seed, self._purpose = seed, int(purpose)
        self._block = -1
        self._words: Array = np.zeros((0, _WORDS), dtype=np.uint64)

    def __call__(self, replicate: int) -> np.random.Generator:
        block, row = divmod(replicate, _STREAMS_IN_BLOCK)
        if block != self._block:
            sequence = np.random.SeedSequence(self._seed, spawn_key=(self._purpose, block, 0))
            words = sequence.generate_state(_WORDS * _STREAMS_IN_BLOCK, np.uint64)
            self._block, self._words = block, words.reshape(-1, _WORDS)
        return np.random.Generator(np.random.PCG64(_Hashed(self._words[row])))  # type: ignore[arg-type]


class _Hashed(np.random.bit_generator.ISpawnableSeedSequence):
    """A seed that is well mixed already."""

    def __init__(self, words: Array) -> None:
        self._words = words

    @cached_property
    def _sequence(self) -> np.random.SeedSequence:
        return np.random.SeedSequence(self._words.tolist())

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Array:
        if n_words == _WORDS and dtype is np.uint64:
            return self._words
        return self._sequence.generate_state(n_words, dtype)

    def spawn(self, n_children: int) -> Any:
        return self._sequence.spawn(n_children)


def short_key(seed: int, purpose: Stream, position: int) -> int:
    """A stream's name in 32 bits, for generators that take no longer seed."""
    return (hash((seed, int(purpose))) + _ODD_MULTIPLIER * position) % 2**32


def seed_globals(seed: int, purpose: Stream, position: int) -> None:
    """Seed the global generators of Python, NumPy and PyTorch, for code that draws from them."""
    key = short_key(seed, purpose, position)
    random.seed(key)
    np.random.seed(key)
    if generator := torch_generator():
        generator.manual_seed(key ^ _TORCH_MASK)


@contextlib.contextmanager
def preserved_globals() -> Iterator[None]:
    """Leave the global generators as they were found."""
    state = global_state()
    try:
        yield
    finally:
        restore_global_state(state)


class GlobalWatch:
    """Tells whether anyone has drawn from the global generators, by drawing in step with them.

    That is far quicker than reading their states. It seeds them, so use `preserved_globals`.
    """

    def __init__(self, position: int = 0) -> None:
        seed_globals(0, Stream.ANALYSIS, position)
        key = short_key(0, Stream.ANALYSIS, position)
        self._python, self._numpy = random.Random(key), np.random.RandomState(key)
        self._torch = _torch_state()

    def untouched(self) -> bool:
        return (
            random.random() == self._python.random()
            and np.random.random() == self._numpy.random()
            and _torch_state() == self._torch
        )


def _torch_state() -> bytes | None:
    generator = torch_generator()
    return generator.get_state().numpy().tobytes() if generator else None
