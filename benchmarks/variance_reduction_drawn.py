"""Whether variance reduction's errors hold for solvers that misbehave on a few per cent of fits.

Each solver is drawn: its model, noise, size, kind of fault, and the share of fits that the fault
strikes. Its long-run scores come from a plain NumPy loop over many data sets, with no part of
crimecheck. Each is then studied at a few seeds, with and without `model`.
"""

import argparse
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from scipy import stats

import crimecheck as cc

FAULTS = ("bound", "fails when extreme", "fails on a poor fit", "fails at random", "jumps")
SCORES = ("bias", "rmse", "coverage")
LONG_RUN = 400_000


@dataclass
class Solver:
    """Fits a line, reports its slope as a gain of exp(bend · slope) / bend, and has a fault."""

    x: np.ndarray
    bend: float
    fault: str
    rate: float
    side: int
    edges: tuple[float, float] = (np.inf, np.inf)

    def parts(self, ys):
        design = np.column_stack([np.ones_like(self.x), self.x])
        inverse = np.linalg.pinv(design)
        level, slope = (ys @ inverse.T).T
        squares = np.sum((ys - level[:, None] - slope[:, None] * self.x) ** 2, axis=1)
        se = np.sqrt(squares / (self.x.size - 2))[:, None] * np.linalg.norm(inverse, axis=1)
        grown = np.exp(self.bend * slope)
        return level, grown / self.bend, se[:, 0], grown * se[:, 1], squares

    def fit_many(self, x, ys):
        level, gain, level_se, gain_se, squares = self.parts(ys)
        extreme = self.side * gain > self.edges[0]
        failed = {
            "fails when extreme": extreme,
            "fails on a poor fit": squares > self.edges[1],
            "fails at random": ys[:, 0] * 1e7 % 1 < self.rate,
        }.get(self.fault, False)
        if self.fault == "bound":
            gain = np.where(extreme, self.side * self.edges[0], gain)
        elif self.fault == "jumps":
            gain = gain + extreme * self.side * 5 * gain_se
        value = {"level": level, "gain": np.where(failed, np.nan, gain)}
        se = {"level": level_se, "gain": gain_se}
        return cc.Estimates(value=value, se=se, df=np.full(len(ys), x.size - 2))

    def __call__(self, x, y):
        return self.fit_many(x, y[None])[0]


def paired_mean(values, kept):
    """The mean of those kept, and its error. The second half mirrors the first."""
    mean = values[kept].mean()
    pairs = np.where(kept, values - mean, 0).reshape(2, -1).sum(axis=0)
    return mean, np.linalg.norm(pairs) / kept.sum()


def miss(row, score, exact):
    """In standard errors. The long run's own counts too: a study's can be smaller still."""
    value, error = exact[score]
    return abs(row[score] - value) / np.hypot(row[f"{score}_mcse"], error)


def drawn(fault, rng):
    """A scenario, and its gain's long-run scores with their errors."""
    x, sigma = np.linspace(0, 1, rng.integers(8, 25)), 0.1
    bend, rate = 10 ** rng.uniform(-3, 0), rng.uniform(0.005, 0.06)
    solver = Solver(x, bend, fault, rate, rng.choice([-1, 1]))
    truth, curve = 1 / bend, rng.uniform(0, 0.1)

    def model(x, level, gain):
        return level + np.log(bend * gain) / bend * x

    def nature(x, level, gain):
        return model(x, level, gain) + curve * x * x

    uneven = sigma * (0.5 + x) if rng.random() < 0.5 else sigma
    noise = uneven * rng.standard_normal((LONG_RUN // 2, x.size))
    ys = nature(x, 1.0, truth) + np.concatenate([noise, -noise])  # so that the mean noise is 0
    _, gain, _, _, squares = solver.parts(ys)
    solver.edges = np.quantile(solver.side * gain, 1 - rate), np.quantile(squares, 1 - rate)
    fits = solver.fit_many(x, ys)
    errors = fits.value["gain"] - truth
    kept = np.isfinite(errors)
    covered = np.abs(errors) <= stats.t.ppf(0.975, x.size - 2) * fits.se["gain"]
    mse, mse_error = paired_mean(errors**2, kept)
    exact = {
        "bias": paired_mean(errors, kept),
        "rmse": (np.sqrt(mse), mse_error / 2 / np.sqrt(mse)),
        "coverage": paired_mean(covered, kept),
    }
    fields = {"truth": {"level": 1.0, "gain": truth}, "noise": cc.noise.Gaussian(uneven)}
    return cc.Scenario(x=x, generator=nature, solver=solver, model=model, **fields), exact


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer solvers and seeds")
    solvers, seeds = (6, 12) if parser.parse_args().quick else (20, 20)
    ways = [("controls", 100), ("controls", 300), ("pairs", 100)]
    print(f"| fault | method | fits | {' | '.join(SCORES)} |\n|---|---|---|---|---|---|")
    for number, fault in enumerate(FAULTS):
        rng, ratios = np.random.default_rng(number), defaultdict(list)
        for _ in range(solvers):
            scenario, exact = drawn(fault, rng)
            for method, fits in ways:
                source = scenario if method == "controls" else scenario.replace(model=None)
                for seed in rng.integers(2**31, size=seeds).tolist():
                    run = cc.run(source, fits, seed=seed, variance_reduction=True)
                    row = run.summary.loc["gain"]
                    ratios[method, fits].append([miss(row, score, exact) for score in SCORES])
        for (method, fits), misses in ratios.items():
            held = [f"{share:.1%}" for share in np.mean(np.array(misses) <= 1.96, axis=0)]
            print(f"| {fault} | {method} | {fits} | {' | '.join(held)} |", flush=True)
    print(f"\nHow often ±1.96 MCSE held the long-run value, of {solvers * seeds}. Target: 92%.")


if __name__ == "__main__":
    main()
