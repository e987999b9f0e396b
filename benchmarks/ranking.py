"""How often `cc.benchmark` parts equal solvers, and how many fits it needs for unequal ones.

python benchmarks/ranking.py [--quick]

The last two figures are of whole calls of `cc.benchmark`. The others need more trials than that
allows, and give drawn errors to the code that ranks.
"""

import sys

import numpy as np
from scipy.special import ndtri

import crimecheck as cc
from crimecheck.core.outcomes import Failure, Outcomes
from crimecheck.studies.ranking.criteria import MeanMetric, RmsError
from crimecheck.studies.ranking.evidence import Risk
from crimecheck.studies.ranking.standings import standings_of

QUICK = "--quick" in sys.argv
TRIALS = 100 if QUICK else 1000
POWER, WORSE = 0.9, 1.1
RMSE, SQUARED = RmsError(("a",)), MeanMetric(("squared",))


def level(points):
    return cc.Scenario(
        truth={"a": 1.0},
        x=np.zeros(points),
        model=lambda x, a: x + a,
        noise=cc.noise.Gaussian(1.0),
        solver=lambda x, y: [y.mean()],
    )


def whole_calls(calls, scenario, solvers, replicates, **options):
    for seed in range(calls // 10 if QUICK else calls):
        yield cc.benchmark(scenario, solvers, replicates, seed=seed, twin=False, **options)


def equal_solvers():
    """Five with one rms error: three halves of the data, and two halves drawn at random."""
    solvers = {
        "first": lambda x, y: [y[:10].mean()],
        "last": lambda x, y: [y[10:].mean()],
        "even": lambda x, y: [y[::2].mean()],
        "random": lambda x, y, rng: [rng.permutation(y)[:10].mean()],
        "global": lambda x, y: [np.random.permutation(y)[:10].mean()],
    }
    # Stopping early adds looks to the last one, so it is the harder case.
    results = whole_calls(500, level(20), solvers, 200, stop_early=True)
    parted = [result.differences["better"].any() for result in results]
    print(f"five equal solvers: any pair parted in {sum(parted)} of {len(parted)}")


def outcomes(errors):
    fitted = np.flatnonzero(~np.isnan(errors))
    kept = errors[fitted, None]
    return Outcomes(
        ("a",),
        fitted,
        {"truth": 0 * kept, "estimate": kept, "covered": np.nan * kept},
        [Failure(row, "exception", "") for row in np.flatnonzero(np.isnan(errors))],
        metrics={"squared": kept[:, 0] ** 2},
    )


def wins(errors, criterion=RMSE):
    """The established (better, worse) of two solvers, from a row of errors for each."""
    pair = {"first": outcomes(errors[0]), "second": outcomes(errors[1])}
    return standings_of(criterion, pair, Risk(1, len(errors[0]))).wins


def hard_nulls(rng):
    def biased_and_noisy(n):
        return 0.99**0.5 + 0.1 * rng.normal(size=n), rng.normal(size=n)

    def failing(n):
        return np.where(rng.random((2, n)) < 0.2, np.nan, rng.normal(size=(2, n)))

    cases = {
        "normal errors": (lambda n: rng.normal(size=(2, n)), RMSE),
        "Cauchy errors": (lambda n: rng.standard_cauchy((2, n)), RMSE),
        "a fifth of the fits fail": (failing, RMSE),
        "one biased, one noisy": (biased_and_noisy, RMSE),
        "the same, by a skewed metric": (biased_and_noisy, SQUARED),
        "a metric that is 0 or 1": (lambda n: 1.0 * rng.integers(2, size=(2, n)), SQUARED),
    }
    for name, (draw, criterion) in cases.items():
        rates = [
            np.mean([bool(wins(draw(n), criterion)) for _ in range(TRIALS)]) for n in (10, 30, 300)
        ]
        print(f"two equal, {name}, 10 / 30 / 300 replicates:", *(f"{r:.1%}" for r in rates))


def independent_fits(draw):
    """Replicates with which two independent runs reach POWER, by a two-sided z-test at 5%."""
    squares = np.square(draw(1_000_000))
    means = squares.mean(axis=1)
    variance = np.sum(squares.var(axis=1) / means**2)
    return (ndtri(0.975) + ndtri(POWER)) ** 2 * variance / np.log(means[1] / means[0]) ** 2


def ten_percent(rng):
    """The second solver's rms error is 10% larger, in four ways."""
    extra = np.sqrt(WORSE**2 - 1)
    spoilt = {
        "uses less of the data": lambda e: e + extra * rng.normal(size=e.size),
        "is biased": lambda e: e + extra,
        "overshoots": lambda e: WORSE * e,
        "shares half its error": lambda e: WORSE * (e + rng.normal(size=e.size)) / 2**0.5,
    }
    for name, spoil in spoilt.items():

        def draw(n, spoil=spoil):
            errors = rng.normal(size=n)
            return np.array([errors, spoil(errors)])

        alone = independent_fits(draw)
        fifth = int(alone / 5)
        found = [wins(draw(fifth)) for _ in range(TRIALS)]
        right, wrong, undecided = (
            found.count(order) / TRIALS
            for order in ([("first", "second")], [("second", "first")], [])
        )
        print(
            f"the second {name}: independent runs are {POWER:.0%} sure at {alone:,.0f} replicates; "
            f"paired, at {fifth}, right {right:.1%}, undecided {undecided:.1%}, wrong {wrong:.1%}"
        )


def ten_percent_in_whole_calls():
    """The mean of 121 points against that of 100, at a fifth of what independent runs need."""
    replicates = int(((ndtri(0.975) + ndtri(POWER)) / np.log(WORSE)) ** 2 / 5)
    solvers = {"all": None, "most": lambda x, y: [y[:100].mean()]}
    results = whole_calls(100, level(121), solvers, replicates)
    right = [result.differences["better"].iloc[0] == "all" for result in results]
    print(f"121 points against 100, {replicates} replicates: right in {sum(right)} of {len(right)}")


if __name__ == "__main__":
    ten_percent(np.random.default_rng(0))
    hard_nulls(np.random.default_rng(1))
    ten_percent_in_whole_calls()
    equal_solvers()
