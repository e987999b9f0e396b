"""Refinement, and the error budget that builds on it."""

import numpy as np
import pytest

import crimecheck as cc


def level(cells=4, dt=0.0, nature_cells=10**9, missing=0.0, shrink=0.0, wobble=0.0):
    """A mean of standard error 0.01, with errors of known size and order on each side."""

    def model(x, mean):
        return x * (mean - 2 / cells**2 - dt**1.5 - wobble * (-1) ** int(np.log2(cells)))

    return cc.Scenario(
        truth={"mean": 1.0},
        x=np.ones(4),
        generator=lambda x, mean: x * (mean + missing + 1 / nature_cells),
        noise=cc.noise.Gaussian(0.02),
        solver=lambda x, y: [(1 - shrink) * np.mean(y - model(x, 0.0))],
        model=model,
    )


def test_the_order_the_limit_and_the_needed_resolution_are_exact():
    found = cc.refine(lambda cells=4: level(cells, missing=0.05), "cells", [3, 7, 10])
    assert found.order["mean"] == pytest.approx(2, abs=1e-8)
    assert found.limit["mean"] == pytest.approx(1.05, abs=1e-8)
    assert found.needed == np.ceil(np.sqrt(2 / 0.001))
    assert (found.side, found.fine_enough) == ("solver", False)


def test_a_step_is_refined_by_shrinking_it():
    found = cc.refine(lambda dt=0.2: level(cells=10**6, dt=dt), "dt")
    assert found.order["mean"] == pytest.approx(1.5, abs=1e-6)
    assert found.needed == pytest.approx(0.001 ** (1 / 1.5), rel=1e-5)


@pytest.mark.parametrize(("own", "enough"), [(100, False), (2000, True)])
def test_the_generator_is_judged_too(own, enough):
    found = cc.refine(lambda fine=own: level(nature_cells=fine), "fine")
    assert (found.side, found.fine_enough) == ("generator", enough)


def test_estimates_that_do_not_settle_get_no_limit():
    found = cc.refine(lambda cells=64: level(cells, wobble=0.1), "cells")
    assert (found.needed, found.fine_enough) == (None, None)
    assert "does not settle" in found.sentence


def test_heat_has_its_check_values():
    found = cc.refine("heat/series", "cells", [8, 16, 32, 64, 128])
    expected = [0.02587, 0.01031, 0.00460, 0.00217, 0.00105]
    assert list(found.table["bias"]) == pytest.approx(expected, abs=6e-6)
    assert found.limit["diffusivity"] == pytest.approx(0.5, abs=2e-4)


def test_two_values_are_too_few():
    with pytest.raises(cc.CrimecheckError, match="three or more"):
        cc.refine(level, "cells", [4, 8])


@pytest.mark.parametrize("resolution", ["cells", {"cells": 10**6}])
def test_the_budget_gives_each_cause_its_part(resolution):
    def function(cells=4):
        return level(cells, missing=0.05, shrink=0.1)

    row = cc.error_budget(function, resolution, replicates=200).table.loc["mean"]
    parts = row[["estimator", "numerical", "structural", "interaction"]]
    assert list(parts) == pytest.approx([-0.1, 0.9 * 2 / 16, 0.9 * 0.05, 0], abs=1e-8)
    assert row["noise"] == pytest.approx(0.009, rel=0.03)


def test_what_does_not_add_up_is_interaction():
    # E[exp(mean)] = exp(μ + se²/2): the noise's bias grows with the discrepancy.
    scenario = level(cells=10**6, missing=1.0).replace(
        noise=cc.noise.Gaussian(0.4), derived={"growth": lambda mean: np.exp(mean)}
    )
    result = cc.error_budget(scenario, replicates=1500)
    row = result.table.loc["growth"]
    exact = (np.e**2 - np.e) * (np.exp(0.02) - 1)
    assert abs(row["interaction"] - exact) < 4 * row["interaction_mcse"] < exact / 2
    assert np.isnan(row["numerical"])
    assert "counted as structural" in repr(result)
