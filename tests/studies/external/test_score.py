import json

import numpy as np
import pandas as pd
import pytest
import scipy
from typer.testing import CliRunner

import crimecheck as cc
from crimecheck.cli.app import app
from crimecheck.studies.external.exchange import export_data, score_estimates
from crimecheck.studies.external.score import look_alikes

STATA = {
    "bias": "bias",
    "empse": "emp_se",
    "mse": "mse",
    "modelse": "model_se",
    "cover": "coverage",
}


@pytest.mark.parametrize(
    ("study", "estimate", "truth", "by"),
    [("MIsim", "b", "0.5", ["method"]), ("relhaz", "theta", "-0.5", ["n", "baseline", "model"])],
)
def test_scores_match_stata(shared, study, estimate, truth, by):
    folder = shared / "data/scores"
    options = ["--estimate", estimate, "--se", "se", "--truth", truth, "--json", "--by", *by]
    result = CliRunner().invoke(app, ["score", str(folder / f"{study}.csv"), *options])
    ours = {tuple(row[name] for name in by): row for row in json.loads(result.stdout)}
    expected = pd.read_csv(folder / f"expected_{study}_stata.csv").query("stat in @STATA")
    assert len(expected) == 5 * len(ours)
    for row in expected.to_dict("records"):
        found, name = ours[tuple(row[name] for name in by)], STATA[row["stat"]]
        error = found["emp_se_mcse_normal" if name == "emp_se" else f"{name}_mcse"]
        assert [found[name], error] == pytest.approx([row["est"], row["mcse"]], rel=1e-5)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("ci_limits", {"lower": "conf.low", "upper": "conf.high"}),
        ("ci_limits", {"se": "se", "df": "df"}),
        ("wald_normal", {"se": "se"}),
    ],
)
def test_coverage_matches_rsimsum(shared, kind, options):
    folder = shared / "data/scores"
    ours = cc.score(folder / "tt.csv", estimate="diff", truth=-1, by=["dgm", "method"], **options)
    expected = pd.read_csv(folder / "expected_tt_coverage_rsimsum_docs.csv").query(
        "interval == @kind"
    )
    np.testing.assert_allclose(
        ours[["coverage", "coverage_mcse"]], expected[["est", "mcse"]], atol=6e-5
    )


TABLE = pd.DataFrame(
    {
        "b": [1.0, 4.0, 8.0, np.nan, 5.0],
        "s": [1.0, 0.1, np.nan, 1.0, 1.0],
        "t": [0.0, 2.0, 5.0, 1.0, 5.0],
        "n": ["a", "a", "a", "a", None],
    }
)


def test_missing_cells_cost_only_what_needs_them():
    summary = cc.score(TABLE, estimate="b", se="s", truth="t", by="n")
    first = summary.loc["a"]
    assert (first["n_scored"], first["bias"], first["emp_se"]) == (3, 2, 1)
    assert (first["coverage"], first["failed"]) == (1 / 3, 0.25)  # no interval is a miss
    assert summary["n_scored"].sum() == 4  # the row with no label is a group too


def test_labels_that_differ_only_in_their_bytes_are_one_and_look_alikes_are_named():
    summary = cc.score(
        TABLE.assign(n=["é", "e\u0301", "a", "a", "A."]), estimate="b", truth=0, by="n"
    )
    assert summary.at["é", "bias"] == 2.5 and look_alikes(summary.index) == ["'A.' and 'a'"]


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (TABLE.assign(s=-1.0), {"se": "s"}, "row 1: the standard error 's' is negative"),
        (TABLE, {"lower": "b", "upper": "t"}, "'b' is above 't'"),
        (TABLE, {"lower": "b"}, "both of its limits"),
        (TABLE, {"truth": "s"}, "row 3: the truth in 's' is missing"),
        (TABLE, {"by": "method"}, "no column 'method'"),
        (TABLE.rename(columns={"t": "1"}), {"truth": "1"}, "a number or the column"),
        (TABLE[:0], {}, "no rows"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(table, options, message):
    with pytest.raises(cc.CrimecheckError, match=message):
        cc.score(table, **{"estimate": "b", "truth": 0} | options)


def line(slope=0.731257, sigma=0.1):
    def fit(x, y):
        return cc.Estimate(value={"slope": x @ y / (x @ x)}, se={"slope": sigma / np.sqrt(x @ x)})

    return cc.Scenario(
        truth={"slope": slope},
        x=np.arange(2.0, 7.0),
        generator=lambda x, slope: slope * x,
        noise=cc.noise.Gaussian(sigma),
        solver=fit,
        derived={"square": lambda slope: slope**2},
    )


def solve_outside(folder):
    x, y = (np.loadtxt(folder / name, delimiter=",") for name in ("x.csv", "y.csv"))
    table = pd.read_csv(folder / "estimates.csv")
    return table.assign(slope=y @ x / (x @ x), slope_se=0.1 / np.sqrt(x @ x))


@pytest.mark.parametrize("slope", [0.731257, scipy.stats.norm(1, 0.2)])
def test_estimates_from_outside_score_as_the_same_solver_does_inside(tmp_path, slope):
    folder = export_data(line(slope), tmp_path / "out", 30, seed=3)
    assert not any(b"0.731257" in file.read_bytes() for file in folder.iterdir())
    solve_outside(folder)[::-1].to_csv(folder / "estimates.csv", index=False)
    inside = cc.run(line(slope), 30, seed=3).summary
    pd.testing.assert_frame_equal(score_estimates(line(slope), folder).summary, inside)


def test_what_comes_back_is_checked(tmp_path):
    folder = export_data(line, tmp_path / "out", 10)
    table = solve_outside(folder)
    assert score_estimates(line, folder, table[:8]).summary.at["slope", "failed"] == pytest.approx(
        0.2
    )
    for scenario, given, message in [
        (line, table.assign(replicate=range(10)), "numbered 1 to 10"),
        (line, table.assign(replicate=1), "twice"),
        (line, None, "no estimates yet"),
        (line(sigma=0.2), table, "does not give the data"),
    ]:
        with pytest.raises(cc.CrimecheckError, match=message):
            score_estimates(scenario, folder, given)
    with pytest.raises(cc.CrimecheckError, match="in use"):
        export_data(line, folder)


def test_fields_and_several_complex_outputs_go_out_and_back(tmp_path):
    scenario = cc.Scenario(
        truth={"image": np.arange(6.0).reshape(2, 3)},
        x={"gain": 2.0, "../t": np.arange(3)},
        generator=lambda x, image: {"a": x["gain"] * image, "b": 1j * image[0]},
        noise=cc.noise.Gaussian(0.1),
        solver=lambda x, y: {"image": y["a"] / 2},
    )
    folder = export_data(scenario, tmp_path / "out", 4)
    arrays = scipy.io.loadmat(folder / "data.mat")
    assert arrays["y_a"].shape == (4, 2, 3) and arrays["x____t"].size == 3
    assert np.array_equal(arrays["y_b"].imag, np.loadtxt(folder / "y_b_imag.csv", delimiter=","))
    table = pd.read_csv(folder / "estimates.csv")
    table.iloc[:, 1:] = np.loadtxt(folder / "y_a.csv", delimiter=",") / 2
    pd.testing.assert_frame_equal(
        score_estimates(scenario, folder, table).summary, cc.run(scenario, 4).summary
    )
