-- name: digest
-- Changes when anything that a policy is derived from changes. A view matters only in a database that has row-level security.
WITH protected AS MATERIALIZED (
    SELECT oid, relname, relnamespace, relowner, relforcerowsecurity FROM pg_class WHERE relrowsecurity AND relpersistence <> 't'
)
SELECT md5(concat(
    (SELECT string_agg(protected::text, ',' ORDER BY oid) FROM protected),
    (SELECT string_agg(concat(oid, ' ', xmin), ',' ORDER BY oid) FROM pg_policy),
    CASE WHEN EXISTS (SELECT FROM protected) THEN (SELECT sum(xmin::text::bigint) FROM pg_rewrite WHERE oid >= 16384) END
));

-- name: written_tables
SELECT id, target FROM rowmill.pipelines WHERE plan IS NOT NULL
UNION ALL
SELECT p.id, o.name FROM rowmill.outputs o JOIN rowmill.pipelines p ON p.name = o.pipeline
ORDER BY 1, 2;

-- name: has_lineage
SELECT EXISTS (SELECT FROM rowmill.lineage WHERE name = %(table)s);

-- name: left_with_the_fleet
SELECT n.nspname::text, c.relname::text FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind = 'r' AND {is_left_with_the_fleet} ORDER BY c.oid;
