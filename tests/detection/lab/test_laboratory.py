import sys

import numpy as np
import pytest

from crimecheck.detection.lab.laboratory import Laboratory
from crimecheck.detection.lab.roles import parse_role
from crimecheck.detection.scripts.launch import ScriptJob

only_with_fork = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


def read(lab, *expressions, **plan):
    roles = {text: parse_role(text, text, lab.job) for text in expressions}
    log = lab.run({"roles": roles, **plan})
    assert log["ending"] is None
    return [next(iter(log["readings"][text][-1].values())) for text in expressions]


def test_every_generator_repeats_with_or_without_a_fork(script):
    body = """
        import random, numpy as np
        z = [random.random(), np.random.rand(), np.random.default_rng().normal()]
        z.append(np.random.RandomState().normal())
    """
    job = ScriptJob((script(body, prelude=False),))
    with Laboratory(job) as forking, Laboratory(job, fork=False) as starting:
        runs = [read(lab, "z@3")[0] for lab in (forking, forking, starting)]
    assert len(set(runs[0])) == 4
    np.testing.assert_array_equal(runs, [runs[0]] * 3)


def test_changing_one_group_of_draws_leaves_the_stream_to_the_others(script):
    body = """
        import numpy as np
        rng = np.random.default_rng(5)
        first = rng.normal(3.0, 0.5, 6)
        second = rng.poisson(9.0, 4)
    """
    rng = np.random.default_rng(5)
    first, second = rng.normal(3.0, 0.5, 6), rng.poisson(9.0, 4)
    with Laboratory(ScriptJob((script(body, prelude=False),))) as lab:
        normal = next(name for name in lab.run({})["draws"] if name.startswith("normal"))
        found = {
            mode: read(lab, "first@3", "second@4", draws={normal: mode})
            for mode in ("centre", "mirror", "signs", "fresh")
        }
    np.testing.assert_array_equal([both[1] for both in found.values()], [second] * 4)
    np.testing.assert_array_equal(found["centre"][0], np.full(6, 3.0))
    np.testing.assert_allclose(found["mirror"][0], 6 - first)
    assert set(found["signs"][0]) <= {2.0, 4.0}
    assert not np.isin(found["fresh"][0], first).any()


def test_a_run_finds_nothing_that_the_last_one_wrote_and_the_files_are_safe(script, tmp_path):
    body = """
        import os, pathlib
        os.mkdir("out")
        with open("count.txt", "a") as file: file.write("x")
        size = float(len(pathlib.Path("count.txt").read_text()))
    """
    (tmp_path / "count.txt").write_text("x")
    with Laboratory(ScriptJob((script(body, prelude=False),))) as lab:
        assert [read(lab, "size@4")[0] for _ in range(2)] == [2.0, 2.0]
    assert (tmp_path / "count.txt").read_text() == "x"
    assert not (tmp_path / "out").exists()


@only_with_fork
def test_a_library_that_starts_a_thread_is_never_imported_before_a_fork(
    script, tmp_path, monkeypatch
):
    library = tmp_path / "site-packages"
    library.mkdir()
    (library / "pooled.py").write_text(
        "import os, threading\n"
        "importer = os.getpid()\n"
        "threading.Thread(target=threading.Event().wait, daemon=True).start()\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(library))
    body = "import os, pooled\nforked_since = float(os.getpid() != pooled.importer)\n"
    with Laboratory(ScriptJob((script(body, prelude=False),))) as lab:
        assert [read(lab, "forked_since@2")[0] for _ in range(3)] == [0.0] * 3
        assert lab.server_process is not None  # it forks again, without that library


@only_with_fork
def test_a_library_is_not_imported_ahead_if_the_run_dies_of_that(script, tmp_path, monkeypatch):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages" / "checked.py").write_text("")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"))
    body = (
        "import os, sys\nif 'checked' in sys.modules: os.abort()\nz = len([__import__('checked')])"
    )
    with Laboratory(ScriptJob((script(body, prelude=False),))) as lab:
        assert [read(lab, "z@3")[0] for _ in range(3)] == [1] * 3


@pytest.mark.parametrize(
    ("body", "plan", "said"),
    [
        ("import time; time.sleep(60)", {}, "time limit of 1 s"),
        pytest.param("while True: pass", {"seconds": 0.05}, "processor time", marks=only_with_fork),
        pytest.param("import os; os.kill(os.getpid(), 9)", {}, "SIGKILL", marks=only_with_fork),
    ],
)
def test_a_hang_or_a_crash_is_the_ending_of_that_run(script, body, plan, said):
    with Laboratory(ScriptJob((script(body, prelude=False),))) as lab:
        assert said in lab.run(plan, timeout=1 if "sleep" in body else 60)["ending"]


def test_a_watched_generator_is_still_numpys_own(script):
    body = """
        import copy, numpy as np
        rng = np.random.default_rng(3)
        rng.bit_generator.advance(5)
        same = [rng is np.random.default_rng(rng), isinstance(copy.copy(rng), np.random.Generator)]
        z = [rng.normal(), *map(float, same)]
    """
    rng = np.random.default_rng(3)
    rng.bit_generator.advance(5)
    with Laboratory(ScriptJob((script(body, prelude=False),))) as lab:
        np.testing.assert_array_equal(read(lab, "z@5")[0], [rng.normal(), 1, 1])
