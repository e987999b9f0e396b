"""A scenario's `truth`, in its three forms: one dict, a list of dicts, or a function of `rng`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from crimecheck.core.answers.numbers import own, unit_of
from crimecheck.core.errors import CrimecheckError, describe_exception
from crimecheck.core.frameworks import jax_key, to_numpy, torch_generator
from crimecheck.core.seeds import preserved_globals
from crimecheck.core.signatures import name_of
from crimecheck.core.types import Array, Parameters


class StoredTruth(dict[str, Any]):
    """A truth that knows its `row` in a file of runs, since several runs may share one truth."""

    row: int


class TruthList(tuple[Parameters, ...]):
    """Truths that have been checked, so that copies of a scenario need not check them again."""


def is_distribution(value: Any) -> bool:
    """Whether a truth's value is drawn: a distribution of SciPy's, PyTorch's or NumPyro's."""
    if hasattr(value, "rvs"):
        return True
    return hasattr(value, "sample") and (hasattr(value, "icdf") or hasattr(value, "log_prob"))


def units_of(truth: Any) -> dict[str, Any]:
    """The units of the values that are quantities. A list takes those of its first member."""
    if isinstance(truth, list | tuple) and truth:
        truth = truth[0]
    values = truth.items() if isinstance(truth, Mapping) else ()
    return {name: unit for name, value in values if (unit := unit_of(value)) is not None}


def checked_truth(truth: Any) -> Any:
    """A scenario's own copy of `truth`, with numbers as floats and arrays of floats."""
    if isinstance(truth, TruthList) or callable(truth):
        return truth
    if isinstance(truth, str) or not isinstance(truth, Sequence) or not truth:
        return _checked_dict(truth, "truth", units_of(truth))
    units = units_of(truth)
    members = TruthList(
        _checked_dict(member, f"truth[{index}]", units) for index, member in enumerate(truth)
    )
    for index, member in enumerate(members):
        if member.keys() != members[0].keys():
            raise CrimecheckError(
                f"truth[{index}] has the names {list(member)}, but truth[0] has "
                f"{list(members[0])}. Give every member of the list the same names."
            )
    return members


def draw_truth(truth: Any, rng: np.random.Generator, replicate: int | None) -> Parameters:
    """One truth, of numbers alone. A list gives the replicate's member, or else one at random."""
    if callable(truth):
        try:
            truth = truth(rng)
        except Exception as error:
            raise CrimecheckError(
                f"The truth, called as {name_of(truth)}(rng), raised {describe_exception(error)}"
            ) from error
        truth = _checked_dict(truth, "truth(rng)", units_of(truth))
    elif isinstance(truth, TruthList):
        truth = truth[rng.integers(len(truth)) if replicate is None else replicate % len(truth)]
    if isinstance(truth, StoredTruth):
        return truth
    return {
        name: real_value("A drawn truth", _sample(value, rng)) if is_distribution(value) else value
        for name, value in truth.items()
    }


def _sample(distribution: Any, rng: np.random.Generator) -> Any:
    if hasattr(distribution, "rvs"):
        return distribution.rvs(random_state=rng)
    libraries = {kind.__module__.partition(".")[0] for kind in type(distribution).__mro__}
    if "torch" in libraries:  # these can draw only from the global generator
        with preserved_globals():
            torch_generator().manual_seed(int(rng.integers(2**32)))
            return distribution.sample()
    if "numpyro" in libraries:
        return distribution.sample(jax_key(rng))
    return distribution.sample(rng=rng)


def _checked_dict(truth: Any, what: str, units: dict[str, Any]) -> Parameters:
    if isinstance(truth, StoredTruth):
        return truth
    if not isinstance(truth, Mapping) or not truth or not all(isinstance(n, str) for n in truth):
        raise CrimecheckError(
            f"{what} must be a dict of named values, such as {{'rate': 1.3}}; got {truth!r:.200}. "
            "A family of truths is a list of such dicts, or a function truth(rng) that returns one."
        )
    truth = {name: own(v, units[name]) if name in units else v for name, v in truth.items()}
    return {
        name: value if is_distribution(value) else real_value(f"{what}[{name!r}]", value)
        for name, value in truth.items()
    }


def real_value(what: str, value: Any) -> float | Array:
    """A copy of a parameter's value, refused unless it is finite and real. `what` names it."""
    try:
        array = np.array(to_numpy(value))
    except ValueError:  # rows of different lengths
        array = np.array(None)
    if array.dtype.kind == "c":
        raise CrimecheckError(f"{what} is complex. Give its real and imaginary parts a name each.")
    if array.dtype.kind not in "biuf" or array.size == 0 or not np.isfinite(array).all():
        raise CrimecheckError(
            f"{what} must be a finite number, an array of them, or a frozen scipy.stats "
            f"distribution; got {value!r}."
        )
    return array.astype(float) if array.ndim else float(array)
