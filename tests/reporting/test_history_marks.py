"""The marks that a stored study gets on the page of a store."""

import itertools

import numpy as np
import pytest
from typer.testing import CliRunner

import crimecheck as cc
from crimecheck.cli.app import app


@pytest.mark.parametrize("drift", [0.0, 1e-3], ids=["steady", "carries state"])
def test_a_stored_solver_that_carries_state_is_not_marked_well(tmp_path, drift):
    def mean(x, y):
        return cc.Estimate(value={"a": y.mean() + drift * (next(calls) % 7)}, se={"a": 0.2})

    calls = itertools.count()
    scenario = cc.Scenario(
        truth={"a": 1.0},
        x=np.zeros(25),
        model=lambda x, a: x + a,
        noise=cc.noise.Gaussian(1.0),
        solver=mean,
        name="level",
    )
    cc.run(scenario, 400, store=tmp_path / "runs.db")
    assert CliRunner().invoke(app, ["report", str(tmp_path / "runs.db")]).exit_code == 0
    page = (tmp_path / "runs.html").read_text()
    assert ("the help of those before it" in page) == bool(drift)
    assert ("Well" in page) != bool(drift)
