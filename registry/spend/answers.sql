-- name: ask
-- Returns the requests that another chunk is asking already.
WITH wanted AS MATERIALIZED (
    SELECT hash, hash::uuid AS id FROM json_array_elements_text(%(hashes)s::json) AS hash ORDER BY 2
), ours AS (
    INSERT INTO rowmill.requests_in_flight SELECT id, %(lease_id)s FROM wanted ON CONFLICT DO NOTHING RETURNING request_hash
)
SELECT hash FROM wanted WHERE id NOT IN (SELECT request_hash FROM ours);

-- name: withdraw
DELETE FROM rowmill.requests_in_flight
WHERE request_hash = ANY(ARRAY(SELECT json_array_elements_text(%(hashes)s::json)::uuid))
  AND lease_id = ANY(%(lease_ids)s::bigint[]);

-- name: stored
SELECT hash, a.answer FROM json_array_elements_text(%(hashes)s::json) AS hash,
    LATERAL (SELECT answer FROM rowmill.answers WHERE request_hash = hash::uuid OFFSET 0) a;

-- name: stored_since_marked
-- For grains that are forced past earlier answers. One that came after the mark is what they asked for.
SELECT w.key, a.answer FROM json_each_text(%(grains)s::json) AS w,
    LATERAL (SELECT marked_at FROM rowmill.claims WHERE pipeline_id = %(id)s AND grain = w.value OFFSET 0) c,
    LATERAL (SELECT answer FROM rowmill.answers WHERE request_hash = w.key::uuid AND answered_at > c.marked_at OFFSET 0) a;

-- name: store
INSERT INTO rowmill.answers (request_hash, pipeline, answer)
SELECT key::uuid, %(pipeline)s, value::text FROM json_each_text(%(answers)s::json) ORDER BY 1
ON CONFLICT (request_hash) DO UPDATE SET answer = excluded.answer, answered_at = now();
