"""After an upgrade, old rows show what is known of them, and the edits that people made by hand are corrections."""

import psycopg
import pytest

pytestmark = pytest.mark.system

TABLES = """
CREATE TABLE notes (id int PRIMARY KEY, body text, author text DEFAULT current_user);
INSERT INTO notes SELECT n, 'note ' || n FROM generate_series(1, 4) n
"""
PIPELINE = """
name: echoes
kind: enrich
source: notes
target: echoes
trigger: {kind: change}
transform:
  model: sim/hand-edits
  prompt: "{{body}}"
  outputs:
    - {column: echo}
    - {column: price, type: "numeric(6,2)"}
    - {column: weight, type: real}
    - {column: day, type: date}
    - {column: tags, type: "text[]"}
"""


def test_hand_edits_are_kept_and_old_rows_are_explained(released):
    site = released()
    app = site.application
    site.sql(TABLES)
    site.apply(PIPELINE, "--enable")
    site.cli("wait", "echoes")
    site.stop()
    site.fleet_sql("UPDATE echoes SET echo = 'by hand' WHERE id < 3")
    # This row's change is already in the log when the new workers start.
    site.sql("UPDATE notes SET body = 'edited' WHERE id IN (1, 3)")
    site.upgrade()
    site.cli("wait", "echoes")

    old = site.json("explain", "echoes", 4)
    assert (old["answered_by"], old["model"], old["generation"]) == ("model", "sim/hand-edits", 1)
    assert (old["answer"]["echo"], old["is_request_exact"], old["usd"], old["request_id"]) == (
        "note 4",
        True,
        None,
        None,
    )
    found = [(each["key"], each["column"], each["needs_review"]) for each in site.json("corrections", "echoes")]
    assert found == [(1, "echo", True), (2, "echo", False)]
    assert site.sim.stats("hand-edits")["requests"] == 5

    site.sql("UPDATE echoes SET echo = 'by the owner' WHERE id = 4")
    site.cli("backfill", "start", "echoes", "--all", "--force", "--yes")
    site.cli("wait", "echoes")
    assert dict(site.sql("SELECT id, echo FROM echoes")) == {1: "by hand", 2: "by hand", 3: "edited", 4: "by the owner"}
    assert site.json("explain", "echoes", 4)["corrections"][0]["corrected_by"] == f"sql:{app.owner}"

    site.cli("disable", "echoes")
    site.sql("UPDATE notes SET body = 'again'")
    stale = "SELECT (target_row).id FROM rowmill.stale_rows(NULL::echoes) ORDER BY 1"
    site.fleet_sql(f"GRANT USAGE ON SCHEMA rowmill TO {app.ann}")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        app.sql(stale, app.ann)
    site.sql(f"""
        GRANT SELECT ON echoes TO {app.ann};
        ALTER TABLE echoes ENABLE ROW LEVEL SECURITY;
        CREATE POLICY some_rows ON echoes TO {app.ann} USING (id > 2)
    """)
    assert app.sql(stale, app.ann) == [(3,), (4,)]
