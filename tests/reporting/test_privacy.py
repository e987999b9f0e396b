import getpass
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import crimecheck as cc
from crimecheck.reporting.privacy import shareable


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at /srv/ada/fit.py:3 in ring/exact", "at fit.py:3 in ring/exact"),
        (r"No file 'C:\Users\Ada L\k.csv'", "No file 'k.csv'"),
        (r"table='\\\\lab\\ada\\k.csv'", "table='k.csv'"),
        ("from /home/Ada L/work/k.csv to /home/Ada L", "from k.csv to ~"),
        ("1/2/3 m/s, </b>, (a)/b/c", "1/2/3 m/s, </b>, (a)/b/c"),
        ("in /home/grace and ../../home/grace/a.py", "in ~ and a.py"),
        ("file:///mnt/lab/a.h5 or PATH=/opt/a/bin:/opt/b/lib", "a.h5 or PATH=bin:lib"),
        ("/mnt/My Data/night 2/a.csv is empty", "a.csv is empty"),
        ("https://example.org/a/b and 3 W / m / K", "https://example.org/a/b and 3 W / m / K"),
    ],
)
def test_folders_are_cut_from_text_that_is_sent_to_others(monkeypatch, text, shown):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, "/home/Ada L")
    assert shareable(text) == shown


def test_a_path_in_the_working_folder_still_leads_to_its_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert shareable(f"crimecheck run {tmp_path}/studies/a.py") == "crimecheck run studies/a.py"


@pytest.mark.parametrize(
    ("user", "text", "shown"),
    [
        ("lovelace", "ask Lovelace, or see scan_lovelace.csv", "ask user, or see scan_user.csv"),
        (
            "max",
            "y.max() from data/max/a.csv on max@lab",
            "y.max() from data/user/a.csv on user@lab",
        ),
        ("root", "root-mean-square", "root-mean-square"),
    ],
)
def test_the_users_name_goes_and_ordinary_words_stay(monkeypatch, user, text, shown):
    monkeypatch.setattr(getpass, "getuser", lambda: user)
    assert shareable(text) == shown


@given(st.lists(st.from_regex(r"[a-z0-9_.-]{1,6}", fullmatch=True), max_size=4))
def test_no_folder_of_a_path_is_left(folders):
    assert shareable("see " + "/".join(["", "srv", *folders, "a.py"])) == "see a.py"


def test_no_format_holds_a_path_whatever_put_it_there(tmp_path):
    secret = "/srv/secret-project"

    def solver(x, y):
        if y[0] > 1:
            raise OSError(f"{secret}/cache.bin is locked")
        return {"a": y[0]}

    def study(table=f"{secret}/a.csv"):
        parts = {"truth": {"a": 1.0}, "x": None, "noise": cc.noise.Gaussian(0.1), "solver": solver}
        return cc.Scenario(**parts, model=lambda x, a: np.array([a]), name=table)

    run = cc.run(study(), 20, allow_crime=f"see {secret}/why.txt")
    swept = cc.sweep(study, {"table": [f"{secret}/a.csv", f"{secret}/b.csv"]}, replicates=10)
    files = [tmp_path / name for name in ("a.html", "a.tex", "a.md", "a.svg")]
    cc.report(files, swept, run)
    for file in files:
        text = file.read_text(encoding="utf-8")
        assert "b.csv" in text and "secret-project" not in text and __file__ not in text
    assert "cache.bin is locked" in files[0].read_text(encoding="utf-8")


def test_writing_markdown_or_junit_does_not_load_matplotlib():
    code = "import sys, crimecheck.reporting.formats; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
