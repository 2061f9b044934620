-- name: stale_rows
-- A backfill's marks stand for no change of the row, unless the backfill follows a large edit of a looked-up table. A
-- dead letter does not count if the row was written from the same inputs.
WITH taken AS (
    SELECT id, via, before, after, logged_at FROM rowmill.changes WHERE pipeline_id = {id} AND via <> {via_target}
    UNION ALL SELECT 0, via, NULL, image, NULL FROM rowmill.lookup_edits WHERE pipeline_id = {id}
), unfinished AS (
    SELECT {logged_grain} AS grain, true AS is_waiting, logged_at AS since, NULL::bytea AS input_hash
    FROM ({changes}) changed, LATERAL (VALUES (before), (after)) AS side (image)
    UNION ALL SELECT grain, true, marked_at, NULL FROM rowmill.pending WHERE pipeline_id = {id} AND live
    UNION ALL SELECT grain, true, marked_at, NULL FROM rowmill.pending WHERE backfill_id = ANY({lookup_backfills})
    UNION ALL SELECT grain, true, marked_at, NULL FROM rowmill.claims WHERE pipeline_id = {id} AND (live OR backfill_id = ANY({lookup_backfills}))
    UNION ALL SELECT grain, true, last_activity_at, NULL FROM rowmill.groups WHERE pipeline_id = {id} AND dirty AND backfill_id IS NULL
    UNION ALL SELECT grain, false, failed_at, input_hash FROM rowmill.dead_letters WHERE pipeline_id = {id}
)
SELECT c.grain, t.tableoid, t.ctid, CASE WHEN c.is_waiting THEN 'waiting' ELSE 'failed' END AS reason, c.since
FROM (
    SELECT grain, bool_or(is_waiting) AS is_waiting, min(since) AS since, string_agg(input_hash, '') AS input_hash
    FROM unfinished WHERE grain IS NOT NULL GROUP BY grain
) c, LATERAL (
    SELECT t.tableoid, t.ctid, {input_hash} AS input_hash FROM {target} t WHERE {in_target} AND t._generation IS NOT NULL OFFSET 0
) t
WHERE c.is_waiting OR (c.input_hash = t.input_hash) IS NOT TRUE;

-- name: lookup_backfills
ARRAY(SELECT id FROM rowmill.backfills WHERE pipeline_id = {id} AND kind = 'lookup_edit' AND finished_at IS NULL);

-- name: among
SELECT grain, reason FROM ({query}) stale WHERE grain = ANY(%(grains)s::text[]);

-- name: store_query
-- The query names types and operators as the fleet's search path finds them.
INSERT INTO rowmill.stale_row_queries AS q VALUES (%(id)s, %(query)s, current_schemas(false))
ON CONFLICT (pipeline_id) DO UPDATE SET query = excluded.query, search_path = excluded.search_path WHERE q <> excluded;

-- name: delete_query
DELETE FROM rowmill.stale_row_queries WHERE pipeline_id = %(id)s;
