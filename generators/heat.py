"""Heat in a rod of unit length. Each gives temperatures of shape (times, sensors)."""

import numpy as np
import scipy

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.types import Array

_GRADING = 0.6  # elements at the ends are 1 − this times the average, and in the middle 1 + this


def sine_series(sensors: Array, times: Array, amplitudes: Array, diffusivity: float) -> Array:
    """u_t = k u_ss with both ends at zero, from u = Σ aₙ sin nπs."""
    waves = np.pi * np.arange(1, len(amplitudes) + 1)
    decayed = amplitudes * np.exp(-diffusivity * np.outer(times, waves**2))
    return np.asarray(decayed @ np.sin(np.outer(waves, sensors)))


def cooling_rod(
    sensors: Array,
    times: Array,
    diffusivity: float,
    transfer: float,
    *,
    source: float = 0.0,
    leak: float = 0.0,
    nonlinearity: float = 0.0,
    elements: int = 31,
) -> Array:
    """u_t = (κ u_s)_s + source · exp(−((s − 0.4)/0.15)²), κ = k (1 + nonlinearity · u), from u = 1.

    The heat that leaves is leak · u at s = 0 and transfer · u at s = 1. Cubic finite elements,
    graded towards the ends, so that no uniform grid is nested in them; `times` must rise.
    """
    import skfem

    even = np.linspace(0, 1, elements + 1)
    mesh = skfem.MeshLine(even - _GRADING * np.sin(2 * np.pi * even) / (2 * np.pi))
    basis = skfem.Basis(mesh, skfem.ElementLinePp(3), intorder=10)
    mass = skfem.BilinearForm(lambda u, v, w: u * v).assemble(basis).toarray()
    heater = skfem.LinearForm(lambda v, w: np.exp(-(((w.x[0] - 0.4) / 0.15) ** 2)) * v)
    start = np.linalg.solve(mass, skfem.LinearForm(lambda v, w: v).assemble(basis))
    heating = source * np.linalg.solve(mass, heater.assemble(basis))

    # The temperature and its slope at the quadrature points, as matrices.
    value, slope = np.zeros((2, *basis.dx.shape, basis.N))
    for (shape,), dofs in zip(basis.basis, basis.element_dofs, strict=True):
        value[np.arange(elements), :, dofs] = shape
        slope[np.arange(elements), :, dofs] = shape.grad[0]
    value, slope = value.reshape(-1, basis.N), slope.reshape(-1, basis.N)
    conduction = diffusivity * np.linalg.solve(mass, slope.T * basis.dx.ravel())
    loss = np.zeros(basis.N)
    loss[basis.nodal_dofs[0, [0, -1]]] = leak, transfer
    # Now u' = heating − linear · u − the nonlinear part: stiff, so the integrator gets a Jacobian.
    linear = conduction @ slope + np.linalg.solve(mass, np.diag(loss))

    def rate(u: Array, t: float) -> Array:
        extra = nonlinearity * conduction @ ((value @ u) * (slope @ u))
        return np.asarray(heating - linear @ u - extra)

    def jacobian(u: Array, t: float) -> Array:
        extra = (value @ u)[:, None] * slope + (slope @ u)[:, None] * value
        return np.asarray(-linear - nonlinearity * conduction @ extra)

    states, report = scipy.integrate.odeint(
        rate, start, np.r_[0, times], Dfun=jacobian, rtol=1e-10, atol=1e-10, mxstep=5000,
        full_output=True,
    )  # fmt: skip
    if report["message"] != "Integration successful.":
        raise CrimecheckError("The rod cannot be integrated. Keep its conductivity above zero.")
    return np.asarray(states[1:] @ basis.probes(np.atleast_2d(sensors)).T)
