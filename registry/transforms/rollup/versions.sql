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

-- name: replaced_rows
-- For each key of a joined table whose row has changed, the values that it had before. They are NULL if it had no row.
-- Versions that came and went cancel out, so the order of the log does not matter.
SELECT DISTINCT ON ({keys}) {keys}, {earlier_values} FROM (
    SELECT *, true AS _is_replaced, sum(_sign) OVER (PARTITION BY ROW({columns})::text COLLATE "C") AS _net FROM ({logged}) e
) e WHERE _net <> 0 ORDER BY {keys}, _net;

-- name: with_current_values
SELECT s.*, {values} FROM ({rows}) s {current_row};

-- name: current_row
LEFT JOIN LATERAL (SELECT {names} FROM {table} e WHERE {same_key} OFFSET 0) e ON true;

-- name: with_earlier_values
-- It is a full join because the planner would otherwise choose a nested loop whenever its statistics say that the log
-- is empty.
SELECT s.*, {values} FROM ({rows}) s {current_row} FULL JOIN {replaced} k ON {is_replaced} WHERE coalesce(s._sign, 0) <> 0;

-- name: referring_versions
SELECT side._sign, {columns} FROM {referring}, (VALUES (-1), (1)) AS side (_sign);

-- name: last_enrichment
-- An enrichment that is gone by now left its last values in the log.
LEFT JOIN LATERAL (SELECT true AS _is_there, {names} FROM {table} e WHERE {same_key}) c{via} ON true
FULL JOIN (SELECT DISTINCT ON ({keys}) * FROM ({logged}) e WHERE _sign < 0 ORDER BY {keys}, _change_id DESC) e{via} ON {joined};

-- name: with_last_values
SELECT {columns} FROM ({deleted}) s {joins} WHERE coalesce(s._sign, 0) < 0;
