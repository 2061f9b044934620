-- name: find
SELECT pipeline, is_adopted, columns FROM rowmill.remote_outputs WHERE connection = %(connection)s AND name = %(name)s;

-- name: record
INSERT INTO rowmill.remote_outputs VALUES (%(connection)s, %(name)s, %(pipeline)s, %(is_adopted)s, %(columns)s)
ON CONFLICT (connection, name) DO UPDATE
SET pipeline = excluded.pipeline, is_adopted = excluded.is_adopted, columns = excluded.columns;
