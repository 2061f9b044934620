-- name: damaged
-- Selects the grains that have lost a passage, or that have a passage without a vector in the column.
SELECT c.grain FROM json_array_elements_text(%(grains)s::json) AS c (grain), LATERAL (
    SELECT count(*) AS count, max(t.position) AS last, bool_and(t.{column} IS NOT NULL) AS has_vectors,
           string_agg(uuid_send(t._passage_hash), '' ORDER BY t.position) AS hashes,
           string_agg(uuid_send(t._request_hash), '') AS digest
    FROM {target} t WHERE {in_target}
) t
WHERE (t.has_vectors AND t.last = t.count
       AND t.digest = CASE WHEN t.count = 1 THEN t.hashes ELSE substr(sha256(t.hashes), 1, 16) END) IS NOT TRUE;
