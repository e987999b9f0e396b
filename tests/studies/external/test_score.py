import json
import os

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


def score_text(tmp_path, text, **options):
    (tmp_path / "fits.csv").write_text(text)
    return cc.score(tmp_path / "fits.csv", estimate="b", truth=1, **options)


@pytest.mark.parametrize(
    ("text", "failed"),
    [
        ("b,se\n,\n1.0,0.1\n,\n1.2,0.1\n0.9,0.1\n,\n", 0.5),
        ('b\n1.0\n""\n1.2\n0.9\n', 0.25),
        ("b,se\n1.0,0.1\n1.2,0.1\n0.9,0.1\n,\n", 0.25),
        ("b,se\n1.0,0.1\n1.2,0.1\n,\n,\n", 0),
        ("b,se\n1.0,0.1\n\n1.2,0.1\n", 0),
        ("method,b\nA,1.0\n,\nA,1.2\n,\n", 0),  # a failed fit would have kept its label
        (",b\n0,1.0\n1,\n2,1.2\n3,0.9\n,\n", 0.25),
    ],
)
def test_empty_rows_are_failed_fits_unless_they_are_padding(tmp_path, text, failed):
    assert score_text(tmp_path, text).at[0, "failed"] == failed


def test_labels_that_are_equal_only_as_numbers_stay_apart(tmp_path):
    text = "version,n,b\n1.1,50,1\n1.1,50,2\n1.10,50,4\n1.10,50,5\n"
    summary = score_text(tmp_path, text, by=["version", "n"])
    assert summary["bias"].to_dict() == {("1.1", 50): 0.5, ("1.10", 50): 3.5}


@pytest.mark.parametrize("useless", [np.nan, np.inf])
def test_a_missing_or_endless_interval_is_a_miss(tmp_path, useless):
    table = pd.DataFrame({"replicate": [1, 2], "slope": 0.7, "slope_se": [0.1, useless]})
    scores = cc.score(table, estimate="slope", se="slope_se", truth=0.73)
    assert scores.at[0, "coverage"] == 0.5 and "50% of the fits gave no interval" in scores.sentence
    assert type(scores.to_frame()) is pd.DataFrame
    scored = score_estimates(line, export_data(line, tmp_path, 2), table)
    assert scored.to_frame().at["slope", "coverage"] == 0.5


def test_a_column_never_serves_two_parameters(tmp_path):
    scenario = cc.Scenario(
        truth={"A": 2.0, "a": 1.0},
        x=np.arange(3.0),
        generator=lambda x, **truth: truth["A"] + truth["a"] * x,
        noise=cc.noise.Gaussian(0.1),
        solver=lambda x, y: [2, 1],
    )
    folder = export_data(scenario, tmp_path, 2)
    table = pd.DataFrame({"replicate": [1, 2], "A": 2.1, "a": 1.1, "A_se": 0.2})
    coverage = score_estimates(scenario, folder, table).summary["coverage"]
    assert coverage["A"] == 1 and np.isnan(coverage["a"])
    with pytest.raises(cc.CrimecheckError, match="no column 'a'"):
        score_estimates(scenario, folder, table.drop(columns="a"))
    with pytest.raises(cc.CrimecheckError, match="may be A_se or a_se"):
        score_estimates(scenario, folder, table.rename(columns={"A_se": "A_SE"}))


def simulated(generator):
    return cc.Scenario(
        truth={"mean": 2.0}, x=5, generator=generator, noise=None, solver=lambda x, y: [2.0]
    )


def test_a_seeded_simulator_with_gaps_goes_out_and_back(tmp_path):
    scenario = simulated(lambda x, rng, mean: np.append(rng.normal(mean, 1, x), np.nan))
    y = np.loadtxt(export_data(scenario, tmp_path, 6) / "y.csv", delimiter=",")
    table = pd.DataFrame({"replicate": range(1, 7), "mean": np.nanmean(y, axis=1)})
    bias = score_estimates(scenario, tmp_path, table).summary.at["mean", "bias"]
    assert bias == pytest.approx(np.nanmean(y) - 2)


@pytest.mark.parametrize(
    ("generator", "reason"),
    [
        (lambda x, rng, mean: rng.normal(mean, 1, 1 + rng.poisson(x)), "vary in length"),
        (lambda x, mean: mean + np.frombuffer(os.urandom(x), "u1"), "cannot be seeded"),
    ],
)
def test_an_export_says_why_it_cannot_apply(tmp_path, generator, reason):
    with pytest.raises(cc.CrimecheckError, match=reason):
        export_data(simulated(generator), tmp_path / "out", 20)
    assert not (tmp_path / "out").exists()


def test_an_export_that_fails_leaves_no_file(tmp_path, monkeypatch):
    def full_disk(*arguments):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "savetxt", full_disk)
    with pytest.raises(cc.CrimecheckError, match="No space"):
        export_data(line, tmp_path, 5)
    assert not list(tmp_path.iterdir())
