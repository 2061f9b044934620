-- name: earlier_generations
SELECT generation FROM rowmill.versions
WHERE pipeline_id = %(id)s AND deployed_at IS NOT NULL AND generation <> %(generation)s ORDER BY generation DESC;

-- name: grains
SELECT DISTINCT grain FROM (SELECT {grain} AS grain FROM {source} s) rows WHERE grain IS NOT NULL;

-- name: link
-- The requests were built from the rows' current inputs, which are those of the target's row.
WITH found AS (
    SELECT c.hash::uuid AS request_hash, {row_hash} || {inputs_hash} AS origin
    FROM json_each_text(%(grains)s::json) AS c (hash, grain)
    LEFT JOIN LATERAL (SELECT t._input_hash FROM {target} t WHERE {in_target} OFFSET 0) t ON true
)
{link_found};
