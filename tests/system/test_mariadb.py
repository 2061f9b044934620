"""Debian's MariaDB as a connection."""

from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

from registry.connectors import connections
from registry.declarations.workflows import RunLimits
from registry.errors import RowmillError
from registry.kinds.job.cursor_reads import SMALL_TABLE_ROWS
from registry.operations import running, sources
from registry.runs.run_limiter import RunLimiter
from tests.harness import Site, step, until
from tests.system.mariadb import running_mariadb

pytestmark = pytest.mark.system

# Each column's type there, a value, and what it should become.
VALUES = {
    "id": ("BIGINT UNSIGNED PRIMARY KEY", "18446744073709551615", Decimal(2**64 - 1)),
    "flag": ("BOOLEAN", "true", 1),
    "price": ("DECIMAL(30, 10)", "12345678901234567890.0123456789", Decimal("12345678901234567890.0123456789")),
    "ratio": ("DOUBLE", "0.1e0 + 0.2e0", 0.1 + 0.2),
    "bits": ("BIT(9)", "b'100000001'", 257),
    "zip": ("CHAR(5)", "'00123'", "00123"),
    "note": ("TEXT CHARACTER SET utf8mb4", r"'a\tb\n\\N 😀 %s'", "a\tb\n\\N 😀 %s"),
    "latin": ("VARCHAR(9) CHARACTER SET latin1", "'Köln'", "Köln"),
    "size": ("ENUM('s', 'm')", "'m'", "m"),
    "raw": ("BLOB", "x'00ff5c'", b"\x00\xff\\"),
    "day": ("DATE", "'2025-03-01'", date(2025, 3, 1)),
    "never": ("DATE", "'0000-00-00'", None),
    "at": ("TIMESTAMP(3) NULL", "'2025-03-01 12:00:00.250'", datetime(2025, 3, 1, 10, 0, 0, 250_000, UTC)),
    "span": ("TIME", "'-30:00:01'", -timedelta(hours=30, seconds=1)),
}


@pytest.fixture(scope="module")
def maria(tmp_path_factory):
    """Runs a statement there."""
    with running_mariadb(tmp_path_factory.mktemp("maria"), "--skip-networking", "--default-time-zone=+02:00") as run:
        yield run


@pytest.fixture(scope="module")
def site(servers, maria, tmp_path_factory):
    url = f"mariadb://root@localhost/test?unix_socket={maria.socket}"
    declared = {"shop": {"url": url}, "depot": {"url": url, "writable": True}}
    maria("CREATE USER reader@localhost")
    declared["blind"] = {"url": url.replace("root@", "reader@")}
    with Site(servers, tmp_path_factory.mktemp("site"), connections=declared) as made:
        made.start()
        yield made
        assert made.crashes() == []


def test_a_receipt_is_new_only_once(site):
    with connections(site.db, RunLimiter(site.settings, RunLimits())) as remotes:
        remote = remotes.remote("depot", to_write=True)
        assert [remote.is_first_delivery("once") for _ in range(2)] == [True, False]


def test_rows_arrive_with_their_types(site, maria):
    maria(f"CREATE TABLE things ({', '.join(f'{name} {type_}' for name, (type_, *_) in VALUES.items())})")
    maria(f"INSERT INTO things VALUES ({', '.join(value for _, value, _ in VALUES.values())})")
    flow = site.flow(
        vars={"odd": "\\' OR 1 = 1 -- "},
        sql=r"""CREATE OR REFRESH TABLE @things KEY (id) AS SELECT * FROM shop.things;
        CREATE OR REFRESH SOURCE VIEW own FROM shop AS # in its dialect; with its quotes
            SELECT IFNULL(`never`, 'x') IS NOT NULL AS n, 'it\'s;' AS word, {{ vars.odd }} AS odd
            FROM `things` LIMIT 0, 1;
        CREATE OR REFRESH TABLE @own AS SELECT * FROM own""",
    )
    flow.deploy()
    assert flow.rows("@things") == [tuple(expected for *_, expected in VALUES.values())]
    assert flow.rows("@own") == [(1, "it's;", "\\' OR 1 = 1 -- ")]
    assert "shop.things" in [table.name for table in sources.every(site.db)[0].tables]


def test_a_source_view_cannot_write_and_a_cancel_stops_it(site, maria):
    maria("CREATE SEQUENCE numbers")
    flow = site.flow(
        sql=(
            "CREATE OR REFRESH SOURCE VIEW v FROM shop AS SELECT NEXTVAL(numbers) AS n; CREATE OR REFRESH TABLE"
            " @t AS SELECT * FROM v"
        )
    )
    with pytest.raises(RowmillError, match="READ ONLY"):
        flow.apply()

    def sleepers():
        return maria("SELECT id FROM information_schema.processlist WHERE state = 'User sleep'")

    run_id = (
        flow.edit(sql=flow.declaration["sql"].replace("NEXTVAL(numbers) AS n", "max(SLEEP(100)) AS n FROM seq_1_to_3"))
        .apply()
        .runs[0]
        .id
    )
    until(sleepers)
    running.cancel(site.db, "test", run_id)
    flow.ended(run_id, "cancelled")
    until(lambda: not sleepers())


@pytest.mark.parametrize("mode", ["merge", "append"])
def test_a_job_reads_past_a_cursor_and_writes_back(site, maria, mode):
    for table in f"from_{mode}", f"to_{mode}":
        maria(f"CREATE TABLE {table} (id INT PRIMARY KEY, name TEXT, at TIMESTAMP NULL)")
    read = {"name": "read", "type": "refresh", "connection": "shop", "table": f"from_{mode}", "cursor": "at"}
    write = {
        "name": "write",
        "type": "write",
        "input": "read",
        "connection": "depot",
        "table": f"to_{mode}",
        "mode": mode,
    }
    job = site.flow(steps=[read, write | {"key": ["id"] if mode == "merge" else []}]).apply()
    for number in 1, 2:
        maria(f"INSERT INTO from_{mode} VALUES ({number}, '100%', '2025-01-01 10:00:00')")
        assert job.run().rows_written == 1
        assert maria(f"SELECT * FROM to_{mode}") == maria(f"SELECT * FROM from_{mode}")


@pytest.mark.parametrize("connection", ["shop", "blind"])
def test_a_cursor_gives_a_row_that_commits_late(site, maria, connection):
    table = f"late_{connection}"
    maria(f"CREATE TABLE {table} (id INT AUTO_INCREMENT PRIMARY KEY) SELECT seq FROM seq_0_to_{SMALL_TABLE_ROWS}")
    read = {"name": "read", "type": "refresh", "connection": connection, "table": table, "cursor": "id"}
    keep = {"name": "keep", "type": "upsert", "input": "read", "table": "@kept", "key": "id"}
    job = site.flow(steps=[read, keep]).apply()
    job.run()
    with closing(maria.connect()) as slow:
        slow.cursor().execute(f"INSERT INTO {table} (seq) VALUES (0)")
        for _ in range(3):
            maria(f"INSERT INTO {table} (seq) VALUES (0)")
            assert step(job.run(), "read").figures["rows"] == 1
        slow.commit()
    assert step(job.run(), "read").figures["rows"] == 1
    assert job.value("SELECT count(*) FROM @kept") == SMALL_TABLE_ROWS + 5

    job.run()
    expected = "read 0 older rows again" if connection == "shop" else "GRANT PROCESS"
    assert expected in " ".join(step(job.run(), "read").log)


def test_a_server_without_tls_is_refused_where_the_url_requires_it(new_site, maria):
    url = f"mysql://root@localhost/test?unix_socket={maria.socket}&ssl-mode=REQUIRED"
    flow = new_site(connections={"shop": {"url": url}}).flow(sql="CREATE OR REFRESH TABLE @t AS SELECT * FROM shop.t")
    with pytest.raises(RowmillError, match="SSL is required"):
        flow.apply()
