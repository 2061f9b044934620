-- name: keep
INSERT INTO rowmill.vectors (passage_hash, model, pipeline, grain, vector)
VALUES (%(hash)s::uuid, %(model)s::uuid, %(pipeline)s, %(grain)s, %(vector)b)
ON CONFLICT (passage_hash, model, pipeline) DO UPDATE SET vector = excluded.vector, kept_at = now();

-- name: keep_removed
-- For vectors that leave a target. It reads `removed (passage_hash, model, grain, vector)`. A vector that is kept already
-- is at least as new.
INSERT INTO rowmill.vectors (passage_hash, model, pipeline, grain, vector)
SELECT DISTINCT ON (passage_hash, model) passage_hash, model, %(pipeline)s, grain, vector::real[] FROM removed
WHERE passage_hash IS NOT NULL AND model IS NOT NULL AND vector IS NOT NULL ORDER BY passage_hash, model
ON CONFLICT (passage_hash, model, pipeline) DO UPDATE SET kept_at = now();

-- name: kept_vector
-- The FROM and WHERE that find the vector of the passage `hash`, if it has the expected length.
FROM rowmill.vectors k WHERE k.passage_hash = hash::uuid AND k.model = %(model)s::uuid AND k.pipeline = %(pipeline)s
    AND (%(dimensions)s::integer IS NULL OR cardinality(k.vector) = %(dimensions)s::integer);

-- name: forget
DELETE FROM rowmill.vectors WHERE pipeline = %(pipeline)s AND model = %(model)s::uuid
  AND passage_hash = ANY(ARRAY(SELECT json_array_elements_text(%(hashes)s::json)::uuid));

-- name: count
SELECT count(*) FROM rowmill.vectors WHERE pipeline = %(pipeline)s;

-- name: purge
DELETE FROM rowmill.vectors WHERE pipeline = %(pipeline)s;

-- name: is_unneeded
-- A batch does not tell its vectors' rows, so those stay while any row of their pipeline is pending.
NOT EXISTS (
    SELECT FROM rowmill.pipelines p WHERE p.name = old.pipeline AND (
        EXISTS (SELECT FROM rowmill.pending e WHERE e.pipeline_id = p.id AND e.grain = old.grain)
        OR old.grain IS NULL AND EXISTS (SELECT FROM rowmill.pending e WHERE e.pipeline_id = p.id AND NOT e.live)
        OR EXISTS (
            SELECT FROM rowmill.dead_letters d WHERE d.pipeline_id = p.id AND d.grain = old.grain AND d.state <> 'discarded'
        )
    )
);

-- name: erase
DELETE FROM rowmill.vectors old
WHERE pipeline = %(pipeline)s AND (grain = ANY(%(grains)s::text[]) OR (grain IS NULL OR %(also_others)s) AND {is_unneeded});
