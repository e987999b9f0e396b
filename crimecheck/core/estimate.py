"""What a solver says of the parameters: for one data set, and for many at once."""

import copy
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import scipy

from crimecheck.core.answers.numbers import own, unit_of
from crimecheck.core.errors import CrimecheckError, FitError, require_between
from crimecheck.core.layout import Layout
from crimecheck.core.readable import plus_minus
from crimecheck.core.result import Result
from crimecheck.core.types import Array, Parameters

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Estimate(Result):
    """A solver's answer. Everything is a dict by name, except `cov`, `df` and `level`.

    Its numbers may be tensors, or quantities with units. They are copied.

    Parameters
    ----------
    value : dict
        The point estimates. By default the medians of `draws`.
    se : dict
        Standard errors, for a normal interval, or Student's with `df`. By default from `cov`.
    cov : array or DataFrame
        The covariance matrix: by its labels, or else in the order of `value` (fields flattened).
    df : float, optional
        The degrees of freedom of a variance that was estimated from residuals.
    interval : dict
        name -> (lower, upper), at the confidence `level`. It takes the place of any other.
    level : float
        The confidence level of `interval`.
    draws : dict
        Draws along the first axis, or by chain and draw along the first two, for an equal-tailed
        interval.

    Notes
    -----
    A solver need not return this class. These results are read as they are:

    - Without uncertainty: a dict, array, list, Series, one-row table, named tuple or dataclass, and
      the results of `minimize`, SciPy's other optimisers, `root_scalar` and `stats.fit`.
    - With their uncertainty: `(popt, pcov)`, the results of `least_squares` (Huber's covariance for
      a robust loss), `linregress`, xarray's `curvefit`, lmfit, iminuit, ODRPACK and statsmodels,
      and numbers of `uncertainties`.
    - As posterior draws: ArviZ's `InferenceData`, xarray with `chain` and `draw`, and NumPyro's
      `MCMC`.

    Quantities of pint or astropy are converted to the truth's unit, if it has one. An unsuccessful
    result or None is a failed fit. A result that could be read in two ways is refused, and so
    are values without labels that match the truth in another order than the model's signature.

    A bare covariance does not say whether its interval is normal or Student's, so the solver is
    called up to three more times to find out, and to count its residuals. If it drops points by
    their value and has 20 degrees of freedom or fewer, each of its library fits is counted. Give
    `df` to leave nothing open.

    Examples
    --------
    >>> import crimecheck as cc
    >>> estimate = cc.Estimate(value={"rate": 1.3}, se={"rate": 0.1}, df=4)
    >>> [round(float(end), 2) for end in estimate.limits()["rate"]]
    [1.02, 1.58]
    """

    json_keys = ("value", "se", "cov", "df", "interval", "level")

    value: Parameters = field(default_factory=dict, kw_only=False)
    se: Parameters = field(default_factory=dict)
    cov: Array | None = None
    df: float | None = None
    interval: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    level: float = 0.95
    draws: dict[str, Array] = field(default_factory=dict)
    # The unit that each name came in, if it had one. All its numbers here are in that unit.
    units: dict[str, Any] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        for part in ("value", "draws", "interval", "se"):
            object.__setattr__(self, part, self._copy_of(part))
        if self.level != 0.95:
            require_between("Estimate's level", self.level, 0, 1)
        for name, draws in self.draws.items():
            if np.size(draws) < 2:
                raise CrimecheckError(f"draws[{name!r}] must hold at least two draws.")
            if name not in self.value:
                self.value[name] = np.median(draws, axis=0)
        if not self.value:
            raise CrimecheckError("An Estimate needs value= or draws=.")
        if stray := [name for name in (*self.se, *self.interval) if name not in self.value]:
            raise CrimecheckError(
                f"The Estimate gives an uncertainty for {stray[0]!r}, but no value."
            )
        for name, limits in self.interval.items():
            if np.shape(limits)[:1] != (2,):
                raise CrimecheckError(f"interval[{name!r}] must be a pair (lower, upper).")
            self.interval[name] = (limits[0], limits[1])
        if self.cov is not None:
            object.__setattr__(self, "cov", _in_order(self.cov, list(self.value)))
            object.__setattr__(self, "se", _errors(self.cov, Layout.of(self.value)) | self.se)

    def _copy_of(self, part: str) -> Parameters:
        """Copies, because solvers reuse their buffers."""
        given = getattr(self, part)
        if given is not None and not hasattr(given, "items"):
            raise CrimecheckError(
                f"Estimate's {part} must be a dict by parameter name; got {type(given).__name__}."
            )
        copies = {}
        for name, item in () if given is None else given.items():
            if isinstance(item, float):
                copies[name] = item
            elif item is not None:
                if (unit := unit_of(item)) is not None:
                    unit = self.units.setdefault(name, unit)
                copies[name] = own(item, unit)
        return copies

    def with_df(self, df: float | None) -> Self:
        """The same answer, with other degrees of freedom."""
        changed = copy.copy(self)
        object.__setattr__(changed, "df", df)
        return changed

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

    def to_frame(self) -> "pd.DataFrame":
        """A row for each parameter that is a single number."""
        import pandas as pd

        limits = self.limits(self.level)
        rows = {
            name: [value, self.se.get(name, np.nan), *limits.get(name, (np.nan, np.nan))]
            for name, value in self.value.items()
            if np.ndim(value) == 0
        }
        table = pd.DataFrame.from_dict(rows, "index", columns=["value", "se", "lower", "upper"])
        return table.rename_axis("parameter")

    @property
    def sentence(self) -> str:
        """Each value, with its standard error."""
        parts = [
            f"{name} is a field of shape {np.shape(value)}"
            if np.ndim(value)
            else f"{name} = {plus_minus(value, self.se.get(name, np.nan))}"
            for name, value in self.value.items()
        ]
        return ", ".join(parts) + "."

    def describe(self) -> list[Any]:
        table = self.to_frame()
        fields = [
            f"{name}: a field of shape {np.shape(value)}"
            for name, value in self.value.items()
            if name not in table.index
        ]
        return fields if table.empty else [table, *fields]


@dataclass(frozen=True, kw_only=True, eq=False)
class Estimates:
    """Many answers at once, from a solver's `fit_many(x, ys)`; `ys` has a leading replicate axis.

    Parameters
    ----------
    value, se, cov, df, interval, level, draws
        As in `Estimate`, with that leading axis. What all replicates share (`se`, `cov`, `df`) may
        leave it out.
    failures : dict
        row -> the reason why its fit failed.
    seconds : array, optional
        The time of each fit. A run fills it in.

    Examples
    --------
    >>> import numpy as np, crimecheck as cc
    >>> many = cc.Estimates(value={"mean": np.array([4.9, 5.2])}, se={"mean": 0.5})
    >>> len(many), float(many[1].value["mean"])
    (2, 5.2)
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
        for part in ("value", "se", "draws"):
            arrays = {name: _array(item) for name, item in getattr(self, part).items()}
            object.__setattr__(self, part, arrays)
        ends = {name: (_array(low), _array(high)) for name, (low, high) in self.interval.items()}
        object.__setattr__(self, "interval", ends)
        se = self.se
        if self.cov is not None:
            object.__setattr__(self, "cov", _array(self.cov))
            se = _errors(self.cov, self.layout) | se
        se = {name: np.broadcast_to(error, self.value[name].shape) for name, error in se.items()}
        object.__setattr__(self, "se", se)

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


def _array(item: Any) -> Array:
    """In double precision, and copied only if it was not."""
    return item if type(item) is np.ndarray and item.dtype == float else np.asarray(own(item))


def _in_order(cov: Any, names: list[str]) -> Array:
    """A covariance matrix as an array, sorted by its labels if it has them."""
    table = cov.to_pandas() if hasattr(cov, "dims") and cov.ndim == 2 else cov
    for axis, labels in enumerate(table.axes if hasattr(table, "columns") else []):
        if not all(isinstance(label, str) for label in labels):
            continue
        if sorted(labels) != sorted(names):
            raise CrimecheckError(
                f"The covariance is labelled {list(labels)}, but the values are {names}."
            )
        table = table.reindex(names, axis=axis)
    return np.atleast_2d(own(table))


def _errors(cov: Any, layout: Layout) -> Parameters:
    """The standard errors on a covariance's diagonal, by name."""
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
    """The ends of the interval that leaves as many draws below it as above."""
    # These plotting positions make an exact posterior cover at `level` with few draws too.
    tails = [(1 - level) / 2, (1 + level) / 2]
    lower, upper = np.quantile(draws, tails, axis=axis, method="weibull")
    return lower, upper
