"""Generated rollups under racing writers equal PostgreSQL's own full query."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg
import pytest

from tests.fleet.sql_transforms.sales import Sales

# Each column's type, and its value for a small number n.
COLUMNS = {
    "whole": ("int", "n - 2"),
    "exact": ("numeric", "(ARRAY[1, 1.0, 1.00, -2.5, 'NaN'::numeric])[n + 1]"),
    "cents": ("numeric(8, 2)", "n / 3.0"),
    "real": ("float8", "n / 4.0"),
    "word": ('text COLLATE "C"', "(ARRAY['', 'a', 'A', 'null', '{\"é\"}'])[n + 1]"),
    "code": ("char(3)", "n::text"),
    "flag": ("boolean", "n > 1"),
    "uid": ("uuid", "md5(n::text)::uuid"),
    "raw": ("bytea", "int4send(n)"),
    "doc": ("jsonb", "(ARRAY['null', '1', '\"1\"', '[]', '{\"a\": 1}']::jsonb[])[n + 1]"),
    "span": ("interval", "n * interval '-13 hours'"),
    "on_day": ("date", "date '2024-02-27' + n * 2"),
    "local": ("timestamp", "timestamp '2024-10-26 23:30' + n * interval '50 minutes'"),
    "moment": ("timestamptz", "timestamptz '2024-10-26 21:45Z' + n * interval '70 minutes'"),
}
KEYS = [
    *(({"column": name}, name) for name in COLUMNS),
    ({"column": "moment", "period": "hour"}, "date_trunc('hour', moment)"),
    ({"column": "moment", "period": "day", "timezone": "Europe/Berlin"}, "(moment AT TIME ZONE 'Europe/Berlin')::date"),
    ({"column": "local", "period": "hour"}, "date_trunc('hour', local)"),
    ({"column": "local", "period": "week"}, "date_trunc('week', local)::date"),
    ({"column": "on_day", "period": "month"}, "date_trunc('month', on_day)::date"),
    ({"expression": "abs(whole) % 2"}, "abs(whole) % 2"),
    ({"expression": "lower(word)"}, "lower(word)"),
]
ADDITIVE = [("count", None), ("count", "word"), ("sum", "whole"), ("sum", "exact"), ("avg", "cents"), ("avg", "whole")]
OTHERS = [
    ("min", "moment"),
    ("max", "word"),
    ("sum", "real"),
    ("bool_or", "flag"),
    ("sum", "span"),
    ("var_samp", "whole"),
]
CONDITIONS = ["flag", "whole <> 0", "word IS NULL OR cents > 0.5"]


def a_value(pick, name):
    return "NULL" if pick.random() < 0.15 else f"(SELECT {COLUMNS[name][1]} FROM (VALUES ({pick.randrange(5)})) v (n))"


def a_write(pick):
    key, name = pick.randrange(80), pick.choice(list(COLUMNS))
    insert = (
        f"INSERT INTO {{source}} VALUES ({key}, {', '.join(a_value(pick, each) for each in COLUMNS)})"
        " ON CONFLICT DO NOTHING"
    )
    update = f"UPDATE {{source}} SET {name} = {a_value(pick, name)} WHERE id BETWEEN {key} AND {key + 5}"
    return pick.choice([insert, insert, update, update, f"DELETE FROM {{source}} WHERE id = {key}"])


def a_measure(pick, name, functions):
    function, column = pick.choice(functions)
    where, distinct = (
        pick.choice([None, None, *CONDITIONS]),
        bool(column) and functions is not ADDITIVE and pick.random() < 0.3,
    )
    call = f"{function}({'DISTINCT ' * distinct}{column or '*'})"
    sql = f"CASE WHEN bool_or({where}) THEN {call} FILTER (WHERE {where}) END" if where else call
    return {"name": name, "function": function, "column": column, "where": where, "distinct": distinct}, sql


def a_rollup(pick, site, source, first_key):
    keys = [first_key, *pick.sample(KEYS, pick.randrange(3))]
    functions = pick.choice([ADDITIVE, ADDITIVE + OTHERS])
    measures = [a_measure(pick, f"m{n}", functions) for n in range(pick.randint(1, 3))]
    where = pick.choice([None, *CONDITIONS])
    rollup = Sales(
        site,
        columns=None,
        source=source,
        filter=where,
        group_by=[key | {"as": f"g{n}"} for n, (key, _) in enumerate(keys)],
        measures=[measure for measure, _ in measures],
    )
    columns = [f"g{n}" for n in range(len(keys))] + [measure["name"] for measure, _ in measures]
    selected, grouped = [sql for _, sql in keys + measures], ", ".join(sql for _, sql in keys)
    return (
        rollup,
        ", ".join(columns),
        f"SELECT {', '.join(selected)} FROM {source} WHERE {where or 'true'} GROUP BY {grouped}",
    )


@pytest.mark.system
@pytest.mark.parametrize("seed", range(3))
def test_each_target_equals_the_full_query(fleet, seed):
    pick = random.Random(seed)
    table = fleet.pipe(
        columns="id int PRIMARY KEY, " + ", ".join(f"{name} {type_}" for name, (type_, _) in COLUMNS.items())
    )
    for name in pick.sample(list(COLUMNS), 7):
        table.sql(f"CREATE INDEX ON {{source}} ({name}, {pick.choice(list(COLUMNS))})")
    rollups = [a_rollup(pick, fleet, table.source, key) for key in KEYS[seed::3]]

    def write(own, steps):
        with fleet.connect(options="-c lock_timeout=20 -c TimeZone=Asia/Kolkata") as session:
            for _ in range(steps):
                with suppress(psycopg.errors.LockNotAvailable), session.transaction(force_rollback=own.random() < 0.1):
                    for _ in range(own.randint(1, 3)):
                        session.execute(table.fill(a_write(own)))
                    session.execute("SELECT pg_sleep(0.01)")

    write(pick, 30)
    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(write, random.Random(f"{seed} {n}"), 150) for n in range(4)]
        for rollup, _, _ in rollups:
            rollup.apply()
        assert [writer.result() for writer in writers] == [None] * 4
    for rollup, columns, query in rollups:
        rollup.wait().assert_equals(columns, query)
        assert rollup.status.schedule.last_error is None
