"""An upgrade lets no SQL pipeline or job delete the rows that it has kept, or that its earlier runs gave."""

import pytest

from tests.harness import until

pytestmark = pytest.mark.system

TABLES = """
CREATE TABLE purchases (id int PRIMARY KEY, customer text, day text, amount int);
INSERT INTO purchases VALUES (1, 'ann', 'mon', 10), (2, 'bob', 'mon', 20), (3, 'cy', 'tue', 30)
"""
REVENUE = """
name: revenue
kind: sql
sql: |
  create or refresh table revenue /* KEY (x) AS */ key("customer")as
  SELECT customer, sum(amount) AS total, '; CREATE OR REFRESH TABLE t KEY (a) AS 100%' AS note FROM purchases GROUP BY 1
"""
BY_DAY = """
name: by_day
kind: sql
stages: [{name: rows, sql: "SELECT * FROM purchases WHERE day = {{ run.day }}"}]
destination: {table: by_day, partition_by: day}
"""
BY_ID = BY_DAY.replace("by_day", "by_id").replace("partition_by: day", "key: id")
JOB = """
name: additions
kind: job
steps:
  - {name: read, type: read, table: purchases}
  - {name: new, type: new_rows, input: read}
  - {name: keep, type: replace_partitions, input: new, table: additions, partition_by: day}
"""


def test_no_row_is_deleted_until_somebody_allows_it(released):
    site = released()

    def rows(table):
        return site.fleet_sql(f"SELECT count(*) FROM {table}")[0][0]

    def await_runs():
        until(lambda: not site.fleet_sql("SELECT 1 FROM rowmill.runs WHERE finished_at IS NULL"), 60)

    site.sql(TABLES)
    site.apply("---".join([REVENUE, BY_DAY, BY_ID, JOB]), "--enable", "--set", "day=mon")
    site.cli("run", "additions", "--wait")
    site.apply(REVENUE + "description: The second version")
    (site.folder / "draft.yaml").write_text(REVENUE + "description: A draft")
    site.cli("save", "draft.yaml")
    await_runs()
    site.stop()
    site.sql("DELETE FROM purchases WHERE id = 2; INSERT INTO purchases VALUES (4, NULL, 'tue', 5)")
    site.cli("run", "revenue")
    site.upgrade()

    await_runs()
    assert site.fleet_sql("SELECT customer, total FROM revenue ORDER BY 1") == [
        ("ann", 10),
        ("bob", 20),
        ("cy", 30),
        (None, 5),
    ]
    assert site.fleet_sql("SELECT DISTINCT note FROM revenue") == [("; CREATE OR REFRESH TABLE t KEY (a) AS 100%",)]
    for command in ("deploy", "revenue"), ("rollback", "revenue", "--to", 1):
        site.cli(*command)
        site.cli("run", "revenue", "--wait")
        assert rows("revenue") == 4

    for name in "by_day", "by_id":
        site.cli("run", name, "--set", "day=tue", "--wait")
        assert rows(name) == 4
    assert "mode: replace_partitions" in site.apply(BY_DAY, code=1).stderr
    failed = site.cli("run", "additions", "--wait", code=1)
    assert "type: upsert" in failed.stdout + failed.stderr
    assert rows("additions") == 3

    refusal = site.apply(REVENUE, code=1).stderr
    assert 'removes 1 row from revenue that it no longer gives (customer = "bob")' in refusal
    site.apply(REVENUE, "--allow-delete")
    await_runs()
    assert site.fleet_sql("SELECT customer FROM revenue ORDER BY 1") == [("ann",), ("cy",), (None,)]
