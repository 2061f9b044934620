-- name: stored
SELECT hash, a.answer FROM json_array_elements_text(%(hashes)s::json) AS hash,
    LATERAL (SELECT answer FROM rowmill.answers WHERE request_hash = hash::uuid OFFSET 0) a;

-- name: with_provenance
SELECT hash, a.* FROM json_array_elements_text(%(hashes)s::json) AS hash,
    LATERAL (SELECT answer, answered_at, provenance FROM rowmill.answers WHERE request_hash = hash::uuid OFFSET 0) a;

-- name: stored_since_marked
SELECT w.key, a.answer FROM json_each_text(%(grains)s::json) AS w,
    LATERAL (SELECT marked_at FROM rowmill.claims WHERE pipeline_id = %(id)s AND grain = w.value OFFSET 0) c,
    LATERAL (SELECT answer FROM rowmill.answers WHERE request_hash = w.key::uuid AND answered_at > c.marked_at OFFSET 0) a;

-- name: store
-- Inserts in the order of the hashes, so that two workers cannot deadlock.
INSERT INTO rowmill.answers (request_hash, pipeline, answer, provenance, origin)
SELECT h, %(pipeline)s, a, decode(p, 'base64'), {origin}
FROM json_to_recordset(%(rows)s::json) AS w (h uuid, a text, p text, g text, i text) ORDER BY 1
ON CONFLICT (request_hash) DO UPDATE SET answer = excluded.answer, provenance = excluded.provenance, answered_at = now(),
    pipeline = excluded.pipeline, origin = excluded.origin;

-- name: delete
DELETE FROM rowmill.answers WHERE request_hash = ANY(%(hashes)s::uuid[]);

-- name: renew
UPDATE rowmill.answers SET used_at = now(), spared_until = NULL WHERE ctid = ANY(ARRAY(
    SELECT a.ctid FROM {old_answers}
));

-- name: spare_or_delete
-- An answer is spared only once, so that it also expires if its pipeline is always busy. Returns a row for each answer.
WITH chosen AS MATERIALIZED (
    SELECT a.ctid AS place,
           (a.pipeline = ANY(%(refilling)s::text[]) OR NOT %(has_read_all)s)
               AND a.spared_until IS NULL AS is_spared
    FROM {old_answers}
), spared AS (
    UPDATE rowmill.answers SET spared_until = now() + %(grace)s
    WHERE ctid = ANY(ARRAY(SELECT place FROM chosen WHERE is_spared))
), deleted AS (
    DELETE FROM rowmill.answers WHERE ctid = ANY(ARRAY(SELECT place FROM chosen WHERE NOT is_spared))
)
SELECT FROM chosen;

-- name: old_answers
-- Locks the given answers. An answer that is locked already, or is no longer old, has just been bought again.
rowmill.answers a WHERE a.request_hash = ANY(ARRAY(
    SELECT encode(substr(%(hashes)s, at, 16), 'hex')::uuid FROM generate_series(1, length(%(hashes)s), 16) AS at
)) AND (a.answered_at < %(before)s) IS TRUE FOR UPDATE SKIP LOCKED;

-- name: delete_chosen
-- Exported for erasure. It reads `chosen (request_hash)`.
DELETE FROM rowmill.answers WHERE request_hash IN (SELECT request_hash FROM chosen);

-- name: unlink_own
-- Exported for erasure. It reads `chosen (request_hash, is_own)`.
UPDATE rowmill.answers SET origin = '' WHERE request_hash IN (SELECT request_hash FROM chosen WHERE is_own);

-- name: link_found
-- Exported for relinking. It reads `found (request_hash, origin)`.
UPDATE rowmill.answers a SET origin = found.origin FROM found
WHERE a.request_hash = found.request_hash AND a.pipeline = %(name)s AND a.origin IS NULL;

-- name: note_without_row
UPDATE rowmill.answers SET origin = '' WHERE pipeline = %(name)s AND origin IS NULL;
