import ast
import builtins
import json
import os
import subprocess
import sys

import pytest

from crimecheck.tracing.process.notebook_shell import NotebookShell
from crimecheck.tracing.record.notebooks import as_python

# Each leaves its answer in `found`.
CELLS = [
    "found = []",
    "\n\n%matplotlib inline\nn = 3\nfound += ['%d'\n   %n]",
    "  indented = 1\n  found += [indented]",
    "value = %time 2 + n\nfound += [value]",
    "%%time\n%time inner = 4\nfound += [inner]",
    "if n:\n    !echo one \\\n       two\n    found += ['after']",
    'text = """\n%not_a_magic\n!nor this\n"""\n%precision 3\nfound += [text]',
    "%env SIZE=$n",
    "import os\nfound += [os.environ['SIZE']]",
    "!mkdir -p made/deep",
    "%%writefile made/written.py\nimport sys\nseen = [__name__, sys.argv[1:], 'n' in dir()]",
    "%run made/written -k {n}",
    "found += [seen]",
    "cd made",
    "found += [sorted(set(os.listdir()) - {'__pycache__'})]",
    "%cd ..",
    "6 * 7",
    "found += [_]",
    "from __future__ import annotations",
    "def later(x: NotYetDefined): ...\nfound += [later.__annotations__]",
    "from IPython import get_ipython as shell\nfound += [shell() is get_ipython()]",
    "len?",
]
# What a person reads off the cells. The last test has IPython itself confirm it.
FOUND = [
    *("3", 1, 5, 4, "after", "\n%not_a_magic\n!nor this\n", "3"),
    *(["__main__", ["-k", "3"], False], ["deep", "written.py"], 42, {"x": "NotYetDefined"}, True),
]


def plainly_compiled(source, name, prepare):
    tree = ast.parse(source, name)
    if prepare:
        prepare(tree)
    return compile(tree, name, "exec", dont_inherit=True)


@pytest.fixture(params=["with IPython", "without"])
def run(request, tmp_path, monkeypatch):
    if request.param == "without":
        monkeypatch.setitem(sys.modules, "IPython.core.inputtransformer2", None)
    else:
        pytest.importorskip("IPython")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    for name in ("get_ipython", "display", "_"):
        monkeypatch.setattr(builtins, name, None, raising=False)

    def run(*cells):
        cells = [cell if isinstance(cell, dict) else {"source": cell} for cell in cells]
        notebook = {"cells": [{"cell_type": "code", **cell} for cell in cells]}
        (tmp_path / "n.ipynb").write_text(json.dumps(notebook))
        shell = NotebookShell({"__name__": "__main__"}, plainly_compiled, {})
        shell.run_notebook("n.ipynb")
        return shell

    return run


def test_cells_do_what_they_say(run):
    shell = run(*CELLS)
    assert (shell.user_ns["found"], shell.skipped_work) == (FOUND, [])


def test_an_error_keeps_its_cell_and_line_and_only_a_tagged_one_is_passed_over(run):
    tagged = {"source": "1 / 0", "metadata": {"tags": ["raises-exception"]}}
    with pytest.raises(KeyError) as caught:
        run(tagged, "\n!echo a \\\n b\n%pwd\n{}[0]")
    frame = caught.traceback[-1]
    assert (frame.frame.code.raw.co_filename, frame.lineno + 1) == ("n.ipynb[cell 2]", 5)


def test_python_that_the_shell_would_have_run_is_noted_and_installing_is_not(run):
    shell = run("!python -m pip install numpy", "pip install numpy", "!python solve.py")
    assert shell.skipped_work == ["!python solve.py"]


def test_timed_code_is_inline_where_the_tracer_sees_it(run):
    assert as_python("a, b = %time fit(y)\n%timeit -n 3 -r2 -q f()") == "a, b = fit(y)\nf()"


def test_ipython_itself_finds_the_same(tmp_path):
    pytest.importorskip("IPython")
    program = (
        "from IPython import InteractiveShell\nshell = InteractiveShell.instance()\n"
        "shell.enable_gui = lambda gui=None: None\n"
        f"for cell in {CELLS!r}:\n"
        "    shell.run_cell(cell.replace('matplotlib inline', 'pwd'), True).raise_error()\n"
        f"assert shell.user_ns['found'] == {FOUND!r}, shell.user_ns['found']"
    )
    environment = os.environ | {"IPYTHONDIR": str(tmp_path / "ipython")}
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
