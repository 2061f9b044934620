-- name: find
WITH found AS MATERIALIZED (
    SELECT hash, b.* FROM json_array_elements_text(%(hashes)s::json) AS hash,
        LATERAL (SELECT batch_id, failures, reply, ending FROM rowmill.batched WHERE request_hash = hash::uuid OFFSET 0) b
), told AS (
    DELETE FROM rowmill.batched
    WHERE request_hash = ANY(ARRAY(SELECT hash::uuid FROM found WHERE batch_id IS NULL)) AND batch_id IS NULL
)
SELECT * FROM found;

-- name: take_turn
SELECT pg_advisory_xact_lock(hashtext('rowmill.batches'), hashtext(%(run)s::text));

-- name: room
SELECT batch_window - (SELECT coalesce(sum(calls), 0) FROM rowmill.batches WHERE backfill_id = b.id)
FROM rowmill.backfills b WHERE id = %(run)s;

-- name: filling
-- Its reservation is for the day on which it was opened.
SELECT id, calls, bytes FROM rowmill.batches
WHERE backfill_id = %(run)s AND NOT is_full AND question_since = %(since)s AND opened_at::date = current_date
LIMIT 1 FOR NO KEY UPDATE;

-- name: open
INSERT INTO rowmill.batches (pipeline_id, pipeline, backfill_id, environment, question, question_since)
VALUES (%(id)s, %(name)s, %(run)s, %(environment)s, %(question)s, %(since)s)
RETURNING id, calls, bytes;

-- name: add
WITH added AS (
    INSERT INTO rowmill.batched (request_hash, batch_id, call, position, body, worst, failures)
    SELECT request_hash, %(id)s, call, position, body, worst, failures
    FROM json_populate_recordset(NULL::rowmill.batched, %(rows)s::json)
)
UPDATE rowmill.batches SET calls = calls + %(calls)s, bytes = bytes + %(bytes)s WHERE id = %(id)s;

-- name: seal
UPDATE rowmill.batches SET is_full = true, look_at = now() WHERE id = %(id)s;

-- name: drop_if_empty
DELETE FROM rowmill.batches WHERE id = %(id)s AND calls = 0;

-- name: await_room
UPDATE rowmill.batches SET is_awaited = true
WHERE id = (SELECT min(id) FROM rowmill.batches WHERE backfill_id = %(run)s)
RETURNING id;

-- name: count_parked
UPDATE rowmill.batches b SET parked = parked + counts.value::bigint, is_awaited = is_awaited
    OR counts.value::bigint + (SELECT sum(parked) FROM rowmill.batches WHERE backfill_id = %(run)s) >= %(most)s
FROM json_each_text(%(counts)s::json) AS counts WHERE b.id = counts.key::bigint AND b.backfill_id = %(run)s;
