"""The page on privacy lists every table of the schema that may hold row data."""

import re
from pathlib import Path

# A new table goes here only if it holds no key, value, answer or error text of any row. Otherwise it goes into
# docs/privacy.md, and its removal into registry/erasure/traces.py.
WITHOUT_ROW_DATA = {
    *("alembic_version", "artifact_names", "audit", "dataset_names", "remote_outputs"),
    *("batches", "counters", "dependencies", "evaluations", "former_plans", "histories", "home"),
    *("installation", "leases", "lineage", "outputs", "processes", "reservations", "samples", "sessions", "spend"),
    *("floors", "raised_bounds"),
    *("stale_row_queries", "stalls", "target_checks", "target_checksums", "token_stats", "tokens", "trials"),
    *("console", "episodes", "notifications"),
    *("unwatched_targets", "upkeep", "versions", "written_columns"),
}


def test_every_table_is_in_the_inventory_or_holds_no_row_data(fleet):
    page = (Path(__file__).parents[3] / "docs/privacy.md").read_text("utf-8")
    inventory = page.partition("## Where row data is kept")[2].partition("\n## ")[0]
    first_cells = "".join(re.findall(r"^\|([^|]*)\|", inventory, re.MULTILINE))
    listed = set(re.findall(r"`([a-z_]+)`", first_cells))
    tables = fleet.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'rowmill' AND tablename !~ '^data_[0-9]+$'")
    assert {name for (name,) in tables} ^ listed == WITHOUT_ROW_DATA
