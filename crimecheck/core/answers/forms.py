"""Answers that are not yet an `Estimate`, and the rule that supplies their degrees of freedom."""

from typing import Any, NamedTuple

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.estimate import Estimate
from crimecheck.core.layout import Layout
from crimecheck.core.types import Array


class Unnamed(NamedTuple):
    """Values by position, which have yet to be matched to the model's signature.

    `labels` are those that a library made up. They count only if the estimand uses them too.
    """

    value: Array
    cov: Array | None = None
    df: float | None = None
    labels: tuple[str, ...] = ()


class Vector(NamedTuple):
    """Values and where each name sits in them: far cheaper to make than an `Estimate`."""

    layout: Layout
    value: Array
    cov: Array | None = None
    df: float | None = None

    def named(self) -> Estimate:
        return Estimate(value=self.layout.unflatten(self.value), cov=self.cov, df=self.df)


class Unsettled(NamedTuple):
    """An answer that does not say whether its variance was known, or estimated from residuals.

    fitted: how many parameters were fitted.
    residuals: how many there were, if the answer says.
    may_be_leastsq: whether it is also just what `leastsq` returns, with a matrix yet to be scaled.
    """

    answer: Unnamed | Vector | Estimate
    fitted: int
    residuals: int | None = None
    may_be_leastsq: bool = False


class Freedom(NamedTuple):
    """What a solver's unsettled answers mean. The default is that of `curve_fit` on all the data.

    estimated: whether the variance comes from residuals. If not, the interval is normal.
    fixed: the degrees of freedom, if they do not follow the number of data (bins do not).
    lost: the data that the solver spends or leaves out, if that is not one for each parameter.
    numbers_each: how many numbers of the data make one residual.
    varies: whether it drops points by their value, so that each fit's must be counted.
    refusal: why its answers cannot be read at all, if so.
    """

    estimated: bool = True
    fixed: int | None = None
    lost: int | None = None
    numbers_each: int = 1
    varies: bool = False
    refusal: str = ""

    def df(self, unsettled: Unsettled, data_size: Any) -> Any:
        """The degrees of freedom of fits of `data_size` numbers; None for a normal interval."""
        if self.refusal:
            raise CrimecheckError(self.refusal)
        if not self.estimated:
            return None
        if unsettled.residuals is not None:
            return unsettled.residuals - unsettled.fitted
        lost = unsettled.fitted if self.lost is None else self.lost
        return self.fixed or data_size // self.numbers_each - lost
