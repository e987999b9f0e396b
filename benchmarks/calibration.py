"""Speed of inverse prediction and of the table reader, on one core."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import brentq

import crimecheck as cc
from crimecheck.generators.transducer import Transducer
from crimecheck.solvers import calibrate


def best_times(*jobs, rounds=5):
    """Interleaved, so that a busy machine slows all of them alike."""
    times = np.zeros((rounds, len(jobs)))
    for turn, index in np.ndindex(times.shape):
        start = time.process_time()
        jobs[index]()
        times[turn, index] = time.process_time() - start
    return times.min(axis=0)


def brentq_loop(coefficients, readings):
    """The peer at its best: Horner's rule on plain floats, with the draws made beforehand."""

    def miss(x, c, y):
        return c[0] + x * (c[1] + x * (c[2] + x * (c[3] + x * c[4]))) - y

    return [brentq(miss, 1.5, 10.5, args=pair) for pair in zip(coefficients, readings, strict=True)]


def monte_carlo(fit, rng, draws, with_curve):
    looped = 5000
    curves = rng.multivariate_normal(fit.coefficients, with_curve * fit.cov, looped).tolist()
    readings = rng.normal(11, 1, looped).tolist()
    options = {} if with_curve else {"calibration_error": False, "reading_sigma": 1.0}
    peer, ours = best_times(
        lambda: brentq_loop(curves, readings),
        lambda: fit.simulate(11, draws=draws, **options).interval,
    )
    what = "reading and curve" if with_curve else "reading"
    ratio = peer / looped * draws / ours
    return f"Monte Carlo, {draws:,} draws of the {what}, against brentq", f"{ratio:.0f}×"


def own_model(x, rng):
    def binding(x, top, half):
        return top * x / (half + x)

    y = binding(x, 2, 4) + 0.01 * rng.standard_normal(len(x))
    fit = calibrate(x, y, model=binding, start={"top": 1, "half": 1})
    curves = rng.multivariate_normal(fit.coefficients, fit.cov, 5000)
    draws = [tuple(each) for each in np.c_[curves, rng.normal(1, 0.01, 5000)].tolist()]

    def miss(x, top, half, y):
        return binding(x, top, half) - y

    peer, ours = best_times(
        lambda: [brentq(miss, 1.5, 10.5, args=each) for each in draws],
        lambda: fit.simulate(1.0, draws=10**6).interval,
    )
    return "The same, for a user's nonlinear model", f"{peer * 200 / ours:.0f}×"


def main():
    rng = np.random.default_rng(0)
    x = np.linspace(1.5, 10.5, 19)
    fit = calibrate(x, Transducer().response(x) + rng.standard_normal(19), 4)
    cases = [(5000, True), (20_000, True), (10**6, False), (10**6, True)]
    rows = [monte_carlo(fit, rng, draws, with_curve) for draws, with_curve in cases]
    rows.append(own_model(x, rng))
    readings = rng.uniform(5, 125, 10**6)
    for interval in ("inversion", "wald"):
        (took,) = best_times(lambda i=interval: fit.predict(readings, interval=i), rounds=2)
        rows.append((f"A million readings, {interval} intervals", f"{took:.2f} s"))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "big.csv"
        table = pd.DataFrame(rng.normal(size=(10**6, 2)), columns=["estimate", "se"])
        table.assign(method="mine").to_csv(path, sep=";", decimal=",", index=False)
        (took,) = best_times(lambda: cc.read_table(path), rounds=2)
    rows.append(("Reading a million rows, with decimal commas", f"{took:.2f} s"))
    print("| figure | measured |\n|---|---|")
    for row in rows:
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
