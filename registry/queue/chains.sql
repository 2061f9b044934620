-- name: enrichments
SELECT * FROM rowmill.pipelines WHERE source = %(source)s AND kind = 'enrich' AND target <> %(besides)s ORDER BY target;

-- name: writers
SELECT reader.name, array_agg(DISTINCT writer.name)
FROM rowmill.pipelines reader, unnest(reader.inputs) AS input JOIN (
    SELECT name, unnest(target || child_tables) AS target FROM rowmill.pipelines WHERE plan IS NOT NULL
    UNION ALL SELECT p.name, o.name FROM rowmill.outputs o JOIN rowmill.pipelines p ON p.name = o.pipeline AND p.kind = 'sql'
) writer ON writer.target = input
GROUP BY 1;

-- name: unsettled
-- Unscanned changes are waited for only if the upstream pipeline has no schedule, which could be a day away. The 0.25 s
-- allow for one write reaching the two logs at slightly different moments. If the two pipelines have different grains,
-- all of the upstream pipeline's earlier work is waited for.
WITH upstream AS MATERIALIZED (
    SELECT p.id, t.same_grain, t.is_written_back, {unscanned_since} AS unscanned_since,
           least(
               (SELECT min(marked_at) FROM rowmill.claims WHERE pipeline_id = p.id AND attempts = 0),
               (SELECT marked_at FROM rowmill.pending WHERE pipeline_id = p.id AND queue = 'live' AND not_before <= now()
                ORDER BY not_before LIMIT 1)
           ) AS unserved_since,
           {is_loading} AS is_loading
    FROM {upstream_tables} JOIN rowmill.pipelines p ON p.target = t.name OR t.name = ANY(p.child_tables)
    WHERE p.id <> %(id)s AND (p.on_change OR NOT t.same_grain) AND {may_call}
    UNION ALL
    -- A job's run may take hours, and while it sleeps it may be waiting for this very pipeline.
    SELECT p.id, false, false, (SELECT at FROM (SELECT {unscanned_since}) log (at) WHERE at > earliest),
           (SELECT min(queued_at) FROM rowmill.runs WHERE pipeline_id = p.id AND finished_at IS NULL
              AND queued_at > earliest AND (p.kind = 'sql' OR wake_at <= now())), false
    FROM {upstream_tables} JOIN rowmill.outputs o USING (name) JOIN rowmill.pipelines p ON p.name = o.pipeline,
         LATERAL (SELECT CASE p.kind WHEN 'job' THEN now() - interval '1 min' ELSE '-infinity' END) waited (earliest)
    WHERE p.kind IN ('sql', 'job') AND {may_call}
)
SELECT c.grain, NOT EXISTS (SELECT FROM rowmill.stalls WHERE pipeline_id = u.id AND is_stalled)
FROM rowmill.claims c, upstream u
WHERE c.pipeline_id = %(id)s AND c.grain = ANY(ARRAY(SELECT json_array_elements_text(%(grains)s::json))) AND (
    u.unscanned_since <= c.marked_at + interval '0.25 s' OR CASE WHEN u.same_grain THEN
        EXISTS (SELECT FROM rowmill.pending WHERE pipeline_id = u.id AND grain = c.grain AND live OFFSET 0)
        OR EXISTS (SELECT FROM rowmill.claims WHERE pipeline_id = u.id AND grain = c.grain OFFSET 0)
        -- A row is not eligible until an enrichment has it, but it is eligible before its columns are written back.
        OR u.is_written_back AND (NOT c.live AND u.is_loading OR (u.id, c.grain) IN (
            SELECT pipeline_id, grain FROM rowmill.write_backs WHERE pipeline_id IN (SELECT id FROM upstream WHERE is_written_back)
        ))
    ELSE u.is_loading OR u.unserved_since <= c.marked_at + interval '0.25 s' END
);

-- name: is_loading
-- Whether the first load of the pipeline `p` is running, or will start once a worker has checked its catalog.
({may_backfill} AND EXISTS (
    SELECT FROM rowmill.backfills WHERE pipeline_id = p.id AND finished_at IS NULL AND state = 'running' AND kind = 'first_load'
) OR p.storage_digest IS NULL AND NOT EXISTS (SELECT FROM rowmill.backfills WHERE pipeline_id = p.id));

-- name: upstream_tables
json_to_recordset(%(tables)s::json) AS t (name text, same_grain boolean, is_written_back boolean);

-- name: unscanned_since
(SELECT logged_at FROM rowmill.changes WHERE pipeline_id = p.id AND p.on_change ORDER BY id LIMIT 1);

-- name: still_loading
SELECT name FROM rowmill.pipelines p WHERE target || child_tables && %(inputs)s::text[] AND NOT EXISTS (
    SELECT FROM rowmill.backfills WHERE pipeline_id = p.id AND kind = 'first_load' AND finished_at IS NOT NULL
)
UNION
SELECT p.name FROM rowmill.outputs o JOIN rowmill.pipelines p ON p.name = o.pipeline
WHERE o.name = ANY(%(inputs)s::text[]) AND NOT EXISTS (SELECT FROM rowmill.progress WHERE pipeline_id = p.id AND drained_at IS NOT NULL)
ORDER BY name;

-- name: writing_back
SELECT * FROM rowmill.pipelines WHERE writes_back;

-- name: readers
SELECT * FROM rowmill.pipelines WHERE %(table)s = ANY(inputs) AND id <> %(besides)s;

-- name: writer
SELECT * FROM rowmill.pipelines WHERE target = %(table)s OR %(table)s = ANY(child_tables);
