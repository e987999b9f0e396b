import json

import numpy as np
import pytest
from typer.testing import CliRunner

from crimecheck.cli.app import app
from crimecheck.core.tables.read import read_table

# y = 1 + 2x, with residuals that no line can absorb.
TABLE = "Bench 3\n\nLoad;<b>Volts;sd\n1;3,1;0,1\n2;4,9;0,1\n3;7;0,1\n4;8,9;0,1\n5;11,1;0,1\n"


@pytest.fixture
def calibrate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text(TABLE)
    return lambda line: CliRunner().invoke(app, f"calibrate t.csv --x load --y 2 {line}")


def test_json_gives_the_coefficients_and_each_input(calibrate):
    document = json.loads(calibrate("--degree 1 --reading 7 --reading -1 --json").stdout)
    assert document["coefficients"] == pytest.approx([1, 2])
    middle, low = document["predictions"]
    assert (middle["reading"], middle["estimate"]) == (7, pytest.approx(3))
    assert middle["upper"] - 3 == pytest.approx(3 - middle["lower"])
    assert (middle["flags"], low["flags"]) == ([], ["outside"])
    assert document["coverage"]["worst"] < 0.5


def test_files_of_readings_repeats_and_outputs(calibrate, tmp_path):
    (tmp_path / "r.txt").write_text("4\n6\n")
    assert calibrate("--readings r.txt --out o.csv --lookup l.csv --points 5").exit_code == 0
    assert read_table("o.csv")["estimate"].tolist() == pytest.approx([1.5, 2.5])
    assert read_table("l.csv")["y"].tolist() == pytest.approx([3, 5, 7, 9, 11])
    line = "--readings r.txt --reading 11 --one-sample --sigma sd --absolute-sigma --json"
    (found,) = json.loads(calibrate(line).stdout)["predictions"]
    assert found["se"] == pytest.approx(0.1 * np.sqrt(1 / 3 + 1 / 5) / 2)


def test_a_users_model_and_a_report_that_keeps_names_as_text(calibrate, tmp_path):
    (tmp_path / "m.py").write_text("def line(x, zero, gain):\n    return gain * (x - zero)\n")
    line = "--model m.py::line --start gain=1 --start zero=0 --reading 7 --report '<i>.html' --json"
    assert json.loads(calibrate(line).stdout)["coefficients"] == pytest.approx([-0.5, 2])
    page = (tmp_path / "<i>.html").read_text()
    assert "If the true curve" in page
    assert "<b>Volts" not in page


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--degree 4", "Too few points"),
        ("--sigma amps", "no column 'amps'"),
        ("--reading 7 --out t.csv", "overwritten"),
        ("--reading 7 --pool", "--one-sample"),
        ("--reading nan", "finite"),
    ],
)
def test_bad_input_gets_a_message_and_loses_nothing(calibrate, tmp_path, line, message):
    result = calibrate(line)
    assert result.exit_code == 2
    assert message in result.output
    assert (tmp_path / "t.csv").read_text() == TABLE
