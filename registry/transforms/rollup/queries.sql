-- name: grouped
SELECT {columns}, ARRAY[{state}]::numeric[] AS state, {is_shown} AS is_shown FROM {rows} s WHERE {filter} GROUP BY {group_by};

-- name: logged
-- The old row (with the sign -1) and the new row (with the sign 1) of each logged change that changed a value.
SELECT {columns} FROM rowmill.changes, LATERAL (VALUES (-1, before), (1, after)) AS side (_sign, _image)
WHERE pipeline_id = {id} AND via = {via} AND _image IS NOT NULL AND before IS DISTINCT FROM after AND {also}
OFFSET 0;

-- name: netted
-- As `logged`, for a rollup that keeps history. A value that came and went cancels out before it can break an expression.
-- A row that moved to another partition is logged with via = -1, and does not count as deleted.
SELECT {columns} FROM (
    SELECT _image, after IS NULL AND via = 0 AS is_delete, sum(_sign)::integer AS net
    FROM rowmill.changes, LATERAL (VALUES (-1, before), (1, after)) AS side (_sign, _image)
    WHERE pipeline_id = {id} AND via IN (0, -1) AND _image IS NOT NULL
    GROUP BY 1, 2
) netted, generate_series(1, abs(net)), LATERAL (SELECT sign(net)::integer AS _sign) side
WHERE {also}
OFFSET 0;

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

-- name: versions
-- Every state that a changed row can have been in: each version of the row with each version of its enrichments.
WITH own AS MATERIALIZED (SELECT *, true AS _is_there FROM ({own}) s)
SELECT {columns} FROM own s {joins} WHERE coalesce(s._is_there, false);

-- name: enriched_rows
-- The rows whose enrichment changed, as they are now.
SELECT {own} FROM (SELECT DISTINCT {keys} FROM ({logged}) e) e JOIN {source} s ON {same_key};

-- name: enrichment_states
-- Joins each version of an enrichment's row: as logged, missing, and as it is now. It is a full join because the
-- planner would otherwise choose a nested loop whenever its statistics say that the log is empty.
FULL JOIN (
    SELECT {names} FROM ({logged}) e
    UNION ALL SELECT {keys}, {nulls} FROM ({logged}) e
    UNION ALL SELECT e.* FROM (SELECT DISTINCT {joined_by} FROM own) s,
        LATERAL (SELECT {names} FROM {table} e WHERE {same_key} OFFSET 0) e
) e{via} ON {joined};

-- name: last_enrichment
-- An enrichment that is gone by now left its last values in the log.
LEFT JOIN LATERAL (SELECT true AS _is_there, {names} FROM {table} e WHERE {same_key}) c{via} ON true
FULL JOIN (SELECT DISTINCT ON ({keys}) * FROM ({logged}) e WHERE _sign < 0 ORDER BY {keys}, _change_id DESC) e{via} ON {joined};

-- name: deleted_images
SELECT {image}, {row_key} FROM (SELECT {columns} FROM ({deleted}) s {joins} WHERE coalesce(s._sign, 0) < 0) s;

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
