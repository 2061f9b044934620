-- name: tables
SELECT n.nspname::text, c.relname::text, pg_table_is_visible(c.oid), (
    SELECT coalesce(json_object_agg(attname, format_type(atttypid, atttypmod) ORDER BY attnum), '{}')
    FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
)
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'v', 'm') AND NOT c.relispartition AND has_table_privilege(c.oid, 'SELECT')
  AND n.nspname !~ '^(rowmill(_sql)?$|pg_|information_schema$)'
ORDER BY 1, 2 LIMIT 5000;

-- name: writers
SELECT target, name FROM rowmill.pipelines
UNION ALL SELECT o.name, p.name FROM rowmill.outputs o JOIN rowmill.pipelines p ON p.name = o.pipeline;
