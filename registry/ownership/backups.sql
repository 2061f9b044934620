-- name: application_tables
-- Every table that the fleet can read, and the views that pipelines read. Tables that Rowmill created and still owns
-- are left out, since they hold only data from their sources or from a file.
SELECT c.oid::bigint FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid >= 16384 AND c.relkind IN ('r', 'p', 'v', 'm', 'f') AND c.relpersistence <> 't' AND NOT c.relispartition
  AND n.nspname <> 'rowmill' AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
  AND NOT row_security_active(c.oid) AND NOT {is_left_with_the_fleet}
  AND (c.relkind IN ('r', 'p') OR c.relname::text IN (
      SELECT (parse_ident(name))[cardinality(parse_ident(name))]
      FROM (SELECT unnest(inputs) FROM rowmill.pipelines UNION SELECT unnest(sources) FROM rowmill.lineage) used (name)
  ))
ORDER BY c.oid;

-- name: readers
-- The application's owners that can read every row of all these tables.
SELECT r.oid::bigint FROM pg_roles r WHERE r.oid IN ({application_owners})
  AND NOT EXISTS (SELECT FROM pg_class c WHERE c.oid = ANY(%(tables)s::oid[]) AND NOT {reads_every_row});

-- name: present_readers
-- The application's owners that can read Rowmill's tables now.
SELECT acl.grantee::bigint FROM pg_class c, aclexplode(c.relacl) acl
WHERE c.oid = 'rowmill.datasets'::regclass AND acl.privilege_type = 'SELECT' AND acl.grantee IN ({application_owners});

-- name: schema_grants
SELECT 'GRANT USAGE ON SCHEMA rowmill TO ' || reader::regrole FROM unnest(%(readers)s::oid[]) AS reader
WHERE NOT has_schema_privilege(reader, 'rowmill', 'USAGE');

-- name: table_grants
-- Returns the REVOKE and GRANT statements that are needed. The owners have USAGE on the schema, so whatever default
-- privileges gave to them or to PUBLIC is revoked. They keep INSERT on the views that their triggers write through.
-- Grants to other roles are left to the operator.
WITH relations AS MATERIALIZED (
    SELECT oid, relkind, relowner, relacl FROM pg_class
    WHERE relnamespace = 'rowmill'::regnamespace AND relkind IN ('r', 'p', 'S', 'v')
      AND (%(table)s::text IS NULL OR oid = to_regclass(%(table)s::text))
), held AS MATERIALIZED (
    SELECT c.oid, c.relkind, acl.grantee, acl.privilege_type FROM relations c, aclexplode(c.relacl) acl
    WHERE acl.grantee <> c.relowner AND acl.grantor = c.relowner AND (acl.grantee = 0 OR acl.grantee IN ({application_owners}))
)
SELECT concat('REVOKE ', string_agg(privilege_type, ', '), ' ON ', oid::regclass, ' FROM ',
              CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, ' CASCADE')
FROM held
WHERE NOT (privilege_type = 'SELECT' AND grantee = ANY(%(readers)s::oid[]))
  AND NOT (privilege_type = 'INSERT' AND relkind = 'v' AND grantee <> 0)
GROUP BY oid, grantee
UNION ALL
SELECT concat('GRANT SELECT ON ', c.oid::regclass, ' TO ', reader::regrole)
FROM relations c, unnest(%(readers)s::oid[]) AS reader
WHERE c.relkind <> 'v' AND reader <> c.relowner
  AND (c.oid, reader, 'SELECT') NOT IN (SELECT oid, grantee, privilege_type FROM held);

-- name: lock_grants
-- Serializes the sessions that grant or revoke.
SELECT pg_advisory_xact_lock(hashtext('rowmill.sandbox'));
