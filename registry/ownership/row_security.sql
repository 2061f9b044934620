-- name: state
SELECT r.rolname AS owner, c.relrowsecurity AS is_enabled, c.relforcerowsecurity AS is_forced,
       (SELECT coalesce(obj_description(oid, 'pg_policy'), '') FROM pg_policy WHERE polrelid = c.oid AND polname = %(policy)s)
           AS description,
       EXISTS (SELECT FROM pg_policy WHERE polrelid = c.oid AND polname <> %(policy)s) AS has_other_policies,
       EXISTS (SELECT FROM pg_policy WHERE polrelid = c.oid AND polname <> %(policy)s AND polpermissive) AS has_permissive_policies,
       has_schema_privilege(n.oid, 'CREATE') AS may_create_function, {can_hand_over} AS can_hand_over,
       has_schema_privilege(r.oid, n.oid, 'CREATE') AS owner_may_create,
       (SELECT coalesce(json_object_agg(attname, format_type(atttypid, NULL)), '{}') FROM pg_attribute
        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) AS column_types
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_roles r ON r.oid = c.relowner
WHERE n.nspname = %(schema)s AND c.relname = %(name)s AND pg_has_role(c.relowner, 'USAGE') AND rowmill.is_created(c.oid);

-- name: hides_rows_from
-- Whether any of these tables applies its policies to the role. If so, a target that the role owns must too.
SELECT EXISTS (
    SELECT FROM unnest(%(tables)s::text[]) AS name JOIN pg_class c ON c.oid = to_regclass(name), pg_roles r
    WHERE r.rolname = %(role)s AND c.relrowsecurity AND NOT (r.rolsuper OR r.rolbypassrls)
      AND (c.relforcerowsecurity OR NOT pg_has_role(r.oid, c.relowner, 'USAGE'))
);

-- name: by_source_row
-- The function runs with the reader's rights. It must stay STABLE and without SET, or it would not be inlined.
-- Its body is not checked, because that would wait for a lock on the source, and fail while the pipeline is held.
DROP FUNCTION IF EXISTS {function} CASCADE;
SET LOCAL check_function_bodies = off;
CREATE FUNCTION {function} RETURNS TABLE ({columns}) LANGUAGE sql STABLE AS {query};
GRANT EXECUTE ON FUNCTION {function} TO PUBLIC;
CREATE POLICY {policy} ON {table} AS {kind} USING (EXISTS (SELECT FROM {function} _visible WHERE {same_key}));

-- name: function_of_policy
SELECT f.oid::regprocedure::text FROM pg_policy p
JOIN pg_depend d ON (d.classid, d.objid, d.refclassid) = ('pg_policy'::regclass, p.oid, 'pg_proc'::regclass)
JOIN pg_proc f ON f.oid = d.refobjid
WHERE p.polrelid = %(table)s::regclass AND p.polname = %(policy)s AND starts_with(f.proname, 'rowmill_')
  AND pg_has_role(f.proowner, 'USAGE');

-- name: functions_named
SELECT oid::regprocedure::text FROM pg_proc
WHERE (proname = %(name)s OR starts_with(proname, %(name)s || '_')) AND pg_has_role(proowner, 'USAGE') AND NOT pg_is_other_temp_schema(pronamespace);

-- name: tables_with_policy
SELECT c.oid::regclass::text FROM pg_policy p JOIN pg_class c ON c.oid = p.polrelid
WHERE p.polname = %(policy)s AND pg_has_role(c.relowner, 'USAGE');
