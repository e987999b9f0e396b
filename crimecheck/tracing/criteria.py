"""What "the same numbers", "model code" and "a leak" mean, for scenarios and scripts alike.

The two auditors gather their evidence in different ways, and both bring it here. This file also
runs in other people's environments, so it imports only the standard library and keeps to Python
3.9. Its functions take NumPy arrays, and use the NumPy that made them.
"""

from __future__ import annotations

import functools
import importlib
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]

# The sizes of δ are `relative` (to the data's spread) and `distance` (whitened by the noise).

# Double precision leaves this much after a long calculation. Below it, nothing is a difference.
DOUBLE_ROUNDING = 1e-12
# Below this the two sides agree, unless the noise is small enough to tell them apart.
EXACT = 1e-6
# Below this, δ may be a method's tolerance as easily as physics.
SMALL = 1e-3
# Above this, δ is no rounding of any kind.
LARGEST_ROUNDING = 0.15
# A δ of this distance cannot move an estimate by a tenth of its standard error.
LOST_IN_NOISE = 0.1
# Under one standard error, a test can hardly fail.
WEAK = 1.0
# From three standard errors on, the data tell the two sides apart, however small `relative` is.
RESOLVED = 3.0
# Rounding errors add up over the steps of a calculation, to some units in the last place.
ROUNDING_GROWTH = 8.0
# Two copies of one number, of which one went through single precision, agree to this.
SINGLE_PRECISION = 1.2e-7
HALF_PRECISION = 9.8e-4
_EXACT_IN_SINGLE = 100 * EXACT
# More than this share of some values are most of them.
MOST = 0.5


@functools.cache
def _numpy() -> Any:
    return importlib.import_module("numpy")


# The same numbers


def same_numbers(relative: float, distance: float | None, rounding: float = 0.0) -> bool:
    """Whether a δ of this size is no discrepancy.

    `distance` is None where there is no noise. `rounding` is the `relative` that the precision in
    use explains, as `rounding_of` gives it.
    """
    if relative <= max(rounding, DOUBLE_ROUNDING):
        return True
    if distance is None:
        return relative < EXACT
    if relative < EXACT:
        return distance < RESOLVED
    return relative < SMALL and distance < LOST_IN_NOISE


def is_weak(relative: float, distance: float | None) -> bool:
    """Whether a real δ is too small for the test to be likely to fail."""
    return relative < SMALL if distance is None else distance < WEAK


def spread(data: Array) -> float:
    """The norm of the data about their mean, or of the data if they are constant."""
    norm = _numpy().linalg.norm
    about_mean, whole = float(norm(data - data.mean())), float(norm(data))
    return about_mean if about_mean > DOUBLE_ROUNDING * whole else whole


def precision_of(values: Array) -> float:
    """The relative spacing of the numbers that `values` were computed in.

    Numbers that survive a trip through a narrower type came from it, whatever their type is now.
    Counts and simple fractions survive too, and so tell nothing.
    """
    np = _numpy()
    parts = np.concatenate([np.ravel(values.real), np.ravel(values.imag)]).astype(float)
    with np.errstate(all="ignore"):
        if values.dtype == np.float16:
            return HALF_PRECISION
        if values.dtype in (np.float32, np.complex64):
            return SINGLE_PRECISION
        fills_the_digits = np.any(np.frexp(parts)[0] * 2**16 % 1) and np.any(parts % 1)
        if fills_the_digits and np.array_equal(parts, parts.astype(np.float32)):
            return SINGLE_PRECISION
    return float(np.finfo(float).eps)


def rounding_of(data: Array, prediction: Array) -> float:
    """The `relative` that rounding explains, at the coarser precision of the two."""
    precision = max(precision_of(data), precision_of(prediction))
    wide = data.astype(complex if data.dtype.kind == "c" else float)
    size = float(_numpy().linalg.norm(wide))
    return ROUNDING_GROWTH * precision * size / (spread(wide) or math.inf)


def is_affine(first: Array, second: Array, tolerance: float = EXACT) -> bool:
    """Whether second = a + b · first, with b not zero."""
    np = _numpy()
    if first.size != second.size or not (np.isfinite(first).all() and np.isfinite(second).all()):
        return False
    u, v = (values.ravel() - values.mean() for values in (first, second))
    if not (u.any() and v.any()):
        return False
    u, v = u / np.abs(u).max(), v / np.abs(v).max()
    left_over = v - u * np.vdot(u, v) / np.vdot(u, u)
    return bool(np.linalg.norm(left_over) <= tolerance * np.linalg.norm(v))


# Model code: a function that both sides run, whose result responds to the truth, and which is
# neither plumbing (see plumbing.py), nor a wrapper, nor one of the two kinds below.


def only_rearranges(given: Array, result: Array) -> bool:
    """Whether a function only moved the numbers that it was given, or padded them with zeros."""
    np = _numpy()
    return bool(np.isin(result, np.append(given, 0.0)).all())


def is_change_of_units(given: Array, result: Array) -> bool:
    """Whether one line, power, logarithm or exponential maps `given` to `result`, point by point.

    Join the values of several calls: any two points lie on a line.
    """
    np = _numpy()
    if given.size != result.size:
        return False
    single = max(precision_of(given), precision_of(result)) >= SINGLE_PRECISION
    tolerance = _EXACT_IN_SINGLE if single else EXACT
    u, v = (
        np.abs(side).ravel() if np.iscomplexobj(side) else side.astype(float).ravel()
        for side in (given, result)
    )
    with np.errstate(all="ignore"):
        forms = [(a, b) for a in (u, np.log(np.abs(u))) for b in (v, np.log(np.abs(v)))]
        for a, b in forms:
            defined = np.isfinite(a + b)
            if defined.mean() > MOST and is_affine(a[defined], b[defined], tolerance):
                return True
    return False


# A leak: something in the solver's hands that came from the truth, and not through the data.

# One value with this many significant digits does not match by chance.
TELLING_DIGITS = 7
# Bounds centred on a true value give it away if they reach less than this share to either side.
TIGHT_BOUNDS = 0.22


def significant_digits(value: float, precision: float = DOUBLE_ROUNDING) -> int:
    """How many digits it takes to write `value`, to within `precision`."""
    places = max(int(-math.log10(precision)) - 1, 0)
    return len(f"{abs(value):.{places}e}".partition("e")[0].replace(".", "").rstrip("0"))


def holds_the_truth(held: Array, truth: Array, tolerance: float = DOUBLE_ROUNDING) -> bool:
    """Whether the vector `held` has more of the true values than chance would give.

    Zeros and ones are anybody's start, and one round value may happen to match.
    """
    np = _numpy()
    found = (np.abs(truth[:, None] - held) <= tolerance * np.abs(truth[:, None])).any(axis=1)
    telling = np.unique(truth[found & (truth != 0) & (np.abs(truth) != 1)])
    for value in telling:
        if significant_digits(value) >= TELLING_DIGITS and value not in (math.pi, math.e):
            return True
    if telling.size >= max(2, truth.size / 2):
        return True
    whole = held.size == truth.size and np.allclose(np.sort(held), np.sort(truth), tolerance, 0)
    return bool(whole and telling.size > 0 and np.unique(truth).size > 1)


def brackets_tightly(lower: float, upper: float, truth: float, reach: float = TIGHT_BOUNDS) -> bool:
    """Whether narrow bounds are centred on a true value, by difference or by ratio."""
    if not lower < truth < upper or upper - lower > 2 * reach * abs(truth):
        return False
    centres = (lower + upper) / 2, math.copysign(math.sqrt(abs(lower * upper)), truth)
    return any(abs(centre - truth) <= 2 * SINGLE_PRECISION * abs(truth) for centre in centres)


# The texts of findings, so that one fault reads the same whichever auditor found it.

LEAK_REMEDY = (
    "Take starts, bounds, priors and weights from the data, or from what is known beforehand."
)
_SHARING_REMEDY = "A mistake in it would cancel. Make the data with code of their own."


def shared_code_text(names: Sequence[str]) -> str:
    """`names` are as they should be printed, such as "decay()"; the main one comes first."""
    others = f" (and with it {', '.join(names[1:])})" if names[1:] else ""
    return f"The generator and the solver both run {names[0]}{others}. {_SHARING_REMEDY}"


def shared_operator_text(operator: str = "operator") -> str:
    """`operator` says which, such as "40 × 40 matrix (A)"."""
    return f"The generator and the solver use the same {operator}. {_SHARING_REMEDY}"


def same_grid_text(seen: str) -> str:
    """`seen` is a sentence that names the two grids."""
    return f"{seen} Make the data on a much finer grid that is not nested, or by another method."


def leak_text(seen: str) -> str:
    """`seen` is a sentence that says what came from the truth."""
    return f"{seen} {LEAK_REMEDY}"


def round_trip_text(seen: str) -> str:
    """`seen` is a sentence that says what undoes what."""
    return (
        f"{seen} That shows that one inverts the other, not that either is right. "
        "Add noise and physics."
    )
