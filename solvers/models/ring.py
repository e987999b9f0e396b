"""What a solver believes of a ring resonator's notch, and a first guess from the data."""

import numpy as np

from crimecheck.core.types import Array, Parameters


def lorentzian(omega: Array, omega_0: float, kappa_i: float, kappa_e: float) -> Array:
    """One mode, with intrinsic and extrinsic loss rates. It is symmetric in the two."""
    return np.asarray(
        1 - kappa_i * kappa_e / ((omega - omega_0) ** 2 + (kappa_i + kappa_e) ** 2 / 4)
    )


def slipped_round_trips(
    omega: Array, omega_0: float, kappa_i: float, kappa_e: float, *, fsr: float
) -> Array:
    """The sum of round trips with a slip, on purpose: the first trip's loss `a` is left out."""
    trip = 2 * np.pi / fsr
    a, r = np.exp(-kappa_i * trip / 2), np.exp(-kappa_e * trip / 2)
    z = np.exp(-1j * (omega - omega_0) * trip)
    return np.asarray(np.abs(r - (1 - r**2) * z / (1 - r * a * z)) ** 2)


def guess_notch(omega: Array, transmission: Array) -> Parameters:
    """From the dip's depth and its width at half depth, taking the ring to be undercoupled."""
    # Sums of three neighbours, so that one noisy point does not pass for the dip.
    threes = transmission[..., :-2] + transmission[..., 1:-1] + transmission[..., 2:]
    depth = 1 - threes.min(axis=-1) / 3
    deep = threes < 3 - 1.5 * depth[..., None]
    width = np.vecdot(deep, np.abs(omega[2:] - omega[:-2]) / 2)
    # Rounded, so that replicates of one spectrum share a start, and with it a Jacobian.
    # The depth is 1 − imbalance². It is kept from 1, where the two rates would start on a saddle.
    imbalance = np.sqrt(1 - np.clip(np.round(20 * depth) / 20, 0.01, 0.95))
    return {
        "omega_0": omega[1 + threes.argmin(axis=-1)],
        "kappa_i": width * (1 + imbalance) / 2,
        "kappa_e": width * (1 - imbalance) / 2,
    }


def sloping_notch(
    omega: Array, omega_0: float, kappa_i: float, kappa_e: float, baseline: float, slope: float
) -> Array:
    """`baseline` is the level at the middle of the axis; `slope`, its relative rise across it."""
    tilt = 1 + slope * ((omega - omega.min()) / np.ptp(omega) - 0.5)
    return np.asarray(baseline * tilt * lorentzian(omega, omega_0, kappa_i, kappa_e))


def guess_sloping_notch(omega: Array, power: Array) -> Parameters:
    """For an ascending axis, whose two ends give the baseline."""
    edge = max(omega.size // 10, 1)
    left, right = np.median(power[..., :edge], axis=-1), np.median(power[..., -edge:], axis=-1)
    level = left[..., None] + (right - left)[..., None] * (omega - omega[0]) / np.ptp(omega)
    baseline = (left + right) / 2
    return guess_notch(omega, power / level) | {
        "baseline": baseline,
        "slope": (right - left) / baseline,
    }


def guess_doublet(omega: Array, power: Array) -> Parameters:
    """Two like dips, from the outermost points below half depth; the splitting in linewidths."""
    single = guess_sloping_notch(omega, power)
    deep = omega[power < (single["baseline"] + power.min()) / 2]
    width = (single["kappa_i"] + single["kappa_e"]) / 2
    if not deep.size or not width:
        return {}
    return single | {
        "omega_0": (deep[0] + deep[-1]) / 2,
        "kappa_i": 0.7 * width,
        "kappa_e": 0.3 * width,
        "backscatter": max(np.ptp(deep) / width - 1, 0.5),
    }
