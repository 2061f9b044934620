-- name: scan
-- A row that was only deleted from the target is already paid for, so a spent budget does not hold it back.
WITH {taken_changes}{set_aside}, touched AS (
    SELECT {grain} AS grain, min(id) AS first, min(logged_at) AS logged_at,
           bool_and(id IN (SELECT id FROM taken WHERE via = {via_target})) AS answered
    FROM ({changes}) changed, LATERAL (VALUES (before), (after)) AS side (image)
    WHERE image IS NOT NULL OR (before IS NULL AND after IS NULL)
    GROUP BY 1
), marked AS ({mark_changed})
SELECT (SELECT count(*) FROM taken) >= %(rows)s, EXISTS (SELECT FROM touched WHERE grain IS NULL);

-- name: has_changes
SELECT EXISTS (SELECT FROM rowmill.changes WHERE pipeline_id = %(id)s AND id <= %(through)s);

-- name: overgrown_logs
-- The span of a log's ids rules out most logs before anything is counted.
WITH RECURSIVE {log_heads}
SELECT p.id FROM heads JOIN rowmill.pipelines p ON p.id = heads.pipeline_id
WHERE CASE WHEN {last_change_id} - heads.id >= %(most)s AND (
               p.backpressured OR NOT p.active OR p.paused_at IS NOT NULL
               OR NOT p.on_change AND heads.id > p.scan_through
               OR NOT EXISTS (SELECT FROM rowmill.processes WHERE 'default' = ANY(queues) AND expires_at > now())
               OR EXISTS (SELECT FROM rowmill.stalls WHERE pipeline_id = p.id AND is_stalled)
           )
           THEN EXISTS (SELECT FROM rowmill.changes WHERE pipeline_id = p.id ORDER BY id OFFSET %(most)s) END;

-- name: has_caught_up
-- Whether the pipeline `p` has finished all the work that its manual scan let in.
NOT EXISTS (SELECT FROM rowmill.cursors WHERE pipeline_id = p.id AND poll_at IS NOT NULL)
AND NOT EXISTS (SELECT FROM rowmill.changes WHERE pipeline_id = p.id AND id <= p.scan_through)
AND NOT EXISTS (SELECT FROM rowmill.pending WHERE pipeline_id = p.id AND queue IN ('live', 'suspect'))
AND NOT EXISTS (SELECT FROM rowmill.claims WHERE pipeline_id = p.id)
AND NOT EXISTS (SELECT FROM rowmill.write_backs WHERE pipeline_id = p.id)
AND NOT EXISTS (SELECT FROM rowmill.backfills WHERE pipeline_id = p.id AND finished_at IS NULL AND state = 'running');
