"""A ring's scenario, anchored on a measured spectrum."""

import re
from typing import TYPE_CHECKING, Any

import numpy as np

from crimecheck.core.errors import CrimecheckError, suggest
from crimecheck.core.layout import checked_data
from crimecheck.core.types import Array, Function
from crimecheck.generators.ring import ring
from crimecheck.solvers.models.ring import guess_doublet, guess_sloping_notch, sloping_notch

if TYPE_CHECKING:
    from crimecheck.studies.anchor.result import Anchor

_LIGHT = 0.299792458  # metres × gigahertz
_METRES = {"pm": 1e-12, "nm": 1e-9, "um": 1e-6, "mm": 1e-3, "m": 1.0}
_GIGAHERTZ = {"Hz": 1e-9, "kHz": 1e-6, "MHz": 1e-3, "GHz": 1.0, "THz": 1e3}
_FEWEST_POINTS = 10  # twice the parameters of a dip
# Data that rise this many times as far above their ends as they fall below them are a peak.
_PEAK_RATIO = 5
# Fringes that are deeper, or outside these periods in linewidths, could imitate any dip.
_DEEPEST_FRINGES, _SHORTEST_PERIOD, _LONGEST_PERIOD = 0.2, 2, 50
_LOSSES = ("kappa_i", "kappa_e")
UNITS = [*_METRES, *_GIGAHERTZ]


def anchor_ring(
    x: Any,
    y: Any,
    unit: str,
    *,
    window: tuple[float, float] | None = None,
    db: bool = False,
    extras: dict[str, Function] | None = None,
    **options: Any,
) -> "Anchor":
    """`cc.anchor` for one dip of a spectrum, fitted as a Lorentzian on a sloping baseline.

    The design becomes frequency in GHz, so `omega_0` and the loss rates are ω/2π and κ/2π in GHz.
    The loaded Q is what is judged; on an axis of detuning, which has no Q, the linewidth is.

    Parameters
    ----------
    x : array
        Wavelengths or frequencies.
    y : array
        Power, or the complex field, whose power is taken.
    unit : str
        Of `x`: pm, nm, um, mm, m, Hz, kHz, MHz, GHz or THz.
    window : (float, float), optional
        The part of `x` that holds the dip. Four to ten linewidths work best.
    db : bool
        Whether the power is in decibels.
    extras : dict, optional
        More kinds of extra physics, beside those of the ring.
    **options
        Of `cc.anchor`.

    Returns
    -------
    Anchor

    Examples
    --------
    >>> ghz = np.linspace(190, 210, 100)
    >>> power = 1 - 0.8 / (1 + (ghz - 200) ** 2) + np.random.default_rng(0).normal(0, 0.002, 100)
    >>> round(anchor_ring(ghz, power, "GHz", replicates=20).summary.at["Q", "value"])
    100
    """
    from crimecheck.solvers.least_squares.solver import LeastSquares
    from crimecheck.studies.anchor.api import anchor, within

    x, y = within(x, y, window or (-np.inf, np.inf))
    frequency, power = to_gigahertz(x, unit), _power(checked_data(y, "The spectrum"), db)
    if np.unique(frequency).size < _FEWEST_POINTS:
        raise CrimecheckError(
            f"The window holds {np.unique(frequency).size} points, and a dip takes at least "
            f"{_FEWEST_POINTS}. Widen it."
        )
    order = np.argsort(frequency, kind="stable")
    level = np.mean(power[order[[0, 1, -2, -1]]])
    if power.max() - level > _PEAK_RATIO * (level - power.min()):
        raise CrimecheckError(
            "The window holds a peak, and this fits a dip. Use the through port, or a window round "
            "one dip, or a model of your own."
        )
    derived: dict[str, Function] = {"Q": _loaded_q} if frequency.min() > 0 else {}
    options["judge"] = options.get("judge") or list(derived) or ["kappa"]
    result = anchor(
        frequency[order],
        power[order],
        LeastSquares(sloping_notch, guess_sloping_notch, dict.fromkeys(_LOSSES, (0, None))),
        extras=_EXTRAS | (extras or {}),
        derived=derived | {"kappa": _linewidth} | dict(options.pop("derived", None) or {}),
        interchangeable=[_LOSSES],
        **options,
    )
    truth = result.truth
    inside = frequency.min() < truth["omega_0"] < frequency.max()
    if not inside or min(truth["kappa_i"], truth["kappa_e"]) <= 0:
        raise CrimecheckError("The fit found no dip in this window. Put the window round one dip.")
    return result


def ring_notes(result: "Anchor", unit: str) -> list[str]:
    """The units of the result, and the resonance in those of the measured axis."""
    centre, width = result.truth["omega_0"], result.summary.at["kappa", "value"]
    here, beside = from_gigahertz(np.array([centre, centre + width]), unit)
    notes = [
        f"A single Lorentzian on a sloping baseline puts the dip at {here:.9g} {unit}, "
        f"{abs(beside - here):.3g} {unit} wide. omega_0 and the loss rates are ω/2π and κ/2π in "
        "GHz, and doses of frequency are in linewidths. Power alone cannot tell kappa_i from "
        "kappa_e, so the ring is taken to be undercoupled; a drop port counts as intrinsic loss."
    ]
    doublet = result.effects[0]
    if doublet.seen and doublet.rival:
        split = (
            doublet.rival.doses["backscatter"] * result.quantities(doublet.rival.values)["kappa"]
        )
        apart = abs(from_gigahertz(np.array([centre + split]), unit)[0] - here)
        notes.append(f"Fitted as a doublet, its two modes are {apart:.3g} {unit} apart.")
    return notes


def unit_named(text: str) -> str | None:
    """The unit of an axis called "wavelength_nm", "Freq (GHz)" or just "µm"."""
    known = {unit.casefold(): unit for unit in UNITS} | {"μm": "um"}
    found = {known[word] for word in re.findall(r"[^\W\d_]+", text.casefold()) if word in known}
    return found.pop() if len(found) == 1 else None


def names_decibels(text: str) -> bool:
    """Whether a column's name, such as "S21 (dB)", says that it is in decibels."""
    return bool(re.search(r"dB|(?i:(?<![a-z])db[mc]?(?![a-z])|decibel)", text))


def to_gigahertz(x: Array, unit: str) -> Array:
    """Frequencies, from wavelengths in vacuum or from frequencies in any unit."""
    known = unit_named(unit)
    if known is None:
        raise CrimecheckError(
            f"{unit!r} is no unit of wavelength or frequency. {suggest(unit, UNITS)}"
        )
    if known in _GIGAHERTZ:
        return x * _GIGAHERTZ[known]
    if x.min() <= 0:
        raise CrimecheckError("Wavelengths must be above 0. Give a detuning as a frequency.")
    return _LIGHT / (x * _METRES[known])


def from_gigahertz(frequency: Array, unit: str) -> Array:
    """The inverse. From frequency to wavelength is the same sum as the other way."""
    known = unit_named(unit)
    return frequency / _GIGAHERTZ[known] if known in _GIGAHERTZ else to_gigahertz(frequency, unit)


def _power(y: Array, db: bool) -> Array:
    if np.iscomplexobj(y):
        if db:
            raise CrimecheckError("A complex spectrum is a field, and cannot be in decibels.")
        return np.asarray(np.abs(y) ** 2)
    if db:
        return np.asarray(10 ** (y.astype(float) / 10))
    if np.median(y) <= 0:
        raise CrimecheckError(
            "Most of the spectrum is not above 0, so it is no power. If it is in decibels, say so "
            "with --db, or db=True."
        )
    return y.astype(float)


def _loaded_q(omega_0: float, kappa_i: float, kappa_e: float) -> float:
    return omega_0 / (kappa_i + kappa_e)


def _linewidth(kappa_i: float, kappa_e: float) -> float:
    return kappa_i + kappa_e


def _spectrum(omega: Array, baseline: float, slope: float, **physics: float) -> Array:
    """The ring of `generators`, on the solver's sloping baseline."""
    across = np.interp(omega, [omega.min(), omega.max()], [-0.5, 0.5])
    return np.asarray(
        baseline * (1 + slope * across) * ring(omega, **{"finesse": np.inf} | physics)
    )


def _doublet(omega: Array, backscatter: float = 0.3, **fit: float) -> Array:
    """The dip is a doublet: backscatter splits the mode in two."""
    return _spectrum(omega, backscatter=backscatter, **fit)


# Where the dips are far apart, a single Lorentzian settles on one of them: no start for a doublet.
vars(_doublet)["start"] = guess_doublet


def _fano(omega: Array, fano: float = 0.3, **fit: float) -> Array:
    """The dip is lopsided: a second path interferes with it."""
    return _spectrum(omega, fano=fano, **fit)


def _ripple(
    omega: Array, ripple: float = 0.03, period: float = 10.0, phase: float = np.pi, **fit: float
) -> Array:
    """The baseline has fringes, as from reflecting facets."""
    if abs(ripple) > _DEEPEST_FRINGES or not _SHORTEST_PERIOD < abs(period) < _LONGEST_PERIOD:
        return np.full(omega.shape, np.nan)
    return _spectrum(omega, ripple=ripple, ripple_period=period, ripple_phase=phase, **fit)


def _thermal(omega: Array, thermal: float = 0.5, **fit: float) -> Array:
    """The dip leans: absorbed light drags the resonance along."""
    return _spectrum(omega, thermal=thermal, **fit)


def _neighbours(omega: Array, inverse_finesse: float = 1 / 15, **fit: float) -> Array:
    """The neighbouring resonances are close enough to change the dip's wings."""
    return _spectrum(omega, finesse=1 / np.abs(inverse_finesse), **fit)


# These three leave the dip exactly Lorentzian, so no verdict ever quotes them.
def _laser(omega: Array, laser_linewidth: float = 0.1, **fit: float) -> Array:
    return _spectrum(omega, laser_linewidth=laser_linewidth, **fit)


def _dark(omega: Array, dark_counts: float = 0.05, **fit: float) -> Array:
    return _spectrum(omega, dark_counts=dark_counts, **fit)


def _coupler(omega: Array, coupler_loss: float = 0.1, **fit: float) -> Array:
    return _spectrum(omega, coupler_loss=coupler_loss, **fit)


_EXTRAS: dict[str, Function] = {
    "mode splitting": _doublet,
    "Fano asymmetry": _fano,
    "facet ripple": _ripple,
    "thermal shift": _thermal,
    "finite finesse": _neighbours,
    "laser linewidth": _laser,
    "dark counts": _dark,
    "coupler loss": _coupler,
}
