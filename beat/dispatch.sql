-- name: agenda
-- The only query of an idle fleet, ten times a second. Its cost grows with the work, not with the number of pipelines.
-- Pipelines with a model or with groups use the queue. A pipeline that calls no model is written by a refresh.
WITH RECURSIVE {log_heads}, {waiting_pipelines}, work (id, kind, change_id) AS (
    SELECT pipeline_id, 'log', id FROM heads
    UNION ALL SELECT id, 'pending', 0 FROM waiting
    UNION ALL SELECT pipeline_id, 'backfill', 0 FROM rowmill.backfills WHERE finished_at IS NULL AND state = 'running'
    UNION ALL SELECT pipeline_id, 'poll', 0 FROM rowmill.cursors WHERE poll_at <= now()
    UNION ALL SELECT pipeline_id, 'poll', 0 FROM rowmill.target_checks WHERE check_at <= now()
    UNION ALL SELECT pipeline_id, 'poll', 0 FROM ({pipelines_with_write_backs}) writing_back
    UNION ALL SELECT id, 'probe', 0 FROM rowmill.pipelines WHERE probe_at <= now()
), due AS (
    SELECT work.*, p.* FROM work, LATERAL (
        SELECT provider IS NULL AND workflow IS NULL AS is_sql, provider IS NOT NULL OR is_grouped AS uses_queue,
               workflow IS NOT NULL AS has_runs, pause_cause, {may_call} AS may_call
        FROM rowmill.pipelines p WHERE p.id = work.id AND active AND (enabled AND on_change OR change_id <= scan_through) OFFSET 0
    ) p
)
SELECT
    (SELECT version_num FROM rowmill.alembic_version) AS schema_version,
    rowmill.is_new_copy() AS is_new_copy,
    pg_postmaster_start_time() AS server_started_at,
    EXISTS (SELECT FROM rowmill.pipelines WHERE next_firing_at <= now() AND enabled AND NOT is_restored) AS firings,
    ARRAY(
        SELECT id FROM due WHERE kind = 'log' AND (uses_queue OR has_runs)
        UNION SELECT id FROM rowmill.pipelines WHERE backpressured
        UNION SELECT id FROM rowmill.pipelines p WHERE is_grouped AND active
            AND CASE WHEN (SELECT min(due_at) FROM rowmill.groups WHERE pipeline_id = p.id) <= now()
                -- A group is released only if it was due before the oldest change that has not been scanned.
                THEN (SELECT min(due_at) FROM rowmill.groups WHERE pipeline_id = p.id) <= coalesce(
                    (SELECT logged_at FROM rowmill.changes WHERE pipeline_id = p.id ORDER BY id LIMIT 1), now()
                ) END
        EXCEPT SELECT pipeline_id FROM rowmill.leases WHERE kind = 'scan'
    ) AS scans,
    ARRAY(SELECT id FROM due WHERE kind = 'backfill' AND uses_queue ORDER BY id) AS backfills,
    EXISTS (
        SELECT FROM due p WHERE NOT is_sql AND (kind = 'probe' OR kind = 'pending' AND may_call AND ({lacks_offers}))
    ) AS chunks,
    ARRAY(
        SELECT id FROM due WHERE kind = 'poll' OR kind = 'probe' AND pause_cause = 'statement'
            OR is_sql AND may_call AND CASE WHEN kind <> 'pending' THEN NOT uses_queue ELSE uses_queue OR EXISTS (
                SELECT FROM rowmill.pending WHERE pipeline_id = due.id AND queue = 'live' AND not_before <= now() OFFSET 0
            ) END
        EXCEPT SELECT pipeline_id FROM rowmill.leases WHERE kind = 'refresh'
    ) AS refreshes,
    EXISTS ({due_tasks}) AS tasks,
    EXISTS (SELECT FROM rowmill.leases WHERE expires_at < now()) AS expired,
    EXISTS (SELECT FROM rowmill.pipelines WHERE scanning) AS manual_scans,
    EXISTS (SELECT FROM rowmill.floors) AS has_floors;
