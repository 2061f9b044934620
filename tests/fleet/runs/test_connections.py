"""Another PostgreSQL database as a source."""

from contextlib import closing
from io import BytesIO
from urllib.parse import urlsplit

import pytest

from registry.connectors.postgresql import PostgresConnector
from registry.declarations.workflows import RunLimits
from registry.errors import RowmillError
from registry.operations import drafting, sources
from registry.runs.run_limiter import RunLimiter
from registry.settings.model import Connection

VALUES = r"""
SELECT 1 AS id, 1.50::numeric(6, 2) AS price, E'a\tb\\N' AS note, '{1,NULL}'::int[] AS list, '{"a": 1}'::jsonb AS doc,
       '2025-01-01 10:00+02'::timestamptz AS at, '\x00ff'::bytea AS raw, 0.1::float8 + 0.2 AS sum,
       '1 mon'::interval AS span
"""
TYPES = (
    "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = '@things'::regclass"
    " AND attnum > 0"
)


def test_rows_arrive_with_their_types(fleet, outside):
    flow = fleet.flow(sql="CREATE OR REFRESH TABLE @things KEY (id) AS SELECT * FROM shop.@things")
    outside.sql(flow.fill(f"CREATE TABLE @things AS {VALUES}"))
    flow.deploy()
    for query in "TABLE @things", TYPES:
        assert flow.sql(query) == outside.sql(flow.fill(query))
    assert flow.fill("shop.@things") in [table.name for table in sources.every(fleet.db)[0].tables]


def test_a_url_may_list_hosts_and_give_any_option_of_libpq(fleet, outside):
    parts = urlsplit(fleet.db.settings.connection("shop").url)
    second_host = parts.netloc.rpartition("@")[2]
    url = f"postgres://{parts.netloc},{second_host}{parts.path}?application_name=mine&options=-c%20work_mem%3D7MB"
    limiter, file = RunLimiter(fleet.db.settings, RunLimits()), BytesIO()
    with closing(PostgresConnector("shop", Connection.parse({"url": url}), fleet.db, limiter, False)) as remote:
        remote.extract("SELECT current_setting('application_name') AS a, current_setting('work_mem') AS b", file)
    assert file.getvalue() == b"mine\t7MB\n"


def test_a_source_view_only_reads_and_a_preview_takes_its_first_rows(fleet, outside):
    def script(select):
        return (
            f"CREATE OR REFRESH SOURCE VIEW v FROM depot AS {select};\nCREATE OR REFRESH TABLE @t AS SELECT"
            f" count(*) FROM v"
        )

    flow = fleet.flow(sql=script("SELECT generate_series(1, 1000)"))
    flow.deploy()
    sample = drafting.sample(fleet.db, flow.name)[-1]
    assert (flow.rows("@t"), sample.rows, sample.is_partial) == ([(1000,)], [["200"]], True)

    outside.sql(flow.fill("CREATE SEQUENCE @numbers"))
    assert "read-only transaction" in flow.edit(sql=script("SELECT nextval('@numbers')")).deploy("failed").message
    with pytest.raises(RowmillError, match="no connection is named 'depo'; did you mean 'depot'"):
        flow.edit(sql=script("SELECT 1").replace("depot", "depo")).apply()


def test_a_connection_that_is_down_is_tried_again(fleet, outside):
    flow = fleet.flow(sql="CREATE OR REFRESH TABLE @t AS SELECT * FROM shop.@t")
    outside.sql(flow.fill("CREATE TABLE @t AS SELECT 1 AS n"))
    flow.deploy()
    allow_connections = f"ALTER DATABASE {outside.sql('SELECT current_database()')[0][0]} ALLOW_CONNECTIONS"
    fleet.sql(f"{allow_connections} false")
    try:
        run = flow.run("failed")
    finally:
        fleet.sql(f"{allow_connections} true")
    assert run.message.startswith("connection shop:")
    assert fleet.value("SELECT retries FROM rowmill.runs WHERE id = %s", run.id) == 5
