-- name: find
WITH found AS MATERIALIZED (
    SELECT hash AS request_hash, b.* FROM json_array_elements_text(%(hashes)s::json) AS hash,
        LATERAL (SELECT batch_id, failures, reply, ending FROM rowmill.batched WHERE request_hash = hash::uuid OFFSET 0) b
), deleted_leftovers AS (
    DELETE FROM rowmill.batched
    WHERE request_hash = ANY(ARRAY(SELECT f.request_hash::uuid FROM found f WHERE f.batch_id IS NULL)) AND batch_id IS NULL
)
SELECT * FROM found;

-- name: add
WITH added AS (
    INSERT INTO rowmill.batched (request_hash, batch_id, call, position, body, worst, failures, pipeline, grain, input_hash)
    SELECT request_hash, %(id)s, call, position, body, worst, failures, %(pipeline)s, grain, input_hash
    FROM json_populate_recordset(NULL::rowmill.batched, %(rows)s::json)
)
{grow_batch};

-- name: bodies
SELECT replace(call::text, '-', ''), body FROM (
    SELECT call, body, sum(octet_length(body)) OVER (ORDER BY call) - octet_length(body) AS before FROM (
        SELECT call, body FROM rowmill.batched
        WHERE batch_id = %(id)s AND (%(after)s::uuid IS NULL OR call > %(after)s::uuid) AND position = 0
        ORDER BY call LIMIT %(calls)s
    ) page
) sized WHERE before < %(bytes)s ORDER BY call;

-- name: body_of
SELECT body FROM rowmill.batched WHERE batch_id = %(id)s AND call = %(call)s::uuid AND position = 0;

-- name: largest_call
SELECT coalesce(max((worst ->> 'input_tokens')::bigint), 0) AS input_tokens,
       coalesce(max((worst ->> 'output_tokens')::bigint), 0) AS output_tokens
FROM rowmill.batched WHERE batch_id = %(id)s;

-- name: still_sent
SELECT wanted.id, b.* FROM json_array_elements_text(%(calls)s::json) AS wanted (id), LATERAL (
    SELECT array_agg(replace(request_hash::text, '-', '') ORDER BY position) AS hashes,
           (array_agg(worst ORDER BY position))[1] AS worst, max(failures) AS failures
    FROM rowmill.batched WHERE batch_id = %(id)s AND call = wanted.id::uuid HAVING count(*) > 0
) b;

-- name: keep_leftovers
UPDATE rowmill.batched b SET batch_id = NULL, body = NULL, failures = w.failures, reply = w.reply, ending = w.ending
FROM json_populate_recordset(NULL::rowmill.batched, %(leftovers)s::json) w
WHERE b.request_hash = w.request_hash AND b.batch_id = %(id)s AND NOT b.is_erased;

-- name: delete_calls
DELETE FROM rowmill.batched
WHERE batch_id = %(id)s AND call = ANY(ARRAY(SELECT json_array_elements_text(%(calls)s::json)::uuid));

-- name: delete_all
DELETE FROM rowmill.batched WHERE batch_id = %(id)s;

-- name: origins
-- The lock keeps a request from being erased between this read and the storing of its answer.
SELECT hash, b.* FROM json_array_elements_text(%(hashes)s::json) AS hash, LATERAL (
    SELECT grain, input_hash FROM rowmill.batched WHERE request_hash = hash::uuid AND NOT is_erased FOR NO KEY UPDATE
) b;

-- name: erase_leftovers
DELETE FROM rowmill.batched WHERE batch_id IS NULL AND (
    pipeline IS NULL OR pipeline = %(pipeline)s AND (%(also_unawaited)s OR grain IS NULL OR grain = ANY(%(grains)s::text[]))
);

-- name: erase
-- The first request of a pack holds the body of all. What replaces it is a request for no embeddings.
WITH chosen AS MATERIALIZED (
    SELECT request_hash, batch_id, call FROM rowmill.batched b
    WHERE pipeline = %(pipeline)s AND batch_id IS NOT NULL AND NOT is_erased AND (
        grain = ANY(%(grains)s::text[]) OR %(also_unawaited)s AND grain IS NOT NULL
        AND NOT EXISTS (SELECT FROM rowmill.pending WHERE pipeline_id = %(id)s AND grain = b.grain AND batch_id IS NOT NULL)
    )
), erased AS (
    UPDATE rowmill.batched b SET
        body = CASE WHEN position = 0 THEN '{"input": []}' END,
        is_erased = is_erased OR request_hash IN (SELECT request_hash FROM chosen),
        grain = CASE WHEN request_hash NOT IN (SELECT request_hash FROM chosen) THEN grain END
    WHERE (batch_id, call) IN (SELECT batch_id, call FROM chosen)
)
SELECT batch_id FROM chosen;
