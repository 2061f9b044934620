-- name: function
-- A cursor cannot be opened on several statements, so PostgreSQL itself checks that the text is a single statement. The
-- role has no USAGE on this schema, so its SQL can neither call nor alter the function.
CREATE OR REPLACE FUNCTION {function}(statement text) RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    plan refcursor;
    touched bigint;
BEGIN
    OPEN plan FOR EXECUTE 'EXPLAIN ' || statement;
    CLOSE plan;
    EXECUTE statement;
    GET DIAGNOSTICS touched = ROW_COUNT;
    SET CONSTRAINTS ALL IMMEDIATE;
    RETURN touched;
END $$;
REVOKE ALL ON FUNCTION {function}(text) FROM PUBLIC;
GRANT CREATE ON SCHEMA rowmill TO {role};
ALTER FUNCTION {function}(text) OWNER TO {role};
REVOKE CREATE ON SCHEMA rowmill FROM {role};

-- name: state
SELECT owner, name AS role, r.oid IS NOT NULL AS exists, pg_has_role(owner, r.oid, 'USAGE') IS TRUE AS is_usable,
       has_schema_privilege(r.oid, 'rowmill', 'USAGE') IS TRUE AS can_use_rowmill_schema,
       EXISTS (SELECT FROM pg_proc WHERE oid = to_regprocedure(%(function)s || '(text)') AND proowner = r.oid) AS has_function
FROM pg_namespace n, pg_get_userbyid(n.nspowner) AS owner, concat(left(owner, 50), '_', %(suffix)s::text) AS name
LEFT JOIN pg_roles r ON r.rolname = name WHERE n.nspname = 'rowmill';

-- name: lock_setup
SELECT pg_advisory_xact_lock(hashtext('rowmill.sandbox'));

-- name: has_right
SELECT has_table_privilege(%(role)s, %(table)s::oid, %(right)s);

-- name: may_use_schema
SELECT has_schema_privilege(%(schema)s, 'USAGE');

-- name: role_may_use_schema
SELECT has_schema_privilege(%(role)s, %(schema)s, 'USAGE');

-- name: bypasses_policies
SELECT rolbypassrls FROM pg_roles WHERE rolname = %(role)s;

-- name: hidden_rows
-- The tables behind this relation whose policies would hide rows, each with the role that PostgreSQL checks. That is
-- the fleet's role for the relation itself. For a view's tables it is the view's owner, or the sandbox's role if the
-- view says security_invoker.
WITH RECURSIVE reached (relation, reader) AS (
    SELECT %(table)s::oid, oid FROM pg_roles WHERE rolname = current_user
    UNION
    SELECT d.refobjid, CASE
        WHEN (SELECT option_value::boolean FROM pg_options_to_table(v.reloptions) WHERE option_name = 'security_invoker')
        THEN (SELECT oid FROM pg_roles WHERE rolname = %(role)s) ELSE v.relowner END
    FROM reached JOIN pg_class v ON v.oid = relation AND v.relkind = 'v'
    JOIN pg_rewrite r ON r.ev_class = v.oid AND r.ev_type = '1'
    JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid AND d.refclassid = 'pg_class'::regclass
)
SELECT c.oid::regclass::text, quote_ident(rolname)
FROM reached JOIN pg_class c ON c.oid = relation JOIN pg_roles r ON r.oid = reader
WHERE c.relrowsecurity AND NOT (r.rolsuper OR r.rolbypassrls)
  AND (c.relforcerowsecurity OR NOT pg_has_role(r.oid, c.relowner, 'USAGE'));

-- name: forbidden_use
-- The objects that a user's SELECT uses although the pipeline does not name them and the sandbox's role may not use
-- them. The fleet's role created the SELECT's view, so PostgreSQL checks neither schemas nor tables against the
-- sandbox's role. pg_depend leaves out the system catalogs, so the tables are read from the view's parse tree.
WITH rule AS (SELECT oid, ev_class, ev_action::text AS tree FROM pg_rewrite WHERE ev_class = %(view)s::regclass)
SELECT 'table ' || relid[1]::oid::regclass FROM rule, regexp_matches(tree, ' :relid (\d+)', 'g') AS relid
WHERE relid[1]::oid <> ALL(%(tables)s::oid[] || ev_class) AND NOT has_table_privilege(%(role)s, relid[1]::oid, 'SELECT')
UNION ALL
SELECT 'locking rows with FOR UPDATE or FOR SHARE' FROM rule WHERE strpos(tree, '{ROWMARKCLAUSE ') > 0
UNION ALL
SELECT 'schema ' || used.schema
FROM rule JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = rule.oid,
     pg_identify_object(d.refclassid, d.refobjid, 0) AS used JOIN pg_namespace n ON quote_ident(n.nspname) = used.schema
WHERE n.oid <> pg_my_temp_schema() AND n.nspname <> ALL(%(schemas)s::name[])
  AND NOT has_schema_privilege(%(role)s, n.oid, 'USAGE');
