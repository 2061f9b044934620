-- name: owner
-- A table stays in outputs after its pipeline is deleted, so that a new pipeline of the same name owns it again.
SELECT name FROM rowmill.pipelines WHERE target = %(table)s OR %(table)s = ANY(child_tables)
UNION ALL
SELECT p.name FROM rowmill.outputs o JOIN rowmill.pipelines p ON p.name = o.pipeline WHERE o.name = %(table)s;

-- name: owned
SELECT * FROM rowmill.outputs WHERE name = %(table)s;

-- name: is_marked
SELECT EXISTS (SELECT FROM pg_constraint WHERE conrelid = %(table)s::oid AND conname = %(mark)s);

-- name: record
-- The key of an adopted table is NULL here, because its creator decides its columns and its key.
INSERT INTO rowmill.outputs VALUES (%(table)s, %(pipeline)s, %(columns)s::text[], %(key)s::text[])
ON CONFLICT (name) DO UPDATE SET pipeline = excluded.pipeline, columns = excluded.columns, key = excluded.key;

-- name: release
DELETE FROM rowmill.outputs WHERE pipeline = %(pipeline)s AND name <> ALL(%(keeping)s::text[]) AND to_regclass(name) IS NULL;

-- name: is_followed
SELECT EXISTS (SELECT FROM rowmill.pipelines WHERE source = %(table)s);
