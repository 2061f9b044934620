-- name: runs
SELECT r.*, p.name AS pipeline, p.kind, totals.*,
       extract(epoch FROM coalesce(r.finished_at, clock_timestamp()) - r.started_at)::float8 AS seconds
FROM rowmill.runs r JOIN rowmill.pipelines p ON p.id = r.pipeline_id, LATERAL (
    SELECT coalesce(sum((figures -> 'rows_read')::bigint), 0)::bigint AS rows_read,
           coalesce(sum((figures -> 'rows_written')::bigint), 0)::bigint AS rows_written
    FROM rowmill.steps WHERE run_id = r.id
) totals
WHERE {where} {tail};

-- name: latest
SELECT (SELECT max(id) FROM rowmill.runs WHERE pipeline_id = wanted AND started_at IS NOT NULL AND NOT dry_run)
FROM unnest(%(ids)s::integer[]) AS wanted;

-- name: under_way
SELECT count(*) FILTER (WHERE state = 'running'), count(*) FILTER (WHERE state = 'queued'),
       count(*) FILTER (WHERE state = 'queued' AND cause = %(cause)s) > 0
FROM rowmill.runs WHERE pipeline_id = %(id)s AND finished_at IS NULL;

-- name: queue
INSERT INTO rowmill.runs
    (pipeline_id, generation, cause, started_by, "values", full_refresh, dry_run, parent_id, depth, message, state, finished_at)
SELECT %(id)s, %(generation)s, %(cause)s, %(started_by)s, %(values)s, %(full_refresh)s, %(dry_run)s, %(parent)s, %(depth)s, reason,
       CASE WHEN reason IS NULL THEN 'queued' ELSE 'skipped' END::rowmill.run_state, CASE WHEN reason IS NOT NULL THEN now() END
FROM CAST(%(skipped)s AS text) AS reason
ON CONFLICT DO NOTHING RETURNING id;

-- name: take
UPDATE rowmill.runs r SET state = 'running', started_at = coalesce(r.started_at, clock_timestamp()),
    generation = CASE WHEN r.state = 'queued' AND NOT r.dry_run THEN p.generation ELSE r.generation END,
    crashes = crashes + is_held::integer, is_held = true
FROM rowmill.leases l, rowmill.pipelines p
WHERE l.id = %(lease_id)s AND r.id = l.subject_id AND p.id = r.pipeline_id AND r.finished_at IS NULL
  AND (r.state = 'running' OR (p.active OR r.dry_run) AND NOT EXISTS (
      SELECT FROM rowmill.runs WHERE pipeline_id = p.id AND state = 'running'
  ))
RETURNING r.id;

-- name: put_aside
UPDATE rowmill.runs SET is_held = false, retries = %(retries)s,
    wake_at = now() + make_interval(secs => CASE WHEN cancelled_by IS NULL THEN %(seconds)s ELSE 0 END)
WHERE id = %(id)s;

-- name: note_published
UPDATE rowmill.runs SET published = %(written)s WHERE id = %(id)s;

-- name: cancel
UPDATE rowmill.runs SET cancelled_by = coalesce(cancelled_by, %(actor)s), wake_at = now()
WHERE id = %(id)s AND finished_at IS NULL RETURNING state::text;

-- name: finish
WITH left_over AS (
    UPDATE rowmill.steps SET finished_at = CASE WHEN state = 'running' THEN clock_timestamp() END,
        state = CASE WHEN state = 'running' THEN %(state)s::rowmill.run_state ELSE 'skipped' END,
        message = CASE WHEN state = 'running' THEN %(message)s ELSE 'the run ended first' END
    WHERE run_id = %(id)s AND state IN ('queued', 'running')
)
UPDATE rowmill.runs SET state = %(state)s, message = %(message)s, finished_at = clock_timestamp(), is_held = false WHERE id = %(id)s;

-- name: awaited_children
SELECT (note -> 'run')::bigint FROM rowmill.steps WHERE run_id = %(id)s AND note ? 'run' AND state IN ('failed', 'cancelled');

-- name: note_progress
UPDATE rowmill.progress SET
    last_write_at = CASE WHEN %(wrote)s THEN now() ELSE last_write_at END,
    drained_at = CASE WHEN is_good THEN now() ELSE drained_at END,
    consecutive_failures = CASE WHEN is_good THEN 0 ELSE consecutive_failures + has_failed::integer END,
    last_error = CASE WHEN has_failed THEN %(message)s ELSE last_error END,
    last_error_at = CASE WHEN has_failed THEN now() ELSE last_error_at END
FROM (SELECT %(state)s::text IN ('succeeded', 'with_warnings'), %(state)s::text = 'failed') AS run (is_good, has_failed)
WHERE pipeline_id = %(pipeline_id)s;

-- name: remember
INSERT INTO rowmill.memories SELECT %(pipeline_id)s, name, memory FROM rowmill.steps WHERE run_id = %(id)s AND memory IS NOT NULL
ON CONFLICT (pipeline_id, step) DO UPDATE SET memory = excluded.memory;

-- name: followers
SELECT name FROM rowmill.pipelines WHERE enabled AND workflow ->> 'after' = %(name)s ORDER BY name;

-- name: standing
SELECT r.cancelled_by FROM rowmill.leases l JOIN rowmill.runs r ON r.id = l.subject_id
WHERE l.id = %(id)s AND l.token = %(token)s AND l.server_started_at = pg_postmaster_start_time();

-- name: has_run
-- Whether its last run was of this generation, or went well and was of one that makes the same rows.
SELECT r.generation = %(generation)s OR r.state NOT IN ('failed', 'cancelled', 'skipped') AND (
    SELECT count(DISTINCT declaration::jsonb - ARRAY['description', 'trigger', 'limits']) = 1
    FROM rowmill.versions WHERE pipeline_id = %(id)s AND generation IN (r.generation, %(generation)s)
)
FROM rowmill.runs r WHERE pipeline_id = %(id)s AND NOT dry_run ORDER BY id DESC LIMIT 1;
