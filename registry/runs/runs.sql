-- name: runs
SELECT r.*, p.name AS pipeline, p.kind, totals.*,
       extract(epoch FROM coalesce(r.finished_at, clock_timestamp()) - r.started_at)::float8 AS seconds
FROM rowmill.runs r JOIN rowmill.pipelines p ON p.id = r.pipeline_id, LATERAL (
    SELECT coalesce(sum((figures -> 'rows_read')::bigint), 0)::bigint AS rows_read,
           coalesce(sum((figures -> 'rows_written')::bigint), 0)::bigint AS rows_written
    FROM rowmill.steps WHERE run_id = r.id
) totals
WHERE {where} {tail};

-- name: is_whole
-- Only a run that publishes all tables tells whether a pipeline is up to date.
NOT dry_run AND cardinality(tables) = 0;

-- name: latest
SELECT (SELECT max(id) FROM rowmill.runs WHERE pipeline_id = wanted AND started_at IS NOT NULL AND {is_whole})
FROM unnest(%(ids)s::integer[]) AS wanted;

-- name: unfinished
SELECT count(*) FILTER (WHERE state = 'running'), count(*) FILTER (WHERE state = 'queued'),
       count(*) FILTER (WHERE state = 'queued' AND cause = %(cause)s) > 0
FROM rowmill.runs WHERE pipeline_id = %(id)s AND finished_at IS NULL;

-- name: queue
INSERT INTO rowmill.runs
    (pipeline_id, generation, cause, started_by, "values", full_refresh, dry_run, tables, parent_id, depth, message, state,
     finished_at)
SELECT %(id)s, %(generation)s, %(cause)s, %(started_by)s, %(values)s, %(full_refresh)s, %(dry_run)s, %(tables)s,
       %(parent)s, %(depth)s, reason,
       CASE WHEN reason IS NULL THEN 'queued' ELSE 'skipped' END::rowmill.run_state, CASE WHEN reason IS NOT NULL THEN now() END
FROM CAST(%(skipped)s AS text) AS reason
ON CONFLICT DO NOTHING RETURNING id;

-- name: take
-- A run that is still marked as held was abandoned by a worker that died, which counts as a crash.
UPDATE rowmill.runs r SET state = 'running', started_at = coalesce(r.started_at, clock_timestamp()),
    generation = CASE WHEN r.state = 'queued' AND NOT r.dry_run THEN p.generation ELSE r.generation END,
    crashes = crashes + is_held::integer, is_held = true
FROM rowmill.leases l, rowmill.pipelines p
WHERE l.id = %(lease_id)s AND r.id = l.subject_id AND p.id = r.pipeline_id AND r.finished_at IS NULL
  AND (r.state = 'running' OR (p.active OR r.dry_run) AND NOT EXISTS (
      SELECT FROM rowmill.runs WHERE pipeline_id = p.id AND state = 'running'
  ))
  -- Two beats may have offered the run on both queues.
  AND NOT EXISTS (
      SELECT FROM rowmill.leases other
      WHERE other.kind IN ('run', 'training') AND other.kind <> l.kind AND other.subject_id = r.id AND other.holder IS NOT NULL
  )
RETURNING r.id;

-- name: snooze
UPDATE rowmill.runs SET is_held = false, retries = %(retries)s, queue = coalesce(%(queue)s, queue),
    wake_at = now() + make_interval(secs => CASE WHEN cancelled_by IS NULL THEN %(seconds)s ELSE 0 END)
WHERE id = %(id)s;

-- name: note_published
UPDATE rowmill.runs SET published = %(written)s WHERE id = %(id)s;

-- name: note_failure
-- The count of crashes starts again, so that the steps which handle the failure get their own attempts.
UPDATE rowmill.runs SET message = coalesce(message, %(message)s), crashes = 0 WHERE id = %(id)s;

-- name: cancel
UPDATE rowmill.runs SET cancelled_by = coalesce(cancelled_by, %(actor)s), wake_at = now()
WHERE id = %(id)s AND finished_at IS NULL RETURNING state::text;

-- name: finish
UPDATE rowmill.runs SET state = %(state)s, message = %(message)s, finished_at = clock_timestamp(), is_held = false,
    is_unseen_failure = %(state)s::rowmill.run_state = 'failed' AND {is_whole}
WHERE id = %(id)s;

-- name: note_safe_error
UPDATE rowmill.runs SET safe_error = concat((
    SELECT name || ': ' FROM rowmill.steps WHERE run_id = %(id)s AND state IN ('failed', 'running')
    ORDER BY state = 'running', position LIMIT 1
), %(text)s::text)
WHERE id = %(id)s AND safe_error IS NULL;

-- name: safe_error
SELECT safe_error FROM rowmill.runs WHERE id = %(id)s;

-- name: latest_failed
SELECT last.* FROM unnest(%(ids)s::integer[]) AS wanted, LATERAL (
    SELECT id, pipeline_id, safe_error FROM rowmill.runs
    WHERE pipeline_id = wanted AND {is_whole} AND state = 'failed' ORDER BY id DESC LIMIT 1
) last;

-- name: take_unseen_failures
WITH seen AS (
    UPDATE rowmill.runs SET is_unseen_failure = false
    WHERE id = ANY(ARRAY(SELECT id FROM rowmill.runs WHERE is_unseen_failure FOR NO KEY UPDATE SKIP LOCKED))
    RETURNING id, pipeline_id, safe_error
)
SELECT * FROM seen ORDER BY id;

-- name: followers
SELECT name FROM rowmill.pipelines WHERE enabled AND workflow ->> 'after' = %(name)s ORDER BY name;

-- name: awaiting
SELECT name FROM rowmill.pipelines WHERE workflow ->> 'awaits' = %(name)s ORDER BY name;

-- name: watching_any_change
SELECT name FROM rowmill.pipelines WHERE workflow -> 'watches' -> 0 ->> 'logs_once' = 'true';

-- name: cancellation
SELECT r.cancelled_by FROM rowmill.leases l JOIN rowmill.runs r ON r.id = l.subject_id
WHERE l.id = %(id)s AND l.token = %(token)s AND l.server_started_at = pg_postmaster_start_time();

-- name: newest_runs
-- These tell the status whether the last run failed, and tell `apply` whether the pipeline has run.
SELECT max(id) FROM rowmill.runs WHERE {is_whole} GROUP BY pipeline_id
UNION SELECT max(id) FROM rowmill.runs WHERE {is_whole} AND started_at IS NOT NULL GROUP BY pipeline_id;

-- name: is_unneeded
-- An unfinished job may have yet to read the result of a run that it started.
id NOT IN ({newest_runs})
AND NOT EXISTS (SELECT FROM rowmill.runs parent WHERE parent.id = old.parent_id AND parent.finished_at IS NULL);

-- name: has_run
-- Whether the pipeline's last run was of this generation, or succeeded in a generation that gives the same rows.
SELECT r.generation = %(generation)s OR r.state NOT IN ('failed', 'cancelled', 'skipped') AND (
    SELECT count(DISTINCT declaration::jsonb - ARRAY['description', 'trigger', 'limits', 'notify']) = 1
    FROM rowmill.versions WHERE pipeline_id = %(id)s AND generation IN (r.generation, %(generation)s)
)
FROM rowmill.runs r WHERE pipeline_id = %(id)s AND {is_whole} ORDER BY id DESC LIMIT 1;

-- name: blank
-- The values of a run that a change has started are those of the changed row.
UPDATE rowmill.runs SET message = CASE WHEN message IS NOT NULL THEN %(message)s END, is_blanked = true,
    "values" = CASE WHEN cause = 'change' THEN jsonb_build_object() ELSE "values" END;

-- name: blank_old
{blank} WHERE id = ANY(ARRAY(
    SELECT id FROM rowmill.runs WHERE finished_at < now() - %(age)s AND NOT is_blanked LIMIT %(rows)s FOR UPDATE SKIP LOCKED
)) RETURNING id;

-- name: blank_finished
{blank} WHERE pipeline_id = %(id)s AND finished_at IS NOT NULL AND NOT is_blanked RETURNING id;
