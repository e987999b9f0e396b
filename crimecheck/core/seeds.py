"""Random streams, each named by the run's seed, its purpose and a position."""

import contextlib
import enum
import random
from collections.abc import Iterator

import numpy as np


class Stream(enum.IntEnum):
    TRUTH = 0
    NOISE = 1
    SOLVER = 2
    ANALYSIS = 3  # whatever a study draws for itself


class Analysis(enum.IntEnum):
    """The first position in `Stream.ANALYSIS`, which keeps each analysis's draws apart."""

    LINEARISED_SOLVER = 301
    BIAS_LIMITS = 302
    RESIDUAL_CHECKS = 501


def stream(seed: int, purpose: Stream, *position: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(purpose, *position)))


def seed_globals(seed: int, purpose: Stream, position: int) -> None:
    """Seed `random` and `np.random`, for users' code that draws from them."""
    # NumPy takes 32 bits; an odd multiplier keeps the positions of one run distinct.
    key = (hash((seed, int(purpose))) + 2654435761 * position) % 2**32
    random.seed(key)
    np.random.seed(key)


@contextlib.contextmanager
def preserved_globals() -> Iterator[None]:
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


class GlobalWatch:
    """Tells whether anyone has drawn from the global generators, by drawing in step with them."""

    def __init__(self) -> None:
        self._python, self._numpy = random.Random(0), np.random.RandomState(0)
        random.seed(0)
        np.random.seed(0)

    def untouched(self) -> bool:
        return (
            random.random() == self._python.random() and np.random.random() == self._numpy.random()
        )
