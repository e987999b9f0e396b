"""A solver that changes on its way to a worker is noticed, and a sound one is not accused."""

import itertools

import numpy as np
import pytest

import crimecheck as cc
from crimecheck.execution.study import Study
from crimecheck.runner.replicates import score_batch, score_span
from crimecheck.runner.same_solver import require_same_answers


def flat(solver):
    return cc.Scenario(
        truth={"a": 1.0},
        x=np.zeros(20),
        generator=lambda x, a: a + x,
        noise=cc.noise.Gaussian(0.1),
        solver=solver,
    )


def compare(here, there):
    theirs = score_span(Study.of(flat(there)), 0, 2)
    require_same_answers(Study.of(flat(here)), range(2), theirs, score_batch)


def test_a_setting_that_pickling_drops_is_noticed():
    class Averager:
        def __getstate__(self):
            return {}

        def __call__(self, x, y):
            return {"a": y[: getattr(self, "window", None)].mean()}

    solver = Averager()
    solver.window = 4
    with pytest.raises(cc.CrimecheckError, match="worker does not run the same"):
        cc.run(flat(solver), 10, timeout=60)


def test_other_error_bars_are_noticed_but_not_rounding_chaos_or_state():
    def with_se(se):
        return lambda x, y: cc.Estimate(value={"a": y.mean()}, se={"a": se})

    def chaotic(offset):
        return lambda x, y: {"a": np.sin(1e17 * (y[0] + offset))}

    with pytest.raises(cc.CrimecheckError, match="worker"):
        compare(with_se(0.1), with_se(0.2))
    compare(with_se(0.1), with_se(0.1 + 1e-9))
    compare(chaotic(0), chaotic(1e-15))
    counter = itertools.count()
    compare(*[lambda x, y: {"a": next(counter)}] * 2)
