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


@pytest.mark.parametrize(
    ("name", "theirs", "ours"),
    [
        ("data.csv", "t,y\n0,1.5\n", "tilt,parameter,bias\n0,a,0.1\n"),
        ("wide.csv", "0.5," * 400, "run,name\n1,a\n"),
        ("README.md", "# My project\n\nText.\n", "### crimecheck\n\nWorse.\n"),
    ],
)
def test_a_document_of_the_users_is_kept_and_so_is_the_output(tmp_path, name, theirs, ours):
    file = tmp_path / name
    file.write_text(theirs)
    with pytest.raises(cc.CrimecheckError, match="holds something else"):
        write_text(file, ours)
    assert (file.read_text(), file.with_stem(f"{file.stem}-1").read_text()) == (theirs, ours)


def test_a_table_over_another_knob_replaces_the_last_one(tmp_path):
    for knob in ("tilt", "sigma"):
        write_text(tmp_path / "sweep.csv", f"{knob},parameter,bias\n0,a,0.1\n")
    assert (tmp_path / "sweep.csv").read_text().startswith("sigma")


@pytest.mark.parametrize("name", ["runs.db-journal", "pom.xml", "empty.py"])
def test_names_that_are_never_an_output_or_a_store(tmp_path, name):
    (tmp_path / "pom.xml").write_text("<project/>")
    (tmp_path / "empty.py").touch()
    with pytest.raises(cc.CrimecheckError):
        write_text(tmp_path / name, "<testsuites/>")
    with pytest.raises(cc.CrimecheckError, match="source code"):
        cc.run("ring/exact", 2, store=tmp_path / "empty.py")
