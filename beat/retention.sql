-- name: expire
DELETE FROM rowmill.{table} WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM rowmill.{table} old WHERE {time} < now() - %(age)s AND ({condition})
    LIMIT %(rows)s FOR UPDATE SKIP LOCKED
));

-- name: backfill_is_unneeded
-- The first load tells later walks that they are not the first. A mark whose backfill has gone is never claimed.
kind <> 'first_load'
AND NOT EXISTS (SELECT FROM rowmill.groups WHERE backfill_id = old.id)
AND NOT EXISTS (SELECT FROM rowmill.pending WHERE backfill_id = old.id);

-- name: blank_dead_letters
-- The letter itself stays: it is the only sign that its row is unwritten, and it keeps a walk from paying for the row.
UPDATE rowmill.dead_letters SET error = %(error)s, raw_answer = NULL, result_hash = NULL WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM rowmill.dead_letters WHERE failed_at < now() - %(age)s AND error <> %(error)s AND state <> 'discarded'
    LIMIT %(rows)s FOR UPDATE SKIP LOCKED
));

-- name: blank_last_errors
-- A pipeline's last error may be a copy of a run's message, which may quote a row.
UPDATE rowmill.progress SET last_error = NULL, last_error_at = NULL WHERE last_error_at < now() - %(age)s;
