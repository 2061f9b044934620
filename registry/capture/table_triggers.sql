-- name: table
SELECT c.oid::bigint,
       c.relkind = 'p' OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid) AS needs_row_triggers
FROM pg_class c WHERE c.oid = %(table)s::regclass;

-- name: installed_triggers
-- The copies that partitions inherit are listed under their parent, so one that is switched off stands out.
SELECT DISTINCT (CASE WHEN t.tgparentid = 0 THEN t.tgrelid ELSE %(table_id)s::oid END)::bigint, t.tgname::text, t.tgenabled::text
FROM pg_trigger t WHERE t.tgfoid = ANY(%(functions)s::oid[]);
