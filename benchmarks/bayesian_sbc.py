"""Simulation-based calibration of each Bayesian solver on data from its own prior.

python benchmarks/bayesian_sbc.py [--quick]
"""

import sys
import time

import bayesian_peer as peer
import numpy as np
from scipy import stats

import crimecheck as cc

REPLICATES = 150 if "--quick" in sys.argv else 1000


def own_priors():
    for name in ("one, nonlinear", "three, nonlinear"):
        case = peer.CASES[name]
        at = {"at": {name: mean for name, (mean, _) in case.priors.items()}}
        for method in peer.METHODS:
            options = at if method == "Orthogonal" else {}
            yield f"{method}: {name}", peer.solver_of(method, case, draws=200, **options)
    yield "Functional: a varying rate", peer.functional_solver(draws=200)
    rates = np.linspace(0.4, 1.6, 5)
    emulator = cc.solvers.Emulator(peer.X, {"rate": rates}, peer.decay(peer.X, rates[:, None]))
    sigma = stats.lognorm(0.3, scale=0.005)
    yield "Bayesian: an emulator", cc.solvers.Bayesian(emulator, sigma=sigma, draws=200)


def narrowed(solver, factor):
    def overconfident(x, y, rng):
        draws = solver(x, y, rng).draws
        return cc.Estimate(draws={k: v.mean() + factor * (v - v.mean()) for k, v in draws.items()})

    return overconfident


def main():
    scenarios = {name: solver.prior_scenario(peer.X) for name, solver in own_priors()}
    honest = scenarios["KennedyOHagan: one, nonlinear"]
    scenarios["The same KennedyOHagan, with draws 30% too narrow"] = honest.replace(
        solver=narrowed(honest.solver, 0.7), model=honest.model
    )
    print(f"| solver, {REPLICATES:,} replicates | verdict | least p | failed | ms a fit |")
    print("|---|---|---|---|---|")
    for name, scenario in scenarios.items():
        began = time.process_time()
        result = cc.sbc(scenario, REPLICATES)
        milliseconds = (time.process_time() - began) / REPLICATES * 1e3
        print(
            f"| {name} | {result.verdict} | {result.summary['p'].min():.2g} | "
            f"{len(result.failures)} | {milliseconds:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
