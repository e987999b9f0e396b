import json
import subprocess
import sys
from pathlib import Path

import pytest

from crimecheck.detection.scripts.audit import ScriptJob, audit_scripts

MODEL = "import numpy as np\ndef forward(x):\n    return np.tril(np.ones((9, 9))) @ x\n"
CRIME = """import numpy as np
A = np.tril(np.ones((9, 9)))
truth = np.sin(np.arange(9.0))
data = A @ truth  # <script>alert(1)</script>
assert np.allclose(np.linalg.solve(A, data), truth)
"""
WRITER = """import os, pathlib, shutil, subprocess, sys
import numpy as np
here = pathlib.Path(__file__).parent
open("kept.txt", "a").write(" and more")
assert open("kept.txt").read() == "mine and more"
os.makedirs("new/deep")
np.save(here / "new" / "deep" / "a.npy", np.ones(3))
assert os.listdir("new/deep") == ["a.npy"] and np.load("new/deep/a.npy").sum() == 3
os.rename("kept.txt", "moved.txt")
assert not os.path.exists("kept.txt") and "moved.txt" in os.listdir()
shutil.rmtree("folder")
assert not os.path.exists("folder")
(here.parent / "outside.txt").write_text("x")
import helper
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "study").mkdir()
    monkeypatch.chdir(tmp_path / "study")
    return tmp_path / "study"


def audit(*words):
    command = [sys.executable, "-m", "crimecheck", "audit", "--json", *words]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode, json.loads(done.stdout)


def notes(document):
    return " ".join(note for each in document["validations"] for note in each["notes"])


def contents(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


def test_a_crime_fails_with_its_lines_and_a_report_that_quotes_them_as_text(folder):
    Path("a.py").write_text(CRIME + "print('noise on standard output')")
    status, document = audit("a.py", "--report", "../page.html")
    assert (status, document["verdict"]) == (1, "crime")
    sites = {"made": "a.py:4", "inverted": "a.py:5", "compared": "a.py:5"}
    assert document["validations"][0]["sites"] == sites
    page = Path("../page.html").read_text()
    assert "&lt;script&gt;alert(1)" in page
    assert "<script>" not in page


def test_a_waiver_passes_it_and_arguments_reach_the_script(folder):
    Path("a.py").write_text("import sys\nassert sys.argv[1:] == ['b.py', '-n', '3']\n" + CRIME)
    status, document = audit("a.py", "--allow-crime", "a unit test", "--", "b.py", "-n", "3")
    assert (status, document["verdict"], notes(document)) == (0, "crime", "")


def test_data_are_followed_through_a_file_from_one_script_to_a_notebook(folder):
    Path("model.py").write_text(MODEL)
    Path("make.py").write_text(
        "from model import *\nnoise = np.random.normal(0, 0.01, 9)\n"
        "np.savetxt('d.txt', forward(np.cos(np.arange(9.0))) + noise, fmt='%.4f')\n"
    )
    sources = ["%matplotlib inline\nfrom model import *", "np.loadtxt('d.txt')"]
    sources += ["d, x = _, np.zeros(9)\nfor _ in range(50):\n    x = x + 0.1 * (d - forward(x))"]
    cells = [{"cell_type": "code", "source": each} for each in sources]
    Path("invert.ipynb").write_text(json.dumps({"cells": cells}))
    _, document = audit("make.py", "invert.ipynb")
    assert document["verdict"] == "crime"
    assert document["validations"][0]["sites"]["made"] == "make.py:3"
    assert document["validations"][0]["sites"]["inverted"].startswith("invert.ipynb[cell 3]:")
    assert not Path("d.txt").exists()


@pytest.mark.parametrize("layers", [True, False])
def test_the_script_sees_its_changes_and_the_users_files_do_not(folder, layers):
    Path("a.py").write_text(WRITER)
    Path("helper.py").write_text("")
    Path("kept.txt").write_text("mine")
    Path("folder").mkdir()
    Path("folder/inner.txt").write_text("mine too")
    before = contents(folder.parent)
    (found,) = audit_scripts(ScriptJob(("a.py",), layers=layers))
    assert (found.verdict, found.evidence.notes) == ("no-validation", [])
    assert contents(folder.parent) == before


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ("1 / 0", "a.py:6 with ZeroDivisionError"),
        ("import os; os._exit(4)", "os._exit(4)"),
        ("while True:\n  try: sum(range(99))\n  except BaseException: pass", "time limit"),
        ("np.ones(2**31)", "memory limit"),
    ],
)
def test_what_was_seen_before_a_bad_end_is_kept_with_the_cause(folder, ending, cause):
    Path("a.py").write_text(CRIME + ending)
    crime, doubt = audit_scripts(ScriptJob(("a.py",), timeout=3.0, memory=2000))
    assert (crime.verdict, doubt.verdict) == ("crime", "unknown")
    assert cause in doubt.evidence.notes[0]


@pytest.mark.parametrize(
    ("source", "verdict"),
    [("print(2.0 * 3.0)", "no-validation"), ("import os; os.abort()", "unknown")],
)
def test_neither_nothing_nor_a_crash_is_a_pass(folder, source, verdict):
    Path("a.py").write_text(source)
    status, document = audit("a.py")
    assert (status, document["verdict"]) == (3, verdict)


@pytest.mark.parametrize(("check", "outcome"), [("", "still passes"), (" + 99", "fails")])
def test_the_typo_test_says_whether_a_wrong_model_is_caught(folder, check, outcome):
    Path("a.py").write_text(
        MODEL + "truth = np.cos(np.arange(9.0))\nd, x = forward(truth), np.zeros(9)\n"
        "for _ in range(400):\n    x = x + 0.5 * (d - forward(x))\n"
        "assert np.allclose(x, truth)\n" + ("assert d[0] == 1" if check else "")
    )
    assert f"`forward()` wrong by 10%, this test {outcome}" in notes(audit("a.py", "--prove")[1])


def test_a_test_file_gets_a_verdict_for_the_test_that_is_named(folder):
    body = "".join(f"    {line}\n" for line in CRIME.splitlines())
    Path("test_a.py").write_text(f"def test_one():\n{body}def test_two():\n    assert 0\n")
    status, document = audit("test_a.py::test_one", "--python", sys.executable)
    assert (status, [each["verdict"] for each in document["validations"]]) == (1, ["crime"])


def test_a_registered_scenario_goes_to_the_scenario_audit(folder):
    status, document = audit("kinetics/crime")
    assert (status, document["verdict"]) == (1, "crime")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["missing.py"], "no file"),
        (["bad.py"], "cannot be read as Python"),
        (["bad.ipynb"], "not a notebook"),
        (["a.py", "--python", "nowhere"], "no Python program"),
        (["a.py", "--set", "n=3"], "for scenarios"),
    ],
)
def test_bad_input_is_refused_with_its_cause(folder, words, cause):
    for name, text in {"a.py": "", "bad.py": "def", "bad.ipynb": "[]"}.items():
        Path(name).write_text(text)
    status, document = audit(*words)
    assert status == 2
    assert cause in document["error"]
