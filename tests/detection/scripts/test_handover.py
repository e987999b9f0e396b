import shlex
import sys
from pathlib import Path

from crimecheck.detection.scripts.audit import audit_script
from crimecheck.detection.scripts.handover import Handover
from crimecheck.detection.scripts.launch import ScriptJob

# The solver works on a thread, so the tracer sees only what goes in and what comes out.
SOLVER = """\
import threading
import numpy as np
def unfold(matrix, counts):
    out = []
    work = lambda: out.extend(np.linalg.lstsq(matrix, counts, rcond=None)[0].tolist())
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    return np.array(out) + 0 * counts.mean(), counts.std()
"""
STUDY = """\
import numpy as np
from solver import unfold
rng = np.random.default_rng(0)
grid = np.linspace(0, 1, 20)
mixing = rng.normal(size=(40, 20))
source = np.sin(7 * grid)
signal = mixing @ source
jitter = 0.01 * rng.normal(size=40)
counts = signal + jitter
found, spread = unfold(mixing, counts)
again = mixing @ found
"""


def test_the_roles_are_the_scripts_own_and_the_command_settles_the_case(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("solver.py").write_text(SOLVER)
    Path("study.py").write_text(STUDY)
    undecided = audit_script("study.py", experiments=False)
    assert undecided.verdict == "unknown"
    notes = [note for audit in undecided.validations for note in audit.evidence.notes]
    words = shlex.split(next(note for note in notes if "To settle it" in note).partition("\n")[2])
    roles = {option[2:]: text for option, text in zip(words[3::2], words[4::2], strict=True)}
    # Not the random matrix, the noise, the noise-free signal or the fitted curve.
    assert roles == {
        "data": "counts@9",
        "truth": "source@6",
        "estimate": "found@10",
        "model": "mixing@10",
    }
    assert audit_script(words[2], **roles).verdict == "crime"


def test_the_matrix_is_the_one_that_the_solver_reads(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("solver.py").write_text(SOLVER)
    solving = "guess = np.array(mixing.round(1).tolist())\n"
    solving += "found, spread = unfold(guess.T @ guess, guess.T @ counts)"
    Path("study.py").write_text(STUDY.partition("found")[0] + solving)
    audits = audit_script("study.py", experiments=False).validations
    assert {audit.verdict for audit in audits} == {"unknown"}
    assert {audit.evidence.roles.get("model") for audit in audits} - {None} == {"guess@10"}


def test_the_command_runs_from_here_with_the_same_python_and_arguments(tmp_path, monkeypatch):
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests" / "test_a.py").touch()
    monkeypatch.chdir(tmp_path / "tests")
    job = ScriptJob(("test_a.py",), ("--size", "3"), tests=True, python=sys.executable)
    *_, note = Handover("tests/test_a.py::test_b[1]", job).notes({"data": "y@3"}, [])
    assert shlex.split(note.partition("\n")[2])[2:] == [
        *("test_a.py::test_b[1]", "--data", "y@3", "--estimate", "EXPR", "--model", "EXPR"),
        *("--python", sys.executable, "--", "--size", "3"),
    ]
