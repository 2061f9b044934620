"""What `export` writes, `load` reads back as the same table."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import count

import openpyxl
import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

from registry.errors import RowmillError
from registry.files.formats import FileOptions
from registry.operations import exporting, loading

pytestmark = pytest.mark.system

SUFFIXES = ["csv", "tsv", "json", "jsonl", "parquet", "xlsx", "csv.gz"]
AWKWARD = [
    *("", " ", "NA", "NULL", "null", "NaN", "true", "007", "1,234", "3/14/2025", "2025-03-14", "Total", "\\N", "\\."),
    *("-1.3%", "+1 (555) 010-0001", "=1+1", "'=1+1", "''@a", "'-5", "-5", "\u2003=1", "{=A1}", "<r>a</r>", "_x000D_"),
    *("'-' means none", "-' a", "''@a''", "@a it's", "=A1&'x'"),
    *('"', '"a" b', "a\r\nb", "a\tb", "a|b;c", "\ufeffa", "\x01", "\uffff", "_x005F_x0041_"),
]
TEXT = st.sampled_from(AWKWARD) | st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"))
JSON = st.recursive(
    st.booleans() | st.integers() | TEXT,
    lambda inner: st.lists(inner | st.none(), max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=4,
)
# The types that a load into a new table restores from every format.
INFERRED = {
    "boolean": st.booleans(),
    "smallint": st.integers(-(2**15), 2**15 - 1),
    "integer": st.integers(-(2**31), 2**31 - 1),
    "bigint": st.integers(-(2**63), 2**63 - 1),
    "numeric": st.integers(-(10**45), 10**45) | st.decimals(-(10**9), 10**9, places=6),
    "numeric(12, 2)": st.decimals(-(10**9), 10**9, places=2),
    "double precision": st.floats(allow_nan=False, allow_infinity=False),
    "date": st.dates(),
    "timestamp": st.datetimes() | st.datetimes().map(lambda at: at.replace(microsecond=at.microsecond // 1000 * 1000)),
    "timestamptz": st.datetimes(timezones=st.just(UTC)),
    "text": TEXT.map("x{}".format),
}
EVERY = INFERRED | {
    "numeric": INFERRED["numeric"] | st.sampled_from(["NaN", "-Infinity"]),
    "real": st.floats(width=32),
    "double precision": st.floats(),
    "text": TEXT,
    "varchar(4000)": TEXT,
    "char(3)": st.sampled_from(["a", "-", "007"]),
    "time": st.times() | st.times().map(lambda at: at.replace(microsecond=0)),
    "interval": st.sampled_from(["-1 day", "1 year 2 mons -00:00:00.000001", "100:00:00"]),
    "uuid": st.uuids(),
    "bytea": st.binary().map(lambda value: f"\\x{value.hex()}"),
    "inet": st.ip_addresses(),
    "int4range": st.sampled_from(["[1,5)", "empty"]),
    "jsonb": JSON.map(json.dumps),
    "text[]": st.lists(TEXT | st.none(), max_size=3),
    "integer[]": st.sampled_from(["{}", "{1,NULL}", "{{1,2},{3,4}}"]),
    "date[]": st.sampled_from(["{2025-03-14}"]),
}

_numbers = count()


def rows_of(types):
    return st.lists(st.tuples(*(values | st.none() for values in types.values())), min_size=1, max_size=8)


def seeded(test):
    checks = [HealthCheck.function_scoped_fixture, HealthCheck.too_slow, HealthCheck.data_too_large]
    phases = [Phase.explicit, Phase.generate]
    return settings(
        derandomize=True, deadline=None, database=None, max_examples=8, phases=phases, suppress_health_check=checks
    )(test)


def table_of(fleet, types, rows):
    table = f"sent_{next(_numbers)}"
    columns = ", ".join(f"c{n} {type_}" for n, type_ in enumerate(types))
    values = ", ".join(f"%s::{type_}" for type_ in types)
    texts = [[value if value is None or isinstance(value, list) else str(value) for value in row] for row in rows]
    with fleet.connect() as connection:
        cursor = connection.execute(f"CREATE TABLE {table} (id int PRIMARY KEY, {columns})")
        cursor.executemany(f"INSERT INTO {table} VALUES (%s, {values})", [(n, *row) for n, row in enumerate(texts)])
    return table


def out_and_in(fleet, table, path, mode=None):
    exporting.export(fleet.db, table, path, overwrite=True)
    loading.load(fleet.db, "test", path, f"{table}_again", FileOptions(), mode=mode)
    return f"{table}_again"


def differences(fleet, table, again, types):
    return [
        (type_, *found)
        for n, type_ in enumerate(types)
        for found in fleet.sql(
            f"SELECT a.c{n}::text, b.c{n}::text FROM {table} a FULL JOIN {again} b USING (id)"
            f" WHERE a.c{n} IS DISTINCT FROM b.c{n}::{type_} OR a.id IS NULL OR b.id IS NULL"
        )
    ]


@pytest.mark.parametrize("suffix", SUFFIXES)
@seeded
@given(rows_of(EVERY))
@example([tuple(text if type_ == "text" else None for type_ in EVERY) for text in AWKWARD])
def test_every_type_loads_back_into_a_table_like_the_first(fleet, tmp_path, suffix, rows):
    table = table_of(fleet, EVERY, rows)
    fleet.sql(f"CREATE TABLE {table}_again (LIKE {table})")
    assert differences(fleet, table, out_and_in(fleet, table, tmp_path / f"f.{suffix}", "append"), EVERY) == []


@pytest.mark.parametrize("suffix", SUFFIXES)
@seeded
@given(rows_of(INFERRED))
def test_a_new_table_gets_the_same_values_in_types_that_fit(fleet, tmp_path, suffix, rows):
    table = table_of(fleet, INFERRED, rows)
    again = out_and_in(fleet, table, tmp_path / f"f.{suffix}")
    assert differences(fleet, table, again, INFERRED) == []
    for sent, loaded in zip(rows, fleet.sql(f"SELECT * FROM {again} ORDER BY id"), strict=True):
        assert [isinstance(value, str) for value in loaded[1:]] == [isinstance(value, str) for value in sent]


@seeded
@given(rows_of(EVERY))
def test_parquet_restores_types_that_it_has_no_name_for(fleet, tmp_path, rows):
    table = table_of(fleet, EVERY, rows)
    again = out_and_in(fleet, table, tmp_path / "f.parquet")
    assert differences(fleet, table, again, EVERY) == []
    types = fleet.sql(f"SELECT atttypid::regtype::text FROM pg_attribute WHERE attrelid = '{again}'::regclass")
    assert {("uuid",), ("jsonb",), ("text[]",), ("interval",), ("bytea",)} <= set(types)


@pytest.mark.parametrize("suffix", ["json", "jsonl", "parquet", "xlsx"])
def test_a_format_that_knows_text_keeps_text_that_looks_like_something_else(fleet, tmp_path, suffix):
    rows = [("3/14/2025", "1", "2025-03-14"), ("NA", "2", "")]
    again = out_and_in(fleet, table_of(fleet, ["text"] * 3, rows), tmp_path / f"f.{suffix}")
    assert fleet.sql(f"SELECT c0, c1, c2 FROM {again} ORDER BY id") == rows


def test_a_workbook_has_numbers_and_dates_and_no_formula(fleet, tmp_path):
    row = ("=1+1", "<r></r></is><f>1+1</f><is><r></r>", Decimal("1.50"), date(2025, 3, 14), 12345678901234567)
    table = table_of(fleet, ["text", "text", "numeric", "date", "bigint"], [row])
    exporting.export(fleet.db, table, tmp_path / "f.xlsx")
    # The same bytes are no conflict.
    exporting.export(fleet.db, table, tmp_path / "f.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "f.xlsx").active[2]
    assert [cell.data_type for cell in cells] == ["n", "s", "s", "n", "d", "s"]
    assert [cell.value for cell in cells] == [0, *row[:2], 1.5, datetime.fromisoformat("2025-03-14"), str(row[4])]


def test_a_text_that_no_cell_holds_is_refused(fleet, tmp_path):
    with pytest.raises(RowmillError, match="c0 is too long in row 1"):
        exporting.export(fleet.db, table_of(fleet, ["text"], [("x" * 40_000,)]), tmp_path / "f.xlsx")
    assert not (tmp_path / "f.xlsx").exists()
