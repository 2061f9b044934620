-- name: take_changes
-- A change without a grain, such as a TRUNCATE, needs a reconciling backfill.
WITH {taken_changes}{set_aside}, touched AS (
    SELECT DISTINCT {grain} AS grain FROM ({changes}) changed, LATERAL (VALUES (before), (after)) AS side (image)
    WHERE image IS NOT NULL OR (before IS NULL AND after IS NULL)
)
SELECT ARRAY(SELECT grain FROM touched WHERE grain IS NOT NULL), (SELECT count(*) FROM taken) >= %(rows)s,
       EXISTS (SELECT FROM touched WHERE grain IS NULL);

-- name: insert
WITH c AS (SELECT json_array_elements_text(%(grains)s::json) AS grain)
INSERT INTO {target} AS t ({key}, {outputs}, _generation, _written_at) OVERRIDING SYSTEM VALUE
SELECT *, %(generation)s, now() FROM ({fresh}) fresh;

-- name: on_conflict
-- An unchanged row is not rewritten, because that would wake every pipeline downstream.
ON CONFLICT ({key}) DO UPDATE SET {assignments}
WHERE CASE WHEN t._generation IS NULL THEN %(adopted)s ELSE t._written_at < %(since)s OR {differs} END;

-- name: remove
WITH c AS (SELECT json_array_elements_text(%(grains)s::json) AS grain)
DELETE FROM {target} t {using}
WHERE {within} AND t._generation IS NOT NULL AND NOT EXISTS (SELECT FROM {rows} s WHERE {same_row} AND {eligible});

-- name: outdated
SELECT c.grain FROM json_array_elements_text(%(grains)s::json) AS c (grain)
WHERE NOT EXISTS (SELECT FROM ({fresh} OFFSET 0) f, {target} t WHERE {in_target} AND NOT ({differs}) OFFSET 0);

-- name: unskip
WITH c AS (SELECT json_array_elements_text(%(grains)s::json) AS grain), written AS (
    SELECT {grain} AS grain FROM {target} t {beside} WHERE {within} AND t._generation IS NOT NULL
)
{forget_written};

-- name: page_end
-- The last key of the next page. Pages go in ascending order, because appending to an index takes half the time.
SELECT jsonb_build_array({position})
FROM (SELECT {key} FROM {source} s WHERE {within} ORDER BY {key} OFFSET %(rows)s - 1 LIMIT 1) s;
