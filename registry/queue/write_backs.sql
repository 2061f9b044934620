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
SELECT c.grain, c.ids, c.size, found.fingerprint, found.has_result IS TRUE AS has_result
FROM (
    SELECT c.*, coalesce(s.size, 0) AS size, coalesce(sum(s.size) OVER earlier, 0) AS bytes_before
    FROM (
        SELECT grain, array_agg(id) AS ids FROM (
            SELECT id, grain FROM rowmill.write_backs WHERE pipeline_id = %(id)s AND not_before <= now()
            ORDER BY not_before, id LIMIT %(rows)s
        ) page GROUP BY grain
    ) c LEFT JOIN LATERAL (SELECT {size} AS size FROM {source} s WHERE {in_source} OFFSET 0) s ON true
    WINDOW earlier AS (ORDER BY c.ids ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
) c LEFT JOIN LATERAL (
    SELECT {fingerprint} AS fingerprint, t._generation IS NOT NULL AS has_result
    FROM {source} s {result} WHERE {in_source} AND {differs} OFFSET 0
) found ON true
WHERE c.bytes_before < %(bytes)s;

-- name: lacking_corrections
SELECT c.grain, array_agg(k.output ORDER BY k.output)
FROM json_array_elements_text(%(grains)s::json) AS c (grain),
    LATERAL (SELECT output FROM rowmill.corrections WHERE pipeline_id = %(id)s AND grain = c.grain OFFSET 0) k
WHERE EXISTS (SELECT FROM {source} s {result} WHERE {in_source} AND k.output = ANY(ARRAY[{differing}]) OFFSET 0)
GROUP BY c.grain;

-- name: result
-- Joins the target's row `t` to the source's row `s`. Its columns are NULL if Rowmill has written none.
LEFT JOIN LATERAL (SELECT * FROM {target} t WHERE {same_row} AND t._generation IS NOT NULL OFFSET 0) t ON true;

-- name: copy
-- The body of a DO block that copies one batch.
DECLARE
    _batch json := {batch};
    _locked text[];
    _copied text[];
    _with_result text[];
    _last_change bigint;
BEGIN
    -- A row that the application has locked is skipped, so Rowmill never waits for a row while it holds another.
    -- The result is locked too. Whoever changes it marks the row only if the source differs, so must see this copy.
    SELECT array_agg(c.grain), {last_change_id} INTO _locked, _last_change
    FROM {batch_rows}, LATERAL (SELECT FROM {source} s WHERE {in_source} FOR NO KEY UPDATE SKIP LOCKED) s
    WHERE NOT c.has_result OR EXISTS (SELECT FROM {target} t WHERE {in_target} FOR SHARE SKIP LOCKED);

    -- The fingerprint has changed if the inputs or the result have changed since they were compared.
    WITH copied AS (
        UPDATE {source} s SET {assignments}
        FROM (
            SELECT c.grain, c.has_result, copy.* FROM {batch_rows}, LATERAL (SELECT {values} {unchanged_row} OFFSET 0) copy
            WHERE c.grain = ANY(_locked)
        ) c WHERE {in_source}
        RETURNING c.grain, c.has_result
    )
    SELECT array_agg(copied.grain), array_agg(copied.grain) FILTER (WHERE copied.has_result) INTO _copied, _with_result FROM copied;

    IF EXISTS (
        SELECT FROM {batch_rows} WHERE c.grain = ANY(_copied) AND NOT EXISTS (SELECT {unchanged_row} AND NOT {differs} OFFSET 0)
          AND (c.has_result OR NOT EXISTS (SELECT FROM {target} t WHERE {in_target} AND t._generation IS NOT NULL OFFSET 0))
    ) THEN
        RAISE USING ERRCODE = '{altered}';
    END IF;

    -- No input has changed, so the pipeline has no reason to look at these rows again. A row that has been cleared is
    -- the exception: it had no result to lock, and one may have been written meanwhile.
    {drop_own_changes};
    DELETE FROM rowmill.write_backs
    WHERE pipeline_id = {id} AND id = ANY(ARRAY(SELECT unnest(c.ids) FROM {batch_rows} WHERE c.grain = ANY(_copied)));
    UPDATE rowmill.write_backs SET not_before = {later}
    WHERE pipeline_id = {id} AND id = ANY(ARRAY(SELECT unnest(c.ids) FROM {batch_rows}));
END;

-- name: batch_rows
json_to_recordset(_batch) AS c (grain text, ids bigint[], fingerprint text, has_result boolean);

-- name: unchanged_row
FROM {source} s {result} WHERE {in_source} AND {fingerprint} = c.fingerprint;

-- name: later
-- The delay grows with the wait, and is spread out so that the same rows do not meet in one batch again.
now() + (0.5 + random()) * least(interval '3 s', greatest(interval '0.1 s', (now() - marked_at) / 4));

-- name: end
DELETE FROM rowmill.write_backs WHERE pipeline_id = %(id)s AND id = ANY(%(ids)s::bigint[]);

-- name: postpone
UPDATE rowmill.write_backs SET not_before = {later} WHERE pipeline_id = %(id)s AND id = ANY(%(ids)s::bigint[]);

-- name: purge
DELETE FROM rowmill.write_backs WHERE pipeline_id = %(id)s;

-- name: pipelines_with_write_backs
-- Exported: the pipelines that have a mark due. It costs nothing where no pipeline writes back.
SELECT DISTINCT pipeline_id FROM rowmill.written_columns w
WHERE (SELECT min(not_before) FROM rowmill.write_backs WHERE pipeline_id = w.pipeline_id) <= now();
