"""Whether the standards' scatter changes with their level, and how.

A grid of laws is weighed against the assumed one by restricted likelihood, which allows for what
the curve absorbs. Averaging over the grid, and not picking its best, keeps a short table from
being over-read.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy

from crimecheck.core.linear import span_of
from crimecheck.core.types import Array
from crimecheck.solvers.calibration.curves import Curves

# Odds for uneven scatter. Below the first it is ruled out: harmful scatter scores less in under 1
# table of 100. Past the second it is likelier than not, which gives 1 even table in 20 a needless
# caution. The third changes the fit, so it asks for near certainty.
_ODDS_TO_MENTION, _ODDS_TO_DOUBT, _ODDS_TO_WEIGHT = 0.1, 1.0, 200.0
# Largest standard deviation over smallest. Below this, a 95% interval still covers 90% anywhere.
_RATIO_THAT_MATTERS = 1.4
# The laws, for a level u from 0 to 1: (floor + u)^power, √(floor² + u²) and floor + u².
_POWERS, _FLOORS = (0.5, 1.0, 1.5), np.geomspace(1e-5, 0.6, 21)
# A steep law shows in any table and a mild one hardly, so the mild ones get most of the prior.
_PRIOR_OF_LAWS = np.tile(_FLOORS**0.3, len(_POWERS) + 2)
# Scatter falls as the response rises this much less often than it grows.
_PRIOR_OF_FALLING = 0.05
# A response that goes this far to both sides of zero, as a share of its range, is bipolar.
_BIPOLAR = 0.1
_MOST_POINTS = 2000  # a longer table is thinned, evenly along x
_FEWEST_SPARE = 3  # degrees of freedom; with fewer, nothing can be told of the scatter
_ROUNDING = 1e-11  # residuals that are this share of the response are no scatter
# A curve of the wrong form is told from scatter by so many more powers of x, at this chance.
_MORE_POWERS, _LACK_OF_FIT = 3, 0.01


@dataclass(frozen=True, eq=False)
class Scatter:
    """What the standards say of their own scatter.

    odds: for a law that changes with the level, against the scatter that the fit assumed.
    factor: each standard's deviation over the assumed one, were it such a law. Its rms is 1.
    df: the degrees of freedom of one standard's deviation, once the law has had to be learnt.
    rests_on: the x of one standard without which the scatter would look even, if there is one.
    """

    odds: float
    standards: Array
    factor: Array
    df: float
    rests_on: float | None = None

    @property
    def ratio(self) -> float:
        """The largest deviation over the smallest."""
        return float(self.factor.max() / self.factor.min())

    @property
    def is_possible(self) -> bool:
        """Whether the table fails to rule out unevenness that would matter."""
        return self.odds > _ODDS_TO_MENTION and self.ratio > _RATIO_THAT_MATTERS

    @property
    def is_untested(self) -> bool:
        """Whether the standards are too few, or fit too exactly, to show anything of it."""
        return self.odds == 1 and self.ratio == 1

    @property
    def is_uneven(self) -> bool:
        """Whether that is likelier than not, which calls for a caution."""
        return self.is_possible and self.odds > _ODDS_TO_DOUBT

    @property
    def is_certain(self) -> bool:
        """Whether it is sure enough to weight a fit unasked."""
        return self.is_uneven and self.odds > _ODDS_TO_WEIGHT and self.rests_on is None

    @property
    def fold(self) -> str:
        return f"{float(f'{self.ratio:.2g}'):g}-fold"

    @property
    def in_words(self) -> str:
        """Such as "grows about 30-fold from x = 5 to x = 15000"."""
        if self.fold == "1-fold":
            return "does not change with the level"
        quiet, loud = self.standards[[self.factor.argmin(), self.factor.argmax()]]
        return f"grows about {self.fold} from x = {quiet:.7g} to x = {loud:.7g}"


def scatter_of(curve: Curves, y: Array, assumed: Array) -> Scatter:
    """From one fitted curve, its data, and their `assumed` standard deviations, up to a factor."""
    x = curve.standards
    kept = np.argsort(x, kind="stable")[:: 1 + (len(x) - 1) // _MOST_POINTS]
    scatter = _judged_on(kept, curve, y, assumed)
    if scatter.is_uneven:
        # One bad standard at an end of the range looks like scatter that grows.
        worst = np.abs((y - curve.value(x)) / assumed)[kept].argmax()
        if not _judged_on(np.delete(kept, worst), curve, y, assumed).is_uneven:
            return replace(scatter, rests_on=float(x[kept[worst]]))
    return scatter


def _judged_on(kept: Array, curve: Curves, y: Array, assumed: Array) -> Scatter:
    """From the standards at these positions alone."""
    x = curve.standards
    even = Scatter(1.0, x, np.ones(len(x)), curve.df)
    with np.errstate(all="ignore"):
        fitted, slopes = curve.value(x), curve.tangents(x[kept])
    residuals, slopes = (y - fitted)[kept] / assumed[kept], slopes / assumed[kept, None]
    if not (np.isfinite(slopes).all() and np.ptp(fitted) > 0):
        return even

    levels, priors = _levels(fitted)
    shapes = np.vstack([np.ones(len(kept)), *(_laws(level[kept]) for level in levels)])
    rounding = _ROUNDING * np.linalg.norm(y[kept] / assumed[kept])
    # A misfit is largest at the ends too. If the table shows one, the scatter is taken about a
    # more supple curve.
    basis = span_of(slopes).basis
    fit = _weighed(residuals, basis, shapes, rounding)
    if fit is not None:
        supple = _supple(x[kept], basis, assumed[kept])
        if _lacks_fit(residuals, basis, supple, shapes[fit[0].argmax()]):
            fit = _weighed(residuals, supple, shapes, rounding)
    if fit is None:
        return even

    likelihoods, variances = fit
    prior = np.outer(priors, _PRIOR_OF_LAWS).ravel()
    support = likelihoods[1:] - likelihoods[0] + np.log(prior / prior.sum())
    odds = np.exp(min(scipy.special.logsumexp(support), 700.0))  # more would overflow
    posterior = scipy.special.softmax(support)
    shares = (posterior * variances[1:]).reshape(len(levels), -1)
    # The logarithm of a variance with df degrees of freedom has a variance of about 2 / df. Doubt
    # about the law adds to that.
    logs = np.log(variances[1:, None] * shapes[1:] ** 2)
    doubt = float(np.mean(posterior @ (logs - posterior @ logs) ** 2))
    df = 2 / (2 / (len(x) - basis.shape[1]) + doubt)
    variance = np.zeros(len(x))
    for level, share in zip(levels, shares, strict=True):
        distinct, place = np.unique(level, return_inverse=True)
        chunks = np.array_split(distinct, 1 + len(distinct) // _MOST_POINTS)
        variance += np.concatenate([share @ _laws(chunk) ** 2 for chunk in chunks])[place]
    return Scatter(float(odds), x, np.sqrt(variance / variance.mean()), df)


def _levels(fitted: Array) -> tuple[list[Array], Array]:
    """What the scatter may follow, each from 0 to 1, and how likely each is beforehand.

    Levels are counted from the lowest response, since a poor fit may put the zero anywhere.
    """
    rising = (fitted - fitted.min()) / np.ptp(fitted)
    if fitted.max() < _BIPOLAR * np.ptp(fitted):  # a response that grows downwards
        rising = 1 - rising
    levels, priors = [rising, 1 - rising], [1.0, _PRIOR_OF_FALLING]
    if min(fitted.max(), -fitted.min()) > _BIPOLAR * np.ptp(fitted):
        levels.append(np.abs(fitted) / np.abs(fitted).max())
        priors.append(1.0)
    return levels, np.array(priors)


def _laws(level: Array) -> Array:
    """Standard deviations up to a factor, with a row for each law."""
    floors = _FLOORS[:, None]
    # Raised so that every power has the same least deviation as the others.
    powers = [(floors ** (1 / power) + level) ** power for power in _POWERS]
    return np.vstack([*powers, np.hypot(floors, level), floors + level**2])


def _weighed(
    residuals: Array, basis: Array, shapes: Array, rounding: float
) -> tuple[Array, Array] | None:
    """Each law's restricted log likelihood, and its variance; None if no scatter shows."""
    df = len(residuals) - basis.shape[1]
    if df < _FEWEST_SPARE:
        return None
    # The last diagonal entry of R is the length of what the weighted fit leaves.
    weighted = np.column_stack([basis, residuals]) / shapes[..., None]
    diagonal = np.abs(np.diagonal(np.linalg.qr(weighted, mode="r"), axis1=1, axis2=2))
    left = diagonal[:, -1]
    if left[0] <= rounding or not left.all():
        return None
    volume = np.log(shapes).sum(axis=1) + np.log(diagonal[:, :-1]).sum(axis=1)
    return -volume - df * np.log(left), left**2 / df


def _supple(x: Array, basis: Array, assumed: Array) -> Array:
    """The curve's own basis, and the next few powers of x, as far as the table can spare them."""
    spare = min(len(x) - _FEWEST_SPARE, len(np.unique(x))) - basis.shape[1]
    powers = basis.shape[1] + np.arange(np.clip(spare, 0, _MORE_POWERS))
    position = 2 * (x - x.min()) / np.ptp(x) - 1
    return span_of(np.hstack([basis, position[:, None] ** powers / assumed[:, None]])).basis


def _lacks_fit(residuals: Array, basis: Array, supple: Array, shape: Array) -> bool:
    """By an F test, under the law that suits the fitted form best."""
    added, df = supple.shape[1] - basis.shape[1], len(residuals) - supple.shape[1]
    if added < 1:
        return False
    before, after = (
        np.sum(span_of(columns / shape[:, None], 1e-13).residual(residuals / shape) ** 2)
        for columns in (basis, supple)
    )
    needed = scipy.special.fdtri(added, df, 1 - _LACK_OF_FIT)
    return bool((before - after) / added > needed * after / df)
