-- name: summarize_log
SELECT count(*) AS changes, coalesce(bool_or(before IS NULL AND after IS NULL), false) AS truncated,
       coalesce(bool_or(%(sums)s AND before::text ~* 'nan|inf'), false) AS may_have_lost_a_nan,
       coalesce(bool_or(via = {via_target}), false) AS target_was_changed,
       coalesce(array_agg(DISTINCT via) FILTER (WHERE via > 0), ARRAY[]::smallint[]) AS changed_joins,
       EXISTS (SELECT FROM rowmill.dead_letters WHERE pipeline_id = %(id)s) AS has_dead_letters
FROM rowmill.changes WHERE pipeline_id = %(id)s;

-- name: count_replaced
SELECT count(*) FROM rowmill.changes
WHERE pipeline_id = %(id)s AND via = %(via)s AND before IS NOT NULL AND before IS DISTINCT FROM after;

-- name: has_more_rows
SELECT EXISTS (SELECT FROM {rows} OFFSET %(rows)s);

-- name: by_deltas
SELECT *, {values} FROM (
    SELECT d.*, tid, table_id, ARRAY[{state}] AS state FROM ({deltas}) d LEFT JOIN LATERAL ({held} OFFSET 0) t ON true OFFSET 0
) summed;

-- name: touched
SELECT g.*, t.*, true AS is_touched FROM ({touched}) g LEFT JOIN LATERAL ({held} OFFSET 0) t ON true WHERE {wanted};

-- name: by_recomputing
-- A full join cannot become a nested loop, whatever the planner guesses of its two sides.
WITH touched AS MATERIALIZED ({touched})
SELECT g.*, {values}, c.state, c.is_shown FROM touched g FULL JOIN ({recomputed}) c ON {same_group} WHERE coalesce(is_touched, false);

-- name: publish
-- Readers see the earlier rows until the commit. A frozen group has a checksum after its count of rows.
{with_clause} MERGE INTO {target} t USING ({fresh}) f ON t.ctid = f.tid AND t.tableoid = f.table_id
WHEN MATCHED AND t._generation IS NULL AND NOT (%(adopted)s AND f.is_shown IS TRUE) THEN DO NOTHING
WHEN MATCHED AND %(has_frozen_groups)s AND cardinality(t._state) > 1 THEN DO NOTHING
WHEN MATCHED AND f.is_shown IS NOT TRUE THEN DELETE
WHEN MATCHED AND (t._state IS DISTINCT FROM f.state OR {differs}) THEN UPDATE SET ({measures}) = ROW({values})
WHEN NOT MATCHED AND f.is_shown AND NOT {is_set_aside} THEN INSERT ({keys}, {measures}) VALUES ({key_values}, {values});

-- name: insert
INSERT INTO {target} ({keys}, {measures}) SELECT {key_values}, {values} FROM ({fresh}) f;

-- name: drop_outdated
DELETE FROM {target} WHERE _generation IS NOT NULL AND _recipe IS DISTINCT FROM %(recipe)s;

-- name: has_rows
SELECT EXISTS (SELECT FROM {target});

-- name: lacks_its_index
SELECT NOT EXISTS (
    SELECT FROM pg_index i WHERE indrelid = %(target)s::regclass AND indisunique AND indpred IS NULL AND ARRAY(
        SELECT attname::text FROM pg_attribute WHERE attrelid = indrelid AND attnum = ANY(indkey) ORDER BY 1
    ) @> %(keys)s::text[]
);
