import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.tables.columns import column, numbers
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
        ("x,z\n1,2\n", "no column 'y'.*Known: x, z"),
        ("y,y\n1,2\n", "more than one column"),
        ("x,y\n", "no rows"),
        ("x,y\n1,5,2,5\n2,5,3,5\n", "line 2 has 4 cells under 2 names"),
        ("y,x\n1,2\n2,3\n3,4\noops\n", "line 5: column 'y' holds 'oops'"),
        ("n,y\na,1\nb,2\nTotal,3\n", "line 4: 'Total' looks like a summary"),
        ("y\noops\n1\n2\n", "line 2: 'oops' is not a number"),
        ("y\n<0.1\n1\n2\n", "line 2: column 'y' holds '<0.1'"),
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
