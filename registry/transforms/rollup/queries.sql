-- name: grouped
SELECT {columns}, ARRAY[{state}]::numeric[] AS state FROM {rows} s WHERE {filter} GROUP BY {group_by};

-- name: logged
-- Both sides of each logged change that changed anything, with the sign that each counts by.
SELECT {columns} FROM rowmill.changes, LATERAL (VALUES (-1, before), (1, after)) AS side (_sign, _image)
WHERE pipeline_id = {id} AND via = {via} AND _image IS NOT NULL AND before IS DISTINCT FROM after AND {also}
OFFSET 0;

-- name: netted
-- The same for a rollup that keeps history. A value that came and went, and may break an expression, cancels out first.
-- A row that left one partition for another, logged under -1, is no purge.
SELECT {columns} FROM (
    SELECT _image, after IS NULL AND via = 0 AS is_purge, sum(_sign)::integer AS net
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
(SELECT s.* FROM (SELECT DISTINCT {keys} FROM touched) slice, LATERAL ({found} OFFSET 0) s);

-- name: with_archive
(SELECT {columns} FROM {rows} s UNION ALL SELECT {kept} FROM rowmill.kept WHERE pipeline_id = {id} AND {wanted});

-- name: with_kept_totals
SELECT {keys}, {values}, state FROM (
    SELECT {keys}, ARRAY[{sums}] AS state FROM (
        SELECT {keys}, state FROM ({groups}) present
        UNION ALL SELECT {kept_keys}, state FROM rowmill.kept_totals WHERE pipeline_id = {id}
    ) parts GROUP BY {keys}
) summed;

-- name: versions
-- Every state that a changed row can have been in: each of its own beside each of its enrichments'.
WITH own AS MATERIALIZED (SELECT *, true AS _is_there FROM ({own}) s)
SELECT {columns} FROM own s {joins} WHERE coalesce(s._is_there, false);

-- name: enriched_rows
-- The rows whose enrichment changed, as they are now.
SELECT {own} FROM (SELECT DISTINCT {keys} FROM ({logged}) e) e JOIN {source} s ON {same_key};

-- name: enrichment_states
-- As it was logged, missing, and as it is now. A full join cannot become a nested loop, which the planner would
-- choose for a log that it takes for empty.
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

-- name: purged
SELECT {image}, {row_key} FROM (SELECT {columns} FROM ({deleted}) s {joins} WHERE coalesce(s._sign, 0) < 0) s;
