-- name: held
SELECT w.name, p.name FROM rowmill.written_columns w JOIN rowmill.pipelines p ON p.id = w.pipeline_id
WHERE w.source = %(source)s;

-- name: release_others
DELETE FROM rowmill.written_columns WHERE pipeline_id = %(id)s AND NOT (source = %(source)s AND name = ANY(%(names)s::text[]));

-- name: record
INSERT INTO rowmill.written_columns (source, name, pipeline_id) VALUES (%(source)s, %(name)s, %(id)s);

-- name: has_other_data
SELECT EXISTS (SELECT FROM {source} s LEFT JOIN {target} t ON {same_row} AND t._generation IS NOT NULL WHERE {is_other});
