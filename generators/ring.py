"""An all-pass ring resonator as the sum of its round trips, and what else a laboratory adds."""

from collections.abc import Callable

import numpy as np

from crimecheck.core.types import Array


def ring(
    omega: Array,
    omega_0: float,
    kappa_i: float,
    kappa_e: float,
    *,
    finesse: float = 15.0,
    backscatter: float = 0.0,
    ripple: float = 0.0,
    ripple_period: float = 10.0,
    ripple_phase: float = 0.0,
    fano: float = 0.0,
    thermal: float = 0.0,
    laser_linewidth: float = 0.0,
    dark_counts: float = 0.0,
    coupler_loss: float = 0.0,
) -> Array:
    """Transmitted power. Every dose with the units of frequency is in linewidths, κi + κe.

    finesse: the free spectral range; infinite for a lone mode.
    backscatter: the splitting of the two standing-wave modes.
    ripple: the power reflectance of the chip's facets, with the period and phase of its fringes.
    fano: the phase, in radians, between the resonant and the direct path.
    thermal: the resonance's shift at full power, with the laser swept the same way.
    laser_linewidth: the full width of a Lorentzian laser line.
    dark_counts: the detector's background, as a share of the full signal.
    coupler_loss: 1 − ideality, the share of the coupled light that reaches no guided mode.
    """
    linewidth = kappa_i + kappa_e
    coupling = kappa_e / linewidth
    loss = kappa_i / linewidth + coupling * coupler_loss / (1 - coupler_loss)

    def power(detuning: Array) -> Array:
        hot = detuning - _thermal_shift(detuning, thermal) if thermal else detuning
        # A set, so that without backscatter there is one mode.
        modes = {-backscatter / 2, backscatter / 2}
        field = sum(_all_pass(hot + mode, loss, coupling, finesse) for mode in modes) / len(modes)
        # The Fano phase turns the resonant part of the field alone.
        through = 1 - (1 - field) * np.exp(1j * fano)
        if ripple:
            # The facets make a second cavity, whose light passes the ring twice on each trip.
            fringe = np.exp(-1j * (2 * np.pi * detuning / ripple_period + ripple_phase))
            through = through / (1 - ripple * through**2 * fringe)
        return np.asarray(np.abs(through) ** 2)

    detuning = (np.asarray(omega, dtype=float) - omega_0) / linewidth
    seen = power(detuning)
    if laser_linewidth:
        seen = seen + _blur(power, detuning, laser_linewidth)
    return np.asarray((seen + dark_counts) / (1 + dark_counts))


def _all_pass(detuning: Array, loss: float, coupling: float, finesse: float) -> Array:
    """t = (r − a z)/(1 − r a z), written so that no digits are lost when r and a are near 1."""
    if np.isinf(finesse):
        return np.asarray(1 - coupling / ((loss + coupling) / 2 + 1j * detuning))
    trip = 2 * np.pi / finesse
    log_r, log_az = -coupling * trip / 2, -(loss / 2 + 1j * detuning) * trip
    return np.asarray(np.exp(log_r) * np.expm1(log_az - log_r) / np.expm1(log_az + log_r))


def _thermal_shift(detuning: Array, full: float) -> Array:
    """The largest root u of u (1 + 4 (detuning − u)²) = full: the branch that a sweep drags."""
    if full < 0:
        return -_thermal_shift(-detuning, -full)
    # Cardano's formula, for the cubic brought to v³ + p v + q = 0.
    p = 1 / 4 - detuning**2 / 3
    q = 2 * detuning**3 / 27 + detuning / 6 - full / 4
    root = np.sqrt(q**2 / 4 + p**3 / 27 + 0j)
    alone = np.cbrt(-q / 2 + root.real) + np.cbrt(-q / 2 - root.real)
    largest_of_three = 2 * ((root - q / 2) ** (1 / 3)).real
    return np.asarray(np.where(root.imag == 0, alone, largest_of_three) + 2 * detuning / 3)


def _blur(power: Callable[[Array], Array], detuning: Array, width: float) -> Array:
    """What convolving with a Lorentzian adds: in time, it multiplies by exp(−width |t| / 2)."""
    # A hundred linewidths of margin keep the FFT from wrapping round, with 64 points to each.
    reach = 2.0 ** np.ceil(np.log2(np.abs(detuning).max() + 100))
    grid, step = np.linspace(-reach, reach, int(min(128 * reach, 2**22)), False, retstep=True)
    times = 2 * np.pi * np.fft.rfftfreq(grid.size, float(step))
    added = np.fft.irfft(np.fft.rfft(power(grid)) * np.expm1(-abs(width) * times / 2))
    return np.asarray(np.interp(detuning, grid, added))


def rlc_reflection(
    omega: Array, omega_0: float, kappa_i: float, kappa_e: float, *, carrier: float = 1e6
) -> Array:
    """The power that a series RLC circuit reflects into a 50 Ω line, `omega` above the carrier."""
    line = 50.0
    inductance = line / kappa_e
    resistance = kappa_i * inductance
    drive, resonance = carrier + omega, carrier + omega_0
    # ωL − 1/ωC with C = 1/(L resonance²), factored so that the carrier cancels exactly.
    reactance = inductance * (omega - omega_0) * (drive + resonance) / drive
    impedance = resistance + 1j * reactance
    return np.asarray(np.abs((impedance - line) / (impedance + line)) ** 2)
