import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

import crimecheck as cc
from crimecheck.cli.app import app
from crimecheck.core.registry import registered
from crimecheck.core.status import worst_status
from crimecheck.runner.expectations import require_expectations


def flat(x, mean):
    return np.full(4, mean)


class Mean:
    def __init__(self, shift, se):
        self.shift, self.se = shift, se

    def __call__(self, x, y):
        return self.fit_many(x, y[None])[0]

    def fit_many(self, x, ys):
        failures = dict.fromkeys(np.flatnonzero(ys[:, 0] - ys[:, 1] > 0.27).tolist(), "no")
        se = {"mean": np.array(self.se)} if self.se else {}
        return cc.Estimates(value={"mean": ys.mean(axis=1) + self.shift}, se=se, failures=failures)


def run(count=2000, shift=0.0, se=0.05, seed=0):
    """A crime. Its RMSE is 0.05, its intervals cover at 95%, and 2.8% of its fits fail."""
    noise = cc.noise.Gaussian(0.1)
    scenario = cc.Scenario(
        truth={"mean": 1.0}, x=None, generator=flat, noise=noise, solver=Mean(shift, se), model=flat
    )
    return cc.run(scenario, count, seed=seed)


@pytest.mark.parametrize(
    ("options", "expect", "status"),
    [
        ({}, {"min_coverage": 0.9, "max_coverage": 0.98, "max_failures": 0.05}, "passed"),
        ({}, {"max_rmse": {"mean": 0.06}, "max_rel_bias": 0.01}, "passed"),
        ({"se": 0.03}, {"min_coverage": 0.9}, "failed"),
        ({"se": 0.1}, {"max_coverage": 0.98}, "failed"),
        ({"se": 0}, {"min_coverage": 0.9}, "failed"),
        ({"shift": -0.02}, {"max_rel_bias": 0.01}, "failed"),
        ({}, {"max_rmse": 0.045}, "failed"),
        ({}, {"max_failures": 0.01}, "failed"),
        ({}, {"verdict": "independent"}, "failed"),
        ({"count": 8}, {"min_coverage": 0.9}, "undecided"),
    ],
)
def test_a_run_is_held_to_its_limits(options, expect, status):
    assert run(**options).check({"verdict": "crime"} | expect).status == status


def checked(solver, expect, count=400, **fields):
    """The status of the mean of four points, whose scatter is 0.05."""
    fields = {"truth": {"mean": 1.0}, "generator": flat, "noise": cc.noise.Gaussian(0.1)} | fields
    scenario = cc.Scenario(x=None, solver=solver, model=fields["generator"], **fields)
    result = cc.run(scenario, count).check(expect)
    assert len(result.to_frame()) == len(result.items)
    return worst_status(item.status for item in result.items[1:])  # the first is the verdict


def failing(rate, se=0.05):
    def solver(x, y, rng):
        if rng.random() < rate:
            raise RuntimeError("no convergence")
        return cc.Estimate(value={"mean": y.mean()}, se={"mean": se})

    return solver


def test_a_few_survivors_do_not_pass_for_the_whole():
    assert checked(failing(0.2), {"max_rmse": 0.06}) == "failed"
    assert checked(failing(0.02), {"max_rmse": 0.06}) == "passed"
    assert checked(failing(0.2), {"max_rmse": 0.06, "max_failures": None}) == "passed"


def test_a_failed_fit_helps_neither_limit_on_coverage():
    allowed = {"max_failures": 0.3}
    assert checked(failing(0.2), {"min_coverage": 0.85} | allowed) == "failed"  # 0.8 × 0.95
    assert checked(failing(0.2), {"min_coverage": 0.7} | allowed) == "passed"
    assert checked(failing(0.2, se=1), {"max_coverage": 0.9} | allowed) == "failed"


def test_a_bias_that_cancels_over_drawn_truths_fails():
    def solver(gain):
        return lambda x, y: {"mean": gain * y.mean()}

    truth = {"mean": stats.norm()}
    assert checked(solver(1.0), {"max_bias": 0.03}, truth=truth) == "passed"
    assert checked(solver(1.1), {"max_bias": 0.03}, truth=truth) == "failed"


@pytest.mark.parametrize(
    ("expect", "status"),
    [
        ({"max_miss": 0.05}, "passed"),  # the mean absolute error is 0.05 √(2/π) = 0.04
        ({"max_miss": 0.03}, "failed"),
        ({"min_miss": 0.05}, "failed"),
        ({"max_patchy": 1}, "failed"),
        ({"min_lucky": 5}, "failed"),
    ],
)
def test_a_metric_is_held_to_its_limit(expect, status):
    metrics = {
        "miss": lambda estimate, truth: abs(estimate["mean"] - truth["mean"]),
        "patchy": lambda estimate, truth: 0.0 if estimate["mean"] > 1 else np.nan,
        "lucky": lambda estimate, truth: np.inf if estimate["mean"] > 1.1 else 1.0,
    }
    assert checked(failing(0), expect, metrics=metrics) == status


def test_a_solver_that_carries_state_is_not_passed():
    last = [0.0]

    def solver(x, y):
        last[0] += 0.5 * (y.mean() - last[0])
        return {"mean": last[0]}

    assert checked(solver, {"max_rmse": 0.1}) == "undecided"


def test_with_no_verdict_expected_the_audit_must_pass():
    assert run(100).check({"max_rmse": 1}).status == "failed"


def test_a_score_on_its_limit_seldom_fails():
    expect = {"verdict": "crime", "min_coverage": 0.95 * (1 - 0.028), "max_rmse": 0.05}
    statuses = [run(200, seed=seed).check(expect).status for seed in range(40)]
    assert statuses.count("failed") <= 2 and "undecided" in statuses


@pytest.mark.parametrize(
    ("expect", "message"),
    [
        ({"min_coverge": 0.9}, "Did you mean 'min_coverage'"),
        ({"min_coverage": 90}, "a share from 0 to 1"),
        ({"max_rmse": {"maen": 1}}, "Did you mean 'mean'"),
        ({"max_rmse": float("nan")}, "a number"),
        ({"verdict": "innocent"}, "no verdict"),
    ],
)
def test_a_bad_expectation_is_refused(expect, message):
    with pytest.raises(cc.CrimecheckError, match=message):
        require_expectations("s", expect, ["mean"])


def test_every_built_in_scenario_expects_a_verdict_and_a_limit():
    recipes = [
        r
        for r in registered().values()
        if "crimecheck.scenarios" in repr(getattr(r.function, "func", r.function).__module__)
    ]
    assert recipes and not [
        r.name for r in recipes if "verdict" not in r.expect or len(r.expect) < 2
    ]


def test_the_command_checks_only_when_asked_and_takes_its_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pyproject.toml").write_text(
        '[tool.crimecheck]\nstore = "night.db"\nreplicates = 300\nseed = 5'
    )

    def command(*options):
        return CliRunner().invoke(app, ["run", "ring/trivial", "--set", "n=100", *options])

    assert command("--set", "sigma=0.05").exit_code == 0
    assert (
        command(
            "--set", "sigma=0.05", "--check", "--junit", "c.xml", "--solver", "s.py::f"
        ).exit_code
        == 2
    )
    Path("s.py").write_text("def f(x, y): return dict(omega_0=y[0], kappa_i=y[1], kappa_e=y[2])")
    result = command("--check", "--json", "--junit", "c.xml", "--solver", "s.py::f", "--seed", "0")
    assert (result.exit_code, json.loads(result.stdout)["checks"][0]["status"]) == (1, "failed")
    assert "<failure" in Path("c.xml").read_text()
    stored = cc.read_runs("night.db").runs
    assert (stored["replicates"].tolist(), stored["seed"].tolist()) == ([300, 300], [5, 0])


LISTED = [{"mean": float(mean)} for mean in range(1, 31)]


def spoiled_at_seven(spoil):
    return lambda x, y: {"mean": spoil(y.mean()) if round(y.mean()) == 7 else y.mean()}


@pytest.mark.parametrize("noise", [cc.noise.Gaussian(0.1), None])
@pytest.mark.parametrize("expect", [{"max_bias": 0.1}, {"max_rel_bias": 0.02}])
def test_good_members_of_a_list_do_not_hide_a_bad_one(noise, expect):
    def status(spoil, **more):
        count = 600 if noise else None
        return checked(spoiled_at_seven(spoil), expect | more, count, truth=LISTED, noise=noise)

    assert status(lambda mean: mean) == "passed"
    assert status(lambda mean: mean + 0.3) == "failed"
    assert status(lambda mean: np.nan) == "failed"
    assert status(lambda mean: np.nan, max_failures=0.05) == "passed"


def test_a_members_relative_bias_is_relative_to_its_own_truth():
    decades = [{"mean": 10.0**power} for power in range(6)]
    expect, fields = {"max_rel_bias": 0.02}, {"truth": decades, "noise": None}
    found = checked(lambda x, y: {"mean": 1.01 * y.mean()}, expect, None, **fields)
    assert found != "failed"


def test_huge_intervals_do_not_meet_a_limit_on_coverage():
    expect = {"min_coverage": 0.9}
    assert checked(failing(0, se=0.15), expect) == "passed"
    assert checked(failing(0, se=0.5), expect) == "failed"
    assert checked(failing(0, se=0.5), expect | {"max_width": None}) == "passed"
    assert checked(failing(0, se=0.15), expect | {"max_width": 2}) == "failed"


def test_a_few_fits_do_not_show_that_fits_seldom_fail():
    assert checked(failing(0), {"max_rmse": 1}, 3) == "undecided"
    assert checked(failing(0), {"max_rmse": 1}, 10) == "passed"
    assert checked(failing(0), {"max_rmse": None}) == "undecided"


@pytest.mark.parametrize(("shift", "status"), [(0.0, "passed"), (0.3, "failed")])
def test_each_member_of_a_list_must_be_covered(shift, status):
    def solver(x, y):
        value = spoiled_at_seven(lambda mean: mean + shift)(x, y)
        return cc.Estimate(value=value, se={"mean": 0.05})

    assert checked(solver, {"min_coverage": 0.85}, 300, truth=LISTED) == status
