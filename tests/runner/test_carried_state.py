"""A run does not vouch for a solver whose fits had the help of earlier ones."""

import numpy as np
import pytest

import crimecheck as cc

X = np.linspace(-1, 1, 25)
SE = 0.1 / np.sqrt(X @ X)


def scenario(solver, **fields):
    defaults = {"noise": cc.noise.Gaussian(0.1), "model": lambda x, b: b * x}
    return cc.Scenario(
        truth={"b": 2.0},
        x=X,
        generator=lambda x, b: b * x + 0.05 * x**2,
        solver=solver,
        **defaults | fields,
    )


def exact(x, y):
    return cc.Estimate(value={"b": x @ y / (x @ x)}, se={"b": SE})


class Remembering:
    """Its answer is pulled a little towards the last one."""

    kept = None

    def __call__(self, x, y):
        b = x @ y / (x @ x)
        answer = b if self.kept is None else b + 1e-4 * (self.kept - b)
        self.kept = b
        return cc.Estimate(value={"b": answer}, se={"b": SE})


def test_good_scores_of_a_solver_with_a_memory_settle_nothing_until_it_is_rebuilt():
    run = cc.run(scenario(Remembering()), 300)
    assert run.solver_status == "undecided" and "rebuild=True" in run.sentence
    assert cc.run(scenario(Remembering()), 300, rebuild=True).solver_status == "passed"


@pytest.mark.parametrize(
    ("noise", "status"), [(None, "undecided"), (cc.noise.Gaussian(0.1), "passed")]
)
def test_one_data_set_does_not_show_coverage(noise, status):
    assert cc.run(scenario(exact, noise=noise), 300).solver_status == status


class Keeping:
    """It works one thing out from its first data set, and keeps it."""

    def __init__(self, what):
        self.what, self.kept = what, {}

    def __call__(self, x, y):
        b = x @ y / (x @ x)
        found = {"start": b, "noise": np.std(y - b * x), "design": x @ x}
        use = found | {self.what: self.kept.setdefault(self.what, found[self.what])}
        se = use["noise"] / np.sqrt(use["design"])
        return cc.Estimate(value={"b": b + 1e-6 * (use["start"] - b)}, se={"b": se})


@pytest.mark.parametrize(("what", "found"), [("start", True), ("noise", True), ("design", False)])
def test_what_is_kept_from_the_first_data_is_state_and_a_cache_of_the_design_is_not(what, found):
    rules = [finding.rule for finding in cc.audit(scenario(Keeping(what))).findings]
    assert ("stateful-solver" in rules) == found
