-- name: table
SELECT c.oid::bigint,
       c.relkind = 'p' OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid) AS needs_row_triggers
FROM pg_class c WHERE c.oid = %(table)s::regclass;

-- name: installed_triggers
-- A partition's inherited copy of a trigger is listed under the parent, so a disabled copy appears as an extra row.
SELECT DISTINCT (CASE WHEN t.tgparentid = 0 THEN t.tgrelid ELSE %(table_id)s::oid END)::bigint, t.tgname::text, t.tgenabled::text
FROM pg_trigger t WHERE t.tgfoid = ANY(%(functions)s::oid[]);
