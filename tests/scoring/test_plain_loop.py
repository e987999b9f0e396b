"""`cc.run` against a loop written here, over drawn solvers, forms of answer, noises and truths.

The model is a straight line, so each fit's interval and the bias itself have closed forms.
`benchmarks/plain_loop.py` runs the same property on many more examples.
"""

from dataclasses import dataclass

import lmfit
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.optimize import curve_fit, least_squares

import crimecheck as cc

SIGMA, REPLICATES = 0.05, 70


def line(x, a, b):
    return a + b * x


def bend(x):
    return 0.01 * x**2


def closed_form(x, y, sigma, known):
    design = np.column_stack([np.ones_like(x), x]) / sigma[:, None]
    inverse = np.linalg.inv(design.T @ design)
    value = inverse @ design.T @ (y / sigma)
    squares = np.sum((y / sigma - design @ value) ** 2)
    return value, inverse * (1 if known else squares / (x.size - 2))


def by_curve_fit(x, y, sigma, known, **options):
    return curve_fit(line, x, y, sigma=sigma, absolute_sigma=known, **options)


def labelled(x, y, sigma, known):
    value, cov = by_curve_fit(x, y, sigma, known)
    return pd.Series(value[::-1], ["b", "a"]), pd.DataFrame(cov, ["a", "b"], ["a", "b"])


def as_estimate(x, y, sigma, known):
    (a, b), cov = closed_form(x, y, sigma, known)
    return cc.Estimate(value={"a": a, "b": b}, cov=cov, df=None if known else x.size - 2)


def by_lmfit(x, y, sigma, known):
    start = lmfit.create_params(b=1, a=1)
    return lmfit.minimize(
        lambda p: (line(x, p["a"], p["b"]) - y) / sigma, start, scale_covar=not known
    )


FORMS = {
    "curve_fit": by_curve_fit,
    "full output": lambda *given: by_curve_fit(*given, full_output=True),
    "by hand": closed_form,
    "labelled": labelled,
    "Estimate": as_estimate,
    "lmfit": by_lmfit,
    "least_squares": lambda x, y, s, _: least_squares(lambda p: (line(x, *p) - y) / s, [1, 1]),
    "dict": lambda *given: dict(zip("ab", closed_form(*given)[0], strict=True)),
}
NOISES = {
    "white": cc.noise.Gaussian(SIGMA),
    "heavy": cc.noise.StudentT(SIGMA, 6),
    "correlated": cc.noise.AR1(SIGMA, 0.5),
    "function": lambda clean, rng: clean + rng.uniform(-SIGMA, SIGMA, clean.shape),
}
TRUTHS = {
    "fixed": {"a": 2.0, "b": -0.7},
    "drawn": {"a": stats.norm(2, 1), "b": -0.7},
    "list": [{"a": 2.0, "b": -0.7}, {"a": 1.0, "b": 3.0}, {"a": -4.0, "b": 0.5}],
    "function": lambda rng: {"a": rng.uniform(1, 3), "b": rng.uniform(1, 2)},
}


@dataclass(frozen=True)
class Drawn:
    form: str = "curve_fit"
    noise: str = "white"
    truth: str = "fixed"
    points: int = 4
    repeats: int = 1  # of each point, which the solver averages
    known: bool = False
    weighted: bool = False
    fragile: bool = False
    inflation: float = 1.0  # of the covariance, in the forms that are a bare pair
    level: float = 0.95
    jobs: int = 1
    reduced: bool = False
    seed: int = 0


def studies(jobs=(1,)):
    return st.builds(
        Drawn,
        *(st.sampled_from(list(table)) for table in (FORMS, NOISES, TRUTHS)),
        points=st.integers(4, 25),
        repeats=st.sampled_from([1, 1, 3]),
        known=st.booleans(),
        weighted=st.booleans(),
        fragile=st.booleans(),
        inflation=st.sampled_from([1.0, 1.0, 0.5, 2.0, 4.0]),
        level=st.sampled_from([0.95, 0.68]),
        jobs=st.sampled_from(jobs),
        reduced=st.booleans(),
        seed=st.integers(0, 999),
    )


def check(drawn):
    grid = np.linspace(0, 3, drawn.points)
    sigma = SIGMA * (1 + drawn.weighted * grid)
    known = drawn.known and drawn.form != "least_squares"
    inflation = drawn.inflation if drawn.form in ("curve_fit", "by hand", "labelled") else 1

    def averaged(y):
        return y.reshape(drawn.points, -1).mean(axis=1)

    def gives_up(y):
        return drawn.fragile and y[0] * 1e6 % 1 < 0.1  # by digits that have no bearing on the fit

    def solver(x, y):
        if gives_up(y):
            raise RuntimeError("no luck")
        answer = FORMS[drawn.form](grid, averaged(y), sigma, known)
        return answer if inflation == 1 else (answer[0], inflation * answer[1])

    scenario = cc.Scenario(
        truth=TRUTHS[drawn.truth],
        x=np.repeat(grid, drawn.repeats),
        generator=lambda x, a, b: b * x + a + bend(x),
        noise=NOISES[drawn.noise],
        solver=solver,
        model=line,
    )
    options = {"level": drawn.level, "n_jobs": drawn.jobs, "variance_reduction": drawn.reduced}
    run = cc.run(scenario, REPLICATES, seed=drawn.seed, **options)

    batch, rows = run.study.replicates.take(0, REPLICATES), []
    factor = stats.t.ppf((1 + drawn.level) / 2, np.inf if known else drawn.points - 2)
    for replicate, y in enumerate(batch.data):
        if not gives_up(y):
            value, cov = closed_form(grid, averaged(y), sigma, known)
            half = np.nan if drawn.form == "dict" else factor * np.sqrt(inflation * cov[1, 1])
            rows.append((replicate, value[1] - batch.target["b"][replicate], half))
    replicates, errors, halves = np.array(rows).T

    table, row = run.replicates.query("parameter == 'b'"), run.summary.loc["b"]
    assert table["replicate"].tolist() == replicates.tolist()
    assert (table["estimate"] - table["truth"]).to_numpy() == pytest.approx(errors, abs=1e-5)
    assert (table["width"] / 2).to_numpy() == pytest.approx(halves, rel=1e-3, nan_ok=True)
    assert row["failed"] == pytest.approx(1 - len(rows) / REPLICATES)
    bias = closed_form(grid, bend(grid), sigma, True)[0][1]
    assert abs(row["bias"] - bias) < 5 * row["bias_mcse"] + 1e-5
    if not drawn.reduced:
        coverage = np.nan if drawn.form == "dict" else np.mean(np.abs(errors) <= halves)
        expected = [errors.mean(), errors.std(ddof=1), np.sqrt(np.mean(errors**2)), coverage]
        scores = row[["bias", "emp_se", "rmse", "coverage"]].to_numpy()
        assert scores == pytest.approx(expected, abs=1e-5, nan_ok=True)


@settings(max_examples=15, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(studies())
@example(Drawn(form="by hand", repeats=3, weighted=True, jobs=2))
def test_a_run_agrees_with_a_plain_loop(drawn):
    check(drawn)


@settings(max_examples=12, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    shape=st.sampled_from([(20,), (5, 4), (3, 2, 4)]),
    weighted=st.booleans(),
    drawn=st.booleans(),
    flat=st.booleans(),
    seed=st.integers(0, 999),
)
def test_a_field_its_metric_and_its_twin_agree_with_a_plain_loop(
    shape, weighted, drawn, flat, seed
):
    rng = np.random.default_rng(seed)
    base = rng.normal(3, 1, shape)
    weights = rng.integers(0, 4, shape) * 1.0 if weighted else np.ones(shape)

    def solver(x, y):
        if y.flat[0] * 1e6 % 1 < 0.1:
            raise RuntimeError("no luck")
        return cc.Estimate(value={"u": 0.99 * (y.ravel() if flat else y)}, se={"u": SIGMA})

    scenario = cc.Scenario(
        truth=(lambda rng: {"u": base * rng.uniform(1, 2)}) if drawn else {"u": base},
        x=None,
        generator=lambda x, u: u + 0.02 * np.sin(u),
        model=lambda x, u: 1.0 * u,
        noise=NOISES["white"],
        solver=solver,
        weights={"u": weights} if weighted else {},
        metrics={"peak": lambda estimate, truth: np.abs(estimate["u"] - truth["u"]).max()},
    )
    honest = cc.run(scenario, 30, seed=seed, twin=True)
    batches = [run.study.replicates.take(0, 30) for run in (honest, honest.twin)]
    assert batches[0].data - batches[1].data == pytest.approx(0.02 * np.sin(batches[0].target["u"]))
    for run, batch in zip((honest, honest.twin), batches, strict=True):
        rows = []
        for y, u in zip(batch.data, batch.target["u"], strict=True):
            if y.flat[0] * 1e6 % 1 >= 0.1:
                error, centred = 0.99 * y - u, u - np.average(u, weights=weights)
                points = [error**2, centred**2, np.abs(error) <= stats.norm.ppf(0.975) * SIGMA]
                square, variation, covered = (np.average(p, weights=weights) for p in points)
                rows.append([square / variation, covered, np.abs(error).max()])
        scores = run.summary.loc["u", ["mse", "coverage", "peak"]].to_numpy()
        assert scores == pytest.approx(np.mean(rows, axis=0))


def test_the_loop_would_notice_an_interval_that_the_solver_does_not_mean(monkeypatch):
    from crimecheck.core.answers.forms import Freedom

    monkeypatch.setattr("crimecheck.execution.freedom.FreedomFinder.find", lambda _: Freedom())
    with pytest.raises(AssertionError):
        check(Drawn(known=True))
