"""Functions of the parameters, with uncertainty from draws or by the delta method."""

import numpy as np

from crimecheck.core.batching import Batched
from crimecheck.core.errors import CrimecheckError, describe_exception, suggest
from crimecheck.core.estimate import Estimates
from crimecheck.core.layout import Layout
from crimecheck.core.signatures import named_parameters, required_parameters, takes_any_name
from crimecheck.core.types import Array, Function, Parameters

# The step of the central differences, in standard errors: small beside the interval, and in the
# parameter's own units whatever they are.
_STEP = 0.01
# The least step, in units of the last place, so that rounding does not swamp the difference.
_LEAST_STEP = 64
# With more parameters than this, it pays to test whether one gradient serves every replicate.
_MANY_PARAMETERS = 20


class Derived:
    """`function` takes, by name, whichever of the estimand's parameters it needs."""

    def __init__(self, name: str, function: Function, target: Parameters) -> None:
        if name in target:
            raise CrimecheckError(f"derived[{name!r}] has the name of a parameter. Rename it.")
        if unknown := [needed for needed in required_parameters(function) if needed not in target]:
            raise CrimecheckError(
                f"derived[{name!r}] takes {unknown[0]!r}, which is not in the estimand. Name its "
                f"arguments after the parameters. {suggest(unknown[0], target)}"
            )
        taken = target if takes_any_name(function) else named_parameters(function)
        self.function = function
        self.layout = Layout.of({key: value for key, value in target.items() if key in taken})
        try:
            at_truth = np.asarray(self._raw(self.layout.flatten(target)))
            if at_truth.dtype.kind not in "biuf" or not np.isfinite(at_truth).all():
                raise ValueError(f"{at_truth!r:.60} is not real and finite")
        except Exception as error:
            raise CrimecheckError(
                f"derived[{name!r}] fails at the truth: {describe_exception(error)}"
            ) from error
        self.shape = at_truth.shape
        self._batched = Batched(self._one, [self._raw, self._as_columns])

    def _raw(self, rows: Array) -> Array:
        return np.asarray(self.function(**self.layout.unflatten(rows.copy())))

    def _as_columns(self, rows: Array) -> Array:
        """With axes to spare, so that the parameters broadcast against a grid in the function."""
        return self._raw(rows.reshape(len(rows), *[1] * len(self.shape), -1))

    def _one(self, row: Array) -> Array:
        try:
            return self._raw(row).astype(float, casting="same_kind")
        except Exception:  # a wild estimate may leave the function's domain: the value is missing
            return np.full(self.shape, np.nan)

    def _many(self, rows: Array) -> Array:
        with np.errstate(all="ignore"):
            values = self._batched(rows.reshape(-1, rows.shape[-1]))
        return np.asarray(values, dtype=float).reshape(rows.shape[:-1] + self.shape)

    def __call__(self, parameters: Parameters) -> Array:
        """At parameters that have leading axes."""
        rows = self.layout.flatten(parameters)
        if rows.ndim == 2 and (rows == rows[0]).all():
            return np.broadcast_to(self._one(rows[0]), (len(rows), *self.shape))
        return self._many(rows)

    def draws(self, estimates: Estimates) -> Array | None:
        """The function at each draw. None unless all its parameters have as many draws."""
        counts = {np.shape(estimates.draws.get(name, ()))[1:2] for name in self.layout.shapes}
        return self(estimates.draws) if len(counts) == 1 and counts != {()} else None

    def se(self, estimates: Estimates) -> Array | None:
        """None where the covariance is not known: parameters are never taken as independent."""
        names = list(self.layout.shapes)
        if not all(name in estimates.se for name in names):
            return None
        value, se = self.layout.flatten(estimates.value), self.layout.flatten(estimates.se)
        if self.layout.size == 1:
            cov = se[:, :, None] ** 2
        elif estimates.cov is None:
            return None
        else:
            index = np.r_[tuple(estimates.layout.slices[name] for name in names)]
            cov = estimates.cov[..., index[:, None], index]
        gradient = self._gradient(value, se)
        variance = np.sum((gradient @ cov) * gradient, axis=-1)
        with np.errstate(invalid="ignore"):
            spread = np.broadcast_to(np.sqrt(variance), (len(value), variance.shape[-1]))
        # An infinite error stays infinite, where the products above have made it NaN.
        unbounded = np.isinf(se).any(axis=1, keepdims=True) & np.isnan(spread)
        return np.where(unbounded, np.inf, spread).reshape(len(value), *self.shape)

    def _gradient(self, value: Array, se: Array) -> Array:
        """Shape (replicates, outputs, parameters)."""
        if value.shape[1] > _MANY_PARAMETERS and len(value) > 2:
            # An area or a mean of a field is linear, and one gradient serves every replicate.
            ends = self._gradient(value[[0, -1]], se[[0, -1]])
            if np.allclose(ends[0], ends[1], rtol=1e-7, atol=1e-9 * np.abs(ends).max()):
                return ends[:1]
        least = _LEAST_STEP * np.spacing(np.abs(value))
        steps = np.fmax(_STEP * np.where(np.isfinite(se), se, 0), least)
        slopes = []
        for index in range(value.shape[1]):
            up, down = value.copy(), value.copy()
            up[:, index] += steps[:, index]
            down[:, index] -= steps[:, index]
            change = (self._many(up) - self._many(down)).reshape(len(value), -1)
            slopes.append(change / (up - down)[:, index, None])
        return np.stack(slopes, axis=-1)
