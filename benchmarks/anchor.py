"""How often `cc.anchor` passes a wrong fit, and a sound one, on drawn line shapes and noise laws.

python benchmarks/anchor.py [--quick | CASES [SEED]]
"""

import sys
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats

import crimecheck as cc
from crimecheck.solvers import LeastSquares

TOLERANCE = 0.1
CLEAR, FAINT = (30, 500), (10, 30)  # the signal's top over the noise


def gaussian(x, area, centre, width):
    return area * np.exp(-0.5 * ((x - centre) / width) ** 2) / (width * np.sqrt(2 * np.pi))


def lorentzian(x, area, centre, width):
    return area * width / np.pi / ((x - centre) ** 2 + width**2)


def decay(x, amplitude, rate):
    return amplitude * np.exp(-rate * x)


def binding(x, top, half):
    return top * x / (half + x)


# Model -> its parameters, and the one that is judged. Nature is written in the same units.
BELIEFS = {
    gaussian: ({"area": 1.0, "centre": 20.0, "width": 1.0}, "area"),
    lorentzian: ({"area": 1.0, "centre": 20.0, "width": 1.0}, "area"),
    decay: ({"amplitude": 1.0, "rate": 1.0}, "rate"),
    binding: ({"top": 1.0, "half": 1.0}, "top"),
}

# Name -> (the model that is fitted, nature). For a peak, x is the distance from its centre. The
# dose d runs from 0 to 1, and the judged quantity is always 1.
SHAPES = {
    "Voigt as Gaussian": (gaussian, lambda x, d: special.voigt_profile(x, 1, 1.5 * d)),
    "Voigt as Lorentzian": (lorentzian, lambda x, d: special.voigt_profile(x, 1.5 * d, 1)),
    "a tailing peak": (gaussian, lambda x, d: stats.exponnorm.pdf(x, 0.1 + 5 * d)),
    "a peak on a pedestal": (gaussian, lambda x, d: stats.norm.pdf(x) + 0.06 * d),
    "a slow pool": (decay, lambda x, d: (1 - d / 4) * np.exp(-x) + d / 4 * np.exp(-x / 5)),
    "a saturating detector": (decay, lambda x, d: np.exp(-x) / (1 + d * np.exp(-x))),
}
# These had no part in choosing the rules or their numbers.
SHAPES_KEPT_ASIDE = {
    "Pearson VII as Gaussian": (gaussian, lambda x, d: stats.t.pdf(x, 1 / (0.01 + d))),
    "a broad foot": (
        gaussian,
        lambda x, d: (1 - d / 2) * stats.norm.pdf(x) + d / 2 * stats.norm.pdf(x, 0, 4),
    ),
    "a satellite": (gaussian, lambda x, d: stats.norm.pdf(x) + d / 2 * stats.norm.pdf(x, 2.5)),
    "a curved background": (
        lorentzian,
        lambda x, d: stats.cauchy.pdf(x) + 0.04 * d * np.cos(x / np.ptp(x) * 2),
    ),
    "a stretched exponential": (
        decay,
        lambda x, d: np.exp(-((x * special.gamma(1 + 1 / (1 - d / 2))) ** (1 - d / 2))),
    ),
    "cooperative binding": (binding, lambda x, d: x ** (1 + 1.5 * d) / (1 + x ** (1 + 1.5 * d))),
}


def _unit(errors):
    return errors / np.sqrt(np.mean(errors**2))


def _ar1(y, rng, low, high):
    return cc.noise.AR1(1.0, rng.uniform(low, high))(0 * y, rng)


# Name -> errors of about unit size, for the clean signal y.
NOISES = {
    "white": lambda y, rng: rng.standard_normal(y.size),
    "AR(1)": lambda y, rng: _ar1(y, rng, 0.2, 0.9),
    "proportional": lambda y, rng: _unit((0.1 + y / y.max()) * rng.standard_normal(y.size)),
    "heavy tails": lambda y, rng: rng.standard_t(4, y.size) / np.sqrt(2),
}
NOISES_KEPT_ASIDE = {
    "shot": lambda y, rng: _unit(np.sqrt(0.02 + y / y.max()) * rng.standard_normal(y.size)),
    "smoothed": lambda y, rng: _unit(np.convolve(rng.normal(size=y.size + 2), [1, 2, 1], "valid")),
    "slow under white": lambda y, rng: (
        0.9 * rng.standard_normal(y.size) + 0.4 * _ar1(y, rng, 0.9, 0.98)
    ),
    "spikes": lambda y, rng: (
        rng.standard_normal(y.size) * np.where(rng.random(y.size) < 0.02, 5, 1)
    ),
}


class Measurement(NamedTuple):
    shape: str
    noise: str
    model: Any
    x: np.ndarray
    y: np.ndarray


def draw(rng, shapes, noises, sound, heights=CLEAR):
    """60 to 600 points, with a top that is between these `heights` times the noise."""
    shape, noise = rng.choice(list(shapes)), rng.choice(list(noises))
    model, nature = shapes[shape]
    points = int(np.exp(rng.uniform(np.log(60), np.log(600))))
    if model in (gaussian, lorentzian):
        origin, x = 20.0, np.linspace(-rng.uniform(5, 12), rng.uniform(5, 12), points)
    else:
        origin, x = 0.0, np.linspace(0, rng.uniform(4, 8), points)
    clean = model(x + origin, **BELIEFS[model][0]) if sound else nature(x, rng.uniform())
    sigma = clean.max() / np.exp(rng.uniform(*np.log(heights)))
    y = clean + sigma * noises[noise](clean, rng)
    return Measurement("sound" if sound else shape, noise, model, x + origin, y)


def verdicts(shapes, noises, cases, seed, heights=CLEAR):
    """A row for each case. One in three is sound."""
    rng, rows = np.random.default_rng(seed), []
    for case in range(cases):
        drawn = draw(rng, shapes, noises, sound=case % 3 == 0, heights=heights)
        start, judged = BELIEFS[drawn.model]
        solver = LeastSquares(drawn.model, start)
        result = cc.anchor(drawn.x, drawn.y, solver, judge=[judged], replicates=50, seed=case)
        rows.append(
            {
                "shape": drawn.shape,
                "noise": drawn.noise,
                "error": abs(result.truth[judged] - 1),
                "passed": result.status == "passed",
                "failed": result.status == "failed",
                "bars doubted": any("too small" in note for note in result.caveats()),
            }
        )
    return pd.DataFrame(rows)


def figures(table):
    sound = table[table["shape"] == "sound"]
    slight = table[(table["shape"] != "sound") & (table["error"] < TOLERANCE / 3)]
    counted = {
        "fits off by over 10% that pass": table.loc[table["error"] > TOLERANCE, "passed"],
        "sound fits that pass": sound["passed"],
        "sound fits that are not trusted": sound["failed"],
        "wrong shapes, off by under 3.3%, that pass": slight["passed"],
        "sound error bars called too small": sound.loc[sound["noise"] == "white", "bars doubted"],
    }
    return {name: f"{hits.sum()} of {len(hits)}" for name, hits in counted.items()}


QUICK_DRAWS = 20


def main(cases=900, seed=0):
    used = figures(verdicts(SHAPES, NOISES, cases // 3, seed))
    aside = figures(verdicts(SHAPES_KEPT_ASIDE, NOISES | NOISES_KEPT_ASIDE, cases, seed))
    faint = figures(
        verdicts(SHAPES | SHAPES_KEPT_ASIDE, NOISES | NOISES_KEPT_ASIDE, cases // 2, seed, FAINT)
    )
    print("| figure | families used in design | families kept aside | all, with faint signals |")
    print("|---|---|---|---|")
    for name in used:
        print(f"| {name} | {used[name]} | {aside[name]} | {faint[name]} |")


if __name__ == "__main__":
    main(*([QUICK_DRAWS] if "--quick" in sys.argv else map(int, sys.argv[1:])))
