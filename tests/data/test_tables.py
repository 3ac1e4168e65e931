import csv
import gzip
import math

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from abreast import InputError
from abreast.data.bad_rows import BadRows
from abreast.data.cells import as_numbers, read_columns
from abreast.data.feature_columns import feature_rows, numeric_columns
from abreast.data.opening import open_table

CLEAN = "name,smiles,y\nCafé,CCO,1\n#2,C#N,\n"


def read(path):
    table = open_table(path, "smiles")
    columns = [table.require(name, "--flag") for name in ("name", "smiles", "y")]
    return [[chunk.text(i)[0].as_py() for i in range(3)] for chunk in table.chunks(columns, 1)]


@pytest.mark.parametrize(
    "content",
    [
        *(
            CLEAN.encode(encoding)
            for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252")
        ),
        *(CLEAN.replace(",", other).encode() for other in (";", "\t", "|", " , ")),
        *(CLEAN.replace("\n", other).encode() for other in ("\r\n", "\r", "\n\n,,\n", ",,\n")),
        gzip.compress(CLEAN.encode()),
        ("Our smiles data\n\n# made, by hand\n" + CLEAN + "# the end\n").encode(),
        CLEAN.replace("name,smiles,y", '" Name",SMILES ,"Y"').encode(),
        ("sep=;\n" + CLEAN.replace(",", ";")).replace("\n", "\r\n").encode("utf-16"),
    ],
    ids=repr,
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content)
    assert read(tmp_path / "t.csv") == [["Café", "CCO", "1"], ["#2", "C#N", ""]]


def test_parquet_reads_as_its_csv_would(tmp_path):
    columns = {"name": ["Café", "#2"], "Smiles": ["CCO", "C#N"], "y": [1.0, None], "z": [[1], [2]]}
    parquet.write_table(pa.table(columns), tmp_path / "t.parquet")
    assert read(tmp_path / "t.parquet") == [["Café", "CCO", "1"], ["#2", "C#N", ""]]


def test_gzipped_parquet_is_read_and_long_ids_stay_whole(tmp_path):
    columns = {"name": [12345678901234.0], "smiles": ["C"], "y": [0.5]}
    parquet.write_table(pa.table(columns), tmp_path / "t")
    (tmp_path / "t.gz").write_bytes(gzip.compress((tmp_path / "t").read_bytes()))
    assert read(tmp_path / "t.gz") == [["12345678901234", "C", "0.5"]]


@given(st.lists(st.lists(st.text('ab 1,;"\né', max_size=5), min_size=2, max_size=2)), st.data())
def test_any_cells_survive_pythons_writer_in_chunks_of_any_size(tmp_path_factory, rows, data):
    path, delimiter = tmp_path_factory.mktemp("t") / "t.csv", data.draw(st.sampled_from(",;\t"))
    rows = [[str(number), *row] for number, row in enumerate(rows)]
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([["id", "a", "b"], *rows])
    chunks = open_table(path, "id").chunks([0, 1, 2], data.draw(st.integers(1, 4)))
    found = [
        row for c in chunks for row in zip(*(c.text(i).to_pylist() for i in range(3)), strict=True)
    ]
    assert found == [tuple(cell.strip() for cell in row) for row in rows]


def test_rows_keep_their_line_numbers(tmp_path):
    (tmp_path / "t.csv").write_text('Title\nsmiles,note\n\nC,"two\nlines"\nCC\nCCC,a,b\nN,ok\n')
    [chunk] = open_table(tmp_path / "t.csv", "smiles").chunks([0], 10)
    assert chunk.numbers.tolist() == [4, 6, 7, 8]
    assert chunk.malformed == {
        1: "has 1 cell, but the header has 2",
        2: "has 3 cells, but the header has 2",
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (
            b"name,mol,y\n",
            'has no column "smiles". It has "name", "mol", "y".\nName one with --flag',
        ),
        (b"name,smiles,y,y\n", 'has several columns "y"'),
        (b'name,smiles,y\na,C,1\n"b,C,1\nc,C,1\n', "line 3: isn't valid CSV"),
        (b"PK\x03\x04....", "is a spreadsheet"),
        (b"PAR1....", "can't be read"),
        (gzip.compress(CLEAN.encode())[:-9], "can't be read"),
        (b"name,smiles,y\n" + b"C" * 16_000_001, "line 2: is over the limit of 16,000,000"),
        (b"name,smiles,y" + b",x" * 99_998, "has 100,001 columns, and the limit is 100,000"),
    ],
    ids=range(9),
)
def test_an_unreadable_table_is_refused(tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(InputError, match=rf"t\.csv.*{message}"):
        read(tmp_path / "t.csv")


def numbers(tmp_path, cells):
    (tmp_path / "t.csv").write_text(
        "smiles;y\n" + "".join(f"C;{cell}\n" for cell in cells), "utf-8"
    )
    table = open_table(tmp_path / "t.csv", "smiles")
    [column] = read_columns(table, [1])
    return as_numbers(column, table)[column.codes].tolist()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.5", "", "NA", "-2e1", "\N{MINUS SIGN}3"], [1.5, math.nan, math.nan, -20, -3]),
        (["1,5", "1,234", "1.234,5"], [1.5, 1.234, 1234.5]),
        (["1.5", "1,234", "1 234.5"], [1.5, 1234, 1234.5]),
        (["1.234", "0.234"], [1.234, 0.234]),
        (["1", "2", ">10", "inf"], [1, 2, math.inf, math.inf]),
    ],
)
def test_numbers_are_read_as_their_column_spells_them(tmp_path, cells, expected):
    assert numbers(tmp_path, cells) == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize(
    ("cell", "readings"), [("1,234", "1234 or 1.234"), ("1.234", "1.234 or 1234")]
)
def test_a_number_that_can_be_read_in_two_ways_is_refused(tmp_path, cell, readings):
    with pytest.raises(InputError, match=f'"{cell}" in column "y" could be {readings}'):
        numbers(tmp_path, [cell, "7"])


@pytest.mark.parametrize("rows", ["1.234\t0,5\n7\t1", "1,234\t0.5\n7\t1"])
def test_other_columns_settle_what_a_separator_means(tmp_path, rows):
    (tmp_path / "t.tsv").write_text("a\tb\n" + rows)
    table = open_table(tmp_path / "t.tsv", "a")
    [values] = feature_rows(table, numeric_columns(table, [0, 1]), BadRows(table))
    assert values.tolist() == [[1234, 0.5], [7, 1]]
