"""Every command that reads a table can pick its sheet, variable or block, and its decimal mark."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from crimecheck.cli.app import app

STUDY = """
import numpy as np
import crimecheck as cc

def model(x, a):
    return a * x

def line():
    return cc.Scenario(truth={"a": 1000.0}, x=np.arange(1.0, 4), generator=model,
                       noise=cc.noise.Gaussian(1), solver=lambda x, y: [1000.0])
"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "table_study.py").write_text(STUDY)


def run(line):
    return json.loads(CliRunner().invoke(app, [*line.split(), "--json"]).stdout)


def test_calibrate_takes_standards_and_readings_from_two_blocks_of_one_file(tmp_path):
    standards = "Standards\nmass;signal\n1;600\n2;1.201\n3;1.799\n4;2.400\n"
    (tmp_path / "t.csv").write_text(f"{standards}\nSamples\nvial;signal\n1;1.500\n2;900\n")
    assert "holds 2 blocks" in run("calibrate t.csv")["error"]
    found = run("calibrate t.csv::Standards --readings t.csv::Samples --decimal , --replicates 0")
    assert [row["estimate"] for row in found["predictions"]] == pytest.approx([2.5, 1.5], abs=1e-3)


def test_score_and_import_take_a_variable():
    np.savez("fits.npz", replicate=[1, 2], a=[1001.0, 1003.0], other=np.eye(3))
    assert "holds 2 tables" in run("score fits.npz --estimate a --truth 1000")["error"]
    assert run("score fits.npz::replicate,a --estimate a --truth 1000")[0]["bias"] == 2
    run("export table_study.py::line exam -n 2")
    assert run("import table_study.py::line exam fits.npz::replicate,a")["summary"][0]["bias"] == 2


def test_anchor_does_not_take_the_order_of_variables_for_their_meaning():
    np.savez("trace.npz", signal=np.arange(9.0), time=np.arange(9.0))
    options = "--model table_study.py::model --start a=1"
    assert "Name the columns" in run(f"anchor trace.npz {options}")["error"]


def test_weights_are_a_column_or_are_learnt(tmp_path):
    rng = np.random.default_rng(0)
    x = np.repeat([1.0, 3, 10, 30, 100], 4)
    y = 2 * x * (1 + 0.05 * rng.normal(size=x.size))
    np.savez("t.npz", x=x, y=y)
    found = run("calibrate t.npz --weights auto --reading 2 --replicates 0")["predictions"][0]
    # The noise there is 0.05 in x, where an unweighted fit would claim over 2.
    assert found["lower"] < 1 < found["upper"] < found["lower"] + 0.5
