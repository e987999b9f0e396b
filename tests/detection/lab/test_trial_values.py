import pytest

import crimecheck as cc

pytest.importorskip("lmfit")

SCRIPT = """\
import numpy as np
from lmfit import create_params, minimize

true = create_params(height=6.0, rate=0.7)

def misfit(p, t, measured=None):
    fall = t * p["rate"]
    curve = p["height"] * np.exp(-fall)
    if measured is None:
        return curve
    return curve - measured

t = np.linspace(0, 4, 40)
scatter = np.random.default_rng(1).normal(0, 0.2, t.size)
y = misfit(true, t) + scatter
fit = minimize(misfit, create_params(height=5.0, rate=1.0), args=(t, y))
"""


def test_the_solvers_last_trial_is_not_taken_for_the_truth(tmp_path, monkeypatch):
    # What the audit proposes for some such scripts: a value inside the model.
    monkeypatch.setattr("crimecheck.detection.lab.lifting._truth", lambda *_: "p['height']@8")
    script = tmp_path / "decay.py"
    script.write_text(SCRIPT)
    study = cc.from_script(script)
    study.solver.script.close()
    assert study.truth == {"height": 6.0, "rate": 0.7}
    assert study.noise.sigma == pytest.approx(0.2)
