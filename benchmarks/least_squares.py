"""Whole `cc.run` calls with `LeastSquares`, against a bare `curve_fit` loop on the same data.

Both start from the same guess. The loop is given its data, so only `cc.run` pays for drawing the
noise and for scoring. Times are processor time on one core, the median of interleaved rounds.
"""

import argparse
import time

import numpy as np
from scipy.integrate import odeint
from scipy.optimize import curve_fit
from threadpoolctl import threadpool_limits

import crimecheck as cc
from crimecheck.solvers import LeastSquares


def lorentzian(omega, omega_0, kappa_i, kappa_e):
    return 1 - kappa_i * kappa_e / ((omega - omega_0) ** 2 + ((kappa_i + kappa_e) / 2) ** 2)


def decay(t, amplitude, rate):
    return amplitude * np.exp(-rate * t)


def binding(level, top, half_level):
    return top * level / (half_level + level)


def uptake_ode(t, top_rate, half_level):
    """Michaelis and Menten's elimination. The integrator takes one set of parameters at a time."""
    return odeint(lambda level, t: -top_rate * level / (half_level + level), 5.0, t)[:, 0]


def pendulum_ode(t, stiffness, drag, angle):
    def motion(state, t):
        return [state[1], -stiffness * np.sin(state[0]) - drag * state[1]]

    return odeint(motion, [angle, 0.0], t)[:, 0]


def epidemic_ode(t, contact, onset, recovery, seed):
    """The exposed and the infectious shares of a population."""

    def flows(state, t):
        susceptible, exposed, infectious = state
        infected = contact * susceptible * infectious
        return [-infected, infected - onset * exposed, onset * exposed - recovery * infectious]

    return odeint(flows, [1.0, 0.0, seed], t)[:, 1:].T.ravel()


RING = {"omega_0": 0.1, "kappa_i": 0.05, "kappa_e": 0.02}
RING_START = {"omega_0": 0.09, "kappa_i": 0.06, "kappa_e": 0.015}
DECAY, DECAY_START = {"amplitude": 2.0, "rate": 1.3}, {"amplitude": 1.0, "rate": 1.0}
CRITICAL = {"omega_0": 0.1, "kappa_i": 0.035, "kappa_e": 0.035}  # the Jacobian is singular here
BINDING, BINDING_START = {"top": 10.0, "half_level": 2.0}, {"top": 8.0, "half_level": 1.0}
UPTAKE, UPTAKE_START = {"top_rate": 1.5, "half_level": 2.0}, {"top_rate": 1.0, "half_level": 1.0}
SWING = {"stiffness": 2.0, "drag": 0.3, "angle": 1.0}
SWING_START = {"stiffness": 1.8, "drag": 0.2, "angle": 0.9}
SPREAD = {"contact": 0.8, "onset": 0.3, "recovery": 0.2, "seed": 0.01}
SPREAD_START = {"contact": 0.7, "onset": 0.35, "recovery": 0.15, "seed": 0.015}
SWEEP, FINE_SWEEP = np.linspace(-0.5, 0.5, 200), np.linspace(-0.5, 0.5, 1000)
# Name -> the model, x, the truth, the start, and the noise's sd.
PROBLEMS = {
    "ring, 1,000 points": (lorentzian, FINE_SWEEP, RING, RING_START, 0.005),
    "ring, 200 points": (lorentzian, SWEEP, RING, RING_START, 0.005),
    "critical ring, 1,000 points": (lorentzian, FINE_SWEEP, CRITICAL, RING_START, 0.005),
    "critical ring, 200 points": (lorentzian, SWEEP, CRITICAL, RING_START, 0.005),
    "decay, 30 points": (decay, np.linspace(0, 4, 30), DECAY, DECAY_START, 0.03),
    "binding, 24 points": (binding, np.linspace(0.2, 12, 24), BINDING, BINDING_START, 0.3),
    "ODE, 2 parameters": (uptake_ode, np.linspace(0, 8, 25), UPTAKE, UPTAKE_START, 0.05),
    "ODE, 3 parameters": (pendulum_ode, np.linspace(0, 6, 40), SWING, SWING_START, 0.03),
    "ODE, 4 parameters": (epidemic_ode, np.linspace(0, 50, 30), SPREAD, SPREAD_START, 0.004),
}
LOOPED = 500  # data sets that the loop fits; its time for each does not depend on their number


def timed(function):
    started = time.process_time()
    result = function()
    return time.process_time() - started, result


def compare(model, x, truth, start, sigma, replicates, rounds):
    """Seconds a fit for the loop and for the run, and their largest gap in standard errors."""
    data = []

    def record(x, y):
        data.append(y)
        return truth

    scenario = cc.Scenario(
        truth=truth,
        x=x,
        generator=model,
        noise=cc.noise.Gaussian(sigma),
        solver=LeastSquares(model, start),
    )
    cc.run(scenario.replace(solver=record), replicates)
    data, guess = data[-replicates:][:LOOPED], list(start.values())  # the audit's calls come first
    cc.run(scenario, 10)  # imports are no part of either time
    loops, runs = [], []
    for _ in range(rounds):
        loops.append(timed(lambda: [curve_fit(model, x, y, guess, maxfev=9999)[0] for y in data]))
        runs.append(timed(lambda: cc.run(scenario, replicates)))
    ours = runs[0][1].replicates.pivot(index="replicate", columns="parameter")[:LOOPED]
    gap = (ours["estimate"][list(start)] - np.array(loops[0][1])) / ours["se"][list(start)]
    loop, run = (np.median([seconds for seconds, _ in timings]) for timings in (loops, runs))
    return loop / LOOPED, run / replicates, np.nanmax(np.abs(gap.to_numpy()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one round, not five")
    replicates, rounds = 5000, 1 if parser.parse_args().quick else 5
    print("| problem | `curve_fit`, µs | `cc.run`, µs | ratio | largest gap, se |")
    print("|---|---|---|---|---|")
    for name, problem in PROBLEMS.items():
        loop, run, gap = compare(*problem, replicates, rounds)
        print(f"| {name} | {1e6 * loop:.0f} | {1e6 * run:.1f} | {loop / run:.1f}× | {gap:.1e} |")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
