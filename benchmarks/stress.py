"""What `cc.stress` costs, and whether plain Monte Carlo agrees with its doses.

    python benchmarks/stress.py [SEEDS]

At each dose that it reports, 4,000 plain fits on fresh noise give the least coverage of any
parameter, to about 0.006. The limit is 0.85.
"""

import sys
import time
import warnings

import numpy as np
from scipy.optimize import curve_fit

import crimecheck as cc

LIMIT, PLAIN_FITS = 0.85, 4000


def decay(t, amplitude, rate):
    return amplitude * np.exp(-rate * t)


def lorentzian(x, height, centre, width, floor):
    return floor + height / (1 + ((x - centre) / width) ** 2)


def binding(dose, top, half):
    return top * dose / (half + dose)


def fitted(model, truth, x, sigma):
    start = [1.1 * value for value in truth.values()]
    return cc.Scenario(
        truth=truth,
        x=x,
        model=model,
        noise=cc.noise.Gaussian(sigma),
        solver=lambda x, y: curve_fit(model, x, y, p0=start),
    )


PROBLEMS = {
    "decay, 30 points": fitted(decay, {"amplitude": 2.0, "rate": 1.3}, np.linspace(0, 4, 30), 0.03),
    "Lorentzian, 200 points": fitted(
        lorentzian,
        {"height": 1.0, "centre": 0.4, "width": 0.8, "floor": 0.2},
        np.linspace(-5, 5, 200),
        0.02,
    ),
    "binding, 16 points on a log axis": fitted(
        binding, {"top": 3.0, "half": 2.0}, np.geomspace(0.03, 100, 16), 0.08
    ),
}


def plain_coverage(scenario, effect, row, dose):
    if effect in ("correlation", "tails", "outliers", "uneven"):
        dosed = scenario.replace(noise=cc.distort_noise(scenario.noise, **{effect: dose}))
    else:
        size = {row["wanders"]: dose} if effect == "wander" else dose
        dosed = scenario.replace(generator=cc.distort(scenario.model, **{effect: size}))
    summary = cc.run(dosed, PLAIN_FITS, seed=991).summary
    return (summary["coverage"] * (1 - summary["failed"])).min()


def main():
    seeds = next((int(word) for word in sys.argv[1:] if word != "--quick"), 1)
    print("| problem | effects | calls | seconds | coverage at its doses | surviving, least |")
    print("|---|---|---|---|---|---|")
    rough = []
    for name, scenario in PROBLEMS.items():
        for seed in range(seeds):
            started = time.process_time()
            result = cc.stress(scenario, seed=seed)
            seconds, table = time.process_time() - started, result.table
            breaks, survives = (
                [
                    plain_coverage(scenario, effect, row, row[column])
                    for effect, row in table[table["status"] == status].iterrows()
                    if effect != "wander" or status == "breaks"
                ]
                for status, column in (("breaks", "dose"), ("survives", "survives_to"))
            )
            print(
                f"| {name} | {len(breaks) + len(survives)} | {result.calls} | {seconds:.1f} "
                f"| {min(breaks):.3f} to {max(breaks):.3f} | {min(survives, default=np.nan):.3f} |"
            )
        for seed in range(10, 15):
            with warnings.catch_warnings(action="ignore"):  # that the budget is short
                quick = cc.stress(scenario, seed=seed, max_calls=60).table.query(
                    "status == 'breaks'"
                )
            ends = np.sort(quick[["lower", "upper"]].abs().to_numpy(), axis=1)
            full = table["dose"].abs().reindex(quick.index).to_numpy()
            rough += list((ends[:, 0] <= full) & (full <= ends[:, 1]))
    print(f"\nWith max_calls=60: {len(rough) / 15:.1f} doses a test, and {np.mean(rough):.0%} of")
    print("their intervals hold the dose that the full search found.")


if __name__ == "__main__":
    main()
