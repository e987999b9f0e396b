"""A δ that is one random draw, seeded inside the generator."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.types import Array
from crimecheck.detection.scenario.averaging import MeanDifference, mean_difference
from crimecheck.detection.scenario.mismatch import Sides
from crimecheck.detection.scenario.probes import Observations

# What takes a seed as its first argument, by module.
_SEEDED = {
    "numpy.random": (
        *("default_rng", "seed", "RandomState", "SeedSequence"),
        *("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64"),
    ),
    "random": ("seed", "Random"),
    "torch": ("manual_seed",),
    "jax.random": ("PRNGKey", "key"),
}
_MOST_RESEEDINGS = 256
# If other seeds move the data this many times further than δ, the draws are not what δ is made of.
# They build something that the solver knows too, such as a random sensing matrix.
_PART_OF_THE_DESIGN = 4.0
_UNCHANGED = 1e-3  # of δ's norm, which leaves room for single precision


def over_other_seeds(seen: Observations, sides: Sides) -> MeanDifference | None:
    """δ's mean over other seeds, if the generator seeds its own draws and δ is made of them."""
    truth, layout = sides.case.truth, sides.yardstick.layout
    namespaces = {id(w.namespace): w.namespace for trace in seen.nature for w in trace.users}

    def draws(start: int, stop: int) -> Array:
        made = []
        for salt in range(start + 1, stop + 1):
            with _reseeded(salt, list(namespaces.values())):
                made.append(layout.flatten(sides.scenario.generate(truth)))
        return np.asarray(np.array(made) - sides.signal)

    try:
        change = np.linalg.norm(draws(0, 1)[0] - sides.delta)
        if change <= _UNCHANGED * np.linalg.norm(sides.delta):
            return None
        sizes = np.linalg.norm(draws(1, 6), axis=1)
        # One random number may be small by luck, but not a whole matrix of them.
        if sizes.min() > _PART_OF_THE_DESIGN * np.linalg.norm(sides.delta) and _all_alike(sizes):
            return None
        counts = not np.any(sides.yardstick.flat % 1)
        return mean_difference(draws, counts=counts, most=_MOST_RESEEDINGS)
    except CrimecheckError:
        return None


def _all_alike(sizes: Array) -> bool:
    return bool(sizes.max() < 2 * sizes.min())


class _StandIn(type):
    """Stands for a seeded function or class. `isinstance` answers as for the original."""

    original: Any
    salt: int

    def __call__(cls, *arguments: Any, **named: Any) -> Any:
        if sys._getframe(1).f_globals.get("__name__", "").startswith(("crimecheck.core", "torch")):
            return cls.original(*arguments, **named)  # the harness's own streams stay as they are
        arguments = (*map(cls.salted, arguments[:1]), *arguments[1:])
        named = {name: cls.salted(v) if name == "seed" else v for name, v in named.items()}
        return cls.original(*arguments, **named)

    def salted(cls, seed: Any) -> Any:
        if isinstance(seed, list | tuple):
            return [*seed, cls.salt]
        is_number = isinstance(seed, int | np.integer)
        return (int(seed) + 1_000_003 * cls.salt) % 2**31 if is_number else seed

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, cls.original)


@contextlib.contextmanager
def _reseeded(salt: int, namespaces: list[dict[str, Any]]) -> Iterator[None]:
    """Turn every seed into another. `namespaces` may have imported the functions by name."""
    homes = {name: vars(sys.modules[name]) for name in _SEEDED if name in sys.modules}
    originals = {id(homes[home][name]) for home in homes for name in _SEEDED[home]}
    with contextlib.ExitStack() as undo:
        places = [(homes[home], name) for home in homes for name in _SEEDED[home]]
        places += [(n, name) for n in namespaces for name, v in n.items() if id(v) in originals]
        for namespace, name in places:
            undo.callback(namespace.__setitem__, name, namespace[name])
            namespace[name] = _StandIn(name, (), {"original": namespace[name], "salt": salt})
        yield
