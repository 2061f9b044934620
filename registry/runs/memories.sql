-- name: store
INSERT INTO rowmill.memories
SELECT %(pipeline_id)s, name, memory FROM rowmill.steps
WHERE run_id = %(run_id)s AND memory IS NOT NULL AND name = coalesce(%(step)s, name)
ON CONFLICT (pipeline_id, step) DO UPDATE SET memory = excluded.memory;

-- name: of_step
SELECT memory FROM rowmill.memories WHERE pipeline_id = %(pipeline_id)s AND step = %(step)s;

-- name: epoch
SELECT 'rowmill.memories'::regclass::oid;
