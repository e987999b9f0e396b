"""External programs, on either side."""

import os
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import crimecheck as cc
from crimecheck.core.program_files import read_output
from crimecheck.execution.study import Study


def python(code, *words, **options):
    return cc.Program([sys.executable, "-I", "-S", "-c", code, *words], **options)


def test_arguments_reach_the_program_whole_and_no_shell_reads_them():
    words = ["a b; echo c", "$HOME", "*", "--rate={rate}", "{{rate}}", "{n}"]
    echo = python("import sys; print(*sys.argv[1:], sep='|')", *words, read=Path.read_text)
    said = echo(None, rate=0.1 + 0.2, n=3.0).strip().split("|")
    assert said == ["a b; echo c", "$HOME", "*", "--rate=0.30000000000000004", "{rate}", "3"]


def test_each_call_has_a_folder_of_its_own_with_its_files(tmp_path):
    (tmp_path / "mesh.dat").write_text("7", encoding="utf-8")
    code = "import os; print(os.getcwd(), *sorted(f for f in os.listdir() if f[0] != '.'), sep='|')"
    program = python(code, "{x.t}", files=[tmp_path / "mesh.dat"], read=Path.read_text)
    first, second = (program({"t": np.ones(2)}).strip().split("|") for _ in range(2))
    assert first[1:] == ["mesh.dat", "x.t.txt"]
    assert first[0] != second[0]
    assert not Path(first[0]).exists()


def test_a_seed_makes_it_a_random_simulator_and_a_failure_costs_one_replicate():
    code = (
        "import sys\nif {seed} % 2: sys.exit('odd seed')\n"
        "print({seed}, {a}, file=open('{output}', 'w'))"
    )
    scenario = cc.Scenario(
        truth={"a": 2.0}, x=None, generator=python(code), noise=None, solver=lambda x, y: y[1:]
    )
    batch = Study.of(scenario).replicates.take(0, 10)
    seeds = [data[0] for data in batch.data if data is not None]
    assert len(set(seeds)) == len(seeds) == 10 - len(batch.failures) < 10
    assert "status 1. Its standard error: odd seed" in batch.failures[0].message


def test_a_deterministic_program_that_fails_at_one_truth_costs_that_replicate():
    program = python("print(1 / ({a} - 1))")
    truths = [{"a": 1.0}, {"a": 2.0}, {"a": 3.0}]
    scenario = cc.Scenario(
        truth=truths, x=None, generator=program, noise=None, solver=lambda x, y: y
    )
    run = cc.run(scenario)
    assert run.replicates.estimate.tolist() == [1.0, 0.5]
    assert "ZeroDivisionError" in run.failures.message[0]


@pytest.mark.skipif(os.name != "posix", reason="it needs groups of processes")
def test_a_timeout_stops_the_program_and_what_it_started(tmp_path):
    late = tmp_path / "late"
    code = (
        "import os, sys, time\nprint('working', file=sys.stderr, flush=True)\nos.fork()\n"
        "time.sleep(0.7)\nopen(sys.argv[1], 'w')"
    )
    with pytest.raises(cc.FitError, match=r"timeout of 0\.4 s"):
        python(code, late, timeout=0.4)(None)
    time.sleep(0.6)
    assert not late.exists()


def test_the_digest_follows_the_script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("simulate.py").write_text("print(1)", encoding="utf-8")
    program = cc.Program([sys.executable, "-S", "simulate.py"])
    before = program.digest()
    assert (program(None).tolist(), program.digest()) == ([1.0], before)
    Path("simulate.py").write_text("print(2)", encoding="utf-8")
    assert program.digest() != before


@pytest.mark.parametrize(
    "text",
    [
        "a 2 0.5\nk 1.5 0.25",
        "# converged\r\na = 2.0 +/- 0.5\r\nk = 0.15D+01 +/- 0.25\r\n",
        '{"value": {"a": 2, "k": 1.5}, "se": {"a": 0.5, "k": 0.25}}',
    ],
)
def test_an_estimate_is_read_by_its_names(text, tmp_path):
    (tmp_path / "out").write_text(text, encoding="utf-8")
    estimate = read_output(tmp_path / "out", is_estimate=True)
    assert (estimate.value, estimate.se) == ({"a": 2, "k": 1.5}, {"a": 0.5, "k": 0.25})


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: cc.Program("./simulate 1"), "list of words"),
        (lambda: cc.Program(["./no-such-program"]), "not found"),
        (lambda: python("", output="../out"), "own folder"),
        (lambda: python("", "{output}")(None), "wrote no output.txt"),
        (lambda: python("print('Starting up'); print(1)")(None), "cannot be read"),
        (lambda: python("print('0,5 1,25')")(None), "part of a number"),
        (lambda: python("print('1\\n#N/A\\n1.#INF')")(None), "cannot be read"),
        (lambda: python("", "{x}")(object()), "write="),
        (
            lambda: cc.Scenario(
                truth={"k": stats.norm()}, x=0, model=python("{a}"), noise=None, solver=python("")
            ),
            "names agree",
        ),
    ],
)
def test_a_mistake_is_named(make, cause):
    with pytest.raises(cc.CrimecheckError, match=cause):
        make()


def test_fortran_exponents_of_three_digits_have_no_letter(tmp_path):
    (tmp_path / "out").write_text("0.15-102 2.5D+00\n1.0+100 -0.25-300\n", encoding="utf-8")
    table = read_output(tmp_path / "out", is_estimate=False)
    assert table.tolist() == [[0.15e-102, 2.5], [1e100, -0.25e-300]]


def test_a_program_that_seeds_itself_from_the_clock_is_refused():
    code = "import random, time; random.seed(int(time.time())); print({a} + random.random(), 1)"
    with pytest.raises(cc.CrimecheckError, match="from the clock"):
        cc.run(
            cc.Scenario(
                truth={"a": 1.0},
                x=None,
                generator=python(code),
                noise=None,
                solver=lambda x, y: y[:1],
            )
        )
