-- name: placement
-- The schema and the owner for a table's functions. The fleet keeps a function that it cannot give to the table's
-- owner, and uses the schema rowmill if it may not create functions in the table's schema.
SELECT c.oid::bigint AS table_id, n.nspname AS table_schema, c.relname AS table_name, c.relkind = 'p' AND NOT c.relispartition AS is_root,
       CASE WHEN has_schema_privilege(n.oid, 'CREATE') THEN n.nspname ELSE 'rowmill' END AS schema,
       CASE WHEN {can_hand_over} THEN r.rolname ELSE current_user END AS owner,
       has_schema_privilege(r.oid, n.oid, 'CREATE') OR NOT {can_hand_over} AS is_direct,
       has_schema_privilege(r.oid, 'rowmill', 'USAGE') OR NOT {can_hand_over} AS may_use_rowmill
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_roles r ON r.oid = c.relowner
WHERE c.oid = %(table)s::regclass;

-- name: installed
-- If two functions have the same name, the caller keeps the one that is listed last.
SELECT f.oid::bigint, n.nspname AS schema, f.proname AS name, pg_get_userbyid(f.proowner) AS owner, f.prosrc AS source,
       coalesce(f.proconfig, '{}') AS settings, to_regclass('rowmill.' || quote_ident(f.proname)) IS NOT NULL AS has_view,
       {function_can_write} AS can_write,
       (SELECT min(tgrelid::bigint) FROM pg_trigger JOIN pg_depend d ON d.objid = pg_trigger.oid
        WHERE (d.refclassid, d.refobjid, d.classid) = ('pg_proc'::regclass, f.oid, 'pg_trigger'::regclass)
          AND tgparentid = 0) AS table_id
FROM pg_proc f JOIN pg_namespace n ON n.oid = f.pronamespace
WHERE f.proname >= 'rowmill_' AND f.proname < 'rowmill`' AND f.proname ~ %(pattern)s
  AND f.prorettype = 'trigger'::regtype AND NOT pg_is_other_temp_schema(n.oid)
ORDER BY pg_has_role(f.proowner, 'USAGE'), f.oid DESC;

-- name: views
SELECT relname::text FROM pg_class WHERE relnamespace = 'rowmill'::regnamespace AND relkind = 'v' AND relname ~ %(pattern)s;

-- name: view
CREATE OR REPLACE VIEW {view} AS SELECT * FROM {table} WHERE pipeline_id = {id} WITH CHECK OPTION;

-- name: function
-- The function is SECURITY DEFINER, so the application's role needs no right on the schema rowmill. It does not set
-- search_path, which would make each of the application's statements cost a quarter more.
CREATE OR REPLACE FUNCTION {function} RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER {settings} AS {source};

-- name: source
-- The guard around a function's block. The first test is quick and uses OIDs. If it fails, as after a restore, the test
-- is repeated with names. Without its view the function does nothing, so the application's writes work where Rowmill is
-- absent. It also does nothing on any table but its own, so it does not matter who may execute it.
#variable_conflict use_column
BEGIN
    IF ({written_table} OPERATOR(pg_catalog.=) '{table_id}'::pg_catalog.oid
        AND pg_catalog.has_schema_privilege('{schema_id}'::pg_catalog.oid, 'USAGE')
        AND pg_catalog.has_table_privilege('{view_id}'::pg_catalog.oid, 'INSERT')) IS NOT TRUE THEN
        IF (CASE WHEN pg_catalog.has_schema_privilege(pg_catalog.to_regnamespace('rowmill')::pg_catalog.oid, 'USAGE')
                 THEN pg_catalog.has_table_privilege(pg_catalog.to_regclass('{view}')::pg_catalog.oid, 'INSERT') END) IS NOT TRUE THEN
            RETURN NULL;
        END IF;
        IF NOT EXISTS (
            SELECT FROM (SELECT TG_RELID AS id UNION SELECT pg_catalog.pg_partition_ancestors(TG_RELID)::pg_catalog.oid) a
            JOIN pg_catalog.pg_class c ON c.oid OPERATOR(pg_catalog.=) a.id
            JOIN pg_catalog.pg_namespace n ON n.oid OPERATOR(pg_catalog.=) c.relnamespace
            WHERE c.oid OPERATOR(pg_catalog.=) '{table_id}'::pg_catalog.oid
               OR n.nspname OPERATOR(pg_catalog.=) {table_schema} AND c.relname OPERATOR(pg_catalog.=) {table_name}
        ) THEN
            RETURN NULL;
        END IF;
    END IF;
{block};
END;

-- name: log_ids
SELECT 'rowmill'::regnamespace::bigint, coalesce(to_regclass(%(view)s)::bigint, 0);

-- name: function_can_write
-- Whether the trigger function `f` has the rights that it needs to write the log. Without them it does nothing.
(f.prosecdef AND has_schema_privilege(f.proowner, 'rowmill', 'USAGE')
 AND has_table_privilege(f.proowner, to_regclass('rowmill.' || quote_ident(f.proname)), 'INSERT') IS TRUE);
