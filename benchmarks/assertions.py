"""How often `cc.assert_recovers` errs, and how many solver calls it takes, over many seeds.

The solver is `curve_fit` on the two-pool decay. Each fault is put into one parameter alone, with
the model exactly right, so that its size is known. Calls are counted inside the solver.
"""

import argparse
import statistics
import subprocess
import sys
from collections import Counter

import numpy as np
from scipy import stats
from scipy.optimize import curve_fit

import crimecheck as cc

SCATTER = 0.0215  # of the fitted rate
calls = Counter()


def one_pool(t, amplitude, rate):
    return amplitude * np.exp(-rate * t)


def decay(slow=0.0, coverage=0.95, shift=0.0, failing=0.0, jitter=0.0, wild=None, model=one_pool):
    narrowing = stats.t.ppf((1 + coverage) / 2, 28) / stats.t.ppf(0.975, 28)

    def two_pools(t, amplitude, rate):
        return amplitude * ((1 - slow) * np.exp(-rate * t) + slow * np.exp(-0.3 * t))

    def fit(t, y, rng):
        calls["solver"] += 1
        if rng.random() < failing:
            raise RuntimeError("no convergence")
        values, cov = curve_fit(one_pool, t, y, p0=[2.0, 1.0])
        values[1] += shift + jitter * rng.normal() + 2.6 * bool(wild and wild(values[1], rng))
        return values, cov * np.outer([1, narrowing], [1, narrowing])

    return cc.Scenario(
        truth={"amplitude": 2.0, "rate": 1.3},
        x=np.linspace(0, 4, 30),
        generator=two_pools,
        noise=cc.noise.Gaussian(0.03),
        solver=fit,
        model=model,
    )


def cosines(count=12):
    names = [f"c{k}" for k in range(count)]
    basis = np.cos(np.outer(np.linspace(0, np.pi, 60), range(count)))
    inverse = np.linalg.pinv(basis)

    def series(x, **c):
        return basis @ [c[name] for name in names]

    def fit(x, y):
        calls["solver"] += 1
        se = 0.1 * np.linalg.norm(inverse, axis=1)
        value, se = (dict(zip(names, each, strict=True)) for each in (inverse @ y, se))
        return cc.Estimate(value=value, se=se)

    truth, noise = dict.fromkeys(names, 1.0), cc.noise.Gaussian(0.1)
    return cc.Scenario(truth=truth, x=None, generator=series, noise=noise, solver=fit, model=series)


def drawn(error=lambda amplitude: 0.0):
    """The amplitude is drawn, and the rate has this `error` at each."""
    scenario = decay()

    def fit(t, y, rng):
        values, cov = scenario.solver(t, y, rng)
        values[1] += error(values[0] - 2.0)
        return values, cov

    truth = {"amplitude": stats.uniform(1.0, 2.0), "rate": 1.3}
    return scenario.replace(truth=truth, solver=fit, model=one_pool)


def short_and_sure(factor):
    """Five points, so three degrees of freedom, and error bars scaled by `factor`."""

    def fit(t, y):
        calls["solver"] += 1
        values, cov = curve_fit(one_pool, t, y, p0=[2.0, 1.0])
        return values, cov * factor**2

    return decay().replace(x=np.array([0, 0.4, 0.8, 1.5, 2.5]), solver=fit, model=one_pool)


def lifetimes(trap=np.inf):
    """A random simulator of event times. An estimate above `trap` jumps by 5."""

    def events(x, rng, lifetime):
        return rng.exponential(lifetime, rng.poisson(200))

    def fit(x, times):
        calls["solver"] += 1
        value, se = times.mean() + 5 * (times.mean() > trap), times.mean() / np.sqrt(times.size)
        return cc.Estimate(value={"lifetime": value}, se={"lifetime": se})

    return cc.Scenario(truth={"lifetime": 2.0}, x=None, generator=events, noise=None, solver=fit)


def extreme(rate, rng):
    return rate > 1.3 + 2.054 * SCATTER


def unlucky(rate, rng):
    return rng.random() < 0.02


def ripples(amplitude):
    """Their mean size is 0.052, which is twice 2% of the rate."""
    return 0.052 * np.pi / 2 * np.sin(3 * np.pi * amplitude)


def pocket(amplitude):
    return 0.52 * (0.3 < amplitude < 0.38)


RTOL = {"rtol": 0.02}
BIAS = {"rtol": {"rate": 0.02}, "level": None, "max_calls": 350}
SHORT = RTOL | {"max_calls": 350}
TIGHT = {"atol": {"rate": SCATTER / 4}, "level": None}
# label, scenario, arguments, share of the seeds, target
CASES = [
    ("sound (slow=0.002)", decay(slow=0.002), RTOL, 1, "≥ 99.9% pass, ≤ 135 calls"),
    ("sound, no `model`", decay(slow=0.002, model=None), RTOL, 0.1, "≥ 99.9% pass"),
    ("sound, 12 parameters", cosines(), RTOL, 0.05, "≥ 99.9% pass"),
    ("sound, a drawn truth", drawn(), RTOL, 0.05, "≥ 99.9% pass"),
    ("sound, five points", short_and_sure(1), RTOL, 0.05, "≥ 99.9% pass"),
    ("sound, a random simulator", lifetimes(), RTOL, 0.05, "≥ 99.9% pass"),
    ("0.5% of fits fail", decay(failing=0.005), RTOL, 0.15, "pass"),
    ("coverage 0.5", decay(coverage=0.5), RTOL, 0.15, "≤ 25 calls"),
    ("coverage 0.85", decay(coverage=0.85), RTOL, 0.15, "≤ 1% pass"),
    ("five points, error bars of two thirds", short_and_sure(2 / 3), RTOL, 0.05, "≤ 1% pass"),
    ("5% of fits fail", decay(failing=0.05), RTOL, 0.15, "≤ 1% pass"),
    ("twice the bias allowed", decay(shift=SCATTER / 2), TIGHT, 0.15, "≤ 1% pass"),
    ("the same, no `model`", decay(shift=SCATTER / 2, model=None), TIGHT, 0.1, "≤ 1% pass"),
    (
        "the same, a noisy solver",
        decay(shift=SCATTER / 2, jitter=SCATTER),
        TIGHT,
        0.05,
        "≤ 1% pass",
    ),
    ("the same, following another truth", drawn(lambda a: 0.104 * a), BIAS, 0.05, "≤ 1% pass"),
    ("the same, in three ripples along it", drawn(ripples), BIAS, 0.05, "≤ 1% pass"),
    ("the same, from 2% of a simulator's data", lifetimes(2.3), SHORT, 0.05, "≤ 1% pass"),
    ("the same, all from 2% of extreme data", decay(wild=extreme), SHORT, 0.1, "≤ 1% pass"),
    ("the same, all from 2% of fits at random", decay(wild=unlucky), SHORT, 0.05, "≤ 1% pass"),
    ("20 times the bias allowed, on 4% of a drawn range", drawn(pocket), BIAS, 0.05, "≤ 1% pass"),
]


def outcome(scenario, seed, arguments):
    try:
        cc.assert_recovers(scenario, seed=seed, allow_crime="a known fault", **arguments)
    except cc.Undecided:
        return "undecided"
    except AssertionError:
        return "failed"
    return "passed"


def loading():
    """Milliseconds to import the plugin once pytest is up, and the heavy modules that it brings."""
    code = (
        "import sys, time, pytest; started = time.process_time(); import crimecheck.plugin; "
        "print(1000 * (time.process_time() - started), "
        "*{'numpy', 'scipy', 'pandas', 'matplotlib'} & set(sys.modules))"
    )
    runs = [subprocess.check_output([sys.executable, "-c", code], text=True) for _ in range(7)]
    return statistics.median(float(run.split()[0]) for run in runs), runs[0].split()[1:]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a twentieth of the seeds")
    parser.add_argument("--seeds", type=int, default=2000, help="for the first row")
    options = parser.parse_args()
    seeds = options.seeds // 20 if options.quick else options.seeds
    print("| solver | seeds | passed | failed | undecided | mean calls | target |")
    print("|---|---|---|---|---|---|---|")
    for label, scenario, arguments, share, target in CASES:
        calls.clear()
        count = round(seeds * share)
        seen = Counter(outcome(scenario, seed, arguments) for seed in range(count))
        counts = " | ".join(f"{seen[word]:,}" for word in ("passed", "failed", "undecided"))
        mean = calls["solver"] / count
        print(f"| {label} | {count:,} | {counts} | {mean:.0f} | {target} |", flush=True)
    milliseconds, heavy = loading()
    print(f"\nLoading the plugin: {milliseconds:.1f} ms (target: 20).")
    print(f"Heavy modules that it imports: {', '.join(heavy) or 'none'}.")


if __name__ == "__main__":
    main()
