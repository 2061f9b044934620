-- name: follow
-- Makes the child rows of some grains equal to the lists in the target. An unchanged row is not rewritten, because that
-- would wake every pipeline downstream. The lock keeps an older list from replacing the rows of a new correction.
WITH lists AS MATERIALIZED (
    SELECT c.grain, t.* FROM json_array_elements_text(%(grains)s::json) AS c (grain)
    LEFT JOIN LATERAL (SELECT {list_columns} FROM {target} t WHERE {in_target} FOR NO KEY UPDATE) t ON true
), surplus AS (
    DELETE FROM {child} t USING lists c
    WHERE {in_child} AND t.position NOT BETWEEN 1 AND coalesce(jsonb_array_length(c.items), 0)
      AND (t._generation IS NOT NULL OR %(adopted)s AND c.items IS NOT NULL)
)
INSERT INTO {child} AS t ({key}, position, {columns}, _generation, _written_at) OVERRIDING SYSTEM VALUE
SELECT {key_values}, item.position, v.*, %(generation)s, now()
FROM lists c, {items}
ON CONFLICT ({key}, position) DO UPDATE SET {assignments}
WHERE CASE WHEN t._generation IS NULL THEN %(adopted)s ELSE ROW({stored})::text <> ROW({proposed})::text END;

-- name: items
-- A row `v` for each item of the list `c.items`.
jsonb_array_elements(c.items) WITH ORDINALITY AS item (fields, position), jsonb_to_record(item.fields) AS v ({definitions});

-- name: remove_orphans
DELETE FROM {child} WHERE (tableoid, ctid) IN (SELECT t.tableoid, t.ctid {orphans} LIMIT %(rows)s);

-- name: orphan_grains
SELECT DISTINCT {child_grain} {orphans};

-- name: orphans
-- The child rows whose row in the target is gone.
FROM {child} t WHERE t._generation IS NOT NULL AND NOT EXISTS (SELECT FROM {target} parent WHERE {same_parent});

-- name: differs
-- Whether the child rows of the target's row `t` differ from its list.
ARRAY(
    SELECT ROW(item.position, {as_stored})::text FROM (SELECT {list} AS items) c, {items} ORDER BY item.position
) <> ARRAY(
    SELECT ROW(child.position, {child_columns})::text FROM {child} child WHERE {same_child} ORDER BY child.position
);
