"""JSON, Parquet and workbooks, which state the types of their values."""

import io
import json
from contextlib import nullcontext
from datetime import date, datetime, time
from functools import partial

import pyarrow as pa
import pytest
import xlsxwriter
from pyarrow import parquet

from registry.errors import RowmillError
from registry.files import compression, parquet_sizes
from registry.files.formats import FileOptions
from registry.files.reading import FileReader
from tests.harness.files import parquet_file, read, workbook

RECORDS = [{"n": 1, "text": 'a "b"\né', "tags": ["x"]}, {"n": 2.5, "day": "2025-03-14"}]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("f.json", json.dumps(RECORDS, indent=2)),
        ("f.json", json.dumps(RECORDS).encode("utf-16")),
        ("f.jsonl", json.dumps(RECORDS)),
        ("f.json", "\n".join(map(json.dumps, RECORDS))),
        ("f.jsonl", "\ufeff" + "\r\n\r\n".join(map(json.dumps, RECORDS))),
    ],
)
def test_an_array_and_lines_give_the_same_rows(tmp_path, name, content):
    found = read(tmp_path, content, name)
    assert found.types == {"n": "numeric", "text": "text", "tags": "jsonb", "day": "date"}
    assert found.rows == [["1", 'a "b"\né', '["x"]', ""], ["2.5", "", "", "2025-03-14"]]


def test_nan_is_a_number_beside_numbers_and_otherwise_missing(tmp_path):
    text = '{"n": NaN, "text": NaN, "list": [NaN]}\n{"n": -Infinity, "text": "NaN?"}\n{"n": 0.10}'
    found = read(tmp_path, text, "f.jsonl")
    assert found.types == {"n": "numeric", "text": "text", "list": "jsonb"}
    assert found.rows == [["NaN", "", "[null]"], ["-Infinity", "NaN?", ""], ["0.10", "", ""]]


@pytest.mark.parametrize("name", ["f.jsonl", "f.json"])
def test_a_late_record_changes_a_type_and_adds_a_column(tmp_path, name):
    records = [{"a": "x", "pad": "x" * 5000}] * 500 + [{"a": ["y"], "late": True}]
    found = read(tmp_path, json.dumps(records) if name == "f.json" else "\n".join(map(json.dumps, records)), name)
    assert found.types == {"a": "jsonb", "pad": "text", "late": "boolean"}
    assert (len(found.rows), found.rows[0][0], found.rows[-1]) == (501, '"x"', ['["y"]', "", "true"])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("f.json", '[{"a": 1}, {"a": 2}', "the file ends before the array does"),
        ("f.json", '[{"a": 1}, 2]', "item 2 should be one JSON object"),
        ("f.json", '{"data": [{"a": 1}]}', "it holds one object"),
        ("f.json", "[]", "f.json: it has no rows, so it gives no columns for a new table"),
        ("f.json", "[{}]", "it is empty"),
        ("f.json", "", "it is empty"),
        ("f.jsonl", '{"a": ' + "[" * 100_000, "line 1 .* nested too deeply"),
        ("f.xlsx", "a,b\n", "not an .xlsx workbook"),
        ("f.xlsx", b"\xd0\xcf\x11\xe0", "it has a password, or is in the old .xls format"),
        ("f.xls", "", "use .xlsx or .csv"),
        ("f.parquet", "a,b\n1,2\n3,4\n", "not a parquet file"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_broken_file_gets_one_message(tmp_path, name, content, message):
    with pytest.raises(RowmillError, match=message):
        read(tmp_path, content, name)


def test_int96_holds_the_last_day_of_9999(tmp_path):
    table = pa.table({"at": pa.array([datetime.fromisoformat("9999-12-31")], pa.timestamp("us"))})
    content = parquet_file(table, use_deprecated_int96_timestamps=True, store_schema=False)
    assert read(tmp_path, content, "f.parquet").rows == [["9999-12-31 00:00:00.000000"]]


def test_a_repeated_field_without_annotation_in_a_file_that_counts_no_rows(tmp_path):
    """pyarrow writes neither, so the footer of a file with a list is edited. The values are stored alike."""
    schema = pa.schema([pa.field("a", pa.list_(pa.field("element", pa.int32(), nullable=False)), nullable=False)])
    content = parquet_file(pa.table({"a": [[1, 2], []]}, schema), store_schema=False)
    start = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    # In Thrift: version 2, a root with one child, `repeated int32 a`, and 0 rows. The list of row groups follows.
    head = b"\x15\x04\x19\x2c" + b"\x48\x01r\x15\x02\x00" + b"\x15\x02\x25\x04\x18\x01a\x00" + b"\x16\x00"
    footer = head + content[content.index(b"\x16\x04\x19\x1c", start) + 2 : -8]
    edited = content[:start] + footer + len(footer).to_bytes(4, "little") + b"PAR1"
    assert read(tmp_path, edited, "f.parquet")[:2] == ({"a": "jsonb"}, [["[1,2]"], ["[]"]])


FAR_DAY = pa.array([3_000_000], pa.date32())


@pytest.mark.parametrize(
    ("array", "type_", "text"),
    [
        (pa.array([1_500_000_001], pa.duration("ns")), "interval", "PT1.500000001S"),
        (pa.array([b"\xff"], pa.binary_view()), "bytea", "\\xff"),
        (pa.array(["a"], pa.string_view()), "text", "a"),
        (pa.array([1.5], pa.float32()).cast(pa.float16()), "real", "1.5"),
        (pa.array([b"\xff"]).dictionary_encode(), "bytea", "\\xff"),
        (pa.array([[(1, [("a", 2)])]], pa.map_(pa.int8(), pa.map_(pa.string(), pa.int8()))), "jsonb", '{"1":{"a":2}}'),
        (pa.StructArray.from_arrays([FAR_DAY], ["day"]), "jsonb", '{"day":"10183-09-21"}'),
        (pa.array([[1, None]], pa.list_(pa.timestamp("ns"))), "jsonb", '["1970-01-01T00:00:00.000000001",null]'),
    ],
)
def test_each_type_of_parquet_has_its_value(tmp_path, array, type_, text):
    table = pa.table({"a": pa.concat_arrays([pa.nulls(1, array.type), array])})
    assert read(tmp_path, parquet_file(table), "f.parquet")[:2] == ({"a": type_}, [[""], [text]])


def test_a_date_that_cannot_be_written_names_its_column(tmp_path):
    table = pa.table({"days": pa.array([[2_000_000_000]], pa.list_(pa.date32()))})
    with pytest.raises(RowmillError, match="its column days cannot be read"):
        read(tmp_path, parquet_file(table), "f.parquet")


def test_a_type_that_a_parquet_file_names_never_becomes_sql(tmp_path):
    schema = pa.schema([pa.field("a", pa.string(), metadata={"postgresql.type": "text, b int"})])
    assert read(tmp_path, parquet_file(pa.table({"a": ["x"]}, schema)), "f.parquet").types == {"a": "text"}


def test_a_workbook_as_a_person_lays_it_out(tmp_path):
    def format_cells(book):
        book["Orders"]["B4"].number_format = book["Orders"]["B6"].number_format = "00000"

    rows = [
        ["Orders of March"],
        [],
        ["ID", "Zip", "Amount", "Day", "Paid", "At", "Due"],
        [1, 1234, 1.234, date(2025, 3, 14), True, time(9, 30), "14.03.2025"],
        [],
        [2, 99999, "#N/A", date(2025, 1, 2), False],
        ["Total", None, 1.234],
    ]
    found = read(tmp_path, workbook(format_cells, Empty=[], Orders=rows), "f.xlsx")
    assert list(found.types.values()) == ["bigint", "text", "numeric", "date", "boolean", "time", "date"]
    assert found.rows == [
        ["1", "01234", "1.234", "2025-03-14", "true", "09:30:00", "14.03.2025"],
        ["2", "99999", "", "2025-01-02", "false", "", ""],
    ]
    assert found.left_out == ["Orders of March", "Total 1.234"]


def test_one_of_several_sheets_must_be_named(tmp_path):
    content = workbook(March=[["a"], [1]], April=[["a"], [2]])
    with pytest.raises(RowmillError, match="the sheets March, April; say which with --sheet"):
        read(tmp_path, content, "f.xlsx")
    with pytest.raises(RowmillError, match="no sheet 'Apryl'; did you mean 'April'"):
        read(tmp_path, content, "f.xlsx", sheet="Apryl")
    assert read(tmp_path, content, "f.xlsx", sheet="april").rows == [["2"]]


def test_a_formula_gives_its_stored_result(tmp_path):
    with xlsxwriter.Workbook(file := io.BytesIO(), {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["n", 1])
        sheet.write_formula(3, 0, "=A2*7", None, 7)
    assert read(tmp_path, file.getvalue(), "f.xlsx").rows == [["1"], ["7"]]
    with pytest.raises(RowmillError, match="the formula in A2 has no stored result"):
        read(tmp_path, workbook(Sheet=[["n"], ["=1+1"]]), "f.xlsx")


def test_a_long_text_that_parquet_stores_once_is_read_a_few_rows_at_a_time(tmp_path):
    texts = pa.DictionaryArray.from_arrays([0] + [1] * 400, ["short", "x" * 100_000])
    (path := tmp_path / "f.parquet").write_bytes(parquet_file(pa.table({"a": texts}), store_schema=False))
    sizes = []
    with FileReader(path, path.name, FileOptions()) as reader:
        assert reader.copy_to(lambda _: nullcontext(lambda rows: sizes.append(len(rows))), lambda *_: None) == 401
    assert max(sizes) < 20_000_000


def lists(offsets, values):
    return pa.ListArray.from_arrays(offsets, values)


def test_a_long_text_that_lists_repeat_is_read_a_few_rows_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_sizes, "_BATCH_BYTES", 100_000)
    texts = pa.DictionaryArray.from_arrays([0] + [1] * 399, ["short", "x" * 10_000])
    table = pa.table({"a": lists(range(0, 401, 2), pa.StructArray.from_arrays([texts], ["text"]))})
    (path := tmp_path / "f.parquet").write_bytes(parquet_file(table, store_schema=False))
    assert parquet_sizes.batch_rows(partial(parquet.ParquetFile, path), path.stat().st_size) <= 5
    assert len(read(tmp_path, path.read_bytes(), "f.parquet").rows) == 200


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (pa.repeat(0, 2_000_000), "it expands to more than"),
        (pa.DictionaryArray.from_arrays([0] * 2000, ["x" * 1000]), "it expands to more than"),
        (pa.repeat(0, 20_000), "the lists and structs of one row take more than"),
    ],
    ids=["numbers", "texts", "one row"],
)
def test_a_small_file_with_enormous_lists_is_refused(tmp_path, monkeypatch, values, message):
    monkeypatch.setattr(compression, "FREE_BYTES", 1_000_000)
    monkeypatch.setattr(parquet_sizes, "_BATCH_BYTES", 10_000)
    monkeypatch.setattr(parquet_sizes, "_MAX_NESTED_ROW_BYTES", 100_000)
    content = parquet_file(pa.table({"a": lists([0] * 1000 + [len(values)], values)}), store_schema=False)
    with pytest.raises(RowmillError, match=message):
        read(tmp_path, content, "f.parquet")
