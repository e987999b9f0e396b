"""The Bayesian solvers beside emcee on the same posteriors: speed and agreement.

python benchmarks/bayesian.py [--quick]

Our time is the mean over 200 data sets, set-up included, at 1,000 effective draws or more. emcee's
is that of one long chain after its warm-up, scaled to 1,000 effective draws of the first parameter.
"""

import sys
import time

import bayesian_peer as peer
import numpy as np

QUICK = "--quick" in sys.argv
REPLICATES, STEPS = (40, 1200) if QUICK else (200, 4000)


def compare(label, solver, case, posterior, curves=None):
    fits, seconds = [], []

    def our_turn(tenth):
        data = {seed: case.data(seed) for seed in range(tenth, REPLICATES, 10)}
        began = time.process_time()
        fits.extend(solver(peer.X, y, seed) for seed, y in data.items())
        seconds.append(time.process_time() - began)

    chain = peer.run_emcee(*posterior, STEPS, between=our_turn)
    ours = sum(seconds) / REPLICATES
    assert min(fit.effective_draws for fit in fits) >= 1000
    theirs = chain.seconds * 1000 / chain.effective
    draws = np.column_stack([fits[0].draws[name] for name in case.priors])
    mean, sd = peer.gaps(draws, curves(chain.rows) if curves else chain.rows[:, : draws.shape[1]])
    print(
        f"| {label} | {ours * 1e3:.1f} | {theirs * 1e3:,.0f} | {theirs / ours:.0f}× | "
        f"{mean:.3f} | {sd:.3f} | {chain.effective**-0.5:.3f} |",
        flush=True,
    )


def main():
    first = peer.CASES["three, nonlinear"]
    for method, case in (("Orthogonal", first), ("Bayesian", peer.CASES["one, linear"])):
        peer.solver_of(method, case)(peer.X, case.data(0))  # imports are not part of a fit
    print("| case | ms | emcee, ms | ratio | gap in mean | in sd | emcee's error |")
    print("|---|---|---|---|---|---|---|")
    for name, case in peer.CASES.items():
        for method in peer.METHODS:
            compare(
                f"{method}: {name}",
                peer.solver_of(method, case),
                case,
                peer.posterior_of(method, case, case.data(0)),
            )
    *posterior, rates = peer.functional_posterior(peer.VARYING.data(0))
    compare(
        "Functional: a varying rate",
        peer.functional_solver(draws=2000),
        peer.VARYING,
        posterior,
        rates,
    )


if __name__ == "__main__":
    main()
