"""Each system is played by a Python that has lost what that system lacks."""

import json
import os
import sys
from pathlib import Path, PureWindowsPath

import pytest

from crimecheck.core.errors import CrimecheckError
from crimecheck.detection.scripts.audit import audit_script
from crimecheck.tracing.process import project_copy, sandbox
from crimecheck.tracing.process.project_copy import ProjectCopy, ProjectTooLarge, Size
from crimecheck.tracing.process.write_guard import WriteGuard

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the mocks start from Linux")

LOSSES = {
    "private layer": "",
    "system guard": "Libc.unshare = lambda *_: -1",
    "no guard": "Libc.unshare = Libc.syscall = lambda *_: -1\n"
    "del os.fork, signal.setitimer, signal.alarm",
}
CRIME = """import numpy as np
A, truth = np.tri(9), np.sin(np.arange(9.0))
assert np.allclose(np.linalg.solve(A, A @ truth), truth)
"""
BUSY = """import gzip, os, pathlib, shutil, sqlite3, subprocess, sys, tempfile
assert open("../data/in.txt").read() == "mine"
os.chdir(sys.argv[1])
subprocess.run("echo theirs > kept.txt; rm ../data/in.txt", shell=True, check=True)
assert open("kept.txt").read() == "theirs\\n" and not os.listdir("../data")
os.makedirs("out/deep")
sqlite3.connect("out/deep/a.db").execute("create table t(a)")
pathlib.Path("alias.txt").write_text("through a link")
assert open("kept.txt").read() == "through a link"
gzip.open(sys.argv[2].partition("=")[2], "wb").close()
shutil.rmtree("out")
shutil.rmtree(tempfile.mkdtemp())
print("\\u03c3")
import helper
"""
OUTSIDE = """import bz2, io, os, pathlib, shutil, sys
kept = pathlib.Path(sys.argv[1])
for change in (
    lambda: kept.write_text("x"), lambda: io.FileIO(kept, "a"), lambda: bz2.open(kept, "w"),
    lambda: os.truncate(kept, 0), lambda: kept.chmod(0), lambda: shutil.copy(__file__, kept),
    lambda: (os.link(kept, "hard"), open("hard", "w")),
    lambda: (os.symlink(kept, "soft"), open("soft", "w")),
    lambda: os.open(kept.name, os.O_WRONLY | os.O_TRUNC, dir_fd=os.open(kept.parent, os.O_RDONLY)),
    lambda: kept.rename("taken"), lambda: kept.unlink(), lambda: shutil.rmtree(kept.parent),
):
    try:
        change()
    except OSError:
        pass
open(kept.parent / "new.txt", "w")
"""


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def state(root):
    return {
        path: (path.lstat().st_mode, path.is_file() and path.read_bytes())
        for path in root.rglob("*")
    }


@pytest.fixture
def study(tmp_path, monkeypatch):
    """A project two folders down, so that `tmp_path / "elsewhere"` is no part of it."""
    folder = tmp_path / "a" / "b" / "project" / "study"
    write(folder, {"kept.txt": "mine", "../data/in.txt": "mine"})
    monkeypatch.chdir(folder)
    return folder


def python_of(system, folder):
    program = folder / "python"
    program.write_text(
        f"#!{sys.executable}\nimport ctypes, os, runpy, signal, sys\n"
        f"class Libc(ctypes.CDLL): ...\nctypes.CDLL = Libc\n{LOSSES[system]}\n"
        "del sys.argv[0]\nrunpy.run_path(sys.argv[0], run_name='__main__')\n"
    )
    program.chmod(0o755)
    return program


@pytest.mark.parametrize("system", LOSSES)
def test_code_sees_its_changes_the_user_does_not_and_lines_are_the_real_ones(
    study, tmp_path, system, monkeypatch
):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    write(study, {"a.py": BUSY, "helper.py": CRIME})
    (study / "alias.txt").symlink_to(study / "kept.txt")
    python, before = python_of(system, tmp_path), state(tmp_path / "a")
    found = audit_script("a.py", python=python, arguments=[study, f"--out={study}/kept.txt"])
    assert [audit.verdict for audit in found.validations] == ["crime"]
    assert found.validations[0].evidence.sites["inverted"] == "helper.py:3"
    assert state(tmp_path / "a") == before


@pytest.mark.parametrize("system", ["system guard", "no guard"])
def test_changes_outside_the_project_are_refused_by_name(study, tmp_path, system):
    write(tmp_path, {"elsewhere/kept.txt": "mine"})
    write(study, {"a.py": OUTSIDE})
    python, before = python_of(system, tmp_path), state(tmp_path / "elsewhere")
    found = audit_script("a.py", python=python, arguments=[tmp_path / "elsewhere" / "kept.txt"])
    assert found.verdict == "unknown"
    assert "a.py:15 with PermissionError" in str(found)
    assert "outside its copy of the project" in found.validations[0].evidence.notes[0]
    assert state(tmp_path / "elsewhere") == before


def test_a_hang_is_stopped_at_its_line_without_timers(study, tmp_path):
    write(study, {"a.py": "import time\ntime.sleep(60)\n"})
    found = audit_script("a.py", python=python_of("no guard", tmp_path), timeout=0.3)
    assert "stopped at a.py:2, at the time limit" in str(found)


def test_a_project_past_the_limit_is_refused_before_it_is_copied(study, tmp_path):
    write(study, {"a.py": ""})
    with (study / "huge.bin").open("wb") as sparse:
        sparse.truncate(1001 * 2**20)
    with pytest.raises(CrimecheckError, match="more than 1,000 MB"):
        audit_script("a.py", python=python_of("no guard", tmp_path))


def test_the_copy_narrows_to_what_fits_and_leaves_environments_out(study, tmp_path, monkeypatch):
    write(study, {"pyvenv.cfg": "", "lib/site-packages/big.py": "", "env/pyvenv.cfg": ""})
    write(study.parent, {"pyproject.toml": "", **{f"many/{n}": "" for n in range(9)}})
    monkeypatch.setattr(project_copy, "LARGEST_SURROUNDINGS", Size(1, 1))
    for files, top in [(99, study.parent), (9, study)]:
        monkeypatch.setattr(project_copy, "LARGEST_PROJECT", Size(1, files))
        copy = ProjectCopy(tmp_path / f"copy{files}", may_link=False)
        copy.make(study, study)
        assert copy.copied == [top]
        inside = Path(copy.inside(str(study)))
        assert {path.name for path in inside.rglob("*")} == {"kept.txt", "pyvenv.cfg", "lib"}
    monkeypatch.setattr(project_copy, "LARGEST_PROJECT", Size(1, 1))
    with pytest.raises(ProjectTooLarge):
        ProjectCopy(tmp_path / "copy", may_link=False).make(study, study)


def test_of_the_home_folder_only_its_files_and_packages_are_copied(study, tmp_path, monkeypatch):
    write(study, {"Documents/letter.txt": "", "model/__init__.py": ""})
    monkeypatch.setenv("HOME", str(study))
    copy = ProjectCopy(tmp_path / "copy", may_link=False)
    copy.make(study, study)
    files = {path.name for path in copy.root.rglob("*") if path.is_file()}
    assert files == {"kept.txt", "__init__.py"}


@pytest.mark.parametrize("real", [r"C:\Users\ada\a.py", r"\\server\share\ada\a.py"])
def test_windows_paths_lead_into_the_copy_and_back(real, monkeypatch):
    copy = ProjectCopy(PureWindowsPath(r"D:\Temp\copy"), may_link=False)
    inside = copy.mirror(PureWindowsPath(real))
    assert inside.is_relative_to(copy.root)
    with monkeypatch.context() as windows:
        windows.setattr(os, "sep", "\\")
        restored = copy.with_real_paths(json.dumps(f"{inside}:3"))
    assert json.loads(restored) == f"{real}:3"


@pytest.mark.parametrize(
    ("event", "arguments"),
    [
        ("_winapi.CopyFile2", lambda path: ("source", path, 0)),
        ("_winapi.CreateFile", lambda path: (path, 0x40000000, 0, 0, 0)),
        ("sqlite3.connect", lambda path: (f"file:{path}?cache=shared",)),
    ],
)
def test_the_guard_knows_writing_that_is_not_announced_as_an_opening(tmp_path, event, arguments):
    guard = WriteGuard([str(tmp_path / "copy")])
    guard.check(event, arguments(str(tmp_path / "copy" / "a")))
    with pytest.raises(PermissionError):
        guard.check(event, arguments(str(tmp_path / "copy-of-mine" / "a")))


def test_a_system_guard_that_accepts_its_rules_and_does_nothing_is_not_trusted(
    tmp_path, monkeypatch
):
    profiles = []

    class LibSystem:
        def __init__(self, _):
            self.sandbox_init = lambda profile, *_: profiles.append(profile.decode())

    (tmp_path / "copy").mkdir()
    with monkeypatch.context() as macos:
        macos.setattr(sandbox.sys, "platform", "darwin")
        macos.setattr(sandbox.ctypes, "CDLL", LibSystem)
        guarded = sandbox.restrict_writes([str(tmp_path / "copy")], trial=tmp_path / "trial")
    assert not guarded
    assert f'(deny file-write*) (allow file-write* (subpath "{tmp_path}/copy"))' in profiles[0]
