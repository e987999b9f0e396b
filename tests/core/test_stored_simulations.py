"""Stored pairs of truth and data, in each kind of file."""

import numpy as np
import pytest
from scipy.io import savemat

import crimecheck as cc
from crimecheck.core.array_files import read_arrays

T = np.arange(1.0, 6.0)
SLOPES, OFFSETS = np.array([1.0, 2.0, 3.0]), np.array([0.5, 0.0, -0.5])
Y = SLOPES[:, None] * T + OFFSETS[:, None]
ARRAYS = {"slope": SLOPES, "offset": OFFSETS, "y": Y, "t": T}


def npz(folder):
    np.savez(folder / "runs.npz", **ARRAYS, notes=np.array([{}]))  # a pickle that is not asked for
    return folder / "runs.npz"


def npy(folder):
    for name, array in ARRAYS.items():
        np.save(folder / f"{name}.npy", array.astype(">f4"))
    return folder


def mat(folder):
    savemat(folder / "runs.mat", ARRAYS | {"y": Y.T})  # one run in each column
    return folder / "runs.mat"


def hdf5(folder):
    with pytest.importorskip("h5py").File(folder / "runs.h5", "w") as file:
        file.update(ARRAYS)
    return folder / "runs.h5"


def mat_of_version_7_3(folder):
    with pytest.importorskip("h5py").File(folder / "runs.mat", "w", userblock_size=512) as file:
        file.update({name: np.atleast_2d(array).T for name, array in ARRAYS.items()})
    with (folder / "runs.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return folder / "runs.mat"


def one_file_each(folder):
    for row in range(3):
        np.savez(folder / f"{row}.npz", slope=SLOPES[row], offset=OFFSETS[row], y=Y[row], t=T)
    return sorted(folder.glob("*.npz"))


def scenario_of(runs, solver):
    return cc.Scenario(truth=runs.truths, x=T, generator=runs, noise=None, solver=solver)


@pytest.mark.parametrize("save", [npz, npy, mat, hdf5, mat_of_version_7_3, one_file_each])
def test_each_run_is_scored_once_against_its_own_truth(save, tmp_path):
    runs = cc.StoredSimulations(save(tmp_path), truth=["slope", "offset"], data="y")
    assert runs["t"].tolist() == T.tolist()
    table = cc.run(scenario_of(runs, lambda t, y: np.polyfit(t, y, 1))).replicates
    assert table.truth.tolist() == np.c_[SLOPES, OFFSETS].ravel().tolist()
    assert table.estimate.tolist() == pytest.approx(table.truth.tolist(), abs=1e-5)


def test_runs_at_one_truth_keep_their_own_data_and_a_lost_one_costs_itself(tmp_path):
    y = np.array([[np.nan, np.nan], [1.0, 1.0], [2.0, np.nan], [3.0, 3.0]])
    np.savez(tmp_path / "runs.npz", theta=np.ones((4, 2)), y=y)
    runs = cc.StoredSimulations(tmp_path / "runs.npz", truth={("a", "b"): "theta"}, data="y")
    run = cc.run(scenario_of(runs, lambda t, y: {"a": y[0], "b": 1.0}))
    assert run.replicates.query("parameter == 'a'").estimate.tolist() == [1, 2, 3]
    assert run.failures[["replicate", "kind"]].to_numpy().tolist() == [[0, "simulation"]]


def test_a_matlab_structure_may_hold_runs_of_different_lengths(tmp_path):
    records = np.array([(1.0, [1.0, 2.0]), (2.0, [5.0])], dtype=[("a", object), ("times", object)])
    savemat(tmp_path / "runs.mat", {"run": records})
    runs = cc.StoredSimulations(tmp_path / "runs.mat", truth="run/a", data="run/times")
    assert [runs(None, a=a).tolist() for a in (1.0, 2.0)] == [[1, 2], [5]]


def test_what_cannot_be_read_safely_or_surely_is_refused(tmp_path):
    path = npz(tmp_path)
    savemat(tmp_path / "square.mat", {"slope": SLOPES, "y": np.eye(3)})
    (tmp_path / "cut.npz").write_bytes(path.read_bytes()[:100])
    for source, data, cause in [
        (path, "notes", "could run code"),
        (path, "yy", "Did you mean 'y'"),
        (path, "t", "number of runs"),
        (tmp_path / "square.mat", "y", "axis=0 or axis=-1"),
        (tmp_path / "cut.npz", "y", "cannot be read"),
        (tmp_path / "none.npz", "y", "no file"),
    ]:
        with pytest.raises(cc.CrimecheckError, match=cause):
            cc.StoredSimulations(source, truth="slope", data=data)
    runs = cc.StoredSimulations(path, truth="slope", data="y")
    with pytest.raises(cc.CrimecheckError, match=r"truth=runs\.truths"):
        cc.run(scenario_of(runs, lambda t, y: y[:1]).replace(truth={"slope": 1.5}))


@pytest.mark.parametrize("save", [npz, npy, mat, hdf5, mat_of_version_7_3])
def test_arrays_over_the_limit_are_refused(save, tmp_path):
    path = save(tmp_path)
    assert list(read_arrays(path, ["y"], most_bytes=1000)) == ["y"]
    with pytest.raises(cc.CrimecheckError, match="larger than"):
        read_arrays(path, ["y"], most_bytes=50)


def test_a_lone_npy_file_gives_its_fields_and_no_objects(tmp_path):
    np.save(tmp_path / "runs.npy", np.array([(1.0, [2, 3])], dtype=[("a", float), ("y", int, 2)]))
    assert read_arrays(tmp_path / "runs.npy")["y"].tolist() == [[2, 3]]
    np.save(tmp_path / "objects.npy", np.array([{}]))
    with pytest.raises(cc.CrimecheckError, match="could run code"):
        read_arrays(tmp_path / "objects.npy")
