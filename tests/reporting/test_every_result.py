"""Every type of result, each made by a real call, is held to the interface that they share."""

import contextlib
import html
import importlib
import json
import pkgutil
import re
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import crimecheck as cc
from crimecheck.core.display import jsonable
from crimecheck.studies.assertions.context import Context, using
from crimecheck.studies.external.score import score_table

X = np.linspace(0.1, 1, 12)
NOISE = np.random.default_rng(0).normal(0, 0.02, X.size)
SCRIPT = """import numpy as np
t, slope = np.linspace(0, 1, 30), 2.0
y = slope * t + np.random.default_rng(0).normal(0, 0.001, 30)
found = t @ y / (t @ t)
assert abs(found - slope) < 0.02
"""


def line(x, slope):
    return slope * x


def fit(x, y):
    return cc.Estimate(value={"slope": x @ y / (x @ x)}, se={"slope": 0.02 / np.sqrt(x @ x)})


def study(bend=0.001, reach=1.0, cells=1000):
    return cc.Scenario(
        truth={"slope": 2.0},
        x=reach * X,
        generator=lambda x, slope: slope * x + bend * x**2,
        noise=cc.noise.Gaussian(0.02),
        solver=lambda x, y: fit(x, y + x / cells**2),
        model=lambda x, slope: (slope - 1 / cells**2) * x,
    )


@cache
def curve():
    return cc.solvers.calibrate(X, 2 * X + NOISE)


@cache
def posterior():
    return cc.solvers.Bayesian(line, {"slope": stats.norm(2, 1)})(X, 2 * X + NOISE)


def calibration_of_draws():
    def sampler(x, y, rng):
        return cc.Estimate(draws={"a": rng.normal(y[0] / 2, 0.5**0.5, 50)})

    parts = {"truth": {"a": stats.norm()}, "x": None, "noise": cc.noise.Gaussian(1.0)}
    return cc.sbc(cc.Scenario(**parts, model=lambda x, a: [a], solver=sampler), 30)


def store():
    cc.run(study, 20, store="runs.db")
    return "runs.db"


def script():
    Path("line.py").write_text(SCRIPT)
    return "line.py"


def outside_estimates():
    cc.export_data(study, "data", replicates=4)
    table = pd.DataFrame({"replicate": [1, 2, 3, 4], "slope": [1.9, 2.0, 2.1, 2.0]})
    return cc.score_estimates(study, "data", table)


def recovery():
    heard = []
    with using(Context(listen=lambda audit, recovery: heard.append(recovery))):
        cc.assert_recovers(study(bend=0.02), rtol=0.05, level=None)
    return heard[-1]


def table_scores():
    """What the command prints; `cc.score` gives its table, which makes a page too."""
    Path("fits.csv").write_text("k,se\n" + "".join(f"{1 + e},0.02\n" for e in NOISE))
    cc.report("table.html", cc.score("fits.csv", estimate="k", se="se", truth=1))
    return score_table(
        "fits.csv", "k", 1, dict.fromkeys(["lower", "upper", "df"]) | {"se": "se"}, [], 0.95
    )


RANGES = {"bend": (0.0, 0.2)}
ROLES = {"data": "y", "truth": "slope", "estimate": "found"}
MAKERS = {
    "Anatomy": lambda: cc.anatomy(study),
    "Anchor": lambda: cc.anchor(X, 2 * X + NOISE, fit, model=line, replicates=20),
    "Audit": lambda: cc.audit(study),
    "Band": lambda: posterior().predict([0.5, 2.0]).model,
    "Prediction": lambda: posterior().predict([0.5, 2.0]),
    "Posterior": posterior,
    "FunctionalPosterior": lambda: cc.solvers.Functional(line, {"slope": 2.0}, draws=100)(
        X, 2 * X + NOISE
    ),
    "Benchmark": lambda: cc.benchmark(study, {"a": fit, "b": lambda x, y: fit(x[:4], y[:4])}, 20),
    "Breakdown": lambda: cc.breakdown(study, "bend", ranges=RANGES),
    "Calibration": curve,
    "Check": lambda: cc.run(study, 20).check({"max_rmse": 0.1}),
    "Checks": lambda: posterior().check(),
    "Comparison": lambda: cc.compare(cc.run(study, 50), cc.run(study(0.1), 50)),
    "Coverage": lambda: curve().coverage([0.5], replicates=100),
    "Design": lambda: cc.choose_design(study, 3, basis=[np.square]),
    "Detectability": lambda: cc.detectability(study, replicates=30),
    "ErrorBudget": lambda: cc.error_budget(study, replicates=20),
    "Estimate": lambda: cc.replay(study, 0),
    "Falsification": lambda: cc.falsify(study, ranges=RANGES, max_examples=2),
    "LookupTable": lambda: curve().lookup_table(points=4),
    "Predictions": lambda: curve().predict([1.0, 9.0]),
    "Recovery": recovery,
    "Refinement": lambda: cc.refine(study, "cells", [4, 8, 16]),
    "Run": lambda: cc.run(study, 20),
    "SBCResult": calibration_of_draws,
    "Scored": outside_estimates,
    "ScriptAudit": lambda: cc.audit_script(script()),
    "ScriptStress": lambda: cc.stress_script(script(), ["gain"], lifting=ROLES, max_calls=60),
    "Simulation": lambda: curve().simulate(1.0),
    "StoredRuns": lambda: cc.read_runs(store()),
    "Stress": lambda: cc.stress(study, ["gain", "offset"]),
    "Sweep": lambda: cc.sweep(study, {"bend": [0.0, 0.02]}, replicates=20),
    "TableScores": table_scores,
    "Transport": lambda: cc.transport(study, {"reach": 2.0}),
    "Verification": lambda: cc.verify(store(), study),
}


def kinds_below(kind):
    own = [child for child in kind.__subclasses__() if child.__module__.startswith("crimecheck")]
    return {found for child in own for found in (child, *kinds_below(child))}


def test_every_type_of_result_is_public_and_is_made_here():
    for module in pkgutil.walk_packages(cc.__path__, "crimecheck."):
        if not module.name.startswith(("crimecheck.__main__", "crimecheck.tracing")):
            with contextlib.suppress(ImportError):  # it needs an optional library
                importlib.import_module(module.name)
    for name in cc.solvers.__all__:
        getattr(cc.solvers, name)
    kinds = kinds_below(cc.results.Result) - {cc.results.Judgement}
    assert kinds == {getattr(cc.results, name) for name in MAKERS}


@pytest.mark.parametrize("name", MAKERS)
def test_a_result_has_the_common_interface(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = MAKERS[name]()
    assert type(result) is getattr(cc.results, name)
    assert result.sentence.strip() and repr(result).strip() and result._repr_html_()
    assert isinstance(result.to_frame(), pd.DataFrame)
    assert json.loads(json.dumps(jsonable(result.to_dict()), allow_nan=False))
    if hasattr(result, "status"):
        assert result.ok is (result.status in ("passed", "survives"))
    assert isinstance(cc.plot(result), Figure)
    cc.report(["out.html", "out.tex", "out.md"], result)
    page = Path("out.html").read_text(encoding="utf-8")
    assert html.escape(cc.methods(result), quote=False)[-30:] in page
    assert str(tmp_path) not in page and str(Path(__file__).parent) not in page
    assert not re.search(r"<th>[^<]*(emp_se|model_se|_mcse)|<td>nan<", page)
