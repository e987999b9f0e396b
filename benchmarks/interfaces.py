"""Each feature through each interface, at the usual size and at ten times that.

    python benchmarks/interfaces.py [--quick] [part of a row's name ...]

Each job is a whole process, so start-up is included: processor seconds and peak memory.
"""

import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

# A sum of peaks, which nothing in the package was tuned on.
STUDY = """
import numpy as np
from scipy.optimize import curve_fit
import crimecheck as cc

def gaussians(x, heights):
    centres = np.linspace(0.1, 0.9, np.shape(heights)[-1])
    return heights @ np.exp(-((x - centres[:, None]) * len(centres) * 4) ** 2)

def peak(x, height, centre, width):
    return height * np.exp(-((x - centre) / width) ** 2)

@cc.register("peak", ranges={"tail": (0.0, 0.2)})
def one(points=100, tail=0.001):
    def nature(x, height, centre, width):
        u = ((x - centre) / width) ** 2
        return height * ((1 - tail) / np.exp(u) + tail / (1 + u))
    return cc.Scenario(
        truth={"height": 3.0, "centre": 0.47, "width": 0.11}, x=np.linspace(0, 1, points),
        generator=nature, noise=cc.noise.Gaussian(0.005 * points**0.5), model=peak,
        solver=lambda x, y: curve_fit(peak, x, y, [y.max(), x[y.argmax()], 0.2]))

def measured(points):
    scenario = one(points)
    return scenario.x, scenario.noise(scenario.generate(scenario.truth), np.random.default_rng(0))

def rivals(count):
    solver = one().solver
    return {f"from {k}": lambda x, y, k=k: solver(x[k:], y[k:]) for k in range(count)}

def many(parameters=4):
    return cc.Scenario(
        truth={"heights": 2 + np.sin(np.arange(parameters))}, x=np.linspace(0, 1, 400),
        generator=lambda x, heights: gaussians(x**1.001, heights), noise=cc.noise.Gaussian(0.05),
        solver=cc.solvers.LeastSquares(gaussians, {"heights": np.ones(parameters)}))
"""
SCRIPT = """
import sys
import numpy as np
from scipy.optimize import curve_fit
def model(x, a, b): return a * np.exp(-b * x)
x = np.linspace(0, 3, int(sys.argv[1]))
truth = np.array([2.5, 1.4])
y = model(x, *truth) + np.random.default_rng(0).normal(0, 0.02, x.size)
found = curve_fit(model, x, y)[0]
assert np.allclose(found, truth, rtol=0.1)
"""
TEST = """
import os, crimecheck as cc, study
def test_it(): cc.assert_recovers(study.one(int(os.environ["SIZE"])), rtol=0.02)
"""


def python(code):
    return ["-c", f"import crimecheck as cc, study; {code}"]


def command(words):
    return ["-m", "crimecheck", *words.split()]


ONE = "study.py::one --set points={n}"
NIGHT = command("run suite{n}.py -n 200 --store m{n}.db")
# Name, the usual size, the job, and what is run twice before it.
JOBS = [
    ("run, replicates (Python)", 2000, python("cc.run(study.one, {n})"), None),
    ("run, points (Python)", 1000, python("cc.run(study.one({n}), 1000)"), None),
    ("run, parameters (Python)", 4, python("cc.run(study.many({n}), 1000)"), None),
    ("run, field cells (command)", 100, command("run deconvolution/boxes --set cells={n}"), None),
    ("run, scenarios (command)", 5, command("run suite{n}.py -n 200"), None),
    ("run --report, points", 1000, command(f"run {ONE} -n 300 --report r.html"), None),
    (
        "run --variance-reduction, points",
        1000,
        command(f"run {ONE} -n 300 --variance-reduction"),
        None,
    ),
    ("audit a scenario, points", 10_000, command(f"audit {ONE}"), None),
    ("audit a script, points", 10_000, command("audit script.py -- {n}"), None),
    ("assert_recovers, points (pytest)", 1000, ["-m", "pytest", "-q", "test_it.py"], None),
    ("anatomy, points", 10_000, command(f"anatomy {ONE}"), None),
    ("detectability, points", 300, command(f"detectability {ONE}"), None),
    ("breakdown, points", 1000, command(f"breakdown {ONE} tail"), None),
    ("falsify, points", 300, command(f"falsify {ONE}"), None),
    ("sweep, doses", 5, command("sweep study.py::one --over tail=0:0.1:{n} -n 200"), None),
    ("design, candidates", 200, command(f"design {ONE} 8"), None),
    ("stress, points", 100, command(f"stress {ONE}"), None),
    ("stress a script, points", 1000, command("stress lifted{n}.py --effect gain"), None),
    (
        "assert_withstands, points (Python)",
        1000,
        python("cc.assert_withstands(study.one({n}), {'gain': 1e-4})"),
        None,
    ),
    (
        "benchmark, solvers (Python)",
        3,
        python("cc.benchmark(study.one, study.rivals({n}), 200)"),
        None,
    ),
    (
        "anchor, points (Python)",
        300,
        python("cc.anchor(*study.measured({n}), study.one().solver, model=study.peak)"),
        None,
    ),
    ("calibrate, standards", 100, command("calibrate standards{n}.csv --reading 3"), None),
    ("run --store, replicates", 2000, command("run study.py::one -n {n} --store s{n}.db"), None),
    ("compare, stored runs", 5, command("compare m{n}.db"), NIGHT),
    ("report, stored runs", 5, command("report m{n}.db"), NIGHT),
    ("verify, stored runs", 5, command("verify m{n}.db"), NIGHT),
]


def measure(words, size, folder):
    """Processor seconds, with children, and peak megabytes."""
    settings = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "SIZE": str(size)}
    words = [word.replace("{n}", str(size)) for word in words]
    process = subprocess.Popen(
        [sys.executable, *words], cwd=folder, env=os.environ | settings, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in (0, 1, 3):
        sys.exit(f"{words} ended with status {process.returncode}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main(folder):
    files = {"study.py": STUDY, "script.py": SCRIPT, "test_it.py": TEST}
    for count in (5, 50):
        cases = "".join(
            f"@cc.register('case/{i}')\ndef case{i}(): return study.one({100 + i})\n"
            for i in range(count)
        )
        files[f"suite{count}.py"] = f"import crimecheck as cc, study\n{cases}"
    for count in (1000, 10_000):
        files[f"lifted{count}.py"] = SCRIPT.replace("int(sys.argv[1])", str(count))
    for count in (100, 1000):
        lines = (f"{row % 10},{row % 10 + math.sin(row**2) / 20}\n" for row in range(count))
        files[f"standards{count}.csv"] = "x,y\n" + "".join(lines)
    for name, text in files.items():
        Path(folder, name).write_text(text)
    wanted = [word for word in sys.argv[1:] if word != "--quick"]
    print("| job | usual size | seconds | at ten times | MB at ten times |\n|---|---|---|---|---|")
    for words in ("--help", "list"):
        seconds = min(measure(command(words), 0, folder)[0] for _ in range(3))
        print(f"| `crimecheck {words}` | | {seconds:.2f} | | |")
    for name, size, job, first in JOBS[:3] if "--quick" in sys.argv else JOBS:
        if not wanted or any(word in name for word in wanted):
            results = []
            for count in (size, 10 * size):
                for _ in range(2 if first else 0):
                    measure(first, count, folder)
                results.append(measure(job, count, folder))
            (small, _), (large, megabytes) = results
            print(
                f"| {name} | {size:,} | {small:.1f} | {large:.1f} | {megabytes:.0f} |", flush=True
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
