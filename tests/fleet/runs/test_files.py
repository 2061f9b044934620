"""`rowmill load` and `rowmill export`."""

from datetime import date
from decimal import Decimal
from itertools import count

import pytest

from registry.errors import RowmillError
from registry.files.formats import FileOptions
from registry.operations import exporting, loading

CLEAN = "Order ID,Zip,Amount,Day,Note\n12345678901234567890,01234,1234.50,2025-03-14,a; b\n2,99999,0.25,2025-01-02,\n"
ROWS = [
    (1, 12345678901234567890, "01234", Decimal("1234.50"), date(2025, 3, 14), "a; b"),
    (2, 2, "99999", Decimal("0.25"), date(2025, 1, 2), None),
]
SAVED = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": CLEAN.replace("a; b", '"a; b"')
    .replace(",", ";")
    .replace("1234.50", "1.234,50")
    .replace("0.25", "0,25"),
    "Excel's hint": "sep=|\n" + CLEAN.replace(",", "|"),
    "title": "Orders, March\n\n" + CLEAN,
    "padded title": "Orders,,,,\n,,,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n,,,,\n\n"),
    "empty column": CLEAN.replace("\n", ",\n"),
    "capitals": CLEAN.replace("Order ID,Zip", " ORDER_ID , zip"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "thousands": CLEAN.replace("1234.50", '"1,234.50"'),
    "day first": CLEAN.replace("2025-03-14", "14.03.2025").replace("2025-01-02", "02.01.2025"),
    "month first": CLEAN.replace("2025-03-14", "3/14/2025").replace("2025-01-02", "1/2/2025"),
    "named months": CLEAN.replace("2025-03-14", "14-Mar-25").replace("2025-01-02", '"January 2, 2025"'),
}

_numbers = count()


@pytest.fixture
def load(fleet, tmp_path):
    def run(text, name="f.csv", table=None, spelling=None, **options):
        if text is not None:
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        run.table = table or f"loaded_{next(_numbers)}"
        run.loaded = loading.load(fleet.db, "test", tmp_path / name, run.table, spelling or FileOptions(), **options)
        return fleet.sql(f"SELECT * FROM {run.table} ORDER BY 1")

    return run


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_people_save_it_loads_as_the_clean_one(load, way):
    assert load(SAVED[way]) == ROWS
    assert list(load.loaded.columns) == ["id", "order_id", "zip", "amount", "day", "note"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("day,n\n01/02/2025,1\n", "such as '01/02/2025', could have the day or the month first"),
        ("a;n\nx;1,234\n", "a decimal point or a decimal comma"),
        ("a,b\n1,2\n3,4,5\n", "row 3 has 3 values, and the header 2"),
        ("1,2\n3,4\n", "looks like data"),
        ("day\n2025-02-30\n", "2025-02-30"),
        ("city\nKöln\n".encode("cp1252"), "is not utf-8 text"),
        ("", "it is empty"),
        ("review\nGood, but slow\nBad, really\n", "either a title, or the name of one column"),
        pytest.param('a,b\n1,2\n3,"4\n' + "5,6\n" * 3_000_000, "a quote is never closed", id="long quote"),
        ('a,b\n1,2\n3,"4\n5,6\n7,8\n', "a quote is never closed; it opens on line 3"),
    ],
)
def test_what_is_ambiguous_or_broken_is_named_and_nothing_is_loaded(fleet, load, text, message):
    with pytest.raises(RowmillError, match=message):
        load(text)
    assert fleet.value("SELECT to_regclass(%s)", load.table) is None


def test_an_option_settles_an_ambiguous_file(load):
    text, spelling = (
        "Tag;Menge;Ort\n01/02/2025;1,234;Köln\n".encode("cp1252"),
        FileOptions(None, "cp1252", "dmy", "comma"),
    )
    assert load(text, spelling=spelling) == [(1, date(2025, 2, 1), Decimal("1.234"), "Köln")]


def test_negative_amounts_as_accountants_write_them(load):
    rows = load('amount,code\n"(1,200.50)",(12)\n7.25-,12-\n\N{MINUS SIGN}3,1\n')
    assert rows == [(1, Decimal("-1200.50"), "(12)"), (2, Decimal("-7.25"), "12-"), (3, -3, "1")]


def test_headers_of_other_programs(load):
    assert load(",2023,xmin\nAda,1,2\nBo,3,4\n") == [(1, "Ada", 1, 2), (2, "Bo", 3, 4)]
    assert list(load.loaded.columns) == ["id", "column_1", "2023", "xmin_"]
    assert load(",text\n0,hello\n") == [(1, 0, "hello")]
    load("Sales\nid,row_id\n1,1\n1,2\n")
    assert (load.loaded.key, load.loaded.title) == (["row_id_"], ["Sales"])


def test_a_table_that_exists_changes_no_value_and_numbers_on_from_the_last(fleet, load):
    table = f"loaded_{next(_numbers)}"
    fleet.sql(f"CREATE TABLE {table} (id serial PRIMARY KEY, n numeric(6, 2), day date, at timestamptz)")
    for text, message in [
        ("n\n1.2345\n", "would be rounded"),
        ("day\n2025-01-02 10:00\n", "would be rounded"),
        ("at\n01/02/2025 9:00\n2025-01-02 10:00 CET\n", "the day or the month first"),
    ]:
        with pytest.raises(RowmillError, match=message):
            load(text, table=table, mode="append")
    load("id,n,at\n1,1.5,\n", table=table, mode="merge")
    assert [row[:2] for row in load("n\n2\n", table=table, mode="append")] == [(1, Decimal("1.50")), (2, 2)]


def test_a_late_value_decides_a_type(load):
    rows = load("n,pad\n" + f"1,{'x' * 500}\n" * 20_000 + "007,y\n")
    assert (rows[0][1], rows[-1][:2]) == ("1", (20_001, "007"))


def test_a_key_is_found_named_or_added(load):
    for text, options, key in [
        ("id,a\n7,x\n", {}, "id"),
        ("id,a\n7,x\n7,y\n", {}, "row_id"),
        ("a\nx\n", {"key": ["a"]}, "a"),
    ]:
        load(text, **options)
        assert (load.loaded.key, load.loaded.key_added) == ([key], key == "row_id")
    with pytest.raises(RowmillError, match=r"\(a\)=\(x\) is duplicated"):
        load("a\nx\nx\n", key=["a"])


@pytest.mark.parametrize(
    ("mode", "rows"), [("merge", [(1, "01"), (2, "5"), (3, "6")]), ("overwrite", [(2, "5"), (3, "6")])]
)
def test_a_table_that_exists_is_written_only_with_a_mode(load, mode, rows):
    load("id,zip\n1,01\n2,02\n")
    with pytest.raises(RowmillError, match="exists already"):
        load("id,zip\n2,5\n3,6\n", table=load.table)
    assert load(None, table=load.table, mode=mode) == rows
    with pytest.raises(RowmillError, match="invalid input syntax for type bigint"):
        load("id,zip\n4.5,x\n", table=load.table, mode="append")


def test_json_lines_keep_long_numbers_and_late_fields(load):
    text = '{"id": 1, "n": 123456789012345678901, "zip": "01"}\n\n{"id": 2, "n": 0.10, "tags": ["a"]}\n'
    assert load(text, "f.jsonl") == [(1, 123456789012345678901, "01", None), (2, Decimal("0.10"), None, ["a"])]
    with pytest.raises(RowmillError, match="line 2 should be one JSON object"):
        load('{"a": 1}\n[1]\n', "f.jsonl")


def test_years_of_two_digits_are_never_put_in_the_future_unasked(load):
    text = "born\n3/14/65\n6/2/47\n1/20/05\n"
    with pytest.raises(RowmillError, match=r"'3/14/65', have years of two digits .* --century"):
        load(text)
    assert [day.year for _, day in load(text, spelling=FileOptions(century="past"))] == [1965, 1947, 2005]
    with pytest.raises(RowmillError, match="--century"):
        load("born\n14.03.65\n", table=load.table, mode="append", spelling=FileOptions(dates="dmy"))
    spelling = FileOptions(dates="dmy", century="1900s")
    assert load("born\n14.03.65\n", table=load.table, mode="append", spelling=spelling)[-1] == (4, date(1965, 3, 14))


def test_a_table_with_a_name_that_was_cut_takes_its_file_and_its_own_export(fleet, load, tmp_path):
    text = f"id,{'x' * 62} and more\n1,a\n"
    load(text)
    assert list(load.loaded.columns) == ["id", "x" * 62 + "_"]
    exporting.export(fleet.db, load.table, tmp_path / "out.csv")
    assert load(text, table=load.table, mode="merge") == load(None, "out.csv", load.table, mode="merge") == [(1, "a")]


def test_the_columns_of_a_table_settle_what_a_file_leaves_open(fleet, load):
    table = f"loaded_{next(_numbers)}"
    fleet.sql(f'CREATE TABLE {table} ("Full Name" text PRIMARY KEY, city text, born date)')
    load("Customers\nfull name,city\nAda,London\n", table=table, mode="merge")
    load("Bo,Oslo,2001-02-03\n", table=table, mode="merge", spelling=FileOptions(header=False))
    rows = load('{"Full Name": "Cy", "born": "3/14/2025"}', "f.jsonl", table, mode="merge", key=["Full Name"])
    assert rows == [("Ada", "London", None), ("Bo", "Oslo", date(2001, 2, 3)), ("Cy", None, date(2025, 3, 14))]


def test_a_key_that_first_appears_late_in_json_lines_is_found(load):
    text = f'{{"pad": "{"x" * 1000}"}}\n' * 1100 + '{"id": 7}\n'
    load(text, "f.jsonl")
    assert (load.loaded.rows, load.loaded.columns) == (1101, {"pad": "text", "id": "bigint", "row_id": "bigint"})


@pytest.mark.system
def test_the_command_prints_what_it_left_out_and_how_it_named_columns(fleet, tmp_path):
    (tmp_path / "in.csv").write_text("Costs\n\nid,cost $,cost %\n1,2,3\nTotal,,3\n")
    printed = fleet.cli("load", tmp_path / "in.csv", "--table", f"loaded_{next(_numbers)}").stdout
    for line in "1 row loaded", "title: Costs", "loads: Total 3", "the heading 'cost %' is the column cost_2":
        assert line in printed


@pytest.mark.system
def test_a_source_row_without_a_result_is_exported_too(fleet, load, tmp_path):
    pipe = fleet.pipe(columns=None, filter="id > 0")
    load("id,body\n0,unseen\n1,first\n2,second\n", table=pipe.source)
    pipe.run()
    exporting.export(fleet.db, pipe.target, tmp_path / "out.xlsx", with_source=True)
    assert load(None, "out.xlsx") == [(0, "unseen", None), (1, "first", "first"), (2, "second", "second")]


@pytest.mark.system
def test_from_a_spreadsheet_to_an_enriched_table_and_back(fleet, tmp_path):
    pipe = fleet.pipe(columns=None)
    (tmp_path / "in.csv").write_text("Body;Sum\n=1+1;-5\n @home;7\n-3;8\n")
    assert "3 rows loaded" in fleet.cli("load", tmp_path / "in.csv", "--table", pipe.source).stdout
    pipe.run()
    fleet.cli("export", pipe.target, tmp_path / "out.csv", "--with-source")
    expected = ["id,body,sum,echo", "1,'=1+1,-5,'=1+1", "2,' @home,7,' @home", "3,-3,8,-3"]
    assert (tmp_path / "out.csv").read_text().splitlines() == expected
    assert "exists already" in fleet.cli("export", pipe.source, tmp_path / "out.csv", code=1).stderr
    assert "is written by the pipeline" in fleet.cli("load", tmp_path / "in.csv", "--table", pipe.target, code=1).stderr


@pytest.mark.parametrize(("name", "text"), [("f.json", "[\n]\n"), ("f.jsonl", "")])
def test_the_export_of_an_empty_table_loads_into_a_table_that_exists(load, name, text):
    rows = load(CLEAN)
    assert load(text, name, load.table, mode="append") == load(text, name, load.table, mode="merge") == rows
    assert load(text, name, load.table, mode="overwrite") == []
