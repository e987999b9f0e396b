"""The simple machine's table, the nesting limits, and where a varying parameter ends up.

python benchmarks/bayesian_studies.py [--quick]
"""

import sys

import numpy as np
from scipy import stats

import crimecheck as cc
from crimecheck import solvers
from crimecheck.solvers.models.machine import CutGamma, frictionless

QUICK = "--quick" in sys.argv
NOISE = solvers.InverseGammaVariance(181 / 19, 8.5263e-4)
AMPLITUDE = solvers.InverseGammaVariance(2.6, 0.144)
# By independent quadrature: the mean and sd on noise-free data; then over 1,000 replicates the mean
# estimate, the mean sd and the coverage of 0.65.
MACHINE = {
    "none": "0.564746, 0.002936 | 0.5647, 0.0030, 0.000",
    "koh": "0.535726, 0.043196 | 0.5390, 0.0451, 0.033",
    "orthogonal": "0.565844, 0.000481 | 0.5658, 0.0007, 0.000",
    "equalities": "0.639188, 0.015080 | 0.6273, 0.0244, 0.907",
    "constrained": "0.6433, 0.0115 | 0.6438, 0.0150, 0.991",
}


def heading(*columns):
    print("\n| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|")


def machine():
    heading(
        "machine",
        "noise-free: mean, sd",
        "estimate, sd, coverage",
        "by quadrature",
        "by quadrature",
    )
    for name, reference in MACHINE.items():
        scenario = cc.load("machine/" + name.replace("equalities", "koh"))
        solver = scenario.solver
        if name == "equalities":
            options = {"sigma": NOISE, "amplitude": AMPLITUDE, "length": CutGamma(5, 5, 4)}
            facts = {"values": {0: 0}, "slopes": {0: 0}}
            solver = solvers.Constrained(frictionless, start={"theta": 1}, **facts, **options)
        solver.report = None
        clean, rng = scenario.generate(scenario.truth), np.random.default_rng(0)
        rows = []
        for _ in range(100 if QUICK else 1000):
            fit = solver(scenario.x, clean + 0.01 * rng.standard_normal(clean.size), rng)
            lower, upper = fit.limits()["theta"]
            rows.append([fit.mean["theta"], fit.se["theta"], lower < 0.65 < upper])
        solver.draws = 50_000
        exact, (mean, sd, coverage) = solver(scenario.x, clean), np.mean(rows, axis=0)
        print(
            f"| {name} | {exact.mean['theta']:.6f}, {exact.se['theta']:.6f} | "
            f"{mean:.4f}, {sd:.4f}, {coverage:.3f} | {reference} |"
        )


def nesting():
    heading("Functional at a long length, against", "gap in mean, in sds", "in sd")
    x, prior = np.linspace(0.2, 4, 31), {"theta": stats.norm(1, 0.5)}
    y = 0.65 * x / (1 + x / 20) + 0.01 * np.random.default_rng(0).standard_normal(x.size)
    scales = {"sigma": NOISE, "amplitude": AMPLITUDE, "length": CutGamma(5, 5, 4)}
    for limit in (solvers.KennedyOHagan, solvers.Orthogonal):
        nested = limit(frictionless, prior, **scales)(x, y)
        fit = solvers.Functional(
            frictionless,
            prior,
            orthogonal=limit is solvers.Orthogonal,
            variation=0.3,
            variation_length=1e5,
            draws=30_000 if QUICK else 300_000,
            **scales,
        )(x, y)
        mean = abs(fit.mean["theta_mean"] - nested.mean["theta"]) / nested.se["theta"]
        sd = abs(fit.se["theta_mean"] / nested.se["theta"] - 1)
        print(f"| {limit.__name__} | {mean:.1e} | {sd:.1e} |")


def decisive():
    """Recovered is the slope of the fitted variation on the true one: 1 is all of it."""
    heading("study", "parameter", "recovered", "rms error", "coverage", "varying", "δ")
    for name, knobs in [
        ("varying", {}),
        ("varying", {"ripple": 0}),
        ("varying", {"variation": 0.7, "length": 0.2}),
        ("identifiable", {}),
        ("identifiable", {"orthogonal": True}),
    ]:
        scenario = cc.load(f"functional/{name}", **knobs)
        fits = [cc.replay(scenario, replicate) for replicate in range(4 if QUICK else 20)]
        shares = np.mean([fit.shares()["share"].iloc[1:3] for fit in fits], axis=0)
        for parameter, truth in scenario.truth.items():
            if np.ndim(truth):
                values, centred = np.array([f.value[parameter] for f in fits]), truth - truth.mean()
                lower, upper = np.swapaxes([f.limits()[parameter] for f in fits], 0, 1)
                print(
                    f"| {name} {knobs or ''} | {parameter} | "
                    f"{np.mean(values @ centred) / (centred @ centred):.2f} | "
                    f"{np.sqrt(np.mean((values - truth) ** 2)):.3f} | "
                    f"{np.mean((lower < truth) & (truth < upper)):.2f} | "
                    f"{shares[0]:.2f} | {shares[1]:.2f} |"
                )


def emulation():
    heading("simulator", "table", "coverage with the emulator's error", "without it")
    simulators = {
        "a peak": lambda x, a, b: 1 / (1 + ((x - 2 * a) / b) ** 2),
        "a step": lambda x, a, b: np.tanh((x - 1.5 * a) / b),
        "a saturation": lambda x, a, b: a * x / (b + x),
    }
    for name, simulator in simulators.items():
        for runs, form in ((6, "curves"), (20, "curves"), (30, "values"), (100, "values")):
            hits = [emulated(simulator, runs, form, seed) for seed in range(2 if QUICK else 10)]
            covered = np.mean(hits, axis=(0, 1))
            print("| {} | {} {} | {:.2f} | {:.2f} |".format(name, runs, form, *covered), flush=True)


def emulated(simulator, runs, form, seed):
    """For five truths, whether the intervals cover, with the emulator's error and without."""
    x, rng = np.linspace(0, 5, 20), np.random.default_rng(seed)
    a, b, where = 0.5 + 2 * stats.qmc.LatinHypercube(3, seed=seed).random(runs).T
    if form == "curves":
        emulator = solvers.Emulator(x, {"a": a, "b": b}, simulator(x, a[:, None], b[:, None]))
    else:
        at = 2.5 * (where - 0.5)
        emulator = solvers.Emulator(at, {"a": a, "b": b}, simulator(at, a, b))
    both = [
        solvers.Bayesian(model, emulator.ranges, sigma=0.002, draws=200)
        for model in (emulator, emulator.__call__)
    ]
    hits = []
    for truth in rng.uniform(0.85, 2.15, (5, 2)):
        y = simulator(x, *truth) + 0.002 * rng.standard_normal(x.size)
        limits = np.array([list(solver(x, y).limits().values()) for solver in both])
        hits.append(np.mean((limits[..., 0] < truth) & (truth < limits[..., 1]), axis=1))
    return hits


if __name__ == "__main__":
    machine()
    nesting()
    decisive()
    emulation()
