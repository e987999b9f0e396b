import bz2
import gzip
import lzma
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.tables import arrays, files
from crimecheck.core.tables.columns import numbers, x_and_y
from crimecheck.core.tables.lines import Lines
from crimecheck.core.tables.read import read_table

T, SIGNAL = np.array([1.234, 2.345, 3.0, 4.5]), np.array([0.125, 1200.0, -1e-9, 7.0])


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_book(**sheets):
    book = pytest.importorskip("openpyxl").Workbook()  # its own first sheet stays empty
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save("book.xlsx")
    return "book.xlsx"


def test_the_one_sheet_with_numbers_is_read_like_text():
    rows = [
        ["Bench 3"],
        [],
        [None, "t", "signal"],
        *[[None, *r] for r in np.c_[T, SIGNAL].tolist()],
    ]
    table = read_table(save_book(notes=[["Measured by Ann"]], data=rows))
    assert table.to_dict("list") == {"t": T.tolist(), "signal": SIGNAL.tolist()}


def test_one_of_several_sheets_must_be_picked():
    book = save_book(Monday=[["y"], [1.5], [2]], Tuesday=[["y"], [3.5], [4], [], ["z"], [5], [6]])
    with pytest.raises(CrimecheckError, match="2 sheets with numbers: 'Monday', 'Tuesday'"):
        read_table(book)
    assert read_table(book, sheet="monday")["y"].tolist() == [1.5, 2]
    assert read_table(f"{book}::Tuesday::2")["z"].tolist() == [5, 6]
    with pytest.raises(CrimecheckError, match="Did you mean 'Monday'"):
        read_table(book, sheet="Mondy")


def test_an_error_in_a_sheet_is_named_by_its_row():
    book = save_book(data=[["y", "label"], [1, "#1"], ["#DIV/0!", "b"], [3, "c"]])
    with pytest.raises(CrimecheckError, match=r"book.xlsx::data, line 3: .*#DIV/0!"):
        numbers(read_table(book), "y")


def test_a_sheet_cannot_show_whether_zero_and_one_are_names():
    with pytest.raises(CrimecheckError, match="may be data, or the names"):
        read_table(save_book(data=[[0, 1], [0.5, 3510.5], [1.0, 4390.5], [2.0, 4500.5]]))


def test_text_pasted_into_one_column_of_a_sheet_is_read():
    assert read_table(save_book(data=[["x;y"], ["1;2,5"], ["2;3,5"]]))["y"].tolist() == [2.5, 3.5]


def test_text_with_a_workbooks_ending_is_read_as_text(tmp_path):
    (tmp_path / "export.xls").write_text("x\ty\n1\t2.5\n")
    assert read_table("export.xls")["y"].tolist() == [2.5]


@pytest.mark.parametrize(("ending", "packer"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_packed_text_is_read_up_to_the_limit(tmp_path, monkeypatch, ending, packer):
    path = tmp_path / f"t.csv.{ending}"
    path.write_bytes(packer.compress(b"x;y\n" + b"1;2,5\n" * 1000))
    assert read_table(path)["y"].tolist() == [2.5] * 1000
    monkeypatch.setattr(files, "MOST_BYTES", 1000)
    with pytest.raises(CrimecheckError, match="larger than"):
        read_table(path)


def test_packed_workbooks_and_arrays_are_held_to_the_limit(monkeypatch):
    book = save_book(data=[[1.5, 2.5]] * 2000)
    np.savez_compressed("zeros.npz", y=np.zeros(100_000))
    for module in (files, arrays):
        monkeypatch.setattr(module, "MOST_BYTES", 100_000)
    for path in (book, "zeros.npz"):
        with pytest.raises(CrimecheckError, match="larger than"):
            read_table(path)


def save_hdf5(path, contents):
    with pytest.importorskip("h5py").File(path, "w") as file:
        for name, values in contents.items():
            file[name] = values


SAVERS = {
    "t.npz": lambda path, contents: np.savez(path, **contents),
    "t.mat": scipy.io.savemat,
    "t.h5": save_hdf5,
}


@pytest.mark.parametrize("path", SAVERS)
def test_vectors_of_one_length_are_a_table_whose_order_is_not_trusted(path):
    SAVERS[path](path, {"t": T, "signal": SIGNAL, "gain": 2.0})
    table = read_table(path)
    assert table.to_dict("list") == {"t": T.tolist(), "signal": SIGNAL.tolist()}
    with pytest.raises(CrimecheckError, match="Name the columns"):
        x_and_y(table, None, None)
    assert x_and_y(read_table(f"{path}::t,signal"), None, None) == ("t", "signal")


@pytest.mark.parametrize("path", SAVERS)
def test_one_of_several_variables_must_be_picked(path):
    SAVERS[path](path, {"cold": np.c_[T, SIGNAL], "hot": np.c_[T, 2 * SIGNAL]})
    with pytest.raises(CrimecheckError, match=r"2 tables: cold \(4×2\); hot"):
        read_table(path)
    assert numbers(read_table(path, variable="hot"), 2).tolist() == (2 * SIGNAL).tolist()


def test_a_wide_matrix_may_be_stacked_vectors():
    np.save("t.npy", [T, SIGNAL])
    with pytest.raises(CrimecheckError, match="transposed"):
        read_table("t.npy")
    assert numbers(read_table("t.npy::transposed"), 2).tolist() == SIGNAL.tolist()
    assert read_table("t.npy::as-is").shape == (2, 4)


def test_structures_records_and_complex_numbers_become_columns():
    scipy.io.savemat("t.mat", {"run": {"f": T, "s": T + 1j * SIGNAL}, "other": np.eye(3)})
    assert numbers(read_table("t.mat::run"), "s_imag").tolist() == SIGNAL.tolist()
    np.save("t.npy", np.rec.fromarrays([T, [b"a", b"b", b"c", b"d"]], names="t,label"))
    assert read_table("t.npy").to_dict("list") == {"t": T.tolist(), "label": list("abcd")}


class Marker:
    """Unpickling it makes a file."""

    def __reduce__(self):
        return open, ("unpickled", "w")


def test_nothing_is_unpickled(tmp_path):
    np.save("objects.npy", np.array([Marker()]), allow_pickle=True)
    np.savez("objects.npz", y=np.array([Marker()]))
    (tmp_path / "plain.npy").write_bytes(pickle.dumps(Marker()))
    for path in ("objects.npy", "objects.npz", "plain.npy"):
        with pytest.raises(CrimecheckError, match=r"Python objects|cannot be read"):
            read_table(path)
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize("ending", ["xlsx", "npy", "npz", "mat", "h5", "csv.gz", "bin"])
def test_a_damaged_or_binary_file_gets_a_message(tmp_path, ending):
    (tmp_path / f"t.{ending}").write_bytes(b"PK\x03\x04" + np.random.default_rng(0).bytes(4000))
    with pytest.raises(CrimecheckError):
        read_table(f"t.{ending}")


def test_touchstone_has_comments_anywhere_and_names_from_its_option_line(tmp_path):
    (tmp_path / "t.s2p").write_text(
        "! Port 1 2\n# MHz S DB R 50\n1 11 0 21 0 12 0 22 0 ! first\n! Gamma 50 0\n"
        "2 11 0 -3.125 0 12 0 22 0\n1 .7 .64 69 .38\n2 .8 .46 -33 .4\n"
    )
    network = read_table("t.s2p::1")
    assert numbers(network, "S21").tolist() == [21, -3.125] and network.columns[0] == "freq (MHz)"
    assert numbers(read_table("t.s2p::2"), "NFmin").tolist() == [0.7, 0.8]


def test_a_touchstone_record_may_run_over_several_lines(tmp_path):
    record = "11 0 12 0 13 0\n21 0 22 0 23 0\n31 0 32 0 33 0\n"
    (tmp_path / "t.s3p").write_text(f"# GHz S RI R 50\n5 {record}6 {record}")
    assert numbers(read_table("t.s3p"), "ReS23").tolist() == [23, 23]
    (tmp_path / "t.s3p").write_text(f"# GHz S RI R 50\n5 {record}6 11 0\n")
    with pytest.raises(CrimecheckError, match="line 5: a record of 3 ports has 19"):
        read_table("t.s3p")


def written(text):
    Path("table.csv").write_text(text)
    return "table.csv"


FITS = "1,2.1,0.1\n2,1.9,0.2\n3,2.6,0.3\n"


@pytest.mark.parametrize(
    "rows",
    [
        f"{FITS}mean,2.2,0.2\nsd,0.36,0.1\n",
        f"{FITS}SD,0.36,0.1\n",
        f"{FITS},2.2,0.2\n,0.36,0.1\n",
        f"{FITS},6.6,\n",
        "a,2.1,0.1\nb,1.9,0.2\nc,2.6,0.3\nMittelwert,2.2,0.2\n",
        "a,2.1,0.1\nb,1.9,0.2\nc,2.6,0.3\nAvg.,2.2,0.2\nStd. Dev.,0.36,0.1\nn,3,3\n",
    ],
)
def test_a_summary_under_the_rows_is_not_taken_for_data(rows):
    with pytest.raises(CrimecheckError, match=r"line 5: .* looks like a summary"):
        read_table(written(f"fit,estimate,se\n{rows}"))


@pytest.mark.parametrize(
    "rows",
    [
        f"{FITS},2.4,0.2\n",
        "mle,2.1,0.1\nmean,1.9,0.2\nhuber,2.6,0.3\nmedian,2.4,0.2\n",
        "ND,2.1,0.1\nNE,1.9,0.2\nSC,2.6,0.3\nSD,2.4,0.2\n",
        "mean,2.1,0.1\nsd,1.9,0.2\nmean,2.6,0.3\nsd,2.4,0.2\n",
    ],
)
def test_rows_that_only_resemble_a_summary_are_data(rows):
    table = read_table(written(f"fit,estimate,se\n{rows}"))
    assert table["estimate"].tolist() == [2.1, 1.9, 2.6, 2.4]


def test_names_above_units_and_remarks_still_name_the_columns():
    table = read_table(written("Time\tSignal\ns\tV\nrun 1\tsample A\n1\t2.5\n2\tmissing\n3\t4\n"))
    assert list(table) == ["Time", "Signal"]
    np.testing.assert_equal(numbers(table, "sample A", allow_missing=True), [2.5, np.nan, 4])


def test_a_zip_is_read_if_it_holds_one_file():
    with zipfile.ZipFile("runs.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("monday.csv", "x,y\n1,2.5\n2,4\n")
        archive.writestr("__MACOSX/._monday.csv", "")
    assert read_table("runs.zip")["y"].tolist() == [2.5, 4]
    with zipfile.ZipFile("runs.zip", "a") as archive:
        archive.writestr("tuesday.csv", "x,y\n1,3\n2,4\n")
    with pytest.raises(CrimecheckError, match="holds 2 files"):
        read_table("runs.zip")


def test_packed_netcdf_values_are_scaled_and_their_gaps_are_missing():
    with pytest.importorskip("h5py").File("scan.nc", "w") as file:
        file["t"], file["signal"] = [1, 2, 3], np.array([100, 30_000, -9999], "i2")
        file["signal"].attrs.update(scale_factor=[0.25], add_offset=5.0, _FillValue=[-9999])
    np.testing.assert_equal(read_table("scan.nc")["signal"].to_numpy(), [30, 7505, np.nan])


def test_rows_with_ids_of_their_own_are_grouped_and_read_whole():
    rng = np.random.default_rng(0)
    ids = ["".join(letters) for letters in rng.choice(list("abcdefgh12"), (15_000, 9))]
    values = rng.normal(size=len(ids)).tolist()
    rows = "".join(f"{name},1,{value}\n" for name, value in zip(ids, values, strict=True))
    text = f"Bench three\nid,x,y\n{rows}\nEnd of the run\n"
    assert len(Lines(text).examples) < 500
    table = read_table(written(text))
    assert (table["id"].tolist(), table["y"].tolist()) == (ids, values)
