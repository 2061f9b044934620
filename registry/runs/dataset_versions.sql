-- name: lock_name
INSERT INTO rowmill.dataset_names AS n (name) VALUES (%(name)s)
ON CONFLICT (name) DO UPDATE SET last_version = n.last_version;

-- name: add
WITH numbered AS (
    UPDATE rowmill.dataset_names SET last_version = last_version + 1 WHERE name = %(name)s RETURNING last_version
)
INSERT INTO rowmill.dataset_versions (name, version, data_table, rows, digest, sources, job, run_id)
SELECT %(name)s, last_version, %(table)s, %(rows)s, %(digest)s, %(sources)s, %(job)s, %(run_id)s FROM numbered
RETURNING *;

-- name: find
-- The lock keeps the version until the reader has recorded that it uses the rows.
SELECT * FROM rowmill.dataset_versions WHERE name = %(name)s AND version = coalesce(%(version)s::integer, version)
ORDER BY version DESC LIMIT 1 FOR KEY SHARE;

-- name: every
SELECT * FROM rowmill.dataset_versions WHERE name = coalesce(%(name)s::text, name) ORDER BY name, version DESC;

-- name: lock_all
SELECT * FROM rowmill.dataset_versions WHERE name = %(name)s ORDER BY version DESC FOR UPDATE;

-- name: delete
DELETE FROM rowmill.dataset_versions WHERE name = %(name)s AND version = ANY(%(versions)s);

-- name: pin
UPDATE rowmill.dataset_versions SET is_pinned = %(is_pinned)s WHERE name = %(name)s AND version = %(version)s;

-- name: current_jobs
-- The versions of jobs that run or may soon run: the deployed one, the working one, and those of unfinished runs.
SELECT p.name, v.generation IS NOT DISTINCT FROM p.generation, v.declaration
FROM rowmill.pipelines p JOIN rowmill.versions v ON v.pipeline_id = p.id
WHERE p.kind = 'job' AND v.generation = ANY(ARRAY[p.generation, p.working_generation] || ARRAY(
    SELECT generation FROM rowmill.runs WHERE pipeline_id = p.id AND finished_at IS NULL
)) AND strpos(v.declaration::text, '"dataset"') > 0
ORDER BY p.name;
