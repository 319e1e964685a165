"""Tables as spreadsheets and scripts write them, and the tables that are refused."""

import csv
import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from schemas.errors import UserError
from schemas.io.files import File
from schemas.io.tables import IMAGE_TEXT_COLUMNS, Table
from tests.support.helpers import write

EXPECTED = [("007.jpg", "a dog, running"), ("b.jpg", '"Rex" sits')]


def rows(path, data=None):
    """Returns each row of a table as its image and text, or as its fault."""
    if data:
        write(path, data)
    table = Table(File.at(str(path)), IMAGE_TEXT_COLUMNS, required=("image", "text"))
    return [row.fault or (row.cells["image"], row.cells["text"]) for row in table]


@pytest.mark.parametrize(
    "text",
    [
        'image,text\n007.jpg,"a dog, running"\nb.jpg,"""Rex"" sits"\n',
        '\ufeffFile Name;Caption\r\n007.jpg;a dog, running\r\n;\r\nb.jpg;"""Rex"" sits"',
        'My images, 2026\n\ntext\tid\timage\na dog, running\t1\t007.jpg\n"Rex" sits\t2\tb.jpg\n',
        'image\ttext\r007.jpg\t"a dog, running"\rb.jpg\t"""Rex"" sits"\r',
        'image_name| comment\n007.jpg| a dog, running\nb.jpg| "Rex" sits\n',
        'image, text,,\n007.jpg, "a dog, running",,\n\nb.jpg, """Rex"" sits",,\n',
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    assert rows(tmp_path / "t.csv", text) == EXPECTED


def test_a_short_row_does_not_make_a_scripts_quotation_marks_join_rows(tmp_path):
    text = 'image\ttext\tnote\na\t"Best\tx\nb\ta cat\nc\tof 12"\tx\n'
    assert rows(tmp_path / "t.tsv", text) == [("a", '"Best'), ("b", "a cat"), ("c", 'of 12"')]


def test_a_row_of_known_words_is_not_the_header(tmp_path):
    text = "filename,caption,kind\nphoto,text,file\n"
    assert rows(tmp_path / "t.csv", text) == [("photo", "text")]


def test_pandas_whole_floats_and_nan_in_parquet(tmp_path):
    table = pa.table({"image": [1.0, 2.5], "text": [float("nan"), None]})
    pq.write_table(table, tmp_path / "t.parquet")
    assert rows(tmp_path / "t.parquet") == [("1", ""), ("2.5", "")]


def test_a_nested_parquet_column_is_refused_only_if_it_has_a_role(tmp_path):
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"image": ["a.jpg"], "text": ["a dog"], "tags": [["pet"]]}), path)
    assert rows(path) == [("a.jpg", "a dog")]
    pq.write_table(pa.table({"image": [{"path": "a.jpg"}], "text": ["a dog"]}), path)
    with pytest.raises(UserError, match="'image' must hold texts or numbers"):
        rows(path)


def test_the_header_of_a_second_joined_file_is_not_a_row(tmp_path):
    one_file = '\ufeff"Image","Text"\n"a.jpg","a dog"\n'
    assert rows(tmp_path / "t.csv", 2 * one_file) == 2 * [("a.jpg", "a dog")]


def test_parquet(tmp_path):
    images, texts = zip(*EXPECTED, strict=True)
    pq.write_table(pa.table({"Caption": texts, "path": images}), tmp_path / "t.parquet")
    assert rows(tmp_path / "t.parquet") == EXPECTED


@given(
    cells=st.lists(st.tuples(*[st.text('ab,;|"\t\né ', min_size=1).map("x{}x".format)] * 2)),
    separator=st.sampled_from(",;\t"),
)
def test_whatever_a_spreadsheet_writes_is_read_back(tmp_path_factory, cells, separator):
    file = io.StringIO()
    csv.writer(file, delimiter=separator).writerows([("image", "text"), *cells])
    assert rows(tmp_path_factory.getbasetemp() / "t.csv", file.getvalue()) == cells


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("a.jpg,a dog\n", "needs a header"),
        ('image,text\na.jpg,"open\nb.jpg,swallowed\n', "line 2: a quotation mark"),
        ("image,text\na.jpg,café\n".encode("cp1252"), "line 2: not UTF-8"),
        ("image,text,text\na.jpg,b,c\n", "two columns"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(tmp_path, data, cause):
    with pytest.raises(UserError, match=cause):
        rows(tmp_path / "t.csv", data)


def test_an_unquoted_separator_is_a_fault_and_not_a_shorter_text(tmp_path):
    assert "more cells" in rows(tmp_path / "t.csv", "image,text\na.jpg,a dog, running\n")[0]
