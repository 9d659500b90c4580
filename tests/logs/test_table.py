import csv
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rhoplan.errors import RhoplanError
from rhoplan_training.episodes import table_text
from rhoplan_training.episodes.formats.tables import read_table


def table_of(tmp_path, content, expected=()):
    path = tmp_path / "t.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(path, expected)


@pytest.mark.parametrize("expected", [(), ("a", "b")])
@pytest.mark.parametrize(
    "content",
    [
        "a,b\n1.5,2\n-3,4\n",
        "a;b\r\n1,5;2\r\n-3;4",
        "a\tb\r1,5\t2\r−3\t4\r",
        'a,b\n"1,5",2\n-3,4\n',
        "\ufeff A , B \n 1.5 , 2 \n -3 , 4 \n",
        '"a","b"\n"1.5","2"\n"-3","4"\n',
        "# a b\n1.5e0   2\n-3 4\n",
        "# a,b\n1.5,2\n-3,4\n",
        "sep=;\na;b;\n1.5;2;\n;;\n-3;4;\n",
        "Arm log, second run\nRate,100\n\na,b\n\n1.5,2\n  \n# it's \"odd, here\n-3,4\n\n\n",
        ",a,b\n0,1.5,2\n1,-3,4\n",
        'a,note,b\n1.5,"two\nlines, quoted",2\n-3,5" wheel,4\n',
        "a,b,note\n1.5,2,café\n-3,4,NA\n".encode("cp1252"),
        "a,b,note\n1.5,2,時間の記録\n-3,4,NA\n".encode("cp932"),
        "a\tb\r\n1.5\t2\r\n-3\t4\r\n".encode("utf-16"),
    ],
)
def test_every_spelling_gives_the_same_numbers(tmp_path, content, expected):
    table = table_of(tmp_path, content, expected)
    assert table.numbers("a").tolist() == [1.5, -3]
    assert table.numbers("b").tolist() == [2, 4]
    assert {name.lower() for name in table.columns} - {"note"} == {"a", "b"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("title\n\nb,a\n1,2\n\n# note\n3,oops\n", r"t\.csv, row 7, column 'a': 'oops'"),
        ('b,a\n"x\ny",1\nz,inf\n', "row 4, column 'a': 'inf'"),
        ("a,b\n1,2\n#N/A,3\n", "row 3, column 'a': '#N/A'"),
        ("a,b\n1,2\na,b\n3,4\n", "row 3, column 'a'"),
        ("a,b,c\n1,2,3\n4,5\n", "row 3: 2 cells, but the header in row 1 has 3"),
        ("a,b\n1,5,2,5\n", "Decimal commas need another separator"),
        ('a,b\n1,"open\n2,3\n', "row 2: a quotation mark"),
        ("a\tb\n1,234\t1\n", "'1,234' may be a decimal or thousands"),
        ("a;b\n1.234;0,5\n", "'1.234' may be a decimal or thousands"),
        ("a;b\n1.5;1\n2,5;1\n", "row 3, column 'a'.* mix points and commas"),
        ("a;b\n1,836.5;1\n2,500;1\n", "mix points and commas"),
        ("x,y\n1,2\n", "no column 'a'. It has: 'x', 'y'"),
        ("a,a\n1,2\n", "2 columns named like 'a'"),
        ("1,2\n3,4\n", "no header"),
        ("1,2\na,b\n3,4\n", "no header"),
        ("a,b\n", "no rows"),
        ("\n\n", "is empty"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (b"PAR1 cut short", "damaged Parquet"),
    ],
)
def test_a_fault_is_named_with_its_place(tmp_path, content, message):
    with pytest.raises(RhoplanError, match=message):
        table_of(tmp_path, content, ["a"]).numbers("a")


@pytest.mark.parametrize("cells", ["-1,836.25\n0.5", "-1.836,25\n0,5", "-1\xa0836,25\n0,5", "-1'836.25\n0.5"])
def test_thousands_are_read_where_they_cannot_be_decimals(tmp_path, cells):
    table = table_of(tmp_path, "b;a\n" + "".join(f"1;{cell}\n" for cell in [*cells.split("\n"), "N/A"]))
    np.testing.assert_equal(table.numbers("a"), [-1836.25, 0.5, np.nan])


def test_an_empty_cell_is_nan_and_text_keeps_its_spelling(tmp_path):
    table = table_of(tmp_path, "Joint 1,label\n,01\nnan, 1.0\nTrue,\n")
    np.testing.assert_equal(table.numbers("joint_1"), [np.nan, np.nan, 1])
    assert table.text("LABEL") == ["01", "1.0", ""]


def test_text_is_decoded_or_else_refused_when_asked_for(tmp_path):
    assert table_of(tmp_path, "a,note\n1,café\n".encode("cp1252")).text("note") == ["café"]
    with pytest.raises(RhoplanError, match=r"row 2, column 'note'.*UTF-8"):
        table_of(tmp_path, ("a,note\n" + "1.5,温度、記録\n" * 9).encode("cp932")).text("note")
    with pytest.raises(RhoplanError, match="garbled, save the file as UTF-8"):
        table_of(tmp_path, "a,давление\n1,2\n".encode("cp1251")).numbers("давление")


def test_rows_keep_their_numbers_across_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(table_text, "_BATCH_CHARACTERS", 10)
    table = table_of(tmp_path, "a,b,note\n" + '1,2,\n1,2,"two\nlines"\n\n\n1,2,\n1,2,\n' * 5 + "3,x,\n")
    assert table.numbers("a").sum() == 23
    assert table.text("note").count("two\nlines") == 5
    with pytest.raises(RhoplanError, match="row 37, column 'b'"):
        table.numbers("b")


def test_parquet_lists_become_columns(tmp_path):
    columns = {"state": [[1, 2], [3, None]], "picture": [{"bytes": b"x"}] * 2, "bad": [0, np.inf]}
    pl.DataFrame(columns, strict=False).write_parquet(tmp_path / "run[1].parquet")
    table = read_table(tmp_path / "run[1].parquet")
    assert table.columns == ["state[0]", "state[1]", "bad"]
    np.testing.assert_equal(table.numbers("state[1]"), [2, np.nan])
    with pytest.raises(RhoplanError, match="row 2, column 'bad'"):
        table.numbers("bad")


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(
        st.tuples(st.floats(-1e12, 1e12), st.text('ab ,;\t"\n#1', max_size=6), st.integers(-999, 999)),
        min_size=1,
        max_size=6,
    ),
    st.sampled_from(",;\t"),
)
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("x", "note", "y"), *rows])
    table = read_table(path, ["x", "y"])
    assert table.numbers("x").tolist() == [row[0] for row in rows]
    assert table.numbers("y").tolist() == [row[2] for row in rows]


def test_reading_logs_loads_neither_torch_nor_the_libraries_of_other_formats():
    heavy = {"torch", "rosbags", "mcap", "pyulog", "python_calamine", "scipy.io"}
    code = f"import sys, rhoplan_training.episodes.logs.corpus; sys.exit(bool({heavy} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
