import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.tables.columns import column, data_columns, numbers, x_and_y
from crimecheck.core.tables.read import read_table, write_csv


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", **options):
        (tmp_path / "t.csv").write_bytes(text.encode(encoding))
        return read_table(tmp_path / "t.csv", **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1,2.5\n2,-3.25\n3,4\n",
        "\ufeffX;Y\r\n1;2,5\r\n2;-3,25\r\n3;4",
        "x\ty\r1\t2,5\r2\t-3,25\r3\t4\r",
        "  x   y\n  1  2.5\n  2\t-3.25\n  3  4  \n",
        "x y\n1 2,5\n2 -3,25\n3 4\n",
        'x,y\n"1","2,5"\n"2","-3,25"\n"3","4"\n',
        "Load cell, bench 3\n\nx, y\n1, 2.5\n\n2, -3.25\n,\n3, 4\n\n",
        "Title,\nOperator,Ann\nTemperature,23\n,\nx,y\n1,2.5\n2,-3.25\n3,4\n",
        "sep=;\nx;y;\n1;2.5;\n2;-3.25;\n3;4;\n",
        "% made today\n# x y\n1 2.5\n# a remark\n2 -3.25\n3 4\n",
        "x,y\n# a, remark\n1,2.5\n2,-3.25\n3,4\n",
        "x | y\n---|---\n1 | 2.5\n2 | -3.25\n3 | 4\n",
        "x,y\n1,2.5\n2,-3.25\n3,4\n\nEnd of run 7\n\x1a",
        "x,y\n-,-\n1,2.5\n2,-3.25\n3,4\n",
        "x,y\nmm,V\n1,2.5\n2,-3.25\n3,4\n",
        "x (mm) y (V)\n1 2.5\n2 −3.25\n3 0.4D+01\n",
        ",x,y\n0,1,2.5\n1,2,-3.25\n2,3,4\n",
        '"x" "y"\n"1" 1 2.5\n"2" 2 -3.25\n"3" 3 4\n',
        'x,y,note\n1,2.5\n2,-3.25,"a; b,\nc 1 2"\n3,4\n',
        "note;x;y\nrun 1, cold;1;2,5\nrun 2, cold;2;-3,25\nrun 3, hot;3;4\n",
    ],
)
def test_every_ordinary_way_of_saving_gives_the_same_numbers(read, text):
    table = read(text)
    assert numbers(table, "x").tolist() == [1, 2, 3]
    assert numbers(table, "y").tolist() == [2.5, -3.25, 4]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,2\n\n# c\n2,oops\n3,4\n", r"line 5: column 'y' holds 'oops'"),
        ("x,y\n1,oops\n2,3\n3,4\n", r"line 2: column 'y' holds 'oops'"),
        ("x,y\n1,2\n2,\n3,4\n", r"line 3: column 'y' is empty"),
        ("y,x\n1,2\n#DIV/0!,3\n3,4\n", r"line 3: column 'y' holds '#DIV/0!'"),
        ('n,y\n"a\nb",2\nc,3\nd,?\ne,5\nf,6\n', r"line 5: column 'y' holds '\?'"),
        ("x,y\n1,2\n2,3,5\n3,4\n4,5\n", "line 3 has 3 cells"),
        ("x y z\n1 2 3\n2 3\n3 4 5\n4 5 6\n", "line 3 has 2 cells"),
        ("x;y\n1;2,5\n2;1.250\n3;4,5\n", "line 3.*decimal commas"),
        ("x\ty\n1\t2,500\n2\t3,250\n", "decimals or thousands"),
        ("1,5\n2,5\n", "may be separated by commas or"),
        ("blank,0.1\n1,2\n2,3\n", "may be separated by"),
        ("176,36, 328,7\n176,58, 327,5\n", "commas may both"),
        ("x;y\n1,5;2,5\n2,5;3,5\n9;", "line 4: column 'y' is empty"),
        ("x,z\n1,2\n", "no column 'y'.*Known: x, z"),
        ("y,y\n1,2\n", "more than one column"),
        ("x,y\n", "no rows"),
        ("x,y\n1,5,2,5\n2,5,3,5\n", "line 2 has 4 cells under 2 names"),
        ("y,x\n1,2\n2,3\n3,4\noops\n", "line 5: column 'y' holds 'oops'"),
        ("n,y\na,1\nb,2\nTotal,3\n", "line 4: 'Total' looks like a summary"),
        ("y\noops\n1\n2\n", "line 2: 'oops' is not a number"),
        ("y\n<0.1\n1\n2\n", "line 2: column 'y' holds '<0.1'"),
        ("n,y\na,about 3.5\nb,2\nc,3\n", "line 2: column 'y' holds 'about 3.5'"),
        ("n,y\na,oops\nb,2\nc,3\n", "no column 'y'. Known: a, oops"),
        ("y,z\n1,.1\n2,.1\nno convergence,\n", "line 4: column 'y' holds 'no convergence'"),
        ("", "no rows"),
        ('x,y\n1,2\n2,"3\n3,4\n', "line 3 opens a quote"),
    ],
)
def test_a_faulty_or_ambiguous_table_gets_a_message_with_the_cause(read, text, message):
    with pytest.raises(CrimecheckError, match=message):
        numbers(read(text), "y")


@pytest.mark.parametrize(
    "text",
    [
        'x,y\n1,"1,500.5"\n2,"3,000"\n3,12\n',
        "x;y\n1;1.500,5\n2;3.000\n3;12\n",
        "x;y\n1;1\xa0500,5\n2;3\xa0000\n3;12\n",
        "y\n1 500,5\n3 000\n12\n",
    ],
)
def test_thousands_separators_are_read_where_the_column_leaves_no_doubt(read, text):
    assert numbers(read(text), "y").tolist() == [1500.5, 3000, 12]


def test_names_that_look_like_units_still_name_their_columns(read):
    assert numbers(read("Operator,Ann\nV,A\n1,2\n3,4\n"), "a").tolist() == [2, 4]


def test_columns_without_a_header_go_by_number(read):
    table = read("1.5 2 3\n4 5 6\n")
    assert numbers(table, 1).tolist() == [1.5, 4]
    assert numbers(table, "3").tolist() == [3, 6]


def test_one_named_column_may_have_decimal_commas(read):
    assert numbers(read("reading\n1,5\n2,25\n"), "reading").tolist() == [1.5, 2.25]


def test_text_is_kept_and_missing_numbers_pass_only_on_request(read):
    table = read("method,b\nNone,NA\nNA,1.5\nmy fit,\nNone,2\n")
    assert column(table, "Method").tolist() == ["None", "NA", "my fit", "None"]
    np.testing.assert_equal(numbers(table, "b", allow_missing=True), [np.nan, 1.5, np.nan, 2])


def test_faults_and_decimal_commas_beyond_the_sample_are_seen(read):
    head = "x;y\n" + "1;2\n" * 1000
    assert numbers(read(head + "1;2,5\n"), "y")[-1] == 2.5
    with pytest.raises(CrimecheckError, match="line 1002 has too many"):
        read(head + "1;2;3;4;5\n")


def test_other_encodings_are_read(read):
    assert numbers(read("x,T (°C)\n1,2\n", "cp1252"), "t").tolist() == [2]
    assert numbers(read("x,y\n1,2\n", "utf-16"), "y").tolist() == [2]


@given(
    values=st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=5),
    dialect=st.sampled_from([",.", ";,", ";.", "\t.", " ."]),
)
def test_doubles_come_back_to_the_last_bit(tmp_path_factory, values, dialect):
    path = tmp_path_factory.getbasetemp() / "bits.csv"
    pd.DataFrame({"a": values, "b": values}).to_csv(
        path, sep=dialect[0], decimal=dialect[1], index=False
    )
    assert numbers(read_table(path), "b").tolist() == values


def test_written_text_cannot_become_a_formula(tmp_path):
    table = pd.DataFrame({"=name": ["=1+1", "@a", "plain"], "value": [-1.5, 0.1, 2.0]})
    write_csv(table, tmp_path / "out.csv")
    written = (tmp_path / "out.csv").read_text().splitlines()
    assert written == ["'=name,value", "'=1+1,-1.5", "'@a,0.1", "plain,2.0"]
    assert table.iloc[0, 0] == "=1+1"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("nm,20,30\n400,0.1,0.2\n410,0.3,0.4\n420,0.5,0.6\n", "names or data"),
        ("sample,y\nblank,0.1\n#3,1.2\nspike,2.5\n", "a comment or a row"),
    ],
)
def test_a_line_that_may_or_may_not_be_data_is_refused(tmp_path, text, cause):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(CrimecheckError, match=cause):
        read_table(tmp_path / "table.csv")


ROWS = "1,2.5\n2,3.5\n3,4.5\n"


@pytest.mark.parametrize(
    ("above", "below"),
    [
        ("Sensor 3, bench A, Monday, by Ann\n", ""),
        ("Sensor 3,,,,\n", ""),
        ("Run,1,2\n", ""),
        ("Range,200,800\nSlit,1,2\nGain,3,4\nOffset,0,0\n", ""),
        ("".join(f"Setting {number},{number}\n" for number in range(400)), ""),
        ("", "Measured by Ann, on Monday, at 23 C\n"),
        ("", "\nNote: 3 points, 2 repeats, 5, 6\n"),
        ("", "\nTemperature,23,C\nHumidity,40,%\nPressure,1,bar\nWind,0,m/s\n"),
        ("BEGIN DATA\n", "END\n"),
        ("Name: 08\0\0\0\n", ">>>>>End of data<<<<<\n"),
    ],
    ids=range(10),
)
def test_titles_settings_and_closing_notes_cost_neither_the_header_nor_a_row(read, above, below):
    table = read(f"{above}x,y\n{ROWS}{below}")
    assert table.to_dict("list") == {"x": [1, 2, 3], "y": [2.5, 3.5, 4.5]}


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("width", [1, 2, 3])
def test_the_numbers_that_pandas_puts_over_unnamed_columns_are_no_row(read, index, width):
    values = np.array([[0.1, 3510, 7], [0.25, 4390, 8], [2, 5420, 9]])[:, :width]
    table = read(pd.DataFrame(values).to_csv(index=index))
    assert table[data_columns(table)].to_numpy().tolist() == values.tolist()


def test_a_first_point_at_zero_and_one_is_kept_or_asked_about(read):
    assert len(read("0\t1\n0.5\t0.61\n1\t0.37\n")) == len(read("0\t1\n1\t3\n2\t5\n")) == 3
    with pytest.raises(CrimecheckError, match="may be data, or the names"):
        read("0\t1\n0.13\t0.61\n0.7\t0.37\n")


def test_row_numbers_are_not_taken_for_the_design(read):
    assert x_and_y(read(",t,signal\n0,0.5,2.5\n1,0.7,3.5\n"), None, None) == ("t", "signal")


@pytest.mark.parametrize(
    "text",
    [
        "x;y\n1;600\n2;1.200\n",
        "x\ty\n1\t600\n2\t1.200\n",
        "y\n600\n1.200\n",
        "x;y\n" + "1;600\n" * 2000 + "2;1.200\n" + "1;600\n" * 2000,
    ],
    ids=range(4),
)
def test_a_point_that_may_part_thousands_is_asked_about(read, text):
    with pytest.raises(CrimecheckError, match="decimals or thousands"):
        read(text)
    assert set(numbers(read(text, decimal=","), "y")) == {600, 1200}
    assert set(numbers(read(text, decimal="."), "y")) == {600, 1.2}


def test_decimal_commas_in_another_column_settle_the_thousands(read):
    assert numbers(read("x;y\n0,5;600\n1,5;1.200\n"), "y").tolist() == [600, 1200]


@pytest.mark.parametrize("failed", ["A,NA,NA", "C,,", "C,failed,failed"])
def test_failed_fits_at_either_end_stay_rows(read, failed):
    table = read(f"method,b,se\n{failed}\nB,1.1,0.1\nB,1.2,0.1\n{failed}\n")
    assert list(table.columns) == ["method", "b", "se"] and len(table) == 4


PLATES = "OD600\n,1,2,3\nA,10,20,30\nB,40,50,60\n\nGFP\n,1,2,3\nA,11,21,31\nB,41,51,61\n"


@pytest.mark.parametrize(
    "text",
    [
        PLATES,
        PLATES.replace("\n\nGFP", ""),
        f"x,y\n{ROWS}x,y\n{ROWS}",
        f"x,y\n{ROWS}Second run\n{ROWS}",
        f"# x,y\n{ROWS}\n# x,y\n{ROWS}",
        f"x,y\n{ROWS}\nu,v,w\n1.5,2,3\n4.5,5,6\n",
        "y\n1.5\n2.5\n\nz\n3.5\n4.5\n",
    ],
    ids=range(7),
)
def test_a_file_of_several_blocks_is_refused_until_one_is_picked(read, text):
    with pytest.raises(CrimecheckError, match="holds 2 blocks"):
        read(text)
    assert len(read(text, block=1)) in (2, 3) and len(read(text, block=2)) in (2, 3)


def test_a_block_is_picked_by_the_words_above_it(read, tmp_path):
    assert numbers(read(PLATES, block="gfp"), "2").tolist() == [21, 51]
    assert numbers(read_table(f"{tmp_path / 't.csv'}::OD600"), "2").tolist() == [20, 50]
    with pytest.raises(CrimecheckError, match=r"(?s)'3' does not name.*lines 8 to 9, under 'GFP"):
        read(PLATES, block=3)


def test_wavelengths_over_labelled_rows_are_names(read):
    table = read("nm,400,410,420,430,440\nA1,.1,.3,.2,.5,.4\nA2,.2,.4,.3,.7,.5\n")
    assert numbers(table, "410").tolist() == [0.3, 0.4]


@pytest.mark.parametrize("name", ["T (°C)", "−Z″", "λ/nm", "±", "波長", "Время"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_unicode_is_never_taken_for_another_encoding(read, name, encoding):
    assert list(read(f"x;{name}\n1;−2\n", encoding).columns) == ["x", name]


def test_other_code_pages_give_the_same_numbers_and_can_be_named(tmp_path):
    (tmp_path / "t.csv").write_bytes("波長,強度、\n1,2.5\n".encode("shift_jis"))
    assert numbers(read_table(tmp_path / "t.csv"), 2).tolist() == [2.5]
    assert read_table(tmp_path / "t.csv", encoding="shift_jis").columns[0] == "波長"


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    rows=st.lists(
        st.tuples(
            st.sampled_from(["a", "my fit", "Größe", "run 2, cold", 'a "b"']),
            st.integers(-9999, 9999),
            st.floats(allow_nan=False, allow_infinity=False) | st.just(np.nan),
        ),
        max_size=6,
    ),
    order=st.permutations(["label", "count", "T (°C)"]),
    dialect=st.sampled_from([",.", ";,", ";.", "\t.", "\t,", "|."]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    above=st.sampled_from(["", "Run 3 of 5\n\n", "# made today\n", "Gain{0}4\nOperator{0}Ann\n\n"]),
    below=st.sampled_from(["", "\n\n", "\nMeasured on 4 May\n", "# done\n"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    index=st.booleans(),
)
def test_a_table_in_any_ordinary_dialect_reads_back_the_same(
    tmp_path_factory, rows, order, dialect, quoting, above, below, line_end, encoding, index
):
    # One value, somewhere, must show which the decimal mark is.
    rows = [*rows[:2], ("a", 7, 0.25), *rows[2:]]
    table = pd.DataFrame(rows, columns=["label", "count", "T (°C)"])[order]
    body = table.to_csv(
        sep=dialect[0], decimal=dialect[1], quoting=quoting, index=index, lineterminator="\n"
    )
    path = tmp_path_factory.getbasetemp() / "dialect.csv"
    path.write_text(above.format(dialect[0]) + body + below, encoding, newline=line_end)
    found = read_table(path)
    assert data_columns(found) == order
    pd.testing.assert_frame_equal(found[order], table, check_dtype=False, check_exact=True)


PIECES = ["1", "0", "2.5", "3,5", "1.200", "x", "a b", "NA", "Total", *',;\t |"#!-', "\n", "\n"]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(pieces=st.lists(st.sampled_from([*PIECES, "x,y\n", ROWS]), max_size=14))
def test_any_text_gives_a_table_or_a_message(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text("".join(pieces))
    try:
        assert not read_table(path).empty
    except CrimecheckError as error:
        assert "any.csv" in str(error)
