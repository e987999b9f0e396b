"""What a solver says of the parameters: for one data set, and for many at once."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy

from crimecheck.core.errors import CrimecheckError, FitError, require_between
from crimecheck.core.layout import Layout
from crimecheck.core.result import Result
from crimecheck.core.types import Array, Parameters


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Estimate(Result):
    """A solver's answer. Everything is a dict by name, except `cov`, `df` and `level`.

    value: the point estimates. By default the medians of `draws`.
    se: standard errors, for a normal interval, or Student's with `df`. By default from `cov`.
    cov: the covariance matrix, in the order of `value` (fields flattened).
    interval: name -> (lower, upper), at the confidence `level`.
    draws: name -> draws along the first axis, for an equal-tailed interval.
    """

    value: Parameters = field(default_factory=dict)
    se: Parameters = field(default_factory=dict)
    cov: Array | None = None
    df: float | None = None
    interval: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    level: float = 0.95
    draws: dict[str, Array] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for part in ("value", "se", "interval", "draws"):
            given = getattr(self, part)
            if given is not None and not isinstance(given, Mapping):
                raise CrimecheckError(
                    f"Estimate's {part} must be a dict by parameter name; "
                    f"got {type(given).__name__}."
                )
            # Copies, because solvers reuse their buffers.
            copies = {name: own(item) for name, item in (given or {}).items() if item is not None}
            object.__setattr__(self, part, copies)
        if self.level != 0.95:
            require_between("Estimate's level", self.level, 0, 1)
        for name, draws in self.draws.items():
            if np.ndim(draws) == 0 or len(draws) < 2:
                raise CrimecheckError(f"draws[{name!r}] must hold at least two draws.")
            if name not in self.value:
                self.value[name] = np.median(draws, axis=0)
        if not self.value:
            raise CrimecheckError("An Estimate needs value= or draws=.")
        for name in (self.se.keys() | self.interval.keys()) - self.value.keys():
            raise CrimecheckError(f"The Estimate gives an uncertainty for {name!r}, but no value.")
        for name, limits in self.interval.items():
            if np.shape(limits)[:1] != (2,):
                raise CrimecheckError(f"interval[{name!r}] must be a pair (lower, upper).")
            self.interval[name] = (limits[0], limits[1])
        if self.cov is not None:
            object.__setattr__(self, "cov", np.atleast_2d(own(self.cov)))
            object.__setattr__(self, "se", _errors(self.cov, Layout.of(self.value)) | self.se)

    def limits(self, level: float = 0.95) -> dict[str, tuple[Any, Any]]:
        """name -> (lower, upper), for each parameter that has an uncertainty."""
        limits = {}
        for name, value in self.value.items():
            if name in self.interval and level == self.level:
                limits[name] = self.interval[name]
            elif name in self.draws:
                limits[name] = equal_tailed(self.draws[name], level)
            elif name in self.se:
                half = critical_value(level, self.df) * self.se[name]
                limits[name] = (value - half, value + half)
        return limits

    def describe(self) -> list[Any]:
        import pandas as pd

        limits = self.limits(self.level)
        rows = {
            name: [value, self.se.get(name, np.nan), *limits.get(name, (np.nan, np.nan))]
            for name, value in self.value.items()
            if np.ndim(value) == 0
        }
        table = pd.DataFrame.from_dict(rows, "index", columns=["value", "se", "lower", "upper"])
        fields = [
            f"{name}: a field of shape {np.shape(value)}"
            for name, value in self.value.items()
            if name not in rows
        ]
        return [*([table.rename_axis("parameter")] if rows else []), *fields]


@dataclass(frozen=True, kw_only=True, eq=False)
class Estimates:
    """Many answers at once, from a solver's `fit_many(x, ys)`; `ys` has a leading replicate axis.

    The parts are those of `Estimate`, with that leading axis. What all replicates share (`se`,
    `cov`, `df`) may leave it out. `failures` maps a row to the reason why its fit failed.
    """

    value: dict[str, Array]
    se: dict[str, Array] = field(default_factory=dict)
    cov: Array | None = None
    df: Any = None
    interval: dict[str, tuple[Array, Array]] = field(default_factory=dict)
    level: float = 0.95
    draws: dict[str, Array] = field(default_factory=dict)
    failures: dict[int, str] = field(default_factory=dict)
    seconds: Array | None = None

    def __post_init__(self) -> None:
        se = self.se if self.cov is None else _errors(self.cov, self.layout) | self.se
        spread = {name: np.broadcast_to(each, self.value[name].shape) for name, each in se.items()}
        object.__setattr__(self, "se", spread)

    @property
    def layout(self) -> Layout:
        return Layout.of(self.value, leading=1)

    def __len__(self) -> int:
        return len(next(iter(self.value.values())))

    def __getitem__(self, row: int) -> Estimate:
        if row in self.failures:
            raise FitError(self.failures[row])
        return Estimate(
            value={name: value[row] for name, value in self.value.items()},
            se={name: se[row] for name, se in self.se.items()},
            cov=self.cov[row] if self.cov is not None and self.cov.ndim == 3 else self.cov,
            df=self.df[row] if np.ndim(self.df) else self.df,
            interval={name: (low[row], high[row]) for name, (low, high) in self.interval.items()},
            level=self.level,
            draws={name: draws[row] for name, draws in self.draws.items()},
        )


def own(value: Any) -> Any:
    """A private copy in double precision: a float, or an array."""
    if isinstance(value, float):
        return value
    try:
        if np.iscomplexobj(value):
            raise TypeError
        return np.array(value, dtype=float)[()]
    except (TypeError, ValueError):
        raise CrimecheckError(f"An estimate must hold real numbers; got {value!r:.80}.") from None


def _errors(cov: Any, layout: Layout) -> Parameters:
    if cov.shape[-2:] != (layout.size, layout.size):
        raise CrimecheckError(
            f"cov has shape {cov.shape}, but there are {layout.size} values "
            f"({', '.join(layout.shapes)})."
        )
    with np.errstate(invalid="ignore"):  # a negative variance is a missing standard error
        return layout.unflatten(np.sqrt(np.diagonal(cov, axis1=-2, axis2=-1)))


def critical_value(level: float, df: Any = None) -> Any:
    """Half the width of a two-sided interval, in standard errors: normal, or Student's."""
    tail = (1 + level) / 2
    if df is None:
        return scipy.special.ndtri(tail)
    distinct, where = np.unique(df, return_inverse=True)  # Student's quantile is slow
    values = np.where(
        np.isinf(distinct), scipy.special.ndtri(tail), scipy.special.stdtrit(distinct, tail)
    )
    return values[where].reshape(np.shape(df))[()]


def equal_tailed(draws: Array, level: float, axis: int = 0) -> tuple[Any, Any]:
    # These plotting positions make an exact posterior cover at `level` with few draws too.
    tails = [(1 - level) / 2, (1 + level) / 2]
    lower, upper = np.quantile(draws, tails, axis=axis, method="weibull")
    return lower, upper
