"""Whether `calibrate` sees uneven scatter, on drawn tables of standards and drawn noise laws.

python benchmarks/calibration_scatter.py [--quick | TABLES [SEED]]
"""

import sys

import numpy as np
import pandas as pd
from scipy import stats

from crimecheck.solvers import calibrate

# An interval that covers less often than this is plainly wrong: three times the misses it claims.
POOR_COVERAGE = 0.85
REPLICATES = 500  # of the check of coverage

# Name -> the standard deviation at a level u from 0 to 1, which grows `ratio`-fold.
LAWS = {
    "two components": lambda u, ratio: np.hypot(1, np.sqrt(ratio**2 - 1) * u),
    "linear": lambda u, ratio: 1 + (ratio - 1) * u,
    "counts": lambda u, ratio: np.sqrt(1 + (ratio**2 - 1) * u),
}
# These had no part in choosing the method or its numbers.
LAWS_KEPT_ASIDE = {
    "Horwitz": lambda u, ratio: (1 + (ratio ** (1 / 0.85) - 1) * u) ** 0.85,
    "exponential": lambda u, ratio: ratio**u,
    "quadratic": lambda u, ratio: 1 + (ratio - 1) * u**2,
    "levelling off": lambda u, ratio: 1 + (ratio - 1) * 1.3 * u / (0.3 + u),
}


def draw_table(rng, law, ratio):
    """Five to ten levels, evenly or in a dilution series, read two to five times each."""
    count, repeats = rng.integers(5, 11), rng.integers(2, 6)
    levels = np.linspace(0, 1, count)
    if rng.random() < 0.5:
        levels = np.geomspace(10 ** -rng.uniform(1.5, 3.5), 1, count)
    degree = rng.integers(1, 3)
    curve = np.polynomial.Polynomial([rng.uniform(0, 0.3), 1, -0.25][: degree + 1])
    top_noise = rng.uniform(0.003, 0.08)

    def deviation(x):
        return top_noise / ratio * law((x - levels[0]) / (1 - levels[0]), ratio)

    x = np.repeat(levels, repeats)
    return x, curve(x) + deviation(x) * rng.standard_normal(x.size), degree, curve, deviation


def true_coverage(fit, curve, deviation, inputs):
    """The chance that a new reading at each input falls within this calibration's band."""
    low, high = fit.band(inputs)
    reading = stats.norm(curve(inputs), deviation(inputs))
    return reading.cdf(high) - reading.cdf(low)


def unweighted_coverage(x, degree, deviation, inputs, rng, tables=400):
    """That of the textbook interval, over tables with this design and law, at its worst input."""
    basis, new = np.vander(x, degree + 1), np.vander(inputs, degree + 1)
    errors = deviation(x) * rng.standard_normal((tables, x.size))
    inverse, df = np.linalg.pinv(basis), x.size - degree - 1
    s = np.linalg.norm(errors - errors @ (basis @ inverse), axis=1, keepdims=True) / np.sqrt(df)
    half = stats.t.ppf(0.975, df) * s * np.sqrt(1 + np.sum((new @ inverse) ** 2, axis=1))
    off, reading = errors @ (new @ inverse).T, stats.norm(0, deviation(inputs))
    return np.mean(reading.cdf(off + half) - reading.cdf(off - half), axis=0).min()


def outcomes(laws, tables, seed):
    """A row for each table. One in three has even scatter; the others' grows 2- to 300-fold."""
    rng, rows = np.random.default_rng(seed), []
    for number in range(tables):
        name = rng.choice(list(laws))
        ratio = 1.0 if number % 3 == 0 else np.exp(rng.uniform(np.log(2), np.log(300)))
        x, y, degree, curve, deviation = draw_table(rng, laws[name], ratio)
        fit, inputs = calibrate(x, y, degree), np.quantile(x, [0.0, 0.5, 1.0])
        is_silent = not (fit.learnt_weights or fit.caution)
        rows.append(
            {
                "law": name,
                "ratio": ratio,
                "points": x.size,
                "assumed": bool(fit.assumption),
                "holds": is_silent and fit.coverage(inputs, replicates=REPLICATES).ok,
                "weighted": fit.learnt_weights,
                "cautioned": bool(fit.caution),
                "textbook": unweighted_coverage(x, degree, deviation, inputs, rng),
            }
            | dict(
                zip(
                    ("low", "middle", "top"),
                    true_coverage(fit, curve, deviation, inputs),
                    strict=True,
                )
            )
        )
    return pd.DataFrame(rows)


def figures(table):
    silent = ~table["weighted"] & ~table["cautioned"]
    poor = table["textbook"] < POOR_COVERAGE
    counted = {
        "poor tables that get neither weights nor a caution": silent[poor],
        "poor tables with no word on their scatter": (silent & ~table["assumed"])[poor],
        "poor tables whose intervals are said to hold": table.loc[poor, "holds"],
        "even tables that get neither weights nor a caution": silent[table["ratio"] == 1],
        "even tables whose intervals are said to hold": table.loc[table["ratio"] == 1, "holds"],
        "even tables that are weighted": table.loc[table["ratio"] == 1, "weighted"],
        "uneven tables that are weighted": table.loc[table["ratio"] > 1, "weighted"],
    }
    covered = table.loc[table["weighted"], ["low", "middle", "top"]].mean()
    return {name: f"{hits.sum():,} of {len(hits):,}" for name, hits in counted.items()} | {
        "their 95% intervals cover, at the lowest, middle and top standard": ", ".join(
            f"{share:.1%}" for share in covered
        )
    }


QUICK_DRAWS = 100


def main(tables=3000, seed=0):
    used, aside = (figures(outcomes(laws, tables, seed)) for laws in (LAWS, LAWS_KEPT_ASIDE))
    print("| figure | laws used in design | laws kept aside |\n|---|---|---|")
    for name in used:
        print(f"| {name} | {used[name]} | {aside[name]} |")


if __name__ == "__main__":
    main(*([QUICK_DRAWS] if "--quick" in sys.argv else map(int, sys.argv[1:])))
