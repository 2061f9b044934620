-- name: grantees_without_access
SELECT DISTINCT CASE WHEN acl.grantee = 0 THEN 'PUBLIC' ELSE acl.grantee::regrole::text END
FROM pg_class c, aclexplode(c.relacl) acl
WHERE c.oid = %(table)s::regclass AND acl.grantee <> c.relowner AND EXISTS (
    SELECT FROM pg_class source, coalesce(pg_get_userbyid(nullif(acl.grantee, 0)), 'public') AS grantee (name)
    WHERE source.oid = ANY(%(sources)s::oid[]) AND NOT (
        has_table_privilege(grantee.name, source.oid, 'SELECT')
        AND has_schema_privilege(grantee.name, source.relnamespace, 'USAGE')
    )
);

-- name: reader_without_access
SELECT min(reader.name) FROM pg_class c, aclexplode(coalesce(c.relacl, acldefault('r', c.relowner))) acl,
    coalesce(pg_get_userbyid(nullif(acl.grantee, 0))::text, 'public') AS reader (name)
WHERE c.oid = %(table)s::regclass AND acl.privilege_type = 'SELECT'
  AND NOT has_table_privilege(reader.name, %(source)s::regclass, 'SELECT');

-- name: next_owner
-- Chooses the role to which a table of the fleet's should go, and returns no row if the fleet should keep it. The owner
-- of the first source is preferred, and then the role that owns the most tables in the schema. The fleet's own role is
-- a candidate only if it owns a source or is a superuser.
WITH fleet AS MATERIALIZED (
    SELECT r.oid, r.rolsuper FROM pg_roles r JOIN pg_namespace n ON n.nspowner = r.oid WHERE n.nspname = 'rowmill'
), given AS MATERIALIZED (
    SELECT c.oid, c.relnamespace, c.relowner FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE n.nspname = %(schema)s AND c.relname = %(name)s
      AND pg_get_userbyid(c.relowner) IN (current_user, pg_get_userbyid((SELECT oid FROM fleet)))
), sources AS MATERIALIZED (
    SELECT c.*, place FROM unnest(%(sources)s::oid[]) WITH ORDINALITY AS s (id, place) JOIN pg_class c ON c.oid = s.id
    WHERE c.oid <> (SELECT oid FROM given)
), candidates AS MATERIALIZED (
    SELECT r.oid, r.rolname, (SELECT min(place) FROM sources WHERE relowner = r.oid) AS first_source,
           (SELECT count(*) FROM pg_class c WHERE c.relowner = r.oid AND c.relnamespace = given.relnamespace
              AND c.relkind IN ('r', 'p') AND c.oid <> given.oid) AS tables
    FROM pg_roles r, given
    WHERE pg_has_role(r.oid, 'USAGE') AND NOT EXISTS (SELECT FROM sources c WHERE NOT {reads_every_row})
      AND (r.oid IN (SELECT relowner FROM sources) OR r.oid IN ({application_owners})
           OR r.oid = (SELECT oid FROM fleet WHERE rolsuper))
)
SELECT r.rolname::text, {can_hand_over}, has_schema_privilege(r.oid, n.oid, 'CREATE')
FROM (SELECT * FROM candidates ORDER BY first_source, tables DESC, oid = (SELECT oid FROM fleet), oid LIMIT 1) r, given
JOIN pg_namespace n ON n.oid = given.relnamespace
WHERE r.oid <> given.relowner;

-- name: can_grant
SELECT has_table_privilege(%(role)s, %(table)s, 'SELECT WITH GRANT OPTION');
