"""Watching one call of a solver for the library fits that it makes.

`curve_fit` knows how many residuals it had and whether it scaled its covariance by them, but
returns neither. A profile function reads both as the routine returns, and changes nothing.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from crimecheck.core.signatures import named_parameters
from crimecheck.core.types import Array


class LibraryFit(NamedTuple):
    """`variances` are those that the routine returned, and `estimated` says if from residuals.

    `names` are those of the fitted function's parameters, where it has any.
    """

    routine: str
    residuals: int
    fitted: int
    estimated: bool = False
    variances: Array | None = None
    names: tuple[str, ...] = ()


def _curve_fit(names: dict[str, Any], result: Any) -> tuple[Any, ...]:
    residuals = len(names["infodict"]["fvec"])
    variances, parameters = np.diag(result[1]).copy(), tuple(named_parameters(names["f"], 1))
    return residuals, len(result[0]), not names["absolute_sigma"], variances, parameters


def _polyfit(names: dict[str, Any], result: Any) -> tuple[Any, ...]:
    sizes = len(names["x"]), names["deg"] + 1
    if not names["cov"] or names["full"]:
        return sizes
    return *sizes, names["cov"] != "unscaled", np.diag(result[1]).copy()


def _leastsq(names: dict[str, Any], result: Any) -> tuple[Any, ...]:
    variances = np.diag(result[1]).copy() if names["full_output"] else None
    return names["m"], len(result[0]), False, variances


def _lmfit(names: dict[str, Any], result: Any) -> tuple[Any, ...]:
    return result.ndata, result.nvarys, names["self"].scale_covar, np.diag(result.covar).copy()


def _normal_equations(names: dict[str, Any], result: Any) -> tuple[Any, ...]:
    """A fit by hand inverts AᵀA. Its caller then holds A, with a row for each residual."""
    fitted = len(names["a"])
    held = [item.shape for item in names["caller"].values() if isinstance(item, np.ndarray)]
    (residuals,) = {
        max(shape) for shape in held if len(shape) == 2 and min(shape) == fitted < max(shape)
    }
    return residuals, fitted


# (package, function) -> what reads a `LibraryFit`'s fields from its variables and its result.
_ROUTINES: dict[tuple[str, str], Callable[[dict[str, Any], Any], tuple[Any, ...]]] = {
    ("scipy", "curve_fit"): _curve_fit,
    ("scipy", "leastsq"): _leastsq,
    ("scipy", "least_squares"): lambda _, result: (len(result.fun), len(result.x)),
    ("scipy", "linregress"): lambda names, result: (
        np.size(names["x"]),
        2,
        True,
        np.square([result.stderr, result.intercept_stderr]),
    ),
    ("scipy", "lstsq"): lambda names, _: np.shape(names["a"]),
    ("numpy", "lstsq"): lambda names, _: np.shape(names["a"]),
    ("numpy", "inv"): _normal_equations,
    ("scipy", "inv"): _normal_equations,
    ("numpy", "polyfit"): _polyfit,
    ("lmfit", "minimize"): _lmfit,
    ("lmfit", "leastsq"): _lmfit,
    ("lmfit", "least_squares"): _lmfit,
}
_FUNCTIONS = {function for _, function in _ROUTINES}


@contextlib.contextmanager
def library_fits() -> Iterator[list[LibraryFit]]:
    """The fits made inside the block, in the order in which they end."""
    seen: list[LibraryFit] = []

    def note(frame: FrameType, event: str, result: Any) -> None:
        if event == "return" and (function := frame.f_code.co_name) in _FUNCTIONS:
            package = str(frame.f_globals.get("__name__")).partition(".")[0]
            # It may be the user's namesake, a fit that raised, or a release with other variables.
            # The experiments on the solver then have to do without it.
            with contextlib.suppress(Exception):
                names = {**frame.f_locals, "caller": getattr(frame.f_back, "f_locals", {})}
                fields = _ROUTINES[package, function](names, result)
                seen.append(LibraryFit(function, *fields))

    before: Any = sys.getprofile()
    sys.setprofile(note)
    try:
        yield seen
    finally:
        if before is None or callable(before):
            sys.setprofile(before)
        else:  # cProfile's is written in C, and installs itself
            before.enable()
