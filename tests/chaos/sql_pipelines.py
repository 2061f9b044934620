"""The pipelines that PostgreSQL computes, each with the full query that its target must equal."""

from registry.state import pipelines
from tests.chaos.pipelines import LOOKUPS, WITH_LOOKUPS
from tests.harness import Pipe

# Polls alone must find its inserts and updates. The other is compared with its source while the faults strike.
POLLED, COMPARED = "polled", "compared"
BY_CURSOR = (POLLED, COMPARED)
WRITTEN_BACK = "written_back"
# The rollups that triggers feed, and whether each is meant to apply deltas.
USES_DELTAS = {"totals": True, "extremes": False, "chained": False, "joined": True}

_VIEW = """
CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.updated_at = clock_timestamp();
    RETURN NEW;
END $$;
CREATE TRIGGER stamp BEFORE UPDATE ON messages FOR EACH ROW EXECUTE FUNCTION stamp();
CREATE INDEX ON messages (updated_at, id);
CREATE VIEW shown AS SELECT id, chat, version, views, updated_at FROM messages WHERE NOT hidden
"""

_COUNT = {"name": "n", "function": "count"}
_VERSIONS = {"name": "versions", "function": "sum", "column": "version"}

# Each change of a group's size may move it into the target or out of it.
_JOINED = """
SELECT mod(r.id, 50) * 10 + coalesce(f.id, 9), count(*), sum(m.version + r.edits + coalesce(f.edits, 0))
FROM messages m JOIN rooms r ON r.id = m.chat LEFT JOIN floors f ON f.id = r.floor_id
GROUP BY 1 HAVING mod(count(*), 3) <> 0
"""


def _enrichment(**expressions):
    outputs = [{"column": column, "expression": expression} for column, expression in expressions.items()]
    return {"transform": {"type": "sql", "outputs": outputs}}


def _rollup(bucket, *measures):
    return {"kind": "aggregate", "group_by": [bucket | {"as": "bucket"}], "measures": [_COUNT, *measures]}


# Its fields, the target's columns, and the query. A group that is recomputed is mended by its next change, so such
# groups are small. A lost delta stays lost, so those groups are large and contended.
_PIPELINES = {
    "per_row": (
        _enrichment(mark="md5(body)", score="version + views") | {"filter": "NOT hidden"},
        "id, mark, score",
        "SELECT id, md5(body), version + views FROM messages WHERE NOT hidden",
    ),
    "per_row_with_lookups": (
        _enrichment(edits="version + room.edits", storey="floor.id") | {"lookups": LOOKUPS, "filter": "floor.id <> 1"},
        "id, edits, storey",
        f"SELECT m.id, version + r.edits, f.id FROM {WITH_LOOKUPS} WHERE f.id <> 1",
    ),
    WRITTEN_BACK: (
        _enrichment(copy="body") | {"filter": "mod(id, 20) = 9 AND NOT hidden", "write_back": ["copy"]},
        "id, copy",
        "SELECT id, body FROM messages WHERE mod(id, 20) = 9 AND NOT hidden",
    ),
    "per_group": (
        _enrichment(size="count(*)", edits="sum(version)", newest="max(id)")
        | {
            "filter": "NOT hidden",
            "trigger": {"kind": "group", "group_by": "chat", "ready_when": {"idle": "2s", "signal": "closes"}},
        },
        "chat, size, edits, newest",
        "SELECT chat, count(*), sum(version), max(id) FROM messages WHERE NOT hidden AND chat IS NOT NULL GROUP BY 1",
    ),
    "totals": (
        _rollup(
            {"expression": "mod(chat, 50)"},
            _VERSIONS,
            {"name": "hidden_ids", "function": "sum", "column": "id", "where": "hidden"},
        ),
        "bucket, n, versions, hidden_ids",
        "SELECT mod(chat, 50), count(*), sum(version), sum(id) FILTER (WHERE hidden) FROM messages GROUP BY 1",
    ),
    "extremes": (
        _rollup(
            {"column": "chat"},
            {"name": "most", "function": "max", "column": "version"},
            {"name": "kinds", "function": "count", "column": "views", "distinct": True},
        )
        | {"filter": "NOT hidden"},
        "bucket, n, most, kinds",
        "SELECT chat, count(*), max(version), count(DISTINCT views) FROM messages WHERE NOT hidden GROUP BY 1",
    ),
    "chained": (
        _rollup(
            {"expression": "left(filtered_target.digest, 4)"},
            _VERSIONS,
            {"name": "most", "function": "max", "column": "version"},
        ),
        "bucket, n, versions, most",
        "SELECT left(digest, 4), count(*), sum(version), max(version)"
        " FROM messages LEFT JOIN filtered_target USING (id) GROUP BY 1",
    ),
    "joined": (
        {"kind": "aggregate", "sql": f"INSERT INTO joined_target (bucket, n, edits) {_JOINED}"},
        "bucket, n, edits",
        f"({_JOINED})",
    ),
    POLLED: (
        _enrichment(score="version + views", room="chat") | {"source": "shown", "capture": {"cursor": "updated_at"}},
        "id, score, room",
        "SELECT id, version + views, chat FROM shown",
    ),
    COMPARED: (
        _rollup({"column": "chat"}, _VERSIONS)
        | {"source": "shown", "capture": {"cursor": "updated_at", "compare_every": "10s"}},
        "bucket, n, versions",
        "SELECT chat, count(*), sum(version) FROM shown GROUP BY 1",
    ),
}


class SqlPipe(Pipe):
    def __init__(self, site, name, fields, columns, query):
        super().__init__(site, name, columns=None, source=fields.get("source", "messages"))
        del self.declaration["transform"]
        self.declaration |= fields
        self._held, self._query = f"SELECT {columns} FROM {{target}}", query

    @property
    def recipe(self):
        with self.db.transaction() as tx:
            return pipelines.named(tx, self.name).deployed.recipe

    def missing(self):
        """The query's rows that the target lacks, or holds with other values."""
        return self.sql(f"{self._query} EXCEPT ALL {self._held}")

    def extra(self):
        return self.sql(f"{self._held} EXCEPT ALL {self._query}")


def create(site):
    """The pipelines by name, enabled. The model pipelines must exist already."""
    site.sql(_VIEW)
    pipes = {name: SqlPipe(site, name, *parts) for name, parts in _PIPELINES.items()}
    for pipe in pipes.values():
        pipe.apply()
    return pipes
