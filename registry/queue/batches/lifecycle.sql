-- name: leased
-- A batch is filled while its run has rows on their way to it, but for no more than ten minutes.
SELECT b.*, now(),
       (p.question_since = b.question_since AND r.finished_at IS NULL AND r.id IS NOT NULL) IS TRUE AS is_wanted,
       (p.active AND p.paused_at IS NULL AND r.state = 'running' AND p.environment = b.environment) IS TRUE AS may_be_sent,
       (NOT b.is_full AND b.opened_at > now() - interval '10 minutes' AND {may_call} AND {may_backfill} AND (
           r.phase <> 'marked' AND NOT EXISTS (SELECT FROM rowmill.batches WHERE backfill_id = r.id AND is_awaited)
               AND NOT EXISTS (SELECT FROM rowmill.pending WHERE backfill_id = r.id AND batch_id IS NULL)
           OR EXISTS (SELECT FROM rowmill.pending WHERE backfill_id = r.id AND batch_id IS NULL AND not_before <= now())
           OR EXISTS (SELECT FROM rowmill.claims WHERE pipeline_id = p.id AND backfill_id = r.id)
       )) IS TRUE AS expects_more
FROM rowmill.leases l JOIN rowmill.batches b ON b.id = l.subject_id
LEFT JOIN rowmill.pipelines p ON p.id = b.pipeline_id
LEFT JOIN rowmill.backfills r ON r.id = b.backfill_id
WHERE l.id = %(lease_id)s;

-- name: look_again
UPDATE rowmill.batches SET look_at = now() + make_interval(secs => %(seconds)s) WHERE id = %(id)s;

-- name: hasten
UPDATE rowmill.batches SET look_at = now()
WHERE id IN (SELECT id FROM rowmill.batches WHERE pipeline_id = %(id)s FOR NO KEY UPDATE SKIP LOCKED);

-- name: seal
UPDATE rowmill.batches SET is_full = true WHERE id = %(id)s;

-- name: bodies
SELECT replace(call::text, '-', ''), body FROM (
    SELECT call, body, sum(octet_length(body)) OVER (ORDER BY call) - octet_length(body) AS before FROM (
        SELECT call, body FROM rowmill.batched
        WHERE batch_id = %(id)s AND (%(after)s::uuid IS NULL OR call > %(after)s::uuid) AND position = 0
        ORDER BY call LIMIT %(calls)s
    ) page
) sized WHERE before < %(bytes)s ORDER BY call;

-- name: note_sending
UPDATE rowmill.batches SET state = 'sending', sent_at = now() WHERE id = %(id)s;

-- name: note_missed
UPDATE rowmill.batches SET missed_at = coalesce(missed_at, now()) WHERE id = %(id)s;

-- name: note_out
UPDATE rowmill.batches SET state = 'out', remote_id = %(remote_id)s WHERE id = %(id)s;

-- name: remote_ids
SELECT remote_id FROM rowmill.batches WHERE remote_id IS NOT NULL;

-- name: largest_call
SELECT coalesce(max((worst ->> 'input_tokens')::bigint), 0) AS input_tokens,
       coalesce(max((worst ->> 'output_tokens')::bigint), 0) AS output_tokens
FROM rowmill.batched WHERE batch_id = %(id)s;

-- name: unreturned
SELECT wanted.call, b.* FROM json_array_elements_text(%(calls)s::json) AS wanted (call), LATERAL (
    SELECT array_agg(replace(request_hash::text, '-', '') ORDER BY position) AS hashes,
           (array_agg(worst ORDER BY position))[1] AS worst, max(failures) AS failures
    FROM rowmill.batched WHERE batch_id = %(id)s AND call = wanted.call::uuid HAVING count(*) > 0
) b;

-- name: leave_over
UPDATE rowmill.batched b SET batch_id = NULL, body = NULL, failures = w.failures, reply = w.reply, ending = w.ending
FROM json_populate_recordset(NULL::rowmill.batched, %(leftovers)s::json) w
WHERE b.request_hash = w.request_hash AND b.batch_id = %(id)s;

-- name: forget_calls
DELETE FROM rowmill.batched
WHERE batch_id = %(id)s AND call = ANY(ARRAY(SELECT json_array_elements_text(%(calls)s::json)::uuid));

-- name: next_receipt
SELECT id, last_receipt + 1 FROM rowmill.reservations WHERE batch_id = %(id)s;

-- name: delete
-- It waits for the transactions that are adding to it or parking grains on it.
DELETE FROM rowmill.batches WHERE id = %(id)s;

-- name: wake
-- The time that a grain was parked is no lag. A forced one keeps its mark, which tells that the answer came after it.
WITH emptied AS (DELETE FROM rowmill.batched WHERE batch_id = %(id)s)
UPDATE rowmill.pending SET batch_id = NULL, answered = %(answered)s, not_before = now() + make_interval(secs => %(seconds)s),
    marked_at = CASE WHEN live AND force <> 'answers' THEN now() ELSE marked_at END
WHERE batch_id = %(id)s;

-- name: release
WITH released AS (
    DELETE FROM rowmill.reservations WHERE batch_id = %(id)s RETURNING *
), forfeited AS (SELECT * FROM released WHERE %(forfeit)s)
{spend_forfeited};

-- name: note_trouble
UPDATE rowmill.backfills SET reason = %(reason)s
WHERE id = %(run)s AND state = 'running' AND reason IS DISTINCT FROM %(reason)s;

-- name: narrow_window
UPDATE rowmill.backfills b
SET batch_window = greatest(1, least(batch_window, (SELECT sum(calls) FROM rowmill.batches WHERE backfill_id = b.id) / 2))
WHERE id = %(run)s;

-- name: widen_window
UPDATE rowmill.backfills SET batch_window = least(%(most)s, batch_window + 1 + %(calls)s / 4)
WHERE id = %(run)s AND batch_window IS NOT NULL;
