"""The 22 TPC-H queries as one pipeline. DuckDB's generator makes the data, and has the queries."""

from importlib.resources import files

import duckdb
import pytest

pytestmark = pytest.mark.system

INDEXES = (
    "CREATE INDEX ON lineitem (l_partkey); CREATE INDEX ON lineitem (l_orderkey); CREATE INDEX ON orders (o_custkey)"
)


def test_the_tables_equal_the_direct_results(site, tmp_path):
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as duck, site.connect() as connection:
        (extension,) = files("duckdb_extension_tpch").glob("extensions/*/tpch.duckdb_extension")
        duck.execute(f"LOAD '{extension}'; CALL dbgen(sf = 0.05)")
        for table, definition in duck.execute("SELECT table_name, sql FROM duckdb_tables()").fetchall():
            duck.execute(f"COPY {table} TO '{tmp_path}/rows.csv' (HEADER false)")
            with connection.execute(definition).copy(f"COPY {table} FROM STDIN (FORMAT csv)") as copy:
                copy.write((tmp_path / "rows.csv").read_bytes())
        connection.execute(f"{INDEXES}; ANALYZE")
        queries = {f"q{number}": query for number, query in duck.execute("FROM tpch_queries()").fetchall()}

    site.start()
    flow = site.flow(
        files={f"{name}.sql": f"CREATE OR REFRESH TABLE {name} AS {query}" for name, query in queries.items()}
    )
    assert len(flow.deploy().steps) == 22
    for name, query in queries.items():
        direct = site.sql(query)
        assert direct, name
        assert sorted(site.sql(f"TABLE {name}")) == sorted(direct), name
