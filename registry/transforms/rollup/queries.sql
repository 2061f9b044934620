-- name: grouped
SELECT {columns}, ARRAY[{state}]::numeric[] AS state, {is_shown} AS is_shown FROM {rows} s WHERE {filter} GROUP BY {group_by};

-- name: changed_in_target
SELECT DISTINCT {keys} FROM rowmill.changes, LATERAL (VALUES (before), (after)) AS side (image)
WHERE pipeline_id = {id} AND via = {via_target} AND side.image IS NOT NULL;

-- name: compared
SELECT c.*, t.tid, t.table_id FROM ({whole}) c FULL JOIN ({all_held}) t ON {same_group};

-- name: deltas
SELECT {keys}, ARRAY[{change}] AS change
FROM (SELECT _sign, {selected_keys}, {totals} FROM ({rows}) s WHERE {filter} GROUP BY _sign, {group_by}) signed
GROUP BY {keys};

-- name: all_held
SELECT t.ctid AS tid, t.tableoid AS table_id, t._state AS held, t._generation, {columns} FROM {target} t;

-- name: sliced
(SELECT s.* FROM (SELECT DISTINCT {keys} FROM touched) slice, LATERAL ({rows} OFFSET 0) s);

-- name: with_kept_rows
(SELECT {columns} FROM {rows} s UNION ALL SELECT {kept} FROM rowmill.kept WHERE pipeline_id = {id} AND {wanted});

-- name: with_kept_totals
SELECT {keys}, state, {values} FROM (
    SELECT {keys}, ARRAY[{sums}] AS state FROM (
        SELECT {keys}, state FROM ({groups}) present
        UNION ALL SELECT {kept_keys}, state FROM rowmill.kept_totals WHERE pipeline_id = {id}
    ) parts GROUP BY {keys}
) summed;

-- name: differences
-- The groups that differ from the target, except those that have a logged change or a dead letter.
SELECT kind, jsonb_build_object({key}) FROM (
    SELECT {keys}, CASE WHEN t.tid IS NULL THEN 'missing' WHEN c.state IS NULL THEN 'extra' ELSE 'different' END AS kind
    FROM ({shown}) c FULL JOIN ({all_held}) t ON {same_group}
    WHERE (c.state IS NULL OR {differs}) AND ({is_frozen}) IS NOT TRUE AND (c.state IS NOT NULL OR t._generation IS NOT NULL)
) d
FULL JOIN (SELECT *, true AS is_touched FROM ({touched}) g) g ON {is_touched}
WHERE g.is_touched IS NULL
  AND NOT EXISTS (SELECT FROM rowmill.dead_letters WHERE pipeline_id = {id} AND grain = {grain} OFFSET 0);
