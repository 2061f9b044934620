-- name: set_grains_aside
UPDATE rowmill.{table} SET grain = %(prefix)s || {new_grain}
WHERE pipeline_id = %(id)s AND CASE WHEN strpos(grain, %(too_long)s) = 0 THEN grain <> {new_grain} END;

-- name: drop_duplicates
-- A write since the migration may have been marked under the new spelling. The reconciliation marks it again.
DELETE FROM rowmill.{table} WHERE pipeline_id = %(id)s AND %(prefix)s || grain IN (
    SELECT grain FROM rowmill.{table} WHERE pipeline_id = %(id)s AND starts_with(grain, %(prefix)s)
);

-- name: put_grains_back
UPDATE rowmill.{table} SET grain = substr(grain, length(%(prefix)s) + 1)
WHERE pipeline_id = %(id)s AND starts_with(grain, %(prefix)s);

-- name: drop_rows_written_since
-- These rows would collide with the renamed rows. The reconciliation writes them again from their stored answers.
DELETE FROM {target} WHERE _generation IS NOT NULL AND NOT %(renames)s::jsonb ? {column}
  AND {column} IN (SELECT value FROM jsonb_each_text(%(renames)s::jsonb));

-- name: rename
UPDATE {target} SET {column} = %(renames)s::jsonb ->> {column} WHERE %(renames)s::jsonb ? {column};

-- name: rename_elements
UPDATE {target} t SET {column} = ARRAY(
    SELECT coalesce(%(renames)s::jsonb ->> e.label, e.label) FROM unnest(t.{column}) WITH ORDINALITY AS e (label, n) ORDER BY e.n
) WHERE %(renames)s::jsonb ?| t.{column};

-- name: rename_in_items
-- An item's field holds one label, or an array of them.
UPDATE {target} t SET {column} = (
    SELECT jsonb_agg(CASE WHEN label ?| %(labels)s::text[] THEN jsonb_set(item, ARRAY[%(field)s::text], CASE
        WHEN jsonb_typeof(label) = 'string' THEN %(renames)s::jsonb -> (label #>> '{}')
        ELSE (SELECT jsonb_agg(coalesce(%(renames)s::jsonb ->> e.label, e.label) ORDER BY e.n)
              FROM jsonb_array_elements_text(items.item -> %(field)s::text) WITH ORDINALITY AS e (label, n))
    END) ELSE item END ORDER BY n)
    FROM jsonb_array_elements(t.{column}) WITH ORDINALITY AS items (item, n), LATERAL (SELECT item -> %(field)s::text) AS f (label)
) WHERE {among} AND CASE WHEN jsonb_typeof(t.{column}) = 'array' THEN EXISTS (
    SELECT FROM jsonb_array_elements(t.{column}) AS items (item) WHERE item -> %(field)s::text ?| %(labels)s::text[]
) END;

-- name: column_type
SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = %(target)s::regclass AND attname = %(column)s;
