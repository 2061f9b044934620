-- name: written_rows
SELECT grain, request_hash FROM (
    SELECT {grain} AS grain, replace(t._request_hash::text, '-', '') AS request_hash
    FROM {target} t TABLESAMPLE SYSTEM (%(percent)s::real) REPEATABLE (0)
) sampled
WHERE request_hash ~ '^[0-9a-f]+$' AND length(request_hash) = 32
ORDER BY hashtextextended(grain COLLATE "C", 0) LIMIT %(most)s;
