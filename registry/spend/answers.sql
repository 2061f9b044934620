-- name: stored
SELECT hash, a.answer FROM json_array_elements_text(%(hashes)s::json) AS hash,
    LATERAL (SELECT answer FROM rowmill.answers WHERE request_hash = hash::uuid OFFSET 0) a;

-- name: stored_since_marked
SELECT w.key, a.answer FROM json_each_text(%(grains)s::json) AS w,
    LATERAL (SELECT marked_at FROM rowmill.claims WHERE pipeline_id = %(id)s AND grain = w.value OFFSET 0) c,
    LATERAL (SELECT answer FROM rowmill.answers WHERE request_hash = w.key::uuid AND answered_at > c.marked_at OFFSET 0) a;

-- name: store
-- Inserts in the order of the hashes, so that two workers cannot deadlock.
INSERT INTO rowmill.answers (request_hash, pipeline, answer)
SELECT key::uuid, %(pipeline)s, value::text FROM json_each_text(%(answers)s::json) ORDER BY 1
ON CONFLICT (request_hash) DO UPDATE SET answer = excluded.answer, answered_at = now();
