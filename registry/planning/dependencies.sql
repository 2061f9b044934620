-- name: used
-- The roots and every object that they use. A table that a view reads contributes only the types of the columns read.
WITH RECURSIVE used (catalog_id, id) AS (
    SELECT * FROM json_to_recordset(%(roots)s::json) AS roots (catalog_id oid, id oid)
    UNION
    SELECT next.* FROM used, LATERAL (
        SELECT refclassid, refobjid FROM pg_depend
        WHERE classid = used.catalog_id AND objid = used.id AND deptype = 'n' AND used.catalog_id <> 'pg_class'::regclass
        UNION ALL
        SELECT 'pg_type'::regclass::oid, a.atttypid
        FROM pg_depend d JOIN pg_attribute a ON a.attrelid = d.refobjid AND a.attnum = d.refobjsubid
        WHERE d.classid = used.catalog_id AND d.objid = used.id AND d.refclassid = 'pg_class'::regclass
        UNION ALL
        SELECT 'pg_rewrite'::regclass::oid, r.oid FROM pg_rewrite r JOIN pg_class c ON c.oid = r.ev_class
        WHERE used.catalog_id = 'pg_class'::regclass AND r.ev_class = used.id AND c.relkind = 'v' AND r.ev_type = '1'
        UNION ALL
        SELECT used.catalog_id, coalesce(a.atttypid, t.typelem)
        FROM pg_type t LEFT JOIN pg_attribute a ON a.attrelid = t.typrelid AND a.attnum > 0
        WHERE used.catalog_id = 'pg_type'::regclass AND t.oid = used.id
    ) next
)
SELECT found.* FROM used, LATERAL (
    SELECT 'function' AS kind, '' AS schema, p.proname::text AS name, CASE WHEN is_source THEN p.prosrc END AS body,
           CASE WHEN is_source THEN md5(ROW(p.proname, p.prosrc, pg_get_function_sqlbody(p.oid), p.proisstrict,
                                            p.proconfig, pg_get_expr(p.proargdefaults, 0))::text) END AS digest
    FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang, LATERAL (SELECT l.lanname NOT IN ('c', 'internal')) k (is_source)
    WHERE used.catalog_id = 'pg_proc'::regclass AND p.oid = used.id
    UNION ALL
    SELECT 'operator', '', o.oprname, NULL, NULL FROM pg_operator o
    WHERE used.catalog_id = 'pg_operator'::regclass AND o.oid = used.id
    UNION ALL
    SELECT 'type', n.nspname, t.typname, NULL, NULL FROM pg_type t JOIN pg_namespace n ON n.oid = t.typnamespace
    WHERE used.catalog_id = 'pg_type'::regclass AND t.oid = used.id AND t.oid >= 16384 AND t.typtype <> 'b'
    UNION ALL
    SELECT 'collation', n.nspname, c.collname, NULL, NULL FROM pg_collation c JOIN pg_namespace n ON n.oid = c.collnamespace
    WHERE used.catalog_id = 'pg_collation'::regclass AND c.oid = used.id AND c.collname NOT IN ('default', 'C', 'POSIX')
    UNION ALL
    SELECT 'view', n.nspname, c.relname, NULL, NULL FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE used.catalog_id = 'pg_class'::regclass AND c.oid = used.id AND c.relkind = 'v'
    UNION ALL
    SELECT 'text_search', n.nspname, c.cfgname, NULL, NULL FROM pg_ts_config c JOIN pg_namespace n ON n.oid = c.cfgnamespace
    WHERE used.catalog_id = 'pg_ts_config'::regclass AND c.oid = used.id
) found;

-- name: mentioned
-- The application's objects that a function's body may refer to. A false match costs at most a needless backfill.
SELECT tableoid::bigint AS catalog_id, oid::bigint AS id FROM pg_proc WHERE proname = ANY(%(names)s::name[]) AND oid >= 16384
UNION ALL
SELECT tableoid::bigint, oid::bigint FROM pg_type WHERE typname = ANY(%(names)s::name[]) AND typtype IN ('e', 'd')
UNION ALL
SELECT tableoid::bigint, oid::bigint FROM pg_collation WHERE collname = ANY(%(names)s::name[]) AND oid >= 16384
UNION ALL
SELECT tableoid::bigint, oid::bigint FROM pg_operator WHERE oid >= 16384 AND strpos(%(text)s, oprname) > 0;

-- name: of_columns
SELECT 'pg_type'::regclass::bigint AS catalog_id, unnest(%(types)s::regtype[])::bigint AS id
UNION ALL
SELECT 'pg_collation'::regclass::bigint, unnest(%(collations)s::regcollation[])::bigint;

-- name: of_source
SELECT tableoid::bigint AS catalog_id, oid::bigint AS id FROM pg_class WHERE oid = %(id)s::oid AND relkind = 'v';

-- name: record
-- Replaces a pipeline's dependencies, and returns whether they changed.
WITH wanted AS (
    SELECT * FROM json_to_recordset(%(dependencies)s::json) AS d (kind text, schema name, name name)
), added AS (
    INSERT INTO rowmill.dependencies (pipeline_id, kind, schema, name) SELECT %(id)s, * FROM wanted
    ON CONFLICT DO NOTHING RETURNING 1
), removed AS (
    DELETE FROM rowmill.dependencies WHERE pipeline_id = %(id)s AND (kind, schema, name) NOT IN (TABLE wanted) RETURNING 1
)
SELECT EXISTS (TABLE added) OR EXISTS (TABLE removed);
