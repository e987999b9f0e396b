import json
import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import crimecheck as cc
from crimecheck.cli.app import app

POINTS = 25


def level(spike=20.0):
    """The mean is best on the model's data, and the median where one point is far out."""
    return cc.Scenario(
        truth={"a": 1.0},
        x=np.zeros(POINTS),
        generator=lambda x, a: x + a + spike * (np.arange(POINTS) == 0),
        model=lambda x, a: x + a,
        noise=cc.noise.Gaussian(1.0),
        solver=lambda x, y: [y.mean()],
        metrics={
            "near": cc.Metric(lambda got, true: -abs(got["a"] - true["a"]), higher_is_better=True)
        },
    )


def median(x, y):
    return [np.median(y)]


def quantile(x, y, share):
    return [np.quantile(y, share)]


def never(x, y):
    raise RuntimeError("no answer")


QUANTILES = {f"q{share}": partial(quantile, share=share) for share in (0.5, 0.9)}


def test_a_ranking_says_why_an_audit_is_unknown():
    without_model = level().replace(model=None)
    ranked = cc.benchmark(without_model, QUANTILES, replicates=10, twin=False)
    (doubt,) = ranked.audits[next(iter(ranked.audits))].evidence.doubts
    (notes,) = ranked.to_dict()["notes"].values()
    assert f"The audit is unknown for q0.5 and q0.9. {doubt}" in notes
    assert "model=" in " ".join(str(ranked).split())


def test_a_reversal_is_the_headline_and_the_scores_are_a_plain_loops():
    seen = []

    def mean(x, y):
        seen.append(y.copy())
        return [y.mean()]

    ranked = cc.benchmark(level, {"mean": mean, "median": median}, 200)
    table = ranked.table.set_index("solver")
    columns = "scenario solver score score_mcse rank twin_score twin_rank seconds"
    assert list(ranked.table) == columns.split()
    assert list(table.index) == ["median", "mean"]
    assert (list(table["rank"]), list(table["twin_rank"])) == ([1, 2], [2, 1])
    assert ranked.sentence.startswith("The crime reverses the ranking: mean beats median")
    twin, honest = np.array(seen[-200:]), np.array(seen[-400:-200])
    for column, data in (("score", honest), ("twin_score", twin)):
        loop = np.sqrt(np.mean((np.median(data, axis=1) - 1) ** 2))
        assert table.at["median", column] == pytest.approx(loop)
    assert table.at["mean", "score"] == pytest.approx(np.hypot(20 / POINTS, 0.2), rel=0.05)


def test_a_tie_under_the_crime_is_no_reversal():
    halves = {"front": lambda x, y: [y[:12].mean()], "back": lambda x, y: [y[-12:].mean()]}
    ranked = cc.benchmark(level, halves, 50, rank_by="near")
    assert (list(ranked.table["rank"]), list(ranked.table["twin_rank"])) == ([1, 2], [1, 1])
    assert ranked.reversals.empty
    assert ranked.sentence.startswith("back ranks first by near.")


def test_a_solver_with_a_model_of_its_own_gets_its_twin_from_that():
    def doubled(x, y):
        return [y.mean() / 2]

    doubled.model = lambda x, a: x + 2 * a
    ranked = cc.benchmark(level(0.0), {"own": None, "doubled": doubled}, 100)
    assert ranked.table.set_index("solver").at["doubled", "twin_score"] == pytest.approx(0.1, 0.2)
    assert list(ranked.reversals.iloc[0])[1:] == ["own", "doubled"]


def test_with_no_model_there_is_a_ranking_and_no_twin():
    ranked = cc.benchmark(level().replace(model=None), [None, median], 20)
    assert list(ranked.table["rank"]) == [1, 2]
    assert ranked.table[["twin_score", "twin_rank"]].isna().all(axis=None)
    assert "no ranking under the crime" in repr(ranked)


def test_a_leak_is_named_and_a_solver_that_never_answers_is_last():
    solvers = {"never": never, "oracle": lambda x, y: [1.0], "median": median}
    ranked = cc.benchmark(level, solvers, 30)
    assert list(ranked.table["solver"]) == ["oracle", "median", "never"]
    assert list(ranked.table["rank"]) == [1, 2, 3]
    assert "The truth leaks to oracle" in ranked.sentence
    assert "no answer" in repr(ranked)


def test_the_headline_says_where_the_winner_is_beaten():
    scenario = cc.Scenario(
        truth={"a": 1.0, "b": 2.0},
        x=None,
        model=lambda x, a, b: np.array([a, b]),
        noise=cc.noise.Gaussian(0.01),
        solver=lambda x, y: np.add(y, [0.1, 0]),
    )
    ranked = cc.benchmark(
        scenario, {"x": None, "y": lambda x, y: np.add(y, [0, 1])}, 40, twin=False
    )
    assert ranked.sentence.startswith("x ranks first")
    assert "though y is better for a." in ranked.sentence


def test_only_a_settled_solver_is_stopped(tmp_path):
    solvers = QUANTILES | {"median": median}
    ranked = cc.benchmark(level, solvers, 100, stop_early=True)
    fits = ranked.details.set_index("solver")["fits"]
    assert fits["q0.9"] <= 32
    assert fits["q0.5"] == fits["median"] == 100
    assert list(ranked.table["rank"]) == [1, 1, 3]
    kept = cc.benchmark(level, solvers, 100, stop_early=True, store=tmp_path / "runs.db")
    pd.testing.assert_frame_equal(*(one.table.drop(columns="seconds") for one in (ranked, kept)))


def test_stopping_early_waits_for_a_whole_list_of_truths():
    scenario = level().replace(truth=[{"a": float(a)} for a in range(1, 65)], noise=None)
    solvers = {"gain": lambda x, y: [1.01 * y[1]], "offset": lambda x, y: [y[1] + 0.2]}
    ranked = cc.benchmark(scenario, solvers, stop_early=True, twin=False)
    assert list(ranked.table["solver"]) == ["offset", "gain"]  # the gain wins while a is below 20
    assert list(ranked.table["rank"]) == [1, 2]


def test_a_leader_that_goes_wild_later_brings_its_rival_back():
    solvers = {
        "fragile": lambda x, y: [y[1:].mean() + 100 * (y[1] > 3)],  # one fit in 44
        "steady": lambda x, y: [y[1:].mean() + 2],
    }
    run = partial(cc.benchmark, level, solvers, twin=False)
    seed = next(seed for seed in range(9) if run(16, seed=seed).table["solver"][0] == "fragile")
    ranked = run(2000, seed=seed, stop_early=True)
    assert ranked.table["solver"][0] == "steady"
    assert "fragile" not in list(ranked.differences["better"])


def test_a_store_resumes_and_keeps_partials_apart(tmp_path):
    store = tmp_path / "runs.db"
    cc.benchmark(level, QUANTILES, 10, store=store)
    longer = cc.benchmark(level, QUANTILES, 20, store=store)
    assert [(run.reused, run.twin.reused) for run in longer.runs.values()] == [(10, 10)] * 2
    assert list(longer.table["score"]) == list(cc.benchmark(level, QUANTILES, 20).table["score"])
    assert "level (q0.9)" in repr(cc.read_runs(store))
    assert cc.verify(store, *(run.study.source for run in longer.runs.values())).ok


def test_scenarios_of_one_name_are_told_apart_and_a_broken_one_costs_no_other():
    scenarios = [partial(level, spike=spike) for spike in (0.0, 20.0, "text")]
    ranked = cc.benchmark(scenarios, QUANTILES, 10, twin=False)
    assert list(ranked.table["scenario"].unique()) == ["level (spike = 0)", "level (spike = 20)"]
    assert list(ranked.errors) == ["level (spike = text)"]


def test_a_scenario_that_differs_each_time_it_is_built_is_refused():
    with pytest.raises(cc.CrimecheckError, match="would not meet the same problem"):
        cc.benchmark(lambda: level(np.random.default_rng().random()), QUANTILES, 5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank_by": "naer"}, "Did you mean 'near'"),
        ({"rank_by": "bias:b"}, "no parameter 'b'"),
        ({"rank_by": abs}, "metrics="),
        ({"replicates": 0}, "replicates"),
        ({"solvers": {}}, "must be a dict"),
        ({"solvers": {"a": None, "b": lambda y: y}}, "solver 'b'"),
    ],
)
def test_bad_arguments_are_refused_before_any_fit(options, message):
    options = {"solvers": [lambda x, y: pytest.fail("a fit was made")]} | options
    with pytest.raises(cc.CrimecheckError, match=message):
        cc.benchmark(level, **options)


def test_the_command_ranks_stores_and_draws(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text("def ratio(x, y):\n    return [y.sum() / x.sum()]\n")

    def invoke(line):
        return CliRunner().invoke(app, line.split())

    line = "run linear/curvature --solver own --solver mine.py::ratio -n 30"
    done = invoke(f"{line} --store runs.db --report page.html --json")
    table = json.loads(done.stdout)["table"]
    assert [(row["solver"], row["rank"]) for row in table] == [("ratio", 1), ("own", 2)]
    assert "<img" in Path("page.html").read_text(encoding="utf-8")
    assert invoke("verify runs.db").exit_code == 0
    assert "one --solver at a time" in invoke(f"{line} --check").output
    assert "two or more" in invoke("run linear/curvature --stop-early").output


def test_the_example_reverses_sart_and_fbp():
    pytest.importorskip("skimage")
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "sart_or_fbp.py"))
    solvers = {name: example["solvers"][name] for name in ("SART ×4", "FBP")}
    ranked = cc.benchmark(example["scenario"], solvers, 4, rank_by="ssim")
    assert list(ranked.reversals.iloc[0]) == ["head phantom", "FBP", "SART ×4"]


def test_a_solver_that_learns_from_earlier_fits_is_named_in_the_headline():
    seen = []

    def running_mean(x, y):
        seen.append(np.median(y))
        return [np.mean(seen[-50:])]

    for solver, is_named in ((running_mean, True), (median, False)):
        ranked = cc.benchmark(level, {"own": None, "other": solver}, 40, twin=False)
        assert ("two answers from other" in ranked.sentence) == is_named


def test_solvers_without_intervals_do_not_tie_for_first_by_coverage():
    with pytest.raises(cc.CrimecheckError, match="No solver has a value for coverage"):
        cc.benchmark(level, QUANTILES, 10, rank_by="coverage", twin=False)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_bare_metric_ranks_the_accurate_solver_first_whichever_way_it_runs(sign):
    def decibels(got, true):
        return sign * np.log10(abs(got["a"] - true["a"]))

    scenario = level().replace(metrics={"decibels": decibels})
    solvers = {"far": lambda x, y: [np.median(y) + 5], "near": median}
    ranked = cc.benchmark(scenario, solvers, 40, rank_by="decibels", twin=False)
    assert ranked.table[["solver", "rank"]].to_numpy().tolist() == [["near", 1], ["far", 2]]
