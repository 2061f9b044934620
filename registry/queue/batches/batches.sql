-- name: find_open
-- A batch takes calls only on the day on which it was opened, because its reservation is for that day.
SELECT id, calls, bytes FROM rowmill.batches
WHERE backfill_id = %(backfill_id)s AND NOT is_full AND question_since = %(since)s AND opened_at::date = current_date
LIMIT 1 FOR NO KEY UPDATE;

-- name: open
INSERT INTO rowmill.batches (pipeline_id, pipeline, backfill_id, environment, question, question_since)
VALUES (%(id)s, %(name)s, %(backfill_id)s, %(environment)s, %(recipe)s, %(since)s)
RETURNING id, calls, bytes;

-- name: grow_batch
-- A piece for the statement that adds requests to a batch.
UPDATE rowmill.batches SET calls = calls + %(calls)s, bytes = bytes + %(bytes)s WHERE id = %(id)s;

-- name: seal
UPDATE rowmill.batches SET is_full = true, look_at = now() WHERE id = %(id)s;

-- name: delete_if_empty
DELETE FROM rowmill.batches WHERE id = %(id)s AND calls = 0;

-- name: room_in_window
SELECT batch_window - (SELECT coalesce(sum(calls), 0) FROM rowmill.batches WHERE backfill_id = f.id)
FROM rowmill.backfills f WHERE id = %(backfill_id)s;

-- name: await_oldest
UPDATE rowmill.batches SET is_awaited = true
WHERE id = (SELECT min(id) FROM rowmill.batches WHERE backfill_id = %(backfill_id)s)
RETURNING id;

-- name: count_parked
UPDATE rowmill.batches b SET parked = parked + counts.value::bigint, is_awaited = is_awaited
    OR counts.value::bigint + (SELECT sum(parked) FROM rowmill.batches WHERE backfill_id = %(backfill_id)s) >= %(max_parked)s
FROM json_each_text(%(counts)s::json) AS counts WHERE b.id = counts.key::bigint AND b.backfill_id = %(backfill_id)s;

-- name: leased
-- A batch is filled for as long as its backfill has rows on their way to it, but for no more than ten minutes.
SELECT b.*, b.question AS recipe, now(),
       (p.question_since = b.question_since AND f.finished_at IS NULL AND f.id IS NOT NULL) IS TRUE AS is_wanted,
       (p.active AND p.paused_at IS NULL AND f.state = 'running' AND p.environment = b.environment) IS TRUE AS may_be_sent,
       (NOT b.is_full AND b.opened_at > now() - interval '10 minutes' AND {may_call} AND {may_backfill} AND (
           f.phase <> 'marked' AND f.id NOT IN ({backfills_in_rounds})
               AND NOT EXISTS (SELECT FROM rowmill.batches WHERE backfill_id = f.id AND is_awaited)
               AND NOT EXISTS (SELECT FROM rowmill.pending WHERE backfill_id = f.id AND batch_id IS NULL)
           OR EXISTS (SELECT FROM rowmill.pending WHERE backfill_id = f.id AND batch_id IS NULL AND not_before <= now())
           OR EXISTS (SELECT FROM rowmill.claims WHERE pipeline_id = p.id AND backfill_id = f.id)
       )) IS TRUE AS expects_more
FROM rowmill.leases l JOIN rowmill.batches b ON b.id = l.subject_id
LEFT JOIN rowmill.pipelines p ON p.id = b.pipeline_id
LEFT JOIN rowmill.backfills f ON f.id = b.backfill_id
WHERE l.id = %(lease_id)s;

-- name: poll_after
UPDATE rowmill.batches SET look_at = now() + make_interval(secs => %(seconds)s) WHERE id = %(id)s;

-- name: poll_now
UPDATE rowmill.batches SET look_at = now()
WHERE id IN (SELECT id FROM rowmill.batches WHERE pipeline_id = %(id)s AND NOT is_collected FOR NO KEY UPDATE SKIP LOCKED);

-- name: note_sending
UPDATE rowmill.batches SET state = 'sending', sent_at = now(), upload_id = %(upload_id)s WHERE id = %(id)s RETURNING true;

-- name: delete_unsent
DELETE FROM rowmill.batches WHERE state = 'filling';

-- name: outstanding
SELECT *, question ->> 'provider' AS provider FROM rowmill.batches WHERE environment = %(environment)s ORDER BY id;

-- name: note_missed
UPDATE rowmill.batches SET missed_at = coalesce(missed_at, now()) WHERE id = %(id)s;

-- name: note_out
UPDATE rowmill.batches SET state = 'out', remote_id = %(remote_id)s WHERE id = %(id)s;

-- name: remote_ids
SELECT remote_id FROM rowmill.batches WHERE remote_id IS NOT NULL;

-- name: delete
DELETE FROM rowmill.batches WHERE id = %(id)s;

-- name: add_collected
-- It is a new row that belongs to no backfill, so that no grain is parked on it and no backfill waits for it.
INSERT INTO rowmill.batches (token, pipeline_id, pipeline, backfill_id, environment, question, question_since, state,
                             is_full, remote_id, upload_id, sent_at, is_collected, look_at)
SELECT token, pipeline_id, pipeline, 0, environment, question, question_since, state,
       true, remote_id, upload_id, sent_at, true, now() + make_interval(secs => %(seconds)s)
FROM rowmill.batches WHERE id = %(id)s;

-- name: trace_filling
UPDATE rowmill.batches SET state = 'sending', is_full = true, sent_at = pg_last_xact_replay_timestamp()
WHERE state = 'filling' AND opened_at <= pg_last_xact_replay_timestamp();

-- name: release_restored
UPDATE rowmill.batches SET is_restored = false WHERE is_restored AND (%(id)s::integer IS NULL OR pipeline_id = %(id)s);

-- name: delete_filling
DELETE FROM rowmill.batches
WHERE state = 'filling' AND NOT is_restored AND (id = ANY(%(ids)s::bigint[]) OR opened_at < now() - %(age)s::interval)
RETURNING id;
