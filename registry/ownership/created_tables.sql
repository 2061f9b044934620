-- name: writer
SELECT * FROM rowmill.pipelines WHERE target = %(target)s AND source = %(source)s AND plan IS NOT NULL;

-- name: recorded_sources
SELECT sources FROM rowmill.lineage WHERE name = %(table)s;

-- name: record_sources
INSERT INTO rowmill.lineage VALUES (%(table)s, %(sources)s::text[]) ON CONFLICT (name) DO UPDATE SET sources = excluded.sources;

-- name: outputs
SELECT name FROM rowmill.outputs WHERE pipeline = %(pipeline)s ORDER BY name;
