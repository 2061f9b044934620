-- name: write
INSERT INTO {target} AS t ({key}, {outputs}, _generation, _written_at, _input_hash, _request_hash)
OVERRIDING SYSTEM VALUE
SELECT s.*, {values}, %(generation)s, now(), decode(w.i, 'hex'), w.r
FROM json_to_recordset(%(rows)s::json) AS w (g text, i text, r uuid, {definitions}),
     LATERAL ({key_values}) s
ON CONFLICT ({key}) DO UPDATE SET {assignments} WHERE t._generation IS NOT NULL OR %(adopted)s;

-- name: foreign
-- Selects the grains whose target row was not written by Rowmill.
SELECT c.grain FROM json_array_elements_text(%(grains)s::json) AS c (grain),
    LATERAL (SELECT FROM {target} t WHERE {in_target} AND t._generation IS NULL OFFSET 0) t;

-- name: remove
-- A row without a generation was not written by Rowmill, and is kept.
WITH c AS (
    DELETE FROM {target} t USING json_array_elements_text(%(grains)s::json) AS c (grain)
    WHERE {in_target} AND t._generation IS NOT NULL
    RETURNING c.grain, t._request_hash AS result_hash
), noted AS ({note_removed})
SELECT grain FROM c;

-- name: is_deleted
-- The other removed rows are only filtered out.
NOT EXISTS (SELECT FROM {source} s WHERE {in_source} OFFSET 0);

-- name: restamp
UPDATE {target} t SET _generation = %(generation)s, _written_at = now()
FROM json_array_elements_text(%(grains)s::json) AS c (grain) WHERE {in_target} AND {is_stale};
