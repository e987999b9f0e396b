import numpy as np
import pytest

import crimecheck as cc

PARTS = ["truth", "x", "model", "noise", "solver"]


def test_the_paragraph_names_the_solvers_defines_the_score_and_owns_up_to_a_crime():
    truth = np.repeat([0.0, 2.0], 10)
    step = cc.Scenario(
        name="step",
        truth={"height": truth},
        x=None,
        model=lambda x, height: height,
        noise=cc.noise.Gaussian(0.01),
        solver=lambda x, y: {"height": y},
    )
    solvers = {"raw": None, "flat": lambda x, y: {"height": np.full(20, y.mean())}}
    ranked = cc.benchmark(step, solvers, replicates=5, twin=False)
    # Relative to the truth's size, a flat answer would score 1/√2.
    assert ranked.table["score"].max() == pytest.approx(1, abs=1e-3)
    assert ranked.methods.startswith("In step, the solvers raw and flat fitted the same 5 ")
    assert "relative to the truth's variation about its mean" in ranked.methods
    assert "crime" in ranked.methods
    unnamed = cc.Scenario(**{part: getattr(step, part) for part in PARTS})
    assert cc.benchmark(unnamed, solvers, 5, twin=False).methods.startswith("The solvers raw and")
