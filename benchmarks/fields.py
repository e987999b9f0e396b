"""The linear field solvers against one SciPy solve for each replicate, on the same data.

Ours is timed from the raw matrix, so it pays for its factorisation. The peer is handed its normal
equations ready made, and the weight or rank that ours had to find. It is timed on the first
replicates and scaled up. Times are processor time on one core, the median of interleaved rounds.
"""

import argparse
import time

import numpy as np
import scipy.linalg
import scipy.sparse
from threadpoolctl import threadpool_limits

import crimecheck as cc
from crimecheck.solvers import ApproximationError, LinearGaussian, Tikhonov, TruncatedSVD
from crimecheck.solvers.fields.prior import exponential_covariance
from crimecheck.solvers.models.blur import kernel_matrix, midpoints

REPLICATES = 1000


def timed(function):
    """The processor's seconds, and what the function gave."""
    started = time.process_time()
    result = function()
    return time.process_time() - started, result


def contests(scenario):
    """Label -> (our solver's constructor, the peer's fit of one data set given our estimate)."""
    matrix, sigma = scenario.model.matrix, scenario.noise.sigma
    full = matrix.toarray() if scipy.sparse.issparse(matrix) else matrix
    gram, identity = full.T @ full / sigma**2, np.eye(full.shape[1])
    prior = exponential_covariance(np.linspace(0, 1, len(identity)), 0.2)
    precision = gram + np.linalg.inv(prior)

    def tikhonov(y, ours):
        system = gram + ours["weight"] ** 2 * identity
        return scipy.linalg.solve(system, matrix.T @ y / sigma**2, assume_a="pos")

    def truncated(y, ours):
        left, values, right = scipy.linalg.svd(full, full_matrices=False)
        rank = int(ours["rank"])
        return (y @ left[:, :rank] / values[:rank]) @ right[:rank]

    def posterior(y, ours):
        return scipy.linalg.solve(precision, matrix.T @ y / sigma**2, assume_a="pos")

    return {
        "Tikhonov, fixed weight": (lambda: Tikhonov(matrix, 10.0, sigma=sigma), tikhonov),
        "Tikhonov, GCV": (lambda: Tikhonov(matrix, "gcv", sigma=sigma), tikhonov),
        "TruncatedSVD, GCV": (lambda: TruncatedSVD(matrix, "gcv", sigma=sigma), truncated),
        "LinearGaussian": (lambda: LinearGaussian(matrix, prior_cov=prior, sigma=sigma), posterior),
    }


def correction(scenario):
    x, coarse, sigma = scenario.x, scenario.model.matrix, scenario.noise.sigma
    cells = coarse.shape[1]
    finer = x | {"edges": np.linspace(0, 1, 3 * cells + 1)}
    fine, projection = kernel_matrix(finer), np.kron(np.eye(cells), np.full(3, 1 / 3))
    prior = exponential_covariance(midpoints(finer["edges"]), 0.2)
    error, cross = fine - coarse @ projection, projection @ prior @ projection.T @ coarse.T
    total = coarse @ cross + error @ prior @ error.T + sigma**2 * np.eye(len(coarse))
    return (
        lambda: ApproximationError(coarse, fine, projection, prior_cov=prior, sigma=sigma),
        lambda y, ours: cross @ scipy.linalg.solve(total, y, assume_a="pos"),
    )


def race(make, peer, ys, sample, rounds):
    ratios = []
    for _ in range(rounds):
        seconds, ours = timed(lambda: make().fit_many(None, ys).value)
        rows = [{name: each[row] for name, each in ours.items()} for row in range(sample)]
        theirs, fields = timed(lambda rows=rows: list(map(peer, ys, rows)))
        ratios.append(theirs * len(ys) / sample / seconds)
    return np.median(ratios), np.std(fields - ours["field"][:sample]) / np.std(fields)


def speed(quick):
    problems = {
        "128 × 64": (cc.load("deconvolution/boxes"), 100),
        "128 × 128": (cc.load("deconvolution/boxes", cells=128), 50),
        "512 × 256": (cc.load("deconvolution/boxes", cells=256, n=512), 10),
    }
    if not quick:
        problems["2,745 × 1,024, sparse"] = (cc.load("tomography/shepp-logan"), 2)
    print("| matrix | solver | speed-up | relative difference |\n|---|---|---|---|")
    for size, (scenario, sample) in problems.items():
        clean = scenario.generate(scenario.truth).ravel()
        ys = scenario.noise.sample(clean, REPLICATES, np.random.default_rng(0))
        entries = contests(scenario)
        if "kernel" in scenario.x:
            entries["ApproximationError"] = correction(scenario)
        for label, (make, peer) in entries.items():
            ratio, difference = race(make, peer, ys, sample, 5 if sample > 2 else 3)
            print(f"| {size} | {label} | {ratio:.0f}× | {difference:.0e} |")


def approximation_error():
    print("\n| noise | crime | error ignored | enhanced | full |\n|---|---|---|---|---|")
    for sigma in (0.1, 0.01, 0.001):
        ignored = cc.run(cc.load("deconvolution/rough", sigma=sigma), 4000, twin=True)
        runs = [ignored.twin, ignored] + [
            cc.run(cc.load("deconvolution/corrected", sigma=sigma, form=form), 4000)
            for form in ("enhanced", "full")
        ]
        cells = [
            f"{np.sqrt(np.mean(run.fields['signal'].rmse ** 2)):.4f}, "
            f"{run.summary['coverage'].item():.1%}"
            for run in runs
        ]
        print(f"| {sigma} | {' | '.join(cells)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="leave out the largest matrix")
    with threadpool_limits(1):
        speed(parser.parse_args().quick)
        approximation_error()
