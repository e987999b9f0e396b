"""What `cc.run` adds to a random simulator and to an external program.

python benchmarks/simulators.py [--quick]
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from scipy.optimize import curve_fit

import crimecheck as cc
from crimecheck.core.modules import import_file

QUICK = "--quick" in sys.argv
EXAMPLES = Path(__file__).parents[1] / "examples" / "simulators"


def cpu_seconds(job):
    """Of this process and its children, so that other work on the machine counts for little."""

    def clock():
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    started = clock()
    job()
    return clock() - started


def paired(first, second):
    """The seconds of two jobs, several times over, after both have warmed up."""
    pairs = [(cpu_seconds(first), cpu_seconds(second)) for _ in range(2 if QUICK else 4)]
    return pairs[1:]


def over_plain_loop(scenario, replicates, read):
    """`read(answer)` takes the estimates and their errors, as any loop must."""

    def loop():
        rng, rows = np.random.default_rng(0), []
        for _ in range(replicates):
            data = scenario.generator(scenario.x, rng, **scenario.truth)
            if scenario.noise is not None:
                data = data + rng.normal(0, scenario.noise.sigma, data.shape)
            rows.append(read(scenario.solver(scenario.x, data)))
        return np.mean(rows, axis=0)

    pairs = paired(lambda: cc.run(scenario, replicates), loop)
    ratio = statistics.median(ours / plain for ours, plain in pairs)
    microseconds = 1e6 * min(plain for _, plain in pairs) / replicates
    return f"{ratio:.2f}× ({replicates:,} replicates of {microseconds:,.0f} µs)"


def one_pool(t, amplitude, rate):
    return amplitude * np.exp(-rate * t)


def jittery():
    return cc.Scenario(
        truth={"amplitude": 2.0, "rate": 1.3},
        x=np.linspace(0, 4, 30),
        generator=lambda t, rng, amplitude, rate: rng.normal(amplitude, 0.04) * np.exp(-rate * t),
        noise=cc.noise.Gaussian(0.03),
        solver=lambda t, y: curve_fit(one_pool, t, y, p0=[1.0, 1.0]),
        model=one_pool,
    )


def beyond_the_program(calls):
    """A whole run with the C solver, against starting that program with its input ready."""
    scenario = import_file(EXAMPLES / "falling.py").falling()
    command, given = scenario.solver.command, b"1 4.9\n" * 10

    def bare():
        for _ in range(calls):
            subprocess.run(command, input=given, stdout=subprocess.DEVNULL, check=True)

    pairs = paired(lambda: cc.run(scenario, calls), bare)
    return f"{1e3 * statistics.median(ours - plain for ours, plain in pairs) / calls:.2f} ms"


if __name__ == "__main__":
    share = 0.2 if QUICK else 1
    choices = import_file(EXAMPLES / "choices.py").optimist(trials=100)
    lifetime = import_file(EXAMPLES / "lifetime.py").muons()
    print("| figure | measured |\n|---|---|")
    for label, scenario, replicates, read in [
        ("choices", choices, 1000, lambda fit: [*fit.value.values(), *fit.se.values()]),
        ("event lists, by iminuit", lifetime, 10_000, lambda fit: [*fit.values, *fit.errors]),
        ("gain jitter, by `curve_fit`", jittery(), 10_000, lambda f: [f[0], np.diag(f[1]) ** 0.5]),
    ]:
        cost = over_plain_loop(scenario, int(share * replicates), read)
        print(f"| `cc.run` over a plain loop: {label} | {cost} |", flush=True)
    extra = beyond_the_program(int(share * 500))
    print(f"| a call of an external program, beyond the program | {extra} |")
