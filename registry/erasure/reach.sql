-- name: quoted_name
concat('"', replace(nspname, '"', '""'), '"."', replace(relname, '"', '""'), '"');

-- name: views_over
-- The table is found by comparing names, since it may be in a schema that the fleet may not use, or in another database.
WITH RECURSIVE found (id) AS (
    SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE {quoted_name} = %(table)s
    UNION
    SELECT r.ev_class FROM found JOIN pg_depend d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = found.id
    JOIN pg_rewrite r ON d.classid = 'pg_rewrite'::regclass AND r.oid = d.objid
)
SELECT nspname, relname FROM found JOIN pg_class c ON c.oid = found.id JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('v', 'm');

-- name: lineage
SELECT name, sources FROM rowmill.lineage;

-- name: unknown_targets
SELECT c.oid::regclass::text FROM pg_attribute a JOIN pg_class c ON c.oid = a.attrelid JOIN pg_namespace n ON n.oid = relnamespace
WHERE attname = '_generation' AND relkind = 'r' AND {quoted_name} <> ALL(%(known)s::text[]) AND rowmill.is_created(c.oid)
ORDER BY 1;
