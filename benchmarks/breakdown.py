"""The discrepancy analysis against closed forms and long plain runs. `--quick` for fewer seeds."""

import sys
import time
from pathlib import Path

import numpy as np
from scipy.optimize import brentq
from scipy.stats import norm

import crimecheck as cc
from crimecheck.core.registry import as_recipe
from crimecheck.solvers import LeastSquares

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
from decay import decay, one_pool

QUICK = "--quick" in sys.argv
SEEDS = 20 if QUICK else 200
LONG = 50_000 if QUICK else 400_000


def row(figure, measured):
    print(f"| {figure} | {measured} |", flush=True)


def crossing(build, low, high):
    """The dose of 85% coverage by plain Monte Carlo, from a parabola through three long runs."""
    doses = np.linspace(low, high, 3)
    coverage = [
        cc.run(build(dose), LONG, seed=10_000 + index).summary["coverage"].min()
        for index, dose in enumerate(doses)
    ]
    return brentq(np.polynomial.Polynomial.fit(doses, np.subtract(coverage, 0.85), 2), low, high)


def accuracy(name, function, knob, truth, seeds=SEEDS):
    started = time.process_time()
    found = [cc.breakdown(function, knob, seed=seed) for seed in range(seeds)]
    seconds = (time.process_time() - started) / seeds
    near = sum(abs(search.dose / truth - 1) <= 0.05 for search in found)
    held = sum(search.interval[0] <= truth <= search.interval[1] for search in found)
    calls = [search.calls for search in found]
    measured = (
        f"{near} of {seeds} within 5%; {held} intervals hold it; calls {np.median(calls):,.0f} "
        f"(most {max(calls):,}); {seconds:.2f} s"
    )
    row(f"breakdown, {name}", measured)


def batched_decay(slow):
    return decay(slow).replace(solver=LeastSquares(one_pool, {"amplitude": 1.0, "rate": 1.0}))


@cc.register("benchmark/no-model", ranges={"absorbed": (0.0, 4.0)})
def without_model(absorbed=0.0):
    scenario = cc.load("linear/projection", absorbed=absorbed)
    return scenario.replace(solver=Opaque(scenario.solver))


class Opaque:
    """A solver that does not show its model."""

    def __init__(self, solver):
        self.solver, self.fit_many = solver, solver.fit_many

    def __call__(self, x, y):
        return self.solver(x, y)


def breakdowns():
    z = norm.ppf(0.975)
    shift = brentq(lambda b: norm.cdf(z - b) - norm.cdf(-z - b) - 0.85, 0, 2)
    accuracy("linear/projection", "linear/projection", "absorbed", shift)
    accuracy("decay with curve_fit", decay, "slow", crossing(batched_decay, 0.007, 0.009))
    ring = as_recipe("ring/exact").with_knobs(n=200)
    finesse = crossing(lambda dose: ring.build(finesse=dose), 25.0, 29.0)
    accuracy("ring, 200 points", ring, "finesse", finesse)
    rho = crossing(correlated, 0.26, 0.34)
    accuracy("linear/correlated", "linear/correlated", "rho", rho, SEEDS // 4)
    accuracy("with no model", without_model, "absorbed", shift, SEEDS // 2)


def correlated(rho):
    return cc.load("linear/correlated", rho=rho)


def ring_coverage():
    gaps, replicates = [], LONG // 20
    for finesse in (20.0, 30.0, 100.0):
        scenario = cc.load("ring/exact", finesse=finesse)
        summary = cc.run(scenario, replicates).summary
        gap = cc.anatomy(scenario).table["coverage"] - summary["coverage"]
        gaps += list(gap.abs() / summary["coverage_mcse"])
    measured = f"largest of {len(gaps)} gaps: {max(gaps):.1f} errors ({replicates:,} replicates)"
    row("predicted coverage on the ring", measured)


def design():
    chosen = cc.choose_design("linear/curvature", 8)
    cubic = cc.load("linear/curvature", stiffening=0.3, power=3.0)
    robust, classic = (
        cc.run(cubic.replace(x=x), 10_000).summary.at["modulus", "rmse"]
        for x in (chosen.robust, chosen.d_optimal)
    )
    measured = f"{robust:.3f} against {classic:.3f}: {robust / classic:.2f}"
    row("robust over D-optimal RMSE, chosen on ε², run on ε³", measured)


if __name__ == "__main__":
    print("| figure | measured |\n|---|---|")
    ring_coverage()
    design()
    breakdowns()
