-- name: mark
-- The table has no key on the grain, so a mark never waits for the transaction that is serving an earlier one.
INSERT INTO rowmill.write_backs (pipeline_id, grain)
SELECT %(id)s, c.grain FROM json_array_elements_text(%(grains)s::json) AS c (grain),
    LATERAL (SELECT FROM {target} t WHERE {in_target} AND {is_wanted} OFFSET 0) t;

-- name: mark_removed
INSERT INTO rowmill.write_backs (pipeline_id, grain)
SELECT %(id)s, c.grain FROM json_array_elements_text(%(grains)s::json) AS c (grain),
    LATERAL (SELECT FROM {source} s WHERE {in_source} OFFSET 0) s;

-- name: mark_range
INSERT INTO rowmill.write_backs (pipeline_id, grain) SELECT %(id)s, {grain} FROM {target} t WHERE {within} AND {is_wanted};

-- name: is_wanted
t._generation IS NOT NULL AND EXISTS (SELECT FROM {source} s WHERE {same_row} AND {differs} OFFSET 0);

-- name: due
-- The oldest marks that are due, by grain. The fingerprint is NULL if the source's row is gone or needs no change.
SELECT c.grain, c.ids, found.fingerprint, found.has_result IS TRUE AS has_result
FROM (
    SELECT grain, array_agg(id) AS ids FROM (
        SELECT id, grain FROM rowmill.write_backs WHERE pipeline_id = %(id)s AND not_before <= now()
        ORDER BY not_before, id LIMIT %(rows)s
    ) page GROUP BY grain ORDER BY min(id)
) c LEFT JOIN LATERAL (
    SELECT {fingerprint} AS fingerprint, t._generation IS NOT NULL AS has_result
    FROM {source} s {result} WHERE {in_source} AND {differs} OFFSET 0
) found ON true;

-- name: result
-- Joins the target's row `t` to the source's row `s`. Its columns are NULL if Rowmill has written none.
LEFT JOIN LATERAL (SELECT * FROM {target} t WHERE {same_row} AND t._generation IS NOT NULL OFFSET 0) t ON true;

-- name: lock
-- A row that the application has locked is skipped, so Rowmill never waits for a row while it holds another. Changes
-- of the locked rows that are logged after the id that this returns are Rowmill's own.
SELECT coalesce(array_agg(c.grain), '{}'), {last_change_id}
FROM json_array_elements_text(%(grains)s::json) AS c (grain),
    LATERAL (SELECT FROM {source} s WHERE {in_source} FOR NO KEY UPDATE SKIP LOCKED) s;

-- name: copy
-- The fingerprint has changed if the inputs or the result have changed since they were compared.
UPDATE {source} s SET {assignments}
FROM (
    SELECT c.grain, found.* FROM json_each_text(%(fingerprints)s::json) AS c (grain, fingerprint), LATERAL (
        SELECT {values} FROM {source} s {result} WHERE {in_source} AND {fingerprint} = c.fingerprint OFFSET 0
    ) found
) c WHERE {in_source}
RETURNING c.grain;

-- name: altered
-- The copied rows that do not now hold the result beside the same inputs, which is the doing of the source's triggers.
SELECT c.grain FROM json_each_text(%(fingerprints)s::json) AS c (grain, fingerprint) WHERE NOT EXISTS (
    SELECT FROM {source} s {result} WHERE {in_source} AND {fingerprint} = c.fingerprint AND NOT {differs} OFFSET 0
);

-- name: end
DELETE FROM rowmill.write_backs WHERE pipeline_id = %(id)s AND id = ANY(%(ids)s::bigint[]);

-- name: postpone
-- The delay grows with the wait, and is spread out so that the same rows do not meet in one batch again.
UPDATE rowmill.write_backs
SET not_before = now() + (0.5 + random()) * least(interval '3 s', greatest(interval '0.1 s', (now() - marked_at) / 4))
WHERE pipeline_id = %(id)s AND id = ANY(%(ids)s::bigint[]);

-- name: purge
DELETE FROM rowmill.write_backs WHERE pipeline_id = %(id)s;

-- name: pipelines_with_write_backs
-- Exported: the pipelines that have a mark due. It costs nothing where no pipeline writes back.
SELECT DISTINCT pipeline_id FROM rowmill.written_columns w
WHERE (SELECT min(not_before) FROM rowmill.write_backs WHERE pipeline_id = w.pipeline_id) <= now();
