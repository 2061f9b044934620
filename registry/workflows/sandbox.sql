-- name: function
-- A cursor cannot be opened on more than one statement, so PostgreSQL itself checks that this is one.
-- The role has no USAGE on this schema, so what it runs can neither call nor alter the function.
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
       has_schema_privilege(r.oid, 'rowmill', 'USAGE') IS TRUE AS is_too_strong,
       EXISTS (SELECT FROM pg_proc WHERE oid = to_regprocedure(%(function)s || '(text)') AND proowner = r.oid) AS has_function
FROM pg_namespace n, pg_get_userbyid(n.nspowner) AS owner, concat(left(owner, 50), '_', %(suffix)s::text) AS name
LEFT JOIN pg_roles r ON r.rolname = name WHERE n.nspname = 'rowmill';

-- name: take_turn
SELECT pg_advisory_xact_lock(hashtext('rowmill.sandbox'));

-- name: access
SELECT has_schema_privilege(%(role)s, relnamespace, 'USAGE'),
       (SELECT bool_and(has_table_privilege(%(role)s, c.oid, each)) FROM unnest(%(rights)s::text[]) AS each)
FROM pg_class c WHERE oid = %(table)s::oid;
