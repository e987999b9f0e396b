"""Noticing a scenario that changed on its way to a worker.

A pickle may drop a setting, and a worker imports modules afresh, without what this process has
assigned in them since. So one replicate that a worker has fitted is fitted here too.
"""

import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.layout import Ragged, from_outputs, is_numeric, outputs, row_of, stack
from crimecheck.core.outcomes import Outcomes
from crimecheck.core.types import Array, Data
from crimecheck.execution.replicates import Batch
from crimecheck.execution.study import Study

# Relative. Another number of threads rounds otherwise, which single precision shows at 1e-6.
_SAME_WITHIN = 1e-5
# A difference counts only if it is this many times what rounding the data otherwise brings about.
_BEYOND_ROUNDING = 30
_COMPARED = ("estimate", "lower", "upper")


def require_same_answers(
    study: Study, span: range, there: Outcomes, score: Callable[[Study, Batch], Outcomes]
) -> None:
    """Raise if this process, using `score`, does not get what a worker got on `span`.

    Only a fit that has ended well in the worker is repeated, so none is made here that is known to
    hang or crash.
    """
    replicate = int(there.replicate[0])
    if not study.is_repeatable or (study.fitter.batches and there.failures and study.timeout):
        return
    if not study.fitter.batches:  # a batch's fits may share random numbers, so it is done whole
        span = range(replicate, replicate + 1)
    with warnings.catch_warnings(action="ignore"):
        here = _answers(score(study, study.replicates.take(span.start, span.stop)), replicate)
        theirs = _answers(there, replicate)
        if here is None or theirs is None or not (gap := _gap(here, theirs)) > _SAME_WITHIN:
            return
        # A sampler magnifies rounding, and some solvers never answer the same way twice.
        batch = study.replicates.take(span.start, span.stop)
        again = _answers(score(study, replace(batch, data=_rounded_otherwise(batch))), replicate)
    if again is None or gap <= _BEYOND_ROUNDING * _gap(here, again):
        return
    column = int(np.argmax(_gaps(here, theirs).max(axis=0)))
    raise CrimecheckError(
        f"A worker does not run the same scenario as this process. For replicate {replicate} the "
        f"estimate and interval of {there.parameters[column]!r} are {_shown(theirs[:, column])} "
        f"there, and {_shown(here[:, column])} here. A setting was lost in pickling, or was "
        "assigned in a module after its import. Make such settings inside the scenario function, "
        "and pass that function, which each worker then calls itself."
    )


def _answers(outcomes: Outcomes, replicate: int) -> Array | None:
    """A row for each of `_COMPARED`, and a column for each parameter. None if the fit failed."""
    rows = np.flatnonzero(outcomes.replicate == replicate)
    return np.array([outcomes.columns[name][rows[0]] for name in _COMPARED]) if rows.size else None


def _gaps(one: Array, other: Array) -> Array:
    """Differences as shares of each parameter's size. A missing interval differs from any other."""
    one, other = (np.where(np.isfinite(side), side, 0.0) for side in (one, other))
    size = np.maximum(np.abs(one), np.abs(other)).max(axis=0)
    return np.asarray(np.abs(one - other) / np.where(size > 0, size, 1.0))


def _gap(one: Array, other: Array) -> float:
    return float(_gaps(one, other).max())


def _rounded_otherwise(batch: Batch) -> Data:
    """The data with each fraction moved by one unit in its last place."""

    def nudged(array: Array) -> Array:
        if not is_numeric(array) or array.dtype.kind != "f":
            return array
        return np.where(array == np.round(array), array, np.nextafter(array, np.inf))

    if isinstance(batch.data, Ragged):
        return stack([nudged(row_of(batch.data, row)) for row in range(len(batch))])
    return from_outputs({name: nudged(array) for name, array in outputs(batch.data).items()})


def _shown(answer: Array) -> str:
    estimate, lower, upper = answer
    return f"{estimate:.6g} ({'none' if np.isnan(lower) else f'{lower:.6g} to {upper:.6g}'})"
