-- name: expire
DELETE FROM rowmill.{table} WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM rowmill.{table} old WHERE {time} < now() - %(age)s AND ({condition})
    LIMIT %(rows)s FOR UPDATE SKIP LOCKED
));

-- name: spend_is_unneeded
-- A backfill's --max-usd is checked against all that it has spent since its start.
NOT EXISTS (
    SELECT FROM rowmill.backfills b JOIN rowmill.pipelines p ON p.id = b.pipeline_id
    WHERE b.finished_at IS NULL AND b.max_nanodollars IS NOT NULL AND p.name = old.pipeline AND b.started_at::date <= old.day
);

-- name: backfill_is_unneeded
-- The first load tells later walks that they are not the first. A mark whose backfill has gone is never claimed.
kind <> 'first_load'
AND NOT EXISTS (SELECT FROM rowmill.groups WHERE backfill_id = old.id)
AND NOT EXISTS (SELECT FROM rowmill.pending WHERE backfill_id = old.id);

-- name: newest_runs
-- They tell the status whether the last run failed, and tell `apply` whether the pipeline has run.
SELECT max(id) FROM rowmill.runs WHERE NOT dry_run GROUP BY pipeline_id
UNION SELECT max(id) FROM rowmill.runs WHERE NOT dry_run AND started_at IS NOT NULL GROUP BY pipeline_id;

-- name: run_is_unneeded
-- A job that has not finished may have yet to read the result of a run that it started.
id NOT IN ({newest_runs})
AND NOT EXISTS (SELECT FROM rowmill.runs parent WHERE parent.id = old.parent_id AND parent.finished_at IS NULL);

-- name: blank_newest_runs
-- Messages and logs may quote rows.
WITH blanked AS (
    UPDATE rowmill.runs SET message = %(message)s
    WHERE id IN ({newest_runs}) AND finished_at < now() - %(age)s AND message IS DISTINCT FROM %(message)s
    RETURNING id
)
UPDATE rowmill.steps SET message = NULL, log = DEFAULT, note = NULL, memory = NULL
WHERE run_id = ANY(ARRAY(SELECT id FROM blanked));

-- name: blank_dead_letters
-- The letter itself stays: it is the only sign that its row is unwritten, and it keeps a walk from paying for the row.
UPDATE rowmill.dead_letters SET error = %(error)s, raw_answer = NULL, result_hash = NULL WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM rowmill.dead_letters WHERE failed_at < now() - %(age)s AND error <> %(error)s AND state <> 'discarded'
    LIMIT %(rows)s FOR UPDATE SKIP LOCKED
));

-- name: blank_last_errors
-- A pipeline's last error may be a copy of a run's message, which may quote a row.
UPDATE rowmill.progress SET last_error = NULL, last_error_at = NULL WHERE last_error_at < now() - %(age)s;
