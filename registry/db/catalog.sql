-- name: table
-- Finds a table by name. The schema rowmill is never searched, though a role named rowmill has it on its path.
SELECT c.oid::bigint, n.nspname AS schema, c.relname AS name, c.relkind::text AS kind,
       pg_get_userbyid(c.relowner) AS owner,
       pg_has_role(c.relowner, 'USAGE') AS owned,
       has_table_privilege(c.oid, 'SELECT') AND has_table_privilege(c.oid, 'INSERT')
           AND has_table_privilege(c.oid, 'UPDATE') AND has_table_privilege(c.oid, 'DELETE') AS writable,
       rowmill.is_created(c.oid),
       c.relrowsecurity AS has_policies,
       has_table_privilege(c.oid, 'SELECT') AS readable,
       row_security_active(c.oid) AS hides_rows,
       c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid) AS has_children
FROM unnest(CASE WHEN %(schema)s::text IS NULL THEN array_remove(current_schemas(false), 'rowmill')
                 ELSE ARRAY[%(schema)s::name] END) WITH ORDINALITY AS path (name, position)
JOIN pg_namespace n ON n.nspname = path.name
JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = %(name)s
ORDER BY path.position
LIMIT 1;

-- name: table_names
-- Candidates for a mistyped name.
SELECT CASE WHEN %(qualified)s OR NOT pg_table_is_visible(c.oid) THEN n.nspname || '.' ELSE '' END || c.relname
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'v', 'm') AND NOT c.relispartition
  AND n.nspname NOT IN ('rowmill', 'pg_catalog', 'information_schema')
LIMIT 10000;

-- name: may_create_in
-- NULL when there is no such schema.
SELECT has_schema_privilege(oid, 'CREATE') FROM pg_namespace WHERE nspname = %(schema)s;

-- name: attributes
SELECT a.attname AS name, a.attnum AS number, a.atttypid::bigint AS type_id, a.atttypmod AS modifier,
       a.attnotnull AS not_null, a.atthasdef OR a.attidentity <> '' AS has_default,
       a.attgenerated <> '' OR a.attidentity = 'a' AS generated,
       l.collnamespace::regnamespace || '.' || quote_ident(l.collname) AS collation,
       coalesce(l.collisdeterministic, true) AS deterministic,
       col_description(a.attrelid, a.attnum) AS comment,
       (SELECT min(regexp_replace(pg_describe_object(d.classid, d.objid, 0), '^rule _RETURN on ', '')) FROM pg_depend d
        WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = a.attrelid AND d.refobjsubid = a.attnum
          AND d.deptype = 'n' AND d.classid <> 'pg_constraint'::regclass AND NOT EXISTS (
              SELECT FROM pg_policy p WHERE d.classid = p.tableoid AND p.oid = d.objid AND p.polname = 'rowmill_source'
          )) AS used_by
FROM pg_attribute a LEFT JOIN pg_collation l ON l.oid = a.attcollation
WHERE a.attrelid = %(table)s::oid AND a.attnum > 0 AND NOT a.attisdropped
ORDER BY a.attnum;

-- name: type
SELECT format_type(t.oid, %(modifier)s::integer) AS sql, t.typname AS name, t.typtype::text AS class,
       t.typbasetype::bigint AS base_id, t.typtypmod AS base_modifier,
       CASE WHEN t.typcategory = 'A' THEN t.typelem::bigint ELSE 0 END AS element_id, t.typrelid::bigint AS relation_id,
       (SELECT json_object_agg(concat(enumtypid, ' ', oid), enumlabel ORDER BY enumsortorder)
        FROM pg_enum WHERE enumtypid = t.oid) AS labels
FROM pg_type t WHERE t.oid = %(type_id)s::oid;

-- name: added_types
-- The named types that are not built into PostgreSQL.
SELECT name FROM unnest(%(names)s::text[]) AS name WHERE to_regtype(name)::oid >= 16384;

-- name: indexes
-- Whole-table B-trees over plain columns, the primary key first.
SELECT c.relname::text AS name, i.indisunique AS unique, i.indimmediate AS immediate,
       ARRAY(SELECT a.attname::text
             FROM unnest(i.indkey) WITH ORDINALITY AS k (number, position)
             JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = k.number
             WHERE k.position <= i.indnkeyatts ORDER BY k.position) AS columns
FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid JOIN pg_am m ON m.oid = c.relam
WHERE i.indrelid = %(table)s::oid AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL AND m.amname = 'btree'
ORDER BY i.indisprimary DESC, i.indnkeyatts, c.relname;

-- name: foreign_keys
SELECT n.nspname AS schema, c.relname AS table,
       (SELECT json_object_agg(theirs.attname, ours.attname)
        FROM unnest(k.conkey, k.confkey) AS pair (ours, theirs)
        JOIN pg_attribute ours ON ours.attrelid = k.conrelid AND ours.attnum = pair.ours
        JOIN pg_attribute theirs ON theirs.attrelid = k.confrelid AND theirs.attnum = pair.theirs) AS columns
FROM pg_constraint k JOIN pg_class c ON c.oid = k.confrelid JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE k.conrelid = %(table)s::oid AND k.contype = 'f' AND k.conparentid = 0
ORDER BY k.conname;

-- name: unsteady_functions
-- The named functions whose result can depend on more than their arguments.
SELECT proname::text FROM pg_proc WHERE proname = ANY(%(names)s::name[])
GROUP BY proname HAVING bool_or(provolatile = 'v') OR NOT bool_or(provolatile = 'i');

-- name: aggregates
SELECT DISTINCT proname::text FROM pg_proc
WHERE (%(names)s::name[] IS NULL OR proname = ANY(%(names)s::name[]))
  AND prokind = 'a' AND (%(arguments)s::integer IS NULL OR pronargs = %(arguments)s) AND pg_function_is_visible(oid);
