import sqlite3

import pytest

import crimecheck as cc
from crimecheck.core.outputs import replacing, write_text


def test_a_write_that_fails_half_way_leaves_the_old_file_and_nothing_else(tmp_path):
    table = tmp_path / "scores.csv"
    table.write_text("old")
    with pytest.raises(cc.CrimecheckError, match="No space"), replacing(table) as draft:
        draft.write_text("half of the n")
        raise OSError(28, "No space left on device")
    assert (list(tmp_path.iterdir()), table.read_text()) == ([table], "old")


def test_a_database_is_kept_whatever_its_name(tmp_path):
    connection = sqlite3.connect(tmp_path / "runs.html")
    connection.execute("CREATE TABLE runs (id)")
    connection.close()
    with pytest.raises(cc.CrimecheckError, match="database"):
        write_text(tmp_path / "runs.html", "page")
