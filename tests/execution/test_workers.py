import os
import subprocess
import sys
import threading
import time

import numpy as np
import pandas as pd
import pytest
import threadpoolctl

import crimecheck as cc


def first_point(solver=lambda x, y: y[0]):
    return cc.Scenario(
        truth={"mean": 0.0},
        x=np.zeros(4),
        generator=lambda x, mean: x + mean,
        noise=lambda clean, rng: clean + rng.normal(size=4),
        solver=solver,
    )


def test_workers_give_the_same_results_with_threads_capped():
    def solver(x, y, rng):
        if os.getpid() != parent:
            threads = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
            assert max(threads, default=1) <= max(os.cpu_count() // 2, 1)
        return y[0] + rng.normal() + np.random.normal()

    parent = os.getpid()
    serial, parallel = (cc.run(first_point(solver), 50, n_jobs=jobs) for jobs in (1, 2))
    pd.testing.assert_frame_equal(serial.replicates, parallel.replicates, check_exact=True)


def test_a_hang_or_a_dead_process_costs_that_replicate_alone():
    first = cc.run(first_point(), 30).replicates["estimate"]
    highest, lowest = first.max(), first.min()

    def treacherous(x, y):
        if y[0] == highest:
            os._exit(1)
        if y[0] == lowest:
            time.sleep(600)
        return y[0]

    run = cc.run(first_point(treacherous), 30, n_jobs=2, timeout=0.5)
    lost = dict(zip(run.failures["kind"], run.failures["replicate"], strict=True))
    assert lost == {"crash": first.idxmax(), "timeout": first.idxmin()}
    assert run.replicates["estimate"].tolist() == first.drop(lost.values()).tolist()


def test_a_solver_that_cannot_be_pickled_is_built_in_each_worker():
    def make():
        lock = threading.Lock()
        return first_point(lambda x, y: y[0] + lock.locked())

    with pytest.raises(cc.CrimecheckError, match="scenario function"):
        cc.run(make(), 5, timeout=30)
    assert cc.run(make, 5, timeout=30).summary.at["mean", "n"] == 5


def test_a_solver_may_keep_hundreds_of_megabytes():
    kept = []

    def hoarder(x, y):
        if not kept:
            kept.append(np.ones(45_000_000))
            time.sleep(1.1)  # loky looks at a worker's memory once a second
        return y[0]

    assert cc.run(first_point(hoarder), 5, timeout=60).summary.at["mean", "n"] == 5


def test_a_script_that_imports_a_ufunc_by_name_reaches_a_worker_with_its_file_name(tmp_path):
    script = tmp_path / "edge.py"
    script.write_text(
        "import numpy as np\n"
        "from scipy.special import erf\n"
        "import crimecheck as cc\n"
        "def edge(x, height):\n"
        "    return height * erf(x)\n"
        "def fit(x, y):\n"
        "    return y @ erf(x) / (erf(x) @ erf(x))\n"
        "mine = cc.Scenario(truth={'height': 2.0}, x=np.linspace(-2, 2, 9), model=edge,\n"
        "                   noise=cc.noise.Gaussian(0.1), solver=fit)\n"
        "print(cc.audit(mine, timeout=60))\n"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "edge.py:4" in done.stdout
