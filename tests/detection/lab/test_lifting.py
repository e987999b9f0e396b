import json
import pickle

import numpy as np
import pytest

import crimecheck as cc
from crimecheck.detection.lab.laboratory import Laboratory
from crimecheck.detection.lab.loose_truth import loose_truth
from crimecheck.detection.lab.subject import Subject
from crimecheck.detection.scripts.launch import ScriptJob

LINE = """
    import numpy as np

    rng = np.random.default_rng(1)
    t = np.sort(rng.uniform(0, 4, 30))
    offset, slope = 0.5, 2.0
    y = offset + slope * t + rng.normal(0, 0.1, 30)
    X = np.stack([np.ones(30), t], axis=1)
    p, rss, *_ = np.linalg.lstsq(X, y, rcond=None)
    cov = rss[0] / 28 * np.linalg.inv(X.T @ X)
    assert abs(p[1] - slope) < 0.2
    np.testing.assert_allclose(p[0], offset, atol=0.3)
"""
T = np.sort(np.random.default_rng(1).uniform(0, 4, 30))
X = np.stack([np.ones(30), T], axis=1)


@pytest.fixture(scope="module")
def line(tmp_path_factory):
    path = tmp_path_factory.mktemp("line") / "line.py"
    path.write_text(LINE.replace("\n    ", "\n").lstrip("\n"))
    scenario = cc.from_script(
        path, data="y", truth="(offset, slope)", estimate="p", cov="cov", model="X"
    )
    yield scenario
    scenario.solver.script.close()


def test_the_noise_is_found_and_the_random_design_is_kept(line):
    assert line.truth == {"offset": 0.5, "slope": 2.0}
    assert line.noise.sigma == pytest.approx(0.1)
    np.testing.assert_allclose(line.generate(line.truth), 0.5 + 2 * T)
    np.testing.assert_allclose(line.generate({"offset": -1.0, "slope": 3.0}), -1 + 3 * T)
    np.testing.assert_allclose(line.predict({"offset": 4.0, "slope": 1.0}), 4 + T)


def test_the_solver_is_the_scripts_with_students_interval(line):
    y = np.cos(T)
    best, rss = np.linalg.lstsq(X, y, rcond=None)[:2]
    estimate = pickle.loads(pickle.dumps(line.solver))(None, y)
    np.testing.assert_allclose(list(estimate.value.values()), best)
    np.testing.assert_allclose(estimate.cov, rss / 28 * np.linalg.inv(X.T @ X))
    assert estimate.df == 28


def test_assertions_are_recorded_and_one_failure_hides_no_other(line):
    script = line.solver.script
    assert script.own.passed and len(script.own.checks) == 2
    replay = script.replay(1.5 + 3 * T)
    assert [check.location[-10:] for check in replay.failed_checks] == ["line.py:10", "line.py:11"]
    assert replay.error == pytest.approx(1 / 0.5)  # of the offset, which is the worse
    with pytest.raises(cc.CrimecheckError, match=r"own check failed at .*line\.py:10"):
        line.solver.with_its_checks()(None, 1.5 + 3 * T)


def test_its_audit_is_the_scripts_and_a_changed_side_never_passes_unseen(line):
    assert cc.run(line, replicates=4).audit.verdict in ("crime", "equivalent")
    rippled = cc.audit(line.replace(generator=cc.distort(line.generator, ripple=0.05)))
    assert rippled.verdict == "partial"
    mine = line.replace(generator=lambda x, offset, slope: offset + slope * T + np.sin(T))
    assert cc.audit(mine).verdict == "unknown"
    other = line.replace(solver=lambda x, y: {"offset": y[0], "slope": 2.0})
    assert cc.audit(other).verdict == "unknown"


@pytest.mark.parametrize(
    ("roles", "said"),
    [
        ({"data": "yy"}, r"no `yy` there\. Did you mean `y`\?.*image"),
        ({"estimate": "result.estimate@24"}, r"no `estimate` in `result`.*: best"),
        ({"estimate": "result.best[:3]"}, r"cannot be compared.*\(40\).*\(3\)"),
        ({"data": "t"}, "does not follow when the data `t`"),
        ({"data": "y@400"}, "No statement on that line ran"),
        ({"data": "y +"}, "no Python expression"),
    ],
)
def test_a_role_that_does_not_hold_says_why(script, roles, said):
    path = script("""
        import types
        y = A @ image
        x = landweber(A, y, 3)
        result = types.SimpleNamespace(best=x)
    """)
    with pytest.raises(cc.CrimecheckError, match=said):
        cc.from_script(path, **{"data": "y", "truth": "image", "estimate": "result"} | roles)


def test_a_script_that_does_not_repeat_itself_is_refused(script):
    path = script("import time\ny = A @ image + time.time() % 1\nx = landweber(A, y, 2)")
    with pytest.raises(cc.CrimecheckError, match="Two runs of the script give different"):
        cc.from_script(path, data="y", truth="image", estimate="x")


def test_roles_reach_into_a_tests_variables_and_counts_stay_poisson(script):
    path = script(
        """
        import numpy as np
        def test_rate():
            true = {"rate": 50.0}
            counts = np.random.poisson(true["rate"] * np.arange(1, 21))
            found = {"rate": counts.sum() / 210}
            assert abs(found["rate"] - true["rate"]) < 3
        """,
        "test_counts.py",
        prelude=False,
    )
    scenario = cc.from_script(f"{path}::test_rate", data="counts", truth="true", estimate="found")
    assert scenario.noise == cc.noise.Poisson()
    np.testing.assert_allclose(scenario.generate({"rate": 2.0}), 2 * np.arange(1, 21))
    assert not scenario.solver.script.replay(np.full(20, 21)).passed


def test_a_notebook_with_normalised_noise_keeps_that_noise(script):
    cells = [
        "import numpy as np\nlevel = 3.0",
        "e = np.random.randn(50)\ny = level * np.arange(50) + 0.2 * e / np.linalg.norm(e)",
        "found = y.sum() / 1225",
    ]
    notebook = {"cells": [{"cell_type": "code", "source": cell} for cell in cells]}
    path = script(json.dumps(notebook), "study.ipynb", prelude=False)
    scenario = cc.from_script(path, data="y@cell2:2", truth="level", estimate="found")
    clean = scenario.generate(scenario.truth)
    np.testing.assert_allclose(clean, 3 * np.arange(50), atol=1e-12)
    first, second = (scenario.noise(clean, np.random.default_rng(seed)) for seed in (1, 2))
    assert np.linalg.norm(first - clean) == pytest.approx(0.2)
    assert np.linalg.norm(first - second) > 0.1


def test_data_that_arrive_step_by_step_are_stacked(script):
    path = script("""
        state = guess = 0.0
        for step in range(15):
            state = 0.9 * state + 1
            z = state + rng.normal(0, 0.3)
            guess = 0.5 * guess + 0.5 * z
    """)
    scenario = cc.from_script(path, data="z@24", truth="state@23", estimate="guess@25")
    np.testing.assert_allclose(scenario.truth["state"], 10 * (1 - 0.9 ** np.arange(1, 16)))
    assert scenario.noise.sigma == pytest.approx(0.3)
    estimate = scenario.solver(None, np.ones(15))
    np.testing.assert_allclose(estimate.value["state"], 1 - 0.5 ** np.arange(1, 16))


def test_roles_come_from_the_audit_and_noise_free_data_get_only_stated_noise(script):
    path = script("y = A @ image\nx = np.linalg.solve(A.T @ A + 1e-3 * np.eye(n), A.T @ y)")
    scenario = cc.from_script(path, truth="image")
    assert scenario.solver.script.roles["data"] == "y@21"
    assert scenario.noise is None and "noise=" in scenario.solver.script.notes[0]


def test_a_covariance_follows_parameters_that_are_matched_by_name(script):
    path = script("""
        true = {"offset": 1.0, "slope": 2.0}
        y = true["offset"] + true["slope"] * t
        found = dict(zip(["slope", "offset"], np.polyfit(t, y, 1)))
        cov = np.diag([0.04, 0.09])
    """)
    scenario = cc.from_script(path, data="y", truth="true", estimate="found", cov="cov")
    assert scenario.solver.script.own.estimate.se == pytest.approx({"slope": 0.2, "offset": 0.3})


def test_a_results_copy_of_the_data_is_not_taken_for_its_estimate(script):
    path = script("y = image + 0.01\nresult = {'given': y[:, None], 'best': landweber(A, y, 2)}")
    script = cc.from_script(path, data="y", truth="image", estimate="result").solver.script
    assert "read as `result['best']`" in script.notes[0]


@pytest.mark.parametrize(
    ("made", "truth"),
    [
        ("k, a, unused = 1.3, 2.0, 2.0\ny = decay(t, a, k)", "(a, k)"),
        ("y = decay(t, 2.5, 1.3)", "[2.5, 1.3]"),
    ],
)
def test_a_truth_of_loose_numbers_is_found_from_the_estimate(script, made, truth):
    path = script(f"{made} + 0.01 * rng.normal(size=n)\np = fit(decay, t, y)")
    with Laboratory(ScriptJob((path,))) as lab:
        assert loose_truth(Subject(lab, {"data": "y", "estimate": "p"})) == truth


def test_a_part_that_only_has_the_truths_size_is_no_estimate(script):
    path = script("y = A @ image\nresult = {'weights': 1e3 * np.cos(9 * y), 'top': y.max()}")
    with pytest.raises(cc.CrimecheckError, match="cannot be compared"):
        cc.from_script(path, data="y", truth="image", estimate="result")


@pytest.mark.parametrize(
    "truth",
    ["m = 2; x = np.array([3.0, 1.0])", "x = np.ones(2)\nx[:1] = 3.0"],
    ids=["on a line with another statement", "filled in by parts"],
)
def test_roles_are_found_however_they_are_assigned(truth, script):
    body = (
        f"{truth}\nX = np.c_[np.exp(-t), t]\ny = X @ x + rng.normal(0, 0.01, n)\n"
        "best = np.linalg.lstsq(X, y, rcond=None)[0]\nassert np.allclose(best, x, rtol=0.1)"
    )
    lifted = cc.from_script(script(body)).solver.script
    lifted.close()
    assert [lifted.roles[role].partition("@")[0] for role in ("truth", "estimate")] == ["x", "best"]
    np.testing.assert_allclose(np.hstack(list(lifted.truth.values())), [3, 1])
