-- name: owner
SELECT p.name FROM rowmill.dashboards d JOIN rowmill.pipelines p ON p.id = pipeline_id WHERE d.name = %(name)s;

-- name: store
INSERT INTO rowmill.dashboards AS d VALUES (%(name)s, %(pipeline_id)s, %(panels)s)
ON CONFLICT (name) DO UPDATE SET panels = excluded.panels, refreshed_at = now(), failure = NULL
WHERE d.pipeline_id = excluded.pipeline_id;

-- name: note_failure
UPDATE rowmill.dashboards SET failure = %(failure)s WHERE name = %(name)s AND pipeline_id = %(pipeline_id)s;
