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
    INSERT INTO rowmill.batched (request_hash, batch_id, call, position, body, worst, failures)
    SELECT request_hash, %(id)s, call, position, body, worst, failures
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
WHERE b.request_hash = w.request_hash AND b.batch_id = %(id)s;

-- name: delete_calls
DELETE FROM rowmill.batched
WHERE batch_id = %(id)s AND call = ANY(ARRAY(SELECT json_array_elements_text(%(calls)s::json)::uuid));

-- name: delete_all
DELETE FROM rowmill.batched WHERE batch_id = %(id)s;
