"""Whatever could change a result starts a new run; nothing else does."""

import importlib
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import crimecheck as cc
from crimecheck.storage.contents import Contents

HEAD = """
import functools, os, subprocess, sys
from pathlib import Path
import numpy as np
import crimecheck as cc

def study():
    return cc.Scenario(
        truth={"mean": 1.0}, x=None, generator=lambda x, mean: np.full(4, mean),
        noise=cc.noise.Gaussian(0.1), solver=lambda x, y: {"mean": y.mean() + 100 * offset(y)},
    )
"""

# In each project one "7" decides the answer. Edited to "8", the estimates must rise by 100.
PROJECTS = {
    "a constant in a helper": {"main": "def offset(y): return 7"},
    "a global": {"main": "K = 7\ndef offset(y): return K"},
    "a default": {"main": "def offset(y, k=7): return k"},
    "a closure": {"main": "def make(k): return lambda y: k\noffset = make(7)"},
    "a partial": {"main": "offset = functools.partial(lambda y, k: k, k=7)"},
    "one cell of an array": {
        "main": "A = np.zeros(9999)\nA[5000] = 7\ndef offset(y): return A.sum()"
    },
    "a sparse factorisation": {
        "main": "from scipy import sparse\n"
        "LU = sparse.linalg.splu(sparse.eye(1, format='csc') / 7)\n"
        "def offset(y): return LU.solve(np.ones(1))[0]"
    },
    "a data frame": {
        "main": "import pandas\nT = pandas.DataFrame({'k': [7]})\ndef offset(y): return T.k[0]"
    },
    "an open archive": {
        "main": "np.savez('k.npz', k=7)\nZ = np.load('k.npz')\ndef offset(y): return Z['k']"
    },
    "a method of a base class": {
        "main": "class A:\n def k(self): return 7\nclass B(A):\n"
        " def __call__(self, y): return self.k()\noffset = B()"
    },
    "a dataclass": {
        "main": "import dataclasses\n@dataclasses.dataclass(slots=True)\nclass C:\n k: int\n"
        "c = C(7)\ndef offset(y): return c.k"
    },
    "an enum": {
        "main": "import enum\nclass E(enum.Enum):\n K = 7\ndef offset(y): return E.K.value"
    },
    "state that pickling leaves out": {
        "main": "class C:\n def __getstate__(self): return {}\nc = C()\nc.k = 7\n"
        "def offset(y): return c.k"
    },
    "a function wrapped by a library": {
        "main": "f = np.vectorize(lambda v: 7, otypes=[float])\ndef offset(y): return f(y)[0]"
    },
    "a global found by name": {"main": "K = 7\ndef offset(y): return globals()['K']"},
    "an imported helper": {"main": "from aid import offset", "aid.py": "def offset(y): return 7"},
    "a helper's helper": {
        "main": "import aid\ndef offset(y): return aid.get()",
        "aid.py": "import deeper\ndef get(): return deeper.K",
        "deeper.py": "K = 7",
    },
    "a helper found by name": {
        "main": "import aid\ndef offset(y): return getattr(aid, 'K')",
        "aid.py": "K = 7",
    },
    "an import inside the solver": {
        "main": "def offset(y):\n from aid import K\n return K",
        "aid.py": "K = 7",
    },
    "a package imported inside the solver": {
        "main": "def offset(y):\n import kit.part\n return kit.part.K",
        "kit/part.py": "K = 7",
    },
    "an import by name": {
        "main": "import importlib\ndef offset(y): return importlib.import_module('a' + 'id').K",
        "aid.py": "K = 7",
    },
    "a file": {"main": "def offset(y): return float(np.loadtxt('k' + str(1)))", "k1": "7"},
    "a file behind a cache": {
        "main": "@functools.cache\ndef read(): return float(Path('k' + str(1)).read_text())\n"
        "read()\ndef offset(y): return read()",
        "k1": "7",
    },
    "a file that a program reads": {
        "main": "def offset(y): return float(subprocess.check_output(['cat', 'k' + str(1)]))",
        "k1": "7",
    },
    "a file that compiled code reads": {
        "main": "import ctypes\nC = ctypes.CDLL(None)\ndef offset(y):\n"
        " text = ctypes.create_string_buffer(1)\n"
        " file = C.open('k.dat'.encode(), 0)\n C.read(file, text, 1)\n C.close(file)\n"
        " return int(text.raw)",
        "k.dat": "7",
    },
    "a file that a program reads in another folder": {
        "main": "def offset(y): return int(subprocess.check_output('cat *', shell=True, cwd='d'))",
        "d/k": "7",
    },
    "a subclass that nothing names": {
        "main": "from aid import Base\ndef offset(y): return Base.__subclasses__()[0].K",
        "aid.py": "class Base: pass\nclass Child(Base): K = 7",
    },
    "a function inside a ufunc": {
        "main": "f = np.frompyfunc(lambda v: 7, 1, 1)\ndef offset(y): return f(0)"
    },
    "an object that cannot be seen into": {
        "main": "G = (7 for _ in iter(int, 1))\ndef offset(y): return next(G)"
    },
    "a file read on import": {
        "main": "K = float(Path('k1').read_text())\ndef offset(y): return K",
        "k1": "7",
    },
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Writes the files, and runs the study with the user's modules loaded anew."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in ("project", "aid", "deeper", "kit", "kit.part"):
            sys.modules.pop(name, None)
        importlib.invalidate_caches()

    def run(files=None, replicates=3, **options):
        for name, text in (files or {}).items():
            path = Path("project.py" if name == "main" else name)
            path.parent.mkdir(exist_ok=True)
            path.write_text(HEAD * (name == "main") + textwrap.dedent(text))
        forget()
        study = importlib.import_module("project").study
        return cc.run(study, replicates, store="runs.db", **options)

    yield run
    forget()


def offset_of(result):
    return round(result.summary.at["mean", "bias"] / 100)


@pytest.mark.parametrize("files", PROJECTS.values(), ids=list(PROJECTS))
def test_a_run_is_reused_until_this_changes(run, files):
    assert offset_of(run(files)) == 7
    assert run().reused == 3
    edited = run({name: text.replace("7", "8") for name, text in files.items() if "7" in text})
    assert (edited.reused, offset_of(edited)) == (0, 8)


def test_a_branch_that_no_replicate_took_counts(run):
    code = "def rare(): return 7\ndef offset(y): return rare() if y[0] > 1e9 else 0"
    run({"main": code})
    assert run({"main": code.replace("7", "8")}).reused == 0


def test_a_setting_counts_though_its_neighbour_cannot_be_digested(run):
    code = """
    class Odd:
        def __getattr__(self, name): raise RuntimeError
        __slots__ = ()
    SETTINGS = [Odd(), 1e7]
    def offset(y): return 1 if y[0] > SETTINGS[1] else 0
    """
    run({"main": code})
    assert run().reused == 3
    assert run({"main": code.replace("7", "8")}).reused == 0


def test_a_tensor_counts_by_its_numbers():
    torch = pytest.importorskip("torch")
    first, same, other = (
        Contents(torch.tensor([value], requires_grad=True), lambda _: None).ingredient
        for value in (1.0, 1.0, 2.0)
    )
    assert first == same != other


def test_comments_and_code_that_cannot_run_do_not_count(run):
    files = {"main": "import aid\ndef offset(y): return aid.get()", "aid.py": "def get(): return 7"}
    run(files)
    assert (
        run({name: f"# why\ndef other(): pass\n{text}" for name, text in files.items()}).reused == 3
    )


def test_an_environment_variable_counts(run, monkeypatch):
    monkeypatch.setenv("OFFSET", "7")
    run({"main": "def offset(y): return int(os.environ['OFFSET'])"})
    assert run().reused == 3
    monkeypatch.setenv("OFFSET", "8")
    assert offset_of(run()) == 8


def test_a_file_that_appears_counts(run):
    run({"main": "def offset(y): return 8 if Path('override.toml').exists() else 7"})
    assert offset_of(run({"override.toml": ""})) == 8


def test_a_new_file_in_a_folder_that_is_listed_counts(run):
    run({"main": "def offset(y): return len(list(Path('parts').glob('*')))", "parts/a": ""})
    assert run().reused == 3
    assert offset_of(run({"parts/b": ""})) == 2


def test_a_package_version_counts(run):
    run({"main": "def offset(y): return 7", "tool-1.0.dist-info/METADATA": "Name: tool"})
    Path("tool-1.0.dist-info").rename("tool-1.1.dist-info")
    assert run().reused == 0


def test_a_file_that_only_a_worker_reads_counts(run):
    run(PROJECTS["a file"], timeout=60)
    Path("k1").write_text("8")
    assert offset_of(run(timeout=60)) == 8


def test_workers_that_would_load_other_code_are_refused(run):
    scenario = run(PROJECTS["an imported helper"]).scenario
    Path("aid.py").write_text("def offset(y): return 8")
    with pytest.raises(cc.CrimecheckError, match=r"another version of aid\.py::offset"):
        cc.run(scenario, 3, store="runs.db", timeout=60)


def test_logs_and_scratch_files_are_no_change_and_a_repeat_only_replays(run):
    code = """
    import tempfile
    def offset(y):
        with open("calls.log", "a") as log:
            log.write("x")
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run("echo 7 > out.txt", shell=True, cwd=folder)
            subprocess.run("echo $$ > pid.txt", shell=True)
            return int(Path(folder, "out.txt").read_text()) + 0 * int(Path("pid.txt").read_text())
    """
    run({"main": code})
    calls = Path("calls.log").read_text()
    assert run().reused == 3
    assert len(Path("calls.log").read_text()) <= len(calls) + 3


def test_a_table_that_the_solver_made_and_someone_replaced_counts(run):
    code = """
    def offset(y):
        if not Path("table").exists():
            Path("table").write_text("7")
        return int(Path("table").read_text())
    """
    run({"main": code})
    assert offset_of(run({"table": "8"})) == 8


def test_a_solvers_own_counter_is_no_change_but_the_users_edit_is(tmp_path):
    calls, settings = [], {"offset": 0.0}

    def solver(x, y):
        calls.append(1)
        return {"mean": y.mean() + settings["offset"]}

    scenario = cc.Scenario(
        truth={"mean": 1.0},
        x=None,
        generator=lambda x, mean: np.full(4, mean),
        noise=cc.noise.Gaussian(0.1),
        solver=solver,
    )
    cc.run(scenario, 5, store=tmp_path / "runs.db")
    made = len(calls)
    assert cc.run(scenario, 5, store=tmp_path / "runs.db").reused == 5
    assert len(calls) <= made + 3
    settings["offset"] = 1.0
    assert cc.run(scenario, 5, store=tmp_path / "runs.db").reused == 0


def test_settings_that_only_a_rare_branch_reads_count(run, monkeypatch):
    code = """
    import contextvars
    SETTING = contextvars.ContextVar("setting", default=7)
    def read(name): return float(os.environ[f"MINE_{name}"])
    def offset(y): return SETTING.get() + read("K") if y[0] > 1e9 else 0
    """
    monkeypatch.setenv("MINE_K", "7")
    run({"main": code})
    assert run().reused == 3
    monkeypatch.setenv("MINE_K", "8")
    assert run().reused == 0
    assert run({"main": code.replace("7", "8")}).reused == 0


@pytest.mark.parametrize(
    ("code", "module", "name", "value"),
    [
        ("getattr(np, 'FUDGE', 0)", np, "FUDGE", 1),
        ("np.linalg.OPTIONS['fudge']", np.linalg, "OPTIONS", {"fudge": 1}),
        ("np.polyfit(y, y, 0)", sys.modules[np.polyfit.__module__], "ITS_OWN_LIMIT", 5),
        ("np.nanmedian(y)", np, "nanmedian", lambda y: 1),
    ],
)
def test_a_setting_on_an_installed_module_counts_on_a_branch_that_no_replay_takes(
    run, monkeypatch, code, module, name, value
):
    run({"main": f"def offset(y): return {code} if y[0] > 1e9 else 0"})
    assert run().reused == 3
    monkeypatch.setattr(module, name, value, raising=False)
    assert run().reused == 0


def test_a_floating_point_fault_that_now_raises_counts(run):
    run({"main": "def offset(y): return 0"})
    with np.errstate(under="raise"):
        assert run().reused == 0
