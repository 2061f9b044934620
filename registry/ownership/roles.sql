-- name: application_owners
-- The application's owners. The fleet has the rights of each of these roles. Each either owns the database or a table,
-- or has been granted to the fleet and may create tables.
SELECT o.oid FROM pg_roles o, (SELECT nspowner AS oid FROM pg_namespace WHERE nspname = 'rowmill') fleet
WHERE o.oid <> fleet.oid AND o.oid >= 16384 AND NOT o.rolsuper AND pg_has_role(fleet.oid, o.oid, 'USAGE') AND (
    o.oid = (SELECT datdba FROM pg_database WHERE datname = current_database())
    OR o.oid IN (SELECT relowner FROM pg_class WHERE relkind IN ('r', 'p') AND relpersistence <> 't')
    OR EXISTS (SELECT FROM pg_auth_members WHERE roleid = o.oid AND member = fleet.oid)
       AND EXISTS (SELECT FROM pg_namespace WHERE nspname !~ '^pg_' AND has_schema_privilege(o.oid, oid, 'CREATE'))
       AND o.rolname NOT IN (SELECT left(pg_get_userbyid(fleet.oid), 50) || suffix FROM unnest('{_sql,_dml}'::text[]) AS suffix)
);

-- name: reads_every_row
-- Whether the role `r` can read every row of the table `c`. The table's owner can, since it may switch the policies
-- off.
(pg_has_role(r.oid, c.relowner, 'USAGE')
 OR has_table_privilege(r.oid, c.oid, 'SELECT') AND has_schema_privilege(r.oid, c.relnamespace, 'USAGE')
    AND (r.rolbypassrls OR NOT c.relrowsecurity));

-- name: can_hand_over
-- Whether the fleet can give the role `r` an object in the schema `n`, directly or by way of a new schema.
(pg_has_role(r.oid, 'USAGE') AND (
    has_schema_privilege(r.oid, n.oid, 'CREATE')
    OR has_schema_privilege(n.oid, 'CREATE') AND has_database_privilege(current_database(), 'CREATE')
));

-- name: is_left_with_the_fleet
-- Whether Rowmill made the table `c` in the schema `n`, for a pipeline or from a file, and still owns it.
(c.relowner = (SELECT nspowner FROM pg_namespace WHERE nspname = 'rowmill') AND n.nspname <> 'rowmill' AND (
    rowmill.is_created(c.oid)
    OR concat(n.nspname, '.', c.relname) IN (SELECT details ->> 'table' FROM rowmill.audit WHERE pipeline IS NULL AND action = 'load')
));
