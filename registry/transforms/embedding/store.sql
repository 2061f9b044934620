-- name: written_vector
SELECT t.{column} FROM {target} t WHERE t._passage_hash = hash::uuid AND t.{column} IS NOT NULL LIMIT 1;

-- name: no_vector
SELECT WHERE false;

-- name: found
-- OFFSET 0 leaves the planner no choice but the indexes.
SELECT hash FROM json_array_elements_text(%(hashes)s::json) AS hash
WHERE EXISTS (SELECT FROM ({written}) written OFFSET 0) OR EXISTS (SELECT {kept_vector} OFFSET 0);

-- name: bought_since_marked
SELECT hash FROM json_array_elements_text(%(hashes)s::json) AS hash, LATERAL (SELECT k.kept_at {kept_vector} OFFSET 0) k
WHERE k.kept_at > (SELECT marked_at FROM rowmill.claims WHERE pipeline_id = %(id)s AND grain = %(grain)s);

-- name: kept_dimensions
SELECT k.* FROM json_array_elements_text(%(hashes)s::json) AS hash, LATERAL (SELECT cardinality(k.vector) {kept_vector} OFFSET 0) k;

-- name: fetch
-- A kept vector goes first. It differs from a written one only if it was bought to replace that.
SELECT coalesce((SELECT k.vector::{type} {kept_vector}), ({written})){cast}
FROM json_array_elements_text(%(hashes)s::json) WITH ORDINALITY AS wanted (hash, n) ORDER BY n;
